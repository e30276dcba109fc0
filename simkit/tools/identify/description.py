"""An identified log as its summary has it: figures in the log's units, and the test to run where there are none."""

import numpy as np

from simkit.compiling.fields import Floats
from simkit.tools.identify.estimation import Estimated
from simkit.tools.identify.grading import FAIR, GOOD, POOR, Finding, interval
from simkit.tools.identify.identified_log import IdentifiedLog
from simkit.tools.identify.model import OutputModel
from simkit.tools.identify.step_tests import step_test
from simkit.tools.identify.summary import (
    FIGURE_KEYS,
    Cycle,
    Description,
    DeterminedPath,
    Feedback,
    InputLimits,
    LocalGain,
    ModelSummary,
    PathFigures,
    PathSummary,
    RealSamples,
    RunningSettings,
    Span,
    Stretch,
    UndeterminedPath,
    ValveFriction,
)
from simkit.tools.loops.feedback import RunningController
from simkit.tools.loops.samples import runs_of
from simkit.tools.loops.stretches import Kind, Loop

OPERATING_POINTS = 5  # at which a curved path's gain is given
MOST_STRETCHES = 200
MOSTLY_FILLED = 0.5  # the share of real samples below which a historian's filling is worth a mention


def running_settings(controller: RunningController | None, dt: float) -> RunningSettings | None:
    """Return the settings of the controller that was running, if the log shows them."""
    if not controller or not controller.is_known:
        return None
    return RunningSettings(
        gain=controller.gain,
        integral_time=dt * controller.gain / controller.reset if controller.reset else None,
        derivative_time=dt * controller.derivative,
        setpoint_weight=controller.weight,
        explained=controller.explained,
    )


def _gain_by_input(model: OutputModel, name: str, finding: Finding, inputs: Floats) -> list[LocalGain]:
    """Return the gain in the middle of each part of the input's range, with the other inputs at rest."""
    best = model.paths[name]
    alike = [path for path in (best, *finding.draws) if path.integrators == best.integrators]
    points = inputs.min() + np.ptp(inputs) * (np.arange(OPERATING_POINTS) + 0.5) / OPERATING_POINTS
    local_gains = []
    for point in points.tolist():
        flow = float(best.curve(point)) if best.curve else point
        before_curve = model.level + best.figures["gain"] * (flow - model.resting[name])
        output_slope = float(model.curve.slope(before_curve)) if model.curve else 1.0
        input_slopes = [float(path.curve.slope(point)) if path.curve else 1.0 for path in alike]
        gains = [output_slope * path.figures["gain"] * slope for path, slope in zip(alike, input_slopes)]
        local_gains.append(LocalGain(input=point, gain=interval(gains[0], gains)))
    return local_gains


def _figures(finding: Finding) -> PathFigures:
    figures = PathFigures(gain=finding.figures["gain"], dead_time=finding.figures["dead_time"])
    for key in FIGURE_KEYS:
        if key in finding.figures:
            figures[key] = finding.figures[key]
    return figures


def _path(identified: IdentifiedLog, output: str, name: str) -> PathSummary:
    log = identified.log
    estimated = identified.estimated[output]
    finding = estimated.findings[name]
    model = estimated.model
    inputs = log.inputs[name].filled
    if finding.reason or model is None:
        valve = identified.valves.get(name)
        test = step_test(
            inputs,
            log.outputs[output].signal.filled,
            log.loop_of(name, output),
            log.columns.limits.get(name),
            valve.band if valve else 0.0,
            log.columns.dt,
        )
        return UndeterminedPath(determined=False, grade=POOR, reason=finding.reason, test=test)
    entry: DeterminedPath = {
        "determined": True,
        "grade": finding.grade,
        "integrating": model.paths[name].integrates,
        "integrators": model.paths[name].integrators,
        **_figures(finding),
        "faster_than_log": finding.faster_than_log,
        "windows": list(finding.windows),
    }
    if model.curve or model.paths[name].curve:
        entry["gain_by_input"] = _gain_by_input(model, name, finding, inputs)
    return entry


def _model(estimated: Estimated, under_feedback: bool) -> ModelSummary:
    assert estimated.model and estimated.judged_run
    grades = {finding.grade for finding in estimated.findings.values()}
    return ModelSummary(
        structure=estimated.structure,
        grade=next((grade for grade in (FAIR, GOOD) if grade in grades), POOR),
        free_run_error=estimated.judged_run.error,
        held_out_errors=estimated.held_out_errors(),
        noise_sd=estimated.model.noise_sd,
        drift_sd=estimated.model.drift_sd,
        feedback=under_feedback,
        fitted_spans=[Span(start=span.start, stop=span.stop) for span in estimated.fitted_spans],
    )


def _stretches(output: str, loop: Loop, used: np.ndarray) -> list[Stretch]:
    """Return, in order, the longest runs of rows of one kind."""
    stretches = [
        Stretch(output=output, kind=kind.name.lower(), start=run.start, stop=run.stop, used=bool(used[run].any()))
        for kind in Kind
        for run in runs_of(loop.kinds == kind)
    ]
    longest = sorted(stretches, key=lambda stretch: stretch["start"] - stretch["stop"])[:MOST_STRETCHES]
    return sorted(longest, key=lambda stretch: stretch["start"])


def _oscillations(identified: IdentifiedLog) -> dict[str, Cycle]:
    cycles = {}
    for output, analysis in identified.analyses.items():
        if cycle := analysis.oscillation:
            cycles[output] = Cycle(period=cycle.period * identified.log.columns.dt, amplitude=cycle.amplitude)
    return cycles


def described(identified: IdentifiedLog) -> Description:
    """Return the parts of a summary that say what a log showed."""
    log = identified.log
    feedback = {}
    for output, name in log.in_service.items():
        loop = log.loop_of(name, output)
        controller = running_settings(loop.controller, log.columns.dt)
        feedback[output] = Feedback(input=name, controller=controller, setpoint_implied=loop.implied)

    paths = {}
    models = {}
    stretches = []
    real_samples = {}
    for output, estimated in identified.estimated.items():
        paths[output] = {name: _path(identified, output, name) for name in log.inputs}
        if estimated.model:
            models[output] = _model(estimated, under_feedback=output in log.in_service)
        stretches += _stretches(output, log.main_loop(output), estimated.used)
        samples = log.outputs[output].signal.samples
        if samples.filling and samples.real.mean() < MOSTLY_FILLED:
            real_samples[output] = RealSamples(filling=samples.filling, count=int(samples.real.sum()))

    limits = {
        name: InputLimits(low=low, high=high, given=name in log.columns.limits)
        for name, (low, high) in identified.model.limits.items()
    }
    valves = {
        name: ValveFriction(stiction=valve.stiction, backlash=valve.backlash, band=valve.band)
        for name, valve in identified.valves.items()
    }
    first_output = next(iter(log.outputs))
    return Description(
        paths=paths,
        operating_point=identified.model.resting(),
        limits=limits,
        models=models,
        controller=feedback[first_output]["controller"] if first_output in feedback else None,
        feedback=feedback,
        oscillation=_oscillations(identified),
        valves=valves,
        stretches=stretches,
        real_samples=real_samples,
    )
