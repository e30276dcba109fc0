"""The shapes that one path of a plant may take, and their responses. Time is in rows of the data."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import kernel


class Shape(NamedTuple):
    """N(s) e^(-Ls) / D(s). Its numbers are L and then the logarithms of each factor's time and damping."""

    name: str
    pairs: int  # factors T²s² + 2ζTs + 1
    lags: int  # factors Ts + 1
    zeros: int
    integrates: bool = False

    @property
    def size(self) -> int:
        return 1 + 2 * self.pairs + self.lags

    def denominator(self, numbers: Floats) -> Floats:
        """Highest power first."""
        polynomial, values = np.array([1.0, 0.0] if self.integrates else [1.0]), np.exp(numbers[1:])
        for time, damping in values[: 2 * self.pairs].reshape(-1, 2):
            polynomial = np.convolve(polynomial, [time * time, 2 * damping * time, 1])
        for time in values[2 * self.pairs :]:
            polynomial = np.convolve(polynomial, [time, 1])
        return polynomial


ONE_LAG, TWO_POLES = Shape("a lag", 0, 1, 0), Shape("two poles", 1, 0, 0)
INTEGRATOR, LAGGED_INTEGRATOR = Shape("an integrator", 0, 0, 0, True), Shape("an integrator and a lag", 0, 1, 0, True)
WITH_ZERO, THIRD_ORDER = Shape("two poles and a zero", 1, 0, 1), Shape("three poles and two zeros", 1, 1, 2)
THREE_POLES, FOURTH_ORDER = Shape("three poles", 1, 1, 0), Shape("four poles and three zeros", 2, 0, 3)
SHAPES = (INTEGRATOR, ONE_LAG, LAGGED_INTEGRATOR, TWO_POLES, WITH_ZERO, THREE_POLES, THIRD_ORDER, FOURTH_ORDER)
EARLIEST = -1.0  # a dead time below zero is an output that answers within its row


@kernel
def _run(A: Floats, recent: Floats, older: Floats, delay: int, inputs: Floats, starts: Ints, out: Floats) -> None:
    """`out` is (states, rows), and holds each segment's first state. Before a segment, its input was as it begins."""
    for segment in range(starts.size - 1):
        first = starts[segment]
        for k in range(first, starts[segment + 1] - 1):
            new, old = inputs[max(k - delay, first)], inputs[max(k - delay - 1, first)]
            for i in range(recent.size):
                total = recent[i] * new + older[i] * old
                for j in range(recent.size):
                    total += A[i, j] * out[j, k]
                out[i, k + 1] = total if abs(total) > 1e-200 else 0.0


class Response:
    """Of 1/D(s) and its derivatives, sampled exactly for held inputs. Time is scaled by `unit` to keep them alike."""

    def __init__(self, shape: Shape, numbers: Floats) -> None:
        polynomial, self.integrates = shape.denominator(numbers), shape.integrates
        n = polynomial.size - 1
        self.unit = polynomial[0] ** (1 / (n - shape.integrates)) if n > shape.integrates else 1.0
        scaled = polynomial[::-1] / self.unit ** np.arange(n + 1)
        block = np.eye(n + 1, k=1)
        block[n - 1] = np.append(-scaled[:-1], 1.0) / scaled[-1]
        self.delay = math.floor(numbers[0])
        left = 1 - (numbers[0] - self.delay)
        whole, part = linalg.expm(block / self.unit * np.array([1, left])[:, None, None])
        self.matrices = whole[:n, :n].copy(), part[:n, n].copy(), whole[:n, n] - part[:n, n]

    def forced(self, inputs: Floats, starts: Ints) -> Floats:
        """(states, rows), from rest at each segment's first input."""
        out = np.zeros((len(self.matrices[0]), inputs.size))
        out[0, starts[:-1]] = 0.0 if self.integrates else inputs[starts[:-1]]
        _run(*self.matrices, self.delay, np.ascontiguousarray(inputs), starts, out)
        return out

    def free(self, starts: Ints) -> Floats:
        """The same from a state that is not at rest. Sums of these rows give any free response."""
        out = np.zeros((len(self.matrices[0]), starts[-1]))
        out[-1, starts[:-1]] = 1.0
        _run(*self.matrices, 0, np.zeros(starts[-1]), starts, out)
        return out[int(self.integrates) :]
