"""Axes whose data are ticks, and whose labels are dates or the reader's units of time."""

from collections.abc import Mapping

import numpy as np
from matplotlib import dates, rcParams, ticker
from matplotlib.axes import Axes

from simkit.core.config.timebase import TimeBase, as_clock, as_date
from simkit.core.config.times import DAY, HOUR

WIDE_AXES = 30  # times the font's size; narrower axes get fewer labels
_UNITS = {"days": DAY, "h": HOUR, "min": 60.0, "s": 1.0, "ms": 1e-3, "µs": 1e-6}


def time_unit(summary: Mapping[str, object], spelt: bool = False) -> str:
    """Return the unit of the times in a summary, as a symbol or spelt out."""
    time = TimeBase.of(summary)
    if time.timed:
        return "second" if spelt else "s"
    if time.dt == 1:
        return "tick"
    return "log's own" if spelt else "unit"


def _label_elapsed(axes: Axes, time: TimeBase, low: float, high: float, most: int) -> str:
    """Put round times on the axis, in the largest unit of which it spans three, and return its title."""
    span = (high - low) * time.dt
    fitting_units = (name for name, size in _UNITS.items() if span > 3 * size)
    unit = next(fitting_units, "µs") if time.timed else ""
    size = _UNITS.get(unit, 1.0)
    origin = time.origin or 0.0
    first = (origin + time.dt * low) / size
    last = (origin + time.dt * high) / size
    round_times = np.array(ticker.MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(first, last))
    labels = [f"{moment + 0:.10g}" for moment in round_times]  # adding 0 turns −0 into 0
    axes.set_xticks((round_times * size - origin) / time.dt, labels)
    return f"time ({unit})" if unit else "time"


def label_time(axes: Axes, time: TimeBase, titled: bool = True) -> None:
    """Turn an axis of ticks into one of dates or times. Call it once the data are drawn."""
    low, high = axes.get_xlim()
    width_in_points = axes.bbox.width * 72 / axes.figure.dpi
    most_labels = 4 if width_in_points < WIDE_AXES * rcParams["font.size"] else 7
    if time.dated:
        title = _label_dates(axes, time, low, high, most_labels)
    elif time.timed or time.anchors:
        title = _label_elapsed(axes, time, low, high, most_labels)
    else:
        title = "tick"
    axes.set(xlim=(low, high), xlabel=title if titled else "")


def _label_dates(axes: Axes, time: TimeBase, low: float, high: float, most: int) -> str:
    ticks = np.unique(np.linspace(np.floor(low), np.ceil(high), 400).round())
    clocks = np.array([time.reading(int(tick))[0] for tick in ticks])
    if (np.diff(clocks) < -HOUR).any():  # recordings that are out of order share no calendar
        shown = np.linspace(max(low, 0), high, most - 1).astype(int)[:-1]
        axes.set_xticks(shown, [time.moment_text(int(tick))[:16] for tick in shown])
        return ""
    locator = dates.AutoDateLocator(minticks=2, maxticks=most + 1)
    marks = dates.num2date(locator.tick_values(as_date(clocks[0]), as_date(clocks[-1])))
    marks = [mark for mark in marks if clocks[0] <= as_clock(mark) <= np.interp(high, ticks, clocks)]
    formatter = dates.ConciseDateFormatter(locator)
    labels = formatter.format_ticks(dates.date2num(marks))
    axes.set_xticks(np.interp([as_clock(mark) for mark in marks], np.maximum.accumulate(clocks), ticks), labels)
    return ", ".join(filter(None, [formatter.get_offset(), time.zone]))
