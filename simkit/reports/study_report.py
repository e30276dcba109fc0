"""The report of a study."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes

from simkit.core.config.timebase import TimeBase
from simkit.reports import change_report as change
from simkit.reports import common_figures as common
from simkit.reports import control_figures as control
from simkit.reports import forecast_figures as forecast
from simkit.reports import traffic_figures as traffic
from simkit.reports.page import Listing, Page, Picture, pid_listing
from simkit.reports.structure_figures import by_loop, compensation_listings, structures
from simkit.reports.style import Lines
from simkit.studies.evaluation import wording
from simkit.studies.evaluation.metrics import METRICS
from simkit.studies.evaluation.record import StudyRecord

Draw = Callable[[Lines], list[Axes]]
_FIGURES: dict[str, dict[Draw, str]] = {
    "forecasting": {
        forecast.forecasts: "Forecasts",
        common.estimates: "Estimates",
        common.states: "Hidden states",
        common.drift: "What changes",
        common.weights: "Weights",
        common.cumulative: "Where the lead was won",
        forecast.horizons: "Further ahead",
        forecast.diagnostics: "Calibration and residuals",
        common.covariance: "Covariance growth",
        forecast.cost: "Accuracy and cost",
    },
    "control": {
        structures: "Structures",
        control.tracking: "Tracking and effort",
        control.phases: "When it probed, took over and fell back",
        common.runs: "Run by run",
        control.worst_runs: "Median and worst runs",
        common.cumulative: "Where the lead was won",
        common.estimates: "Estimates",
        common.states: "Hidden states",
        common.drift: "What changes",
        common.covariance: "Covariance growth",
    },
    "staffing": {
        traffic.frontier: "Cost against service",
        traffic.staffing: "Demand and servers",
        traffic.waits: "Waits",
        common.runs: "Run by run",
    },
    "detection": {change.alarms: "Alarms", common.runs: "Run by run"},
    "tomography": {traffic.flow_matrix: "Flow matrix", traffic.flows: "Flows"},
}


def _pictures(lines: Lines) -> list[Picture]:
    figures = {common.ranking: "Ranking", **_FIGURES[lines.summary["kind"]]}
    return [
        Picture(draw.__name__, title, (inspect.getdoc(draw) or "").replace("`", ""), functools.partial(draw, lines))
        for draw, title in figures.items()
    ]


def _by_agent(
    summary: dict[str, Any], title: str, columns: dict[str, Callable[[str], str]], caption: str = ""
) -> Listing:
    rows = [[name, *(cell(name) for cell in columns.values())] for name in summary["agents"]]
    return Listing(title, ["agent", *columns], rows, caption)


def _requirements(summary: dict[str, Any]) -> list[Listing]:
    def chance(name: str, place: int) -> str:
        found = summary["agents"][name]["requirements"][place]
        return wording.with_interval("saturation", found["chance_broken"]) + ("" if found["met"] else " ✗")

    first = next(iter(summary["agents"].values()))["requirements"]
    columns: dict[str, Any] = {own["requirement"]: functools.partial(chance, place=i) for i, own in enumerate(first)}
    caption = "The share of runs that break each, with its 95% interval. ✗ marks more than the scenario allows."
    return [_by_agent(summary, "Requirements", columns, caption)] if first else []


def _settings(summary: dict[str, Any]) -> list[Listing]:
    rows = [[name, *map(wording.figure, own.values())] for name, own in by_loop(summary, "margins").items()]
    header = ["agent", "peak sensitivity", "gain margin", "phase margin (°)", "delay margin (s)"]
    listings = [Listing("Margins", header, rows, "On the nominal model. A dash is an infinite value.")]
    listings += [pid_listing(by_loop(summary, "tuning")), *compensation_listings(summary)]
    return [listing for listing in listings if listing.rows]


def _details(result: StudyRecord) -> list[Listing]:
    summary, agents, scores = result.summary, result.summary["agents"], result.scores
    metric, label, listings = summary["rank_by"], METRICS[summary["rank_by"]].label, []
    cells = {
        tuple(row[:5]): dict(zip(("mean", "low", "high", "median", "worst"), row[5:]))
        for row in scores.astype(object).where(scores.notna(), None).to_numpy()
    }

    time = TimeBase.of(summary)

    def cell(name: str, key: tuple[Any, ...]) -> str:
        return wording.with_interval(key[0], cells.get((name, *key)))

    for shown in dict.fromkeys(
        [metric, *{"forecasting": ["coverage_90"], "control": ["peak_error"]}.get(summary["kind"], [])]
    ):
        keys = list(dict.fromkeys(key[1:] for key in cells if key[1] == shown))[:12]
        titles = [
            ", ".join(
                filter(
                    None,
                    [
                        signal * (len(summary["targets"]) > 1),
                        f"{time.duration_text(horizon)} ahead" * bool(horizon),
                        window,
                    ],
                )
            )
            or "all"
            for _, signal, horizon, window in keys
        ]
        if len(keys) > 1:
            columns: dict[str, Any] = {title: functools.partial(cell, key=key) for title, key in zip(titles, keys)}
            listings.append(
                _by_agent(summary, f"{METRICS[shown].label}, in parts", columns, "scores.csv has every metric.")
            )
    if summary["replications"] > 1:

        def extreme(name: str, key: str) -> str:
            return wording.figure(agents[name]["metrics"].get(metric, {}).get(key), METRICS[metric].share)

        columns = {f"{key} run": functools.partial(extreme, key=key) for key in ("median", "worst")}
        listings.append(_by_agent(summary, f"{label}, by run", columns))
    names = [name for name, entry in agents.items() if entry["parameters"]][:5]
    if parameters := list(dict.fromkeys(key for name in names for key in agents[name]["parameters"])):
        rows = [
            [key, *(wording.figure(agents[name]["parameters"].get(key)) for name in names)] for key in parameters[:24]
        ]
        listings.append(
            Listing("Final estimates", ["parameter", *names], rows, "In the first run. summary.json has all.")
        )
    return listings


def study_page(result: StudyRecord) -> Page:
    lines, summary = Lines(result), result.summary
    content = {
        "wording": wording,
        "time": lines.time,
        "metrics": {metric: METRICS[metric] for metric in wording.headline_metrics(summary)},
        "colours": {name: lines.look(name)["color"] for name in summary["agents"]},
    }
    return Page(_pictures(lines), _requirements(summary) + _settings(summary), _details(result), "study.html", content)
