"""Ramp meters on random motorways, against the best fixed target in hindsight."""

import math

import numpy as np

import simkit

TARGETS = np.arange(22.0, 52.0, 1.5)
ROADS = 30  # of each kind


def benchmark_road(random):
    """The benchmark, with a critical density that the meter is not told."""
    return {"critical_density": random.uniform(28, 38)}


def with_short_ramp(random):
    return {**benchmark_road(random), "ramps": {"r1": {"storage": 100}}}


def random_road(random):
    """Another speed-density curve, with noisy detectors, and a peak on the ramp that takes it past capacity."""
    critical_density = random.uniform(25, 42)
    free_speed = random.uniform(90, 120)
    exponent = random.uniform(1.6, 2.3)
    capacity = 2 * critical_density * free_speed * math.exp(-1 / exponent)
    peak = random.uniform(1200, 1700)
    mainline_demand = {"points": {"2h": capacity * random.uniform(0.8, 0.92), "135min": 1000}}
    ramp_demand = {"points": {0: 400, "15min": peak, "35min": peak, "45min": 400}}
    return {
        "critical_density": critical_density,
        "free_speed": free_speed,
        "a": exponent,
        "initial_density": 0.6 * critical_density,
        "initial_speed": 0.8 * free_speed,
        "measurement_sd": {"density": 1, "speed": 3},
        "demand": mainline_demand,
        "ramps": {"r1": {"demand": ramp_demand}},
    }


def time_spent(road):
    """Of the learner, of a target of 33.5 and of no meter, each over the best fixed target's."""
    fixed = {f"{target:g}": {"type": "alinea", "target": target} for target in TARGETS}
    rivals = {"learner": "alinea", "usual": {"type": "alinea", "target": 33.5}, "open": "constant"}
    scenario = {"steps": 900, "replications": 1, "environment": {"type": "motorway", **road}, "agents": fixed | rivals}
    result = simkit.run(scenario, workers=1)
    least = min(result.score(name).mean for name in fixed)
    return [result.score(name).mean / least for name in rivals]


def table():
    kinds = {"The benchmark": benchmark_road, "With a storage of 100": with_short_ramp, "Random roads": random_road}
    for kind, draw in kinds.items():
        ratios = np.array([time_spent(draw(np.random.default_rng(seed))) for seed in range(1000, 1000 + ROADS)])
        yield [kind, *(f"{column.mean():.3f} ({column.max():.3f})" for column in ratios.T)]
