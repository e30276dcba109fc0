"""A user's own SimPy model, metrics and policies, and the trace of any run."""

import numpy as np
import pandas as pd
import pytest
import simpy
from support import SMALL, assert_agrees, score

import simkit
from simkit.core.config.registry import AGENTS, ENVIRONMENTS, METRIC_FUNCTIONS


class Router:
    """Poisson packets into one server. The input is the size of its buffer, so it is an M/M/1/K queue."""

    outputs = ["queue"]
    inputs = ["room"]
    integer_inputs = ["room"]

    def start(self, env, random):
        self.env = env
        self.random = random
        self.line = simpy.Resource(env)
        self.room = 1
        self.reset_metrics()
        env.process(self.source())

    def source(self):
        while True:
            yield self.env.timeout(self.random.exponential(1.0))
            service = self.random.exponential(1.0)
            self.offered += 1
            if self.sample() < self.room:
                self.env.process(self.send(service))
            else:
                self.dropped += 1

    def send(self, service):
        arrival = self.env.now
        with self.line.request() as turn:
            yield turn
            yield self.env.timeout(service)
        self.delays.append(self.env.now - arrival)

    def sample(self):
        return len(self.line.queue) + self.line.count

    def drive(self, room):
        assert type(room) is int
        self.room = room

    def reset_metrics(self):
        self.offered = 0
        self.dropped = 0
        self.delays = []

    def metrics(self):
        return {"drops": self.dropped / self.offered, "delay": np.mean(self.delays), "offered": self.offered}


class Fixed:
    def __init__(self, value):
        self.value = value

    def act(self, values, setpoint):
        assert setpoint is None
        return self.value


def router_study(**keys):
    agents = {"small": {"type": Fixed, "value": 1.2}, "large": {"type": Fixed, "value": 3.9}}
    return {"steps": 500, "replications": 6, "environment": Router, "agents": agents, "rank_by": "drops", **keys}


def test_a_simpy_model_is_ranked_by_its_own_metrics(tmp_path):
    result = simkit.run(router_study(steps=1500), tmp_path / "router")
    assert result.summary["best"] == ["large"]
    assert_agrees(result, "small", "drops", 1 / 2)  # at a load of 1, each of the K + 1 states is as likely
    assert_agrees(result, "small", "delay", 1.0)
    assert list(result.summary["agents"]["large"]["metrics"]) == ["drops", "delay", "offered"]
    page = (tmp_path / "router" / "report.html").read_text(encoding="utf-8")
    assert "large is best by drops (lower is better)" in page
    assert "valve travel" not in page
    assert simkit.redraw(tmp_path / "router").exists()


def test_a_models_metrics_leave_the_warm_up_out_or_the_report_says_that_they_do_not():
    class Forgetful:
        outputs = ["y"]
        inputs = ["u"]

        def sample(self):
            return 0.0

        def drive(self, u):
            pass

        def metrics(self):
            return {"drops": 1.0}

    result = simkit.run(router_study(warmup=400))
    assert score(result, "small", "offered") == pytest.approx(100, rel=0.15)
    assert result.summary["advice"] == []
    advice = simkit.run(router_study(warmup=400, environment=Forgetful)).summary["advice"]
    assert "include the warm-up" in advice[0]


def test_requirements_and_formulas_use_a_models_metrics():
    metrics = {"cost": "10 * drops + delay", "offered": {"better": "higher"}}
    bound = {"metric": "delay", "at_most": 1.5}
    result = simkit.run(router_study(metrics=metrics, rank_by="cost", requirements=bound))
    runs = result.runs
    np.testing.assert_allclose(runs["cost"], 10 * runs["drops"] + runs["delay"])
    assert result.summary["best"] == ["small"]
    assert result.summary["metric_definitions"]["offered"]["higher_is_better"]


def test_sweep_and_tune_take_a_models_metrics():
    scenario = router_study(replications=4, steps=200)
    swept = simkit.sweep(scenario, {"agents.small.value": [1, 9]})
    assert [point["best"] for point in swept.summary["points"]] == [["large"], ["small"]]
    assert swept.plot("scores").get_ylabel() == "drops"
    tuned = simkit.tune(scenario, budget=4, ranges={"agents.small.value": (1, 9)})
    assert tuned.summary["tuned"]["small"]["value"] > 5


LAG = {"type": "transfer_function", "denominator": [10, 1], "measurement_sd": 0.1, "initial_input": 1}
LOOP = {
    "steps": 120,
    "replications": 8,
    "warmup": 20,
    "windows": {"late": [70, 120]},
    "environment": LAG,
    "setpoint": {"jumps": {30: 2}},
    "agents": {"pi": {"type": "pid", "gain": 2, "integral_time": 10}, "idle": "constant"},
}


def test_an_expression_and_a_function_agree_with_the_built_in_metric_in_every_window():
    def squared_error(trace):
        return (trace["y"] - trace["y_setpoint"]) ** 2

    metrics = {"by_text": "(y - y_setpoint)^2", "by_code": squared_error}
    result = simkit.run({**LOOP, "metrics": metrics, "rank_by": "by_text"})
    for suffix in ("", " in late"):
        np.testing.assert_allclose(result.runs[f"by_text{suffix}"], result.runs[f"tracking_mse{suffix}"])
        np.testing.assert_allclose(result.runs[f"by_code{suffix}"], result.runs[f"tracking_mse{suffix}"])
    assert result.summary["lead"] == pytest.approx(simkit.run(LOOP).summary["lead"])


def test_higher_can_be_better_and_its_gain_is_a_share():
    metrics = {"near": {"of": "where(1.5 < y < 2.5, 1, 0.5)", "better": "higher"}}
    result = simkit.run({**LOOP, "metrics": metrics, "rank_by": "near"})
    assert result.summary["best"] == ["pi"]
    assert score(result, "idle", "near") == 0.5
    assert result.summary["lead"]["mean"] == pytest.approx(score(result, "pi", "near") / 0.5 - 1)


def test_a_registered_function_is_a_metric_that_a_file_can_name(monkeypatch):
    monkeypatch.setattr(METRIC_FUNCTIONS, "added", {})
    simkit.register("largest_input", kind="metric")(lambda trace: trace["u"].max())
    result = simkit.run({**LOOP, "metrics": {"push": "largest_input"}})
    assert score(result, "idle", "push") == 1


def test_the_trace_of_any_replication_gives_its_score(tmp_path):
    result = simkit.run(LOOP, tmp_path / "loop")
    trace = result.trace("pi", replication=7)
    assert list(trace.columns[:5]) == ["step", "y", "u", "y_setpoint", "y_measured"]
    assert list(trace["step"]) == list(range(120))
    errors = (trace["y"] - trace["y_setpoint"])[20:]
    expected = result.runs.query("agent == 'pi' and replication == 7")["tracking_mse"].item()
    assert (errors**2).mean() == pytest.approx(expected)
    pd.testing.assert_frame_equal(simkit.load_result(tmp_path / "loop").trace("pi", replication=7), trace)
    with pytest.raises(simkit.InputError, match="from 0 to 7"):
        result.trace("pi", replication=8)


def test_a_forecasters_trace_and_metrics_line_up_with_the_tick_that_is_forecast():
    metrics = {"miss": "abs(y - y_forecast)", "inside": "y_low_90 <= y <= y_high_90"}
    result = simkit.run({**SMALL, "steps": 9000, "replications": 2, "horizons": [3, 1], "metrics": metrics})
    np.testing.assert_allclose(result.runs["miss"], result.runs["mae"])
    np.testing.assert_allclose(result.runs["inside"], result.runs["coverage_90"], atol=1e-3)
    trace = result.trace("rls").set_index("step")
    rows = result.forecasts.query("horizon == 3")
    np.testing.assert_allclose(trace.loc[rows["step"], "y_forecast"], rows["mean"])
    assert trace["y_lag1_estimate"].iloc[-1] == result.summary["agents"]["rls"]["parameters"]["y_lag1"]


def test_one_run_gives_an_expression_an_interval_from_its_batches():
    result = simkit.run({**SMALL, "replications": 1, "metrics": {"miss": "abs(y - y_forecast)"}})
    metrics = result.summary["agents"]["rls"]["metrics"]
    assert metrics["miss"] == pytest.approx(metrics["mae"])


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ({"cost": "y + w"}, "metrics.cost uses w, which is neither a signal nor a metric"),
        ({"cost": "y + peak_error"}, "metrics.cost mixes the signal y with a metric"),
        ({"cost": "__import__('os')"}, "metrics.cost"),
        ({"cost": "y.real"}, "metrics.cost has .* not allowed"),
        ({"cost": "3"}, "the same for every agent"),
        ({"cost": {"better": "higher"}}, "metrics.cost needs `of`"),
        ({"overshoot": "y"}, "name of a built-in metric"),
        ({"cost": lambda trace: trace["w"]}, r"metrics.cost failed with KeyError.*test_own_metrics.py, line \d+"),
    ],
)
def test_a_bad_metric_is_refused_with_its_place(metrics, message):
    with pytest.raises(simkit.InputError, match=message):
        simkit.run({**LOOP, "metrics": metrics})


def test_a_misspelt_metric_of_a_model_is_refused_after_its_first_run():
    with pytest.raises(simkit.InputError, match=r"rank_by is 'drop'.*did you mean drops"):
        simkit.run(router_study(rank_by="drop", replications=10**4))


def test_an_error_in_a_users_code_names_its_file_and_line():
    class Broken(Router):
        def send(self, service):
            yield self.env.timeout(1 / 0)

    line = Broken.send.__code__.co_firstlineno + 1
    summary = simkit.run(router_study(environment=Broken, replications=2)).summary
    assert summary["best"] == []
    assert f"test_own_metrics.py, line {line}" in summary["agents"]["small"]["error"]


def test_every_process_of_a_run_shares_one_clock_in_seconds():
    seen = []

    def watch(env, router):
        yield env.timeout(30)
        seen.append((env is router.env, env.now))

    simkit.run(router_study(dt=10, steps=5, replications=1, environment={"type": Router, "processes": [watch]}))
    assert seen == [(True, 30)] * 2


class Desk:
    outputs = ["arrivals", "queue"]
    inputs = ["servers"]
    integer_inputs = ["servers"]

    def start(self, env, random):
        self.env = env
        self.random = random
        self.servers = 0
        self.busy = 0
        self.arrivals = 0
        self.line = []
        self.waits = []
        env.process(self.source())

    def source(self):
        while True:
            yield self.env.timeout(self.random.exponential(6))
            self.arrivals += 1
            self.line.append((self.env.now, self.random.exponential(60)))
            self.dispatch()

    def dispatch(self):
        while self.line and self.busy < self.servers:
            arrival, service = self.line.pop(0)
            self.waits.append(self.env.now - arrival)
            self.busy += 1
            self.env.timeout(service).callbacks.append(self.finish)

    def finish(self, event):
        self.busy -= 1
        self.dispatch()

    def sample(self):
        counted = self.arrivals
        self.arrivals = 0
        return counted, len(self.line)

    def drive(self, servers):
        self.servers = servers
        self.dispatch()

    def metrics(self):
        return {"service_level": np.mean(np.array(self.waits) <= 20)}


def test_erlang_c_staffs_a_users_desk():
    erlang = {"type": "erlang_c", "service": 60, "within": 20, "share": 0.8, "forecaster": "exponential_forgetting"}
    scenario = {
        "dt": 60,
        "steps": 300,
        "replications": 3,
        "environment": Desk,
        "metrics": {"staff": "servers"},
        "rank_by": "service_level",
        "agents": {"erlang": erlang, "short": {"type": "fixed_servers", "servers": 10}},
    }
    result = simkit.run(scenario)
    assert result.summary["best"] == ["erlang"]
    assert score(result, "erlang", "service_level") > 0.8
    assert 12 < score(result, "erlang", "staff") < 15  # Erlang C asks for 13 at a load of 10
    with pytest.raises(simkit.InputError, match="service is missing"):
        simkit.run({**scenario, "agents": {"erlang": "erlang_c"}})


QUEUE = {"type": "queue", "arrivals": {"rate": 8}, "service": {"mean": 1}, "servers": 10}


def test_a_python_policy_on_the_built_in_queue_meets_the_same_customers():
    agents = {"mine": {"type": Fixed, "value": 10.2}, "fixed": {"type": "fixed_servers", "servers": 10}}
    metrics = {"cost": "queue + 3 * servers", "served": {"of": "departures", "better": "higher"}}
    result = simkit.run({"steps": 500, "replications": 3, "environment": QUEUE, "agents": agents, "metrics": metrics})
    assert result.summary["agents"]["mine"]["metrics"] == result.summary["agents"]["fixed"]["metrics"]
    assert score(result, "mine", "cost") == pytest.approx(30 + score(result, "mine", "mean_queue"), abs=0.3)
    assert score(result, "mine", "served") == pytest.approx(8, rel=0.05)


def test_a_process_can_put_a_queues_servers_out_of_order():
    def outage(env, queue):
        yield env.timeout(50)
        queue["failed"] = 10
        yield queue.when("queue", above=100)
        queue["failed"] = 0

    environment = {**QUEUE, "processes": [outage]}
    trace = simkit.run(
        {"steps": 200, "replications": 1, "environment": environment, "agents": {"c": "constant"}}
    ).trace()
    assert trace["queue"][:50].max() < 30
    assert 100 < trace["queue"].max() < 125
    assert trace["queue"][180:].min() == 0


def test_a_trained_staffing_policy_can_be_saved_and_go_on(tmp_path):
    agents = {"erlang": {"type": "erlang_c", "forecaster": "exponential_forgetting"}}
    result = simkit.run({"steps": 200, "replications": 1, "environment": QUEUE, "agents": agents}, tmp_path / "r")
    readings = {"arrivals": 30, "queue": 40, "busy": 9, "departures": 9, "in_time": 9, "late": 0}
    assert simkit.load_agent(tmp_path / "r").act(readings) == result.winner.act(readings) > 30


class Room:
    def __init__(self, room):
        self.room = room

    def act(self, values, setpoint):
        return self.room


CLOSED_OR_OPEN = {
    "steps": 100,
    "replications": 5,
    "environment": Router,
    "metrics": {"held": "queue", "carried": {"of": "1 - drops", "better": "higher"}},
    "rank_by": "held",
    "requirements": {"metric": "carried", "at_least": 0.2},
    "agents": {"closed": {"type": Room, "room": 0}, "open": {"type": Room, "room": 3}},
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the closed router has no delays to average
def test_the_gain_over_a_rival_that_loses_nothing_is_a_difference():
    result = simkit.run({**CLOSED_OR_OPEN, "baseline": "closed", "warmup": 10}, workers=1)
    gain = result.summary["agents"]["open"]["gain"]
    assert not gain["relative"]
    assert gain["mean"] == pytest.approx(-score(result, "open", "held"))
    assert gain["low"] < gain["mean"] < gain["high"] < 0


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_table_says_why_a_better_score_ranks_lower():
    table = simkit.run(CLOSED_OR_OPEN, workers=1).table()
    assert table["held"].is_monotonic_decreasing
    assert table["meets_requirements"].to_dict() == {"open": True, "closed": False}


class Conveyor:
    """What is put on it arrives after 2.5 seconds, and one item falls off at 10.5."""

    outputs = ["arrived", "fallen"]
    inputs = ["put"]

    def start(self, env, random):
        self.env = env
        self.arrived = 0
        self.fallen = 0
        yield env.timeout(10.5)
        self.fallen = 1

    def sample(self):
        return [self.arrived, self.fallen]

    def drive(self, put):
        yield self.env.timeout(2.5)
        self.arrived += put


def conveyed(model=Conveyor, put=1):
    scenario = {"steps": 20, "replications": 1, "environment": model, "metrics": {"mean": "arrived"}, "rank_by": "mean"}
    return simkit.run({**scenario, "agents": {"steady": {"type": Room, "room": put}}}, workers=1)


def test_a_start_or_a_drive_that_yields_is_a_process():
    trace = conveyed().trace()
    assert trace["arrived"].tolist() == [max(tick - 2, 0) for tick in range(20)]
    assert trace["fallen"].tolist() == [0] * 11 + [1] * 9


@pytest.mark.parametrize("reading", [None, 3.0])
def test_a_sample_that_leaves_outputs_out_is_named(reading):
    forgetful = type("Forgetful", (Conveyor,), {"sample": lambda self: reading})
    assert f"`sample` returned {reading}" in conveyed(forgetful).summary["agents"]["steady"]["error"]


def test_an_act_without_a_return_is_not_called_a_runaway():
    assert "`act` returned None" in conveyed(put=None).summary["agents"]["steady"]["error"]


class Timetable:
    def __init__(self, rooms):
        self.rooms = iter(np.resize(rooms, 1000))

    def act(self, values, setpoint):
        return next(self.rooms)


@pytest.mark.parametrize("rooms", [np.array([1.0, 3.0]), (1, 3), np.int64(2)])
def test_a_stored_run_is_played_again_with_options_from_numpy(rooms, tmp_path, monkeypatch):
    monkeypatch.setattr(AGENTS, "added", {"Timetable": Timetable})
    monkeypatch.setattr(ENVIRONMENTS, "added", {"Router": Router})
    agents = {"timetable": {"type": Timetable, "rooms": rooms}}
    scenario = {"steps": 50, "replications": 1, "environment": Router, "rank_by": "drops", "agents": agents}
    result = simkit.run(scenario, out=tmp_path / "kept", workers=1)
    assert len(result.trace()) == 50
    pd.testing.assert_frame_equal(simkit.load_result(tmp_path / "kept").trace(), result.trace())


def test_a_large_array_does_not_swamp_the_stored_scenario():
    agents = {"timetable": {"type": Timetable, "rooms": np.ones(100_000)}}
    scenario = {"steps": 50, "replications": 1, "environment": Router, "rank_by": "drops", "agents": agents}
    assert len(str(simkit.run(scenario, workers=1).scenario)) < 5000


def test_register_without_a_name_does_not_swallow_the_class():
    with pytest.raises(simkit.InputError, match="needs a name"):
        simkit.register(Router)
