"""The test: doublets of each input in turn, which grow longer until the plant is known.

A doublet is a step one way and then as long a step the other way. It needs no sign, and it leaves an integrator where
it was. The first lasts until some output has clearly answered, which gives the time scale. Far from the set point, a
round is one step towards it instead. Once the sign of the gain is known, a single loop is tested under `holding.py`.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.agents.controllers.adaptive.holding import (
    HoldingLoop,
    admit_probe,
    correct,
    effect_of,
    is_closed,
    new_holding_loop,
)
from simkit.agents.controllers.adaptive.rules import Rules
from simkit.compiling.fields import Floats, Ints, Setting, cell, counter
from simkit.compiling.kernels import inlined
from simkit.interfaces.context import Actuators
from simkit.signals.sensors import Sensors

REST = 8  # ticks before the first step, to measure the noise
FIRST_SIZE = 0.1  # of the largest probe
GROWTH = 1.2  # its factor in each tick until there is an answer
ANSWER = 8.0  # deviations of the noise that count for an answer at first
WEAKEST = 2.0  # and in the end
FADING = 50.0  # ticks until it is half way between those, since a longer mean has less noise
PATIENCE = 200  # ticks without an answer, over which the first step grows from half the largest probe to all of it
ALARM_GROWTH = 1.3  # the factor by which the alarm rises each time that it cuts a round short
SWING = 25.0  # deviations, by which a doublet aims to move an output
LONGER = 1.5  # from each round to the next
SMOOTHING = 12.0  # the outputs are smoothed over the step's age divided by this
FURTHEST_SEARCH = 16.0  # times the largest probe, in search of a reading; by default that is more than the range


class Experiment(NamedTuple):
    rules: Rules
    largest: Setting[Floats]  # (inputs,)
    size: Floats  # (inputs,), with the sign of the next doublet's first half
    hold: Floats  # (inputs,): ticks in each half
    origin: Floats  # (outputs,): where this round found them
    level: Floats  # (outputs,): smoothed
    swing: Floats  # their largest departure in this round, in deviations
    stride: Floats  # the step of an approach, or 0 in a doublet
    alarm: Floats  # the swing at which a round is cut short
    compared: Floats  # ticks in the record at the fit that the next is compared with
    sought: Floats  # how far the base has been moved in search of a reading
    may_turn: Ints  # the first step began inside the sensor's range, and has not yet been reversed
    approaching: Ints  # the test began far from the set point, and has not yet come near it
    fresh_starts: Ints  # of this test, after a load spoilt its record
    holding: HoldingLoop
    input: Ints
    round: Ints  # how many have had an answer
    age: Ints  # ticks since this round began


def new_experiment(largest: Floats, outputs: int, rules: Rules) -> Experiment:
    levels = np.zeros(outputs)
    return Experiment(
        rules=rules,
        largest=largest,
        size=largest,
        hold=largest,
        origin=levels,
        level=levels,
        swing=cell(),
        stride=cell(),
        alarm=cell(),
        compared=cell(),
        sought=cell(),
        may_turn=counter(),
        approaching=counter(),
        fresh_starts=counter(),
        holding=new_holding_loop(),
        input=counter(),
        round=counter(),
        age=counter(),
    )


@inlined
def restart(test: Experiment, base: Floats, limits: Actuators, pause: int) -> None:
    """Begin the test after a `pause` of so many ticks. Each input first steps away from a limit that is near."""
    test.input[0] = 0
    test.round[0] = 0
    test.age[0] = -REST - pause
    test.stride[0] = 0.0
    test.alarm[0] = test.rules.alarm
    test.compared[0] = 0.0
    test.sought[0] = 0.0
    test.approaching[0] = 0
    for k in range(base.size):
        near_top = limits.high[k] - base[k] < min(base[k] - limits.low[k], test.largest[k])
        direction = -1.0 if near_top else 1.0
        test.size[k] = FIRST_SIZE * test.largest[k] * direction
        test.hold[k] = np.inf


@inlined
def _departure(test: Experiment, sensors: Sensors, least_noise: Floats) -> float:
    """Smooth the outputs, and return how far any is from where the round began, in deviations of its noise."""
    age = test.age[0]
    departure = 0.0
    for i in range(test.level.size):
        if np.isnan(sensors.value[i]):
            continue
        readings = sensors.gate.believed[i] + 1.0
        memory = 1.0 + age / SMOOTHING if age > 0 else min(max(age + REST, 1), readings, REST / 2)
        share = 1.0 / memory
        test.level[i] += (sensors.value[i] - test.level[i]) * share
        if age <= 0 or readings <= 1.0:
            test.origin[i] = test.level[i]
        noise = max(sensors.noise[i], least_noise[i])
        departure = max(departure, abs(test.level[i] - test.origin[i]) / noise)
    return departure


@inlined
def seek_range(test: Experiment, sensors: Sensors, setpoint: float, base: Floats, limits: Actuators) -> None:
    """Move `base` ever further while the reading has never changed, since the plant may be outside the sensor's range.

    The step of the test grows at a steady pace, so that it has not gone much too far when the reading comes. From time
    to time it changes direction, if the input has as much room the other way. Once there is a reading, the test begins
    again from there: the wait for it says nothing of the plant's time scale.
    """
    if test.sought[0] != 0.0 and sensors.low[0] < sensors.high[0]:
        base[0] = min(max(base[0] + test.size[0], limits.low[0]), limits.high[0])
        restart(test, base, limits, 2 * PATIENCE)
    never_changed = sensors.low[0] == sensors.high[0] and abs(setpoint - sensors.value[0]) > 0.0
    if not never_changed or test.age[0] <= PATIENCE:
        return
    distance = test.largest[0] * min(test.age[0] / PATIENCE, FURTHEST_SEARCH)
    start = base[0] - test.sought[0]
    has_room_opposite = limits.low[0] <= start - math.copysign(distance, test.size[0]) <= limits.high[0]
    if has_room_opposite and test.age[0] % PATIENCE == 0:
        test.size[0] = -test.size[0]
    wanted = start + math.copysign(distance, test.size[0]) - test.size[0]
    base[0] = min(max(wanted, limits.low[0]), limits.high[0])
    test.sought[0] = base[0] - start


@inlined
def stay_in_range(test: Experiment, sensors: Sensors) -> None:
    """Reverse the first step if it takes the plant out of the sensor's range before any answer can be seen."""
    clipped = sensors.clipped[0] != 0
    if test.age[0] == 0:
        test.may_turn[0] = 0 if clipped else 1
    elif clipped and test.may_turn[0] != 0 and test.age[0] > 0 and test.input[0] == 0 and test.hold[0] == np.inf:
        test.size[0] = -test.size[0]
        test.may_turn[0] = 0
        test.age[0] = 1


@inlined
def _wanted_swing(test: Experiment) -> float:
    """In deviations of the noise. It grows if the test drags on."""
    return float(SWING * (1.0 + test.rules.swing_growth * max(test.round[0] - 3, 0)))


@inlined
def _end_round(test: Experiment, k: int) -> bool:
    """Size the next doublet for the swing that is wanted, and start it the other way.

    Returns whether every input has had its turn.
    """
    factor = min(max(_wanted_swing(test) / (test.swing[0] + 1e-9), 0.35), 1.4)
    if is_closed(test.holding):  # the loop bounds the swing, and a large one may be a load's doing
        factor = max(factor, 1.0)
    if not test.stride[0] and (factor < 1.0 or test.swing[0] < SWING / 2 or test.round[0] > 3):
        size = min(max(factor * abs(test.size[k]), FIRST_SIZE / 2 * test.largest[k]), test.largest[k])
        test.size[k] = math.copysign(size, test.size[k])
    test.size[k] = -test.size[k]
    test.hold[k] = np.ceil(LONGER * test.hold[k])
    test.input[0] = (k + 1) % test.size.size
    test.age[0] = 0
    complete = test.input[0] == 0
    if complete and test.swing[0] > ANSWER / 2:
        test.round[0] += 1
    return bool(complete)


@inlined
def _await_answer(test: Experiment, departure: float, setpoint: float, base: Floats) -> None:
    """Grow an input's first step until some output answers. It never rests, or a load could cancel it for long."""
    k = test.input[0]
    age = test.age[0]
    most = test.largest[k] * min(0.5 + 0.5 * age / PATIENCE, 1.0)
    test.size[k] = math.copysign(min(GROWTH * abs(test.size[k]), most), test.size[k])
    if age > 1 and departure > WEAKEST + (ANSWER - WEAKEST) / (1.0 + age / FADING):
        test.hold[k] = age
        error = setpoint - test.origin[0]
        moved = test.level[0] - test.origin[0]
        if error * moved > test.rules.far * moved * moved and not is_closed(test.holding):
            test.approaching[0] = 1
            test.stride[0] = test.size[k]
            base[k] += test.size[k]


@inlined
def _cut_short(test: Experiment, departure: float, setpoint: float, clean: bool) -> bool:
    """End the round if an output has gone too far, or an approach is half done. Returns whether it has ended.

    Behind a `clean` sensor, a departure of many deviations is still only the plant's first stirring.
    """
    k = test.input[0]
    error = setpoint - test.origin[0]
    moved = test.level[0] - test.origin[0]
    alarmed = departure > test.alarm[0] and not (clean and is_closed(test.holding))
    halfway = 2.0 * error * moved > error * error > 0.0
    approached = halfway and test.stride[0] != 0.0 and departure > ANSWER
    cut = approached or (alarmed and (halfway or not error * moved > 0.0))
    if cut:
        shortest = test.hold[k] / (LONGER if clean else LONGER * LONGER)
        test.hold[k] = max(float(test.age[0]), shortest) if shortest < np.inf else test.age[0]
        test.alarm[0] = ALARM_GROWTH * (test.alarm[0] if error * moved > moved * moved else departure)
    return bool(cut)


@inlined
def write_inputs(
    test: Experiment,
    probe: float,
    error: float,
    noise: float,
    base: Floats,
    limits: Actuators,
    inputs: Floats,
) -> None:
    """Add the test signal, and the holding loop's answer to the `error`, to the input whose turn it is."""
    k = test.input[0]
    loop = test.holding
    if is_closed(loop):
        swing = min(effect_of(loop, test.largest[k] / 2), _wanted_swing(test) * noise)
        probe = admit_probe(loop, probe, max(swing, test.rules.held_swing * noise))
        probe += correct(loop, error, test.largest[k], base, limits)
    for j in range(inputs.size):
        inputs[j] = min(max(base[j], limits.low[j]), limits.high[j])
    if test.round[0] > 0:  # a doublet needs room on both sides
        room = min(abs(probe), (limits.high[k] - limits.low[k]) / 2)
        inputs[k] = min(max(base[k], limits.low[k] + room), limits.high[k] - room)
    inputs[k] += probe


@inlined
def next_step(
    test: Experiment,
    sensors: Sensors,
    least_noise: Floats,
    setpoint: float,
    base: Floats,
    limits: Actuators,
    inputs: Floats,
) -> bool:
    """Write the inputs, and return whether a round has ended. With a `setpoint` that is not NaN, it may move `base`."""
    k = test.input[0]
    age = test.age[0]
    departure = _departure(test, sensors, least_noise)
    test.swing[0] = max(test.swing[0], departure) if age > 0 else 0.0
    if test.hold[k] == np.inf and age > 0:
        _await_answer(test, departure, setpoint, base)
    ended = age >= (1.0 if test.stride[0] else 2.0) * test.hold[k]
    if not ended and age > 1:
        ended = _cut_short(test, departure, setpoint, least_noise[0] > test.rules.clean_sensor * sensors.noise[0])
    probe = 0.0
    if age >= 0 and not ended and not test.stride[0]:
        probe = test.size[k] if age < test.hold[k] else -test.size[k]
    noise = max(sensors.noise[0], least_noise[0])
    write_inputs(test, probe, setpoint - sensors.value[0], noise, base, limits, inputs)
    test.age[0] += 1
    return ended and _end_round(test, k)
