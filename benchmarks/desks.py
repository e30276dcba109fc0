"""Plans and `erlang_c` on a random family of desks. Plans are judged by a simulation that shares no code with
simkit."""

import heapq

import numba
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import simkit


@numba.njit
def _waits(arrivals, services, servers, step):
    """First come, first served. A server whose shift ends finishes the customer in hand."""
    ends = [0.0]  # of the services in progress, as a heap
    now = 0.0
    waits = np.empty(arrivals.size)
    for k in range(arrivals.size):
        now = max(now, arrivals[k])
        while True:
            while ends and ends[0] <= now:
                heapq.heappop(ends)
            interval = int(now / step)
            if len(ends) < servers[min(interval, servers.size - 1)]:
                break
            now = min(ends[0], (interval + 1.0) * step)
        heapq.heappush(ends, now + services[k])
        waits[k] = now - arrivals[k]
    return waits


def answered(counts, servers, step, service, within, random):
    """How many of each interval's calls are answered in time."""
    intervals = np.repeat(np.arange(counts.size), counts)
    arrivals = np.sort(intervals + random.random(intervals.size)) * step
    services = random.exponential(service, intervals.size)
    waits = _waits(arrivals, services, np.asarray(servers, float), float(step))
    return np.bincount(intervals, waits <= within, counts.size)


def desk(random):
    """The peak load, the service time and the longest good wait."""
    service = 60 * 240 ** random.random()
    load = 400 ** random.random()
    within = service * random.uniform(0.03, 0.2)
    return load, service, within


def levels(rates, service, within, random, doubt=0.0):
    """The service level by half hour, when the plan that six weeks of such days give is run day after day.

    `doubt` is the standard deviation of the logarithm of a factor on each day's rates.
    """

    def counts(days):
        factors = random.lognormal(-(doubt**2) / 2, doubt, days)
        return random.poisson(np.outer(factors, rates)).ravel()

    times = pd.date_range("2026-01-05", periods=42 * 48, freq="30min")
    log = pd.DataFrame({"time": times, "calls": counts(42)})
    plan = simkit.staff(log, "calls", "time", service, within, 0.8)
    days = int(np.clip(2e6 / rates.sum(), 60, 3000))
    arrived = counts(days)
    in_time = answered(arrived, np.tile(plan.servers, days), 1800, service, within, random)

    def total_after_warm_up(by_interval):
        return by_interval.reshape(days, -1)[2:].sum(axis=0)

    return total_after_warm_up(in_time) / total_after_warm_up(arrived)


def plan_trial(seed):
    """Odd seeds have office hours, and even ones a smooth peak at noon."""
    random = np.random.default_rng(seed)
    load, service, within = desk(random)
    hours = np.arange(48) / 2
    quiet = random.uniform(0.1, 0.5)
    office_hours = np.where((hours >= 8) & (hours < 18), 1.0, 0.0)
    shape = office_hours if seed % 2 else np.sin(np.pi * hours / 24) ** 2
    rates = load * 1800 / service * (quiet + (1 - quiet) * shape)
    return levels(rates, service, within, random, doubt=random.uniform(0, 0.06))


def policy_trial(seed):
    random = np.random.default_rng(seed)
    load, service, within = desk(random)
    sensible_ticks = [length for length in (10, 60, 300, 1800) if service / 300 < length < 10 * service]
    dt = float(random.choice(sensible_ticks))
    steps = int(max(3 * 86_400, 150 * service, 5000 * service / load) / dt)
    arrivals = {"rate": (load + 0.5) / service, "cycle": {"amplitude": random.uniform(0, 0.6)}}
    queue = {
        "type": "queue",
        "arrivals": arrivals,
        "service": {"mean": service},
        "target": {"within": within, "share": 0.8},
    }
    scenario = {
        "environment": queue,
        "dt": dt,
        "steps": steps,
        "seed": seed,
        "replications": 1,
        "agents": {"c": "erlang_c"},
    }
    return simkit.run(scenario, workers=1).score("c", "service_level").mean


def table(seeds=range(3000, 3060)):
    planned = np.array(Parallel(2)(delayed(plan_trial)(seed) for seed in seeds))
    spread = f"the median is {np.median(planned):.0%}, and the worst {planned.min():.0%}"
    yield "Intervals of plans at 75% or more", f"{np.mean(planned >= 0.75):.1%}; {spread}"

    controlled = np.array(Parallel(2)(delayed(policy_trial)(seed) for seed in seeds))
    near_target = np.sum(abs(controlled - 0.82) <= 0.04)
    spread = f"all are from {controlled.min():.0%} to {controlled.max():.0%}"
    yield "Desks where `erlang_c` has 78% to 86%", f"{near_target} of {controlled.size}; {spread}"
