"""Dead time, which on a continuous plant is exact: an input then acts for parts of two ticks."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.times import seconds
from simkit.environments.plants.schedule import Schedule, as_varying, extremes, written_varying
from simkit.interfaces.environment import Timing
from simkit.methods.linear import sampled


def _in_seconds(given: Any) -> Any:
    if isinstance(given, Mapping):
        return {
            key: own if key in ("at", "between", "every", "period") else _in_seconds(own) for key, own in given.items()
        }
    if isinstance(given, list):
        return [_in_seconds(own) for own in given]
    return seconds(given, 1.0) if isinstance(given, str) and "tick" not in given else given


def _dead_time(given: Any) -> Any:
    if isinstance(given, Mapping | Schedule):
        return as_varying(_in_seconds(given))
    number = seconds(given, 1.0)
    return given if isinstance(given, str) else number


DeadTime = Annotated[
    Any, PlainValidator(_dead_time, json_schema_input_type=float | str | Schedule), PlainSerializer(written_varying)
]


def resolved(dead_time: Any, dt: float) -> float | Schedule:
    return dead_time if isinstance(dead_time, Schedule) else seconds(dead_time, dt)


def in_ticks(dead_time: Any, dt: float, continuous: bool) -> Any:
    """A discrete plant's is rounded up."""
    count = np.round(np.maximum(dead_time, 0.0) / dt, 9)
    return count if continuous else np.ceil(count)


def lags_of(dead_time: float | Schedule, timing: Timing, continuous: bool) -> range:
    """The lags of an input that can act on the plant."""
    low, high = in_ticks(np.array(extremes(dead_time, timing)), timing.dt, continuous)
    if high > limits.DELAY:
        raise InputError(
            f"can reach {high:,.0f} ticks, and the limit is {limits.DELAY}; use a longer `dt`.", "dead_time"
        )
    return range(math.floor(low), math.ceil(high) + 1)


def tap_weights(B: Floats, D: Floats, rates: Any, delay: Any, lags: range, dt: float) -> tuple[Floats, Floats]:
    """One input's column of B and of D, spread over its lags.

    `delay` is in ticks: a number, or one for each tick. `rates` is A and that column of B in continuous time.
    """
    delay = np.clip(delay, lags[0], lags[-1])[..., None, None]
    whole, recent = np.floor(delay), B
    if len(lags) > 1 and rates is not None:  # the newer value acts for what is left of the tick
        left = (1 - (delay - whole)) * dt
        recent = sampled(rates[0] * left, rates[1] * left, np.zeros(rates[0].shape[-2:]), 1.0)[1]
    return recent * (whole == lags) + (B - recent) * (whole + 1 == lags), D * (np.ceil(delay) == lags)
