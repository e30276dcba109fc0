"""A scenario in which controllers compete on fitted equations."""

from typing import Any

import numpy as np

from simkit.core.config.errors import argument
from simkit.tools.identify.contest import HELD_FOR, LONGEST_HOLD, NOTES, SHORTEST_HOLD, STEP_SHARE, plant_context
from simkit.tools.identify.description import rounded
from simkit.tools.identify.equations.fitted import FittedEquations

SETPOINT_STEP = 0.5  # of an output's deviation in the log, where no step of the inputs leads to another rest


def equations_contest(fitted: FittedEquations, name: str, max_sensitivity: float) -> dict[str, Any] | None:
    """Steps of the set points to where the inputs can hold them, and then of each disturbance."""
    (inputs, rest), moved = fitted.operating_point, fitted.context.moved
    if fitted.is_poor or not rest or not moved or not fitted.model.limits.keys() >= set(moved):
        return None
    model, steps = fitted.model, STEP_SHARE * np.ptp(fitted.inputs, axis=0)
    if not (nominal := plant_context(model).plant.nominal):
        return None
    rates = np.abs(np.log(np.abs(np.linalg.eigvals(nominal.A)) + 1e-300))
    hold = int(np.clip(min(HELD_FOR / (rates.min() + 1e-12), 2 * len(fitted.readings)), SHORTEST_HOLD, LONGEST_HOLD))
    other, scales = (
        fitted.rest(inputs + steps * (np.arange(steps.size) < len(moved)), rest[0]),
        fitted.found.problem.scales,
    )
    rises = (
        other[1] - rest[1] if other and (np.abs(other[1] - rest[1]) > 0.01 * scales).all() else SETPOINT_STEP * scales
    )

    def there_and_back(start: float, rise: float, first: int) -> dict[str, Any]:
        jumps = {f"{(first + k) * hold} ticks": rounded(start + own, 6) for k, own in enumerate((rise, 0))}
        return {"start": rounded(start, 6), "jumps": jumps}

    controlled = fitted.context.targets[: len(moved)]
    disturbances = {
        own: there_and_back(inputs[k], steps[k], 3 + 2 * (k - len(moved)))
        for k, own in enumerate(fitted.context.inputs)
        if own not in moved
    }
    weights = [rounded(own**-2, 5) for own in scales[: len(moved)]]
    bounded = fitted.columns.limits or "limits" in model.equations
    return {
        "name": f"Controllers for {name}"[:200],
        "notes": NOTES.format(
            "those that were given"
            if bounded
            else f"the range that the log shows; give {argument('limits')} for wider ones"
        ),
        "dt": model.dt,
        "steps": hold * (3 + 2 * len(disturbances)),
        "replications": 20,
        "environment": {"type": "identified", "file": "."} | ({"disturbances": disturbances} if disturbances else {}),
        "setpoint": {own: there_and_back(rest[1][k], rises[k], 1) for k, own in enumerate(controlled)},
        "agents": {
            "pi": {"type": "pid", "derivative": False, "max_sensitivity": max_sensitivity},
            "pid": {"type": "pid", "max_sensitivity": max_sensitivity},
            "predictive": {"type": "predictive", "estimator": "ekf", "output_weight": weights},
        },
    }
