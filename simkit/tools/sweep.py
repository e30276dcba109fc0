"""Run a scenario at every point of a grid."""

import itertools
import json
import math
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import pandas as pd

from simkit.core.config import limits
from simkit.core.config.documents import write_yaml
from simkit.core.config.errors import InputError
from simkit.core.config.settings import as_list
from simkit.core.files import FORMAT, versions, write_csv
from simkit.methods.threads import one_blas_thread
from simkit.studies.evaluation.summary import NO_SCORE, Judgement, Standing, SweepPoint, SweepSummary
from simkit.studies.evaluation.wording import ranking_score
from simkit.studies.runner import judged_study, resolved_scenario
from simkit.studies.study import Study
from simkit.studies.workers import Progress, Workers
from simkit.tools.destination import Out, destination
from simkit.tools.result import PartsResult
from simkit.tools.run import Source, document_of, sources_of, study_of
from simkit.tools.tables import Table
from simkit.tools.variation import varied

if TYPE_CHECKING:
    import distributed

    from simkit.reports.page import Page


MOST_NAMED = 5  # winners, in the verdict


class Sweep(PartsResult):
    """The result of `sweep`. It unpacks as `summary, table`.

    Attributes
    ----------
    summary : dict
        The content of summary.json, with the best agents and their scores at each point.
    table : pandas.DataFrame
        A row for each point and agent, with the ranking metric's interval and every metric's mean.

    Examples
    --------
    >>> summary, table = simkit.sweep("example:drifting_offset", {"steps": [400, 800]}, replications=2)
    >>> len(summary["points"])
    2
    """

    summary: SweepSummary

    def __init__(self, summary: SweepSummary, table: pd.DataFrame, scenario: Mapping[str, object]) -> None:
        self.summary = summary
        self.parts = (summary, Table(table))
        self.scenario = scenario

    @property
    def table(self) -> Table:
        """A row for each point and agent."""
        return cast(Table, self.parts[1])

    def page(self) -> "Page":
        from simkit.reports.sweep_report import sweep_page

        return sweep_page(self.summary)

    def write_files(self, folder: Path) -> None:
        write_yaml(self.scenario, folder / "scenario.yaml")
        write_csv(self.table, folder / "sweep.csv")


class _Point(NamedTuple):
    """One point of the grid, with the verdict of its study."""

    settings: dict[str, object]
    judgement: Judgement
    standings: dict[str, Standing]


@one_blas_thread
def sweep(
    scenario: Source,
    grid: Mapping[str, Sequence[object]],
    out: Out = None,
    workers: int | None = None,
    *,
    seed: int | None = None,
    replications: int | None = None,
    scheduler: "distributed.Client | str | None" = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Sweep:
    """Run a scenario at every point of a grid. All points share one seed.

    Parameters
    ----------
    scenario : path or mapping
        As in `run`.
    grid : mapping
        The values to try for each dotted key, such as `agents.rls.forgetting`. Every combination is run.
    out, workers, seed, replications, scheduler, overwrite
        As in `run`.
    progress : callable, optional
        It is called with the number of points that are done, and their total.

    Returns
    -------
    Sweep
        The scores at each point.

    Examples
    --------
    >>> plant = {"type": "arx", "parameters": {"y_lag1": 0.5, "u_lag1": 1.0}}
    >>> scenario = {"steps": 300, "environment": plant, "agents": {"rls": "exponential_forgetting"}}
    >>> swept = simkit.sweep(scenario, {"agents.rls.forgetting": [0.9, 0.99]})
    >>> swept.table["agents.rls.forgetting"].tolist()
    [0.9, 0.99]
    """
    grid = {key: as_list(values) for key, values in grid.items()}
    size = math.prod(map(len, grid.values())) if grid else 0
    if not 0 < size <= limits.SWEEP_POINTS:
        raise InputError(f"The grid has {size:,} points; it must have from 1 to {limits.SWEEP_POINTS:,}.")
    document = document_of(scenario, seed=seed, replications=replications)
    first_settings = {key: values[0] for key, values in grid.items()}
    first_study = study_of(varied(document, first_settings))
    sources = sources_of(document, first_study)
    folder = destination(out, f"{first_study.scenario.name} sweep", overwrite, sources)
    for key, values in grid.items():  # so that a bad value is refused before any work
        for value in values[1:]:
            study_of(varied(document, {**first_settings, key: value}))

    points: list[_Point] = []
    for combination in itertools.product(*grid.values()):
        if progress:
            progress(len(points), size)
        settings = dict(zip(grid, combination))
        variant = varied(document, settings)
        with variant.located():
            verdict = judged_study(study_of(variant), Workers(workers, scheduler))
            points.append(_Point(settings, verdict.judgement(), verdict.standings()))
    summary = _summary(first_study, grid, points)
    result = Sweep(summary, _table(first_study.rank_by, points), resolved_scenario(first_study))
    return result.saved(folder, overwrite, sources)


def _verdict(points: list[_Point]) -> str:
    wins = Counter(point.judgement["best"][0] for point in points if len(point.judgement["best"]) == 1)
    if not wins:
        return "No one agent is best at any point."
    outcomes = [f"{name} is best at {count}" for name, count in wins.most_common(MOST_NAMED)]
    if undecided := len(points) - wins.total():
        outcomes.append(f"no one agent is best at {undecided}")
    return f"Of {len(points)} points, {', '.join(outcomes)}."


def _point_entry(point: _Point) -> SweepPoint:
    scores = {name: ranking_score(point.judgement, standing) for name, standing in point.standings.items()}
    return SweepPoint(
        values=list(point.settings.values()),
        best=point.judgement["best"],
        failed={name: standing["failed"] for name, standing in point.standings.items()},
        scores=scores,
    )


def _command(grid: dict[str, list[object]]) -> str:
    words = ["simkit", "sweep", "scenario.yaml"]
    for key, values in grid.items():
        listed = json.dumps(values, default=repr)[1:-1]
        words += ["--vary", f"{key}={listed}"]
    return shlex.join(words)


def _summary(study: Study, grid: dict[str, list[object]], points: list[_Point]) -> SweepSummary:
    first = points[0].judgement
    names = [*study.names, *(name for point in points for name in point.standings)]
    summary = SweepSummary(
        format=FORMAT,
        kind="sweep",
        name=f"{study.scenario.name}: a sweep",
        rank_by=study.rank_by,
        rank_on=first["rank_on"],
        metric_definitions=first["metric_definitions"],
        grid=grid,
        verdict=_verdict(points),
        oracles=sorted(study.oracles),
        agents_in_order=list(dict.fromkeys(names)),
        points=[_point_entry(point) for point in points],
        seed=study.scenario.seed,
        data_hash=study.simulator.digest,
        versions=versions(),
        rerun=_command(grid),
    )
    return json.loads(json.dumps(summary, default=repr))  # as it will be when it is read back


def _table(rank_by: str, points: list[_Point]) -> pd.DataFrame:
    rows = []
    for point in points:
        for name, standing in point.standings.items():
            score = standing["metrics"].get(rank_by, NO_SCORE)
            row = {
                **point.settings,
                "agent": name,
                "rank": standing["rank"],
                "best": name in point.judgement["best"],
                "failed": standing["failed"],
                f"{rank_by}_low": score["low"],
                f"{rank_by}_high": score["high"],
            }
            row |= {metric: score["mean"] for metric, score in standing["metrics"].items()}
            if "overall" in standing:
                row["overall"] = standing["overall"]["mean"]
            rows.append(row)
    return pd.DataFrame(rows)
