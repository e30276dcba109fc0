"""Counts that are no guide to the future: wild ones, and the zeros of an outage."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import ndimage

from simkit.core.config.times import DAY
from simkit.logs.calendar import local_ticks
from simkit.logs.counts import Arrivals

MISSED = 15.0  # arrivals that a run of zeros should have had, for it to be an outage: chance gives e^-15
WILD = 4.0  # times the most that a tick's neighbours and its time of day would explain
NEIGHBOURS = 5  # ticks whose median a lasting surge lifts, and one or two wild counts do not
RECURRING = 0.9  # a quantile of the time of day, which a weekly peak lifts
DEVIATIONS = 3.0  # of Poisson's noise, which small counts are allowed on top
NAMED = 3  # in a sentence


def _listed(items: list[str]) -> str:
    latest = "; ".join(items[-NAMED:])
    return latest if len(items) <= NAMED else f"{latest}; and {len(items) - NAMED:,} earlier"


def _moment(arrivals: Arrivals, tick: int) -> str:
    return arrivals.time.moment_text(tick)[:16]


def without_wild_counts(arrivals: Arrivals) -> Arrivals:
    """A count far above both its neighbours and its time of day becomes unknown."""
    day = round(DAY / arrivals.time.dt)
    counts = pd.Series(arrivals.counts).dropna()
    slots = local_ticks(arrivals.time, counts.index.to_numpy()) % day
    nearby = counts.rolling(NEIGHBOURS, center=True, min_periods=1).median().to_numpy()
    recurring = counts.groupby(slots).transform("quantile", RECURRING, interpolation="lower").to_numpy()
    explained = np.maximum(nearby, recurring) + 1
    wild = counts[counts > WILD * (explained + DEVIATIONS * np.sqrt(explained))]
    if wild.empty:
        return arrivals
    is_wild = np.isin(np.arange(arrivals.counts.size), wild.index)
    named = _listed([f"{count:.0f} at {_moment(arrivals, tick)}" for tick, count in zip(wild.index, wild)])
    return arrivals._replace(
        counts=np.where(is_wild, np.nan, arrivals.counts),
        timed=np.where(is_wild, 0.0, arrivals.timed),
        work=np.where(is_wild, 0.0, arrivals.work),
        set_aside=[*arrivals.set_aside, f"These counts are wild, and were set aside: {named}."],
        last_wild=int(wild.index[-1]),
    )


def without_outages(arrivals: Arrivals, holidays: Sequence[int]) -> Arrivals:
    """Runs of zeros where the same hours of other weeks were busy become unknown."""
    counts = arrivals.counts.copy()
    day = round(DAY / arrivals.time.dt)
    local = local_ticks(arrivals.time, np.arange(counts.size))
    with warnings.catch_warnings(action="ignore"):
        usual = pd.Series(counts).groupby(local % (7 * day)).transform("median").to_numpy()
    usual = np.where(np.isin(local // day, holidays), 0.0, usual)
    known = np.flatnonzero(~np.isnan(counts))
    outages = []
    for (run,) in ndimage.find_objects(ndimage.label(counts[known] == 0)[0]):
        ticks = known[run]
        if usual[ticks].sum() > MISSED:
            counts[ticks] = np.nan
            outages.append(f"{_moment(arrivals, int(ticks[0]))} to {_moment(arrivals, int(ticks[-1]) + 1)}")
    if not outages:
        return arrivals
    sentence = "No arrivals are logged in hours that are usually busy, so these were set aside as outages:"
    return arrivals._replace(counts=counts, set_aside=[*arrivals.set_aside, f"{sentence} {_listed(outages)}."])
