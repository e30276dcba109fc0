"""How `auto`, untuned, compares with exponential forgetting whose factor is picked in hindsight."""

from typing import NamedTuple

import numpy as np

import simkit
from simkit.core.simulation.loop import EMPTY

KINDS = ["offset", "gain", "all", "jumps", "quiet spells", "outliers", "bad scaling", "changing noise", "nothing"]
FACTORS = [0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998, 0.999, 1.0]
INPUTS = [f"x{k}" for k in range(5)]
MODEL = {"na": 0, "nb": 1, "nk": 0, "offset": True}
STEPS = 4000
WARMUP = 300
NOISE = 0.3  # standard deviation


class Run(NamedTuple):
    """A regression on five inputs and an offset, with a row for each tick."""

    x: np.ndarray
    y: np.ndarray
    clean: np.ndarray  # y without its noise
    walk_sd: np.ndarray  # of each parameter's random step
    noise_sd: np.ndarray


def simulate(kind, seed):
    """Each seed has its own speed of drift."""
    random = np.random.default_rng([seed, KINDS.index(kind)])
    x = random.standard_normal((STEPS, 5))
    speed = NOISE * np.exp(random.uniform(np.log(0.02), np.log(0.2)))
    walk_sd = np.zeros((STEPS, 6))
    noise_sd = np.full(STEPS, NOISE)
    if kind == "jumps":
        jumps = random.random((6, 6)) < 0.5
        walk_sd[random.integers(WARMUP, STEPS, 6)] = np.where(jumps, 10 * speed, 0)
    elif kind == "all":
        walk_sd[:] = speed / 3
    elif kind != "nothing":
        walk_sd[:, 0 if kind == "gain" else 5] = speed
    if kind == "quiet spells":
        x[np.arange(STEPS) % 1000 >= 600] = 0.0
    if kind == "outliers":
        noise_sd *= np.where(random.random(STEPS) < 0.02, 15, 1)
    if kind == "changing noise":
        noise_sd *= np.where(np.arange(STEPS) % 1000 < 500, 0.5, 2.0)
    theta = random.normal(size=6) + random.normal(0, walk_sd).cumsum(axis=0)
    clean = (theta[:, :5] * x).sum(axis=1) + theta[:, 5]
    return Run(x=x, y=random.normal(clean, noise_sd), clean=clean, walk_sd=walk_sd, noise_sd=noise_sd)


def oracle_excess(run):
    """The excess of the Kalman filter that is told every standard deviation, and so every jump and outlier."""
    theta = np.zeros(6)
    covariance = np.eye(6)
    means = np.empty(STEPS)
    for k, row in enumerate(np.column_stack([run.x, np.ones(STEPS)])):
        covariance += np.diag(run.walk_sd[k] ** 2)
        gain = covariance @ row / (row @ covariance @ row + run.noise_sd[k] ** 2)
        means[k] = theta @ row
        theta = theta + gain * (run.y[k] - means[k])
        covariance = covariance - np.outer(gain, row @ covariance)
    return np.mean((means - run.clean)[WARMUP + 1 :] ** 2)


def excess(settings, run):
    """The mean squared distance of one-step forecasts from the noise-free output."""
    agent = simkit.make_agent({**settings, "model": MODEL}, "y", INPUTS, known_ahead=INPUTS)
    values = np.column_stack([run.y, run.x])
    known = np.column_stack([np.full(STEPS, np.nan), run.x])
    chunk = EMPTY._replace(values=values[:-1], known=known)
    forecasts, _ = agent.advance(chunk, np.array([1]), EMPTY.noted)
    issued, _ = forecasts[0]
    errors = issued.mean[:, 0, 0] - run.clean[1:]
    return np.mean(errors[WARMUP:] ** 2)


def ratios(kind, seeds):
    """For each seed: auto's excess and the oracle's over the best factor's, and auto's over the noise variance."""
    for seed in seeds:
        run = simulate(kind, seed)
        oracle = oracle_excess(run)
        if kind == "bad scaling":
            run = run._replace(x=run.x * 10.0 ** np.arange(-6, 7, 3))
        tuned = min(excess({"type": "exponential_forgetting", "forgetting": factor}, run) for factor in FACTORS)
        auto = excess({"type": "auto"}, run)
        yield auto / tuned, oracle / tuned, auto / NOISE**2


def geometric_mean(rows):
    return np.exp(np.log(rows).mean(axis=0))


def table(seeds=range(100, 130)):
    by_kind = {kind: np.array(list(ratios(kind, seeds))) for kind in KINDS}
    still = by_kind.pop("nothing")[:, 2]
    means = {kind: geometric_mean(rows) for kind, rows in by_kind.items()}
    for kind, (auto, oracle, _) in means.items():
        worst = by_kind[kind][:, 0].max()
        yield kind, f"{auto:.2f}", f"{worst:.2f}", f"{oracle:.2f}"
    auto, oracle, _ = geometric_mean(list(means.values()))
    yield "**geometric mean**", f"**{auto:.3f}**", "", f"{oracle:.3f}"
    yield "nothing (over the noise variance)", f"{still.mean():.2%}", f"{still.max():.2%}", ""
