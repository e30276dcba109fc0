"""A short cut for the commonest work: one-step forecasts by forgetting, through ticks with nothing lost or late.

It calls the same maths as the general loop, on statistics that stay in registers, and gives the same numbers.
"""

import numpy as np

from simkit.agents.lags import LEAST_DOF, Design, respond, usable_scale
from simkit.agents.posterior import forgetting_uncertainty
from simkit.agents.regressor import RegressionForecaster, Regressor
from simkit.agents.window import Window, note_value
from simkit.core.forecaster import Batch, note_due, take_note
from simkit.core.steps import issue
from simkit.core.tape import Mailbox, Tape, slot
from simkit.jit import Floats, Span, kernel, private, span_of, step
from simkit.methods.forgetting import forget
from simkit.methods.regression import assign, bayes_update, noise_variance, solve

WALK = 32  # ticks of the general loop before a sprint is tried
WORTHWHILE = 256  # ticks; a sprint shorter than this saves less than it costs to start


@step
def _ready(state: Regressor, mailbox: Mailbox, tick: int) -> bool:
    """Whether the estimate is in use, and no value that a coming row needs is a guess."""
    window, order, guesses = state.lags.window, 0, 0.0
    for own in state.lags.design.lag:
        order = max(order, own)
    for lag in range(1, order + 1):
        for column in range(window.source.size):
            guesses += window.shock[slot(window.value, tick - lag), column]
    return guesses == 0.0 and mailbox.in_flight[0] == 0 and state.estimator.law.dof[0] > 0.0 < state.lags.rows[0]


@step
def _gather(design: Design, window: Window, tick: int, row: Floats) -> None:
    for j in range(row.size):
        row[j] = window.value[slot(window.value, tick - design.lag[j]), design.column[j]] - design.centre[j]


@step
def _catch_up(state: Regressor, tape: Tape, batch: Batch, start: int, stop: int) -> None:
    """Leave the records that the general loop keeps at every tick."""
    lags = state.lags
    for i in range(max(start, stop - max(tape.values.shape[0], lags.learned.size)), stop):
        tick = batch.first + i
        for signal in range(tape.values.shape[1]):
            tape.values[slot(tape.values, tick), signal] = batch.feed.values[i, signal]
        lags.learned[slot(lags.learned, tick)] = lags.seen[slot(lags.learned, tick)] = lags.latest[0] = tick
        tape.changed[0], state.estimator.repeats.run[0] = tick + 1, 0.0
    lags.rows[0] += stop - start


@kernel
def _sprint(span: Span, state: Regressor, tape: Tape, mailbox: Mailbox, batch: Batch, start: int, stop: int) -> int:
    """Returns the position of the first tick that it leaves to the general loop."""
    if not _ready(state, mailbox, batch.first + start):
        return start
    estimator, design, window, feed = state.estimator, state.lags.design, state.lags.window, batch.feed
    law, (row, theta) = private(span, estimator.law), private(span, (state.lags.row, estimator.theta))
    assign(span, law, estimator.law)
    _gather(design, window, batch.first + start, row)
    i, last = start, estimator.repeats.last[len(span)]
    while i < stop:
        at, trouble = np.uint64(i), 0.0
        for signal in range(feed.values.shape[1]):
            trouble += 0.0 * feed.values[at, signal] + feed.delays[at, signal]
        target = feed.values[at, window.source[0]] - design.level[0]
        if trouble != 0.0 or target == last:
            break
        forget(law, estimator.factors, estimator.noise_factor)
        bayes_update(span, law, row, target, 1.0)
        solve(law, theta)
        for column in range(window.source.size):
            note_value(window, batch.first + i, column, feed.values[at, window.source[column]])
        _gather(design, window, batch.first + i + 1, row)
        mean, variance = respond(design, row, theta), noise_variance(law)
        estimate, drift = forgetting_uncertainty(law, row, estimator.loosening)
        scale = usable_scale(window, variance * (1.0 + estimate + drift), variance)
        issue(batch.out, at, 0, 0, 1.0, mean, scale, max(law.dof[0], LEAST_DOF))  # type: ignore[arg-type]
        if note_due(batch, i):
            assign(span, estimator.law, law)
            solve(law, estimator.theta)
            take_note(state, batch)
        i, last = i + 1, target
    assign(span, estimator.law, law)
    solve(law, estimator.theta)
    estimator.repeats.last[len(span)] = last
    _catch_up(state, tape, batch, start, i)
    return i


class Sprinter(RegressionForecaster):
    def _work(self, batch: Batch, start: int, stop: int) -> None:
        state, walk = self.state, WALK + self.order
        able = state.lags.plain and not state.estimator.proper and batch.horizons.tolist() == [1]
        while able and stop - start > walk + WORTHWHILE:
            super()._work(batch, start, began := start + walk)
            start = self._call(_sprint, span_of(state.lags.row), state, self.tape, self.mailbox, batch, began, stop)
            walk = WALK + self.order if start - began > WORTHWHILE else 2 * walk
        if start < stop:
            super()._work(batch, start, stop)
