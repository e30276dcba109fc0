"""The estimator behind exponential and partial forgetting."""

from typing import NamedTuple

import numpy as np

from simkit.agents.lags import LEAST_DOF, Lags, usable_scale
from simkit.agents.posterior import Repeats, new_repeats, posterior, stuck
from simkit.agents.regressor import sprint_on, update
from simkit.agents.window import note_value
from simkit.core.steps import Issued, issue
from simkit.core.tape import Tape, slot
from simkit.jit import Floats, Span, implements, unrolled
from simkit.methods.forgetting import blend, flatten, forget
from simkit.methods.regression import (
    Regression,
    back_substitute,
    bayes_update,
    condition,
    diffuse,
    noise_variance,
    projection,
    solve,
)


@posterior
class Forgetting(NamedTuple):
    theta: Floats
    law: Regression
    factors: Floats
    loosening: Floats
    noise_factor: float
    alternative: Regression
    proper: bool
    repeats: Repeats


@implements(update, Forgetting)
def _update(estimator: Forgetting, row: Floats, target: float) -> None:
    if not stuck(estimator.repeats, row, target):
        forget(estimator.law, estimator.factors, estimator.noise_factor)
        if estimator.proper:
            blend(estimator.law, estimator.alternative, estimator.factors, estimator.noise_factor)
        condition(estimator.law, row, target, 1.0)
        solve(estimator.law, estimator.theta)


def new_forgetting(
    factors: Floats, noise_factor: float, prior: Regression | None = None, alternative: Regression | None = None
) -> Forgetting:
    n = factors.size
    law, theta = prior or diffuse(n), np.zeros(n)
    if prior:
        solve(law, theta)
    repeats = new_repeats(n, min(factors.min(), noise_factor))
    return Forgetting(
        theta, law, factors, 1 / factors - 1, noise_factor, alternative or diffuse(n), alternative is not None, repeats
    )


@unrolled
def _dash(
    span: Span,
    work: Floats,
    estimator: Forgetting,
    lags: Lags,
    tape: Tape,
    now: int,
    values: Floats,
    out: Issued,
    first: int,
) -> int:
    """The same arithmetic as a tick of the general loop, without its care for gaps, late values and long horizons."""
    law, design, window, theta, row = estimator.law, lags.design, lags.window, estimator.theta, lags.row
    for i in range(values.shape[0]):
        tick, target, doubt = now + 1 + i, values[i, window.source[0]] - design.level[0], 0.0
        for column in window.source:
            doubt += 0.0 * values[i, column]
        mean = 0.0
        for j in range(len(span)):
            at = slot(window.value, tick - design.lag[j])
            row[j], doubt = (
                window.value[at, design.column[j]] - design.centre[j],
                doubt + window.shock[at, design.column[j]],
            )
            mean += theta[j] * row[j]
        if doubt != 0.0 or target == estimator.repeats.last[len(span)]:
            return i
        leverage, variance, drift = projection(span, work, law, row)[1], noise_variance(law), 0.0
        for k in range(len(span)):
            drift += work[k] * estimator.loosening[k] if estimator.loosening[k] > 0.0 else 0.0
        scale = usable_scale(window, variance * (1.0 + leverage + drift), variance)
        issue(out, first + i, 0, 0, 1.0, mean + design.level[0], scale, max(law.dof[0], LEAST_DOF))
        flatten(span, law, estimator.factors, estimator.noise_factor)
        bayes_update(span, work, law, row, target, 1.0)
        back_substitute(span, law, theta)
        for column in range(window.source.size):
            note_value(window, tick, column, values[i, window.source[column]])
        for signal in range(values.shape[1]):
            tape.values[slot(tape.values, tick), signal] = values[i, signal]
        lags.learned[slot(lags.learned, tick)] = lags.seen[slot(lags.learned, tick)] = lags.latest[0] = tick
        lags.rows[0] += 1
        estimator.repeats.last[len(span)], estimator.repeats.run[0] = target, 0.0
    return values.shape[0]


@implements(sprint_on, Forgetting)
def _sprint(estimator: Forgetting, lags: Lags, tape: Tape, now: int, values: Floats, out: Issued, row: int) -> int:
    if not lags.plain or estimator.proper or estimator.law.dof[0] == 0.0 or lags.rows[0] == 0:
        return 0
    return _dash(estimator.law.work, estimator, lags, tape, now, values, out, row)
