"""A stretch of a log as one regression with some shifts in it, by maximum likelihood with Student t errors."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simkit.agents.detectors.regressors import denominator, lag_table, plain_weights
from simkit.agents.detectors.residuals import Lag
from simkit.compiling.fields import Floats
from simkit.methods.filtering import lfilter

DOF = 5.0  # of the errors, so that a lone outlier is no change
BLOCKS = (20, 80, 320)  # rows, over which errors are summed to see how far they are correlated
FEWEST_BLOCKS = 10
CANCELLED = 0.3  # an input's weights that sum to less than this share of their early sum may have changed sign
MOST_ROUNDS, CONVERGED = 10, 1.0  # of least squares, and the change of deviance that ends them


class Shift(NamedTuple):
    """A change as the regression has it.

    A `level` is added to the output, and a `load` passes through the dynamics. A `gain` turns about an input of 0, and
    a `slope` about any point. A `trend` runs through the whole stretch, and is no change.
    """

    form: str  # one of those, `dynamics` or `noise`
    start: int  # the first row that it moves
    width: int = 1  # rows until it is complete
    column: int = 0  # the input of a gain

    def shape(self, rows: int) -> Floats:
        return np.clip((np.arange(rows) - self.start + 1) / self.width, 0.0, 1.0)

    @property
    def is_added(self) -> bool:
        return self.form in ("level", "trend")


class Stretch:
    """`values` has the target and then the inputs. `others` are further regressors."""

    def __init__(self, values: Floats, lags: Sequence[Lag], others: Floats, least_scale: float) -> None:
        self.values, self.lags, self.rows, self.others = values, lags, len(values), others
        self.table, self.columns = lag_table(values, lags), np.array([column for column, _ in lags])
        self.complete: Any = ~np.isnan(np.column_stack([values[:, 0], self.table, others])).any(axis=1)
        self.least_scale, self.early_weights = least_scale, plain_weights(values[: self.rows // 3], lags)

    def centred(self, columns: Floats) -> Floats:
        """About their means, and 0 in rows that are not complete."""
        return np.where(self.complete, (columns - columns[self.complete].mean(axis=0)).T, 0.0).T


@dataclass
class Fit:
    stretch: Stretch
    shifts: list[Shift]
    weights: Floats  # of the lags, before any shift
    sizes: list[Floats]  # of each shift's signatures
    deviations: list[float]  # of the first of those
    gain_weights: Floats  # the pattern among an input's lags that its gain multiplies
    errors: Floats  # 0 where a row is not complete
    scales: Floats  # of each row's error
    deviance: float = math.inf

    @property
    def polynomial(self) -> Floats:
        return denominator(self.stretch.lags, self.weights)

    @property
    def precisions(self) -> Floats:
        """The weight of each row in the next round of least squares."""
        return np.asarray(self.stretch.complete * (DOF + 1) / (DOF * self.scales**2 + self.errors**2))

    def mean_weights(self) -> Floats:
        """Over the stretch, with each gain's shift. One that changes its sign is turned back, so as not to cancel."""
        weights, stretch = self.weights.copy(), self.stretch
        for shift, size in zip(self.shifts, self.sizes):
            if shift.column:
                own = stretch.columns == shift.column
                after = weights[own] + size[0] * self.gain_weights[own]
                weights[own] += shift.shape(stretch.rows).mean() * (
                    np.sign(after @ weights[own]) * after - weights[own]
                )
        return weights

    def added(self) -> Floats:
        pairs = [(shift, size) for shift, size in zip(self.shifts, self.sizes) if shift.is_added]
        return sum((size[0] * shift.shape(self.stretch.rows) for shift, size in pairs), np.zeros(self.stretch.rows))

    def carriers(self, form: str, column: int) -> Floats:
        """The series whose weights a shift of this form changes, a column each."""
        stretch, ones = self.stretch, np.ones(self.stretch.rows)
        chosen = stretch.columns == column if column else stretch.columns > 0
        effect = np.nan_to_num(stretch.table[:, chosen] @ self.gain_weights[chosen])
        if form == "dynamics":
            last = lag_table((stretch.values[:, 0] - self.added())[:, None], [(0, 1)])[:, 0]
            return np.column_stack([stretch.centred(last), ones, *[stretch.centred(effect)] * bool(chosen.any())])
        return np.column_stack(
            [effect] if form == "gain" else [stretch.centred(effect), ones] if form == "slope" else [ones]
        )

    def signatures(self, shift: Shift) -> Floats:
        """What a unit of the shift adds to the regression's errors."""
        shape = shift.shape(self.stretch.rows)[:, None]
        if shift.is_added:
            return lfilter(self.polynomial, [1], shape, axis=0)
        return shape[:, :0] if shift.form == "noise" else shape * self.carriers(shift.form, shift.column)

    def inflation(self, shift: Shift) -> float:
        """By how much correlated or uneven errors multiply the evidence that chance gives for a shift."""
        bounded: Floats = self.errors * self.precisions * self.scales
        complete = self.stretch.complete
        carrier = self.carriers(shift.form, shift.column)[:, 0]
        bounded = self.stretch.centred(bounded * self.errors / self.scales) if shift.form == "noise" else bounded
        terms, ratios = (bounded * carrier)[complete], [1.0]
        for size in (own for own in BLOCKS if own * FEWEST_BLOCKS <= terms.size):
            sums = terms[: terms.size // size * size].reshape(-1, size).sum(axis=1)
            expected = size * np.mean(bounded[complete] ** 2) * np.mean(carrier[complete] ** 2) + 1e-300
            ratios.append(float(np.mean(sums**2) / expected) / (1 + math.sqrt(2 / sums.size)))
        return max(ratios)


def _scales(stretch: Stretch, errors: Floats, shifts: Sequence[Shift]) -> Floats:
    """One for each run of rows between shifts of the noise."""
    edges, scales = (
        sorted({0, stretch.rows, *(own.start for own in shifts if own.form == "noise")}),
        np.ones(errors.size),
    )
    for start, stop in itertools.pairwise(edges):
        squares = errors[start:stop][stretch.complete[start:stop]] ** 2
        variance = max(2 * float(np.median(squares)) if squares.size else 0.0, stretch.least_scale**2)
        for _ in range(4 * bool(squares.size)):
            variance = max(variance * np.mean((DOF + 1) * squares / (DOF * variance + squares)), stretch.least_scale**2)
        scales[start:stop] = math.sqrt(variance)
    return scales


def _improved(fit: Fit, precisions: Floats) -> Fit:
    """One step of Gauss and Newton's method. The lags of the target are taken without what is added to it."""
    stretch, own, signatures = fit.stretch, fit.stretch.columns == 0, [*map(fit.signatures, fit.shifts)]
    rest, table = stretch.values[:, :1] - fit.added()[:, None], stretch.table.copy()
    table[:, own] = lag_table(rest, [lag for lag in stretch.lags if lag[0] == 0])
    X: Any = np.column_stack([stretch.centred(np.column_stack([table, stretch.others, *signatures])), stretch.complete])
    y, weighted = stretch.centred(rest[:, 0]), X * precisions[:, None]
    norms = np.sqrt(np.einsum("ij,ij->j", X, weighted)) + 1e-150
    covariance = np.linalg.inv(X.T @ weighted / np.outer(norms, norms) + 1e-12 * np.eye(norms.size))
    solution, deviations = covariance @ (y @ weighted / norms) / norms, np.sqrt(np.abs(np.diag(covariance))) / norms
    ends = np.cumsum([own.size + stretch.others.shape[1], *(part.shape[1] for part in signatures)])
    sizes = [
        solution[start:stop] + (size if shift.is_added else 0.0)
        for shift, size, start, stop in zip(fit.shifts, fit.sizes, ends, ends[1:])
    ]
    weights = solution[: own.size]
    errors = y - X @ solution
    scales = _scales(stretch, errors, fit.shifts)
    losses = (DOF + 1) * np.log1p((errors / scales) ** 2 / DOF) + 2 * np.log(scales)
    found = weights, sizes, deviations[ends[:-1]].tolist(), fit.gain_weights, errors, scales
    return Fit(stretch, fit.shifts, *found, float(losses[stretch.complete].sum()))


def fitted(stretch: Stretch, shifts: Sequence[Shift] = (), start: Fit | None = None) -> Fit:
    """From the `start`, if there is one. The first round takes no row for an outlier, since a new shift may explain
    it."""
    zeros, ones = np.zeros(len(stretch.lags)), np.ones(stretch.rows)
    start = start or Fit(stretch, [], zeros, [], [], zeros, 0 * ones, ones)
    known = dict(zip(start.shifts, start.sizes))
    sizes = [known.get(shift, np.zeros(1)) for shift in shifts]
    fit = Fit(stretch, list(shifts), start.weights, sizes, [], start.gain_weights, start.errors, start.scales)
    precisions = start.precisions
    pattern = start.mean_weights() if any(shift.column for shift in start.shifts) else start.gain_weights
    for shift in set(shifts) - known.keys():
        moved = slice(shift.start, shift.start + shift.width + 1)
        precisions[moved] = stretch.complete[moved] / start.scales[moved] ** 2
    for _ in range(MOST_ROUNDS):
        before, fit = fit.deviance, _improved(dataclasses.replace(fit, gain_weights=pattern), precisions)
        precisions, pattern = fit.precisions, fit.mean_weights()
        if abs(before - fit.deviance) < CONVERGED:
            break
    if any(shift.column for shift in shifts):
        return fit
    for own in (stretch.columns == column for column in set(stretch.columns.tolist()) - {0}):
        cancels = abs(pattern[own].sum()) < CANCELLED * abs(stretch.early_weights[own].sum())
        pattern[own] = stretch.early_weights[own] if cancels else pattern[own]
    return dataclasses.replace(fit, gain_weights=pattern)
