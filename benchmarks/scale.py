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


def table():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def run(scenario, *options):
            write_yaml(scenario, path := folder / "scenario.yaml")
            return measured(SIMKIT, "run", path, "--out", folder / "out", "--overwrite", *options)

        lines = [SIMKIT, "--help"], [sys.executable, "-c", "import numpy"]
        own, bare = fastest(
            *(lambda line=line: subprocess.run(line, capture_output=True, check=True) for line in lines)
        )
        yield "`simkit --help`", f"{own / bare:.1f}× `import numpy`"
        for place, line in enumerate(FIRST_RUNS):
            command = SIMKIT, *line.split(), "--out", folder / "out", "--overwrite"
            cold, *warm = (measured(*command, SIMKIT_CACHE=str(folder / f"cache{place}"))[0] for _ in range(3))
            yield f"`{' '.join(line.split()[:2])}`, report included", f"{min(warm):.1f} s warm, {cold:.0f} s cold"
        for work, size in (("2×10⁸", (50_000, 1000)), ("2×10⁷", (5000, 1000))):
            jobs = (functools.partial(simkit.run, study(*size), workers=count) for count in (1, 2))
            one, two = fastest(*jobs, repeats=2)
            yield f"Two cores against one, {work} agent-steps", f"{one / two:.2f}×"
        sizes = (5000, 100), (50_000, 100), (5000, 1000)
        base, longer, more = fastest(
            *(lambda size=size: simkit.run(study(*size), workers=1) for size in sizes), repeats=1
        )
        yield "Ten times the steps; the replications", f"{longer / base:.1f}×; {more / base:.1f}× the time"
        seconds, megabytes = run(study(250_000, 1000), "--workers", 1)
        yield "10⁹ agent-steps, one worker", f"{seconds:.0f} s, {megabytes:.0f} MB"
        logs = []
        for rows in (10**4, 10**6, 10**7):  # the first warms the cache
            y, u = np.random.default_rng(0).normal(size=(2, rows)).round(4)
            pd.DataFrame({"t": np.arange(rows), "y": y, "u": u}).to_csv(folder / "log.csv", index=False)
            environment = {"type": "log", "file": "log.csv", "target": "y", "inputs": "u", "time": "t"}
            logs.append(run({"environment": environment, "agents": FOUR}))
        size = (folder / "out" / "report.html").stat().st_size / 1e6
        yield (
            "A log of 10⁷ rows, four agents",
            f"{logs[2][0]:.0f} s ({logs[2][0] / logs[1][0]:.1f}× that of 10⁶), "
            f"{logs[2][1]:.0f} MB, a {size:.1f} MB report",
        )
