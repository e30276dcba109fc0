"""The result of a study, and its folder."""

import json
import os
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from simkit.core.config.documents import read_document, write_yaml
from simkit.core.config.errors import InputError
from simkit.core.files import check_format, versions, write_csv
from simkit.studies.evaluation.record import StudyRecord
from simkit.studies.evaluation.stored_results import upgrade_result
from simkit.studies.evaluation.summary import StudySummary
from simkit.tools.result import WorkflowResult

if TYPE_CHECKING:
    import pandas as pd

    from simkit.reports.page import Page
    from simkit.studies.study import Study
    from simkit.tools.deploy import Streamed

_TABLES = ("scores", "runs", "series")


class Result(StudyRecord, WorkflowResult):
    """What `run`, `compare` and `tune` return: a verdict, its scores, and the trained agents.

    Attributes
    ----------
    verdict : str
        The report's headline.
    best, ranking : list of str
        The agents that may be best, and all that have a rank.
    scores, runs, forecasts : pandas.DataFrame
        Every metric with its interval; each replication's scores; and the forecasts of replication 0.
    winner : Agent or Controller
        The first-ranked agent, trained.
    summary, scenario : dict
        The content of summary.json, and of the resolved scenario.yaml.

    Examples
    --------
    >>> result = simkit.run("example:drifting_offset", replications=2)
    >>> result.ranking[0] in result.best
    True
    >>> "crps" in set(result.scores["metric"])
    True
    """

    summary: StudySummary

    def __init__(self, record: StudyRecord, study: "Study | None" = None) -> None:
        super().__init__(**vars(record))
        self._study = study
        if self.forecast_file and not isinstance(self.forecast_file, Path):
            weakref.finalize(self, self.forecast_file.close)

    def table(self) -> "pd.DataFrame":
        """Return the verdict's table: a row for each agent, with its rank and its mean scores.

        The score that ranks comes first, with the ends of its 95% interval.
        """
        from simkit.tools.tables import verdict_table

        return verdict_table(self.summary)

    def trace(self, agent: str | None = None, replication: int = 0) -> "pd.DataFrame":
        """Play one run again, and return every tick of it.

        Parameters
        ----------
        agent : str, optional
            By default, the first in the ranking.
        replication : int, optional
            Its number, from 0.

        Returns
        -------
        pandas.DataFrame
            A row for each tick: `step`, and every signal by name. A closed loop's outputs are the true ones, and
            each also has `<output>_measured` and `<output>_setpoint`. A forecaster has `<target>_forecast`,
            `_low_90` and `_high_90`, made the first horizon earlier. The plant's states and parameters follow, and the
            agent's `<name>_estimate` of them. A run that failed ends there, and `attrs["error"]` says why.
        """
        if self._study is None:
            self._study = self._stored_study()
        return self._study.trace(next(iter(self.summary["agents"])) if agent is None else agent, replication)

    def _stored_study(self) -> "Study":
        from simkit.tools.run import document_of, study_of

        assert self.folder
        study = study_of(document_of(self.folder / "scenario.yaml"))
        if self.summary["versions"]["simkit"] != versions()["simkit"]:
            raise InputError(f"{self.folder}: another release made it, so its runs may differ; run its scenario again.")
        if self.summary["data_hash"] != study.simulator.digest:
            raise InputError(f"{self.folder}: its data have changed since it was made; run its scenario again.")
        return study

    def page(self) -> "Page":
        from simkit.reports.study_report import study_page

        return study_page(self, self._study.scenario.figure_functions() if self._study else {})

    def portable(self) -> "Result | None":
        if self.summary.get("figures"):  # a user's own figure may ask the result for anything
            return None
        return Result(StudyRecord(self.summary, self.scenario, self.tables, forecast_file=None, trained={}))

    def write_files(self, folder: Path) -> None:
        write_yaml(self.scenario, folder / "scenario.yaml")
        write_csv(self.scores, folder / "scores.csv")
        for name in _TABLES:
            self.tables[name].to_parquet(folder / f"{name}.parquet")
        if isinstance(self.forecast_file, Path):
            shutil.copyfile(self.forecast_file, folder / "forecasts.parquet")
        elif self.forecast_file:
            self.forecast_file.seek(0)
            with (folder / "forecasts.parquet").open("wb") as file:
                shutil.copyfileobj(self.forecast_file, file)
        with suppress(InputError):  # there may be no winner, or one that is not a saveable kind
            self.winner.save(folder / "winner.simkit")


def _stored_winner(folder: Path, summary: StudySummary) -> dict[str, "Streamed"]:
    """The trained winner by its name, if it was saved and can be opened."""
    from simkit.core.simulation.python_state import MissingPart
    from simkit.tools.deploy import load_agent

    file = folder / "winner.simkit"
    if not file.exists():
        return {}
    try:
        return {summary["best"][0]: load_agent(file)}
    except MissingPart:  # a user's class that is not registered; `load_agent` can be given it
        return {}


def _stored_record(folder: Path) -> StudyRecord:
    import pandas as pd

    summary = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
    check_format(summary["format"], folder / "summary.json")
    if "agents" not in summary:
        raise InputError(f"{folder}: it comes from `simkit {summary['kind']}`; run that again to renew its report.")
    tables = {name: pd.read_parquet(folder / f"{name}.parquet") for name in _TABLES}
    upgrade_result(summary, tables)
    trained = _stored_winner(folder, summary)
    scenario = dict(read_document(folder / "scenario.yaml").content)
    forecasts = folder / "forecasts.parquet"
    return StudyRecord(summary, scenario, tables, forecasts.resolve() if forecasts.exists() else None, trained)


def load_result(path: str | os.PathLike[str]) -> Result:
    """Open the result of a study, from this release or an earlier one. Nothing in it is run.

    Parameters
    ----------
    path : path
        A folder that `run`, `compare` or `tune` wrote.

    Returns
    -------
    Result
        As that call returned it.

    Examples
    --------
    >>> result = simkit.run("example:drifting_offset", out="study", replications=2)
    >>> simkit.load_result("study").verdict == result.verdict
    True
    """
    folder = Path(path)
    if not (folder / "summary.json").is_file():
        raise InputError(f"{folder}: it has no summary.json; name a folder that `simkit run` or `compare` wrote.")
    try:
        record = _stored_record(folder)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise _damaged(folder, error) from error
    result = Result(record)
    result.folder = folder
    return result


def _damaged(folder: Path, error: Exception) -> InputError:
    reason = f"{type(error).__name__}: {error}".splitlines()[0]
    return InputError(f"{folder}: the result is damaged ({reason:.150}); run its scenario.yaml again.")


def redraw(path: str | os.PathLike[str]) -> Path:
    """Draw a stored study's report again. Its scores are not touched.

    Parameters
    ----------
    path : path
        A folder that `run`, `compare` or `tune` wrote.

    Returns
    -------
    Path
        The report.

    Examples
    --------
    >>> result = simkit.run("example:drifting_offset", out="study", replications=2)
    >>> simkit.redraw("study").name
    'report.html'
    """
    from simkit.reports.page import write_page

    result = load_result(path)
    folder = Path(path)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".") as name:
        scratch = Path(name)
        try:
            write_page(scratch, result.page(), result.summary)
        except OSError:
            raise
        except Exception as error:
            raise _damaged(folder, error) from error
        figures = folder / "figures"
        if figures.is_symlink():  # so that nothing is written outside the folder
            figures.unlink()
        figures.mkdir(exist_ok=True)
        for file in [*scratch.glob("figures/*"), scratch / "report.html"]:
            file.replace(folder / file.relative_to(scratch))
    return folder / "report.html"
