"""Write simulated logs of a pump: normal.csv, and later.csv, in which its filter clogs.

python examples/make_pump.py pump
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

ROW_COUNT = 1000
# The motor runs at one of these speeds, in rpm.
SPEEDS = (900, 1450, 2900)


def simulate_log(clogging: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Return a row for each entry of `clogging`, the fraction of the flow that is lost."""
    speed = rng.choice(SPEEDS, len(clogging)) * rng.normal(1, 0.02, len(clogging))
    flow_noise, current_noise, temperature_noise = rng.normal(size=(3, len(clogging)))
    columns = {
        "rpm": speed.round(),
        "flow": speed / 50 * (1 - clogging) + 0.3 * flow_noise,
        "amperes": 0.5 + speed / 1000 + 0.05 * current_noise,
        "celsius": 35 + speed / 300 + temperature_noise,
    }
    return pd.DataFrame(columns).round(2)


def main(output_directory: Path) -> None:
    if output_directory.exists() and any(output_directory.iterdir()):
        sys.exit(f"{output_directory} is not empty. Name a new or empty directory.")
    output_directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    simulate_log(np.zeros(ROW_COUNT), rng).to_csv(output_directory / "normal.csv", index=False)
    clogging = np.append(np.zeros(ROW_COUNT - 200), np.linspace(0.03, 0.2, 200))
    later = simulate_log(clogging, rng).assign(fault=(clogging > 0).astype(int))
    later.to_csv(output_directory / "later.csv", index=False)
    print(f"Wrote normal.csv and later.csv to {output_directory}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
