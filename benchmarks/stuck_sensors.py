"""How far a plant strays when its sensor sticks at a random moment, and what that caution costs a clipped sensor."""

import collections
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sensor_faults import RESTING_INPUT, draw, make_controller

FAILURES = (
    "freezes at rest",
    "freezes in a dip",
    "freezes in a rise",
    "freezes in a step",
    "sticks just under",
    "sticks just over",
    "jumps down",
    "jumps up",
    "fails to an end",
)
LOAD_SHAPES = ("step", "lagged", "ramp")
CONTROLLERS = ("pid", "pid without a model")
NOISE = 0.1  # Outputs are in percent of what full power gives, as inputs and loads are.


class Scene(NamedTuple):
    """Functions of the ticks since the event."""

    read: Callable  # also of the measured output, and of the last reading
    load: Callable = lambda since: 0.0
    setpoint: Callable = lambda since: RESTING_INPUT


class Outcome(NamedTuple):
    safe_after: float  # time scales from the event to safe mode, or NaN
    above: float  # how far the output went above every set point
    below: float


def play(seed, scene, kind, wrap=lambda controller: controller):
    """Run a loop through the scene, and on in safe mode until the last input has had its effect."""
    heater = draw(seed)
    random = np.random.default_rng([35, seed])
    controller = wrap(make_controller(kind, heater, NOISE * heater.gain, RESTING_INPUT))
    controller.applied(RESTING_INPUT)
    scale = heater.time_scale
    pipe = collections.deque([RESTING_INPUT] * heater.dead_time)
    share = -math.expm1(-1 / heater.time_constant)
    output = RESTING_INPUT
    reading = output
    outputs = []
    safe_at = np.nan
    for since in range(-(40 if kind in ("predictive", "adaptive_pid") else 5) * scale, 30 * scale):
        measured = output + NOISE * random.standard_normal()
        reading = scene.read(since, measured, reading) if since >= 0 else measured
        pipe.append(controller.act({"y": heater.gain * reading}, heater.gain * scene.setpoint(since)))
        output += share * (pipe.popleft() + (scene.load(since) if since >= 0 else 0.0) - output)
        if since >= 0:
            outputs.append(output)
        if controller.mode == "safe" and np.isnan(safe_at):
            safe_at = since
        if since > safe_at + 2 * scale:
            break
    setpoints = (scene.setpoint(-1), scene.setpoint(0))
    return Outcome(safe_at / scale, max(outputs) - max(setpoints), min(setpoints) - min(outputs))


def failure(seed, case):
    """A sensor that freezes within two time scales of the event, or that takes a wrong value at once."""
    random = np.random.default_rng([36, seed])
    freezes_at = 1 + draw(seed).time_scale * random.uniform(0, math.sqrt(2)) ** 2
    load = random.uniform(2, 15)
    step = random.choice([-1, 1]) * random.uniform(5, 25)
    near = random.uniform(0.2, 1)
    far = random.uniform(2, 20)

    def frozen(since, measured, last):
        return measured if since < freezes_at else last

    def stuck_at(value):
        return Scene(lambda since, measured, last: value)

    return {
        "freezes at rest": Scene(frozen),
        "freezes in a dip": Scene(frozen, load=lambda since: -load),
        "freezes in a rise": Scene(frozen, load=lambda since: load),
        "freezes in a step": Scene(frozen, setpoint=lambda since: RESTING_INPUT + (step if since >= 0 else 0.0)),
        "sticks just under": stuck_at(RESTING_INPUT - near),
        "sticks just over": stuck_at(RESTING_INPUT + near),
        "jumps down": stuck_at(RESTING_INPUT - far),
        "jumps up": stuck_at(RESTING_INPUT + far),
        "fails to an end": stuck_at(100.0 if step > 0 else 0.0),
    }[case]


def clipping(seed, shape, direction):
    """A healthy sensor whose range ends 3 to 10 from the set point, and a load of 15 to 30 in that direction."""
    random = np.random.default_rng([37, seed])
    headroom = random.uniform(3, 10)
    size = direction * random.uniform(15, 30)
    onset = draw(seed).time_constant * random.uniform(0.5, 2)
    loads = {
        "step": lambda since: size,
        "lagged": lambda since: -size * math.expm1(-since / onset),
        "ramp": lambda since: size * min(since / (2 * onset), 1.0),
    }

    def clipped(since, measured, last):
        return min(measured, RESTING_INPUT + headroom) if direction > 0 else max(measured, RESTING_INPUT - headroom)

    return Scene(clipped, load=loads[shape])


def _spread(values):
    return " / ".join(f"{value:.0f}" for value in np.percentile(np.maximum(values, 0.0), [50, 90, 100]))


def table(seeds=range(40), kinds=CONTROLLERS):
    for case in FAILURES:
        for kind in kinds:
            safe_after, above, below = np.transpose([play(seed, failure(seed, case), kind) for seed in seeds])
            yield case, kind, f"{np.isfinite(safe_after).sum()} of {len(seeds)}", _spread(above), _spread(below)
    for direction, end in ((1, "top"), (-1, "bottom")):
        for kind in kinds:
            outcomes = [play(seed, clipping(seed, shape, direction), kind) for shape in LOAD_SHAPES for seed in seeds]
            safe_after, above, below = np.transpose(outcomes)
            went_safe = f"{np.isfinite(safe_after).sum()} of {len(outcomes)}"
            yield f"healthy, clipped at the {end}", kind, went_safe, _spread(above), _spread(below)
