"""Times as users write them: a number of seconds, or text such as `5min` or `200 ticks`."""

import math
import re
from numbers import Real
from typing import Annotated

from pydantic import PlainValidator

from simkit.core.config.errors import InputError

HOUR = 3_600.0  # seconds
DAY = 24 * HOUR
WEEK = 7 * DAY
_UNITS = {
    "us": 1e-6,
    "ms": 1e-3,
    "s": 1.0,
    "sec": 1.0,
    "second": 1.0,
    "min": 60.0,
    "minute": 60.0,
    "h": HOUR,
    "hr": HOUR,
    "hour": HOUR,
    "d": DAY,
    "day": DAY,
    "week": WEEK,
}
_NUMBER = r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?)"


def _unit(name: str, dt: float) -> float | None:
    units = {**_UNITS, "tick": dt}
    return units.get(name) or units.get(name.removesuffix("s"))


def seconds(time: object, dt: float) -> float:
    """Convert a number or text such as `5min` to seconds. Anything else is refused."""
    if isinstance(time, Real) and not isinstance(time, bool) and 0 <= float(time) < 1e100:
        return float(time)
    match = re.fullmatch(rf"{_NUMBER}\s*([a-z]*)", str(time).strip().lower())
    if match and (unit := _unit(match[2] or "s", dt)):
        return float(match[1]) * unit
    raise InputError(f"is {time!r}; write a time of zero or more, such as 0.5, 10s, 5min, 2h or 200 ticks.")


def ticks(time: float | str, dt: float) -> int:
    """A time in whole ticks, rounded up. The margin keeps 0.3 / 0.1 and 2.1 / 0.7 at exactly 3."""
    return math.ceil(seconds(time, dt) / dt * (1 - 1e-12))


def per_second(rate: object) -> float:
    """A rate such as 8 or `120/min`, in events a second."""
    if isinstance(rate, Real) and not isinstance(rate, bool) and 0 <= float(rate) < 1e100:
        return float(rate)
    match = re.fullmatch(rf"{_NUMBER}\s*/\s*([a-z]+)", str(rate).strip().lower())
    if match and (unit := _unit(match[2], 0.0)):
        return float(match[1]) / unit
    raise InputError(f"is {rate!r}; write a rate of zero or more, such as 8, 120/min or 500/h.")


def as_time(value: object) -> float | str:
    number = seconds(value, 1.0)
    return value if isinstance(value, str) else number


def as_span(value: object) -> float | str:
    if seconds(value, 1.0) == 0:
        raise InputError(f"is {value!r}; it must be above zero.")
    return as_time(value)


Time = Annotated[float | str, PlainValidator(as_time, json_schema_input_type=float | str)]
Span = Annotated[float | str, PlainValidator(as_span, json_schema_input_type=float | str)]
Rate = Annotated[float, PlainValidator(per_second, json_schema_input_type=float | str)]
