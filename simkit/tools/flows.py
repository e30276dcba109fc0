"""Origin-destination flows from recorded link loads."""

import hashlib
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd

from simkit.compiling.fields import Floats
from simkit.compiling.properties import cached_property
from simkit.core.config import limits
from simkit.core.config.documents import Document
from simkit.core.config.errors import InputError, suggest
from simkit.core.files import FORMAT, versions, write_csv
from simkit.logs.log import path_of
from simkit.logs.options import Reading
from simkit.logs.routing import read_routing, read_series
from simkit.methods.threads import one_blas_thread
from simkit.methods.tomography import Tomography, relative_error
from simkit.reports.summaries import FlowsSummary
from simkit.studies.evaluation.wording import listed
from simkit.tools.destination import Out, destination
from simkit.tools.logs import OneLog, ReadingOptions, log_paths
from simkit.tools.result import PartsResult
from simkit.tools.tables import Table

if TYPE_CHECKING:
    from simkit.reports.page import Page

METHODS = {"ems": "EMS", "em": "plain EM", "gravity": "gravity", "tomogravity": "tomogravity"}  # and their labels
MOST_VALUES = limits.LOG_ROWS // 5


class Flows(PartsResult):
    """The result of `flows`. It unpacks as `summary, flows, low, high`.

    Attributes
    ----------
    summary : dict
        The content of summary.json.
    flows : pandas.DataFrame
        The estimates, with a row for each time and a column for each flow, in the loads' unit.
    low, high : pandas.DataFrame
        The range that the loads leave each flow.

    Examples
    --------
    >>> import pandas as pd
    >>> routing = pd.DataFrame({"a": [1, 0], "b": [1, 1]}, index=["trunk", "spur"])
    >>> loads = pd.DataFrame({"trunk": [30, 35], "spur": [10, 12]})
    >>> summary, flows, low, high = simkit.flows(routing, loads)
    >>> summary["identifiable"]
    True
    """

    summary: FlowsSummary

    def __init__(self, summary: FlowsSummary, tables: list[pd.DataFrame], estimates: dict[str, Floats]) -> None:
        self.summary = summary
        self.flows, self.low, self.high = tables
        self.parts = (summary, *tables)
        self._estimates = estimates

    def table(self) -> pd.DataFrame:
        return Table(self.flows)

    def page(self) -> "Page":
        from simkit.reports.flows_report import flows_page

        names = self.summary["flows"]
        return flows_page(self.summary, self._estimates, self.low[names].to_numpy(), self.high[names].to_numpy())

    def write_files(self, folder: Path) -> None:
        super().write_files(folder)
        for name, table in zip(("flows", "flows_low", "flows_high"), self[1:]):
            write_csv(table, folder / f"{name}.csv")


def _label(source: OneLog) -> str:
    return path_of(source) or "(a DataFrame)"


@one_blas_thread
def flows(
    routing: OneLog,
    loads: OneLog,
    truth: "OneLog | None" = None,
    out: Out = None,
    overwrite: bool = False,
    *,
    method: str = "ems",
    **reading: Unpack[ReadingOptions],
) -> Flows:
    """Estimate origin-destination flows from link loads.

    Parameters
    ----------
    routing : path or DataFrame
        A row for each link, and a column for each flow.
    loads : path or DataFrame
        A row for each time, and a column for each link.
    truth : path or DataFrame, optional
        The true flows. They are used only to score every method.
    out : path or bool, optional
        A folder for the result and its report. True chooses one under `reports/`.
    overwrite : bool
        Whether an earlier result in that folder may be replaced.
    method : {"ems", "em", "gravity", "tomogravity"}
        Whose estimate is given.
    **reading
        How to read the files, as in `read_log`.

    Returns
    -------
    Flows
        The estimates, and the range that the loads leave each.

    Examples
    --------
    >>> import pandas as pd
    >>> routing = pd.DataFrame({"a": [1, 0], "b": [1, 1]}, index=["trunk", "spur"])
    >>> loads = pd.DataFrame({"trunk": [30, 35], "spur": [10, 12]})
    >>> simkit.flows(routing, loads).flows["a"].round(2).tolist()
    [20.0, 23.0]
    """
    if method not in METHODS:
        raise InputError(f"The method is {method!r}; {suggest(method, METHODS)}")
    folder = destination(out, f"flows-{Path(_label(loads)).stem}", overwrite, log_paths([routing, loads, truth]))
    with Document(reading).located():
        options = Reading.model_validate(reading)
    matrix, links, names = read_routing(routing, options)
    series = read_series(loads, links, len(matrix), options)
    rows = len(series.values)
    if rows * len(names) > MOST_VALUES or np.isnan(series.values).all():
        raise InputError(
            f"{_label(loads)}: it must hold some loads, for up to {MOST_VALUES:,} values of flows; split it."
        )
    true_flows = None if truth is None else _true_flows(truth, names, rows, options)

    tomography = Tomography(matrix, names)
    estimator = _Estimator(tomography, series.values, series.times)
    chosen = METHODS[method]
    if chosen not in estimator.available():
        cure = "name the flows origin->destination and count each node's total, or use ems"
        raise InputError(f"{_label(routing)}: it does not allow the gravity model; {cure}.")
    estimates = {chosen: estimator.estimate(chosen)}
    fitted = estimates[chosen] if method != "gravity" else estimator.estimate("plain EM")
    low, high = tomography.bounds(series.values, fitted)
    misfit = relative_error(estimates[chosen] @ matrix.T, series.values)
    rank = int(np.linalg.matrix_rank(matrix))
    summary: FlowsSummary = {
        "format": FORMAT,
        "kind": "flows",
        "name": f"Flows from {Path(_label(loads)).name}",
        "method": chosen,
        "gravity_weight": estimator.gravity_weight if method == "ems" else None,
        "flows": names,
        "rows": rows,
        "links": len(matrix),
        "identifiable": rank == len(names),
        "load_misfit": misfit,
        "verdict": f"{len(names)} flows estimated from {len(matrix)} links; they miss the loads by {misfit:.2%}.",
        "data_quality": series.notes,
        "versions": versions(),
        "data_hash": hashlib.sha256(matrix.tobytes() + series.values.tobytes()).hexdigest(),
        "rerun": _command(routing, loads, truth, method),
        "advice": [],
    }
    summary["advice"].append(_caveat(summary, rank, tomography.can_test_gravity))
    if true_flows is not None:
        rivals = {name: estimator.estimate(name) for name in estimator.available() if name != chosen}
        estimates = {"truth": true_flows, **estimates, **rivals}
        _score(summary, estimates, low, high)
    labels = {key: values for key, values in series.labels.items() if key not in names}
    tables = [pd.DataFrame({**labels, **dict(zip(names, values.T))}) for values in (estimates[chosen], low, high)]
    return Flows(summary, tables, estimates).saved(folder, overwrite, log_paths([routing, loads, truth]))


class _Estimator:
    """Each method's flows, in the order of the loads' rows. EMS takes the rows in the order of their times."""

    def __init__(self, tomography: Tomography, loads: Floats, times: Floats | None) -> None:
        self.tomography = tomography
        is_timed = times is not None and not np.isnan(times).any()
        self.order = np.argsort(times, kind="stable") if times is not None and is_timed else np.arange(len(loads))
        self.loads = loads[self.order]

    @cached_property
    def gravity_weight(self) -> float:
        return self.tomography.gravity_weight(self.loads)

    def available(self) -> list[str]:
        return [name for name in METHODS.values() if self.tomography.has_gravity or "gravity" not in name]

    def estimate(self, method: str) -> Floats:
        estimators: dict[str, Callable[[Floats], Floats]] = {
            "EMS": lambda loads: self.tomography.ems(loads, self.gravity_weight),
            "plain EM": self.tomography.em,
            "gravity": self.tomography.gravity,
            "tomogravity": self.tomography.tomogravity,
        }
        return estimators[method](self.loads)[np.argsort(self.order)]


def _caveat(summary: FlowsSummary, rank: int, can_test_gravity: bool) -> str:
    sentences = []
    if not summary["identifiable"]:
        sentences.append(f"{rank} independent links cannot fix {len(summary['flows'])} flows.")
    if not summary["identifiable"] and summary["method"] == "EMS":
        if weight := summary["gravity_weight"]:
            prior = f", and on the gravity model with a weight of {weight:g}, which best predicted the inner links"
        elif can_test_gravity:
            prior = ", and not on the gravity model, which predicted the inner links worse"
        else:
            prior = ", and not on the gravity model, which these links cannot test"
        sentences.append(f"EMS leans on the flows changing smoothly{prior}.")
    sentences.append("The ranges are not confidence intervals, but bounds that must hold if the loads are right.")
    return " ".join(sentences)


def _true_flows(truth: OneLog, names: list[str], rows: int, options: Reading) -> Floats:
    values = read_series(truth, names, len(names), options).values
    if len(values) != rows:
        raise InputError(f"{_label(truth)}: it has {len(values)} rows, and the loads have {rows}; give one for each.")
    return values


def _command(routing: OneLog, loads: OneLog, truth: "OneLog | None", method: str) -> str:
    words = ["simkit", "flows", _label(routing), _label(loads)]
    if truth is not None:
        words += ["--truth", _label(truth)]
    if method != "ems":
        words += ["--method", method]
    return shlex.join(words)


def _score(summary: FlowsSummary, estimates: dict[str, Floats], low: Floats, high: Floats) -> None:
    """Add to the summary how each method does against the truth."""
    true = estimates["truth"]
    chosen = summary["method"]
    errors = {method: relative_error(estimate, true) for method, estimate in estimates.items() if method != "truth"}
    is_outside = np.logical_or(true < low, true > high)
    covered = float(1 - is_outside.mean())
    summary["relative_l1_error"] = errors
    summary["bounds_cover"] = covered
    summary["advice"].insert(0, f"{summary['verdict']} The ranges hold {covered:.1%} of the true values.")
    rivals = listed([f"{error:.2f} for {method}" for method, error in errors.items() if method != chosen])
    summary["verdict"] = (
        f"{chosen[0].upper()}{chosen[1:]} has a relative L1 error of {errors[chosen]:.2f}, against {rivals}."
    )
