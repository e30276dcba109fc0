"""Blocks: state behind one pointer, with steps that compile once, whatever the block is combined with."""

import copy
import ctypes
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from llvmlite import ir
from numba import types

from simkit.compiling.fields import COMPILED, is_state
from simkit.compiling.kernels import PORTS, implementation, inlined, kernel
from simkit.compiling.pipeline import define
from simkit.compiling.simd import ALIGNMENT, PADDING
from simkit.compiling.structs import CLASSES, Indirect, address_of, outline, type_of, words_of

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
_raised = threading.local()
_kernel_once = functools.cache(kernel)


@functools.cache
def _port_address(port: Any, kind: Any) -> int:
    function = _kernel_once(implementation(port, CLASSES[kind.name]))
    function.compile(signature := port.returns(kind, *(type_of(outline(own)) for own in port.example)))
    compiled = function.overloads[signature.args]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def _cloned(state: Any, memo: dict[int, Any]) -> Any:
    if isinstance(state, tuple):
        return tuple.__new__(type(state), (_cloned(part, memo) for part in state))
    if not isinstance(state, np.ndarray):
        return state if isinstance(state, int | float) else copy.deepcopy(state, memo)
    if not state.size or state.shape[-1] % PADDING:
        return state.copy()
    room = np.empty(state.nbytes + ALIGNMENT, np.uint8)  # a vector that straddles two cache lines costs double
    twin = np.ndarray(state.shape, state.dtype, room, -address_of(room) % ALIGNMENT)
    twin[...] = state
    return twin


def _rewrite(kind: Any, words: Any, first: int, old: Any, new: Any) -> None:
    for (place, own, _), before, after in zip(kind.fields.values(), old, new):
        if after is before:
            continue
        if isinstance(after, tuple):
            _rewrite(own, words, first + place, before, after)
        else:
            for at, word in enumerate(words_of(after), first + place):
                words[at] = word


class Block:
    """`state` is a NamedTuple whose class implements the block's ports.

    A block is compiled for arrays of any size, but for axes whose length is `unrolled`.
    """

    def __init__(self, state: Any, unrolled: int = 0) -> None:
        self.state, self.unrolled = _cloned(state, {id(part): part for part in parts_of(state)}), unrolled

    def struct_type(self) -> Any:
        return type_of(outline(self.state, self.unrolled))

    @functools.cached_property
    def _bound(self) -> tuple[Any, np.ndarray, int, dict[Any, Any]]:
        """The struct's type, its words and their address, and the entry points of kernels that take it."""
        words = np.array(words_of(self.state), np.int64)
        return self.struct_type(), words, address_of(words), {}

    def replace(self, **fields: Any) -> None:
        """Point fields at other values of the same type."""
        before, self.state = self.state, self.state._replace(**fields)
        if "_bound" in vars(self):
            _rewrite(self._bound[0], self._bound[1].data, 0, before, self.state)

    def call(self, function: Any, *arguments: Any) -> Any:
        """Run a kernel on the block. The types of the other arguments must not vary from call to call."""
        try:
            if not COMPILED:
                return function(self.state, *arguments)
            kind, _, address, entries = self._bound
            if (entry := entries.get(function)) is None:
                entry = entries[function] = function.compile((kind, *(type_of(outline(own)) for own in arguments)))
            return entry(address, *arguments)
        except InterruptedError:
            raise vars(_raised).pop("error") from None

    def step(self, port: Any, *arguments: Any) -> Any:
        """Call one of its ports from Python."""
        return self.call(_kernel_once(implementation(port, type(self.state))), *arguments)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_bound"}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        twin.state = _cloned(self.state, memo)
        return twin


class Parts(Indirect, Sequence[Any]):
    """Blocks that another calls through pointers, at these ports. In compiled code it is a table, a row for each."""

    axes = 2

    def __init__(self, blocks: Iterable[Block] = (), *ports: Any) -> None:
        self.blocks, self.slots = list(blocks), [port.slot for port in ports]

    def addresses(self, kind: Any) -> list[int]:
        """Of the ports of a block of this type. That compiles them, but not the blocks within it."""
        return [_port_address(PORTS[slot - 1], kind) for slot in self.slots]

    @functools.cached_property
    def table(self) -> np.ndarray:
        table = np.zeros((len(self.blocks), 1 + len(PORTS)), np.int64)
        for row, block in zip(table, self.blocks):
            kind, _, row[0], _ = block._bound
            row[self.slots] = self.addresses(kind)
        return table

    def __len__(self) -> int:
        return len(self.blocks)

    def __getitem__(self, place: Any) -> Any:
        return self.blocks[place]

    def __getstate__(self) -> dict[str, Any]:
        return {"blocks": self.blocks, "slots": self.slots}


class Callback(Indirect):
    """A field by which compiled code calls a Python object: `call_python(field, i)` calls the method `methods[i]`."""

    axes = 1

    def __init__(self, owner: Any, *methods: str) -> None:
        self.owner, self.methods = owner, methods

    @functools.cached_property
    def _function(self) -> Any:
        methods = [getattr(self.owner, name) for name in self.methods]

        def call(place: int) -> int:
            try:
                methods[place]()
            except BaseException as error:
                _raised.error = error
                return 1
            return 0

        return _CALLBACK(call)

    @functools.cached_property
    def table(self) -> np.ndarray:
        return np.array([ctypes.cast(self._function, ctypes.c_void_p).value])

    def __getstate__(self) -> dict[str, Any]:
        return {"owner": self.owner, "methods": self.methods}


def _call_back(callback: Callback, method: int) -> int:
    return int(callback._function(method))


def _emit_call_back(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = builder.load(context.make_array(signature.args[0])(context, builder, values[0]).data)
    return builder.call(
        builder.inttoptr(address, ir.FunctionType(address.type, [address.type]).as_pointer()), values[1:]
    )


define(_call_back, lambda arguments: types.int64(arguments[0], types.int64), _emit_call_back)


@inlined
def call_python(callback: Callback, method: int) -> None:
    if _call_back(callback, method):
        raise InterruptedError  # `Block.call` raises the method's own error in its place


def parts_of(state: Any) -> Iterator[Any]:
    """The fields that lead to other blocks or to Python."""
    for field in state:
        if isinstance(field, Indirect):
            yield field
        elif isinstance(field, tuple):
            yield from parts_of(field)


def nested(block: Block) -> Iterator[Block]:
    """A block and all that are within it."""
    yield block
    for parts in parts_of(block.state):
        for part in getattr(parts, "blocks", ()):
            yield from nested(part)


def state_arrays(
    state: Any, path: str = "", each: Callable[[Any, str], None] | None = None
) -> Iterator[tuple[str, np.ndarray]]:
    """Every array that is declared as state, by name. `each` is given every inner block before it is entered."""
    for name in state._fields:
        if not is_state(type(state), name):
            continue
        if isinstance(field := getattr(state, name), np.ndarray):
            yield path + name, field
        elif isinstance(field, tuple):
            yield from state_arrays(field, f"{path}{name}.", each)
        for place, block in enumerate(getattr(field, "blocks", ())):
            if each:
                each(block, f"{path}{name}.{place}.")
            yield from state_arrays(block.state, f"{path}{name}.{place}.", each)


def all_arrays(state: Any) -> Iterator[np.ndarray]:
    """State, scratch and settings alike."""
    for field in state:
        if isinstance(field, np.ndarray):
            yield field
        elif isinstance(field, tuple):
            yield from all_arrays(field)
        for block in getattr(field, "blocks", ()):
            yield from all_arrays(block.state)


def copy_state(source: Any, target: Any) -> None:
    """Every array that has the same name and shape in both."""
    known = dict(state_arrays(source))
    for name, array in state_arrays(target):
        array[...] = known[name] if name in known and known[name].shape == array.shape else array
