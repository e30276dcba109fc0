"""Changing the unit of time or of any signal changes no rank or margin, and no score beyond that scaling."""

import control
import numpy as np
import pytest
import scaled_plants as plants
from support import loop, mostly_slow, score

import simkit

FORECASTERS = {
    "kalman": "kalman",
    "q_cover": {"type": "q_cover", "q": 2},
    "mean_learner": {"type": "mean_learner", "q": 3},
    "exponential": "exponential_forgetting",
    "partial": "partial_forgetting",
    "directional": "directional_forgetting",
    "variable": "variable_forgetting",
    "random_walk": "random_walk",
    "nlms": "nlms",
    "auto": "auto",
}
COVERS = ("q_cover", "mean_learner")
DESIGNED = {"pid": "pid", "lqg": "lqg", "predictive": {"type": "predictive", "estimator": "kalman"}}
KINDS = [(plants.state_space, 2), (plants.transfer_function, 1), (plants.transfer_matrix, 2), (plants.state_space, 1)]
SEEDS = [9, 12, 18, 7, 2, *(seed for seed in range(40) if seed not in (9, 12, 18, 7, 2))]
POWERS = {"crps": 1, "rmse": 1, "tracking_mse": 2, "peak_error": 1}  # of the output's unit


def kind_of(seed):
    """A way to write the plant, and its number of inputs and outputs."""
    return KINDS[(seed % 10 + seed // 10) % 4]


def unit_free_results(study, seed, agents, is_rescaled):
    """Each agent's rank, scores and margins, in plain units. Forty seeds give each kind of plant in each order."""
    order = seed % 10 + 1
    kind, width = kind_of(seed)
    width = min(width, order)
    random = np.random.default_rng(1000 + seed)
    units = plants.random_units(random, order, width) if is_rescaled else plants.plain_units(order, width)
    summary = simkit.run(study(kind(seed, order, units), units, agents), workers=1).summary
    results = {}
    for name, entry in summary["agents"].items():
        assert not entry["failed"]
        results[name, "rank"] = entry["rank"]
        results[name, "is_best"] = name in summary["best"]
        if width == 1:
            for metric in POWERS.keys() & entry["metrics"].keys():
                results[name, metric] = entry["metrics"][metric]["mean"] / units.outputs[0] ** POWERS[metric]
        else:
            results[name, "overall"] = entry["overall"]["mean"]
            for (output, found), unit in zip(entry["outputs"].items(), units.outputs, strict=True):
                results[name, output] = found["mean"] / unit ** POWERS[summary["rank_by"]]
        for margin, value in entry.get("margins", {}).items():
            results[name, margin] = value / units.time if value and margin == "delay_margin" else value
    return results


def assert_free_of_units(study, seed, agents, tolerance):
    expected = unit_free_results(study, seed, agents, is_rescaled=False)
    assert unit_free_results(study, seed, agents, is_rescaled=True) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("seed", mostly_slow(SEEDS, quick=5))
def test_a_forecasting_study_is_the_same_in_any_units(seed):
    fixed_covers = {f"fixed_{name}": {"type": name, "q": 2, "adapt": False} for name in COVERS}
    assert_free_of_units(plants.forecasting_study, seed, FORECASTERS | fixed_covers, tolerance=1e-5)


@pytest.mark.parametrize("seed", mostly_slow(SEEDS, quick=5))
def test_controllers_that_are_designed_on_the_model_are_the_same_in_any_units(seed):
    assert_free_of_units(plants.control_study, seed, DESIGNED, tolerance=1e-5)


@pytest.mark.parametrize("seed", mostly_slow([9, 1, 18, 6, 4], quick=2))
def test_a_plant_without_noise_gets_an_lqg_with_margins_in_any_units(seed):
    def noiseless_study(plant, units, agents):
        quiet = {key: value for key, value in plant.items() if not key.endswith(("_sd", "_noise"))}
        return plants.control_study(quiet, units, agents)

    expected = unit_free_results(noiseless_study, seed, {"lqg": "lqg"}, is_rescaled=False)
    found = unit_free_results(noiseless_study, seed, {"lqg": "lqg"}, is_rescaled=True)
    assert found == pytest.approx(expected, rel=0.01)
    assert found["lqg", "max_sensitivity"] < 2


@pytest.mark.parametrize("seed", mostly_slow([3, 8, 7, 17], quick=2))
def test_auto_on_a_plant_without_noise_is_the_same_in_any_units(seed):
    def noiseless_study(plant, units, agents):
        quiet = {key: value for key, value in plant.items() if not key.endswith(("_sd", "_noise"))}
        return plants.forecasting_study(quiet, units, agents)

    assert_free_of_units(noiseless_study, seed, {"auto": "auto"}, tolerance=1e-5)


def test_predictive_control_of_a_slow_plant_of_high_order_does_not_chase_a_boundless_load():
    denominator = np.poly(-np.linspace(0.005, 0.05, 5))
    plant = {"type": "transfer_function", "denominator": (denominator / denominator[-1]).tolist()}
    plant |= {"measurement_sd": 0.02, "limits": {"low": -3, "high": 3}}
    result = loop(plant, DESIGNED["predictive"], steps=3000, warmup=1500, setpoint=1)
    assert score(result, "c", "tracking_mse") < 0.02**2
    assert "fell back" not in str(result.summary["agents"]["c"])


@pytest.mark.parametrize("seed", mostly_slow([seed for seed in SEEDS if kind_of(seed)[1] == 1], quick=2))
def test_self_tuners_of_one_loop_are_the_same_in_any_units(seed):
    for controller in ("predictive", "adaptive_pid"):
        assert_free_of_units(plants.control_study, seed, {"self_tuner": controller}, tolerance=1e-3)


@pytest.mark.parametrize("seed", mostly_slow([8, 13, 2, 4, 15, 17, 22, 26, 33, 39], quick=1))
def test_the_self_tuner_of_several_outputs_is_the_same_in_any_units(seed):
    assert_free_of_units(plants.control_study, seed, {"self_tuner": "predictive"}, tolerance=1e-3)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_equations_are_linearised_about_zero_in_any_units(unit):
    plant = {
        "type": "equations",
        "states": {"x": 5.0, "z": 0.0},
        "inputs": ["u"],
        "parameters": {"unit": unit},
        "updates": {"x": "0.9 * x + 0.5 + 0.3 * tanh(z / unit)", "z": "0.5 * z + unit * sin(u / unit)"},
        "outputs": {"y": "x"},
    }
    nominal = simkit.make_agent("kalman", "y", ["u"], plant=plant).context.plant.nominal
    np.testing.assert_allclose(nominal.A * [[1, unit], [1, 1]], [[0.9, 0.3], [0.0, 0.5]], rtol=1e-6)
    np.testing.assert_allclose(nominal.B, [[0.0], [1.0]], rtol=1e-6)


def step_response(plant, dt):
    """The outputs of ticks 1 to 399, after a unit step at tick 0."""
    environment = {**plant, "input": {"type": "constant", "mean": 1}, "initial_input": 0}
    scenario = {"dt": dt, "steps": 400, "warmup": 1, "replications": 1, "environment": environment}
    forecasts = simkit.run({**scenario, "agents": {"last": "persistence"}}, workers=1).forecasts
    return forecasts["step"].to_numpy() * dt, forecasts["actual"].to_numpy()


@pytest.mark.parametrize("form", ["transfer_function", "transfer_matrix", "system", "state_space"])
@pytest.mark.parametrize(("order", "rate"), [(6, 1e3), (4, 1e6), (10, 1e9), (10, 1e-6)])
def test_a_plant_with_evenly_spaced_poles_has_its_exact_step_response(form, order, rate):
    """With unit gain and poles at -rate, -2 rate, …, that is (1 - exp(-rate t)) to the power of the order."""
    dt = 0.01 / rate
    dead_time = 2.3 * dt
    denominator = np.poly(-rate * np.arange(1, order + 1))
    path = {"numerator": [denominator[-1]], "denominator": denominator.tolist()}
    system = control.tf(path["numerator"], denominator)
    plant = {
        "transfer_function": {"type": "transfer_function", **path},
        "transfer_matrix": {"type": "transfer_matrix", "paths": {"y": {"u": path}}},
        "system": {"type": system},
        "state_space": {"type": "state_space", "system": system},
    }[form]
    times, outputs = step_response({**plant, "dead_time": dead_time}, dt)
    exact = (-np.expm1(-rate * np.maximum(times - dead_time, 0))) ** order
    np.testing.assert_allclose(outputs, exact, atol=1e-12, rtol=0)
