"""How well a model predicts, where its inputs move it."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.noise import least_squares
from simkit.tools.identify.fitting import Fitter, Solution
from simkit.tools.identify.instruments import lag_bank

SLOPES_PER_WINDOW = 40  # spans of a window, over each of which an integrator's slope is taken
HELD_OUT_BLOCKS = 45  # into which the samples are cut; every third is held out


class Prediction(NamedTuple):
    """A free run that begins afresh in each window."""

    run: Floats  # at each row
    error: float  # its root mean square, over that of no model
    shares: Floats  # of the excitation, in each window


def _trends(rows: int, degree: int) -> Floats:
    """Return (degree + 1, rows): a level, and the drift of each integrator."""
    return np.linspace(-1, 1, rows) ** np.arange(degree + 1)[:, None]


def predict_in_windows(fitter: Fitter, solution: Solution, windows: list[slice]) -> Prediction:
    """Run a model on its inputs alone, and compare it with the output in each window.

    The loads move the level from one window to the next, and an integrator's slope, so those are fitted in each. No
    model has the same freedom, and for a plant that settles it is the window's mean.

    Under feedback the input also answers the loads, which no free run can follow. There the comparison is of the
    parts that the outside moves explain, as in an average over the steps. An integrator adds up the loads, so there it
    is judged on its slope.
    """
    record = fitter.record
    candidate = solution.candidate
    target = fitter.target(candidate)
    first_states = fitter.state_response(candidate, solution.state_weights)
    forced = solution.weights @ fitter.forced_responses(candidate)
    explanatory = []
    if record.closed:
        # Slower lags than an integrator's slope is taken over would follow the drift of its load.
        longest = (windows[0].stop - windows[0].start) / SLOPES_PER_WINDOW if candidate.integrators else np.inf
        explanatory = [row for signal in record.excitation for row in lag_bank(fitter, signal, longest)]
    signals = np.array([target, target - forced - first_states, forced, *explanatory])
    exciting = slice(3, None) if record.closed else slice(2, 3)

    run = np.full(target.size, np.nan)
    detrended = []
    energies = np.zeros(len(windows))
    for place, window in enumerate(windows):
        is_sampled = ~np.isnan(target[window])
        trends = _trends(is_sampled.size, candidate.integrators)
        if is_sampled.sum() <= len(trends):
            continue
        samples = signals[:, window][:, is_sampled]
        weights = least_squares(trends[:, is_sampled], samples)
        trust = 1.0 if record.segment_weights is None else record.segment_weights[fitter.segment_of_row[window.start]]
        left = samples - weights @ trends[:, is_sampled]
        if record.closed and candidate.integrators:
            span = max(left.shape[1] // SLOPES_PER_WINDOW, 1)
            left = left[:, span:] - left[:, :-span]
        detrended.append(trust * left)
        energies[place] = np.sum(detrended[-1][exciting] ** 2)
        run[window] = forced[window] + first_states[window] + weights[1] @ trends
    if not detrended:
        return Prediction(run, 1.0, energies)

    # Each window counts as far as it was excited: by the outside moves or, in open loop, by the inputs.
    shares = energies / (energies.sum() + 1e-300)
    joined = np.hstack([samples * samples[exciting].std() for samples in detrended])
    compared = joined[:2]
    if record.closed:
        compared = least_squares(joined[3:], compared) @ joined[3:]
    without_model, with_model = np.linalg.norm(compared, axis=1)
    curve = fitter.straightening(candidate)
    error = float(with_model / without_model) if without_model else 1.0
    return Prediction(curve.inverse()(run) if curve else run, error, shares)


def held_out_error(fitter: Fitter, solution: Solution) -> float:
    """Return the whitened error on every third block of samples, of a fit that has seen none of those."""
    samples = fitter.rows.size
    blocks = np.arange(samples) * min(HELD_OUT_BLOCKS, samples // 2) // samples
    is_held_out = blocks % 3 == 1
    left_out = np.zeros(fitter.record.output.size, bool)
    left_out[fitter.rows[is_held_out]] = True
    refitted = Fitter(fitter.record, left_out).fit(solution.candidate, trials=10, noise=False)
    whole = fitter.solve(refitted.candidate)
    errors = whole.errors + (whole.weights - refitted.weights) @ whole.columns
    return float(np.sqrt(np.mean(errors[is_held_out] ** 2)))
