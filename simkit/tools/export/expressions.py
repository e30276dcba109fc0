"""The expressions of one kernel, as C. What cannot be part of a C expression is written on the lines before it.

An expression evaluates to a `Number`, a `View`, a `Bundle`, or a Python object such as a module or a function.
"""

import ast
import builtins
import contextlib
import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from simkit.compiling import simd
from simkit.compiling.kernels import flat, local
from simkit.tools.export.arithmetic import binary, built_in, chosen, compared, converted, negated
from simkit.tools.export.sources import Kernel
from simkit.tools.export.values import (
    ATOM,
    BOOL,
    INT,
    LOOSE,
    ONE,
    SUM,
    UNARY,
    ZERO,
    Bundle,
    NotConstant,
    Number,
    Value,
    View,
    constant,
    plus,
    times,
    widest,
)

if TYPE_CHECKING:
    from simkit.tools.export.functions import Program


def _size(view: View) -> Number:
    size = view.shape[0]
    for length in view.shape[1:]:
        size = binary(ast.Mult(), size, length)
    return size


class Expressions(ABC):
    """Translates expressions. `evaluate` calls the method that is named after the type of each node.

    Attributes
    ----------
    names
        What each Python variable stands for.
    types
        The type of each C variable.
    lines
        The C statements so far.
    writes
        Whether they store into any array.
    """

    def __init__(self, namespace: dict[str, object], program: "Program") -> None:
        self.namespace = namespace
        self.program = program
        self.names: dict[str, object] = {}
        self.types: dict[str, str] = {}
        self.lines: list[str] = []
        self.writes = False
        self._temporaries = 0

    @abstractmethod
    def call_kernel(self, function: Kernel, arguments: Sequence[Value]) -> Value | None:
        """Write a call of another kernel, and return its result."""

    def temporary(self, kind: str, hint: str = "t") -> str:
        """Declare a new C variable, and return its name."""
        self._temporaries += 1
        name = f"{hint}_{self._temporaries}"
        self.types[name] = kind
        return name

    def _is_temporary(self, number: Number) -> bool:
        return number.text in self.types and number.text.rpartition("_")[2].isdigit()

    def held(self, value: object, hint: str = "t", at: int | None = None) -> Any:
        """The same value, in a form that later statements cannot change. It is copied at line `at`, or now."""
        if isinstance(value, Bundle):
            return Bundle(value.kind, tuple(self.held(part, hint, at) for part in value.parts))
        if isinstance(value, View):
            offset = self.held(value.offset, f"{hint}_at", at)
            shape = tuple(self.held(length, f"{hint}_size", at) for length in value.shape)
            return dataclasses.replace(value, offset=offset, shape=shape)
        if not isinstance(value, Number) or value.is_constant or self._is_temporary(value):
            return value
        name = self.temporary(value.kind, hint)
        self.lines.insert(len(self.lines) if at is None else at, f"{name} = {value.text};")
        return Number(name, value.kind)

    @contextlib.contextmanager
    def captured(self) -> Iterator[list[str]]:
        """Collect the lines that are written meanwhile, for a block of their own."""
        outer_lines = self.lines
        self.lines = []
        try:
            yield self.lines
        finally:
            self.lines = outer_lines

    def block(self, head: str, lines: Sequence[str], otherwise: Sequence[str] | None = None) -> None:
        """Write lines in braces, and those of an `else`."""
        self.lines.append(f"{head} {{")
        self.lines += [f"    {line}" for line in lines]
        if otherwise is not None:
            self.lines.append("} else {")
            self.lines += [f"    {line}" for line in otherwise]
        self.lines.append("}")

    def evaluate_all(self, nodes: Sequence[ast.expr]) -> list[Any]:
        """From left to right, as Python does and C need not. A value is held if later ones need statements."""
        values = []
        ends = []
        for node in nodes:
            values.append(self.evaluate(node))
            ends.append(len(self.lines))
        line_count = len(self.lines)
        for place in reversed(range(len(values))):  # so that an inserted line moves none of the other places
            if ends[place] < line_count:
                values[place] = self.held(values[place], at=ends[place])
        return values

    def evaluate(self, node: ast.expr) -> Any:
        """What it stands for. The kernel has compiled, so each caller knows which kind of value to expect."""
        return getattr(self, f"_{type(node).__name__.lower()}")(node)

    def _known(self, value: object, name: str = "") -> object:
        """A Python object that the kernel refers to."""
        if isinstance(value, tuple):
            return Bundle(tuple, tuple(map(self._known, value)))
        if isinstance(value, np.ndarray):
            return self.program.memory.place(value, f"table{name.lower()}")
        if isinstance(value, int | float):
            return constant(value, self.program.macro(name, value))
        return value

    def _constant(self, node: ast.Constant) -> object:
        return self._known(node.value)

    def _name(self, node: ast.Name) -> object:
        if node.id in self.names:
            return self.names[node.id]
        if node.id == "WIDTH":  # in C, a SIMD vector is one number
            return ONE
        value = self.namespace[node.id] if node.id in self.namespace else getattr(builtins, node.id)
        return self._known(value, node.id)

    def _tuple(self, node: ast.Tuple) -> Bundle:
        return Bundle(tuple, tuple(self.evaluate_all(node.elts)))

    def _attribute(self, node: ast.Attribute) -> object:
        owner = self.evaluate(node.value)
        if isinstance(owner, Bundle):
            return owner.parts[owner.kind._fields.index(node.attr)]
        if isinstance(owner, View):
            return {"shape": Bundle(tuple, owner.shape), "size": _size(owner)}[node.attr]
        return self._known(getattr(owner, node.attr))

    def _index(self, node: ast.expr, length: Number) -> Number:
        """An index counts from the end if it is a negative constant, or is written with a minus."""
        index = self.evaluate(node)
        from_end = index.value < 0 if index.is_constant else isinstance(node, ast.UnaryOp)
        return plus(length, index) if from_end else index

    def _part(self, parts: Sequence[Any], place: Number, first: int = 0) -> Any:
        """One of a tuple's parts, from `first` on. Among numbers, it may be chosen as the code runs."""
        if place.is_constant:
            return parts[place.value]
        if first == len(parts) - 1:
            return parts[first]
        if not isinstance(parts[first], Number):
            raise NotConstant
        is_first = compared(ast.Eq(), place, constant(first))
        return chosen(is_first, parts[first], self._part(parts, place, first + 1))

    def _subscript(self, node: ast.Subscript) -> Value:
        owner = self.evaluate(node.value)
        if isinstance(owner, Bundle):
            return self._part(owner.parts, self.evaluate(node.slice))
        keys = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        offset = owner.offset
        shape = []
        strides = []
        for key, length, stride in zip(keys, owner.shape, owner.strides):
            if isinstance(key, ast.Slice):
                start = self._index(key.lower, length) if key.lower else ZERO
                stop = self._index(key.upper, length) if key.upper else length
                shape.append(stop if start.value == 0 else binary(ast.Sub(), stop, start))
                strides.append(stride)
            else:
                start = self._index(key, length)
            offset = plus(offset, times(start, stride))
        shape += owner.shape[len(keys) :]
        strides += owner.strides[len(keys) :]
        if not shape:
            return owner.element(offset)
        return View(owner.base, owner.stored, tuple(shape), tuple(strides), offset)

    def _binop(self, node: ast.BinOp) -> Number:
        return binary(node.op, *self.evaluate_all([node.left, node.right]))

    def _unaryop(self, node: ast.UnaryOp) -> Number:
        operand: Number = self.evaluate(node.operand)
        if isinstance(node.op, ast.Not):
            return negated(operand)
        if isinstance(node.op, ast.UAdd):
            return operand
        if operand.is_constant:
            return constant(-operand.value)
        return Number(f"-{operand.within(ATOM)}", widest(operand.kind, INT), UNARY)

    def _joined(self, is_and: bool, terms: Sequence[Callable[[], Number]]) -> Number:
        """A chain of `and`, or of `or`. Later terms are worked out only if they are needed."""
        first = converted(terms[0](), BOOL)
        if len(terms) == 1:
            return first
        if first.is_constant:
            return self._joined(is_and, terms[1:]) if first.value == is_and else first
        with self.captured() as lines:
            rest = self._joined(is_and, terms[1:])
        if lines:
            name = self.temporary(BOOL)
            self.lines.append(f"{name} = {first.text};")
            self.block(f"if ({name})" if is_and else f"if (!{name})", [*lines, f"{name} = {rest.text};"])
            return Number(name, BOOL)
        if rest.is_constant:
            return first if rest.value == is_and else rest
        symbol = "&&" if is_and else "||"
        return Number(f"{first.within(SUM)} {symbol} {rest.within(SUM)}", BOOL, LOOSE)

    def _boolop(self, node: ast.BoolOp) -> Number:
        terms = [functools.partial(self.evaluate, term) for term in node.values]
        return self._joined(isinstance(node.op, ast.And), terms)

    def _compare(self, node: ast.Compare) -> Number:
        operands = self.evaluate_all([node.left, *node.comparators])
        terms = [
            functools.partial(compared, operation, left, right)
            for operation, left, right in zip(node.ops, operands, operands[1:])
        ]
        return self._joined(True, terms)

    def _ifexp(self, node: ast.IfExp) -> Value:
        condition = self.evaluate(node.test)
        if condition.is_constant:
            return self.evaluate(node.body if condition.value else node.orelse)
        with self.captured() as first_lines:
            a = self.evaluate(node.body)
        with self.captured() as second_lines:
            b = self.evaluate(node.orelse)
        if isinstance(a, Number) and not first_lines and not second_lines:
            return chosen(condition, a, b)
        result = self._either(a, b, first_lines, second_lines)
        self.block(f"if ({condition.truth})", first_lines, otherwise=second_lines)
        return result

    def _either(self, a: Any, b: Any, first_lines: list[str], second_lines: list[str]) -> Value:
        """A value that the first of two branches sets to `a`, and the second to `b`."""

        def pairwise(first_parts: Sequence[Value], second_parts: Sequence[Value]) -> tuple[Any, ...]:
            return tuple(self._either(x, y, first_lines, second_lines) for x, y in zip(first_parts, second_parts))

        def variable(kind: str, first_text: str, second_text: str) -> str:
            name = self.temporary(kind)
            first_lines.append(f"{name} = {first_text};")
            second_lines.append(f"{name} = {second_text};")
            return name

        if a == b and not first_lines and not second_lines:
            return a
        if isinstance(a, Bundle):
            return Bundle(a.kind, pairwise(a.parts, b.parts))
        if isinstance(a, View):
            if a.strides != b.strides:
                raise NotImplementedError(f"One pointer cannot stand for {a.base} and {b.base}: their strides differ.")
            pointer = variable(f"{a.stored} *", a.pointer, b.pointer)
            return View(pointer, a.stored, pairwise(a.shape, b.shape), a.strides)
        if a.is_constant and a.value == b.value:
            return a
        kind = widest(a.kind, b.kind)
        return Number(variable(kind, a.text, b.text), kind)

    def _call(self, node: ast.Call) -> Value | None:
        function = self.evaluate(node.func)
        arguments = self.evaluate_all(node.args)
        first = arguments[0] if arguments else None
        if function is len:
            return first.shape[0] if isinstance(first, View) else constant(len(arguments[0].parts))
        if function in (simd.vectors, local):
            return first
        if function is flat and isinstance(first, View):
            return dataclasses.replace(first, shape=(_size(first),), strides=(1,))
        if isinstance(function, type) and issubclass(function, tuple):
            return Bundle(function, tuple(arguments))
        if isinstance(first, Number) and (result := built_in(function, arguments)):
            return result
        return self.call_kernel(function, arguments)
