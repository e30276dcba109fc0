"""The report in a real browser, and users' text wherever it is shown."""

import shutil

import pandas as pd
import pytest
from matplotlib.axes import Axes
from playwright.sync_api import sync_playwright
from support import SMALL, example

import simkit
from simkit.reports.page import _with_code

NAMES = ["<script>document.title='run'</script>", "=1+1", r"$\frac{ cost$", "_hidden", "../../up"]


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    names = [*NAMES, *(f"a rather long name for agent number {i}" for i in range(25))]
    agents = {name: {"type": "exponential_forgetting", "forgetting": 0.98 - 0.005 * i} for i, name in enumerate(names)}
    return simkit.run(
        {**SMALL, "name": NAMES[0], "notes": "<img src=x>", "agents": agents}, tmp_path_factory.mktemp("report") / "out"
    )


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_is_clean_self_contained_and_fits_a_phone_and_paper(crowded):
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--no-sandbox", "--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 360, "height": 640})
        complaints = []
        requests = []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("request", lambda request: requests.append(request.url))
        address = (crowded.folder / "report.html").as_uri()
        page.goto(address)
        assert not complaints
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert page.inner_text("h1") == NAMES[0]
        assert page.locator("#ranks tbody tr").count() == 30
        loaded_images = page.evaluate("[...document.images].filter(image => image.naturalWidth).length")
        assert loaded_images == page.locator("img").count()
        assert loaded_images >= 6
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator(".verdict").bounding_box()["y"] < 200
        page.set_viewport_size({"width": 718, "height": 1000})  # A4, less its margins
        page.emulate_media(media="print")
        assert page.evaluate("document.documentElement.scrollWidth") <= 718
        browser.close()


def test_names_stay_text_in_plots_tables_and_notebooks(crowded):
    legend = simkit.plot(crowded, "cumulative").figure.legends[0]
    assert set(NAMES[1:]) <= {text.get_text() for text in legend.get_texts()}
    assert "'=1+1" in set(pd.read_csv(crowded.folder / "scores.csv")["agent"])
    assert "<script>" not in crowded._repr_html_()


def test_an_agent_has_one_colour_in_every_figure(crowded):
    def colours(figure):
        drawn = simkit.plot(crowded, figure)
        legend = (drawn if isinstance(drawn, Axes) else drawn[0]).figure.legends[0]
        return {
            (text.get_text(), line.get_color())
            for text, line in zip(legend.get_texts(), legend.get_lines())
            if text.get_text() in NAMES
        }

    pairs = set().union(*map(colours, ("forecasts", "estimates", "cumulative", "diagnostics", "covariance")))
    assert len(pairs) == len(dict(pairs)) == len({colour for _, colour in pairs}) == 4


@pytest.mark.parametrize(
    ("scenario", "figures"),
    [
        (example("heat_exchanger", replications=3), {"tracking", "runs", "worst_runs", "estimates"}),
        (example("autoscaling", replications=2, duration="1d", warmup=60), {"frontier", "staffing", "waits"}),
        (example("network_tomography", replications=1, steps=20), {"flow_matrix", "flows"}),
        (example("operating_modes", replications=1, steps=600), {"weights", "drift", "forecasts"}),
        ({**SMALL, "agents": {"broken": {"type": "exponential_forgetting", "model": {"transform": "log"}}}}, set()),
    ],
    ids=["control", "staffing", "tomography", "modes", "all failed"],
)
def test_each_kind_of_study_has_its_figures(tmp_path, scenario, figures):
    simkit.run(scenario, tmp_path / "out")
    for kind in ("png", "svg"):
        assert figures <= {path.stem for path in (tmp_path / "out" / "figures").glob(f"*.{kind}")}
    assert 'class="verdict"' in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_a_sentence_stays_text_when_its_code_is_marked_up():
    assert _with_code("<i> `<u>` x") == "&lt;i&gt; <code>&lt;u&gt;</code> x"
    assert _with_code("<i> `") == "&lt;i&gt; `"
