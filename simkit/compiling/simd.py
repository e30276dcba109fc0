"""SIMD vectors of eight numbers, for compiled code.

A step that chooses with `where` and `rare`, and never with a bare `if`, serves numbers and vectors alike.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from simkit.compiling.fields import COMPILED
from simkit.compiling.lowering import array_value

ALIGNMENT = 64  # bytes
PADDING = 8  # arrays that are worked on as vectors have a multiple of this on their last axis
WIDTH = PADDING if COMPILED else 1  # uncompiled, a vector is one number


class _Vector(types.Type):
    def __init__(self, name: str, element: Any) -> None:
        super().__init__(name)
        self.machine = ir.VectorType(element, WIDTH)


class _Doubles(_Vector): ...


class _Mask(_Vector): ...


_DOUBLES, _MASK = _Doubles("vector", ir.DoubleType()), _Mask("mask", cgutils.bool_t)
for _kind in (_Doubles, _Mask):
    register_model(_kind)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.machine))


def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return chosen if condition else otherwise


def rare(condition: Any) -> bool:
    """Whether a condition that is nearly always false holds, in any lane. The processor will not wait to find out."""
    return bool(condition)


def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the processor has it."""
    return a * b + c


def lane_sum(vector: Any) -> float:
    return float(vector)


@intrinsic
def _as_vectors(_: Any, floats: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shape = cgutils.unpack_tuple(builder, builder.extract_value(arguments[0], 5))
        shape[-1] = builder.udiv(shape[-1], shape[-1].type(WIDTH))
        data = builder.bitcast(builder.extract_value(arguments[0], 4), _DOUBLES.machine.as_pointer())
        return array_value(context, builder, signature.return_type, data, shape)

    if floats.layout != "C" or floats.dtype != types.float64:
        return None
    return types.Array(_DOUBLES, floats.ndim, "C", aligned=False)(floats), emit


# `vectors(floats)` views an array's last axis as vectors. A remainder is left out; only a single row may have one.
vectors: Any = _as_vectors if COMPILED else np.asarray


def _spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """A number stands for a vector that is full of it."""
    if isinstance(kind, _Vector):
        return value
    number, first = context.cast(builder, value, kind, types.float64), ir.IntType(32)
    one = builder.insert_element(_DOUBLES.machine(ir.Undefined), number, first(0))
    return builder.shuffle_vector(one, one, ir.VectorType(first, WIDTH)([0] * WIDTH))


def _define(function: Any, result: Any, emit: Callable[..., Any], *signatures: tuple[Any, ...]) -> None:
    def typer(*kinds: Any) -> Any:
        return result if any(all(map(isinstance, kinds, own)) for own in signatures) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if any(isinstance(kind, _Vector) for kind in signature.args):
            values = [_spread(context, builder, kind, value) for kind, value in zip(signature.args, values)]
        return emit(builder, *values)

    fixed = lambda a: typer(a), lambda a, b: typer(a, b), lambda a, b, c: typer(a, b, c)  # Numba reads the arity
    type_callable(function)(lambda context: fixed[len(signatures[0]) - 1])
    for signature in signatures:
        lower_builtin(function, *signature)(lower)


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *values: Any) -> Any:
        kind = ir.FunctionType(values[0].type, [value.type for value in values])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), values)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _unlikely(builder: Any, bit: Any) -> Any:
    return _llvm("expect.i1")(builder, bit, cgutils.false_bit)


def _any_lane(builder: Any, mask: Any) -> Any:
    return _unlikely(builder, cgutils.is_not_null(builder, builder.bitcast(mask, ir.IntType(WIDTH))))


def _sum(builder: Any, vector: Any) -> Any:
    terms = [builder.extract_element(vector, ir.IntType(32)(lane)) for lane in range(WIDTH)]
    while len(terms) > 1:
        terms = list(map(builder.fadd, terms[: len(terms) // 2], terms[len(terms) // 2 :]))
    return terms[0]


_PAIRS = (_Doubles, _Doubles), (_Doubles, types.Number), (types.Number, _Doubles)
for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _operator in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define(_operator, _DOUBLES, getattr(ir.IRBuilder, _instruction), *_PAIRS)
for _operator, _symbol in {operator.eq: "==", operator.le: "<=", operator.gt: ">"}.items():
    _define(_operator, _MASK, _comparison(_symbol), *_PAIRS)
_define(max, _DOUBLES, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a), *_PAIRS)
_define(min, _DOUBLES, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a), *_PAIRS)
_define(abs, _DOUBLES, _llvm(f"fabs.v{WIDTH}f64"), (_Doubles,))
_define(math.sqrt, _DOUBLES, _llvm(f"sqrt.v{WIDTH}f64"), (_Doubles,))
_define(fma, _DOUBLES, _llvm(f"fmuladd.v{WIDTH}f64"), (_Doubles,) * 3)
_define(fma, types.float64, _llvm("fmuladd.f64"), (types.Float,) * 3)
_define(operator.neg, _DOUBLES, ir.IRBuilder.fneg, (_Doubles,))
_define(operator.and_, _MASK, ir.IRBuilder.and_, (_Mask, _Mask))
_define(lane_sum, types.float64, _sum, (_Doubles,))
_define(rare, types.boolean, _any_lane, (_Mask,))
_define(rare, types.boolean, _unlikely, (types.Boolean,))
_define(where, _DOUBLES, ir.IRBuilder.select, *((_Mask, *pair) for pair in (*_PAIRS, (types.Number,) * 2)))
_define(where, types.float64, ir.IRBuilder.select, (types.Boolean, types.Float, types.Float))
