"""The test for feedback: does the input depend on the output's innovations, beyond the input's own past?

An innovation is what the past of both signals leaves unpredicted of an output's sample. It is the newest noise or load.
A controller passes it on to the input, and nothing in open loop does. This is Granger's test of causality, on the
correlations of two prewhitened series.
"""

import numpy as np
from scipy import linalg, special

from simkit.compiling.fields import Floats, Ints
from simkit.methods.filtering import lfilter
from simkit.methods.noise import least_squares
from simkit.methods.robust import deviation
from simkit.tools.loops.feedback import FEWEST_MOVES, LONGEST, OUTLYING

FALSE_ALARM_RATE = 1e-3  # the share of open-loop logs that are taken for feedback, at most
ROWS_PER_LAG = 15  # of a regression, so that it keeps most of its degrees of freedom
MOST_LAGS = 30  # of each signal: enough to predict a multisine or a chirp
FEW_LAGS = 6  # of the input's earlier moves, and in the models that tell cause from effect
FEWEST_ROWS = 12  # for a correlation to be tested
REACTION_TIMES = (1, 2, 3, 5, 9, 17)  # ticks: the edges of the windows in which a controller's answer is looked for
EXACT = 1e-6  # of a signal's size: a smaller remainder is only rounding
DIES_AWAY = 0.5  # of its peak: the step response of a controller's inverse falls below this, and a plant's does not
FALLS_BACK = 0.7  # of its first value: that of a plant's inverse falls below this within three rows


class _Regression:
    """Least squares on a constant and on some regressors, which are columns and may repeat each other."""

    def __init__(self, regressors: Floats) -> None:
        centred = regressors - regressors.mean(axis=0)
        scaled = centred / (np.linalg.norm(regressors, axis=0) + 1e-300)
        basis, triangle, _ = linalg.qr(scaled, mode="economic", pivoting=True)
        self._basis = basis[:, np.abs(triangle.diagonal()) > 1e-9]
        self.degrees_of_freedom = len(regressors) - self._basis.shape[1] - 1

    def residuals(self, values: Floats) -> Floats:
        centred = values - values.mean(axis=0)
        return np.asarray(centred - self._basis @ (self._basis.T @ centred))

    def p_value(self, effect: Floats, causes: Floats) -> float:
        """Test the partial correlation of `effect` with each column of `causes`, with Bonferroni's correction."""
        effect_left = self.residuals(effect)
        causes_left = self.residuals(causes)
        sizes = np.linalg.norm(causes_left, axis=0)
        varying = sizes > EXACT * np.linalg.norm(causes, axis=0)
        freedom = self.degrees_of_freedom - 1
        if not varying.any() or not effect_left.any() or freedom < 1:
            return 1.0
        correlations = effect_left @ causes_left[:, varying] / sizes[varying] / np.linalg.norm(effect_left)
        strongest = np.abs(correlations).max()
        t_statistic = strongest * np.sqrt(freedom / max(1 - strongest**2, 1e-15))
        return min(float(2 * special.stdtr(freedom, -t_statistic) * correlations.size), 1.0)


def _lag_count(rows: int, most: int = MOST_LAGS) -> int:
    return int(np.clip(rows // ROWS_PER_LAG, 2, most))


def _lags(values: Floats, rows: Ints, first: int, last: int) -> Floats:
    """Return (rows, lags), for the lags from `first` to `last`. The first value stands for those before it."""
    return values[np.maximum(rows[:, None] - np.arange(first, last + 1), 0)]


def _window_sums(values: Floats, rows: Ints, edges: Ints) -> Floats:
    """Return (rows, windows): the sums over the lags from each edge up to the next."""
    totals = np.append(0, np.cumsum(values))
    at_edges = totals[np.maximum(rows[:, None] + 1 - edges, 0)]
    return np.asarray(at_edges[:, :-1] - at_edges[:, 1:])


def _past(values: Floats, rows: Ints) -> Floats:
    """Return a signal's recent values, and its older ones summed over windows that double, as for a long dead time."""
    lags = _lag_count(rows.size)
    doublings = int(np.log2(max(values.size / ROWS_PER_LAG / (lags + 1), 1)))
    edges = (lags + 1) * 2 ** np.arange(min(doublings, lags) + 1)
    return np.hstack([_lags(values, rows, 1, lags), _window_sums(values, rows, edges)])


def _innovations(inputs: Floats, output: Floats, samples: Ints, in_use: np.ndarray) -> tuple[Floats, Floats]:
    """Return the output's innovations at every tick, with 0 where there is no sample to use.

    The second array is the same less what the input of the same tick explains, which may be the plant's own doing.
    """
    places = np.flatnonzero(in_use[samples])[:LONGEST]
    lags = _lag_count(places.size)
    places = places[places >= lags]
    rows = samples[places]
    innovations = np.zeros((2, output.size))
    if rows.size < FEWEST_ROWS:
        return innovations[0], innovations[1]
    if np.median(np.diff(samples)) > 1:  # the output is logged coarsely, so the input counts by its sum between samples
        sums = np.diff(np.append(0, np.cumsum(inputs))[samples], prepend=0)
        input_past = np.hstack([_lags(sums, places, 0, lags - 1), _lags(inputs, rows, 1, 2)])
    else:
        input_past = _past(inputs, rows)
    regression = _Regression(np.hstack([_lags(output[samples], places, 1, lags), input_past]))
    output_left = regression.residuals(output[rows])
    input_left = regression.residuals(inputs[rows])
    same_tick = least_squares(input_left[None], output_left) * input_left
    for series, values in zip(innovations, (output_left, output_left - same_tick)):
        if values.std() > EXACT * output.std():
            series[rows] = values
    return innovations[0], innovations[1]


def _step_response(effect: Floats, cause: Floats, rows: Ints) -> Floats:
    """Return the step response, over its first value, of an ARX model in which one signal acts on the other at once."""
    lags = _lag_count(effect.size, FEW_LAGS)
    regressors = np.hstack([_lags(cause, rows, 0, lags), _lags(effect, rows, 1, lags), np.ones((rows.size, 1))])
    weights = least_squares(regressors.T, effect[rows])
    with np.errstate(all="ignore"):  # the model may be unstable
        numerator = weights[: lags + 1] / weights[0]
        denominator = np.append(1, -weights[lags + 1 : -1])
        return np.asarray(lfilter(numerator, denominator, np.ones(min(rows.size, 1000))))


def _answers_like_a_plant(inputs: Floats, output: Floats, rows: Ints) -> bool:
    """Within one tick, either signal may be the cause, and no test can tell which. But a plant's response rises and
    stays, so that its inverse falls back at once. A controller's inverse dies away."""
    response = _step_response(output, inputs, rows)
    inverse = _step_response(inputs, output, rows)
    return bool(response[-1] > DIES_AWAY * response.max() and inverse[1:4].mean() < FALLS_BACK)


def feedback_p_value(
    inputs: Floats,
    output: Floats,
    moves: Ints,
    samples: Ints,
    in_use: np.ndarray,
    output_is_filled: bool,
) -> float:
    """Test the hypothesis that a log is open loop.

    The input is judged only where it moves. So a relay, which merely alternates, is left to be fitted like any test.

    Parameters
    ----------
    inputs, output
        With a value at every tick.
    moves
        The ticks at which the input changed.
    samples
        The ticks at which the output was really read.
    in_use
        Flags the ticks at which a controller may have been in charge.
    output_is_filled
        A historian held or interpolated the output. It then lags whatever the cause, so its shape proves nothing.

    Returns
    -------
    float
        The chance that an open-loop log shows so strong a dependence. Below `FALSE_ALARM_RATE`, there is feedback.
    """
    moves = moves[in_use[moves]][:LONGEST]
    if moves.size < FEWEST_MOVES:
        return 1.0
    inputs = inputs - inputs.mean()
    output = output - output.mean()
    levels = inputs[moves]
    places = np.arange(_lag_count(moves.size), moves.size)
    earlier_levels = _lags(levels, places, 1, _lag_count(moves.size, FEW_LAGS))
    input_past = np.hstack([earlier_levels, _past(inputs, moves[places])])

    # A step by hand, or of the set point, would drown the controller's small answers.
    surprises = _Regression(input_past).residuals(levels[places])
    usual = np.abs(surprises) <= OUTLYING * deviation(surprises)
    places = places[usual]
    rows = moves[places]
    regression = _Regression(input_past[usual])
    surprises = regression.residuals(inputs[rows])
    if surprises.std() < EXACT * inputs.std():  # the input keeps to a pattern of its own
        return 1.0

    innovations, without_same_tick = _innovations(inputs, output, samples, in_use)
    totals = np.cumsum(without_same_tick)
    since_last_move = totals[rows - 1] - totals[moves[places - 1]]  # integral action shows best in a coarse log
    earlier = np.column_stack([_window_sums(without_same_tick, rows, np.array(REACTION_TIMES)), since_last_move])
    later_p_value = regression.p_value(inputs[rows], earlier)

    sampled = innovations[rows] != 0
    same_tick_p_value = 1.0
    if sampled.sum() > FEWEST_ROWS and (output_is_filled or not _answers_like_a_plant(levels, output[moves], places)):
        if not sampled.all():
            regression = _Regression(np.empty((sampled.sum(), 0)))
        same_tick_p_value = regression.p_value(surprises[sampled], innovations[rows[sampled], None])
    return min(2 * min(later_p_value, same_tick_p_value), 1.0)
