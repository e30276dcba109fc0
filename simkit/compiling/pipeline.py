"""A lean path through Numba, for code that never allocates and whose inner functions are all inlined.

Numba would optimise each inner function and make machine code of it, and do so again in each caller. Here an inner
function stops at LLVM's text, and only the kernel that uses it is optimised.
"""

import functools
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding as llvm
from numba import config, types
from numba.core import compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from simkit.compiling.cache import OUTLINED
from simkit.compiling.lowering import DirectLowering

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    DirectLowering,
    typed_passes.NoPythonBackend,
)


class _Library(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"
        manager, builder = self._codegen._module_pass_manager(loop_vectorize=False, slp_vectorize=False)
        with _short_loops():
            manager.run(self._final_module, builder)

    def add_linking_library(self, library: Any) -> None:
        super().add_linking_library(library)
        self._linking_libraries += library._linking_libraries if isinstance(library, _InnerLibrary) else []


class _InnerLibrary(_Library):
    def finalize(self) -> None:
        self._finalized = True


@contextmanager
def _short_loops() -> Iterator[None]:
    """LLVM readies each loop for thousands of turns, which costs more than simkit's few. Its switches are global."""
    for switch in ("-unroll-runtime=false", "-unroll-threshold-aggressive=10000"):
        llvm.set_option("", switch)
    try:
        yield
    finally:
        for switch in ("-unroll-runtime=true", "-unroll-threshold-aggressive=300"):
            llvm.set_option("", switch)


class Pipeline(compiler.CompilerBase):
    """Only the passes that simkit's code needs."""

    def compile_extra(self, function: Any) -> Any:
        if function.__module__ not in sys.modules:  # Numba imports that module when it loads from the cache
            function.__module__ = __name__
        collecting = gc.isenabled()
        gc.disable()  # compiling makes millions of small objects, and no cycles worth searching for
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()

    def define_pipelines(self) -> list[PassManager]:
        state, manager = self.state, PassManager("simkit")
        kind = _InnerLibrary if state.flags.no_compile else _Library
        state.library, state.type_annotation = kind(state.targetctx.codegen(), state.func_id.func_qualname), ""
        state.library.enable_object_caching()
        for stage in _PASSES:
            manager.add_pass(stage)
        manager.finalize()
        return [manager]


@functools.cache
@global_compiler_lock
def _compile_inner(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.forceinline = function not in OUTLINED
    flags.nrt, flags.error_model, flags.boundscheck = False, "numpy", bool(config.BOUNDSCHECK)
    contexts = cpu_target.typing_context, cpu_target.target_context
    compiled = compiler.compile_extra(*contexts, function, arguments, None, flags, {}, pipeline_class=Pipeline)
    if function in OUTLINED:
        compiled.library.get_function(compiled.fndesc.llvm_func_name).add_function_attribute("noinline")
    return compiled


def define(function: Any, signature: Callable[[tuple[Any, ...]], Any], emit: Callable[..., Any]) -> None:
    """Make a function callable from compiled code, given its signature for some types and the code of a call."""

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[Any, ...], keywords: Any) -> Any:
            return signature(tuple(map(types.unliteral, arguments)))

    infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(emit)


def inner_signature(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return _compile_inner(function, arguments).signature


def emit_inner(function: Callable[..., Any], context: Any, builder: Any, signature: Any, values: Any) -> Any:
    compiled = _compile_inner(function, signature.args)
    context.add_linking_libs([compiled.library])
    return context.call_internal(builder, compiled.fndesc, signature, values)
