"""Whole commands with their reports, on every core and by the clock, with a warm cache."""

import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import fastest, spoken

CHECKOUT = Path(__file__).resolve().parents[1]
ON_TANK = "--target level --inputs valve --time time"
HEADLINE = ("run example:drifting_offset", f"compare example:tank {ON_TANK}", "audit example:plant")
OTHERS = (
    "run example:heat_exchanger",
    f"identify example:tank {ON_TANK}",
    f"changes example:worn {ON_TANK}",
    "forecast example:calls --target calls --time time --horizon 48",
    "staff example:calls --target calls --time time --service 3min",
    "sweep example:drifting_offset --vary steps=1000,2000 --replications 10",
    "tune example:drifting_offset --budget 3 --replications 10",
)


def run_command(line, checkout, scratch):
    """Python keeps its bytecode, as in any installation, but in the scratch folder and not in the checkout."""
    command = [sys.executable, "-m", "simkit", *line.split()]
    if not line.startswith("forecast"):  # it prints its rows, and writes no folder
        command += ["--out", f"{tempfile.mkdtemp(dir=scratch)}/result"]
    settings = {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": scratch}
    subprocess.run(command, cwd=scratch, env=os.environ | settings, capture_output=True, check=True)


def title(line):
    return f"`{' '.join(line.split()[:2])}`"


def table(other=None):
    """With another checkout, the three headline commands take turns with its own."""
    checkouts = [CHECKOUT, other.resolve()] if other else [CHECKOUT]
    blanks = ["", ""] if other else []
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        for line in HEADLINE:
            seconds = fastest(*(partial(run_command, line, checkout, scratch) for checkout in checkouts), repeats=3)
            cells = [title(line), *map(spoken, seconds)]
            if other:
                ratios.append(seconds[0] / seconds[1])
                cells.append(f"{ratios[-1]:.2f}")
            yield cells
        if other:
            yield "**geometric mean**", "", "", f"**{statistics.geometric_mean(ratios):.2f}**"
        for line in OTHERS:
            (seconds,) = fastest(partial(run_command, line, CHECKOUT, scratch), repeats=1)
            yield title(line), spoken(seconds), *blanks
