"""Tune every agent with the same budget, then judge them on data that the tuning never saw."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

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

if TYPE_CHECKING:
    import distributed

TUNING_SHARE = 0.6  # of a log


TUNING_SEED_OFFSET = 1_000_003  # from the scenario's seed, and from any near it that a user may try
WIDE_RANGE = 10  # the ratio of its ends from which a range is searched evenly in the logarithm
LEAST_FORGETTING = 1e-4  # a factor's distance from 1, in a search
SHORTFALL_WEIGHT = 1e3  # against the loss, so that the search first looks for settings that are eligible
Changes = dict[str, float]  # new values by dotted key


class _Cost(NamedTuple):
    """Costs compare by their shortfall first."""

    shortfall: float  # how far the agent is from eligible: its failed runs, and its chances of breaking a requirement
    loss: float


class _Trial(NamedTuple):
    cost: _Cost
    changes: Changes


_INVALID = _Cost(shortfall=1e6, loss=0.0)


def _value(bounds: Range, place: float) -> float | int:
    """The value at a place from 0 to 1 along a range, rounded so that it can be typed.

    The search is even in the logarithm of a wide range, or of a forgetting factor's distance from 1.
    """
    low, high = bounds
    is_forgetting_factor = 0.5 <= low < high <= 1 and high > 0.99
    if is_forgetting_factor:
        ratio = max(1 - high, LEAST_FORGETTING) / (1 - low)
        return float(f"{1 - (1 - low) * ratio**place:.5f}")
    is_wide = low * high > 0 and not 1 / WIDE_RANGE < high / low < WIDE_RANGE
    value = low * (high / low) ** place if is_wide else low + place * (high - low)
    if isinstance(low, int) and isinstance(high, int):
        return round(value)
    return float(f"{value:.4g}")


class _Spent(Exception):
    """The budget is used up."""


def _search(cost_of: Callable[[Changes], _Cost], space: Mapping[str, Range], budget: int) -> Changes:
    """The best of `budget` trials. The first is the agent as it was given, and SciPy's DIRECT chooses the rest."""
    trials = [_Trial(cost_of({}), {})]
    usual_loss = abs(trials[0].cost.loss) or 1

    def objective(places: np.ndarray) -> float:
        if len(trials) >= budget:
            raise _Spent
        changes = {key: _value(bounds, place) for (key, bounds), place in zip(space.items(), places)}
        known_cost = next((trial.cost for trial in trials if trial.changes == changes), None)
        cost = known_cost or cost_of(changes)
        trials.append(_Trial(cost, changes))
        return SHORTFALL_WEIGHT * cost.shortfall + math.asinh(cost.loss / usual_loss)

    try:
        optimize.direct(objective, [(0, 1)] * len(space), maxfun=2 * budget, locally_biased=False)
    except (_Spent, SystemError) as stop:  # SciPy may wrap the objective's exception in a SystemError
        if not isinstance(stop, _Spent) and not isinstance(stop.__cause__, _Spent):
            raise
    return min(trials, key=lambda trial: trial.cost).changes


def _cost(document: Document, name: str, workers: Workers, weights: Weights | None) -> _Cost:
    """Run one agent of a scenario alone."""
    content = {key: value for key, value in document.content.items() if key != "baseline"}
    alone = document.with_content({**content, "agents": {name: content["agents"][name]}})
    verdict = judged_study(study_of(alone), workers, weights)
    shortfall = float(verdict.scores.failed.sum())
    for compliance in verdict.compliance[0]:
        if not compliance["met"]:
            shortfall += compliance["chance_broken"]["mean"] or 0.0
    loss = float(row_means(verdict.losses)[0])
    return _Cost(shortfall, loss) if math.isfinite(loss) else _Cost(shortfall + 1, 0.0)


def _split(document: Document, study: Study) -> tuple[Document, Document, str]:
    """The scenario to tune on, the one to confirm on, and a sentence that says so."""
    other_seed = {"seed": study.scenario.seed + TUNING_SEED_OFFSET}
    if not study.scenario.environment.sets_length:
        return varied(document, other_seed), document, "These scores are from seeds that the tuning never saw."
    if study.scenario.windows:
        raise InputError("cannot be kept when a log is split for tuning; remove them.", "windows")
    cut = study.warmup + int(TUNING_SHARE * (study.steps - study.warmup))
    early = varied(document, {**other_seed, "duration": None, "steps": cut, "warmup": study.warmup})
    late = varied(document, {"warmup": cut})
    return early, late, f"These scores are from tick {cut:,} on, which the tuning never saw."


def _tune_each(
    training: Document,
    spaces: dict[str, dict[str, Range]],
    budget: int,
    workers: Workers,
    weights: Weights | None,
    progress: Progress | None,
) -> dict[str, Changes]:
    trial_numbers = itertools.count(1)

    def cost_of(name: str, changes: Changes) -> _Cost:
        if progress:
            progress(next(trial_numbers), budget * len(spaces))
        try:
            return _cost(varied(training, changes), name, workers, weights)
        except InputError:  # the ranges of two keys may clash in a corner
            if not changes:
                raise
            return _INVALID

    return {name: _search(functools.partial(cost_of, name), space, budget) for name, space in spaces.items()}


def _settings_text(chosen: dict[str, Changes]) -> str:
    texts = []
    for name, settings in chosen.items():
        listed = ", ".join(f"{key} = {value}" for key, value in settings.items())
        texts.append(f"{name}: {listed or 'as given'}")
    return "; ".join(texts)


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
    scheduler: "distributed.Client | str | None" = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Tune every agent with the same budget, and then rank them on data that the tuning never saw.

    Parameters
    ----------
    scenario : path or mapping
        As in `run`.
    budget : int
        The number of trials for each agent.
    ranges : mapping, optional
        The (low, high) to search for each dotted key, such as `agents.rls.forgetting`. An agent that has none here is
        tuned on the usual parameters of its type.
    out, workers, seed, replications, scheduler, overwrite
        As in `run`.
    progress : callable, optional
        It is called with the number of trials that are done, and their total.

    Returns
    -------
    Result
        Its scenario holds the tuned settings, and `summary["tuned"]` lists them.

    Examples
    --------
    >>> plant = {"type": "arx", "parameters": {"y_lag1": 0.5, "u_lag1": 1.0}}
    >>> rls = {"type": "exponential_forgetting", "forgetting": 0.8}
    >>> result = simkit.tune({"steps": 300, "environment": plant, "agents": {"rls": rls}}, budget=4)
    >>> result.summary["tuned"]["rls"]["forgetting"] > 0.95
    True
    """
    if not 2 <= budget <= limits.SWEEP_POINTS:
        raise InputError(f"{argument('budget')} is {budget}; it must be from 2 to {limits.SWEEP_POINTS:,}.")
    document = document_of(scenario, seed=seed, replications=replications)
    study = study_of(document)
    pool = Workers(workers, scheduler)
    ranges = dict(ranges or {})
    out = destination(out, f"{study.scenario.name} tuned", overwrite, sources_of(document, study))
    spaces = _spaces(study, ranges)
    with document.located():
        training, confirming, sentence = _split(document, study)
    for key, bounds in ranges.items():  # so that a bad bound is refused before any work
        for bound in bounds:
            study_of(varied(document, {key: bound}))

    # Each trial runs one agent alone, so the outputs' scales come from all the agents as they were given.
    weights = judged_study(study_of(training), pool).weights if len(study.rank_on) > 1 else None
    all_changes: Changes = {}
    chosen = {}
    for name, changes in _tune_each(training, spaces, budget, pool, weights, progress).items():
        all_changes |= changes
        chosen[name] = {key.removeprefix(f"agents.{name}."): value for key, value in changes.items()}

    confirming = varied(confirming, all_changes)
    advice = f"Each agent with a setting had {budget} trials ({_settings_text(chosen)}). {sentence}"
    extra = {"tuned": chosen, "budget": budget, "advice": [advice]}
    return run_opened(confirming, study_of(confirming), out, pool, overwrite=overwrite, extra=lambda: extra)


def _spaces(study: Study, ranges: dict[str, Range]) -> dict[str, dict[str, Range]]:
    """For each agent that has something to tune, the ranges by dotted key."""
    spaces = {}
    unused = set(ranges)
    for name, settings in study.scenario.agents.items():
        prefix = f"agents.{name}."
        space = {key: bounds for key, bounds in ranges.items() if key.startswith(prefix)}
        unused -= space.keys()
        if not space:
            space = {prefix + key: bounds for key, bounds in settings.knobs().items()}
        if space and name not in study.oracles:
            spaces[name] = space
    for key in unused:
        example = f"agents.{study.names[0]}.forgetting"
        raise InputError(f"{argument('ranges')} {key} is not a setting of an agent; write it like {example}.")
    if not spaces:
        raise InputError(
            f"No agent has a setting to tune; name one, such as agents.NAME.KEY, with {argument('ranges')}."
        )
    return spaces
