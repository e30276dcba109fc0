"""Von Neumann stability analysis of METANET's explicit step, in free flow.

The Courant-Friedrichs-Lewy condition at the free speed is not enough. Relaxation and anticipation also act within a
tick, and a little short of that limit they make the speeds of neighbouring segments swing against each other.
"""

import numpy as np

from simkit.core.config.times import HOUR, seconds
from simkit.environments.motorway.settings import Motorway
from simkit.environments.plants.schedule import extremes, nominal
from simkit.interfaces.environment import Timing

DENSITIES = (
    50  # from an empty road to the critical density; above it, waves that grow are the model's stop-and-go traffic
)
WAVELENGTHS = np.linspace(2, 4, 9)  # in segments; a wave as short as these belongs to the grid, and not to the traffic
MOST_AMPLIFICATION = 1.05  # in a tick; a ripple that grows more slowly is carried off the road while it is still small
BISECTIONS = 30  # which find the longest stable tick to a billionth of the present one


def _amplification(road: Motorway, timing: Timing, dt: float) -> float:
    """Return the most by which a tick of `dt` seconds multiplies a ripple that is a few segments long."""
    _, free_speed = extremes(road.free_speed, timing)
    _, critical_density = extremes(road.critical_density, timing)
    exponent = nominal(road.a)
    relaxation = dt / seconds(road.tau, timing.dt)
    hours_per_km = dt / HOUR / road.length

    density = np.linspace(0.0, critical_density, DENSITIES + 1)[1:]
    crowding = (density / critical_density) ** exponent
    speed = free_speed * np.exp(-crowding / exponent)
    speed_slope = -speed * crowding / density

    phase = 2j * np.pi / WAVELENGTHS[:, None]  # from a segment to the next
    upstream_difference = 1 - np.exp(-phase)
    downstream_difference = np.exp(phase) - 1
    transport = 1 - hours_per_km * speed * upstream_difference
    anticipation = road.eta * downstream_difference / (road.length * (density + road.kappa))

    jacobians = np.empty((WAVELENGTHS.size, DENSITIES, 2, 2), complex)  # of the next density and speed
    jacobians[..., 0, 0] = transport
    jacobians[..., 0, 1] = -hours_per_km * density * upstream_difference
    jacobians[..., 1, 0] = relaxation * (speed_slope - anticipation)
    jacobians[..., 1, 1] = transport - relaxation
    factors = np.linalg.eigvals(jacobians)
    decays_in_continuous_time = factors.real < 1  # a shorter tick would not calm the others
    return float(np.abs(factors[decays_in_continuous_time]).max(initial=0.0))


def is_stable(road: Motorway, timing: Timing, dt: float) -> bool:
    return _amplification(road, timing, dt) <= MOST_AMPLIFICATION


def longest_stable_tick(road: Motorway, timing: Timing) -> float:
    """Return the longest tick that is stable, in seconds, up to the scenario's."""
    stable = 0.0
    unstable = timing.dt
    for _ in range(BISECTIONS):
        middle = (stable + unstable) / 2
        if is_stable(road, timing, middle):
            stable = middle
        else:
            unstable = middle
    return stable
