"""The kinds of compiled function: kernels, the functions that they inline, and generic steps.

Compiled code never allocates. That lets Numba drop reference counting, which otherwise costs more than the maths. With
`NUMBA_DISABLE_JIT=1` all of it runs as plain Python.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from simkit.compiling.cache import KernelCache
from simkit.compiling.fields import COMPILED, Floats
from simkit.compiling.pipeline import ArgumentTypes, backend, define, emit_inner, inner_signature, make_loadable
from simkit.compiling.registry import IMPLEMENTATIONS, INLINED, OUTLINED
from simkit.compiling.structs import CLASSES, type_of

Function = TypeVar("Function", bound=Callable[..., Any])
UNROLLED = 10  # regressors; more no longer fit the registers
PORTS: list[Any] = []  # in the order of their columns in a `Parts` table


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    if not COMPILED:
        return cast(Function, np.errstate(all="ignore")(function))
    make_loadable(function)
    compile_lazily = numba.njit(
        nogil=True,
        _nrt=False,
        error_model="numpy",
        no_cfunc_wrapper=True,
        pipeline_class=backend.KernelCompiler,
    )
    dispatcher = compile_lazily(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Make a function callable from kernels. From Python it runs as it is written."""
    INLINED.add(function)
    define(function, functools.partial(inner_signature, function), functools.partial(emit_inner, function))
    return function


def outlined(function: Function) -> Function:
    """As `inlined`, for a side path. Inlined, it would be made ready at every tick, whether it is taken or not."""
    OUTLINED.add(function)
    return inlined(function)


def generic(declaration: Function, *example: object, returns: types.Type = types.none) -> Function:
    """Declare a step that dispatches on the class of its first argument, at compile time.

    Parameters
    ----------
    declaration
        The step's name and arguments. Its body serves a class that has no implementation.
    *example, returns
        As for `port`. Other steps need neither.
    """

    @functools.wraps(declaration)
    def step(state: object, *arguments: object) -> Any:
        state = getattr(state, "state", state)  # uncompiled code passes the block
        return implementation(step, type(state))(state, *arguments)

    def implementation_for(state_type: types.Type) -> Callable[..., Any]:
        state_class = CLASSES.get(state_type.name) or state_type.instance_class
        return implementation(step, state_class)

    def signature_for(arguments: ArgumentTypes) -> Signature:
        if _is_row_of_parts(arguments[0]):
            return returns(arguments[0], *map(type_of, example))
        return inner_signature(implementation_for(arguments[0]), arguments)

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]) -> ir.Value:
        if _is_row_of_parts(signature.args[0]):
            return _emit_through_pointer(PORTS.index(step), context, builder, signature, values)
        return emit_inner(implementation_for(signature.args[0]), context, builder, signature, values)

    INLINED.add(step)
    define(step, signature_for, emit)
    return cast(Function, step)


def port(*example: object, returns: types.Type = types.none) -> Callable[[Function], Function]:
    """Declare a generic step that can also be called on one of some `Parts`, through a pointer.

    Parameters
    ----------
    *example
        A value of the right type for each argument after the first.
    returns
        The Numba type of its result.
    """

    def declare(declaration: Function) -> Function:
        step = generic(declaration, *example, returns=returns)
        PORTS.append(step)
        vars(step).update(slot=len(PORTS), example=example, returns=returns)
        return step

    return declare


def _is_row_of_parts(state_type: types.Type) -> bool:
    return isinstance(state_type, types.Array)


def _emit_through_pointer(
    port_number: int, context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    """A row of a `Parts` table holds the address of the block, and then that of each of its ports."""
    row, _ = backend.array_parts(context, builder, signature.args[0], values[0])
    state_address = builder.load(cgutils.gep_inbounds(builder, row, 0))
    port_address = builder.load(cgutils.gep_inbounds(builder, row, 1 + port_number))
    port_signature = signature.return_type(types.voidptr, *signature.args[1:])
    function_type = context.call_conv.get_function_type(signature.return_type, port_signature.args)
    callee = builder.inttoptr(port_address, function_type.as_pointer())
    state = builder.inttoptr(state_address, cgutils.voidptr_t)
    return backend.emit_call(context, builder, callee, port_signature, [state, *values[1:]])


def implements(step: Callable[..., Any], *state_classes: type) -> Callable[[Function], Function]:
    """Register the decorated function as a generic step's implementation for these classes."""

    def register(function: Function) -> Function:
        INLINED.add(function)
        for state_class in state_classes:
            IMPLEMENTATIONS[state_class][step] = function
        return function

    return register


def implementation(step: Any, state_class: type) -> Callable[..., Any]:
    """Return a class's implementation of a generic step, or else the step's own body."""
    return cast(Callable[..., Any], IMPLEMENTATIONS[state_class].get(step, step.__wrapped__))


def is_implemented(step: Callable[..., Any], state: object) -> bool:
    """Whether the class of this state has an implementation of a generic step."""
    return step in IMPLEMENTATIONS[type(state)]


@inlined
def copy(source: Floats, target: Floats) -> None:
    """Copy a vector into the start of another."""
    for i in range(source.size):
        target[i] = source[i]


def local(scratch: Floats) -> Floats:
    """Return room as long as this vector. If its length is a small constant, the room is in registers."""
    return scratch


def _emit_local(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    stack_room = cgutils.alloca_once(builder, context.get_data_type(types.float64), size=UNROLLED)
    fits = builder.icmp_signed("<=", array.nitems, array.nitems.type(UNROLLED))
    array.data = builder.select(fits, stack_room, array.data)
    return array._getvalue()


define(local, lambda arguments: arguments[0](*arguments), _emit_local)


def flat(array: Floats) -> Floats:
    """Return a view of a contiguous array, with one axis."""
    return array.reshape(-1)


def _emit_flat(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return backend.array_value(context, builder, signature.return_type, array.data, [array.nitems])


define(flat, lambda arguments: arguments[0].copy(ndim=1)(*arguments), _emit_flat)
