"""The steps that a compiled agent or plant implements for its state, with `jit.implements`."""

from typing import Any, NamedTuple

import numpy as np

from simkit.core.tape import Tape
from simkit.jit import Floats, Ints, generic, step


class Issued(NamedTuple):
    """Forecasts of one signal, by origin and horizon: a Student t, or with several components a Gaussian mixture."""

    weight: Floats  # (origins, horizons, components)
    mean: Floats  # (origins, horizons, components)
    scale: Floats  # (origins, horizons, components)
    dof: Floats  # (origins, horizons)


def new_issued(origins: int, horizons: int, components: int) -> Issued:
    shape = origins, horizons, components
    return Issued(np.empty(shape), np.empty(shape), np.empty(shape), np.empty(shape[:2]))


@step
def issue(out: Issued, row: int, j: int, component: int, weight: float, mean: float, scale: float, dof: float) -> None:
    out.weight[row, j, component] = weight
    out.mean[row, j, component] = mean
    out.scale[row, j, component] = scale
    out.dof[row, j] = dof


@step
def least_scale(low: float, high: float) -> float:
    """The narrowest forecast allowed for a signal seen in this range. It keeps log scores finite."""
    if high > low:
        return 1e-8 * (high - low)
    return 1e-8 * abs(high) if high == low and high != 0.0 else 1e-8


@step
def widening(dof: float) -> float:
    """How many times wider a Student t's 90% interval is than a Gaussian's, by Fisher's expansion."""
    return 1.0 + (0.9264 + (0.8634 + (0.5976 + 0.2639 / dof) / dof) / dof) / dof


@generic
def learn(state: Any, tape: Tape, now: int) -> None:
    """Take in the ticks from `tape.changed` to `now`. Some may have been seen before, with fewer values."""


@generic
def predict(state: Any, tape: Tape, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int) -> None:
    """Forecast the rising `horizons` into `out[row]`. `ahead[i]` is what is known of tick now + 1 + i."""


@generic
def annotate(state: Any, notes: Floats) -> None:
    """Write what the report should show of the state, such as estimates and weights."""


@generic
def free_response(state: Any, tape: Tape, now: int, bias: Floats, response: Floats) -> None:
    """The target at ticks now, now + 1, … if the inputs stay as they are. `bias` is (level, rate, tick last used):
    the caller's memory of the model's persistent error, which gives integral action."""


@generic
def step_response(state: Any, response: Floats, doubt: Floats) -> bool:
    """Write response[j, input], the target j ticks after a unit step, and each input's relative variance of gain.

    Returns whether the model is ready for use.
    """
    raise NotImplementedError


@generic
def act(state: Any, tape: Tape, now: int, setpoints: Floats, inputs: Floats) -> None:
    """Choose the inputs. They arrive holding the last applied values; `setpoints[i]` is for tick now + i."""


@generic
def staff(policy: Any, i: int, servers: int, busy: float, waiting: int) -> int:
    """How many servers to have from tick i of the block. The tick before ended with so many at work or booting and so
    many customers waiting, and had so many busy on average; `busy` is NaN before the first."""
    raise NotImplementedError


@generic
def sample(plant: Any, i: int, inputs: Floats, true: Floats, measured: Floats) -> None:
    """Write the outputs at tick i of the block. In a closed loop, `inputs` are still those of the tick before."""


@generic
def drive(plant: Any, i: int, inputs: Floats) -> None:
    """Hold the inputs from tick i of the block until the next."""
