"""How each port calls a compiled class: a few lines of Python, which are compiled along with the user's own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType

import numpy as np
from numba import types
from numba.extending import overload

from simkit.compiling.fields import Floats
from simkit.interfaces.context import Context
from simkit.interfaces.python_parts import has_names, in_order


def store_by_name(target: Floats, names: tuple[str, ...], given: object) -> None:
    """Write one value for each name, from a mapping, a sequence, or one number for all."""
    target[:] = in_order(names, given)


@overload(store_by_name)
def _compiled_store_by_name(target, names, given):  # type: ignore[no-untyped-def]
    def from_mapping(target, names, given):  # type: ignore[no-untyped-def]
        for place in range(target.size):
            target[place] = given[names[place]]

    def from_numbers(target, names, given):  # type: ignore[no-untyped-def]
        target[:] = np.asarray(given).ravel()

    return from_mapping if isinstance(given, types.DictType) else from_numbers


def defined(source: str, namespace: Mapping[str, object]) -> FunctionType:
    """The function that some generated source defines. It keeps that source, for the export to C."""
    scope = {"__name__": __name__, "np": np, "math": math, **namespace}
    exec(compile(source, "<simkit>", "exec"), scope)
    function = scope[source.removeprefix("def ").partition("(")[0]]
    assert isinstance(function, FunctionType)
    vars(function)["source"] = source
    return function


@dataclass(frozen=True)
class Entry:
    port: str
    arguments: dict[str, int | None]  # the length of each vector, or None for a number
    body: str
    returns_number: bool = False

    def head(self, first: str) -> str:
        result = "float" if self.returns_number else "None"
        return f"def {self.port}({', '.join([first, *self.arguments])}) -> {result}:"

    def function(self) -> FunctionType:
        return defined(f"{self.head('self')}\n    {self.body}", {"store_by_name": store_by_name})


def regression_entries(size: int) -> list[Entry]:
    return [
        Entry("predict_row", {"row": size}, "return self.predict(row)", returns_number=True),
        Entry("update_row", {"row": size, "value": None}, "self.update(row, value)"),
    ]


def _mapping(vector: str, names: Sequence[str]) -> str:
    return "{" + ", ".join(f"{name!r}: {vector}[{place}]" for place, name in enumerate(names)) + "}"


def _number_or_mapping(vector: str, names: Sequence[str]) -> str:
    if not names:
        return "None"
    return f"{vector}[0]" if len(names) == 1 else _mapping(vector, names)


def controller_entries(agent: object, context: Context, estimates: Sequence[str]) -> list[Entry]:
    """`estimates` are the names of the controller's diagnostics."""
    moved = context.moved
    seen = context.targets + context.inputs[len(moved) :]
    action = f"self.act({_mapping('values', seen)}, {_number_or_mapping('setpoints', context.controlled)})"
    sizes: dict[str, int | None] = {"values": len(seen), "setpoints": len(context.controlled), "inputs": len(moved)}
    applied = f"self.applied({_number_or_mapping('inputs', moved)})" if hasattr(agent, "applied") else "pass"
    return [
        Entry("decide", sizes, f"store_by_name(inputs, {moved!r}, {action})"),
        Entry("note_applied", {"inputs": len(moved)}, applied),
        Entry("diagnose", {"diagnostics": len(estimates)}, _report(agent, estimates)),
    ]


def _report(agent: object, estimates: Sequence[str]) -> str:
    lines = []
    for place, estimate in enumerate(estimates):
        group, _, name = estimate.partition("/")
        attribute = "parameters" if group == "parameter" else "state"
        given = getattr(agent, attribute)
        if has_names(given):
            key = repr(name)
        else:  # a vector or a column of states, which come last
            first = sum(other.startswith("parameter/") for other in estimates)
            key = str(place - first) + ", 0" * (np.ndim(given) - 1)
        lines.append(f"diagnostics[{place}] = self.{attribute}[{key}]")
    return "\n    ".join(lines) or "pass"
