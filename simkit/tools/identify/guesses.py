"""First guesses of each input's dead time and lag, by a matched filter over a grid of both."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft

from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.methods.filtering import lfilter
from simkit.methods.noise import Noise, fit_noise
from simkit.tools.identify.fitting import Candidate, Fitter, Path, Solution
from simkit.tools.identify.forms import LAG
from simkit.tools.identify.records import Record, stitched

SWEEPS = 5  # over several inputs
DEAD_TIME_COST = 0.2  # of a guess's merit, at the longest dead time: a test that repeats has echoes
LONGEST_DEAD_TIME = 50 * limits.DELAY  # rows
SHORT_DEAD_TIME = 100


class Guess(NamedTuple):
    """For one input, in rows."""

    dead_time: float = 0.0
    lag: float = 1.0
    effect: float = 0.0  # the standard deviation of what it explains, without slow movements

    @property
    def response_time(self) -> float:
        return self.dead_time + self.lag

    @property
    def path(self) -> Path:
        return Path(LAG, self.dead_time, (math.log(self.lag),))


def _high_passed(values: Floats, time_constant: float) -> Floats:
    return np.asarray(lfilter([1, -1], [1, -math.exp(-1 / time_constant)], values - values[0]))


def _best_lag(
    output: Floats, inputs: Floats, sign: float, longest_dead_time: int, cutoff: float, cutoff_in_lags: float
) -> tuple[Guess, Floats]:
    """Return the lag and dead time that explain most of the output, and the response that they give.

    Movements that are slower than both `cutoff` rows and `cutoff_in_lags` lags are filtered out first.
    """
    rows = output.size
    size = fft.next_fast_len(rows + longest_dead_time + 1, real=True)
    dead_times = np.arange(-1 if np.isnan(sign) else 0, longest_dead_time)
    best_merit = 0.0
    best = Guess(), np.zeros(rows)
    for lag in np.geomspace(0.5, rows, int(2 + 1.5 * math.log(rows))).tolist():
        pole = math.exp(-1 / lag)
        response = lfilter([0, 1 - pole], [1, -pole], inputs - inputs[0])
        time_constant = max(cutoff, cutoff_in_lags * lag)
        x = _high_passed(response, time_constant)
        y = _high_passed(output, time_constant)
        products = fft.irfft(fft.rfft(y, size) * fft.rfft(x, size).conj(), size)[dead_times]
        squares = np.cumsum(x * x)[-1 - np.maximum(dead_times, 0)] + 0.01 * (x @ x) + 1e-300
        merits = products**2 / squares / (y @ y + 1e-300) * (1 - DEAD_TIME_COST * dead_times / longest_dead_time)
        merits[products * sign < 0] = 0.0
        place = int(merits.argmax())
        if merits[place] > best_merit:
            best_merit = merits[place]
            delayed = response[np.clip(np.arange(rows) - dead_times[place], 0, rows - 1)]
            explained = delayed * products[place] / squares[place]
            effect = float(_high_passed(explained, cutoff).std())
            best = Guess(float(dead_times[place]), lag, effect), explained
    return best


def _swept(record: Record, cutoff: float, cutoff_in_lags: float = 0.0, longest: int = LONGEST_DEAD_TIME) -> list[Guess]:
    """Guess each input's path in turn, for what the others leave of the output."""
    rows = record.output.size
    count = len(record.inputs)
    sampled = np.flatnonzero(~np.isnan(record.output))
    output = stitched(np.interp(np.arange(rows), sampled, record.output[sampled]), record.starts)
    longest_segment = int(np.diff(record.starts).max())
    longest_dead_time = min(rows // (4 * count) + 1, longest_segment // 2 + 1, longest)
    guesses = [Guess()] * count
    explained = np.zeros((count, rows))
    for _ in range(min(count, SWEEPS)):
        for k, inputs in enumerate(record.inputs):
            left = output - explained.sum(axis=0) + explained[k]
            joined = stitched(inputs, record.starts, neighbours=1)
            guesses[k], explained[k] = _best_lag(
                left, joined, record.signs[k], longest_dead_time, cutoff, cutoff_in_lags
            )
    return guesses


def _drift_time(record: Record) -> float:
    """Return the number of rows over which the output wanders as far as its noise moves it."""
    fitter = Fitter(record)
    noise = fit_noise(stitched(record.output[fitter.rows], fitter.sample_starts))[0]
    periods = np.geomspace(2, fitter.rows.size, 40)
    is_white = noise.spectrum(1 / periods) < 2
    return 2 * fitter.spacing * float(periods[max(int(is_white.sum()) - 1, 0)])


def solved_with_noise(fitter: Fitter, guesses: list[Guess]) -> Solution:
    """Solve for the gains of these guesses, together with a model of the noise that they leave."""
    paths = tuple(guess.path for guess in guesses)
    slowest = max(guess.lag for guess in guesses)
    rough = fitter.solve(Candidate(paths, Noise(walk=min(1 / slowest, 1.0) ** 2)))
    return fitter.solve(Candidate(paths, fit_noise(fitter.left_over(rough))[0]))


def _without_drift(record: Record) -> list[list[Guess]]:
    """Return guesses from what is faster than the output's drift, which could match a slow lag by chance.

    An upset can match a move long before it, so a long dead time gets a short one to compete with.
    """
    drift_time = _drift_time(record)
    alternatives = [_swept(record, cutoff=drift_time)]
    if max(guess.dead_time for guess in alternatives[0]) > SHORT_DEAD_TIME:
        alternatives.append(_swept(record, cutoff=drift_time, longest=SHORT_DEAD_TIME))
    return alternatives


def _with_slow_movements(record: Record) -> list[Guess]:
    """Return guesses that see how a plant settles. With several inputs they see less, or each would explain all."""
    rows = record.output.size
    if len(record.inputs) == 1:
        return _swept(record, cutoff=rows / 50, cutoff_in_lags=2.0)
    return _swept(record, cutoff=max(rows / 100, 10))


def _likeliest(record: Record, alternatives: list[list[Guess]]) -> list[Guess]:
    if len(alternatives) == 1:
        return alternatives[0]
    fitter = Fitter(record)
    return min(alternatives, key=lambda guesses: solved_with_noise(fitter, guesses).cost)


def closed_loop_response(record: Record) -> Guess:
    """Guess how the output of a closed loop follows its set point, or an operator's moves."""
    closed_loop = record._replace(inputs=record.outside, signs=np.full(len(record.outside), np.nan))
    return max(_likeliest(closed_loop, _without_drift(closed_loop)), key=lambda guess: guess.effect)


def first_guesses(record: Record) -> list[Guess]:
    """Guess a lag and a dead time for each input.

    Under feedback the input also echoes the output, which can mislead the matched filter. The closed loop has its
    plant's dead time, so its own response is another guess. The likelihood chooses.
    """
    alternatives = [_with_slow_movements(record), *_without_drift(record)]
    if record.closed and len(record.outside):
        response = closed_loop_response(record)
        alternatives.append(
            [
                guess if np.isnan(sign) else Guess(max(response.dead_time, 0.0), response.lag, guess.effect)
                for guess, sign in zip(alternatives[0], record.signs)
            ]
        )
    return _likeliest(record, alternatives)
