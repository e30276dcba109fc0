"""The evidence for each fitted path: what each window says of it, and the plants that the log leaves open."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from simkit.compiling.fields import Floats
from simkit.methods.noise import fit_noise, least_squares
from simkit.methods.process import Friction, count_turns
from simkit.tools.identify.fitting import Fitter, Solution
from simkit.tools.identify.instruments import instruments_for
from simkit.tools.identify.search import Chosen, is_barred
from simkit.tools.identify.uncertainty import bootstrap, error_spectrum, variance_along, with_longest_dead_time
from simkit.tools.identify.windows import WindowEstimates, equally_informative_windows

DRAWS = 160
WIDENING = 1.35  # the noise's own size is estimated, a fit hides a little of it, and no form is quite the plant's
TEMPERING = 2.0  # rivals are weighed by their likelihood to the power of one over this, since no model is the truth
UNLIKELY = 0.01  # the chance below which a fit is taken to disagree with what the outside moves show
BIASED = 2.0  # standard errors, by which the pooled gain must differ from it for the same
TRUST_WHEN_REFUTED = 3.0  # the weight of the instrumental fit against all the others, once it has refuted them
WIDE_BAND = 1.0  # deviations of an input: a rival with so much friction tells another story altogether
SLOWEST_SHARE = 0.1  # of the frequencies, whose errors decide what a free run says of the dead time


class Evidence(NamedTuple):
    """For one path."""

    estimates: WindowEstimates
    reversals: float  # of its valve's stem; without friction, as many as could be wished
    prominence: float  # the size of its effect over that of the other paths, times its independent moves
    with_longest_dead_time: Solution


class Assessed(NamedTuple):
    solution: Solution
    draws: list[Solution]
    evidence: list[Evidence]  # for each path


class _Source(NamedTuple):
    """A fit about which plants are drawn."""

    fitter: Fitter
    solution: Solution
    spectrum: Floats  # of its whitened errors
    weight: float = 1.0


def _estimate_in_windows(fitter: Fitter, solution: Solution, k: int, spectrum: Floats, count: float) -> WindowEstimates:
    """Estimate the gain of path k in each of about `count` windows, with its shape held as it was fitted.

    Under feedback the estimates are by instrumental variables, so that the controller cannot bias them.
    """
    columns = solution.candidate.columns_of(k)
    effect = solution.weights[columns] @ solution.columns[columns]
    instrument = effect if fitter.instruments is None else fitter.seen(effect) @ fitter.instruments
    other_paths = np.delete(solution.columns, columns, axis=0)
    if len(other_paths):
        instrument = instrument - least_squares(other_paths, instrument) @ other_paths

    windows = equally_informative_windows(instrument**2, fitter.sample_starts, count)
    windows = [window for window in windows if instrument[window] @ effect[window] > 0] or [slice(0, effect.size)]
    ticks = []
    factors = []
    standard_errors = []
    for window in windows:
        within = np.zeros(effect.size)
        within[window] = instrument[window]
        strength = abs(within @ effect) + 1e-100
        factors.append(1 + within @ solution.errors / strength)
        standard_errors.append(math.sqrt(variance_along(within, spectrum) + 1e-150) / strength)
        rows = fitter.rows[window]
        ticks.append(fitter.record.ticks_of(slice(rows[0], rows[-1] + 1)))
    return WindowEstimates(ticks, np.array(factors), np.array(standard_errors))


def _reversals(chosen: Chosen, solution: Solution, k: int) -> float:
    """Count how often the stem turned back: of the fitted valve, or of a rival's much stickier one if that is fewer."""
    rival_paths = [rival.solution.candidate.paths[k] for rival in chosen.rivals]
    paths = [solution.candidate.paths[k], *(path for path in rival_paths if path.friction.band > WIDE_BAND)]
    counts = []
    for path in paths:
        if path.play:
            without_noise = Friction(backlash=path.friction.band / 4).stem(chosen.fitter.flow(path, k))
            counts.append(count_turns(without_noise))
    return min(counts, default=math.inf)


def _prominence(fitter: Fitter, solution: Solution, k: int) -> float:
    paths = solution.candidate.paths
    if len(paths) == 1:
        return math.inf
    columns = solution.candidate.columns_of(k)
    effect = solution.weights[columns] @ fitter.forced_responses(solution.candidate)[columns]
    others = fitter.run(solution) - effect
    response_time = max(path.dead_time + path.longest_lag for path in (paths[0], paths[k]))
    independent_moves = min(np.count_nonzero(np.diff(fitter.record.inputs[k])), effect.size / (response_time + 1))
    return float(effect.std() * independent_moves / (others.std() + 1e-30))


def _by_instruments(fitter: Fitter, start: Solution) -> tuple[Fitter, Solution]:
    instrumented = Fitter(fitter.record, instruments=instruments_for(fitter, start))
    return instrumented, instrumented.fit(start.candidate, trials=10)


def _fit_to_outside_moves(direct: _Source, windows: float) -> tuple[_Source, bool]:
    """Fit only what the outside moves explain, and test whether that refutes the direct fit (Hausman, 1978).

    Feedback biases the gain above all, so the windows' pooled estimate of that is tested too. A fit that is refuted
    has the wrong noise as well, so the instrumental one is then repeated with the noise that it leaves itself.
    """
    solution = direct.solution
    fitter, unbiased = _by_instruments(direct.fitter, solution)
    assert fitter.instruments is not None
    gained = np.sum(fitter.seen(solution.errors) ** 2) - np.sum(fitter.seen(unbiased.errors) ** 2)
    chi_square = gained / variance_along(fitter.instruments, direct.spectrum).mean()
    shape_differs = special.chdtrc(solution.candidate.numbers.size + 1, max(chi_square, 0.0)) < UNLIKELY
    estimates = _estimate_in_windows(fitter, solution, 0, direct.spectrum, windows)
    gain_differs = abs(estimates.pooled - 1) > BIASED * estimates.pooled_error
    if not (shape_differs or gain_differs) or is_barred(fitter, unbiased):
        return _Source(fitter, unbiased, direct.spectrum), False

    noise = fit_noise(fitter.left_over(unbiased))[0]
    refined_fitter, refined = _by_instruments(direct.fitter, direct.fitter.solve(unbiased.candidate.with_noise(noise)))
    if is_barred(refined_fitter, refined):
        return _Source(fitter, unbiased, direct.spectrum), True
    return _Source(refined_fitter, refined, error_spectrum(refined.errors, is_whitened=True)), True


def assess(chosen: Chosen, windows: float, draws: int = DRAWS) -> Assessed:
    """Estimate each path in windows, and draw the plants that the log leaves open.

    The draws are about the fit, about its rivals and, under feedback, about the fit to the outside moves alone. They
    are widened as far as the windows disagree.

    Parameters
    ----------
    chosen
        The fit to all the windows together, and its rivals.
    windows
        How many windows of the plant's own time scale the record holds.
    draws
        About how many plants to draw.
    """
    fitter = chosen.fitter
    solution = chosen.solution
    spectrum = error_spectrum(solution.errors, is_whitened=not chosen.by_free_run)
    direct = _Source(fitter, solution, spectrum)
    sources = [direct]
    for rival in chosen.rivals:
        sources.append(_Source(fitter, rival.solution, spectrum, weight=math.exp(-rival.worse_by / TEMPERING)))
    judged = direct  # the fit whose gain the windows estimate
    if fitter.record.closed:
        unbiased, is_refuted = _fit_to_outside_moves(direct, windows)
        weight = sum(source.weight for source in sources)
        sources.append(unbiased._replace(weight=TRUST_WHEN_REFUTED * weight if is_refuted else weight))
        judged = unbiased if is_refuted else direct._replace(fitter=unbiased.fitter)
    solution = judged.solution

    paths = range(len(solution.candidate.paths))
    estimates = [_estimate_in_windows(judged.fitter, solution, k, judged.spectrum, windows) for k in paths]
    inflation = WIDENING * float(np.median([estimate.birge_ratio for estimate in estimates]))
    total_weight = sum(source.weight for source in sources)
    drawn = []
    for seed, source in enumerate(sources):
        if count := round(draws * source.weight / total_weight):
            drawn += bootstrap(source.fitter, source.solution, source.spectrum * inflation**2, count, seed)

    if chosen.by_free_run:  # its likelihood takes errors that are slow for independent ones
        slowest = spectrum[: int(SLOWEST_SHARE * spectrum.size) + 1]
        inflation *= math.sqrt(slowest.mean() / np.median(spectrum))
    evidence = [
        Evidence(
            estimates=estimates[k],
            reversals=_reversals(chosen, solution, k),
            prominence=_prominence(fitter, solution, k),
            with_longest_dead_time=with_longest_dead_time(fitter, chosen.solution, k, inflation),
        )
        for k in paths
    ]
    return Assessed(solution, drawn, evidence)
