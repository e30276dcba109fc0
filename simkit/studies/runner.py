"""Scenario in, result out."""

import hashlib
import inspect
import json
import marshal
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from simkit.core.config.errors import InputError, under
from simkit.core.config.inert import refuse_inert_keys
from simkit.core.files import FORMAT, versions
from simkit.environments.plants.series import bind_all
from simkit.interfaces.environment import Simulator, Timing
from simkit.studies.checkpoints import Checkpoints
from simkit.studies.evaluation.pooling import Weights
from simkit.studies.evaluation.record import StudyRecord
from simkit.studies.evaluation.score_sheet import Scores, named
from simkit.studies.evaluation.summary import AgentSummary, Standing, StudySummary
from simkit.studies.evaluation.verdict import Rules, Verdict
from simkit.studies.records import Details, Outcome
from simkit.studies.scenario import DEFAULT_STEPS, Scenario
from simkit.studies.study import Study
from simkit.studies.workers import Workers, replicate_all

if TYPE_CHECKING:
    import pandas as pd

# By the agents' role. Each is imported when it is needed, so that a run loads no more than it uses.
STUDIES = {
    "forecaster": "simkit.studies.forecasting:Forecasting",
    "controller": "simkit.studies.control:Control",
    "detector": "simkit.studies.detection:Detection",
    "flow estimator": "simkit.studies.tomography:Tomography",
}
KEPT_RUNS = 100_000  # whose own scores are stored


def open_environment(scenario: Scenario, folder: Path, runs_programs: bool = False) -> Simulator:
    environment = scenario.environment
    dt = scenario.period if scenario.dt else environment.usual_dt(folder)
    if environment.sets_length and scenario.duration and not scenario.dt:
        raise InputError("needs `dt` when the data come from a log; give that too, or `steps`.", "duration")
    timing = Timing(
        dt=dt,
        steps=scenario.length(dt) or (0 if environment.sets_length else DEFAULT_STEPS),
        folder=folder,
        closed=scenario.role == "controller",
        dt_given=scenario.dt is not None,
        runs_programs=runs_programs,
    )
    bind_all(scenario, timing)
    with under("environment"):
        return environment.open(timing)


def open_study(scenario: Scenario, folder: Path) -> Study:
    """Check a scenario in full, reading any log and loading any FMU."""
    refuse_inert_keys(scenario, supplied=["model"] if scenario.model else [])
    agents = {name: agent.located(folder) for name, agent in scenario.agents.items()}
    scenario = scenario.model_copy(update={"agents": agents})
    study_class: type[Study] = resolve_name(STUDIES[scenario.role])
    return study_class(scenario, open_environment(scenario, folder, runs_programs=True))


def fingerprint(study: Study) -> str:
    """Changes with anything that could change a score: the settings, the data, and the code."""
    digest = hashlib.sha256(json.dumps([study.scenario.written(), study.simulator.digest, versions()]).encode())
    functions = [function for function in study.custom.of_trace.values() if inspect.isfunction(function)]
    for source in study.scenario.python_sources():
        owner = source if isinstance(source, type) else type(source)
        functions += [function for _, function in inspect.getmembers(owner, inspect.isfunction)]
    for function in functions:
        digest.update(marshal.dumps(function.__code__.replace(co_filename=""), 2))
    return digest.hexdigest()


def judge(study: Study, outcome: Outcome, details: Details | None, weights: Weights | None = None) -> Verdict:
    batches = details.batches if details else {}
    scores = Scores(study.cells, study.names, outcome.scores, outcome.failed, batches, study.metrics)
    rules = Rules(
        rank_by=study.rank_by,
        rank_on=study.rank_on,
        oracles=study.oracles,
        requirements=study.scenario.requirements,
        baseline=study.scenario.baseline or study.usual_baseline(),
        weights=weights,
    )
    return Verdict(scores, rules)


def judged_study(study: Study, workers: Workers, weights: Weights | None = None) -> Verdict:
    """The verdict alone, for when many studies are run."""
    details = Details(study.steps, keep_forecasts=False) if study.replications == 1 else None
    return judge(study, replicate_all(study, workers, details, None), details, weights)


def resolved_scenario(study: Study) -> dict[str, Any]:
    """With the defaults that decide its scores written out, and paths that work from anywhere."""
    scenario = study.scenario
    resolved = {
        "format": FORMAT,
        "name": scenario.name,
        **scenario.written(),
        "seed": scenario.seed,
        "replications": study.replications,
        "warmup": study.warmup,
    }
    resolved["environment"] |= dict(study.simulator.resolved)
    if not (scenario.duration or scenario.environment.sets_length):
        resolved["steps"] = study.steps
    return resolved


def _agent_summary(study: Study, name: str, standing: Standing, outcome: Outcome, details: Details) -> AgentSummary:
    trained = details.trained.get(name)
    estimates = trained.parameters if trained else {}
    place = study.names.index(name)
    summary = AgentSummary(
        **standing,
        type=study.scenario.agents[name].type,
        order=place,
        runaways=int(outcome.curves["runaways"][place]),
        error=outcome.errors.get(name),
        parameters=named(list(estimates), estimates.values()),
        findings=trained.findings() if trained and hasattr(trained, "findings") else [],
    )
    return {**summary, **study.described(name, trained)}


def _study_summary(study: Study, verdict: Verdict, outcome: Outcome, details: Details) -> StudySummary:
    scenario = study.scenario
    standings = verdict.standings()
    summary = StudySummary(
        format=FORMAT,
        name=scenario.name,
        kind=study.kind,
        **verdict.judgement(),
        agents={name: _agent_summary(study, name, standing, outcome, details) for name, standing in standings.items()},
        figures=list(scenario.figure_functions()),
        shown_metrics=study.shown_metrics(),
        notes=scenario.notes,
        seed=scenario.seed,
        replications=study.replications,
        steps=study.steps,
        warmup=study.warmup,
        dt=study.context.dt,
        time=study.context.time.written(),
        targets=list(study.context.targets),
        horizons=list(dict.fromkeys(scenario.horizons)),
        data_quality=list(study.simulator.quality),
        advice=study.hints(),
        data_hash=study.simulator.digest,
        versions=versions(),
        rerun="simkit run scenario.yaml",
    )
    return cast(StudySummary, {**summary, **details.facts})


def run_study(study: Study, workers: Workers, checkpoints: Checkpoints | None = None) -> StudyRecord:
    """Run every replication, judge the agents, and gather all that a report needs."""
    details = Details(study.steps)
    outcome = replicate_all(study, workers, details, checkpoints)
    verdict = judge(study, outcome, details)
    study.draw_curves(outcome, details, verdict)
    return StudyRecord(
        summary=_study_summary(study, verdict, outcome, details),
        scenario=resolved_scenario(study),
        tables={"scores": _score_table(verdict.scores), "runs": _run_table(verdict), "series": details.series()},
        forecast_file=details.close(),
        trained=details.trained,
    )


def _score_table(scores: Scores) -> "pd.DataFrame":
    import pandas as pd

    columns = {cell: scores.column(cell) for cell in scores.cells}
    rows = [
        {"agent": name, **cell._asdict(), **column.describe(agent), "failed": int(scores.failed[agent].sum())}
        for agent, name in enumerate(scores.agents)
        for cell, column in columns.items()
    ]
    table = pd.DataFrame(rows).drop(columns="unsettled", errors="ignore")
    return table.astype(dict.fromkeys(("mean", "low", "high", "median", "worst"), float))


def _run_table(verdict: Verdict) -> "pd.DataFrame":
    import pandas as pd

    scores = verdict.scores
    columns = {}
    for metric, window in dict.fromkeys((cell.metric, cell.window) for cell in scores.cells):
        title = f"{metric} in {window}" if window else metric
        columns[title] = scores.column(scores.first_cell(metric, window))
    for requirement in verdict.rules.requirements:
        columns[requirement.subject(requirement.metric)] = requirement.column(scores, verdict.rules.rank_on)
    if verdict.outputs:
        columns["overall"] = verdict.column

    count = min(scores.failed.shape[1], KEPT_RUNS)
    return pd.DataFrame(
        {
            "agent": np.repeat(scores.agents, count),
            "replication": np.tile(np.arange(count), len(scores.agents)),
            "failed": scores.failed[:, :count].ravel(),
            **{title: column.values[:, :count].ravel() for title, column in columns.items()},
        }
    )
