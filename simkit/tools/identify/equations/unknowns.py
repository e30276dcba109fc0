"""The parameters to estimate, and the coordinates in which the search moves them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, argument, suggest
from simkit.core.config.settings import as_list

DEAD_TIME = "dead_time"
OFF_BY = 10.0  # the factor by which a guess may be wrong
Ends = Sequence[float | str | None] | None  # a parameter's low and high bound, either of which may be empty
Estimate = str | Sequence[str] | Mapping[str, Ends]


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


def _as_mapping(estimate: Estimate) -> Mapping[str, Ends]:
    """Read names that are separated by commas, each of which may be followed by `=LOW:HIGH`."""
    if isinstance(estimate, Mapping):
        return estimate
    ends_by_name = {}
    for word in ",".join(map(str, as_list(estimate))).split(","):
        name, _, ends = word.partition("=")
        if word.strip():
            ends_by_name[name.strip()] = ends.split(":") if ends else None
    return ends_by_name


def _bounds(name: str, ends: Ends) -> tuple[float, float]:
    """Return a low and a high bound. An end that is empty is infinite."""
    with suppress(TypeError, ValueError):
        given_low, given_high = ends or (None, None)
        low = -np.inf if given_low is None or given_low == "" else float(given_low)
        high = np.inf if given_high is None or given_high == "" else float(given_high)
        if low < high:
            return low, high
    raise InputError(
        f"{argument('estimate')} has no usable bounds for {name}; write {name}=LOW:HIGH, with LOW the lower."
    )


def unknowns_of(estimate: Estimate, known: Mapping[str, float], dt: float, longest_delay: float) -> Unknowns:
    """Return the parameters that `estimate` names. `known` has each parameter's value, and the dead time."""
    bounds = {name: _bounds(name, ends) for name, ends in _as_mapping(estimate).items()}
    if not bounds:
        raise InputError(f"{argument('estimate')} is missing; name the parameters to fit, out of {', '.join(known)}.")
    for name in bounds:
        if name not in known:
            raise InputError(
                f"{argument('estimate')} has {name}, which is not a parameter of the equations; {suggest(name, known)}"
            )
    if DEAD_TIME in bounds:
        shortest, longest = bounds[DEAD_TIME]
        bounds[DEAD_TIME] = max(shortest, 0.0), longest_delay if np.isinf(longest) else longest
    low, high = np.transpose(list(bounds.values()))
    guesses = np.clip([known[name] for name in bounds], low, high)
    units = np.where(guesses, np.abs(guesses) / OFF_BY**2, np.minimum((high - low) / OFF_BY, 1.0))
    is_delay = [name == DEAD_TIME for name in bounds]
    return Unknowns(list(bounds), guesses, np.where(is_delay, dt, units), low, high)
