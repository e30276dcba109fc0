"""A NamedTuple behind one pointer: a C struct of numbers, and of the addresses and shapes of arrays.

The struct is a row of 64-bit words. A number takes one word. An array takes one for its address and one for the length
of each axis. A tuple within the tuple is laid out in place.
"""

import ctypes
import functools
import struct
from collections.abc import Hashable
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox

from simkit.compiling.cache import digest, fingerprint
from simkit.compiling.fields import SAME_SHAPE
from simkit.compiling.pipeline import backend

_WORD = ir.IntType(64)
_SCALAR_TYPES = {bool: types.boolean, int: types.int64, float: types.float64}
ANY_LENGTH = 0  # of an axis whose length is read at run time

# The class of state for each struct's name. A cached kernel must not need a plug-in's class to be importable.
CLASSES: dict[str, type] = {}


class Field(NamedTuple):
    """Where a field stands in its struct."""

    first_word: int
    numba_type: types.Type
    lengths: tuple[int, ...]  # of an array's axes, where they are constants of the type


class Struct(types.Type):
    """Numba's type for a class of state. The arrays that are named in `same_shape` share one shape."""

    def __init__(self, name: str, fields: dict[str, Field], word_count: int, same_shape: tuple[str, ...]) -> None:
        super().__init__(name)
        self.fields = fields
        self.word_count = word_count
        self.same_shape = same_shape


register_model(Struct)(lambda manager, struct_type: models.PrimitiveModel(manager, struct_type, _WORD.as_pointer()))


class Indirect:
    """A field that leads to other blocks, or to Python. It is stored as its `table` of addresses."""

    axes: int  # of the table, so that its type is known before what it leads to is compiled
    table: Any


def outline(value: object, unrolled: int = 0) -> Hashable:
    """Return all that the compiled type of a value depends on.

    A number gives its Python type, an array its dtype and its constant lengths, and a tuple its class followed by the
    outline of each field. An axis has a constant length only if that length is `unrolled`.
    """
    if isinstance(value, tuple):
        shapes = {getattr(value, name).shape for name in SAME_SHAPE.get(type(value), ())}
        assert len(shapes) <= 1
        return type(value), *[outline(field, unrolled) for field in value]
    if isinstance(value, np.ndarray):
        return value.dtype, tuple([length if length == unrolled else ANY_LENGTH for length in value.shape])
    if isinstance(value, Indirect):
        return np.dtype(np.int64), (ANY_LENGTH,) * value.axes
    number = np.asarray(value).item()
    return next(scalar_type for scalar_type in _SCALAR_TYPES if isinstance(number, scalar_type))


def type_of(value: object, unrolled: int = 0) -> types.Type:
    """Return the type that a number, an array or a state has in compiled code."""
    return _type_from_outline(outline(value, unrolled))


@functools.cache
def _type_from_outline(value_outline: type | tuple[Any, ...]) -> types.Type:
    if not isinstance(value_outline, tuple):
        return _SCALAR_TYPES[value_outline]
    if isinstance(value_outline[0], np.dtype):
        dtype, lengths = value_outline
        return types.Array(numba.from_dtype(dtype), len(lengths), "C")

    state_class, *field_outlines = value_outline
    fields = {}
    word_count = 0
    for name, field_outline in zip(state_class._fields, field_outlines):
        field_type = _type_from_outline(field_outline)
        lengths = field_outline[1] if isinstance(field_type, types.Array) else ()
        fields[name] = Field(first_word=word_count, numba_type=field_type, lengths=lengths)
        word_count += field_type.word_count if isinstance(field_type, Struct) else 1 + len(lengths)
    same_shape = SAME_SHAPE.get(state_class, ())
    struct_name = f"{state_class.__name__}_{digest(fields, same_shape, fingerprint(state_class))}"
    CLASSES[struct_name] = state_class
    return Struct(struct_name, fields, word_count, same_shape)


def address_of(array: Any) -> int:
    """Return the address of a contiguous array. This is many times quicker than `array.ctypes.data`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array)) if array.size else 0


def words_of(value: Any) -> list[int]:
    """Return the words that stand for a value in a struct."""
    if type(value) is np.ndarray:
        return [address_of(value), *value.shape]
    if isinstance(value, tuple):
        return [word for field in value for word in words_of(field)]
    if isinstance(value, Indirect):
        return words_of(value.table)
    if isinstance(value, float):
        return list(struct.unpack("q", struct.pack("d", value)))
    return [int(value)]


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = Struct

    def generic_resolve(self, struct_type: Struct, name: str) -> types.Type | None:
        field = struct_type.fields.get(name)
        return None if field is None else field.numba_type


@lower_getattr_generic(Struct)
def _emit_field(
    context: BaseContext, builder: ir.IRBuilder, struct_type: Struct, pointer: ir.Value, name: str
) -> ir.Value:
    def load_word(position: int, machine_type: ir.Type = _WORD) -> ir.Value:
        address = builder.gep(pointer, [_WORD(position)])
        word = builder.load(builder.bitcast(address, machine_type.as_pointer()))
        word.set_metadata("invariant.load", builder.module.add_metadata([]))  # so no store makes it load again
        return word

    field = struct_type.fields[name]
    if isinstance(field.numba_type, Struct):
        return builder.gep(pointer, [_WORD(field.first_word)])
    if field.numba_type == types.boolean:
        return cgutils.is_not_null(builder, load_word(field.first_word))
    if not isinstance(field.numba_type, types.Array):
        return load_word(field.first_word, context.get_value_type(field.numba_type))

    shape_holder = struct_type.same_shape[0] if name in struct_type.same_shape else name
    first_length_word = struct_type.fields[shape_holder].first_word + 1
    shape = [
        load_word(first_length_word + axis) if length == ANY_LENGTH else _WORD(length)
        for axis, length in enumerate(field.lengths)
    ]
    data = load_word(field.first_word, context.get_data_type(field.numba_type.dtype).as_pointer())
    return backend.array_value(context, builder, field.numba_type, data, shape)


@unbox(Struct)
def _from_address(struct_type: Struct, address: ir.Value, unboxing: Any) -> NativeValue:
    """Python passes a struct to a kernel as its address."""
    pointer = unboxing.pyapi.long_as_voidptr(address)
    return NativeValue(unboxing.builder.bitcast(pointer, _WORD.as_pointer()))
