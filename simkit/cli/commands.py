"""The commands, grouped by job. Each takes arguments in, runs one workflow and prints text. Their imports wait, so
that `--help` is quick."""

from collections.abc import Callable
from typing import Annotated, Any

from typer import Context, Exit, Option, Typer
from typer.core import TyperGroup

import simkit
from simkit.cli import handover, loads, loops, studies
from simkit.core.config.errors import spell_arguments

_JOBS: dict[str, tuple[Callable[..., None], ...]] = {
    "Simulate and rank agents in a scenario": (studies.new, studies.check, studies.run, studies.sweep, studies.tune),
    "Tune and watch control loops": (loops.audit, loops.identify, loops.changes),
    "Forecast a log, and plan for it": (loads.compare, loads.forecast, loads.staff, loads.flows),
    "Hand over": (handover.export, handover.report, handover.reduce),
    "Look up": (studies.list_, studies.schema),
}


def _name(command: Callable[..., None]) -> str:
    return command.__name__.rstrip("_")


class _ByJob(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for job, commands in _JOBS.items():
            with formatter.section(job):
                rows = [(name, self.commands[name].get_short_help_str(70)) for name in map(_name, commands)]
                formatter.write_dl(rows)


app = Typer(
    cls=_ByJob,
    help="Simulate adaptive agents on stochastic plants and traffic, and rank them with evidence.",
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
    context: Context,
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    group: Any = context.command
    parameters = group.commands[context.invoked_subcommand].params
    options = [parameter for parameter in parameters if parameter.param_type_name == "option"]
    spell_arguments({option.name: option.opts[0] for option in options})


for _commands in _JOBS.values():
    for _command in _commands:
        app.command(_name(_command))(_command)
