"""A signal that is given value by value: an array, a function of time, or a column of a log."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Annotated

import numpy as np
from pydantic import BaseModel, PlainSerializer, PlainValidator

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, under
from simkit.core.config.settings import PathText
from simkit.core.config.user_code import describe_error
from simkit.interfaces.environment import Timing
from simkit.logs.options import Reading


class LogColumn(Reading):
    """A column of a log, with a row for each tick. A missing value is the one before it."""

    file: PathText
    """A path from the scenario's folder."""
    column: str
    """Its name, or its number from 1."""
    time: str | None = None
    """The column of times. With it, the rows are put onto the scenario's ticks."""

    def read(self, timing: Timing) -> tuple["LogColumn", Floats]:
        """Returns these settings with an absolute path, and the values."""
        import pandas as pd

        from simkit.environments.replay import absolute
        from simkit.logs.recording import read_columns

        file = absolute(self.file, timing.folder)
        reading = Reading.model_validate({key: getattr(self, key) for key in Reading.model_fields})
        log = read_columns(
            file, [self.column], [self.time] if self.time else [], reading, timing.dt if self.time else None
        )
        values = pd.Series(log.values[:, 0]).ffill().bfill().to_numpy()
        return self.model_copy(update={"file": file}), values


class Series:
    """A value for each tick. `bind` works them out, once the length of the run is known."""

    def __init__(self, source: Floats | Callable[[float], float] | LogColumn) -> None:
        self.source = source
        self.values = source if isinstance(source, np.ndarray) else np.empty(0)

    def bind(self, timing: Timing) -> None:
        if isinstance(self.source, LogColumn):
            self.source, self.values = self.source.read(timing)
        elif callable(self.source):
            self.values = _tabulated(self.source, timing)
        if self.values.size < timing.steps:
            cure = "give a value for each tick, or set `steps`"
            raise InputError(f"has {self.values.size:,} values, and the run has {timing.steps:,} ticks; {cure}.")

    def between(self, start: int, stop: int) -> Floats:
        """The values at these ticks. Forecasts and previews reach past the end, where the last one holds."""
        return self.values.take(np.arange(start, stop), mode="clip")

    def written(self) -> dict[str, object] | list[float]:
        if isinstance(self.source, LogColumn):
            return self.source.model_dump(mode="json", exclude_defaults=True)
        return self.values.tolist()


def _tabulated(function: Callable[[float], float], timing: Timing) -> Floats:
    try:
        values = [float(function(tick * timing.dt)) for tick in range(timing.steps)]
    except Exception as error:
        raise InputError(f"must turn a time in seconds into a number, and raised {describe_error(error)}") from error
    return _checked(values)


def _checked(given: object) -> Floats:
    try:
        values = np.array(given, dtype=float)
    except (TypeError, ValueError):
        raise InputError("must hold numbers alone, one for each tick.") from None
    if values.ndim != 1 or not values.size:
        raise InputError(f"has the shape {values.shape}; give one number for each tick.")
    if not math.isfinite(values.sum()):
        raise InputError(f"is not finite at tick {np.isfinite(values).argmin()}; give a number for each tick.")
    return values


def is_numbers(given: object) -> bool:
    """Whether it is a flat list or array of plain numbers."""
    if isinstance(given, list | tuple | range):
        return len(given) > 0 and all(isinstance(value, Real) and not isinstance(value, bool) for value in given)
    return getattr(given, "ndim", None) == 1


def is_source(given: object) -> bool:
    """Whether it is a function, or names a column of a log."""
    return callable(given) or (isinstance(given, Mapping) and {"file", "column"} <= given.keys())


def _as_series(given: object) -> Series | None:
    if given is None or isinstance(given, Series):
        return given
    if isinstance(given, Mapping):
        return Series(LogColumn.model_validate(given))
    return Series(given if callable(given) else _checked(given))


AnySeries = Annotated[
    Series | None,
    PlainValidator(_as_series, json_schema_input_type=list[float] | LogColumn | None),
    PlainSerializer(lambda series: series and series.written()),
]


class BindsToRun:
    """A value among the settings that depends on the length of the run."""

    def bind(self, timing: Timing) -> None:
        raise NotImplementedError


def bind_all(settings: object, timing: Timing) -> None:
    """Bind every series within these settings."""
    if isinstance(settings, Series | BindsToRun):
        settings.bind(timing)
    parts: Iterable[tuple[str | int, object]] = ()
    if isinstance(settings, BaseModel):
        parts = [(key, value) for key, value in settings if key not in ("source", "options")]  # not a user's object
    elif isinstance(settings, dict):
        parts = settings.items()
    elif isinstance(settings, list):
        parts = enumerate(settings)
    for key, part in parts:
        if isinstance(part, BaseModel | dict | list | Series):
            with under(*[] if isinstance(settings, list) and len(settings) == 1 else [key]):
                bind_all(part, timing)
