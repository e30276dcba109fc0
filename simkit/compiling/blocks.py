"""Blocks: state behind one pointer, with steps that compile once, whatever the block is combined with."""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from simkit.compiling.fields import COMPILED, Ints, is_state
from simkit.compiling.kernels import PORTS, implementation, kernel
from simkit.compiling.pipeline import backend, define
from simkit.compiling.properties import cached_property
from simkit.compiling.simd import ALIGNMENT, PADDING
from simkit.compiling.structs import CLASSES, Indirect, Struct, address_of, type_of, words_of

State = Any  # an instance of any NamedTuple class that declares its fields as `fields` describes
Port = Any  # a function that `kernels.port` has declared, with its `slot`, `example` and `returns`

_kernel_once = functools.cache(kernel)


class _Binding(NamedTuple):
    """A block as compiled code sees it."""

    struct_type: Struct
    words: Ints
    address: int  # of the words
    entry_points: dict[Callable[..., Any], Callable[..., Any]]  # of the kernels that have been called on it


class Block:
    """Some state that compiled code can work on.

    Parameters
    ----------
    state
        A NamedTuple whose class implements the block's ports. Its arrays are copied.
    unrolled
        A block is compiled for arrays of any size, except that axes of this length keep it as a constant.
    """

    def __init__(self, state: State, unrolled: int = 0) -> None:
        shared_parts = {id(part): part for part in parts_of(state)}
        self.state = _cloned(state, shared_parts)
        self.unrolled = unrolled

    def struct_type(self) -> Struct:
        """Return the type that the state has in compiled code."""
        return type_of(self.state, self.unrolled)

    @cached_property
    def _binding(self) -> _Binding:
        words = np.array(words_of(self.state), np.int64)
        return _Binding(struct_type=self.struct_type(), words=words, address=address_of(words), entry_points={})

    def replace(self, **fields: object) -> None:
        """Point fields at other values of the same type."""
        previous = self.state
        self.state = previous._replace(**fields)
        if "_binding" in vars(self):
            _rewrite_words(self._binding.struct_type, self._binding.words.data, 0, previous, self.state)

    def call(self, function: Any, *arguments: object) -> Any:
        """Run a kernel on the block. The types of the other arguments must not vary from call to call."""
        if not COMPILED:
            return function(self.state, *arguments)
        struct_type, _, address, entry_points = self._binding
        entry_point = entry_points.get(function)
        if entry_point is None:
            entry_point = function.compile((struct_type, *map(type_of, arguments)))
            entry_points[function] = entry_point
        return entry_point(address, *arguments)

    def step(self, port: Port, *arguments: object) -> Any:
        """Call one of the block's ports from Python."""
        function = implementation(port, type(self.state))
        return self.call(_kernel_once(function), *arguments)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_binding"}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = copy.copy(self)
        memo[id(self)] = twin
        twin.state = _cloned(self.state, memo)
        return twin


def _cloned(value: object, memo: dict[int, Any]) -> Any:
    """Return a deep copy of a state or a field, in which no two fields share an array."""
    if isinstance(value, np.ndarray):
        return _aligned_copy(value)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_cloned(field, memo) for field in value])
    if isinstance(value, int | float):
        return value
    return copy.deepcopy(value, memo)


def _aligned_copy(array: np.ndarray) -> np.ndarray:
    """Copy an array, onto a cache line if it may be read as SIMD vectors. One that straddles two costs double."""
    if not array.size or array.shape[-1] % PADDING:
        return array.copy()
    room = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    twin = np.ndarray(array.shape, array.dtype, buffer=room, offset=-address_of(room) % ALIGNMENT)
    twin[...] = array
    return twin


def _rewrite_words(struct_type: Struct, words: memoryview, first_word: int, previous: State, current: State) -> None:
    """Write the words of those fields that have changed."""
    for field, before, after in zip(struct_type.fields.values(), previous, current):
        if after is before:
            continue
        start = first_word + field.first_word
        if isinstance(after, tuple):
            _rewrite_words(field.numba_type, words, start, before, after)
        else:
            for position, word in enumerate(words_of(after), start):
                words[position] = word


@functools.cache
def _port_address(port: Port, struct_type: Struct) -> int:
    """Compile a port for one type of block, and return the address of its machine code."""
    dispatcher = _kernel_once(implementation(port, CLASSES[struct_type.name]))
    signature = port.returns(struct_type, *map(type_of, port.example))
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature.args]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


class Parts(Indirect, Sequence[Any]):
    """Blocks that another block calls through pointers. In compiled code it is a table, with a row for each.

    Parameters
    ----------
    blocks
        The inner blocks, which may be of different classes.
    *ports
        The ports that will be called on them. Only these are compiled.
    """

    axes = 2

    def __init__(self, blocks: Iterable[Block] = (), *ports: Port) -> None:
        self.blocks = list(blocks)
        self.slots = [port.slot for port in ports]

    def addresses(self, struct_type: Struct) -> list[int]:
        """Return the address of each port for a block of this type. That compiles them, but not its inner blocks."""
        return [_port_address(PORTS[slot - 1], struct_type) for slot in self.slots]

    @cached_property
    def table(self) -> np.ndarray:
        """For each block, its address and then those of its ports."""
        table = np.zeros((len(self.blocks), 1 + len(PORTS)), np.int64)
        for row, block in zip(table, self.blocks):
            row[0] = block._binding.address
            row[self.slots] = self.addresses(block._binding.struct_type)
        return table

    def __len__(self) -> int:
        return len(self.blocks)

    def __getitem__(self, index: Any) -> Any:
        return self.blocks[index]

    def __getstate__(self) -> dict[str, Any]:
        return {"blocks": self.blocks, "slots": self.slots}


class Callback(Indirect):
    """A field by which compiled code calls a Python object, with `call_python`.

    Parameters
    ----------
    owner
        The object.
    *methods
        The names of its methods. They take no arguments, and exchange numbers through the block's arrays.
    """

    axes = 1

    def __init__(self, owner: object, *methods: str) -> None:
        self.owner = owner
        self.methods = methods

    @cached_property
    def bound_methods(self) -> list[Callable[[], object]]:
        """They are kept here, so that the addresses in the table stay valid."""
        return [getattr(self.owner, name) for name in self.methods]

    @cached_property
    def table(self) -> np.ndarray:
        """The address of each bound method."""
        return np.array([id(method) for method in self.bound_methods], np.int64)

    def __getstate__(self) -> dict[str, Any]:
        return {"owner": self.owner, "methods": self.methods}


def call_python(callback: Callback, method: int) -> None:
    """Call the method with this number. An error in it stops the kernel, and is raised where that was called."""
    callback.bound_methods[method]()


def _emit_call_python(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    table, _ = backend.array_parts(context, builder, signature.args[0], values[0])
    python = context.get_python_api(builder)
    method = builder.inttoptr(builder.load(builder.gep(table, [values[1]])), python.pyobj)
    lock_state = python.gil_ensure()
    result = python.call_function_objargs(method, ())
    python.decref(result)
    python.gil_release(lock_state)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
        context.call_conv.return_exc(builder)  # the interpreter still holds the error
    return context.get_dummy_value()


define(call_python, lambda arguments: types.none(arguments[0], types.int64), _emit_call_python)


def parts_of(state: State) -> Iterator[Any]:
    """Yield the fields that lead to other blocks or to Python."""
    for field in state:
        if isinstance(field, Indirect):
            yield field
        elif isinstance(field, tuple):
            yield from parts_of(field)


def _inner_blocks(field: object) -> list[Block]:
    return getattr(field, "blocks", [])


def nested(block: Block) -> Iterator[Block]:
    """Yield a block and all that are within it."""
    yield block
    for parts in parts_of(block.state):
        for inner in _inner_blocks(parts):
            yield from nested(inner)


def state_arrays(
    state: State, path: str = "", each: Callable[[Any, str], None] | None = None
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield every array that is declared as state, with its dotted name.

    Parameters
    ----------
    state
        A block's state. Its inner blocks are searched too.
    path
        What every name begins with.
    each
        Called with every inner block and its path, before that block is entered.
    """
    for name in state._fields:
        if not is_state(type(state), name):
            continue
        field = getattr(state, name)
        if isinstance(field, np.ndarray):
            yield path + name, field
        elif isinstance(field, tuple):
            yield from state_arrays(field, f"{path}{name}.", each)
        for position, inner in enumerate(_inner_blocks(field)):
            inner_path = f"{path}{name}.{position}."
            if each:
                each(inner, inner_path)
            yield from state_arrays(inner.state, inner_path, each)


def all_arrays(state: State) -> Iterator[np.ndarray]:
    """Yield every array: state, scratch and settings alike."""
    for field in state:
        if isinstance(field, np.ndarray):
            yield field
        elif isinstance(field, tuple):
            yield from all_arrays(field)
        else:
            for inner in _inner_blocks(field):
                yield from all_arrays(inner.state)


def copy_state(source: State, target: State) -> None:
    """Copy every array of state that has the same name and shape in both."""
    source_arrays = dict(state_arrays(source))
    for name, array in state_arrays(target):
        if name in source_arrays and source_arrays[name].shape == array.shape:
            array[...] = source_arrays[name]
