"""How `auto`, untuned, compares with exponential forgetting whose factor is picked in hindsight."""

import numpy as np

import simkit
from simkit.core.simulation.loop import EMPTY

KINDS = ["offset", "gain", "all", "jumps", "quiet spells", "outliers", "bad scaling", "changing noise", "nothing"]
FACTORS = [0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998, 0.999, 1.0]
INPUTS = [f"x{k}" for k in range(5)]
MODEL = {"na": 0, "nb": 1, "nk": 0, "offset": True}
STEPS, WARMUP, NOISE = 4000, 300, 0.3


def simulate(kind, seed):
    """Regressors, outputs, noise-free outputs, and the deviations of each tick's steps and noise.

    Each seed has its own speed of drift.
    """
    random = np.random.default_rng([seed, KINDS.index(kind)])
    x, speed = random.standard_normal((STEPS, 5)), NOISE * np.exp(random.uniform(np.log(0.02), np.log(0.2)))
    steps, noise = np.zeros((STEPS, 6)), np.full(STEPS, NOISE)
    if kind == "jumps":
        steps[random.integers(WARMUP, STEPS, 6)] = 10 * speed * (random.random((6, 6)) < 0.5)
    elif kind == "all":
        steps[:] = speed / 3
    elif kind != "nothing":
        steps[:, 0 if kind == "gain" else 5] = speed
    if kind == "quiet spells":
        x[np.arange(STEPS) % 1000 >= 600] = 0.0
    if kind == "outliers":
        noise *= np.where(random.random(STEPS) < 0.02, 15, 1)
    if kind == "changing noise":
        noise *= np.where(np.arange(STEPS) % 1000 < 500, 0.5, 2.0)
    theta = random.normal(size=6) + random.normal(0, steps).cumsum(axis=0)
    clean = (theta[:, :5] * x).sum(axis=1) + theta[:, 5]
    return x, random.normal(clean, noise), clean, steps, noise


def oracle_excess(x, y, clean, steps, noise):
    """Of the Kalman filter that is told every deviation, and so every jump and outlier. Nothing can do better."""
    theta, covariance, means = np.zeros(6), np.eye(6), np.empty(STEPS)
    for k, row in enumerate(np.column_stack([x, np.ones(STEPS)])):
        covariance += np.diag(steps[k] ** 2)
        gain, means[k] = covariance @ row / (row @ covariance @ row + noise[k] ** 2), theta @ row
        theta, covariance = theta + gain * (y[k] - means[k]), covariance - np.outer(gain, row @ covariance)
    return np.mean((means - clean)[WARMUP + 1 :] ** 2)


def excess(settings, x, y, clean):
    """The mean squared distance of one-step forecasts from the noise-free output."""
    agent = simkit.make_agent({**settings, "model": MODEL}, "y", INPUTS, known_ahead=INPUTS)
    values = np.column_stack([y, x])
    known = np.column_stack([np.full(STEPS, np.nan), x])
    chunk = EMPTY._replace(values=values[:-1], known=known)
    issued = agent.advance(chunk, np.array([1]), EMPTY.noted)[0][0][0]
    return np.mean((issued.mean[:, 0, 0] - clean[1:])[WARMUP:] ** 2)


def ratios(kind, seeds):
    """For each seed: auto's excess and the oracle's over the best factor's, and auto's over the noise variance."""
    for seed in seeds:
        x, y, clean, *deviations = simulate(kind, seed)
        limit = oracle_excess(x, y, clean, *deviations)
        x = x * (10.0 ** np.arange(-6, 7, 3) if kind == "bad scaling" else 1)
        tuned = min(excess({"type": "exponential_forgetting", "forgetting": factor}, x, y, clean) for factor in FACTORS)
        own = excess({"type": "auto"}, x, y, clean)
        yield own / tuned, limit / tuned, own / NOISE**2


def table(seeds=range(100, 130)):
    rows = {kind: np.array(list(ratios(kind, seeds))) for kind in KINDS}
    still = rows.pop("nothing")[:, 2]
    means = {kind: np.exp(np.log(own).mean(axis=0)) for kind, own in rows.items()}
    for kind, (own, limit, _) in means.items():
        yield kind, f"{own:.2f}", f"{rows[kind][:, 0].max():.2f}", f"{limit:.2f}"
    own, limit, _ = np.exp(np.log(list(means.values())).mean(axis=0))
    yield "**geometric mean**", f"**{own:.3f}**", "", f"{limit:.3f}"
    yield "nothing (over the noise variance)", f"{still.mean():.2%}", f"{still.max():.2%}", ""
