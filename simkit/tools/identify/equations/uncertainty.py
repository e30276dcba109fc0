"""How well a log tells each parameter, allowing for errors that are correlated from row to row."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import linalg, special
from scipy.sparse.csgraph import connected_components

from simkit.compiling.fields import Floats
from simkit.methods.filtering import lfilter
from simkit.tools.identify.equations.minimising import NormalEquations
from simkit.tools.identify.equations.search import FINEST, Found, independent_errors
from simkit.tools.identify.equations.summary import DeterminedParameter, ParameterSummary, UndeterminedParameter
from simkit.tools.identify.equations.unknowns import DEAD_TIME, OFF_BY, Unknowns

POLES = (0.4, 0.65, 0.8, 0.9, 0.95, 0.98, 0.993)  # of the correlated part of the errors
RISES = (1.5, 2.5, 5.0, 12.0, 40.0, 200.0)  # of their spectrum's root, from high frequencies to low
FLAT = 1e-8  # of the curvature that its parameters have alone: a direction with less is an error of the slopes
UNBOUNDED = 100.0  # the deviation that is given to such a direction's coordinate
TOGETHER = 0.7  # the correlation above which two parameters are named together
WIDEST_DRAWN = 0.3  # deviation of a coordinate, past which a straight line leaves the valley of good fits
RULED_OUT = 6.0  # a chi-square, by which another optimum must be worse
TOLD_TICKS = 2.0  # a dead time that is known to within these is determined, however short
Z_95 = 1.96


class Arma(NamedTuple):
    """An ARMA(1, 1) model of the errors."""

    pole: float
    zero: float

    def whitened(self, values: Floats) -> Floats:
        return np.asarray(lfilter([1, -self.pole], [1, -self.zero], values, axis=0))


_WITH_RISES = [Arma(pole, 1 - rise * (1 - pole)) for pole, rise in itertools.product(POLES, RISES)]
ERROR_MODELS = [Arma(0.0, 0.0), *(model for model in _WITH_RISES if model.zero > -0.5)]


def _colouring(errors: Floats, columns: Floats) -> tuple[Floats, Floats]:
    """Return the root of the errors' spectrum on a grid for `rfft` of twice their length, and the errors made white.

    It is averaged over the `ERROR_MODELS`, by a likelihood that is restricted, since the fit has taken up slow errors.
    """
    is_read = np.isfinite(errors)
    normalised = columns[is_read] / (np.linalg.norm(columns[is_read], axis=0) + 1e-300)
    table = np.column_stack([linalg.orth(normalised, 1e-7), errors[is_read]])
    freedom = max(len(table) - table.shape[1] + 1, 1)
    triangles = np.array([linalg.lapack.dgeqrf(model.whitened(table))[0].diagonal() for model in ERROR_MODELS])
    log_sizes = np.log(np.abs(triangles) + 1e-150)
    log_likelihoods = -freedom * log_sizes[:, -1] - log_sizes[:, :-1].sum(axis=1)
    log_likelihoods[1:] -= np.log(len(ERROR_MODELS))  # white errors are as likely as all the others together
    variances = np.exp(2 * log_sizes[:, -1]) / freedom

    cosines = np.cos(np.pi * np.arange(errors.size + 1) / errors.size)
    power = np.zeros(cosines.size)
    for weight, variance, (pole, zero) in zip(special.softmax(log_likelihoods), variances, ERROR_MODELS):
        if weight > 1e-4:
            power += weight * variance * (1 + zero**2 - 2 * zero * cosines) / (1 + pole**2 - 2 * pole * cosines)
    likeliest = ERROR_MODELS[int(np.argmax(log_likelihoods))]
    return np.sqrt(power), likeliest.whitened(np.nan_to_num(errors))


def _gradient_covariance(found: Found, net_slopes: Floats, state_slopes: Floats) -> Floats:
    """Return the covariance of the cost's gradient, for errors that are correlated in time and between outputs."""
    problem = found.problem
    segments, states = found.trial.firsts.shape
    shape = problem.readings.shape
    effects = np.nan_to_num(problem.by_row(net_slopes[:, :-states].reshape(*shape, -1)))
    errors = problem.by_row(np.where(problem.seen, found.best.residuals[:, :-states].reshape(shape), np.nan))
    fitted_columns = effects
    if segments == 1:
        first_state_effects = np.nan_to_num(problem.by_row(state_slopes[:, :-states].reshape(*shape, states)))
        fitted_columns = np.concatenate([effects, first_state_effects], axis=-1)

    coloured = []
    innovations = []
    for k, weight in enumerate(problem.weights):
        root, white = _colouring(errors[:, k], fitted_columns[:, k])
        spectrum = np.fft.rfft(effects[:, k], 2 * len(errors), axis=0) * np.maximum(root, FINEST * weight)[:, None]
        coloured.append(np.fft.irfft(spectrum, axis=0))
        innovations.append(white / (np.linalg.norm(white) + 1e-300))
    correlations = np.inner(innovations, innovations)
    np.fill_diagonal(correlations, 1.0)
    mixed = np.tensordot(correlations, coloured, axes=1)
    return np.asarray(np.tensordot(coloured, mixed, axes=([0, 1], [0, 1])))


def covariance(found: Found) -> Floats:
    """Return that of the coordinates, as a sandwich: the errors' spectrum between two inverses of the curvature."""
    problem = found.problem
    segments, states = found.trial.firsts.shape
    slopes = problem.exact_slopes(found.best, central=True)
    normal = NormalEquations(problem, slopes, found.best.residuals)
    state_answers = normal.eliminated(0.0)[0][:, :-1].reshape(segments, states, -1)
    net_slopes = slopes[..., states:] - slopes[..., :states] @ state_answers  # once the states have adapted
    net_slopes[:-1, -states:] += normal.ties[:-1, :, None] * state_answers[1:]
    curvature = np.tensordot(net_slopes, net_slopes, axes=([0, 1], [0, 1]))

    alone = np.sqrt(np.diag(normal.corner)[:-1]) + 1e-100
    sizes, directions = np.linalg.eigh(curvature / np.outer(alone, alone))
    is_told = sizes > FLAT
    told = directions[:, is_told] / alone[:, None]
    inverse = told / sizes[is_told] @ told.T
    flat = directions[:, ~is_told] / alone[:, None]
    flat /= np.linalg.norm(flat, axis=0)
    flat[np.abs(flat) < 1e-3] = 0.0
    middle = _gradient_covariance(found, net_slopes, slopes[..., :states])
    return np.asarray(inverse @ middle @ inverse + UNBOUNDED**2 * flat @ flat.T)


def with_rivals(found: Found, covariance: Floats) -> Floats:
    """Widen a covariance to reach any other optimum that the log allows, as when two tanks can change places."""
    independent = independent_errors(found.errors).sum()
    for rival in found.rivals:
        gap = rival.coordinates - found.trial.coordinates
        is_possible = independent * (rival.cost_ratio - 1) < RULED_OUT
        if is_possible and (gap**2 > 9 * np.diag(covariance)).any():
            covariance = covariance + np.outer(gap, gap) / 3
    return covariance


def parameter_entries(unknowns: Unknowns, at: Floats, covariance: Floats) -> dict[str, ParameterSummary]:
    """Return each parameter's entry in the summary.

    One is determined if its interval is narrower than itself, or than the least that its guess allows.
    """
    values = unknowns.values(at)
    deviations = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    margins = Z_95 * deviations * unknowns.units * np.cosh(at)
    is_delay = np.array([name == DEAD_TIME for name in unknowns.names])
    least_sizes = np.where(is_delay, TOLD_TICKS, np.where(unknowns.guesses, OFF_BY, 1.0)) * unknowns.units
    is_told = margins < np.maximum(np.abs(values), least_sizes)

    are_correlated = np.abs(covariance) / np.outer(deviations, deviations) > TOGETHER
    share_a_flat_direction = np.abs(covariance) > (0.01 * UNBOUNDED) ** 2
    _, groups = connected_components((are_correlated | share_a_flat_direction) & np.outer(~is_told, ~is_told))

    entries: dict[str, ParameterSummary] = {}
    for k, name in enumerate(unknowns.names):
        if is_told[k]:
            entries[name] = DeterminedParameter(
                determined=True,
                mean=float(values[k]),
                low=float(max(values[k] - margins[k], unknowns.low[k])),
                high=float(min(values[k] + margins[k], unknowns.high[k])),
                at_bound=bool(values[k] in (unknowns.low[k], unknowns.high[k])),
            )
        else:
            in_group = [other for other, group in zip(unknowns.names, groups) if group == groups[k]]
            entries[name] = UndeterminedParameter(
                determined=False,
                mean=float(values[k]),
                low=None,
                high=None,
                together_with=[other for other in in_group if other != name],
            )
    return entries


def drawn_values(unknowns: Unknowns, at: Floats, covariance: Floats, count: int) -> list[dict[str, float]]:
    """Draw parameters. A combination that the log does not tell has no effect within its range, and is not varied."""
    variances, directions = np.linalg.eigh(covariance)
    deviations = np.sqrt(np.maximum(variances, 0.0))
    deviations = np.where(deviations > 1, 0.0, np.minimum(deviations, WIDEST_DRAWN))
    draws = at + (np.random.default_rng(0).normal(size=(count, at.size)) * deviations) @ directions.T
    return [dict(zip(unknowns.names, unknowns.values(drawn).tolist())) for drawn in draws]
