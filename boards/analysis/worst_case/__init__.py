"""Upper bounds on the cycles of compiled code, by abstract execution. See `execution.py`."""
