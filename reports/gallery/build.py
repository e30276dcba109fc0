"""Rebuild the gallery of reports, and the README's picture."""

import shutil
import tempfile
from pathlib import Path

import simkit

HERE = Path(__file__).resolve().parent
GALLERY = ("cracked_spring", "heat_exchanger", "autoscaling", "operating_modes")

if __name__ == "__main__":
    for name in GALLERY:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            print(name, simkit.run(f"example:{name}", out=folder).verdict, sep="\n")
            shutil.copyfile(folder / "report.html", HERE / f"{name}.html")
            if name == "cracked_spring":
                shutil.copyfile(folder / "figures" / "cumulative.png", HERE / "run.png")
