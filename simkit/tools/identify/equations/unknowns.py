"""The parameters to estimate, and the coordinates in which the search moves them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, argument, suggest
from simkit.core.config.settings import as_list

DEAD_TIME = "dead_time"
OFF_BY = 10.0  # the factor by which a guess may be wrong
Estimate = str | Sequence[str] | Mapping[str, Any]


class Unknowns(NamedTuple):
    """A value is its unit times the sinh of its coordinate: steps are relative, and yet can cross zero."""

    names: list[str]
    guesses: Floats
    units: Floats
    low: Floats  # of the values
    high: Floats

    def values(self, coordinates: Floats) -> Floats:
        return np.asarray(np.minimum(np.maximum(self.units * np.sinh(coordinates), self.low), self.high))

    def coordinates(self, values: Floats) -> Floats:
        return np.asarray(np.arcsinh(np.clip(values, self.low, self.high) / self.units))


def _bounds(estimate: Estimate) -> dict[str, tuple[float, float]]:
    """From names, each of which may be followed by `=LOW:HIGH`, or from a mapping of names to pairs."""
    if not isinstance(estimate, Mapping):
        parts = (word.partition("=") for own in as_list(estimate) for word in str(own).split(",") if word.strip())
        estimate = {name.strip(): ends.split(":") if ends else None for name, _, ends in parts}
    found = {}
    for name, ends in estimate.items():
        try:
            low, high = (
                far if end in (None, "") else float(end)
                for end, far in zip(ends or ("", ""), (-np.inf, np.inf), strict=True)
            )
        except (TypeError, ValueError):
            low = high = np.nan
        if not low < high:
            raise InputError(
                f"{argument('estimate')} has no usable bounds for {name}; write {name}=LOW:HIGH, with LOW the lower."
            )
        found[name] = low, high
    return found


def unknowns_of(estimate: Estimate, known: Mapping[str, float], dt: float, longest_delay: float) -> Unknowns:
    """`known` has each parameter's value, and the dead time."""
    if not (bounds := _bounds(estimate)):
        raise InputError(f"{argument('estimate')} is missing; name the parameters to fit, out of {', '.join(known)}.")
    for name in (name for name in bounds if name not in known):
        raise InputError(
            f"{argument('estimate')} has {name}, which is not a parameter of the equations; {suggest(name, known)}"
        )
    ends, delay = np.array([*bounds.values()], float), np.array([name == DEAD_TIME for name in bounds])
    low, high = ends[:, 0], ends[:, 1]
    low[delay], high[delay & np.isinf(high)] = np.maximum(low[delay], 0), longest_delay
    guesses = np.clip([known[name] for name in bounds], low, high)
    units = np.where(guesses, np.abs(guesses) / OFF_BY**2, np.minimum((high - low) / OFF_BY, 1.0))
    return Unknowns([*bounds], guesses, np.where(delay, dt, units), low, high)
