"""One output's log made ready for fitting: cut into segments, and averaged as far as its plant's speed allows."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints

LONG_GAP = 50  # empty rows, after which the plant's state is unknown
GAPPY = 0.05  # a log with a gap after this share of its rows was written on a change, and its gaps are no breaks
ROWS_PER_LAG = 40  # that averaging leaves, at least
FEWEST_AVERAGED_ROWS = 1500  # likewise


class Record(NamedTuple):
    """Segments of a log, end to end. Each has its own level and first state."""

    output: Floats  # NaN where there is no real sample, or one that would mislead
    inputs: Floats  # (inputs, rows)
    outside: Floats  # (signals, rows): the set point and the manual moves, if a controller made the other moves
    ticks: Ints  # the log's tick at each row
    starts: Ints  # of its segments, and then its end
    signs: Floats  # for each input under feedback, that of its gain; NaN for the others, and 0 if it is not known
    resolution: float = 0.0  # of the output
    stride: int = 1  # ticks in a row
    resting_segments: int = 0  # so many, from the first, begin at rest
    segment_weights: Floats | None = None  # one over the relative size of each segment's noise

    @property
    def closed(self) -> bool:
        """Whether a controller moved any of the inputs."""
        return bool((~np.isnan(self.signs)).any())

    @property
    def segments(self) -> list[slice]:
        return [slice(start, stop) for start, stop in itertools.pairwise(self.starts.tolist())]

    @property
    def segment_of_row(self) -> Ints:
        return np.repeat(np.arange(self.starts.size - 1), np.diff(self.starts))

    @property
    def excitation(self) -> Floats:
        """(signals, rows): what moved the plant and knew nothing of its noise and loads."""
        if not self.closed:
            return self.inputs
        return np.vstack([self.outside, self.inputs[np.isnan(self.signs)]])

    def of_rows(self, spans: Sequence[slice]) -> "Record":
        """Return the record that has these spans of rows as its segments."""
        rows = np.concatenate([np.arange(span.start, span.stop) for span in spans])
        return self._replace(
            output=self.output[rows],
            inputs=np.ascontiguousarray(self.inputs[:, rows]),
            outside=np.ascontiguousarray(self.outside[:, rows]),
            ticks=self.ticks[rows],
            starts=np.cumsum([0, *(span.stop - span.start for span in spans)]),
        )

    def ticks_of(self, span: slice) -> slice:
        """Return the log's ticks that a span of rows covers."""
        return slice(int(self.ticks[span.start]), int(self.ticks[span.stop - 1]) + self.stride)


def segments_of(present: np.ndarray, breaks: np.ndarray, most: int) -> list[slice]:
    """Return the `most` longest runs of rows, between long gaps and the rows that are flagged as `breaks`."""
    known = np.flatnonzero(present & ~breaks)
    if not known.size:
        return []
    is_cut = np.diff(np.cumsum(breaks)[known]) > 0
    if np.mean(np.diff(known, append=0) > 1) < GAPPY:
        is_cut |= np.diff(known) > LONG_GAP
    cuts = np.flatnonzero(is_cut)
    firsts = known[np.append(0, cuts + 1)].tolist()
    lasts = known[np.append(cuts, -1)].tolist()
    spans = [slice(first, last + 1) for first, last in zip(firsts, lasts)]
    longest = sorted(spans, key=lambda span: span.start - span.stop)[:most]
    return sorted(longest, key=lambda span: span.start)


def averaged(record: Record, response_rows: float) -> Record:
    """Average a long record over blocks of ticks, as far as a plant with this response time allows.

    A row's output is the mean of the ticks up to its own, and its input that of the ticks from there on.
    """
    stride = int(min(response_rows / ROWS_PER_LAG, record.output.size / FEWEST_AVERAGED_ROWS))
    whole_blocks = [
        slice(segment.start, segment.stop - (segment.stop - segment.start) % stride)
        for segment in record.segments
        if segment.stop - segment.start >= stride > 1
    ]
    if not whole_blocks:
        return record
    record = record.of_rows(whole_blocks)
    blocks = np.roll(record.output, stride - 1).reshape(-1, stride)
    blocks[record.starts[:-1] // stride, :-1] = np.nan
    with np.errstate(invalid="ignore"):
        output = np.nansum(blocks, axis=1) / np.sum(~np.isnan(blocks), axis=1)

    def block_means(signals: Floats) -> Floats:
        return np.asarray(signals.reshape(len(signals), output.size, stride).mean(axis=2))

    return record._replace(
        output=output,
        inputs=block_means(record.inputs),
        outside=block_means(record.outside),
        ticks=record.ticks[::stride],
        starts=record.starts // stride,
        stride=stride,
    )


def stitched(values: Floats, starts: Ints, neighbours: int = 10) -> Floats:
    """Shift each segment of a series so that it carries on at the level where the one before it ended."""
    joined = values.copy()
    for start, stop in itertools.pairwise(np.unique(starts)[1:].tolist()):
        before = joined[max(start - neighbours, 0) : start].mean()
        after = values[start : min(start + neighbours, stop)].mean()
        joined[start:stop] += before - after
    return joined


def centred(values: Floats, groups: Ints) -> Floats:
    """Subtract from each value the mean of its group."""
    means = np.bincount(groups, values) / np.maximum(np.bincount(groups), 1)
    return np.asarray(values - means[groups])
