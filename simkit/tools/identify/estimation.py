"""One output's model from the columns of a log, in the log's own units, with what the log cannot tell."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config.errors import argument
from simkit.methods.noise import fit_noise
from simkit.methods.process import Curve, Friction, Process, Section
from simkit.studies.evaluation import wording
from simkit.tools.identify.evidence import DRAWS, assess, held_out_error
from simkit.tools.identify.fitting import Fitter, Solution
from simkit.tools.identify.forms import FORMS, USUAL_FORMS, Form
from simkit.tools.identify.grading import Finding, graded
from simkit.tools.identify.model import OutputModel, Paths
from simkit.tools.identify.records import Record, begins_at_rest, first_guess, segments_of, thinned_record
from simkit.tools.identify.search import Chosen, name_of
from simkit.tools.identify.selection import choose_model
from simkit.tools.loops.stretches import Kind, Loop, Output, Signal

FEWEST_SAMPLES = 20
TOGETHER = 0.01  # of an input's deviation: if the others explain all but this, it never moved alone
STORED_DRAWS = 40


class OutputLog(NamedTuple):
    """What a log holds for one output."""

    output: Output
    inputs: Mapping[str, Signal]
    loops: Mapping[str, Loop]  # for each input: with the output that it controls, or else with this one
    controlled_by: str | None
    present: np.ndarray  # flags the rows that have any value
    breaks: np.ndarray  # flags rows that belong to no segment
    dt: float
    at_rest: bool = False


@dataclass
class Estimated:
    findings: dict[str, Finding]  # by input
    used: np.ndarray  # flags the rows that were fitted
    model: OutputModel | None = None
    structure: str = ""
    valves: dict[str, Friction] = field(default_factory=dict)
    held_out: dict[str, float] = field(default_factory=dict)
    spans: list[slice] = field(default_factory=list)


def _lone_inputs(inputs: Mapping[str, Floats]) -> tuple[list[str], dict[str, str]]:
    """Those to fit, and why the paths of some cannot be told. Of inputs that move together, one stands for all."""
    kept, reasons = list[str](), {}
    sample = {name: own[:: max(own.size // 50_000, 1)] for name, own in inputs.items()}

    def is_explained(name: str, others: Sequence[str]) -> bool:
        columns = np.column_stack([np.ones(sample[name].size), *(sample[own] for own in others)])
        return bool(
            np.std(sample[name] - columns @ np.linalg.lstsq(columns, sample[name])[0]) < TOGETHER * sample[name].std()
        )

    for name, own in inputs.items():
        others = [other for other in inputs if other != name]
        if np.ptp(own) == 0:
            reasons[name] = (
                f"{name} never moves. If it was stepped to {own[0]:g} as the log began, give its earlier "
                f"value with {argument('initial_input')}."
            )
            continue
        if is_explained(name, others):
            reasons[name] = f"{name} moves only together with {wording.listed(others)}."
        if not is_explained(name, kept):
            kept.append(name)
    return kept, reasons


def _informative(log: OutputLog) -> tuple[np.ndarray, list[Floats]]:
    """The rows to fit, and the outside moves if a controller made others among them.

    Feedback at a still set point adds bias and no evidence, so it is left out where there are manual steps instead.
    """
    closed = {name: loop for name, loop in log.loops.items() if loop.closed}
    used = log.output.signal.samples.real & ~log.output.signal.samples.frozen
    for name, loop in log.loops.items():
        used &= (loop.kinds < Kind.SATURATED) | (name != log.controlled_by) & (loop.kinds != Kind.SHUTDOWN)
    setpoints = [moves for loop in closed.values() if (moves := loop.setpoint_moves()).any()]
    manual = [moves for name, loop in closed.items() if (moves := loop.manual_moves(log.inputs[name].filled)).any()]
    if manual and not setpoints:
        return used & np.all([loop.kinds == Kind.MANUAL for loop in closed.values()], axis=0), []
    return used, [np.cumsum(moves) for moves in setpoints + manual]


def _flows(signal: Signal, loop: Loop) -> Floats:
    """An input's best guess at every row. A controller went on moving it where the log holds no real sample."""
    known = np.flatnonzero(signal.samples.real | (loop.kinds != Kind.AUTOMATIC))
    return np.interp(np.arange(signal.filled.size), known, signal.filled[known])


class _Units:
    """From a fit's rows and scaled signals to the log's own, with the curves made to touch the operating point."""

    def __init__(self, fitter: Fitter, names: list[str], centres: Floats, scales: Floats, log: OutputLog) -> None:
        self.order, dt = list(log.inputs), log.dt
        self.fitter, self.names, self.centres, self.scales = fitter, names, centres, scales
        self.row, self.earlier = dt * fitter.record.stride, dt * (fitter.record.stride - 1) / 2

    def _touching(self, curve: Curve | None, k: int) -> tuple[Curve | None, float]:
        """With the slope that it had at the signal's mean."""
        if curve is None:
            return None, 1.0
        slope, (points, values) = float(curve.slope(0.0)), map(np.array, curve)
        table = self.centres[k] + self.scales[k] * np.array([points, (values - curve(0.0)) / slope])
        return Curve(*map(tuple, table.tolist())), slope

    def output_curve(self, solution: Solution) -> Curve | None:
        straightening = self._touching(self.fitter.straightening(solution.candidate), -1)[0]
        return straightening and straightening.inverse()

    def paths(self, solution: Solution) -> Paths:
        found, at_output = {}, self._touching(self.fitter.straightening(solution.candidate), -1)[1]
        for k, (name, path) in enumerate(zip(self.names, solution.candidate.paths)):
            (curve, slope), merged = (
                self._touching(self.fitter.input_curve(path, k), k),
                dict[tuple[float, float], Floats](),
            )
            weights = solution.weights[solution.places(k)] * slope / at_output * self.scales[-1] / self.scales[k]
            for weight, section in zip(weights, path.form.sections(np.array(path.poles))):
                merged[section[2:]] = merged.get(section[2:], 0.0) + weight * np.array(section[:2])
            sections = tuple(
                Section._make((*top.tolist(), *poles)).in_unit(1 / self.row) for poles, top in merged.items()
            )
            friction = Friction(*(float(own * self.scales[k]) for own in path.friction))
            found[name] = Process(sections, float(path.dead_time * self.row - self.earlier), friction, curve)
        return dict(sorted(found.items(), key=lambda own: self.order.index(own[0])))


def _levelled(model: OutputModel, log: OutputLog, used: np.ndarray, spans: list[slice]) -> OutputModel:
    """With the level that makes the free run right on average or, for an integrator, the input that holds it still."""
    output = np.where(used, log.output.signal.filled, np.nan)
    output = model.curve.inverse()(output) if model.curve else output
    inputs = [{name: own.filled[span] for name, own in log.inputs.items()} for span in spans]
    errors = [output[span] - model.straight_run(own, log.dt) for span, own in zip(spans, inputs)]
    if rates := {name: path.figures["gain"] for name, path in model.paths.items() if path.integrates}:
        longest = max(errors, key=lambda own: np.sum(~np.isnan(own)))
        rows, name = (
            np.flatnonzero(~np.isnan(longest)),
            max(rates, key=lambda own: abs(rates[own]) * log.inputs[own].filled.std()),
        )
        slope, first = np.polyfit(rows * log.dt, longest[rows], 1).tolist()
        resting = model.resting | {name: model.resting[name] - slope / (rates[name] or math.inf)}
        return model.model_copy(update={"level": model.level + first, "resting": resting})
    left = np.concatenate([own[own.size // 20 :] for own in errors])
    return model.model_copy(
        update={"level": model.level + float(np.nanmean(left if np.isfinite(left).any() else errors[0]))}
    )


def _output_model(chosen: Chosen, solution: Solution, units: _Units, log: OutputLog) -> OutputModel:
    fitter, scale = chosen.fitter, units.scales[-1]
    noise, white = fit_noise(fitter.residuals(solution.candidate, solution.weights)[fitter.rows])
    lagged_walk = noise.lagged_walk * min((1 - noise.pole) ** -2, fitter.rows.size / 3)
    return OutputModel(
        paths=units.paths(solution),
        draws=[],
        resting=dict(zip(units.names, units.centres.tolist())),
        level=units.centres[-1],
        curve=units.output_curve(solution),
        clipping=tuple(own if math.isfinite(own) else None for own in log.output.sensor_range),
        noise_sd=scale * math.sqrt(white * (fitter.record.stride + noise.coloured)),
        drift_sd=scale * math.sqrt(white * (noise.walk + lagged_walk) / (fitter.record.stride * fitter.spacing)),
    )


def estimate_output(log: OutputLog, allowed: Sequence[Form] = FORMS, draws: int = DRAWS) -> Estimated:
    used, outside = _informative(log)
    down = np.any([loop.kinds == Kind.SHUTDOWN for loop in log.loops.values()], axis=0)
    spans = [span for span in segments_of(log.present, log.breaks | down) if used[span].sum() > 2]
    kept = np.zeros(used.size, bool)
    for span in spans:
        kept[span] = True
    used &= kept
    flows = {name: _flows(own, log.loops[name]) for name, own in log.inputs.items()}
    names, reasons = _lone_inputs({name: own[kept] if spans else own for name, own in flows.items()})
    readings = log.output.signal.filled[used]
    if readings.size < FEWEST_SAMPLES or np.ptp(readings) == 0:
        still = np.ptp(log.output.signal.filled) <= log.output.signal.samples.resolution
        reason = (
            "The output never moves."
            if still
            else f"Only {readings.size} of its rows are real samples that can be used."
        )
        return Estimated({name: Finding(reasons.get(name, reason)) for name in log.inputs}, used)
    findings = {name: Finding(reason) for name, reason in reasons.items()}
    if not names:
        return Estimated(findings, used)
    feedback = [name for name in names if (log.loops[name].kinds[used] == Kind.AUTOMATIC).any()]
    controller = log.loops[log.controlled_by].controller if log.controlled_by else None
    signs = [
        math.nan if name not in feedback else controller.sign if controller and name == log.controlled_by else 0
        for name in names
    ]
    signals = np.array([*(flows[name] for name in names), np.where(used, log.output.signal.filled, np.nan)])
    centres, scales = np.nanmean(signals[:, kept], axis=1), np.nanstd(signals[:, kept], axis=1)
    scaled = (signals - centres[:, None]) / scales[:, None]
    whole = Record(
        scaled[-1], scaled[:-1], np.reshape(outside, (-1, used.size)), np.zeros(1, int), np.array(signs, float)
    )
    record = whole.of_rows(spans)._replace(resolution=log.output.signal.samples.resolution / scales[-1])
    record = record._replace(at_rest=(log.at_rest and len(spans) == 1) or begins_at_rest(record))
    guesses, effects = first_guess(record)
    order = np.argsort(-effects)
    record, guesses = thinned_record(
        record._replace(inputs=record.inputs[order], signs=record.signs[order]), guesses[order]
    )
    names, centres, scales = [names[k] for k in order], centres[[*order, -1]], scales[[*order, -1]]
    unmoved = bool(feedback) and not outside  # then only the valve can be told
    chosen = choose_model(record, guesses, USUAL_FORMS if unmoved else allowed)
    units = _Units(chosen.fitter, names, centres, scales, log)
    valves = {name: path.friction for name, path in units.paths(chosen.solution).items() if path.friction.band}
    if unmoved:
        mover = wording.listed(feedback)
        reason = (
            f"{mover} only answers the output, as under a controller at one set point, so the log shows the "
            "controller and not the plant."
        )
        return Estimated({name: findings.get(name, Finding(reason)) for name in log.inputs}, used, valves=valves)
    assessed = assess(chosen, draws)
    model = _levelled(_output_model(chosen, assessed.solution, units, log), log, used, spans)
    drawn, row = [units.paths(own) for own in assessed.draws], units.row * chosen.fitter.spacing
    for k, name in enumerate(names):
        timing = log.dt * (
            log.inputs[name].samples.period
            if log.inputs[name].samples.filling == "interpolated"
            or log.inputs[name].samples.period == log.output.signal.samples.period
            else 1
        )
        latest = units.paths(assessed.latest[k])[name]
        found = graded(
            name,
            model.paths[name],
            [own[name] for own in drawn],
            latest,
            assessed.evidence[k],
            record.signs[k],
            timing,
            row,
            log.dt * kept.sum(),
        )
        findings.setdefault(name, found)
    tried = {name_of(own.candidate): own for own in reversed([chosen.solution, *(own for _, own in chosen.rivals)])}
    return Estimated(
        {name: findings[name] for name in log.inputs},
        used,
        model.model_copy(update={"draws": drawn[:: max(len(drawn) // STORED_DRAWS, 1)]}),
        name_of(assessed.solution.candidate),
        valves,
        {
            name: held_out_error(chosen.fitter, own)
            for name, own in list(reversed(tried.items()))[: 5 * (draws == DRAWS)]
        },
        spans,
    )
