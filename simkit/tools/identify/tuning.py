"""The loops of an identified plant: which input holds each output, and the plants that its settings must hold."""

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


def _extreme_slopes(curve: Curve | None) -> Floats:
    slopes = np.diff(curve.values) / np.diff(curve.points) if curve else np.ones(1)
    return np.array([slopes.min(), slopes.max()])


def _at_extremes(process: Process, model: OutputModel) -> list[Process]:
    """Return a process at its flattest and at its steepest. A loop around an integrator can fail at either."""
    factors = np.unique(_extreme_slopes(process.curve) * _extreme_slopes(model.curve))
    return [process.changed(factor) for factor in factors.tolist()]


def loop_model(
    plant: PlantModel, output: str, name: str, finding: Finding, running: RunningController | None, limits_given: bool
) -> LoopModel:
    """Return the loop in which the input with this name holds an output."""
    model = plant.outputs[output]
    best = model.paths[name]
    plants = Plants(
        expected=[best, *(process for process in _at_extremes(best, model) if process != best)],
        possible=[extreme for process in finding.possible for extreme in _at_extremes(process, model)],
        draws=[_at_extremes(drawn, model)[-1] for drawn in finding.draws],
    )
    low, high = plant.limits[name]
    valve_range = high - low if limits_given else BEYOND_THE_LOG * (high - low)
    noise_gain = VALVE_NOISE * valve_range / (model.noise_sd + 1e-300)
    if running and running.is_known:
        already_borne = move_per_noise(abs(running.gain), running.derivative)
        if best.integrates:
            noise_gain = min(noise_gain, BOLDEST * already_borne)
        noise_gain = max(noise_gain, already_borne)
    return LoopModel(output, name, plants, noise_gain, running)


def _static_gain(process: Process | None, dt: float) -> float:
    """Return the response at the lowest frequency, with an integrator's turned so that it is real."""
    if process is None:
        return 0.0
    return float(np.copysign(abs(process.frequency_response(FREQUENCIES[:1], dt)[0]), process.figures["gain"]))


def pairing(plant: PlantModel, in_service: Mapping[str, str]) -> dict[str, str]:
    """Return each output's input: as the running loops have them, or else by their relative gains.

    It is empty unless the log tells the path of every pair.
    """
    told = plant.determined()
    names = [name for name in plant.inputs if any(name in paths for paths in told.values())]
    if in_service.keys() >= told.keys() or len(names) < len(told):
        pairs = {output: in_service.get(output, "") for output in told}
    elif len(told) == 1:
        pairs = dict.fromkeys(told, names[0])
    else:
        gains = [[_static_gain(paths.get(name), plant.dt) for name in names] for paths in told.values()]
        pairs = {output: names[k] for output, k in zip(told, paired(np.array(gains)))}
    return pairs if all(name in told[output] for output, name in pairs.items()) else {}
