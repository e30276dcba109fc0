"""Tune every agent with the same budget, then judge them on data that the tuning never saw."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy import optimize

from simkit.core.config import limits
from simkit.core.config.documents import Document
from simkit.core.config.errors import InputError, argument
from simkit.interfaces.roles import Range
from simkit.methods.threads import one_blas_thread
from simkit.studies.evaluation.pooling import Weights
from simkit.studies.evaluation.score_sheet import row_means
from simkit.studies.runner import judged_study
from simkit.studies.study import Study
from simkit.studies.workers import Progress, Workers
from simkit.tools.destination import Out, destination
from simkit.tools.run import Source, document_of, run_opened, sources_of, study_of
from simkit.tools.study_result import Result
from simkit.tools.variation import varied

TUNING_SHARE = 0.6  # of a log


def _value(bounds: Range, place: float) -> float | int:
    """The search is even in the logarithm of a wide range, or of a forgetting factor's distance from 1."""
    low, high = bounds
    if 0.5 <= low < high <= 1 and high > 0.99:
        value = 1 - (1 - low) * (max(1 - high, 1e-4) / (1 - low)) ** place
        return float(f"{value:.5f}")
    value = low * (high / low) ** place if low * high > 0 and not 0.1 < high / low < 10 else low + place * (high - low)
    return round(value) if isinstance(low, int) and isinstance(high, int) else float(f"{value:.4g}")


class _Spent(Exception):
    """The budget is used up."""


def _search(
    cost: Callable[[dict[str, Any]], tuple[float, ...]], space: Mapping[str, Range], budget: int
) -> dict[str, Any]:
    """The best of `budget` trials. The first is the agent as it was given, and SciPy's DIRECT chooses the rest."""
    trials: list[tuple[tuple[float, ...], dict[str, Any]]] = [(cost({}), {})]

    def objective(places: np.ndarray) -> float:
        if len(trials) >= budget:
            raise _Spent
        changes = {key: _value(bounds, place) for (key, bounds), place in zip(space.items(), places)}
        found = next((own for own, tried in trials if tried == changes), None) or cost(changes)
        trials.append((found, changes))
        return 1e3 * found[0] + math.asinh(found[1] / (abs(trials[0][0][1]) or 1))

    try:
        optimize.direct(objective, [(0, 1)] * len(space), maxfun=2 * budget, locally_biased=False)
    except (_Spent, SystemError) as stop:
        if not isinstance(stop, _Spent) and not isinstance(stop.__cause__, _Spent):
            raise
    return min(trials, key=lambda trial: trial[0])[1]


def _cost(document: Document, name: str, workers: Workers, weights: Weights | None) -> tuple[float, float]:
    """How far the agent is from eligible, and then its loss."""
    content = {key: value for key, value in document.content.items() if key != "baseline"}
    alone = document.with_content({**content, "agents": {name: content["agents"][name]}})
    verdict = judged_study(study_of(alone), workers, weights)
    shortfall = float(verdict.scores.failed.sum())
    for compliance in verdict.compliance[0]:
        if not compliance["met"]:
            shortfall += compliance["chance_broken"]["mean"]
    loss = float(row_means(verdict.losses)[0])
    return (shortfall, loss) if math.isfinite(loss) else (shortfall + 1, 0.0)


def _split(document: Document, study: Study) -> tuple[Document, Document, str]:
    """The scenario to tune on, the one to confirm on, and a sentence that says so."""
    fresh = {"seed": study.scenario.seed + 1_000_003}
    if not study.scenario.environment.sets_length:
        return varied(document, fresh), document, "These scores are from seeds that the tuning never saw."
    cut = study.warmup + int(TUNING_SHARE * (study.steps - study.warmup))
    if study.scenario.windows:
        raise InputError("cannot be kept when a log is split for tuning; remove them.", "windows")
    early = varied(document, {**fresh, "duration": None, "steps": cut, "warmup": study.warmup})
    return (
        early,
        varied(document, {"warmup": cut}),
        f"These scores are from tick {cut:,} on, which the tuning never saw.",
    )


@one_blas_thread
def tune(
    scenario: Source,
    out: Out = None,
    workers: int | None = None,
    *,
    budget: int = 30,
    ranges: Mapping[str, Range] | None = None,
    seed: int | None = None,
    replications: int | None = None,
    scheduler: Any = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Give each agent `budget` trials, and return the confirmed result, whose scenario holds the tuned settings.

    Each type knows its usual knobs. `ranges` maps keys such as `agents.rls.forgetting` to (low, high) instead.
    """
    if not 2 <= budget <= limits.SWEEP_POINTS:
        raise InputError(f"{argument('budget')} is {budget}; it must be from 2 to {limits.SWEEP_POINTS:,}.")
    document = document_of(scenario, seed=seed, replications=replications)
    study, pool, ranges = study_of(document), Workers(workers, scheduler), dict(ranges or {})
    out = destination(out, f"{study.scenario.name} tuned", overwrite, sources_of(document, study))
    spaces = _spaces(study, ranges)
    with document.located():
        training, confirming, sentence = _split(document, study)
    for key, bounds in ranges.items():
        for bound in bounds:
            study_of(varied(document, {key: bound}))
    # Each trial runs one agent alone, so the outputs' scales come from all the agents as they were given.
    weights = judged_study(study_of(training), pool).weights if len(study.rank_on) > 1 else None
    tuned = {}
    done = 0
    for name, space in spaces.items():

        def cost(changes: dict[str, Any], name: str = name) -> tuple[float, float]:
            nonlocal done
            done += 1
            if progress:
                progress(done, budget * len(spaces))
            try:
                return _cost(varied(training, changes), name, pool, weights)
            except InputError:  # the ranges of two keys may clash in a corner
                if not changes:
                    raise
                return 1e6, 0.0

        tuned[name] = _search(cost, space, budget)
    confirming = varied(confirming, {key: value for changes in tuned.values() for key, value in changes.items()})
    chosen = {
        name: {key.removeprefix(f"agents.{name}."): value for key, value in own.items()} for name, own in tuned.items()
    }
    settings = "; ".join(
        f"{name}: {', '.join(f'{key} = {value}' for key, value in own.items()) or 'as given'}"
        for name, own in chosen.items()
    )
    advice = f"Each agent with a setting had {budget} trials ({settings}). {sentence}"
    return run_opened(
        confirming,
        study_of(confirming),
        out,
        pool,
        overwrite=overwrite,
        extra=lambda: {"tuned": chosen, "budget": budget, "advice": [advice]},
    )


def _spaces(study: Study, ranges: dict[str, Range]) -> dict[str, dict[str, Range]]:
    spaces, unused = {}, set(ranges)
    for name, settings in study.scenario.agents.items():
        given = {key: bounds for key, bounds in ranges.items() if key.startswith(f"agents.{name}.")}
        unused -= given.keys()
        if (
            space := given or {f"agents.{name}.{key}": bounds for key, bounds in settings.knobs().items()}
        ) and name not in study.oracles:
            spaces[name] = space
    for key in unused:
        raise InputError(
            f"{argument('ranges')} {key} is not a setting of an agent; write it like "
            f"agents.{study.names[0]}.forgetting."
        )
    if not spaces:
        raise InputError(
            f"No agent has a setting to tune; name one, such as agents.NAME.KEY, with {argument('ranges')}."
        )
    return spaces
