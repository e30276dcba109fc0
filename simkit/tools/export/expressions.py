"""The expressions of one kernel, as C. What cannot be part of a C expression is written on the lines before it."""

import ast
import builtins
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from simkit.compiling import simd
from simkit.compiling.kernels import flat, local
from simkit.tools.export.arithmetic import binary, built_in, chosen, compared, converted, negated
from simkit.tools.export.values import (
    ATOM,
    BOOL,
    FLOAT,
    INT,
    LOOSE,
    SUM,
    UNARY,
    ZERO,
    Bundle,
    NotConstant,
    Number,
    View,
    constant,
    plus,
    times,
    widest,
)


def _size(view: View) -> Number:
    return functools.reduce(functools.partial(binary, ast.Mult()), view.shape)


class Expressions:
    """`names` holds what each Python variable stands for. `types` holds the C variables."""

    def __init__(self, namespace: dict[str, Any], program: Any) -> None:
        self.namespace, self.program = namespace, program
        self.names: dict[str, Any] = {}
        self.types: dict[str, str] = {}
        self.lines: list[str] = []
        self.writes = False  # to any array
        self._temporaries = 0

    def call_kernel(self, function: Any, arguments: list[Any]) -> Any:
        raise NotImplementedError

    def temporary(self, kind: str, hint: str = "t") -> str:
        self._temporaries += 1
        self.types[name := f"{hint}_{self._temporaries}"] = kind
        return name

    def held(self, value: Any, hint: str = "t", at: int | None = None) -> Any:
        """The same value, in a form that later statements cannot change."""
        if isinstance(value, Bundle):
            return Bundle(value.kind, tuple(self.held(own, hint, at) for own in value.parts))
        if isinstance(value, View):
            return dataclasses.replace(
                value,
                offset=self.held(value.offset, f"{hint}_at", at),
                shape=tuple(self.held(own, f"{hint}_size", at) for own in value.shape),
            )
        if (
            not isinstance(value, Number)
            or value.value is not None
            or (value.text.rpartition("_")[2].isdigit() and value.text in self.types)
        ):
            return value
        name = self.temporary(value.kind, hint)
        self.lines.insert(len(self.lines) if at is None else at, f"{name} = {value.text};")
        return Number(name, value.kind)

    @contextlib.contextmanager
    def captured(self) -> Iterator[list[str]]:
        outer, self.lines = self.lines, []
        try:
            yield self.lines
        finally:
            self.lines = outer

    def block(self, head: str, lines: Sequence[str], tail: str = "}") -> None:
        self.lines += [f"{head} {{", *(f"    {line}" for line in lines), *[tail] * bool(tail)]

    def evaluate_all(self, nodes: Sequence[ast.expr]) -> list[Any]:
        """From left to right, as Python does and C need not."""
        values, ends = [], []
        for node in nodes:
            values.append(self.evaluate(node))
            ends.append(len(self.lines))
        total = len(self.lines)
        return [self.held(value, at=end) if end < total else value for value, end in zip(values[::-1], ends[::-1])][
            ::-1
        ]

    def evaluate(self, node: ast.expr) -> Any:
        return getattr(self, f"_{type(node).__name__.lower()}")(node)

    def _known(self, value: Any, name: str = "") -> Any:
        if isinstance(value, tuple):
            return Bundle(tuple, tuple(map(self._known, value)))
        if isinstance(value, np.ndarray):
            return self.program.memory.place(value, f"table{name.lower()}")
        return constant(value, self.program.named(name, value)) if isinstance(value, int | float) else value

    def _constant(self, node: ast.Constant) -> Any:
        return self._known(node.value)

    def _name(self, node: ast.Name) -> Any:
        if node.id in self.names:
            return self.names[node.id]
        value = self.namespace[node.id] if node.id in self.namespace else getattr(builtins, node.id)
        return constant(1) if node.id == "WIDTH" else self._known(value, node.id)

    def _tuple(self, node: ast.Tuple) -> Bundle:
        return Bundle(tuple, tuple(self.evaluate_all(node.elts)))

    def _attribute(self, node: ast.Attribute) -> Any:
        owner = self.evaluate(node.value)
        if isinstance(owner, Bundle):
            return owner.parts[owner.kind._fields.index(node.attr)]
        if isinstance(owner, View):
            return {"shape": Bundle(tuple, owner.shape), "size": _size(owner)}[node.attr]
        return self._known(getattr(owner, node.attr))

    def _index(self, node: ast.expr, size: Number) -> Number:
        index = self.evaluate(node)
        backwards = index.value < 0 if index.value is not None else isinstance(node, ast.UnaryOp)
        return plus(size, index) if backwards else index

    def _part(self, parts: Sequence[Any], place: Number, first: int = 0) -> Any:
        if place.value is not None or first == len(parts) - 1:
            return parts[first if place.value is None else place.value]
        if not isinstance(parts[first], Number):
            raise NotConstant
        return chosen(compared(ast.Eq(), place, constant(first)), parts[first], self._part(parts, place, first + 1))

    def _subscript(self, node: ast.Subscript) -> Any:
        owner, keys = self.evaluate(node.value), node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if isinstance(owner, Bundle):
            return self._part(owner.parts, self.evaluate(node.slice))
        offset, kept = owner.offset, []
        for key, size, stride in zip(keys, owner.shape, owner.strides):
            if isinstance(key, ast.Slice):
                start = self._index(key.lower, size) if key.lower else ZERO
                stop = self._index(key.upper, size) if key.upper else size
                kept.append((stop if start.value == 0 else binary(ast.Sub(), stop, start), stride))
            offset = plus(offset, times(start if isinstance(key, ast.Slice) else self._index(key, size), stride))
        kept += list(zip(owner.shape, owner.strides))[len(keys) :]
        if kept:
            return View(owner.base, owner.stored, *map(tuple, zip(*kept)), offset)  # type: ignore[call-arg, arg-type]
        return Number(f"{owner.base}[{offset.text}]", FLOAT if owner.stored == FLOAT else INT)

    def _binop(self, node: ast.BinOp) -> Number:
        return binary(node.op, *self.evaluate_all([node.left, node.right]))

    def _unaryop(self, node: ast.UnaryOp) -> Number:
        value: Number = self.evaluate(node.operand)
        if isinstance(node.op, ast.Not):
            return negated(value)
        if isinstance(node.op, ast.UAdd):
            return value
        return (
            constant(-value.value)
            if value.value is not None
            else Number(f"-{value.within(ATOM)}", widest(value.kind, INT), UNARY)
        )

    def _joined(self, conjunction: bool, terms: Sequence[Callable[[], Number]]) -> Number:
        """Later terms are worked out only if they are needed."""
        first = converted(terms[0](), BOOL)
        if len(terms) == 1 or (first.value is not None and first.value != conjunction):
            return first
        if first.value is not None:
            return self._joined(conjunction, terms[1:])
        with self.captured() as lines:
            rest = self._joined(conjunction, terms[1:])
        if not lines:
            if rest.value is not None:
                return first if rest.value == conjunction else rest
            return Number(f"{first.within(SUM)} {'&&' if conjunction else '||'} {rest.within(SUM)}", BOOL, LOOSE)
        self.lines.append(f"{(name := self.temporary(BOOL))} = {first.text};")
        self.block(f"if ({'' if conjunction else '!'}{name})", [*lines, f"{name} = {rest.text};"])
        return Number(name, BOOL)

    def _boolop(self, node: ast.BoolOp) -> Number:
        return self._joined(
            isinstance(node.op, ast.And), [functools.partial(self.evaluate, own) for own in node.values]
        )

    def _compare(self, node: ast.Compare) -> Number:
        values = self.evaluate_all([node.left, *node.comparators])
        return self._joined(True, [functools.partial(compared, *own) for own in zip(node.ops, values, values[1:])])

    def _ifexp(self, node: ast.IfExp) -> Any:
        if (condition := self.evaluate(node.test)).value is not None:
            return self.evaluate(node.body if condition.value else node.orelse)
        with self.captured() as first:
            a = self.evaluate(node.body)
        with self.captured() as second:
            b = self.evaluate(node.orelse)
        if isinstance(a, Number) and not first and not second:
            return chosen(condition, a, b)
        result = self._either(a, b, first, second)
        self.block(f"if ({condition.truth})", first, "")
        self.block("} else", second)
        return result

    def _either(self, a: Any, b: Any, first: list[str], second: list[str]) -> Any:
        """A variable that each of two branches sets."""
        if a == b and not first and not second:
            return a
        if isinstance(a, Bundle):
            return Bundle(a.kind, tuple(self._either(x, y, first, second) for x, y in zip(a.parts, b.parts)))
        if isinstance(a, Number) and a.value is not None and a.value == b.value:
            return a
        is_view = isinstance(a, View)
        if is_view and a.strides != b.strides:
            raise NotImplementedError(f"One pointer cannot stand for both {a.base} and {b.base}: their strides differ.")
        name = self.temporary(f"{a.stored} *" if is_view else widest(a.kind, b.kind))
        for lines, own in ((first, a), (second, b)):
            lines.append(f"{name} = {own.pointer if is_view else own.text};")
        if is_view:
            return View(
                name, a.stored, tuple(self._either(x, y, first, second) for x, y in zip(a.shape, b.shape)), a.strides
            )
        return Number(name, self.types[name])

    def _call(self, node: ast.Call) -> Any:
        function, arguments = self.evaluate(node.func), self.evaluate_all(node.args)
        if function is len:
            return arguments[0].shape[0] if isinstance(arguments[0], View) else constant(len(arguments[0].parts))
        if function in (simd.vectors, local):
            return arguments[0]
        if function is flat:
            return dataclasses.replace(arguments[0], shape=(_size(arguments[0]),), strides=(1,))
        if isinstance(function, type) and issubclass(function, tuple):
            return Bundle(function, tuple(arguments))
        if arguments and isinstance(arguments[0], Number) and (result := built_in(function, arguments)):
            return result
        return self.call_kernel(function, arguments)
