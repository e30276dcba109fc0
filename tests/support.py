"""Scenarios and logs that many tests share."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import simkit
from simkit.core.config.documents import read_document

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
REFERENCE = json.loads((FIXTURES / "reference.json").read_text())
PLANT = {
    "type": "arx",
    "parameters": {"y_lag1": 1.2, "y_lag2": -0.4, "u_lag1": 0.5, "u_lag2": 0.2, "offset": {"walk_sd": 0.03}},
    "noise_sd": 0.3,
}
SMALL = {"steps": 300, "replications": 4, "environment": PLANT, "agents": {"rls": "exponential_forgetting"}}
AR1 = {"na": 1, "nb": 0, "offset": False}


def example(name, **changes):
    return {**read_document(ROOT / "scenarios" / f"{name}.yaml").content, **changes}


def recorded(rows=400, seed=0):
    u, noise = np.random.default_rng(seed).standard_normal((2, rows))
    return pd.DataFrame({"y": 3 + lfilter([0, 0.5, 0.2], [1, -0.7], u) + lfilter([0.1], [1, -0.7], noise), "u": u})


def replay(log, agents, log_keys=(), **keys):
    inputs = [name for name in log if name != "y"] if isinstance(log, pd.DataFrame) else []
    environment = {"type": "log", "file": log, "target": "y", "inputs": inputs, **dict(log_keys)}
    return simkit.run({"environment": environment, "agents": agents, **keys})


def score(result, agent, metric):
    return result.summary["agents"][agent]["metrics"][metric]["mean"]


def assert_agrees(result, agent, metric, exact):
    """The exact value is within twice the 95% half-width, and that is narrow enough to mean something."""
    found = result.summary["agents"][agent]["metrics"][metric]
    half = (found["high"] - found["low"]) / 2
    assert abs(found["mean"] - exact) < 2 * half < 0.15 * exact, (found, exact)


def command(*arguments, cwd=None, stdin=None):
    line = [sys.executable, "-m", "simkit", *map(str, arguments)]
    return subprocess.run(line, cwd=cwd, input=stdin, capture_output=True, text=True, check=False)


def first_order(rows, seed=0, hold=10, pole=0.9, gain=0.5, noise=0.1, level=50, u=None):
    """A log of y[k] = pole y[k-1] + gain u[k-1] + noise, around a level."""
    random = np.random.default_rng(seed)
    u = random.normal(size=rows // hold + 1).repeat(hold)[:rows] if u is None else u
    y = lfilter([0, gain], [1, -pole], u) + lfilter([noise], [1, -pole], random.normal(size=rows))
    return pd.DataFrame({"y": level + y, "u": u})


def trace(result, chart, agent="c"):
    return result.tables["series"].query("chart == @chart and agent == @agent")["y"].to_numpy()


def loop(environment, controller, steps=100, **keys):
    scenario = {"steps": steps, "replications": 1, "environment": environment, "agents": {"c": controller}}
    return simkit.run({**scenario, **keys})


def mostly_slow(cases, quick):
    """Parameters of a test, of which only the first few run with the quick tests."""
    return [pytest.param(case, marks=[] if k < quick else [pytest.mark.slow]) for k, case in enumerate(cases)]
