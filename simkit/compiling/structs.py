"""A NamedTuple behind one pointer: a C struct of numbers, and of the addresses and shapes of arrays."""

import ctypes
import functools
import struct
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox

from simkit.compiling.cache import digest, fingerprint
from simkit.compiling.fields import SAME_SHAPE
from simkit.compiling.lowering import array_value

_WORD = ir.IntType(64)
_SCALARS = {bool: types.boolean, int: types.int64, float: types.float64}
CLASSES: dict[str, type] = {}  # by a struct's name; a cached kernel must not need a plug-in's class to be importable


class Struct(types.Type):
    """`fields` gives each name's first word, its type and, for an array, those of its sizes that are constants."""

    def __init__(
        self, name: str, fields: dict[str, tuple[int, Any, tuple[int, ...]]], words: int, alike: tuple[str, ...]
    ) -> None:
        super().__init__(name)
        self.fields, self.words, self.alike = fields, words, alike


register_model(Struct)(lambda manager, kind: models.PrimitiveModel(manager, kind, _WORD.as_pointer()))


class Indirect:
    """A field that leads to other blocks, or to Python. It is stored as its `table` of addresses."""

    axes: int  # of the table, so that its type is known before what it leads to is compiled
    table: Any


def outline(value: Any, unrolled: int = 0) -> Any:
    """All that the type of a value depends on. An axis whose length is `unrolled` has that length in its type."""
    if isinstance(value, tuple):
        assert len({getattr(value, name).shape for name in SAME_SHAPE.get(type(value), ())}) <= 1
        return type(value), *(outline(part, unrolled) for part in value)
    if isinstance(value, np.ndarray):
        return value.dtype, tuple(size * (size == unrolled) for size in value.shape)
    if isinstance(value, Indirect):
        return np.dtype(np.int64), (0,) * value.axes
    return next(kind for kind in _SCALARS if isinstance(np.asarray(value).item(), kind))


@functools.cache
def type_of(shape: Any) -> Any:
    """From an outline."""
    if not isinstance(shape, tuple):
        return _SCALARS[shape]
    if isinstance(shape[0], np.dtype):
        return types.Array(numba.from_dtype(shape[0]), len(shape[1]), "C")
    fields, words = {}, 0
    for name, own in zip(shape[0]._fields, shape[1:]):
        kind = type_of(own)
        fields[name] = words, kind, own[1] if isinstance(kind, types.Array) else ()
        words += kind.words if isinstance(kind, Struct) else 1 + len(fields[name][2])
    alike = SAME_SHAPE.get(shape[0], ())
    CLASSES[name := f"{shape[0].__name__}_{digest(fields, alike, fingerprint(shape[0]))}"] = shape[0]
    return Struct(name, fields, words, alike)


def address_of(array: Any) -> int:
    """It refuses an array that is not contiguous, and is many times quicker than `array.ctypes.data`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array)) if array.size else 0


def words_of(value: Any) -> list[int]:
    if type(value) is np.ndarray:
        return [address_of(value), *value.shape]
    if isinstance(value, tuple):
        return [word for part in value for word in words_of(part)]
    if isinstance(value, Indirect):
        return words_of(value.table)
    return list(struct.unpack("q", struct.pack("d", value))) if isinstance(value, float) else [int(value)]


@infer_getattr
class _Fields(AttributeTemplate):
    key = Struct

    def generic_resolve(self, kind: Struct, name: str) -> Any:
        return kind.fields[name][1] if name in kind.fields else None


@lower_getattr_generic(Struct)
def _field(context: Any, builder: Any, owner: Struct, pointer: Any, name: str) -> Any:
    first, kind, sizes = owner.fields[name]

    def word(place: int, machine: Any = _WORD) -> Any:
        loaded = builder.load(builder.bitcast(builder.gep(pointer, [_WORD(first + place)]), machine.as_pointer()))
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))  # so no store makes it load again
        return loaded

    if isinstance(kind, Struct):
        return builder.gep(pointer, [_WORD(first)])
    if not isinstance(kind, types.Array):
        return cgutils.is_not_null(builder, word(0)) if kind == types.boolean else word(0, context.get_value_type(kind))
    shared = owner.fields[owner.alike[0]][0] - first if name in owner.alike else 0
    shape = [_WORD(size) if size else word(shared + 1 + axis) for axis, size in enumerate(sizes)]
    return array_value(context, builder, kind, word(0, context.get_data_type(kind.dtype).as_pointer()), shape)


@unbox(Struct)
def _from_address(kind: Struct, address: Any, c: Any) -> NativeValue:
    return NativeValue(c.builder.bitcast(c.pyapi.long_as_voidptr(address), _WORD.as_pointer()))
