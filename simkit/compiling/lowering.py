"""Direct code for what kernels are made of: indexing, arithmetic, loops over a range, and calls.

Numba's own is several times as long, and a compile takes time in proportion.
"""

import functools
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, lowering, typed_passes
from numba.core import ir as numba_ir
from numba.core.compiler_machinery import register_pass
from numba.cpython.builtins import do_minmax

_SIZE, _ITEMSIZE, _DATA, _SHAPE, _STRIDES = range(2, 7)  # members of the struct
_WORD = ir.IntType(64)
_EXTREMES = {min: operator.lt, max: operator.gt}


def array_value(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """A C-contiguous array that nothing owns."""
    blank, itemsize = _blank_array(context.get_value_type(kind), context.target_data)
    array, size = (
        builder.insert_value(builder.insert_value(blank, data, _DATA), shape[-1], [_SHAPE, len(shape) - 1]),
        shape[-1],
    )
    for axis in reversed(range(len(shape) - 1)):
        array = builder.insert_value(array, builder.mul(size, itemsize), [_STRIDES, axis])
        array, size = builder.insert_value(array, shape[axis], [_SHAPE, axis]), builder.mul(size, shape[axis])
    array = builder.insert_value(array, size, _SIZE)
    array.known = data, shape
    return array


@functools.cache
def _blank_array(struct: Any, target: Any) -> tuple[Any, Any]:
    itemsize, members = _WORD(struct.elements[_DATA].pointee.get_abi_size(target)), [own(None) for own in struct]
    members[_ITEMSIZE], members[_STRIDES] = (
        itemsize,
        struct.elements[_STRIDES]([itemsize] * struct.elements[_STRIDES].count),
    )
    return struct(members), itemsize


def emit_call(context: Any, builder: Any, callee: Any, signature: Any, values: Any) -> Any:
    """A call of compiled code. If that raises, it leaves its error where the caller would, and the caller returns."""
    if isinstance(signature.return_type, types.Optional):
        raise TypeError("A compiled function must return a value on every path, or on none.")
    result = cgutils.alloca_once(builder, context.call_conv.get_return_type(signature.return_type).pointee)
    arguments = context.get_arg_packer(signature.args).as_arguments(builder, values)
    status = builder.call(callee, [result, builder.function.args[1], *arguments])
    with builder.if_then(builder.icmp_signed("!=", status, status.type(0)), likely=False):
        builder.ret(status)
    return context.get_returned_value(builder, signature.return_type, builder.load(result))


def is_extreme(function: Any, arguments: tuple[Any, ...]) -> bool:
    """Whether a call is `min` or `max` of some numbers, for which Numba would compile a function of its own."""
    numbers = len(arguments) > 1 and all(isinstance(own, types.Number | types.Boolean) for own in arguments)
    return numbers and isinstance(function, types.Function) and function.typing_key in _EXTREMES


@functools.cache
def _operation(context: Any, function: Any, operands: tuple[Any, ...]) -> Any:
    kind = context.typing_context.resolve_value_type(function)
    return context.get_function(kind, kind.get_call_type(context.typing_context, operands, {}))


class _Lower(lowering.Lower):
    def delvar(self, name: str) -> None:
        """Nothing is counted, so nothing is released."""

    def incref(self, kind: Any, value: Any) -> None: ...

    def decref(self, kind: Any, value: Any) -> None: ...

    def lower_inst(self, statement: Any) -> None:
        """Numba would also print each statement, for a debugger."""
        if isinstance(statement, numba_ir.Assign):
            name = statement.target.name
            self.storevar(self.lower_assign(self.typeof(name), statement), name)
        else:
            super().lower_inst(statement)

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self._singly_assigned_vars:
            self._blk_local_varmap[name] = value
        else:
            self.builder.store(value, self.getvar(name))

    def lower_binop(self, result: Any, expression: Any, function: Any) -> Any:
        """Numba tries three times for code that is special to a constant. Only powers have any."""
        if function is operator.pow:
            return super().lower_binop(result, expression, function)
        context, builder, signature = self.context, self.builder, self.fndesc.calltypes[expression]
        values = [
            context.cast(builder, self.loadvar(own.name), self.typeof(own.name), kind)
            for own, kind in zip((expression.lhs, expression.rhs), signature.args)
        ]
        value = _operation(context, function, signature.args)(builder, values)
        return context.cast(builder, value, signature.return_type, result)

    def _lower_call_normal(self, function: Any, expression: Any, signature: Any) -> Any:
        is_range = getattr(function, "typing_key", None) is range and signature.return_type == types.range_state64_type
        if expression.vararg or not (is_range or is_extreme(function, signature.args)):
            return super()._lower_call_normal(function, expression, signature)
        values = self.fold_call_args(function, signature, expression.args, None, ())
        if not is_range:
            return do_minmax(self.context, self.builder, signature.args, values, _EXTREMES[function.typing_key])
        bounds = [_WORD(0), *values] if len(values) == 1 else values
        return cgutils.make_anonymous_struct(self.builder, [*bounds, _WORD(1)][:3])

    def _iterator(self, bounds: Any) -> Any:
        start, stop, step = cgutils.unpack_tuple(self.builder, bounds, 3)
        with self.builder.if_then(self.builder.icmp_signed("==", step, _WORD(0)), likely=False):
            self.call_conv.return_user_exc(self.builder, ValueError, ("range() arg 3 must not be zero",))
        place = cgutils.alloca_once_value(self.builder, start)
        return cgutils.make_anonymous_struct(self.builder, [place, stop, step, place])

    def _next(self, iterator: Any) -> Any:
        builder = self.builder
        place, stop, step = cgutils.unpack_tuple(builder, iterator, 3)
        value, rising = builder.load(place), builder.icmp_signed(">", step, _WORD(0))
        builder.store(builder.add(value, step, flags=["nsw"]), place)
        valid = builder.select(rising, builder.icmp_signed("<", value, stop), builder.icmp_signed(">", value, stop))
        return cgutils.make_anonymous_struct(builder, [value, valid])

    def _locate(self, owner: Any, index: Any) -> tuple[Any, Any, list[Any]] | None:
        """For integers into a contiguous array: its type, the address that they pick, and the shape that is left."""
        kind, builder = self.typeof(owner.name), self.builder
        if index is None or not isinstance(kind, types.Array) or kind.layout != "C" or self.context.enable_boundscheck:
            return None
        whole = self.typeof(index.name)
        kinds = list(whole) if isinstance(whole, types.BaseTuple) else [whole]
        if not all(isinstance(own, types.Integer) for own in kinds):
            return None
        array, value, offset = self.loadvar(owner.name), self.loadvar(index.name), None
        data, shape = getattr(array, "known", None) or (
            builder.extract_value(array, _DATA),
            [builder.extract_value(array, [_SHAPE, axis]) for axis in range(kind.ndim)],
        )
        for axis, size in enumerate(shape):
            offset = offset and builder.mul(offset, size, flags=["nsw"])
            if axis < len(kinds):
                place = builder.extract_value(value, axis) if isinstance(whole, types.BaseTuple) else value
                place = self.context.cast(builder, place, kinds[axis], types.intp)
                if kinds[axis].signed and not getattr(kinds[axis], "literal_value", -1) >= 0:
                    place = builder.select(builder.icmp_signed("<", place, _WORD(0)), builder.add(place, size), place)
                offset = builder.add(offset, place, flags=["nsw"]) if offset else place
        return kind, builder.gep(data, [offset], inbounds=True), shape[len(kinds) :]

    def lower_getitem(self, result: Any, expression: Any, owner: Any, index: Any, signature: Any) -> Any:
        if not (found := self._locate(owner, index)):
            return super().lower_getitem(result, expression, owner, index, signature)
        kind, address, shape = found
        if shape:
            value = array_value(self.context, self.builder, signature.return_type, address, shape)
        else:
            value = self.context.unpack_value(self.builder, kind.dtype, address, align=None if kind.aligned else 1)
        return self.context.cast(self.builder, value, signature.return_type, result)

    def lower_setitem(self, owner: Any, index: Any, value: Any, signature: Any) -> Any:
        if not (found := self._locate(owner, index)) or found[2]:
            return super().lower_setitem(owner, index, value, signature)
        stored = self.context.cast(self.builder, self.loadvar(value.name), self.typeof(value.name), found[0].dtype)
        return self.context.pack_value(self.builder, found[0].dtype, stored, found[1], None if found[0].aligned else 1)

    def lower_expr(self, result: Any, expression: Any) -> Any:
        step = expression.op
        if step not in ("getattr", "static_getitem", "getiter", "iternext", "pair_first", "pair_second"):
            return super().lower_expr(result, expression)
        name, kind = expression.value.name, self.typeof(expression.value.name)
        if step == "static_getitem" and isinstance(kind, types.Array):
            signature = self.fndesc.calltypes[expression]
            return self.lower_getitem(result, expression, expression.value, expression.index_var, signature)
        if step == "getattr" and isinstance(kind, types.Array) and expression.attr in ("size", "shape"):
            return self.builder.extract_value(self.loadvar(name), _SIZE if expression.attr == "size" else _SHAPE)
        if step.startswith("pair"):
            return self.builder.extract_value(self.loadvar(name), int(step == "pair_second"))
        if step == "getiter" and kind == types.range_state64_type:
            return self._iterator(self.loadvar(name))
        if step == "iternext" and kind == types.range_iter64_type:
            return self._next(self.loadvar(name))
        return super().lower_expr(result, expression)


@register_pass(mutates_CFG=True, analysis_only=False)
class DirectLowering(typed_passes.NativeLowering):
    _name = "direct_lowering"
    lowering_class = _Lower
