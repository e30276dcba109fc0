"""How well a log tells each parameter, allowing for errors that are correlated from row to row."""

import itertools
from typing import Any

import numpy as np
from scipy import linalg, signal, special
from scipy.sparse.csgraph import connected_components

from simkit.compiling.fields import Floats
from simkit.tools.identify.equations.problem import NormalEquations
from simkit.tools.identify.equations.search import FINEST, Found, persistence
from simkit.tools.identify.equations.unknowns import DEAD_TIME, OFF_BY, Unknowns

POLES = (0.4, 0.65, 0.8, 0.9, 0.95, 0.98, 0.993)  # of the correlated part of the errors
RISES = (1.5, 2.5, 5.0, 12.0, 40.0, 200.0)  # of their spectrum's root, from high frequencies to low
FLAT = 1e-8  # of the curvature that its parameters have alone: a direction with less is an error of the slopes
UNBOUNDED = 100.0  # the deviation that is given to such a direction's coordinate
TOGETHER = 0.7  # the correlation above which two parameters are named together
WIDEST_DRAWN = 0.3  # deviation of a coordinate, past which a straight line leaves the valley of good fits
RULED_OUT = 6.0  # a chi-square, by which another optimum must be worse
TOLD_TICKS = 2.0  # a dead time that is known to within these is determined, however short


def _colouring(errors: Floats, columns: Floats) -> tuple[Floats, Floats]:
    """The root of the errors' spectrum on a grid for `rfft` of twice their length, and the errors made white.

    It is averaged over ARMA(1, 1) models, by a likelihood that is restricted, since the fit has taken up slow errors.
    """
    seen = np.isfinite(errors)
    table = np.column_stack(
        [linalg.orth(columns[seen] / (np.linalg.norm(columns[seen], axis=0) + 1e-300), 1e-7), errors[seen]]
    )
    models = [(0.0, 0.0)] + [
        (pole, zero) for pole, rise in itertools.product(POLES, RISES) if (zero := 1 - rise * (1 - pole)) > -0.5
    ]
    free, scores, variances = max(len(table) - table.shape[1] + 1, 1), [], []
    for pole, zero in models:
        sizes = np.abs(np.diag(np.linalg.qr(signal.lfilter([1, -pole], [1, -zero], table, axis=0), "r"))) + 1e-150
        variances.append(sizes[-1] ** 2 / free)
        scores.append(-free * np.log(sizes[-1]) - np.log(sizes[:-1]).sum() - np.log(len(models)) * (pole > 0))
    z = np.exp(-1j * np.pi * np.arange(errors.size + 1) / errors.size)
    power = sum(
        weight * variance * np.abs((1 - zero * z) / (1 - pole * z)) ** 2
        for weight, variance, (pole, zero) in zip(special.softmax(scores), variances, models)
        if weight > 1e-4
    )
    pole, zero = models[int(np.argmax(scores))]
    return np.sqrt(power), signal.lfilter([1, -pole], [1, -zero], np.nan_to_num(errors))


def covariance(found: Found) -> Floats:
    """Of the coordinates, as a sandwich: the errors' spectrum between two inverses of the curvature."""
    problem, (count, n) = found.problem, found.trial.firsts.shape
    slopes = problem.slopes(found.trial, residuals := problem.residuals(found.trial), central=True)
    answers, _ = (normal := NormalEquations(problem, slopes, residuals)).eliminated(0.0)
    answers = answers[:, :-1].reshape(count, n, -1)
    net = slopes[..., n:] - slopes[..., :n] @ answers  # once the states have adapted
    net[:-1, -n:] += normal.ties[:-1, :, None] * answers[1:]
    curvature = np.einsum("sri,srj->ij", net, net)
    effects = np.nan_to_num(problem.by_row(net[:, :-n].reshape(*problem.readings.shape, -1)))
    errors = problem.by_row(np.where(problem.seen, residuals[:, :-n].reshape(problem.readings.shape), np.nan))
    own_states = np.nan_to_num(problem.by_row(slopes[:, :-n, :n].reshape(*problem.readings.shape, n)))
    coloured, innovations = [], []
    for k, weight in enumerate(problem.weights):
        root, white = _colouring(errors[:, k], np.hstack([effects[:, k], own_states[:, k, : n * (count == 1)]]))
        spectrum = np.fft.rfft(effects[:, k], 2 * len(errors), axis=0) * np.maximum(root, FINEST * weight)[:, None]
        coloured.append(np.fft.irfft(spectrum, axis=0))
        innovations.append(white / (np.linalg.norm(white) + 1e-300))
    shared = np.inner(innovations, innovations)
    np.fill_diagonal(shared, 1.0)
    middle = np.einsum("kl,kri,lrj->ij", shared, coloured, coloured, optimize=True)
    alone = np.sqrt(np.diag(normal.corner)[:-1]) + 1e-100
    sizes, directions = np.linalg.eigh(curvature / np.outer(alone, alone))
    told, flat = (directions[:, kept] / alone[:, None] for kept in (sizes > FLAT, sizes <= FLAT))
    inverse, flat = told / sizes[sizes > FLAT] @ told.T, flat / np.linalg.norm(flat, axis=0)
    flat[np.abs(flat) < 1e-3] = 0.0
    return np.asarray(inverse @ middle @ inverse + UNBOUNDED**2 * flat @ flat.T)


def with_rivals(found: Found, covariance: Floats) -> Floats:
    """Widened to reach any other optimum that the log does not rule out, as when two tanks can change places."""
    lasting = np.clip(persistence(errors := found.errors), 0, 1)
    independent = np.isfinite(errors).sum(axis=0) @ ((1 - lasting) / (1 + lasting))
    for coordinates, ratio in found.rivals:
        gap = coordinates - found.trial.coordinates
        if independent * (ratio - 1) < RULED_OUT and (gap**2 > 9 * np.diag(covariance)).any():
            covariance = covariance + np.outer(gap, gap) / 3
    return covariance


def parameter_entries(unknowns: Unknowns, at: Floats, covariance: Floats) -> dict[str, dict[str, Any]]:
    """One is determined if its interval is narrower than itself, or than the least that its guess allows."""
    values, spread = unknowns.values(at), 1.96 * np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    reach, delay = spread * unknowns.units * np.cosh(at), np.array([name == DEAD_TIME for name in unknowns.names])
    least = np.where(delay, TOLD_TICKS, np.where(unknowns.guesses, OFF_BY, 1.0)) * unknowns.units
    told = reach < np.maximum(np.abs(values), least)
    linked = (1.96**2 * np.abs(covariance) / np.outer(spread, spread) > TOGETHER) | (
        np.abs(covariance) > (0.01 * UNBOUNDED) ** 2
    )
    groups = connected_components(linked & np.outer(~told, ~told))[1]
    low, high = np.maximum(values - reach, unknowns.low), np.minimum(values + reach, unknowns.high)
    return {
        name: {"determined": bool(told[k]), "mean": float(values[k])}
        | (
            {
                "low": float(low[k]),
                "high": float(high[k]),
                "at_bound": bool(values[k] in (unknowns.low[k], unknowns.high[k])),
            }
            if told[k]
            else {
                "low": None,
                "high": None,
                "together_with": [
                    own for own, group in zip(unknowns.names, groups) if group == groups[k] and own != name
                ],
            }
        )
        for k, name in enumerate(unknowns.names)
    }


def drawn_values(unknowns: Unknowns, at: Floats, covariance: Floats, count: int) -> list[dict[str, float]]:
    """A combination that the log does not tell has no effect within its range, and is not varied."""
    variances, directions = np.linalg.eigh(covariance)
    deviations = np.sqrt(np.maximum(variances, 0.0))
    deviations = np.where(deviations > 1, 0.0, np.minimum(deviations, WIDEST_DRAWN))
    draws = at + (np.random.default_rng(0).normal(size=(count, at.size)) * deviations) @ directions.T
    return [dict(zip(unknowns.names, unknowns.values(own).tolist())) for own in draws]
