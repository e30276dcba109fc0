"""An identified log as its summary has it: figures in the log's units, and the test to run where there are none."""

import math
from typing import Any

import numpy as np

from simkit.compiling.fields import Floats
from simkit.signals.oscillation import find_oscillation, power_spectrum
from simkit.tools.identify.estimation import Estimated
from simkit.tools.identify.grading import FAIR, GOOD, POOR, Finding, interval
from simkit.tools.identify.identified_log import IdentifiedLog
from simkit.tools.identify.model import OutputModel
from simkit.tools.loops.feedback import RunningController, deviation
from simkit.tools.loops.samples import runs_of
from simkit.tools.loops.stretches import Kind, Loop

OPERATING_POINTS = 5  # at which a curved path's gain is given
ABOVE_NOISE = 10.0  # deviations of the output at rest, by which a test should move it
ABOVE_FRICTION = 3.0  # bands of a sticky valve, that a step should exceed
LEAST_STEP = 0.05  # of an input's range, or of its size
BOLDEST_SETPOINT = 0.25  # of the output's size: no operator would allow a larger step of the set point
SETTLING = 5.0  # response times, for which a step should be held
MOST_STRETCHES = 200


def rounded(value: float, digits: int = 2) -> float:
    return float(f"{value:.{digits}g}")


def running_settings(controller: RunningController | None, dt: float) -> dict[str, Any] | None:
    """With the signs and the units of `pid`."""
    if not controller or not controller.is_known:
        return None
    return {
        "gain": controller.gain,
        "integral_time": dt * controller.gain / controller.reset if controller.reset else None,
        "derivative_time": dt * controller.derivative,
        "setpoint_weight": controller.weight,
        "explained": controller.explained,
    }


def _response_ticks(signal: Floats) -> float:
    """The reciprocal of the angular frequency below which half of its variance lies."""
    frequencies, power = power_spectrum(signal)
    middle = frequencies[np.searchsorted(np.cumsum(power), power.sum() / 2)]
    return float(1 / (2 * math.pi * max(middle, 1 / signal.size)))


def _step_test_of(identified: IdentifiedLog, output: str, name: str) -> dict[str, float]:
    log, valve = identified.log, identified.estimated[output].valves.get(name)
    signals = log.inputs[name].filled, log.outputs[output].signal.filled
    return step_test(
        *signals, log.loop_of(name, output), log.columns.limits.get(name), valve.band if valve else 0.0, log.columns.dt
    )


def step_test(
    u: Floats, y: Floats, loop: Loop, limits: tuple[float, float] | None, band: float, dt: float
) -> dict[str, float]:
    """A step that would stand clear of the loads, the noise and the valve's friction, and how long to hold it."""
    low, high = limits or (0.0, float(np.abs(u).max()) or 1.0)
    step = max(LEAST_STEP * (high - low), ABOVE_FRICTION * band, float(4 * u.std() if loop.closed else np.ptp(u)))
    ticks, controller = _response_ticks(y), loop.controller
    if controller and controller.is_known and controller.reset:
        ticks = max(ticks, controller.gain / controller.reset)
    if cycle := find_oscillation(y):
        ticks = max(ticks, cycle.period / 2)
    test = {"step": rounded(min(step, (high - low) / 2), 1), "hold": rounded(dt * max(SETTLING * ticks, 20))}
    if loop.closed:
        errors = y - (np.median(y) if loop.setpoint is None else loop.setpoint)
        rise, has_level = ABOVE_NOISE * deviation(errors - np.median(errors)), y.min() * y.max() > 0
        if not has_level or rise < BOLDEST_SETPOINT * np.abs(y).max():
            test["setpoint_step"] = rounded(rise, 1)
    return test


def _gain_by_input(model: OutputModel, name: str, finding: Finding, inputs: Floats) -> list[dict[str, Any]]:
    """In the middle of each part of the input's range, with the other inputs at rest."""
    best, found = model.paths[name], []
    for at in (inputs.min() + np.ptp(inputs) * (np.arange(OPERATING_POINTS) + 0.5) / OPERATING_POINTS).tolist():
        flow = float(best.curve(at)) if best.curve else at
        outer = (
            model.curve.slope(model.level + best.figures["gain"] * (flow - model.resting[name])) if model.curve else 1
        )
        alike = (own for own in (best, *finding.draws) if own.integrates == best.integrates)
        gains = [float(outer * own.figures["gain"] * (own.curve.slope(at) if own.curve else 1)) for own in alike]
        found.append({"input": at, "gain": interval(gains[0], gains)})
    return found


def _path(identified: IdentifiedLog, output: str, name: str) -> dict[str, Any]:
    finding, model = identified.estimated[output].findings[name], identified.estimated[output].model
    if finding.reason or model is None:
        return {
            "determined": False,
            "grade": POOR,
            "reason": finding.reason,
            "test": _step_test_of(identified, output, name),
        }
    path = {"determined": True, "grade": finding.grade, "integrating": model.paths[name].integrates, **finding.figures}
    if model.curve or model.paths[name].curve:
        path["gain_by_input"] = _gain_by_input(model, name, finding, identified.log.inputs[name].filled)
    return path | {"faster_than_log": finding.faster_than_log}


def free_run(identified: IdentifiedLog, output: str) -> Floats:
    """Of the whole log, from rest at the start of each segment, at the level that is best there."""
    estimated, log = identified.estimated[output], identified.log
    run, readings = np.full(log.present.size, np.nan), log.outputs[output].signal.filled
    for span in estimated.spans if estimated.model else ():
        assert estimated.model
        run[span] = estimated.model.free_run(
            {name: own.filled[span] for name, own in log.inputs.items()}, log.columns.dt
        )
        run[span] += np.mean((readings - run)[span][estimated.used[span]]) * (len(estimated.spans) > 1)
    return run


def _model(identified: IdentifiedLog, output: str, estimated: Estimated) -> dict[str, Any]:
    assert estimated.model
    readings = identified.log.outputs[output].signal.filled[estimated.used]
    grades = {own.grade for own in estimated.findings.values()}
    return {
        "structure": estimated.structure,
        "grade": next((own for own in (FAIR, GOOD) if own in grades), POOR),
        "free_run_error": estimated.judged_run.error,
        "held_out_errors": estimated.held_out_errors(),
        "noise_sd": estimated.model.noise_sd,
        "drift_sd": estimated.model.drift_sd,
        "feedback": output in identified.log.in_service,
    }


def _stretches(output: str, loop: Loop, used: np.ndarray) -> list[dict[str, Any]]:
    found = [(run, kind) for kind in Kind for run in runs_of(loop.kinds == kind)]
    longest = sorted(found, key=lambda own: own[0].start - own[0].stop)[:MOST_STRETCHES]
    return [
        {
            "output": output,
            "kind": kind.name.lower(),
            "start": run.start,
            "stop": run.stop,
            "used": bool(used[run].any()),
        }
        for run, kind in sorted(longest)
    ]


def described(identified: IdentifiedLog) -> dict[str, Any]:
    log, estimated, dt = identified.log, identified.estimated, identified.log.columns.dt
    loops = {output: log.loop_of(log.in_service.get(output, next(iter(log.inputs))), output) for output in log.outputs}
    running = {output: running_settings(loops[output].controller, dt) for output in log.in_service}
    cycles = {
        output: find_oscillation(log.outputs[output].signal.filled - (0 if loop.setpoint is None else loop.setpoint))
        for output, loop in loops.items()
        if output in log.in_service
    }
    signals = {**log.inputs, **{name: own.signal for name, own in log.outputs.items()}}
    return {
        "paths": {output: {name: _path(identified, output, name) for name in log.inputs} for output in log.outputs},
        "operating_point": identified.model.resting(),
        "limits": {
            name: dict(zip(("low", "high"), ends)) | {"given": name in log.columns.limits}
            for name, ends in identified.model.limits.items()
        },
        "models": {output: _model(identified, output, own) for output, own in estimated.items() if own.model},
        "controller": running.get(next(iter(log.outputs))),
        "feedback": {
            output: {"input": name, "controller": running[output], "setpoint_implied": loops[output].implied}
            for output, name in log.in_service.items()
        },
        "oscillation": {
            output: {"period": own.period * dt, "amplitude": own.amplitude} for output, own in cycles.items() if own
        },
        "valves": {
            name: {**valve._asdict(), "band": valve.band}
            for own in estimated.values()
            for name, valve in own.valves.items()
        },
        "stretches": [
            own for output, loop in loops.items() for own in _stretches(output, loop, estimated[output].used)
        ],
        "real_samples": {
            name: {"filling": own.samples.filling, "count": int(own.samples.real.sum())}
            for name, own in signals.items()
            if own.samples.filling and name in log.outputs and own.samples.real.mean() < 0.5
        },
    }
