"""Run a scenario at every point of a grid."""

import itertools
import json
import math
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from simkit.core.config import limits
from simkit.core.config.documents import write_yaml
from simkit.core.config.errors import InputError
from simkit.core.config.settings import as_list
from simkit.core.files import FORMAT, versions, write_csv
from simkit.methods.threads import one_blas_thread
from simkit.studies.evaluation.wording import ranking_score
from simkit.studies.runner import judged_study, resolved_scenario
from simkit.studies.workers import Progress, Workers
from simkit.tools.destination import Out, destination
from simkit.tools.result import PartsResult
from simkit.tools.run import Source, document_of, sources_of, study_of
from simkit.tools.tables import Table
from simkit.tools.variation import varied

if TYPE_CHECKING:
    from simkit.reports.page import Page


class Sweep(PartsResult):
    """`table` has a row for each point and agent, with the ranking metric's interval and every metric's mean."""

    def __init__(self, summary: dict[str, Any], table: pd.DataFrame, scenario: dict[str, Any]) -> None:
        self.summary = summary
        self.parts = summary, Table(table)
        self.scenario = scenario

    @property
    def table(self) -> Table:
        return cast(Table, self.parts[1])

    def page(self) -> "Page":
        from simkit.reports.sweep_report import sweep_page

        return sweep_page(self.summary)

    def write_files(self, folder: Path) -> None:
        write_yaml(self.scenario, folder / "scenario.yaml")
        write_csv(self.table, folder / "sweep.csv")


@one_blas_thread
def sweep(
    scenario: Source,
    grid: Mapping[str, Sequence[Any]],
    out: Out = None,
    workers: int | None = None,
    *,
    seed: int | None = None,
    replications: int | None = None,
    scheduler: Any = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Sweep:
    """`grid` maps dotted keys, such as `agents.rls.forgetting`, to their values. All points share one seed."""
    grid = {key: as_list(values) for key, values in grid.items()}
    if not 0 < (size := math.prod(map(len, grid.values())) * bool(grid)) <= limits.SWEEP_POINTS:
        raise InputError(f"The grid has {size:,} points; it must have from 1 to {limits.SWEEP_POINTS:,}.")
    document, points = (
        document_of(scenario, seed=seed, replications=replications),
        list(itertools.product(*grid.values())),
    )
    first = {key: values[0] for key, values in grid.items()}
    base = study_of(varied(document, first))
    folder = destination(out, f"{base.scenario.name} sweep", overwrite, sources_of(document, base))
    for key, values in grid.items():  # so that a bad value is refused before any work
        for value in values[1:]:
            study_of(varied(document, {**first, key: value}))
    verdicts: list[dict[str, Any]] = []
    for point in points:
        if progress:
            progress(len(verdicts), size)
        with (own := varied(document, dict(zip(grid, point)))).located():
            verdicts.append(judged_study(study_of(own), Workers(workers, scheduler)).summary())
    summary, table = _summary(base, grid, points, verdicts), _table(base.rank_by, list(grid), points, verdicts)
    return Sweep(summary, table, resolved_scenario(base)).saved(folder, overwrite, sources_of(document, base))


def _summary(
    base: Any, grid: dict[str, list[Any]], points: list[Any], verdicts: list[dict[str, Any]]
) -> dict[str, Any]:
    wins = Counter(own["best"][0] for own in verdicts if len(own["best"]) == 1)
    outcomes = [f"{name} is best at {count}" for name, count in wins.most_common(5)]
    outcomes += [f"no one agent is best at {open_}" for open_ in [len(points) - wins.total()] if open_]
    options = [
        part for key, values in grid.items() for part in ("--vary", f"{key}={json.dumps(values, default=repr)[1:-1]}")
    ]
    summary = {
        "format": FORMAT,
        "kind": "sweep",
        "name": f"{base.scenario.name}: a sweep",
        "rank_by": base.rank_by,
        "rank_on": verdicts[0]["rank_on"],
        "metric_definitions": verdicts[0]["metric_definitions"],
        "grid": grid,
        "verdict": f"Of {len(points)} points, {', '.join(outcomes)}.",
        "oracles": sorted(base.oracles),
        "agents_in_order": list(dict.fromkeys([*base.names, *(name for own in verdicts for name in own["agents"])])),
        "points": [
            {
                "values": point,
                "best": own["best"],
                "failed": {name: entry["failed"] for name, entry in own["agents"].items()},
                "scores": {name: ranking_score(own, entry) for name, entry in own["agents"].items()},
            }
            for point, own in zip(points, verdicts)
        ],
        "seed": base.scenario.seed,
        "data_hash": base.simulator.digest,
        "versions": versions(),
        "rerun": shlex.join(["simkit", "sweep", "scenario.yaml", *options]),
    }
    return json.loads(json.dumps(summary, default=repr))


def _table(rank_by: str, keys: list[str], points: list[Any], verdicts: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            **dict(zip(keys, point)),
            "agent": name,
            "rank": entry["rank"],
            "best": name in own["best"],
            "failed": entry["failed"],
            **{f"{rank_by}_{end}": entry["metrics"].get(rank_by, {}).get(end) for end in ("low", "high")},
            **{metric: score["mean"] for metric, score in entry["metrics"].items()},
            **({"overall": entry["overall"]["mean"]} if "overall" in entry else {}),
        }
        for point, own in zip(points, verdicts)
        for name, entry in own["agents"].items()
    )
