"""How often the verdict separates equal agents, and whether it ever keeps one that is ten times worse."""

import numpy as np
from scipy.signal import lfilter

from simkit.studies.evaluation.comparison import confidence_set
from simkit.studies.evaluation.intervals import SHORTEST_BATCH, batch_samples

AGENTS, REPLICATIONS, TICKS = (2, 3, 6, 20), (2, 3, 4, 5, 8, 20, 50), (128, 512, 4096)
LOSSES = {
    "Gaussian": lambda random, shape: 10 + random.normal(size=shape),
    "Exponential": lambda random, shape: random.exponential(size=shape),
    "Lognormal, σ = 2": lambda random, shape: random.lognormal(0, 2, shape),
    "Pareto, shape 1.2": lambda random, shape: 1 + random.pareto(1.2, shape),
    "A shared lognormal scale": lambda random, shape: random.lognormal(0, 2, shape[1]) * random.gamma(20, size=shape),
    "Bursts in a third of the runs": lambda random, shape: (
        random.gamma(50, size=shape) * np.where(random.random(shape) < 1 / 3, 100, 1)
    ),
}


def best(losses, serial=False):
    order = np.argsort(losses.mean(axis=1), kind="stable")
    return order[: confidence_set(losses[order], True, serial)[0]]


def one_log(correlation):
    def draw(random, shape):
        errors = lfilter([1], [1, -correlation], random.standard_t(5, (shape[0], shape[1] + 200)))[:, 200:]
        totals = np.abs(errors).reshape(shape[0], 128, -1).sum(axis=-1)
        return batch_samples(totals, np.full(128, shape[1] / 128), SHORTEST_BATCH)

    return draw


def separated(draw, agents, size, studies, serial=False):
    random = np.random.default_rng([agents, size])
    return np.mean([len(best(draw(random, (agents, size)), serial)) < agents for _ in range(studies)])


def kept_though_worse(draw, agents, size, studies):
    """The last agent is from 10 to a million times worse than the first in each run."""
    random, count = np.random.default_rng([agents, size]), 0
    for _ in range(studies):
        losses = draw(random, (agents, size))
        losses[-1] = losses[0] * 10 ** (1 + 5 * random.random(size) ** 4)
        count += agents - 1 in best(losses)
    return count


def table(studies=300):
    rows = [(name, draw, REPLICATIONS, False) for name, draw in LOSSES.items()]
    rows += [(f"One log, errors correlated at {own}", one_log(own), TICKS, True) for own in (0, 0.5, 0.9)]
    for name, draw, sizes, serial in rows:
        worst = [max(separated(draw, agents, size, studies, serial) for size in sizes) for agents in AGENTS]
        kept = [kept_though_worse(draw, agents, size, 100) for agents in AGENTS for size in sizes[4:]]
        yield name, *(f"{share:.1%}" for share in worst), f"{sum(kept)} of {100 * len(kept):,}" if kept else ""
