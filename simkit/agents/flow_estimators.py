"""Online estimators of origin-destination flows. They see link counts alone."""

from collections.abc import Callable, Sequence

import numpy as np
from pydantic import Field

from simkit.compiling.fields import Floats
from simkit.core.config.settings import Factor
from simkit.interfaces.roles import FlowEstimator, FlowSettings
from simkit.methods.tomography import SMOOTHING, TRIAL_ROWS, Tomography

ITERATIONS = 60  # at each tick
REVIVAL = 1e-3  # of the mean flow; this margin lets a flow that has died return
FIRST_REVIEW = 3  # ticks, after which the weight of gravity is first chosen
REVIEW_GROWTH = 4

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


class Tomogravity(_Estimating):
    """Corrects the gravity estimate, by weighted least squares, until it explains each tick's link counts."""

    def estimator(self, tomography: Tomography) -> Estimate:
        return tomography.tomogravity


class Gravity(_Estimating):
    """Shares each origin's traffic among the destinations in proportion to their totals."""

    def estimator(self, tomography: Tomography) -> Estimate:
        return tomography.gravity


class PlainEm(_Estimating):
    """Fits each tick's link counts on its own, from a flat start."""

    def estimator(self, tomography: Tomography) -> Estimate:
        return lambda loads: tomography.em(loads, most=ITERATIONS)


class OnlineEms(_Estimating):
    """EMS on a sliding window. It smooths each flow over time, and starts each tick from where it left off. It
    leans on the gravity estimate as far as the counts so far bear that out."""

    window: int = Field(12, ge=2, le=1000)
    """In ticks."""
    smoothing: float = Field(SMOOTHING, gt=0, le=0.33)
    """The share of a flow that passes to each neighbouring tick."""

    def estimator(self, tomography: Tomography) -> Estimate:
        return _SlidingEms(tomography, self.window, self.smoothing)


class _SlidingEms:
    def __init__(self, tomography: Tomography, window: int, smoothing: float) -> None:
        self.tomography = tomography
        self.window = window
        self.smoothing = smoothing
        self.past = np.empty((0, tomography.links))
        self.smooth: Floats | None = None
        self.gravity_weight = 0.0
        self.ticks = 0
        self.next_review = FIRST_REVIEW

    def __call__(self, loads: Floats) -> Floats:
        tomography = self.tomography
        self.past = np.vstack([self.past, loads])[-max(self.window, TRIAL_ROWS) :]
        self.ticks += 1
        if self.ticks == self.next_review:
            self.gravity_weight = tomography.gravity_weight(self.past)
            self.next_review *= REVIEW_GROWTH
        start = None
        if self.smooth is not None and self.smooth.any():
            start = np.vstack([self.smooth, self.smooth[-1:]])[-self.window :] + REVIVAL * self.smooth.mean()
        self.smooth = tomography.em(self.past[-self.window :], start, self.smoothing, ITERATIONS, self.gravity_weight)
        return tomography.em(loads, self.smooth[-1:], most=ITERATIONS)
