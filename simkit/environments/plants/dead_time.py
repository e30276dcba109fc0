"""Dead time, which on a continuous plant is exact: an input then acts for parts of two ticks."""

import math
from collections.abc import Mapping
from typing import Annotated

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.times import seconds
from simkit.environments.plants.schedule import Schedule, as_varying, extremes, written_varying
from simkit.interfaces.environment import Timing
from simkit.methods.linear import sampled

_WHEN_KEYS = ("at", "between", "every", "period")  # of a schedule; they are not values of the dead time
TICK_DECIMALS = 9  # to which a dead time in ticks is rounded, so that 0.3 s is three ticks of 0.1 s


def _in_seconds(given: object) -> object:
    """A schedule as written, with each value such as `2min` turned into seconds."""
    if isinstance(given, Mapping):
        return {key: value if key in _WHEN_KEYS else _in_seconds(value) for key, value in given.items()}
    if isinstance(given, list):
        return [_in_seconds(entry) for entry in given]
    if isinstance(given, str) and "tick" not in given:
        return seconds(given, 1.0)
    return given


def _dead_time(given: object) -> float | str | Schedule:
    if isinstance(given, Mapping | Schedule):
        return as_varying(_in_seconds(given))
    number = seconds(given, 1.0)
    return given if isinstance(given, str) else number


DeadTime = Annotated[
    float | str | Schedule,
    PlainValidator(_dead_time, json_schema_input_type=float | str | Schedule),
    PlainSerializer(written_varying),
]


def resolved(dead_time: float | str | Schedule, dt: float) -> float | Schedule:
    """The dead time in seconds, now that the length of a tick is known."""
    return dead_time if isinstance(dead_time, Schedule) else seconds(dead_time, dt)


def in_ticks(dead_time: Floats | float, dt: float, continuous: bool) -> Floats:
    """Dead times in ticks. Those of a discrete plant are rounded up."""
    count = np.round(np.maximum(dead_time, 0.0) / dt, TICK_DECIMALS)
    return count if continuous else np.ceil(count)


def lags_of(dead_time: float | Schedule, timing: Timing, continuous: bool) -> range:
    """The lags of an input that can act on the plant."""
    low, high = in_ticks(np.array(extremes(dead_time, timing)), timing.dt, continuous)
    if high > limits.DELAY:
        raise InputError(
            f"can reach {high:,.0f} ticks, and the limit is {limits.DELAY}; use a longer `dt`.", "dead_time"
        )
    return range(math.floor(low), math.ceil(high) + 1)


def tap_weights(
    B: Floats,
    D: Floats,
    rates: tuple[Floats, Floats] | None,
    delay: Floats,
    lags: range,
    dt: float,
) -> tuple[Floats, Floats]:
    """One input's column of B and of D, spread over its lags.

    `delay` is in ticks: a number, or one for each tick. `rates` is A and that column of B in continuous time.
    """
    delay = np.clip(delay, lags[0], lags[-1])[..., None, None]
    whole_ticks = np.floor(delay)
    newer_effect = B
    if len(lags) > 1 and rates is not None:  # the newer value acts for what is left of the tick
        continuous_A, continuous_B = rates
        duration = (1 - (delay - whole_ticks)) * dt
        no_noise = np.zeros(continuous_A.shape[-2:])
        _, newer_effect, _ = sampled(continuous_A * duration, continuous_B * duration, no_noise, 1.0)
    newer_taps = np.where(whole_ticks == lags, newer_effect, 0.0)
    older_taps = np.where(whole_ticks + 1 == lags, B - newer_effect, 0.0)
    return newer_taps + older_taps, np.where(np.ceil(delay) == lags, D, 0.0)
