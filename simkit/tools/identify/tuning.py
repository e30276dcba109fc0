"""PID settings for an identified plant, which are safe for all that its log leaves open."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from simkit.agents.controllers.design.pid import VALVE_NOISE, paired
from simkit.agents.controllers.design.robust_pid import Plants
from simkit.compiling.fields import Floats
from simkit.methods.margins import FREQUENCIES
from simkit.methods.pid_tuning import move_per_noise
from simkit.methods.process import Curve, Process
from simkit.tools.identify.grading import Finding
from simkit.tools.identify.model import OutputModel, PlantModel
from simkit.tools.loops.feedback import RunningController

BOLDEST = 4.0  # times the running gain. Only dead time bounds an integrator's, and a slow loop shows that least
BEYOND_THE_LOG = 2.0  # where no limits are given, a valve's range is taken to be this many times what it travelled


class LoopModel(NamedTuple):
    """One loop to tune."""

    output: str
    input: str
    plants: Plants
    noise_gain: float  # the most that the input may move in a tick, over the sensor's noise
    running: RunningController | None


def slopes(curve: Curve | None) -> Floats:
    """The least and the greatest."""
    pieces = np.diff(curve.values) / np.diff(curve.points) if curve else np.ones(1)
    return np.array([pieces.min(), pieces.max()])


def _at_extremes(process: Process, model: OutputModel) -> list[Process]:
    """Where it is flattest, and where it is steepest. A loop around an integrator can fail at either."""
    return [process.changed(factor) for factor in np.unique(slopes(process.curve) * slopes(model.curve)).tolist()]


def loop_model(
    plant: PlantModel, output: str, name: str, finding: Finding, running: RunningController | None, limits_given: bool
) -> LoopModel:
    model = plant.outputs[output]
    best, (low, high) = model.paths[name], plant.limits[name]
    extremes = [own for own in _at_extremes(best, model) if own != best]
    possible = [own for process in finding.possible for own in _at_extremes(process, model)]
    plants = Plants([best, *extremes], possible, [_at_extremes(own, model)[-1] for own in finding.draws])
    allowed = VALVE_NOISE * (high - low) * (1 if limits_given else BEYOND_THE_LOG) / (model.noise_sd + 1e-300)
    borne = move_per_noise(abs(running.gain), running.derivative) if running and running.is_known else 0.0
    allowed = min(allowed, BOLDEST * borne) if borne and best.integrates else allowed
    return LoopModel(output, name, plants, max(allowed, borne), running)


def pairing(plant: PlantModel, in_service: Mapping[str, str]) -> dict[str, str]:
    """Each output's input: as the running loops have them, or else by their relative gains. It is empty unless the log
    tells a path for every output."""
    told = plant.determined()
    names = [name for name in plant.inputs if any(name in paths for paths in told.values())]
    if in_service.keys() >= told.keys() or len(names) < len(told):
        pairs = {output: in_service.get(output, "") for output in told}
    elif len(told) == 1:
        pairs = dict.fromkeys(told, names[0])
    else:
        slow = [
            [paths[name].frequency_response(FREQUENCIES[:1], plant.dt)[0] if name in paths else 0j for name in names]
            for paths in told.values()
        ]
        pairs = dict(zip(told, (names[k] for k in paired(np.abs(slow) * np.sign(np.real(slow) - np.imag(slow))))))
    return pairs if all(name in told[output] for output, name in pairs.items()) else {}
