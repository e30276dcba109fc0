"""Start-up, cores, and how time and memory grow. Each figure is from whole processes."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from peers import FOUR, PLANT
from timing import fastest

import simkit
from simkit.core.config.documents import write_yaml

SIMKIT = str(Path(sys.executable).with_name("simkit"))
FIRST_RUNS = (
    "run example:drifting_offset",
    "compare example:tank --target level --inputs valve --time time",
    "run example:heat_exchanger",
)


def measured(*line, **environment):
    """The seconds and the peak megabytes of a command, which a small parent starts so that it inherits no memory."""
    script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-S", "-c", script, *map(str, line)],
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment,
        capture_output=True,
        check=True,
    )
    return time.perf_counter() - began, int(done.stdout) / 1024


def study(steps, replications):
    return {"steps": steps, "replications": replications, "environment": PLANT, "agents": FOUR}


def study_job(steps, replications, workers=1):
    return functools.partial(simkit.run, study(steps, replications), workers=workers)


def command_job(*line):
    return functools.partial(subprocess.run, line, capture_output=True, check=True)


def measured_run(folder, scenario, *options):
    """The seconds and the peak megabytes of `simkit run`, whose results go to `out` in the folder."""
    path = folder / "scenario.yaml"
    write_yaml(scenario, path)
    return measured(SIMKIT, "run", path, "--out", folder / "out", "--overwrite", *options)


def start_up(folder):
    help_time, numpy_time = fastest(command_job(SIMKIT, "--help"), command_job(sys.executable, "-c", "import numpy"))
    yield "`simkit --help`", f"{help_time / numpy_time:.1f}× `import numpy`"
    for number, line in enumerate(FIRST_RUNS):
        words = line.split()
        command = SIMKIT, *words, "--out", folder / "out", "--overwrite"
        new_cache = str(folder / f"cache{number}")
        cold, *warm = (measured(*command, SIMKIT_CACHE=new_cache)[0] for _ in range(3))
        yield f"`{' '.join(words[:2])}`, report included", f"{min(warm):.1f} s warm, {cold:.0f} s cold"


def two_cores():
    for work, steps in (("2×10⁸", 50_000), ("2×10⁷", 5000)):
        serial, parallel = fastest(study_job(steps, 1000), study_job(steps, 1000, workers=2), repeats=2)
        yield f"Two cores against one, {work} agent-steps", f"{serial / parallel:.2f}×"


def growth(folder):
    base, longer, more = fastest(study_job(5000, 100), study_job(50_000, 100), study_job(5000, 1000), repeats=1)
    yield "Ten times the steps; the replications", f"{longer / base:.1f}×; {more / base:.1f}× the time"
    seconds, megabytes = measured_run(folder, study(250_000, 1000), "--workers", 1)
    yield "10⁹ agent-steps, one worker", f"{seconds:.0f} s, {megabytes:.0f} MB"


def measured_replay(folder, rows):
    y, u = np.random.default_rng(0).normal(size=(2, rows)).round(4)
    pd.DataFrame({"t": np.arange(rows), "y": y, "u": u}).to_csv(folder / "log.csv", index=False)
    environment = {"type": "log", "file": "log.csv", "target": "y", "inputs": "u", "time": "t"}
    return measured_run(folder, {"environment": environment, "agents": FOUR})


def long_log(folder):
    measured_replay(folder, 10**4)  # to warm the cache
    seconds_of_a_tenth, _ = measured_replay(folder, 10**6)
    seconds, megabytes = measured_replay(folder, 10**7)
    report_megabytes = (folder / "out" / "report.html").stat().st_size / 1e6
    yield (
        "A log of 10⁷ rows, four agents",
        f"{seconds:.0f} s ({seconds / seconds_of_a_tenth:.1f}× that of 10⁶), "
        f"{megabytes:.0f} MB, a {report_megabytes:.1f} MB report",
    )


def table():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from start_up(folder)
        yield from two_cores()
        yield from growth(folder)
        yield from long_log(folder)
