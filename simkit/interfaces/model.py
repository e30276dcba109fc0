"""A model of a plant: what the simulator steps, filters and controllers call, and identification returns."""

import functools
from collections.abc import Callable
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import COMPILED, Floats
from simkit.compiling.kernels import kernel
from simkit.interfaces.ports import Places, Point, f, h
from simkit.methods.linear import LinearModel

RELATIVE_STEP = 1e-4  # of a signal's value, for its slope
FIRST_STEP = 1e-6  # for a signal that is 0
STEP_RATIO = 100.0
SLOPE_TOLERANCE = 1e-7


class Model(Block):
    """A block with the pure ports `f` and `h`, and the point at which it starts.

    Its noises are independent and of unit variance; `f` and `h` scale them. The states after the first
    `uncertain` are only past inputs.
    """

    def __init__(
        self, state: tuple[object, ...], at: Places, initial: Floats, parameters: Floats, uncertain: int = 0
    ) -> None:
        super().__init__(state)
        self.at = at
        self.initial = initial
        self.parameters = parameters
        self.uncertain = uncertain or at.inputs

    def point(
        self, x: ArrayLike | None = None, u: ArrayLike = 0.0, p: ArrayLike | None = None, w: ArrayLike = 0.0
    ) -> Point:
        """Return the point with this state, inputs, parameters and noise: by default the first and the nominal."""
        at = self.at
        values = np.zeros(at.end)
        values[: at.inputs] = self.initial if x is None else x
        values[at.inputs : at.one] = u
        values[at.one] = 1.0
        values[at.noise : at.inner] = w
        return Point(at, values, np.array(self.parameters if p is None else p, dtype=float))

    def evaluate(self, port: Callable[[object, Point], None], point: Point) -> Floats:
        """The point's vector after `f` or `h`."""
        holder = Block(point)
        holder.call(_apply, self._parts.table if COMPILED else self._parts, port is f)
        return cast(Floats, holder.state.values)

    def f(self, x: ArrayLike, u: ArrayLike, p: ArrayLike | None = None, w: ArrayLike = 0.0) -> Floats:
        """The state a tick after `x`, with the inputs `u` held, the parameters `p` and the noise `w`."""
        return self.evaluate(f, self.point(x, u, p, w))[self.at.following :]

    def h(self, x: ArrayLike, u: ArrayLike, p: ArrayLike | None = None, w: ArrayLike = 0.0) -> Floats:
        """The measured outputs."""
        return self.evaluate(h, self.point(x, u, p, w))[self.at.measured : self.at.following]

    @property
    def _parts(self) -> Parts:
        return Parts([self], f, h)


@kernel
def _apply(point: Point, model: Parts, forward: bool) -> None:
    if forward:
        f(model[0], point)
    else:
        h(model[0], point)


def _slope_at_zero(slope: Callable[[float], Floats], centre: Floats) -> Floats:
    """A signal that is 0 gives no hint of its unit, so the step is searched for while that makes the slopes surer."""

    def estimate(step: float) -> tuple[Floats, float]:
        """The slopes, and their largest relative error from curvature and rounding."""
        slopes = slope(step)
        errors = np.abs(slope(2 * step) - slopes) + np.finfo(float).eps * np.abs(centre) / step
        return slopes, float(np.max(errors[slopes != 0] / np.abs(slopes[slopes != 0]), initial=0.0))

    best, least_error = estimate(FIRST_STEP)
    for ratio in (STEP_RATIO, 1 / STEP_RATIO):
        step = FIRST_STEP
        while least_error > SLOPE_TOLERANCE:
            step *= ratio
            slopes, error = estimate(step)
            if not error < least_error / 2 or np.count_nonzero(slopes) < np.count_nonzero(best):
                break
            best = slopes
            least_error = error
    return best


def linearised(model: Model, inputs: ArrayLike) -> LinearModel | None:
    """About its first state and these inputs, by central differences. None if it has no finite slope there."""
    at = model.at
    point = model.point(u=inputs)

    def results(place: int, change: float) -> Floats:
        moved = point._replace(values=point.values + change * (np.arange(at.end) == place))
        return np.append(model.evaluate(f, moved)[at.following :], model.evaluate(h, moved)[at.measured : at.following])

    centre = results(0, 0.0)
    slopes = np.zeros((centre.size, at.inner))

    def slope(place: int, change: float) -> Floats:
        above = results(place, change)
        below = results(place, -change)
        one_sided = np.where(np.isfinite(above), above - centre, centre - below) / change
        return np.where(np.isfinite(above + below), (above - below) / (2 * change), one_sided)

    for place in set(range(at.inner)) - {at.one}:
        if place > at.one:  # a noise, of unit variance
            slopes[:, place] = slope(place, 1.0)
        elif point.values[place]:
            slopes[:, place] = slope(place, RELATIVE_STEP * abs(point.values[place]))
        else:
            slopes[:, place] = _slope_at_zero(functools.partial(slope, place), centre)
    if not np.isfinite(slopes).all() or not np.isfinite(centre).all():
        return None
    n = at.inputs
    offsets = centre - slopes @ point.values[: at.inner]
    sources = slopes[:, at.noise :]
    return LinearModel(
        A=np.array(slopes[:n, :n]),
        B=np.array(slopes[:n, n : at.one]),
        C=np.array(slopes[n:, :n]),
        D=np.array(slopes[n:, n : at.one]),
        noise=sources @ sources.T,
        state_offset=offsets[:n],
        output_offset=offsets[n:],
        initial_mean=model.initial,
    )
