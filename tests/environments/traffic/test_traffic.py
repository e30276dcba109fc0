"""Queues and networks, against queueing theory."""

import math

import numpy as np
import pandas as pd
import pytest
from support import assert_agrees, example, score

import simkit
from simkit.environments.traffic.arrivals import Arrivals, ArrivalSource
from simkit.interfaces.environment import Replication, Timing
from simkit.interfaces.streams import Streams
from simkit.methods.erlang import servers_needed


def pool(servers, rate=8, service=(), steps=4000, replications=30, **keys):
    environment = {"type": "queue", "arrivals": {"rate": rate}, "service": {"mean": 1, **dict(service)}, **keys}
    agents = {"a": {"type": "fixed_servers", "servers": servers}}
    return simkit.run({"steps": steps, "replications": replications, "environment": environment, "agents": agents})


def birth_and_death(load, servers, abandonment=0.0, size=3000):
    """The stationary chance of each number in the system."""
    n = np.arange(1, size + 1)
    logs = np.append(0, np.cumsum(np.log(load / (np.minimum(n, servers) + abandonment * np.maximum(n - servers, 0)))))
    return np.exp(logs - np.logaddexp.reduce(logs))


def test_erlang_b():
    assert_agrees(
        pool(10, buffer=0, service={"distribution": "lognormal"}), "a", "blocked", birth_and_death(8, 10, size=10)[-1]
    )


def test_erlang_c_and_littles_law():
    result = pool(10, target={"within": 0.5})
    waiting = birth_and_death(8, 10)[10:].sum()
    assert_agrees(result, "a", "mean_wait", waiting / 2)
    assert_agrees(result, "a", "service_level", 1 - waiting * math.exp(-1))
    assert_agrees(result, "a", "wait_p90", math.log(waiting / 0.1) / 2)
    assert score(result, "a", "mean_queue") == pytest.approx(8 * score(result, "a", "mean_wait"), rel=0.005)
    assert score(result, "a", "server_hours") == pytest.approx(10)


def test_erlang_a():
    queue = birth_and_death(8, 7, 0.5) @ np.maximum(np.arange(3001) - 7, 0)
    assert_agrees(pool(7, patience={"mean": 2}), "a", "abandoned", 0.5 * queue / 8)


@pytest.mark.parametrize(
    ("distribution", "square"), [("constant", 0), ("uniform", 1 / 3), ("gamma", 0.25), ("weibull", 0.25)]
)
def test_pollaczek_khinchine(distribution, square):
    spread = {"cv": 0.5} if distribution in ("gamma", "weibull") else {}
    result = pool(1, 0.6, {"distribution": distribution, **spread}, steps=30_000)
    assert_agrees(result, "a", "mean_wait", 0.6 * (1 + square) / (2 * 0.4))


@pytest.mark.parametrize("load", [0.3, 8, 400])
def test_staffing_takes_the_fewest_servers_that_meet_the_level(load):
    needed = np.array([float(load)])
    servers_needed(needed, 0.2, 0.9, 10**5, needed)
    late = [
        birth_and_death(load, n)[n:].sum() * math.exp((load - n) * 0.2) if n > load else 1
        for n in (int(needed[0]), int(needed[0]) - 1)
    ]
    assert late[0] <= 0.1 < late[1]


def test_no_job_vanishes_at_the_horizon():
    ledger = pool(
        1, service={"distribution": "constant"}, steps=24, replications=1, arrivals={"rate": 1, "regular": True}
    ).summary["customers"]["a"]
    assert ledger == {"arrived": 23, "done": 22, "in_service": 1, "waiting": 0, "abandoned": 0, "blocked": 0}


@pytest.mark.parametrize(
    ("pattern", "mean"),
    [
        ({"cycle": {"amplitude": 0.5, "period": 100}}, 5),
        ({"bursts": {"every": 30, "lasts": 10, "times": 3}}, 7.5),
        ({"modulation": {"times": [0, 2], "dwell": [5, 20]}}, 8),
        ({"on_off": {"on": 5, "off": 10, "shape": 1.9}}, 5),
    ],
)
def test_arrival_patterns_have_their_mean_and_are_burstier_than_poisson(pattern, mean):
    source = ArrivalSource(Arrivals(rate=5, **pattern), "a", Timing(1.0, 40_000), Replication(Streams(1, 0)))
    counts = source.counts(0, 40_000)[1]
    assert counts.mean() == pytest.approx(mean, rel=0.04)
    assert counts.var() > 1.5 * mean


def test_a_log_drives_the_queue_and_every_customer_is_accounted_for(tmp_path):
    counts = np.random.default_rng(0).poisson(40 + 30 * np.sin(np.arange(300) / 10))
    pd.DataFrame({"t": pd.date_range("2024-01-01", periods=300, freq="min"), "calls": counts}).to_csv(
        tmp_path / "calls.csv"
    )
    arrivals = {"log": {"file": str(tmp_path / "calls.csv"), "column": "calls", "time": "t"}}
    environment = {
        "type": "queue",
        "arrivals": arrivals,
        "service": {"mean": 30},
        "patience": {"mean": 60},
        "buffer": 20,
        "boot_time": "2min",
    }
    agents = {"reactive": "reactive", "forecast": "exponential_forgetting", "oracle": "oracle"}
    for ledger in (
        simkit.run({"replications": 2, "environment": environment, "agents": agents}).summary["customers"].values()
    ):
        assert ledger.pop("arrived") == counts.sum() == sum(ledger.values())


def test_forecasts_staff_more_cheaply_than_any_reactive_policy_that_meets_the_level():
    summary = simkit.run(example("autoscaling", replications=8)).summary
    assert summary["best"] == ["forecast"]


def test_online_ems_beats_gravity_and_packets_are_conserved():
    result = simkit.run(example("network_tomography", replications=2, steps=160))
    assert score(result, "ems", "flow_error") < 0.5 * min(
        score(result, name, "flow_error") for name in ("gravity", "em")
    )
    packets = result.summary["packets"]
    assert packets.pop("sent") == sum(packets.values())
    assert packets["lost_to_failure"] > 0


def test_a_link_drops_what_its_capacity_cannot_carry():
    network = {
        "type": "network",
        "links": [{"between": ["a", "b"], "capacity": 10, "buffer": 0}],
        "flows": {"a->b": {"rate": 10}},
    }
    packets = simkit.run(
        {"steps": 500, "replications": 1, "environment": network, "agents": {"gravity": "gravity"}}
    ).summary["packets"]
    assert packets["dropped"] / packets["sent"] == pytest.approx(0.5, abs=0.02)  # Erlang B for one server at load 1
