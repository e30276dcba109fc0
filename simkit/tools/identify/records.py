"""One output's log made ready for fitting: cut at its breaks, and thinned to what its plant's speed needs."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import fft, signal, stats

from simkit.compiling.fields import Floats, Ints
from simkit.core.config import limits

LONG_GAP = 50  # empty rows, after which the plant's state is unknown
GAPPY = 0.05  # a log with a gap after this share of its rows was written on a change, and its gaps are no breaks
MOST_ROWS, MOST_SEGMENTS = 20_000, 20
ROWS_PER_LAG, FEWEST_ROWS = 40, 1500  # that averaging leaves, at least
RESTING_SAMPLES, TRENDING = 8, 0.01  # that show rest, and the chance below which their slope is a trend
SWEEPS = 5  # over several inputs, in a first guess
DEAD_TIME_COST = 0.2  # of a guess's merit, at the longest dead time: a test that repeats has echoes


class Record(NamedTuple):
    """Signals are centred and scaled."""

    output: Floats  # NaN where there is no real sample, or one that would mislead
    inputs: Floats  # (inputs, rows)
    outside: Floats  # (signals, rows): the set point and the manual moves, if a controller made the other moves
    starts: Ints  # of its segments, and then its end
    signs: Floats  # for each input under feedback, that of its gain; NaN for the others, and 0 if it is not known
    resolution: float = 0.0  # of the output
    stride: int = 1  # ticks in a row
    at_rest: bool = False  # each segment is known to begin so

    @property
    def closed(self) -> bool:
        return bool((~np.isnan(self.signs)).any())

    def of_rows(self, spans: list[slice]) -> "Record":
        """With these as its segments."""
        output, inputs, outside = (np.hstack([own[..., span] for span in spans]) for own in self[:3])
        starts = np.cumsum([0, *(span.stop - span.start for span in spans)])
        return self._replace(output=output, inputs=inputs, outside=outside, starts=starts)


def segments_of(present: np.ndarray, breaks: np.ndarray) -> list[slice]:
    """The longest runs of rows, between long gaps and the rows that are flagged as `breaks`."""
    known = np.flatnonzero(present & ~breaks)
    if not known.size:
        return []
    cut = np.diff(np.cumsum(breaks)[known]) > 0
    if np.mean(np.diff(known, append=0) > 1) < GAPPY:
        cut |= np.diff(known) > LONG_GAP
    cuts = np.flatnonzero(cut)
    spans = [slice(start, stop + 1) for start, stop in zip(known[np.append(0, cuts + 1)], known[np.append(cuts, -1)])]
    return sorted(sorted(spans, key=lambda span: span.start - span.stop)[:MOST_SEGMENTS], key=lambda span: span.start)


def begins_at_rest(record: Record) -> bool:
    """Whether the output shows no trend until an input first moves."""
    moved = np.flatnonzero((record.inputs != record.inputs[:, :1]).any(axis=0))
    rows = np.flatnonzero(~np.isnan(record.output[: moved.min(initial=record.output.size) + 1]))
    if rows.size < RESTING_SAMPLES or record.starts.size > 2:
        return False
    return bool(np.ptp(record.output[rows]) == 0 or stats.linregress(rows, record.output[rows]).pvalue > TRENDING)


def first_guess(record: Record) -> tuple[Floats, Floats]:
    """Each input's dead time and lag, the best of a grid for what the other inputs leave, and its effect's size.

    Slow movements are filtered out first. With several inputs most of them are, or each would explain the others'.
    """
    rows, known, count = record.output.size, ~np.isnan(record.output), len(record.inputs)
    output = np.interp(np.arange(rows), np.flatnonzero(known), record.output[known])
    guesses, parts, longest = (
        np.tile([0.0, 1.0], (count, 1)),
        np.zeros((count, rows)),
        min(rows // (4 * count) + 1, limits.DELAY * 50),
    )
    size = fft.next_fast_len(rows + longest + 1, real=True)

    def quick(values: Floats, lag: float) -> Floats:
        slowest = max(2 * lag, rows / 50) if count == 1 else max(rows / 100, 10)
        return np.asarray(signal.lfilter([1, -1], [1, -math.exp(-1 / slowest)], values - values[..., :1]))

    for k in [*range(count)] * min(count, SWEEPS):
        left, best = output - parts.sum(axis=0) + parts[k], 0.0
        delays = np.arange(-1 if np.isnan(record.signs[k]) else 0, longest)
        for lag in np.geomspace(0.5, rows, int(2 + 1.5 * math.log(rows))):
            pole = math.exp(-1 / lag)
            response = signal.lfilter([0, 1 - pole], [1, -pole], record.inputs[k] - record.inputs[k, 0])
            x, y = quick(response, lag), quick(left, lag)
            products = fft.irfft(fft.rfft(y, size) * fft.rfft(x, size).conj(), size)[delays]
            squares = np.cumsum(x * x)[-1 - np.maximum(delays, 0)] + 0.01 * (x @ x) + 1e-300
            merits = products**2 / squares / (y @ y + 1e-300) * (1 - DEAD_TIME_COST * delays / longest)
            merits[products * record.signs[k] < 0] = 0.0
            if merits.max() > best:
                best, at = merits.max(), int(merits.argmax())
                guesses[k] = delays[at], lag
                parts[k] = response[np.clip(np.arange(rows) - delays[at], 0, rows - 1)] * products[at] / squares[at]
    return guesses, quick(parts, 0.0).std(axis=1)


def _averaged(record: Record, stride: int) -> Record:
    """A row's output is the mean of the ticks up to its own, and its input that of the ticks from there on."""
    ends = [(start, stop - (stop - start) % stride) for start, stop in itertools.pairwise(record.starts)]
    record = record.of_rows([slice(start, stop) for start, stop in ends if stop > start])
    output = np.roll(record.output, stride - 1).reshape(-1, stride)
    output[record.starts[:-1] // stride, :-1] = np.nan
    with np.errstate(invalid="ignore"):
        mean = np.nansum(output, axis=1) / (~np.isnan(output)).sum(axis=1)
    inputs, outside = (own.reshape(len(own), mean.size, stride).mean(axis=2) for own in record[1:3])
    return record._replace(output=mean, inputs=inputs, outside=outside, starts=record.starts // stride, stride=stride)


def thinned_record(record: Record, guesses: Floats) -> tuple[Record, Floats]:
    """A long one is averaged as far as its speed allows, and then cut to its liveliest parts."""
    stride = int(max(min(guesses.sum(axis=1).min() / ROWS_PER_LAG, record.output.size / FEWEST_ROWS), 1))
    if stride > 1:
        record, guesses = _averaged(record, stride), guesses / stride
    if record.output.size <= MOST_ROWS:
        return record, guesses
    width, moves = MOST_ROWS // 4, record.outside if len(record.outside) else record.inputs
    windows = [
        slice(at, min(at + width, stop))
        for start, stop in itertools.pairwise(record.starts)
        for at in range(start, stop, width)
    ]
    spreads = np.array([moves[:, own].var(axis=1) * np.sum(~np.isnan(record.output[own])) for own in windows])
    liveliest = np.argsort(-(spreads / (spreads.sum(axis=0) + 1e-300)).sum(axis=1))[:4]
    return record.of_rows([windows[i] for i in sorted(liveliest)])._replace(at_rest=False), guesses
