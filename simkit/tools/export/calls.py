"""How the arguments of a kernel reach its C function."""

import dataclasses
from collections.abc import Sequence

from simkit.tools.export.arithmetic import converted
from simkit.tools.export.sources import C_TYPES, Kernel, c_name, parameter_names
from simkit.tools.export.values import Bundle, Number, Value, View, widest


def _as_annotated(value: Value, annotation: object) -> Value:
    """A number, widened to the type that its parameter is annotated with."""
    if not isinstance(value, Number) or annotation not in C_TYPES:
        return value
    kind = widest(C_TYPES[annotation], value.kind)
    if value.is_constant:
        return converted(value, kind)
    return dataclasses.replace(value, kind=kind)


class Call:
    """The arguments of one call. What the callee cannot name by itself becomes a parameter.

    Attributes
    ----------
    arguments
        As the callee sees them.
    parameters
        The C type of each parameter, by name.
    texts
        What the caller passes for them, after the agent's struct.
    """

    def __init__(self, function: Kernel, arguments: Sequence[Value], keeps_constants: bool) -> None:
        """With `keeps_constants`, the callee is written for these very constants, and they are not passed."""
        self.parameters: dict[str, str] = {}
        self.texts = ["agent"]
        self.arguments: list[Value] = []
        for name, value in zip(parameter_names(function), arguments):
            value = _as_annotated(value, function.__annotations__.get(name))
            self.arguments.append(self._passed(value, name, keeps_constants and isinstance(value, Number)))

    def _passed(self, value: Value, name: str, may_stay_fixed: bool) -> Value:
        if isinstance(value, Bundle):
            labels = getattr(value.kind, "_fields", range(len(value.parts)))
            parts = [self._passed(part, f"{name}_{label}", True) for label, part in zip(labels, value.parts)]
            return Bundle(value.kind, tuple(parts))
        is_fixed = value.is_fixed if isinstance(value, View) else value.is_constant
        if may_stay_fixed and is_fixed:
            return value
        name = c_name(name)
        if isinstance(value, Number):
            return self._number_parameter(value, name)
        self.parameters[name] = f"{value.stored} *"
        self.texts.append(value.pointer)
        shape = [
            length if length.is_constant else self._number_parameter(length, c_name(f"{name}_size{axis}"))
            for axis, length in enumerate(value.shape)
        ]
        return View(name, value.stored, tuple(shape), value.strides)

    def _number_parameter(self, number: Number, name: str) -> Number:
        self.parameters[name] = number.kind
        self.texts.append(number.text)
        return Number(name, number.kind)
