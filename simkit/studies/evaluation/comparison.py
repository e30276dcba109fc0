"""Paired comparisons, from which both the confidence set and every gain are read.

A sample is one run, or one long batch of a single run. Lower losses are better. `leaders` has a row of losses for each
of some agents, and `rival` is the losses of the one that each is compared with.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from simkit.compiling.fields import Floats
from simkit.methods.dense import TINY

RISK = 0.05  # of ruling out an agent that is as good as the best
MEANS_SHARE = 0.7  # of that risk, for the test of the means
RUNS_SHARE = 0.06  # and for the test run by run
FEWEST_SAMPLES = 3
WINSOR = 3.0  # medians; no run counts for more against an agent, so that its worst runs cannot pass for doubt
ROUNDING = 1e-9  # of a mean loss: agents that differ by less are the same
LEAST_RATIO = 1e-12  # of two losses, so that one of zero has a finite logarithm

# An agent that is so many times worse in each of so many runs needs no further test.
DOMINANCE = 10.0
DOMINATED_RUNS = 8
# Nor does a mean that is so many times another's upper bound, even if a single run has made it so. With more than a
# few agents, the factor grows in proportion.
OUT_OF_SIGHT = 100.0
FEW_AGENTS = 5

# The sample autocorrelation of n batches is too low by about 1.5 / n. It is capped, so that some evidence is left.
CORRELATION_BIAS = 1.5
MOST_CORRELATION = 0.7


def fewest_samples(agents: int) -> int:
    """With fewer, the worst of so many equal agents would too often be the worst in every run."""
    ordered_pairs = max(agents * (agents - 1), 2)
    return max(math.ceil(math.log(ordered_pairs / RISK, 4)) - 1, FEWEST_SAMPLES)


def _effective_size(centred: Floats) -> Floats:
    """How many independent samples each row is worth, if it is an AR(1) series."""
    size = centred.shape[-1]
    squares = (centred**2).sum(axis=-1)
    lagged_products = (centred[..., 1:] * centred[..., :-1]).sum(axis=-1)
    correlation = lagged_products / np.maximum(squares, TINY) + CORRELATION_BIAS / size
    correlation = np.clip(correlation, 0.0, MOST_CORRELATION)
    return np.maximum(size * (1 - correlation) / (1 + correlation), 2.0)


def _winsorised(gains: Floats) -> Floats:
    """Cap each row at some times the median size of its entries that are not zero."""
    ties = np.sum(gains == 0, axis=1, keepdims=True)
    middle = (gains.shape[1] + ties - 1) // 2
    median_size = np.take_along_axis(np.sort(np.abs(gains)), middle, axis=1)
    return np.minimum(gains, WINSOR * median_size)


@dataclass(frozen=True)
class Comparison:
    """Intervals that hold for all pairs of `agents` at once, by Bonferroni's inequality."""

    agents: int
    relative: bool  # advantages are logarithms of ratios, and otherwise differences
    serial: bool = False  # the samples follow each other in time

    def _margin(self, samples: Floats, share: float) -> Floats:
        """The half-width of a t interval for each row's mean, at this share of the risk."""
        size = samples.shape[-1]
        centred = samples - samples.mean(axis=-1, keepdims=True)
        effective_size = _effective_size(centred) if self.serial else np.float64(size)
        tail = RISK * share / (self.agents * (self.agents - 1))
        quantile = -special.stdtrit((effective_size + size) / 2 - 1, tail)
        variance = (centred**2).sum(axis=-1) / (size - 1)
        return np.asarray(quantile * np.sqrt(variance / effective_size))

    def _run_by_run(self, leaders: Floats, rival: Floats) -> Floats:
        """A lower bound on the typical advantage. A leader's bad runs count in full, and the rival's are winsorised."""
        gains = (rival - leaders) / (rival.mean() if self.relative else 1.0)
        by_dominance = np.full(len(leaders), -np.inf)
        if self.relative and rival.min() > 0:
            ratios = np.maximum(leaders / rival, LEAST_RATIO)
            gains = np.where(ratios < 1, -np.log(ratios), 1 - ratios)
            if rival.size >= DOMINATED_RUNS:
                worst = ratios.max(axis=1)
                by_dominance = np.where(worst * DOMINANCE <= 1 + ROUNDING, -np.log(worst), by_dominance)
        gains = _winsorised(gains)
        return np.maximum(gains.mean(axis=1) - self._margin(gains, RUNS_SHARE), by_dominance)

    def _out_of_sight(self, leaders: Floats, rival: Floats) -> Floats:
        """The logarithm of how far the rival's mean is beyond needing a test. It is NaN where that has no meaning."""
        means = leaders.mean(axis=1)
        factor = OUT_OF_SIGHT * max(self.agents / FEW_AGENTS, 1)
        threshold = factor * (means + self._margin(leaders, MEANS_SHARE))
        return np.where(means > 0, np.log(rival.mean() / threshold), np.nan)

    def advantage(self, leaders: Floats, rival: Floats) -> Floats:
        """The advantage of each leader's mean loss over the rival's."""
        means = leaders.mean(axis=1)
        if not self.relative:
            return np.asarray(rival.mean() - means)
        least = LEAST_RATIO * np.maximum(means, max(rival.mean(), 1e-280))
        return np.asarray(np.log(np.maximum(rival.mean(), least) / np.maximum(means, least)))

    @np.errstate(all="ignore")
    def least_advantage(self, leaders: Floats, rival: Floats) -> Floats:
        """The lower end of each interval, which is above zero exactly where that leader is shown to be the better.

        It is the delta method's, unless the tests disagree with that about the sign.
        """
        advantage = self.advantage(leaders, rival)
        means = leaders.mean(axis=1)
        differences = rival - leaders
        mean_difference = differences.mean(axis=1)
        is_same = np.abs(mean_difference) <= ROUNDING * np.abs(leaders).mean(axis=1)
        slope_at_zero = 1 / np.maximum(means, TINY) if self.relative else 1
        advantage_per_difference = np.where(is_same, slope_at_zero, advantage / mean_difference)
        by_t_test = advantage - advantage_per_difference * self._margin(differences, MEANS_SHARE)

        usual = by_t_test
        tested = by_t_test
        if self.relative:
            relative_differences = rival / rival.mean() - leaders / means[:, None]
            by_delta_method = advantage - self._margin(relative_differences, MEANS_SHARE)
            usual = np.where(np.isfinite(by_delta_method), by_delta_method, by_t_test)
            tested = np.fmax(tested, self._out_of_sight(leaders, rival))
        tested = np.fmax(tested, np.minimum(self._run_by_run(leaders, rival), advantage))
        tested = np.where(is_same, np.minimum(tested, 0.0), tested)
        return np.where((usual > 0) == (tested > 0), usual, tested)


def confidence_set(losses: Floats, relative: bool, serial: bool = False) -> tuple[int, float]:
    """How many of the leading agents may be best, and the least advantage of the leader over all the rest.

    `losses` is (agents, samples), in rank order. The ranking is cut above the first agent that a higher one is shown to
    beat, and then again among those that are left, which is Holm's step-down procedure.
    """
    kept = len(losses)
    lead = 0.0
    while kept > 1 and losses.shape[1] >= fewest_samples(kept):
        comparison = Comparison(kept, relative, serial)
        for place in range(1, kept):
            least_advantage = float(comparison.least_advantage(losses[:place], losses[place]).max())
            if least_advantage > 0:
                kept = place
                lead = least_advantage
                break
        else:
            break
    return kept, lead
