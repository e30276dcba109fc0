"""Random loops that rest for hours between set-point steps, and `identify` on ever more of each log."""

import family
import numpy as np
import open_loop
import pandas as pd
import untidy

import simkit


def draw(seed, steps=24, rest=40):
    """A plant under a PI, with a wandering load. The set point steps every `rest` time scales."""
    random = np.random.default_rng([38, seed])
    plant = open_loop.draw_plant(seed, float(np.exp(random.uniform(np.log(10), np.log(40)))))
    hold = round(rest * plant.scale)
    rows = steps * hold
    setpoint = abs(plant.gain) * ((np.arange(rows) + hold // 2) // hold % 2)
    load = random.uniform(0.03, 0.12) / np.sqrt(plant.scale) * random.normal(size=rows).cumsum()
    noise = random.uniform(0.01, 0.05) * abs(plant.gain) * random.normal(size=rows)
    controller = family.expert(plant)
    controller["gain"] *= random.uniform(0.4, 0.8)
    log = untidy.simulate(plant, setpoint, np.full(rows, np.nan), load, noise, controller)
    return plant, log + 50


def trial(seed, share):
    plant, log = draw(seed)
    summary = simkit.identify(log[: int(share * len(log))], "y", "u", "r").summary
    path = summary["paths"]["y"]["u"]
    found = {"share": share, "determined": path["determined"], "covered": np.nan, "error": np.nan, "safe": np.nan}
    if path["determined"]:
        gain = path["gain"]
        found["covered"] = float(gain["low"] <= plant.reported_gain() <= gain["high"])
        found["error"] = abs(gain["mean"] / plant.reported_gain() - 1)
    if "tuning" in summary:
        found["safe"] = float(max(untidy.peak(plant, [1.0], pid, 1.0) for pid in summary["tuning"].values()) < 2)
    return found


def table(seeds=range(24)):
    found = pd.DataFrame([trial(seed, share) for seed in seeds for share in (1 / 8, 1)])
    for share, trials in found.groupby("share"):
        shares = trials.determined.mean(), trials.error.median(), trials.covered.mean(), trials.safe.mean()
        yield f"{round(24 * share)}", *(f"{value:.0%}" for value in shares)
