"""Test inputs and noise."""

import functools
import math
from collections.abc import Collection
from typing import Literal

import numpy as np
from pydantic import Field

from simkit.compiling.fields import Floats, Ints
from simkit.core.config.settings import NonNegative, Numbers, Positive, Probability, Settings, as_list
from simkit.core.config.times import Span, Time, seconds, ticks
from simkit.environments.plants.series import AnySeries, is_numbers, is_source
from simkit.interfaces.streams import Streams

STEP_TICKS = 50  # for which `steps` holds each level, unless it has a `hold`
PRBS_PERIOD = 2**15 - 1  # holds, after which the sequence repeats

SHAPE_KEYS = ("sd", "amplitude", "hold", "levels", "period", "quiet")
KEYS_OF_TYPE = {
    "white": ("sd", "hold", "quiet"),
    "prbs": ("amplitude", "hold", "quiet"),
    "steps": ("sd", "levels", "hold", "quiet"),
    "sine": ("amplitude", "period", "hold", "quiet"),
    "constant": (),
}


class Input(Settings):
    """A generated test input."""

    type: Literal["white", "prbs", "steps", "sine", "constant"] = "white"
    """`steps` takes its `levels` in turn, or Gaussian ones if there are none."""
    mean: float = 0.0
    """The level that it varies around."""
    sd: NonNegative = 1.0
    """Of `white`, and of random `steps`."""
    amplitude: float = 1.0
    """Of `prbs` and `sine`."""
    hold: Span | None = None
    """How long each value lasts: by default 50 ticks for `steps`, and otherwise one."""
    levels: Numbers = []
    """For `steps`."""
    period: Span = "50 ticks"
    """Of `sine`."""
    quiet: list[tuple[Time, Time]] = []
    """Spells, each `[from, until]`, in which it rests at its mean and so excites nothing."""
    known_ahead: bool = True
    """Whether forecasts may use its future values."""
    values: AnySeries = None
    """A value for each tick, in place of a `type`: a list, a column of a log or, in Python, an array or a function of
    the time in seconds. Any of these alone stands for an input."""

    def inert_keys(self, supplied: Collection[str]) -> dict[str, str]:
        if self.values:
            return dict.fromkeys(["type", "mean", *SHAPE_KEYS], "beside `values`; remove it")
        used = KEYS_OF_TYPE[self.type]
        cure = f"remove it, or choose another `type`. This one takes {', '.join(['mean', *used])}"
        inert = {key: f"on an input of type {self.type}; {cure}" for key in SHAPE_KEYS if key not in used}
        if self.type == "steps" and self.levels:
            inert["sd"] = "beside `levels`; remove one of them"
        return inert

    @property
    def level(self) -> float:
        """Where it rests before tick 0."""
        return float(self.values.values[0]) if self.values else self.mean

    def extremes(self) -> list[float]:
        """The range that it mostly keeps to."""
        if self.values:
            return [float(self.values.values.min()), float(self.values.values.max())]
        reach = abs(self.amplitude) if self.type in ("prbs", "sine") else 2 * self.sd
        levels = self.levels or [-reach, reach]
        return [self.mean + min(levels), self.mean + max(levels)]

    def deviation(self) -> float:
        """Its standard deviation about its own mean."""
        if self.values:
            return float(self.values.values.std())
        if self.type == "constant":
            return 0.0
        if self.type == "prbs":
            return abs(self.amplitude)
        if self.type == "sine":
            return abs(self.amplitude) / math.sqrt(2)
        if self.type == "steps" and self.levels:
            return float(np.std(self.levels))
        return self.sd


def as_inputs(given: object) -> list[object]:
    """One test input or several, of which each may be given by its values."""
    if getattr(given, "ndim", None) == 2:  # a row for each tick
        given = list(np.transpose(np.asarray(given)))
    each = [given] if is_numbers(given) else as_list(given)
    return [{"values": source} if is_numbers(source) or is_source(source) else source for source in each]


@functools.cache
def _maximal_sequence() -> Floats:
    """One period of the shift register x¹⁵ + x¹⁴ + 1, as ±1."""
    bits = [1] * 15
    for _ in range(2**15 - 16):
        bits.append(bits[-15] ^ bits[-14])
    return 2.0 * np.array(bits) - 1.0


class InputSource:
    def __init__(self, settings: Input, name: str, dt: float, streams: Streams) -> None:
        self.settings = settings
        self.dt = dt
        self.random = streams(f"input/{name}")
        usual_hold = STEP_TICKS if settings.type == "steps" else 1
        self.hold = ticks(settings.hold, dt) if settings.hold else usual_hold
        self.phase = int(self.random.integers(PRBS_PERIOD)) if settings.type == "prbs" else 0
        self.last = 0.0  # the random level that is being held

    def _levels(self, holds: Ints, continues: bool) -> Floats:
        """The level in each of these holds. If the first `continues` from the last chunk, it is not drawn again."""
        settings = self.settings
        if settings.type == "prbs":
            return settings.amplitude * _maximal_sequence().take((holds + self.phase) % PRBS_PERIOD)
        if settings.type == "sine":
            holds_per_cycle = seconds(settings.period, self.dt) / (self.dt * self.hold)
            return settings.amplitude * np.sin(2 * math.pi * holds / holds_per_cycle)
        if settings.type == "constant":
            return np.zeros(holds.size)
        if settings.type == "steps" and settings.levels:
            return np.array(settings.levels)[holds % len(settings.levels)]
        kept = [self.last] if continues else []
        levels = np.append(kept, settings.sd * self.random.standard_normal(holds.size - len(kept)))
        self.last = levels[-1]
        return levels

    def values(self, start: int, stop: int) -> Floats:
        """The input at these ticks. Chunks must be asked for in order."""
        if self.settings.values:
            return self.settings.values.between(start, stop)
        first_hold = start // self.hold
        last_hold = (stop - 1) // self.hold
        values = self._levels(np.arange(first_hold, last_hold + 1), continues=start % self.hold > 0)
        if self.hold > 1:
            values = values[np.arange(start, stop) // self.hold - first_hold]
        for begin, end in self.settings.quiet:
            first_quiet = max(ticks(begin, self.dt) - start, 0)
            end_quiet = max(ticks(end, self.dt) - start, 0)
            values[first_quiet:end_quiet] = 0.0
        return values + self.settings.mean


class Noise(Settings):
    """The shape of a noise. Its size is set elsewhere, and is its deviation without the outliers."""

    dof: float | None = Field(None, gt=2)
    """Makes it a Student t with these degrees of freedom. By default it is Gaussian."""
    outliers: Probability = 0.0
    """The share of samples that are outliers."""
    outlier_scale: Positive = 10.0
    """How many times larger an outlier is: variance inflation."""
    outlier_shift: float = 0.0
    """How many deviations an outlier is moved by: a mean shift."""

    needs = {"outlier_scale": "outliers", "outlier_shift": "outliers"}


class NoiseSource:
    """Independent draws of unit variance, a row for each tick."""

    def __init__(self, shape: Noise, name: str, width: int, streams: Streams) -> None:
        self.shape = shape
        self.width = width
        self.random = streams(name) if width else None
        self.outliers = streams(f"{name}/outliers") if shape.outliers else None

    def values(self, count: int) -> Floats:
        """The next `count` rows of draws, which have unit variance but for the outliers."""
        shape = self.shape
        size = (count, self.width)
        if self.random is None:
            return np.empty(size)
        if shape.dof is None:
            values = self.random.standard_normal(size)
        else:
            values = self.random.standard_t(shape.dof, size) * math.sqrt(1 - 2 / shape.dof)
        if self.outliers:
            is_outlier = self.outliers.random(size) < shape.outliers
            values[is_outlier] = values[is_outlier] * shape.outlier_scale + shape.outlier_shift
        return values
