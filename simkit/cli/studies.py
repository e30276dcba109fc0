"""The commands on scenarios."""

import sys
from typing import Annotated

from typer import Argument, Exit, Option

import simkit
from simkit.cli import options
from simkit.core.config.errors import InputError


def run(
    scenario: options.Scenario,
    seed: options.Seed = None,
    replications: options.Replications = None,
    workers: options.Workers = None,
    out: options.Out = None,
    json: options.Json = False,
    overwrite: options.Overwrite = False,
    resume: Annotated[bool, Option("--resume", help="Take up an unfinished run.")] = False,
    scheduler: options.Scheduler = None,
    plugins: options.Plugins = None,
) -> None:
    """Run a scenario, and rank its agents."""
    from simkit.cli.output import progress, show_study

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
                rerun=options.load_plugins(plugins),
            )
    except KeyboardInterrupt:
        print("Stopped. Run the same command with --resume to go on.", file=sys.stderr)
        raise Exit(130) from None
    except OSError as error:
        error.add_note("Add --resume to keep the replications that are done.")
        raise
    show_study(result, json)


def sweep(
    scenario: options.Scenario,
    vary: Annotated[list[str], Option(metavar="KEY=A,B,…", help="A dotted key and its values. Repeat for a grid.")],
    seed: options.Seed = None,
    replications: options.Replications = None,
    workers: options.Workers = None,
    out: options.Out = None,
    json: options.Json = False,
    overwrite: options.Overwrite = False,
    scheduler: options.Scheduler = None,
    plugins: options.Plugins = None,
) -> None:
    """Vary scenario keys over a grid, and show who wins where."""
    from simkit.cli.output import progress, show

    grid = {
        key: options.values(text, "--vary")
        for key, text in options.assignments(vary, "--vary", "agents.rls.forgetting=0.9,0.99").items()
    }
    with progress("points") as report:
        options.load_plugins(plugins)
        result = simkit.sweep(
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
    show(result, json)


def tune(
    scenario: options.Scenario,
    budget: Annotated[int, Option(help="Trials for each agent.")] = 30,
    ranges: Annotated[
        list[str] | None,
        Option("--range", metavar="KEY=LOW,HIGH", help="Tune this key instead of an agent's usual ones."),
    ] = None,
    seed: options.Seed = None,
    replications: options.Replications = None,
    workers: options.Workers = None,
    out: options.Out = None,
    json: options.Json = False,
    overwrite: options.Overwrite = False,
    scheduler: options.Scheduler = None,
    plugins: options.Plugins = None,
) -> None:
    """Tune each agent alike, and confirm on fresh data."""
    from simkit.cli.output import progress, show_study

    form = "agents.rls.forgetting=0.9,0.999"
    given = {key: options.values(text, "--range") for key, text in options.assignments(ranges, "--range", form).items()}
    bounds = {}
    for key, ends in given.items():
        match ends:
            case [int() | float() as low, int() | float() as high]:
                bounds[key] = low, high
            case _:
                raise InputError(f"--range needs two numbers; write it as {form}.")
    with progress("trials") as report:
        options.load_plugins(plugins)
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
    show_study(result, json)


def check(scenario: options.Scenario, plugins: options.Plugins = None) -> None:
    """Validate a scenario and its data, without running it."""
    from simkit.cli.output import say

    options.load_plugins(plugins)
    say(simkit.check(scenario))


def new(
    name: Annotated[str | None, Argument(help="The file to write, or an example's name.")] = None,
    example: Annotated[str | None, Option(help="The example to copy. By default, drifting_offset.")] = None,
) -> None:
    """Write an example scenario to start from."""
    from simkit.tools.catalogue import new

    path = new(name, example)
    print(f"Wrote {path}. Next: simkit run {path}")


def list_(plugins: options.Plugins = None) -> None:
    """List the agents, environments and examples."""
    from simkit.cli.output import table
    from simkit.tools.catalogue import catalogue

    options.load_plugins(plugins)
    table(["kind", "name", "what it is"], [list(row) for row in catalogue()])


def schema(plugins: options.Plugins = None) -> None:
    """Print the JSON Schema of a scenario."""
    import json

    from simkit.tools.catalogue import schema

    options.load_plugins(plugins)
    print(json.dumps(schema(), indent=2))
