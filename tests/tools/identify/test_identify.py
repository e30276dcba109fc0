"""From a log to a model and a tuning, against plants whose truth is known."""

import json
from types import SimpleNamespace

import control
import family
import identification
import numpy as np
import pandas as pd
import pytest
from scipy import signal
from support import command, first_order

import simkit
from simkit.tools.identify.step_tests import step_test


def lag(u, gain=2.0, time=20.0, delay=3):
    pole = np.exp(-1 / time)
    return signal.lfilter([0] * (delay + 1) + [gain * (1 - pole)], [1, -pole], u - u[0]) + gain * u[0]


def steps(seed=0, rows=1200, hold=100, noise=0.05):
    random = np.random.default_rng(seed)
    u = np.repeat(random.normal(size=rows // hold), hold)
    return pd.DataFrame({"u": u, "y": 5 + lag(u) + noise * random.normal(size=rows)})


def path_of(log, inputs=("u",), **keys):
    return simkit.identify(log, "y", list(inputs), **keys).summary["paths"]["y"]["u"]


@pytest.mark.parametrize("feedback", [False, True])
@pytest.mark.parametrize("seed", [0, 4, 7])
def test_gain_and_a_safe_pi_on_the_family(seed, feedback):
    outcome = identification.trial(seed, feedback)
    assert outcome.gain_is_near
    assert outcome.pi_is_safe


@pytest.mark.parametrize("seed", [1134, 1151], ids=["ringing", "integrating"])
def test_a_drifting_load_is_not_fitted_by_an_integrator_beside_a_resonance(seed):
    outcome = identification.trial(seed, feedback=False)
    assert outcome.gain_is_near
    assert outcome.pi_is_safe


def test_figures_are_in_the_logs_units():
    log = steps()
    path = path_of(log.assign(y=1000 * log.y, t=np.arange(len(log)) * 0.5), time="t")
    for key, truth in {"gain": 2000, "lag": 10, "dead_time": 1.5}.items():
        assert path[key]["mean"] == pytest.approx(truth, rel=0.1)
        assert path[key]["low"] < path[key]["mean"] < path[key]["high"]


FLAWS = {
    "quantised": lambda log: log.assign(y=log.y.round(1)),
    "clipped": lambda log: log.assign(y=log.y.clip(upper=log.y.quantile(0.85))),
    "lost": lambda log: log.assign(y=log.y.mask(log.index % 7 < 2)),
    "gap": lambda log: log.drop(range(430, 560)).reindex(log.index),
    "drift": lambda log: log.assign(y=log.y + np.random.default_rng(1).normal(0, 0.01, len(log)).cumsum()),
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_bears_what_real_logs_have(flaw):
    log = FLAWS[flaw](steps())
    assert path_of(log)["gain"]["mean"] == pytest.approx(2, rel=0.06)


def test_two_inputs_and_one_that_does_nothing():
    log = steps().assign(v=steps(1, hold=60).u, w=steps(2, hold=150).u)
    log["y"] += lag(log.v.to_numpy(), gain=-0.5, time=8, delay=10)
    fit = simkit.identify(log, "y", ["u", "v", "w"])
    paths = fit.summary["paths"]["y"]
    assert [paths[name]["gain"]["mean"] for name in "uv"] == pytest.approx([2, -0.5], rel=0.05)
    assert not paths["w"]["determined"]
    assert "gain" not in paths["w"]
    assert np.std(fit.simulate(log.drop(columns="y"))["y"] - log.y) < 0.06


def test_an_output_that_answers_within_the_tick_is_not_feedback():
    u = np.random.default_rng(0).normal(size=1000)
    y = signal.lfilter([0.6], [1, -0.7], u) + np.random.default_rng(1).normal(0, 0.02, 1000)
    assert path_of(pd.DataFrame({"u": u, "y": y}))["gain"]["mean"] == pytest.approx(2, rel=0.03)


def test_feedback_at_one_set_point_tells_nothing():
    random = np.random.default_rng(0)
    x = integral = load = 0.0
    rows = []
    for _ in range(5000):
        y = x + 0.05 * random.normal()
        integral -= 0.03 * y
        u = integral - 0.5 * y
        rows.append((y, u))
        load += 0.01 * random.normal()
        x = 0.9 * x + 0.2 * (u + load)
    fit = simkit.identify(pd.DataFrame(rows, columns=["y", "u"]), "y", ["u"])
    assert not fit.summary["paths"]["y"]["u"]["determined"]
    assert "Step the set point" in fit.summary["verdict"]
    assert "tuning" not in fit.summary
    with pytest.raises(simkit.InputError, match="cannot tell"):
        fit.to_control()


def test_a_step_as_the_log_begins_needs_the_input_before_it():
    response = lag(np.append(0, np.full(600, 100.0)), gain=0.5, time=120, delay=12)
    log = pd.DataFrame({"u": 100.0, "y": 20 + response[1:].round(1)})
    assert "`initial_input`" in path_of(log)["reason"]
    assert path_of(log, initial_input=0)["gain"]["mean"] == pytest.approx(0.5, rel=0.02)


def test_a_curved_plant_is_linearised_at_a_stated_point():
    log = steps(rows=3000, hold=50)
    log = log.assign(y=lag((log.u + 0.3 * log.u**2).to_numpy()) + np.random.default_rng(1).normal(0, 0.05, 3000))
    fit = simkit.identify(log, "y", ["u"])
    true_slope = 2 + 1.2 * fit.summary["operating_point"]["u"]
    assert fit.to_control().dcgain() == pytest.approx(true_slope, rel=0.07)

    agent = simkit.make_agent("auto", target="y", inputs=["u"])
    for row in log.to_dict("records"):
        agent.observe(row)
    model = agent.to_control()
    low_gain, high_gain = (agent.to_control(at={"u": point}).dcgain() for point in (-1, 1))
    assert low_gain < model.dcgain() < high_gain
    assert model.dcgain() == pytest.approx(agent.to_control(at=model.operating_point).dcgain())
    assert model.operating_point["u"] == pytest.approx((log.u.min() + log.u.max()) / 2)


def test_the_folder_is_a_plant_with_a_contest(tmp_path):
    steps().to_csv(tmp_path / "log.csv", index=False)
    done = command(
        "identify", tmp_path / "log.csv", "--target", "y", "--inputs", "u", "--out", tmp_path / "fit", "--json"
    )
    assert json.loads(done.stdout)["verdict"].startswith("A rise of 1 in u raises y by 2")
    summary = simkit.run(tmp_path / "fit" / "control.yaml", replications=3).summary
    assert not any(entry["failed"] for entry in summary["agents"].values())
    assert summary["agents"]["pi"]["margins"]["max_sensitivity"] == pytest.approx(1.6, abs=0.02)


def integral_gain(pi):
    return pi["gain"] / pi["integral_time"]


@pytest.mark.parametrize("seed", range(8))
def test_margins_and_tuning_against_python_control(seed):
    drawn = family.draw(seed)
    scenario = {
        "steps": 20,
        "replications": 1,
        "environment": drawn.plant(),
        "agents": {"pi": {"type": "pid", "derivative": False}},
    }
    entry = simkit.run(scenario).summary["agents"]["pi"]
    tuning = entry["tuning"]
    agent = simkit.make_agent({"type": "pid", "gain": tuning["gain"], "integral_time": tuning["integral_time"]})
    pi = agent.to_control()[0, 1]
    frequencies = np.geomspace(1e-4, 2, 1500)
    loop = control.frd(drawn.response(frequencies) * pi(np.exp(1j * frequencies)), frequencies, smooth=True)
    gain_margin, phase_margin, stability_margin, _, crossover, _ = control.stability_margins(loop)
    expected = {
        "max_sensitivity": 1 / stability_margin,
        "gain_margin": gain_margin,
        "phase_margin": phase_margin,
        "delay_margin": np.radians(phase_margin) / crossover,
    }
    assert {key: entry["margins"][key] for key in expected} == pytest.approx(expected, rel=0.03)
    assert integral_gain(tuning) / integral_gain(family.expert(drawn)) > 0.95


def test_each_category_of_an_input_is_a_path():
    grade = np.array([*"abacabcaabca"]).repeat(100)
    effect_of_b = lag(np.where(grade == "b", 1.0, 0.0), gain=2)
    effect_of_c = lag(np.where(grade == "c", 1.0, 0.0), gain=-1)
    y = effect_of_b + effect_of_c + np.random.default_rng(0).normal(0, 0.02, 1200)
    paths = simkit.identify(pd.DataFrame({"y": y, "grade": grade}), "y", ["grade"]).summary["paths"]["y"]
    gains = {name: path["gain"]["mean"] for name, path in paths.items()}
    assert gains == pytest.approx({"grade=b": 2, "grade=c": -1}, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("feedback", [False, True])
def test_the_intervals_cover_the_clean_family(feedback):
    near, covered, safe = np.mean([identification.trial(seed, feedback) for seed in range(3000, 3048)], axis=0)
    assert near > 0.95
    assert safe > 0.95
    assert covered > 0.88


def test_the_contest_has_feedforward_from_a_measured_disturbance(tmp_path):
    log = first_order(1500, hold=60)
    disturbance = first_order(1500, 1, hold=90, pole=0.95, gain=0.4, noise=0, level=0)
    log = log.assign(y=log["y"] + disturbance["y"], d=disturbance["u"])
    simkit.identify(log, "y", ["u", "d"], out=tmp_path / "fit")
    agents = simkit.run(tmp_path / "fit" / "control.yaml").summary["agents"]
    assert agents["feedforward"]["feedforward"]["d"]["gain"] == pytest.approx(-8 / 5, rel=0.1)
    assert agents["feedforward"]["rank"] < agents["pid"]["rank"]


@pytest.mark.parametrize(("spread", "offered"), [(0.1, True), (5.0, False)])
def test_no_step_of_the_set_point_is_asked_that_an_operator_would_refuse(spread, offered):
    u, y = 50 + spread * np.random.default_rng(0).normal(size=(2, 500))
    loop = SimpleNamespace(closed=True, controller=None, setpoint=None)
    assert ("setpoint_step" in step_test(u, y, loop, None, 0.0, 1.0)) == offered
