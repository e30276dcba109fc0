"""What an expression stands for while a method is being rewritten."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

Kind = type[bool] | type[int] | type[float]
Index = tuple[str, ...]  # the source text of an index on each axis
KINDS: dict[np.dtype, Kind] = {np.dtype(bool): bool, np.dtype(np.int64): int, np.dtype(float): float}


class NoLoops(Exception):
    """The code has no form in plain loops. `place` is the user's file and line."""

    place = ""


class ShapeMismatch(NoLoops):
    """The code is wrong, and would fail in NumPy too."""


@dataclass(frozen=True)
class Constant:
    """Any Python object that is known before the run: a size, a name, a module or a function."""

    value: Any


@dataclass(frozen=True)
class Scalar:
    text: str
    kind: Kind


@dataclass(frozen=True)
class Array:
    """An array as the source text of each element, so that a chain of operations becomes one loop."""

    shape: tuple[int, ...]
    kind: Kind
    element: Callable[[Index], str]
    reads: frozenset[str] = frozenset()  # the buffers that its elements come from
    buffer: str | None = None  # if it is a view of one, so that its elements can be assigned


@dataclass(frozen=True)
class Group:
    """A tuple or a list, whose keys count from 0, or a mapping."""

    items: dict[Hashable, "Value"]
    is_mapping: bool = False


Value = Constant | Scalar | Array | Group


def widest(*kinds: Kind) -> Kind:
    order: list[Kind] = [bool, int, float]
    return max(kinds, key=order.index)


def identifier(name: str) -> str:
    """A Python name in ASCII, as C needs it."""
    return name.encode("ascii", "backslashreplace").decode().replace("\\", "_")


def sequence(values: list[Value]) -> Group:
    return Group(dict(enumerate(values)))


def view_of(buffer: str, shape: tuple[int, ...], kind: Kind) -> Array:
    return Array(shape, kind, lambda index: f"{buffer}[{', '.join(index)}]", frozenset([buffer]), buffer)


def as_scalar(value: Value) -> Scalar:
    if isinstance(value, Scalar):
        return value
    number = value.value if isinstance(value, Constant) else None
    if isinstance(number, np.float64 | np.int64 | np.bool_):
        number = number.item()
    if not isinstance(number, int | float):
        raise NoLoops("a number is needed here")
    text = repr(number) if math.isfinite(number) else repr(number).replace("inf", "np.inf").replace("nan", "np.nan")
    return Scalar(f"({text})" if number < 0 else text, type(number))


def as_array(value: Value) -> Array:
    """A number becomes an array without axes."""
    if isinstance(value, Array):
        return value
    scalar = as_scalar(value)
    return Array((), scalar.kind, lambda index: scalar.text)


def known(value: Value) -> Any:
    """The Python object, which must not depend on the run."""
    if isinstance(value, Group) and not value.is_mapping:
        return tuple(known(item) for item in value.items.values())
    if not isinstance(value, Constant):
        raise NoLoops("this must be known before the run")
    return value.value


def broadcast(array: Array, shape: tuple[int, ...]) -> Array:
    extra = len(shape) - len(array.shape)
    if extra < 0 and math.prod(array.shape[:-extra]) == 1:
        raise NoLoops("an array is assigned to one with fewer axes")
    if extra < 0 or any(size not in (1, wanted) for size, wanted in zip(array.shape, shape[extra:])):
        raise ShapeMismatch(f"the shape {array.shape} does not fit {shape}")

    def element(index: Index) -> str:
        return array.element(tuple("0" if size == 1 else place for size, place in zip(array.shape, index[extra:])))

    return Array(shape, array.kind, element, array.reads)


def elementwise(template: str, operands: list[Value], kind: Kind | None = None) -> Scalar | Array:
    """Fill the template with each element of the operands. By default the result has their widest kind."""
    arrays = [as_array(operand) for operand in operands]
    kind = kind or widest(*(array.kind for array in arrays))
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        raise ShapeMismatch(f"the shapes {' and '.join(str(array.shape) for array in arrays)} do not fit") from None
    stretched = [broadcast(array, shape) for array in arrays]

    def element(index: Index) -> str:
        return template.format(*(array.element(index) for array in stretched))

    if not shape:
        return Scalar(element(()), kind)
    return Array(shape, kind, element, frozenset().union(*(array.reads for array in arrays)))
