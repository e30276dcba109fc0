"""How long users wait: each agent, environment and tool, on small and large inputs, with a warm cache.

Each table is a part of its own in `run.py`. The times are the processor's, on one core.
"""

import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import control
import numpy as np
import pandas as pd
from scipy.signal import lfilter
from timing import spoken

import simkit
from simkit.core.config.documents import read_document
from simkit.core.config.registry import AGENTS
from simkit.core.examples import example_logs, examples

LARGE_STUDY = 0.4  # seconds, which a large study is given enough replications to take
MOST_REPLICATIONS = 200
STREAMED_TICKS = 3000
NOT_TIMED = "–"

LAG = {
    "type": "transfer_function",
    "numerator": [2.0],
    "denominator": [24.0, 11.0, 1.0],
    "measurement_sd": 0.05,
    "process_sd": 0.05,
}
OPEN_LOOP = {"steps": 4000, "environment": LAG}
CLOSED_LOOP = {"steps": 4000, "environment": {**LAG, "limits": {"low": -5, "high": 5}}, "setpoint": 1.0}
ON_THE_LAG = {  # these controllers, and every forecaster that needs no equations, share one plant
    "pid": {},
    "lqg": {},
    "pole_placement": {},
    "minimum_variance": {},
    "predictive": {},
    "adaptive_pid": {},
    "seasonal_naive": {"period": 24},
    "q_cover": {"q": 2},
    "mean_learner": {"q": 2},
    "exponomial": {"bases": [1, 1.2], "window": 20},
    "combination": {"agents": {"last": "persistence", "rls": "exponential_forgetting"}},
    "change_detector": {},
    "cusum": {},
}
NEED_EQUATIONS = ("ekf", "ukf")
STAND_INS = {"tomogravity": "gravity"}  # it is in no example, so it takes this agent's place
LEFT_OUT = ("oracle", "plan")  # the first is no agent, and the second is `fixed_servers` read from a file
EXPORTED = (
    "exponential_forgetting",
    "partial_forgetting",
    "directional_forgetting",
    "variable_forgetting",
    "kalman",
    "q_cover",
    "mean_learner",
    "auto",
    "pid",
    "lqg",
    "pole_placement",
    "predictive",
    "adaptive_pid",
    "change_detector",
)
C_DRIVER = """
#include <stdio.h>
#include <time.h>
#include "agent.h"
static Agent agent;
static double rows[TICKS][AGENT_VALUES], results[AGENT_RESULTS];
int main(void)
{
    if (fread(rows, sizeof rows, 1, stdin) != 1) return 1;
    agent_init(&agent);
    clock_t began = clock();
    for (int tick = 0; tick < TICKS; tick++) agent_step(&agent, rows[tick], results);
    printf("%g", (double)(clock() - began) / CLOCKS_PER_SEC / TICKS);
    return 0;
}
"""


def processor_time(job):
    began = time.process_time()
    job()
    return time.process_time() - began


def warm_time(job):
    """The better of two runs, since the first may load or compile code."""
    return min(processor_time(job), processor_time(job))


def type_of(agent):
    return agent if isinstance(agent, str) else agent["type"]


def with_one_agent(example, agent):
    scenario = read_document(examples()[example]).content
    kept = {key: value for key, value in scenario.items() if key not in ("baseline", "requirements")}
    return {**kept, "agents": {"agent": agent}}


def study_of(kind):
    """Return the name of a plant or an example, and a scenario on it with one agent of this type."""
    role = AGENTS.find(kind).role
    if kind in ON_THE_LAG or (role == "forecaster" and kind not in NEED_EQUATIONS):
        base = CLOSED_LOOP if role == "controller" else OPEN_LOOP
        return "the lag", {**base, "agents": {"agent": {"type": kind, **ON_THE_LAG.get(kind, {})}}}
    for example, path in examples().items():
        for agent in read_document(path).content["agents"].values():
            if type_of(agent) == STAND_INS.get(kind, kind):
                return f"`{example}`", with_one_agent(example, kind if kind in STAND_INS else agent)
    raise LookupError(f"No example has an agent of the type {kind}.")


def study_times(scenario):
    """Return the result of a study of two replications, its time, and a large study's time for each tick."""
    run = partial(simkit.run, scenario, workers=1)
    result = run(replications=2)
    small = processor_time(partial(run, replications=2))
    replications = int(np.clip(4 * LARGE_STUDY / small, 4, MOST_REPLICATIONS))
    large = processor_time(partial(run, replications=replications))
    return result, small, large / replications / result.summary["steps"]


def streamed_columns(result):
    """Return what a device would be given at each tick of a new run, in the order of the exported C."""
    trace = result.trace(replication=1)[:STREAMED_TICKS]
    if "y_setpoint" in trace:
        return trace[["y_measured", "y_setpoint"]].to_numpy()
    return trace[["y", "u"]].to_numpy()


def streaming_time(kind, result):
    """The trained agent takes a recorded run tick by tick. A forecaster also forecasts at each."""
    agent = result.winner
    role = AGENTS.find(kind).role
    rows = streamed_columns(result).tolist()

    def stream():
        for output, other in rows:
            if role == "controller":
                agent.act({"y": output}, other)
                continue
            agent.observe({"y": output, "u": other})
            if role == "forecaster":
                agent.forecast()

    return warm_time(stream) / len(rows)


def agents():
    for kind in AGENTS.built_in:
        if kind in LEFT_OUT:
            continue
        where, scenario = study_of(kind)
        result, small, each_tick = study_times(scenario)
        streaming = spoken(streaming_time(kind, result)) if where == "the lag" else NOT_TIMED
        yield f"`{kind}`", where, spoken(small), spoken(each_tick), streaming


def exported_c():
    for kind in EXPORTED:
        result = simkit.run(study_of(kind)[1], workers=1, replications=2)
        rows = np.ascontiguousarray(streamed_columns(result))
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "firmware"
            began = time.perf_counter()
            summary = simkit.export(result, folder).summary
            exporting = time.perf_counter() - began
            (folder / "driver.c").write_text(C_DRIVER)
            build = ["cc", "-O2", f"-DTICKS={len(rows)}", "driver.c", "agent.c", "-lm", "-o", "driver"]
            subprocess.run(build, cwd=folder, check=True)
            timed = subprocess.run([folder / "driver"], input=rows.tobytes(), capture_output=True, check=True)
        yield f"`{kind}`", spoken(exporting), spoken(float(timed.stdout)), f"{summary['ram_bytes'] / 1000:,.1f} kB"


def plant_log(rows):
    """A lag with a dead time, whose valve moves in steps, at ten seconds a row."""
    random = np.random.default_rng(7)
    valve = random.normal(size=rows // 40 + 1).repeat(40)[:rows]
    level = lfilter([0, 0, 0, 0.15], [1, -0.9], valve) + random.normal(0, 0.05, rows)
    stamps = pd.date_range("2026-03-02", periods=rows, freq="10s")
    return pd.DataFrame({"time": stamps, "valve": 50 + 5 * valve, "level": 20 + level}).round({"valve": 2, "level": 3})


def environments():
    """Each with the cheapest agent that can run on it."""
    cheapest = {
        "drifting_offset": "persistence",
        "mimo_plant": "persistence",
        "heat_exchanger": "constant",
        "wood_berry": "constant",
        "jacketed_reactor": "constant",
        "ramp_metering": "constant",
        "bursty_traffic": "persistence",
        "slow_servers": "fixed_split",
        "network_tomography": "gravity",
    }
    for example, agent in cheapest.items():
        scenario = with_one_agent(example, agent)
        _, small, each_tick = study_times(scenario)
        yield f"`{scenario['environment']['type']}`", f"`{example}`", spoken(small), spoken(each_tick)

    def replay(path):
        environment = {"type": "log", "file": path, "target": "level", "inputs": "valve", "time": "time"}
        return partial(simkit.run, {"environment": environment, "agents": {"agent": "persistence"}})

    with tempfile.TemporaryDirectory() as scratch:
        small = Path(scratch) / "small.csv"
        large = Path(scratch) / "large.csv"
        plant_log(2000).to_csv(small, index=False)
        plant_log(300_000).to_csv(large, index=False)
        each_row = processor_time(replay(large)) / 300_000
        yield "`log`", "a dated CSV file", spoken(warm_time(replay(small))), spoken(each_row)


def calls_log(days):
    stamps = pd.date_range("2026-03-02", periods=48 * days, freq="30min")
    daily_cycle = 50 * np.sin(2 * np.pi * np.arange(stamps.size) / 48)
    weekday_extra = np.where(stamps.dayofweek < 5, 15, 0)
    rate = 60 + daily_cycle + weekday_extra
    return pd.DataFrame({"time": stamps, "calls": np.random.default_rng(7).poisson(rate)})


def star_network(nodes, rows):
    """Return the routing table and the link loads."""
    random = np.random.default_rng(7)
    flows = [f"n{origin}->n{destination}" for origin in range(nodes) for destination in range(nodes)]
    links = [f"link{number}" for number in range(2 * nodes)]
    routing = np.vstack([np.kron(np.eye(nodes), np.ones(nodes)), np.kron(np.ones(nodes), np.eye(nodes))])
    traffic = random.poisson(random.uniform(20, 200, nodes**2), (rows, nodes**2))
    return pd.DataFrame(routing, links, flows), pd.DataFrame(traffic @ routing.T, columns=links)


def random_system(states):
    random = np.random.default_rng(7)
    dynamics = random.normal(size=(states, states)) / np.sqrt(states) - 1.5 * np.eye(states)
    return control.ss(dynamics, random.normal(size=(states, 2)), random.normal(size=(2, states)), 0)


def many_loops(copies):
    """The example's five loops, so many times over."""
    log = pd.read_csv(example_logs()["plant"], index_col="time")
    return pd.concat([log.add_prefix(f"U{copy}") for copy in range(copies)], axis=1).reset_index()


def on_plant_log(tool, rows):
    return partial(tool, plant_log(rows), "level", "valve", time="time")


def sweep_of(points):
    grid = {"steps": [1000 + 100 * point for point in range(points)]}
    return partial(simkit.sweep, "example:drifting_offset", grid, workers=1, replications=10)


def audit_of(loops):
    return partial(simkit.audit, many_loops(loops // 5), workers=1)


def forecast_of(days):
    return partial(simkit.forecast, calls_log(days), "calls", time="time", horizon=48)


def staffing_of(days):
    return partial(simkit.staff, calls_log(days), "calls", "time", "3min")


def flows_of(nodes):
    return partial(simkit.flows, *star_network(nodes, 200))


def reduction_of(states):
    return partial(simkit.reduce, random_system(states), 3)


def tuning_of(trials):
    return partial(simkit.tune, "example:drifting_offset", workers=1, budget=trials, replications=10)


TOOLS = {  # how each job is made, the unit of its size, and the two sizes
    "compare": (partial(on_plant_log, simkit.compare), "rows", 2000, 100_000),
    "identify": (partial(on_plant_log, simkit.identify), "rows", 2000, 100_000),
    "changes": (partial(on_plant_log, simkit.changes), "rows", 2000, 100_000),
    "audit": (audit_of, "loops", 5, 25),
    "forecast": (forecast_of, "days", 28, 730),
    "staff": (staffing_of, "days", 28, 365),
    "flows": (flows_of, "nodes", 3, 12),
    "reduce": (reduction_of, "states", 20, 300),
    "sweep": (sweep_of, "points", 2, 20),
    "tune": (tuning_of, "trials", 3, 30),
}


def tools():
    """Called from Python, without a report."""
    for name, (job_of, unit, small, large) in TOOLS.items():
        small_time = warm_time(job_of(small))
        large_time = processor_time(job_of(large))
        yield f"`{name}`", f"{small:,} {unit}", spoken(small_time), f"{large:,} {unit}", spoken(large_time)
