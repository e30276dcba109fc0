"""Rebuild the gallery, and the README's pictures of reports."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import simkit
from simkit.core.examples import example_logs, examples

HERE, LOGS = Path(__file__).resolve().parent, example_logs()
JOBS = {
    "audit": lambda out: simkit.audit(LOGS["plant"], out),
    "identify": lambda out: simkit.identify(LOGS["tank"], "level", "valve", time="time", out=out),
    "staff": lambda out: simkit.staff(LOGS["calls"], "calls", "time", "3min", out=out),
    "run": lambda out: simkit.run(examples()["drifting_offset"], out),
}

if __name__ == "__main__":
    for name in ("drifting_offset", "heat_exchanger", "autoscaling", "operating_modes"):
        with tempfile.TemporaryDirectory() as folder:
            print(name, simkit.run(examples()[name], out=folder), sep="\n")
            shutil.copyfile(Path(folder) / "report.html", HERE / f"{name}.html")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-sandbox"])
        for name, job in JOBS.items():
            with tempfile.TemporaryDirectory() as folder:
                page = browser.new_page(viewport={"width": 900, "height": 620})
                page.goto((job(folder).folder / "report.html").as_uri())
                page.screenshot(path=HERE / f"{name}.png")
