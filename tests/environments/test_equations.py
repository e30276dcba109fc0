"""Plants without code, against closed forms and `solve_ivp`."""

import pickle
import re

import control
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from support import example, loop, score, trace

import simkit
from simkit.compiling.cache import KernelCache
from simkit.core.config.documents import write_yaml
from simkit.core.config.registry import ENVIRONMENTS
from simkit.core.config.settings import as_list
from simkit.core.config.times import seconds
from simkit.environments.plants.schedule import as_varying, nominal
from simkit.interfaces.environment import Replication, Timing
from simkit.interfaces.streams import Streams
from simkit.tools.run import document_of, study_of

TANK = {
    "type": "equations",
    "states": {"h": 1.0},
    "inputs": ["q"],
    "parameters": {"area": 2, "c": 0.5},
    "define": {"outflow": "c * sqrt(h)"},
    "derivatives": {"h": "(q - outflow) / area"},
    "outputs": {"level": "h"},
    "input": {"type": "steps", "mean": 0.6, "sd": 0.1, "hold": 7},
}
STIFF = {
    "robertson": {
        "states": {"a": 1, "b": 0, "c": 0},
        "derivatives": {"a": "-0.04*a + 1e4*b*c", "b": "0.04*a - 1e4*b*c - 3e7*b^2", "c": "3e7*b**2"},
    },
    "van der pol": {"states": {"a": 2, "b": 0}, "derivatives": {"a": "b", "b": "300*(1 - a^2)*b - a"}},
}


def simulated(plant, steps=100, dt=1.0):
    return ENVIRONMENTS.parse(plant).open(Timing(dt, steps)).start(Replication(Streams(1, 0))).truth(0, steps)


def by_solve_ivp(plant, inputs, dt):
    """The expressions are this test's own, so Python may evaluate them."""
    names = list(plant["states"])
    known = {**vars(np), "min": min, "max": max, "asinh": np.arcsinh}
    known |= {name: nominal(as_varying(value)) for name, value in plant.get("parameters", {}).items()}

    def compiled(expressions):
        return {name: compile(str(text).replace("^", "**"), "", "eval") for name, text in expressions.items()}

    defined = compiled(plant.get("define", {}))
    slopes = compiled(plant.get("derivatives", {}))

    def rates(_, x):
        known.update(zip(names, x))
        for name, code in defined.items():
            known[name] = eval(code, known)
        return [eval(slopes[name], known) for name in names]

    path = [np.array(list(plant["states"].values()), dtype=float)]
    for row in inputs:
        known.update(zip([*plant.get("inputs", ()), *plant.get("disturbances", ())], row))
        path.append(solve_ivp(rates, (0, dt), path[-1], "LSODA", rtol=1e-11, atol=1e-16).y[:, -1])
    return np.array(path[:-1])


@pytest.mark.parametrize("name", [*STIFF, "quadruple_tank", "fouling_reactor", "ph_neutralisation"])
def test_noise_free_paths_agree_with_solve_ivp(name):
    if name in STIFF:
        plant = {"type": "equations", **STIFF[name], "outputs": {"y": "a"}}
        dt = 10.0
    else:
        plant = example(name)["environment"]
        dt = seconds(example(name)["dt"], 1)
        tests = [
            {"type": "steps", "hold": "9 ticks", "mean": level, "sd": level / 200}
            for level in as_list(plant["initial_input"])
        ]
        steady = {key: nominal(as_varying(value)) for key, value in plant["parameters"].items()}
        plant |= {"parameters": steady, "process_sd": 0, "events": [], "dead_time": 0, "input": tests}
    truth = simulated(plant, 60, dt)
    states = np.column_stack([truth[f"truth/state/{state}"] for state in plant["states"]])
    exact = by_solve_ivp(plant, truth["signals"][:, len(plant["outputs"]) :], dt)
    assert (np.abs(states - exact).max(axis=0) < 1e-5 * np.abs(exact).max(axis=0)).all()


LAG = {
    "type": "equations",
    "states": {"x": 0},
    "inputs": "u",
    "derivatives": {"x": "(u - x) / 5"},
    "outputs": {"y": "x"},
}
FORMS = [
    LAG,
    {"type": "transfer_function", "denominator": [5, 1]},
    {"type": "transfer_matrix", "paths": {"y": {"u": {"denominator": [5, 1]}}}},
    {"type": "state_space", "time": "continuous", "A": -0.2, "B": 0.2, "C": 1},
]


@pytest.mark.parametrize("plant", FORMS, ids=lambda plant: plant["type"])
def test_dead_time_is_exact_and_may_change(plant):
    y, u = simulated({**plant, "dead_time": {"start": 1.1, "jumps": {50: "3.5s"}}})["signals"].T
    rest = y[1:] - np.exp(-0.2) * y[:-1]
    late = 1 - np.exp(-0.1)
    np.testing.assert_allclose(rest[2:50], 0.16473 * u[1:49] + 0.01654 * u[:48], atol=3e-5)
    np.testing.assert_allclose(rest[50:], late * u[47:-4] + np.exp(-0.1) * late * u[46:-5], atol=1e-7)
    np.testing.assert_allclose(simulated({**plant, "dead_time": 1.1})["signals"][:50, 0], y[:50], atol=1e-7)


def test_process_noise_has_its_intensity_even_on_a_quick_state():
    y = simulated({**LAG, "process_sd": 0.3, "input": {"type": "constant"}}, 40_000, 10.0)["signals"][:, 0]
    assert y.var() == pytest.approx(0.3**2 * 5 / 2, rel=0.03)


def test_an_event_fires_each_time_its_condition_becomes_true():
    plant = {
        "type": "equations",
        "states": {"x": 0, "n": 0},
        "parameters": {"lambda": 1},
        "outputs": {"y": "x + 0 * t"},
    }
    plant |= {
        "updates": {"x": "x + lambda", "n": "n"},
        "events": [{"when": "x > 2.5", "set": {"x": 0, "n": "n + 1", "lambda": "2 if n else 1"}}],
    }
    assert list(simulated(plant, 12)["signals"][:, 0]) == [0, 1, 2, 0, 1, 2, 0, 2, 0, 2, 0, 2]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"derivatives": {"h": "q - outflw"}}, "derivatives.h uses outflw.*did you mean outflow"),
        ({"define": {"outflow": "a", "a": "outflow"}}, "depends on itself"),
        ({"derivatives": {"h": "__import__('os').getpid()"}}, "not allowed"),
        ({"derivatives": {"h": "h.real"}}, "not allowed"),
        ({"derivatives": {"h": "open(1)"}}, "not a function"),
        ({"derivatives": {"h": "(" * 900 + "h" + ")" * 900}}, "not an expression"),
        ({"derivatives": {"h": "h+" * 5000 + "h"}}, "characters"),
        ({"events": {"when": "h > 1", "set": {"q": 1}}}, "not a state or a parameter"),
    ],
)
def test_a_bad_expression_is_refused_at_its_line(tmp_path, change, complaint):
    write_yaml({"environment": {**TANK, **change}, "agents": {"a": "persistence"}}, tmp_path / "s.yaml")
    with pytest.raises(simkit.InputError, match=rf"s\.yaml:([2-9]|\d\d): .*{complaint}"):
        simkit.check(tmp_path / "s.yaml")


@pytest.mark.parametrize("agent", ["persistence", {"type": "pid", "gain": 0.01}])
@pytest.mark.parametrize("slope", ["z^2", "-1 - sqrt(z)"])
def test_a_state_that_stops_being_finite_fails_the_run_and_is_named(agent, slope):
    plant = {**LAG, "states": {"x": 0, "z": 0.1}, "derivatives": {"x": "u - x + 0 * z", "z": slope}}
    entry = loop(plant, agent, 40).summary["agents"]["c"]
    assert entry["failed"] == 1
    assert re.search(r"state (x and )?z stopped", entry["error"])


def test_changing_a_number_compiles_nothing_and_the_plant_travels():
    simulated(TANK)
    before = KernelCache.compiled
    other = {**TANK, "parameters": {"area": 3, "c": {"start": 0.5, "end": 0.3}}}
    study = study_of(document_of({"environment": other, "agents": {"a": "persistence"}, "steps": 50}))
    assert KernelCache.compiled == before
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(study)).replicate(1).scores, study.replicate(1).scores)


def test_a_transfer_matrix_from_python_control_has_its_response():
    system = control.tf([[[2], [1, 1]], [[-1], [3]]], [[[20, 1], [2, 3, 1]], [[20, 1], [5, 0]]])
    for kind in ("state_space", "transfer_matrix"):
        signals = simulated({"type": kind, "system": system})["signals"]
        for i in range(2):
            paths = [
                control.forced_response(control.c2d(system[i, j], 1), U=signals[:, 2 + j]).outputs for j in range(2)
            ]
            np.testing.assert_allclose(signals[:, i], sum(paths), atol=1e-8)


@pytest.mark.parametrize(
    ("valve", "expected"),
    [
        ({"stiction": 1.5}, [0, 2, 2, 2, 2, 0]),
        ({"backlash": 2}, [0, 1, 2, 2, 2, 1]),
        ({"lag": 1e-3}, [1, 2, 3, 2, 1, 0]),
    ],
)
def test_a_valve_sticks_and_has_play(valve, expected):
    plant = {"type": "arx", "parameters": {"u_lag1": 1}, "noise_sd": 0, "valve": valve}
    signals = simulated({**plant, "input": {"type": "steps", "hold": 1, "levels": [1, 2, 3, 2, 1, 0]}}, 7)["signals"]
    np.testing.assert_allclose(signals[1:, 0], expected, atol=2e-3)


PUSHED = {
    "type": "transfer_matrix",
    "paths": {
        "y": {
            "d": {"denominator": [30, 1], "dead_time": 4},
            "u": {"numerator": [2], "denominator": [20, 1], "dead_time": 2.5},
        }
    },
    "disturbances": {"d": {"type": "steps", "hold": 100}},
    "measurement_sd": 0.01,
    "limits": {"low": -10, "high": 10},
}


def test_feedforward_leaves_under_a_quarter_of_a_good_pis_error():
    agents = {
        "pi": {"type": "pid", "gain": 2, "integral_time": 12},
        "lqg": "lqg",
        "mpc": {"type": "predictive", "estimator": "kalman"},
    }
    result = loop(PUSHED, None, 2000, agents=agents, replications=3)
    assert max(score(result, name, "tracking_mse") for name in ("lqg", "mpc")) < score(result, "pi", "tracking_mse") / 4
    seen = result.tables["series"].query("chart == 'input' and label == 'd'").groupby("agent")["y"].sum()
    assert seen.nunique() == 1


def test_a_test_input_that_a_controller_would_override_is_refused():
    plant = {"type": "arx", "parameters": {"u_lag1": 1, "d_lag1": 1}, "input": [{}, {"type": "steps"}]}
    with pytest.raises(simkit.InputError, match="disturbances"):
        loop(plant, "lqg")


def test_control_metrics_agree_with_python_control():
    plant = {"type": "transfer_function", "denominator": [10, 6, 1], "load": {"jumps": {900: 0.5}}}
    result = loop(plant, {"type": "pid", "gain": 2, "integral_time": 3}, 1000, setpoint={"jumps": {10: 2}})
    closed = control.feedback(2 * (1 + 1 / 3 / (control.tf("z") - 1)) * control.c2d(control.tf(1, [10, 6, 1]), 1))
    info = control.step_info(closed, np.arange(800))
    assert score(result, "c", "overshoot") == pytest.approx(info["Overshoot"] / 100)
    assert score(result, "c", "settling_time") == info["SettlingTime"]
    short = loop(plant, {"type": "pid", "gain": 2, "integral_time": 3}, 100, setpoint={"jumps": {10: 2}})
    moves = np.diff(trace(short, "input"), prepend=0)[10:]
    assert score(short, "c", "valve_travel") == pytest.approx(np.abs(moves).sum())
    assert score(short, "c", "reversals") == pytest.approx((moves[1:] * moves[:-1] < 0).sum())


def test_equations_run_in_a_sweep_and_a_tuning():
    plant = {
        "type": "equations",
        "states": {"x": 0},
        "inputs": ["u"],
        "parameters": {"c": 0.1},
        "derivatives": {"x": "u - c * x - x ^ 3"},
        "outputs": {"y": "x"},
        "process_sd": 0.05,
    }
    scenario = {"environment": plant, "replications": 3, "steps": 300, "setpoint": 0.5}
    scenario["agents"] = {"slow": {"type": "pid", "gain": 0.05}, "pi": {"type": "pid", "gain": 0.5, "integral_time": 5}}
    assert len(simkit.sweep(scenario, {"environment.parameters.c": [0.1, 0.3]})[1]) == 4
    assert simkit.tune(scenario, budget=4).summary["best"][0] == "pi"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("deviation", [0, 1, 0.5, [1], {"level": 1}])
def test_measurement_sd_is_written_as_given_without_a_warning(deviation):
    written = ENVIRONMENTS.parse({**TANK, "measurement_sd": deviation}).written()
    assert repr(written["measurement_sd"]) == repr(deviation)
