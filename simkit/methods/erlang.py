"""Staffing by Erlang's C formula."""

import math

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import inlined, kernel

FORGOTTEN_START = 10.0  # standard deviations below the load, from where the recursion for Erlang B forgets its start


@inlined
def fractional_servers(load: float, wait: float, level: float, most: int) -> float:
    """The servers of an M/M/n queue that answer a share `level` of the customers within `wait` mean service times.

    The `load` is in erlangs. The result is interpolated between whole numbers, and its ceiling is the fewest that do.
    """
    load = min(load, most) if load > 0.0 else 0.0
    servers = max(int(load - FORGOTTEN_START * math.sqrt(load)), 0)
    blocking = 1.0 - servers / load if servers else 1.0  # Erlang B
    late = 1.0  # the share who wait too long
    while servers < most:
        servers += 1
        late_with_one_fewer = late
        blocking = load * blocking / (servers + load * blocking)
        if servers > load:
            waiting = servers * blocking / (servers - load + load * blocking)  # Erlang C
            late = waiting * math.exp((load - servers) * wait)
            if late <= 1.0 - level:
                return servers - (1.0 - level - late) / (late_with_one_fewer - late)
    return servers


@kernel
def servers_needed(loads: Floats, wait: float, level: float, most: int, out: Floats) -> None:
    """Write into `out` the fewest whole servers for each load."""
    for i in range(loads.size):
        out[i] = math.ceil(fractional_servers(loads[i], wait, level, most))
