"""The commands that forecast a log, and plan for it."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

from typer import Argument, Option

import simkit
from simkit.cli import options
from simkit.core.config.errors import InputError

if TYPE_CHECKING:
    from simkit.tools.continuation import Continuation
    from simkit.tools.forecast import SeriesOptions
    from simkit.tools.logs import ReadingOptions, SteppedReading, TimedReading


@options.reads_logs()
def compare(
    logs: options.Logs,
    target: Annotated[str, Option(metavar="COL", help="The column to forecast: a name, or a number from 1.")],
    inputs: options.Inputs = None,
    known_ahead: options.KnownAhead = None,
    period: Annotated[int | None, Option(help="Rows in a cycle, if there is one.")] = None,
    holidays: options.Holidays = None,
    horizons: Annotated[str, Option(help="Ticks ahead, such as 1,12.")] = "1",
    out: options.Out = None,
    json: options.Json = False,
    overwrite: options.Overwrite = False,
    **reading: "Unpack[TimedReading]",
) -> None:
    """Rank a standard set of forecasters on a log."""
    from simkit.cli.output import show_study

    result = simkit.compare(
        logs,
        options.columns(target),
        options.columns(inputs),
        known_ahead=options.columns(known_ahead),
        period=period,
        horizons=options.values(horizons, "--horizons"),
        out=out or True,
        overwrite=overwrite,
        holidays=holidays,
        **reading,
    )
    show_study(result, json)


@options.reads_logs()
def forecast(
    logs: options.Logs,
    target: Annotated[str | None, Option(metavar="COL", help="The column to forecast.")] = None,
    inputs: options.Inputs = None,
    known_ahead: options.KnownAhead = None,
    horizon: Annotated[int, Option(help="How many ticks to forecast.")] = 1,
    by: Annotated[str | None, Option(metavar="COL", help="Forecast a series for each value of this column.")] = None,
    holidays: options.Holidays = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    agent: Annotated[str, Option(help="A type, {settings}, a saved agent or a result folder.")] = "auto",
    follow: Annotated[
        bool, Option("--follow", help="Then take rows from standard input, and forecast after each.")
    ] = False,
    alarms: Annotated[
        bool, Option("--alarms", help="With --follow, tell standard error of each change as it is detected.")
    ] = False,
    save: Annotated[Path | None, Option(help="Where to save the agent, as it goes and at the end.")] = None,
    plugins: options.Plugins = None,
    **reading: "Unpack[TimedReading]",
) -> None:
    """Forecast past the end of a log, as CSV."""
    from simkit.cli.output import progress, write_rows
    from simkit.core.simulation.storage import check_agent_path
    from simkit.tools.continuation import Continuation

    options.load_plugins(plugins)
    keywords: SeriesOptions = {
        **reading,
        "target": options.columns(target) or None,
        "inputs": options.columns(inputs),
        "agent": options.values(agent, "--agent")[0] if agent.startswith("{") else agent,
        "horizon": horizon,
        "known_ahead": options.columns(known_ahead),
    }
    if holidays:
        keywords["holidays"] = holidays
    if by:
        if follow or save:
            raise InputError("--follow and --save are for one series; leave them out, or leave out --by.")
        with progress("series") as report:
            table = simkit.forecast(
                logs, by=by, workers=1 if plugins else workers, scheduler=scheduler, progress=report, **keywords
            )
        write_rows(table.to_dict("records"), header=True)
        return
    if save:
        check_agent_path(save)
    continuation = Continuation(logs, alarms=alarms, **keywords)
    try:
        if follow:
            _follow_standard_input(continuation, save)
        else:
            write_rows(continuation.rows(), header=True)
    finally:
        if save:
            continuation.settle()
            continuation.agent.save(save)


def _follow_standard_input(continuation: "Continuation", save: Path | None) -> None:
    from simkit.cli.output import write_rows
    from simkit.tools.follow import follow

    # This is not sys.stdin, which Python cannot close while a thread waits on it.
    stream = open(0, encoding=continuation.reading.encoding, errors="replace", closefd=False)  # noqa: SIM115
    for row in follow(continuation, stream, save):
        write_rows(continuation.rows(), header=row is None)
        for sentence in continuation.new_alarms():
            print(f"Alarm: {sentence}", file=sys.stderr, flush=True)


@options.reads_logs("time")
def staff(
    logs: options.Logs,
    time: Annotated[str, Option(metavar="COL", help="The column of times, or DATE,TIME.")],
    service: Annotated[
        str, Option(metavar="TIME|COL", help="The mean handle time, such as 3min, or a column of handle times.")
    ],
    target: Annotated[
        str | None, Option(metavar="COL", help="The column of counts. Without it, each row is one arrival.")
    ] = None,
    service_unit: Annotated[
        str | None, Option(metavar="UNIT", help="The unit of that column, if its header has none: ms, s, min or h.")
    ] = None,
    within: Annotated[
        str, Option(metavar="TIME", help="The service target's time: the longest acceptable wait.")
    ] = "20s",
    share: Annotated[float, Option(help="The share of arrivals that must be answered within that time.")] = 0.8,
    interval: Annotated[
        str | None, Option(metavar="TIME", help="The length of the plan's intervals. By default, the log's step.")
    ] = None,
    days: Annotated[int, Option(help="How many open days to plan.")] = 1,
    patience: Annotated[
        str | None, Option(metavar="TIME", help="The mean wait after which a customer gives up.")
    ] = None,
    shrinkage: Annotated[float, Option(help="The share of paid time that is lost to breaks and absence.")] = 0.0,
    fewest: Annotated[int, Option(help="The fewest servers on duty.")] = 1,
    occupancy: Annotated[float, Option(help="The highest occupancy of the servers, as a share.")] = 1.0,
    mean_wait: Annotated[str | None, Option(metavar="TIME", help="The longest mean wait.")] = None,
    pooled: Annotated[
        bool, Option("--pooled", help="Meet the share over the whole plan, not in each interval.")
    ] = False,
    holidays: options.Holidays = None,
    out: Annotated[Path | None, Option(help="A folder for the plan and its report.")] = None,
    overwrite: options.Overwrite = False,
    **reading: "Unpack[SteppedReading]",
) -> None:
    """Plan the servers for the next open days, as CSV."""
    from simkit.cli.output import write_rows

    plan = simkit.staff(
        logs,
        target,
        options.columns(time),
        service,
        within,
        share,
        service_unit=service_unit,
        interval=interval,
        days=days,
        patience=patience,
        shrinkage=shrinkage,
        fewest=fewest,
        occupancy=occupancy,
        mean_wait=mean_wait,
        pooled=pooled,
        out=out,
        overwrite=overwrite,
        holidays=holidays,
        **reading,
    )
    write_rows(plan.to_dict("records"), header=True)
    print(plan.summary["verdict"], *plan.summary["advice"], sep="\n", file=sys.stderr)
    if out:
        print(f"Report: {out / 'report.html'}", file=sys.stderr)


@options.reads_logs("time", "dt", "timezone", "sheet")
def flows(
    routing: Annotated[Path, Argument(help="A row for each link, and a column for each flow.")],
    loads: Annotated[Path, Argument(help="A row for each time, and a column for each link.")],
    truth: Annotated[Path | None, Option(help="The true flows, to score against.")] = None,
    method: Annotated[str, Option(help="One of ems, em, gravity and tomogravity.")] = "ems",
    out: options.Out = None,
    json: options.Json = False,
    overwrite: options.Overwrite = False,
    **reading: "Unpack[ReadingOptions]",
) -> None:
    """Estimate origin-destination flows from link loads."""
    from simkit.cli.output import show

    result = simkit.flows(routing, loads, truth, out or True, overwrite, method=method, **reading)
    show(result, json)
