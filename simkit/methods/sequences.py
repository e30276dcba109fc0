"""Repeatable sequences on [0, 1), for compiled code that has no random generator and must match its exported C."""

from simkit.compiling.kernels import inlined

GOLDEN_FRACTION = 0.6180339887498949
PERIOD = 10007  # of `pseudo_random`: a prime, and small enough for its square to be exact


@inlined
def evenly_spread(index: int) -> float:
    """Return a term of the golden-ratio (Weyl) sequence, which falls evenly on every cycle that the data may have."""
    return (index * GOLDEN_FRACTION) % 1.0


@inlined
def pseudo_random(index: int) -> float:
    """Return the term of that sequence at the square of an index. Neighbouring ones are as good as uncorrelated."""
    turn = index % PERIOD
    return evenly_spread(turn * turn)
