"""A stretch of a log as one regression with some shifts in it, by maximum likelihood with Student t errors."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simkit.agents.detectors.regressors import denominator, lag_table, plain_weights
from simkit.agents.detectors.residuals import Lag
from simkit.compiling.fields import Floats
from simkit.methods.filtering import lfilter

DOF = 5.0  # of the errors, so that a lone outlier is no change
BLOCKS = (20, 80, 320)  # rows, over which errors are summed to see how far they are correlated
FEWEST_BLOCKS = 10
CANCELLED = 0.3  # an input's weights that sum to less than this share of their early sum may have changed sign
MOST_ROUNDS = 10  # of least squares
CONVERGED = 1.0  # the change of deviance that ends them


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
        self.values = values
        self.lags = lags
        self.others = others
        self.least_scale = least_scale  # of the errors
        self.rows = len(values)
        self.table = lag_table(values, lags)
        self.columns = np.array([column for column, _ in lags])  # the signal of each lag
        is_missing = np.isnan(np.column_stack([values[:, 0], self.table, others]))
        self.complete = np.asarray(~is_missing.any(axis=1))
        self.early_weights = plain_weights(values[: self.rows // 3], lags)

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
        weights = self.weights.copy()
        for shift, size in zip(self.shifts, self.sizes):
            if shift.column:
                of_input = self.stretch.columns == shift.column
                before = weights[of_input]
                after = before + size[0] * self.gain_weights[of_input]
                share_after = shift.shape(self.stretch.rows).mean()
                weights[of_input] += share_after * (np.sign(after @ before) * after - before)
        return weights

    def added(self) -> Floats:
        """What the levels and the trend add to the target."""
        total = np.zeros(self.stretch.rows)
        for shift, size in zip(self.shifts, self.sizes):
            if shift.is_added:
                total += size[0] * shift.shape(self.stretch.rows)
        return total

    def carriers(self, form: str, column: int) -> Floats:
        """The series whose weights a shift of this form changes, a column each."""
        stretch = self.stretch
        ones = np.ones(stretch.rows)
        if form not in ("gain", "slope", "dynamics"):
            return ones[:, None]
        chosen = stretch.columns == column if column else stretch.columns > 0
        effect = np.nan_to_num(stretch.table[:, chosen] @ self.gain_weights[chosen])
        if form == "gain":
            return effect[:, None]
        if form == "slope":
            return np.column_stack([stretch.centred(effect), ones])
        last = lag_table((stretch.values[:, 0] - self.added())[:, None], [(0, 1)])[:, 0]
        of_inputs = [stretch.centred(effect)] if chosen.any() else []
        return np.column_stack([stretch.centred(last), ones, *of_inputs])

    def signatures(self, shift: Shift) -> Floats:
        """What a unit of the shift adds to the regression's errors."""
        shape = shift.shape(self.stretch.rows)[:, None]
        if shift.is_added:
            return lfilter(self.polynomial, [1], shape, axis=0)
        return shape[:, :0] if shift.form == "noise" else shape * self.carriers(shift.form, shift.column)

    def inflation(self, shift: Shift) -> float:
        """By how much correlated or uneven errors multiply the evidence that chance gives for a shift."""
        complete = self.stretch.complete
        scores: Floats = self.errors * self.precisions * self.scales
        if shift.form == "noise":
            scores = self.stretch.centred(scores * self.errors / self.scales)
        scores = scores[complete]
        carrier = self.carriers(shift.form, shift.column)[complete, 0]
        terms = scores * carrier
        inflation = 1.0
        for block in BLOCKS:
            count = terms.size // block
            if count >= FEWEST_BLOCKS:
                sums = terms[: count * block].reshape(count, block).sum(axis=1)
                if_independent = block * np.mean(scores**2) * np.mean(carrier**2) + 1e-300
                by_chance = 1 + math.sqrt(2 / count)
                inflation = max(inflation, float(np.mean(sums**2) / if_independent) / by_chance)
        return inflation


def _student_scale(squares: Floats, least: float) -> float:
    """The scale of Student t errors, by a few steps of EM from their median."""
    if not squares.size:
        return least
    variance = max(2 * float(np.median(squares)), least**2)
    for _ in range(4):
        variance = max(variance * np.mean((DOF + 1) * squares / (DOF * variance + squares)), least**2)
    return math.sqrt(variance)


def _scales(stretch: Stretch, errors: Floats, shifts: Sequence[Shift]) -> Floats:
    """One for each run of rows between shifts of the noise."""
    edges = {0, stretch.rows} | {shift.start for shift in shifts if shift.form == "noise"}
    scales = np.ones(errors.size)
    for start, stop in itertools.pairwise(sorted(edges)):
        squares = errors[start:stop][stretch.complete[start:stop]] ** 2
        scales[start:stop] = _student_scale(squares, stretch.least_scale)
    return scales


def _weighted_least_squares(regressors: Floats, target: Floats, precisions: Floats) -> tuple[Floats, Floats]:
    """Return the solution, and its standard deviations."""
    weighted = regressors * precisions[:, None]
    norms = np.sqrt(np.einsum("ij,ij->j", regressors, weighted)) + 1e-150
    correlations = regressors.T @ weighted / np.outer(norms, norms)
    covariance = np.linalg.inv(correlations + 1e-12 * np.eye(norms.size))
    solution = covariance @ (target @ weighted / norms) / norms
    return solution, np.sqrt(np.abs(np.diag(covariance))) / norms


def _improved(fit: Fit, precisions: Floats) -> Fit:
    """One Gauss-Newton step. The lags of the target are taken without what is added to it."""
    stretch = fit.stretch
    signatures = [fit.signatures(shift) for shift in fit.shifts]
    remainder = stretch.values[:, :1] - fit.added()[:, None]
    table = stretch.table.copy()
    table[:, stretch.columns == 0] = lag_table(remainder, [lag for lag in stretch.lags if lag[0] == 0])
    centred = stretch.centred(np.column_stack([table, stretch.others, *signatures]))
    regressors = np.column_stack([centred, stretch.complete])
    target = stretch.centred(remainder[:, 0])
    solution, deviations = _weighted_least_squares(regressors, target, precisions)

    lag_count = len(stretch.lags)
    edges = np.cumsum([lag_count + stretch.others.shape[1], *(part.shape[1] for part in signatures)])
    sizes = [
        solution[start:stop] + (size if shift.is_added else 0.0)
        for shift, size, start, stop in zip(fit.shifts, fit.sizes, edges, edges[1:])
    ]
    errors = target - regressors @ solution
    scales = _scales(stretch, errors, fit.shifts)
    losses = (DOF + 1) * np.log1p((errors / scales) ** 2 / DOF) + 2 * np.log(scales)
    return dataclasses.replace(
        fit,
        weights=solution[:lag_count],
        sizes=sizes,
        deviations=deviations[edges[:-1]].tolist(),
        errors=errors,
        scales=scales,
        deviance=float(losses[stretch.complete].sum()),
    )


def _unfitted(stretch: Stretch) -> Fit:
    no_weights = np.zeros(len(stretch.lags))
    return Fit(
        stretch=stretch,
        shifts=[],
        weights=no_weights,
        sizes=[],
        deviations=[],
        gain_weights=no_weights,
        errors=np.zeros(stretch.rows),
        scales=np.ones(stretch.rows),
    )


def _uncancelled(pattern: Floats, stretch: Stretch) -> Floats:
    """Return the weights, with the early ones for an input whose gain may have changed sign, and so cancelled."""
    pattern = pattern.copy()
    for column in set(stretch.columns.tolist()) - {0}:
        of_input = stretch.columns == column
        early = stretch.early_weights[of_input]
        if abs(pattern[of_input].sum()) < CANCELLED * abs(early.sum()):
            pattern[of_input] = early
    return pattern


def fitted(stretch: Stretch, shifts: Sequence[Shift] = (), start: Fit | None = None) -> Fit:
    """Fit a stretch with these shifts, by iteratively reweighted least squares, from the `start` if there is one."""
    start = start or _unfitted(stretch)
    known = dict(zip(start.shifts, start.sizes))
    sizes = [known.get(shift, np.zeros(1)) for shift in shifts]
    fit = dataclasses.replace(start, stretch=stretch, shifts=list(shifts), sizes=sizes, deviance=math.inf)
    pattern = start.mean_weights() if any(shift.column for shift in start.shifts) else start.gain_weights
    precisions = start.precisions
    for shift in set(shifts) - known.keys():  # at first, a row that a new shift may explain is no outlier
        moved = slice(shift.start, shift.start + shift.width + 1)
        precisions[moved] = stretch.complete[moved] / start.scales[moved] ** 2
    for _ in range(MOST_ROUNDS):
        last_deviance = fit.deviance
        fit = _improved(dataclasses.replace(fit, gain_weights=pattern), precisions)
        precisions = fit.precisions
        pattern = fit.mean_weights()
        if abs(last_deviance - fit.deviance) < CONVERGED:
            break
    if any(shift.column for shift in shifts):
        return fit
    return dataclasses.replace(fit, gain_weights=_uncancelled(pattern, stretch))
