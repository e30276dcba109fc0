"""What a user's own Python classes have in common, as agents or as plants."""

import copy
import inspect
import json
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, suggest
from simkit.core.config.settings import Settings, Typed
from simkit.interfaces.context import Context
from simkit.interfaces.streams import agent_stream
from simkit.methods.linear import to_control

if TYPE_CHECKING:
    import control

Numbered = float | Sequence[float] | Mapping[str, float]
LARGEST_WRITTEN_ARRAY = 1000  # numbers; a larger one would swamp the scenario that a result stores


class Labelled(Protocol):
    """Numbers or columns that are looked up by name, as in a mapping, a Series, a DataFrame or a record array."""

    def __getitem__(self, label: Any, /) -> Any: ...


class PythonPart(Typed):
    """A user's class and its options, or an object, which is copied for each run."""

    source: Any
    options: dict[str, object]

    def given_options(self) -> dict[str, object]:
        """All its keys but `type`."""
        return self.options

    def written(self) -> dict[str, Any]:
        return {"type": self.type} | {key: _written(value) for key, value in self.given_options().items()}

    def create(self, **offered: object) -> Any:
        """A fresh object. Of what is `offered`, its constructor gets whatever it names."""
        if not isinstance(self.source, type):
            if self.options:
                raise InputError("cannot be set on an object; pass its class as the type.", next(iter(self.options)))
            return copy.deepcopy(self.source)
        signature = inspect.signature(self.source)
        arguments = {key: value for key, value in offered.items() if key in signature.parameters} | self.options
        try:
            signature.bind(**arguments)
        except TypeError as error:
            for key in self.options.keys() - signature.parameters.keys():
                raise InputError(f"is not a known key; {suggest(key, signature.parameters)}", key) from None
            raise InputError(f"cannot be built: {error}.") from None
        return self.source(**copy.deepcopy(arguments))


def _written(option: object) -> object:
    """As a scenario file would give it. What a file cannot hold is only described."""
    if isinstance(option, np.ndarray | np.generic) and option.size <= LARGEST_WRITTEN_ARRAY:
        option = option.tolist()
    if isinstance(option, list | tuple):
        return [_written(item) for item in option]
    if isinstance(option, dict):
        return {key: _written(item) for key, item in option.items()}
    return option if isinstance(option, str | int | float | None) else repr(option)


def python_parts(*settings: object) -> list[PythonPart]:
    """The user's own parts among some settings, at any depth."""
    found = []
    for value in settings:
        if isinstance(value, PythonPart):
            found.append(value)
        elif isinstance(value, Settings):
            found += python_parts(*(field for _, field in value))
        elif isinstance(value, dict):
            found += python_parts(*value.values())
    return found


def _has_keys(written: Mapping[str, object], keys: Mapping[str, object]) -> bool:
    """Whether it has them all, with the same values. They are compared as JSON, in which NaN equals itself."""
    return all(key in written and json.dumps(written[key]) == json.dumps(value) for key, value in keys.items())


def with_python_parts(written: Any, parts: Sequence[tuple[Mapping[str, object], PythonPart]]) -> Any:
    """Written settings, with each of the user's parts in place of its description, which `parts` gives beside it.

    A description may stand among other keys, as a controller's does in one of some `loops`.
    """
    if isinstance(written, list):
        return [with_python_parts(item, parts) for item in written]
    if not isinstance(written, dict):
        return written
    matches = [(keys, part) for keys, part in parts if _has_keys(written, keys)]
    if not matches:
        return {key: with_python_parts(item, parts) for key, item in written.items()}
    keys, part = max(matches, key=lambda match: len(match[0]))
    return {key: item for key, item in written.items() if key not in keys} | {"type": part}


class PythonAgent(PythonPart):
    def create_agent(self, context: Context, **offered: object) -> Any:
        """As `create`. Any agent's constructor may also name `dt`, `random` and `plant`."""
        named = inspect.signature(self.source).parameters if isinstance(self.source, type) else {}
        wanted = named.keys() - self.options.keys()
        if "random" in wanted:
            offered["random"] = agent_stream()
        if "plant" in wanted and context.plant.nominal:
            offered["plant"] = nominal_system(context)
        elif "plant" in wanted and named["plant"].default is inspect.Parameter.empty:
            raise InputError(
                "takes `plant`, and there is no nominal model; use a simulated plant, give `make_agent` its `plant`, "
                "or give that parameter a default."
            )
        return self.create(dt=context.dt, **offered)


def nominal_system(context: Context) -> "control.StateSpace":
    """The nominal model in discrete time. What python-control has no place for is added as attributes."""
    model = context.plant.nominal
    assert model
    order = len(model.A)
    system = to_control(model, context.dt, context.inputs, context.targets)
    system.set_states([*context.plant.states, *system.state_labels[len(context.plant.states) :]])
    system.process_noise = model.noise[:order, :order]
    system.measurement_noise = model.noise[order:, order:]
    system.cross_covariance = model.noise[:order, order:]
    system.state_offset = model.state_offset
    system.output_offset = model.output_offset
    system.initial_mean = model.initial_mean
    system.initial_covariance = model.initial_covariance
    return system


def estimates_of(agent: object, context: Context) -> dict[str, float]:
    """An agent's `parameters` and its `state`, by the names of diagnostics. Attributes of other forms are its own."""
    parameters = getattr(agent, "parameters", None)
    state = getattr(agent, "state", None)
    if parameters is None and state is None:
        return {}
    estimates = _numbers("parameter", parameters) if has_names(parameters) else {}
    if has_names(state):
        return estimates | _numbers("state", state)
    if context.plant.states and isinstance(state, np.ndarray | list | tuple):
        values = np.ravel(np.array(state, dtype=object))
        if values.size in (len(context.plant.states), len(context.plant.nominal.A) if context.plant.nominal else 0):
            return estimates | _numbers("state", dict(zip(context.plant.states, values)))
    return estimates


def first_estimates(agent: object, context: Context) -> dict[str, float]:
    """As `estimates_of`, for an agent whose properties may fail until it has had enough data."""
    try:
        return estimates_of(agent, context)
    except (TypeError, ValueError, LookupError, ArithmeticError):
        return {}


def _numbers(group: str, given: Labelled) -> dict[str, float]:
    values = {name: given[name] for name in labels_of(given)}
    values = {name: value.item() if getattr(value, "size", 0) == 1 else value for name, value in values.items()}
    return {f"{group}/{name}": float(value) for name, value in values.items() if isinstance(value, Real)}


def number_or_mapping(names: tuple[str, ...], values: Floats) -> float | dict[str, float]:
    return float(values[0]) if len(names) == 1 else dict(zip(names, values.tolist()))


def has_names(given: object) -> TypeGuard[Labelled]:
    """A mapping has, and so has a Series, a DataFrame or a record array whose labels are not mere positions."""
    return isinstance(given, Mapping) or any(isinstance(label, str) for label in labels_of(given))


def labels_of(table: object) -> list[Hashable]:
    """Return the keys, the columns or the field names of a table. A plain array or sequence has none."""
    if hasattr(table, "keys"):
        return list(table.keys())
    return list(getattr(table, "columns", None) or getattr(getattr(table, "dtype", None), "names", None) or ())


def in_order(names: tuple[str, ...], given: object) -> Floats:
    """One value for each name, from a mapping, a sequence, or one number for all."""
    try:
        values = [given[name] for name in names] if has_names(given) else given
        return np.full(len(names), values, dtype=float)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{given!r} does not give a number for each of {', '.join(names)}.") from None
