"""Run the kernels through simkit's lean pipeline and through Numba's own, and compare the numbers.

This is a step of `.ci/run`. Numba's pipeline compiles for minutes, so it is not among the tests. With the names of
some examples as arguments, it runs only those.
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import simkit
from simkit.compiling.cache import cache_folder
from simkit.compiling.pipeline import backend
from simkit.core.config.documents import read_document
from simkit.core.examples import examples

# Between them these reach every family of agents and environments. Each group has a process, and so a core.
EXAMPLES = (
    ("drifting_offset", "abrupt_fault", "operating_modes", "fouling_reactor", "change_detection"),
    ("heat_exchanger", "retry_storm", "ramp_metering"),
)
HORIZONS = {"drifting_offset": [1, 2, 3, 6, 12]}  # they share an impulse response, in SIMD vectors
TOLERANCE = 1e-9  # relative. Both emit the same arithmetic, so in practice the scores are equal to the last bit


def print_scores(names):
    """Print the pipeline in use, and every mean score of these examples, as JSON."""
    scores = {}
    for name in names:
        scenario = dict(read_document(examples()[name]).content)
        if name in HORIZONS:
            scenario["horizons"] = HORIZONS[name]
        result = simkit.run(scenario, replications=2, workers=1)
        errors = [entry["error"] for entry in result.summary["agents"].values() if entry["error"]]
        assert not errors, errors
        scores[name] = result.scores["mean"].tolist()
    print(json.dumps({"pipeline": backend.NAME, "scores": scores}))


def scores_under(pipeline, names):
    command = [sys.executable, __file__, "--print", *names]
    environment = os.environ | {"SIMKIT_PIPELINE": pipeline}
    if pipeline == "numba":  # less optimising compiles sooner, and its code is kept from users' runs
        environment |= {"NUMBA_OPT": "1", "SIMKIT_CACHE": str(cache_folder() / "reference")}
    printed = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    if printed["pipeline"] != pipeline:
        sys.exit("This version of Numba is not in CHECKED_NUMBA, so there is only one pipeline to run.")
    return printed["scores"]


def compare(names):
    lean = scores_under("lean", names)
    stock = scores_under("numba", names)
    for name in names:
        np.testing.assert_allclose(lean[name], stock[name], rtol=TOLERANCE, err_msg=name)
        print(f"{name}: {np.isfinite(lean[name]).sum()} scores agree.")


if __name__ == "__main__":
    arguments = sys.argv[1:]
    if arguments[:1] == ["--print"]:
        print_scores(arguments[1:])
    else:
        with ThreadPoolExecutor() as pool:
            list(pool.map(compare, [arguments] if arguments else EXAMPLES))
