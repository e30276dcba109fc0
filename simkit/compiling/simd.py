"""SIMD vectors of eight numbers, for compiled code.

A step that chooses with `where` and `rare`, and never with a bare `if`, serves numbers and vectors alike. Vectors have
arithmetic, comparisons, `min`, `max`, `abs` and `math.sqrt`. A comparison gives a mask, and masks have `&`.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from simkit.compiling.fields import COMPILED
from simkit.compiling.pipeline import Emitter, backend

ALIGNMENT = 64  # bytes
PADDING = 8  # arrays that are worked on as vectors have a multiple of this on their last axis
WIDTH = PADDING if COMPILED else 1  # uncompiled, a vector is one number

Lanes = Any  # a number or a vector of them; a truth value or a mask
_Instruction = Callable[..., ir.Value]  # it takes the builder and the operands
_LANE_INDEX = ir.IntType(32)


def where(condition: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
    """Return `chosen` in the lanes where the condition holds, and `otherwise` in the rest."""
    return chosen if condition else otherwise


def rare(condition: Lanes) -> bool:
    """Whether a condition that is nearly always false holds, in any lane. The processor will not wait to find out."""
    return bool(condition)


def fma(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    """Return a * b + c, by a fused multiply-add where the processor has one."""
    return a * b + c


def lane_sum(vector: Lanes) -> float:
    """Return the sum of a vector's numbers."""
    return float(vector)


class _Vector(types.Type):
    def __init__(self, name: str, element: ir.Type) -> None:
        super().__init__(name)
        self.machine_type = ir.VectorType(element, WIDTH)


class _Doubles(_Vector): ...


class _Mask(_Vector): ...


_DOUBLES = _Doubles("vector", ir.DoubleType())
_MASK = _Mask("mask", cgutils.bool_t)


@register_model(_Doubles)
@register_model(_Mask)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, vector_type: _Vector) -> None:
        super().__init__(manager, vector_type, vector_type.machine_type)


@intrinsic
def _as_vectors(typing_context: TypingContext, floats: types.Array) -> tuple[Signature, Emitter] | None:
    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> ir.Value:
        data, shape = backend.array_parts(context, builder, floats, values[0])
        shape[-1] = builder.udiv(shape[-1], shape[-1].type(WIDTH))
        vector_data = builder.bitcast(data, _DOUBLES.machine_type.as_pointer())
        return backend.array_value(context, builder, signature.return_type, vector_data, shape)

    if floats.layout != "C" or floats.dtype != types.float64:
        return None
    view_type = types.Array(_DOUBLES, floats.ndim, "C", aligned=False)
    return view_type(floats), emit


# `vectors(floats)` views an array's last axis as vectors. A remainder is left out; only a single row may have one.
vectors: Any = _as_vectors if COMPILED else np.asarray


def _broadcast(context: BaseContext, builder: ir.IRBuilder, value_type: types.Type, value: ir.Value) -> ir.Value:
    """Emit a vector that is full of a number. A vector is returned as it is."""
    if isinstance(value_type, _Vector):
        return value
    number = context.cast(builder, value, value_type, types.float64)
    in_first_lane = builder.insert_element(_DOUBLES.machine_type(ir.Undefined), number, _LANE_INDEX(0))
    all_from_first = ir.VectorType(_LANE_INDEX, WIDTH)([0] * WIDTH)
    return builder.shuffle_vector(in_first_lane, in_first_lane, all_from_first)


def _define(
    function: Callable[..., object], result_type: types.Type, instruction: _Instruction, *overloads: tuple[type, ...]
) -> None:
    """Compile a function as an instruction, when its arguments are of the classes in one of the `overloads`."""

    def result_for(*arguments: types.Type) -> types.Type | None:
        matches = any(all(map(isinstance, arguments, classes)) for classes in overloads)
        return result_type if matches else None

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> ir.Value:
        if any(isinstance(argument, _Vector) for argument in signature.args):
            values = [_broadcast(context, builder, argument, value) for argument, value in zip(signature.args, values)]
        return instruction(builder, *values)

    typers = {  # Numba reads the number of arguments from the typer's own signature
        1: lambda a: result_for(a),
        2: lambda a, b: result_for(a, b),
        3: lambda a, b, c: result_for(a, b, c),
    }
    typer = typers[len(overloads[0])]
    type_callable(function)(lambda context: typer)
    for classes in overloads:
        lower_builtin(function, *classes)(emit)


def _llvm_intrinsic(name: str) -> _Instruction:
    def emit(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        function_type = ir.FunctionType(values[0].type, [value.type for value in values])
        return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}"), values)

    return emit


def _comparison(symbol: str) -> _Instruction:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _extreme(symbol: str) -> _Instruction:
    """As in Python, the first operand is kept unless the second beats it, so also if either is NaN."""
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, b, a), b, a)


def _emit_unlikely(builder: ir.IRBuilder, bit: ir.Value) -> ir.Value:
    return _llvm_intrinsic("expect.i1")(builder, bit, cgutils.false_bit)


def _emit_any_lane(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    bits = builder.bitcast(mask, ir.IntType(WIDTH))
    return _emit_unlikely(builder, cgutils.is_not_null(builder, bits))


def _emit_lane_sum(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    terms = [builder.extract_element(vector, _LANE_INDEX(lane)) for lane in range(WIDTH)]
    while len(terms) > 1:
        half = len(terms) // 2
        terms = [builder.fadd(low, high) for low, high in zip(terms[:half], terms[half:])]
    return terms[0]


_PAIRS = ((_Doubles, _Doubles), (_Doubles, types.Number), (types.Number, _Doubles))
_ARITHMETIC = {
    (operator.add, operator.iadd): ir.IRBuilder.fadd,
    (operator.sub, operator.isub): ir.IRBuilder.fsub,
    (operator.mul, operator.imul): ir.IRBuilder.fmul,
    (operator.truediv, operator.itruediv): ir.IRBuilder.fdiv,
}
_COMPARISONS = {operator.eq: "==", operator.le: "<=", operator.lt: "<", operator.gt: ">", operator.ge: ">="}
_MASKED_CHOICES = [(_Mask, *pair) for pair in (*_PAIRS, (types.Number, types.Number))]

for _operators, _instruction in _ARITHMETIC.items():
    for _operator in _operators:
        _define(_operator, _DOUBLES, _instruction, *_PAIRS)
for _operator, _symbol in _COMPARISONS.items():
    _define(_operator, _MASK, _comparison(_symbol), *_PAIRS)
_define(max, _DOUBLES, _extreme(">"), *_PAIRS)
_define(min, _DOUBLES, _extreme("<"), *_PAIRS)
_define(abs, _DOUBLES, _llvm_intrinsic(f"fabs.v{WIDTH}f64"), (_Doubles,))
_define(math.sqrt, _DOUBLES, _llvm_intrinsic(f"sqrt.v{WIDTH}f64"), (_Doubles,))
_define(fma, _DOUBLES, _llvm_intrinsic(f"fmuladd.v{WIDTH}f64"), (_Doubles, _Doubles, _Doubles))
_define(fma, types.float64, _llvm_intrinsic("fmuladd.f64"), (types.Float, types.Float, types.Float))
_define(operator.neg, _DOUBLES, ir.IRBuilder.fneg, (_Doubles,))
_define(operator.and_, _MASK, ir.IRBuilder.and_, (_Mask, _Mask))
_define(lane_sum, types.float64, _emit_lane_sum, (_Doubles,))
_define(rare, types.boolean, _emit_any_lane, (_Mask,))
_define(rare, types.boolean, _emit_unlikely, (types.Boolean,))
_define(where, _DOUBLES, ir.IRBuilder.select, *_MASKED_CHOICES)
_define(where, types.float64, ir.IRBuilder.select, (types.Boolean, types.Float, types.Float))
