"""A seeded family of open-loop experiments with the textbook inputs, and `identify` on it."""

from typing import NamedTuple

import family
import numpy as np
import pandas as pd
import untidy
from scipy import signal

import simkit


class Experiment(NamedTuple):
    log: pd.DataFrame
    plant: family.Drawn
    input_kind: str


def white_noise(random, rows, time_scale):
    return random.normal(size=rows)


def prbs(random, rows, time_scale):
    """A maximum-length sequence, which repeats if the log is long enough."""
    bits = int(random.integers(6, 11))
    clock = int(random.integers(1, max(time_scale / 2, 2)))
    sequence = signal.max_len_seq(bits)[0]
    period = np.repeat(2.0 * sequence - 1, clock)
    return np.resize(np.roll(period, random.integers(period.size)), rows)


def random_steps(random, rows, time_scale):
    """Random levels, whose holds are either all equal or random too."""
    hold = int(random.integers(2, max(time_scale, 6)))
    holds = hold if random.random() < 0.5 else random.integers(1, 2 * hold, rows)
    return np.repeat(random.normal(size=rows), holds)[:rows]


def chirp(random, rows, time_scale):
    highest = min(random.uniform(0.5, 5) / time_scale, 0.4)
    method = random.choice(["linear", "logarithmic"])
    return signal.chirp(np.arange(rows), 1 / rows, rows, highest, method=method)


def multisine(random, rows, time_scale):
    lines = int(random.integers(4, 40))
    highest = min(random.uniform(0.5, 5) / time_scale, 0.4)
    spacing = np.geomspace if random.random() < 0.5 else np.linspace
    cycles = np.outer(np.arange(rows), spacing(2 / rows, highest, lines))
    return np.sin(2 * np.pi * (cycles + random.random(lines))).sum(axis=1)


INPUTS = {
    "white noise": white_noise,
    "PRBS": prbs,
    "random steps": random_steps,
    "chirp": chirp,
    "multisine": multisine,
}


def draw_plant(seed, time_scale):
    """A plant of the textbook family, at this time scale in ticks."""
    plant = family.draw(seed)
    return plant.rescaled(time_scale / plant.scale)._replace(scale=time_scale)


def draw(seed):
    """The noise is white or correlated, and 1% to 30% of the response. A third of the logs keep three decimals."""
    random = np.random.default_rng([33, seed])
    input_kind = list(INPUTS)[seed % len(INPUTS)]
    time_scale = float(np.exp(random.uniform(np.log(3), np.log(40))))
    rows = int(random.integers(500, 3000))
    plant = draw_plant(seed, time_scale)
    inputs = INPUTS[input_kind](random, rows, time_scale)
    response = signal.lfilter(*untidy.sampled(plant), inputs)
    noise_pole = random.choice([0.0, random.uniform(0.5, 0.95)])
    noise = signal.lfilter([1], [1, -noise_pole], random.normal(size=rows))
    noise_share = np.exp(random.uniform(np.log(0.01), np.log(0.3)))
    output = response + noise * noise_share * response.std() / noise.std()
    log = pd.DataFrame({"u": 50 + inputs, "y": 20 + output})
    if random.random() < 1 / 3:
        log = log.round(3)
    return Experiment(log, plant, input_kind)


def trial(seed):
    experiment = draw(seed)
    summary = simkit.identify(experiment.log, "y", "u").summary
    path = summary["paths"]["y"]["u"]
    found = {
        "seed": seed,
        "input_kind": experiment.input_kind,
        "feedback": bool(summary["feedback"]),
        "determined": path["determined"],
        "covered": np.nan,
    }
    if path["determined"]:
        plant = experiment.plant
        gain = path["gain"]
        is_right_kind = path["integrating"] == plant.is_integrating
        found["covered"] = float(is_right_kind and gain["low"] <= plant.reported_gain() <= gain["high"])
    return found


def table(seeds=range(200)):
    found = pd.DataFrame([trial(seed) for seed in seeds])
    for name, trials in [*found.groupby("input_kind", sort=False), ("**all**", found)]:
        yield (
            name,
            f"{len(trials)}",
            f"{trials.feedback.sum()}",
            f"{trials.determined.mean():.1%}",
            f"{trials.covered.mean():.1%}",
        )
