"""Getting a first model: from the self-tuner's own test, from the approach to the set point, or from an operator's
steps."""

import math

import numpy as np

from simkit.agents.controllers.adaptive import process_filter as pf
from simkit.agents.controllers.adaptive.experiment import (
    ANSWER,
    LONGER,
    REST,
    SWING,
    next_step,
    restart,
    seek_range,
    stay_in_range,
    write_inputs,
)
from simkit.agents.controllers.adaptive.fitting import NO_JUMP, search, uncertainty
from simkit.agents.controllers.adaptive.holding import CAUTION, is_closed, tune
from simkit.agents.controllers.adaptive.model import (
    CLEANEST,
    SETTLING,
    crossover_of,
    distance,
    effective_delay,
    input_for,
    latency,
    output_authority,
)
from simkit.agents.controllers.adaptive.process_filter import DECAY, LOG_DRIFT, LOG_INERTIA, RATE
from simkit.agents.controllers.adaptive.record import ROWS, clear, coarsen, forget_bound, spread_of
from simkit.agents.controllers.adaptive.tuner import CERTAIN, SelfTuner, aim_fit, redesign
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import copy, inlined, outlined
from simkit.methods.dense import TINY
from simkit.signals.sensors import NOISY, ROUNDOFF, Sensors

UNFINISHED, KNOWN, HOPELESS = range(3)
TEST_ROWS = 160  # the record is coarsened when it has more
SLACK = 0.002  # of the output's spread
FIRST_LENIENCY = 1.2  # the factor on the bounds of uncertainty and agreement, in the first rounds
ROUGH = 0.4  # the relative uncertainty above which a fit cannot steer an approach
MOST_ROUNDS = 20  # after which a test is given up
LONGEST_HOLD = 20_000.0  # ticks; a step that lasts longer also ends it
FASTEST = 0.7  # radians a tick: no law is made faster
APPROACH_SHARE = 0.6  # of the error, which a step of an approach is to remove
BOLDER = 4.0  # times the last step, which the next may be
BENDS = 0.1  # of the lag: over a shorter step it is an integrator
PAST_CROSSOVER = 10.0  # radians at the crossover: a step that lasts so long shows all that feedback will meet
# Rounds after which a test starts afresh, if it has not found the sign of the gain, or a model.
ROUNDS_FOR_SIGN = 4
ROUNDS_FOR_MODEL = 6
OPERATORS_STEP = 0.01  # of an input's range


@outlined
def begin_test(tuner: SelfTuner, base: Floats, pause: float) -> None:
    """It waits for a `pause` of so many ticks, since what earlier inputs still do would pass for its own effect."""
    restart(tuner.test, base, tuner.model.input_limits, int(pause))
    tuner.due[0] = 0
    tuner.strikes[0] = 0.0


@inlined
def _is_covered(tuner: SelfTuner, time: float, crossover: float) -> bool:
    """Whether steps of this length have shown all that matters of the fitted model.

    An inverse response begins as one lag does, and its turn then passes for a drifting load. So one lag must be held
    for longer, and without such a drift.
    """
    paths = tuner.fit.model
    test = tuner.test
    decay = paths[DECAY]
    shorter_lag = min(math.exp(paths[LOG_INERTIA]), 1.0 / max(decay, 1e-12))
    wait = latency(paths, tuner.model.ranges.size) + 0.7 * shorter_lag
    lags_held = time * decay
    radians_held = time * crossover
    covered = time > wait or lags_held < -1.0
    has_one_lag = wait * decay < tuner.rules.one_lag and lags_held > BENDS
    if has_one_lag and not test.stride[0]:
        needed_radians = PAST_CROSSOVER if crossover < FASTEST or test.round[0] < 2 else PAST_CROSSOVER / 2
        held_long = lags_held > 1.5 * SETTLING or radians_held > needed_radians
        drift_is_harmless = math.exp(paths[LOG_DRIFT]) < decay / 3 or test.round[0] > 4
        covered = covered and held_long and drift_is_harmless
    if len(tuner.model.paths) > 1:  # the slow zero of several loops shows only in their steady gains
        shows_steady_gain = lags_held > 0.7 or radians_held > 1.5 * PAST_CROSSOVER
        covered = covered and shows_steady_gain
    return bool(covered)


@inlined
def _forget_clipped(tuner: SelfTuner, sensors: Sensors, i: int) -> None:
    """A noisy sensor repeats itself only at the ends of its range."""
    if sensors.reversals[i] > NOISY:
        tolerance = ROUNDOFF * (sensors.high[i] - sensors.low[i])
        forget_bound(tuner.record, i, sensors.low[i], tolerance)
        forget_bound(tuner.record, i, sensors.high[i], tolerance)


@inlined
def _has_run_away(tuner: SelfTuner, spread: float) -> bool:
    """Whether the fit's unstable pole has had time to show, and has pulled about as hard as the test signal."""
    paths = tuner.fit.model
    growth = -paths[DECAY] * tuner.record.length[0] * tuner.record.stride[0]
    pull = -paths[DECAY] * spread / (abs(paths[RATE]) + TINY)
    return bool(growth > 2.0 and pull > 0.7 * abs(tuner.test.size[0]))


@outlined
def _judge_fit(tuner: SelfTuner, sensors: Sensors, i: int, time: float, leniency: float) -> tuple[bool, bool]:
    """Whether the fit of output i is good enough to control with, and whether longer steps would tell no more.

    It must be sure and cover the response, and either the last fit foretold it or the output has come to rest.
    """
    model = tuner.model
    test = tuner.test
    paths = tuner.fit.model
    decay = paths[DECAY]
    spread = spread_of(tuner.record.outputs, i, 0, tuner.record.length[0])
    model.noise[i] = max(sensors.noise[i], CLEANEST * output_authority(paths, model.ranges, 0.2 / time))
    crossover = min(crossover_of(paths, model.ranges, model.noise[i]), FASTEST)
    slow = min(crossover / 3, 1.0 / time) if len(model.paths) == 1 else 0.3 / time
    slow_doubt = uncertainty(tuner.fit, slow, model.ranges)
    doubt = max(uncertainty(tuner.fit, crossover, model.ranges), slow_doubt)
    change = max(
        distance(paths, model.paths[i], model.ranges, crossover),
        distance(paths, model.paths[i], model.ranges, slow),
    )
    covered = _is_covered(tuner, time, crossover)
    settling_time = max(time - 2.0 * latency(paths, model.ranges.size), 0.0)
    rests = covered and slow_doubt < 2.0 * CERTAIN and settling_time * decay > SETTLING
    agrees = change < tuner.rules.agreement * leniency and test.round[0] > 1
    foretold = doubt < CERTAIN * leniency and agrees and covered
    swung = spread > 0.75 * SWING * sensors.noise[i]
    ready = foretold or (rests and swung and doubt < CERTAIN)

    # A load, or the first stirring of several lags, also looks unstable. Only a plant that runs away is believed to be.
    is_nearly_stable = -decay < tuner.rules.barely_unstable * crossover
    if _has_run_away(tuner, spread):
        roughly_foretold = doubt < 2.0 * CERTAIN and change < tuner.rules.agreement
        ready = (ready or roughly_foretold) and (test.round[0] > 2 or is_nearly_stable)
    elif is_nearly_stable:
        paths[DECAY] = max(decay, 0.0)
    else:
        ready = False
    has_sign_of_holding_loop = test.holding.gain[0] * paths[RATE] >= 0.0
    ready = ready and has_sign_of_holding_loop
    may_be_misled = decay < 0.0 or tuner.fit.jump[0] != NO_JUMP
    tuner.surprises.probation[0] = int(tuner.rules.probation) if may_be_misled else 0
    if not ready and spread < tuner.rules.visible_noise * sensors.noise[i]:  # or no swing would raise the alarm
        model.noise[i] = sensors.noise[i]
    held_long = covered and is_closed(test.holding) and time > tuner.rules.long_enough * effective_delay(paths)
    return bool(ready), bool(rests or held_long)


@outlined
def _conclude(tuner: SelfTuner, sensors: Sensors, time: float, lenient: bool) -> bool:
    """Fit the record, and return whether the plant is known. If `lenient`, the bar falls from round to round."""
    model = tuner.model
    test = tuner.test
    record = tuner.record
    ticks = record.length[0] * record.stride[0]
    if ticks > tuner.rules.longer_record * test.compared[0] or record.length[0] > ROWS // 2 + TEST_ROWS // 2:
        test.compared[0] = ticks
    leniency = FIRST_LENIENCY
    if lenient:
        leniency += tuner.rules.leniency * max(test.round[0] - 2, 0)
    all_ready = True
    all_long_enough = True
    for i in range(len(model.paths)):
        _forget_clipped(tuner, sensors, i)
        aim_fit(tuner, i, record.length[0], time, SLACK, np.inf)
        if not search(tuner.fit, record, model.paths[i]) < np.inf:
            return False
        ready, long_enough = _judge_fit(tuner, sensors, i, time, leniency)
        all_ready &= ready
        all_long_enough &= long_enough
        if test.compared[0] == ticks:
            copy(tuner.fit.model, model.paths[i])
    if all_long_enough:
        for k in range(test.hold.size):
            test.hold[k] = np.ceil(test.hold[k] / (1.3 * LONGER))
    return bool(all_ready and test.compared[0] == ticks)


@inlined
def _step_to_reach(tuner: SelfTuner, setpoint: float) -> float:
    """Return the step that, on the last fit, removes `APPROACH_SHARE` of the error by the end of the next round."""
    fit = tuner.fit
    record = tuner.record
    last = record.length[0] - 1
    horizon = tuner.test.hold[0] + latency(fit.model, 1)
    free_y = fit.state[pf.Y]
    free_x = fit.state[pf.X]
    target = free_y + APPROACH_SHARE * (setpoint - free_y)
    step_y = 0.0
    step_x = 0.0
    no_inputs = record.inputs[:, :0]
    for row in range(min(int(horizon / record.stride[0]), 4 * TEST_ROWS)):
        free_y, free_x = pf.advanced(
            fit.sampled, free_y, free_x, fit.state[pf.LOAD], record.inputs, last + 1 + row, last
        )
        unit_step = fit.model[RATE] if row >= fit.sampled[pf.WHOLE_ROWS] else 0.0  # as the load that does the same
        step_y, step_x = pf.advanced(fit.sampled, step_y, step_x, unit_step, no_inputs, 0, 0)
    return float((target - free_y) / step_y)


@outlined
def _approach(tuner: SelfTuner, setpoint: float, base: Floats) -> None:
    """Move `base` against the error that the last fit foresees. A large step takes the place of a doublet."""
    test = tuner.test
    model = tuner.model
    error = setpoint - test.level[0]
    moved = test.level[0] - test.origin[0]
    largest = BOLDER * max(abs(test.stride[0]), abs(test.size[0]))
    if uncertainty(tuner.fit, 1.0 / test.hold[0], model.ranges) < ROUGH:
        step = min(max(_step_to_reach(tuner, setpoint), -largest), largest)
    elif error * moved > BOLDER * tuner.rules.far * moved * moved:  # it is working, and has far to go
        step = largest * np.sign(test.stride[0])
    else:
        step = 0.0

    last_input = input_for(model, tuner.record.inputs[tuner.record.length[0] - 1, 0])
    wanted = last_input + step if step else base[0]
    shift = min(max(wanted, model.input_limits.low[0]), model.input_limits.high[0]) - base[0]
    test.stride[0] = shift if abs(shift) > LONGER * abs(test.size[0]) else 0.0
    if abs(error) > test.swing[0] * model.noise[0] / 2:  # a doublet then begins the helpful way
        test.size[0] = math.copysign(test.size[0], error * tuner.fit.model[RATE])
    base[0] += shift


@outlined
def _close_loop(tuner: SelfTuner, base: Floats) -> None:
    """Tune the holding loop on the last fit, if that leaves no doubt about the sign of the gain."""
    model = tuner.model
    test = tuner.test
    paths = tuner.fit.model
    if test.holding.proven[0] != 0 and test.round[0] <= tuner.rules.rounds_to_disprove:
        return
    if uncertainty(tuner.fit, 1.0 / (CAUTION * effective_delay(paths)), model.ranges) < tuner.rules.sign_known:
        if not test.holding.gain[0] * paths[RATE] > 0.0:  # rounds that did not find the sign earn no leniency
            test.round[0] = min(test.round[0], 2)
        tune(test.holding, paths, model.noise[0], model.ranges[0], base)


@inlined
def _is_spoilt(tuner: SelfTuner, sensors: Sensors) -> bool:
    """Whether so many clear answers have given no model, or not even the sign, that a load must have spoilt the record.

    Behind a sensor without noise, the first rounds are merely too short.
    """
    test = tuner.test
    overdue = test.round[0] >= (ROUNDS_FOR_MODEL if is_closed(test.holding) else ROUNDS_FOR_SIGN)
    return bool(overdue and sensors.reversals[0] > NOISY and test.fresh_starts[0] < tuner.rules.fresh_starts)


@outlined
def _review_round(tuner: SelfTuner, sensors: Sensors, setpoint: float, base: Floats, held_input: float) -> int:
    """Fit the record at the end of a round, and prepare the next. Returns how the test stands."""
    test = tuner.test
    single_loop = not np.isnan(setpoint)
    time = 2.0
    for k in range(test.hold.size):
        time = max(time, test.hold[k] / LONGER)
    tuner.due[0] = 0
    if _conclude(tuner, sensors, time, is_closed(test.holding) or not single_loop):
        redesign(tuner, tuner.record.length[0], 1.0, held_input)
        return KNOWN
    if test.round[0] >= MOST_ROUNDS or time > LONGEST_HOLD:
        return HOPELESS
    if test.approaching[0] != 0 or test.stride[0]:
        _approach(tuner, setpoint, base)
        near = abs(setpoint - test.level[0]) < SWING * tuner.model.noise[0]
        if near and not test.stride[0]:
            test.approaching[0] = 0
    if single_loop and test.approaching[0] == 0:
        _close_loop(tuner, base)
        if _is_spoilt(tuner, sensors):
            test.fresh_starts[0] += 1
            begin_test(tuner, base, time)
    return UNFINISHED


@outlined
def run_test(tuner: SelfTuner, sensors: Sensors, setpoint: float, base: Floats, inputs: Floats) -> int:
    """Write the next inputs of a test about `base`, unless it is over. A `setpoint` of NaN is not followed."""
    test = tuner.test
    record = tuner.record
    limits = tuner.model.input_limits
    if test.age[0] < -REST:
        clear(record)
    if test.age[0] > 2.0 * LONGEST_HOLD:
        return HOPELESS
    if record.elapsed[0] == 0:
        if tuner.due[0]:
            outcome = _review_round(tuner, sensors, setpoint, base, inputs[0])
            if outcome != UNFINISHED:
                return outcome
        if record.length[0] >= TEST_ROWS and test.hold[0] * test.hold.size > 16 * record.stride[0]:
            coarsen(record)
    if tuner.due[0]:  # the round is over, but its last row is not
        noise = max(sensors.noise[0], tuner.model.noise[0])
        write_inputs(test, 0.0, setpoint - sensors.value[0], noise, base, limits, inputs)
    else:
        seek_range(test, sensors, setpoint, base, limits)
        stay_in_range(test, sensors)
        tuner.due[0] = next_step(test, sensors, tuner.model.noise, setpoint, base, limits, inputs)
    return UNFINISHED


@outlined
def watch_operator(tuner: SelfTuner, sensors: Sensors) -> bool:
    """At the end of a row in manual. Once the inputs have moved, the record is fitted at ever longer intervals.

    Returns whether the plant is now known.
    """
    test = tuner.test
    record = tuner.record
    rows = record.length[0]
    moved = True
    for k in range(test.size.size):
        has_stepped = spread_of(record.inputs, k, 0, rows) > OPERATORS_STEP * tuner.model.ranges[k]
        moved = moved and has_stepped
    if not moved or test.age[0] < 0:
        test.age[0] = 0
        test.hold[0] = REST
        test.round[0] = 0
        if not moved and record.stride[0] > 1:
            clear(record)
        return False

    answered = True
    for i in range(sensors.noise.size):
        is_clear_of_noise = spread_of(record.outputs, i, 0, rows) > 2.0 * ANSWER * sensors.noise[i]
        answered = answered and is_clear_of_noise
    test.age[0] += record.stride[0]
    if test.age[0] > test.hold[0] and answered:
        test.round[0] = min(test.round[0] + 1, 2)
        known = _conclude(tuner, sensors, test.age[0] / 2, False)
        test.hold[0] = LONGER * test.age[0]
        if known:
            redesign(tuner, rows, 1.0, tuner.model.centre)
            return True
    if rows >= TEST_ROWS and test.age[0] > TEST_ROWS / 2 * record.stride[0]:
        coarsen(record)
    return False
