"""Settings for an identified plant, and a scenario in which they compete with other controllers."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from simkit.agents.controllers.design.pid import Design, detuned, in_three_forms, pid_feedback
from simkit.agents.controllers.design.robust_pid import Responses, robust_pid
from simkit.core.config.errors import InputError, argument
from simkit.interfaces.context import Context
from simkit.interfaces.environment import Timing
from simkit.methods.margins import FREQUENCIES, MARGINS, margins, single_loop_margins
from simkit.methods.pid_tuning import SPREAD, pid_response
from simkit.studies.evaluation.score_sheet import named
from simkit.tools.identify.description import rounded
from simkit.tools.identify.identified_log import IdentifiedLog
from simkit.tools.identify.model import EquationsModel, PlantModel
from simkit.tools.identify.plant import Identified

HELD_FOR = 6.0  # response times, each step of a contest
SHORTEST_HOLD, LONGEST_HOLD = 150, 20_000  # ticks
STEP_SHARE = 0.25  # of an input's range in the log
NOTES = "Each replication draws its plant from the fit's uncertainty. The limits are {}."


def plant_context(model: PlantModel | EquationsModel) -> Context:
    return Identified(model=model).open(Timing(model.dt, 1, closed=True)).context


def tunings(
    identified: IdentifiedLog, max_sensitivity: float, forms: Sequence[str] = ("pi", "pid")
) -> dict[str, dict[str, Any]]:
    """A PI and a PID with their margins, as far as any keep the bound on all that the log leaves open."""
    loops, model, found = identified.loops, identified.model, {}
    responses = [Responses.of(loop.plants, model.dt) for loop in loops]
    for form in forms if loops else ():
        rows = [
            robust_pid(own, max_sensitivity, loop.noise_gain, SPREAD * (form == "pid"))
            for own, loop in zip(responses, loops)
        ]
        if any(row is None for row in rows):
            continue
        design, moved = Design(list(range(len(loops))), *np.transpose(np.array(rows))), [loop.input for loop in loops]
        if len(loops) == 1:
            plant = loops[0].plants.expected[0].frequency_response(FREQUENCIES, model.dt)
            safety = single_loop_margins(plant * pid_response(FREQUENCIES, *np.ravel(design[1:])), model.dt)
        else:
            context = plant_context(model)
            try:
                design = detuned(design._replace(inputs=[*map(context.moved.index, moved)]), context, max_sensitivity)
            except InputError:
                continue
            moved, safety = (
                list(context.moved),
                margins(context.loop_model, pid_feedback(design, len(context.moved)), model.dt),
            )
        found[form] = in_three_forms(design, moved, model.dt) | {"margins": named(MARGINS, safety.values())}
    return found


def _as_agent(settings: dict[str, Any], **more: Any) -> dict[str, Any]:
    keys = "gain", "integral_time", "derivative_time", "setpoint_weight", "input"
    return {"type": "pid", **{key: settings[key] for key in keys if settings.get(key) is not None}, **more}


def contest(identified: IdentifiedLog, summary: dict[str, Any]) -> dict[str, Any] | None:
    """Steps of the set points and the loads, of a size that the log's inputs could answer.

    An input that no loop moves is taken for a measured disturbance, and is stepped too.
    """
    model = identified.model
    if not (paths := model.determined()):
        return None
    resting, inputs = model.resting(), list(dict.fromkeys(name for own in paths.values() for name in own))
    moved, steps = [name for name in inputs if name in [loop.input for loop in identified.loops]] or inputs, {}
    for name in inputs:
        low, high = model.limits[name]
        step = STEP_SHARE * min(float(np.ptp(identified.log.inputs[name].filled)), high - low)
        steps[name] = step if high - resting[name] > resting[name] - low else -step
    slowest = max(path.response_time for own in paths.values() for path in own.values())
    hold = int(np.clip(HELD_FOR * slowest / model.dt, SHORTEST_HOLD, LONGEST_HOLD))
    starts, setpoints, sizes = itertools.count(hold, hold), [], []
    for output, own in paths.items():
        rises = [
            path.figures["gain"] * steps[name] * (hold * model.dt / 15 if path.integrates else 1)
            for name, path in own.items()
            if name in moved
        ]
        sizes.append(max(rises, key=abs) / len(paths))
        jumps = {f"{next(starts)} ticks": rounded(resting[output] + rise, 6) for rise in (sizes[-1], 0)}
        setpoints.append({"start": rounded(resting[output], 6), "jumps": jumps})
    loads = [{"jumps": {f"{next(starts)} ticks": rounded(own, 5) for own in (-steps[name] / 2, 0)}} for name in moved]
    disturbances = {
        name: {
            "start": rounded(resting[name], 6),
            "jumps": {f"{next(starts)} ticks": rounded(resting[name] + own, 6) for own in (steps[name], 0)},
        }
        for name in inputs
        if name not in moved
    }
    weights = [rounded(size**-2, 5) for size in sizes]
    agents = {form: _as_agent(own) for form, own in summary.get("tuning", {}).items()}
    # Feedforward cannot cancel what integrates unless the input does too.
    loops = identified.loops
    ahead = [
        name
        for name in disturbances
        if len(loops) == 1
        and paths[loops[0].output][name].integrates <= paths[loops[0].output][loops[0].input].integrates
    ]
    if ahead and agents:
        agents["feedforward"] = [*agents.values()][-1] | {"feedforward": ahead}
    if summary["controller"] and len(identified.loops) == 1:
        agents["running"] = _as_agent(summary["controller"], input=identified.loops[0].input)
    agents["lqg"] = {
        "type": "lqg",
        "output_weight": weights,
        "input_weight": [rounded(0.05 * steps[name] ** -2, 5) for name in moved],
    }
    agents["predictive"] = {"type": "predictive", "estimator": "kalman", "output_weight": weights.copy()}
    limits = {end: [model.limits[name][place] for name in moved] for place, end in enumerate(("low", "high"))}
    given = all(name in identified.log.columns.limits for name in moved)
    return {
        "name": f"Controllers for {summary['name']}"[:200],
        "notes": NOTES.format(
            "those that were given"
            if given
            else f"the range that the log shows; give {argument('limits')} for wider ones"
        ),
        "dt": model.dt,
        "steps": next(starts),
        "replications": 20,
        "environment": {"type": "identified", "file": ".", "limits": limits, "load": loads}
        | ({"disturbances": disturbances} if disturbances else {}),
        "setpoint": setpoints,
        **({"baseline": "running"} if "running" in agents else {}),
        "agents": agents,
    }
