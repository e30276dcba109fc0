"""Running sums of a closed loop's metrics, by segment of the run."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined, kernel
from simkit.interfaces.context import Actuators
from simkit.studies.evaluation.tally import Segments

CONTROL_SUMS = (
    *("tracking_mse", "peak_error", "tracking_mae", "overshoot", "settling_time"),
    *("effort", "input_power", "saturation", "valve_travel", "reversals"),
)
OF_OUTPUTS = 5  # the first so many are also kept for each output
WORST_OF, TOTALS = ("peak_error", "overshoot", "settling_time"), ("valve_travel", "reversals")
SQUARE, PEAK, ABSOLUTE, OVERSHOOT, SETTLING, EFFORT, POWER, SATURATED, TRAVEL, REVERSALS = range(10)
BAND = 0.02  # of a step

# A step of the set point: its tick, size and segment, the furthest overshoot, the last tick outside the band, the
# longest stay inside it before then, the newest tick, and the set point with its latest change.
BEGAN, SIZE, SEGMENT, FURTHEST, OUTSIDE, STAYED, NEWEST, LEVEL, CHANGE = range(9)


class ControlSums(NamedTuple):
    edges: Ints
    limits: Actuators
    dt: float
    sums: Floats  # (segment, the whole loop and then each output, CONTROL_SUMS)
    steps: Floats  # (outputs, 9): the one in hand; its size is 0 if there is none
    previous: Floats  # (2, inputs): the last values, and the direction of their last moves


@inlined
def _close_step(tally: ControlSums, output: int) -> None:
    """An output that has stayed in the band no longer than it did before is only passing through, and never settles."""
    step = tally.steps[output]
    if step[SIZE] != 0.0 and step[BEGAN] >= tally.edges[0]:
        settled = step[NEWEST] - step[OUTSIDE] > step[STAYED] + (step[STAYED] > 0.0)
        for signal in (0, output + 1):
            own = tally.sums[int(step[SEGMENT]), signal]
            own[OVERSHOOT] = np.fmax(own[OVERSHOOT], step[FURTHEST])
            own[SETTLING] = np.fmax(
                own[SETTLING], (step[OUTSIDE] + 1.0 - step[BEGAN]) * tally.dt if settled else np.inf
            )
    step[SIZE] = 0.0


@inlined
def _follow_step(tally: ControlSums, output: int, tick: int, segment: int, value: float, setpoint: float) -> None:
    """A step has settled once it has stayed in the band for twice as long as it took, so a later load does not
    count."""
    step = tally.steps[output]
    change = setpoint - (value if np.isnan(step[LEVEL]) else step[LEVEL])
    change *= abs(change) > 1e-3 * abs(setpoint) or tick > 0
    if change != 0.0:
        step[SIZE] *= step[CHANGE] == 0.0  # two changes running are a ramp
        _close_step(tally, output)
        if step[CHANGE] == 0.0:
            step[BEGAN], step[SIZE], step[SEGMENT], step[FURTHEST], step[OUTSIDE] = tick, change, segment, 0.0, tick - 1
            step[STAYED] = 0.0
    step[LEVEL], step[CHANGE] = setpoint, change
    if step[SIZE] != 0.0:
        beyond = (value - setpoint) / step[SIZE]
        step[FURTHEST], step[NEWEST] = max(step[FURTHEST], beyond), tick
        if abs(beyond) > BAND:
            step[STAYED], step[OUTSIDE] = max(step[STAYED], tick - 1 - step[OUTSIDE]), tick
        if tick - step[OUTSIDE] > 2.0 * (step[OUTSIDE] - step[BEGAN]) + 10.0:
            _close_step(tally, output)


@kernel
def _add(tally: ControlSums, first: int, true: Floats, setpoints: Floats, inputs: Floats) -> None:
    outputs, segment, limits, previous = true.shape[1], 0, tally.limits, tally.previous
    for i in range(len(true)):
        while first + i >= tally.edges[segment + 1]:
            segment += 1
        own, scored, saturated = tally.sums[segment], first + i >= tally.edges[0], 0
        for k in range(previous.shape[1]):
            value, move = inputs[i, k], inputs[i, k] - previous[0, k]
            saturated += value <= limits.low[k] or value >= limits.high[k] or abs(move) >= limits.rate[k] * (1.0 - 1e-9)
            if scored:
                own[0, EFFORT] += move * move
                own[0, POWER] += (value - limits.initial[k]) ** 2
                own[0, TRAVEL] += abs(move)
            if abs(move) > 1e-12 * abs(value):
                own[0, REVERSALS] += scored and move * previous[1, k] < 0.0
                previous[1, k] = move
            previous[0, k] = value
        own[0, SATURATED] += scored and saturated > max(previous.shape[1] - outputs, 0)  # spare inputs rest at limits
        for k in range(outputs):
            _follow_step(tally, k, first + i, segment, true[i, k], setpoints[i, k])
            error = abs(true[i, k] - setpoints[i, k]) * scored
            for signal, share in ((0, 1.0 / outputs), (k + 1, 1.0)):
                own[signal, SQUARE] += share * error * error
                own[signal, PEAK] = max(own[signal, PEAK], error)
                own[signal, ABSOLUTE] += share * error


class ControlTally:
    """`first_outputs` are those that the plant is meant to start at, or NaN. A set point elsewhere is a first step."""

    def __init__(self, segments: Segments, limits: Actuators, first_outputs: Floats, dt: float) -> None:
        sums, steps = (
            np.zeros((segments.count, 1 + first_outputs.size, len(CONTROL_SUMS))),
            np.zeros((first_outputs.size, 9)),
        )
        sums[..., [OVERSHOOT, SETTLING]], steps[:, LEVEL] = np.nan, first_outputs
        self.state = ControlSums(
            segments.edges, limits, dt, sums, steps, np.array([limits.initial, 0 * limits.initial])
        )

    def add(self, first: int, true: Floats, setpoints: Floats, inputs: Floats) -> None:
        _add(self.state, first, true, setpoints, inputs)

    def finish(self) -> Floats:
        for output in range(len(self.state.steps)):
            _close_step(self.state, output)
        return self.state.sums
