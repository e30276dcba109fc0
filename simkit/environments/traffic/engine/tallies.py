"""Running sums of what customers meet."""

import numpy as np

from simkit.compiling.fields import Floats, Ints, unsigned
from simkit.compiling.kernels import inlined
from simkit.core.config.times import HOUR
from simkit.environments.traffic.engine.state import (
    BINS,
    COMPLETIONS,
    DONE,
    JUDGED,
    LOST_TO_FAILURE,
    OCTAVE_BITS,
    ON_TIME,
    QUEUED,
    READING_COUNT,
    TIME_SUM,
    TURNED_AWAY,
    VISITS,
    WAIT_SUM,
    Record,
    Tallies,
)

_FINER_BITS = 52 - OCTAVE_BITS  # of a float's mantissa, that tell times within a bin apart
_BIN_OF_ONE = 1023 << OCTAVE_BITS  # the exponent's bias


def new_tallies(
    first_ticks: Ints,
    stations: int,
    classes: int = 1,
    shortest: float = 1.0,
    hours: int = 1,
    times_journeys: bool = False,
) -> Tallies:
    """Empty sums, for scored segments that begin at `first_ticks`."""
    rows = first_ticks.size + 1
    return Tallies(
        first_ticks=np.array(first_ticks, np.int64),
        shortest=float(shortest),
        visits=np.zeros((rows, TURNED_AWAY + 1)),
        journeys=np.zeros((rows, classes, LOST_TO_FAILURE + 1)),
        ticks=np.zeros((rows, COMPLETIONS + 1)),
        hours=np.zeros((hours, 2)),
        stations=np.zeros((stations, READING_COUNT)),
        waits=np.zeros((stations, BINS)),
        wait_sums=np.zeros(stations),
        times_in_system=np.zeros(BINS if times_journeys else 0),
    )


@inlined
def _bin(tallies: Tallies, time: float) -> int:
    """A float's exponent and the first bits of its mantissa are its bin, so no logarithm is needed."""
    if time == 0.0:
        return 0
    bits = int(np.float64(time / tallies.shortest).view(np.int64))
    return min(max((bits >> _FINER_BITS) - _BIN_OF_ONE + 1, 0), BINS - 1)


def lower_edges(bins: Ints, shortest: float) -> Floats:
    """Return the least time in each of these bins, from the second on."""
    return shortest * ((np.asarray(bins, np.int64) - 1 + _BIN_OF_ONE) << _FINER_BITS).view(np.float64)


@inlined
def judge_visit(tallies: Tallies, customer: Record, is_on_time: bool) -> None:
    """Count a visit for or against the service level."""
    on_time = 1.0 if is_on_time else 0.0
    visits = tallies.visits[unsigned(customer.joined_segment)]
    visits[VISITS] += 1.0
    visits[JUDGED] += 1.0
    visits[ON_TIME] += on_time
    if customer.joined_segment > 0:
        hour = tallies.hours[unsigned(min(int(customer.joined * (1.0 / HOUR)), len(tallies.hours) - 1))]
        hour[0] += 1.0
        hour[1] += on_time


@inlined
def count_wait(tallies: Tallies, customer: Record, wait: float) -> None:
    visits = tallies.visits[unsigned(customer.joined_segment)]
    visits[QUEUED] += 1.0
    visits[WAIT_SUM] += wait
    if customer.joined_segment > 0:
        tallies.waits[unsigned(customer.station), unsigned(_bin(tallies, wait))] += 1.0
        tallies.wait_sums[unsigned(customer.station)] += wait


@inlined
def count_completion(tallies: Tallies, customer: Record, now: float, segment: int) -> None:
    time = now - customer.entered
    journeys = tallies.journeys[unsigned(customer.entered_segment), unsigned(customer.group)]
    journeys[DONE] += 1.0
    journeys[TIME_SUM] += time
    tallies.ticks[unsigned(segment), COMPLETIONS] += 1.0
    if tallies.times_in_system.size and customer.entered_segment > 0:
        tallies.times_in_system[_bin(tallies, time)] += 1.0


def percentiles(histogram: Floats, shortest: float, shares: Floats) -> Floats:
    """Return the times below which these shares of a histogram lie, to within half a per cent."""
    bins = np.searchsorted(histogram.cumsum(), shares * histogram.sum())
    return np.where(bins > 0, (lower_edges(bins, shortest) + lower_edges(bins + 1, shortest)) / 2, 0.0)
