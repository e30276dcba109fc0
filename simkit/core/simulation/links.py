"""Imperfect paths from sensors and to actuators. What is random is drawn ahead; the kernel only consumes it."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field, model_validator

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import kernel, outlined
from simkit.core.config import limits
from simkit.core.config.errors import InputError, suggest
from simkit.core.config.settings import NonNegative, Probability, Settings
from simkit.core.config.times import Span, Time, seconds, ticks
from simkit.interfaces.streams import Streams

LONGEST_DELAY = 20  # means; an exponential delay passes it twice in a billion, and the value is then lost


class Fault(Settings):
    """A spell in which a link reports wrongly."""

    at: Time = 0.0
    """When it begins."""
    until: Time | None = None
    """When it ends. By default it does not."""
    stuck: bool = False
    """The value stays as it was."""
    bias: float = 0.0
    """What is added to the value."""
    signal: str | None = None
    """Which signal it strikes. By default, all."""


class Link(Settings):
    """A sensor's or an actuator's path. Each signal on it has draws of its own."""

    loss: Probability = 0.0
    """The share of values that never arrive."""
    burst: float | None = Field(None, ge=1)
    """The mean number of ticks in a run of losses. By default losses are independent."""
    delay: Time = 0.0
    """A fixed delay. With the random one, it is rounded up to whole ticks."""
    random_delay: Time = 0.0
    """The mean of a further, random delay."""
    delay_distribution: Literal["exponential", "uniform"] = "exponential"
    """Of the random delay; a uniform one starts at zero."""
    reorder: bool = True
    """Whether a value may overtake another. If not, it waits its turn."""
    quantum: NonNegative = 0.0
    """Values are rounded to multiples of this."""
    every: Span | None = None
    """The sampling period, if it is longer than `dt`."""
    on_change: NonNegative | None = None
    """Send only a value that differs by more than this from the last one sent."""
    faults: list[Fault] = []
    """Stuck or biased spells."""

    needs = {"burst": "loss", "delay_distribution": "random_delay", "reorder": "random_delay"}

    @model_validator(mode="after")
    def _bursts_fit_the_loss(self) -> "Link":
        if self.burst and self.loss > self.burst / (self.burst + 1):
            raise InputError(f"is too short to lose a share of {self.loss:g}; lengthen it, or lower `loss`.", "burst")
        return self

    def longest_delay(self, dt: float) -> int:
        spread = 2 if self.delay_distribution == "uniform" else LONGEST_DELAY
        return ticks(seconds(self.delay, dt) + spread * seconds(self.random_delay, dt), dt)

    def mean_delay(self, dt: float) -> float:
        """In ticks, with the half period for which a slow sampler's value is held."""
        random = seconds(self.random_delay, dt) / dt
        rounding_up = 0.5 if random > 0 else 0.0
        holding = (ticks(self.every or dt, dt) - 1) / 2
        return ticks(self.delay, dt) + random + rounding_up + holding

    def check(self, signals: tuple[str, ...], dt: float) -> None:
        if self.longest_delay(dt) > limits.DELAY:
            key = "random_delay" if ticks(self.delay, dt) <= limits.DELAY else "delay"
            raise InputError(f"can pass the limit of {limits.DELAY} ticks; shorten it, or use a longer `dt`.", key)
        for i, fault in enumerate(self.faults):
            if fault.signal not in (None, *signals):
                raise InputError(f"is not on this link; {suggest(fault.signal, signals)}", "faults", i, "signal")


class Channel(NamedTuple):
    """A link over one chunk. Its draws are (ticks, signals), or have no rows if the link is perfect."""

    sampled: np.ndarray
    lost: np.ndarray
    stuck: np.ndarray
    bias: Floats
    delay: Ints
    quantum: float
    threshold: float  # negative if every value is sent
    reorder: bool
    reading: Floats  # (signals,): the last that was not stuck
    sent: Floats  # (signals,)
    last_due: Ints  # (signals,)


_FLAGS, _ROW = np.empty((0, 0), bool), np.empty(0)
PERFECT = Channel(
    _FLAGS,
    _FLAGS,
    _FLAGS,
    _ROW[:, None],
    np.empty((0, 0), np.int64),
    0.0,
    -1.0,
    True,
    _ROW,
    _ROW,
    np.empty(0, np.int64),
)


@outlined
def transmit(channel: Channel, i: int, now: int, signal: int, value: float) -> tuple[float, int]:
    """What will arrive of the value at tick i of the chunk, which is NaN if nothing will, and its delay."""
    if channel.lost.shape[0] == 0:
        return value, 0
    if not channel.stuck[i, signal] or np.isnan(channel.reading[signal]):
        value += channel.bias[i, signal]
        channel.reading[signal] = np.rint(value / channel.quantum) * channel.quantum if channel.quantum else value
    value = channel.reading[signal]
    if not channel.sampled[i, signal] or np.isnan(value) or abs(value - channel.sent[signal]) <= channel.threshold:
        return np.nan, 0
    channel.sent[signal] = value
    if channel.lost[i, signal]:
        return np.nan, 0
    due = now + channel.delay[i, signal]
    channel.last_due[signal] = due if channel.reorder else max(due, channel.last_due[signal])
    return value, channel.last_due[signal] - now


@kernel
def _gilbert(draws: Floats, enter: float, stay: float, losing: np.ndarray, lost: np.ndarray) -> None:
    for i in range(draws.shape[0]):
        for signal in range(losing.size):
            lost[i, signal] = losing[signal] = draws[i, signal] < (stay if losing[signal] else enter)


class LinkRun:
    """A link's random losses, delays and faults in one replication."""

    def __init__(self, link: Link, name: str, signals: tuple[str, ...], dt: float, streams: Streams) -> None:
        self.link = link
        self.name = name
        self.signals = signals
        self.dt = dt
        self.streams = streams
        self.perfect = not link.model_fields_set
        self.begun: dict[str, np.random.Generator] = {}
        self.losing = self.random("first loss").random(len(signals)) < link.loss if link.burst else None
        self._reading = np.full(len(signals), np.nan)
        self._sent = np.full(len(signals), np.nan)
        self._last_due = np.zeros(len(signals), np.int64)

    def random(self, part: str) -> np.random.Generator:
        if part not in self.begun:
            self.begun[part] = self.streams(f"{self.name}/{part}")
        return self.begun[part]

    def _faults(self, start: int, shape: tuple[int, int]) -> tuple[np.ndarray, Floats]:
        """Return where each signal is stuck, and its bias."""
        stuck = np.zeros(shape, bool)
        bias = np.zeros(shape)
        for fault in self.link.faults:
            first = max(ticks(fault.at, self.dt) - start, 0)
            end = None if fault.until is None else max(ticks(fault.until, self.dt) - start, 0)
            columns = [fault.signal in (None, name) for name in self.signals]
            stuck[first:end, columns] |= fault.stuck
            bias[first:end, columns] += fault.bias
        return stuck, bias

    def channel(self, start: int, stop: int) -> Channel:
        """Return what the link does at these ticks, which follow those of the last call."""
        if self.perfect:
            return PERFECT
        link = self.link
        shape = (stop - start, len(self.signals))
        every = ticks(link.every or self.dt, self.dt)
        sampled = np.zeros(shape, bool)
        sampled[-start % every :: every] = True
        stuck, bias = self._faults(start, shape)
        delay = self._delays(shape)
        return Channel(
            sampled=sampled,
            lost=self._losses(shape) | (delay > link.longest_delay(self.dt)),
            stuck=stuck,
            bias=bias,
            delay=delay,
            quantum=float(link.quantum),
            threshold=-1.0 if link.on_change is None else float(link.on_change),
            reorder=link.reorder,
            reading=self._reading,
            sent=self._sent,
            last_due=self._last_due,
        )

    def _losses(self, shape: tuple[int, int]) -> np.ndarray:
        loss = self.link.loss
        burst = self.link.burst
        if not loss:
            return np.zeros(shape, bool)
        draws = self.random("loss").random(shape)
        lost = draws < loss
        if burst and self.losing is not None:
            _gilbert(draws, loss / (1 - loss) / burst, 1 - 1 / burst, self.losing, lost)
        return lost

    def _delays(self, shape: tuple[int, int]) -> Ints:
        link = self.link
        dt = self.dt
        if not (mean := seconds(link.random_delay, dt)):
            return np.full(shape, ticks(link.delay, dt))
        random = self.random("delay")
        draws = 2 * random.random(shape) if link.delay_distribution == "uniform" else random.standard_exponential(shape)
        return np.ceil((seconds(link.delay, dt) + mean * draws) / dt).astype(np.int64)
