"""What a log leaves open about a fit: the spectrum of its errors, draws of the plant, and the longest dead time."""

import numpy as np
from scipy import fft, ndimage

from simkit.compiling.fields import Floats
from simkit.methods.noise import cosine_frequencies, fit_noise
from simkit.tools.identify.fitting import Fitter, Solution
from simkit.tools.identify.search import is_barred

SPECTRUM_BANDS = 12  # over which the periodogram is smoothed
FEWEST_LINES = 20  # in such a band
SHORTENINGS = (1.0, 0.6, 0.3, 0.0)  # of a draw's step, until the data allow it
RULED_OUT = 3.0  # in the log likelihood, for a longer dead time
PROFILE_STEPS = 8


def error_spectrum(errors: Floats, is_whitened: bool) -> Floats:
    """Return the errors' variance in each term of their cosine transform.

    It is flat, or as a model of the noise has it, and more wherever the errors themselves show more.
    """
    power = fft.dct(errors, norm="ortho")[1:] ** 2
    if is_whitened:
        spectrum = np.full(power.size, power.mean() + 1e-60)
    else:
        noise, white_variance = fit_noise(errors)
        spectrum = white_variance * noise.spectrum(cosine_frequencies(errors.size))
    band = max(power.size // SPECTRUM_BANDS, FEWEST_LINES)
    excess = ndimage.uniform_filter1d(power / spectrum, band, mode="reflect")
    return np.append(spectrum[0], spectrum * np.maximum(excess, 1.0))


def variance_along(columns: Floats, spectrum: Floats) -> Floats:
    """Return the variance of the errors' product with each of these columns."""
    return np.asarray(fft.dct(columns, norm="ortho") ** 2 @ spectrum + 1e-300)


def bootstrap(fitter: Fitter, solution: Solution, spectrum: Floats, count: int, seed: int) -> list[Solution]:
    """Draw plants by a parametric bootstrap, in antithetic pairs.

    Noise like the errors is added, the searched numbers take one Gauss-Newton step, and the weights are solved for.
    A number that the data do not fix stays within its scale, and a step that the data rule out is shortened.
    """
    random = np.random.default_rng(seed)
    candidate = solution.candidate
    numbers = candidate.numbers
    low, high, scales = fitter.limits(candidate)
    slopes = fitter.slopes(solution, numbers, scales)
    variance = float(np.median(spectrum))

    pairs = (count + 1) // 2
    noises = fft.idct(np.sqrt(spectrum) * random.standard_normal((pairs, spectrum.size)), norm="ortho")
    pulls = variance * random.standard_normal((pairs, numbers.size)) - fitter.seen(noises) @ slopes.T
    steps = np.linalg.solve(slopes @ slopes.T + variance * np.eye(numbers.size), pulls.T).T

    def sum_of_squares(fitted: Solution, noise: Floats) -> float:
        return float(np.sum(fitter.seen(fitted.errors + noise) ** 2))

    has_zeros = any(path.form.has_zeros for path in candidate.paths)
    draws = []
    for step, noise in zip(np.vstack([steps, -steps]), np.vstack([noises, -noises])):
        allowed = sum_of_squares(solution, noise) + numbers.size * variance
        for shortening in SHORTENINGS:
            moved = np.clip(numbers + shortening * step * scales, low, high)
            drawn = fitter.solve(candidate.with_numbers(moved), added=noise)
            if sum_of_squares(drawn, noise) <= allowed and not (has_zeros and is_barred(fitter, drawn)):
                break
        draws.append(drawn._replace(columns=np.empty(0), states=np.empty(0), errors=np.empty(0)))  # to save memory
    return draws


def with_longest_dead_time(fitter: Fitter, solution: Solution, k: int, inflation: float) -> Solution:
    """Return the fit with the longest dead time on path k that the log allows, by profiling the likelihood."""
    place = sum(len(path.numbers) for path in solution.candidate.paths[:k])
    step = 0.1 * (fitter.spacing + solution.candidate.paths[k].dead_time + 1)
    latest = solution
    for _ in range(PROFILE_STEPS):
        later = latest.candidate.paths[k].dead_time + step
        trial = fitter.fit(latest.candidate.with_changed_path(k, dead_time=later), trials=5, noise=False, held=[place])
        if (trial.cost - solution.cost) / inflation**2 > RULED_OUT or is_barred(fitter, trial):
            break
        latest = trial
        step *= 1.5
    return latest
