"""From a log of arrivals to a plan for the next open days."""

import hashlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simkit.agents.controllers.staffing.planning import Interval, Terms, plan_intervals, pooled_terms
from simkit.core.config import limits
from simkit.core.config.documents import Document
from simkit.core.config.errors import InputError, argument, under
from simkit.core.config.settings import as_list
from simkit.core.config.times import DAY, HOUR, seconds
from simkit.core.files import FORMAT, versions
from simkit.environments.replay import locate
from simkit.logs.calendar import holiday_days
from simkit.logs.counts import Arrivals, read_arrivals
from simkit.logs.counts import Columns as ArrivalColumns
from simkit.logs.log import open_log
from simkit.logs.units import TimeUnit, length_of_time
from simkit.methods.threads import one_blas_thread
from simkit.tools.destination import Out, destination
from simkit.tools.logs import Columns, log_label, log_paths, reading_of, rerun_command
from simkit.tools.staff.day_plans import Day, forecast_days, intervals_of, tried_on
from simkit.tools.staff.screening import without_outages, without_wild_counts
from simkit.tools.table_result import TableResult

if TYPE_CHECKING:
    from simkit.reports.page import Page

MOST_DAYS = 31
CHECKED_DAYS, CUSTOMERS = 7, 1_000_000  # the past days that are planned too, and the most arrivals in all of them
WARM_UP = 5.0  # handle times, after which a queue has forgotten that it began empty
MOST_WARM_UP = 100  # intervals
Time = float | str


class Plan(TableResult):
    """A row for each interval."""

    file_name = "plan.csv"

    def page(self) -> "Page":
        from simkit.tools.staff.report import plan_page

        return plan_page(self.summary, self, *self.drawn)


def _seconds(times: dict[str, Time | None]) -> dict[str, float]:
    found = {}
    for key, given in times.items():
        with Document({}).located(), under(key):
            found[key] = math.inf if given is None else seconds(given, 1.0)
            if found[key] < 0 or (found[key] == 0 and key != "within"):
                raise InputError(f"is {given}; it must be above zero.")
    return found


def _is_column(service: Time) -> bool:
    return isinstance(service, str) and not service.strip().lstrip("+-.")[:1].isdigit()


def _ticks_in(interval: float, arrivals: Arrivals) -> int:
    ticks = 1.0 if interval == math.inf else interval / arrivals.time.dt
    if abs(ticks - round(ticks)) > 1e-6 or ticks < 0.5 or round(DAY / arrivals.time.dt) % round(ticks):
        raise InputError(
            f"{argument('interval')} (or {argument('dt')}) is {interval:g} s; it must divide the day, and be a "
            "multiple of the log's "
            f"step, {arrivals.time.duration_text(1)}."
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
    """Where no past day is planned, these fill a queue that is open when the plan begins."""
    count = math.ceil(WARM_UP * first.handle_time / (first.arrivals.size * dt))
    return [first] * min(count, MOST_WARM_UP)


def _recent(past: list[Day]) -> Iterator[Day]:
    """Newest first. They also bring the queue to where it stands when the plan begins."""
    total = 0.0
    for own in past[::-1][:CHECKED_DAYS]:
        if (total := total + own.actual.sum()) <= CUSTOMERS:
            yield own


@one_blas_thread
def staff(
    log: Any,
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
    **reading: Any,
) -> Plan:
    """A row for each `interval` of the next open `days`, with its servers and what they can expect.

    `target` counts the arrivals, or is None if each row is one. `service` is the mean time to serve one, or a column of
    handle times, whose unit is `service_unit`, that of its header, or else seconds. In each interval, or over the whole
    plan if it is `pooled`, a `share` must be answered `within` a time. `fewest`, `occupancy` and `mean_wait` are
    further bounds. `patience` is the mean wait before one gives up. `shrinkage` is the share of the servers' time that
    is lost. The rest are as in `compare`.
    """
    if service is None:
        raise InputError(f"{argument('service')} is missing; give the mean time to serve one, or a column of those.")
    label, column = log_label(log), str(service) if _is_column(service) else None
    folder = destination(out, f"{Path(label).stem}-plan", overwrite, log_paths(log))
    if not 1 <= days <= MOST_DAYS or not 0 <= shrinkage < 1:
        raise InputError(
            f"{argument('days')} must be from 1 to {MOST_DAYS}, and {argument('shrinkage')} from 0 to under 1."
        )
    if not 0 < share < 1 or not 0.05 <= occupancy <= 1:
        raise InputError(f"{argument('share')} and {argument('occupancy')} must be between 0 and 1, such as 0.8.")
    if not 0 <= fewest <= limits.SERVERS or fewest % 1:
        raise InputError(f"{argument('fewest')} is {fewest}; it must be a whole number up to {limits.SERVERS:,}.")
    times = {
        "service": service,
        "within": within,
        "patience": patience,
        "interval": interval,
        "mean_wait": mean_wait,
        "dt": dt,
    }
    given = _seconds(times | ({"service": None} if column else {}))
    steps, sources = (
        [given[key] for key in ("dt", "interval") if given[key] < math.inf],
        [locate(own, Path()) for own in as_list(log)],
    )
    how = reading_of(reading)
    named = [name for name in (target, column) if name is not None]
    logs = [open_log(source, named, as_list(time or []), how) for source in sources]
    columns = ArrivalColumns(target, column, _service_unit(service_unit, column))
    step = next((span if span % HOUR else HOUR for span in steps), None)
    arrivals = read_arrivals(logs, columns, step)
    clock = arrivals.time
    with Document({}).located():
        festive = holiday_days(holidays, clock, arrivals.counts.size, Path(), how.date_order) if holidays else []
    length = _ticks_in(steps[-1] if steps else math.inf, arrivals)
    arrivals = without_outages(without_wild_counts(arrivals), festive)
    terms = Terms(
        given["within"], share, given["patience"], max(int(fewest), 1), occupancy, given["mean_wait"], arrivals.spread
    )
    past, coming = forecast_days(arrivals, festive, days, None if column else given["service"])
    if max((own.mean * own.handle_time).max() for own in coming) / clock.dt > limits.SERVERS / 2:
        raise InputError(
            f"The load passes the limit of {limits.SERVERS // 2:,} servers; check {argument('service')}, or plan "
            "for a part of it."
        )
    recent = list(_recent(past))[::-1]
    (_, before), (ticks, wanted) = (
        intervals_of(own, past, arrivals, length) if own else ([], []) for own in (recent, coming)
    )
    if before:
        wanted[0] = wanted[0]._replace(closed_before=(ticks[0][0] - recent[-1].ticks[-1] - 1) * clock.dt)
    elif arrivals.in_use[: ticks[0][0]][-1:].all() and ticks[0][0] <= arrivals.counts.size:
        before = _warm_up(wanted[0], clock.dt)
    terms = pooled_terms(before + wanted, len(wanted), terms, clock.dt) if pooled else terms
    found = plan_intervals(before + wanted, terms, clock.dt)
    figures = pd.DataFrame([own[bool(shrinkage)] for own in found[len(before) :]])
    plan = pd.DataFrame(
        {
            "time": [clock.stamp(int(own[0])) for own in ticks],
            "arrivals": np.round([own.arrivals.sum() for own in wanted], 1),
            "servers": np.ceil(figures.servers / (1 - shrinkage) - 1e-9).astype(int),
            "service_level": figures.service_level.round(3),
            "on_duty": figures.servers.round(2),
            "occupancy": figures.occupancy.round(3),
            "mean_wait": figures.mean_wait.round(1),
            "abandonment": figures.abandonment.round(3),
            "handle_time": np.round([own.handle_time for own in wanted], 1),
        }
    )
    sizes, dates = np.array([own.size for own in ticks]), dict.fromkeys(plan.time.iloc[[0, -1]].str[:10])
    hours, level = (
        float(plan.servers @ sizes * clock.dt / HOUR),
        float(np.average(figures.service_level, weights=plan.arrivals + 1e-9)),
    )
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
    summary: dict[str, Any] = {
        "format": FORMAT,
        "kind": "staff",
        "name": f"A plan for {target or 'the calls'} in {label}"[:200],
        "verdict": f"For {' to '.join(dates)}, have {plan.servers.min()} to {plan.servers.max()} servers, {hours:,.0f} "
        "hours. "
        f"Of {plan.arrivals.sum():,.0f} arrivals, expect {level:.0%} to be answered within {terms.within:g} s, and "
        f"{plan.service_level.min():.0%} in the worst interval.",
        "advice": arrivals.set_aside,
        "server_hours": hours,
        "service_level": level,
        "share": share,
        "dt": clock.dt,
        "time": clock.written(),
        "data_quality": arrivals.notes + arrivals.set_aside,
        "data_hash": hashlib.sha256(arrivals.counts.tobytes()).hexdigest(),
        "versions": versions(),
        "rerun": rerun_command("staff", log, **options, **reading) + " --pooled" * pooled,
    }
    levels = np.empty(0)
    if recent:
        servers = (
            np.repeat([own.servers for own, _ in found[: len(before)]], [own.arrivals.size for own in before]) * 1.0
        )
        answered, arrived = tried_on(recent, servers, terms, clock.dt)
        levels, summary["past_service_level"] = (
            answered / np.maximum(arrived, 1),
            float(answered.sum() / max(arrived.sum(), 1)),
        )
        summary["advice"] = [
            *arrivals.set_aside,
            (
                f"On the last {len(recent)} open days, such plans would have answered "
                f"{summary['past_service_level']:.0%} in time, and {levels.min():.0%} on the worst day."
            ),
        ]
    return Plan.of(plan, summary, ticks, [int(own.ticks[0]) for own in recent], levels).saved(
        folder, overwrite, log_paths(log)
    )
