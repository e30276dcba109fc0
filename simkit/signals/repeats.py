"""Telling a frozen sensor from a working one that repeats its reading, while the signal is being read.

Each repeat adds `repeat_surprise` to the evidence that the sensor has frozen. A controller's sensors (`sensors.py`) and
the change detector share that test, and each sets the evidence that it needs. `frozen.py` judges a whole record.
"""

import math

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined

RAREST_REPEAT = 0.03  # no repeat is taken to be less likely, so that a freeze takes several to prove
FAMILIAR_END = 3  # arrivals at its lowest or highest value, from which a signal is known to be bounded there

# The entries of a tally of runs of equal readings.
LENGTH = 0  # the repeats in the present run
EVIDENCE = 1  # their summed surprise
LONGEST = 2  # the most repeats in an earlier run
RUNS = 3  # the earlier runs
REPEATED = 4  # the repeats in all of them


@inlined
def repeat_surprise(resolution: float, spread: float, habit: float) -> float:
    """Return minus the logarithm of the chance that a working sensor repeats its reading.

    Its noise, whose values are `spread` so wide, may round to the same step of its `resolution`. Or it may have a
    `habit` of repeating, which is the chance that its past shows.
    """
    chance = max(resolution / spread, habit, RAREST_REPEAT)
    return -math.log(min(chance, 1.0))


@inlined
def habit_of_repeating(tally: Floats) -> float:
    """Return the chance of a repeat that the earlier runs show. The root allows for repeats that come in clusters."""
    repeats = tally[REPEATED] + 1.0
    readings = tally[REPEATED] + tally[RUNS] + 1.0
    return math.sqrt(repeats / readings)


@inlined
def end_run(tally: Floats, was_natural: bool) -> None:
    """Start a new run. The one that has ended adds to the signal's habit, unless it was a freeze."""
    if was_natural:
        tally[LONGEST] = max(tally[LONGEST], tally[LENGTH])
        tally[RUNS] += 1.0
        tally[REPEATED] += tally[LENGTH]
    tally[LENGTH] = 0.0
    tally[EVIDENCE] = 0.0


@inlined
def note_extremes(ends: Floats, arrivals: Ints, value: float) -> None:
    """Keep the lowest and the highest reading in `ends`, and count the runs at each in `arrivals`."""
    for end in range(2):
        is_beyond = value < ends[end] if end == 0 else value > ends[end]
        if is_beyond:
            ends[end] = value
            arrivals[end] = 1
        elif value == ends[end]:
            arrivals[end] += 1


@inlined
def is_at_bound(ends: Floats, arrivals: Ints, value: float) -> bool:
    """Whether the signal is at a limit that it keeps coming to, as the length of a queue does to 0."""
    at_bound = False
    for end in range(2):
        at_bound |= value == ends[end] and arrivals[end] >= FAMILIAR_END
    return at_bound
