"""Levenberg and Marquardt's method for a multiple-shooting problem.

A state touches only its own segment and the one before, so the normal equations are banded, with a border.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from simkit.compiling.fields import Floats
from simkit.tools.identify.equations.problem import Evaluation, Problem, Trial, finite_or

LONGEST_STEP = 1.0  # of a coordinate, which is a factor of e
FIRST_DAMPING = 1e-4
LEAST_DAMPING = 1e-12
UNDAMPED = 1e-5  # below this, a step that gains little was not held back
REFUSALS = 8  # trials on end that are no better, after which the minimum has been reached
DOUBTFUL_REFUSALS = 3  # after so many, the slopes themselves may be at fault
RIDGES = 4.0 ** np.arange(40)  # factors on the damping, of which the least that keeps a step short is taken


class NormalEquations:
    """The states' part is a band, and the border and the corner have the coordinates and then the residuals."""

    def __init__(self, problem: Problem, slopes: Floats, residuals: Floats) -> None:
        segments = len(slopes)
        n = problem.ties.size
        self.ties = problem.joined[:, None] * problem.ties
        table = np.concatenate([slopes, finite_or(residuals, 0.0)[..., None]], axis=2)
        products = table.transpose(0, 2, 1) @ table
        with_next_state = -self.ties[:-1, :, None] * table[:-1, -n:]
        self.corner = products[:, n:, n:].sum(axis=0)
        border = products[:, :n, n:].copy()
        border[1:] += with_next_state[..., n:]
        self.border = border.reshape(segments * n, -1)
        self.band = np.zeros((2 * n, segments, n))
        for j in range(n):
            self.band[: n - j, :, j] = products[:, j:n, j].T
            self.band[n - j : 2 * n - j, :-1, j] = with_next_state[..., j].T
        self.band[0, 1:] += self.ties[:-1] ** 2

    def eliminated(self, damping: float) -> tuple[Floats, Floats]:
        """Return how the states answer the coordinates and the residuals, and the equations that are left for those."""
        diagonal = self.band[0]
        band = self.band.copy()
        band[0] += damping * diagonal + 1e-13 * diagonal.max(axis=0) + 1e-100
        _, answers, failure = lapack.dpbsv(band.reshape(len(band), -1), self.border, lower=True)
        if failure:
            raise np.linalg.LinAlgError("The states' normal equations are not positive definite.")
        return answers, self.corner - self.border.T @ answers


def _stepped(problem: Problem, trial: Trial, normal: NormalEquations, damping: float) -> Trial:
    answers, reduced = normal.eliminated(damping)
    curvature = reduced[:-1, :-1]
    gradient = reduced[:-1, -1]
    low, high = problem.ends
    at = trial.coordinates
    is_free = ~(((at <= low) & (gradient > 0)) | ((at >= high) & (gradient < 0)))

    step = np.zeros(at.size)
    if is_free.any():
        curvatures, directions = np.linalg.eigh(curvature[is_free][:, is_free])
        ridges = RIDGES * (damping * max(curvature.diagonal().max(), 1e-100))
        steps = -(gradient[is_free] @ directions) / (np.abs(curvatures) + ridges[:, None]) @ directions.T
        step[is_free] = steps[np.argmax(np.abs(steps).max(axis=1) <= LONGEST_STEP)]
    step = np.minimum(np.maximum(at + step, low), high) - at
    state_steps = answers[:, :-1] @ step + answers[:, -1]
    return Trial(at + step, trial.firsts - state_steps.reshape(trial.firsts.shape))


def _tried(problem: Problem, at: Evaluation, normal: NormalEquations, damping: float) -> Evaluation:
    failed = at._replace(cost=np.inf)
    try:
        trial = _stepped(problem, at.trial, normal, damping)
    except np.linalg.LinAlgError:
        return failed
    return problem.evaluate(trial) if np.isfinite(trial.coordinates).all() else failed


def minimised(
    problem: Problem,
    start: Evaluation,
    iterations: int,
    tolerance: float,
    is_pointless: Callable[[Evaluation, float], bool] | None = None,
) -> Evaluation:
    """Minimise a problem's cost, and return the best trial.

    The slopes are the forward sensitivities. If those lead nowhere, as when a log is coarse against its plant, they
    are replaced by differences of whole runs.

    Parameters
    ----------
    problem, start
        Where to begin.
    iterations
        The most steps.
    tolerance
        The search ends when a step gains less than this share of the cost.
    is_pointless
        It is given each new best trial and the cost before it, and ends the search by returning true.
    """
    best = start
    damping = FIRST_DAMPING
    find_slopes: Callable[[Evaluation], Floats] = problem.slopes
    for _ in range(iterations):
        normal = NormalEquations(problem, find_slopes(best), best.residuals)
        before = best.cost
        first_damping = damping
        for refusals in range(REFUSALS + 1):
            tried = _tried(problem, best, normal, damping)
            if tried.cost < before:
                break
            if refusals == REFUSALS or tried.cost - before < 0.01 * tolerance * before:
                return best
            damping *= 4 * 2**refusals
            if refusals == DOUBTFUL_REFUSALS and find_slopes != problem.exact_slopes:
                find_slopes = problem.exact_slopes
                normal = NormalEquations(problem, find_slopes(best), best.residuals)
                damping = first_damping
        best = tried
        damping = max(damping / 10, LEAST_DAMPING)
        has_converged = before - best.cost < tolerance * best.cost and (damping < UNDAMPED or refusals > 0)
        if has_converged or (is_pointless and is_pointless(best, before)):
            break
    return best
