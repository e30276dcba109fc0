"""How often the verdict separates equal agents, and whether it ever keeps one that is ten times worse."""

import numpy as np
from scipy.signal import lfilter

from simkit.studies.evaluation.comparison import confidence_set
from simkit.studies.evaluation.intervals import SHORTEST_BATCH, batch_samples

AGENTS = (2, 3, 6, 20)
REPLICATIONS = (2, 3, 4, 5, 8, 20, 50)
TICKS = (128, 512, 4096)
SEGMENTS = 128  # over which the losses of one log are summed
BURN_IN = 200  # ticks


def gaussian(random, shape):
    return 10 + random.normal(size=shape)


def exponential(random, shape):
    return random.exponential(size=shape)


def lognormal(random, shape):
    return random.lognormal(0, 2, shape)


def pareto(random, shape):
    return 1 + random.pareto(1.2, shape)


def shared_scale(random, shape):
    scale_of_each_run = random.lognormal(0, 2, shape[1])
    return scale_of_each_run * random.gamma(20, size=shape)


def bursts(random, shape):
    usual = random.gamma(50, size=shape)
    has_burst = random.random(shape) < 1 / 3
    return usual * np.where(has_burst, 100, 1)


# Each draws the losses of equal agents, with a row for each agent and a column for each run.
LOSSES = {
    "Gaussian": gaussian,
    "Exponential": exponential,
    "Lognormal, σ = 2": lognormal,
    "Pareto, shape 1.2": pareto,
    "A shared lognormal scale": shared_scale,
    "Bursts in a third of the runs": bursts,
}


def best(losses, serial=False):
    """The agents that are not ruled out."""
    order = np.argsort(losses.mean(axis=1), kind="stable")
    kept = confidence_set(losses[order], True, serial)[0]
    return order[:kept]


def one_log(correlation):
    """A source of batch means of absolute errors, which are autocorrelated and have heavy tails."""

    def draw(random, shape):
        agents, ticks = shape
        shocks = random.standard_t(5, (agents, ticks + BURN_IN))
        errors = lfilter([1], [1, -correlation], shocks)[:, BURN_IN:]
        totals = np.abs(errors).reshape(agents, SEGMENTS, -1).sum(axis=-1)
        return batch_samples(totals, np.full(SEGMENTS, ticks / SEGMENTS), SHORTEST_BATCH)

    return draw


def separated(draw, agents, size, studies, serial=False):
    """The share of studies in which one of several equal agents is ruled out."""
    random = np.random.default_rng([agents, size])
    kept = [len(best(draw(random, (agents, size)), serial)) for _ in range(studies)]
    return np.mean(np.array(kept) < agents)


def kept_though_worse(draw, agents, size, studies):
    """How many studies keep the last agent, which is from 10 to a million times worse than the first in each run."""
    random = np.random.default_rng([agents, size])
    count = 0
    for _ in range(studies):
        losses = draw(random, (agents, size))
        losses[-1] = losses[0] * 10 ** (1 + 5 * random.random(size) ** 4)
        if agents - 1 in best(losses):
            count += 1
    return count


def table(studies=300):
    rows = [(name, draw, REPLICATIONS, False) for name, draw in LOSSES.items()]
    for correlation in (0, 0.5, 0.9):
        rows.append((f"One log, errors correlated at {correlation}", one_log(correlation), TICKS, True))
    for name, draw, sizes, serial in rows:
        worst_shares = []
        kept = []
        for agents in AGENTS:
            worst = max(separated(draw, agents, size, studies, serial) for size in sizes)
            worst_shares.append(f"{worst:.1%}")
            kept += [kept_though_worse(draw, agents, size, 100) for size in sizes[4:]]
        yield name, *worst_shares, f"{sum(kept)} of {100 * len(kept):,}" if kept else ""
