"""Write the simulated logs that `example:NAME` stands for."""

from pathlib import Path

import numpy as np
import pandas as pd
from audit import simulated
from scipy.signal import lfilter

FOLDER = Path(__file__).parents[1] / "scenarios" / "logs"
LOOPS = {
    "FIC101": (3, "stiction"),
    "TIC102": (10, "sluggish"),
    "PIC103": (2, "tight"),
    "LIC104": (1, "good"),
    "FIC105": (10, "manual"),
}


def write_plant(time):
    loops = [simulated(seed, case, rows=time.size).add_prefix(f"{tag}.") for tag, (seed, case) in LOOPS.items()]
    pd.concat(loops, axis=1).set_index(time).round(3).to_csv(FOLDER / "plant.csv")


def write_tanks(time, random):
    """A healthy tank, and one whose valve's gain falls."""
    valve = (50 + 5 * random.normal(size=40).repeat(50)).round(1)
    worn_gain = np.where(np.arange(time.size) < 1200, 0.4, 0.28)
    for name, gain in {"tank": 0.4, "worn": worn_gain}.items():
        response = lfilter([0, 0, 0.1], [1, -0.9], gain * (valve - 50))
        level = 20 + response + random.normal(0, 0.03, time.size)
        pd.DataFrame({"valve": valve, "level": level.round(3)}, time).to_csv(FOLDER / f"{name}.csv")


def write_calls(random):
    time = pd.date_range("2026-01-05", "2026-02-06 23:30", freq="30min", name="time")
    weekdays = time[time.day_of_week < 5]
    open_times = weekdays[(weekdays.hour >= 8) & (weekdays.hour < 18)]
    calls = random.poisson(120 - 8 * abs(open_times.hour - 11))
    pd.DataFrame({"calls": calls}, open_times).to_csv(FOLDER / "calls.csv")


def main():
    random = np.random.default_rng(0)
    time = pd.date_range("2026-01-05", periods=2000, freq="10s", name="time")
    write_plant(time)
    write_tanks(time, random)
    write_calls(random)


if __name__ == "__main__":
    main()
