"""Figures in the user's own style and axes, figures of the user's own, and tables."""

import matplotlib as mpl
import pytest
from matplotlib import pyplot
from support import SMALL, first_order, score

import simkit
from simkit.core.config.registry import FIGURE_FUNCTIONS

AGENTS = {"last_value": "persistence", "rls": "exponential_forgetting"}
COLUMN_STYLE = {
    "figure.figsize": (3.5, 2.4),
    "font.size": 8,
    "axes.prop_cycle": mpl.cycler(color=["#111111", "#ff0000"]),
}


@pytest.fixture(scope="module")
def result():
    return simkit.run({**SMALL, "agents": AGENTS})


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_a_plot_takes_the_users_size_font_and_colours(result):
    with mpl.rc_context(COLUMN_STYLE):
        before = dict(mpl.rcParams)
        axes = result.plot("cumulative")
        assert {**mpl.rcParams, "backend": None} == {**before, "backend": None}
    assert tuple(axes.figure.get_size_inches()) == (3.5, 2.4)
    assert axes.yaxis.label.get_fontsize() == 8
    assert [line.get_color() for line in axes.lines] == ["#ff0000", "#111111"]
    assert axes.figure.number in pyplot.get_fignums()


def test_a_plot_goes_into_the_axes_that_are_given(result):
    figure, (left, right) = pyplot.subplots(1, 2)
    assert result.plot("cumulative", ax=left) is left
    assert [text.get_text() for text in left.get_legend().get_texts()] == ["rls", "last_value"]
    panels = result.plot("diagnostics", ax=right)
    assert figure.axes == [left, *panels]
    assert all(panel.get_position().x0 > 0.5 for panel in panels)
    with pytest.raises(simkit.InputError, match=r"has 1 panel.*give as many"):
        result.plot("cumulative", ax=panels)


def test_a_figure_of_the_users_own_joins_the_report(tmp_path, monkeypatch):
    monkeypatch.setattr(FIGURE_FUNCTIONS, "added", {})

    @simkit.register("error histogram", kind="figure")
    def histogram(result, ax):
        """The winner's errors in <b>run 2</b>."""
        trace = result.trace(replication=2)
        ax.hist(trace["y"] - trace["y_forecast"], bins=7)

    result = simkit.run({**SMALL, "figures": ["error histogram"]}, tmp_path / "r")
    assert (tmp_path / "r" / "figures" / "error_histogram.svg").exists()
    assert "&lt;b&gt;run 2" in (tmp_path / "r" / "report.html").read_text(encoding="utf-8")
    assert len(result.plot("error_histogram").patches) == 7
    monkeypatch.setattr(FIGURE_FUNCTIONS, "added", {})
    assert simkit.redraw(tmp_path / "r").exists()
    with pytest.raises(simkit.InputError, match="not a registered figure"):
        simkit.run(tmp_path / "r" / "scenario.yaml")


def test_the_verdicts_table_has_the_summarys_numbers_and_safe_latex(result):
    table = result.table()
    assert list(table.index) == result.ranking == ["rls", "last_value"]
    assert table.loc["rls", "rmse"] == score(result, "rls", "rmse")
    assert tuple(table.loc["rls", ["crps", "crps_low", "crps_high"]]) == result.score("rls")
    assert r"last\_value" in table.to_latex()
    assert r"last\_value" in table.round(2)[["rank"]].to_latex()


def test_every_result_has_a_table_and_shows_in_a_notebook():
    log = first_order(600)
    fit = simkit.identify(log, "y", ["u"])
    assert fit.table().loc[("y", "u", "gain"), "mean"] == pytest.approx(5, rel=0.1)
    results = [
        fit,
        simkit.sweep(SMALL, {"seed": [1, 2]}),
        simkit.audit("example:plant"),
        simkit.forecast(log, "y"),
    ]
    for result in results:
        assert len(result.table())
        assert "<table" in result._repr_html_()
        assert " at 0x" not in repr(result)


def test_examples_are_found_from_python():
    assert "valid forecasting study" in simkit.check("example:outliers")
    with pytest.raises(simkit.InputError, match="did you mean outliers"):
        simkit.run("example:outlier")
