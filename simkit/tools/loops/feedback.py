"""The controller in a log: its settings, and the set point that it implies."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.methods.filtering import lfilter
from simkit.methods.noise import Noise, Whitening, fit_noise, least_squares
from simkit.methods.robust import deviation

FEWEST_MOVES = 24  # of an input, for a controller to be looked for
SHORTEST_HOLD = 6  # rows, that an inferred set point must outlast
SURE = 5.0  # standard errors
OUTLYING = 6.0  # robust deviations, beyond which a move came from outside the loop
BARELY_EXPLAINED = 0.2  # a share of the input's moves
EXTRA_TERM = 0.5  # of what is unexplained, that a derivative or a set-point weight may leave
DERIVATIVE_POLES = (0.0, 0.5, 0.8)  # of the filters on a derivative that are tried
MOST_STEPS = 100  # of a set point that is inferred
FOLLOWS = 2.0  # times the usual error, by which such a set point must vary
LONGEST = 20_000  # moves that are looked at


class RunningController(NamedTuple):
    """Δu = gain (weight Δr - Δy - derivative Δ²y) + reset (r - y), in ticks. A term that is not clear is 0."""

    gain: float
    reset: float
    derivative: float
    weight: float
    explained: float  # the share of the input's moves

    @property
    def sign(self) -> float:
        """Of the gain of any plant that it holds. Integral action decides that, where there is some."""
        return float(np.sign(self.reset or self.gain))

    @property
    def is_known(self) -> bool:
        return self.explained > BARELY_EXPLAINED and self.gain * self.sign > 0


class _Regression(NamedTuple):
    weights: Floats
    t_statistics: Floats
    errors: Floats

    @property
    def squares(self) -> float:
        return float(self.errors @ self.errors)


def _regressed(target: Floats, columns: Floats) -> _Regression:
    weights = least_squares(columns, target)
    errors = target - weights @ columns
    sizes = np.linalg.norm(columns, axis=1) + 1e-150
    scaled = columns / sizes[:, None]
    inverse = np.linalg.pinv(scaled @ scaled.T + 1e-12 * np.eye(sizes.size))
    return _Regression(weights, weights * sizes / np.sqrt(inverse.diagonal() * np.mean(errors**2) + 1e-300), errors)


def _extra_terms(output: Floats, setpoint: Floats | None) -> list[dict[str, Floats]]:
    """Return each set of terms that a controller may have beside PI: a set-point weight, and a filtered derivative."""
    weights: list[dict[str, Floats]] = [{}] if setpoint is None else [{}, {"setpoint": setpoint}]
    fall = -np.diff(output, prepend=output[0])
    slopes = [lfilter([1 - pole], [1, -pole], fall) for pole in DERIVATIVE_POLES]
    return weights + [terms | {"slope": slope} for terms in weights for slope in slopes]


def recover_controller(
    inputs: Floats, output: Floats, setpoint: Floats | None, rows: Ints, unbroken: np.ndarray, least_step: float = 0.0
) -> RunningController | None:
    """Fit a PID law to a log, by generalised least squares.

    Parameters
    ----------
    inputs, output, setpoint
        With a value in every row. Without a set point, a constant one is fitted.
    rows
        Those of real samples.
    unbroken
        Flags the rows in which the controller was in charge.
    least_step
        The step to which the input was rounded. A move of that size is no outlier.

    Returns
    -------
    RunningController or None
        None if neither a proportional nor an integral action is clear.
    """
    rows = rows[unbroken[rows]][:LONGEST]
    if rows.size < FEWEST_MOVES or np.ptp(inputs[rows]) == 0:
        return None
    wanted = np.full(output.size, output[rows].mean()) if setpoint is None else setpoint
    error = wanted - output
    steps = np.diff(rows, prepend=0)
    elapsed = np.clip(np.rint(steps / max(np.median(steps), 1)), 1, 50).astype(np.int64)
    elapsed[np.diff(np.cumsum(~unbroken)[rows], prepend=-1) > 0] = 0
    plain = [inputs, error, np.cumsum(error * unbroken)]
    if setpoint is None:
        plain.append(np.cumsum(unbroken, dtype=float))
    has_moved = np.ptp(wanted[rows]) > 0
    extras = _extra_terms(output, wanted if has_moved else None)

    def fitted(columns: list[Floats], noise: Noise) -> _Regression:
        whitened = Whitening(noise, rows, elapsed)(np.array(columns))
        return _regressed(whitened[0], whitened[1:])

    differences = Noise(walk=1e6)
    for _ in range(2):  # a move by hand, or a step of a set point that is not named, starts it anew
        errors = fitted([*plain, wanted] if has_moved else plain, differences).errors
        usual = max(deviation(errors[elapsed > 0]), least_step / 2)
        elapsed[np.abs(errors) > OUTLYING * usual] = 0
    if np.count_nonzero(elapsed) < FEWEST_MOVES:
        return None
    noise = fit_noise(np.cumsum(fitted(plain, differences).errors[elapsed > 0]))[0]
    fits = [fitted([*plain, *terms.values()], noise) for terms in extras]
    costs = [fit.squares / EXTRA_TERM ** len(terms) for terms, fit in zip(extras, fits)]
    best = int(np.argmin(costs))
    fit = fits[best]

    statistics = np.abs(fit.t_statistics[:2])
    support_each_other = fit.weights[0] * fit.weights[1] > 0 and statistics.max() > SURE
    is_clear = statistics > (SURE / 2 if support_each_other else SURE)
    if not is_clear.any():
        return None
    gain, reset = np.where(is_clear, fit.weights[:2], 0.0).tolist()
    terms = {name: float(weight / gain) for name, weight in zip(extras[best], fit.weights[len(plain) - 1 :]) if gain}
    changes = np.diff(inputs[rows], prepend=0)[elapsed > 0]
    explained = 1 - min(fit.squares, costs[0]) / (changes @ changes + 1e-300)
    return RunningController(
        gain=gain,
        reset=reset,
        derivative=max(terms.get("slope", 0.0), 0.0),
        weight=float(np.clip(1 + terms.get("setpoint", 0.0), 0, 1)),
        explained=max(float(explained), 0.0),
    )


def _best_split(errors: Floats, pieces: Ints) -> tuple[int, float]:
    """Return the place at which a new mean would explain most of some errors, and what it would explain.

    The errors sum to 0 within each of their `pieces`.
    """
    counts = np.bincount(pieces)
    starts = np.cumsum(counts) - counts
    before = np.arange(1, pieces.size + 1) - starts[pieces]
    after = counts[pieces] - before
    explained = np.cumsum(errors) ** 2 * (1 / before + 1 / np.maximum(after, 1))
    explained[np.minimum(before, after) <= SHORTEST_HOLD] = 0.0
    return int(explained.argmax()), float(explained.max())


def _settled_levels(output: Floats, edges: Ints) -> Floats:
    """Return, for each row, the median of the second half of its piece."""
    pieces = [piece for piece in np.split(output, edges + 1) if piece.size]
    levels = [np.median(piece[piece.size // 2 :]) for piece in pieces]
    return np.repeat(levels, [piece.size for piece in pieces])


def implied_setpoint(inputs: Floats, output: Floats) -> Floats | None:
    """A set point in steps, if those explain what a PI leaves of the input's moves, and the output follows them.

    A step kicks the input, or else changes the pace of its integral action, which binary segmentation finds.
    """
    moves = np.diff(inputs)
    terms = np.array([-np.diff(output), -output[1:]])  # the proportional and the integral one
    errors = _regressed(moves, np.vstack([terms, np.ones(moves.size)])).errors
    kicks = np.abs(errors) > np.maximum(OUTLYING * deviation(errors), np.abs(moves) / 2)
    edges = np.flatnonzero(np.diff(kicks.astype(int), prepend=0) > 0)
    rows = np.flatnonzero(~kicks)
    table = np.vstack([moves, terms])[:, rows]
    negligible = 1e-9 * np.var(moves[rows])
    while edges.size <= MOST_STEPS:
        pieces = np.unique(np.searchsorted(edges, rows, "right"), return_inverse=True)[1]
        means = np.array([np.bincount(pieces, series) for series in table]) / np.bincount(pieces)
        centred = table - means[:, pieces]
        fit = _regressed(centred[0], centred[1:])
        place, explained = _best_split(fit.errors, pieces)
        if explained < SURE**2 * 2 * np.mean(fit.errors**2) + negligible:
            gain, reset = fit.weights
            setpoint = _settled_levels(output, edges)
            follows = gain * reset > 0 and setpoint.std() > FOLLOWS * np.median(np.abs(setpoint - output))
            return setpoint if follows else None
        edges = np.union1d(edges, rows[place] + 1)
    return None
