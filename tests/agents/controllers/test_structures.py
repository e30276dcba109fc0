"""Cascades, feedforward, ratios, selectors, split ranges and schedules, against python-control and plain twins."""

import itertools

import control
import numpy as np
import pytest
import structures
from support import example, loop, mostly_slow, score, trace

import simkit
from simkit.tools.controller_checks import HEATER

path = structures.path
EXCHANGER = {
    "type": "transfer_matrix",
    "paths": {"heat": {"valve": path(2, [40, 3], 2), "d": path(-1, [50], 6)}, "flow": {"valve": path(1, [3])}},
    "disturbances": {"d": {"jumps": {150: 1}}},
}
OUTER = {"measures": "heat", "moves": "inner"}
INNER = {"measures": "flow", "moves": "valve"}
LIMITS = {"limits": {"low": 0, "high": 100}}
ROOM = {"type": "transfer_matrix", "paths": {"y": {"cool": path(-0.6, [20], 2), "heat": path(0.2, [30], 2)}}, **LIMITS}
PUMP = {"type": "transfer_matrix", "paths": {"flow": {"u": path(1, [5])}, "head": {"u": path(0.5, [12], 1)}}, **LIMITS}


def loops(**wiring):
    return {"type": "loops", "loops": wiring}


def pi(gain, integral_time):
    return {"gain": gain, "integral_time": integral_time}


def signals(result, chart):
    series = result.tables["series"].query("chart == @chart and agent == 'c'")
    return {label: rows["y"].to_numpy() for label, rows in series.groupby("label")}


def block(system, inputs, outputs):
    return control.ss(system, inputs=inputs, outputs=outputs)


def sampled(gain, lags, dead_time=0):
    return control.c2d(control.tf(gain, path(gain, lags)["denominator"]), 1) / control.tf([1] + [0] * dead_time, 1, 1)


def test_a_cascade_with_feedforward_agrees_with_interconnect():
    ahead = {"d": {"gain": 0.5, "lead": 12, "lag": 8, "delay": 3}}
    z = control.tf([1, 0], 1, 1)
    agent = loops(outer=OUTER | pi(1.5, 40) | {"feedforward": ahead}, inner=INNER | pi(1.2, 3))
    result = loop(EXCHANGER, agent, 400, setpoint={"heat": {"jumps": {10: 1}}})
    parts = [
        block(sampled(2, [40, 3], 2), "valve", "a"),
        block(sampled(-1, [50], 6), "d", "b"),
        block(sampled(1, [3]), "valve", "flow"),
        block(1.5 * (1 + 1 / 40 / (z - 1)), "error", "trim"),
        block(control.c2d(control.tf([6, 0.5], [8, 1]), 1) / z**3, "d", "ahead"),
        block(1.2 * (1 + 1 / 3 / (z - 1)), "inner_error", "valve"),
        control.summing_junction(["a", "b"], "heat"),
        control.summing_junction(["r", "-heat"], "error"),
        control.summing_junction(["trim", "ahead", "-flow"], "inner_error"),
    ]
    closed = control.interconnect(parts, inputs=["r", "d"], outputs="heat")
    ticks = np.arange(400)
    expected = control.forced_response(closed, ticks, 1.0 * np.array([ticks >= 10, ticks >= 150])).outputs[0]
    np.testing.assert_allclose(signals(result, "output")["heat"], expected, atol=1e-9)
    assert score(result, "c", "tracking_mse") == pytest.approx(np.mean((expected - (ticks >= 10)) ** 2))


def test_a_pid_with_feedforward_converts_to_the_loop_that_runs():
    settings = {"type": "pid", **pi(1, 20), "feedforward": {"d": {"gain": 2, "lead": 3, "lag": 7, "delay": 2.5}}}
    agent = simkit.make_agent(settings, disturbances="d")
    d = np.append(0, np.random.default_rng(0).normal(size=50))
    expected = control.forced_response(agent.to_control()[0, 2], np.arange(51), d).outputs
    np.testing.assert_allclose([agent.act({"y": 0, "d": value}) for value in d], expected, atol=1e-12)


class PlainPi:
    """Its integral follows what was really applied, with its own time constant."""

    def __init__(self, gain, integral_time):
        self.gain = gain
        self.share = 1 / integral_time
        self.integral = 0.0
        self.direct = None

    def __call__(self, error, applied):
        self.integral += 0 if self.direct is None else self.share * (applied - self.integral)
        self.direct = self.gain * error
        return self.integral + self.direct


def test_an_override_agrees_with_a_plain_twin_and_does_not_wind_up():
    main = {"measures": "flow", "moves": "u"}
    guard = {"measures": "head", "moves": "u", "setpoint": 30, "select": "low"}
    wanted = np.repeat([40, 90, 40], 190)
    result = loop(
        PUMP,
        loops(guard=guard | pi(3, 12), main=main | pi(0.6, 5)),
        570,
        setpoint={"flow": {"start": 40, "jumps": {190: 90, 380: 40}}},
    )
    read = signals(result, "output")
    twins = (PlainPi(0.6, 5), PlainPi(3, 12))
    inputs = [0.0]
    for flow, head, setpoint in zip(read["flow"], read["head"], wanted):
        inputs.append(np.clip(min(twins[0](setpoint - flow, inputs[-1]), twins[1](30 - head, inputs[-1])), 0, 100))
    np.testing.assert_allclose(trace(result, "input"), inputs[1:], atol=1e-9)
    assert read["head"][370] == pytest.approx(30, abs=0.01)
    assert read["flow"][410] == pytest.approx(40, abs=1)


def test_a_split_range_agrees_with_a_plain_twin():
    agent = loops(room={"measures": "y", "moves": ["cool", "heat"], **pi(4, 25)})
    wanted = np.repeat([10, 40, -20], 190)
    result = loop(ROOM, agent, 570, setpoint={"start": 10, "jumps": {190: 40, 380: -20}})
    twin = PlainPi(4, 25)
    demands = [0.0]
    for error in wanted - trace(result, "output"):
        demands.append(np.clip(twin(error, demands[-1]), -100, 100 / 3))
    found = signals(result, "input")
    np.testing.assert_allclose([found["cool"], found["heat"]], np.maximum(np.outer([-1, 3], demands[1:]), 0), atol=1e-3)


def test_valves_that_act_alike_open_in_turn():
    plant = ROOM | {"paths": {"y": {"small": path(0.1, [10], 1), "large": path(0.9, [10], 1)}}}
    agent = loops(level={"measures": "y", "moves": ["small", "large"]})
    found = signals(loop(plant, agent, 400, setpoint={"start": 5, "jumps": {200: 55}}), "input")
    assert [found[name][tick] for tick in (199, 399) for name in ("small", "large")] == pytest.approx(
        [50, 0, 100, 50], abs=0.1
    )


def test_nothing_winds_up_behind_a_saturated_inner_loop_three_deep():
    paths = {
        "heat": {"valve": path(1, [60, 12, 2], 1)},
        "skin": {"valve": path(1, [12, 2], 1)},
        "flow": {"valve": path(1, [2], 1)},
    }
    agent = loops(a={"measures": "heat", "moves": "b"}, b={"measures": "skin", "moves": "inner"}, inner=INNER)
    plant = {"type": "transfer_matrix", "paths": paths, "measurement_sd": 0.02, **LIMITS}
    found = signals(loop(plant, agent, 590, setpoint={"heat": {"start": 500, "jumps": {350: 60}}}), "input")["valve"]
    assert found[349] == 100
    assert found[355] < 50
    assert found[-50:].mean() == pytest.approx(60, abs=2)


def test_a_ratio_follows_its_wild_flow():
    plant = EXCHANGER | {
        "paths": {"air": {"valve": path(2, [4]), "fuel": path(0.1, [4])}},
        "disturbances": {"fuel": {"start": 2, "jumps": {50: 3}}},
    }
    result = loop(
        plant, loops(air={"measures": "air", "moves": "valve", "ratio_to": "fuel", "setpoint": 10}), setpoint=30
    )
    assert trace(result, "output")[[49, 99]] == pytest.approx([20, 30], abs=1e-3)


@pytest.mark.parametrize("seed", mostly_slow(range(6), 1))
def test_untuned_structures_pay_on_random_plants(seed):
    assert max(structures.cascade(seed)) < 0.3
    assert max(structures.feedforward(seed)) < 0.2
    assert structures.schedule(seed)[0] < 1


def test_a_schedule_changes_without_a_bump():
    table = {"signal": "d", "at": [0, 1], "gain": [1, 6], "integral_time": 1e9}
    agent = simkit.make_agent({"type": "pid", "schedule": table}, disturbances="d")
    inputs = [agent.act({"y": y, "d": d}, 5) for y, d in ((1, 0), (1, 0.5), (1, 9), (2, 9))]
    assert inputs == pytest.approx([4, 4, 4, -2], abs=1e-6)


def test_a_schedule_follows_a_curved_valve():
    plant = HEATER | {"valve": {"curve": {0: 0, 50: 20, 100: 140}}, "initial_output": 30}
    table = loop(plant, {"type": "pid", "schedule": "u"}).summary["agents"]["c"]["schedule"]
    assert table["gain"][0] / table["gain"][-1] > 3


@pytest.mark.parametrize("kind", ["outer", "inner"])
def test_a_loop_may_tune_itself(kind):
    wiring = {"outer": OUTER, "inner": INNER}
    wiring[kind] = wiring[kind] | {"type": "adaptive_pid"}
    plant = EXCHANGER | {"measurement_sd": 0.005, "limits": {"low": -5, "high": 5}, "disturbances": {"d": 0}}
    result = loop(plant, loops(**wiring), 2000, setpoint={"heat": {"jumps": {1200: 1}}}, warmup=1400)
    assert score(result, "c", "peak_error") < 0.05
    assert f"{kind}: It probed, then took" in result.summary["agents"]["c"]["findings"][0]


def test_a_structure_streams_saves_and_exports(tmp_path):
    settings = loops(
        outer=OUTER
        | {"feedforward": "d", "schedule": {"signal": "flow", "at": [0, 1], "gain": [1, 2], "integral_time": 40}},
        inner=INNER,
    )
    plant = EXCHANGER | {"limits": {"low": -2, "high": 2}}
    result = loop(plant, settings, 300, setpoint={"heat": 1})
    agent = simkit.make_agent(settings, plant=plant)
    read = signals(result, "output")
    given = signals(result, "input")
    for tick in range(300):
        values = {"heat": read["heat"][tick], "flow": read["flow"][tick], "d": given["d"][tick]}
        assert agent.act(values, {"heat": 1}) == pytest.approx(given["valve"][tick], abs=1e-9)
        if tick == 155:
            agent.save(tmp_path / "a")
            agent = simkit.load_agent(tmp_path / "a")
    summary = simkit.export(agent, tmp_path / "c")
    assert summary["self_tested"]
    assert summary["values"] == ["heat", "flow", "the set point of heat", "d"]


def test_a_structure_passes_the_shared_checks():
    simkit.check_agent(loops(only={"measures": "y", "moves": "u"}))


def test_a_cascade_comes_back_from_manual_and_outlives_its_inner_sensor():
    plant = EXCHANGER | {"disturbances": {"d": 0}, **LIMITS}
    agent = loops(outer=OUTER | pi(1, 40), inner=INNER | pi(1, 3))
    manual = {"at": 20, "until": 400, "input": 30}
    inputs = signals(loop(plant, agent, 450, setpoint={"heat": 60}, manual=manual), "input")["valve"]
    assert inputs[399:] == pytest.approx(30, abs=0.1)
    controller = simkit.make_agent(agent | {"safe_input": 7}, plant=plant)
    inputs = [controller.act({"heat": 0, "flow": np.nan if tick else 0, "d": 0}, {"heat": 1}) for tick in range(60)]
    assert inputs[-1] == 7
    assert controller.mode == "safe"


@pytest.mark.parametrize(
    "controller", ["pid", "lqg", "adaptive_pid", "predictive", {"type": "predictive", "estimator": "kalman"}]
)
def test_an_output_without_a_set_point_is_only_measured(controller, tmp_path):
    plant = EXCHANGER | {"measurement_sd": 0.005, "limits": {"low": -5, "high": 5}, "disturbances": {"d": 0}}
    result = loop(plant, controller, 1500, setpoint={"heat": 2}, warmup=1000)
    assert score(result, "c", "peak_error") < 0.05
    assert signals(result, "output")["flow"][-200:].mean() == pytest.approx(1, abs=0.05)
    assert result.winner.act({"heat": 2, "flow": 1, "d": 0}, 2) == pytest.approx(1, abs=0.5)


@pytest.mark.parametrize("estimator", ["kalman", "process"])
def test_predictive_control_does_not_heat_and_cool_at_once(estimator):
    plant = ROOM | {"measurement_sd": 0.05}
    setpoint = {"start": 10, "jumps": {900: -20, 1200: 5}}
    agent = loop(
        plant,
        {"type": "predictive", "estimator": estimator},
        1500,
        setpoint=setpoint,
        windows={"a": [1100, 1200], "b": [1400, 1500]},
    )
    found = signals(agent, "input")
    assert found["cool"][-40:].max() < 1
    assert found["heat"][-40:] == pytest.approx(25, abs=5)
    assert agent.runs.filter(like="peak_error in").max(axis=None) < 0.3


def test_a_relay_keeps_its_least_times_and_gives_what_was_asked():
    plant = {
        "type": "arx",
        "parameters": {"u_lag1": 1},
        "noise_sd": 0,
        "valve": {"period": 10, "least_on": 3, "least_off": 4},
        **LIMITS,
    }
    for asked in (8, 45, 93):
        result = loop(plant, {"type": "pid", "gain": 0}, 591, manual={"input": asked})
        states = trace(result, "output")[1:]
        spells = np.diff(edges := np.flatnonzero(np.diff(states)))
        assert set(states) == {0, 100}
        assert states.mean() == pytest.approx(asked, abs=0.8)
        assert (spells >= np.where(states[edges[1:]] > 0, 3, 4)).all()


REACTOR = {
    "type": "equations",
    "states": {"c": 0.5, "T": 350},
    "inputs": "coolant",
    "define": {"rate": "7.2e10 * exp(-8750 / T) * c"},
    "derivatives": {"c": "(1 - c - rate) / 60", "T": "(350 - T + 209.2 * rate + 2.092 * (coolant - T)) / 60"},
    "outputs": {"y": "T"},
    "measurement_sd": 0.05,
    "initial_input": 300,
    "dead_time": 7,
}


def test_an_unstable_reactor_gets_the_most_robust_setting():
    def peak(settings):
        return simkit.make_agent({"type": "pid", **settings}, plant=REACTOR).described()["margins"]["max_sensitivity"]

    grid = itertools.product((2.2, 2.6, 3, 3.5), (100, 300), (2, 3, 4))
    least = min(peak(pi(gain, reset) | {"derivative_time": rate}) for gain, reset, rate in grid)
    entry = loop(REACTOR, "pid", 900, setpoint=350).summary["agents"]["c"]
    assert 1.7 < entry["margins"]["max_sensitivity"] < 1.1 * least
    assert entry["metrics"]["peak_error"]["worst"] < 0.5


def test_an_agent_that_cannot_be_built_stops_no_other():
    plant = {"type": "transfer_function", "denominator": [5, -1], "dead_time": 20}
    entries = simkit.run(
        {"steps": 30, "replications": 2, "environment": plant, "agents": {"a": "pid", "b": "lqg"}}
    ).summary["agents"]
    assert (entries["a"]["failed"], entries["b"]["failed"]) == (2, 0)
    assert "no PID holds" in entries["a"]["error"]


@pytest.mark.parametrize(
    ("wiring", "complaint"),
    [
        ({"outer": OUTER, "inner": INNER | {"moves": "outer"}}, "moves makes a cycle"),
        ({"outer": OUTER | {"moves": "iner"}, "inner": INNER}, r"outer\.moves .*did you mean inner"),
        ({"outer": OUTER | {"measures": "het"}, "inner": INNER}, r"outer\.measures .*did you mean heat"),
        ({"a": OUTER | {"moves": "valve"}, "b": INNER | {"setpoint": 1}}, r"b\.moves .*select: low"),
        ({"outer": OUTER | {"measures": "other"}, "inner": INNER}, "no effect on other"),
        ({"inner": INNER}, r"inner\.setpoint is missing"),
        ({"outer": OUTER | {"selct": "low"}, "inner": INNER}, "did you mean select"),
        ({"outer": OUTER | {"feedforward": "e"}, "inner": INNER}, r"outer\.feedforward has e"),
    ],
)
def test_bad_wiring_is_refused_with_the_place_and_the_cure(wiring, complaint):
    plant = EXCHANGER | {"paths": EXCHANGER["paths"] | {"other": {"d": path(1, [5])}}}
    with pytest.raises(simkit.InputError, match=complaint):
        simkit.run(
            {"environment": plant, "setpoint": {"heat": 0, "other": 0}, "agents": {"good": "lqg", "c": loops(**wiring)}}
        )


@pytest.mark.parametrize(
    ("name", "ranking"),
    [
        ("jacketed_reactor", ["cascade", "single_loop"]),
        ("drum_level", ["three_elements", "two_elements", "one_element"]),
        ("heated_room", ["with_feedforward", "split_range", "heater_alone"]),
    ],
)
def test_the_examples_answer_their_questions(name, ranking, tmp_path):
    result = simkit.run(example(name, replications=4), tmp_path / "r")
    assert [agent for agent in result.summary["agents"] if agent in ranking] == ranking
    assert f"over {ranking[-1]}, the single loop" in (tmp_path / "r" / "report.html").read_text()
    assert ranking[0] in (tmp_path / "r" / "figures" / "structures.svg").read_text()


def guarded_path(seed):
    """The first is K 1, T 15 and L 1. Every fourth is a level."""
    if seed == 0:
        return path(1, [15], 1)
    random = np.random.default_rng(seed)
    lags = np.exp(random.uniform(1, 4.5, random.integers(1, 3))).tolist()
    drawn = path(random.uniform(0.5, 3), lags, int(random.integers(0, 15)))
    if seed % 4 == 3:
        drawn["denominator"] = [*path(1, lags[1:] or [1])["denominator"], 0]
        drawn["numerator"] = [0.01]
    return drawn


@pytest.mark.parametrize("seed", mostly_slow(range(12), 4))
def test_an_override_keeps_its_signal_within_five_percent_of_its_limit(seed):
    paths = {"flow": {"u": path(2, [5])}, "head": {"u": guarded_path(seed)}}
    plant = {"type": "transfer_matrix", "paths": paths, "measurement_sd": 0.02, "limits": {"low": -20, "high": 100}}
    guard = {"measures": "head", "moves": "u", "setpoint": 30, "select": "low"}
    agent = loops(main={"measures": "flow", "moves": "u"}, guard=guard)
    head = signals(loop(plant, agent, 1000, setpoint={"flow": {"jumps": {100: 190}}}), "output")["head"]
    assert head.max() < 31.5
    assert head[-1] > 28.5
