"""Agents built on q-COVER models: one cover, and the mean learner over a ladder of them."""

from pydantic import Field

from simkit.agents.forecasters.combination import LEAK, Mixing, Mixture
from simkit.agents.forecasters.rls.partial_forgetting import ExponentialForgetting
from simkit.agents.forecasters.state_space.kalman import KalmanForecaster
from simkit.agents.forecasters.state_space.reduction import reduced_model
from simkit.core.config.settings import Factor
from simkit.interfaces.arx import ArxModel
from simkit.interfaces.context import Context
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.roles import ForecasterSettings
from simkit.methods.ems import neighbour_smoother


class Covering(ForecasterSettings):
    q: int = Field(ge=1, le=30)
    """How many Markov parameters, and covariances after the variance, are matched."""
    forgetting: Factor = 0.998
    """Used where there is no nominal plant, and the cover is learned from the data."""

    def predictor(self, q: int, context: Context, target: str) -> Forecaster:
        if context.nominal is not None:
            return KalmanForecaster(reduced_model(context, q), context, target)
        # Of all processes with the signals' first q covariances, the one of most entropy is this regression.
        others = [name for name in context.signals if name != target]
        model = ArxModel(na=q, nb=dict.fromkeys(others, q))
        return ExponentialForgetting(forgetting=self.forgetting, model=model).build(context, target)


class QCover(Covering):
    """A Kalman filter on a reduced model: the q-COVER of the nominal plant, or else of the data so far."""

    def build(self, context: Context, target: str) -> Forecaster:
        return self.predictor(self.q, context, target)


class MeanLearner(Covering, Mixing):
    """A mixture of the predictors from the j-COVERs, j = 0 … q, with weights smoothed across neighbouring j."""

    smoothing: float = Field(LEAK, gt=0, le=0.25)
    """The share of its weight that each part passes to each neighbour at each step."""

    def build(self, context: Context, target: str) -> Forecaster:
        parts = {f"{j}-COVER": self.predictor(j, context, target) for j in range(self.q + 1)}
        return Mixture(parts, neighbour_smoother(self.q + 1, self.smoothing), self.rate, context, target)
