"""The margins of a controller that has no matrices, from how it answers a small pulse on its sensors."""

import copy

import numpy as np

from simkit.compiling.blocks import state_arrays
from simkit.compiling.fields import Floats
from simkit.core.simulation.controller import Controller
from simkit.interfaces.modes import IN_CHARGE
from simkit.methods.margins import pulse_margins

# The answer is followed for so many of the law's horizons, up to so many ticks.
HORIZONS = 30
MOST_TICKS = 3000
PULSE = 0.01  # standard deviations of the noise, so that it teaches nothing and meets no limit
LEAST_NOISE = 1e-5  # of the largest reading, so that a pulse on a noiseless sensor stands clear of rounding


def _trusting_copy(controller: Controller) -> Controller:
    """A copy that sets no reading aside as an outlier, as it would a pulse on a noiseless plant."""
    twin = copy.deepcopy(controller)
    status = twin.station.status
    twin.loop.state.agents[0].replace(status=status._replace(sensors=status.sensors._replace(screened=False)))
    for name, array in state_arrays(twin.loop.state):
        if name.endswith("gate.usual"):
            array[:] = np.inf
    return twin


def _readings(controller: Controller, ticks: int, pulse: Floats) -> Floats:
    """Return the closed-loop response to a pulse on the sensors, with a copy of the controller on the nominal model."""
    twin = _trusting_copy(controller)
    outputs = controller.context.targets
    A, B, C, _ = controller.context.loop_model.matrices
    first_inputs = twin.held.copy()
    centre = np.nan_to_num(twin.station.status.sensors.value)
    setpoints = dict(zip(outputs, centre))
    state = np.zeros(len(A))
    readings = np.zeros((ticks, len(C)))
    readings[0] = pulse
    for tick in range(ticks):
        readings[tick] += C @ state
        twin.act(dict(zip(outputs, centre + readings[tick])), setpoints)
        state = A @ state + B @ (twin.held - first_inputs)
    return readings


def measured_margins(controller: Controller, horizon: int) -> dict[str, float] | None:
    """The margins, or None if there is no nominal model, or the law is not in charge or is against a limit."""
    if not controller.context.plant.nominal or controller.station.law.journal.current[0] != IN_CHARGE:
        return None
    limits = controller.actuators
    if not (np.all(limits.low < controller.held) and np.all(controller.held < limits.high)):
        return None
    sensors = controller.station.status.sensors
    ticks = min(HORIZONS * horizon, MOST_TICKS)
    largest_readings = np.maximum(np.abs(sensors.low), np.abs(sensors.high))
    deviations = np.maximum(sensors.noise, LEAST_NOISE * largest_readings)
    sizes = PULSE * np.where(deviations > 0, deviations, LEAST_NOISE)
    undisturbed = _readings(controller, ticks, 0 * sizes)
    answers = [(_readings(controller, ticks, pulse) - undisturbed) / pulse.sum() for pulse in np.diag(sizes)]
    return pulse_margins(np.stack(answers, axis=-1) * sizes / sizes[:, None], controller.context.dt)
