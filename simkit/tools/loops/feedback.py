"""The controller in a log: its settings, and the set point that it implies."""

from typing import NamedTuple

import numpy as np
from scipy import signal

from simkit.compiling.fields import Floats, Ints
from simkit.methods.noise import Noise, Whitening, fit_noise, least_squares

FEWEST_MOVES = 24  # of an input, for a controller to be looked for
SHORTEST_HOLD = 6  # rows, that an inferred set point must outlast
SURE = 5.0  # standard errors
OUTLYING = 6.0  # robust deviations, beyond which a move came from outside the loop
BARELY_EXPLAINED = 0.2  # a share of the input's moves
EXTRA_TERM = 0.5  # of what is unexplained, that a derivative or a set-point weight may leave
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


def deviation(values: Floats) -> float:
    """Robust, but not zero for values that are mostly equal."""
    return float(max(1.48 * np.median(np.abs(values - np.median(values))), np.quantile(np.abs(values), 0.8) / 2))


def _regressed(target: Floats, columns: Floats) -> tuple[Floats, Floats, Floats]:
    """The weights, their t statistics, and the errors."""
    weights = least_squares(columns, target)
    errors, size = target - weights @ columns, np.linalg.norm(columns, axis=1) + 1e-150
    inverse = np.linalg.pinv((columns / size[:, None]) @ (columns / size[:, None]).T + 1e-12 * np.eye(size.size))
    return weights, weights * size / np.sqrt(inverse.diagonal() * np.mean(errors**2) + 1e-300), errors


def recover_controller(
    inputs: Floats, output: Floats, setpoint: Floats | None, rows: Ints, unbroken: np.ndarray
) -> RunningController | None:
    """By generalised least squares at the `rows` of real samples. `unbroken` flags the ticks that it was in charge."""
    if (rows := rows[unbroken[rows]][:LONGEST]).size < FEWEST_MOVES or np.ptp(inputs[rows]) == 0:
        return None
    wanted = np.full(output.size, output[rows].mean()) if setpoint is None else setpoint
    error, steps = wanted - output, np.diff(rows, prepend=0)
    elapsed = np.clip(np.rint(steps / max(np.median(steps), 1)), 1, 50).astype(np.int64)
    elapsed[np.diff(np.cumsum(~unbroken)[rows], prepend=-1) > 0] = 0
    rise, moves = np.diff(output, prepend=output[0]), np.ptp(wanted[rows]) > 0
    plain = [inputs, error, np.cumsum(error * unbroken), *[np.cumsum(unbroken) * 1.0] * (setpoint is None)]
    extras = [{}, *[{"setpoint": wanted}] * int(moves)]
    extras += [
        own | {"slope": signal.lfilter([1 - pole], [1, -pole], -rise)} for own in extras for pole in (0, 0.5, 0.8)
    ]

    def fitted(columns: list[Floats], noise: Noise) -> tuple[Floats, Floats, Floats]:
        whitened = Whitening(noise, rows, elapsed)(np.array(columns))
        return _regressed(whitened[0], whitened[1:])

    differences = Noise(walk=1e6)
    for _ in range(2):  # a move by hand, or a step of a set point that is not named, starts it anew
        errors = fitted([*plain, *extras[int(moves)].values()], differences)[2]
        elapsed[np.abs(errors) > OUTLYING * deviation(errors[elapsed > 0])] = 0
    if np.count_nonzero(elapsed) < FEWEST_MOVES:
        return None
    errors = fitted(plain, differences)[2]
    noise = fit_noise(np.cumsum(errors[elapsed > 0]))[0]
    fits = [fitted([*plain, *own.values()], noise) for own in extras]
    left = [float(errors @ errors) / EXTRA_TERM ** len(own) for own, (*_, errors) in zip(extras, fits)]
    (weights, statistics, errors), names = fits[best := int(np.argmin(left))], list(extras[best])
    least = SURE / 2 if weights[0] * weights[1] > 0 and np.abs(statistics[:2]).max() > SURE else SURE
    gain, reset = np.where(np.abs(statistics[:2]) > least, weights[:2], 0.0).tolist()
    if not gain and not reset:
        return None
    terms = {name: float(weight / gain) for name, weight in zip(names, weights[len(plain) - 1 :]) if gain}
    changes = np.diff(inputs[rows], prepend=0)[elapsed > 0]
    explained = 1 - min(errors @ errors, left[0]) / (changes @ changes + 1e-300)
    weight = float(np.clip(1 + terms.get("setpoint", 0.0), 0, 1))
    return RunningController(gain, reset, max(terms.get("slope", 0.0), 0.0), weight, max(float(explained), 0.0))


def implied_setpoint(inputs: Floats, output: Floats) -> Floats | None:
    """A set point in steps, if those explain what a PI leaves of the input's moves, and the output follows them.

    A step kicks the input, or else changes the pace of its integral action, which binary segmentation finds.
    """
    moves, terms = np.diff(inputs), np.array([-np.diff(output), -output[1:]])
    errors = _regressed(moves, np.vstack([terms, np.ones(moves.size)]))[2]
    kicks = np.abs(errors) > np.maximum(OUTLYING * deviation(errors), np.abs(moves) / 2)
    edges, rows = np.flatnonzero(np.diff(kicks.astype(int), prepend=0) > 0), np.flatnonzero(~kicks)
    table, usual = np.vstack([moves, terms])[:, rows], np.var(moves[rows])
    while edges.size <= MOST_STEPS:
        piece = np.unique(np.searchsorted(edges, rows, "right"), return_inverse=True)[1]
        counts = np.bincount(piece)
        means = np.array([np.bincount(piece, own) for own in table]) / counts
        centred = table - means[:, piece]
        (gain, reset), _, errors = _regressed(centred[0], centred[1:])
        before = np.arange(1, rows.size + 1) - (np.cumsum(counts) - counts)[piece]
        after = counts[piece] - before
        gains = (
            np.cumsum(errors) ** 2
            * (1 / before + 1 / np.maximum(after, 1))
            * (np.minimum(before, after) > SHORTEST_HOLD)
        )
        if gains.max() < SURE**2 * 2 * np.mean(errors**2) + 1e-9 * usual:
            pieces = np.split(output, edges + 1)
            setpoint = np.concatenate(
                [np.full(own.size, np.median(own[own.size // 2 :])) for own in pieces if own.size]
            )
            follows = gain * reset > 0 and setpoint.std() > FOLLOWS * np.median(np.abs(setpoint - output))
            return setpoint if follows else None
        edges = np.union1d(edges, rows[gains.argmax()] + 1)
    return None
