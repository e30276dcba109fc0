"""One output's model from the columns of a log, with what the log cannot tell."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.evaluation import wording
from simkit.identification.fitting import Solution
from simkit.identification.model import OutputModel, figures_of
from simkit.identification.records import Record, bridged, clipping, feedback_on, segments_of, thinned_record
from simkit.identification.selection import Chosen, choose_model
from simkit.methods.structure import despiked

DRAWS = 400
WIDENING = 1.1  # the noise's own size is estimated, and a fit hides a little of it


class Estimated(NamedTuple):
    model: OutputModel | None
    paths: dict[str, dict[str, Any]]  # as the summary has them
    held_out: dict[str, float]
    closed: bool


def _untold(
    name: str, output: Floats, inputs: Floats, k: int, others: Sequence[str], setpoint: Floats | None
) -> tuple[bool, str]:
    """Whether an input was under feedback, and why its path cannot be told, if that is plain before any fit."""
    own = inputs[:, k]
    if np.ptp(own) == 0:
        return False, (
            f"{name} never moves. If it was stepped to {own[0]:g} as the log began, give its earlier value with "
            f"--initial-input. Otherwise step {name}, and record until the output has settled."
        )
    rest = np.column_stack([np.ones(own.size), np.delete(inputs, k, axis=1)])[:: max(own.size // 50_000, 1)]
    sample = own[:: max(own.size // 50_000, 1)]
    if np.std(sample - rest @ np.linalg.lstsq(rest, sample)[0]) < 0.01 * np.std(sample):
        return False, f"{name} moves only together with {wording.listed(list(others))}. Step it alone."
    follows, excited = feedback_on(output, own)
    if setpoint is not None and np.nanmax(setpoint) > np.nanmin(setpoint):
        return True, ""
    if follows and not excited:
        return True, (
            f"{name} only answers the output, as under a controller at one set point, so the log shows the controller "
            f"and not the plant. Step the set point, or step {name} by hand."
        )
    return follows, ""


def _output_model(chosen: Chosen, solution: Solution, record: Record, dt: float, **known: Any) -> OutputModel:
    candidate, noise, stride = solution.candidate, chosen.noise, record.stride
    vector, rows = np.append(candidate.vector, solution.numerators), record.output.size
    scale, integrates = known["scales"][-1], candidate.shape.integrates
    return OutputModel(
        shape=candidate.shape.name,
        vector=vector.tolist(),
        covariance=chosen.covariance.tolist() if solution is chosen.solution else [],
        curves=(bool(candidate.input_curves.size), bool(candidate.output_curve.size)),
        level=0.0,
        balance=float(solution.weights[solution.numerators.size + 1] / rows) if integrates else 0.0,
        row=dt * stride,
        earlier=(stride - 1) / 2 / stride,
        noise_sd=scale * math.sqrt(stride * noise.white + noise.coloured),
        drift_sd=scale * math.sqrt((noise.walk + noise.smooth * min((1 - noise.pole) ** -2, rows / 3)) / stride),
        **known,
    )


def _levelled(model: OutputModel, output: Floats, inputs: Floats, spans: list[slice], dt: float) -> OutputModel:
    """With the level that makes the free run right on average or, for an integrator, where the log begins."""
    for _ in range(1 + 4 * model.curves[1]):
        unclipped = model.model_copy(update={"clipping": (None, None)})
        errors = np.concatenate([output[span] - unclipped.free_run(inputs[span], dt) for span in spans])
        errors = errors[~np.isnan(errors)]
        errors = (
            errors[: max(errors.size // 200, 3)]
            if model.unpacked()[0].shape.integrates
            else errors[errors.size // 20 :]
        )
        model = model.model_copy(update={"level": model.level + float(errors.mean()) / model.scales[-1]})
    return model


def _intervals(model: OutputModel, rivals: list[OutputModel]) -> dict[str, dict[str, Any]]:
    """From draws of the numbers. They are widened by how far richer models, which fit at least as well, disagree."""
    random, paths = np.random.default_rng(0), dict[str, dict[str, Any]]()
    draws = [
        model.paths(own)
        for vector in (model.draw(random) for _ in range(DRAWS // 2))
        for own in (vector, 2 * np.array(model.vector) - vector)
    ]
    for name, path in model.paths().items():
        best, drawn, others = (
            figures_of(path),
            [figures_of(own[name]) for own in draws],
            [figures_of(own.paths()[name]) for own in rivals],
        )
        paths[name] = {}
        for key, value in best.items():
            ends = np.quantile([own[key] for own in drawn], [0.025, 0.975]) - value
            apart = np.median([abs(own[key] - value) for own in others if key in own] or [0.0])
            low, high = value + np.array([-1, 1]) * np.hypot(WIDENING * ends, apart)
            paths[name][key] = {
                "mean": value,
                "low": float(low if key in ("gain", "lead") else max(low, 0)),
                "high": float(high),
            }
    return paths


def estimate_output(
    output: Floats, inputs: Floats, names: Sequence[str], dt: float, setpoint: Floats | None, before: Floats | None
) -> Estimated:
    """`before` holds the inputs at which the plant was at rest until the log began, if they are known."""
    if before is not None:
        output, inputs = np.append(np.nan, output), np.vstack([before, inputs])
        setpoint = None if setpoint is None else np.append(setpoint[0], setpoint)
    spans, inputs, (low, high) = segments_of(inputs), bridged(inputs), clipping(output)
    output = despiked(np.where((output <= low) | (output >= high), np.nan, output)[:, None])[:, 0]
    checks = [
        _untold(name, output, inputs, k, [own for own in names if own != name], setpoint)
        for k, name in enumerate(names)
    ]
    paths = {name: {"determined": False, "reason": reason} for name, (_, reason) in zip(names, checks)}
    if not np.nanmax(output) > np.nanmin(output):
        return Estimated(
            None,
            {name: {"determined": False, "reason": "The output never moves. Make a larger step."} for name in names},
            {},
            False,
        )
    used = [
        k
        for k, (closed, reason) in enumerate(checks)
        if not reason or ("together" in reason and not any("together" in own for _, own in checks[:k]))
    ]
    if not used:
        return Estimated(None, paths, {}, False)
    signals, closed = np.column_stack([inputs[:, used], output]), any(checks[k][0] for k in used)
    kept = np.vstack([signals[span] for span in spans])
    centres, scales = np.nanmean(kept, axis=0), np.nanstd(kept, axis=0) + 1e-300
    scaled, starts = ((kept - centres) / scales).T, np.cumsum([0, *(span.stop - span.start for span in spans)])
    record, guesses = thinned_record(Record(scaled[-1], scaled[:-1].copy(), starts, at_rest=before is not None))
    chosen, ends = (
        choose_model(record, guesses, closed),
        tuple(own if np.isfinite(own) else None for own in (low, high)),
    )
    known = {
        "inputs": [names[k] for k in used],
        "centres": centres.tolist(),
        "scales": scales.tolist(),
        "clipping": ends,
    }
    model, *rivals = (_output_model(chosen, own, record, dt, **known) for own in (chosen.solution, *chosen.rivals))
    model = _levelled(model, output, inputs[:, used], spans, dt)
    for name, figures in _intervals(model, rivals).items():
        if paths[name]["reason"]:
            continue
        if figures["gain"]["low"] * figures["gain"]["high"] > 0:
            integrates = chosen.solution.candidate.shape.integrates
            paths[name] = {"determined": True, "integrating": integrates, **figures}
        else:
            paths[name]["reason"] = (
                f"Its gain cannot be told from zero. Make larger steps of {name}, and hold each until the "
                "output has settled."
            )
    return Estimated(model, paths, chosen.held_out, closed)
