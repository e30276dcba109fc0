"""Random agents, of random shapes and after random lengths of training, agree with their C at every tick."""

import ctypes
import datetime
import subprocess

import numpy as np
import pytest
from scipy import signal

import simkit
from simkit.core.config.registry import AGENTS
from simkit.tools.export.package import EXPORTED
from simkit.tools.export.vectors import python_step, with_fixed_structure

REGRESSIONS = [name for name in EXPORTED if "forgetting" in name] + ["random_walk", "nlms"]


def random_plant(random, outputs, inputs):
    poles = random.uniform(0.5, 0.95, outputs)
    effects = (np.eye(outputs, inputs) + random.uniform(0.05, 0.25, (outputs, inputs))) * (1 - poles[:, None])
    noise = {"process_noise": 1e-4, "measurement_noise": 1e-4}
    return {"type": "state_space", "time": "discrete", "A": np.diag(poles), "B": effects, "C": np.eye(outputs), **noise}


def random_settings(random, kind, controls):
    settings = {"type": kind}
    if kind in REGRESSIONS or (kind in ("auto", "predictive", "change_detector", "cusum") and random.random() < 0.4):
        settings["model"] = {"na": int(random.integers(1, 5)), "nb": int(random.integers(1, 4))}
        if not controls:
            settings["model"] |= {"nk": int(random.integers(1, 12)), "offset": True}
        if kind in REGRESSIONS:
            settings["model"] |= {"degree": int(random.integers(1, 3)), "seasons": [7] * int(random.random() < 0.3)}
    if kind in ("q_cover", "mean_learner"):
        settings["q"] = int(random.integers(1, 4))
    if kind == "pid" and random.random() < 0.5:
        settings |= {"gain": random.uniform(0.2, 1), "integral_time": random.uniform(5, 30), "setpoint_weight": 0.6}
    if kind == "pole_placement":
        settings["model"] = {"na": 1, "nb": 1}
    if kind == "predictive" and "model" not in settings and random.random() < 0.4:
        settings |= {"estimator": str(random.choice(["kalman", "ekf"])), "moves": int(random.integers(1, 5))}
    return settings


def replayed(folder, rows):
    subprocess.run(["gcc", "-std=c99", "agent.c", "main.c", "-lm"], cwd=folder, check=True)
    lines = "".join(",".join(map(repr, row.tolist())) + "\n" for row in rows)
    done = subprocess.run([folder / "a.out"], input=lines, capture_output=True, text=True, check=True)
    return np.loadtxt(done.stdout.splitlines(), delimiter=",", ndmin=2)


def in_closed_loop(folder, ram_bytes, plant, rows, python_moves):
    """The C's moves on a plant of its own, with the same noise.

    On replayed readings, which do not answer its moves, a controller that learns can amplify rounding without bound.
    """
    subprocess.run(["gcc", "-std=c99", "-shared", "-fPIC", "agent.c", "-o", "agent.so"], cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "agent.so"))
    state = (ctypes.c_double * (ram_bytes // 8 + 1))()
    library.agent_init(state)
    moves = np.zeros(python_moves.shape)
    deviation = np.zeros(len(plant["A"]))  # of its plant from Python's
    for row, move, python_move in zip(rows, moves, python_moves, strict=True):
        row = row + np.pad(deviation, (0, row.size - deviation.size))
        library.agent_step(state, np.ctypeslib.as_ctypes(row), np.ctypeslib.as_ctypes(move))
        deviation = plant["A"] @ deviation + plant["B"] @ (move - python_move)
    return moves


def check(kind, seed, folder):
    random = np.random.default_rng([seed, EXPORTED.index(kind)])
    controls = AGENTS.find(kind).role == "controller"
    outputs = 1 if kind in ("adaptive_pid", "pole_placement", "minimum_variance") else int(random.integers(1, 3))
    inputs = outputs if controls else int(random.integers(1, 4))
    plant = random_plant(random, outputs, inputs)
    settings = random_settings(random, kind, controls)
    keys = {"limits": {"low": -3, "high": 3}} if controls else {"start": datetime.datetime(2024, 1, 1), "dt": "1h"}
    names = [f"y{k}" for k in range(outputs)], [f"u{k}" for k in range(inputs)]
    if kind == "loops":
        settings["loops"] = {f"on_{y}": {"measures": y, "moves": u} for y, u in zip(*names)}
    agent = simkit.make_agent(settings, *names, plant=plant, **keys)
    trained = int(random.choice([0, 3, 30, 60, 200, 900]))
    state = np.zeros(outputs)
    rows = []
    expected = []
    moves = signal.lfilter([1], [1, -random.uniform(0, 0.9)], random.normal(size=(trained + 300, inputs)), axis=0)
    season = random.choice([0, 2])
    if kind != "auto":
        season = 0
    for tick, move in enumerate(moves):
        if tick == trained:
            ram_bytes = simkit.export(agent, folder)["ram_bytes"]
            agent = with_fixed_structure(agent)
        readings = state + 0.01 * random.normal(size=outputs) + season * np.sin(tick * np.pi / 12)
        row = np.append(readings, np.full(outputs, tick // 150 % 2) if controls else move)
        measured = row[:outputs] if controls else row  # a set point is never lost
        measured[random.random(measured.size) < 0.02] = np.nan
        rows.append(row)
        expected.append(python_step(agent, row))
        state = plant["A"] @ state + plant["B"] @ (expected[-1][:inputs] if controls else move)
    expected = np.array(expected[trained:], float)
    if controls:
        found = in_closed_loop(folder, ram_bytes, plant, rows[trained:], expected)
    else:
        found = replayed(folder, rows[trained:])
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, err_msg=str(settings))


@pytest.mark.parametrize(
    ("kind", "seed"), [("auto", 0), ("auto", 1), ("kalman", 0), ("nlms", 0), ("pid", 0), ("q_cover", 10)]
)
def test_a_few_agents(kind, seed, tmp_path):
    check(kind, seed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 3])
@pytest.mark.parametrize("kind", EXPORTED)
def test_every_kind(kind, seed, tmp_path):
    check(kind, seed, tmp_path)
