"""Least squares over the parameters and every segment's first state, by Levenberg and Marquardt's method.

A penalty on the *defects*, by which each segment ends away from the next one's start, draws the segments into one run.
A state touches only its own segment and the one before, so the normal equations are banded, with a border.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from simkit.compiling.fields import Floats
from simkit.tools.identify.equations.shooting import Runner, segments
from simkit.tools.identify.equations.unknowns import Unknowns

SQUASHED = 3.0  # deviations of an output, beyond which an error counts by its logarithm
BLOWN_UP = 300.0  # the error, in such deviations, of a row that the equations did not reach
NUDGE = 1e-4  # of a coordinate or a state, for a slope; far above the integrator's error
LONGEST_STEP = 1.0  # of a coordinate, which is a factor of e
REFUSALS = 8  # trials on end that are no better, after which the minimum has been reached


class Data(NamedTuple):
    flows: Floats  # (rows, inputs)
    outputs: Floats  # (rows, outputs), with NaN where a reading is missing or wild
    spans: Sequence[slice]  # the recordings


class Trial(NamedTuple):
    coordinates: Floats
    firsts: Floats  # (segments, states)


class Problem:
    """Residuals are (segments, errors and then defects). An error is in deviations of its output, times `weights`."""

    def __init__(self, runner: Runner, unknowns: Unknowns, data: Data, length: int) -> None:
        self.runner, self.unknowns, self.data, self.rows = runner, unknowns, data, segments(data.spans, length)
        places = self.rows[:, 1, None] + np.arange((self.rows[:, 2] - self.rows[:, 1]).max())
        self.inside, self.places = places < self.rows[:, 2, None], np.minimum(places, len(data.outputs) - 1)
        self.readings = np.where(self.inside[..., None], data.outputs[self.places], np.nan)
        self.seen, self.scales = ~np.isnan(self.readings), np.nanstd(data.outputs, axis=0)
        self.joined = np.append(self.rows[1:, 0] == self.rows[:-1, 0], False)  # to the next segment
        self.weights, self.ties = np.ones(self.scales.size), np.zeros(len(runner.equations.states))
        self.ends = unknowns.coordinates(unknowns.low), unknowns.coordinates(unknowns.high)

    def run(self, trial: Trial) -> tuple[Floats, Floats]:
        values = dict(zip(self.unknowns.names, self.unknowns.values(trial.coordinates)))
        return self.runner.run(values, self.data.flows, self.rows, trial.firsts)

    def by_row(self, values: Floats) -> Floats:
        """From segments and their rows to the log's rows."""
        found = np.full((len(self.data.outputs), *values.shape[2:]), np.nan)
        found[self.places[self.inside]] = values[self.inside]
        return found

    def _raw(self, trial: Trial, following: Floats) -> Floats:
        outputs, lasts = self.run(trial)
        errors = SQUASHED * np.arcsinh((outputs - self.readings) / (SQUASHED * self.scales)) * self.weights
        defects = np.where(self.joined[:, None], (lasts - following) * self.ties, 0.0)
        return np.hstack([np.where(self.seen, errors, 0.0).reshape(len(self.rows), -1), defects])

    def residuals(self, trial: Trial) -> Floats:
        return self._raw(trial, np.roll(trial.firsts, -1, axis=0))

    def cost(self, residuals: Floats) -> float:
        worst = SQUASHED * np.arcsinh(BLOWN_UP) * max(self.weights.max(), 1.0)
        return float(np.sum(np.where(np.abs(residuals) < 1e100, residuals, worst) ** 2))

    def slopes(self, trial: Trial, residuals: Floats, central: bool = False) -> Floats:
        """(segments, residuals, own states and then coordinates). One run nudges a state in every segment at once."""
        n, following, columns = self.ties.size, np.roll(trial.firsts, -1, axis=0), []
        sizes = np.abs(trial.firsts).max(axis=0)
        for k, size in enumerate([*np.where(sizes, sizes, 1.0), *np.ones(trial.coordinates.size)]):

            def nudged(sign: float, k: int = k, size: float = size) -> Floats:
                change = sign * NUDGE * size * (np.arange(n + trial.coordinates.size) == k)
                moved = Trial(trial.coordinates + change[n:], trial.firsts + change[:n])
                return np.asarray((self._raw(moved, following) - residuals) / change[k])

            at = None if k < n else trial.coordinates[k - n]
            signs = [
                own for own in (1, -1) if at is None or self.ends[0][k - n] <= at + own * NUDGE <= self.ends[1][k - n]
            ]
            columns.append(np.mean([nudged(sign) for sign in signs[: 1 + central] or [1]], axis=0))
        slopes = np.stack(columns, axis=-1)
        return np.where(np.abs(slopes) < 1e100, slopes, 0.0)

    def tie(self, trial: Trial, tightness: float) -> None:
        """A defect then costs so many times as much as it would change the next segment's errors."""
        self.ties = np.zeros(self.ties.size)
        effects = self.slopes(trial, self.residuals(trial))[..., : self.ties.size]
        sizes = np.abs(trial.firsts).max(axis=0)
        least = self.weights.min() / np.where(sizes, sizes, np.inf)
        self.ties = tightness * np.maximum(np.sqrt(np.median(np.sum(effects**2, axis=1), axis=0)), least)


class NormalEquations:
    def __init__(self, problem: Problem, slopes: Floats, residuals: Floats) -> None:
        (count, n), self.ties = (len(slopes), problem.ties.size), problem.joined[:, None] * problem.ties
        whole = np.concatenate([slopes, np.where(np.abs(residuals) < 1e100, residuals, 0.0)[..., None]], axis=2)
        products, ahead = whole.transpose(0, 2, 1) @ whole, -self.ties[:-1, :, None] * whole[:-1, -n:]
        self.corner, border = products[:, n:, n:].sum(axis=0), products[:, :n, n:].copy()
        border[1:] += ahead[..., n:]
        self.border, self.band = border.reshape(count * n, -1), np.zeros((2 * n, count, n))
        for j in range(n):
            self.band[: n - j, :, j] = products[:, j:n, j].T
            self.band[n - j : 2 * n - j, :-1, j] = ahead[..., j].T
        self.band[0, 1:] += self.ties[:-1] ** 2

    def eliminated(self, damping: float) -> tuple[Floats, Floats]:
        """How the states answer the coordinates and the residuals, and the equations that are left for those."""
        band, diagonal = self.band.copy(), self.band[0]
        band[0] += damping * diagonal + 1e-13 * diagonal.max(axis=0) + 1e-100
        factor = linalg.cholesky_banded(band.reshape(len(band), -1), lower=True, check_finite=False)
        answers = linalg.cho_solve_banded((factor, True), self.border, check_finite=False)
        return answers, self.corner - self.border.T @ answers


def _stepped(problem: Problem, trial: Trial, normal: NormalEquations, damping: float) -> Trial:
    answers, reduced = normal.eliminated(damping)
    curvature, gradient, (low, high), at = reduced[:-1, :-1], reduced[:-1, -1], problem.ends, trial.coordinates
    free, step = ~(((at <= low) & (gradient > 0)) | ((at >= high) & (gradient < 0))), np.zeros(at.size)
    ridge = damping * max(np.diag(curvature).max(), 1e-100)
    for _ in range(40):
        step[free] = -np.linalg.solve((curvature + ridge * np.eye(at.size))[np.ix_(free, free)], gradient[free])
        if not np.abs(step).max() > LONGEST_STEP:
            break
        ridge *= 4
    step = np.clip(at + step, low, high) - at
    return Trial(at + step, trial.firsts - (answers @ np.append(step, 1.0)).reshape(trial.firsts.shape))


def minimised(problem: Problem, trial: Trial, iterations: int, tolerance: float) -> tuple[Trial, float]:
    """A trial at which the equations blow up is merely a costly one. Returns the best, and its cost."""
    cost, damping = problem.cost(residuals := problem.residuals(trial)), 1e-4
    for _ in range(iterations):
        normal, before = NormalEquations(problem, problem.slopes(trial, residuals), residuals), cost
        for refusals in range(REFUSALS + 1):
            try:
                tried = _stepped(problem, trial, normal, damping)
                own = (
                    problem.cost(found := problem.residuals(tried)) if np.isfinite(tried.coordinates).all() else np.inf
                )
            except np.linalg.LinAlgError:
                own = np.inf
            if own < cost:
                trial, residuals, cost, damping = tried, found, own, max(damping / 10, 1e-12)
                break
            if refusals == REFUSALS or own - cost < 0.01 * tolerance * cost:
                return trial, cost
            damping *= 4 * 2**refusals
        if before - cost < tolerance * cost and (damping < 1e-5 or refusals):
            break
    return trial, cost
