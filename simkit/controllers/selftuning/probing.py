"""The test: doublets of each input in turn, which grow longer until the plant is known.

A doublet is a step one way and then as long a step the other way. It needs no sign, and it leaves an integrator where
it was. The first lasts until some output has clearly answered, which gives the time scale.
"""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, Setting, cell, counter
from simkit.compiling.kernels import inlined
from simkit.controllers.watchdog import Sensors

REST = 8  # ticks, to measure the noise
ANSWER = 8.0  # deviations of the noise
SWING = 30.0  # deviations, that a doublet aims to move an output by
LONGER = 1.5  # each round


class Probe(NamedTuple):
    largest: Setting[Floats]  # (inputs,)
    size: Floats  # (inputs,)
    hold: Floats  # (inputs,): ticks in each half
    base: Floats  # (inputs,)
    added: Floats  # (inputs,): at the last tick
    origin: Floats  # (outputs,): where this doublet found them
    level: Floats  # (outputs,): smoothed
    swing: Floats  # (1,): their largest departure in this doublet, in deviations
    earlier: Floats  # (1,): their departure at half this age
    input: Ints
    round: Ints
    age: Ints  # ticks since this doublet began


def new_probe(largest: Floats, outputs: int) -> Probe:
    zeros, levels = 0 * largest, np.zeros(outputs)
    return Probe(
        largest, zeros, zeros, zeros, zeros, levels, levels, cell(), cell(), counter(), counter(), counter(-REST)
    )


@inlined
def restart(probe: Probe, base: Floats) -> None:
    probe.input[0], probe.round[0], probe.age[0] = 0, 0, -REST
    for k in range(base.size):
        probe.base[k], probe.size[k], probe.hold[k], probe.added[k] = base[k], 0.1 * probe.largest[k], np.inf, 0.0


@inlined
def _follow(probe: Probe, sensors: Sensors) -> float:
    """The largest departure of an output, in deviations."""
    age, departure = probe.age[0], 0.0
    for i in range(probe.level.size):
        if not np.isnan(sensors.value[i]):
            share = 1.0 / (1.0 + age / 12) if age > 0 else 1.0 / min(max(age + REST, 1), sensors.seen[i], 4.0)
            probe.level[i] += (sensors.value[i] - probe.level[i]) * share
            probe.origin[i] = probe.origin[i] if age > 0 and sensors.seen[i] > 1 else probe.level[i]
            departure = max(departure, abs(probe.level[i] - probe.origin[i]) / sensors.noise[i])
    return departure


@inlined
def next_step(probe: Probe, sensors: Sensors) -> bool:
    """Set `added`. Returns whether a round has just ended."""
    k, age, departure = probe.input[0] % probe.size.size, probe.age[0], _follow(probe, sensors)
    probe.swing[0] = max(probe.swing[0], departure) if age > 0 else 0.0
    if probe.hold[k] == np.inf and age > 0:
        probe.size[k] = min(1.2 * probe.size[k], probe.largest[k] * (0.5 if age < 600 else 1.0))
        settled = False
        if age >= 16 and age & (age - 1) == 0:  # a weak answer counts once it has stopped growing
            settled, probe.earlier[0] = age > 16 and 2.5 < departure < 1.2 * probe.earlier[0], departure
        if (age > 1 and departure > ANSWER / (1.0 + age / 1000)) or settled or age > 2000:
            probe.hold[k] = age
    ended = age >= 2 * probe.hold[k]
    sign = 1.0 if (age < probe.hold[k]) == (probe.round[0] % 2 == 0) else -1.0
    probe.added[k], probe.age[0] = 0.0 if age < 0 or ended else sign * probe.size[k], 0 if ended else age + 1
    if not ended:
        return False
    probe.hold[k] = np.ceil(LONGER * probe.hold[k])
    wanted = min(max(SWING * (1.0 + 0.3 * max(probe.round[0] - 3, 0)) / (probe.swing[0] + 1e-9), 0.35), 1.4)
    if wanted < 1.0 or probe.swing[0] < SWING / 2 or probe.round[0] > 3:
        probe.size[k] = min(max(wanted * probe.size[k], 0.05 * probe.largest[k]), probe.largest[k])
    probe.input[0] = (k + 1) % probe.size.size
    probe.round[0] += probe.input[0] == 0
    return bool(probe.input[0] == 0)
