"""Paired comparisons, from which both the confidence set and every gain are read.

A sample is one run, or one long batch of a single run. Lower losses are better.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from simkit.compiling.fields import Floats

RISK = 0.05  # of ruling out an agent that is as good as the best
MEANS_SHARE, RUNS_SHARE = 0.7, 0.06  # of that risk, for the test of the means and for the test run by run
WINSOR = 3.0  # medians; no run counts for more against an agent, so that its worst runs cannot pass for doubt
DOMINANCE, DOMINATED_RUNS = 10.0, 8  # so many times worse in each of so many runs needs no further test
ROUNDING = 1e-9  # of a mean loss: agents that differ by less are the same
OUT_OF_SIGHT = 100.0  # nor does a mean so many times another's upper bound, even if a single run has made it so


def fewest_samples(agents: int) -> int:
    """With fewer, the worst of so many equal agents would too often be the worst in every run."""
    return max(math.ceil(math.log(max(agents * (agents - 1), 2) / RISK, 4)) - 1, 3)


@dataclass(frozen=True)
class Comparison:
    """Intervals that hold for all pairs of `agents` at once, by Bonferroni's inequality."""

    agents: int
    relative: bool  # advantages are logarithms of ratios, and otherwise differences
    serial: bool = False  # the samples follow each other in time

    def _margin(self, samples: Floats, share: float) -> Floats:
        """The half-width of a t interval for each row. Serial correlation leaves fewer effective samples."""
        size, centred = samples.shape[-1], samples - samples.mean(axis=-1, keepdims=True)
        squares, count = (centred**2).sum(axis=-1), np.float64(size)
        if self.serial:
            neighbours = (centred[..., 1:] * centred[..., :-1]).sum(axis=-1)
            correlation = np.clip(neighbours / np.maximum(squares, 1e-300) + 1.5 / size, 0.0, 0.7)
            count = np.maximum(size * (1 - correlation) / (1 + correlation), 2.0)
        tail = RISK * share / (self.agents * (self.agents - 1))
        return np.asarray(-special.stdtrit((count + size) / 2 - 1, tail) * np.sqrt(squares / (size - 1) / count))

    def _run_by_run(self, own: Floats, other: Floats) -> Floats:
        """A lower bound on the typical advantage. Own bad runs count in full, and the other's are winsorised."""
        gains, dominance = (other - own) / (other.mean() if self.relative else 1.0), np.full(len(own), -np.inf)
        if self.relative and other.min() > 0:
            ratios = np.maximum(own / other, 1e-12)
            gains, worst = np.where(ratios < 1, -np.log(ratios), 1 - ratios), ratios.max(axis=1)
            if other.size >= DOMINATED_RUNS:
                dominance = np.where(worst * DOMINANCE <= 1 + 1e-9, -np.log(worst), dominance)
        middle = (other.size + (gains == 0).sum(axis=1, keepdims=True) - 1) // 2  # of the runs that differ
        gains = np.minimum(gains, WINSOR * np.take_along_axis(np.sort(np.abs(gains)), middle, axis=1))
        return np.maximum(gains.mean(axis=1) - self._margin(gains, RUNS_SHARE), dominance)

    def advantage(self, own: Floats, other: Floats) -> Floats:
        """Of each row's mean loss over the other agent's."""
        if not self.relative:
            return np.asarray(other.mean() - own.mean(axis=1))
        least = 1e-12 * np.maximum(own.mean(axis=1), max(other.mean(), 1e-280))
        return np.asarray(np.log(np.maximum(other.mean(), least) / np.maximum(own.mean(axis=1), least)))

    @np.errstate(all="ignore")
    def least_advantage(self, own: Floats, other: Floats) -> Floats:
        """The lower end of each interval, which is above zero exactly where that row is shown to be the better."""
        advantage, means, excess = self.advantage(own, other), own.mean(axis=1), other - own
        same = np.abs(excess.mean(axis=1)) <= ROUNDING * np.abs(own).mean(axis=1)
        slope = np.where(same, 1 / np.maximum(means, 1e-300) if self.relative else 1, advantage / excess.mean(axis=1))
        usual = tested = advantage - slope * self._margin(excess, MEANS_SHARE)
        if self.relative:
            delta_method = advantage - self._margin(other / other.mean() - own / means[:, None], MEANS_SHARE)
            usual = np.where(np.isfinite(delta_method), delta_method, usual)
            out_of_sight = OUT_OF_SIGHT * max(self.agents / 5, 1) * (means + self._margin(own, MEANS_SHARE))
            tested = np.fmax(tested, np.where(means > 0, np.log(other.mean() / out_of_sight), np.nan))
        tested = np.fmax(tested, np.minimum(self._run_by_run(own, other), advantage))
        tested = np.where(same, np.minimum(tested, 0.0), tested)
        return np.where((usual > 0) == (tested > 0), usual, tested)


def confidence_set(losses: Floats, relative: bool, serial: bool = False) -> tuple[int, float]:
    """How many of the leading agents may be best, and the least advantage of the leader over all the rest.

    `losses` is (agents, samples), in rank order. The ranking is cut above the first agent that a higher one is shown to
    beat, and then again among those that are left, which is Holm's step-down procedure.
    """
    kept, lead = len(losses), 0.0
    while kept > 1 and losses.shape[1] >= fewest_samples(kept):
        comparison = Comparison(kept, relative, serial)
        bounds = ((j, float(comparison.least_advantage(losses[:j], losses[j]).max())) for j in range(1, kept))
        if (cut := next((found for found in bounds if found[1] > 0), None)) is None:
            break
        kept, lead = cut
    return kept, lead
