"""A scenario in which controllers compete on fitted equations."""

import itertools

import numpy as np

from simkit.tools.identify.contest import (
    HELD_FOR,
    LONGEST_HOLD,
    SHORTEST_HOLD,
    STEP_SHARE,
    Scenario,
    scenario_head,
    there_and_back,
)
from simkit.tools.identify.equations.fitted import FittedEquations
from simkit.tools.identify.plant import plant_context
from simkit.tools.identify.step_tests import rounded

SETPOINT_STEP = 0.5  # of an output's deviation in the log, where no step of the inputs leads to another rest
LEAST_RISE = 0.01  # of that deviation, for a rest to be another one
LONGEST_IN_LOGS = 2  # lengths of the log, for which a step is held at most


def equations_contest(fitted: FittedEquations, name: str, max_sensitivity: float) -> Scenario | None:
    """Return steps of the set points to where the inputs can hold them, and then of each disturbance."""
    inputs, rest = fitted.operating_point
    context = fitted.context
    moved = context.moved
    if fitted.is_poor or not rest or not moved or not fitted.model.limits.keys() >= set(moved):
        return None
    model = fitted.model
    nominal = plant_context(model).plant.nominal
    if not nominal:
        return None
    slowest_rate = np.abs(np.log(np.abs(np.linalg.eigvals(nominal.A)) + 1e-300)).min()
    hold = min(HELD_FOR / (slowest_rate + 1e-12), LONGEST_IN_LOGS * len(fitted.readings))
    hold = int(np.clip(hold, SHORTEST_HOLD, LONGEST_HOLD))

    resting_state, resting_outputs = rest
    steps = STEP_SHARE * np.ptp(fitted.inputs, axis=0)
    stepped_inputs = inputs.copy()
    stepped_inputs[: len(moved)] += steps[: len(moved)]
    scales = fitted.found.problem.scales
    rises = SETPOINT_STEP * scales
    if other_rest := fitted.rest(stepped_inputs, resting_state):
        reached = other_rest[1] - resting_outputs
        if (np.abs(reached) > LEAST_RISE * scales).all():
            rises = reached

    setpoints = {
        output: there_and_back(resting_outputs[k], rises[k], iter((hold, 2 * hold)))
        for k, output in enumerate(context.targets[: len(moved)])
    }
    times = itertools.count(3 * hold, hold)
    environment: Scenario = {"type": "identified", "file": "."}
    if len(context.inputs) > len(moved):
        environment["disturbances"] = {
            context.inputs[k]: there_and_back(inputs[k], steps[k], times) for k in range(len(moved), len(inputs))
        }
    output_weights = [rounded(scale**-2, 5) for scale in scales[: len(moved)]]
    limits_are_given = bool(fitted.columns.limits) or "limits" in model.equations
    return scenario_head(name, model.dt, limits_are_given) | {
        "steps": next(times),
        "environment": environment,
        "setpoint": setpoints,
        "agents": {
            "pi": {"type": "pid", "derivative": False, "max_sensitivity": max_sensitivity},
            "pid": {"type": "pid", "max_sensitivity": max_sensitivity},
            "predictive": {"type": "predictive", "estimator": "ekf", "output_weight": output_weights},
        },
    }
