"""Origin-destination flows from recorded link loads."""

import hashlib
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.documents import Document
from simkit.core.config.errors import InputError
from simkit.core.files import FORMAT, versions, write_csv
from simkit.logs.options import Reading
from simkit.logs.routing import read_routing, read_series
from simkit.methods.tomography import Tomography, relative_error
from simkit.tools.destination import Out, destination
from simkit.tools.result import PartsResult
from simkit.tools.tables import Table

if TYPE_CHECKING:
    from simkit.reports.page import Page


class Flows(PartsResult):
    """`flows` has a row for each row of loads, and a column for each flow. `low` and `high` are the bounds that the
    loads imply."""

    def __init__(self, summary: dict[str, Any], tables: list[pd.DataFrame], estimates: dict[str, Floats]) -> None:
        self.summary, self.flows, self.low, self.high = self.parts = summary, *tables
        self._estimates = estimates

    def table(self) -> pd.DataFrame:
        return Table(self.flows)

    def page(self) -> "Page":
        from simkit.reports.flows_report import flows_page

        low, high = (own[self.summary["flows"]].to_numpy() for own in (self.low, self.high))
        return flows_page(self.summary, self._estimates, low, high)

    def write_files(self, folder: Path) -> None:
        super().write_files(folder)
        for name, table in zip(("flows", "flows_low", "flows_high"), self[1:]):
            write_csv(table, folder / f"{name}.csv")


def _label(source: Any) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "(a DataFrame)"


def flows(
    routing: Any, loads: Any, truth: Any = None, out: Out = None, overwrite: bool = False, **reading: Any
) -> Flows:
    """Estimate by EMS, from files or DataFrames. `truth` is only for scoring. `reading` takes a `log`'s options."""
    folder = destination(out, f"flows-{Path(_label(loads)).stem}", overwrite, (routing, loads, truth))
    with Document(reading).located():
        options = Reading.model_validate(reading)
    matrix, links, names = read_routing(routing, options)
    series = read_series(loads, links, len(matrix), options)
    if series.values.size // len(matrix) * len(names) > limits.LOG_ROWS // 5 or np.isnan(series.values).all():
        raise InputError(
            f"{_label(loads)}: it must hold some loads, for up to {limits.LOG_ROWS // 5:,} values of flows; split it."
        )
    tomography, order = Tomography(matrix, names), np.arange(len(series.values))
    if series.times is not None and not np.isnan(series.times).any():
        order = np.argsort(series.times, kind="stable")
    estimates = {"EMS": tomography.ems(series.values[order])[np.argsort(order)]}
    low, high = tomography.bounds(series.values, estimates["EMS"])
    misfit, rank = relative_error(estimates["EMS"] @ matrix.T, series.values), int(np.linalg.matrix_rank(matrix))
    summary: dict[str, Any] = {
        "format": FORMAT,
        "kind": "flows",
        "name": f"Flows from {Path(_label(loads)).name}",
        "flows": names,
        "rows": len(order),
        "links": len(matrix),
        "identifiable": rank == len(names),
        "load_misfit": misfit,
        "verdict": f"{len(names)} flows estimated from {len(matrix)} links; they explain the loads to {misfit:.2%}.",
        "advice": [_caveat(rank, len(names))],
        "data_quality": series.notes,
        "versions": versions(),
        "data_hash": hashlib.sha256(matrix.tobytes() + series.values.tobytes()).hexdigest(),
        "rerun": shlex.join(
            [
                "simkit",
                "flows",
                _label(routing),
                _label(loads),
                *(["--truth", _label(truth)] if truth is not None else []),
            ]
        ),
    }
    if truth is not None:
        true = read_series(truth, names, len(names), options).values
        if len(true) != len(order):
            raise InputError(
                f"{_label(truth)}: it has {len(true)} rows, and the loads have {len(order)}; give one for each."
            )
        rivals = {"plain EM": tomography.em(series.values)}
        estimates = {
            "truth": true,
            **estimates,
            **rivals,
            **({"gravity": tomography.gravity(series.values)} if tomography.has_gravity else {}),
        }
        _score(summary, estimates, low, high)
    labels = {key: values for key, values in series.labels.items() if key not in names}
    tables = [pd.DataFrame({**labels, **dict(zip(names, own.T))}) for own in (estimates["EMS"], low, high)]
    return Flows(summary, tables, estimates).saved(folder, overwrite, (routing, loads, truth))


def _caveat(rank: int, count: int) -> str:
    doubt = f"{rank} independent links cannot fix {count} flows, so EMS leans on the flows changing smoothly. "
    return (
        doubt * (rank < count)
        + "The ranges are not confidence intervals, but bounds that must hold if the loads are right."
    )


def _score(summary: dict[str, Any], estimates: dict[str, Floats], low: Floats, high: Floats) -> None:
    true = estimates["truth"]
    errors = {method: relative_error(own, true) for method, own in estimates.items() if method != "truth"}
    summary |= {"relative_l1_error": errors, "bounds_cover": float(1 - ((true < low) | (true > high)).mean())}
    rivals = " and ".join(f"{error:.2f} for {method}" for method, error in errors.items() if method != "EMS")
    summary["advice"].insert(
        0, f"{summary['verdict']} The ranges hold {summary['bounds_cover']:.1%} of the true values."
    )
    summary["verdict"] = f"EMS has a relative L1 error of {errors['EMS']:.2f}, against {rivals}."
