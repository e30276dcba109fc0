"""The checks that every controller should pass: its modes, and its answer to a failed sensor. The plant is a heater."""

import collections
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from simkit.compiling.fields import Floats

# A heater with a gain of 1.
ROOM = 20.0  # its output with no input
RESTING = 75.0  # the output at which it starts
LAG = 30.0  # ticks
DEAD_TIME = 4  # ticks
NOISE = 0.02  # the standard deviation of its readings
HEATER = {
    "type": "transfer_function",
    "denominator": [LAG, 1],
    "dead_time": DEAD_TIME,
    "load": ROOM,
    "measurement_sd": NOISE,
    "process_sd": NOISE / 10,
    "limits": {"low": 0, "high": 100},
    "initial_output": RESTING,
}
BUMP = 2.0  # of the input, whose range is 100
SETTLING = 600  # ticks


class Heater:
    """A controller at work on it, after a test and a step of the set point. `controller` has the methods of ours."""

    def __init__(self, controller: Any) -> None:
        self.controller = controller
        self.output = RESTING
        self.random = np.random.default_rng(0)
        self.pipe = collections.deque([RESTING - ROOM] * DEAD_TIME)
        controller.applied(RESTING - ROOM)
        for setpoint in (RESTING, RESTING + 5, RESTING):
            self.run(SETTLING, setpoint)

    def run(self, ticks: int, setpoint: float, reading: float | None = None, applied: float | None = None) -> Floats:
        """The outputs and the commands. A `reading` replaces the sensor's, and what is `applied` the command."""
        rows = []
        for _ in range(ticks):
            read = self.output + NOISE * self.random.normal() if reading is None else reading
            command = self.controller.act({"y": read}, setpoint)
            if applied is not None:
                self.controller.applied(applied)
            self.pipe.append(command if applied is None else applied)
            self.output -= math.expm1(-1 / LAG) * (ROOM + self.pipe.popleft() - self.output)
            rows.append((self.output, command))
        return np.transpose(rows)


def require(passed: object, complaint: str) -> None:
    if not passed:
        raise AssertionError(complaint)


def _takes_back(heater: Heater, held: float) -> None:
    require(abs(heater.run(1, heater.output)[1, 0] - held) < BUMP, "it bumped the input when it took over")
    require(abs(heater.run(SETTLING, RESTING)[0, -1] - RESTING) < 0.5, "it did not go back to the set point")


def manual_and_back(heater: Heater) -> None:
    last = heater.pipe[-1]
    heater.controller.manual()
    require((heater.run(5, 0.0)[1] == last).all(), "manual did not hold the input")
    heater.controller.manual(70.0)
    require((heater.run(300, RESTING)[1] == 70).all() and heater.controller.mode == "manual", "manual was not obeyed")
    heater.controller.automatic()
    _takes_back(heater, 70.0)


def tracking(heater: Heater) -> None:
    for _ in range(300):
        heater.controller.track(40.0)
        require(heater.run(1, RESTING)[1, 0] == 40 and heater.controller.mode == "tracking", "it did not track")
    _takes_back(heater, 40.0)


def overridden(heater: Heater) -> None:
    heater.run(300, RESTING, applied=70.0)
    _takes_back(heater, 70.0)


def _goes_safe(heater: Heater, frozen: bool) -> None:
    heater.run(3, RESTING + 10)
    heater.run(1, RESTING + 10, reading=(last := heater.output + NOISE))
    outputs, inputs = heater.run(300, RESTING + 10, reading=last if frozen else math.nan)
    require(heater.controller.mode == "safe" and abs(inputs[-1] - (RESTING - ROOM)) < BUMP, "it did not go safe")
    require(outputs.max() < RESTING + 35, "it overheated the plant before it went safe")
    require(abs(heater.run(SETTLING, RESTING + 10)[0, -1] - RESTING - 10) < 0.5, "it did not resume with the sensor")


def dead_sensor(heater: Heater) -> None:
    _goes_safe(heater, frozen=False)


def frozen_sensor(heater: Heater) -> None:
    _goes_safe(heater, frozen=True)


def wild_reading(heater: Heater) -> None:
    heater.run(1, RESTING, reading=65535.0)
    require(np.abs(heater.run(100, RESTING)[0] - RESTING).max() < 0.2, "one wild reading upset the loop")


def real_jump(heater: Heater) -> None:
    heater.output -= 10
    require(heater.run(4, RESTING)[1].max() > RESTING - ROOM + BUMP, "it did not answer a real jump promptly")


CONTROLLER_CHECKS: list[Callable[[Heater], None]] = [
    manual_and_back,
    tracking,
    overridden,
    dead_sensor,
    frozen_sensor,
    wild_reading,
    real_jump,
]
