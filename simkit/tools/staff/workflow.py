"""From a log of arrivals to a plan for the next open days."""

import hashlib
import math
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Unpack

import numpy as np
import pandas as pd

from simkit.agents.controllers.staffing.planning import Interval, Staffing, Terms, plan_intervals, pooled_terms
from simkit.compiling.fields import Floats, Ints
from simkit.core.config import limits
from simkit.core.config.documents import Document
from simkit.core.config.errors import InputError, argument, under
from simkit.core.config.settings import as_list
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import DAY, HOUR, seconds
from simkit.core.files import FORMAT, versions
from simkit.environments.replay import locate
from simkit.logs.calendar import holiday_days
from simkit.logs.counts import Arrivals, read_arrivals
from simkit.logs.counts import Columns as ArrivalColumns
from simkit.logs.log import open_log
from simkit.logs.options import Reading
from simkit.logs.units import TimeUnit, length_of_time
from simkit.tools.destination import Out, destination
from simkit.tools.logs import Columns, LogSource, ReadingOptions, log_label, log_paths, reading_of, rerun_command
from simkit.tools.staff.day_plans import Day, forecast_days, intervals_of, tried_on
from simkit.tools.staff.screening import without_outages, without_wild_counts
from simkit.tools.staff.summary import PlanSummary
from simkit.tools.table_result import TableResult

if TYPE_CHECKING:
    from simkit.reports.page import Page

MOST_DAYS = 31
WARM_UP = 5.0  # handle times, after which a queue has forgotten that it began empty
MOST_WARM_UP = 100  # intervals
Time = float | str


CHECKED_DAYS = 7  # past days that are planned too, and tried on their real arrivals
MOST_CHECKED_ARRIVALS = 1_000_000  # in all of those
LEAST_OCCUPANCY = 0.05  # that can be asked for
ROUNDING = 1e-9


class Plan(TableResult):
    """A staffing plan, as `staff` returns it: a DataFrame with a row for each interval.

    Its columns are `time`, the expected `arrivals`, the `servers` to schedule, those `on_duty` after shrinkage, the
    `service_level`, `occupancy` and `abandonment` as shares, and `mean_wait` and `handle_time` in seconds.

    Examples
    --------
    >>> plan = simkit.staff("example:calls", target="calls", time="time", service="3min")
    >>> plan.summary["service_level"] > 0.8
    True
    """

    file_name = "plan.csv"
    summary: PlanSummary
    drawn: tuple[list[Ints], list[int], Floats]  # as `plan_page` takes them

    def page(self) -> "Page":
        from simkit.tools.staff.report import plan_page

        return plan_page(self.summary, self, *self.drawn)


class _Schedule(NamedTuple):
    """The intervals that are planned, after those that bring the queue to where it then stands."""

    lead_in: list[Interval]
    intervals: list[Interval]
    ticks: list[Ints]  # of each planned interval
    checked_days: list[Day]  # the past days of which the lead-in is made, if any


def _seconds(times: dict[str, Time | None]) -> dict[str, float]:
    """Each time in seconds. One that is not given is infinite."""
    found = {}
    for key, given in times.items():
        with Document({}).located(), under(key):
            found[key] = math.inf if given is None else seconds(given, 1.0)
            if found[key] < 0 or (found[key] == 0 and key != "within"):
                raise InputError(f"is {given}; it must be above zero.")
    return found


def _is_column(service: Time) -> bool:
    return isinstance(service, str) and not service.strip().lstrip("+-.")[:1].isdigit()


def _check_numbers(days: int, shrinkage: float, share: float, occupancy: float, fewest: int) -> None:
    if not 1 <= days <= MOST_DAYS:
        raise InputError(f"{argument('days')} must be from 1 to {MOST_DAYS}.")
    if not 0 <= shrinkage < 1:
        raise InputError(f"{argument('shrinkage')} must be from 0 to under 1.")
    if not 0 < share < 1:
        raise InputError(f"{argument('share')} must be between 0 and 1, such as 0.8.")
    if not LEAST_OCCUPANCY <= occupancy <= 1:
        raise InputError(f"{argument('occupancy')} must be between {LEAST_OCCUPANCY} and 1, such as 0.8.")
    if not 0 <= fewest <= limits.SERVERS or fewest % 1:
        raise InputError(f"{argument('fewest')} is {fewest}; it must be a whole number up to {limits.SERVERS:,}.")


def _ticks_in(interval: float, arrivals: Arrivals) -> int:
    """The ticks in an interval of so many seconds, or 1 if that is infinite."""
    if interval == math.inf:
        return 1
    ticks = interval / arrivals.time.dt
    is_whole = ticks >= 0.5 and abs(ticks - round(ticks)) <= 1e-6
    if not is_whole or round(DAY / arrivals.time.dt) % round(ticks):
        raise InputError(
            f"{argument('interval')} (or {argument('dt')}) is {interval:g} s; it must divide the day, and be a "
            f"multiple of the log's step, {arrivals.time.duration_text(1)}."
        )
    return round(ticks)


def _service_unit(given: str | None, column: str | None) -> TimeUnit | None:
    if given is None:
        return None
    unit = length_of_time(given)
    if unit is None or column is None:
        raise InputError(f"{argument('service_unit')} is {given}; it is for a column, and is ms, s, min or h.")
    return unit


def _warm_up(first: Interval, dt: float) -> list[Interval]:
    """Repeat the first interval, so that a queue that is already open does not start the plan empty."""
    count = math.ceil(WARM_UP * first.handle_time / (first.arrivals.size * dt))
    return [first] * min(count, MOST_WARM_UP)


def _read(log: LogSource, columns: ArrivalColumns, time: Columns | None, step: float, reading: Reading) -> Arrivals:
    """Read the arrivals. Calls are counted in ticks of `step` seconds, or in hours if that is whole hours."""
    named = [name for name in columns[:2] if name is not None]
    logs = [open_log(locate(source, Path()), named, as_list(time or []), reading) for source in as_list(log)]
    if step == math.inf:
        return read_arrivals(logs, columns, None)
    return read_arrivals(logs, columns, step if step % HOUR else HOUR)


def _holiday_days(holidays: str | None, arrivals: Arrivals, reading: Reading) -> list[int]:
    if not holidays:
        return []
    with Document({}).located():
        return holiday_days(holidays, arrivals.time, arrivals.counts.size, Path(), reading.date_order)


def _check_load(days: list[Day], dt: float) -> None:
    most = limits.SERVERS // 2
    peak_load = max((day.mean * day.handle_time).max() for day in days) / dt
    if peak_load > most:
        raise InputError(
            f"The load passes the limit of {most:,} servers; check {argument('service')}, or plan for a part of it."
        )


def _checked_days(past: list[Day]) -> list[Day]:
    """The newest past days, as far as their arrivals can be simulated."""
    days: list[Day] = []
    total = 0.0
    for day in reversed(past[-CHECKED_DAYS:]):
        total += day.actual.sum()
        if total <= MOST_CHECKED_ARRIVALS:
            days.insert(0, day)
    return days


def _schedule(past: list[Day], coming: list[Day], arrivals: Arrivals, length: int) -> _Schedule:
    dt = arrivals.time.dt
    checked_days = _checked_days(past)
    _, lead_in = intervals_of(checked_days, past, arrivals, length)
    ticks, intervals = intervals_of(coming, past, arrivals, length)
    first_tick = ticks[0][0]
    if lead_in:
        closed_ticks = first_tick - checked_days[-1].ticks[-1] - 1
        intervals[0] = intervals[0]._replace(closed_before=closed_ticks * dt)
    elif first_tick <= arrivals.counts.size and arrivals.in_use[:first_tick][-1:].all():
        lead_in = _warm_up(intervals[0], dt)
    return _Schedule(lead_in, intervals, ticks, checked_days)


def _plan_table(schedule: _Schedule, figures: pd.DataFrame, clock: TimeBase, shrinkage: float) -> pd.DataFrame:
    """Return the plan's table. `figures` has the fields of `Staffed`, for each planned interval."""
    times = [clock.stamp(int(ticks[0])) for ticks in schedule.ticks]
    arrivals = [interval.arrivals.sum() for interval in schedule.intervals]
    handle_times = [interval.handle_time for interval in schedule.intervals]
    servers = np.ceil(figures.servers / (1 - shrinkage) - ROUNDING).astype(int)
    columns = {
        "time": times,
        "arrivals": np.round(arrivals, 1),
        "servers": servers,
        "service_level": figures.service_level.round(3),
        "on_duty": figures.servers.round(2),
        "occupancy": figures.occupancy.round(3),
        "mean_wait": figures.mean_wait.round(1),
        "abandonment": figures.abandonment.round(3),
        "handle_time": np.round(handle_times, 1),
    }
    return pd.DataFrame(columns)


def _verdict(plan: pd.DataFrame, hours: float, level: float, within: float) -> str:
    dates = " to ".join(dict.fromkeys(plan.time.iloc[[0, -1]].str[:10]))
    return (
        f"For {dates}, have {plan.servers.min()} to {plan.servers.max()} servers, {hours:,.0f} hours. "
        f"Of {plan.arrivals.sum():,.0f} arrivals, expect {level:.0%} to be answered within {within:g} s, and "
        f"{plan.service_level.min():.0%} in the worst interval."
    )


def _try_on_past_days(schedule: _Schedule, staffings: list[Staffing], terms: Terms, dt: float) -> tuple[float, Floats]:
    """The service level that the checked days' plans would have achieved: in all, and on each day."""
    by_interval = [float(staffing.whole.servers) for staffing in staffings[: len(schedule.lead_in)]]
    servers = np.repeat(by_interval, [interval.arrivals.size for interval in schedule.lead_in])
    answered, arrived = tried_on(schedule.checked_days, servers, terms, dt)
    return float(answered.sum() / max(arrived.sum(), 1)), answered / np.maximum(arrived, 1)


def staff(
    log: LogSource,
    target: str | int | None = None,
    time: Columns | None = None,
    service: Time | None = None,
    within: Time = 20,
    share: float = 0.8,
    *,
    service_unit: str | None = None,
    interval: Time | None = None,
    days: int = 1,
    patience: Time | None = None,
    shrinkage: float = 0.0,
    fewest: int = 1,
    occupancy: float = 1.0,
    mean_wait: Time | None = None,
    pooled: bool = False,
    holidays: str | None = None,
    dt: Time | None = None,
    out: Out = None,
    overwrite: bool = False,
    **reading: Unpack[ReadingOptions],
) -> Plan:
    """Plan the servers for the next open days, from a log of arrivals.

    A time is a number of seconds, or text such as `"3min"`.

    Parameters
    ----------
    log : path, DataFrame or Log, or a list of them
        Counts by interval, or a row for each arrival.
    target : str or int, optional
        The column of counts. Leave it out if each row is one arrival.
    time : str, int or list, optional
        The column or columns with the time. By default they are looked for.
    service : time or str
        The mean handle time, or the column of handle times.
    within, share : time, float
        The service target: this share of the arrivals must be answered within this time.
    service_unit : {"ms", "s", "min", "h"}, optional
        The unit of a column of handle times. By default it is that of its header, or else seconds.
    interval : time, optional
        How often the number of servers may change. By default it is the log's step.
    days : int
        How many open days to plan, up to 31.
    patience : time, optional
        The mean wait after which a customer gives up. By default nobody does.
    shrinkage : float
        The share of the servers' scheduled time that is lost.
    fewest, occupancy, mean_wait : int, float, time
        Further targets: the fewest servers, their highest occupancy, and the longest mean wait.
    pooled : bool
        Whether the service target holds over the whole plan, and not in each interval.
    holidays : str, optional
        A country's code, or a file of dates.
    dt : time, optional
        The step at which arrivals are counted.
    out : path or bool, optional
        A folder for the plan and its report. True chooses one under `reports/`.
    overwrite : bool
        Whether an earlier result in that folder may be replaced.
    **reading
        How to read the file, as in `read_log`.

    Returns
    -------
    Plan
        A row for each interval.

    Examples
    --------
    >>> plan = simkit.staff("example:calls", target="calls", time="time", service="3min")
    >>> bool((plan["service_level"] >= 0.8).all())
    True
    """
    if service is None:
        raise InputError(f"{argument('service')} is missing; give the mean time to serve one, or a column of those.")
    label = log_label(log)
    folder = destination(out, f"{Path(label).stem}-plan", overwrite, log_paths(log))
    _check_numbers(days, shrinkage, share, occupancy, fewest)
    service_column = str(service) if _is_column(service) else None
    times = {
        "service": service,
        "within": within,
        "patience": patience,
        "interval": interval,
        "mean_wait": mean_wait,
        "dt": dt,
    }
    given = _seconds(times | {"service": None} if service_column else times)

    how = reading_of(reading)
    columns = ArrivalColumns(target, service_column, _service_unit(service_unit, service_column))
    arrivals = _read(log, columns, time, given["interval" if dt is None else "dt"], how)
    clock = arrivals.time
    holiday_list = _holiday_days(holidays, arrivals, how)
    length = _ticks_in(given["dt" if interval is None else "interval"], arrivals)
    arrivals = without_outages(without_wild_counts(arrivals), holiday_list)

    past, coming = forecast_days(arrivals, holiday_list, days, None if service_column else given["service"])
    _check_load(coming, clock.dt)
    schedule = _schedule(past, coming, arrivals, length)
    intervals = schedule.lead_in + schedule.intervals
    terms = Terms(
        within=given["within"],
        share=share,
        patience=given["patience"],
        fewest=max(int(fewest), 1),
        occupancy=occupancy,
        mean_wait=given["mean_wait"],
        spread=arrivals.spread,
    )
    if pooled:
        terms = pooled_terms(intervals, len(schedule.intervals), terms, clock.dt)
    staffings = plan_intervals(intervals, terms, clock.dt)
    # Shrinkage is applied to the fraction of servers that is needed, so that only one rounding is paid for.
    planned = staffings[len(schedule.lead_in) :]
    figures = pd.DataFrame([staffing.fractional if shrinkage else staffing.whole for staffing in planned])
    plan = _plan_table(schedule, figures, clock, shrinkage)

    hours = float(plan.servers @ np.array([ticks.size for ticks in schedule.ticks]) * clock.dt / HOUR)
    level = float(np.average(figures.service_level, weights=plan.arrivals + ROUNDING))
    options = {
        "target": target,
        "time": time,
        **times,
        "service_unit": service_unit,
        "share": share,
        "days": days,
        "shrinkage": shrinkage,
        "fewest": fewest,
        "occupancy": occupancy,
        "holidays": holidays,
    }
    rerun = rerun_command("staff", log, **options, **reading)
    summary: PlanSummary = {
        "format": FORMAT,
        "kind": "staff",
        "name": f"A plan for {target or 'the calls'} in {label}"[:200],
        "verdict": _verdict(plan, hours, level, terms.within),
        "advice": list(arrivals.set_aside),
        "server_hours": hours,
        "service_level": level,
        "share": share,
        "dt": clock.dt,
        "time": clock.written(),
        "data_quality": arrivals.notes + arrivals.set_aside,
        "data_hash": hashlib.sha256(arrivals.counts.tobytes()).hexdigest(),
        "versions": versions(),
        "rerun": f"{rerun} --pooled" if pooled else rerun,
    }
    daily_levels: Floats = np.empty(0)
    if schedule.checked_days:
        past_level, daily_levels = _try_on_past_days(schedule, staffings, terms, clock.dt)
        summary["past_service_level"] = past_level
        summary["advice"].append(
            f"On the last {len(schedule.checked_days)} open days, such plans would have answered "
            f"{past_level:.0%} in time, and {daily_levels.min():.0%} on the worst day."
        )
    first_ticks = [int(day.ticks[0]) for day in schedule.checked_days]
    result = Plan.of(plan, summary, schedule.ticks, first_ticks, daily_levels)
    return result.saved(folder, overwrite, log_paths(log))
