"""A seeded family of logs as plants really keep them, simulated in plain Python, and `identify` on it."""

import functools
import math
from typing import NamedTuple

import family
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import signal

import simkit

SITUATIONS = ("manual steps", "set-point steps", "cascade", "still set point", "manual steps, then automatic")
KEEPING = ("every row", "every row", "rounded", "interpolated", "held", "on a change", "slowly")
LONGEST_TIME_SCALE = 60  # in ticks, so that a log stays short
INPUT_STEP = 10  # the size of the largest step from rest
CURVED_RANGE = 12  # a valve's characteristic is exponential this far from rest, and straight beyond


class Case(NamedTuple):
    log: pd.DataFrame
    plant: family.Drawn
    slopes: tuple  # of the valve's curve: least, at the mean input, and greatest
    band: float
    situation: str
    keeping: str
    named: bool  # whether the set point's column is given


def sampled(plant):
    """The numerator and the denominator in 1/z, with the dead time in whole ticks."""
    numerator, denominator, _ = signal.cont2discrete((plant.numerator, plant.denominator), 1.0)
    return np.append(np.zeros(round(plant.dead_time)), numerator[0]), denominator


def simulate(plant, setpoint, manual, load, noise, pi, band=0.0, slip=0.0, flow=lambda x: x, limits=(-np.inf, np.inf)):
    """Return the log of a loop under a PI in velocity form, with the columns y, u and r.

    `manual` holds the input where it is not NaN. The valve follows He's stiction model: once it breaks free, it stops
    `band` (1 - `slip`) / 2 short of its command. `flow` is its characteristic.
    """
    numerator, denominator = (polynomial.tolist() for polynomial in sampled(plant._replace(dead_time=0)))
    static_friction = band * (1 + slip) / 2
    moving_friction = band * (1 - slip) / 2
    state = [0.0] * len(denominator)  # of the transposed direct form II
    delay_line = [0.0] * round(plant.dead_time)
    u = stem = last_error = 0.0
    rows = []
    for r, by_hand, disturbance, sensor_error in zip(setpoint.tolist(), manual.tolist(), load.tolist(), noise.tolist()):
        true_output = state[0]
        y = true_output + sensor_error
        error = r - y
        u += pi["gain"] * (error - last_error + error / pi["integral_time"])
        u = min(max(u, limits[0]), limits[1]) if math.isnan(by_hand) else by_hand
        last_error = error
        if abs(u - stem) > static_friction:
            stem = u - math.copysign(moving_friction, u - stem)
        delay_line.append(flow(stem) + disturbance)
        delayed_flow = delay_line.pop(0)
        for i in range(1, len(denominator)):
            state[i - 1] = state[i] + numerator[i] * delayed_flow - denominator[i] * true_output
        rows.append((y, u, r))
    return pd.DataFrame(rows, columns=["y", "u", "r"])


def with_deadband(values, deadband):
    """Hold each value until another differs from it by more than the deadband."""
    held = []
    last = np.inf
    for value in values:
        if abs(value - last) > deadband:
            last = value
        held.append(last)
    return held


def kept(log, keeping, every, resolution):
    """Return the log as a historian would export it, with times in the column t."""
    log = log.assign(t=np.arange(len(log), dtype=float))
    if keeping in ("interpolated", "held"):
        sparse = log.y.where(log.index % every == 0)
        return log.assign(y=sparse.interpolate() if keeping == "interpolated" else sparse.ffill())
    if keeping == "on a change":
        log = log.assign(y=with_deadband(log.y, resolution))
        has_changed = log[["y", "u", "r"]].diff().ne(0).any(axis=1)
        return log[has_changed]
    if keeping == "rounded":
        return log.assign(y=(log.y / resolution).round() * resolution, u=log.u.round(2))
    return log[::every] if keeping == "slowly" else log


def draw_steps(random, time_scale):
    """Return a signal that starts at rest, and then steps to either side in turn."""
    count = random.integers(5, 12)
    holds = np.rint(time_scale * random.uniform(3, 7, count)).astype(int)
    sizes = random.uniform(0.4, 1, count - 1)
    signs = (-1) ** np.arange(count - 1)
    return np.repeat(INPUT_STEP * np.append(0, sizes * signs), holds)


def draw_setpoint(random, situation, steps, time_scale):
    """Return the set point, in units of the response to a full step of the input."""
    wander = signal.lfilter([1], [1, -math.exp(-1 / time_scale)], random.normal(size=steps.size))
    if situation == "set-point steps":
        return steps / INPUT_STEP
    if situation == "cascade":
        return 0.4 * wander / wander.std()
    return np.zeros(steps.size)


def manual_input(situation, steps):
    """Return the steps while the loop is in manual, and NaN while it is in automatic."""
    manual_share = {"manual steps": 1, "manual steps, then automatic": 0.6}.get(situation, 0)
    is_manual = np.arange(steps.size) < manual_share * steps.size
    return np.where(is_manual, steps, np.nan)


def one_time_in_four(random, value):
    return value if random.random() < 0.25 else 0.0


def curved_flow(curvature, opening):
    within = min(max(opening, -CURVED_RANGE), CURVED_RANGE)
    return math.expm1(curvature * within) / curvature + math.exp(curvature * within) * (opening - within)


def valve_slopes(curvature, inputs):
    """Return the slope of the valve's characteristic: the least, that at the mean input, and the greatest."""
    openings = np.clip([inputs.min(), inputs.mean(), inputs.max()], -CURVED_RANGE, CURVED_RANGE)
    slopes = np.exp(curvature * openings)
    return slopes.min(), slopes[1], slopes.max()


def draw(seed):
    """Return a random plant with its log. The draws' order fixes the family."""
    random = np.random.default_rng([21, seed])
    plant = family.draw(seed)
    plant = plant.rescaled(min(1.0, LONGEST_TIME_SCALE / plant.scale))
    output_step = INPUT_STEP * abs(plant.gain)
    situation = SITUATIONS[random.integers(len(SITUATIONS))]
    keeping = KEEPING[random.integers(len(KEEPING))]

    steps = draw_steps(random, plant.scale)
    rows = steps.size
    setpoint = draw_setpoint(random, situation, steps, plant.scale) * output_step
    load = np.cumsum(random.normal(size=rows)) * INPUT_STEP * random.uniform(0.03, 0.4) / math.sqrt(rows)
    noise_sd = output_step * math.exp(random.uniform(math.log(0.005), math.log(0.08)))
    band = one_time_in_four(random, random.uniform(1, 4))
    curvature = one_time_in_four(random, random.uniform(-0.06, 0.06)) + 1e-9  # never 0, since it is a divisor
    pi = family.expert(plant)
    pi["gain"] *= random.uniform(0.3, 0.8) / (1 + INPUT_STEP * abs(curvature))
    deviations = simulate(
        plant,
        setpoint,
        manual=manual_input(situation, steps),
        load=load,
        noise=noise_sd * random.normal(size=rows),
        pi=pi,
        band=band,
        slip=random.random(),
        flow=functools.partial(curved_flow, curvature),
        limits=(-50, 50),
    )

    operating_point = np.array([5 * output_step, 50, 5 * output_step])
    every = max(round(plant.scale * random.uniform(0.1, 1)), 2)
    resolution = noise_sd * random.uniform(1, 4)
    log = kept(deviations + operating_point, keeping, every, resolution)
    named = situation != "manual steps" and random.random() < 0.75
    return Case(log, plant, valve_slopes(curvature, deviations.u), band, situation, keeping, named)


def peak(plant, slopes, pid, dt):
    """Return the worst peak sensitivity of a PID over the valve's slopes, or infinity if a loop is unstable.

    The PID runs on the true plant at the log's own sampling period, `dt`.
    """
    frequency = np.geomspace(1e-6, np.pi / dt, 1500)
    z = np.exp(1j * frequency * dt)
    derivative_ticks = pid["derivative_time"] / dt
    filtered_difference = (1 - 1 / z) / (1 + derivative_ticks / 10 * (1 - 1 / z))
    controller = pid["gain"] * (1 + dt / pid["integral_time"] / (z - 1) + derivative_ticks * filtered_difference)
    held_plant = plant.response(frequency) * np.exp(-0.5j * frequency * (dt - 1))
    return_difference = 1 + np.outer(slopes, held_plant * controller)
    return float(family.peak_sensitivity(return_difference).max())


def trial(seed):
    case = draw(seed)
    summary = simkit.identify(case.log, "y", "u", "r" if case.named else None, time="t").summary
    path = summary["paths"]["y"]["u"]
    found = {"seed": seed, "situation": case.situation, "keeping": case.keeping, "determined": path["determined"]}
    if path["determined"]:
        _, mean_slope, _ = case.slopes
        true_gain = case.plant.reported_gain() * mean_slope
        is_right_kind = path["integrating"] == case.plant.is_integrating
        found["covered"] = is_right_kind and path["gain"]["low"] <= true_gain <= path["gain"]["high"]
    if "tuning" in summary:
        found["peak"] = max(peak(case.plant, case.slopes, pid, summary["dt"]) for pid in summary["tuning"].values())
    return found


def trials(seeds):
    return pd.DataFrame(Parallel(2)(delayed(trial)(seed) for seed in seeds))


def table(seeds=range(5000, 5600)):
    found = trials(seeds)
    for name, group in [*found.groupby("situation"), ("**all**", found)]:
        peaks = group.peak.dropna()
        covered = group.covered.dropna().astype(float)
        shares = [f"{share:.1%}" if peaks.size else "–" for share in (np.mean(peaks < 2), covered.mean())]
        yield name, f"{len(group)}", f"{group.peak.isna().mean():.0%}", f"{np.isinf(peaks).sum()}", *shares
