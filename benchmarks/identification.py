"""`identify` on random plants whose truth is known, and on public logs beside SIPPY."""

import time

import family
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import simkit
from simkit.core.config.registry import ENVIRONMENTS
from simkit.interfaces.environment import Replication, Timing
from simkit.interfaces.streams import Streams
from simkit.logs.recording import read_columns

# The columns, the rows that are fitted, and SIPPY's free-run error: the best of 24 subspace models, in hindsight.
LOGS = {
    "dryer.dat": ([1], 2, 500, 0.141),
    "exchanger.dat": ([2], 3, 3000, 0.589),
    "gas-furnace.csv": ([1], 2, 200, 0.568),
    "cstr.dat": ([2], 3, 5000, 0.167),
    "glassfurnace.dat": ([2, 3, 4], 5, 850, 0.690),
    "dataBenchmark.csv": (["uEst"], "yEst", 1024, 0.307),
}


def public_logs(folder):
    ratios = []
    for file, (inputs, target, split, rival) in LOGS.items():
        values = read_columns(folder / "sysid" / file, [target, *inputs]).values
        if target == "yEst":
            values = np.vstack([values, read_columns(folder / "sysid" / file, ["yVal", "uVal"]).values])
        log, began = pd.DataFrame(values).add_prefix("s"), time.perf_counter()
        fit = simkit.identify(log[:split], "s0", list(log)[1:])
        seconds, errors = time.perf_counter() - began, (fit.simulate(log)["s0"] - log["s0"])[split:]
        ratios.append(np.sqrt((errors**2).mean()) / log["s0"][split:].std() / rival)
        yield file, fit.summary["models"]["s0"]["structure"], f"{ratios[-1]:.2f}", f"{seconds:.1f} s"
    yield "**geometric mean**", "", f"**{np.exp(np.log(ratios).mean()):.2f}**", ""


def recorded_test(drawn, seed, feedback):
    """Six steps, each held for four time scales. Noise is 3% of a step, and the load drifts by a tenth of one."""
    hold, unit = round(4 * drawn.scale), 1 / abs(drawn.gain)
    levels, steps = np.repeat([0, 1, 0, -1, 1, -1, 0], hold) * 1.0, 7 * hold
    plant = drawn.plant(load={"walk_sd": 0.1 * unit / np.sqrt(steps)}, measurement_sd=0.03)
    plant["input"] = {"type": "steps", "hold": hold, "levels": list(levels[::hold] * unit)}
    simulation = (
        ENVIRONMENTS.parse(plant).open(Timing(1.0, steps, closed=feedback)).start(Replication(Streams(seed, 0)))
    )
    if not feedback:
        return pd.DataFrame(simulation.truth(0, steps)["signals"], columns=["y", "u"])
    controller = simkit.make_agent(family.expert(drawn))
    simulation.enter(controller.loop, np.inf)
    controller.loop.run(chunk := simulation.chunk(0, steps)[0]._replace(setpoints=levels[:, None]))
    return pd.DataFrame(chunk.values, columns=["y", "u"]).assign(r=levels)


def trial(seed, feedback):
    """Whether the gain is within 8%, whether its interval covers it, and whether the tuned PI is safe on the truth."""
    drawn = family.draw(seed)
    summary = simkit.identify(recorded_test(drawn, seed, feedback), "y", ["u"], "r" if feedback else None).summary
    path, integrating = summary["paths"]["y"]["u"], drawn.kind == "integrating"
    if not path["determined"] or "tuning" not in summary:
        return False, False, False
    gain, pi, truth = path["gain"], summary["tuning"]["pi"], drawn.gain / (drawn.scale if integrating else 1)
    safe = family.peak(drawn, pi["gain"], pi["integral_time"]) < 1.9
    return abs(gain["mean"] / truth - 1) < 0.08, gain["low"] <= truth <= gain["high"], bool(safe)


def table(seeds=range(1000, 1200)):
    for name, feedback in (("Step tests", False), ("Under a PI, with set-point steps", True)):
        yield (
            name,
            *(
                f"{share:.1%}"
                for share in np.mean(Parallel(2)(delayed(trial)(seed, feedback) for seed in seeds), axis=0)
            ),
        )


def records_in_service(folder):
    """Each record's file, its label, and its columns."""
    for file, sticky in pd.read_csv(folder / "refinery" / "labels.csv").to_numpy():
        path = folder / "refinery" / file
        yield path, bool(sticky), read_columns(path, ["MV", "PV", "SV"]).values.T


def in_service(folder):
    """The reference for the running controller is a plain regression of the input's moves."""
    rows = []
    for path, sticky, (u, y, r) in records_in_service(folder):
        terms, began = np.column_stack([np.diff(r - y), (r - y)[1:]]), time.perf_counter()
        summary = simkit.identify(path, "PV", "MV", "SV", time=1).summary
        (gain, reset), moves = np.linalg.lstsq(terms, np.diff(u))[0], np.diff(u)
        clear = np.sum((moves - terms @ [gain, reset]) ** 2) < 0.1 * np.sum(moves**2)
        row = {"loop": path.name.split("_")[0], "seconds": time.perf_counter() - began, "sign": np.sign(gain + reset)}
        row |= {"proposed": summary.get("tuning", {}).get("pi", {}).get("gain"), "moving": not sticky and np.ptp(r) > 0}
        rows.append(row | ({"found": abs(summary["controller"]["gain"] / gain - 1) < 0.25} if clear else {}))
    found = pd.DataFrame(rows)
    set_, spread = found.dropna(subset="proposed"), found.proposed.abs().groupby(found.loop)
    yield "Records that get settings", f"{len(set_)} of {len(found)}"
    yield "Settings with the wrong sign", f"{np.sum(np.sign(set_.proposed) != set_.sign)}"
    yield "Healthy loops with a moving set point that get settings", f"{set_.moving.sum()} of {found.moving.sum()}"
    yield "Largest ratio of one loop's proposed gains", f"{(spread.max() / spread.min()).max():.1f}"
    yield "Running gain within 25%, where a regression explains 90%", f"{found.found.sum()} of {found.found.count()}"
    yield "Median time, without the report", f"{found.seconds.median():.1f} s"
