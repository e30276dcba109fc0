"""Data that have names are bound by them, and fits and python-control systems serve as plants."""

import control
import numpy as np
import pandas as pd
import pytest
from support import first_order, loop, score

import simkit

LOG = first_order(300)


@pytest.mark.parametrize("kind", ["exponential_forgetting", "change_detector"])
def test_rows_are_learned_by_the_names_of_their_columns(kind):
    log = LOG.assign(y=LOG.y + np.where(LOG.index > 250, 5, 0))
    turned = log.assign(note="text")[["note", "u", "y"]]
    agents = []
    for rows in (
        log.to_numpy(),
        turned,
        turned.to_dict("list"),
        log[["u", "y"]].to_dict("records"),
        turned.to_records(),
    ):
        agents.append(simkit.make_agent(kind, "y", ["u"]))
        agents[-1].learn(rows)
    assert len({repr((agent.parameters, agent.findings())) for agent in agents}) == 1
    with pytest.raises(simkit.InputError, match="no column u"):
        agents[0].learn(log.rename(columns={"u": "valve"}))
    with pytest.raises(simkit.InputError, match="a column for each of y, u"):
        agents[0].learn(np.zeros((5, 3)))


def test_set_points_and_applied_inputs_are_bound_by_name():
    agent = simkit.make_agent({"type": "pid", "gain": 1}, ["a", "b"], ["u", "v"])
    agent.applied(pd.Series({"v": 20, "u": 10}))
    assert agent.act({"b": 0, "a": 0}, pd.Series({"b": 0, "a": 0})) == {"u": 10, "v": 20}
    assert agent.act({"b": 0, "a": 0}, pd.Series({"b": 2, "a": 1})) == {"u": 11, "v": 22}


@pytest.mark.parametrize("kind", ["kalman", "ekf"])
def test_a_plants_signals_are_found_by_name(kind):
    plant = {"type": "equations", "states": {"x": 0, "z": 0}, "inputs": ["u", "v"], "outputs": {"a": "x", "b": "z"}}
    plant |= {"updates": {"x": "0.5 * x + u", "z": "0.9 * z + 3 * v"}, "measurement_sd": [0.1, 0.2]}
    agent = simkit.make_agent(kind, ["b", "a"], ["v", "u"], plant=plant)
    agent.observe({"a": 0, "b": 0, "u": 1, "v": 10})
    for target, expected in {"a": (1, 0.1), "b": (30, 0.2)}.items():
        forecast = agent.forecast(target=target)
        assert (forecast.mean, forecast.scale) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["transfer_matrix", "state_space"])
def test_a_system_keeps_its_period(kind):
    plant = {"type": kind, "system": control.tf([0.5], [1, -0.5], 5)}
    assert loop(plant, "pid").summary["dt"] == simkit.make_agent("pid", plant=plant).context.dt == 5
    with pytest.raises(simkit.InputError, match="set dt: 5"):
        loop(plant, "pid", dt=1)


def test_a_fit_and_a_system_are_plants(tmp_path):
    fit = simkit.identify(first_order(1500, hold=50).rename(columns={"y": "level"}), "level", ["u"], dt=10)
    for plant, target in ((fit, "level"), (control.tf([5], [95, 1]), "y"), (control.ss(fit.to_control()), "level")):
        agent = simkit.make_agent("pid", plant=plant)
        assert agent.context.dt == (1 if target == "y" else 10)
        assert agent.act({target: 0}, 1.0) > agent.act({target: 1}, 1.0)
        assert score(loop(plant, "pid"), "c", "tracking_mse") < 1
    simkit.run({"environment": fit, "agents": {"c": "pid"}, "replications": 2, "steps": 50}, tmp_path / "r")
    assert simkit.run(tmp_path / "r" / "scenario.yaml").summary["best"] == ["c"]
    assert simkit.plot(fit)


def test_a_loop_that_never_settles_is_said_not_to(tmp_path):
    agents = {
        "offset": {"type": "pid", "gain": 1},
        "ringing": {"type": "pid", "gain": 1e-9, "integral_time": 3e-9},
        "good": "pid",
    }
    plant = {"type": "transfer_function", "denominator": [20, 1], "dead_time": 2}
    keys = {"steps": 150, "replications": 3, "setpoint": 1, "rank_by": "settling_time"}
    result = simkit.run({**keys, "environment": plant, "agents": agents}, tmp_path / "r")
    for name in ("offset", "ringing"):
        found = result.summary["agents"][name]["metrics"]["settling_time"]
        assert (found["mean"], found["unsettled"]) == (None, 3)
    assert result.summary["best"] == ["good"]
    assert "does not settle" in (tmp_path / "r" / "report.html").read_text()
