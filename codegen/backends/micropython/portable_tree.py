"""Limits and literals for a tree that the portable form unrolls into comparisons."""

from ....trainer.model.thresholds import decode_threshold

# A 32-bit board needs about 100 KB of heap to compile this many from source, and retains 27 KB.
MAX_PORTABLE_CONDITIONS = 256
# A board's compiler recurses for each level. Deeper nodes are left to the tables.
MAX_INDENT_DEPTH = 18
# Covers a port's parsing of literals, its 30-bit floats, and a double's rounding to float32.
RELATIVE_MARGIN = 1e-5
# Below this magnitude, ports flush denormals to zero or parse literals inexactly.
MIN_MAGNITUDE = 1e-30
# Above it, a literal might overflow.
MAX_MAGNITUDE = 1e30


def bracket_threshold(threshold: int) -> tuple[str, str]:
    """Return two literals: any value under the first is below `threshold` on every port, and any
    value over the second is not."""
    value = decode_threshold(threshold)
    if abs(value) > MAX_MAGNITUDE:
        return ("1e29", "1e999") if value > 0 else ("-1e999", "-1e29")
    margin = max(abs(value) * RELATIVE_MARGIN, MIN_MAGNITUDE)
    return f"{value - margin:#.7g}", f"{value + margin:#.7g}"
