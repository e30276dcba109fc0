"""Use every built-in agent and job once, so that the cache fills. `precompile.py K N` does the Kth of N shares."""

import functools
import itertools
import sys
import tempfile

import numpy as np
import pandas as pd

import simkit
from simkit.compiling.kernels import UNROLLED
from simkit.core.examples import example_logs, examples

LOGS = example_logs()


def study(path):
    simkit.run(path, replications=2, workers=1)


def regressions(count):
    """They compile once for each number of regressors, and again for many horizons."""
    forgetting = [f"{scheme}_forgetting" for scheme in ("exponential", "partial", "directional", "variable")]
    for kind, horizon in [*itertools.product(forgetting, (1, 2)), ("mode_mixture", 1)]:
        agent = simkit.make_agent({"type": kind, "model": {"na": count - 1}}, horizon=horizon)
        agent.observe({"y": 1.0})
        agent.forecast()


def loads():
    simkit.compare(LOGS["calls"], "calls", time="time")
    simkit.forecast(LOGS["calls"], "calls", time="time", horizon=48)
    simkit.staff(LOGS["calls"], "calls", "time", "3min")
    simkit.compare(pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)), columns=["y", "u"]), "y", ["u"])


def loops():
    simkit.audit(LOGS["plant"], workers=1)
    simkit.changes(LOGS["tank"], "level", ["valve"], time="time")
    with tempfile.TemporaryDirectory() as folder:
        study(simkit.identify(LOGS["tank"], "level", ["valve"], time="time", out=folder).folder / "control.yaml")


if __name__ == "__main__":
    share, shares = map(int, sys.argv[1:])
    jobs = [loads, loops, *(functools.partial(study, path) for path in examples().values())]
    jobs += [functools.partial(regressions, count) for count in range(3, UNROLLED + 2)]
    for job in jobs[share::shares]:
        job()
