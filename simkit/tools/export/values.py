"""What a Python expression is in C: a number, a view of an array, or a tuple of those that exists only in Python."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

BOOL, INT, FLOAT = "int", "int64_t", "double"
ATOM, UNARY, PRODUCT, SUM, LOOSE = range(5)  # how tightly an expression's text binds
STORED = {"f": FLOAT, "i": INT, "u": "int32_t", "b": "int32_t"}


class NotConstant(Exception):
    """A block was chosen by a number that is not known until the code runs."""


@dataclass(frozen=True)
class Number:
    text: str
    kind: str
    binding: int = ATOM
    value: Any = None  # if it is a constant

    def within(self, binding: int) -> str:
        return self.text if self.binding <= binding else f"({self.text})"

    @property
    def truth(self) -> str:
        return self.text if self.kind == BOOL else f"{self.within(UNARY)} != 0"


def widest(*kinds: str) -> str:
    return max(kinds, key=[BOOL, INT, FLOAT].index)


def literal(value: Any) -> str:
    if not isinstance(value, float):
        return str(int(value))
    return "NAN" if math.isnan(value) else repr(value).replace("inf", "INFINITY")


def constant(value: Any, name: str = "") -> Number:
    value = value.item() if isinstance(value, np.generic) else value
    kind = BOOL if isinstance(value, bool) else FLOAT if isinstance(value, float) else INT
    return Number(name or literal(value), kind, UNARY if value < 0 and not name else ATOM, value)


def plus(a: Number, b: Number) -> Number:
    if a.value is not None and b.value is not None:
        return constant(a.value + b.value)
    return b if a.value == 0 else a if b.value == 0 else Number(f"{a.within(SUM)} + {b.within(PRODUCT)}", INT, SUM)


def times(a: Number, factor: int) -> Number:
    if factor == 1:
        return a
    return (
        constant(a.value * factor) if a.value is not None else Number(f"{a.within(PRODUCT)} * {factor}", INT, PRODUCT)
    )


ZERO = constant(0)


@dataclass(frozen=True)
class View:
    base: str  # a field of the struct, or a pointer
    stored: str  # the type of its elements
    shape: tuple[Number, ...]
    strides: tuple[int, ...]
    offset: Number = ZERO

    @property
    def pointer(self) -> str:
        return self.base if self.offset.value == 0 else f"{self.base} + {self.offset.within(PRODUCT)}"

    @property
    def is_fixed(self) -> bool:
        """Whether any function can name it."""
        return self.base.startswith("agent->") and all(own.value is not None for own in (self.offset, *self.shape))


@dataclass(frozen=True)
class Bundle:
    """A tuple. `kind` is its class, if that has named fields, or `list` for the parts of a block."""

    kind: Any
    parts: tuple[Any, ...]


class Memory:
    """Every array of a block, as a field of one struct."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def place(self, value: Any, path: str = "") -> Any:
        if isinstance(value, tuple):
            kind: Any = type(value)
            return Bundle(kind, tuple(self.place(own, f"{path}_{name}") for name, own in zip(kind._fields, value)))
        if hasattr(value, "blocks"):
            alone = len(value.blocks) == 1
            return Bundle(
                list,
                tuple(self.place(own.state, path if alone else f"{path}{i}") for i, own in enumerate(value.blocks)),
            )
        if not isinstance(value, np.ndarray):
            return constant(value)
        name = path.removeprefix("_").removeprefix("loop_").removeprefix("agents_")
        self.arrays[name] = value
        strides = tuple(math.prod(value.shape[axis + 1 :]) for axis in range(value.ndim))
        return View(f"agent->{name}", STORED[value.dtype.kind], tuple(map(constant, value.shape)), strides)
