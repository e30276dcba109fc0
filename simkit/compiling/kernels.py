"""The kinds of compiled function: kernels, the functions that they inline, and generic steps.

Compiled code never allocates. That lets Numba drop reference counting, which otherwise costs more than the maths. With
`NUMBA_DISABLE_JIT=1` all of it runs as plain Python.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.core import cgutils

from simkit.compiling.cache import IMPLEMENTATIONS, INLINED, OUTLINED, KernelCache
from simkit.compiling.fields import COMPILED, Floats
from simkit.compiling.lowering import array_value, emit_call
from simkit.compiling.pipeline import Pipeline, define, emit_inner, inner_signature
from simkit.compiling.structs import CLASSES, outline, type_of

Function = TypeVar("Function", bound=Callable[..., Any])
UNROLLED = 10  # regressors; more no longer fit the registers
PORTS: list[Any] = []


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    if not COMPILED:
        return cast(Function, np.errstate(all="ignore")(function))
    options: Any = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": Pipeline}
    dispatcher = numba.njit(nogil=True, **options)(function)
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


@inlined
def copy(source: Floats, target: Floats) -> None:
    for i in range(source.size):
        target[i] = source[i]


def implementation(declared: Any, state: type) -> Callable[..., Any]:
    return cast(Callable[..., Any], IMPLEMENTATIONS[state].get(declared, declared.__wrapped__))


def generic(declaration: Function, *example: Any, returns: Any = types.none) -> Function:
    """Declare a step that dispatches on the class of its first argument, at compile time.

    The declaration's own body serves a class that has no implementation.
    """

    @functools.wraps(declaration)
    def call(state: Any, *arguments: Any) -> Any:
        state = getattr(state, "state", state)
        return implementation(call, type(state))(state, *arguments)

    def chosen(state: Any) -> Callable[..., Any]:
        return implementation(call, CLASSES.get(state.name) or state.instance_class)

    def signature(arguments: tuple[Any, ...]) -> Any:
        if isinstance(arguments[0], types.Array):
            return returns(arguments[0], *(type_of(outline(own)) for own in example))
        return inner_signature(chosen(arguments[0]), arguments)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if isinstance(signature.args[0], types.Array):
            return _emit_indirect(PORTS.index(call), context, builder, signature, values)
        return emit_inner(chosen(signature.args[0]), context, builder, signature, values)

    INLINED.add(call)
    define(call, signature, emit)
    return cast(Function, call)


def port(*example: Any, returns: Any = types.none) -> Callable[[Function], Function]:
    """Declare a generic step that can also be called on one of some `Parts`, through a pointer.

    `example` has a value of the right type for each argument after the first.
    """

    def declare(declaration: Function) -> Function:
        PORTS.append(call := generic(declaration, *example, returns=returns))
        vars(call).update(slot=len(PORTS), example=example, returns=returns)
        return call

    return declare


def _emit_indirect(place: int, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """A row of a `Parts` table holds the address of the block, and then that of each of its ports."""
    row = context.make_array(signature.args[0])(context, builder, values[0]).data
    state, function = (builder.load(cgutils.gep_inbounds(builder, row, word)) for word in (0, 1 + place))
    kinds = types.voidptr, *signature.args[1:]
    function = builder.inttoptr(
        function, context.call_conv.get_function_type(signature.return_type, kinds).as_pointer()
    )
    arguments = builder.inttoptr(state, cgutils.voidptr_t), *values[1:]
    return emit_call(context, builder, function, signature.return_type(*kinds), arguments)


def implements(declared: Callable[..., Any], *states: type) -> Callable[[Function], Function]:
    """Register the decorated function as a generic step's implementation for these classes."""

    def register(function: Function) -> Function:
        INLINED.add(function)
        for state in states:
            IMPLEMENTATIONS[state][declared] = function
        return function

    return register


def is_implemented(declared: Callable[..., Any], state: Any) -> bool:
    return declared in IMPLEMENTATIONS[type(state)]


def local(scratch: Floats) -> Floats:
    """Room as long as this vector. If its length is a small constant, the room is in registers."""
    return scratch


def _emit_local(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    room = cgutils.alloca_once(builder, context.get_data_type(types.float64), size=UNROLLED)
    array.data = builder.select(builder.icmp_signed("<=", array.nitems, array.nitems.type(UNROLLED)), room, array.data)
    return array._getvalue()


define(local, lambda arguments: arguments[0](*arguments), _emit_local)


def flat(array: Floats) -> Floats:
    """A view of a contiguous array, with one axis."""
    return array.reshape(-1)


def _emit_flat(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return array_value(context, builder, signature.return_type, array.data, [array.nitems])


define(flat, lambda arguments: arguments[0].copy(ndim=1)(*arguments), _emit_flat)
