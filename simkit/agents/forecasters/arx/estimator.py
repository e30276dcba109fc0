"""What a regression asks of its estimator, beyond `lags.uncertainty` and the port `diagnose`."""

from typing import Protocol

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import generic


class Estimator(Protocol):
    """The state of a recursive estimator: a NamedTuple with these fields, which implements the steps below."""

    @property
    def theta(self) -> Floats:
        """The estimate of the weights."""


@generic
def update(estimator: Estimator, row: Floats, target: float) -> None:
    """Learn one complete row, and bring `estimator.theta` up to date."""


@generic
def noise(estimator: Estimator) -> tuple[float, float]:
    """The squared scale of the noise and its degrees of freedom, which are 0 until the estimate can be used."""
    raise NotImplementedError


@generic
def impose(estimator: Estimator, places: Ints) -> None:
    """Optional. The entries of `estimator.theta` at these rising places have been overwritten: keep them, and move
    the others as is best given that."""


@generic
def discount(estimator: Estimator, factor: float) -> None:
    """Optional. Forget all that has been learned by this factor, beyond the estimator's own rule."""
