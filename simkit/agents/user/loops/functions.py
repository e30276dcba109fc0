"""NumPy's functions as loops. Each takes the writer, and then the arguments of the call."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType

import numpy as np

from simkit.agents.user.loops.values import (
    Array,
    Constant,
    Group,
    Index,
    Kind,
    NoLoops,
    Scalar,
    ShapeMismatch,
    Value,
    as_array,
    elementwise,
    known,
    sequence,
    widest,
)
from simkit.agents.user.loops.writer import Writer


def with_axes(value: Value, *allowed: int) -> Array:
    if not isinstance(value, Array) or (allowed and len(value.shape) not in allowed):
        raise NoLoops("an array with another number of axes is needed here")
    return value


def part(array: Array, first: str) -> Array:
    """One index of the first axis."""
    return replace(array, shape=array.shape[1:], element=lambda index: array.element((first, *index)))


def read(writer: Writer, array: Array) -> Value:
    """An array without axes is a number, which is read at once."""
    return array if array.shape else writer.variable(array.element(()), array.kind)


def items_of(writer: Writer, value: Value) -> list[Value]:
    """What iterating over a value gives."""
    if isinstance(value, Array):
        return [read(writer, part(value, str(place))) for place in range(value.shape[0])]
    if isinstance(value, Group):
        return [Constant(key) for key in value.items] if value.is_mapping else list(value.items.values())
    return [Constant(item) for item in known(value)]


def transposed(writer: Writer, value: Value) -> Array:
    array = with_axes(value)
    return replace(array, shape=array.shape[::-1], element=lambda index: array.element(index[::-1]))


def product(writer: Writer, first: Value, second: Value) -> Value:
    left = writer.stored(with_axes(first, 1, 2))
    right = writer.stored(with_axes(second, 1, 2))
    if left.shape[-1] != right.shape[0]:
        raise ShapeMismatch(f"the shapes {left.shape} and {right.shape} cannot be multiplied")
    if left.kind is right.kind is bool:
        raise NoLoops("a product of booleans has no form in plain loops")
    kind = widest(left.kind, right.kind)
    shape = left.shape[:-1] + right.shape[1:]
    result = writer.new_buffer(shape, kind) if shape else None
    with writer.each(shape) as index:
        row = index[: len(left.shape) - 1]
        column = index[len(left.shape) - 1 :]
        total = writer.variable(repr(kind(0)), kind, "total")
        with writer.each(right.shape[:1]) as inner:
            writer.emit(f"{total.text} += {left.element(row + inner)} * {right.element(inner + column)}")
        if result:
            writer.emit(f"{result.element(index)} = {total.text}")
    return result or total


def _outer(writer: Writer, first: Value, second: Value) -> Value:
    left = writer.stored(with_axes(first, 1))
    column = replace(left, shape=(*left.shape, 1), element=lambda index: left.element(index[:1]))
    return elementwise("({} * {})", [column, writer.stored(with_axes(second, 1))])


def _reduced(template: str, start: float | None, writer: Writer, value: Value) -> Scalar:
    """Fold the elements with the template. A `start` of None stands for the first of them."""
    array = with_axes(value)
    if start is None and not math.prod(array.shape):
        raise NoLoops("the array is empty")
    kind: Kind = bool if isinstance(start, bool) else array.kind if start is None else widest(array.kind, int)
    first = array.element(("0",) * len(array.shape)) if start is None else repr(kind(start))
    total = writer.variable(first, kind, "total")
    with writer.each(array.shape) as index:
        writer.emit(f"{total.text} = {template.format(total.text, array.element(index))}")
    return total


_sum = functools.partial(_reduced, "{} + {}", 0)


def _mean(writer: Writer, value: Value) -> Value:
    return elementwise("({} / {})", [_sum(writer, value), Constant(math.prod(with_axes(value).shape))], float)


def _norm(writer: Writer, value: Value) -> Value:
    return elementwise("np.sqrt({})", [_sum(writer, elementwise("({} ** 2)", [value], float))], float)


def _extreme(name: str, writer: Writer, *values: Value) -> Value:
    """Python's own `min` or `max`."""
    if len(values) == 1:
        return _reduced(f"{name}({{}}, {{}})", None, writer, with_axes(values[0], 1))
    if all(isinstance(value, Constant) for value in values):
        return Constant({"min": min, "max": max}[name](known(value) for value in values))
    return _of_numbers(f"{name}({', '.join(['{}'] * len(values))})", None, writer, *values)


def _diagonal(writer: Writer, value: Value) -> Array:
    array = with_axes(value, 1, 2)
    if len(array.shape) == 2:
        return replace(array, shape=(min(array.shape),), element=lambda index: array.element(index * 2))

    def element(index: Index) -> str:
        return f"({array.element(index[:1])} if {index[0]} == {index[1]} else {array.kind(0)})"

    return Array(array.shape * 2, array.kind, element, array.reads)


def _full(writer: Writer, shape: Value, value: Value) -> Array:
    sizes = tuple(np.atleast_1d(known(shape)).tolist())
    number = as_array(value)
    return Array(sizes, number.kind, lambda index: number.element(()))


def _full_like(number: int, writer: Writer, value: Value) -> Array:
    array = with_axes(value)
    return _full(writer, Constant(array.shape), Constant(array.kind(number)))


def _identity(writer: Writer, size: Value) -> Array:
    return _diagonal(writer, _full(writer, size, Constant(1.0)))


def _array(writer: Writer, value: Value) -> Array:
    """A new array, from another or from nested sequences."""
    if isinstance(value, Array):
        return replace(value, buffer=None)
    items = items_of(writer, value)
    rows = [_array(writer, item) if isinstance(item, Group) else as_array(item) for item in items]
    if len({row.shape for row in rows}) != 1:
        raise NoLoops("the rows differ in length")
    result = writer.new_buffer((len(rows), *rows[0].shape), widest(*(row.kind for row in rows)))
    for place, row in enumerate(rows):
        writer.fill(part(result, str(place)), row)
    return result


def _joined(writer: Writer, pieces: Value) -> Array:
    vectors = [with_axes(_array(writer, piece), 1) for piece in items_of(writer, pieces)]
    length = sum(vector.shape[0] for vector in vectors)
    result = writer.new_buffer((length,), widest(*(vector.kind for vector in vectors)))
    start = 0
    for vector in vectors:
        with writer.each(vector.shape) as index:
            writer.emit(f"{result.element((f'{start} + {index[0]}',))} = {vector.element(index)}")
        start += vector.shape[0]
    return result


def _append(writer: Writer, *pieces: Value) -> Array:
    first, second = (piece if isinstance(piece, Array | Group) else sequence([piece]) for piece in pieces)
    return _joined(writer, sequence([first, second]))


def _roll(writer: Writer, value: Value, shift: Value) -> Array:
    vector = with_axes(value, 1)
    size = vector.shape[0]
    back = -known(shift) % size
    return Array(
        vector.shape, vector.kind, lambda index: vector.element((f"({index[0]} + {back}) % {size}",)), vector.reads
    )


def _length(writer: Writer, value: Value) -> Constant:
    if isinstance(value, Array):
        return Constant(value.shape[0])
    return Constant(len(value.items if isinstance(value, Group) else known(value)))


def _where(writer: Writer, condition: Value, first: Value, second: Value) -> Value:
    kind = widest(as_array(first).kind, as_array(second).kind)
    return elementwise("({1} if {0} else {2})", [condition, first, second], kind)


def _zip(writer: Writer, *values: Value) -> Group:
    return sequence([sequence(list(row)) for row in zip(*(items_of(writer, value) for value in values))])


def _dict(writer: Writer, pairs: Value) -> Group:
    if isinstance(pairs, Group) and pairs.is_mapping:
        return pairs
    rows = [items_of(writer, pair) for pair in items_of(writer, pairs)]
    return Group({known(key): value for key, value in rows}, is_mapping=True)


def _each(template: str, kind: Kind | None, writer: Writer, *values: Value) -> Value:
    if len(values) != template.count("{}"):
        raise NoLoops("the number of arguments is not the usual one")
    return elementwise(template, list(values), kind)


def _of_numbers(template: str, kind: Kind | None, writer: Writer, *values: Value) -> Value:
    if any(isinstance(value, Array) for value in values):
        raise NoLoops("a number is needed here, and this is an array")
    return _each(template, kind, writer, *values)


FUNCTIONS: dict[object, Callable[..., Value]] = {
    np.dot: product,
    np.matmul: product,
    np.outer: _outer,
    np.transpose: transposed,
    np.sum: _sum,
    sum: lambda writer, value: _sum(writer, with_axes(value, 1)),
    np.mean: _mean,
    np.max: functools.partial(_reduced, "np.maximum({}, {})", None),
    np.min: functools.partial(_reduced, "np.minimum({}, {})", None),
    np.any: functools.partial(_reduced, "{} or bool({})", False),
    np.all: functools.partial(_reduced, "{} and bool({})", True),
    np.trace: lambda writer, value: _sum(writer, _diagonal(writer, with_axes(value, 2))),
    np.linalg.norm: _norm,
    np.diag: _diagonal,
    np.eye: _identity,
    np.identity: _identity,
    np.full: _full,
    np.zeros: lambda writer, shape: _full(writer, shape, Constant(0.0)),
    np.empty: lambda writer, shape: _full(writer, shape, Constant(0.0)),
    np.ones: lambda writer, shape: _full(writer, shape, Constant(1.0)),
    np.zeros_like: functools.partial(_full_like, 0),
    np.empty_like: functools.partial(_full_like, 0),
    np.ones_like: functools.partial(_full_like, 1),
    np.array: _array,
    np.copy: _array,
    np.concatenate: _joined,
    np.append: _append,
    np.roll: _roll,
    np.where: _where,
    np.clip: functools.partial(_each, "np.minimum(np.maximum({}, {}), {})", None),
    np.maximum: functools.partial(_each, "np.maximum({}, {})", None),
    np.minimum: functools.partial(_each, "np.minimum({}, {})", None),
    np.square: functools.partial(_each, "({} ** 2)", None),
    np.sign: functools.partial(_each, "np.sign({})", None),
    np.abs: functools.partial(_each, "abs({})", None),
    abs: functools.partial(_each, "abs({})", None),
    math.fabs: functools.partial(_of_numbers, "abs(1.0 * {})", float),
    math.floor: functools.partial(_of_numbers, "math.floor({})", int),
    math.ceil: functools.partial(_of_numbers, "math.ceil({})", int),
    round: functools.partial(_of_numbers, "round({})", int),
    float: functools.partial(_of_numbers, "(1.0 * {})", float),  # Numba has no float of a boolean
    int: functools.partial(_of_numbers, "int({})", int),
    bool: functools.partial(_of_numbers, "bool({})", bool),
    min: functools.partial(_extreme, "min"),
    max: functools.partial(_extreme, "max"),
    len: _length,
    zip: _zip,
    dict: _dict,
}
_REAL = ("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "sinh", "cosh", "tanh")
_BY_NAME: list[tuple[tuple[str, ...], tuple[ModuleType, ...], str, Kind]] = [
    (_REAL, (np, math), "({})", float),
    (("hypot", "copysign"), (np, math), "({}, {})", float),
    (("isnan", "isfinite", "isinf"), (np, math), "(1.0 * {})", bool),
    (("arcsin", "arccos", "arctan", "floor", "ceil", "rint"), (np,), "(1.0 * {})", float),
    (("asin", "acos", "atan", "erf", "erfc"), (math,), "({})", float),
    (("arctan2",), (np,), "({}, {})", float),
    (("atan2", "pow"), (math,), "({}, {})", float),
]
FUNCTIONS |= {
    getattr(module, name): functools.partial(_each, f"np.{name}{arguments}", kind)
    if module is np
    else functools.partial(_of_numbers, f"math.{name}{arguments}", kind)
    for names, modules, arguments, kind in _BY_NAME
    for name in names
    for module in modules
}
ARRAY_METHODS = ("dot", "sum", "mean", "max", "min", "any", "all", "trace", "copy", "clip", "transpose")
