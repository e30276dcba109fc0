"""Online estimators of origin-destination flows. They see link counts alone."""

from collections.abc import Callable, Sequence

import numpy as np
from pydantic import Field

from simkit.compiling.fields import Floats
from simkit.core.config.settings import Factor
from simkit.interfaces.roles import FlowEstimator, FlowSettings
from simkit.methods.tomography import SMOOTHING, Tomography

ITERATIONS = 60  # at each tick
REVIVAL = 1e-3

Estimate = Callable[[Floats], Floats]


class _Estimating(FlowSettings):
    forgetting: Factor = 0.7
    """The forecast is a running mean of the estimates, in which old ones keep this weight at each tick."""

    def estimator(self, tomography: Tomography) -> Estimate:
        raise NotImplementedError

    def build(self, routing: Floats, flows: Sequence[str]) -> FlowEstimator:
        estimate = self.estimator(Tomography(routing, flows))
        total = np.zeros(1)
        weight = 0.0

        def take(loads: Floats) -> tuple[Floats, Floats]:
            nonlocal total, weight
            newest = estimate(loads[None])[-1]
            total = self.forgetting * total + newest
            weight = self.forgetting * weight + 1
            return newest, total / weight

        return take


class Gravity(_Estimating):
    """Shares each origin's traffic among the destinations in proportion to their totals."""

    def estimator(self, tomography: Tomography) -> Estimate:
        return tomography.gravity


class PlainEm(_Estimating):
    """Fits each tick's link counts on its own, from a flat start."""

    def estimator(self, tomography: Tomography) -> Estimate:
        return lambda loads: tomography.em(loads, most=ITERATIONS)


class OnlineEms(_Estimating):
    """EMS on a sliding window. It smooths each flow over time, and starts each tick from where it left off."""

    window: int = Field(12, ge=2, le=1000)
    """In ticks."""
    smoothing: float = Field(SMOOTHING, gt=0, le=0.33)
    """The share of a flow that passes to each neighbouring tick."""

    def estimator(self, tomography: Tomography) -> Estimate:
        recent, smooth = np.empty((0, tomography.links)), None

        def estimate(loads: Floats) -> Floats:
            nonlocal recent, smooth
            recent, start = np.vstack([recent, loads])[-self.window :], None
            if smooth is not None and smooth.any():  # the margin lets a flow that has died return
                start = np.vstack([smooth, smooth[-1:]])[-self.window :] + REVIVAL * smooth.mean()
            smooth = tomography.em(recent, start, self.smoothing, ITERATIONS)
            return tomography.em(loads, smooth[-1:], most=ITERATIONS)

        return estimate
