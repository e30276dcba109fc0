"""Fitting one output's paths by their free run.

Dead times, poles and curves are searched for. Numerators, levels and first states enter linearly, and are solved for at
each trial (variable projection: Golub and Pereyra, 1973). The errors first pass a filter that takes out slow drift.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, signal

from simkit.compiling.fields import Floats
from simkit.identification.paths import EARLIEST, Response, Shape
from simkit.identification.records import Record

Filter = tuple[Floats, Floats]  # a numerator and a denominator
PLAIN: Filter = np.ones(1), np.ones(1)
CURVED = 2.0  # deviations, beyond which a curve goes on straight


@dataclass(frozen=True)
class Candidate:
    shape: Shape
    numbers: Floats  # (inputs, the shape's numbers)
    input_curves: Floats  # (inputs, 0 or 2): the weights of the square and the cube
    output_curve: Floats  # (0 or 2,)

    @property
    def vector(self) -> Floats:
        return np.concatenate([self.numbers.ravel(), self.input_curves.ravel(), self.output_curve])

    def with_vector(self, vector: Floats) -> "Candidate":
        numbers, curves, rest = np.split(vector, np.cumsum([self.numbers.size, self.input_curves.size]))
        return Candidate(self.shape, numbers.reshape(self.numbers.shape), curves.reshape(self.input_curves.shape), rest)

    @property
    def complexity(self) -> int:
        return self.vector.size + len(self.numbers) * (1 + self.shape.zeros)


def slope_of(values: Floats, weights: Floats) -> Floats:
    within = np.clip(values, -CURVED, CURVED)
    return 1 + within * (2 * weights[0] + 3 * weights[1] * within) if weights.size else np.ones_like(values)


def curved(values: Floats, weights: Floats) -> Floats:
    if not weights.size:
        return values
    within = np.clip(values, -CURVED, CURVED)
    return within + within**2 * (weights[0] + weights[1] * within) + (values - within) * slope_of(within, weights)


class Solution(NamedTuple):
    candidate: Candidate
    numerators: Floats  # (inputs, zeros + 1), lowest power first
    run: Floats  # the fitted output at every row
    errors: Floats  # filtered, at the rows that were fitted
    columns: Floats  # filtered alike: of the numerators, and then of the levels and first states
    weights: Floats  # of those columns


class Fitter:
    def __init__(self, record: Record, whitening: Filter, fitted: np.ndarray | None = None) -> None:
        self.record, self.whitening = record, whitening
        self.rows = np.flatnonzero(~np.isnan(record.output) & (True if fitted is None else fitted))
        self.spans = [
            span
            for span in map(slice, *np.searchsorted(self.rows, [record.starts[:-1], record.starts[1:]]))
            if span.stop > span.start
        ]
        self.target = self.filtered(record.output[None])[0]
        self._responses: dict[tuple[Any, ...], tuple[Floats, Floats, float]] = {}

    def filtered(self, columns: Floats) -> Floats:
        """(columns, fitted rows). The filter starts anew in each segment."""
        columns = columns[:, self.rows]
        for span in self.spans if self.whitening is not PLAIN else ():
            columns[:, span] = signal.lfilter(*self.whitening, columns[:, span])
        return columns

    def _response(self, candidate: Candidate, k: int) -> tuple[Floats, Floats, float]:
        """Kept, since a derivative moves one path at a time."""
        key = k, candidate.shape, candidate.numbers[k].tobytes(), candidate.input_curves[k].tobytes()
        if key not in self._responses:
            if len(self._responses) > 50:
                self._responses.clear()
            response, starts = Response(candidate.shape, candidate.numbers[k]), self.record.starts
            forced = response.forced(curved(self.record.inputs[k], candidate.input_curves[k]), starts)
            self._responses[key] = forced[: candidate.shape.zeros + 1], response.free(starts), response.unit
        return self._responses[key]

    def solve(self, candidate: Candidate) -> Solution:
        record, rows = self.record, self.record.output.size
        forced, free, units = zip(*(self._response(candidate, k) for k in range(len(record.inputs))))
        local = [
            np.ones((1, rows)),
            *[np.arange(rows)[None] / rows] * candidate.shape.integrates,
            *free * (not record.at_rest),
        ]
        within = [
            np.vstack(local) * ((np.arange(rows) >= start) & (np.arange(rows) < stop))
            for start, stop in itertools.pairwise(record.starts)
        ]
        basis, count = np.vstack([*forced, *within]), sum(map(len, forced))
        columns = self.filtered(basis)
        weights = _least_squares(columns, self.target)
        run = weights @ basis
        for _ in range(3 * bool(candidate.output_curve.size)):  # Gauss-Newton, through the curve
            columns = self.filtered(basis * slope_of(run, candidate.output_curve))
            weights = weights + _least_squares(
                columns, self.target - self.filtered(curved(run, candidate.output_curve)[None])[0]
            )
            run = np.clip(weights @ basis, -1e3, 1e3)
        run = curved(run, candidate.output_curve)
        numerators = weights[:count].reshape(len(forced), -1) * np.power.outer(units, np.arange(len(forced[0])))
        return Solution(candidate, numerators, run, self.target - self.filtered(run[None])[0], columns, weights)

    def bounds(self, candidate: Candidate) -> tuple[Floats, Floats]:
        longest, shape = np.diff(self.record.starts).max(), candidate.shape
        times = [math.log(0.05), math.log(20 * longest)]
        ends = np.array(
            [[EARLIEST, longest / 2], *[times, [math.log(0.02), math.log(30)]] * shape.pairs, *[times] * shape.lags]
        )
        low, high = (
            np.append(
                np.tile(end, len(candidate.numbers)), np.full(candidate.vector.size - candidate.numbers.size, far)
            )
            for end, far in zip(ends.T, (-3, 3))
        )
        return low, high

    def fit(self, start: Candidate, trials: int = 25) -> Solution:
        (low, high), scale = self.bounds(start), np.ones(start.vector.size)
        scale[: start.numbers.size : start.shape.size] = (
            1 + 0.3 * np.abs(start.numbers[:, 0]) + 0.1 * np.exp(start.numbers[:, 1:2].sum(axis=1))
        )
        first = np.clip(start.vector, low + 1e-3, high - 1e-3)
        size = np.linalg.norm(self.solve(start.with_vector(first)).errors) + 1e-300

        def errors(steps: Floats) -> Floats:
            return self.solve(start.with_vector(first + (steps - 1) * scale)).errors / size

        ends = 1 + (low - first) / scale, 1 + (high - first) / scale
        found = optimize.least_squares(
            errors, np.ones(first.size), bounds=ends, diff_step=1e-5, ftol=2e-5, max_nfev=trials
        )
        return self.solve(start.with_vector(first + (found.x - 1) * scale))


def _least_squares(columns: Floats, target: Floats) -> Floats:
    products = columns @ columns.T
    size = np.sqrt(np.diag(products)) + 1e-150
    return np.asarray(
        np.linalg.solve(products / np.outer(size, size) + 1e-12 * np.eye(size.size), columns @ target / size) / size
    )
