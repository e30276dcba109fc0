"""Direct code for indexing arrays. Numba's own copies the whole array struct at each index, which doubles a compile."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import lowering, typed_passes
from numba.core.compiler_machinery import register_pass

_SIZE, _DATA, _SHAPE, _STRIDES = 2, 4, 5, 6  # members of the struct
_WORD = ir.IntType(64)


def array_value(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """A C-contiguous array that nothing owns."""
    array, itemsize = context.get_value_type(kind)(None), _WORD(context.get_abi_sizeof(data.type.pointee))
    stride, size = itemsize, _WORD(1)
    for axis in reversed(range(len(shape))):
        array = builder.insert_value(builder.insert_value(array, shape[axis], [_SHAPE, axis]), stride, [_STRIDES, axis])
        stride, size = builder.mul(stride, shape[axis]), builder.mul(size, shape[axis])
    return builder.insert_value(
        builder.insert_value(builder.insert_value(array, size, _SIZE), itemsize, 3), data, _DATA
    )


class _Lower(lowering.Lower):
    def delvar(self, name: str) -> None:
        """Nothing is counted, so nothing is released."""

    def incref(self, kind: Any, value: Any) -> None: ...

    def decref(self, kind: Any, value: Any) -> None: ...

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
        shape = [builder.extract_value(array, [_SHAPE, axis]) for axis in range(kind.ndim)]
        for axis, size in enumerate(shape):
            offset = offset and builder.mul(offset, size, flags=["nsw"])
            if axis < len(kinds):
                place = builder.extract_value(value, axis) if isinstance(whole, types.BaseTuple) else value
                place = self.context.cast(builder, place, kinds[axis], types.intp)
                if kinds[axis].signed:
                    place = builder.select(builder.icmp_signed("<", place, _WORD(0)), builder.add(place, size), place)
                offset = builder.add(offset, place, flags=["nsw"]) if offset else place
        return kind, builder.gep(builder.extract_value(array, _DATA), [offset], inbounds=True), shape[len(kinds) :]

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
        if expression.op in ("getattr", "static_getitem") and isinstance(
            self.typeof(expression.value.name), types.Array
        ):
            if expression.op == "static_getitem":
                signature = self.fndesc.calltypes[expression]
                return self.lower_getitem(result, expression, expression.value, expression.index_var, signature)
            if member := {"size": _SIZE, "shape": _SHAPE}.get(expression.attr):
                return self.builder.extract_value(self.loadvar(expression.value.name), member)
        return super().lower_expr(result, expression)


@register_pass(mutates_CFG=True, analysis_only=False)
class DirectLowering(typed_passes.NativeLowering):
    _name = "direct_lowering"
    lowering_class = _Lower
