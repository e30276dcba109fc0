import fitting
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, signal

import simkit
from simkit.core.config.errors import InputError
from simkit.environments.plants.equations.plant import Equations
from simkit.tools.identify.equations.problem import Data, Problem, Trial
from simkit.tools.identify.equations.search import searched_enough
from simkit.tools.identify.equations.shooting import Runner
from simkit.tools.identify.equations.unknowns import unknowns_of

LAG = {
    "type": "equations",
    "states": {"x": 0},
    "inputs": ["u"],
    "parameters": {"k": 10, "tau": 2, "twin": 1},
    "derivatives": {"x": "(k * twin * u - x) / tau"},
    "outputs": {"y": "x"},
}


def lag_log(seed=0, delay=0.0, first=1.0, rows=400):
    """A gain of 2 and a lag of 12 s, in closed form, from the state `first`."""
    random = np.random.default_rng(seed)
    pole = np.exp(-1 / 12)
    partial_decay = np.exp(-(1 - delay % 1) / 12)  # over what the dead time leaves of a tick
    numerator = [0] * (1 + int(delay)) + [2 * (1 - partial_decay), 2 * (partial_decay - pole)]
    u = np.append(np.zeros(20), random.normal(size=rows // 20 - 1).repeat(20))
    forced = signal.lfilter(numerator, [1, -pole], u)
    transient = first * pole ** np.arange(rows)
    return pd.DataFrame({"u": u, "y": forced + transient + random.normal(0, 0.02, rows)})


def two_lags(inputs, *time_constants):
    denominator = np.polymul(*([time_constant, 1] for time_constant in time_constants))
    _, response, _ = signal.lsim(([1], denominator), inputs, np.arange(inputs.size), interp=False)
    return response


def fitted(log, estimate=("k", "tau"), equations=LAG, **options):
    return simkit.identify(log, "y", "u", equations=equations, estimate=estimate, **options)


def means(fit):
    return {name: estimate["mean"] for name, estimate in fit.summary["parameters"].items()}


def test_recordings_with_gaps_wild_readings_and_a_dead_time():
    logs = [lag_log(0, 3.4, 1.0), lag_log(1, 3.4, -2.0)]
    logs[0].loc[[50, 51, 52, 200], "y"] = -999
    logs[1].loc[100:160, "y"] = np.nan
    fit = fitted(logs, ["k", "tau", "dead_time"])
    assert means(fit) == pytest.approx({"k": 2, "tau": 12, "dead_time": 3.4}, rel=0.02)
    assert [state["x"] for state in fit.summary["first_states"]] == pytest.approx([1, -2], abs=0.04)
    assert fit.summary["models"]["y"]["wild_readings"] == 4


def test_parameters_that_cannot_be_told_apart_are_named_together():
    found = fitted(lag_log(), "k,twin,tau").summary["parameters"]
    assert [estimate["determined"] for estimate in found.values()] == [False, False, True]
    assert found["k"]["together_with"] == ["twin"]
    assert found["k"]["mean"] * found["twin"]["mean"] == pytest.approx(2, rel=0.01)


@pytest.mark.slow
def test_equations_without_inputs_are_simulated_for_each_row_of_a_file(tmp_path):
    decay = {"states": {"x": 1}, "parameters": {"tau": 5}, "derivatives": {"x": "-x / tau"}, "outputs": {"y": "x"}}
    noise = np.random.default_rng(0).normal(0, 0.01, 100)
    log = pd.DataFrame({"y": np.exp(-np.arange(100) / 12) + noise})
    log.to_csv(tmp_path / "decay.csv", index=False)
    fit = simkit.identify(log, "y", equations=decay, estimate="tau")
    assert fit.simulate(str(tmp_path / "decay.csv")).equals(fit.simulate(log))


def test_a_bound_is_kept():
    fit = fitted(lag_log(), {"k": (0, 1.9), "tau": None})
    assert fit.summary["parameters"]["k"]["mean"] == pytest.approx(1.9)
    assert "bounds" in " ".join(fit.summary["advice"])
    assert means(fitted(lag_log(), "k=:1.9,tau")) == pytest.approx(means(fit), rel=1e-3)


def test_an_unstable_plant_is_fitted_from_a_log_under_feedback():
    random = np.random.default_rng(0)
    x = 0.0
    rows = []
    for setpoint in random.normal(size=20).repeat(30):
        y = x + random.normal(0, 0.005)
        u = 0.6 * (setpoint - y)
        rows.append((u, y))
        x = np.exp(0.2) * x + np.expm1(0.2) / 0.2 * u
    equations = LAG | {"parameters": {"a": 1.5, "b": 0.2}, "derivatives": {"x": "a * x + b * u"}}
    fit = fitted(pd.DataFrame(rows, columns=["u", "y"]), "a,b", equations)
    assert means(fit) == pytest.approx({"a": 0.2, "b": 1}, rel=0.02)


def test_a_discrete_plant_gets_whole_ticks_of_dead_time():
    equations = LAG | {"updates": {"x": "x + (k * u - x) / tau"}}
    del equations["derivatives"]
    found = means(fitted(lag_log(delay=4.0), "k,tau,dead_time", equations))
    assert found == pytest.approx({"k": 2, "tau": -1 / np.expm1(-1 / 12), "dead_time": 4}, rel=0.02)


def test_wrong_physics_is_graded_poor_and_gives_no_plant():
    fit = fitted(lag_log().assign(y=lambda log: np.sin(log.index / 5)))
    assert fit.summary["models"]["y"]["grade"] == "poor"
    assert not fit.summary["parameters"]["k"]["determined"]
    with pytest.raises(InputError, match="do not explain"):
        fit.as_plant()


def test_the_result_is_a_plant_with_a_contest(tmp_path):
    fit = fitted(lag_log(), out=tmp_path / "model")
    assert fit.to_control().dcgain() == pytest.approx(2, rel=0.01)
    assert fit.summary["models"]["y"]["held_out_errors"]["equations"] == pytest.approx(0.02, rel=0.25)
    again = fitted(lag_log(), equations=tmp_path / "model" / "equations.yaml")
    assert means(again) == pytest.approx(means(fit), rel=1e-3)
    result = simkit.run(tmp_path / "model" / "control.yaml", workers=1)
    failures = {name: agent["failed"] for name, agent in result.summary["agents"].items()}
    assert failures == {"pi": 0, "pid": 0, "predictive": 0}
    tau = fit.summary["parameters"]["tau"]
    standard_error = (tau["high"] - tau["mean"]) / 1.96
    assert np.std([draw["tau"] for draw in fit.model.draws]) == pytest.approx(standard_error, rel=0.4)


@pytest.mark.parametrize(
    ("estimate", "changed", "cure"),
    [
        ("kk", {}, "kk, which is not a parameter"),
        ("k=2:1", {}, "LOW:HIGH"),
        ("k", {"outputs": {"level": "x"}}, "level has no column"),
        ("k", {"derivatives": {"x": "sqrt(-1 - k * k)"}}, "blow up"),
        ("k", {"events": [{"when": "x > 1", "set": {"x": 0}}]}, "cannot be fitted"),
    ],
)
def test_mistakes_are_refused_with_the_cure(estimate, changed, cure):
    with pytest.raises(InputError, match=cure):
        fitted(lag_log(), estimate, LAG | changed)


@pytest.mark.slow
def test_a_random_family_is_fitted_from_rough_guesses():
    trials = [fitting.trial(seed) for seed in range(2000, 2060)]
    assert np.mean([trial.reached for trial in trials]) >= 0.95
    assert 0.88 <= np.mean([covered for trial in trials for covered in trial.covered]) <= 0.99


def test_an_interval_reaches_a_rival_optimum_that_fits_as_well():
    random = np.random.default_rng(0)
    u = np.repeat(random.normal(size=20), 40)
    y = two_lags(u, 4, 20)
    lags = {
        "states": {"a": 0, "b": 0},
        "inputs": ["u"],
        "parameters": {"first": 8, "second": 10},
        "derivatives": {"a": "(u - a) / first", "b": "(a - b) / second"},
        "outputs": {"y": "b"},
    }
    log = pd.DataFrame({"u": u, "y": y + 0.01 * random.normal(size=800)})
    found = simkit.identify(log, "y", "u", equations=lags, estimate=["first", "second"]).summary["parameters"]
    for estimate in found.values():
        if estimate["determined"]:
            assert estimate["low"] < 4.1
            assert estimate["high"] > 19.9


@pytest.mark.parametrize("seed", range(3))
def test_a_twin_optimum_is_found_although_a_guess_has_the_wrong_sign(seed):
    random = np.random.default_rng(seed)
    u, v = 100 * random.random((2, 6)).repeat(100, axis=1)
    y = 29 + two_lags(0.5 * u - 0.04 * v - 8, 165, 11)
    heater = {
        "states": {"h": 21, "s": 21},
        "inputs": ["u", "v"],
        "parameters": {"k": 1, "cross": 0.3, "slow": 60, "fast": 30, "room": 21},
        "derivatives": {"h": "(room + k * u + cross * v - h) / slow", "s": "(h - s) / fast"},
        "outputs": {"y": "s"},
    }
    log = pd.DataFrame({"u": u, "v": v, "y": y + 0.1 * random.normal(size=600)})
    found = simkit.identify(log, "y", ["u", "v"], equations=heater, estimate=[*heater["parameters"]]).summary
    assert [found["parameters"][name]["determined"] for name in ("k", "slow", "fast")] == [True, False, False]


@pytest.mark.parametrize(
    ("errors", "enough"),
    [
        pytest.param([0.05, 0.05], False, id="two starts may share a false optimum"),
        pytest.param([0.05, 0.0501, 0.05], True, id="three agree"),
        pytest.param([0.05, 0.3, 0.05, 0.05], True, id="one was lost far away"),
        pytest.param([0.05, 0.055, 0.05, 0.05], False, id="a rival is near"),
        pytest.param([0.2] * 7, False, id="a poor fit"),
        pytest.param([0.2] * 8, True, id="a poor fit that more starts confirm"),
        pytest.param([1e-5], True, id="an exact fit"),
    ],
)
def test_the_search_goes_on_while_there_is_doubt(errors, enough):
    assert searched_enough(np.square(errors)) is enough


DUFFING = {
    "states": {"x": 0, "v": 0},
    "inputs": ["u"],
    "parameters": {"k": 0.3, "c": 0.1, "cubic": 0.3, "g": 1},
    "derivatives": {"x": "v", "v": "g * u - k * x - c * v - cubic * x**3"},
    "outputs": {"y": "x"},
}


@pytest.mark.parametrize("is_smooth", [True, False])
def test_an_input_is_held_or_interpolated_as_the_plant_had_it(is_smooth):
    random = np.random.default_rng(0)
    frequencies = random.uniform(0.05, 1.3, 20)
    phases = random.uniform(0, 2 * np.pi, 20)

    def force(time):
        return 0.02 * np.sin(frequencies * (time if is_smooth else np.floor(time)) + phases).sum()

    def rates(time, state):
        position, speed = state
        return speed, 0.5 * force(time) - 0.5 * position - 0.07 * speed - 0.8 * position**3

    rows = np.arange(250)
    positions = integrate.solve_ivp(rates, (0, rows[-1]), [0, 0], t_eval=rows, rtol=1e-6, atol=1e-8).y[0]
    log = pd.DataFrame({"u": [force(row) for row in rows], "y": positions + 1e-3 * random.normal(size=rows.size)})
    fit = fitted(log, list(DUFFING["parameters"]), DUFFING)
    assert fit.summary["interpolated_inputs"] == (["u"] if is_smooth else [])
    assert means(fit) == pytest.approx({"k": 0.5, "c": 0.07, "cubic": 0.8, "g": 0.5}, rel=0.03)
    assert np.std(fit.simulate(log).y - log.y) < 1.3e-3


@pytest.mark.parametrize("seed", range(len(fitting.FAMILY)))
def test_forward_sensitivities_agree_with_differences_of_whole_runs(seed):
    kind, truth, log, equations, _ = fitting.problem(seed)
    plant = fitting.FAMILY[kind]
    dt = plant.dt
    runner = Runner(Equations.model_validate(equations | {"type": "equations", "parameters": truth}), dt)
    unknowns = unknowns_of(list(truth), runner.known, dt, dt)
    data = Data(
        flows=runner.flows(log[["u"]].to_numpy()),
        outputs=log[list(equations["outputs"])].to_numpy(),
        spans=[slice(0, len(log))],
    )
    problem = Problem(runner, unknowns, data, len(log))
    first_state = np.array([list(plant.states.values())], float)
    evaluation = problem.evaluate(Trial(unknowns.coordinates(unknowns.guesses), first_state))
    exact = problem.exact_slopes(evaluation, central=True)[0, :, -len(truth) :]
    errors = problem.slopes(evaluation)[0, :, -len(truth) :] - exact
    assert (np.linalg.norm(errors, axis=0) < 0.15 * np.linalg.norm(exact, axis=0)).all()
