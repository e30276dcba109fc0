"""One target's forecaster: a block with the ports `learn`, `predict` and `diagnose`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simkit.compiling.blocks import Block
from simkit.compiling.kernels import UNROLLED
from simkit.core.config.errors import InputError
from simkit.interfaces.history import History
from simkit.interfaces.ports import diagnose, learn, predict

if TYPE_CHECKING:
    import control

FORECASTING = learn, predict, diagnose


class Forecaster(Block):
    """Diagnostics are named `group/label`, and the report draws one figure for each group.

    `components` are those of its forecasts, and `memory` is how many past ticks it reads from the history.
    """

    order: int  # ticks of the past on which its model depends; only one that can serve a controller has it

    def __init__(
        self,
        state: NamedTuple,
        diagnostic_names: Sequence[str] = (),
        components: int = 1,
        memory: int = 0,
        unrolled: int = 0,
    ) -> None:
        super().__init__(state, unrolled if unrolled <= UNROLLED else 0)
        self.diagnostic_names = diagnostic_names
        self.components = components
        self.memory = memory

    def handle_event(self, history: History, now: int) -> None:
        """Called between two ticks, after some block has stopped the loop."""

    def prepare(self, fetch: Callable[[str], np.ndarray]) -> None:
        """Before saved state is copied in, take on its shape. `fetch` reads one of its arrays by name."""

    def check_controllable(self) -> None:
        """Raise an InputError if a controller cannot use its model."""

    def findings(self) -> list[str]:
        """What it has found out, in sentences."""
        return []

    def system(self, at: Mapping[str, float]) -> "control.StateSpace":
        """The current model, from the inputs to the target, as a discrete python-control system."""
        raise InputError("This agent has no linear model to convert; use a regression agent, kalman or q_cover.")

    def parameters(self) -> dict[str, float]:
        return named_estimates(self, self.diagnostic_names)


def named_estimates(block: Block, names: Sequence[str]) -> dict[str, float]:
    """Those of a block's diagnostics that are parameters, by name."""
    if names:
        block.step(diagnose, values := np.zeros(len(names)))
    pairs = zip(names, values.tolist()) if names else ()
    return {name.removeprefix("parameter/"): value for name, value in pairs if name.startswith("parameter/")}
