"""Partial forgetting, and exponential forgetting as its special case."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from simkit.agents.forecasters.arx.lags import new_lags
from simkit.agents.forecasters.arx.regressor import RegressionForecaster, RegressionSettings, Regressor, by_parameter
from simkit.agents.forecasters.rls.forgetting import Forgetting, new_forgetting
from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, under
from simkit.core.config.settings import (
    Factor,
    NonNegative,
    Positive,
    Probability,
    Settings,
    number_or_named,
    one_or_many,
)
from simkit.interfaces.arx import Term
from simkit.interfaces.context import Context
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.roles import FACTORS, Range
from simkit.methods.forgetting import change_probabilities
from simkit.methods.regression import Regression, informed

NOISE = "noise_variance"
OFFSET_FORGETTING = 0.95  # by default only the offset is forgotten, with a memory of twenty rows
FORGETTING_WITHOUT_OFFSET = 0.98  # of every parameter, by default, in a model that has no offset


class ExponentialForgetting(RegressionSettings):
    """Recursive least squares: every parameter forgets at one rate."""

    forgetting: Factor = 0.98
    """The weight that old data keep at each row. The memory is about 1 / (1 - forgetting) rows."""

    tunable = {"forgetting": FACTORS}

    def estimator(self, terms: list[Term]) -> Forgetting:
        return new_forgetting(np.full(len(terms), self.forgetting), self.forgetting)


class Belief(Settings):
    """A proper law for the parameters and the noise."""

    mean: Annotated[float | dict[str, float], number_or_named(float)] = 0.0
    """One number, or one for each parameter by name; those left out are 0."""
    sd: Annotated[float | dict[str, float], number_or_named(Positive)] = 10.0
    """The parameters' deviations when the noise is as large as `noise_sd`; those left out are 10."""
    noise_sd: Positive = 1.0
    """The expected deviation of the noise."""
    rows: NonNegative = 1.0
    """How many rows of data that guess of the noise is worth."""

    def posterior(self, terms: list[Term]) -> Regression:
        mean = by_parameter(self.mean, terms, 0.0, "mean")
        sd = by_parameter(self.sd, terms, 10.0, "sd")
        return informed(mean, np.diag((self.noise_sd / sd) ** 2), self.rows / 2, self.rows * self.noise_sd**2 / 2)


class Hypothesis(Settings):
    """One way in which the plant may have changed since the last row."""

    changes: Annotated[list[str], one_or_many(str)]
    """The parameters that change under it. `noise_variance` may be one."""
    probability: Probability
    """Its chance at each row. What the hypotheses leave over is the chance that nothing changes."""


class PartialForgetting(RegressionSettings):
    """Each parameter forgets at its own rate (Nagy, Pavelková and Dedecius, 2007)."""

    forgetting: Annotated[float | dict[str, float] | None, number_or_named(Factor)] = None
    """A factor by parameter, by signal, or for `noise_variance`; those left out are constant. By default
    `{offset: 0.95}`."""
    hypotheses: list[Hypothesis] | None = Field(None, max_length=4096)
    """Instead of `forgetting`: the hypotheses and their probabilities."""
    alternative: Belief | None = None
    """What a changed parameter is drawn towards. By default it is flat; a proper one bounds the covariance."""
    prior: Belief | None = None
    """The law before any data. By default it is exactly diffuse, and needs no units."""

    def knobs(self) -> dict[str, Range]:
        if self.hypotheses is not None:
            return {}
        if isinstance(self.forgetting, int | float):
            return {"forgetting": FACTORS}
        names = self.forgetting or ["offset"]
        return {f"forgetting.{name}": FACTORS for name in names}

    def _factors(self, terms: list[Term]) -> Floats:
        """One for each term, and last the noise variance's."""
        named = [*terms, Term(NOISE, "offset")]
        if self.hypotheses is None:
            has_offset = any(term.kind == "offset" for term in terms)
            default = {"offset": OFFSET_FORGETTING} if has_offset else FORGETTING_WITHOUT_OFFSET
            return by_parameter(default if self.forgetting is None else self.forgetting, named, 1.0, "forgetting")
        if self.forgetting is not None:
            raise InputError("cannot be given together with `forgetting`; keep one of them.", "hypotheses")
        chances: dict[Sequence[int], float] = {}
        for i, hypothesis in enumerate(self.hypotheses):
            with under("hypotheses", i):
                changing = by_parameter(dict.fromkeys(hypothesis.changes, 1.0), named, 0.0, "changes")
            key = tuple(np.flatnonzero(changing).tolist())
            chances[key] = chances.get(key, 0.0) + hypothesis.probability
        factors = 1 - change_probabilities(chances, len(named))
        if sum(chances.values()) > 1 + 1e-9 or factors.min() <= 0:
            raise InputError("must have probabilities that sum to at most 1, and no certain change.", "hypotheses")
        return factors

    def build(self, context: Context, target: str) -> Forecaster:
        model, terms = self.structure(context, target)
        factors = self._factors(terms)
        places = np.argsort(-factors[:-1], kind="stable")  # forgetting a factor loosens those after it
        order = [terms[place] for place in places]
        with under("prior"):
            prior = self.prior.posterior(order) if self.prior else None
        with under("alternative"):
            alternative = self.alternative.posterior(order) if self.alternative else None
        lags = new_lags(context, target, order, model.transform, centre=not (prior or alternative))
        state = Regressor(lags, new_forgetting(factors[places], float(factors[-1]), prior, alternative))
        return RegressionForecaster(state, context, target, terms, order, ["covariance growth/"])
