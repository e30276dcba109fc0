"""Getting a first model: from the self-tuner's own test, from the approach to the set point, or from an operator's
steps."""

import math

import numpy as np

from simkit.agents.controllers.adaptive import process_filter as pf
from simkit.agents.controllers.adaptive.experiment import (
    ANSWER,
    FAR,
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
    reach,
)
from simkit.agents.controllers.adaptive.process_filter import DECAY, LOG_DRIFT, LOG_INERTIA, RATE
from simkit.agents.controllers.adaptive.record import ROWS, clear, coarsen, forget_bound, spread_of
from simkit.agents.controllers.adaptive.tuner import CERTAIN, SelfTuner, aim_fit, redesign
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import copy, inlined, outlined
from simkit.signals.sensors import NOISY, ROUNDOFF, Sensors

UNFINISHED, KNOWN, HOPELESS = range(3)
TEST_ROWS = 160  # the record is coarsened when it has more
SLACK = 0.002  # of the output's spread
AGREEMENT = 4.0 * CERTAIN  # the distance between the models of two rounds in turn
FIRST_LENIENCY = 1.2  # the factor on those two bounds
LENIENCY = 0.6  # what each round after the second adds to that
BARELY_UNSTABLE = 0.1  # of the crossover; such a pole is taken for an integrator unless it has been seen to run away
NEWS = 1.25  # times as long a record as the last fit had, for agreement with that to count
PROBATION = 4  # episodes; a load during the test may have misled it, or made an integrator look unstable
MOST_ROUNDS, LONGEST_HOLD = 20, 20_000.0  # after which a test is given up; the second is in ticks
FASTEST = 0.7  # radians a tick: no law is made faster
APPROACH_SHARE, BOLDER = 0.6, 4.0  # of the error that a step is to remove, and times the last step that it may be
ONE_LAG = 0.12  # of the lag: a model whose other delays are less has only one
BENDS = 0.1  # of the lag: over a shorter step it is an integrator
PAST_CROSSOVER = 10.0  # radians at the crossover: a step that lasts so long shows all that feedback will meet
SIGN_KNOWN = 0.3  # the relative deviation of the response at which the holding loop is closed
ROUNDS_TO_DISPROVE = 4  # in which a fit is too rough to retune a loop whose sign a law has already proved
# Rounds after which a test starts afresh, if it has not found the sign of the gain, or a model.
ROUNDS_FOR_SIGN = 4
ROUNDS_FOR_MODEL = 6
MOST_FRESH_STARTS = 2
LONG_ENOUGH = 6.0  # delays; under the holding loop, longer steps would only give loads more time to blur the record
OPERATORS_STEP = 0.01  # of an input's range


@outlined
def begin_test(tuner: SelfTuner, base: Floats, pause: float) -> None:
    """It waits for a `pause` of so many ticks, since what earlier inputs still do would pass for its own effect."""
    restart(tuner.test, base, tuner.model.input_limits, int(pause))
    tuner.due[0], tuner.strikes[0] = 0, 0.0


@inlined
def _is_covered(tuner: SelfTuner, time: float, crossover: float) -> bool:
    """Whether steps of this length have shown all that matters of the fitted model.

    An inverse response begins as one lag does, and its turn then passes for a drifting load. So one lag must be held
    for longer, and without such a drift.
    """
    paths, decay, test = tuner.fit.model, tuner.fit.model[DECAY], tuner.test
    wait = latency(paths, tuner.model.ranges.size) + 0.7 * min(math.exp(paths[LOG_INERTIA]), 1.0 / max(decay, 1e-12))
    covered = time > wait or time * decay < -1.0
    if wait * decay < ONE_LAG and time * decay > BENDS and not test.stride[0]:
        covered &= time * decay > 1.5 * SETTLING or time * crossover > (
            PAST_CROSSOVER if crossover < FASTEST or test.round[0] < 2 else PAST_CROSSOVER / 2
        )
        covered &= math.exp(paths[LOG_DRIFT]) < decay / 3 or test.round[0] > 4
    several = len(tuner.model.paths) > 1  # their slow zero shows only in the steady gains
    return bool(covered and (not several or time * decay > 0.7 or time * crossover > 1.5 * PAST_CROSSOVER))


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
    pull = -paths[DECAY] * spread / (abs(paths[RATE]) + 1e-300)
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
    model.noise[i] = max(sensors.noise[i], CLEANEST * reach(paths, model.ranges, 0.2 / time))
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
    foretold = doubt < CERTAIN * leniency and change < AGREEMENT * leniency and covered and test.round[0] > 1
    swung = spread > 0.75 * SWING * sensors.noise[i]
    ready = foretold or (rests and swung and doubt < CERTAIN)

    # A load, or the first stirring of several lags, also looks unstable. Only a plant that runs away is believed to be.
    if _has_run_away(tuner, spread):
        ready |= doubt < 2.0 * CERTAIN and change < AGREEMENT
        ready &= test.round[0] > 2 or -decay < BARELY_UNSTABLE * crossover
    elif -decay < BARELY_UNSTABLE * crossover:
        paths[DECAY] = max(decay, 0.0)
    else:
        ready = False
    ready &= test.holding.gain[0] * paths[RATE] >= 0.0
    tuner.surprises.probation[0] = PROBATION if decay < 0.0 or tuner.fit.jump[0] != NO_JUMP else 0
    held_long = covered and is_closed(test.holding) and time > LONG_ENOUGH * effective_delay(paths)
    return bool(ready), bool(rests or held_long)


@outlined
def _conclude(tuner: SelfTuner, sensors: Sensors, time: float, lenient: bool) -> bool:
    """Fit the record, and return whether the plant is known. If `lenient`, the bar falls from round to round."""
    model = tuner.model
    test = tuner.test
    record = tuner.record
    ticks = record.length[0] * record.stride[0]
    if ticks > NEWS * test.compared[0] or record.length[0] > ROWS // 2 + TEST_ROWS // 2:
        test.compared[0] = ticks
    leniency = FIRST_LENIENCY
    if lenient:
        leniency += LENIENCY * max(test.round[0] - 2, 0)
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


@outlined
def _approach(tuner: SelfTuner, setpoint: float, base: Floats) -> None:
    """Move `base` against the error that the last fit foresees. If that is a large step, it takes the place of a
    doublet."""
    fit, record, test, model, limits = tuner.fit, tuner.record, tuner.test, tuner.model, tuner.model.input_limits
    last, horizon = record.length[0] - 1, test.hold[0] + latency(fit.model, 1)
    y, x, load = fit.state[pf.Y], fit.state[pf.X], fit.state[pf.LOAD]
    target = y + APPROACH_SHARE * (setpoint - y)
    unit_y, unit_x, sampled = 0.0, 0.0, fit.sampled
    for row in range(min(int(horizon / record.stride[0]), 4 * TEST_ROWS)):
        y, x = pf.advanced(sampled, y, x, load, record.inputs, last + 1 + row, last)
        unit_y, unit_x = pf.advanced(
            sampled, unit_y, unit_x, fit.model[RATE] * (row >= sampled[pf.WHOLE_ROWS]), record.inputs[:, :0], 0, 0
        )
    step, most = (target - y) / unit_y, BOLDER * max(abs(test.stride[0]), abs(test.size[0]))
    moved = test.level[0] - test.origin[0]
    if not uncertainty(fit, 1.0 / test.hold[0], model.ranges) < AGREEMENT:  # go on if it is working, and has far to go
        step = most * np.sign(test.stride[0]) * ((setpoint - test.level[0]) * moved > BOLDER * FAR * moved * moved)
    wanted = input_for(model, record.inputs[last, 0]) + min(max(step, -most), most) if step else base[0]
    step = min(max(wanted, limits.low[0]), limits.high[0]) - base[0]
    test.stride[0] = step if abs(step) > LONGER * abs(test.size[0]) else 0.0
    if abs(setpoint - test.level[0]) > test.swing[0] * model.noise[0] / 2:  # a doublet then begins the helpful way
        test.size[0] = math.copysign(test.size[0], (setpoint - test.level[0]) * fit.model[RATE])
    base[0] += step


@outlined
def _close_loop(tuner: SelfTuner, base: Floats) -> None:
    """Tune the holding loop on the last fit, if that leaves no doubt about the sign of the gain."""
    model = tuner.model
    test = tuner.test
    paths = tuner.fit.model
    if test.holding.proven[0] != 0 and test.round[0] <= ROUNDS_TO_DISPROVE:
        return
    if uncertainty(tuner.fit, 1.0 / (CAUTION * effective_delay(paths)), model.ranges) < SIGN_KNOWN:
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
    return bool(overdue and sensors.reversals[0] > NOISY and test.fresh_starts[0] < MOST_FRESH_STARTS)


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
    test, record, rows, moved, answered = tuner.test, tuner.record, tuner.record.length[0], True, True
    for k in range(test.size.size):
        moved &= spread_of(record.inputs, k, 0, rows) > OPERATORS_STEP * tuner.model.ranges[k]
    for i in range(sensors.noise.size):
        answered &= spread_of(record.outputs, i, 0, rows) > 2.0 * ANSWER * sensors.noise[i]
    if not moved or test.age[0] < 0:
        test.age[0], test.hold[0], test.round[0] = 0, REST, 0
        if not moved and record.stride[0] > 1:
            clear(record)
        return False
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
