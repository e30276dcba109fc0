"""The M/M/n queue with impatient customers, away from its steady state.

A distribution is an array by the number of customers present, with a column for each of several arrival rates.
"""

import numpy as np
from scipy import special

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import kernel

LEAST_PROBABILITY = 1e-200  # keeps the arithmetic clear of subnormal numbers, which are slow


@kernel
def evolve(
    probabilities: Floats,
    arrival_rates: Floats,
    service_rate: float,
    abandon_rate: float,
    servers: int,
    steps: int,
    total: Floats,
    work: Floats,
) -> None:
    """Advance the distribution in place, by implicit Euler steps of Kolmogorov's forward equations.

    Rates are per step. The distribution after each step is added to `total`. `work` has room for two distributions.
    Each step solves one tridiagonal system, which the Thomas algorithm factorises once.
    """
    top = len(probabilities) - 1
    pivots = work[0]
    departure_rates = work[1]
    for n in range(top + 1):
        departures = min(n, servers) * service_rate + max(n - servers, 0) * abandon_rate
        for k in range(arrival_rates.size):
            arrivals = arrival_rates[k] if n < top else 0.0
            not_returning = 1.0 - arrival_rates[k] * pivots[n - 1, k] if n else 0.0
            departure_rates[n, k] = departures
            pivots[n, k] = 1.0 / (1.0 + arrivals + departures * not_returning)

    for _ in range(steps):
        for n in range(1, top + 1):
            for k in range(arrival_rates.size):
                from_below = arrival_rates[k] * pivots[n - 1, k] * probabilities[n - 1, k]
                probabilities[n, k] += from_below + LEAST_PROBABILITY
        for n in range(top, -1, -1):
            for k in range(arrival_rates.size):
                from_above = departure_rates[n + 1, k] * probabilities[n + 1, k] if n < top else 0.0
                probabilities[n, k] = pivots[n, k] * (probabilities[n, k] + from_above)
                total[n, k] += probabilities[n, k]


def prospects(waiting: Floats, capacity: float, abandon_rate: float, within: float) -> tuple[Floats, Floats, Floats]:
    """Return what awaits a customer who finds all servers busy, and so many others `waiting`.

    Parameters
    ----------
    capacity
        The service rate of all the servers together.
    abandon_rate
        The rate at which one waiting customer gives up.
    within
        The longest wait that counts as answered in time.

    Returns
    -------
    The probability of being answered in time, the mean wait, and the probability of giving up.
    """
    position = waiting + 1
    exit_rate = capacity + position * abandon_rate
    if abandon_rate:
        in_time = special.betainc(position, capacity / abandon_rate + 1, -np.expm1(-abandon_rate * within))
    else:
        in_time = special.gammainc(position, capacity * within)
    return in_time * capacity / exit_rate, position / exit_rate, 1 - capacity / exit_rate
