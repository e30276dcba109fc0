"""Numba's own pipeline. It serves any version of Numba, and is the reference against which the lean one is tested."""

from collections.abc import Callable, Sequence

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.compiler import Compiler, CompileResult
from numba.core.typing import Signature

NAME = "numba"
KernelCompiler = Compiler


def compile_inner(function: Callable[..., object], arguments: tuple[types.Type, ...], inline: bool) -> CompileResult:
    """Compile a function that only kernels call, for these types of argument."""
    compile_lazily = numba.njit(
        _nrt=False,
        error_model="numpy",
        forceinline=inline,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )
    dispatcher = compile_lazily(function)
    dispatcher.compile(arguments)
    return dispatcher.overloads[arguments]


def load_cached(cache: FunctionCache, signature: Signature, context: BaseContext) -> CompileResult | None:
    """Return a kernel from the disk, or None if it is not there."""
    return cache.load_overload(signature, context)


def emit_call(
    context: BaseContext, builder: ir.IRBuilder, callee: ir.Value, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    """Emit a call of compiled code. If that raises an error, so does the caller."""
    status, result = context.call_conv.call_function(builder, callee, signature.return_type, signature.args, values)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return result


def array_value(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, data: ir.Value, shape: list[ir.Value]
) -> ir.Value:
    """Emit a C-contiguous array over memory that it does not own."""
    item_type = context.get_data_type(array_type.dtype)
    item_size = context.get_constant(types.intp, context.get_abi_sizeof(item_type))
    strides = [item_size]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(array_type)(context, builder)
    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=None)
    return array._getvalue()


def array_parts(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, value: ir.Value
) -> tuple[ir.Value, list[ir.Value]]:
    """Return the pointer to an array's data, and the length of each axis."""
    array = context.make_array(array_type)(context, builder, value)
    return array.data, list(cgutils.unpack_tuple(builder, array.shape))
