"""One output's model from the columns of a log, in the log's own units, with what the log cannot tell."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config.errors import argument
from simkit.methods.noise import fit_noise
from simkit.methods.process import Friction
from simkit.studies.evaluation import wording
from simkit.tools.identify.evidence import DRAWS, assess
from simkit.tools.identify.fitting import Fitter, Solution
from simkit.tools.identify.forms import FORMS, Form
from simkit.tools.identify.grading import Finding, FittedPath, Sampling, graded
from simkit.tools.identify.guesses import Guess, closed_loop_response, first_guesses
from simkit.tools.identify.model import OutputModel, Paths
from simkit.tools.identify.prediction import held_out_error, predict_in_windows
from simkit.tools.identify.records import Record, averaged, segments_of
from simkit.tools.identify.search import Chosen, name_of
from simkit.tools.identify.selection import choose_model
from simkit.tools.identify.units import Scaling, Units
from simkit.tools.identify.windows import MOST_ROWS, equal_windows, informative_windows
from simkit.tools.loops.stretches import Kind, Loop, Output, Signal

FEWEST_SAMPLES = 20
MOST_SEGMENTS = 500
TOGETHER = 0.01  # of an input's deviation: if the others explain all but this, it never moved alone
COMPARED_ROWS = 50_000  # at most, to see whether inputs move together
STORED_DRAWS = 40
COMPARED_STRUCTURES = 5  # whose errors on held-out rows are given
FIRST_SAMPLES = 5  # whose median is where an integrator began
START_UP_SHARE = 0.05  # of a segment, in which a free run from rest may still be off


class OutputLog(NamedTuple):
    """What a log holds for one output."""

    output: Output
    inputs: Mapping[str, Signal]
    loops: Mapping[str, Loop]  # for each input: with the output that it controls, or else with this one
    controlled_by: str | None
    present: np.ndarray  # flags the rows that have any value
    breaks: np.ndarray  # flags rows that belong to no segment
    dt: float
    at_rest: bool = False  # at the first row


class JudgedRun(NamedTuple):
    """A model's free run where its inputs move it, begun afresh in each window."""

    values: Floats  # at each tick of the log, and NaN outside the windows
    error: float  # over that of no model
    windows: list[slice]  # in ticks, with those in which the inputs move it most first


@dataclass
class Estimated:
    """All that a log tells of one output."""

    findings: dict[str, Finding]  # by input
    used: np.ndarray  # flags the ticks that were fitted
    model: OutputModel | None = None
    structure: str = ""
    valves: dict[str, Friction] = field(default_factory=dict)
    spans: list[slice] = field(default_factory=list)  # of ticks, between the log's breaks
    fitted_spans: list[slice] = field(default_factory=list)  # the parts of those that hold the evidence
    judged_run: JudgedRun | None = None
    chosen: Chosen | None = None

    def held_out_errors(self) -> dict[str, float]:
        """Return the error on rows that were not fitted, of the best few structures, over the output's deviation."""
        if self.chosen is None:
            return {}
        best_of_structure: dict[str, Solution] = {}
        for solution in (self.chosen.solution, *(rival.solution for rival in self.chosen.rivals)):
            best_of_structure.setdefault(name_of(solution.candidate), solution)
        compared = list(best_of_structure.items())[:COMPARED_STRUCTURES]
        return {name: held_out_error(self.chosen.fitter, solution) for name, solution in compared}


class _Usable(NamedTuple):
    """The parts of a log that can inform a fit."""

    samples: np.ndarray  # flags ticks
    spans: list[slice]  # between its breaks
    outside: list[Floats]  # the set points and the manual moves, if a controller made other moves among the samples


def _usable(log: OutputLog) -> _Usable:
    """Leave out what would mislead. Feedback at a still set point adds bias and no evidence, so it goes too."""
    samples = log.output.signal.samples
    is_usable = samples.real & ~samples.frozen
    breaks = log.breaks.copy()
    for name, loop in log.loops.items():
        breaks |= loop.kinds == Kind.SHUTDOWN
        if name == log.controlled_by:
            is_usable &= loop.kinds < Kind.SATURATED

    closed = {name: loop for name, loop in log.loops.items() if loop.closed}
    setpoint_moves = [moves for loop in closed.values() if (moves := loop.setpoint_moves()).any()]
    manual_moves = [
        moves for name, loop in closed.items() if (moves := loop.manual_moves(log.inputs[name].filled)).any()
    ]
    outside = [np.cumsum(moves) for moves in setpoint_moves + manual_moves]
    if manual_moves and not setpoint_moves:
        breaks |= np.any([np.isin(loop.kinds, (Kind.AUTOMATIC, Kind.SATURATED)) for loop in closed.values()], axis=0)
        outside = []

    spans = [span for span in segments_of(log.present, breaks, MOST_SEGMENTS) if is_usable[span].sum() > 2]
    return _Usable(is_usable & _flags(spans, is_usable.size), spans, outside)


def _flags(spans: Sequence[slice], size: int) -> np.ndarray:
    flags = np.zeros(size, bool)
    for span in spans:
        flags[span] = True
    return flags


def _at_every_tick(signal: Signal, loop: Loop) -> Floats:
    """Return an input's best guess at every tick. A controller went on moving it where the log has no real sample."""
    known = np.flatnonzero(signal.samples.real | (loop.kinds != Kind.AUTOMATIC))
    return np.interp(np.arange(signal.filled.size), known, signal.filled[known])


def _separable_inputs(inputs: Mapping[str, Floats]) -> tuple[list[str], dict[str, Finding]]:
    """Return those to fit, and why some paths cannot be told. Of inputs that move together, one stands for all."""
    thinned = {name: values[:: max(values.size // COMPARED_ROWS, 1)] for name, values in inputs.items()}

    def is_explained(name: str, others: Sequence[str]) -> bool:
        values = thinned[name]
        columns = np.column_stack([np.ones(values.size), *(thinned[other] for other in others)])
        left = values - columns @ np.linalg.lstsq(columns, values)[0]
        return bool(left.std() < TOGETHER * values.std())

    kept: list[str] = []
    refusals = {}
    for name, values in inputs.items():
        if np.ptp(values) == 0:
            refusals[name] = Finding(
                f"{name} never moves. If it was stepped to {values[0]:g} as the log began, give its earlier value with "
                f"{argument('initial_input')}."
            )
            continue
        others = [other for other in inputs if other != name]
        if is_explained(name, others):
            refusals[name] = Finding(f"{name} moves only together with {wording.listed(others)}.")
        if not is_explained(name, kept):
            kept.append(name)
    return kept, refusals


def _lack_of_samples(log: OutputLog, is_used: np.ndarray) -> str | None:
    signal = log.output.signal
    readings = signal.filled[is_used]
    if readings.size >= FEWEST_SAMPLES and np.ptp(readings) > 0:
        return None
    if np.ptp(signal.filled) <= signal.samples.resolution:
        return "The output never moves."
    return f"Only {readings.size} of its rows are real samples that can be used."


def _controller_sign(log: OutputLog, name: str, is_used: np.ndarray) -> float:
    """Return the sign of the gain that an input's controller could hold: NaN in open loop, and 0 if it is unknown."""
    loop = log.loops[name]
    if not (loop.kinds[is_used] == Kind.AUTOMATIC).any():
        return math.nan
    return loop.controller.sign if loop.controller and name == log.controlled_by else 0.0


def _record(log: OutputLog, usable: _Usable, inputs: Mapping[str, Floats]) -> Record:
    """Return the usable spans of a log end to end, in its own units."""
    ticks = usable.samples.size
    whole = Record(
        output=np.where(usable.samples, log.output.signal.filled, np.nan),
        inputs=np.array(list(inputs.values())),
        outside=np.reshape(usable.outside, (-1, ticks)),
        ticks=np.arange(ticks),
        starts=np.array([0, ticks]),
        signs=np.array([_controller_sign(log, name, usable.samples) for name in inputs]),
        resolution=log.output.signal.samples.resolution,
    )
    return whole.of_rows(usable.spans)


def _units_of(record: Record, names: Sequence[str], dt: float) -> Units:
    inputs = [Scaling.of(name, values) for name, values in zip(names, record.inputs)]
    return Units(inputs, Scaling.of("", record.output), dt)


def _loop_time_scale(log: OutputLog, record: Record) -> float:
    """Return the ticks in which a closed loop responds. Its input settles no faster than its integral action does."""
    scaled = record._replace(output=Scaling.of("", record.output).scaled(record.output))
    time_scale = closed_loop_response(scaled).response_time
    controller = log.loops[log.controlled_by].controller if log.controlled_by else None
    if controller and controller.is_known and controller.reset:
        return max(time_scale, controller.gain / controller.reset)
    return time_scale


def _prepared(record: Record, names: Sequence[str], dt: float) -> tuple[Record, Units, list[Guess]]:
    """Scale a record, put its strongest input first, and make it no longer than its plant's speed needs."""
    units = _units_of(record, names, dt)
    record = units.scaled(record)
    guesses = first_guesses(record)

    order = sorted(range(len(guesses)), key=lambda k: -guesses[k].effect)
    record = record._replace(inputs=record.inputs[order], signs=record.signs[order])
    units = units._replace(inputs=[units.inputs[k] for k in order])

    record = averaged(record, min(guess.response_time for guess in guesses))
    guesses = [Guess(guesses[k].dead_time / record.stride, guesses[k].lag / record.stride) for k in order]
    if record.output.size > MOST_ROWS:
        slowest = max(guess.response_time for guess in guesses)
        record = record.of_rows(informative_windows(record, slowest, MOST_ROWS) or [slice(0, MOST_ROWS)])
    return record, units, guesses


def _time_scale(chosen: Chosen) -> float:
    """Return the rows in which the fitted plant responds. An integrator has only the pace at which it is driven."""
    record = chosen.fitter.record
    candidate = chosen.solution.candidate
    time_scale = max(path.dead_time + path.longest_lag for path in candidate.paths)
    if not candidate.integrators:
        return time_scale
    driving = (record.excitation if len(record.excitation) else record.inputs)[0]
    crossings = np.count_nonzero(np.diff(driving > driving.mean()))
    return max(time_scale, driving.size / (crossings + 1) / 2)


def _levelled(model: OutputModel, log: OutputLog, usable: _Usable) -> OutputModel:
    """Set the level that makes the free run right on average.

    An integrator begins at its first readings instead, and gets the resting input that holds it still on average.
    """
    readings = np.where(usable.samples, log.output.signal.filled, np.nan)
    if model.curve:
        readings = model.curve.inverse()(readings)
    errors = []
    for span in usable.spans:
        inputs = {name: signal.filled[span] for name, signal in log.inputs.items()}
        errors.append(readings[span] - model.straight_run(inputs, log.dt))

    integrators = max(path.integrators for path in model.paths.values())
    if not integrators:
        settled = np.concatenate([values[int(START_UP_SHARE * values.size) :] for values in errors])
        offset = np.nanmean(settled if np.isfinite(settled).any() else errors[0])
        return model.model_copy(update={"level": model.level + float(offset)})

    rates = {name: path.figures["gain"] for name, path in model.paths.items() if path.integrators == integrators}
    strongest = max(rates, key=lambda name: abs(rates[name]) * log.inputs[name].filled.std())
    longest = max(errors, key=lambda values: np.count_nonzero(~np.isnan(values)))
    ticks = np.flatnonzero(~np.isnan(longest))
    drift = np.polyfit(ticks * log.dt, longest[ticks], integrators)[0] * math.factorial(integrators)
    resting = model.resting[strongest] - float(drift) / (rates[strongest] or math.inf)
    first_level = np.median(readings[usable.samples][:FIRST_SAMPLES])
    return model.model_copy(update={"level": float(first_level), "resting": model.resting | {strongest: resting}})


def _in_logs_order(paths: Paths, log: OutputLog) -> Paths:
    return {name: paths[name] for name in log.inputs if name in paths}


def _output_model(log: OutputLog, fitter: Fitter, solution: Solution, units: Units, draws: list[Paths]) -> OutputModel:
    noise, white_variance = fit_noise(fitter.left_over(solution))
    stride = fitter.record.stride
    lagged_walk = noise.lagged_walk * min((1 - noise.pole) ** -2, fitter.rows.size / 3)
    walk_variance = white_variance * (noise.walk + lagged_walk) / (stride * fitter.spacing)
    low, high = log.output.sensor_range
    stored_draws = draws[:: max(len(draws) // STORED_DRAWS, 1)]
    return OutputModel(
        paths=_in_logs_order(units.paths(fitter, solution), log),
        draws=[_in_logs_order(paths, log) for paths in stored_draws],
        resting={scaling.name: scaling.centre for scaling in units.inputs},
        level=units.output.centre,
        curve=units.output_curve(fitter, solution),
        clipping=(low if math.isfinite(low) else None, high if math.isfinite(high) else None),
        noise_sd=units.output.scale * math.sqrt(white_variance * (stride + noise.coloured)),
        drift_sd=units.output.scale * math.sqrt(walk_variance),
    )


def _sampling(log: OutputLog, name: str, fitter: Fitter) -> Sampling:
    samples = log.inputs[name].samples
    is_kept_coarsely = samples.filling == "interpolated" or samples.period == log.output.signal.samples.period
    row_time = log.dt * fitter.record.stride
    return Sampling(
        timing_error=log.dt * samples.period if is_kept_coarsely else log.dt,
        period=row_time * fitter.spacing,
        length=row_time * fitter.record.output.size,
    )


def _judged_run(fitter: Fitter, solution: Solution, windows: list[slice], units: Units, ticks: int) -> JudgedRun:
    record = fitter.record
    prediction = predict_in_windows(fitter, solution, windows)
    values = np.full(ticks, np.nan)
    for window in windows:
        span = record.ticks_of(window)
        row_ticks = record.ticks[window] - (record.stride - 1) / 2
        values[span] = np.interp(np.arange(span.start, span.stop), row_ticks, prediction.run[window])
    best_first = [record.ticks_of(windows[place]) for place in np.argsort(-prediction.shares, kind="stable")]
    return JudgedRun(units.output.unscaled(values), prediction.error, best_first)


def _valves(paths: Paths) -> dict[str, Friction]:
    return {name: path.friction for name, path in paths.items() if path.friction.band}


def _judged(log: OutputLog, usable: _Usable, chosen: Chosen, units: Units, draws: int) -> Estimated:
    """Weigh the evidence for each path of a fitted model."""
    fitter = chosen.fitter
    record = fitter.record
    windows = equal_windows(record, _time_scale(chosen))
    assessed = assess(chosen, len(windows), draws)
    drawn = [units.paths(fitter, solution) for solution in assessed.draws]
    model = _levelled(_output_model(log, fitter, assessed.solution, units, drawn), log, usable)
    judged_run = _judged_run(fitter, assessed.solution, windows, units, usable.samples.size)

    findings = {}
    for scaling, evidence, sign in zip(units.inputs, assessed.evidence, record.signs):
        name = scaling.name
        path = FittedPath(
            input_name=name,
            best=model.paths[name],
            draws=[paths[name] for paths in drawn],
            with_longest_dead_time=units.paths(fitter, evidence.with_longest_dead_time)[name],
            evidence=evidence,
            prediction_error=judged_run.error,
            controller_sign=sign,
            sampling=_sampling(log, name, fitter),
        )
        findings[name] = graded(path)
    fitted_spans = [record.ticks_of(segment) for segment in record.segments]
    return Estimated(
        findings=findings,
        used=usable.samples & _flags(fitted_spans, usable.samples.size),
        model=model,
        structure=name_of(assessed.solution.candidate),
        valves=_valves(units.paths(fitter, chosen.solution)),
        spans=usable.spans,
        fitted_spans=fitted_spans,
        judged_run=judged_run,
        chosen=chosen,
    )


def _without_outside_moves(record: Record, names: Sequence[str]) -> str:
    """At a still set point the relation that fits best is the controller's inverse, so nothing is fitted."""
    under_feedback = [name for name, sign in zip(names, record.signs) if not np.isnan(sign)]
    return (
        f"{wording.listed(under_feedback)} only answers the output, as under a controller at one set point, so the "
        "log shows the controller and not the plant."
    )


def _estimate(
    log: OutputLog, usable: _Usable, inputs: Mapping[str, Floats], allowed: Sequence[Form], draws: int
) -> Estimated:
    record = _record(log, usable, inputs)
    if record.closed:
        windows = informative_windows(record, _loop_time_scale(log, record)) if usable.outside else []
        if windows:
            record = record.of_rows(windows)
            reason = _lack_of_samples(log, record.ticks[~np.isnan(record.output)])
        else:
            reason = _without_outside_moves(record, list(inputs))
        if reason:
            return Estimated(dict.fromkeys(inputs, Finding(reason)), usable.samples)
    record, units, guesses = _prepared(record, list(inputs), log.dt)
    if log.at_rest and record.ticks[0] == 0:
        record = record._replace(resting_segments=1)
    return _judged(log, usable, choose_model(record, guesses, allowed), units, draws)


def estimate_output(log: OutputLog, allowed: Sequence[Form] = FORMS, draws: int = DRAWS) -> Estimated:
    """Fit a model of one output where its log holds evidence, and judge each of its paths.

    Parameters
    ----------
    log
        The output, the inputs, and who moved each of them.
    allowed
        The forms that a path may take.
    draws
        About how many plants are drawn from the fit's uncertainty.

    Returns
    -------
    Estimated
        With a finding for every input, and a model unless there was nothing to fit.
    """
    usable = _usable(log)
    inputs = {name: _at_every_tick(signal, log.loops[name]) for name, signal in log.inputs.items()}
    in_spans = _flags(usable.spans or [slice(None)], usable.samples.size)
    names, refusals = _separable_inputs({name: values[in_spans] for name, values in inputs.items()})
    reason = _lack_of_samples(log, usable.samples)
    if reason or not names:
        estimated = Estimated(dict.fromkeys(names, Finding(reason or "")), usable.samples)
    else:
        estimated = _estimate(log, usable, {name: inputs[name] for name in names}, allowed, draws)
    findings = estimated.findings | refusals
    estimated.findings = {name: findings[name] for name in log.inputs}
    return estimated
