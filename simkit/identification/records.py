"""A log made ready for fitting: cut at its long gaps, and thinned to what its plant's speed needs."""

import itertools
import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft, signal

from simkit.compiling.fields import Floats, Ints
from simkit.config import limits
from simkit.methods.structure import lagged

LONG_GAP = 50  # rows without inputs, after which the plant's state is unknown
MOST_ROWS, MOST_SEGMENTS = 20_000, 20
ROWS_PER_LAG = 40  # that averaging leaves, at least


class Record(NamedTuple):
    """Of one output. Signals are centred and scaled."""

    output: Floats  # NaN where it is missing or clipped
    inputs: Floats  # (inputs, rows)
    starts: Ints  # of its segments, and then its end
    stride: int = 1  # ticks in a row
    at_rest: bool = False  # each segment is known to begin so


def bridged(inputs: Floats) -> Floats:
    """A missing input is taken to be as it was."""
    return np.asarray(pd.DataFrame(inputs).ffill().bfill().to_numpy())


def segments_of(inputs: Floats) -> list[slice]:
    """The longest runs of rows between long gaps."""
    known = np.flatnonzero(~np.isnan(inputs).all(axis=1))
    cuts = np.flatnonzero(np.diff(known) > LONG_GAP)
    spans = [slice(start, stop + 1) for start, stop in zip(known[np.append(0, cuts + 1)], known[np.append(cuts, -1)])]
    return sorted(sorted(spans, key=lambda span: span.start - span.stop)[:MOST_SEGMENTS], key=lambda span: span.start)


def clipping(output: Floats) -> tuple[float, float]:
    """The ends of the sensor's range, where readings pile up exactly on one in the midst of noisy or moving ones."""
    values, counts = np.unique(output[~np.isnan(output)], return_counts=True)
    ends = [-np.inf, np.inf]
    for end, (own, near) in enumerate([(0, slice(1, 6)), (-1, slice(-6, -1))]):
        visits = np.flatnonzero(output == values[own])
        if (
            values.size > 30
            and counts[own] > max(5 * counts[near].max(), 0.005 * counts.sum())
            and (visits[0] > np.isnan(output).argmin() or np.ptp(np.diff(visits)) > 5)
        ):
            ends[end] = float(values[own])
    return ends[0], ends[1]


def _cross_correlation(left: Floats, right: Floats, lags: int) -> Floats:
    size = fft.next_fast_len(left.size + lags + 1, real=True)
    products = fft.irfft(fft.rfft(left, size) * fft.rfft(right, size).conj(), size)
    return np.asarray(np.append(products[-1], products[:lags]))


def first_guess(record: Record) -> Floats:
    """Each input's dead time and lag: the best of a grid, for what the other inputs leave of the output."""
    rows, known = record.output.size, ~np.isnan(record.output)
    output = np.interp(np.arange(rows), np.flatnonzero(known), record.output[known])
    guesses, parts = np.zeros((len(record.inputs), 2)), np.zeros(record.inputs.shape)
    for k in [*range(len(guesses))] * min(len(guesses), 2):
        left, best = output - parts.sum(axis=0) + parts[k], -1.0
        for lag in np.geomspace(0.5, rows, int(2 + 1.5 * math.log(rows))):
            pole, slow = math.exp(-1 / lag), math.exp(-1 / max(2 * lag, rows / 50))
            response = signal.lfilter([0, 1 - pole], [1, -pole], record.inputs[k] - record.inputs[k, 0])
            x, y = (signal.lfilter([1, -1], [1, -slow], own - own[0]) for own in (response, left))
            longest = min(rows // 4, limits.DELAY * 50)
            products, squares = _cross_correlation(y, x, longest), np.cumsum(x * x)[::-1][: longest + 1]
            shares = products**2 / (squares + 0.01 * squares[0] + 1e-300) / (y @ y + 1e-300)
            shares *= 1 - 0.2 * np.arange(shares.size) / shares.size  # a test that repeats has echoes
            if shares.max() > best:
                best, delay = shares.max(), int(shares.argmax())
                guesses[k], fitted = (
                    (delay - 1, lag),
                    np.roll(response, delay - 1) * products[delay] / (squares[delay] + 1e-300),
                )
        parts[k] = fitted
    return guesses


def averaged(record: Record, stride: int) -> Record:
    """A row's output is the mean of the ticks up to its own, and its input that of the ticks from there on."""
    if stride < 2:
        return record
    pieces = []
    for start, stop in itertools.pairwise(record.starts):
        count = (stop - start) // stride
        output = np.append(np.full(stride - 1, np.nan), record.output[start:stop])[: count * stride].reshape(
            count, stride
        )
        with np.errstate(invalid="ignore"):
            mean = np.nansum(output, axis=1) / (~np.isnan(output)).sum(axis=1)
        inputs = record.inputs[:, start : start + count * stride].reshape(len(record.inputs), count, stride)
        pieces += [(mean, inputs.mean(axis=2))] * bool(count)
    starts = np.cumsum([0, *(len(output) for output, _ in pieces)])
    return Record(
        np.concatenate([own for own, _ in pieces]),
        np.hstack([own for _, own in pieces]),
        starts,
        stride,
        record.at_rest,
    )


def thinned_record(record: Record) -> tuple[Record, Floats]:
    """With its first guess. A long one is averaged as far as its speed allows, and then cut to its liveliest parts."""
    guesses = first_guess(record)
    stride = int(max(min(guesses.sum(axis=1).min() / ROWS_PER_LAG, record.output.size / 1500), 1))
    record, guesses = averaged(record, stride), guesses / stride
    if record.output.size <= MOST_ROWS:
        return record, guesses
    width = MOST_ROWS // 4
    windows = [
        slice(at, min(at + width, stop))
        for start, stop in itertools.pairwise(record.starts)
        for at in range(start, stop, width)
    ]
    spreads = np.array([record.inputs[:, window].var(axis=1) * (window.stop - window.start) for window in windows])
    kept = [windows[i] for i in sorted(np.argsort(-(spreads / (spreads.sum(axis=0) + 1e-300)).sum(axis=1))[:4])]
    starts = np.cumsum([0, *(window.stop - window.start for window in kept)])
    return Record(
        np.concatenate([record.output[own] for own in kept]),
        np.hstack([record.inputs[:, own] for own in kept]),
        starts,
        stride,
    ), guesses


def _unexplained(target: Floats, *columns: Floats) -> tuple[float, float]:
    """The usual and the largest error of a robust regression. Set-point steps and saturation are its outliers."""
    weights, rows = np.ones(target.size), np.column_stack([np.ones(target.size), *columns])
    for _ in range(6):
        errors = np.abs(target - rows @ np.linalg.lstsq(rows * weights[:, None], target * weights)[0])
        usual = 1.5 * np.median(errors) + 1e-6 * np.median(np.abs(target)) + 1e-300
        weights = 1 / np.maximum(errors / (3 * usual), 1)
    return float(usual), float(errors.max())


def feedback_on(output: Floats, inputs: Floats) -> tuple[bool, bool]:
    """Whether an input follows the output as a controller's would, and whether anything else has clearly moved it.

    So does the input of a plant that answers within the row, but that has no integral action, and it has a lag.
    """
    change, rise = np.diff(inputs, prepend=np.nan), np.diff(output, prepend=np.nan)
    rows = [
        change,
        lagged(inputs, 1),
        output,
        *(lagged(own, lag) for own in (rise, lagged(change, 1)) for lag in range(4)),
    ]
    table = np.column_stack(rows)
    table = table[~np.isnan(table).any(axis=1)][:20_000]
    if len(table) < 60 or np.mean(table[:, 0] != 0) < 0.3:
        return False, True
    moves, level, reading, rises, earlier = table[:, 0], table[:, 1], table[:, 2], table[:, 3:7], table[:, 7:]
    usual, largest = _unexplained(moves, reading, rises, earlier)
    integrates = usual < 1.1 * _unexplained(moves, level, reading, rises, earlier)[0] and (
        _unexplained(moves, reading, rises)[0] < 3 * _unexplained(moves, level, reading, rises)[0]
    )
    proportional = _unexplained(moves, rises[:, 0])[0] < 1.5 * usual
    follows = usual < 0.3 * _unexplained(moves, level, earlier)[0] and (integrates or proportional)
    return follows, bool(not follows or largest > max(8 * usual, 5 * np.median(np.abs(moves))))
