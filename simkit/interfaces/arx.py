"""The structure of a regression: which lags and terms explain the target."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, PlainValidator

from simkit.core.config import limits
from simkit.core.config.errors import InputError, suggest
from simkit.core.config.settings import Settings, one_or_many

Calendar = Literal["day", "week", "year", "weekend"]
HARMONICS = 2  # of each calendar cycle


def _orders(given: object) -> int | dict[str, int]:
    def checked(order: object) -> int:
        if type(order) is not int or not 0 <= order <= limits.LAG:
            raise InputError(f"is {given!r}; give a whole number from 0 to {limits.LAG}, or one for each input.")
        return order

    if isinstance(given, dict):
        return {str(name): checked(order) for name, order in given.items()}
    return checked(given)


Orders = Annotated[int | dict[str, int], PlainValidator(_orders, json_schema_input_type=int | dict[str, int])]
Period = Annotated[int, Field(ge=2, le=limits.SEASON)]


class Term(NamedTuple):
    """One regressor: a power of a lag of a signal, a lag of the innovations, a seasonal profile, a calendar wave or
    the constant."""

    name: str
    kind: Literal["signal", "noise", "season", "wave", "offset"]
    source: Any = None  # the signal's name, "noise", the season's period, or (cycle, harmonic, phase)
    lag: int = 0
    power: int = 1


def lag_term(signal: str, lag: int, power: int = 1) -> Term:
    """Return the regressor that is a power of a signal's earlier value."""
    exponent = f"^{power}" if power > 1 else ""
    return Term(f"{signal}_lag{lag}{exponent}", "signal", signal, lag, power)


def season_term(period: int, lag: int) -> Term:
    return Term(f"season{period}_lag{lag}", "season", period, lag)


class ArxModel(Settings):
    """What a regression agent regresses the target on."""

    na: int = Field(2, ge=0, le=limits.LAG)
    """Lags of the target."""
    nb: Orders = 2
    """Lags of each input, or a number for each by name. Naming another target adds it as an input."""
    nk: Orders = 1
    """The first lag of each input, or one for each by name. 0 needs an input that is known ahead."""
    nc: int = Field(0, ge=0, le=limits.NOISE_ORDER)
    """Lags of the model's own prediction errors. They make it an ARMAX model, which a plant with sensor noise needs."""
    offset: bool = True
    """Whether there is a constant term."""
    seasons: Annotated[list[Period], one_or_many(int)] = Field([], max_length=8)
    """Periods, in ticks. Each adds the running mean of the target at that point of the cycle, and its `na` lags."""
    calendar: Annotated[list[Calendar], one_or_many(str)] = []
    """Two harmonics of the day, week or year, and a weekend indicator. They need a log with dates."""
    degree: int = Field(1, ge=1, le=10)
    """Adds powers of each input lag, up to this one."""
    transform: Literal["none", "sqrt", "log", "log1p"] = "none"
    """Applied to the target before regressing. Forecasts return in the target's own units."""

    def without_noise_model(self) -> "ArxModel":
        """For an agent that has no noise model: the plain regression with `nc` more lags, which approximates this."""

        def lengthened(lags: int) -> int:
            return lags and min(lags + self.nc, limits.LAG)

        if isinstance(self.nb, dict):
            input_lags: int | dict[str, int] = {name: lengthened(lags) for name, lags in self.nb.items()}
        else:
            input_lags = lengthened(self.nb)
        return self.model_copy(update={"na": self.na + self.nc, "nb": input_lags, "nc": 0})

    def _noise_terms(self, signals: Sequence[str]) -> list[Term]:
        if self.nc and self.na > limits.NOISE_ORDER:
            raise InputError(f"is {self.na}; with `nc` it must be at most {limits.NOISE_ORDER}.", "model", "na")
        if self.nc and "noise" in signals:
            raise InputError("names its weights noise_lag1 and so on; rename the signal `noise`.", "model", "nc")
        return [Term(f"noise_lag{lag}", "noise", "noise", lag) for lag in range(1, self.nc + 1)]

    def _input_terms(self, name: str, is_input: bool) -> list[Term]:
        """A signal that is not an input has lags only if `nb` names it."""
        count = 0
        if isinstance(self.nb, dict):
            count = self.nb.get(name, 2 if is_input else 0)
        elif is_input:
            count = self.nb
        first = self.nk.get(name, 1) if isinstance(self.nk, dict) else self.nk
        powers = range(1, self.degree + 1)
        return [lag_term(name, lag, power) for lag in range(first, first + count) for power in powers]

    def terms(self, target: str, inputs: Sequence[str], others: Sequence[str] = ()) -> list[Term]:
        """The regressors. `others` are further signals that `nb` may name."""
        for key, orders in (("nb", self.nb), ("nk", self.nk)):
            for name in orders if isinstance(orders, dict) else ():
                if name not in (*inputs, *others, target):
                    raise InputError(f"is not an input; {suggest(name, [*inputs, *others])}", "model", key, name)
        terms = self._noise_terms([target, *inputs, *others])  # first, so that the rest can be solved given them
        terms += [lag_term(target, lag) for lag in range(1, self.na + 1)]
        for name in (*inputs, *others):
            terms += self._input_terms(name, name in inputs)
        for period in dict.fromkeys(self.seasons):
            terms += [season_term(period, lag) for lag in range(self.na + 1)]
        for cycle in dict.fromkeys(self.calendar):
            terms += _waves(cycle)
        if self.offset:
            terms.append(Term("offset", "offset"))
        if not 0 < len(terms) <= limits.REGRESSORS:
            raise InputError(f"has {len(terms)} regressors; it needs from 1 to {limits.REGRESSORS}.", "model")
        return terms


def _waves(cycle: str) -> list[Term]:
    if cycle == "weekend":
        return [Term("weekend", "wave", (cycle, 1, 0.0))]
    return [
        Term(f"{cycle}_{name}{harmonic}", "wave", (cycle, harmonic, phase))
        for harmonic in range(1, HARMONICS + 1)
        for name, phase in (("cos", 0.0), ("sin", -math.pi / 2))
    ]
