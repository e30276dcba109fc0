"""The settings of a `queue_network`'s parts: stations, classes of customer, and retries."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.settings import NonNegative, Probability, Settings, one_or_many
from simkit.core.config.times import Time
from simkit.environments.traffic.arrivals import Arrivals
from simkit.environments.traffic.durations import Duration
from simkit.environments.traffic.outages import Failures, Shift

ROUNDING = 1e-9  # chances that miss a sum of 1 by less are taken to reach it
_ROUTER_KEYS = {"arrivals", "next", "split", "classes"}


def _each_alike(given: object) -> object:
    """A name stands for certainty, and a list of names for even shares."""
    names = [given] if isinstance(given, str) else given
    if isinstance(names, list | tuple) and all(isinstance(name, str | int) for name in names):
        return dict.fromkeys(names, 1 / max(len(set(names)), 1))
    return given


Chances = Annotated[
    dict[str, Probability],
    BeforeValidator(_each_alike, json_schema_input_type=dict[str, Probability] | list[str] | str),
]
Weights = Annotated[
    dict[str, NonNegative], BeforeValidator(_each_alike, json_schema_input_type=dict[str, NonNegative] | list[str])
]


class Visit(Settings):
    """What one class of customer meets at a station. A key that is left out is the station's."""

    arrivals: Arrivals | None = None
    """Customers who come here from outside."""
    service: Duration | None = None
    """How long each takes. A station without it is a router, which passes customers on at once."""
    patience: Duration | None = None
    """How long each will wait here. By default, for ever."""
    next: Chances | None = None
    """The chance of each next station, or the name of the only one. The rest leave, unless there is a `split`."""

    @property
    def chances(self) -> dict[str, float]:
        return self.next or {}

    @model_validator(mode="after")
    def _chances_sum_to_one_at_most(self) -> "Visit":
        if (total := sum(self.chances.values())) > 1 + ROUNDING:
            raise InputError(f"has chances that sum to {total:.10g}; lower them to a sum of 1 at most.", "next")
        return self


class Station(Visit):
    """Servers with a queue, or a router."""

    servers: int = Field(1, ge=0, le=limits.SERVERS)
    """At tick 0."""
    buffer: int | None = Field(None, ge=0, le=limits.WAITING)
    """Places to wait in. By default there is no limit."""
    when_full: Literal["lose", "block"] = "lose"
    """With `block`, a customer from another station keeps their server there until there is room. One from outside is
    always lost."""
    serves_abandoned: bool = False
    """The work of a customer who gives up stays in the queue and is done in vain, as a request is after a timeout."""
    split: Weights = {}
    """Stations among which a controller shares the customers that `next` does not take: a list, or a mapping to the
    first shares."""
    boot_time: Time = 0.0
    """From ordering a server until it works."""
    failures: Annotated[list[Failures], one_or_many(Failures)] = []
    """One kind of failure, or several."""
    shifts: Annotated[list[Shift], one_or_many(Shift)] = []
    """One shift, or several."""
    classes: dict[str, Visit] = {}
    """What differs here for each class of customer."""

    @property
    def is_router(self) -> bool:
        return self.service is None

    @model_validator(mode="after")
    def _keys_agree(self) -> "Station":
        if self.is_router:
            differs = [key for key, field in Station.model_fields.items() if getattr(self, key) != field.default]
            has_servers = set(differs) - _ROUTER_KEYS or any(
                visit.service or visit.patience for visit in self.classes.values()
            )
            if has_servers or not (self.next or self.split or self.classes):
                raise InputError("is missing; only a router, which passes customers on, goes without.", "service")
        if self.when_full == "block" and self.buffer is None:
            raise InputError("has no effect without a `buffer`; give one, or remove this.", "when_full")
        if self.split and (len(self.split) < 2 or not any(self.split.values())):
            raise InputError("needs two stations or more, and a share above zero; for one, use `next`.", "split")
        return self


class CustomerClass(Settings):
    """A kind of customer, which lasts for their whole journey."""

    priority: int = 0
    """A lower number is served first. Nobody's service is interrupted."""
    share: Probability | None = None
    """Of each station's own `arrivals`. Classes that give none share the rest evenly."""


class Retries(Settings):
    """A customer who is refused, finds a buffer full or gives up starts again where they first arrived."""

    after: Duration
    """The delay before the first retry."""
    most: int = Field(3, ge=1, le=limits.RETRIES)
    """Retries of one customer."""
    chance: Probability = 1.0
    """Of each retry."""
    backoff: float = Field(1.0, ge=1, le=100)
    """Each delay is so many times as long as the one before, on average."""
