"""One function for each command: arguments in, one workflow, text out. Imports wait, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer
from typer.core import TyperGroup

import simkit
from simkit.cli import options as o
from simkit.config.errors import InputError

_JOBS = {
    "From a log": ("identify", "changes", "compare", "forecast", "staff"),
    "From a scenario": ("new", "check", "run", "sweep", "tune"),
    "To hand over": ("export", "report"),
    "Other": ("reduce", "flows", "list", "schema"),
}


class _ByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for job, names in _JOBS.items():
            with formatter.section(job):
                formatter.write_dl([(name, self.commands[name].get_short_help_str(70)) for name in names])


app = Typer(
    cls=_ByJob,
    help="Which adaptive strategy to use, with evidence.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _version(wanted: bool) -> None:
    if wanted:
        print(simkit.__version__)
        raise Exit


@app.callback()
def _top(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    pass


def _finish(result: Any, as_json: bool) -> None:
    from simkit.cli.output import show

    show(result.summary, result.folder, as_json)
    if all(entry["failed"] for entry in result.summary["agents"].values() if not entry["oracle"]):
        raise Exit(1)


@app.command()
def run(
    scenario: o.Scenario,
    seed: o.Seed = None,
    replications: o.Replications = None,
    workers: o.Workers = None,
    out: o.Out = None,
    json: o.Json = False,
    overwrite: o.Overwrite = False,
    resume: Annotated[bool, Option("--resume", help="Take up an unfinished run.")] = False,
    scheduler: o.Scheduler = None,
    plugins: o.Plugins = None,
) -> None:
    """Run a scenario, and rank its agents."""
    from simkit.cli.output import progress

    try:
        with progress("replications") as report:
            result = simkit.run(
                scenario,
                out or True,
                workers,
                seed=seed,
                replications=replications,
                scheduler=scheduler,
                resume=resume,
                overwrite=overwrite,
                progress=report,
                rerun=o.load_plugins(plugins),
            )
    except KeyboardInterrupt:
        print("Stopped. Run the same command with --resume to go on.", file=sys.stderr)
        raise Exit(130) from None
    _finish(result, json)


@app.command()
def compare(
    logs: o.Logs,
    target: Annotated[str, Option(metavar="COL", help="The column to forecast: a name, or a number from 1.")],
    inputs: o.Inputs = None,
    known_ahead: o.KnownAhead = None,
    time: o.Time = None,
    missing: o.Missing = None,
    period: Annotated[int | None, Option(help="Rows in a cycle, if there is one.")] = None,
    holidays: o.Holidays = None,
    horizons: Annotated[str, Option(help="Ticks ahead, such as 1,12.")] = "1",
    out: o.Out = None,
    json: o.Json = False,
    overwrite: o.Overwrite = False,
    dt: o.Step = None,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    date_order: o.DateOrder = None,
    timezone: o.Timezone = None,
    sheet: o.Sheet = None,
) -> None:
    """Rank a sensible set of forecasters on a log."""
    result = simkit.compare(
        logs,
        o.columns(target),
        o.columns(inputs),
        known_ahead=o.columns(known_ahead),
        time=o.columns(time),
        period=period,
        horizons=o.values(horizons, "--horizons"),
        dt=dt,
        out=out or True,
        overwrite=overwrite,
        **o.reading(locals()),
    )
    _finish(result, json)


@app.command()
def forecast(
    logs: o.Logs,
    target: Annotated[str | None, Option(metavar="COL", help="The column to forecast.")] = None,
    inputs: o.Inputs = None,
    known_ahead: o.KnownAhead = None,
    time: o.Time = None,
    missing: o.Missing = None,
    horizon: Annotated[int, Option(help="How many ticks to forecast.")] = 1,
    by: Annotated[str | None, Option(metavar="COL", help="Forecast a series for each value of this column.")] = None,
    holidays: o.Holidays = None,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    agent: Annotated[str, Option(help="A type, {settings}, a saved agent or a result folder.")] = "auto",
    follow: Annotated[
        bool, Option("--follow", help="Then take rows from standard input, and forecast after each.")
    ] = False,
    alarms: Annotated[
        bool, Option("--alarms", help="With --follow, tell standard error of each change as it is detected.")
    ] = False,
    save: Annotated[Path | None, Option(help="Where to save the agent, as it goes and at the end.")] = None,
    dt: o.Step = None,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    date_order: o.DateOrder = None,
    timezone: o.Timezone = None,
    sheet: o.Sheet = None,
    plugins: o.Plugins = None,
) -> None:
    """Forecast past the end of a log, as CSV."""
    from simkit.cli.output import progress, write_rows
    from simkit.simulation.storage import check_agent_path
    from simkit.workflows import follow as following
    from simkit.workflows.forecast import Continuation

    o.load_plugins(plugins)
    options: dict[str, Any] = o.reading(locals()) | {
        "target": o.columns(target) or None,
        "inputs": o.columns(inputs),
        "agent": o.values(agent, "--agent")[0] if agent.startswith("{") else agent,
        "horizon": horizon,
        "known_ahead": o.columns(known_ahead),
        "time": o.columns(time),
        "dt": dt,
    }
    if by:
        if follow or save:
            raise InputError("--follow and --save are for one series; leave them out, or leave out --by.")
        with progress("series") as report:
            table = simkit.forecast(
                logs, by=by, workers=1 if plugins else workers, scheduler=scheduler, progress=report, **options
            )
        write_rows(table.to_dict("records"), header=True)
        return
    if save:
        check_agent_path(save)
    continuation = Continuation(logs, alarms=alarms, **options)
    if follow and any("=" in name for name in continuation.agent.context.inputs):
        raise InputError("--follow takes only numbers as inputs; give each category a column of ones and zeros.")
    try:
        write_rows(continuation.rows(), header=True)
        if follow:  # not sys.stdin, which Python cannot close while a thread waits on it
            stream = open(0, encoding=continuation.reading.encoding, errors="replace", closefd=False)  # noqa: SIM115
            for _ in following.follow(continuation, stream, save):
                write_rows(continuation.rows())
                for sentence in continuation.new_alarms():
                    print(f"Alarm: {sentence}", file=sys.stderr, flush=True)
    finally:
        if save:
            continuation.settle()
            continuation.agent.save(save)


@app.command()
def identify(
    logs: o.Logs,
    target: Annotated[str, Option(metavar="COL,…", help="The plant's outputs: names, or numbers from 1.")],
    inputs: Annotated[str, Option(metavar="COL,…", help="The plant's inputs.")],
    setpoint: Annotated[str | None, Option(metavar="COL", help="The set point, if a controller was running.")] = None,
    initial_input: Annotated[
        str | None, Option(metavar="VALUE,…", help="The inputs at which the plant rested until the log began.")
    ] = None,
    time: o.Time = None,
    missing: o.Missing = None,
    out: o.Out = None,
    json: o.Json = False,
    overwrite: o.Overwrite = False,
    dt: o.Step = None,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    date_order: o.DateOrder = None,
    timezone: o.Timezone = None,
    sheet: o.Sheet = None,
) -> None:
    """Fit a model to a log, and tune controllers on it."""
    from simkit.cli.output import show

    summary = simkit.identify(
        logs,
        o.columns(target),
        o.columns(inputs),
        o.columns(setpoint),
        out or True,
        time=o.columns(time),
        dt=dt,
        initial_input=o.numbers(initial_input, "--initial-input") if initial_input else None,
        overwrite=overwrite,
        **o.reading(locals()),
    ).summary
    show(summary, summary["folder"], json)


@app.command()
def changes(
    logs: o.Logs,
    target: Annotated[str, Option(metavar="COL", help="The column to watch: a name, or a number from 1.")],
    inputs: o.Inputs = None,
    false_alarm_interval: Annotated[
        str | None, Option(metavar="TIME", help="The least mean time between false alarms. By default, 20000 ticks.")
    ] = None,
    time: o.Time = None,
    missing: o.Missing = None,
    out: o.Out = None,
    json: o.Json = False,
    overwrite: o.Overwrite = False,
    dt: o.Step = None,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    date_order: o.DateOrder = None,
    timezone: o.Timezone = None,
    sheet: o.Sheet = None,
) -> None:
    """Say when a log's plant changed, and what changed."""
    from simkit.cli.output import show

    summary = simkit.changes(
        logs,
        o.columns(target),
        o.columns(inputs),
        out or True,
        time=o.columns(time),
        dt=dt,
        false_alarm_interval=false_alarm_interval,
        overwrite=overwrite,
        **o.reading(locals()),
    ).attrs["summary"]
    show(summary, summary["folder"], json)


@app.command()
def export(
    agent: Annotated[
        Path, Argument(metavar="SAVED_AGENT_OR_RESULT", help="A saved agent, or a result folder for its winner.")
    ],
    out: o.Out = None,
    json: o.Json = False,
    overwrite: o.Overwrite = False,
) -> None:
    """Write a trained agent as C, for a device."""
    from json import dumps

    from simkit.cli.output import say

    summary = simkit.export(agent, out or True, overwrite)
    print(dumps(summary, indent=2)) if json else say(summary["verdict"])


@app.command()
def staff(
    logs: o.Logs,
    target: Annotated[str, Option(metavar="COL", help="The arrivals in each row's interval.")],
    time: Annotated[str, Option(metavar="COL", help="The column of times, or DATE,TIME.")],
    service: Annotated[str, Option(metavar="TIME", help="The mean time to serve one, such as 3min.")],
    within: Annotated[str, Option(metavar="TIME", help="The longest good wait.")] = "20s",
    share: Annotated[float, Option(help="Of the arrivals, that must be answered within it.")] = 0.8,
    interval: Annotated[str | None, Option(metavar="TIME", help="Of the plan. By default, the log's step.")] = None,
    days: Annotated[int, Option(help="How many open days to plan.")] = 1,
    patience: Annotated[
        str | None, Option(metavar="TIME", help="How long, on average, one waits before giving up.")
    ] = None,
    shrinkage: Annotated[float, Option(help="The share of paid time that is lost to breaks and absence.")] = 0.0,
    holidays: o.Holidays = None,
    missing: o.Missing = None,
    out: Annotated[Path | None, Option(help="A folder for the plan and its report.")] = None,
    overwrite: o.Overwrite = False,
    dt: o.Step = None,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    date_order: o.DateOrder = None,
    timezone: o.Timezone = None,
    sheet: o.Sheet = None,
) -> None:
    """Plan the servers for the next open days, as CSV."""
    from simkit.cli.output import write_rows

    plan = simkit.staff(
        logs,
        target,
        o.columns(time),
        service,
        within,
        share,
        interval=interval,
        days=days,
        patience=patience,
        shrinkage=shrinkage,
        dt=dt,
        out=out,
        overwrite=overwrite,
        **o.reading(locals()),
    )
    write_rows(plan.to_dict("records"), header=True)
    print(
        plan.attrs["summary"]["verdict"],
        *([f"Report: {out / 'report.html'}"] if out else []),
        sep="\n",
        file=sys.stderr,
    )


@app.command()
def sweep(
    scenario: o.Scenario,
    vary: Annotated[list[str], Option(metavar="KEY=A,B,…", help="A dotted key and its values. Repeat for a grid.")],
    seed: o.Seed = None,
    replications: o.Replications = None,
    workers: o.Workers = None,
    out: o.Out = None,
    json: o.Json = False,
    overwrite: o.Overwrite = False,
    scheduler: o.Scheduler = None,
    plugins: o.Plugins = None,
) -> None:
    """Vary scenario keys over a grid, and show who wins where."""
    from simkit.cli.output import progress, show

    grid = {
        key: o.values(text, "--vary")
        for key, text in o.assignments(vary, "--vary", "agents.rls.forgetting=0.9,0.99").items()
    }
    with progress("points") as report:
        o.load_plugins(plugins)
        summary, _ = simkit.sweep(
            scenario,
            grid,
            out or True,
            workers,
            seed=seed,
            replications=replications,
            scheduler=scheduler,
            overwrite=overwrite,
            progress=report,
        )
    show(summary, summary["folder"], json)


@app.command()
def tune(
    scenario: o.Scenario,
    budget: Annotated[int, Option(help="Trials for each agent.")] = 30,
    ranges: Annotated[
        list[str] | None,
        Option("--range", metavar="KEY=LOW,HIGH", help="Tune this key instead of an agent's usual ones."),
    ] = None,
    seed: o.Seed = None,
    replications: o.Replications = None,
    workers: o.Workers = None,
    out: o.Out = None,
    json: o.Json = False,
    overwrite: o.Overwrite = False,
    scheduler: o.Scheduler = None,
    plugins: o.Plugins = None,
) -> None:
    """Tune each agent alike, and confirm on fresh data."""
    from simkit.cli.output import progress

    form = "agents.rls.forgetting=0.9,0.999"
    bounds: dict[str, Any] = {
        key: o.values(text, "--range") for key, text in o.assignments(ranges, "--range", form).items()
    }
    if not all(len(pair) == 2 and all(isinstance(end, int | float) for end in pair) for pair in bounds.values()):
        raise InputError(f"--range needs two numbers; write it as {form}.")
    with progress("trials") as report:
        o.load_plugins(plugins)
        result = simkit.tune(
            scenario,
            out or True,
            workers,
            budget=budget,
            ranges=bounds,
            seed=seed,
            replications=replications,
            scheduler=scheduler,
            overwrite=overwrite,
            progress=report,
        )
    _finish(result, json)


@app.command()
def reduce(
    model: Annotated[Path, Argument(help="A .mat, .npz or .yaml file with A, B and C.")],
    q: Annotated[int, Option("--q", help="How many Markov parameters to match.")],
    out: o.Out = None,
    json: o.Json = False,
    overwrite: o.Overwrite = False,
) -> None:
    """Reduce a linear model by q-COVER."""
    from simkit.cli.output import show

    summary = simkit.reduce(model, q, out or True, overwrite)
    show(summary, summary["folder"], json)


@app.command()
def flows(
    routing: Annotated[Path, Argument(help="A row for each link, and a column for each flow.")],
    loads: Annotated[Path, Argument(help="A row for each time, and a column for each link.")],
    truth: Annotated[Path | None, Option(help="The true flows, to score against.")] = None,
    out: o.Out = None,
    json: o.Json = False,
    overwrite: o.Overwrite = False,
    missing: o.Missing = None,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    date_order: o.DateOrder = None,
) -> None:
    """Estimate origin-destination flows from link loads."""
    from simkit.cli.output import show

    summary = simkit.flows(routing, loads, truth, out or True, overwrite, **o.reading(locals())).summary
    show(summary, summary["folder"], json)


@app.command()
def report(folder: Annotated[Path, Argument(metavar="DIR", help="A result folder.")]) -> None:
    """Draw a result's report again."""
    print(f"Report: {simkit.redraw(folder)}")


@app.command()
def check(scenario: o.Scenario, plugins: o.Plugins = None) -> None:
    """Validate a scenario and its data, without running it."""
    from simkit.cli.output import say

    o.load_plugins(plugins)
    say(simkit.check(scenario))


@app.command("list")
def list_(plugins: o.Plugins = None) -> None:
    """List the agents, environments and examples."""
    from simkit.cli.output import table
    from simkit.workflows.catalogue import catalogue

    o.load_plugins(plugins)
    table(["kind", "name", "what it is"], [list(row) for row in catalogue()])


@app.command()
def new(
    name: Annotated[str | None, Argument(help="The file to write, or an example's name.")] = None,
    example: Annotated[str | None, Option(help="The example to copy. By default, drifting_offset.")] = None,
) -> None:
    """Write an example scenario to start from."""
    from simkit.workflows.catalogue import new

    path = new(name, example)
    print(f"Wrote {path}. Next: simkit run {path}")


@app.command()
def schema(plugins: o.Plugins = None) -> None:
    """Print the JSON Schema of a scenario."""
    import json

    from simkit.workflows.catalogue import schema

    o.load_plugins(plugins)
    print(json.dumps(schema(), indent=2))
