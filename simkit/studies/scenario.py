"""A scenario's keys."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import Field, PlainSerializer, PlainValidator, TypeAdapter, model_validator

from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.registry import AGENT_FIELD, ENVIRONMENT_FIELD, FIGURE_FUNCTIONS
from simkit.core.config.settings import Positive, Settings, one_or_many
from simkit.core.config.times import Span, Time, seconds, ticks
from simkit.core.files import FORMAT
from simkit.core.simulation.links import Link
from simkit.environments.plants.schedule import PerSignal, Schedule, Varying, written_varying
from simkit.environments.plants.series import is_source
from simkit.interfaces.arx import ArxModel
from simkit.interfaces.environment import Environment
from simkit.interfaces.python_parts import python_parts
from simkit.interfaces.roles import AgentSettings, parse_agent
from simkit.studies.custom_metrics import AnyMetric
from simkit.studies.evaluation.requirements import Requirement
from simkit.studies.manual import ManualSpell

DEFAULT_STEPS = 2000
DEFAULT_REPLICATIONS = 50


Name = Annotated[str, Field(min_length=1, max_length=200)]
Horizon = Annotated[int, Field(ge=1, le=limits.HORIZON)]


# One for all outputs or one for each, in a list; or those of some outputs, by name.
_ParsedSetpoints = list[float | Schedule] | dict[str, float | Schedule] | None


def _setpoints(given: object) -> _ParsedSetpoints:
    if (
        isinstance(given, Mapping)
        and given
        and not is_source(given)
        and not given.keys() & Schedule.model_fields.keys()
    ):
        return TypeAdapter(dict[str, Varying]).validate_python(given)
    return None if given is None else TypeAdapter(PerSignal).validate_python(given)


def _written(setpoints: _ParsedSetpoints) -> object:
    if isinstance(setpoints, dict):
        return {name: written_varying(setpoint) for name, setpoint in setpoints.items()}
    return setpoints and [written_varying(setpoint) for setpoint in setpoints]


Setpoints = Annotated[
    _ParsedSetpoints,
    PlainValidator(_setpoints, json_schema_input_type=PerSignal | dict[str, Varying] | None),
    PlainSerializer(_written),
]


class UserFigure(NamedTuple):
    name: str
    function: Callable[..., object]


def _figure(given: object) -> UserFigure:
    if callable(given):
        return UserFigure(getattr(given, "__name__", "figure").strip("<>"), given)
    if given not in FIGURE_FUNCTIONS.names():
        raise InputError(f"is {given!r}, which is not a registered figure; give --plugin the file that registers it.")
    return UserFigure(given, FIGURE_FUNCTIONS.find(given))


Figure = Annotated[
    UserFigure, PlainValidator(_figure, json_schema_input_type=str), PlainSerializer(lambda figure: figure.name)
]


class Scenario(Settings):
    """An environment, the agents that compete in it, and how they are judged."""

    format: int = FORMAT
    """The version of this file's format."""
    name: Name = "Scenario"
    """The report's title."""
    notes: str = Field("", max_length=10_000)
    """Free text for the report."""
    seed: int = Field(1, ge=0)
    """Fixes every random draw."""
    dt: Span | None = None
    """The length of a tick. By default 1 s, or what a log's time column shows."""
    steps: int | None = Field(None, ge=1, le=limits.STEPS)
    """Ticks in a run. By default 2000, or all of a log."""
    duration: Span | None = None
    """Instead of `steps`."""
    replications: int | None = Field(None, ge=1, le=limits.REPLICATIONS)
    """Independent runs. By default 50, or one of a log."""
    warmup: int | None = Field(None, ge=0)
    """Ticks before scoring begins. By default the first tenth, or none in a closed loop."""
    horizons: Annotated[list[Horizon], one_or_many(int)] = Field([1], min_length=1, max_length=50)
    """How many ticks ahead to forecast. The first decides the ranking."""
    environment: Annotated[Environment, *ENVIRONMENT_FIELD]
    """The plant, traffic or log."""
    model: ArxModel | None = None
    """For every regression agent that has no `model` of its own."""
    sensor: Link = Link()
    """The path from the outputs to the agents."""
    actuator: Link = Link()
    """The path from a controller to the inputs."""
    setpoint: Setpoints = None
    """A number or a schedule, one for each output, or a mapping from outputs to those. An output that the mapping
    leaves out is measured, and not scored. By default `initial_output`, or 0. A scenario that ranks by
    another metric than the tracking error needs none."""
    manual: Annotated[list[ManualSpell], one_or_many(ManualSpell)] = Field([], max_length=100)
    """Spells in which the loop is in manual."""
    preview: int = Field(0, ge=0, le=limits.HORIZON)
    """How many ticks of future set points a controller sees."""
    diverged_above: Positive | None = None
    """A closed loop also fails when an output's size passes this. A runaway fails without it."""
    agents: dict[Name, Annotated[AgentSettings, *AGENT_FIELD]] = Field(min_length=1, max_length=limits.AGENTS)
    """The competitors, by name."""
    metrics: dict[Name, AnyMetric] = Field({}, max_length=50)
    """Your own, by name. They serve `rank_by` and `requirements` as the built-in ones do."""
    rank_by: str | None = None
    """Any metric. By default `crps`, `tracking_mse`, `flow_error`, or the environment's own, such as `mean_wait`."""
    rank_on: Annotated[list[Name], one_or_many(str)] | None = Field(None, min_length=1)
    """The outputs that count in the ranking, each relative to its own scale. By default all that are scored."""
    requirements: Annotated[list[Requirement], one_or_many(Requirement)] = []
    """Bounds that come before `rank_by`."""
    windows: dict[Name, tuple[Time, Time]] = Field({}, max_length=50)
    """Named spans of time, each `[from, until]`, that are also scored alone."""
    baseline: str | None = None
    """The agent that gains are measured against. By default a persistence agent; if there is none, or if this one
    fails, the runner-up."""

    figures: Annotated[list[Figure], one_or_many(str)] = Field([], max_length=20)
    """Your own, for the report: each a function of `(result, ax)`, by its registered name or, in Python, itself."""

    @staticmethod
    def check_format(given: object) -> None:
        if given != FORMAT:
            raise InputError(
                f"is {given!r}, and this simkit reads format {FORMAT}; upgrade simkit to open it.", "format"
            )

    @model_validator(mode="after")
    def _one_length(self) -> "Scenario":
        if self.steps and self.duration:
            raise InputError("cannot be given together with `steps`; keep one of them.", "duration")
        if len(self.figure_functions()) < len(self.figures):
            raise InputError("has two functions of one name; give each its own.", "figures")
        if isinstance(self.dt, str) and "tick" in self.dt:
            raise InputError("is the length of a tick; give it in seconds, such as 0.1 or 5min.", "dt")
        return self

    @property
    def period(self) -> float:
        return seconds(self.dt or 1.0, 1.0)

    def length(self, dt: float) -> int | None:
        steps = ticks(self.duration, dt) if self.duration else self.steps
        if steps and steps > limits.STEPS:
            raise InputError(
                f"is past the limit of {limits.STEPS:,} ticks; shorten it, or use a longer `dt`.", "duration"
            )
        return steps

    def competitors(self) -> dict[str, AgentSettings]:
        """The agents as they compete. Some environments make a controller of a bare forecaster, to meet others."""
        agents = dict(self.agents)
        has_controller = any(agent.role == "controller" for agent in agents.values())
        if has_controller or self.environment.is_judged_by(self.rank_by):
            for name, agent in agents.items():
                if agent.role in ("forecaster", "oracle") and (controller := self.environment.as_controller(agent)):
                    agents[name] = parse_agent(controller)
        return agents

    @property
    def role(self) -> str:
        """Of the agents that it compares."""
        return next((agent.role for agent in self.competitors().values() if agent.role != "oracle"), "forecaster")

    def figure_functions(self) -> dict[str, Callable[..., object]]:
        return dict(self.figures)

    def python_sources(self) -> list[object]:
        """The user's own classes and objects among the settings."""
        return [part.source for part in python_parts(self.environment, self.agents)]

    def written(self) -> dict[str, Any]:
        settings = self.model_dump(mode="json", exclude_none=True)
        return {key: value for key, value in settings.items() if key in self.model_fields_set}
