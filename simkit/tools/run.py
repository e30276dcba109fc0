"""Run or check a scenario."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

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

Source = str | os.PathLike[str] | Mapping[str, Any]


def document_of(scenario: Source | Document, **overrides: Any) -> Document:
    if isinstance(scenario, Mapping):
        scenario = Document(scenario)
    elif isinstance(scenario, str | os.PathLike):
        scenario = read_document(Path(shipped(scenario, is_log=False)))
        scenario = scenario.with_content({"name": scenario.path.stem if scenario.path else "", **scenario.content})
    elif not isinstance(scenario, Document):
        raise InputError(f"A scenario is a path or a mapping, and this is a {type(scenario).__name__}.")
    return scenario.with_content(
        {**scenario.content, **{key: value for key, value in overrides.items() if value is not None}}
    )


def _scenario_of(document: Document) -> Scenario:
    if "format" in document.content:  # before any key that a newer format may have added
        Scenario.check_format(document.content["format"])
    return Scenario.model_validate(document.content)


def study_of(document: Document) -> Study:
    with document.located():
        return open_study(_scenario_of(document), document.folder)


def sources_of(document: Document, study: Study) -> list[Path]:
    """The files that a study reads."""
    named = [document.path, *(own for paths in study.simulator.resolved.values() for own in as_list(paths))]
    return [Path(own).resolve() for own in named if isinstance(own, str | Path)]


def check(scenario: Source) -> str:
    """Validate a scenario and read its data, without running it. Returns a description of the study."""
    with (document := document_of(scenario)).located():
        if (parsed := _scenario_of(document)).environment.is_program:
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
    scheduler: Any = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
    rerun: str = "",
) -> Result:
    """Run a scenario, from a file or a mapping. Nothing is written without `out`.

    `scheduler` is a Dask client or a scheduler's address. `resume` takes up an unfinished run with the same `out`.
    `progress` is called with the replications done and their total. `rerun` is added to the recorded command.
    """
    document = document_of(scenario, seed=seed, replications=replications)
    study, extra = study_of(document), {"rerun": f"simkit run scenario.yaml{rerun}"}
    return run_opened(document, study, out, Workers(workers, scheduler, progress), resume, overwrite, lambda: extra)


def run_opened(
    document: Document,
    study: Study,
    out: Out,
    workers: Workers,
    resume: bool = False,
    overwrite: bool = False,
    extra: Callable[[], Mapping[str, Any]] = dict,
) -> Result:
    """`extra` is called after the study, and adds to its summary."""
    folder = destination(out, study.scenario.name, overwrite, sources_of(document, study))
    if resume and not folder:
        raise InputError("A run can be resumed only with the `out` that it was started with.")
    checkpoints = Checkpoints(folder, fingerprint(study), resume) if folder else None
    with document.located():
        result = Result(run_study(study, workers, checkpoints), study)
    result.summary |= extra()
    result.sources = sources_of(document, study)
    if folder and checkpoints:
        result.save(folder, overwrite)
        checkpoints.discard()
    return result
