"""The supervisor that makes a law adaptive. docs/methods/control.md draws its four phases.

It learns the plant in one of two ways. An agent's model, such as a regression, comes first if there is one. The
self-tuner's process fit is the default, and takes over for good if the other fails.

At each tick the station calls `observe`, in any mode, and then `steer` in automatic. For the self-tuner, `observe`
adds the tick to the record and reviews the model (`reviewing.py`). `steer` runs the test (`testing.py`) until there is
a model, and from then on the law (`tuned_plan.py` or `tuned_pid.py`) under the watchdog.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.agents.controllers.adaptive.holding import begin_holding
from simkit.agents.controllers.adaptive.model import (
    Model,
    describe_reaction,
    flow_at,
    input_for,
    output_authority,
    replay,
    steer_flows,
)
from simkit.agents.controllers.adaptive.process_filter import DEAD_TIME, DECAY, RATE
from simkit.agents.controllers.adaptive.record import add_tick, fill, spread_of
from simkit.agents.controllers.adaptive.reviewing import bend, filter_row, review, review_shape, span_rows
from simkit.agents.controllers.adaptive.testing import HOPELESS, KNOWN, begin_test, run_test, watch_operator
from simkit.agents.controllers.adaptive.tuner import SelfTuner, redesign
from simkit.agents.controllers.laws.pid import PidLaw, regulate
from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats, Ints, Setting
from simkit.compiling.kernels import copy, generic, implements, inlined, outlined
from simkit.core.simulation.laws import LoopStatus, observe, steer
from simkit.core.simulation.sensor_monitor import expect_reaction
from simkit.interfaces.history import History, read
from simkit.interfaces.modes import (
    BACKED_OFF,
    DOUBTED,
    IN_CHARGE,
    LEARNING,
    NO_MODEL,
    NO_REASON,
    SATURATES,
    STOPPED,
    TESTING,
    UNSETTLED,
    Journal,
    enter,
    has_model,
)
from simkit.interfaces.ports import diagnose, is_relearning, learn, propose
from simkit.methods.dense import TINY
from simkit.methods.sequences import pseudo_random
from simkit.signals.sensors import Sensors
from simkit.signals.watchdog import Watchdog, calm, excuse_swings, watch

TRUSTED = 1 / 25  # the relative variance of a gain at which an agent's model is taken up
DISTRUSTED = 1 / 4  # and at which it is dropped
FIRST_PROBE = 0.01  # of the largest probe
PROBE_GROWTH = 1.1  # its factor in a tick
PROBE_HOLD = 3  # ticks at one sign
PROBE_PATIENCE = 200  # ticks, in which probing must give an agent a model
RETESTS = 2  # in turn, before it gives up
SPANS_AT_LIMIT = 1.5  # for which an input may be at its limit in vain
FORGIVEN = 20.0  # spans in charge without a strike, after which earlier tests no longer count


class NoTuner(NamedTuple):
    """For a law that is not guarded, so that none of the self-tuner is compiled or exported with it."""


class Supervisor(NamedTuple):
    agent: Parts  # the law on an agent's model, if there is one
    tuner: SelfTuner | NoTuner
    guarded: bool
    horizon: float  # ticks, of the law on an agent's model
    largest_probe: Setting[Floats]
    on_agent: Ints
    fallback: PidLaw  # it may have no loops
    watchdog: Watchdog
    journal: Journal
    base: Floats  # the inputs to which a test adds its steps
    begun: Ints  # whether the test, or the stop, has its base
    retests: Ints
    overwhelmed: Ints  # the plant is being tested again because an input at its limit could not hold it
    trouble: Ints  # what the watchdog has seen, until the self-tuner's row is complete
    revised: Floats  # the sum of the recent changes of the logarithms of the model's gain and span
    revised_at: Ints


def self_tuner_of(supervisor: Supervisor) -> SelfTuner:
    """Return the self-tuner of a law that is guarded."""
    assert isinstance(supervisor.tuner, SelfTuner)
    return supervisor.tuner


@implements(learn, Supervisor)
def _learn(state: Supervisor, history: History, now: int) -> None:
    for agent in state.agent:
        if state.on_agent[0]:
            learn(agent, history, now)


@generic
def _start_test(tuner: SelfTuner | NoTuner, state: Supervisor, again: bool) -> None:
    """From the base. A test that comes `again` first lets the plant settle."""


@generic
def _follow_process(
    tuner: SelfTuner | NoTuner, state: Supervisor, status: LoopStatus, history: History, now: int, in_control: bool
) -> None:
    """The self-tuner's record, and its filters and reviews, go on in every mode."""


@generic
def _steer_on_process(
    tuner: SelfTuner | NoTuner, state: Supervisor, status: LoopStatus, now: int, setpoints: Floats, inputs: Floats
) -> None:
    """Test the plant, or control it on the self-tuner's model."""


@outlined
def _overrun(tuner: SelfTuner) -> float:
    """Return how many times an input that lacks a limit has of late covered the range that it is taken to have.

    Above 1, a limit would have stopped it. It is 0 if every input has both limits.
    """
    model = tuner.model
    record = tuner.record
    first = max(record.length[0] - 2 * span_rows(tuner), 0)
    overrun = 0.0
    for k in range(model.input_ranges.size):
        if model.input_limits.high[k] - model.input_limits.low[k] == np.inf:
            covered = spread_of(record.inputs, k, first, record.length[0])
            overrun = max(overrun, covered / model.input_ranges[k])
    return overrun


@inlined
def _is_self_regulating(model: Model) -> bool:
    """Whether every output comes to rest by itself."""
    self_regulating = True
    for i in range(len(model.paths)):
        settles = model.paths[i, DECAY] * model.span[0] > 0.1
        self_regulating = self_regulating and settles
    return self_regulating


@inlined
def _time_to_return(model: Model, overrun: float) -> float:
    """Return the ticks that a self-regulating plant takes to come back to within the noise, after an `overrun`."""
    longest = 0.0
    for i in range(len(model.paths)):
        decay = model.paths[i, DECAY]
        excursion = overrun * output_authority(model.paths[i], model.ranges, decay)
        longest = max(longest, math.log(excursion / model.noise[i]) / decay)
    return longest


@implements(_start_test, SelfTuner)
def _start(tuner: SelfTuner, state: Supervisor, again: bool) -> None:
    pause = 1.0 if again else 0.0
    if again and tuner.model.paths[0, DECAY] >= 0.0:  # an unstable plant would run away meanwhile
        pause += tuner.rules.pause * max(tuner.model.span[0], state.horizon)
    sign_known = again and state.overwhelmed[0] == 0
    overrun = _overrun(tuner)
    if again and overrun > 1.0:
        sign_known = False  # a holding loop on the failed model could run away as the law did
        if _is_self_regulating(tuner.model):
            pause += _time_to_return(tuner.model, overrun)
    tuner.test.fresh_starts[0] = 0
    begin_holding(tuner.test.holding, tuner.model, sign_known, state.base)
    begin_test(tuner, state.base, pause)


@inlined
def _test_again(state: Supervisor, status: LoopStatus, now: int, phase: int, reason: int) -> None:
    """Go back to the inputs that last held the loop steady, to test from there or to stop there."""
    copy(status.steady, state.base)
    state.overwhelmed[0] = 1 if reason == SATURATES else 0
    for k in range(state.fallback.integral.size):
        state.fallback.integral[k] = np.nan
    enter(state.journal, now, BACKED_OFF if phase == TESTING and reason != DOUBTED else phase, reason)
    enter(state.journal, now, phase, NO_REASON)
    _start_test(state.tuner, state, True)


@outlined
def _retest(tuner: SelfTuner, state: Supervisor, status: LoopStatus, now: int, reason: int) -> None:
    """Forget the valve's curve and test the plant again, or stop if that has failed too often."""
    state.retests[0] += 1
    state.revised[0] = 0.0
    if tuner.model.curvature[0]:
        bend(tuner, 0)
    phase = TESTING if state.retests[0] <= RETESTS else STOPPED
    _test_again(state, status, now, phase, reason)


@outlined
def _back_off(tuner: SelfTuner, state: Supervisor, status: LoopStatus, now: int, reason: int) -> None:
    """Answer the watchdog. An oscillation is a good test, so the model is first fitted to it.

    If that teaches nothing, the law is slowed, and at last the plant is tested again. It is tested at once if an input
    has used up its range in vain: by staying at a limit or, where it has none, by running away.
    """
    model = tuner.model
    rows = span_rows(tuner)
    learned = review_shape(tuner, 2 * rows, True)
    strike = 0.5 if learned else 1.0
    tuner.strikes[0] = min(tuner.strikes[0] + strike, tuner.rules.most_strikes)
    self_regulating = _is_self_regulating(model)
    has_run_away = _overrun(tuner) > 1.0
    can_be_tested = self_regulating or has_run_away or state.fallback.gain.size > 0
    overwhelmed = (reason == SATURATES or has_run_away) and not learned
    if overwhelmed or (can_be_tested and tuner.strikes[0] >= tuner.rules.most_strikes):
        for i in range(len(model.paths)):
            state.watchdog.tolerated[i] = 0.0 if has_run_away else 1.5 * state.watchdog.last_peak[i]
        _retest(tuner, state, status, now, reason)
    else:
        slowing = 2.0 ** tuner.strikes[0] if self_regulating and not learned else 1.0
        redesign(tuner, rows, slowing, status.steady[0])
        enter(state.journal, now, BACKED_OFF, reason)
    calm(state.watchdog)


@outlined
def _review(tuner: SelfTuner, state: Supervisor, status: LoopStatus, now: int) -> None:
    """A model that is revised again and again, and by much, is no model, and the plant is tested anew."""
    model = tuner.model
    old_rate = abs(model.paths[0, RATE]) + TINY
    old_span = model.span[0]
    review(tuner, status.steady)
    rise = (abs(model.paths[0, RATE]) + TINY) / old_rate
    revision = abs(math.log(model.span[0] / old_span))
    if len(model.paths) == 1:
        revision += abs(math.log(rise))
    if revision:
        fading = math.exp((state.revised_at[0] - now) / (FORGIVEN * old_span))
        state.revised[0] = state.revised[0] * fading + revision
        state.revised_at[0] = now
    if rise > tuner.rules.higher_gain:  # the cause of any trouble has been found
        calm(state.watchdog)
    if state.revised[0] > tuner.rules.most_revision:
        _retest(tuner, state, status, now, UNSETTLED)
    else:
        enter(state.journal, now, BACKED_OFF if tuner.strikes[0] else IN_CHARGE, NO_REASON)


@implements(observe, Supervisor)
def _observe(state: Supervisor, status: LoopStatus, history: History, now: int, in_control: bool) -> None:
    tests_unaided = state.journal.current[0] == TESTING and state.fallback.gain.size == 0
    status.condition[0] = LEARNING if tests_unaided else 0
    if state.overwhelmed[0] != 0 and not has_model(state.journal):
        # The input has already been at its limit in vain, so a reading that is now clipped has had its chance.
        for i in range(status.sensors.clipped.size):
            status.sensors.unresponsive[i] |= status.sensors.clipped[i]
    if not in_control:
        calm(state.watchdog)
    if not state.on_agent[0]:
        _follow_process(state.tuner, state, status, history, now, in_control)


@inlined
def _is_out_of_range(sensors: Sensors) -> bool:
    clipped = False
    for i in range(sensors.clipped.size):
        if sensors.clipped[i] != 0:
            clipped = True
    return clipped


@inlined
def _read_inputs(tuner: SelfTuner, status: LoopStatus, history: History, now: int) -> None:
    """Put the flows and the measured disturbances in `tuner.present`. A missing one keeps its last value."""
    model = tuner.model
    for k in range(tuner.present.size):
        is_moved = k < status.applied.size
        value = flow_at(model, status.applied[k]) if is_moved else read(history, now, len(model.paths) + k)
        tuner.present[k] = tuner.before[k] if np.isnan(value) else value
        if is_moved or np.isnan(tuner.before[k]):  # what is applied now has acted since the last tick
            tuner.before[k] = tuner.present[k]


@inlined
def _follow_row(tuner: SelfTuner, state: Supervisor, status: LoopStatus, now: int) -> None:
    """At the end of a row, with a model: filter the row, and answer the watchdog or review the model."""
    model = tuner.model
    was_in_charge = state.journal.current[0] == IN_CHARGE
    filter_row(tuner)
    describe_reaction(model, status.reaction)
    expect_reaction(status.sensors, status.reaction, model.input_limits)
    if _is_out_of_range(status.sensors):  # a bound is enough to act on, but not to learn from
        tuner.surprises.age[0] = -1
        state.trouble[0] = NO_REASON
        calm(state.watchdog)
    if state.trouble[0]:
        _back_off(tuner, state, status, now, state.trouble[0])
    elif tuner.surprises.age[0] >= 0 or tuner.outdated[0] or model.curvature[0]:
        _review(tuner, state, status, now)
    state.trouble[0] = NO_REASON
    if was_in_charge and now - state.journal.since[0] >= FORGIVEN * model.span[0]:
        state.retests[0] = 0


@implements(_follow_process, SelfTuner)
def _follow(
    tuner: SelfTuner, state: Supervisor, status: LoopStatus, history: History, now: int, in_control: bool
) -> None:
    _read_inputs(tuner, status, history, now)
    if status.interrupted[0] and has_model(state.journal):
        fill(tuner.record, status.sensors.value, tuner.present)
        replay(tuner.model, tuner.record, 0)
        calm(state.watchdog)
    row_complete = add_tick(tuner.record, status.sensors.fresh, tuner.before, tuner.present)
    copy(tuner.present, tuner.before)
    if state.journal.current[0] == TESTING and not in_control:
        if state.begun[0]:  # the operator has cut the test short
            tuner.test.age[0] = -1
        state.begun[0] = 0
        if row_complete and watch_operator(tuner, status.sensors):
            enter(state.journal, now, IN_CHARGE, NO_REASON)
    elif row_complete and has_model(state.journal):
        _follow_row(tuner, state, status, now)


@inlined
def _probe(state: Supervisor, now: int, inputs: Floats) -> None:
    """Add a pseudo-random binary signal that grows."""
    share = FIRST_PROBE * PROBE_GROWTH ** float(min(now - state.journal.since[0], PROBE_PATIENCE))
    for k in range(inputs.size):
        index = now // PROBE_HOLD + 1000 * k  # each input has its own part of the sequence
        sign = 1.0 if pseudo_random(index) < 0.5 else -1.0
        inputs[k] = state.base[k] + sign * min(share, 1.0) * state.largest_probe[k]


@inlined
def _tolerated_doubt(state: Supervisor) -> float:
    """Return the relative variance of a gain up to which an agent's model is used."""
    if not state.guarded:
        return np.inf
    return DISTRUSTED if state.journal.current[0] == IN_CHARGE else TRUSTED


@inlined
def _steer_on_agent(
    state: Supervisor, status: LoopStatus, history: History, now: int, setpoints: Floats, inputs: Floats
) -> None:
    """Control on an agent's model, probe while it is in doubt, or hand the loop to the self-tuner."""
    journal = state.journal
    limits = state.fallback.limits
    for agent in state.agent:
        if is_relearning(agent):  # the swings are what it learns from
            excuse_swings(state.watchdog)
    reason = NO_REASON
    if state.guarded and journal.current[0] == IN_CHARGE:
        reason = watch(state.watchdog, status.sensors, now, setpoints[0], inputs, limits, state.horizon)
    elif state.guarded and now - journal.since[0] > PROBE_PATIENCE and state.fallback.gain.size == 0:
        reason = NO_MODEL
    for agent in state.agent:
        if reason:
            state.on_agent[0] = 0
            _test_again(state, status, now, TESTING, reason)
            copy(state.base, inputs)
        elif propose(agent, history, now, setpoints, inputs, _tolerated_doubt(state)):
            enter(journal, now, IN_CHARGE, NO_REASON)
        else:
            if journal.current[0] == IN_CHARGE:
                _test_again(state, status, now, TESTING, DOUBTED)
            regulate(state.fallback, status, limits, setpoints[0], state.base)
            _probe(state, now, inputs)


@implements(_steer_on_process, SelfTuner)
def _test_or_control(
    tuner: SelfTuner, state: Supervisor, status: LoopStatus, now: int, setpoints: Floats, inputs: Floats
) -> None:
    model = tuner.model
    journal = state.journal
    taking_over = False
    if not has_model(journal):
        regulate(state.fallback, status, model.input_limits, setpoints[0], state.base)
        copy(state.base, inputs)
    if journal.current[0] == TESTING:
        follows_setpoint = inputs.size * len(model.paths) == 1 and state.fallback.gain.size == 0
        setpoint = setpoints[0, 0] if follows_setpoint else np.nan
        outcome = run_test(tuner, status.sensors, setpoint, state.base, inputs)
        if outcome == HOPELESS:
            _test_again(state, status, now, STOPPED, NO_MODEL)
        elif outcome == KNOWN:
            calm(state.watchdog)
            enter(journal, now, IN_CHARGE, NO_REASON)
            taking_over = True
    if has_model(journal):
        patience = SPANS_AT_LIMIT * model.span[0] * 4.0 ** state.retests[0]  # the load may simply be too much
        seen = watch(state.watchdog, status.sensors, now, setpoints[0], status.applied, model.input_limits, patience)
        state.trouble[0] = max(state.trouble[0], seen)
        for k in range(inputs.size):
            if status.resumed[k] or taking_over:
                tuner.wanted[k] = tuner.before[k]
        steer_flows(tuner.law, model, tuner.record, status, setpoints, tuner.wanted)
        for k in range(inputs.size):
            inputs[k] = input_for(model, tuner.wanted[k])


@implements(steer, Supervisor)
def _steer(
    state: Supervisor, status: LoopStatus, history: History, now: int, setpoints: Floats, inputs: Floats
) -> None:
    resumed = False
    for k in range(inputs.size):
        if status.resumed[k] != 0:
            resumed = True
    if (resumed or not state.begun[0]) and not has_model(state.journal):
        copy(inputs, state.base)
        enter(state.journal, now, TESTING, NO_REASON)  # after a stop, an operator's hand lets it try again
        state.journal.since[0] = now
        state.retests[0] = 0
        state.begun[0] = 0 if resumed else 1
        if not resumed:
            _start_test(state.tuner, state, False)
        if resumed and not state.on_agent[0]:
            return
    if state.on_agent[0]:
        _steer_on_agent(state, status, history, now, setpoints, inputs)
    else:
        _steer_on_process(state.tuner, state, status, now, setpoints, inputs)


@implements(diagnose, Supervisor)
def _diagnose(state: Supervisor, diagnostics: Floats) -> None:
    """The model's numbers, and last the phase."""
    for agent in state.agent:
        diagnose(agent, diagnostics)
    if len(state.agent) == 0:
        diagnose(state.tuner, diagnostics)
    diagnostics[diagnostics.size - 1] = state.journal.current[0]


@implements(diagnose, SelfTuner)
def _diagnose_process(tuner: SelfTuner, diagnostics: Floats) -> None:
    paths = tuner.model.paths[0]
    has_fit = paths[RATE] != 0.0
    diagnostics[0] = paths[RATE] if has_fit else np.nan
    diagnostics[1] = paths[DECAY] if has_fit else np.nan
    diagnostics[2] = paths[DEAD_TIME] if has_fit else np.nan
