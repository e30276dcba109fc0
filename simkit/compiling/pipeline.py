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
from numba.core import cgutils, compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from simkit.compiling.cache import OUTLINED
from simkit.compiling.lowering import DirectLowering, emit_call, is_extreme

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
_SWITCHES = {  # simkit's value, and LLVM's own
    "unroll-runtime": ("false", "true"),  # it readies a loop for thousands of turns, which costs more than simkit's few
    "unroll-threshold-aggressive": (10_000, 300),
    "memdep-block-scan-limit": (50, 100),  # these two halve the search for loads to reuse, a third of optimising
    "memdep-block-number-limit": (20, 200),
}


class _Library(JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        self._final_module.link_in(llvm.parse_assembly(cgutils.normalize_ir_text(str(module))))

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"
        manager, builder = self._codegen._module_pass_manager(loop_vectorize=False, slp_vectorize=False)
        with _switched():
            manager.run(self._final_module, builder)

    def add_linking_library(self, library: Any) -> None:
        super().add_linking_library(library)
        self._linking_libraries += library._linking_libraries if isinstance(library, _InnerLibrary) else []


class _InnerLibrary(_Library):
    def finalize(self) -> None:
        self._finalized = True


@contextmanager
def _switched() -> Iterator[None]:
    """LLVM's switches are global, so each is put back."""
    for name, (own, _) in _SWITCHES.items():
        llvm.set_option("", f"-{name}={own}")
    try:
        yield
    finally:
        for name, (_, usual) in _SWITCHES.items():
            llvm.set_option("", f"-{name}={usual}")


class _Typing:
    """Numba's typing context, with a memory. Inference asks for the type of each sum and index many times over."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._call_type = functools.cache(self._resolve)
        for name in ("resolve_getattr", "resolve_setitem", "resolve_static_setitem", "unify_pairs"):
            setattr(self, name, functools.cache(getattr(context, name)))

    def _resolve(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        if is_extreme(function, arguments):
            kinds = [types.unliteral(own) for own in arguments]
            return self._context.unify_types(*kinds)(*kinds)
        return self._context.resolve_function_type(function, arguments, {})

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords:
            return self._context.resolve_function_type(function, arguments, keywords)
        return self._call_type(function, tuple(arguments))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


_typing = functools.cache(_Typing)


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
        state.typingctx = _typing(state.typingctx)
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
    return emit_call(context, builder, context.declare_function(builder.module, compiled.fndesc), signature, values)
