"""The step test to propose where a log cannot tell a path: short, and safe even if the plant integrates."""

import math
from typing import NotRequired, TypedDict

import numpy as np

from simkit.compiling.fields import Floats
from simkit.methods.filtering import lfilter
from simkit.methods.robust import deviation
from simkit.tools.loops.stretches import Loop

ABOVE_NOISE = 10.0  # deviations of the output at rest, by which a test should move it
BOLDEST_MOVE = 0.25  # of the output's size: no operator would let a test move it further
SMALL_STEP = 0.01  # of an input's range
USUAL_STEP = 0.05
LARGE_STEP = 0.1
SETTLING = 4.0  # response times, for which a step is held
SHORTEST_HOLD = 20  # ticks
DRIFT_TICKS = 50  # a log is sampled to suit its loop, so slower movements are taken for the loads' drift
WELL_EXPLAINED = 0.6  # of the input's moves, for the running controller's settings to be relied on
CRITICAL_DAMPING = 4.0  # an integrator's rate, times the gain and the integral time of a PI that damps it critically


class StepTest(TypedDict):
    """Sizes are in the signals' own units, and the hold is in the log's unit of time."""

    step: float  # of the input
    hold: float
    turn_back_at: float  # the change of the output at which a step is ended early
    setpoint_step: NotRequired[float]


def rounded(value: float, digits: int = 2) -> float:
    """Round to so many significant digits."""
    return float(f"{value:.{digits}g}")


def _without_drift(values: Floats) -> Floats:
    return np.asarray(lfilter([1, -1], [1, -math.exp(-1 / DRIFT_TICKS)], values - values[0]))


def _correlation_time(values: Floats) -> int:
    """Return the ticks in which the autocorrelation falls by a factor of e, from its value beyond the white noise."""
    centred = values - values.mean()
    first = centred[1:] @ centred[:-1]
    lags = range(2, min(DRIFT_TICKS, values.size))
    return next((lag for lag in lags if centred[lag:] @ centred[:-lag] <= first / math.e), DRIFT_TICKS)


def step_test(
    inputs: Floats, output: Floats, loop: Loop, limits: tuple[float, float] | None, band: float, dt: float
) -> StepTest:
    """Size a test on what is known of a loop.

    A log that cannot tell the plant cannot tell whether it integrates. So where the running controller is known, the
    step of the input is one that would keep a level, tuned in the usual way, within bounds for the whole hold.

    Parameters
    ----------
    inputs, output
        With a value at every tick.
    loop
        Who moved the input, and the set point and the controller if there are any.
    limits
        Of the input, if they are known.
    band
        Of a sticky valve, which a step must cross before it has any effect.
    dt
        The time between ticks.
    """
    input_range = limits[1] - limits[0] if limits else float(np.abs(inputs).max()) or 1.0
    errors = _without_drift(output if loop.setpoint is None else output - loop.setpoint)
    clear_move = ABOVE_NOISE * deviation(errors - np.median(errors))
    has_level = output.min() * output.max() >= 0
    room = BOLDEST_MOVE * float(np.median(np.abs(output))) if has_level else float(np.ptp(output))
    room = room or clear_move

    controller = loop.controller
    if controller and controller.is_known and controller.reset and controller.explained > WELL_EXPLAINED:
        integral_ticks = controller.gain / controller.reset
        hold = max(SETTLING * integral_ticks, SHORTEST_HOLD)
        rate_if_level = CRITICAL_DAMPING / abs(controller.gain * integral_ticks)
        step = min(max(room / (rate_if_level * hold), SMALL_STEP * input_range), USUAL_STEP * input_range)
    else:
        hold = max(SETTLING * _correlation_time(errors), SHORTEST_HOLD)
        if loop.closed:  # the loop has borne its own moves
            step = min(max(2 * float(_without_drift(inputs).std()), SMALL_STEP * input_range), USUAL_STEP * input_range)
        else:  # the moves so far have had no clear effect
            step = min(max(2 * float(np.ptp(inputs)), USUAL_STEP * input_range), LARGE_STEP * input_range)

    test = StepTest(step=rounded(step + band, 1), hold=rounded(dt * hold), turn_back_at=rounded(room))
    if loop.closed and clear_move > 0 and (clear_move < room or not has_level):
        test["setpoint_step"] = rounded(clear_move, 1)
        test["turn_back_at"] = rounded(min(3 * clear_move, max(room, clear_move)))
    return test
