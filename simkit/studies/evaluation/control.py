"""Running sums of a closed loop's metrics, by segment of the run."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined, kernel
from simkit.interfaces.context import Actuators
from simkit.interfaces.segments import Segments
from simkit.studies.evaluation.steps import Steps, begin_step, follow_step, new_steps, setpoint_change, settling_ticks

TRACKING_METRICS = ("tracking_mse", "peak_error", "tracking_mae", "overshoot", "settling_time")
INPUT_METRICS = ("effort", "input_power", "saturation", "valve_travel", "reversals")
CONTROL_SUMS = TRACKING_METRICS + INPUT_METRICS
SQUARE, PEAK, ABSOLUTE, OVERSHOOT, SETTLING, EFFORT, POWER, SATURATED, TRAVEL, REVERSALS = range(len(CONTROL_SUMS))
WORST_OF = ("peak_error", "overshoot", "settling_time")  # a run's value is that of its worst segment
TOTALS = ("valve_travel", "reversals")  # it is their sum; for the rest, their mean
WHOLE_LOOP = 0  # its sums come before those of each output

ROUNDING = 1e-12  # of a signal's size; a smaller error or move is none
AT_RATE_LIMIT = 1.0 - 1e-9


class ControlSums(NamedTuple):
    edges: Ints
    limits: Actuators
    dt: float
    sums: Floats  # (segment, the whole loop and then each output, CONTROL_SUMS)
    steps: Steps
    last_inputs: Floats
    last_moves: Floats


@inlined
def _close_step(tally: ControlSums, output: int) -> None:
    steps = tally.steps
    if steps.size[output] != 0.0 and steps.began[output] >= tally.edges[0]:
        settling_time = settling_ticks(steps, output) * tally.dt
        for signal in (WHOLE_LOOP, output + 1):
            sums = tally.sums[steps.segment[output], signal]
            sums[OVERSHOOT] = np.fmax(sums[OVERSHOOT], steps.overshoot[output])
            sums[SETTLING] = np.fmax(sums[SETTLING], settling_time)
    steps.size[output] = 0.0


@inlined
def _track_steps(tally: ControlSums, output: int, tick: int, segment: int, value: float, setpoint: float) -> None:
    steps = tally.steps
    change = setpoint_change(steps, output, tick, value, setpoint)
    if change != 0.0 and steps.last_change[output] != 0.0:  # two changes running are a ramp
        steps.size[output] = 0.0
    elif change != 0.0:
        _close_step(tally, output)
        begin_step(steps, output, tick, segment, change)
    steps.setpoint[output] = setpoint
    steps.last_change[output] = change
    if steps.size[output] != 0.0 and follow_step(steps, output, tick, value - setpoint):
        _close_step(tally, output)


@inlined
def _add_inputs(tally: ControlSums, sums: Floats, inputs: Floats, outputs: int, is_scored: bool) -> None:
    limits = tally.limits
    saturated = 0
    for k in range(tally.last_inputs.size):
        value = inputs[k]
        move = value - tally.last_inputs[k]
        has_moved = abs(move) > ROUNDING * abs(value)
        if value <= limits.low[k] or value >= limits.high[k] or abs(move) >= AT_RATE_LIMIT * limits.rate[k]:
            saturated += 1
        if is_scored:
            sums[EFFORT] += move * move
            sums[POWER] += (value - limits.initial[k]) ** 2
            sums[TRAVEL] += abs(move)
            if has_moved and move * tally.last_moves[k] < 0.0:
                sums[REVERSALS] += 1.0
        if has_moved:
            tally.last_moves[k] = move
        tally.last_inputs[k] = value
    spare = max(tally.last_inputs.size - outputs, 0)  # inputs that are not needed rest at their limits
    if is_scored and saturated > spare:
        sums[SATURATED] += 1.0


@inlined
def _add_error(sums: Floats, error: float, share: float) -> None:
    sums[SQUARE] += share * error * error
    sums[PEAK] = max(sums[PEAK], error)
    sums[ABSOLUTE] += share * error


@kernel
def _add(tally: ControlSums, first: int, true: Floats, setpoints: Floats, inputs: Floats) -> None:
    outputs = true.shape[1]
    segment = 0
    for i in range(len(true)):
        tick = first + i
        while tick >= tally.edges[segment + 1]:
            segment += 1
        is_scored = tick >= tally.edges[0]
        sums = tally.sums[segment]
        _add_inputs(tally, sums[WHOLE_LOOP], inputs[i], outputs, is_scored)
        for output in range(outputs):
            setpoint = setpoints[i, output]
            _track_steps(tally, output, tick, segment, true[i, output], setpoint)
            error = abs(true[i, output] - setpoint)
            if is_scored and error > ROUNDING * abs(setpoint):
                _add_error(sums[WHOLE_LOOP], error, 1.0 / outputs)
                _add_error(sums[output + 1], error, 1.0)


class ControlTally:
    """`first_outputs` are those that the plant is meant to start at, or NaN. A set point elsewhere is a first step."""

    def __init__(
        self,
        segments: Segments,
        limits: Actuators,
        first_outputs: Floats,
        noise_sd: Floats,
        dt: float,
    ) -> None:
        sums = np.zeros((segments.count, 1 + first_outputs.size, len(CONTROL_SUMS)))
        sums[..., [OVERSHOOT, SETTLING]] = np.nan
        self.state = ControlSums(
            edges=segments.edges,
            limits=limits,
            dt=dt,
            sums=sums,
            steps=new_steps(first_outputs, noise_sd),
            last_inputs=limits.initial.copy(),
            last_moves=np.zeros(limits.initial.size),
        )

    def add(self, first: int, true: Floats, setpoints: Floats, inputs: Floats) -> None:
        _add(self.state, first, true, setpoints, inputs)

    def finish(self) -> Floats:
        for output in range(self.state.steps.size.size):
            _close_step(self.state, output)
        return self.state.sums
