"""Small simulated logs that the tests of `identify` share."""

import family
import numpy as np
import untidy

import simkit

LAG = family.Drawn("balanced", 40, 1.0, [1.0], [40, 1], 5)
FLOW = family.Drawn("balanced", 10, 2.0, [2.0], [10, 1], 1)
LEVEL = family.Drawn("integrating", 30, 1.0, [0.02], [3, 1, 0], 3)


def loop_log(plant, pi, setpoint, by_hand=None, drift=0.01, noise=0.1, seed=0, **valve):
    """Every signal is near 50. The load is a random walk, and the loop is in manual where `by_hand` is not NaN."""
    random = np.random.default_rng(seed)
    rows = len(setpoint)
    load = np.cumsum(drift * random.normal(size=rows))
    by_hand = np.full(rows, np.nan) if by_hand is None else np.asarray(by_hand, float)
    controller = {"gain": pi[0], "integral_time": pi[1]}
    errors = noise * random.normal(size=rows)
    return untidy.simulate(plant, np.asarray(setpoint, float), by_hand, load, errors, controller, **valve) + 50


def summary_of(log, inputs="u", **keys):
    return simkit.identify(log, "y", inputs, "r" if "r" in log else None, **keys).summary


def path_of(log, **keys):
    return summary_of(log, **keys)["paths"]["y"]["u"]


def words_of(summary):
    return " ".join([summary["verdict"], *summary["advice"]])
