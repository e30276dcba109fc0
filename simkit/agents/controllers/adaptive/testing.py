"""Getting a first model: from the self-tuner's own test, from the approach to the set point, or from an operator's
steps."""

import math

import numpy as np

from simkit.agents.controllers.adaptive import process_filter as pf
from simkit.agents.controllers.adaptive.experiment import (
    ALARM,
    ANSWER,
    FAR,
    LONGER,
    REST,
    SWING,
    next_step,
    restart,
    seek_range,
)
from simkit.agents.controllers.adaptive.fitting import NO_JUMP, search, uncertainty
from simkit.agents.controllers.adaptive.model import (
    CLEANEST,
    SETTLING,
    crossover_of,
    distance,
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
LENIENCY = 0.6  # what each round after the second adds to the factor on those two bounds
BARELY_UNSTABLE = 0.1  # of the crossover; such a pole is taken for an integrator unless it has been seen to run away
NEWS = 1.25  # times as long a record as the last fit had, for agreement with that to count
PROBATION = 4  # episodes; a load during the test may have misled it, or made an integrator look unstable
MOST_ROUNDS, LONGEST_HOLD = 20, 20_000.0  # after which a test is given up; the second is in ticks
FASTEST = 0.7  # radians a tick: no law is made faster
APPROACH_SHARE, BOLDER = 0.6, 4.0  # of the error that a step is to remove, and times the last step that it may be
ONE_LAG = 0.12  # of the lag: a model whose other delays are less has only one
BENDS = 0.1  # of the lag: over a shorter step it is an integrator
PAST_CROSSOVER = 10.0  # radians at the crossover: a step that lasts so long shows all that feedback will meet
PRESSED = 2.0 * ALARM  # an alarm so high has cut about three rounds short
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


@outlined
def _conclude(tuner: SelfTuner, sensors: Sensors, time: float) -> bool:
    """Fit the record. The plant is known if the fit is sure, was foretold by the last, and has covered its response.

    A plant that is running away, or that a load is carrying off, cannot wait for all of those.
    """
    model, fit, test, record, ready, settled = tuner.model, tuner.fit, tuner.test, tuner.record, True, True
    ticks = record.length[0] * record.stride[0]
    if ticks > NEWS * test.compared[0] or record.length[0] > ROWS // 2 + TEST_ROWS // 2:
        test.compared[0] = ticks
    leniency = 1.2 + LENIENCY * max(test.round[0] - 2, 0)
    for i in range(len(model.paths)):
        if sensors.reversals[i] > NOISY:  # so it repeats itself only at the ends of its range
            tolerance = ROUNDOFF * (sensors.high[i] - sensors.low[i])
            forget_bound(record, i, sensors.low[i], tolerance)
            forget_bound(record, i, sensors.high[i], tolerance)
        aim_fit(tuner, i, record.length[0], time, SLACK, np.inf)
        if not search(fit, record, model.paths[i]) < np.inf:
            return False
        paths, decay = fit.model, fit.model[DECAY]
        model.noise[i] = max(sensors.noise[i], CLEANEST * reach(paths, model.ranges, 0.2 / time))
        crossover = min(crossover_of(paths, model.ranges, model.noise[i]), FASTEST)
        if crossover < -decay:  # no law could hold it. A clean sensor has shown only the first stirring of several lags
            model.noise[i] = max(model.noise[i], spread_of(record.outputs, i, 0, record.length[0]) / 2.0)
        slow = min(crossover / 3, 1.0 / time) if len(model.paths) == 1 else 0.3 / time
        slow_doubt, covered = uncertainty(fit, slow, model.ranges), _is_covered(tuner, time, crossover)
        doubt = max(uncertainty(fit, crossover, model.ranges), slow_doubt)
        change = max(
            distance(paths, model.paths[i], model.ranges, crossover),
            distance(paths, model.paths[i], model.ranges, slow),
        )
        pull = -decay * spread_of(record.outputs, i, 0, record.length[0]) / (abs(paths[RATE]) + 1e-300)
        unstable = decay * record.length[0] * record.stride[0] < -2.0 and pull > 0.7 * abs(test.size[0])
        rests = (
            covered
            and slow_doubt < 2.0 * CERTAIN
            and max(time - 2.0 * latency(paths, model.ranges.size), 0.0) * decay > SETTLING
        )
        foretold = doubt < CERTAIN * leniency and change < AGREEMENT * leniency and covered and test.round[0] > 1
        swung = spread_of(record.outputs, i, 0, record.length[0]) > 0.75 * SWING * sensors.noise[i]
        carried_off = test.alarm[0] > PRESSED and fit.jump[0] != NO_JUMP
        ready &= (
            foretold
            or (rests and swung and doubt < CERTAIN)
            or (carried_off and covered and doubt < CERTAIN)
            or (unstable and doubt < 2.0 * CERTAIN and change < AGREEMENT)
        )
        settled &= rests
        paths[DECAY] = max(decay, 0.0) if -decay < BARELY_UNSTABLE * crossover and not unstable else decay
        tuner.surprises.probation[0] = PROBATION * (decay < 0.0 or fit.jump[0] != NO_JUMP)
        if test.compared[0] == ticks:
            copy(paths, model.paths[i])
    for k in range(test.hold.size if settled else 0):  # longer steps would tell no more
        test.hold[k] = np.ceil(test.hold[k] / (1.3 * LONGER))
    return bool(ready and test.compared[0] == ticks)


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
def run_test(tuner: SelfTuner, sensors: Sensors, setpoint: float, base: Floats, inputs: Floats) -> int:
    """Write the next inputs of a test about `base`, unless it is over. A `setpoint` of NaN is not approached."""
    test, record = tuner.test, tuner.record
    if test.age[0] < -REST:
        clear(record)
    if test.age[0] > 2.0 * LONGEST_HOLD:
        return HOPELESS
    if record.elapsed[0] == 0:
        if tuner.due[0]:
            time = 2.0
            for k in range(inputs.size):
                time = max(time, test.hold[k] / LONGER)
            if _conclude(tuner, sensors, time):
                redesign(tuner, record.length[0], 1.0, inputs[0])
                tuner.due[0] = 0
                return KNOWN
            if test.round[0] >= MOST_ROUNDS or time > LONGEST_HOLD:
                return HOPELESS
            if not np.isnan(setpoint):
                _approach(tuner, setpoint, base)
            tuner.due[0] = 0
        if record.length[0] >= TEST_ROWS and test.hold[0] * test.hold.size > 16 * record.stride[0]:
            coarsen(record)
    if tuner.due[0]:
        copy(base, inputs)
    else:
        seek_range(test, sensors, setpoint, base, tuner.model.input_limits)
        tuner.due[0] = next_step(test, sensors, tuner.model.noise, setpoint, base, tuner.model.input_limits, inputs)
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
        known = _conclude(tuner, sensors, test.age[0] / 2)
        test.hold[0] = LONGER * test.age[0]
        if known:
            redesign(tuner, rows, 1.0, tuner.model.centre)
            return True
    if rows >= TEST_ROWS and test.age[0] > TEST_ROWS / 2 * record.stride[0]:
        coarsen(record)
    return False
