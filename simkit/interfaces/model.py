"""A model of a plant: what the simulator steps, filters and controllers call, and identification returns."""

from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import COMPILED, Floats
from simkit.compiling.kernels import kernel
from simkit.interfaces.ports import Places, Point, f, h


class Model(Block):
    """A block with the pure ports `f` and `h`, and the point at which it starts.

    Its noises are independent and of unit variance; `f` and `h` scale them.
    """

    def __init__(self, state: Any, at: Places, initial: Floats, parameters: Floats) -> None:
        super().__init__(state)
        self.at, self.initial, self.parameters = at, initial, parameters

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
