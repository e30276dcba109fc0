"""The report of a study."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from matplotlib.axes import Axes

from simkit.core.config.errors import InputError
from simkit.core.config.registry import FIGURE_FUNCTIONS
from simkit.core.config.timebase import TimeBase
from simkit.core.config.user_code import describe_error
from simkit.reports import change_report as change
from simkit.reports import common_figures as common
from simkit.reports import control_figures as control
from simkit.reports import forecast_figures as forecast
from simkit.reports import motorway_figures as motorway
from simkit.reports import network_figures as network
from simkit.reports import traffic_figures as traffic
from simkit.reports.page import Listing, Page, Picture, pid_listing
from simkit.reports.structure_figures import compensation_listings, labelled_loops, structures
from simkit.reports.style import Lines, panels
from simkit.studies.evaluation import headline, wording
from simkit.studies.evaluation.rank_table import score_columns
from simkit.studies.evaluation.record import StudyRecord
from simkit.studies.evaluation.summary import StudySummary

MOST_PARTS = 12  # columns in a table of outputs, horizons and windows
MOST_ESTIMATORS = 5
MOST_PARAMETERS = 24

UserFigure = Callable[[Any, Axes], object]  # given the result and the axes
Draw = Callable[[Lines], list[Axes]]
_FIGURES: dict[str, dict[Draw, str]] = {
    "forecasting": {
        forecast.forecasts: "Forecasts",
        common.estimates: "Estimates",
        common.states: "Hidden states",
        common.drift: "What changes",
        common.weights: "Weights",
        common.forgetting: "Ways of forgetting",
        common.cumulative: "Where the lead was won",
        forecast.horizons: "Further ahead",
        forecast.diagnostics: "Calibration and residuals",
        common.covariance: "Covariance growth",
        forecast.cost: "Accuracy and cost",
    },
    "control": {
        structures: "Structures",
        control.tracking: "Outputs and inputs",
        control.phases: "When it probed, took over and fell back",
        common.runs: "Run by run",
        control.worst_runs: "Median and worst runs",
        common.cumulative: "Where the lead was won",
        common.estimates: "Estimates",
        common.states: "Hidden states",
        common.drift: "What changes",
        common.weights: "Weights",
        common.forgetting: "Ways of forgetting",
        common.covariance: "Covariance growth",
    },
    "staffing": {
        traffic.frontier: "Cost against service",
        traffic.staffing: "Demand and servers",
        traffic.waits: "Waits",
        common.runs: "Run by run",
    },
    "motorway": {
        motorway.space_time: "Speed in space and time",
        motorway.meters: "Meters and queues",
        common.estimates: "Estimates",
        common.runs: "Run by run",
    },
    "network": {
        network.diagram: "The network",
        network.queues: "Throughput and queues",
        network.moves: "What the controllers did",
        network.times: "Time in the system",
        common.estimates: "Estimates",
        common.runs: "Run by run",
    },
    "detection": {change.alarms: "Alarms", common.runs: "Run by run"},
    "tomography": {traffic.flow_matrix: "Flow matrix", traffic.flows: "Flows"},
}
_OF_FIRST_OUTPUT = (common.estimates, common.drift, common.weights, common.forgetting, common.covariance)


def _pictures(lines: Lines) -> list[Picture]:
    figures = {common.ranking: "Ranking", **_FIGURES[lines.summary["kind"]]}
    pictures = []
    for draw, title in figures.items():
        caption = (inspect.getdoc(draw) or "").replace("`", "")
        if draw in _OF_FIRST_OUTPUT:
            caption = _scoped(caption, lines.summary)
        pictures.append(Picture(draw.__name__, title, caption, functools.partial(draw, lines)))
    return pictures


def _scoped(caption: str, summary: StudySummary) -> str:
    return f"{caption} {headline.first_output_note(summary)}".strip()


def _by_agent(
    summary: StudySummary, title: str, columns: Mapping[str, Callable[[str], str]], caption: str = ""
) -> Listing:
    rows = [[name, *(cell(name) for cell in columns.values())] for name in summary["agents"]]
    return Listing(title, ["agent", *columns], rows, caption)


def _requirements(summary: StudySummary) -> list[Listing]:
    def chance_broken(name: str, place: int) -> str:
        compliance = summary["agents"][name]["requirements"][place]
        mark = "" if compliance["met"] else " ✗"
        return wording.with_interval(compliance["chance_broken"], share=True) + mark

    first_agent, *_ = summary["agents"].values()
    columns = {
        compliance["requirement"]: functools.partial(chance_broken, place=place)
        for place, compliance in enumerate(first_agent["requirements"])
    }
    if not columns:
        return []
    caption = "The share of runs that break each, with its 95% interval. ✗ marks more than the scenario allows."
    return [_by_agent(summary, "Requirements", columns, caption)]


def _settings(summary: StudySummary) -> list[Listing]:
    loops = labelled_loops(summary)
    tunings = {name: loop["tuning"] for name, loop in loops.items() if "tuning" in loop}
    rows = [[name, *map(wording.figure, loop["margins"].values())] for name, loop in loops.items() if "margins" in loop]
    header = ["agent", "peak sensitivity", "gain margin", "phase margin (°)", "delay margin (s)"]
    listings = [
        Listing("Margins", header, rows, "On the nominal model. A dash is an infinite value."),
        pid_listing(tunings),
        *compensation_listings(summary),
    ]
    return [listing for listing in listings if listing.rows]


def _in_parts(result: StudyRecord, name: str) -> list[Listing]:
    """A metric by output, horizon and window, if it has more than one value."""
    summary = result.summary
    metric = wording.metric_of(summary, name)
    rows = result.scores[result.scores["metric"] == name]
    parts: dict[str, dict[str, str]] = {}
    for row in rows.astype(object).where(rows.notna(), None).to_dict("records"):
        title = _part_title(summary, row["signal"], row["horizon"], row["window"])
        parts.setdefault(title, {})[row["agent"]] = wording.with_interval(row, metric.share)
    if len(parts) < 2:
        return []
    columns = {title: by_agent.__getitem__ for title, by_agent in list(parts.items())[:MOST_PARTS]}
    return [_by_agent(summary, f"{metric.label}, in parts", columns, "scores.csv has every metric.")]


def _part_title(summary: StudySummary, signal: str | None, horizon: int | None, window: str | None) -> str:
    words = []
    if signal and (len(summary["targets"]) > 1 or signal not in summary["targets"]):
        words.append(signal)
    if horizon:
        words.append(f"{TimeBase.of(summary).duration_text(horizon)} ahead")
    if window:
        words.append(window)
    return ", ".join(words) or "all"


def _extreme_runs(summary: StudySummary) -> list[Listing]:
    if summary["replications"] == 1:
        return []
    metric = wording.ranking_metric(summary)
    scores = {name: wording.ranking_score(summary, entry) for name, entry in summary["agents"].items()}
    columns: dict[str, Callable[[str], str]] = {
        "median run": lambda name: wording.figure(scores[name].get("median"), metric.share),
        "worst run": lambda name: wording.figure(scores[name].get("worst"), metric.share),
    }
    return [_by_agent(summary, f"{metric.label}, by run", columns)]


def _final_estimates(summary: StudySummary) -> list[Listing]:
    estimates = {name: entry["parameters"] for name, entry in summary["agents"].items() if entry["parameters"]}
    names = list(estimates)[:MOST_ESTIMATORS]
    parameters = list(dict.fromkeys(parameter for name in names for parameter in estimates[name]))
    if not parameters:
        return []
    rows = [
        [parameter, *(wording.figure(estimates[name].get(parameter)) for name in names)]
        for parameter in parameters[:MOST_PARAMETERS]
    ]
    caption = _scoped("In the first run. summary.json has all.", summary)
    return [Listing("Final estimates", ["parameter", *names], rows, caption)]


def _details(result: StudyRecord) -> list[Listing]:
    summary = result.summary
    shown = [name for name in summary["shown_metrics"] if name in (summary["rank_by"], "coverage_90", "peak_error")]
    in_parts = [listing for metric in shown for listing in _in_parts(result, metric)]
    return in_parts + _extreme_runs(summary) + _final_estimates(summary)


def _draw_users(function: UserFigure, name: str, result: StudyRecord) -> list[Axes]:
    (axes,) = panels(top=0.35)
    try:
        function(result, axes)
    except Exception as error:
        raise InputError(f"The figure {name} failed with {describe_error(error)}") from error
    return [axes]


def _user_pictures(result: StudyRecord, functions: Mapping[str, UserFigure]) -> list[Picture]:
    """A stored result is drawn without those whose code is not registered now."""
    pictures = []
    for name in result.summary.get("figures", []):
        if name not in functions and name not in FIGURE_FUNCTIONS.names():
            continue
        function = functions.get(name) or FIGURE_FUNCTIONS.find(name)
        title = name.replace("_", " ").capitalize()
        draw = functools.partial(_draw_users, function, name, result)
        pictures.append(Picture(re.sub(r"\W", "_", name), title, inspect.getdoc(function) or "", draw))
    return pictures


def study_page(result: StudyRecord, user_figures: Mapping[str, UserFigure]) -> Page:
    summary = result.summary
    lines = Lines(result)
    ranking, *standard = _pictures(lines)
    # A user's figure replaces the standard one of the same name.
    pictures = {picture.name: picture for picture in [ranking, *_user_pictures(result, user_figures)]}
    for picture in standard:
        pictures.setdefault(picture.name, picture)
    return Page(
        pictures=list(pictures.values()),
        leading=_requirements(summary) + _settings(summary) + network.station_listings(summary),
        listings=_details(result),
        template="study.html",
        content={
            "wording": wording,
            "time": lines.time,
            "headline": headline,
            "columns": score_columns(summary),
            "colours": {name: lines.look(name)["color"] for name in summary["agents"]},
        },
    )
