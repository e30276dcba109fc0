"""An FMU's numeric variables as scalar signals, whatever their type, their shape and their aliases."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simkit.core.config import limits
from simkit.core.config.errors import InputError, suggest

if TYPE_CHECKING:
    from fmpy.model_description import ModelDescription, ModelVariable

_SIZED_INTEGERS = {f"{kind}{bits}": f"{kind.lower()}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)}
# By version of FMI: how C stores each numeric type, and the type whose functions serve an enumeration.
C_TYPES = {
    2: {"Real": "float64", "Integer": "int32", "Boolean": "int32"},
    3: {"Float64": "float64", "Float32": "float32", "Boolean": "uint8", **_SIZED_INTEGERS},
}
ENUMERATION_TYPES = {2: "Integer", 3: "Int64"}


@dataclass(frozen=True)
class Variable:
    """A numeric variable of the model description. Its `type` is as in the names of FMI's functions."""

    name: str
    reference: int
    type: str
    dtype: np.dtype
    causality: str
    variability: str
    shape: tuple[int, ...]
    start: tuple[float, ...]  # empty if the FMU calculates it
    is_alias: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def address(self) -> tuple[str, int]:
        """What identifies its value in the FMU. Aliases share it."""
        return self.type, self.reference

    @property
    def is_real(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest value of its type."""
        if self.is_real:
            return -math.inf, math.inf
        if self.type == "Boolean":
            return 0.0, 1.0
        integers = np.iinfo(self.dtype)
        # A 64-bit integer is passed through a double, which must not round up past the signed range.
        return float(integers.min), min(float(integers.max), math.nextafter(2.0**63, 0))

    @property
    def signals(self) -> list["Signal"]:
        """Its elements in row-major order, as FMI 3 passes them. Indices count from 1: `A[1,2]`."""
        if not self.shape:
            return [Signal(self.name, self, 0)]
        subscripts = (",".join(str(place + 1) for place in index) for index in np.ndindex(self.shape))
        return [Signal(f"{self.name}[{text}]", self, element) for element, text in enumerate(subscripts)]


class Signal(NamedTuple):
    """A scalar variable, or one element of an array."""

    name: str
    variable: Variable
    element: int

    @property
    def address(self) -> tuple[str, int, int]:
        return *self.variable.address, self.element

    @property
    def start(self) -> float:
        """One start value may stand for all the elements of an array."""
        starts = self.variable.start or (0.0,)
        return starts[min(self.element, len(starts) - 1)]


def _start_values(declared: "ModelVariable") -> tuple[float, ...]:
    words = (declared.start or "").replace("true", "1").replace("false", "0").split()
    return tuple(float(word) for word in words)


def _shape(declared: "ModelVariable", sizes: Mapping[int, int]) -> tuple[int, ...]:
    return tuple(
        sizes.get(dimension.valueReference, default) for dimension, default in zip(declared.dimensions, declared.shape)
    )


def read_variables(description: "ModelDescription", parameters: Mapping[str, float]) -> dict[str, Variable]:
    """Return the numeric variables by name, with arrays at the sizes that the structural `parameters` give them."""
    version = int(description.fmiVersion[0])
    sizes = {
        declared.valueReference: max(int(parameters[declared.name]), 0)
        for declared in description.modelVariables
        if declared.causality == "structuralParameter" and declared.name in parameters
    }
    variables = {}
    for declared in description.modelVariables:
        type_name = ENUMERATION_TYPES[version] if declared.type == "Enumeration" else declared.type
        if type_name not in C_TYPES[version] or declared.clocks:  # a clocked variable exists only in event mode
            continue
        variables[declared.name] = Variable(
            name=declared.name,
            reference=declared.valueReference,
            type=type_name,
            dtype=np.dtype(C_TYPES[version][type_name]),
            causality=declared.causality,
            variability=declared.variability,
            shape=_shape(declared, sizes),
            start=_start_values(declared),
            is_alias=declared.alias is not None,
        )
    return variables


def signals_of(variables: Sequence[Variable], key: str) -> list[Signal]:
    """Return all the elements of these variables. `key` is the setting to blame if they are too many."""
    for variable in variables:
        if variable.size > limits.FMU_ARRAY:
            raise InputError(
                f"needs {variable.name}, whose {variable.size:,} elements pass the limit of {limits.FMU_ARRAY:,}; "
                "leave it out.",
                key,
            )
    return [signal for variable in variables for signal in variable.signals]


def find_signals(name: str, variables: Mapping[str, Variable], key: str, kind: str) -> list[Signal]:
    """Return the signals that a name stands for: a scalar, one element of an array, or all its elements.

    `key` is the setting that gave the name, and `kind` says what the `variables` are, for the error.
    """
    if name in variables:
        return signals_of([variables[name]], key)
    array = variables.get(name.rpartition("[")[0])
    elements = {signal.name: signal for signal in signals_of([array], key)} if array else {}
    if name not in elements:
        raise InputError(f"has {name}, which is not {kind}; {suggest(name, elements or variables)}", key)
    return [elements[name]]
