"""The margins of a controller that has no matrices, from how it answers a small pulse on its sensors."""

import copy
from typing import Any

import numpy as np

from simkit.compiling.blocks import state_arrays
from simkit.compiling.fields import Floats
from simkit.interfaces.modes import IN_CHARGE
from simkit.methods.margins import pulse_margins

HORIZONS, MOST_TICKS = 30, 3000  # for which the answer is followed
PULSE = 0.01  # deviations of the noise, so that it teaches nothing and meets no limit
LEAST_NOISE = 1e-5  # of the largest reading, so that a pulse on a noiseless sensor stands clear of rounding


def _readings(controller: Any, ticks: int, pulse: Floats) -> Floats:
    """About where a copy of it stands, closed around the nominal model."""
    twin, (A, B, C, _), context = copy.deepcopy(controller), controller.context.loop_model.matrices, controller.context
    sensors, held, state = twin.station.status.sensors, twin.held.copy(), np.zeros(len(A))
    centre, readings = np.nan_to_num(sensors.value), np.zeros((ticks, len(C)))
    twin.loop.state.agents[0].replace(status=twin.station.status._replace(sensors=sensors._replace(screened=False)))
    for name, array in state_arrays(twin.loop.state):
        if name.endswith("gate.usual"):  # nor may a filter set the pulse aside, as it would on a noiseless plant
            array[:] = np.inf
    for tick in range(ticks):
        readings[tick] = C @ state + pulse * (tick == 0)
        twin.act(dict(zip(context.targets, centre + readings[tick])), dict(zip(context.targets, centre)))
        state = A @ state + B @ (twin.held - held)
    return readings


def measured_margins(controller: Any, horizon: int) -> dict[str, float] | None:
    """None if there is no nominal model, or the law is not in charge or is against a limit."""
    nominal, limits = controller.context.plant.nominal, controller.actuators
    if (
        not nominal
        or controller.station.law.journal.current[0] != IN_CHARGE
        or not ((limits.low < controller.held) & (controller.held < limits.high)).all()
    ):
        return None
    sensors = controller.station.status.sensors
    ticks = min(HORIZONS * horizon, MOST_TICKS)
    largest_readings = np.maximum(np.abs(sensors.low), np.abs(sensors.high))
    deviations = np.maximum(sensors.noise, LEAST_NOISE * largest_readings)
    sizes = PULSE * np.where(deviations > 0, deviations, LEAST_NOISE)
    undisturbed = _readings(controller, ticks, 0 * sizes)
    answers = [(_readings(controller, ticks, pulse) - undisturbed) / pulse.sum() for pulse in np.diag(sizes)]
    return pulse_margins(np.stack(answers, axis=-1) * sizes / sizes[:, None], controller.context.dt)
