"""Rebuild the gallery, and the README's picture of a report."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import simkit
from simkit.workflows.catalogue import examples

HERE = Path(__file__).resolve().parent

if __name__ == "__main__":
    for name in ("drifting_offset", "heat_exchanger", "autoscaling", "operating_modes"):
        with tempfile.TemporaryDirectory() as folder:
            simkit.run(examples()[name], out=folder)
            shutil.copyfile(Path(folder) / "report.html", HERE / f"{name}.html")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-sandbox"])
        page = browser.new_page(viewport={"width": 960, "height": 690})
        page.goto((HERE / "drifting_offset.html").as_uri())
        page.screenshot(path=HERE / "report.png")
