"""The expressions of one call of a user's function."""

import ast
import builtins
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

import numpy as np

from simkit.agents.user.loops.functions import ARRAY_METHODS, FUNCTIONS, product, read, transposed, with_axes
from simkit.agents.user.loops.values import (
    Array,
    Constant,
    Group,
    Index,
    NoLoops,
    Scalar,
    Value,
    as_array,
    as_scalar,
    elementwise,
    known,
    sequence,
    widest,
)
from simkit.agents.user.loops.writer import Writer

OPERATORS: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
    ast.BitAnd: ("&", operator.and_),
    ast.BitOr: ("|", operator.or_),
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
}


@dataclass(frozen=True)
class _ArrayMethod:
    array: Array
    function: Callable[..., object]  # NumPy's of the same name


class Expressions:
    """`names` holds what each of the function's own variables stands for."""

    def __init__(self, writer: Writer, function: FunctionType) -> None:
        self.writer = writer
        self.function = function
        self.names: dict[str, Value] = {}
        self.ranges: dict[str, range] = {}  # of loop counters, whose use as an index then needs no check
        self.place = ""

    def attribute_of(self, owner: object, name: str) -> Value:
        raise NotImplementedError

    def call(self, function: object, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        raise NotImplementedError

    def evaluate(self, node: ast.expr) -> Value:
        method = getattr(self, f"_{type(node).__name__.lower()}", None)
        if method is None:
            raise NoLoops(f"`{ast.unparse(node)}` has no form in plain loops")
        value: Value = method(node)
        return value

    def evaluate_all(self, nodes: Sequence[ast.expr]) -> list[Value]:
        """From left to right. A call may change an array that an earlier operand has yet to read."""
        values = []
        for place, node in enumerate(nodes):
            value = self.evaluate(node)
            is_call_next = any(isinstance(inner, ast.Call) for later in nodes[place + 1 :] for inner in ast.walk(later))
            values.append(self.writer.stored(value) if is_call_next and isinstance(value, Array) else value)
        return values

    def operate(self, operation: ast.AST, left: Value, right: Value) -> Value:
        if isinstance(operation, ast.MatMult):
            return product(self.writer, left, right)
        if isinstance(operation, ast.Is | ast.IsNot) and Constant(None) in (left, right):
            return Constant((left == right) == isinstance(operation, ast.Is))
        if type(operation) not in OPERATORS:
            raise NoLoops("this operator has no form in plain loops")
        symbol, fold = OPERATORS[type(operation)]
        if isinstance(left, Constant) and isinstance(right, Constant):
            return Constant(fold(left.value, right.value))
        template = f"({{}} {symbol} {{}})"
        kind = widest(as_array(left).kind, as_array(right).kind)
        if isinstance(operation, ast.cmpop):
            kind = bool
        elif symbol == "/":
            kind = float
        elif symbol == "**" and not (isinstance(right, Constant) and right.value >= 0):
            template = "((1.0 * {}) ** {})"  # Numba's negative power of an integer is 0
            kind = float
        elif kind is bool and symbol not in ("&", "|"):
            raise NoLoops("arithmetic on two booleans differs between Python and NumPy")
        return elementwise(template, [left, right], kind)

    def condition(self, node: ast.expr) -> Constant | Scalar:
        if isinstance(node, ast.BoolOp):
            return self._joined(node.op, [functools.partial(self.condition, term) for term in node.values])
        value = self.evaluate(node)
        if isinstance(value, Constant):
            return Constant(bool(value.value))
        number = as_scalar(value)
        return number if number.kind is bool else Scalar(f"({number.text} != 0)", bool)

    def _joined(self, operation: ast.boolop, terms: Sequence[Callable[[], Value]]) -> Constant | Scalar:
        """`and` or `or`. A later term is worked out only if it is needed."""
        first = terms[0]()
        is_conjunction = isinstance(operation, ast.And)
        if isinstance(first, Constant):
            is_decided = len(terms) == 1 or bool(first.value) != is_conjunction
            return first if is_decided else self._joined(operation, terms[1:])
        number = as_scalar(first)
        if len(terms) == 1:
            return number
        result = self.writer.variable(number.text, number.kind)
        with self.writer.block(f"if {result.text}" if is_conjunction else f"if not {result.text}"):
            rest = as_scalar(self._joined(operation, terms[1:]))
            self.writer.emit(f"{result.text} = {rest.text}")
        return Scalar(result.text, widest(number.kind, rest.kind))

    def _boolop(self, node: ast.BoolOp) -> Value:
        return self._joined(node.op, [functools.partial(self.evaluate, term) for term in node.values])

    def _compare(self, node: ast.Compare) -> Value:
        values = self.evaluate_all([node.left, *node.comparators])
        terms = [functools.partial(self.operate, *term) for term in zip(node.ops, values, values[1:])]
        return terms[0]() if len(terms) == 1 else self._joined(ast.And(), terms)

    def _binop(self, node: ast.BinOp) -> Value:
        left, right = self.evaluate_all([node.left, node.right])
        return self.operate(node.op, left, right)

    def _unaryop(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            truth = self.condition(node.operand)
            return Constant(not truth.value) if isinstance(truth, Constant) else Scalar(f"(not {truth.text})", bool)
        if isinstance(node.op, ast.Invert):
            raise NoLoops("`~` has no form in plain loops")
        sign = -1 if isinstance(node.op, ast.USub) else 1
        return self.operate(ast.Mult(), Constant(sign), self.evaluate(node.operand))

    def _ifexp(self, node: ast.IfExp) -> Value:
        truth = self.condition(node.test)
        if isinstance(truth, Constant):
            return self.evaluate(node.body if truth.value else node.orelse)
        name = self.writer.name("choice")
        kinds = []
        for head, branch in ((f"if {truth.text}", node.body), ("else", node.orelse)):
            with self.writer.block(head):
                number = as_scalar(self.evaluate(branch))
                self.writer.emit(f"{name} = {number.text}")
                kinds.append(number.kind)
        return Scalar(name, widest(*kinds))

    def _constant(self, node: ast.Constant) -> Value:
        return Constant(node.value)

    def _tuple(self, node: ast.Tuple | ast.List) -> Value:
        return self.writer.settled(sequence(self.evaluate_all(node.elts)))

    _list = _tuple

    def _dict(self, node: ast.Dict) -> Value:
        keys = [known(self.evaluate(key)) for key in node.keys if key]
        items = dict(zip(keys, self.evaluate_all(node.values), strict=True))
        return self.writer.settled(Group(items, is_mapping=True))

    def _name(self, node: ast.Name) -> Value:
        code = self.function.__code__
        if node.id in self.names:
            return self.names[node.id]
        if node.id in code.co_varnames:
            raise NoLoops(f"{node.id} is used above the line that sets it")
        enclosing = {name: cell.cell_contents for name, cell in zip(code.co_freevars, self.function.__closure__ or ())}
        for scope in (enclosing, self.function.__globals__, vars(builtins)):
            if node.id in scope:
                return self.outside(scope[node.id])
        raise NoLoops(f"{node.id} is not defined")

    def outside(self, value: object) -> Value:
        """A Python object from outside the function."""
        if isinstance(value, np.ndarray):
            raise NoLoops("an array must be an attribute")
        return Constant(value)

    def _attribute(self, node: ast.Attribute) -> Value:
        owner = self.evaluate(node.value)
        if isinstance(owner, Constant):
            return self.attribute_of(owner.value, node.attr)
        array = with_axes(owner)
        if node.attr == "T":
            return transposed(self.writer, array)
        if node.attr in ARRAY_METHODS:
            return Constant(_ArrayMethod(array, getattr(np, node.attr)))
        if node.attr not in ("shape", "size", "ndim"):
            raise NoLoops(f"`.{node.attr}` has no form in plain loops")
        return Constant(getattr(np.empty(array.shape), node.attr))

    def _call(self, node: ast.Call) -> Value:
        function = known(self.evaluate(node.func))
        values = self.evaluate_all([*node.args, *(keyword.value for keyword in node.keywords)])
        arguments = values[: len(node.args)]
        keywords = {str(keyword.arg): value for keyword, value in zip(node.keywords, values[len(node.args) :])}
        if isinstance(function, _ArrayMethod):
            arguments = [function.array, *arguments]
            function = function.function
        if function in FUNCTIONS and not keywords:
            return FUNCTIONS[function](self.writer, *arguments)
        return self.call(function, arguments, keywords)

    def _slice(self, node: ast.Slice) -> Value:
        return Constant(
            slice(*(bound and known(self.evaluate(bound)) for bound in (node.lower, node.upper, node.step)))
        )

    def _subscript(self, node: ast.Subscript) -> Value:
        owner = self.evaluate(node.value)
        if isinstance(owner, Array):
            return read(self.writer, self.indexed(owner, node.slice))
        key = known(self.evaluate(node.slice))
        if not isinstance(owner, Group):
            return self.outside(known(owner)[key])
        return owner.items[key if owner.is_mapping else range(len(owner.items))[key]]

    def indexed(self, array: Array, node: ast.expr) -> Array:
        """The view that some integers, slices and new axes pick out."""
        keys = self.evaluate_all(node.elts if isinstance(node, ast.Tuple) else [node])
        new_axes = keys.count(Constant(None))
        keys += [Constant(slice(None))] * (len(array.shape) + new_axes - len(keys))
        if len(keys) - new_axes > len(array.shape):
            raise NoLoops("there are more indices than axes")
        sizes = iter(array.shape)
        shape: list[int] = []
        templates = []  # of each of the array's indices, from those of the view
        for key in keys:
            if key == Constant(None):
                shape.append(1)
            elif isinstance(key, Constant) and isinstance(key.value, slice):
                span = range(next(sizes))[key.value]
                counter = f"{{{len(shape)}}}"
                is_plain = span.start == 0 and span.step == 1
                templates.append(counter if is_plain else f"({span.start} + {span.step} * {counter})")
                shape.append(len(span))
            else:
                templates.append(self._checked_index(key, next(sizes)))

        def element(index: Index) -> str:
            return array.element(tuple(template.format(*index) for template in templates))

        return replace(array, shape=tuple(shape), element=element)

    def _checked_index(self, key: Value, size: int) -> str:
        number = as_scalar(key)
        if number.kind is not int:
            raise NoLoops("an index must be an integer")
        if isinstance(key, Constant) and -size <= key.value < size:
            return str(key.value % size)
        span = self.ranges.get(number.text)
        index = self.writer.variable(number.text, int, "index").text
        if span and min(span[0], span[-1]) >= 0 and max(span[0], span[-1]) < size:
            return index
        with self.writer.block(f"if {index} < 0"):
            self.writer.emit(f"{index} += {size}")
        with self.writer.block(f"if {index} < 0 or {index} >= {size}"):
            message = f"an index is out of bounds for an axis of size {size} (at {self.place})"
            self.writer.emit(f"raise IndexError({message!r})")
            self.writer.emit(f"{index} = 0")  # C cannot raise, and must stay within the array
        return index
