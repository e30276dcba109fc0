"""From a `type` in a scenario to its class. Only installed code, or a file that the user names, can add a type."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, TypeVar

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from simkit.core.config.errors import InputError, suggest
from simkit.core.config.settings import Typed

Part = TypeVar("Part")

_AGENTS = {
    "persistence": "agents.forecasters.baselines:Persistence",
    "seasonal_naive": "agents.forecasters.baselines:SeasonalNaive",
    "exponential_forgetting": "agents.forecasters.rls.partial_forgetting:ExponentialForgetting",
    "partial_forgetting": "agents.forecasters.rls.partial_forgetting:PartialForgetting",
    "directional_forgetting": "agents.forecasters.rls.directional_forgetting:DirectionalForgetting",
    "variable_forgetting": "agents.forecasters.rls.variable_forgetting:VariableForgetting",
    "random_walk": "agents.forecasters.rls.random_walk:RandomWalk",
    "nlms": "agents.forecasters.rls.nlms:Nlms",
    "kalman": "agents.forecasters.state_space.kalman:Kalman",
    "ekf": "agents.forecasters.state_space.nonlinear:Ekf",
    "ukf": "agents.forecasters.state_space.nonlinear:Ukf",
    "q_cover": "agents.forecasters.covers.settings:QCover",
    "mean_learner": "agents.forecasters.covers.settings:MeanLearner",
    "mode_mixture": "agents.forecasters.modes.mixture:ModeMixture",
    "exponomial": "agents.forecasters.exponomial:Exponomial",
    "auto": "agents.forecasters.auto.agent:Auto",
    "combination": "agents.forecasters.combination:Combination",
    "oracle": "interfaces.roles:Oracle",
    "constant": "agents.controllers.timetable:Constant",
    "pid": "agents.controllers.structures.single_loop:Pid",
    "loops": "agents.controllers.structures.loops:Loops",
    "lqg": "agents.controllers.laws.lqg:Lqg",
    "pole_placement": "agents.controllers.laws.pole_placement:PolePlacement",
    "minimum_variance": "agents.controllers.laws.minimum_variance:MinimumVariance",
    "predictive": "agents.controllers.laws.predictive:Predictive",
    "adaptive_pid": "agents.controllers.adaptive.tuned_pid:AdaptivePid",
    "alinea": "agents.controllers.alinea:Alinea",
    "change_detector": "agents.detectors.detector:ChangeDetector",
    "cusum": "agents.detectors.detector:Cusum",
    "fixed_servers": "agents.controllers.staffing.fixed:FixedServers",
    "reactive": "agents.controllers.staffing.reactive:Reactive",
    "erlang_c": "agents.controllers.staffing.erlang:ErlangC",
    "plan": "agents.controllers.staffing.fixed:Plan",
    "fixed_split": "agents.controllers.routing.classic:FixedSplit",
    "shortest_queue": "agents.controllers.routing.classic:ShortestQueue",
    "adaptive_routing": "agents.controllers.routing.adaptive:AdaptiveRouting",
    "admission": "agents.controllers.routing.admission:Admission",
    "ems": "agents.flow_estimators:OnlineEms",
    "em": "agents.flow_estimators:PlainEm",
    "tomogravity": "agents.flow_estimators:Tomogravity",
    "gravity": "agents.flow_estimators:Gravity",
}
_ENVIRONMENTS = {
    "arx": "environments.plants.arx:Arx",
    "state_space": "environments.plants.state_space:StateSpace",
    "transfer_function": "environments.plants.transfer_function:TransferFunction",
    "transfer_matrix": "environments.plants.transfer_matrix:TransferMatrix",
    "equations": "environments.plants.equations.plant:Equations",
    "fmu": "environments.fmu.plant:Fmu",
    "identified": "tools.identify.plant:Identified",
    "motorway": "environments.motorway.settings:Motorway",
    "log": "environments.replay:ReplayedLog",
    "queue": "environments.traffic.queue:Queue",
    "queue_network": "environments.traffic.queue_network:QueueNetwork",
    "network": "environments.traffic.network:Network",
}


def _is_control_system(given: object) -> bool:
    """Without importing python-control, which is slow. Whoever has such a system has imported it."""
    control = sys.modules.get("control")
    return control is not None and isinstance(given, control.LTI)


class Registry:
    """The types of one kind of part: built in, added by `register`, or found in an entry-point `group`.

    `adapter` names the function that makes settings for a user's plain class.
    """

    def __init__(self, built_in: dict[str, str], group: str, adapter: str = "") -> None:
        self.built_in = built_in
        self.group = group
        self.adapter = adapter
        self.added: dict[str, object] = {}

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.built_in, *self.added, *entry_points(group=self.group).names]))

    def find(self, name: object) -> Any:
        """Return what is registered under this name: a class, an object or a function, which may be a user's."""
        if isinstance(name, str):
            if name in self.built_in:
                return resolve_name(f"simkit.{self.built_in[name]}")
            if name in self.added:
                return self.added[name]
            for entry in entry_points(group=self.group, name=name):
                return entry.load()
        cure = suggest(name, self.names())
        if not cure.endswith("?"):  # it is no misspelling
            cure += " For a type of your own, use `simkit.register`, and name its file with --plugin."
        raise InputError(f"is {name!r}, which is not a known type; {cure}", "type")

    def parse(self, given: object) -> Typed:
        """Settings from a mapping, a type's name, a user's own class or object, a fit or a python-control system."""
        if isinstance(given, Typed):
            return given
        if given is None or isinstance(given, int | float | list):
            raise InputError(f"must be a mapping with a type, such as {{type: {next(iter(self.built_in))}}}.")
        options = dict(given) if isinstance(given, Mapping) else {"type": given}
        if "type" not in options:
            raise InputError(f"is missing; {suggest('', self.names())}", "type")
        kind = options.pop("type")
        if isinstance(kind, Typed) and not options:
            return kind
        if self is ENVIRONMENTS and hasattr(kind, "as_plant"):
            return kind.as_plant(**options)
        if self is ENVIRONMENTS and _is_control_system(kind):
            options["system"] = kind
            kind = "state_space" if hasattr(kind, "A") else "transfer_matrix"

        is_written = kind is None or isinstance(kind, str | int | float | list | dict)
        part = self.find(kind) if is_written else kind
        name = kind if isinstance(kind, str) else getattr(part, "__name__", type(part).__name__)
        if isinstance(part, type) and issubclass(part, Typed):
            return part.model_validate({**options, "type": name})
        return resolve_name(f"simkit.{self.adapter}")(name, part, options)


AGENTS = Registry(_AGENTS, "simkit.agents", "agents.user.settings:adapt_agent")
ENVIRONMENTS = Registry(_ENVIRONMENTS, "simkit.environments", "environments.python_model:adapt_plant")
METRIC_FUNCTIONS = Registry({}, "simkit.metrics")
FIGURE_FUNCTIONS = Registry({}, "simkit.figures")
_FUNCTION_KINDS = {"metric": METRIC_FUNCTIONS, "figure": FIGURE_FUNCTIONS}

# What makes a field take any registered type. The schema's `format` marks where the installed ones are filled in.
_written = PlainSerializer(lambda settings: settings.written())
AGENT_FIELD = (PlainValidator(lambda given: AGENTS.parse(given)), _written, WithJsonSchema({"format": "Agent"}))
ENVIRONMENT_FIELD = (
    PlainValidator(lambda given: ENVIRONMENTS.parse(given)),
    _written,
    WithJsonSchema({"format": "Environment"}),
)
AnyAgent = Annotated[Any, *AGENT_FIELD]  # an agent within an agent, whose role the outer one checks


def register(name: str, kind: Literal["metric", "figure"] | None = None) -> Callable[[Part], Part]:
    """Return a decorator that lets scenario files name one of your own parts.

    Parameters
    ----------
    name : str
        The name by which a scenario knows it.
    kind : "metric" or "figure", optional
        Needed for a function. A class is an environment if it has `outputs`, and otherwise an agent.

    Returns
    -------
    callable
        A decorator, which returns the part unchanged.

    Examples
    --------
    >>> @simkit.register("zero")
    ... class Zero:
    ...     def observe(self, values): ...
    ...     def forecast(self, horizon):
    ...         return simkit.Forecast(mean=0.0, scale=1.0)
    >>> simkit.make_agent("zero").forecast().mean
    0.0
    """
    if not isinstance(name, str):
        raise InputError('`register` needs a name; write `@simkit.register("my_name")`.')
    if kind is not None and kind not in _FUNCTION_KINDS:
        raise InputError(f"The kind is {kind!r}; {suggest(kind, _FUNCTION_KINDS)}")

    def add(part: Part) -> Part:
        if kind is None and inspect.isfunction(part):
            raise InputError(f"{name} is a function; give `register` its kind: {' or '.join(_FUNCTION_KINDS)}.")
        registry = _FUNCTION_KINDS[kind] if kind else ENVIRONMENTS if hasattr(part, "outputs") else AGENTS
        if name in registry.built_in:
            raise InputError(f"The type {name} is built in; register your own under another name.")
        registry.added[name] = part
        return part

    return add


def load_plugin(path: Path) -> None:
    """Run a Python file that the user has named. It is left out of `sys.modules`, so its classes travel to workers
    by value and need not be installed there."""
    spec = importlib.util.spec_from_file_location(f"simkit_plugin_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{path}: there is no such Python file; check the path given to --plugin.")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise InputError(f"{path}: running it raised {type(error).__name__}: {error}") from error
    finally:
        del sys.modules[spec.name]
