"""The choice of a pipeline through Numba, and how a Python function becomes callable from compiled code."""

import functools
import importlib
import os
import sys
from collections.abc import Callable, Sequence

import numba
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.compiler import CompileResult
from numba.core.typing import Signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from simkit.compiling.registry import OUTLINED

# Add a minor release only when tests/compiling passes on it, with its slow tests.
CHECKED_NUMBA = ((0, 67), (0, 68))

ArgumentTypes = tuple[types.Type, ...]
Emitter = Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value]


def pipeline_module(numba_version: tuple[int, int], requested: str | None) -> str:
    """Return the name of the module that drives this minor release. `requested` is the value of `SIMKIT_PIPELINE`."""
    if numba_version in CHECKED_NUMBA and requested != "numba":
        return "simkit.compiling.lean_pipeline"
    return "simkit.compiling.stock_pipeline"


# Both modules have the same public names.
backend = importlib.import_module(pipeline_module(numba.version_info.short, os.environ.get("SIMKIT_PIPELINE")))


def define(function: Callable[..., object], signature_for: Callable[[ArgumentTypes], Signature], emit: Emitter) -> None:
    """Make a function callable from compiled code.

    Parameters
    ----------
    function
        What the source of a kernel calls.
    signature_for
        Returns the signature of a call, given the types of its arguments.
    emit
        Emits the LLVM instructions of a call, and returns its value.
    """

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: ArgumentTypes, keywords: dict[str, types.Type]) -> Signature:
            return signature_for(tuple(types.unliteral(argument) for argument in arguments))

    infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(emit)


def make_loadable(function: Callable[..., object]) -> None:
    """Give a function a module that can be imported, which Numba does when it loads code from the cache."""
    if function.__module__ not in sys.modules:
        function.__module__ = __name__


@functools.cache
def _compile_inner(function: Callable[..., object], arguments: ArgumentTypes) -> CompileResult:
    make_loadable(function)
    compiled = backend.compile_inner(function, arguments, inline=function not in OUTLINED)
    if isinstance(compiled.signature.return_type, types.Optional):
        raise TypeError("A compiled function must return a value on every path, or on none.")
    return compiled


def inner_signature(function: Callable[..., object], arguments: ArgumentTypes) -> Signature:
    """Return the signature of a function that kernels call, which compiles it."""
    return _compile_inner(function, arguments).signature


def emit_inner(
    function: Callable[..., object],
    context: BaseContext,
    builder: ir.IRBuilder,
    signature: Signature,
    values: Sequence[ir.Value],
) -> ir.Value:
    """Emit a call of a function that kernels call, and link its code into the caller's."""
    compiled = _compile_inner(function, signature.args)
    context.add_linking_libs([compiled.library])
    callee = context.declare_function(builder.module, compiled.fndesc)
    return backend.emit_call(context, builder, callee, signature, values)
