"""The commands that hand something over."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import simkit
from simkit.cli import options


def export(
    agent: Annotated[
        Path, Argument(metavar="SAVED_AGENT_OR_RESULT", help="A saved agent, or a result folder for its winner.")
    ],
    prefix: Annotated[str, Option(help="What the public names in the C begin with.")] = "agent",
    fmu: Annotated[bool, Option("--fmu", help="Also wrap it as an FMI 2 co-simulation unit.")] = False,
    out: options.Out = None,
    json: options.Json = False,
    overwrite: options.Overwrite = False,
    plugins: options.Plugins = None,
) -> None:
    """Write a trained agent as C, for a device."""
    from json import dumps

    from simkit.cli.output import say

    options.load_plugins(plugins)
    summary = simkit.export(agent, out or True, overwrite, prefix=prefix, fmu=fmu)
    where = f"Start at {Path(summary['folder']) / 'README.md'}."
    print(dumps(summary, indent=2)) if json else say(f"{summary['verdict']} {where}")


def report(folder: Annotated[Path, Argument(metavar="DIR", help="A result folder.")]) -> None:
    """Draw a result's report again."""
    print(f"Report: {simkit.redraw(folder)}")


def reduce(
    model: Annotated[Path, Argument(help="A .mat, .npz or .yaml file with A, B and C.")],
    q: Annotated[int, Option("--q", help="How many Markov parameters to match.")],
    out: options.Out = None,
    json: options.Json = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Reduce a linear model by q-COVER."""
    from simkit.cli.output import show

    result = simkit.reduce(model, q, out or True, overwrite)
    show(result, json)
