"""Staffing by Erlang's C formula."""

import math

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import kernel


@kernel
def servers_needed(loads: Floats, patience: float, level: float, most: int, out: Floats) -> None:
    """For each offered load, the fewest servers of an M/M/n queue that start a share `level` of the customers within
    `patience` mean service times."""
    for i in range(loads.size):
        load = min(loads[i], most) if loads[i] > 0.0 else 0.0
        n = max(int(load - 10.0 * math.sqrt(load)), 0)  # the recursion for Erlang B forgets how it began
        blocking = 1.0 - n / load if n else 1.0
        while n < most:
            n += 1
            blocking = load * blocking / (n + load * blocking)
            if (
                n > load
                and n * blocking / (n - load + load * blocking) * math.exp((load - n) * patience) <= 1.0 - level
            ):
                break
        out[i] = n
