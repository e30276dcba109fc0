"""`identify` on random plants whose truth is known, and on public logs beside SIPPY."""

import time
from typing import NamedTuple

import family
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import simkit
from simkit.core.config.registry import ENVIRONMENTS
from simkit.interfaces.environment import Replication, Timing
from simkit.interfaces.streams import Streams
from simkit.logs.recording import read_columns


class PublicLog(NamedTuple):
    inputs: list
    target: int | str
    fitted_rows: int
    sippy_error: float  # in a free run, of the best of 24 subspace models in hindsight


class Outcome(NamedTuple):
    gain_is_near: bool  # within 8%
    interval_covers: bool
    pi_is_safe: bool  # its peak sensitivity on the true plant is under 1.9


LOGS = {
    "dryer.dat": PublicLog([1], 2, 500, 0.141),
    "exchanger.dat": PublicLog([2], 3, 3000, 0.589),
    "gas-furnace.csv": PublicLog([1], 2, 200, 0.568),
    "cstr.dat": PublicLog([2], 3, 5000, 0.167),
    "glassfurnace.dat": PublicLog([2, 3, 4], 5, 850, 0.690),
    "dataBenchmark.csv": PublicLog(["uEst"], "yEst", 1024, 0.307),
}
STEP_LEVELS = np.array([0.0, 1, 0, -1, 1, -1, 0])


def read_public_log(path, source):
    """Return the target as the column s0, and the inputs as s1 and so on."""
    values = read_columns(path, [source.target, *source.inputs]).values
    if source.target == "yEst":  # the cascaded tanks keep their second experiment in other columns
        values = np.vstack([values, read_columns(path, ["yVal", "uVal"]).values])
    return pd.DataFrame(values).add_prefix("s")


def public_logs(folder):
    ratios = []
    for file, source in LOGS.items():
        log = read_public_log(folder / "sysid" / file, source)
        began = time.perf_counter()
        fit = simkit.identify(log[: source.fitted_rows], "s0", list(log)[1:])
        seconds = time.perf_counter() - began
        held_out = log["s0"][source.fitted_rows :]
        errors = fit.simulate(log)["s0"][source.fitted_rows :] - held_out
        relative_error = np.sqrt((errors**2).mean()) / held_out.std()
        ratios.append(relative_error / source.sippy_error)
        yield file, fit.summary["models"]["s0"]["structure"], f"{ratios[-1]:.2f}", f"{seconds:.1f} s"
    yield "**geometric mean**", "", f"**{np.exp(np.log(ratios).mean()):.2f}**", ""


def recorded_test(drawn, seed, feedback):
    """Six steps, each held for four time scales. Noise is 3% of a step, and the load drifts by a tenth of one."""
    hold = round(4 * drawn.scale)
    rows = STEP_LEVELS.size * hold
    input_step = 1 / abs(drawn.gain)
    plant = drawn.plant(
        load={"walk_sd": 0.1 * input_step / np.sqrt(rows)},
        measurement_sd=0.03,
        input={"type": "steps", "hold": hold, "levels": list(STEP_LEVELS * input_step)},
    )
    simulator = ENVIRONMENTS.parse(plant).open(Timing(1.0, rows, closed=feedback))
    simulation = simulator.start(Replication(Streams(seed, 0)))
    if not feedback:
        return pd.DataFrame(simulation.truth(0, rows)["signals"], columns=["y", "u"])
    setpoint = np.repeat(STEP_LEVELS, hold)
    controller = simkit.make_agent(family.expert(drawn))
    simulation.enter(controller.loop, np.inf)
    chunk = simulation.chunk(0, rows)[0]._replace(setpoints=setpoint[:, None])
    controller.loop.run(chunk)
    return pd.DataFrame(chunk.values, columns=["y", "u"]).assign(r=setpoint)


def trial(seed, feedback):
    """Identify one plant of the family. A log that gets no model or no settings fails on every count."""
    drawn = family.draw(seed)
    log = recorded_test(drawn, seed, feedback)
    summary = simkit.identify(log, "y", ["u"], "r" if feedback else None).summary
    path = summary["paths"]["y"]["u"]
    if not path["determined"] or "tuning" not in summary:
        return Outcome(False, False, False)
    gain = path["gain"]
    true_gain = drawn.reported_gain()
    pi = summary["tuning"]["pi"]
    return Outcome(
        gain_is_near=abs(gain["mean"] / true_gain - 1) < 0.08,
        interval_covers=gain["low"] <= true_gain <= gain["high"],
        pi_is_safe=bool(family.peak(drawn, pi["gain"], pi["integral_time"]) < 1.9),
    )


def table(seeds=range(1000, 1200)):
    for name, feedback in (("Step tests", False), ("Under a PI, with set-point steps", True)):
        outcomes = Parallel(2)(delayed(trial)(seed, feedback) for seed in seeds)
        yield name, *(f"{share:.1%}" for share in np.mean(outcomes, axis=0))


def records_in_service(folder):
    """Each record's file, its label, and its columns."""
    for file, sticky in pd.read_csv(folder / "refinery" / "labels.csv").to_numpy():
        path = folder / "refinery" / file
        yield path, bool(sticky), read_columns(path, ["MV", "PV", "SV"]).values.T


def regressed_pi(u, error):
    """Fit a PI in velocity form by least squares. Return its two gains, and whether it explains 90% of the moves."""
    moves = np.diff(u)
    terms = np.column_stack([np.diff(error), error[1:]])
    gain, integral_gain = np.linalg.lstsq(terms, moves)[0]
    residuals = moves - terms @ [gain, integral_gain]
    return gain, integral_gain, np.sum(residuals**2) < 0.1 * np.sum(moves**2)


def service_trial(path, sticky, columns):
    """The reference for the running controller is a plain regression of the input's moves."""
    u, y, setpoint = columns
    began = time.perf_counter()
    summary = simkit.identify(path, "PV", "MV", "SV", time=1).summary
    seconds = time.perf_counter() - began
    gain, integral_gain, is_explained = regressed_pi(u, setpoint - y)
    row = {
        "loop": path.name.split("_")[0],
        "seconds": seconds,
        "running_sign": np.sign(gain + integral_gain),
        "proposed_gain": summary.get("tuning", {}).get("pi", {}).get("gain"),
        "healthy_and_moving": not sticky and np.ptp(setpoint) > 0,
    }
    if is_explained:
        row["running_gain_found"] = abs(summary["controller"]["gain"] / gain - 1) < 0.25
    return row


def in_service(folder):
    records = pd.DataFrame([service_trial(*record) for record in records_in_service(folder)])
    tuned = records.dropna(subset="proposed_gain")
    wrong_signs = np.sum(np.sign(tuned.proposed_gain) != tuned.running_sign)
    gains_by_loop = records.proposed_gain.abs().groupby(records.loop)
    gain_ratios = gains_by_loop.max() / gains_by_loop.min()
    is_found = records.running_gain_found
    yield "Records that get settings", f"{len(tuned)} of {len(records)}"
    yield "Settings with the wrong sign", f"{wrong_signs}"
    yield (
        "Healthy loops with a moving set point that get settings",
        f"{tuned.healthy_and_moving.sum()} of {records.healthy_and_moving.sum()}",
    )
    yield "Largest ratio of one loop's proposed gains", f"{gain_ratios.max():.1f}"
    yield "Running gain within 25%, where a regression explains 90%", f"{is_found.sum()} of {is_found.count()}"
    yield "Median time, without the report", f"{records.seconds.median():.1f} s"
