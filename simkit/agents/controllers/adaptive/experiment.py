"""The test: doublets of each input in turn, which grow longer until the plant is known.

A doublet is a step one way and then as long a step the other way. It needs no sign, and it leaves an integrator where
it was. The first lasts until some output has clearly answered, which gives the time scale. Far from the set point, a
round is one step towards it instead.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, Setting, cell, counter
from simkit.compiling.kernels import inlined
from simkit.interfaces.context import Actuators
from simkit.signals.sensors import Sensors

REST = 8  # ticks before the first step, to measure the noise
FIRST_SIZE, GROWTH = 0.1, 1.2  # of the largest probe, and its factor in each tick until there is an answer
ANSWER, WEAKEST = 8.0, 2.0  # deviations of the noise that count for an answer: at first, and in the end
FADING = 50.0  # ticks until it is half way between those, since a longer mean has less noise
PATIENCE = 200  # ticks without an answer, before the first step grows beyond half the largest probe
ALARM, ALARM_GROWTH = 35.0, 1.3  # deviations, and the factor by which it rises each time
QUICK_CUT, CLEAN = 2 * REST, 2.0  # ticks; and the least noise that a model is given, over a clean sensor's own
SWING = 25.0  # deviations, by which a doublet aims to move an output
LONGER = 1.5  # from each round to the next
SMOOTHING = 12.0  # the outputs are smoothed over the step's age divided by this
MOST_DOUBLINGS = 4  # of the largest probe, in search of a reading; by default that is more than the range
FAR = 4.0  # times the first answer: an error beyond this calls for an approach


class Experiment(NamedTuple):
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
    input: Ints
    round: Ints  # how many have had an answer
    age: Ints  # ticks since this round began


def new_experiment(largest: Floats, outputs: int) -> Experiment:
    levels = np.zeros(outputs)
    return Experiment(
        largest,
        largest,
        largest,
        levels,
        levels,
        cell(),
        cell(),
        cell(),
        cell(),
        cell(),
        counter(),
        counter(),
        counter(),
    )


@inlined
def restart(test: Experiment, base: Floats, limits: Actuators, pause: int) -> None:
    """Each input first steps away from its nearer limit."""
    test.input[0], test.round[0], test.age[0], test.stride[0], test.alarm[0] = 0, 0, -REST - pause, 0.0, ALARM
    test.compared[0] = 0.0
    test.sought[0] = 0.0
    for k in range(base.size):
        upward = not limits.high[k] - base[k] < min(base[k] - limits.low[k], test.largest[k])
        test.size[k], test.hold[k] = FIRST_SIZE * test.largest[k] * (1.0 if upward else -1.0), np.inf


@inlined
def _departure(test: Experiment, sensors: Sensors, least_noise: Floats) -> float:
    """The largest of any output from where the round began, in deviations of its noise or of `least_noise`."""
    age, departure = test.age[0], 0.0
    for i in range(test.level.size):
        if not np.isnan(sensors.value[i]):
            count = sensors.gate.believed[i] + 1.0
            share = 1.0 / (1.0 + age / SMOOTHING) if age > 0 else 1.0 / min(max(age + REST, 1), count, REST / 2)
            test.level[i] += (sensors.value[i] - test.level[i]) * share
            test.origin[i] = test.origin[i] if age > 0 and count > 1.0 else test.level[i]
            departure = max(departure, abs(test.level[i] - test.origin[i]) / max(sensors.noise[i], least_noise[i]))
    return departure


@inlined
def seek_range(test: Experiment, sensors: Sensors, setpoint: float, base: Floats, limits: Actuators) -> None:
    """Move `base` ever further while the reading has never changed, since the plant may be outside the sensor's range.

    The step of the test doubles each time. It also changes direction if the input has as much room the other way.
    Once there is a reading, the test begins again from there: the wait for it says nothing of the plant's time scale.
    """
    if test.sought[0] != 0.0 and sensors.low[0] < sensors.high[0]:
        base[0] = min(max(base[0] + test.size[0], limits.low[0]), limits.high[0])
        restart(test, base, limits, 2 * PATIENCE)
    waits = test.age[0] // PATIENCE
    never_changed = sensors.low[0] == sensors.high[0] and abs(setpoint - sensors.value[0]) > 0.0
    if not never_changed or waits < 2 or test.age[0] % PATIENCE != 0:
        return
    distance = test.largest[0] * 2.0 ** min(waits - 1, MOST_DOUBLINGS)
    start = base[0] - test.sought[0]
    if limits.low[0] <= start - math.copysign(distance, test.size[0]) <= limits.high[0]:
        test.size[0] = -test.size[0]
    wanted = start + math.copysign(distance, test.size[0]) - test.size[0]
    base[0] = min(max(wanted, limits.low[0]), limits.high[0])
    test.sought[0] = base[0] - start


@inlined
def _end_round(test: Experiment, k: int) -> bool:
    """The next doublet is sized for the swing that is wanted, and starts the other way."""
    wanted = min(max(SWING * (1.0 + 0.3 * max(test.round[0] - 3, 0)) / (test.swing[0] + 1e-9), 0.35), 1.4)
    if not test.stride[0] and (wanted < 1.0 or test.swing[0] < SWING / 2 or test.round[0] > 3):
        size = min(max(wanted * abs(test.size[k]), FIRST_SIZE / 2 * test.largest[k]), test.largest[k])
        test.size[k] = math.copysign(size, test.size[k])
    test.size[k], test.hold[k] = -test.size[k], np.ceil(LONGER * test.hold[k])
    test.input[0], test.age[0] = (k + 1) % test.size.size, 0
    test.round[0] += test.input[0] == 0 and test.swing[0] > ANSWER / 2
    return bool(test.input[0] == 0)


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
    k, age, departure = test.input[0], test.age[0], _departure(test, sensors, least_noise)
    error, moved = setpoint - test.origin[0], test.level[0] - test.origin[0]
    test.swing[0] = max(test.swing[0], departure) if age > 0 else 0.0
    if test.hold[k] == np.inf and age > 0:
        most = test.largest[k] * (0.5 if age < PATIENCE else 1.0)
        test.size[k] = math.copysign(min(GROWTH * abs(test.size[k]), most), test.size[k])
        answered = age > 1 and departure > WEAKEST + (ANSWER - WEAKEST) / (1.0 + age / FADING)
        if answered and error * moved > FAR * moved * moved:
            test.stride[0] = test.size[k]
            base[k] += test.size[k]
        test.hold[k] = age if answered else np.inf
    ended = age >= (1.0 if test.stride[0] else 2.0) * test.hold[k]
    alarmed, halfway = departure > test.alarm[0], 2.0 * error * moved > error * error > 0.0
    if (
        not ended
        and age > 1
        and (
            (halfway and (alarmed or (test.stride[0] != 0.0 and departure > ANSWER)))
            or (alarmed and not error * moved > 0.0)
        )
    ):
        # Cuts come again and again under a load, and longer steps would give it time to carry the output off. But a
        # quick cut, or one behind a clean sensor, is the test's own doing.
        loaded = test.alarm[0] > ALARM and age >= QUICK_CUT and least_noise[0] <= CLEAN * sensors.noise[0]
        ended, test.hold[k] = True, age if loaded or test.hold[k] == np.inf else max(float(age), test.hold[k] / LONGER)
        test.alarm[0] = ALARM_GROWTH * (test.alarm[0] if error * moved > moved * moved else departure)
    probe = 0.0 if age < 0 or ended or test.stride[0] else test.size[k] if age < test.hold[k] else -test.size[k]
    for j in range(inputs.size):
        room = min(abs(probe), (limits.high[j] - limits.low[j]) / 2) * (j == k and test.round[0] > 0)
        inputs[j] = min(max(base[j], limits.low[j] + room), limits.high[j] - room) + probe * (j == k)
    test.age[0] += 1
    return ended and _end_round(test, k)
