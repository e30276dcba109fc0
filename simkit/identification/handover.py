"""What an identification hands over: sentences to act on, and a contest of controllers."""

import itertools
import math
from typing import Any

import numpy as np

from simkit.compiling.fields import Floats
from simkit.config.settings import as_list
from simkit.config.timebase import TimeBase
from simkit.identification.model import PlantModel, figures_of

NOTES = (
    "Each replication draws its plant from the fit's uncertainty. The limits are the log's range, and half as much "
    "again on each side; put in your own."
)


def _round(value: float) -> float:
    return float(f"{value:.5g}")


def contest(model: PlantModel, summary: dict[str, Any], inputs: Floats) -> dict[str, Any] | None:
    """A scenario with steps of the set points and the loads, of the size that the log's inputs made."""
    paths = {output: own for output, own in model.transfer_paths().items() if own}
    if not paths:
        return None
    resting, moved = model.resting(), list(dict.fromkeys(name for own in paths.values() for name in own))
    low, high = (
        {name: float(end(inputs[:, model.inputs.index(name)])) for name in moved} for end in (np.nanmin, np.nanmax)
    )
    steps = {name: (high[name] - low[name]) / 4 for name in moved}
    figures = {output: {name: figures_of(path) for name, path in own.items()} for output, own in paths.items()}
    times = {
        output: max(
            path["dead_time"] + path.get("lag", 0) / path.get("damping", 1) + path.get("second_lag", 0)
            for path in own.values()
        )
        for output, own in figures.items()
    }
    hold = int(np.clip(6 * max(times.values()) / model.dt, 150, 20_000))
    starts, setpoints = itertools.count(hold, hold), list[dict[str, Any]]()
    for output, own in figures.items():
        integrating = summary["paths"][output][next(iter(own))]["integrating"]
        size = max(abs(path["gain"]) * steps[name] for name, path in own.items()) * (
            hold * model.dt / 15 if integrating else 1
        )
        jumps = {f"{next(starts)} ticks": _round(resting[output] + own) for own in (size / len(paths), 0)}
        setpoints.append({"start": _round(resting[output]), "jumps": jumps})
    loads = [{"jumps": {f"{next(starts)} ticks": _round(own) for own in (steps[name] / 2, 0)}} for name in moved]
    limits = {
        "low": [_round(min(low[name], resting[name]) - 2 * steps[name]) for name in moved],
        "high": [_round(max(high[name], resting[name]) + 2 * steps[name]) for name in moved],
    }
    sizes = [max(abs(own["jumps"][next(iter(own["jumps"]))] - own["start"]), 1e-12) for own in setpoints]
    weights = {
        "output_weight": [_round(size**-2) for size in sizes],
        "input_weight": [_round(0.05 * steps[name] ** -2) for name in moved],
    }
    return {
        "name": f"Controllers for {summary['name']}"[:200],
        "notes": NOTES,
        "dt": model.dt,
        "steps": next(starts),
        "replications": 20,
        "environment": {"type": "identified", "file": ".", "limits": limits, "load": loads},
        "setpoint": setpoints,
        "agents": {
            "pi": {"type": "pid", "derivative": False},
            "pid": {"type": "pid"},
            "lqg": {"type": "lqg", **weights},
            "predictive": {"type": "predictive", "estimator": "kalman", "output_weight": weights["output_weight"]},
        },
    }


def _ranged(figure: dict[str, float], sign: float = 1.0) -> str:
    low, high = sorted(sign * figure[end] for end in ("low", "high"))
    digits = min(max(math.ceil(math.log10(abs(figure["mean"]) / (high - low + 1e-300) + 1)) + 1, 2), 5)
    mean, low, high = (float(f"{own:.{digits}g}") for own in (sign * figure["mean"], low, high))
    return f"{mean:g} ({low:g} to {high:g})"


def sentences(summary: dict[str, Any]) -> list[str]:
    """What each path does, or why that is unknown, and then the PID to type in."""
    time, told, untold = TimeBase.of(summary), [], []

    def span(seconds: float) -> str:
        return time.duration_text(float(f"{seconds:.3g}") / time.dt) if time.timed or time.dt == 1 else f"{seconds:.3g}"

    for output, paths in summary["paths"].items():
        for name, path in paths.items():
            if not path["determined"]:
                untold.append(f"The log cannot tell how {name} moves {output}. {path['reason']}")
                continue
            rises, late = path["gain"]["mean"] > 0, path["dead_time"]["mean"]
            parts = [
                f"A rise of 1 in {name} {'raises' if rises else 'lowers'} {output} by "
                f"{_ranged(path['gain'], 1 if rises else -1)}"
            ]
            parts[0] += (
                f" each {'second' if time.timed else 'tick' if time.dt == 1 else 'unit of time'}" * path["integrating"]
            )
            parts += [f"after {span(late)}" if late > 0.05 * time.dt else "at once"]
            if path.get("damping", {}).get("mean", 1) < 0.7:
                parts += [
                    "ringing with a period of "
                    f"{span(2 * math.pi * path['lag']['mean'] / math.sqrt(1 - path['damping']['mean'] ** 2))}"
                ]
            elif lags := [span(path[key]["mean"]) for key in ("lag", "second_lag") if key in path]:
                parts += [f"with a lag of {lags[0]}" if len(lags) == 1 else f"with lags of {lags[0]} and {lags[1]}"]
            parts += ["first moving the wrong way"] * (path.get("lead", {}).get("high", 0) < 0)
            told.append(", ".join(parts) + ".")
    curves = [name for name, own in summary["models"].items() if "curve" in own["structure"]]
    told += [
        f"The gain of {name} changes with the operating point; these figures are for {name} near "
        f"{summary['operating_point'][name]:.4g}."
        for name in curves
        if told
    ]
    for name, own in summary.get("tuning", {}).items():
        for moved, gain, integral, derivative in zip(
            *(as_list(own[key]) for key in ("input", "gain", "integral_time", "derivative_time"))
        ):
            more = f", derivative time {span(derivative)}" * (name == "pid")
            told.append(
                f"{name.upper()} on {moved}, in the ISA form: gain {gain:.3g}, integral time {span(integral)}{more}."
            )
    return told + untold
