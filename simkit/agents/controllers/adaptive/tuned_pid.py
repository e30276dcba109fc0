"""The self-tuner with a PID as its law."""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field

from simkit.agents.controllers.adaptive.model import (
    VALVE_NOISE,
    Model,
    design,
    input_for,
    rescale,
    sample_all,
    slope_at,
    steer_flows,
)
from simkit.agents.controllers.adaptive.process_filter import DECAY, LOAD, PATH, RATE, magnitude, phase_lag
from simkit.agents.controllers.adaptive.record import Record
from simkit.agents.controllers.adaptive.settings import PROCESS_DIAGNOSTICS, AdaptiveSettings, require_single_loop
from simkit.agents.controllers.adaptive.supervisor import Supervisor, self_tuner_of
from simkit.agents.controllers.adaptive.tuner import SelfTuner
from simkit.agents.controllers.design.pid import Design, in_three_forms
from simkit.agents.controllers.laws.pid import PidLaw, design_of, new_pid, regulate
from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats, Scratch, cell
from simkit.compiling.kernels import implements, inlined
from simkit.core.simulation.controller import Controller
from simkit.core.simulation.laws import LoopStatus
from simkit.interfaces.context import Context
from simkit.interfaces.descriptions import ControllerDescription
from simkit.methods.margins import FREQUENCIES, single_loop_margins
from simkit.methods.pid_tuning import DERIVATIVE, GAIN, RESET, SPREAD, pid_response, tune_pid

POINTS = 70  # of the frequency response
LOWEST = 1 / 60  # its lowest frequency, over the crossover
HIGHEST = 15.0  # and its highest
EASINGS = 12  # how often a bound that an unstable plant cannot keep is eased
EASING = 1.2  # and by what factor
CLOSING = 1.3  # of the gain, with which a far set point is approached
STEPPED = 6.0  # deviations of the noise; a change of the set point as large as this begins an approach
ARRIVED = 0.05  # of the error at which an approach began


class TunedPid(NamedTuple):
    pid: PidLaw
    bound: float
    with_derivative: bool
    approach: Floats  # the error at which it began, or 0 if there is none
    setpoint: Floats  # at the last tick
    plant: Scratch[Floats]
    circle: Scratch[Floats]
    found: Scratch[Floats]
    eased: Scratch[Floats]


@inlined
def _tabulate_response(plant: Floats, paths: Floats, lowest: float, highest: float) -> None:
    """Write rows of a frequency, and the real and the imaginary part of the model's response there."""
    for point in range(POINTS):
        frequency = lowest * (highest / lowest) ** (point / (POINTS - 1))
        size = magnitude(paths, 0, frequency)
        lag = phase_lag(paths, 0, frequency)
        plant[point, 0] = frequency
        plant[point, 1] = size * math.cos(lag)
        plant[point, 2] = -size * math.sin(lag)


@implements(design, TunedPid)
def _design(law: TunedPid, model: Model, stride: int, slowing: float) -> None:
    paths = model.paths[0]
    pid = law.pid
    found = law.found
    lowest = LOWEST * model.crossover[0]
    highest = min(HIGHEST * model.crossover[0], math.pi)
    _tabulate_response(law.plant[0], paths, lowest, highest)
    noise_gain = VALVE_NOISE * model.ranges[0] / model.noise[0]
    unstable = paths[DECAY] < -lowest
    spread = SPREAD if law.with_derivative else 0.0
    for easings in range(EASINGS):
        easing = EASING**easings
        law.eased[0] = law.bound * easing
        tune_pid(law.plant, law.circle, law.eased, noise_gain * easing, spread, unstable, found)
        if found[RESET] > 0.0:
            pid.gain[0] = math.copysign(found[GAIN], paths[RATE]) / slowing
            pid.reset[0] = found[RESET] / found[GAIN]
            pid.derivative[0] = found[DERIVATIVE]
            break
    pid.integral[0] = np.nan
    sample_all(model, stride, model.crossover[0])


@implements(rescale, TunedPid)
def _rescale(law: TunedPid, model: Model, stride: int, factor: float) -> None:
    law.pid.gain[0] = law.pid.gain[0] / factor
    law.pid.integral[0] = np.nan
    sample_all(model, stride, model.crossover[0])


@implements(steer_flows, TunedPid)
def _steer(law: TunedPid, model: Model, record: Record, status: LoopStatus, setpoints: Floats, flows: Floats) -> None:
    """After a new design, a spell at a limit or a step of the set point, the integral is the model's until it arrives.

    An integral that summed the error all that way would have to give it back as overshoot.
    """
    pid = law.pid
    paths = model.paths[0]
    setpoint = setpoints[0, 0]
    error = setpoint - status.sensors.value[0]
    stepped = abs(setpoint - law.setpoint[0]) > STEPPED * model.noise[0]
    law.setpoint[0] = setpoint
    at_limit = not model.limits.low[0] < flows[0] < model.limits.high[0]
    begins = stepped or at_limit or np.isnan(pid.integral[0])
    if begins and abs(error) >= abs(law.approach[0]):
        law.approach[0] = error
    if status.resumed[0] or not (begins or (error / law.approach[0] > ARRIVED and law.approach[0])):
        law.approach[0] = 0.0
    else:
        needed = (paths[DECAY] * setpoint - model.filters[0, LOAD]) / paths[RATE]
        for k in range(1, record.inputs.shape[1]):
            needed -= paths[RATE + PATH * k] * record.inputs[record.length[0] - 1, k] / paths[RATE]
        needed = min(max(needed, model.limits.low[0]), model.limits.high[0])
        closing = max(CLOSING - paths[DECAY] / paths[RATE] / pid.gain[0], 0.0)
        pid.integral[0] = needed - (1.0 - closing) * pid.gain[0] * error
    regulate(pid, status, model.limits, setpoints[0], flows)


def _pid_of(tuner: SelfTuner) -> PidLaw:
    assert isinstance(tuner.law, TunedPid)
    return tuner.law.pid


class AdaptivePid(AdaptiveSettings):
    """A PID for one loop that tunes itself, and goes on doing so. It learns as the self-tuning `predictive` does."""

    max_sensitivity: float = Field(1.6, gt=1.05, le=10)
    """The bound under which it is tuned for the best rejection of loads. Lower is more robust."""
    derivative: bool = True
    """False makes it a PI."""

    tunable = {"max_sensitivity": (1.2, 2.4)}
    bumpless = True

    def tuned_law(self, context: Context) -> TunedPid:
        require_single_loop(context)
        untuned = Design(inputs=[0], gains=np.zeros(1), resets=np.zeros(1), derivatives=np.zeros(1))
        return TunedPid(
            pid=new_pid(untuned, context),
            bound=float(self.max_sensitivity),
            with_derivative=self.derivative,
            approach=cell(),
            setpoint=cell(np.nan),
            plant=np.zeros((1, POINTS, 3)),
            circle=np.zeros((POINTS, 2)),
            found=np.zeros(3),
            eased=cell(),
        )

    def build(self, context: Context) -> tuple[Supervisor, list[str]]:
        return self.supervised(context, Parts()), [*PROCESS_DIAGNOSTICS, "phase/"]

    def margins(self, controller: Controller) -> dict[str, float] | None:
        """On its own model, if that rests or integrates."""
        tuner = self_tuner_of(controller.station.law)
        pid = _pid_of(tuner)
        paths = tuner.model.paths[0].copy()
        if not pid.gain[0] or paths[DECAY] < -LOWEST * tuner.model.crossover[0]:
            return None
        paths[DECAY] = max(paths[DECAY], 0.0)
        sizes = np.array([magnitude(paths, 0, frequency) for frequency in FREQUENCIES])
        lags = np.array([phase_lag(paths, 0, frequency) for frequency in FREQUENCIES])
        feedback = pid_response(FREQUENCIES, abs(pid.gain[0]), pid.reset[0], pid.derivative[0])
        return single_loop_margins(sizes * np.exp(-1j * lags) * feedback, controller.context.dt)

    def described(self, law: Supervisor, context: Context) -> ControllerDescription:
        """With the gain that it has at the input that it last chose."""
        tuner = self_tuner_of(law)
        model = tuner.model
        found = design_of(_pid_of(tuner))
        slope = slope_at(model, input_for(model, tuner.wanted[0]))
        return {"tuning": in_three_forms(found._replace(gains=found.gains / slope), context.moved, context.dt)}
