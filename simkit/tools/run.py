"""Run or check a scenario."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from simkit.core.config.documents import Document, read_document
from simkit.core.config.errors import InputError
from simkit.core.config.settings import as_list
from simkit.core.examples import shipped
from simkit.methods.threads import one_blas_thread
from simkit.studies.checkpoints import Checkpoints
from simkit.studies.runner import fingerprint, open_environment, open_study, run_study
from simkit.studies.scenario import Scenario
from simkit.studies.study import Study
from simkit.studies.workers import Progress, Workers
from simkit.tools.destination import Out, destination
from simkit.tools.study_result import Result

if TYPE_CHECKING:
    import distributed

Source = str | os.PathLike[str] | Mapping[str, object]


def document_of(scenario: Source | Document, **overrides: object) -> Document:
    """Read a scenario, and replace the keys that are given and are not None."""
    if isinstance(scenario, Document):
        document = scenario
    elif isinstance(scenario, Mapping):
        document = Document(scenario)
    elif isinstance(scenario, str | os.PathLike):
        document = read_document(Path(shipped(scenario, is_log=False)))
        file_name = document.path.stem if document.path else ""
        document = document.with_content({"name": file_name, **document.content})
    else:
        raise InputError(f"A scenario is a path or a mapping, and this is a {type(scenario).__name__}.")
    given = {key: value for key, value in overrides.items() if value is not None}
    return document.with_content({**document.content, **given})


def _scenario_of(document: Document) -> Scenario:
    if "format" in document.content:  # before any key that a newer format may have added
        Scenario.check_format(document.content["format"])
    return Scenario.model_validate(document.content)


def study_of(document: Document) -> Study:
    """Validate a scenario and open its environment. An error names its place in the document."""
    with document.located():
        return open_study(_scenario_of(document), document.folder)


def sources_of(document: Document, study: Study) -> list[Path]:
    """The files that a study reads."""
    sources = [document.path]
    for resolved in study.simulator.resolved.values():
        sources += as_list(resolved)
    return [Path(source).resolve() for source in sources if isinstance(source, str | Path)]


def check(scenario: Source) -> str:
    """Validate a scenario and read its data, without running it.

    Parameters
    ----------
    scenario : path or mapping
        A scenario file, `"example:NAME"`, or the same keys in a mapping.

    Returns
    -------
    str
        A description of the study.

    Raises
    ------
    InputError
        If the scenario cannot be run. The message names the place and the cure.

    Examples
    --------
    >>> "is a valid forecasting study" in simkit.check("example:drifting_offset")
    True
    """
    document = document_of(scenario)
    with document.located():
        parsed = _scenario_of(document)
        if parsed.environment.is_program:
            open_environment(parsed, document.folder)
            return f"{parsed.name} is valid. Its FMU was not loaded, so the agents were not tried on it."
        study = open_study(parsed, document.folder)
    size = f"{len(study.names)} agent(s), {study.replications:,} run(s) of {study.steps:,} ticks"
    return " ".join([f"{study.scenario.name} is a valid {study.kind} study: {size}.", *study.simulator.quality])


@one_blas_thread
def run(
    scenario: Source | Document,
    out: Out = None,
    workers: int | None = None,
    *,
    seed: int | None = None,
    replications: int | None = None,
    scheduler: "distributed.Client | str | None" = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
    rerun: str = "",
) -> Result:
    """Run a scenario: simulate every agent on the same random runs, and rank them.

    Parameters
    ----------
    scenario : path or mapping
        A scenario file, `"example:NAME"`, or the same keys in a mapping, which may hold your own classes.
    out : path or bool, optional
        A folder for the result and its report. True chooses one under `reports/`. Without it, nothing is written.
    workers : int, optional
        How many cores to use. By default, all of them.
    seed, replications : int, optional
        They replace those of the scenario.
    scheduler : distributed.Client or str, optional
        A Dask client, or its scheduler's address, to run on a cluster.
    resume : bool
        Whether to take up an unfinished run that had the same `out`.
    overwrite : bool
        Whether an earlier result in `out` may be replaced.
    progress : callable, optional
        It is called with the number of replications that are done, and their total.
    rerun : str
        Text that is added to the command that the result records.

    Returns
    -------
    Result
        The verdict, the scores and the trained agents.

    Examples
    --------
    >>> plant = {"type": "arx", "parameters": {"y_lag1": 0.5, "u_lag1": 1.0}, "noise_sd": 0.1}
    >>> agents = {"rls": "exponential_forgetting", "last": "persistence"}
    >>> result = simkit.run({"steps": 500, "environment": plant, "agents": agents})
    >>> result.best
    ['rls']
    """
    document = document_of(scenario, seed=seed, replications=replications)
    study = study_of(document)
    pool = Workers(workers, scheduler, progress)
    command = {"rerun": f"simkit run scenario.yaml{rerun}"}
    return run_opened(document, study, out, pool, resume, overwrite, extra=lambda: command)


def run_opened(
    document: Document,
    study: Study,
    out: Out,
    workers: Workers,
    resume: bool = False,
    overwrite: bool = False,
    extra: Callable[[], Mapping[str, object]] = dict,
) -> Result:
    """`extra` is called after the study, and adds to its summary."""
    folder = destination(out, study.scenario.name, overwrite, sources_of(document, study))
    if resume and not folder:
        raise InputError("A run can be resumed only with the `out` that it was started with.")
    checkpoints = Checkpoints(folder, fingerprint(study), resume) if folder else None
    with document.located():
        result = Result(run_study(study, workers, checkpoints), study)
    result.add_to_summary(extra())
    result.sources = sources_of(document, study)
    if folder and checkpoints:
        result.save(folder, overwrite)
        checkpoints.discard()
    return result
