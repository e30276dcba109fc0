"""Refusing a motorway that cannot be, or that the model cannot step."""

import decimal

from simkit.core.config.errors import InputError
from simkit.core.config.times import HOUR, seconds
from simkit.environments.motorway.settings import Motorway
from simkit.environments.motorway.stability import is_stable, longest_stable_tick
from simkit.environments.plants.schedule import Schedule, extremes
from simkit.interfaces.environment import Timing


def check_motorway(road: Motorway, timing: Timing) -> None:
    if road.disturbances:
        raise InputError("are the demands on a motorway; give `demand`, and each ramp's.", "disturbances")
    _check_segments(road)
    _check_ranges(road, timing)
    _check_stability(road, timing)


def _check_segments(road: Motorway) -> None:
    cure = f"the segments are numbered from 1 to {road.segments}."
    for name, ramp in road.on_ramps.items():
        if ramp.segment > road.segments:
            raise InputError(f"is {ramp.segment}; {cure}", "ramps", name, "segment")
    for key in ("off_ramps", "speed_limits", "incidents"):
        for segment in getattr(road, key):
            if not 1 <= segment <= road.segments:
                raise InputError(f"has the segment {segment}; {cure}", key)


def _check_ranges(road: Motorway, timing: Timing) -> None:
    def check(value: float | Schedule, least: float, greatest: float, allowed: str, *key: str) -> None:
        if isinstance(value, Schedule) and value.modes:
            raise InputError("cannot have `modes` on a motorway; use `jumps`.", *key)
        low, high = extremes(value, timing)
        if low < least or high > greatest:
            raise InputError(f"can reach {low if low < least else high:.4g}; it must be {allowed}.", *key)

    check(road.free_speed, 1.0, float("inf"), "at least 1 km/h", "free_speed")
    check(road.critical_density, 1.0, 0.99 * road.jam_density, "from 1 to below `jam_density`", "critical_density")
    check(road.a, 0.1, 10.0, "from 0.1 to 10", "a")
    for segment, limit in road.speed_limits.items():
        check(limit, 1.0, float("inf"), "at least 1 km/h; give it a `start`", "speed_limits", str(segment))
    for key in ("off_ramps", "incidents"):
        for segment, share in getattr(road, key).items():
            check(share, 0.0, 1.0, "a share, from 0 to 1", key, str(segment))
    demands = {("demand",): road.demand} | {
        ("ramps", name, "demand"): ramp.demand for name, ramp in road.on_ramps.items()
    }
    for place, demand in demands.items():
        # A random demand may dip below zero, where nobody comes.
        is_random = isinstance(demand, Schedule) and (demand.walk_sd or any(jump.sd for jump in demand.jumps))
        check(demand, float("-inf") if is_random else 0.0, float("inf"), "0 or more", *place)
    if max(road.initial_density or [0.0]) > road.jam_density:
        raise InputError("is above `jam_density`; lower it.", "initial_density")


def _check_stability(road: Motorway, timing: Timing) -> None:
    """The Courant-Friedrichs-Lewy condition, that of Euler's step on the relaxation, and von Neumann's."""
    _, fastest = extremes(road.free_speed, timing)
    crossing_time = HOUR * road.length / fastest
    relaxation_time = seconds(road.tau, timing.dt)
    if timing.dt <= min(crossing_time, relaxation_time) and is_stable(road, timing, timing.dt):
        return
    longest = _rounded_down(min(longest_stable_tick(road, timing), crossing_time, relaxation_time))
    cure = f"shorten `dt` to {longest:g} s or less"
    if relaxation_time < timing.dt <= crossing_time:
        raise InputError(f"is under a tick of {timing.dt:g} s, which makes the model unstable; {cure}.", "tau")
    problem = f"takes {crossing_time:.3g} s at {fastest:.4g} km/h, and a tick of {timing.dt:g} s is too long for that"
    raise InputError(f"{problem}, which makes the model unstable; {cure}, or lengthen the segments.", "length")


def _rounded_down(value: float) -> float:
    """To two significant digits."""
    return float(decimal.Context(prec=2, rounding=decimal.ROUND_DOWN).create_decimal(value))
