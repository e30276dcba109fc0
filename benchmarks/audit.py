"""The audit, on simulated loops with every finding, on real ones, and at the size of a plant."""

import collections
import contextlib
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import plant_exports
import psutil
import pyarrow as pa
from pyarrow import csv
from scipy.signal import lfilter

import simkit

FINDINGS = ("good", "stiction", "oscillating", "sluggish", "saturated", "manual", "sensor")
CASES = (
    "good",
    "good",
    "good",
    "stiction",
    "stiction",
    "tight",
    "upstream",
    "sluggish",
    "sluggish",
    "saturated",
    "manual",
    "sensor",
)
FLOW, SLOW_LAG, LEVEL = range(3)
FROZEN, COMPRESSED = range(2)  # the faults of a sensor
REST = 50.0  # of every signal, in percent


class Design(NamedTuple):
    """A first-order process with dead time, or an integrator, and its PI. Times are in rows."""

    is_level: bool
    gain: float
    pole: float
    input_weight: float  # the output's change in one row, for a unit of flow
    delay: int
    response_time: float  # of the closed loop
    controller_gain: float
    integral_time: float

    def loop_gain_at_phase_crossover(self):
        """Return the inverse of the gain margin. With no crossover, it is that at the Nyquist frequency."""
        z = np.exp(1j * np.geomspace(1e-3, np.pi, 3000))
        process = self.input_weight / (z - self.pole) * z**-self.delay
        loop = process * self.controller_gain * (1 + 1 / self.integral_time / (1 - 1 / z))
        is_past_crossover = (loop.imag > 0) & (loop.real < 0)
        is_past_crossover[-1] = True
        return abs(loop[np.argmax(is_past_crossover)])


class Faults(NamedTuple):
    band: float  # of the valve's stiction
    slip: float  # as a share of the band
    onset: float  # the row after which the loop is in manual, or its sensor is frozen
    manual: bool
    sensor: int | None


def draw_design(random):
    """Return a flow, a slower lag or a level, tuned by Skogestad's rule."""
    kind = random.integers(3)
    gain = random.choice([-1, 1]) * 10 ** random.uniform(-0.4, 0.5)
    lags = {FLOW: random.uniform(0.3, 3), SLOW_LAG: random.uniform(6, 40), LEVEL: random.uniform(15, 60)}
    lag = lags[kind]
    delays = {FLOW: random.integers(0, 3), SLOW_LAG: random.uniform(0.05, 0.4) * lag, LEVEL: random.integers(1, 5)}
    delay = int(delays[kind])
    response_time = (delay + 1) * random.uniform(2, 4)
    is_level = kind == LEVEL
    return Design(
        is_level=is_level,
        gain=gain,
        pole=1 if is_level else math.exp(-1 / lag),
        input_weight=gain / lag if is_level else -gain * math.expm1(-1 / lag),
        delay=delay,
        response_time=response_time,
        controller_gain=lag / (gain * response_time),
        integral_time=4 * response_time if is_level else min(lag, 4 * response_time),
    )


def mistuned(random, design, case):
    """Return the design with the PI of a tight or a sluggish loop. Other cases keep theirs."""
    if case == "tight":
        factor = random.uniform(0.9, 0.97) / design.loop_gain_at_phase_crossover()
        return design._replace(controller_gain=design.controller_gain * factor)
    if case == "sluggish":
        factor = random.uniform(8, 20)
        if design.is_level:  # with less gain it would cycle, so it has less integral action too
            design = design._replace(integral_time=design.integral_time * factor)
        return design._replace(controller_gain=design.controller_gain / factor)
    return design


def draw_load(random, design, case, rows):
    """Return a drifting load, which has steps in half of the loops. Every case makes the same draws."""
    ticks = np.arange(rows)
    load = lfilter([random.uniform(0.02, 0.08)], [1, -0.998], random.normal(size=rows))
    is_step = random.random(rows) < 1 / 800
    steps = np.where(is_step, random.normal(size=rows), 0.0)
    if random.integers(2):
        load += steps.cumsum()
    cycle_amplitude = random.uniform(1.5, 3)
    cycle_period = design.response_time * random.uniform(4, 12)
    overload_onset = rows * random.uniform(0.2, 0.6)
    if case == "upstream":
        load += cycle_amplitude * np.sin(2 * np.pi * ticks / cycle_period)
    if case == "saturated":
        load[ticks > overload_onset] += 70 * (0.74 if design.is_level else 1)
    return load


def draw_setpoint(random, step_size, rows):
    """Return a set point that steps now and then in half of the loops, and is constant in the others."""
    is_step = random.random(rows) < 1 / 600
    directions = np.where(is_step, random.choice([-1, 1], rows), 0)
    if random.integers(2):
        return REST + step_size * directions.cumsum()
    return np.full(rows, REST)


def draw_faults(random, case, rows):
    band = random.uniform(1, 5)
    return Faults(
        band=band if case == "stiction" else 0.0,
        slip=random.choice([0.3, 0.6, 1.0]),
        onset=rows * random.uniform(0.1, 0.4),
        manual=case == "manual",
        sensor=random.integers(2) if case == "sensor" else None,
    )


def clipped(value, low, high):
    return min(max(value, low), high)


def run_loop(design, faults, setpoint, load, noise):
    """Return the columns PV, SP, OP and MODE. The valve is a backlash, followed by a stem that sticks and slips."""
    half_backlash = faults.band * (1 - faults.slip) / 2
    deviation = 0.0
    reading = output = integral = linkage = stem = REST
    delay_line = collections.deque([REST] * design.delay)
    log = []
    for k in range(len(setpoint)):
        is_frozen = faults.sensor == FROZEN and k > faults.onset
        is_manual = faults.manual and k > faults.onset
        if not is_frozen:
            reading = REST + deviation + noise[k]
        proportional = design.controller_gain * (setpoint[k] - reading)
        integral = clipped(integral + proportional / design.integral_time, 0, 100)
        if not is_manual:
            output = clipped(integral + proportional, 0, 100)
        linkage = clipped(linkage, output - half_backlash, output + half_backlash)
        if abs(linkage - stem) > faults.band * faults.slip:
            stem = linkage
        delay_line.append(stem)
        deviation = design.pole * deviation + design.input_weight * (delay_line.popleft() - REST + load[k])
        log.append((reading, setpoint[k], output, "MAN" if is_manual else "AUTO"))
    return pd.DataFrame(log, columns=["PV", "SP", "OP", "MODE"])


def simulated(seed, case, rows=3000):
    """Return the log of a random loop, in one of the `CASES`. The draws' order fixes the family."""
    random = np.random.default_rng(seed)
    design = mistuned(random, draw_design(random), case)
    step_size = random.uniform(1.5, 4) * abs(design.gain)
    noise_scale = 0.02 * abs(design.gain) * 10 ** random.uniform(-0.3, 0.7)
    noise = noise_scale * random.standard_t(random.choice([5, 50]), rows)
    load = draw_load(random, design, case, rows)
    setpoint = draw_setpoint(random, step_size, rows)
    faults = draw_faults(random, case, rows)
    frame = run_loop(design, faults, setpoint, load, noise)
    if faults.sensor == COMPRESSED:  # a historian keeps one point in about twelve
        kept = np.flatnonzero(random.random(rows) < 1 / 12)
        frame["PV"] = np.interp(np.arange(rows), kept, frame["PV"][kept])
    return frame.round(4)


def export(cases, rows=3000, first=0):
    """Return one table with times and a loop for each case. The loops' seeds and tags count from `first`."""
    loops = [simulated(seed, case, rows).add_prefix(f"L{seed}.") for seed, case in enumerate(cases, first)]
    times = pd.DataFrame({"time": pd.date_range("2026-03-02", periods=rows, freq="10s")})
    return pd.concat([times, *loops], axis=1)


def trial(seed):
    """Return the truth, and the loop's entry. A level with a low gain and a long integral time is an averaging one."""
    case = CASES[seed % len(CASES)]
    entry = simkit.audit(export([case], first=seed), workers=1, retune=0).summary["loops"][0]
    is_level = draw_design(np.random.default_rng(seed)).is_level
    return "averaging" if case == "sluggish" and is_level else case, entry


def table(seeds=range(10_000, 10_600)):
    found = [trial(seed) for seed in seeds]
    for case in dict.fromkeys((*CASES, "averaging")):
        counts = collections.Counter(entry["finding"] for truth, entry in found if truth == case)
        yield case, *(f"{counts[finding] or ''}" for finding in (*FINDINGS, "unknown"))
    causes = [
        entry["oscillation"]["cause"] == {"tight": "tuning", "upstream": "upstream"}[case]
        for case, entry in found
        if case in ("tight", "upstream") and entry["finding"] == "oscillating"
    ]
    print(f"The cause of {sum(causes)} of {len(causes)} cycles is right.")


class Score(NamedTuple):
    truth: plant_exports.Truth
    finding: str
    is_right: bool
    onset_error: float  # in hours


def scored(seed):
    """Audit three days of thirty loops. A master whose slave sticks may be good, or be sent to that slave."""
    frame, truths = plant_exports.plant_export(seed)
    scores = []
    for entry in simkit.audit(frame, workers=1, retune=0).summary["loops"]:
        truth = truths[entry["tag"]]
        is_right = entry["finding"] == plant_exports.FINDING_OF_FAULT[truth.fault]
        if truth.slave and truths[truth.slave].fault != "none":
            is_right = is_right or f"slave, {truth.slave}," in entry["action"]
        onset_error = abs(pd.Timestamp(entry["since"]) - frame.time[truth.onset]) / pd.Timedelta(hours=1)
        scores.append(Score(truth, entry["finding"], is_right, onset_error))
    return scores


def whole_plants(seeds=range(1000, 1008)):
    scores = [score for seed in seeds for score in scored(seed)]

    def count(among, chosen):
        return f"{sum(map(chosen, among))} of {len(among)}"

    sticky = [score for score in scores if score.truth.fault == "stiction"]
    healthy = [score for score in scores if score.truth.fault != "stiction"]
    midway = [
        score.onset_error for score in scores if score.is_right and score.truth.onset and score.truth.fault != "none"
    ]
    yield "Findings that are right", count(scores, lambda score: score.is_right)
    yield "Sticky valves that are found", count(sticky, lambda score: score.finding == "stiction")
    yield "Healthy valves that are accused", count(healthy, lambda score: score.finding == "stiction")
    yield "Median error in the start of a fault that begins midway", f"{np.median(midway):.1f} h"
    for score in scores:
        if not score.is_right:
            print(f"A {score.truth.kind} with the fault {score.truth.fault} is called {score.finding}.")


def in_service(folder):
    for name in ("refinery", "isdb"):
        labels = pd.read_csv(folder / name / "labels.csv").set_index("file")["stiction"] == 1
        loops = simkit.audit([folder / name / file for file in labels.index], retune=0).summary["loops"]
        called = pd.Series({Path(entry["file"]).name: entry["finding"] == "stiction" for entry in loops})[labels.index]
        right = f"{(called == labels).sum()} of {len(labels)}"
        found = f"{(called & labels).sum()} of {labels.sum()}"
        yield name, right, found, f"{(called & ~labels).sum()} of {(~labels).sum()}"


def time_and_memory(command):
    """Return a command's seconds, and the most memory that it and its workers held together, in MB."""
    began = time.perf_counter()
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            members = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in members))
        time.sleep(1)
    assert process.returncode == 0
    return time.perf_counter() - began, peak / 1e6


def sizes(files=(1,)):
    """Each file has 500 loops: a hundred, five times over."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "plant.csv")
        hundred = export(np.resize(CASES, 100), plant_exports.ROWS_PER_DAY).set_index("time")
        wide = pd.concat([hundred.add_prefix(letter) for letter in "ABCDE"], axis=1).reset_index()
        csv.write_csv(pa.Table.from_pandas(wide), path, csv.WriteOptions(quoting_style="none"))
        for count in files:
            options = "--workers", "2", "--out", Path(folder, f"{count}")
            seconds, peak = time_and_memory([sys.executable, "-m", "simkit", "audit", *[path] * count, *options])
            yield f"{500 * count:,} loops of a day at 10 s", f"{seconds:.0f} s and {peak:.0f} MB"
