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
    near, _, safe = identification.trial(seed, feedback)
    assert near
    assert safe


def test_figures_are_in_the_logs_units():
    log = steps()
    path = path_of(log.assign(y=1000 * log.y, t=np.arange(len(log)) * 0.5), time="t")
    for key, truth in {"gain": 2000, "lag": 10, "dead_time": 1.5}.items():
        assert path[key]["mean"] == pytest.approx(truth, rel=0.1)
        assert path[key]["low"] < path[key]["mean"] < path[key]["high"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda log: log.assign(y=log.y.round(1)),
        lambda log: log.assign(y=log.y.clip(upper=log.y.quantile(0.85))),
        lambda log: log.assign(y=log.y.mask(log.index % 7 < 2)),
        lambda log: log.drop(range(430, 560)).reindex(log.index),
        lambda log: log.assign(y=log.y + np.random.default_rng(1).normal(0, 0.01, len(log)).cumsum()),
    ],
    ids=["quantised", "clipped", "lost", "gap", "drift"],
)
def test_bears_what_real_logs_have(spoil):
    assert path_of(spoil(steps()))["gain"]["mean"] == pytest.approx(2, rel=0.06)


def test_two_inputs_and_one_that_does_nothing():
    log, other = steps(), steps(1, hold=60)
    log = log.assign(v=other.u, w=steps(2, hold=150).u, y=log.y + lag(other.u.to_numpy(), -0.5, 8, 10))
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
    random, rows, x, total, load = np.random.default_rng(0), [], 0.0, 0.0, 0.0
    for _ in range(5000):
        y = x + 0.05 * random.normal()
        total -= 0.03 * y
        rows.append((y, u := total - 0.5 * y))
        load += 0.01 * random.normal()
        x = 0.9 * x + 0.2 * (u + load)
    fit = simkit.identify(pd.DataFrame(rows, columns=["y", "u"]), "y", ["u"])
    assert not fit.summary["paths"]["y"]["u"]["determined"]
    assert "Step the set point" in fit.summary["verdict"]
    assert "tuning" not in fit.summary
    with pytest.raises(simkit.InputError, match="cannot tell"):
        fit.to_control()


def test_a_step_as_the_log_begins_needs_the_input_before_it():
    log = pd.DataFrame({"u": 100.0, "y": 20 + lag(np.append(0, np.full(600, 100.0)), 0.5, 120, 12)[1:].round(1)})
    assert "`initial_input`" in path_of(log)["reason"]
    assert path_of(log, initial_input=0)["gain"]["mean"] == pytest.approx(0.5, rel=0.02)


def test_a_curved_plant_is_linearised_at_a_stated_point():
    log = steps(rows=3000, hold=50)
    log = log.assign(y=lag((log.u + 0.3 * log.u**2).to_numpy()) + np.random.default_rng(1).normal(0, 0.05, 3000))
    fit, agent = simkit.identify(log, "y", ["u"]), simkit.make_agent("auto", target="y", inputs=["u"])
    assert fit.to_control().dcgain() == pytest.approx(2 + 1.2 * fit.summary["operating_point"]["u"], rel=0.07)
    for row in log.to_dict("records"):
        agent.observe(row)
    gains = [agent.to_control(at={"u": point}).dcgain() for point in (-1, 1)]
    assert gains[0] < agent.to_control().dcgain() < gains[1]
    assert agent.to_control().dcgain() == pytest.approx(
        agent.to_control(at=agent.to_control().operating_point).dcgain()
    )
    assert agent.to_control().operating_point["u"] == pytest.approx((log.u.min() + log.u.max()) / 2)


def test_the_folder_is_a_plant_with_a_contest(tmp_path):
    steps().to_csv(tmp_path / "log.csv", index=False)
    done = command(
        "identify", tmp_path / "log.csv", "--target", "y", "--inputs", "u", "--out", tmp_path / "fit", "--json"
    )
    assert json.loads(done.stdout)["verdict"].startswith("A rise of 1 in u raises y by 2")
    summary = simkit.run(tmp_path / "fit" / "control.yaml", replications=3).summary
    assert not any(entry["failed"] for entry in summary["agents"].values())
    assert summary["agents"]["pi"]["margins"]["max_sensitivity"] == pytest.approx(1.6, abs=0.02)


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
    tuning, margins = entry["tuning"], entry["margins"]
    pi = simkit.make_agent(
        {"type": "pid", "gain": tuning["gain"], "integral_time": tuning["integral_time"]}
    ).to_control()[0, 1]
    frequencies = np.geomspace(1e-4, 2, 1500)
    loop = control.frd(drawn.response(frequencies) * pi(np.exp(1j * frequencies)), frequencies, smooth=True)
    gain, phase, distance, _, crossover, _ = control.stability_margins(loop)
    expected = [1 / distance, gain, phase, np.radians(phase) / crossover]
    keys = "max_sensitivity", "gain_margin", "phase_margin", "delay_margin"
    assert [margins[key] for key in keys] == pytest.approx(expected, rel=0.03)
    rival = family.expert(drawn)
    assert tuning["gain"] / tuning["integral_time"] / (rival["gain"] / rival["integral_time"]) > 0.95


def test_each_category_of_an_input_is_a_path():
    grade = np.array([*"abacabcaabca"]).repeat(100)
    y = lag(1.0 * (grade == "b")) + lag(1.0 * (grade == "c"), -1) + np.random.default_rng(0).normal(0, 0.02, 1200)
    paths = simkit.identify(pd.DataFrame({"y": y, "grade": grade}), "y", ["grade"]).summary["paths"]["y"]
    assert {name: path["gain"]["mean"] for name, path in paths.items()} == pytest.approx(
        {"grade=b": 2, "grade=c": -1}, rel=0.05
    )


@pytest.mark.slow
@pytest.mark.parametrize("feedback", [False, True])
def test_the_intervals_cover_the_clean_family(feedback):
    near, covered, safe = np.mean([identification.trial(seed, feedback) for seed in range(3000, 3048)], axis=0)
    assert min(near, safe) > 0.95
    assert covered > 0.88


def test_the_contest_has_feedforward_from_a_measured_disturbance(tmp_path):
    log, pushed = first_order(1500, hold=60), first_order(1500, 1, hold=90, pole=0.95, gain=0.4, noise=0, level=0)
    log = log.assign(y=log["y"] + pushed["y"], d=pushed["u"])
    simkit.identify(log, "y", ["u", "d"], out=tmp_path / "fit")
    agents = simkit.run(tmp_path / "fit" / "control.yaml").summary["agents"]
    assert agents["feedforward"]["feedforward"]["d"]["gain"] == pytest.approx(-8 / 5, rel=0.1)
    assert agents["feedforward"]["rank"] < agents["pid"]["rank"]


@pytest.mark.parametrize(("spread", "offered"), [(0.1, True), (5.0, False)])
def test_no_step_of_the_set_point_is_asked_that_an_operator_would_refuse(spread, offered):
    u, y = 50 + spread * np.random.default_rng(0).normal(size=(2, 500))
    loop = SimpleNamespace(closed=True, controller=None, setpoint=None)
    assert ("setpoint_step" in step_test(u, y, loop, None, 0.0, 1.0)) == offered
