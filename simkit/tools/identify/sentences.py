"""An identification's summary in words, with what matters most first."""

import math
from collections.abc import Iterator

from simkit.core.config.errors import argument
from simkit.core.config.settings import as_list
from simkit.core.config.timebase import TimeBase
from simkit.tools.identify.grading import FAIR, GOOD, GOOD_WITHIN, Interval, relative_width
from simkit.tools.identify.step_tests import StepTest, rounded
from simkit.tools.identify.summary import (
    DeterminedPath,
    IdentifySummary,
    PidSettings,
    TypedSettings,
    ValveFriction,
    determined_paths,
)

RINGS_BELOW = 0.7  # a damping ratio
NOTICEABLE_DEAD_TIME = 0.05  # ticks
NOTICEABLE_FRICTION = 0.1  # of the band, for stiction or backlash to be named
WHY_LEFT_OUT = {
    "saturated": "the input was at a limit",
    "frozen": "the sensor was frozen",
    "shutdown": "the plant was shut down",
    "automatic": "a controller held one set point",
}


def ranged(figure: Interval, sign: float = 1.0) -> str:
    """Return an estimate and its interval, with as many digits as the interval's width calls for."""
    mean = sign * figure["mean"]
    low, high = sorted((sign * figure["low"], sign * figure["high"]))
    widths = abs(mean) / (high - low + 1e-300)
    digits = min(max(math.ceil(math.log10(widths + 1)) + 1, 2), 5)
    return f"{rounded(mean, digits):g} ({rounded(low, digits):g} to {rounded(high, digits):g})"


def span(seconds: float, time: TimeBase) -> str:
    """Return a duration in the log's unit of time."""
    if time.timed or time.dt == 1:
        return time.duration_text(rounded(seconds, 3) / time.dt)
    return f"{seconds:.3g}"


def pid_text(settings: PidSettings, time: TimeBase) -> str:
    """Return settings in the ISA form."""
    parts = [f"gain {settings['gain']:.3g}"]
    if settings["integral_time"]:
        parts.append(f"integral time {span(settings['integral_time'], time)}")
    else:
        parts.append("no integral action")
    if settings["derivative_time"]:
        parts.append(f"derivative time {span(settings['derivative_time'], time)}")
    return ", ".join(parts)


def typed_text(settings: TypedSettings) -> str:
    """Return settings in a control system's own fields."""
    return ", ".join(f"{name} {value:g}" for name, value in settings["values"].items())


def test_text(name: str, test: StepTest, time: TimeBase) -> str:
    """Return the instructions for a step test of the input with this name."""
    if "setpoint_step" in test:
        what = f"Step the set point by {test['setpoint_step']:g}, or in manual step {name} by {test['step']:g}"
    else:
        what = f"Step {name} by {test['step']:g} alone"
    text = f"{what}; go up, down twice and up again, and hold each step for {span(test['hold'], time)}."
    if test["turn_back_at"]:
        text += (
            f" Turn back early if the measurement moves by {test['turn_back_at']:g}, and double a step that it ignores."
        )
    return text


def valve_text(name: str, valve: ValveFriction) -> str:
    """Return the finding that a valve sticks."""
    frictions = {"stiction": valve["stiction"], "backlash": valve["backlash"]}
    least = NOTICEABLE_FRICTION * valve["band"]
    sizes = " and ".join(f"{kind} of {size:.2g}" for kind, size in frictions.items() if size > least)
    return (
        f"The valve of {name} sticks: {name} must turn back by {valve['band']:.2g} before it moves ({sizes}). Tuning "
        "will not cure that; repair the valve."
    )


def _effect_text(output: str, name: str, path: DeterminedPath, time: TimeBase) -> str:
    rises = path["gain"]["mean"] > 0
    size = ranged(path["gain"], 1 if rises else -1)
    unit = "second" if time.timed else "tick" if time.dt == 1 else "unit of time"
    if path["integrators"] == 2:
        return f"A rise of 1 in {name} accelerates {output} {'up' if rises else 'down'}wards by {size} a {unit} squared"
    effect = f"A rise of 1 in {name} {'raises' if rises else 'lowers'} {output} by {size}"
    return f"{effect} each {unit}" if path["integrating"] else effect


def _path_text(output: str, name: str, path: DeterminedPath, time: TimeBase) -> str:
    parts = [_effect_text(output, name, path, time)]
    dead_time = path["dead_time"]["mean"]
    if dead_time > NOTICEABLE_DEAD_TIME * time.dt:
        parts.append(f"after {span(dead_time, time)}")
    lags = [span(path[key]["mean"], time) for key in ("lag", "second_lag") if key in path]
    rings = "period" in path and path["damping"]["mean"] < RINGS_BELOW
    if path["faster_than_log"]:
        parts.append("faster than the log shows")
    elif rings:
        period = span(path["period"]["mean"], time)
        parts.append(f"ringing with a period of {period} and a damping ratio of {path['damping']['mean']:.2g}")
    elif len(lags) == 1:
        parts.append(f"with a lag of {lags[0]}")
    elif lags:
        parts.append(f"with lags of {lags[0]} and {lags[1]}")
    if not rings and "lead" in path and path["lead"]["high"] < 0:
        parts.append("first moving the wrong way")
    return ", ".join(parts) + "."


def _curves(summary: IdentifySummary) -> Iterator[str]:
    for output, name, path in determined_paths(summary):
        if points := path.get("gain_by_input"):
            first, last = (f"{point['gain']['mean']:.3g} at {point['input']:.3g}" for point in (points[0], points[-1]))
            yield (
                f"The gain from {name} to {output} changes with the operating point, from {first} to {last}. The "
                f"figures above are for {name} near {summary['operating_point'][name]:.3g}, and any settings hold "
                "over the whole range."
            )


def _grades(summary: IdentifySummary) -> Iterator[str]:
    for output, model in summary["models"].items():
        if model["grade"] == GOOD:
            yield f"The fit of {output} is good: its gain and its response are known to within {GOOD_WITHIN:.0%}."
        elif model["grade"] == FAIR:
            paths = summary["paths"][output].values()
            width = max(relative_width(path["gain"]) for path in paths if path["determined"])
            doubt = f"its gain may be off by {width:.0%}" if width > GOOD_WITHIN else "its dynamics are less sure"
            yield f"The fit of {output} is fair: {doubt}, and any settings allow for that."


def _unit_of_time(time: TimeBase) -> Iterator[str]:
    if time.anchors and not time.timed:
        yield f"Times are in the log's own unit, which is not known; {argument('time_unit')} gives it."
    elif not time.timed:
        yield f"Times are in the log's own unit, its rows; {argument('dt')} gives their step."


def _proposed_settings(summary: IdentifySummary, time: TimeBase) -> Iterator[str]:
    if "settings" in summary:
        title = summary["system"]["title"]
        for form, settings in summary["settings"].items():
            yield f"{form.upper()} for {title}: {typed_text(settings)}, for a scan of up to {settings['scan']:g} s."
        yield summary["system"]["setup"]
        return
    for form, tuning in summary["tuning"].items():
        gains = as_list(tuning["gain"])
        integral_times = as_list(tuning["integral_time"])
        derivative_times = as_list(tuning["derivative_time"])
        for k, moved in enumerate(as_list(tuning["input"])):
            pid = PidSettings(gain=gains[k], integral_time=integral_times[k], derivative_time=derivative_times[k])
            yield f"{form.upper()} on {moved}, in the ISA form: {pid_text(pid, time)}."


def _against_present(summary: IdentifySummary) -> Iterator[str]:
    if "replay" not in summary:
        return
    running = summary["replay"]["running"]
    form = next(iter(summary["tuning"]))
    proposed = summary["replay"][form]
    error = proposed["rms_error"] / (running["rms_error"] + 1e-300)
    travel = proposed["valve_travel"] / (running["valve_travel"] + 1e-300)
    comparison = (
        f"n the log's own set point and disturbance, a retuned {form.upper()} would have {error:.2g} times the "
        f"present error and {travel:.2g} times the valve travel."
    )
    if summary["keep_present"]:
        yield f"Keep the present settings: o{comparison}"
        return
    peak = summary["present_margins"]["max_sensitivity"]
    retuned_peak = summary["tuning"][form]["margins"]["max_sensitivity"]
    yield f"O{comparison} Its peak sensitivity is {retuned_peak:.2g}, against {peak:.2g} now."


def _settings(summary: IdentifySummary, time: TimeBase) -> Iterator[str]:
    if "tuning" not in summary:
        if any(path["integrators"] == 2 for _, _, path in determined_paths(summary)):
            yield "No PID is given, since none holds a double integrator safely; the contest has `lqg`."
        else:
            yield "No PID is given, since none was found that keeps its margins on all that the log leaves open."
        return
    if not summary.get("keep_present"):
        yield from _proposed_settings(summary, time)
    yield from _against_present(summary)
    if level := summary.get("choices", {}).get("averaging"):
        typed = level.get("settings")
        values = typed_text(typed) if typed else pid_text(level, time)
        yield f"For averaging, against a step of flow worth {level['upset']:g} of {level['input']}: {values}."


def _controllers(summary: IdentifySummary, time: TimeBase) -> Iterator[str]:
    for output, loop in summary["feedback"].items():
        running = loop["controller"]
        if not running:
            yield f"A controller was moving {loop['input']} to hold {output}, but the log does not show its settings."
            continue
        text = (
            f"The running controller of {output} has {pid_text(running, time)}; that explains "
            f"{running['explained']:.0%} of the moves of {loop['input']}."
        )
        yield f"{text} Its set point was not named, and was inferred." if loop["setpoint_implied"] else text
    for output, cycle in summary["oscillation"].items():
        yield f"{output} cycles by ±{cycle['amplitude']:.2g}, with a period of {span(cycle['period'], time)}."


def _rows_used(summary: IdentifySummary) -> Iterator[str]:
    for name, samples in summary["real_samples"].items():
        yield f"{name} was {samples['filling']} between {samples['count']:,} real samples, and only those count."
    for output, model in summary["models"].items():
        windows = model["fitted_spans"]
        fitted = sum(window["stop"] - window["start"] for window in windows)
        rows = max(stretch["stop"] for stretch in summary["stretches"])
        if fitted < rows / 2:
            counted = "one window" if len(windows) == 1 else f"{len(windows):,} windows"
            yield f"The evidence on {output} is in {counted}: {fitted:,} of {rows:,} rows."
    for kind, why in WHY_LEFT_OUT.items():
        left_out = [stretch for stretch in summary["stretches"] if stretch["kind"] == kind and not stretch["used"]]
        rows = sum(stretch["stop"] - stretch["start"] for stretch in left_out)
        if rows and (kind != "automatic" or summary["models"]):
            yield f"{rows:,} rows were left out, because {why}."


def sentences(summary: IdentifySummary) -> list[str]:
    """Return the verdict, and then the advice."""
    time = TimeBase.of(summary)
    found = [valve_text(name, valve) for name, valve in summary["valves"].items()]
    told = [_path_text(output, name, path, time) for output, name, path in determined_paths(summary)]
    if told:
        found += [*told, *_curves(summary), *_grades(summary), *_unit_of_time(time), *_settings(summary, time)]
    for output, paths in summary["paths"].items():
        for name, path in paths.items():
            if not path["determined"]:
                test = test_text(name, path["test"], time)
                found.append(f"The log cannot tell how {name} moves {output}. {path['reason']} {test}")
    return [*found, *_controllers(summary, time), *_rows_used(summary)]
