"""The commands on the logs of control loops."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

from typer import Argument, Option

import simkit
from simkit.cli import options

if TYPE_CHECKING:
    from simkit.tools.logs import TimedReading


@options.reads_logs()
def audit(
    logs: Annotated[
        list[Path],
        Argument(metavar="LOG...", help="A historian's exports, wide or long.", callback=options.shipped_logs),
    ],
    loops: Annotated[Path | None, Option(metavar="FILE", help="Each loop's columns, if they follow no rule.")] = None,
    limits: Annotated[str | None, Option(metavar="LOW,HIGH", help="The outputs' clamp, if they have one.")] = None,
    dcs: options.Dcs = None,
    span: options.Span = None,
    output_range: options.OutputRange = None,
    scan: options.Scan = None,
    max_sensitivity: options.MaxSensitivity = 1.6,
    retune: Annotated[int, Option(min=0, help="For how many of the worst loops new settings are sought.")] = 10,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    out: options.Out = None,
    json: options.Json = False,
    overwrite: options.Overwrite = False,
    **reading: "Unpack[TimedReading]",
) -> None:
    """Find a plant's bad loops, and say what to do about each."""
    from simkit.cli.output import progress, show_audit

    with progress("loops") as report:
        result = simkit.audit(
            logs,
            out or True,
            loops=loops,
            limits=options.numbers(limits, "--limits"),
            span=options.numbers(span, "--span"),
            output_range=options.numbers(output_range, "--output-range"),
            dcs=dcs,
            scan=scan,
            max_sensitivity=max_sensitivity,
            retune=retune,
            workers=workers,
            scheduler=scheduler,
            progress=report,
            overwrite=overwrite,
            **reading,
        )
    show_audit(result, json)


@options.reads_logs()
def identify(
    logs: options.Logs,
    target: Annotated[str, Option(metavar="COL,…", help="The plant's outputs: names, or numbers from 1.")],
    inputs: Annotated[str, Option(metavar="COL,…", help="The plant's inputs.")] = "",
    equations: Annotated[Path | None, Option(metavar="FILE", help="Your own equations, to fit.")] = None,
    estimate: Annotated[
        str | None, Option(metavar="NAME,…", help="Their parameters to fit, as k or k=LOW:HIGH.")
    ] = None,
    setpoint: Annotated[str | None, Option(metavar="COL", help="The set point, if a controller was running.")] = None,
    mode: Annotated[str | None, Option(metavar="COL", help="The controller's mode, if it is not found.")] = None,
    window: Annotated[str | None, Option(metavar="START,END", help="The times to use. Either may be empty.")] = None,
    form: Annotated[str | None, Option(help="The form of model, such as lag, two_lags or integrator.")] = None,
    limits: Annotated[str | None, Option(metavar="LOW,HIGH", help="The input's clamp. By default, the log's.")] = None,
    max_sensitivity: options.MaxSensitivity = 1.6,
    dcs: options.Dcs = None,
    span: options.Span = None,
    output_range: options.OutputRange = None,
    scan: options.Scan = None,
    averaging: Annotated[float | None, Option(help="Also tune a level to stray this far, and smooth its flow.")] = None,
    initial_input: Annotated[
        str | None, Option(metavar="VALUE,…", help="The inputs at which the plant rested until the log began.")
    ] = None,
    out: options.Out = None,
    json: options.Json = False,
    overwrite: options.Overwrite = False,
    **reading: "Unpack[TimedReading]",
) -> None:
    """Fit a model to a log, and tune controllers on it."""
    from simkit.cli.output import show

    fit = simkit.identify(
        logs,
        options.columns(target),
        options.columns(inputs),
        options.columns(setpoint),
        out or True,
        equations=equations,
        estimate=estimate,
        mode=options.columns(mode),
        window=[end.strip() for end in window.split(",")] if window else None,
        form=form,
        limits=options.numbers(limits, "--limits"),
        max_sensitivity=max_sensitivity,
        dcs=dcs,
        span=options.numbers(span, "--span"),
        output_range=options.numbers(output_range, "--output-range"),
        scan=scan,
        averaging=averaging,
        initial_input=options.numbers(initial_input, "--initial-input"),
        overwrite=overwrite,
        **reading,
    )
    show(fit, json)


@options.reads_logs()
def changes(
    logs: options.Logs,
    target: Annotated[str, Option(metavar="COL", help="The column to watch: a name, or a number from 1.")],
    inputs: options.Inputs = None,
    false_alarm_interval: Annotated[
        str | None, Option(metavar="TIME", help="The least mean time between false alarms. By default, 20000 ticks.")
    ] = None,
    out: options.Out = None,
    json: options.Json = False,
    overwrite: options.Overwrite = False,
    **reading: "Unpack[TimedReading]",
) -> None:
    """Say when a log's plant changed, and what changed."""
    from simkit.cli.output import show

    result = simkit.changes(
        logs,
        options.columns(target),
        options.columns(inputs),
        out or True,
        false_alarm_interval=false_alarm_interval,
        overwrite=overwrite,
        **reading,
    )
    show(result, json)
