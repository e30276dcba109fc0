"""Untuned structures against a single loop, on random plants."""

import functools

import numpy as np
from timing import fastest

import simkit

CASCADE = {
    "type": "loops",
    "loops": {"outer": {"measures": "y", "moves": "inner"}, "inner": {"measures": "flow", "moves": "u"}},
}


def path(gain, lags, dead_time=0):
    denominator = functools.reduce(np.polymul, ([lag, 1] for lag in lags))
    return {"numerator": [gain], "denominator": list(map(float, denominator)), "dead_time": dead_time}


def errors(plant, agents, steps, setpoint):
    """Each agent's mean absolute error, and its RMS error."""
    scenario = {"steps": steps, "replications": 1, "environment": plant, "setpoint": {"y": setpoint}, "agents": agents}
    runs = simkit.run(scenario).runs.set_index("agent")
    scores = runs.loc[list(agents), ["tracking_mae", "tracking_mse"]].fillna(np.inf)
    return scores.to_numpy() ** [1, 0.5]


def drawn(seed):
    """A gain, a lag and a dead time."""
    random = np.random.default_rng(seed)
    lag = float(np.exp(random.uniform(np.log(20), np.log(150))))
    return random, float(random.choice([-1, 1]) * 10 ** random.uniform(-1, 1)), lag, lag * random.uniform(0.15, 0.6)


def cascade_plant(seed):
    """The inner path is 8 to 20 times as fast. A load enters at the valve, and no agent reads it."""
    random, gain, lag, dead_time = drawn(seed)
    inner_lag = lag / random.uniform(8, 20)
    valve_gain = 10 ** random.uniform(-0.5, 0.5)
    hold = round(12 * (lag + dead_time))
    outer = path(gain * valve_gain, [lag, inner_lag], dead_time + inner_lag / 5)
    inner = path(valve_gain, [inner_lag], inner_lag / 5)
    plant = {
        "type": "transfer_matrix",
        "paths": {"y": {"u": outer, "d": outer}, "flow": {"u": inner, "d": inner}},
        "disturbances": {"d": {"jumps": {10: 1, hold: 0}}},
        "limits": {"low": -5, "high": 5},
        "measurement_sd": [0.002 * abs(gain) * valve_gain, 0.005 * valve_gain],
    }
    return plant, 2 * hold


def cascade(seed):
    plant, steps = cascade_plant(seed)
    return np.divide(*errors(plant, {"cascade": CASCADE, "single": "pid"}, steps, 0))


def feedforward(seed):
    """The disturbance takes at least as long as the input to begin to act."""
    random, gain, lag, dead_time = drawn(seed)
    disturbance_gain = gain * random.choice([-1, 1]) * random.uniform(0.3, 1)
    disturbance_lag = lag * 3 ** random.uniform(-1, 1)
    disturbance = path(disturbance_gain, [disturbance_lag], dead_time * random.uniform(1, 2))
    hold = round(12 * (lag + dead_time))
    plant = {
        "type": "transfer_matrix",
        "paths": {"y": {"u": path(gain, [lag], dead_time), "d": disturbance}},
        "disturbances": {"d": {"jumps": {10: 1, hold: 0}}},
        "limits": {"low": -5, "high": 5},
        "measurement_sd": 0.002 * abs(gain),
    }
    agents = {"ahead": {"type": "pid", "feedforward": "d"}, "single": "pid"}
    with_feedforward, single = errors(plant, agents, 2 * hold, 0)
    return np.divide(with_feedforward, single)


def fixed_pids(plant):
    """A PID that is tuned at each of six steady states."""
    agents = {}
    for state in np.log(np.arange(1, 7)).tolist():
        resting_plant = plant | {"states": {"x": state}, "initial_input": state}
        tuning = simkit.make_agent("pid", plant=resting_plant).described()["tuning"]
        settings = {key: tuning[key] for key in ("gain", "integral_time", "derivative_time")}
        agents[f"{state}"] = {"type": "pid", **settings}
    return agents


def schedule(seed):
    """The gain rises sixfold over the set points, and a load comes at each. The rival is the best of the fixed PIDs."""
    _, gain, lag, dead_time = drawn(seed)
    hold = round(8 * (lag + dead_time))
    levels = [1.5, 2, 3, 4, 5, 6, 5, 4, 3, 2, 1.5, 1]
    loads = {}
    setpoints = {}
    for i, level in enumerate(levels):
        setpoints[2 * hold * i + 5] = gain * level
        loads[hold * (2 * i + 1)] = 0.0 if i % 2 else 0.5 / np.sqrt(level * levels[i + 1])
    plant = {
        "type": "equations",
        "states": {"x": 0},
        "inputs": "u",
        "derivatives": {"x": f"(u + load - x) / {lag}"},
        "outputs": {"y": f"{gain} * exp(x)"},
        "dead_time": dead_time,
        "limits": {"low": -2, "high": 4},
        "parameters": {"load": {"jumps": loads}},
        "measurement_sd": 0.003 * abs(gain),
    }
    agents = {"scheduled": {"type": "pid", "schedule": "y"}, **fixed_pids(plant)}
    scheduled, *fixed = errors(plant, agents, 2 * hold * len(levels), {"start": gain, "jumps": setpoints})
    return scheduled / np.min(fixed, axis=0)


def cost_of_a_cascade():
    """The time of a tick, over that of one PID."""
    plant, _ = cascade_plant(0)
    outer_path_alone = plant | {"paths": {"y": plant["paths"]["y"]}, "measurement_sd": 0.001}
    common = {"steps": 500_000, "replications": 4, "setpoint": {"y": 0}}
    with_cascade = common | {"environment": plant, "agents": {"c": CASCADE}}
    with_pid = common | {"environment": outer_path_alone, "agents": {"c": "pid"}}
    jobs = [functools.partial(simkit.run, scenario, workers=1) for scenario in (with_cascade, with_pid)]
    cascade_time, pid_time = fastest(*jobs)
    return cascade_time / pid_time


def table(plants=45):
    for trial, count in ((cascade, plants), (feedforward, plants), (schedule, plants // 3)):
        absolute, rms = np.transpose([trial(seed) for seed in range(100, 100 + count)])
        figures = np.median(absolute), absolute.max(), np.median(rms), rms.max()
        yield trial.__name__, f"{count}", *(f"{figure:.2f}" for figure in figures)
    print(f"A tick of a cascade costs {cost_of_a_cascade():.2f} times that of one PID.")
