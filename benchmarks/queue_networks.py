"""Queueing networks: speed beside Ciw, growth with size, and adaptive routing on a random family."""

import ciw
import numpy as np
from timing import fastest, row, spoken

import simkit

REPAIR_SHOP = {
    "triage": {
        "arrivals": {"rate": 6},
        "service": {"mean": 0.5},
        "servers": 5,
        "next": {"repair": 0.6, "billing": 0.3},
    },
    "repair": {"service": {"mean": 1}, "servers": 6, "next": {"triage": 0.2}},
    "billing": {"service": {"mean": 0.25}, "servers": 2},
}
RULES = ("fixed_split", "shortest_queue", "adaptive_routing")
DELAYS = {"On time": (0, 0), "1 to 3 service times late": (1, 3), "3 to 20 service times late": (3, 20)}


def scenario(stations, steps, replications, agents=("constant",), **keys):
    environment = {"type": "queue_network", "stations": stations}
    agents = {name: name for name in agents}
    return {"steps": steps, "replications": replications, "environment": environment, "agents": agents, **keys}


def visits_a_second(result):
    return sum(station["throughput"] for station in result.summary["stations"]["constant"].values())


def three_stations():
    """Whole runs, with their scores, for each visit to a station."""
    shop = scenario(REPAIR_SHOP, 4000, 40)

    def peer():
        ciw.seed(0)
        network = ciw.create_network(
            [ciw.dists.Exponential(6), None, None],
            service_distributions=[ciw.dists.Exponential(rate) for rate in (2, 1, 4)],
            number_of_servers=[5, 6, 2],
            routing=[[0.0, 0.6, 0.3], [0.2, 0.0, 0.0], [0.0, 0.0, 0.0]],
        )
        simulation = ciw.Simulation(network)
        simulation.simulate_until_max_time(4000)
        return [record.waiting_time for record in simulation.get_all_records()]

    result = simkit.run(shop)
    waits = peer()
    assert abs(result.runs["mean_wait"].mean() - np.mean(waits)) < 3 * result.runs["mean_wait"].std()
    simkit_time, ciw_time = fastest(lambda: simkit.run(shop, workers=1), peer, repeats=2)
    visits = 40 * 4000 * visits_a_second(result)
    yield row("Three-station network, per visit", "Ciw", simkit_time / visits, ciw_time / len(waits))


def random_network(count):
    """Each station has arrivals of its own, four servers at a load of 0.75, and two others that it feeds."""
    order = np.random.default_rng(0).permutation(count)
    stations = {}
    for place in range(count):
        ahead = {f"s{(place + 1) % count}": 0.4}
        ahead[f"s{order[place]}"] = ahead.get(f"s{order[place]}", 0.0) + 0.35
        stations[f"s{place}"] = {"arrivals": {"rate": 1.5}, "service": {"mean": 0.5}, "servers": 4, "next": ahead}
    return stations


def sizes():
    for count in (10, 100, 1000):
        network = scenario(random_network(count), 2000, 4)
        visits = 4 * 2000 * visits_a_second(simkit.run(network, workers=1))
        (seconds,) = fastest(lambda network=network: simkit.run(network, workers=1), repeats=1)
        yield f"{count:,}", spoken(seconds), spoken(seconds / visits)


def drifting_servers(random, delays):
    """2 to 8 stations of 1 to 4 servers, at a load of 0.6 to 1.05 of the capacity that they would have if all were at
    their slowest together. Each rate ramps, swings or jumps, by a factor of 1.3 to 3."""
    count = random.integers(2, 9)
    servers = random.integers(1, 5, count)
    rates = np.exp(random.uniform(-0.5, 0.5, count))
    slowest = rates / random.uniform(1.3, 3, count)
    duration = 3000
    stations = {}
    for k in range(count):
        begin, end = np.sort(random.uniform(0.1, 0.9, 2)) * duration
        swing = (rates[k] - slowest[k]) / 2
        slowing = {"start": rates[k], "end": slowest[k]}
        recovering = {"start": slowest[k], "end": rates[k]}
        jumping = {"start": rates[k], "jumps": {begin: slowest[k], end: rates[k]}}
        swinging = {
            "start": rates[k] - swing,
            "amplitude": swing * random.choice([-1, 1]),
            "period": random.uniform(200, 2000),
        }
        schedules = [slowing, recovering, jumping, swinging]
        service = {"rate": schedules[random.integers(4)], "distribution": "gamma", "cv": random.uniform(0.5, 1.5)}
        stations[f"s{k}"] = {"service": service, "servers": int(servers[k]), "buffer": 200}
    rate = random.uniform(0.6, 1.05) * servers @ slowest
    stations["door"] = {"arrivals": {"rate": rate}, "split": list(stations)}
    dt = 0.25
    sensor = {"delay": random.uniform(*delays), "loss": random.choice([0, 0.1])}
    return scenario(stations, round(duration / dt), 2, RULES, dt=dt, sensor=sensor, seed=int(random.integers(10**6)))


def routing(cases=60, seed=2):
    """The time in the system under `adaptive_routing`, with no keys set, over that under each rival."""
    for number, (label, delays) in enumerate(DELAYS.items()):
        random = np.random.default_rng([seed, number])
        times = []
        for _ in range(cases):
            agents = simkit.run(drifting_servers(random, delays), workers=1).summary["agents"]
            times.append([agents[name]["metrics"]["time_in_system"]["mean"] for name in RULES])
        times = np.array(times)
        ratios = times[:, 2:] / times[:, :2]
        cells = [f"{np.median(ratio):.2f} (worst {ratio.max():.2f})" for ratio in ratios.T]
        yield label, *cells, f"{(ratios < 1).all(axis=1).sum()} of {cases}"
