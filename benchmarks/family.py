"""A seeded family of textbook loops, and the expert's PI for each."""

import functools
from typing import NamedTuple

import numpy as np

KINDS = (
    "lag-dominant",
    "balanced",
    "dead-time-dominant",
    "two lags",
    "inverse response",
    "four lags",
    "ringing",
    "integrating",
)
NOISE = 0.02  # of a set-point step, which is 1


class Drawn(NamedTuple):
    kind: str
    scale: float  # ticks
    gain: float
    numerator: list
    denominator: list
    dead_time: float

    def response(self, frequencies):
        """With the half tick that holding the input adds."""
        s = 1j * frequencies
        return np.polyval(self.numerator, s) / np.polyval(self.denominator, s) * np.exp(-s * (self.dead_time + 0.5))

    def plant(self, **keys):
        shape = {"numerator": self.numerator, "denominator": self.denominator, "dead_time": self.dead_time}
        return {"type": "transfer_function", **shape, **keys}

    @property
    def is_integrating(self):
        return self.kind == "integrating"

    def rescaled(self, factor):
        """Return the same plant with every time multiplied by `factor`, and its dead time in whole ticks."""

        def stretched(polynomial):
            return (polynomial * factor ** np.arange(len(polynomial))[::-1]).tolist()

        return self._replace(
            scale=self.scale * factor,
            numerator=stretched(self.numerator),
            denominator=stretched(self.denominator),
            dead_time=round(self.dead_time * factor),
        )

    def reported_gain(self):
        """Return the gain as `identify` defines it, which for an integrator is a rate of change."""
        return self.gain / self.scale if self.is_integrating else self.gain


def lags(scale, *shares):
    """The denominator of first-order lags in series, whose time constants are these shares of the time scale."""
    factors = [[share * scale, 1] for share in shares]
    return functools.reduce(np.polymul, factors, np.ones(1)).tolist()


def shapes(random, scale):
    """For each kind: its numerator, its denominator, and its dead time as a share of the time scale."""
    between = random.uniform
    return {
        "lag-dominant": ([1], lags(scale, 1), between(0.02, 0.15)),
        "balanced": ([1], lags(scale, 0.5), between(0.3, 0.7)),
        "dead-time-dominant": ([1], lags(scale, between(0.1, 0.3)), between(0.7, 1)),
        "two lags": ([1], lags(scale, 0.7, between(0.15, 0.7)), between(0, 0.1)),
        "inverse response": ([-between(0.15, 0.5) * scale, 1], lags(scale, 0.6, between(0.2, 0.4)), 0),
        "four lags": ([1], lags(scale, 0.25, 0.25, 0.25, 0.25), 0),
        "ringing": ([1], [(scale / 3) ** 2, 2 * between(0.2, 0.6) * scale / 3, 1], between(0, 0.1)),
        "integrating": ([1], [between(0.02, 0.2) * scale * scale, scale, 0], between(0.02, 0.2)),
    }


def log_uniform(random, low, high):
    return float(np.exp(random.uniform(*np.log([low, high]))))


def draw(seed):
    random = np.random.default_rng([13, seed])
    kind = KINDS[seed % len(KINDS)]
    scale = log_uniform(random, 10, 300)
    gain = log_uniform(random, 0.05, 20)
    gain *= random.choice([-1.0, 1.0]).item()
    numerator, denominator, dead_share = shapes(random, scale)[kind]
    return Drawn(
        kind=kind,
        scale=scale,
        gain=gain,
        numerator=[gain * coefficient for coefficient in numerator],
        denominator=denominator,
        dead_time=float(dead_share * scale),
    )


FREQUENCY = np.geomspace(1e-5, np.pi, 600)


def peak_sensitivity(return_difference):
    """Return the peak of 1 / |1 + L| along the last axis, or infinity if the loop is unstable."""
    final_phase = np.unwrap(np.angle(return_difference * 1j))[..., -1] - np.pi / 2
    is_stable = np.abs(final_phase) < 2  # by the Nyquist criterion
    return np.where(is_stable, 1 / np.abs(return_difference).min(axis=-1), np.inf)


def peak(drawn, gain, integral_time):
    """The peak sensitivity of a PI, or infinity if the loop is unstable."""
    unit_controller = 1 + 1 / integral_time / (np.exp(1j * FREQUENCY) - 1)
    return peak_sensitivity(1 + drawn.response(FREQUENCY) * np.multiply.outer(gain, unit_controller))


def expert(drawn):
    """The most integral gain under a peak sensitivity of 1.6 and a loop gain of 8, by brute force."""
    gains = np.geomspace(0.01, 8, 120) / drawn.gain
    candidates = [(0.0, 0.0, 0.0)]
    for time in drawn.scale * np.geomspace(0.03, 8, 50):
        robust_gains = gains[peak(drawn, gains, time) <= 1.6]
        if robust_gains.size:
            gain = float(robust_gains[-1])
            candidates.append((abs(gain) / time, gain, float(time)))
    _, gain, integral_time = max(candidates)
    return {"type": "pid", "gain": gain, "integral_time": integral_time}


def expert_of(seed):
    return expert(draw(seed))
