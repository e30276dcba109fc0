"""Networks of queues, against closed forms and Ciw; their controllers; and what they refuse."""

import numpy as np
import pandas as pd
import pytest
from support import assert_agrees, example, mostly_slow, score

import simkit
from simkit.core.config import limits
from simkit.studies.evaluation.headline import supporting_sentences


def network(stations, agent="constant", steps=3000, replications=12, keys=(), **environment):
    scenario = {
        "steps": steps,
        "replications": replications,
        "environment": {"type": "queue_network", "stations": stations, **environment},
        "agents": {"a": agent},
    }
    return simkit.run(scenario | dict(keys), workers=1)


def desk(mean=1.0, rate=None, **keys):
    return {"service": {"mean": mean}, **({"arrivals": {"rate": rate}} if rate else {}), **keys}


def failure(result):
    entry = result.summary["agents"]["a"]
    assert entry["failed"] == result.summary["replications"]
    return entry["error"]


def assert_all_accounted_for(result):
    for ledger in result.summary["customers"].values():
        assert 2 * ledger["arrived"] == sum(ledger.values()) > 0


def mean_present(load, servers):
    """In an M/M/c queue."""
    counts = np.arange(2000)
    weights = np.cumprod(np.append(1, load / np.minimum(counts[1:], servers)))
    return weights @ counts / weights.sum()


@pytest.mark.parametrize("seed", mostly_slow(range(20), quick=3))
def test_random_jackson_networks_agree_with_their_closed_form(seed):
    random = np.random.default_rng(seed)
    count = random.integers(2, 7)
    chances = random.dirichlet([1] * count + [count / 2], count)[:, :count]
    outside = random.uniform(0.2, 2, count)
    flows = np.linalg.solve(np.eye(count) - chances.T, outside)
    servers = random.integers(1, 6, count)
    loads = servers * random.uniform(0.3, 0.8, count)
    stations = {
        f"s{k}": desk(
            loads[k] / flows[k],
            outside[k],
            servers=int(servers[k]),
            next={f"s{ahead}": chance for ahead, chance in enumerate(chances[k])},
        )
        for k in range(count)
    }
    result = network(stations)
    assert_agrees(result, "a", "time_in_system", sum(map(mean_present, loads, servers)) / outside.sum())
    assert_agrees(result, "a", "throughput", outside.sum())
    assert score(result, "a", "server_hours") == pytest.approx(servers.sum() * 2700 / 3600)
    by_station = pd.DataFrame(result.summary["stations"]["a"]).T
    np.testing.assert_allclose(by_station["utilisation"], loads / servers, rtol=0.04)
    np.testing.assert_allclose(by_station["throughput"], flows, rtol=0.04)
    assert_all_accounted_for(result)


def test_percentiles_of_one_server_agree_with_their_closed_form():
    result = network({"a": desk(0.1, 7)})
    assert_agrees(result, "a", "time_p90", np.log(10) / 3)
    station = result.summary["stations"]["a"]["a"]
    assert [station["wait_p50"], station["wait_p99"]] == pytest.approx(np.log([1.4, 70]) / 3, rel=0.05)


def test_priorities_agree_with_cobhams_formula():
    classes = {"urgent": {"share": 0.25}, "routine": {"priority": 5}}
    result = network({"a": desk(0.1, 8)}, classes=classes)
    assert_agrees(result, "a", "urgent_time_in_system", 0.1 + 0.08 / 0.8)
    assert_agrees(result, "a", "routine_time_in_system", 0.1 + 0.08 / (0.8 * 0.2))


@pytest.mark.parametrize("seed", mostly_slow(range(6), quick=1))
def test_blocking_and_priorities_agree_with_ciw(seed):
    ciw = pytest.importorskip("ciw")
    random = np.random.default_rng(seed)
    rates = {"urgent": random.uniform(0.5, 1), "routine": random.uniform(1, 2)}
    servers = random.integers(1, 4, 3).tolist()
    buffers = random.integers(0, 5, 3).tolist()
    means = {name: servers * random.uniform(0.25, 0.45, 3) for name in rates}
    routing = [[0.0, 0.6, 0.3], [0.0, 0.0, 0.7], [0.0, 0.0, 0.0]]
    stations = {
        str(k): desk(
            servers=servers[k],
            buffer=buffers[k],
            when_full="block",
            next={str(ahead): chance for ahead, chance in enumerate(routing[k])},
            classes={name: desk(means[name][k], rates[name] if k == 0 else None) for name in rates},
        )
        for k in range(3)
    }
    result = network(stations, replications=30, classes={"urgent": {}, "routine": {"priority": 1}})
    assert_all_accounted_for(result)

    peer = ciw.create_network(
        arrival_distributions={name: [ciw.dists.Exponential(rate), None, None] for name, rate in rates.items()},
        service_distributions={name: [ciw.dists.Exponential(1 / mean) for mean in means[name]] for name in rates},
        routing=dict.fromkeys(rates, routing),
        number_of_servers=servers,
        queue_capacities=buffers,
        priority_classes={"urgent": 0, "routine": 1},
    )
    ciw.seed(seed)
    simulation = ciw.Simulation(peer)
    simulation.simulate_until_max_time(8000)
    visits = pd.DataFrame(simulation.get_all_records())
    journeys = visits.groupby("id_number").agg(
        group=("customer_class", "first"),
        start=("arrival_date", "min"),
        end=("exit_date", "max"),
        kind=("record_type", "first"),
    )
    journeys["loss"] = journeys["kind"] == "rejection"
    journeys["time_in_system"] = (journeys["end"] - journeys["start"]).mask(journeys["loss"])
    for name, of_class in journeys.groupby("group"):
        for metric in ("time_in_system", "loss"):
            batches = of_class.groupby(of_class["start"] // 400)[metric].mean()
            assert score(result, "a", f"{name}_{metric}") == pytest.approx(batches.mean(), abs=3.5 * batches.sem())


def test_a_queue_is_a_network_of_one_station():
    station = desk(1, 8, servers=8, buffer=5, patience={"mean": 2})
    alone = simkit.run({"environment": {"type": "queue", **station}, "agents": {"a": "constant"}})
    assert_agrees(network({"a": station}), "a", "loss", score(alone, "a", "blocked") + score(alone, "a", "abandoned"))


def test_every_agent_meets_the_same_customers():
    """With servers to spare nobody waits, so the same customers take the same time, however they are routed."""
    stations = {"door": {"arrivals": {"rate": 3}, "split": ["a", "b"]}, "a": desk(servers=50), "b": desk(servers=50)}
    agents = {"even": "constant", "lopsided": {"type": "fixed_split", "shares": {"b": 1}}, "shortest": "shortest_queue"}
    result = network(stations, steps=300, replications=2, keys={"agents": agents})
    assert np.ptp([score(result, name, "time_in_system") for name in agents]) < 1e-12
    assert result.summary["stations"]["lopsided"]["a"]["throughput"] == 0


def test_a_split_shares_only_those_whom_next_leaves():
    stations = {"a": desk(0.01, 10, next={"b": 0.5}, split={"c": 3, "d": 1}), **dict.fromkeys("bcd", desk(0.01))}
    by_station = network(stations, replications=2).summary["stations"]["a"]
    assert [by_station[name]["throughput"] for name in "bcd"] == pytest.approx([5, 3.75, 1.25], rel=0.04)


def test_rates_follow_their_schedules_and_modes():
    station = {
        "arrivals": {"rate": {"modes": ["600/min", 30]}},
        "service": {"mean": {"start": "500ms", "jumps": {"100s": "2s"}}},
        "servers": 200,
    }
    trace = network({"a": station}, steps=400, replications=1, switching={"at": {200: 2}}).trace()
    busy = [trace["a_busy"][first + 20 : first + 100].mean() for first in (0, 100, 200)]
    assert busy == pytest.approx([5, 20, 60], rel=0.12)


def test_failures_and_shifts_take_effect_at_their_exact_times():
    station = {
        "arrivals": {"rate": 100, "regular": True},
        "service": {"mean": 1e-4, "distribution": "constant"},
        "buffer": 0,
        "failures": {"down": [[2.255, 2.755]]},
        "shifts": {"at": 9.5, "until": 0.25, "every": 10, "servers": 2},
    }
    trace = network({"a": station}, steps=12, replications=1).trace()
    assert trace["a_lost"].tolist() == [0, 0, 0, 50] + [0] * 8
    assert trace["billed"].tolist() == pytest.approx([1.5] + [1] * 8 + [2, 1.5, 1])


def test_random_failures_cost_their_share_of_the_time():
    station = desk(1e-4, 5, buffer=0, failures={"every": 6, "repair": 2})
    assert_agrees(network({"a": station}), "a", "loss", 0.25)


def test_a_users_process_reads_and_changes_a_station():
    def strike(env, plant):
        yield plant.when("b_departures", above=0)
        plant["b_failed"] = 1

    result = network({"a": desk(0.1, 1, next="b"), "b": desk(0.1, buffer=3)}, replications=1, processes=strike)
    assert score(result, "a", "throughput") == 0
    assert result.summary["customers"]["a"]["done"] > 0


def test_retries_of_a_closed_door_are_counted():
    result = network({"a": desk(1, 5, servers=0, buffer=0)}, retries={"after": {"mean": 1}, "most": 2, "chance": 0.5})
    assert_agrees(result, "a", "retries", 0.75)
    assert_all_accounted_for(result)


def test_logs_drive_stations(tmp_path):
    counts = np.random.default_rng(0).poisson(5, (100, 2))
    pd.DataFrame(counts, columns=["a", "b"]).to_csv(tmp_path / "calls.csv")
    stations = {
        name: desk(0.1, arrivals={"log": {"file": str(tmp_path / "calls.csv"), "column": name}}) for name in "ab"
    }
    scenario = {"environment": {"type": "queue_network", "stations": stations}, "agents": {"a": "constant"}}
    result = simkit.run(scenario | {"replications": 2}, out=tmp_path / "out")
    assert result.summary["customers"]["a"]["arrived"] == counts.sum()
    assert simkit.run(tmp_path / "out" / "scenario.yaml").summary["agents"] == result.summary["agents"]


# Failed runs.


def test_a_deadlock_is_a_failed_run():
    tight = {"buffer": 1, "when_full": "block"}
    stations = {"a": desk(1, 2, next="b", **tight), "b": desk(next={"a": 0.5}, **tight), "c": desk(0.1, 1)}
    assert "the stations a, b are in deadlock" in failure(network(stations, steps=500, replications=3))


def test_a_queue_that_grows_without_bound_is_a_failed_run():
    stations = {"a": desk(0.1, 5, next="b"), "b": desk(0.25)}
    assert "grows without bound at b." in failure(network(stations, replications=3))


@pytest.mark.parametrize(
    "station",
    [
        desk(0.1, 11),
        desk(0.1, arrivals={"rate": 12, "cycle": {"amplitude": 0.5, "period": 300}}),
        desk({"start": 0.1, "jumps": {900: 0.25}}, 5),  # it slows down for good
    ],
)
def test_a_mean_load_above_one_is_a_failed_run(station):
    assert "grows without bound" in failure(network({"a": station}, replications=3))


@pytest.mark.parametrize(
    ("name", "value"), [("a_speed", 0), ("a_speed", -1), ("a_speed", np.nan), ("a_failed", np.nan)]
)
def test_a_station_that_a_process_stops_is_as_if_its_servers_had_failed(name, value):
    def time_in_system(name, value):
        def pause(env, plant):
            usual = plant[name]
            yield env.timeout(500)
            plant[name] = value
            yield env.timeout(20)
            plant[name] = usual

        return network({"a": desk(0.1, 5)}, replications=1, processes=[pause]).score("a").mean

    assert time_in_system(name, value) == time_in_system("a_failed", 1)


@pytest.mark.parametrize("serves_abandoned", [False, True])
def test_a_stations_mean_wait_is_of_the_same_visits_as_its_percentiles(serves_abandoned):
    patience = {"mean": 2, "distribution": "constant"}
    station = desk(0.1, 15, buffer=200, patience=patience, serves_abandoned=serves_abandoned)
    result = network({"a": station}, replications=1)
    mean_wait = result.summary["stations"]["a"]["a"]["mean_wait"]
    assert mean_wait == pytest.approx(result.score("a", "mean_wait").mean)
    assert mean_wait <= 2 + 1e-9


def test_the_verdict_does_not_round_a_few_server_hours_away():
    agents = {"one": "constant", "two": {"type": "fixed_servers", "servers": 2}}
    result = network({"a": desk(0.1, 8)}, steps=500, replications=4, keys={"agents": agents})
    assert "two takes 0.250 server-hours." in supporting_sentences(result.summary)


@pytest.mark.parametrize(
    "station",
    [
        desk(0.099, 10),  # it is seldom empty, and wanders
        desk(1, 10, buffer=10**6),
        desk(1, 10, patience={"mean": 5000}),
        desk(0.1, {"start": 5, "jumps": {1000: 30, 2250: 5}}),  # a peak that is draining
        desk(0.1, {"start": 5, "jumps": {2000: 30}}),  # the run ends in a peak
        desk(0.1, {"start": 5, "jumps": {1400: 12}}),  # a long one, which the quiet hours could absorb
        desk(0.1, {"start": 8, "end": 11.5}),
        desk(0.1, arrivals={"rate": 9, "cycle": {"amplitude": 0.5, "period": 3000, "peak": 2100}}),
    ],
)
def test_a_long_queue_that_may_be_bounded_is_scored(station):
    assert network({"a": station}).summary["agents"]["a"]["failed"] == 0


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "WAITING", 200_000)
    result = network({"a": desk(1, 20_000)}, steps=10**6, replications=1)
    assert "the queue passed 200,000 customers" in failure(result)


@pytest.mark.parametrize(
    ("stations", "message"),
    [
        ({"a": desk(1, 1, next={"a": 0.5, "b": 0.6}), "b": desk()}, "stations.a.next has chances that sum to 1.1"),
        ({"a": desk(1, 1, next={"b": 0.5}), "b": desk(next="c"), "c": desk(next="b")}, "stations.b is on a circuit"),
        ({"a": desk(1, 1, split=["a", "b"]), "b": desk(next="a")}, "can never leave"),
        ({"a": {"arrivals": {"rate": 1}, "next": {"a": 0.5}}}, "circuit of routers"),
        ({"a": desk(1, 1, next="bakc"), "back": desk()}, "stations.a.next.bakc is not a station; did you mean"),
        ({"a": desk()}, "has no `arrivals`"),
        ({"a": {"arrivals": {"rate": 1}, "servers": 3, "next": "b"}, "b": desk()}, "stations.a.service is missing"),
        ({"a": desk(1, 1, when_full="block")}, "without a `buffer`"),
        ({"a": desk(1, 1, next="b", split=["a", "b"]), "b": desk()}, "stations.a.split gets nobody"),
        ({"a": desk({"end": 2}, 1)}, "stations.a.service.mean starts at 0"),
        ({"a": desk({"modes": [1, 2]}, 1)}, "switching"),
        ({"a": desk(1, 1, classes={"vip": {}})}, "stations.a.classes.vip is not a class"),
    ],
)
def test_bad_networks_are_refused_with_the_place_and_the_cure(stations, message):
    with pytest.raises(simkit.InputError, match=message):
        network(stations)


# Controllers.


@pytest.mark.parametrize("agent", [{"type": "erlang_c", "forecaster": "exponential_forgetting"}, "reactive"])
def test_each_station_is_staffed_for_its_own_load(agent):
    stations = {"a": desk(4, 5, next={"b": 0.5}, boot_time=3), "b": desk(2)}
    result = network(stations, agent, replications=3, target={"within": 1, "share": 0.8})
    for station in result.summary["stations"]["a"].values():
        assert 0.6 < station["utilisation"] < 0.97
        assert station["wait_p50"] < 1
    assert score(result, "a", "service_level") > 0.75


@pytest.mark.parametrize("forecaster", [{}, {"forecaster": "auto"}])
def test_service_rates_are_learned_through_late_and_lossy_reports(forecaster):
    stations = {"door": {"arrivals": {"rate": 3}, "split": ["a", "b"]}, "a": desk(0.2), "b": desk(2, servers=4)}
    agent = {"type": "adaptive_routing", "service": 1, **forecaster}
    result = network(stations, agent, replications=1, keys={"sensor": {"loss": 0.2, "random_delay": 2}})
    rates = result.trace()[["a_service_rate_estimate", "b_service_rate_estimate"]][1000:].median()
    assert rates.tolist() == pytest.approx([5, 0.5], rel=0.2)


def test_very_stale_reports_cost_little_against_the_right_fixed_split():
    stations = {"door": {"arrivals": {"rate": 7}, "split": list("abcd")}, **dict.fromkeys("abcd", desk(servers=3))}
    keys = {"dt": 0.25, "sensor": {"delay": 15}, "agents": {"a": "adaptive_routing", "fixed": "fixed_split"}}
    result = network(stations, steps=8000, replications=2, keys=keys)
    assert score(result, "a", "time_in_system") < 1.08 * score(result, "fixed", "time_in_system")


def test_a_saved_router_goes_on_as_it_would_have(tmp_path):
    agent = simkit.run(example("slow_servers", replications=1, duration="2min", sensor={})).agent("adaptive")
    agent.save(tmp_path / "router.npz")
    readings = dict.fromkeys(agent.context.targets, 3.0)
    assert simkit.load_agent(tmp_path / "router.npz").act(readings) == agent.act(readings)


def test_a_station_that_is_thought_slow_is_tried_and_found_quick():
    stations = {"door": {"arrivals": {"rate": 2}, "split": ["a", "b"]}, "a": desk(servers=20), "b": desk(0.1)}
    result = network(stations, {"type": "adaptive_routing", "service": {"a": 1, "b": 2}}, 20_000, replications=1)
    assert result.trace()["door_to_b"][-2000:].mean() > 0.5


def test_admission_holds_the_wait_under_overload_and_refuses_nobody_without_it():
    station = desk(0.1, {"start": 10, "jumps": {1000: 60}}, servers=2)
    windows = {"calm": [100, 1000], "storm": [1200, 3000]}
    result = network({"a": station}, {"type": "admission", "wait": 3}, replications=3, keys={"windows": windows})
    scores = result.scores.set_index(["window", "metric"])["mean"]
    assert scores["calm", "loss"] < 0.001
    assert scores["storm", "throughput"] == pytest.approx(20, rel=0.02)
    assert scores["storm", "mean_wait"] == pytest.approx(3, rel=0.15)


def test_a_router_needs_a_split():
    with pytest.raises(simkit.InputError, match="has nothing to route; give a station a `split`"):
        network({"a": desk(0.1, 1)}, "shortest_queue")


def test_only_shedding_ends_a_retry_storm():
    result = simkit.run(example("retry_storm", replications=2))
    loss = result.scores.query("window == 'afterwards' and metric == 'loss'").set_index("agent")["mean"]
    assert loss["shedding"] < 0.01
    assert min(loss["unprotected"], loss["more_servers"]) > 0.9
    assert_all_accounted_for(result)


def test_adaptive_routing_beats_the_classic_rules_when_servers_slow_down():
    result = simkit.run(example("slow_servers", replications=3))
    rivals = [score(result, name, "time_in_system") for name in ("even_split", "shortest_queue")]
    assert score(result, "adaptive", "time_in_system") < 0.6 * min(rivals)


# Packet networks under control.


def triangle(rate, agents, direct=(), **keys):
    links = [{"between": list(ends), "capacity": 10, "buffer": 20} for ends in ("ab", "ac", "cb")]
    links[0] |= dict(direct)
    environment = {"type": "network", "links": links, "flows": {"a->b": {"rate": rate}}, **keys}
    return simkit.run({"dt": 0.5, "steps": 2000, "replications": 4, "environment": environment, "agents": agents})


def test_a_link_agrees_with_the_m_d_1_queue():
    assert_agrees(triangle(5, {"a": "constant"}), "a", "time_in_system", 0.15)


@pytest.mark.parametrize(("keys", "seconds_lost"), [({}, 300), ({"reroute_after": 30}, 30)])
def test_packets_go_round_a_failure_once_they_are_rerouted(keys, seconds_lost):
    result = triangle(8, {"a": "constant"}, {"down": [[400, 700]]}, **keys)
    assert score(result, "a", "loss") == pytest.approx(seconds_lost / 900, rel=0.15)
    assert_all_accounted_for(result)
    packets = triangle(8, {"a": "gravity"}, {"down": [[400, 700]]}, **keys).summary["packets"]
    assert packets["lost_to_failure"] == pytest.approx(8 * seconds_lost, rel=0.2)


def test_routing_uses_a_second_path_and_admission_keeps_a_link_quick():
    agents = {"shortest_path": "constant", "routing": "adaptive_routing", "admission": "admission"}
    result = triangle(15, agents, paths=2)
    assert score(result, "shortest_path", "throughput") == pytest.approx(10, rel=0.01)
    assert score(result, "routing", "loss") < 0.005
    assert score(result, "admission", "throughput") > 9.5
    assert score(result, "admission", "time_in_system") < 0.7 * score(result, "shortest_path", "time_in_system")
