"""Random loops with awkward but healthy sensors, and with sensors that fail."""

import collections
import math
from typing import NamedTuple

import numpy as np

import simkit

HEALTHY = ("load past the range", "cold start", "quantised", "noiseless")
FAULTY = ("frozen", "frozen, noiseless", "fails low", "drifts low", "dead from the start")
CONTROLLERS = ("pid", "pid without a model", "lqg", "predictive on kalman", "predictive", "adaptive_pid", "python")
SELF_TUNERS = ("predictive", "adaptive_pid")
RESTING_INPUT = 40.0  # of 0 to 100


class Heater(NamedTuple):
    """A first-order plant with dead time. Its times are in ticks."""

    gain: float
    time_constant: float
    dead_time: int

    @property
    def time_scale(self):
        return round(self.time_constant + 2 * self.dead_time) + 5

    def settings(self, noise, initial_input):
        return {
            "type": "transfer_function",
            "numerator": [self.gain],
            "denominator": [self.time_constant, 1],
            "dead_time": self.dead_time,
            "measurement_sd": noise,
            "limits": {"low": 0, "high": 100},
            "initial_input": initial_input,
        }

    def simc(self):
        """The gain and the integral time of Skogestad's PI."""
        closed_loop_time = max(self.dead_time + 1, self.time_constant / 10) + self.dead_time
        return self.time_constant / (self.gain * closed_loop_time), min(self.time_constant, 4 * closed_loop_time)


class PlainPi:
    """A controller in Python."""

    def __init__(self, gain, integral_time, start):
        self.gain = gain
        self.integral_time = integral_time
        self.integral = start
        self.error = 0.0

    def act(self, values, setpoint):
        if not math.isnan(values["y"]):
            self.error = setpoint - values["y"]
            self.integral = min(max(self.integral + self.gain * self.error / self.integral_time, 0), 100)
        return self.integral + self.gain * self.error


def draw(seed):
    random = np.random.default_rng([33, seed])
    gain, time_constant, dead_time = np.exp(random.uniform(np.log([0.1, 2, 1]), np.log([10, 300, 200])))
    return Heater(float(gain), float(time_constant), 200 if seed % 5 == 0 else round(dead_time))


def make_controller(kind, heater, noise, initial_input):
    gain, integral_time = heater.simc()
    limits = {"low": 0, "high": 100}
    plant = heater.settings(noise, initial_input)
    if kind == "pid without a model":
        return simkit.make_agent({"type": "pid", "gain": gain, "integral_time": integral_time}, limits=limits)
    if kind == "python":
        return simkit.make_agent(PlainPi(gain, integral_time, initial_input), limits=limits)
    if kind in SELF_TUNERS:
        return simkit.make_agent(kind, limits=limits)
    if kind == "predictive on kalman":
        return simkit.make_agent({"type": "predictive", "estimator": "kalman"}, plant=plant)
    return simkit.make_agent(kind, plant=plant)


class Outcome(NamedTuple):
    safe_after: float  # time scales from the event to safe mode, or NaN
    peak: float  # of the output after the event, as a share of what full power gives
    final_error: float  # in the same units


def trial(seed, case, kind, wrap=lambda controller: controller):
    """Run a loop until it has settled, and then through the event that the case names."""
    heater = draw(seed)
    random = np.random.default_rng([34, seed])
    full_scale = 100 * heater.gain
    noise = 0.0 if "noiseless" in case or case == "quantised" else 0.001 * full_scale
    cold = case in ("cold start", "dead from the start")
    initial_input = 0.0 if cold else RESTING_INPUT
    controller = wrap(make_controller(kind, heater, noise, initial_input))
    controller.applied(initial_input)

    scale = heater.time_scale
    event = 0 if cold else (40 if kind in SELF_TUNERS else 5) * scale
    duration = 60 * scale + 2500 if kind in SELF_TUNERS and cold else 25 * scale
    low, high = random.uniform([0.15, 0.43], [0.3, 0.5]) * full_scale
    load = random.uniform(15, 30)
    quantum = random.uniform(0.002, 0.02) * full_scale
    stepped_setpoint = random.uniform(0.5, 0.9) * full_scale
    pipe = collections.deque([initial_input] * heater.dead_time)
    share = -math.expm1(-1 / heater.time_constant)
    output = heater.gain * initial_input
    reading = output
    peak = 0.0
    for tick in range(event + duration):
        since = tick - event
        setpoint = RESTING_INPUT * heater.gain
        if since >= 0 and case in ("quantised", "noiseless", "frozen", "frozen, noiseless"):
            setpoint = stepped_setpoint
        elif case == "frozen, noiseless" and tick < event / 2:  # a reading that has never moved may be a cold start
            setpoint = RESTING_INPUT * heater.gain * (1.1 if tick < event / 4 else 0.9)
        measured = output + noise * random.standard_normal()
        if case == "load past the range":
            reading = min(measured, high)
        elif case == "cold start":
            reading = max(measured, low)
        elif case == "quantised":
            reading = quantum * round(measured / quantum)
        elif since >= 0 and case in ("fails low", "dead from the start"):
            reading = 0.0
        elif since >= 0 and case == "drifts low":
            reading = max(measured - 0.02 * since * full_scale, 0.0)
        elif since <= 0 or not case.startswith("frozen"):
            reading = measured
        pipe.append(controller.act({"y": reading}, setpoint))
        if controller.mode == "safe":
            return Outcome(since / scale, peak, np.nan)
        disturbance = load if since >= 0 and case == "load past the range" else 0.0
        output += share * (heater.gain * (pipe.popleft() + disturbance) - output)
        if since >= 0:
            peak = max(peak, output / full_scale)
    return Outcome(np.nan, peak, abs(output - setpoint) / full_scale)


def table(seeds=range(20)):
    for case in HEALTHY + FAULTY:
        kinds = CONTROLLERS if case in HEALTHY else CONTROLLERS[:-1]  # one in Python judges its own readings
        outcomes = [trial(seed, case, kind) for kind in kinds for seed in seeds]
        safe_after, _, final_error = np.transpose(outcomes)
        went_safe = ~np.isnan(safe_after)
        yield (
            case,
            f"{went_safe.sum()} of {went_safe.size}",
            f"{np.median(safe_after[went_safe]):.1f}" if went_safe.any() else "",
            str((final_error < 0.03).sum()) if case in HEALTHY else "",
        )
