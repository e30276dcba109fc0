"""The scored ticks of a run. Scores are summed by segment, so that memory does not grow with the run's length."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Ints

BINS = 128
WHOLE = ""  # the window of all scored ticks


class Segments(NamedTuple):
    """The ticks after the warm-up, cut into even bins and again wherever a named window begins or ends."""

    edges: Ints
    windows: dict[str, slice]  # of the segments

    @classmethod
    def cut(cls, warmup: int, steps: int, windows: Mapping[str, tuple[int, int]]) -> "Segments":
        spans = {name: np.clip(span, warmup, steps) for name, span in {WHOLE: (warmup, steps), **windows}.items()}
        even_edges = np.linspace(warmup, steps, BINS + 1).astype(np.int64)
        edges = np.unique(np.concatenate([even_edges, *spans.values()]))
        return cls(edges, {name: slice(*np.searchsorted(edges, span)) for name, span in spans.items()})

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.edges.size - 1

    def ticks(self, window: str = WHOLE) -> slice:
        segments = self.windows[window]
        return slice(int(self.edges[segments.start]), int(self.edges[segments.stop]))

    def within(self, start: int, stop: int) -> tuple[slice, Ints]:
        """The segments that these ticks touch, and where each begins among them."""
        first = max(int(np.searchsorted(self.edges, start, side="right")) - 1, 0)
        last = min(int(np.searchsorted(self.edges, stop)), self.count) if stop > start else first
        return slice(first, last), np.maximum(self.edges[first:last] - start, 0)

    def add(self, sums: np.ndarray, start: int, values: np.ndarray) -> None:
        """Add `values`, a row for each tick from `start`, to `sums`, a row for each segment."""
        segments, first_rows = self.within(start, start + len(values))
        if first_rows.size:
            sums[segments] += np.add.reduceat(values, first_rows)
