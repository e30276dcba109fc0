"""What a log leaves open about a fit, and whether it is evidence of the plant at all."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, stats

from simkit.compiling.fields import Floats
from simkit.methods.noise import cosine_frequencies, fit_noise, least_squares
from simkit.methods.process import Friction
from simkit.tools.identify.fitting import Fitter, Path, Solution
from simkit.tools.identify.instruments import instruments_for
from simkit.tools.identify.search import Chosen, is_barred

DRAWS = 160
WIDENING = 1.2  # the noise's own size is estimated, and a fit hides a little of it
TEMPERING = 2.0  # rivals are weighed by their likelihood to the power of one over this, since no model is the truth
BLOCKS = 45  # into which the rows are cut; every third is held out
PARTS = 4  # of the log, that must agree
UNLIKELY = 0.01  # the chance below which a fit is taken to disagree with what the outside moves show
WIDE_BAND = 1.0  # deviations of an input: a rival with so much friction tells another story altogether
RULED_OUT = 3.0  # in the log likelihood, for a longer dead time


class Evidence(NamedTuple):
    """For one path."""

    excitation: float  # the chi-square with which outside moves explain what the path does
    advantage: float  # the log likelihood by which it beats no model, on rows that it did not see
    reversals: float  # of its valve's stem; without friction, as many as could be wished
    prominence: float  # the size of its effect over that of the other paths, times its independent moves
    parts: Floats  # the factor on its gain that each part of the log asks for
    spreads: Floats  # their standard errors

    @property
    def disagreement(self) -> float:
        """Birge's ratio: how many times further the parts are apart than their errors allow, but at least 1."""
        weights = self.spreads**-2
        scatter = weights @ (self.parts - np.average(self.parts, weights=weights)) ** 2
        return math.sqrt(max(float(scatter) / max(self.parts.size - 1, 1), 1.0))


class Assessed(NamedTuple):
    solution: Solution
    draws: list[Solution]
    latest: list[Solution]  # with each dead time as long as the log allows
    evidence: list[Evidence]


def _spectrum(errors: Floats, free_run: bool) -> Floats:
    """Of whitened errors: flat, or as a noise model has it, and more wherever the errors themselves show more."""
    frequencies, power = cosine_frequencies(errors.size), fft.dct(errors, norm="ortho")[1:] ** 2
    spectrum = np.full(power.size, power.mean() + 1e-60)
    if free_run:
        noise, white = fit_noise(errors)
        spectrum = white * noise.spectrum(frequencies)
    excess = ndimage.uniform_filter1d(power / spectrum, max(power.size // 12, 20), mode="reflect")
    return np.append(spectrum[0], spectrum * np.maximum(excess, 1.0))


def _variance_along(column: Floats, spectrum: Floats) -> float:
    """Of the errors' product with this column."""
    return float(fft.dct(column, norm="ortho") ** 2 @ spectrum) + 1e-300


def _draws(fitter: Fitter, solution: Solution, spectrum: Floats, count: int, seed: int) -> list[Solution]:
    """A bootstrap: noise like the errors is added, the searched numbers take one step, and the rest are solved for.

    A number that the data do not fix stays within its scale, and a step that the data rule out is shortened.
    """
    candidate, random = solution.candidate, np.random.default_rng(seed)
    (low, high, scales), numbers = fitter.limits(candidate), candidate.numbers
    slopes, level = fitter.slopes(solution, numbers, scales), float(np.median(spectrum))
    noises = fft.idct(np.sqrt(spectrum) * random.standard_normal((-(-count // 2), spectrum.size)), norm="ortho")
    pulls = level * random.standard_normal((len(noises), numbers.size)) - fitter.seen(noises) @ slopes.T
    steps = np.linalg.solve(slopes @ slopes.T + level * np.eye(numbers.size), pulls.T).T

    def squares(own: Solution, noise: Floats) -> float:
        return float(np.sum(fitter.seen(own.errors + noise) ** 2))

    draws, has_zero = [], any(path.form.zero for path in candidate.paths)
    for step, noise in zip(np.vstack([steps, -steps]), np.vstack([noises, -noises])):
        allowed = squares(solution, noise) + numbers.size * level
        for shortened in (1.0, 0.6, 0.3, 0.0):
            drawn = fitter.solve(candidate.with_numbers(np.clip(numbers + shortened * step * scales, low, high)), noise)
            if squares(drawn, noise) <= allowed and not (has_zero and is_barred(fitter, drawn)):
                break
        draws.append(drawn)
    return draws


def _latest(fitter: Fitter, solution: Solution, k: int, inflation: float) -> Solution:
    """The fit with the longest dead time on a path that the log does not rule out: a profile of the likelihood."""
    place, latest = sum(len(path.numbers) for path in solution.candidate.paths[:k]), solution
    step = 0.1 * (fitter.spacing + solution.candidate.paths[k].dead_time + 1)
    for _ in range(8):
        start = latest.candidate.with_path(k, dead_time=latest.candidate.paths[k].dead_time + step)
        trial = fitter.fit(start, 5, noise=False, held=(place,))
        if (trial.cost - solution.cost) / inflation**2 > RULED_OUT or is_barred(fitter, trial):
            break
        latest, step = trial, 1.5 * step
    return latest


def _unseen(fitter: Fitter, solution: Solution) -> tuple[np.ndarray, Solution]:
    """Every third block of samples, and the errors of a fit that has seen none of those."""
    held = (np.arange(fitter.rows.size) * min(BLOCKS, fitter.rows.size // 2) // fitter.rows.size) % 3 == 1
    left_out = np.zeros(fitter.record.output.size, bool)
    left_out[fitter.rows[held]] = True
    refitted = Fitter(fitter.record, left_out).fit(solution.candidate, 10, noise=False)
    whole = fitter.solve(refitted.candidate)
    return held, whole._replace(
        weights=refitted.weights, errors=whole.errors + (whole.weights - refitted.weights) @ whole.columns
    )


def held_out_error(fitter: Fitter, solution: Solution) -> float:
    """Of the whitened errors on rows that were not fitted, over the output's deviation."""
    held, unseen = _unseen(fitter, solution)
    return float(np.sqrt(np.mean(unseen.errors[held] ** 2)))


def _reversals(fitter: Fitter, path: Path, k: int) -> float:
    if not path.play:
        return math.inf
    turns = Friction(backlash=path.friction.band / 4).stem(fitter.flow(path, k))  # so that noise does not count
    directions = np.sign(np.diff(turns))
    return int(np.count_nonzero(np.diff(directions[directions != 0])))


def _prominence(fitter: Fitter, solution: Solution, k: int) -> float:
    basis, own, path = fitter.basis(solution.candidate), solution.places(k), solution.candidate.paths[k]
    effect = solution.weights[own] @ basis[own]
    slowest = max(each.dead_time + each.form.time(each.poles) for each in (solution.candidate.paths[0], path))
    moves = min(np.count_nonzero(np.diff(fitter.record.inputs[k])), effect.size / (slowest + 1))
    paths = solution.places(len(solution.candidate.paths) - 1).stop
    others = solution.weights @ basis - effect if paths > own.stop - own.start else 0.0
    return float(effect.std() * moves / (np.std(others) + 1e-30))


def _evidence(chosen: Chosen, seen: Fitter, solution: Solution, spectrum: Floats) -> list[Evidence]:
    fitter, found = chosen.fitter, []
    held, unseen = _unseen(fitter, chosen.solution)
    for k in range(len(solution.candidate.paths)):
        suspected = [path for _, rival in chosen.rivals if (path := rival.candidate.paths[k]).friction.band > WIDE_BAND]
        own = solution.places(k)
        others = np.delete(solution.columns, own, axis=0)
        effect = solution.weights[own] @ solution.columns[own]
        probe = effect if seen.instruments is None else seen.seen(effect) @ seen.instruments
        probe = probe - least_squares(others, probe) @ others if len(others) else probe
        shares = np.cumsum(probe**2) / (probe @ probe + 1e-300)
        parts = [probe * (np.minimum((shares * PARTS).astype(int), PARTS - 1) == part) for part in range(PARTS)]
        parts = [part for part in parts if part @ effect > 0] or [probe]
        sizes = np.array([part @ effect for part in parts]) + 1e-150
        spreads = np.sqrt([_variance_along(part, spectrum) for part in parts]) / sizes
        without = fitter.residuals(
            unseen.candidate,
            np.where(np.isin(np.arange(unseen.weights.size), range(own.start, own.stop)), 0, unseen.weights),
        )
        bare = dataclasses.replace(
            unseen.candidate,
            noise=unseen.candidate.noise
            if chosen.free_run
            else fit_noise(without[fitter.rows], not unseen.candidate.shared_poles)[0],
        )
        plain = fitter.whitened(bare, without[None])[0]
        left = (np.mean(unseen.errors[held] ** 2) + 1e-30) / (np.mean(plain[held] ** 2) + 1e-30)
        found.append(
            Evidence(
                float((probe @ effect) ** 2 / _variance_along(probe, spectrum)),
                -held.sum() / 2 * math.log(left),
                min(_reversals(fitter, own, k) for own in (solution.candidate.paths[k], *suspected)),
                _prominence(fitter, solution, k),
                1 + np.array([part @ solution.errors for part in parts]) / sizes,
                spreads,
            )
        )
    return found


def _from_outside(chosen: Chosen, spectrum: Floats) -> tuple[Fitter, Solution, bool]:
    """The fit to what outside moves explain, which feedback cannot bias, and whether it refutes the chosen one."""
    fitter, solution = chosen.fitter, chosen.solution
    seen = Fitter(fitter.record, instruments=instruments_for(fitter, solution))
    assert seen.instruments is not None
    unbiased = seen.fit(solution.candidate, 10)
    gained = np.sum(seen.seen(solution.errors) ** 2) - np.sum(seen.seen(unbiased.errors) ** 2)
    level = np.mean([_variance_along(own, spectrum) for own in seen.instruments])
    refuted = stats.chi2.sf(gained / level, solution.candidate.numbers.size + 1) < UNLIKELY
    return seen, unbiased, bool(refuted and not is_barred(seen, unbiased))


def assess(chosen: Chosen, draws: int = DRAWS) -> Assessed:
    """Draws of the plant that the log leaves open: about the fit, about its rivals and, under feedback, about the fit
    to the outside moves alone. They are widened as far as the parts of the log disagree."""
    fitter, solution = chosen.fitter, chosen.solution
    spectrum, seen = _spectrum(solution.errors, chosen.free_run), fitter
    sources = [(fitter, solution, 1.0), *((fitter, own, math.exp(-worse / TEMPERING)) for worse, own in chosen.rivals)]
    if fitter.record.closed:
        seen, unbiased, refuted = _from_outside(chosen, spectrum)
        sources.append((seen, unbiased, sum(weight for *_, weight in sources) * (3 if refuted else 1)))
        solution = unbiased if refuted else solution
    evidence = _evidence(chosen, seen, solution, spectrum)
    inflation = WIDENING * float(np.median([own.disagreement for own in evidence]))
    total, drawn = sum(weight for *_, weight in sources), []
    for seed, (own, centre, weight) in enumerate(sources):
        if count := round(draws * weight / total):
            drawn += _draws(own, centre, spectrum * inflation**2, count, seed)
    colour = math.sqrt(np.mean(spectrum[: spectrum.size // 10 + 1]) / np.median(spectrum)) if chosen.free_run else 1.0
    latest = [_latest(fitter, chosen.solution, k, inflation * colour) for k in range(len(evidence))]
    return Assessed(solution, drawn, latest, evidence)
