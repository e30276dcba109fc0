"""An identification's summary in words, with what matters most first."""

import math
from collections.abc import Iterator
from typing import Any

from simkit.core.config.errors import argument
from simkit.core.config.settings import as_list
from simkit.core.config.timebase import TimeBase

RINGS_BELOW = 0.7  # a damping
_LEFT_OUT = {
    "saturated": "the input was at a limit",
    "frozen": "the sensor was frozen",
    "shutdown": "the plant was shut down",
    "automatic": "a controller held one set point",
}
_GRADES = {
    "good": "its response is known to within 20%",
    "fair": "it leaves more open, and any settings are the gentler for it",
}


def ranged(figure: dict[str, float], sign: float = 1.0) -> str:
    low, high = sorted(sign * figure[end] for end in ("low", "high"))
    digits = min(max(math.ceil(math.log10(abs(figure["mean"]) / (high - low + 1e-300) + 1)) + 1, 2), 5)
    mean, low, high = (float(f"{own:.{digits}g}") for own in (sign * figure["mean"], low, high))
    return f"{mean:g} ({low:g} to {high:g})"


def span(seconds: float, time: TimeBase) -> str:
    if time.timed or time.dt == 1:
        return time.duration_text(float(f"{seconds:.3g}") / time.dt)
    return f"{seconds:.3g}"


def pid_text(settings: dict[str, Any], time: TimeBase) -> str:
    parts = [f"gain {settings['gain']:.3g}"]
    parts += [f"integral time {span(own, time)}" if (own := settings["integral_time"]) else "no integral action"]
    return ", ".join(
        parts + [f"derivative time {span(settings['derivative_time'], time)}"] * bool(settings["derivative_time"])
    )


def typed_text(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name} {value:g}" for name, value in settings["values"].items())


def _to_type(summary: dict[str, Any], time: TimeBase) -> Iterator[str]:
    for form, own in summary.get("settings", {}).items():
        yield (
            f"{form.upper()} for {summary['system']['title']}: {typed_text(own)}, for a scan of up to "
            f"{own['scan']:g} s."
        )
    if "system" in summary:
        yield summary["system"]["setup"]
    if level := summary.get("choices", {}).get("averaging"):
        values = typed_text(level["settings"]) if level.get("settings") else pid_text(level, time)
        yield f"For averaging, against a step of flow worth {level['upset']:g} of {level['input']}: {values}."


def test_text(name: str, test: dict[str, float], time: TimeBase) -> str:
    by_hand = f"{name} by {test['step']:g}"
    first = (
        f"Step the set point by {test['setpoint_step']:g}, or in manual step {by_hand}"
        if test.get("setpoint_step")
        else f"Step {by_hand} alone"
    )
    return f"{first}; go up, down twice and up again, and hold each step for {span(test['hold'], time)}."


def valve_text(name: str, valve: dict[str, float]) -> str:
    parts = " and ".join(
        f"{kind} of {valve[kind]:.2g}" for kind in ("stiction", "backlash") if valve[kind] > 0.1 * valve["band"]
    )
    return (
        f"The valve of {name} sticks: {name} must turn back by {valve['band']:.2g} before it moves ({parts}). Tuning "
        "will not cure that; repair the valve."
    )


def _path_text(output: str, name: str, path: dict[str, Any], time: TimeBase) -> str:
    rises, late = path["gain"]["mean"] > 0, path["dead_time"]["mean"]
    each = f" each {'second' if time.timed else 'tick' if time.dt == 1 else 'unit of time'}" * path["integrating"]
    parts = [
        (
            f"A rise of 1 in {name} {'raises' if rises else 'lowers'} {output} by "
            f"{ranged(path['gain'], 1 if rises else -1)}{each}"
        )
    ]
    parts += [f"after {span(late, time)}"] * (late > 0.05 * time.dt)
    if path["faster_than_log"]:
        parts += ["faster than the log shows"]
    elif (damping := path.get("damping", {}).get("mean", 1)) < RINGS_BELOW:
        parts += [
            f"ringing with a period of {span(2 * math.pi * path['lag']['mean'] / math.sqrt(1 - damping**2), time)}"
        ]
    elif lags := [span(path[key]["mean"], time) for key in ("lag", "second_lag") if key in path]:
        parts += [f"with a lag of {lags[0]}" if len(lags) == 1 else f"with lags of {lags[0]} and {lags[1]}"]
    return ", ".join(parts + ["first moving the wrong way"] * (path.get("lead", {}).get("high", 0) < 0)) + "."


def _curves(summary: dict[str, Any]) -> Iterator[str]:
    for output, paths in summary["paths"].items():
        for name, points in ((name, own["gain_by_input"]) for name, own in paths.items() if "gain_by_input" in own):
            low, high = (f"{own['gain']['mean']:.3g} at {own['input']:.3g}" for own in (points[0], points[-1]))
            yield (
                f"The gain from {name} to {output} changes with the operating point, from {low} to {high}. The figures "
                f"above are for {name} near {summary['operating_point'][name]:.3g}, and any settings hold "
                "over the whole range."
            )


def _log(summary: dict[str, Any], time: TimeBase) -> Iterator[str]:
    for output, loop in summary["feedback"].items():
        running, unnamed = (
            loop["controller"],
            " Its set point was not named, and was inferred." * loop["setpoint_implied"],
        )
        if running:
            yield (
                f"The running controller of {output} has {pid_text(running, time)}; that explains "
                f"{running['explained']:.0%} of the moves of {loop['input']}.{unnamed}"
            )
        else:
            yield f"A controller was moving {loop['input']} to hold {output}, but the log does not show its settings."
    for output, cycle in summary["oscillation"].items():
        yield f"{output} cycles by ±{cycle['amplitude']:.2g}, with a period of {span(cycle['period'], time)}."
    for name, own in summary["real_samples"].items():
        yield f"{name} was {own['filling']} between {own['count']:,} real samples, and only those count."
    for kind, why in _LEFT_OUT.items():
        rows = sum(
            own["stop"] - own["start"] for own in summary["stretches"] if own["kind"] == kind and not own["used"]
        )
        if rows and (kind != "automatic" or summary["models"]):
            yield f"{rows:,} rows were left out, because {why}."


def _own_unit(time: TimeBase) -> Iterator[str]:
    if time.anchors and not time.timed:
        yield f"Times are in the log's own unit, which is not known; {argument('time_unit')} gives it."
    elif not time.timed:
        yield f"Times are in the log's own unit, its rows; {argument('dt')} gives their step."


def sentences(summary: dict[str, Any]) -> list[str]:
    time, told, untold = TimeBase.of(summary), [], []
    for output, paths in summary["paths"].items():
        for name, path in paths.items():
            if path["determined"]:
                told.append(_path_text(output, name, path, time))
            else:
                untold.append(
                    f"The log cannot tell how {name} moves {output}. {path['reason']} "
                    f"{test_text(name, path['test'], time)}"
                )
    grades = [
        f"The fit of {output} is {own['grade']}: {_GRADES[own['grade']]}."
        for output, own in summary["models"].items()
        if own["grade"] in _GRADES
    ]
    settings = [
        f"{form.upper()} on {moved}, in the ISA form: {pid_text(dict(zip(keys, values)), time)}."
        for form, own in summary.get("tuning", {}).items()
        for keys in [("gain", "integral_time", "derivative_time")]
        for moved, *values in zip(*(as_list(own[key]) for key in ("input", *keys)))
    ]
    valves = [valve_text(name, valve) for name, valve in summary["valves"].items()]
    return [
        *valves,
        *told,
        *_curves(summary),
        *grades,
        *(_own_unit(time) if told else ()),
        *([*_to_type(summary, time)] if "settings" in summary else [*settings, *_to_type(summary, time)]),
        *untold,
        *_log(summary, time),
    ]
