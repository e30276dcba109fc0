"""Random lengths of time: a service, a customer's patience, or the delay before a retry."""

import math
from collections.abc import Collection
from typing import Literal

import numpy as np
from pydantic import Field, model_validator

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Positive, Settings
from simkit.core.config.times import seconds
from simkit.environments.plants.schedule import Schedule, nominal
from simkit.environments.traffic.drift import VaryingRate, VaryingSpan
from simkit.environments.traffic.engine import variates
from simkit.environments.traffic.engine.layout import Distribution

LEAST_SHARE = 1e-3  # of its first value, that a schedule is held above; at a rate of zero a service would never end


class Duration(Settings):
    """A random length of time. Give `mean` or `rate`."""

    mean: VaryingSpan | None = None
    """Its mean, or a schedule of that."""
    rate: VaryingRate | None = None
    """One over its mean, or a schedule of that."""
    distribution: Literal["exponential", "constant", "gamma", "lognormal", "weibull", "pareto", "uniform"] = (
        "exponential"
    )
    """A uniform one runs from zero to twice the mean."""
    cv: Positive = Field(1.0, ge=0.01, le=100)
    """The standard deviation over the mean, for gamma, lognormal, weibull and pareto."""

    def inert_keys(self, supplied: Collection[str]) -> dict[str, str]:
        if self.distribution not in ("exponential", "constant", "uniform"):
            return {}
        return {"cv": f"on the {self.distribution} distribution; remove it, or choose gamma or lognormal"}

    @model_validator(mode="after")
    def _mean_or_rate(self) -> "Duration":
        if self.mean is None and self.rate is None:
            raise InputError("is missing; give it, or `rate`.", "mean")
        if self.mean is not None and self.rate is not None:
            raise InputError("cannot be given together with `mean`; keep one of them.", "rate")
        if self.rate == 0:
            raise InputError("is 0; it must be above zero.", "rate")
        return self

    @property
    def schedule(self) -> Schedule | None:
        given = self.rate if self.mean is None else self.mean
        return given if isinstance(given, Schedule) else None

    def first_mean(self, dt: float) -> float:
        """The mean at tick 0, in seconds."""
        key = "rate" if self.mean is None else "mean"
        first = nominal(self.schedule) if self.schedule else seconds(getattr(self, key), dt)
        if first <= 0:
            raise InputError(f"starts at {first:g}; give it a `start` above zero.", key)
        return first if key == "mean" else 1 / first

    def means(self, scheduled: Floats) -> Floats:
        """The means that go with some values of its schedule."""
        assert self.schedule
        values = np.maximum(scheduled, LEAST_SHARE * nominal(self.schedule))
        return 1 / values if self.mean is None else values

    def compiled(self, dt: float) -> Distribution:
        """As the engine draws it."""
        mean = self.first_mean(dt)
        square = self.cv**2
        match self.distribution:
            case "exponential":
                return Distribution(variates.EXPONENTIAL, mean)
            case "constant":
                return Distribution(variates.CONSTANT, mean)
            case "uniform":
                return Distribution(variates.UNIFORM, mean, scale=2.0)
            case "gamma":
                return Distribution(variates.GAMMA, mean, shape=1 / square, scale=square)
            case "lognormal":
                variance = math.log1p(square)  # of the logarithm
                return Distribution(variates.LOGNORMAL, mean, shape=math.sqrt(variance), scale=math.exp(-variance / 2))
            case "pareto":
                shape = 1 + math.sqrt(1 + 1 / square)
                return Distribution(variates.PARETO, mean, shape=shape, scale=(shape - 1) / shape)
        from scipy.optimize import brentq

        shape = brentq(lambda k: math.lgamma(1 + 2 / k) - 2 * math.lgamma(1 + 1 / k) - math.log1p(square), 0.05, 500)
        return Distribution(variates.WEIBULL, mean, shape=shape, scale=1 / math.gamma(1 + 1 / shape))
