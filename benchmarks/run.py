"""Print the tables of docs/benchmarks.md and docs/auto.md."""

import argparse
import importlib
import os
from pathlib import Path

HEADERS = {
    "peers": ["Work", "simkit", "Peer", "Its time", "simkit's speed"],
    "scale": ["Work", "Measured"],
    "calibration": ["Losses", "2 agents", "3", "6", "20", "Ten times worse, and kept"],
    "drift": ["What changes", "`auto`", "Worst seed", "Oracle"],
    "logs": ["Log", "`auto`", "Tuned RLS", "Ratio", "Coverage, 1 ahead", "12 ahead"],
}

if __name__ == "__main__":
    os.environ |= dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["peers", "scale"], help=f"any of {', '.join(HEADERS)}")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the folder of public logs, for `logs`")
    arguments = parser.parse_args()
    for name in arguments.tables:
        print(f"\n| {' | '.join(HEADERS[name])} |\n|{'---|' * len(HEADERS[name])}")
        for row in importlib.import_module(name).table(*[arguments.data] * (name == "logs")):
            print(f"| {' | '.join(row)} |", flush=True)
