"""A model of a plant: what the simulator steps, filters and controllers call, and identification returns."""

from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import COMPILED, Floats
from simkit.compiling.kernels import kernel
from simkit.interfaces.ports import Places, Point, f, h
from simkit.methods.linear import LinearModel


class Model(Block):
    """A block with the pure ports `f` and `h`, and the point at which it starts.

    Its noises are independent and of unit variance; `f` and `h` scale them. The states after the first
    `uncertain` are only past inputs.
    """

    def __init__(self, state: Any, at: Places, initial: Floats, parameters: Floats, uncertain: int = 0) -> None:
        super().__init__(state)
        self.at, self.initial, self.parameters = at, initial, parameters
        self.uncertain = uncertain or at.inputs

    def point(
        self, x: ArrayLike | None = None, u: ArrayLike = 0.0, p: ArrayLike | None = None, w: ArrayLike = 0.0
    ) -> Point:
        """By default, at the first state and the nominal parameters."""
        at, values = self.at, np.zeros(self.at.end)
        values[: at.inputs], values[at.inputs : at.one] = self.initial if x is None else x, u
        values[at.one], values[at.noise : at.inner] = 1.0, w
        return Point(at, values, np.array(self.parameters if p is None else p, dtype=float))

    def evaluate(self, port: Any, point: Point) -> Floats:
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
def _apply(point: Point, model: Any, forward: bool) -> None:
    if forward:
        f(model[0], point)
    else:
        h(model[0], point)


def linearised(model: Model, inputs: ArrayLike) -> LinearModel | None:
    """About its first state and these inputs, by central differences. None if it has no finite slope there."""
    at, point = model.at, model.point(u=inputs)

    def results(place: int, change: float) -> Floats:
        moved = point._replace(values=point.values + change * (np.arange(at.end) == place))
        return np.append(model.evaluate(f, moved)[at.following :], model.evaluate(h, moved)[at.measured : at.following])

    centre, slopes = results(0, 0.0), np.zeros((at.inputs + at.following - at.measured, at.inner))
    for place in set(range(at.inner)) - {at.one}:
        change = 1.0 if place > at.one else 1e-4 * (abs(point.values[place]) or 1e-2)
        above, below = results(place, change), results(place, -change)
        sided = np.where(np.isfinite(above), above - centre, centre - below) / change
        slopes[:, place] = np.where(np.isfinite(above + below), (above - below) / (2 * change), sided)
    if not np.isfinite(slopes).all() or not np.isfinite(centre).all():
        return None
    n, offsets, sources = at.inputs, centre - slopes @ point.values[: at.inner], slopes[:, at.noise :]
    matrices = (np.array(part[:, own]) for part in (slopes[:n], slopes[n:]) for own in (slice(n), slice(n, at.one)))
    return LinearModel(*matrices, sources @ sources.T, offsets[:n], offsets[n:], model.initial)  # type: ignore[call-arg]
