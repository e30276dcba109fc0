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

# Between them these reach every kind of agent and environment. Each group has a process, and so a core.
EXAMPLES = (
    ("drifting_offset", "operating_modes", "outliers", "change_detection", "fouling_reactor", "network_tomography"),
    ("heat_exchanger", "wood_berry", "retry_storm", "ramp_metering"),
)
TOLERANCE = 1e-9  # relative. Both emit the same arithmetic, so in practice the scores are equal to the last bit


def print_scores(names):
    """Print the pipeline in use, and every score of every run of these examples, as JSON."""
    import simkit
    from simkit.compiling.pipeline import backend

    scores = {}
    for name in names:
        runs = simkit.run(f"example:{name}", replications=2, workers=1).runs
        scores[name] = runs.select_dtypes("number").to_numpy(float).tolist()
    print(json.dumps({"pipeline": backend.NAME, "scores": scores}))


def scores_under(pipeline, names):
    command = [sys.executable, __file__, "--print", *names]
    environment = os.environ | {"SIMKIT_PIPELINE": pipeline}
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
