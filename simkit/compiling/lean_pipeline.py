"""A lean pipeline through Numba, for code that never allocates. It holds all of simkit's own typing and lowering.

It rests on Numba's internals, so `pipeline` imports it only on the versions that have been checked. It gives the same
numbers as `stock_pipeline`, and saves time in four ways:

- Numba would optimise each inner function and make machine code of it, and do so again in each caller. Here an inner
  function stops at LLVM's intermediate form, and only the kernel that uses it is optimised.
- The answers of type inference are remembered.
- Indexing, arithmetic, loops over a range and calls are emitted directly. Numba's own code for them is several times as
  long, and a compile takes time in proportion.
- A cached kernel is loaded without first importing Numba's implementations of Python and NumPy.
"""

import functools
import gc
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from llvmlite import binding as llvm
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, compiler, lowering, typed_passes, untyped_passes
from numba.core import ir as numba_ir
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.registry import cpu_target
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.cpython.builtins import do_minmax

NAME = "lean"

_WORD = ir.IntType(64)
_SIZE, _ITEM_SIZE, _DATA, _SHAPE, _STRIDES = range(2, 7)  # members of Numba's struct for an array
_COMPARISON_OF_EXTREME = {min: operator.lt, max: operator.gt}


# Arrays and calls


def array_value(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, data: ir.Value, shape: list[ir.Value]
) -> ir.Value:
    """Emit a C-contiguous array over memory that it does not own."""
    blank, item_size = _blank_array(context.get_value_type(array_type), context.target_data)
    last_axis = len(shape) - 1
    array = builder.insert_value(blank, data, _DATA)
    array = builder.insert_value(array, shape[last_axis], [_SHAPE, last_axis])
    size = shape[last_axis]
    for axis in reversed(range(last_axis)):
        array = builder.insert_value(array, builder.mul(size, item_size), [_STRIDES, axis])
        array = builder.insert_value(array, shape[axis], [_SHAPE, axis])
        size = builder.mul(size, shape[axis])
    array = builder.insert_value(array, size, _SIZE)
    array.known_parts = (data, shape)  # so that indexing need not extract them again
    return array


@functools.cache
def _blank_array(struct_type: ir.LiteralStructType, target: llvm.TargetData) -> tuple[ir.Constant, ir.Constant]:
    """Return an array without data or shape, whose strides are all one item; and the size of an item."""
    item_type = struct_type.elements[_DATA].pointee
    item_size = _WORD(item_type.get_abi_size(target))
    strides_type = struct_type.elements[_STRIDES]
    members = [member_type(None) for member_type in struct_type]
    members[_ITEM_SIZE] = item_size
    members[_STRIDES] = strides_type([item_size] * strides_type.count)
    return struct_type(members), item_size


def array_parts(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, value: ir.Value
) -> tuple[ir.Value, list[ir.Value]]:
    """Return the pointer to an array's data, and the length of each axis."""
    if hasattr(value, "known_parts"):
        data, shape = value.known_parts
        return data, list(shape)
    data = builder.extract_value(value, _DATA)
    return data, [builder.extract_value(value, [_SHAPE, axis]) for axis in range(array_type.ndim)]


def emit_call(
    context: BaseContext, builder: ir.IRBuilder, callee: ir.Value, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    """Emit a call of compiled code. If that raises, it leaves its error where the caller would, which then returns."""
    result_type = context.call_conv.get_return_type(signature.return_type).pointee
    result = cgutils.alloca_once(builder, result_type)
    callers_error = builder.function.args[1]
    arguments = context.get_arg_packer(signature.args).as_arguments(builder, values)
    status = builder.call(callee, [result, callers_error, *arguments])
    with builder.if_then(builder.icmp_signed("!=", status, status.type(0)), likely=False):
        builder.ret(status)
    return context.get_returned_value(builder, signature.return_type, builder.load(result))


# Typing


def _is_extreme(function_type: types.Type, arguments: Sequence[types.Type]) -> bool:
    """Whether a call is `min` or `max` of some numbers, for which Numba would compile a function of its own."""
    if not isinstance(function_type, types.Function) or function_type.typing_key not in _COMPARISON_OF_EXTREME:
        return False
    return len(arguments) > 1 and all(isinstance(argument, types.Number | types.Boolean) for argument in arguments)


class _Typing:
    """Numba's typing context, with a memory. Inference asks for the type of each sum and index many times over."""

    def __init__(self, context: TypingContext) -> None:
        self._context = context
        self._remembered_call = functools.cache(self._resolve_call)
        for name in ("resolve_getattr", "resolve_setitem", "resolve_static_setitem", "unify_pairs"):
            setattr(self, name, functools.cache(getattr(context, name)))

    def _resolve_call(self, function_type: types.Type, arguments: tuple[types.Type, ...]) -> Signature | None:
        if not _is_extreme(function_type, arguments):
            return self._context.resolve_function_type(function_type, arguments, {})
        plain_types = [types.unliteral(argument) for argument in arguments]
        result_type = self._context.unify_types(*plain_types)
        return result_type(*plain_types)

    def resolve_function_type(
        self, function_type: types.Type, arguments: Sequence[types.Type], keywords: dict[str, types.Type]
    ) -> Signature | None:
        if keywords:
            return self._context.resolve_function_type(function_type, arguments, keywords)
        return self._remembered_call(function_type, tuple(arguments))

    def __getattr__(self, name: str) -> object:
        return getattr(self._context, name)


_remembering = functools.cache(_Typing)


# Lowering. The methods without a leading underscore, and `_lower_call_normal`, override Numba's.


@functools.cache
def _operator_emitter(
    context: BaseContext, function: Callable[..., object], operands: tuple[types.Type, ...]
) -> Callable[..., ir.Value]:
    function_type = context.typing_context.resolve_value_type(function)
    signature = function_type.get_call_type(context.typing_context, operands, {})
    return context.get_function(function_type, signature)


class _Location(NamedTuple):
    """What some integer indices pick from a contiguous array."""

    item_type: types.Type
    alignment: int | None  # None is the item's own
    address: ir.Value
    remaining_shape: list[ir.Value]  # empty for one item


class _Lower(lowering.Lower):
    def delvar(self, name: str) -> None:
        """No references are counted, so nothing is released."""

    def incref(self, value_type: types.Type, value: ir.Value) -> None: ...

    def decref(self, value_type: types.Type, value: ir.Value) -> None: ...

    def lower_inst(self, statement: numba_ir.Stmt) -> None:
        """Numba would also format each statement as text, for a debugger."""
        if isinstance(statement, numba_ir.Assign):
            name = statement.target.name
            self.storevar(self.lower_assign(self.typeof(name), statement), name)
        else:
            super().lower_inst(statement)

    def storevar(self, value: ir.Value, name: str, argidx: int | None = None) -> None:
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def _load_as(self, variable: numba_ir.Var, wanted: types.Type) -> ir.Value:
        return self.context.cast(self.builder, self.loadvar(variable.name), self.typeof(variable.name), wanted)

    def lower_binop(
        self, result_type: types.Type, expression: numba_ir.Expr, function: Callable[..., object]
    ) -> ir.Value:
        """Numba tries three times for code that is special to a constant operand. Only powers have any."""
        if function is operator.pow:
            return super().lower_binop(result_type, expression, function)
        signature = self.fndesc.calltypes[expression]
        left = self._load_as(expression.lhs, signature.args[0])
        right = self._load_as(expression.rhs, signature.args[1])
        emit = _operator_emitter(self.context, function, signature.args)
        value = emit(self.builder, [left, right])
        return self.context.cast(self.builder, value, signature.return_type, result_type)

    def _lower_call_normal(
        self, function_type: types.Type, expression: numba_ir.Expr, signature: Signature
    ) -> ir.Value:
        function = getattr(function_type, "typing_key", None)
        is_range = function is range and signature.return_type == types.range_state64_type
        if expression.vararg or not (is_range or _is_extreme(function_type, signature.args)):
            return super()._lower_call_normal(function_type, expression, signature)
        values = self.fold_call_args(function_type, signature, expression.args, None, ())
        if is_range:
            return self._emit_range(values)
        comparison = _COMPARISON_OF_EXTREME[function_type.typing_key]
        return do_minmax(self.context, self.builder, signature.args, values, comparison)

    def _emit_range(self, arguments: Sequence[ir.Value]) -> ir.Value:
        """Emit the start, the stop and the step."""
        bounds = list(arguments)
        if len(bounds) == 1:
            bounds.insert(0, _WORD(0))
        if len(bounds) == 2:
            bounds.append(_WORD(1))
        return cgutils.make_anonymous_struct(self.builder, bounds)

    def _emit_range_iterator(self, bounds: ir.Value) -> ir.Value:
        start, stop, step = cgutils.unpack_tuple(self.builder, bounds, 3)
        with self.builder.if_then(self.builder.icmp_signed("==", step, _WORD(0)), likely=False):
            self.call_conv.return_user_exc(self.builder, ValueError, ("range() arg 3 must not be zero",))
        position = cgutils.alloca_once_value(self.builder, start)
        unused_count = position  # Numba's struct has a fourth member, of this type
        return cgutils.make_anonymous_struct(self.builder, [position, stop, step, unused_count])

    def _emit_range_next(self, iterator: ir.Value) -> ir.Value:
        """Emit the next value of a range, and whether it is still within it."""
        builder = self.builder
        position, stop, step = cgutils.unpack_tuple(builder, iterator, 3)
        value = builder.load(position)
        is_rising = builder.icmp_signed(">", step, _WORD(0))
        builder.store(builder.add(value, step, flags=["nsw"]), position)
        is_below_stop = builder.icmp_signed("<", value, stop)
        is_above_stop = builder.icmp_signed(">", value, stop)
        is_within = builder.select(is_rising, is_below_stop, is_above_stop)
        return cgutils.make_anonymous_struct(builder, [value, is_within])

    def _emit_position(self, index: ir.Value, index_type: types.Integer, length: ir.Value) -> ir.Value:
        """Emit an index as a position along an axis. A negative one counts from the end."""
        builder = self.builder
        position = self.context.cast(builder, index, index_type, types.intp)
        is_nonnegative_constant = isinstance(index_type, types.IntegerLiteral) and index_type.literal_value >= 0
        if is_nonnegative_constant or not index_type.signed:
            return position
        is_negative = builder.icmp_signed("<", position, _WORD(0))
        return builder.select(is_negative, builder.add(position, length), position)

    def _locate(self, array: numba_ir.Var, index: numba_ir.Var | None) -> _Location | None:
        """Return None for any indexing but that of a contiguous array by integers, and when bounds are checked."""
        array_type = self.typeof(array.name)
        is_contiguous = isinstance(array_type, types.Array) and array_type.layout == "C"
        if index is None or not is_contiguous or self.context.enable_boundscheck:
            return None
        whole_type = self.typeof(index.name)
        is_tuple = isinstance(whole_type, types.BaseTuple)
        index_types = list(whole_type) if is_tuple else [whole_type]
        if not all(isinstance(index_type, types.Integer) for index_type in index_types):
            return None

        builder = self.builder
        data, shape = array_parts(self.context, builder, array_type, self.loadvar(array.name))
        whole_index = self.loadvar(index.name)
        offset = None
        for axis, length in enumerate(shape):
            if offset is not None:
                offset = builder.mul(offset, length, flags=["nsw"])
            if axis < len(index_types):
                axis_index = builder.extract_value(whole_index, axis) if is_tuple else whole_index
                position = self._emit_position(axis_index, index_types[axis], length)
                offset = position if offset is None else builder.add(offset, position, flags=["nsw"])
        return _Location(
            item_type=array_type.dtype,
            alignment=None if array_type.aligned else 1,
            address=builder.gep(data, [offset], inbounds=True),
            remaining_shape=shape[len(index_types) :],
        )

    def lower_getitem(
        self,
        result_type: types.Type,
        expression: numba_ir.Expr,
        array: numba_ir.Var,
        index: numba_ir.Var | None,
        signature: Signature,
    ) -> ir.Value:
        found = self._locate(array, index)
        if found is None:
            return super().lower_getitem(result_type, expression, array, index, signature)
        if found.remaining_shape:
            value = array_value(self.context, self.builder, signature.return_type, found.address, found.remaining_shape)
        else:
            value = self.context.unpack_value(self.builder, found.item_type, found.address, align=found.alignment)
        return self.context.cast(self.builder, value, signature.return_type, result_type)

    def lower_setitem(
        self, array: numba_ir.Var, index: numba_ir.Var, value: numba_ir.Var, signature: Signature
    ) -> ir.Value:
        found = self._locate(array, index)
        if found is None or found.remaining_shape:
            return super().lower_setitem(array, index, value, signature)
        item = self._load_as(value, found.item_type)
        return self.context.pack_value(self.builder, found.item_type, item, found.address, found.alignment)

    def lower_expr(self, result_type: types.Type, expression: numba_ir.Expr) -> ir.Value:
        operation = expression.op
        if operation not in ("getattr", "static_getitem", "getiter", "iternext", "pair_first", "pair_second"):
            return super().lower_expr(result_type, expression)
        operand = expression.value
        operand_type = self.typeof(operand.name)
        is_array = isinstance(operand_type, types.Array)
        if operation == "static_getitem" and is_array:
            signature = self.fndesc.calltypes[expression]
            return self.lower_getitem(result_type, expression, operand, expression.index_var, signature)
        if operation == "getattr" and is_array and expression.attr in ("size", "shape"):
            member = _SIZE if expression.attr == "size" else _SHAPE
            return self.builder.extract_value(self.loadvar(operand.name), member)
        if operation in ("pair_first", "pair_second"):
            member = 0 if operation == "pair_first" else 1
            return self.builder.extract_value(self.loadvar(operand.name), member)
        if operation == "getiter" and operand_type == types.range_state64_type:
            return self._emit_range_iterator(self.loadvar(operand.name))
        if operation == "iternext" and operand_type == types.range_iter64_type:
            return self._emit_range_next(self.loadvar(operand.name))
        return super().lower_expr(result_type, expression)


@register_pass(mutates_CFG=True, analysis_only=False)
class _DirectLowering(typed_passes.NativeLowering):
    _name = "direct_lowering"
    lowering_class = _Lower


# Optimising


class _Switch(NamedTuple):
    name: str
    ours: str
    usual: str


_LLVM_SWITCHES = (
    # This readies a loop for thousands of turns, which costs more than it saves on simkit's few.
    _Switch("unroll-runtime", ours="false", usual="true"),
    _Switch("unroll-threshold-aggressive", ours="10000", usual="300"),
    # These two halve the search for loads to reuse, which is a third of the time spent optimising.
    _Switch("memdep-block-scan-limit", ours="50", usual="100"),
    _Switch("memdep-block-number-limit", ours="20", usual="200"),
)


@contextmanager
def _our_llvm_switches() -> Iterator[None]:
    """LLVM's switches are global, so each is put back."""
    for switch in _LLVM_SWITCHES:
        llvm.set_option("", f"-{switch.name}={switch.ours}")
    try:
        yield
    finally:
        for switch in _LLVM_SWITCHES:
            llvm.set_option("", f"-{switch.name}={switch.usual}")


class _KernelLibrary(JITCodeLibrary):
    """The code of a kernel. It is optimised once, when all its inner functions have been linked in."""

    def add_ir_module(self, module: ir.Module) -> None:
        text = cgutils.normalize_ir_text(str(module))
        self._final_module.link_in(llvm.parse_assembly(text))

    def add_linking_library(self, library: JITCodeLibrary) -> None:
        super().add_linking_library(library)
        if isinstance(library, _InnerLibrary):
            self._linking_libraries += library._linking_libraries

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"  # so that it is dropped once it has been inlined
        manager, pass_builder = self._codegen._module_pass_manager(loop_vectorize=False, slp_vectorize=False)
        with _our_llvm_switches():
            manager.run(self._final_module, pass_builder)


class _InnerLibrary(_KernelLibrary):
    """The code of an inner function, which is never optimised or assembled on its own."""

    def finalize(self) -> None:
        self._finalized = True


# The pipeline

_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.IRProcessing,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    _DirectLowering,
    typed_passes.NoPythonBackend,
)


class KernelCompiler(compiler.CompilerBase):
    """Only the passes that simkit's code needs."""

    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        was_collecting = gc.isenabled()
        gc.disable()  # compiling makes millions of small objects, and no cycles worth searching for
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()

    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        library_class = _InnerLibrary if state.flags.no_compile else _KernelLibrary
        state.library = library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.type_annotation = ""
        state.typingctx = _remembering(state.typingctx)
        manager = PassManager("simkit")
        for compiler_pass in _PASSES:
            manager.add_pass(compiler_pass)
        manager.finalize()
        return [manager]


@global_compiler_lock
def compile_inner(function: Callable[..., object], arguments: tuple[types.Type, ...], inline: bool) -> CompileResult:
    """Compile a function that only kernels call, for these types of argument."""
    flags = compiler.Flags()
    flags.no_compile = True
    flags.no_cpython_wrapper = True
    flags.no_cfunc_wrapper = True
    flags.forceinline = inline
    flags.nrt = False
    flags.error_model = "numpy"
    flags.boundscheck = bool(config.BOUNDSCHECK)
    compiled = compiler.compile_extra(
        typingctx=cpu_target.typing_context,
        targetctx=cpu_target.target_context,
        func=function,
        args=arguments,
        return_type=None,
        flags=flags,
        locals={},
        pipeline_class=KernelCompiler,
    )
    if not inline:
        compiled.library.get_function(compiled.fndesc.llvm_func_name).add_function_attribute("noinline")
    return compiled


def load_cached(cache: FunctionCache, signature: Signature, context: BaseContext) -> CompileResult | None:
    """Return a kernel from the disk, or None if it is not there.

    Numba would first refresh its context, which takes a third of a second. Only code that calls Numba's runtime needs
    that, as a user's class does if it allocates arrays.
    """
    payload = cache._cache_file.load(cache._index_key(signature, context.codegen()))
    if payload is None:
        return None
    _, _, (object_code, _) = payload[0]
    if b"NRT_" in object_code:
        context.refresh()
    return cache._impl.rebuild(context, payload)
