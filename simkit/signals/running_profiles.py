"""Seasonal profiles that are learned one reading at a time. Those of a whole record are in `methods/profiles.py`.

A set of profiles is two tables, `means` and `visits`, with a row for each profile and a column for each point of its
cycle.
"""

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined


@inlined
def profile_at(means: Floats, visits: Floats, profile: int, point: int, fallback: float) -> float:
    """Return a profile's mean at a point of its cycle, or `fallback` if that point has had no reading yet."""
    if visits[profile, point] > 0.0:
        return float(means[profile, point])
    return fallback


@inlined
def update_profile(means: Floats, visits: Floats, profile: int, point: int, departure: float, memory: float) -> None:
    """Update the running mean at one point with a reading's `departure` from it.

    It is the plain mean of the first `memory` readings at that point, and forgets exponentially from then on.
    """
    visits[profile, point] = min(visits[profile, point] + 1.0, memory)
    means[profile, point] += departure / visits[profile, point]
