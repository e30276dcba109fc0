"""How `auto`, untuned, compares with exponential forgetting whose factor is picked in hindsight."""

import numpy as np

import simkit
from simkit.core.forecaster import Feed

KINDS = ["offset", "gain", "all", "jumps", "quiet spells", "outliers", "bad scaling", "changing noise", "nothing"]
FACTORS = [0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998, 0.999, 1.0]
INPUTS = [f"x{k}" for k in range(5)]
MODEL = {"na": 0, "nb": 1, "nk": 0, "offset": True}
STEPS, WARMUP = 4000, 300


def simulate(kind, seed):
    """Regressors, outputs, noise-free outputs and the noise's deviation. Each seed has its own speed of drift."""
    random = np.random.default_rng([seed, KINDS.index(kind)])
    x, noise, sd = random.standard_normal((STEPS, 5)), random.standard_normal(STEPS), 0.3
    speed = sd * np.exp(random.uniform(np.log(0.02), np.log(0.2)))
    theta, walks = np.tile(random.normal(size=6), (STEPS, 1)), random.normal(0, speed, (STEPS, 6)).cumsum(axis=0)
    if kind == "gain":
        theta[:, 0] += walks[:, 0]
    elif kind == "all":
        theta += walks / 3
    elif kind == "jumps":
        for tick in random.integers(WARMUP, STEPS, 6):
            theta[tick:] += random.normal(0, 10 * speed, 6) * (random.random(6) < 0.5)
    elif kind != "nothing":
        theta[:, 5] += walks[:, 5]
    if kind == "quiet spells":
        x[np.arange(STEPS) % 1000 >= 600] = 0.0
    if kind == "outliers":
        noise *= np.where(random.random(STEPS) < 0.02, 15, 1)
    if kind == "changing noise":
        noise *= np.where(np.arange(STEPS) % 1000 < 500, 0.5, 2.0)
    clean = (theta[:, :5] * x).sum(axis=1) + theta[:, 5]
    return x * (10.0 ** np.arange(-6, 7, 3) if kind == "bad scaling" else 1), clean + sd * noise, clean, sd


def excess(settings, x, y, clean):
    """The mean squared distance of one-step forecasts from the noise-free output."""
    agent = simkit.make_agent({**settings, "model": MODEL}, "y", INPUTS, known_ahead=INPUTS)
    values = np.column_stack([y, x])
    known = np.column_stack([np.full(STEPS, np.nan), x])
    feed = Feed(values[:-1], np.zeros((STEPS - 1, 6), np.int64), known)
    issued = agent.advance(feed, np.array([1]), np.empty(0, np.int64))[0][0]
    return np.mean((issued.mean[:, 0, 0] - clean[1:])[WARMUP:] ** 2)


def ratios(kind, seeds):
    """For each seed: auto's excess over the best factor's, and over the noise variance."""
    for seed in seeds:
        x, y, clean, sd = simulate(kind, seed)
        tuned = min(excess({"type": "exponential_forgetting", "forgetting": factor}, x, y, clean) for factor in FACTORS)
        own = excess({"type": "auto"}, x, y, clean)
        yield own / tuned, own / sd**2


def table(seeds=range(100, 120)):
    rows = {kind: np.array(list(ratios(kind, seeds))) for kind in KINDS}
    means = {kind: np.exp(np.log(own[:, 0]).mean()) for kind, own in rows.items() if kind != "nothing"}
    lines = [(kind, f"{mean:.2f}", f"{rows[kind][:, 0].max():.2f}") for kind, mean in means.items()]
    lines.append(("**geometric mean**", f"**{np.exp(np.log(list(means.values())).mean()):.2f}**", ""))
    still = rows["nothing"][:, 1]
    return [*lines, ("nothing: excess over the noise variance", f"{still.mean():.2%}", f"{still.max():.2%}")]
