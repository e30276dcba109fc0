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


def simulated(seed, case, rows=3000):
    """A flow, a slower lag or a level under a PI by Skogestad's rule, with drifting loads. Times are in rows."""
    random = np.random.default_rng(seed)
    kind, gain = random.integers(3), random.choice([-1, 1]) * 10 ** random.uniform(-0.4, 0.5)
    lag = (random.uniform(0.3, 3), random.uniform(6, 40), random.uniform(15, 60))[kind]
    delay = int((random.integers(0, 3), random.uniform(0.05, 0.4) * lag, random.integers(1, 5))[kind])
    closing = (delay + 1) * random.uniform(2, 4)
    proportional, integral = lag / (gain * closing), 4 * closing if kind == 2 else min(lag, 4 * closing)
    pole, push = (1, gain / lag) if kind == 2 else (math.exp(-1 / lag), -gain * math.expm1(-1 / lag))
    if case == "tight":
        z = np.exp(1j * np.geomspace(1e-3, np.pi, 3000))
        loop = push / (z - pole) * z**-delay * proportional * (1 + 1 / integral / (1 - 1 / z))
        proportional *= random.uniform(0.9, 0.97) / abs(
            loop[np.argmax((loop.imag > 0) & (loop.real < 0) | (z == z[-1]))]
        )
    if case == "sluggish":  # a level with less gain would cycle, so it has less integral action too
        factor = random.uniform(8, 20)
        proportional, integral = proportional / factor, integral * (factor if kind == 2 else 1)
    ticks, step = np.arange(rows), random.uniform(1.5, 4) * abs(gain)
    noise = 0.02 * abs(gain) * 10 ** random.uniform(-0.3, 0.7) * random.standard_t(random.choice([5, 50]), rows)
    load = lfilter([random.uniform(0.02, 0.08)], [1, -0.998], random.normal(size=rows))
    load += np.cumsum((random.random(rows) < 1 / 800) * random.normal(size=rows)) * random.integers(2)
    load += (
        (case == "upstream") * random.uniform(1.5, 3) * np.sin(2 * np.pi * ticks / (closing * random.uniform(4, 12)))
    )
    load += (case == "saturated") * 70 * (ticks > rows * random.uniform(0.2, 0.6)) * (0.74 if kind == 2 else 1)
    setpoint = 50 + step * np.cumsum((random.random(rows) < 1 / 600) * random.choice([-1, 1], rows)) * random.integers(
        2
    )
    band, slip = (case == "stiction") * random.uniform(1, 5), random.choice([0.3, 0.6, 1.0])
    begins, fault = rows * random.uniform(0.1, 0.4), random.integers(2) if case == "sensor" else -1
    y, play, stem, summed, stems, log = 0.0, 50.0, 50.0, 50.0, collections.deque([50.0] * delay), []
    for k in range(rows):
        read = log[-1][0] if fault == 0 and k > begins else 50 + y + noise[k]
        manual, error = case == "manual" and k > begins, setpoint[k] - read
        summed = min(max(summed + proportional * error / integral, 0), 100)
        u = log[-1][2] if manual else min(max(summed + proportional * error, 0), 100)
        play = min(max(play, u - band * (1 - slip) / 2), u + band * (1 - slip) / 2)
        stem = play if abs(play - stem) > band * slip else stem
        stems.append(stem)
        y = pole * y + push * (stems.popleft() - 50 + load[k])
        log.append((read, setpoint[k], u, "MAN" if manual else "AUTO"))
    frame = pd.DataFrame(log, columns=["PV", "SP", "OP", "MODE"])
    if fault == 1:  # a historian keeps one point in about twelve
        kept = np.flatnonzero(random.random(rows) < 1 / 12)
        frame["PV"] = np.interp(ticks, kept, frame["PV"][kept])
    return frame.round(4)


def export(cases, rows=3000, first=0):
    loops = [simulated(first + i, case, rows).add_prefix(f"L{first + i}.") for i, case in enumerate(cases)]
    return pd.concat([pd.DataFrame({"time": pd.date_range("2026-03-02", periods=rows, freq="10s")}), *loops], axis=1)


def trial(seed):
    """Return the truth, and the loop's entry. A level with a low gain and a long integral time is an averaging one."""
    case = CASES[seed % len(CASES)]
    entry = simkit.audit(export([case], first=seed), workers=1, retune=0).summary["loops"][0]
    is_level = np.random.default_rng(seed).integers(3) == 2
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


def _watched(command):
    """Its seconds, and the most memory that it and its workers held together, in MB."""
    began, process, peak = time.perf_counter(), psutil.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(own.memory_full_info().pss for own in (process, *process.children(recursive=True))))
        time.sleep(1)
    assert process.returncode == 0
    return time.perf_counter() - began, peak / 1e6


def sizes(files=(1,)):
    """Each file has 500 loops: a hundred, five times over."""
    with tempfile.TemporaryDirectory() as folder:
        hundred, path = export(np.resize(CASES, 100), 8640).set_index("time"), Path(folder, "plant.csv")
        wide = pd.concat([hundred.add_prefix(letter) for letter in "ABCDE"], axis=1).reset_index()
        csv.write_csv(pa.Table.from_pandas(wide), path, csv.WriteOptions(quoting_style="none"))
        for count in files:
            options = "--workers", "2", "--out", Path(folder, f"{count}")
            seconds, peak = _watched([sys.executable, "-m", "simkit", "audit", *[path] * count, *options])
            yield f"{500 * count:,} loops of a day at 10 s", f"{seconds:.0f} s and {peak:.0f} MB"
