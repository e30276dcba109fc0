"""The ports: the steps by which blocks call each other. A block implements some of them, with `implements`.

A port's first argument is the block's state, which may be of any class. That class selects the implementation.
"""

from typing import NamedTuple

import numba
import numpy as np

from simkit.compiling.fields import Floats, Ints, counter, same_shape, unsigned
from simkit.compiling.kernels import inlined, port
from simkit.interfaces.history import History, new_history

GAUSSIAN_HALF_WIDTH = 1.6449  # of a 90% interval, in standard deviations


@same_shape("weight", "mean", "scale")
class Issued(NamedTuple):
    """Forecasts of one signal, by origin and horizon: a Student t, or with several components a Gaussian mixture."""

    weight: Floats  # (origins, horizons, components)
    mean: Floats  # (origins, horizons, components)
    scale: Floats  # (origins, horizons, components)
    dof: Floats  # (origins, horizons)


def new_issued(origins: int, horizons: int, components: int) -> Issued:
    """Return room for forecasts. The allocator keeps one large block for the next run, but would give back three."""
    weight, mean, scale = np.empty((3, origins, horizons, components))
    return Issued(weight=weight, mean=mean, scale=scale, dof=np.empty((origins, horizons)))


@inlined
def issue(out: Issued, row: int, j: int, component: int, weight: float, mean: float, scale: float, dof: float) -> None:
    at = unsigned(row)
    out.weight[at, j, component] = weight
    out.mean[at, j, component] = mean
    out.scale[at, j, component] = scale
    out.dof[at, j] = dof


@inlined
def least_scale(low: float, high: float) -> float:
    """The narrowest forecast allowed for a signal seen in this range. It keeps log scores finite."""
    if high > low:
        return 1e-8 * (high - low)
    return 1e-8 * abs(high) if high == low and high != 0.0 else 1e-8


@inlined
def widening(dof: float) -> float:
    """How many times wider a Student t's 90% interval is than a Gaussian's, by Fisher's expansion."""
    return 1.0 + (0.9264 + (0.8634 + (0.5976 + 0.2639 / dof) / dof) / dof) / dof


class Places(NamedTuple):
    """Where each part of a point's vector begins. The state begins at 0."""

    inputs: int
    one: int  # a constant 1
    noise: int  # independent draws of unit variance
    inner: int  # whatever the model works out on the way
    true: int
    measured: int
    following: int
    end: int

    @classmethod
    def of(cls, inputs: int, outputs: int, noises: int = 0, states: int = 0, inner: int = 0) -> "Places":
        """From the number of each. A model that keeps its state to itself has no states here."""
        return cls(*np.cumsum([states, inputs, 1, noises, inner, outputs, outputs, states]).tolist())


class Point(NamedTuple):
    """The arguments and the results of a model's `f` and `h`."""

    at: Places
    values: Floats
    parameters: Floats


class Arguments(NamedTuple):
    """Of a plant's own expressions: its states, inputs and parameters, and where their values go."""

    x: Floats
    u: Floats
    p: Floats
    out: Floats


_HISTORY = new_history(1, 1)
_ROW = np.empty(0)
_TABLE = np.empty((0, 0))
_INTS = counter()
_POINT = Point(Places(*range(8)), _ROW, _ROW)


@port(_HISTORY, 0)
def learn(state: object, history: History, now: int) -> None:
    """Take in the ticks from `history.changed` to `now`. Some may have been seen before, with fewer values."""


@port(_HISTORY, 0, _TABLE, _INTS, new_issued(0, 0, 0), 0)
def predict(state: object, history: History, now: int, ahead: Floats, horizons: Ints, out: Issued, row: int) -> None:
    """Forecast the rising `horizons` into `out[row]`. `ahead[i]` is what is known of tick now + 1 + i."""


@port(_ROW)
def diagnose(state: object, diagnostics: Floats) -> None:
    """Write what the report should show of the state, such as estimates and weights."""


@port(_HISTORY, 0, _ROW, _ROW)
def free_response(state: object, history: History, now: int, bias: Floats, response: Floats) -> None:
    """The target at ticks now, now + 1, … if the inputs stay as they are. `bias` is (level, rate, tick last used):
    the caller's memory of the model's persistent error, which gives integral action."""


@port(_TABLE, _ROW, returns=numba.boolean)
def step_response(state: object, response: Floats, gain_variance: Floats) -> bool:
    """Write response[j, input], the target j ticks after a unit step, and each input's relative variance of gain.

    Returns whether the model is ready for use.
    """
    return False


@port(_TABLE)
def output_weights(state: object, weights: Floats) -> None:
    """If it regresses on outputs, write weights[output, lag]. Its responses hold the other outputs as they are."""


@port(_HISTORY, 0, _TABLE, _ROW)
def act(state: object, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    """Choose the inputs. They arrive holding the last applied values; `setpoints[i]` is for tick now + i."""


@port(0, _ROW)
def operate(state: object, mode: int, inputs: Floats) -> None:
    """Put a controller in a mode, with these inputs. In manual, NaN holds an input. Tracking lasts for one tick."""


@port(_ROW)
def tell(state: object, out: Floats) -> None:
    """Write a controller's condition, as `LoopStatus` has it, and the reading of its first output that it believes."""


@port(_HISTORY, 0, _TABLE, _ROW, 0.0, returns=numba.boolean)
def propose(state: object, history: History, now: int, setpoints: Floats, inputs: Floats, doubt: float) -> bool:
    """As `act`, if the relative variance of each gain is under `doubt`. Returns whether it is."""
    return False


@port(_POINT)
def f(model: object, point: Point) -> None:
    """Write the state a tick later, from the point's state, inputs, parameters and noise. Nothing else changes."""


@port(_POINT)
def h(model: object, point: Point) -> None:
    """Write the true and the measured outputs, from the same."""


@port(Arguments(_ROW, _ROW, _ROW, _ROW))
def rates(expressions: object, given: Arguments) -> None:
    """The states' derivatives or, in discrete time, their next values."""


@port(Arguments(_ROW, _ROW, _ROW, _ROW))
def readings(expressions: object, given: Arguments) -> None:
    """The events' conditions and values, and then the outputs."""


@port(_ROW, returns=numba.float64)
def predict_row(regression: object, row: Floats) -> float:
    """A user's regression: the target that these regressors give."""
    return np.nan


@port(_ROW, 0.0)
def update_row(regression: object, row: Floats, value: float) -> None:
    """A user's regression: learn that these regressors gave this target."""


@port(_ROW, _ROW, _ROW)
def decide(controller: object, values: Floats, setpoints: Floats, inputs: Floats) -> None:
    """A user's controller: write the inputs, from the readings, then the disturbances, and the set points."""


@port(_ROW)
def note_applied(controller: object, inputs: Floats) -> None:
    """A user's controller: take note of the inputs that were applied at the last tick."""


@port(returns=numba.boolean)
def is_relearning(state: object) -> bool:
    """Whether the data have just contradicted the model, which is being learned again and needs a little time."""
    return False


@port(_ROW)
def restrain_moves(state: object, moves: Floats) -> None:
    """Shorten a controller's moves, if they go further than the model can now be trusted."""
