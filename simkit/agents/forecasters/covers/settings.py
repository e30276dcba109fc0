"""Agents built on q-COVER models: one cover, and the mean learner over a ladder of them."""

from typing import Annotated

from pydantic import Field

from simkit.agents.forecasters.combination import LEAK, USUAL_RATE, Mixture
from simkit.agents.forecasters.covers.bank import LANES
from simkit.agents.forecasters.covers.building import Design
from simkit.agents.forecasters.covers.forecaster import CoverForecaster
from simkit.agents.forecasters.covers.schemes import SCHEMES, Scheme, exponential
from simkit.agents.forecasters.rls.partial_forgetting import ExponentialForgetting
from simkit.agents.forecasters.state_space.kalman import KalmanForecaster
from simkit.agents.forecasters.state_space.reduction import reduced_model
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Factor, one_or_many
from simkit.interfaces.arx import ArxModel
from simkit.interfaces.context import Context
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.roles import ForecasterSettings
from simkit.methods.ems import neighbour_smoother

RATE = 0.5  # of online EM among adaptive covers, whose likelihoods differ little from tick to tick
SMOOTHING = 1e-3
REGRESSION_FORGETTING = 0.998  # of a cover that does not adapt, and has no nominal plant to come from


class Covering(ForecasterSettings):
    """What the two agents share."""

    adapt: bool = True
    """Whether it learns the plant and the noise. With `false` it keeps the nominal plant's covers as they are or, if
    there is no nominal plant, is a plain regression on q lags of each signal."""
    forgetting: Annotated[list[Factor], one_or_many(float), Field(min_length=1, max_length=LANES)] | None = None
    """A factor, or up to eight to learn among. By default it learns among eight ways of forgetting, which follow the
    offset, the gains or everything, through drifts and jumps."""

    def schemes(self) -> tuple[Scheme, ...]:
        return tuple(map(exponential, dict.fromkeys(self.forgetting))) if self.forgetting else SCHEMES

    def fixed_cover(self, q: int, context: Context, target: str) -> Forecaster:
        """The predictor of a cover that does not adapt."""
        if context.plant.nominal is not None:
            if self.forgetting:
                raise InputError("has no effect on a cover that does not adapt; remove it, or `adapt`.", "forgetting")
            return KalmanForecaster(reduced_model(context, q), context, target)
        factor, *more = self.forgetting or [REGRESSION_FORGETTING]
        if more:
            raise InputError("takes one factor with `adapt: false`; remove the others, or `adapt`.", "forgetting")
        # Of all processes with the signals' first q covariances, the one of most entropy is this regression.
        others = [name for name in context.signals if name != target]
        lags = dict.fromkeys(others, q)
        return ExponentialForgetting(forgetting=factor, model=ArxModel(na=q, nb=lags)).build(context, target)


class QCover(Covering):
    """A reduced model that starts as the nominal plant's q-COVER, if there is one, and follows the plant and the
    noise."""

    q: int = Field(ge=1, le=30)
    """How many Markov parameters, and covariances after the variance, are matched."""

    def build(self, context: Context, target: str) -> Forecaster:
        if not self.adapt:
            return self.fixed_cover(self.q, context, target)
        design = Design(q=self.q, mixes=False, schemes=self.schemes(), rate=RATE, smoothing=SMOOTHING)
        return CoverForecaster(context, target, design)


class MeanLearner(Covering):
    """A mixture over adaptive covers of rising order and over ways of forgetting, weighted by smoothed online EM. The
    first choice for a state-space plant that may change."""

    q: int = Field(8, ge=1, le=30)
    """The highest order. The others are the powers of two below it or, with `adapt: false`, all from 0."""
    rate: float | None = Field(None, gt=0, le=1)
    """How far the weights move at each step towards the parts that explain the newest value. By default 0.5, or 0.05
    with `adapt: false`."""
    smoothing: float | None = Field(None, gt=0, le=0.25)
    """The share of its weight that each part passes to each neighbour at each step. By default 0.001, or 0.0001 with
    `adapt: false`."""

    tunable = {"rate": (0.002, 1.0)}

    def build(self, context: Context, target: str) -> Forecaster:
        if not self.adapt:
            parts = {f"{j}-COVER": self.fixed_cover(j, context, target) for j in range(self.q + 1)}
            smoother = neighbour_smoother(self.q + 1, self.smoothing or LEAK)
            return Mixture(parts, smoother, self.rate or USUAL_RATE, context, target)
        design = Design(
            q=self.q,
            mixes=True,
            schemes=self.schemes(),
            rate=self.rate or RATE,
            smoothing=self.smoothing or SMOOTHING,
        )
        return CoverForecaster(context, target, design)
