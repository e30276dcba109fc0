"""Record what every example and tool gives under fixed seeds, to show that a rewrite changes no number.

    python benchmarks/seeded_outputs.py before.json                  # record
    python benchmarks/seeded_outputs.py after.json --against before.json

`--only` takes the cases whose names contain one of the given words.
"""

import argparse
import hashlib
import json
import re
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import simkit
from simkit.core.examples import examples

REPLICATIONS = 3
UNREPEATABLE = re.compile(r"(^|\.)(versions|seconds|elapsed|timing|created|\w*_per_step|\w*_per_tick)(\.|$)")
DIFFERENCES_SHOWN = 5  # for each case


def run_example(name):
    return simkit.run(f"example:{name}", workers=1, replications=REPLICATIONS).summary


def exported_example(name):
    """The hash of the winner's C, without the names and comments that a rewrite is free to change."""
    result = simkit.run(f"example:{name}", workers=1, replications=REPLICATIONS)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "firmware"
        summary = simkit.export(result, folder).summary
        self_test = (folder / "selftest.c").read_bytes()
    return {"ram_bytes": summary["ram_bytes"], "self_test": hashlib.sha256(self_test).hexdigest()}


def star_network():
    random = np.random.default_rng(0)
    nodes = "abc"
    names = [f"{origin}->{destination}" for origin in nodes for destination in nodes]
    sent = np.kron(np.eye(3), np.ones(3))
    received = np.kron(np.ones(3), np.eye(3))
    links = [f"link{number}" for number in range(6)]
    routing = pd.DataFrame(np.vstack([sent, received]), links, names)
    traffic = random.poisson(random.uniform(20, 200, 9), (60, 9))
    loads = pd.DataFrame(traffic @ routing.to_numpy().T, columns=links)
    return simkit.flows(routing, loads, pd.DataFrame(traffic, columns=names)).summary


def reduced_model():
    import control

    random = np.random.default_rng(0)
    poles = -random.uniform(0.1, 3.0, 12)
    system = control.ss(np.diag(poles), random.normal(size=(12, 2)), random.normal(size=(2, 12)), 0)
    return simkit.reduce(system, 2).summary


def mixtures():
    points = np.random.default_rng(0).normal(size=(120, 2)) + np.repeat([[0, 0], [4, 1]], 60, axis=0)
    scores = {}
    for regulariser in (None, "penalty", "ensemble", "bayes"):
        for outliers in (None, "variance_inflation", "mean_shift"):
            mixture = simkit.GaussianMixture(2, regulariser, n_members=3, outliers=outliers, random_state=0)
            scores[f"{regulariser} {outliers}"] = mixture.fit(points).score(points)
    return scores


def methods_on_arrays():
    random = np.random.default_rng(0)
    values = random.normal(size=30).cumsum()
    spread = random.uniform(size=(4, 6))
    fit = simkit.ems(spread, random.poisson(50, 6), np.full((4, 4), 0.05) + 0.8 * np.eye(4))
    regression = simkit.BayesianRegression(3, 0.99).learn(random.normal(size=(30, 3)), values)
    return {
        "exponomial": simkit.exponomial(values, [1, 1, 0.9 + 0.3j], 0.5).predict(3),
        "exponomial with a table of correlations": simkit.exponomial(values, [1, 1.1], [1, 0.4]).predict(2),
        "ems": [fit.theta.tolist(), fit.standard_error.tolist()],
        "regression": regression.predict([1, 2, 3]),
    }


def summary_of(tool, *arguments, **options):
    return getattr(simkit, tool)(*arguments, **options).summary


def forecast_of(*arguments, **options):
    return simkit.forecast(*arguments, **options).table().astype(str).to_dict("list")


def cases():
    tank = ("level", "valve")
    return {
        **{f"run {name}": partial(run_example, name) for name in examples()},
        "export forecaster": partial(exported_example, "drifting_offset"),
        "export controller": partial(exported_example, "heat_exchanger"),
        "audit": partial(summary_of, "audit", "example:plant", workers=1),
        "identify": partial(summary_of, "identify", "example:tank", *tank, time="time"),
        "changes": partial(summary_of, "changes", "example:worn", *tank, time="time"),
        "compare": partial(summary_of, "compare", "example:tank", *tank, time="time"),
        "staff": partial(summary_of, "staff", "example:calls", "calls", "time", "3min", patience="5min"),
        "forecast": partial(forecast_of, "example:calls", "calls", time="time", horizon=150),
        "sweep": partial(summary_of, "sweep", "example:outliers", {"steps": [300, 400]}, workers=1, replications=2),
        "tune": partial(summary_of, "tune", "example:drifting_offset", workers=1, budget=3, replications=2),
        "flows": star_network,
        "reduce": reduced_model,
        "mixtures": mixtures,
        "methods": methods_on_arrays,
    }


def flattened(value, path=""):
    """Yield the dotted path and the text of each leaf. A float's text has all its digits."""
    if isinstance(value, dict):
        for key, entry in value.items():
            yield from flattened(entry, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for index, entry in enumerate(value):
            yield from flattened(entry, f"{path}.{index}")
    elif not UNREPEATABLE.search(path):
        yield path, str(value).replace(str(Path(simkit.__file__).parents[1]), "")


def differences(before, after):
    paths = dict.fromkeys([*before, *after])
    changed = [path for path in paths if before.get(path) != after.get(path)]
    return [f"  {path}: {before.get(path)} is now {after.get(path)}" for path in changed]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("record", type=Path)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--only", nargs="+", default=[""])
    arguments = parser.parse_args()

    chosen = {name: case for name, case in cases().items() if any(word in name for word in arguments.only)}
    outputs = {name: dict(flattened(case())) for name, case in chosen.items()}
    arguments.record.write_text(json.dumps(outputs), encoding="utf-8")
    if arguments.against is None:
        return

    earlier = json.loads(arguments.against.read_text(encoding="utf-8"))
    changed = 0
    for name, leaves in outputs.items():
        if lines := differences(earlier[name], leaves):
            changed += 1
            print(f"{name}: {len(lines)} of {len(leaves)} values differ", *lines[:DIFFERENCES_SHOWN], sep="\n")
    print(f"{len(outputs) - changed} of {len(outputs)} cases are unchanged.")
    sys.exit(1 if changed else 0)


if __name__ == "__main__":
    main()
