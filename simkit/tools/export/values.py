"""What a Python expression is in C: a number, a view of an array, or a tuple of those that exists only in Python."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

# The C types of numbers, from the narrowest.
BOOL = "int"
INT = "int64_t"
FLOAT = "double"
STORED = {"f": FLOAT, "i": INT, "u": "int32_t", "b": "int32_t"}  # an array's elements, by NumPy's kind

# How tightly an expression's text binds, from the tightest.
ATOM, UNARY, PRODUCT, SUM, LOOSE = range(5)


class NotConstant(Exception):
    """A block was chosen by a number that is not known until the code runs."""


@dataclass(frozen=True)
class Number:
    """A C expression of a numeric type."""

    text: str
    kind: str
    binding: int = ATOM
    value: Any = None  # a bool, an int or a float, if it is a constant

    @property
    def is_constant(self) -> bool:
        return self.value is not None

    def within(self, binding: int) -> str:
        """Its text as an operand that must bind so tightly, with brackets if it needs them."""
        return self.text if self.binding <= binding else f"({self.text})"

    @property
    def truth(self) -> str:
        """Its text as a condition."""
        return self.text if self.kind == BOOL else f"{self.within(UNARY)} != 0"


def widest(*kinds: str) -> str:
    """The type that can hold all of these."""
    return max(kinds, key=[BOOL, INT, FLOAT].index)


def literal(value: float) -> str:
    """A number as C source, with all its digits."""
    if not isinstance(value, float):
        return str(int(value))
    return "NAN" if math.isnan(value) else repr(value).replace("inf", "INFINITY")


def constant(value: float | np.floating | np.integer | np.bool_, name: str = "") -> Number:
    """A known number. It is written as the macro `name`, if it has one."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool):
        kind = BOOL
    elif isinstance(value, float):
        kind = FLOAT
    else:
        kind = INT
    has_sign = value < 0 and not name
    return Number(name or literal(value), kind, UNARY if has_sign else ATOM, value)


def plus(a: Number, b: Number) -> Number:
    """The sum of two offsets."""
    if a.is_constant and b.is_constant:
        return constant(a.value + b.value)
    if a.value == 0:
        return b
    if b.value == 0:
        return a
    return Number(f"{a.within(SUM)} + {b.within(PRODUCT)}", INT, SUM)


def times(index: Number, stride: int) -> Number:
    """The offset of an index."""
    if stride == 1:
        return index
    if index.is_constant:
        return constant(index.value * stride)
    return Number(f"{index.within(PRODUCT)} * {stride}", INT, PRODUCT)


ZERO = constant(0)
ONE = constant(1)


@dataclass(frozen=True)
class View:
    """An array, or a part of one."""

    base: str  # a field of the struct, or a pointer
    stored: str  # the type of its elements
    shape: tuple[Number, ...]
    strides: tuple[int, ...]
    offset: Number = ZERO

    @property
    def pointer(self) -> str:
        """The address of its first element."""
        return self.base if self.offset.value == 0 else f"{self.base} + {self.offset.within(PRODUCT)}"

    @property
    def is_fixed(self) -> bool:
        """Whether any function can name it."""
        return self.base.startswith("agent->") and all(number.is_constant for number in (self.offset, *self.shape))

    def element(self, offset: Number) -> Number:
        """The element at this offset from the base."""
        return Number(f"{self.base}[{offset.text}]", FLOAT if self.stored == FLOAT else INT)


@dataclass(frozen=True)
class Bundle:
    """A tuple. `kind` is its class, if that has named fields, or `list` for the parts of a block."""

    kind: Any
    parts: tuple[Any, ...]  # each a `Value`, or a Python object such as a function


Value: TypeAlias = Number | View | Bundle


class Memory:
    """Every array of a block, as a field of one struct."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def place(self, state: Any, path: str = "") -> Value:
        """Give each array in a state a field that is named after its path, and return the state as C sees it."""
        if isinstance(state, tuple):
            kind: Any = type(state)
            fields = [self.place(field, f"{path}_{name}") for name, field in zip(kind._fields, state)]
            return Bundle(kind, tuple(fields))
        if hasattr(state, "blocks"):
            count = len(state.blocks)
            paths = [path] if count == 1 else [f"{path}{number}" for number in range(count)]
            return Bundle(list, tuple(self.place(block.state, name) for block, name in zip(state.blocks, paths)))
        if not isinstance(state, np.ndarray):
            return constant(state)
        name = path.removeprefix("_").removeprefix("loop_").removeprefix("agents_")
        self.arrays[name] = state
        strides = tuple(math.prod(state.shape[axis + 1 :]) for axis in range(state.ndim))
        return View(f"agent->{name}", STORED[state.dtype.kind], tuple(map(constant, state.shape)), strides)
