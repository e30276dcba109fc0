"""An object of a `compiled` class as a block. Its numbers and arrays are the state, and its methods the ports."""

import dis
from collections import namedtuple
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from simkit.agents.user import general
from simkit.agents.user.entries import Entry, defined
from simkit.agents.user.loops.translation import Translation, field_of
from simkit.agents.user.loops.values import NoLoops, ShapeMismatch
from simkit.compiling.blocks import Block, Parts
from simkit.compiling.cache import digest
from simkit.compiling.fields import Scratch
from simkit.compiling.kernels import UNROLLED, implements
from simkit.core.config.errors import InputError
from simkit.interfaces import ports

_STATE_CLASSES: dict[str, type] = {}  # by a program's key


@dataclass(frozen=True)
class Program:
    """All that a block's class of state is made from. Unlike that class, it can be sent to a worker."""

    user_class: type
    entries: Sequence[Entry]
    attributes: Mapping[str, np.ndarray]  # a number is an array without axes
    constants: Mapping[str, object]
    scratch: Mapping[str, np.ndarray]
    loops: Sequence[str]  # the source of each entry's kernel, if the code has a form in plain loops
    obstacle: str  # or else, where and why it has none
    key: str

    def state_class(self) -> type:
        if self.key not in _STATE_CLASSES:
            fields = dict.fromkeys(map(field_of, self.attributes), np.ndarray)
            annotations = fields | dict.fromkeys(self.scratch, Scratch[np.ndarray])
            state_class = namedtuple("UserState", annotations)  # type: ignore[misc]
            state_class.__annotations__ = annotations
            if self.loops:
                kernels = [defined(source, {}) for source in self.loops]
            else:
                methods = general.methods_reached(self.user_class, self.entries)
                kernels = general.general_kernels(methods, self.entries, self.attributes, self.constants, self.key)
            for entry, kernel in zip(self.entries, kernels):
                implements(getattr(ports, entry.port), state_class)(kernel)
            _STATE_CLASSES[self.key] = state_class
        return _STATE_CLASSES[self.key]


class CompiledBlock(Block):
    """It is compiled at once, so that code which cannot be is refused before any run."""

    def __init__(self, program: Program, size: int) -> None:
        arrays = [np.atleast_1d(array) for array in program.attributes.values()]
        state = program.state_class()(*arrays, *program.scratch.values())
        super().__init__(state, size if size <= UNROLLED else 0)
        self.program = program
        Parts([], *(getattr(ports, entry.port) for entry in program.entries)).addresses(self.struct_type())

    def __getstate__(self) -> dict[str, object]:
        return {**super().__getstate__(), "state": tuple(self.state)}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        self.state = self.program.state_class()(*saved["state"])


def _is_constant(value: object) -> bool:
    """None, a string, a list of names or a tuple of numbers."""
    if isinstance(value, tuple | list) and all(isinstance(item, str) for item in value):
        return bool(value) or isinstance(value, tuple)
    if isinstance(value, tuple):
        return all(np.isscalar(item) for item in value)
    return value is None or isinstance(value, str)


def _is_numeric(value: object) -> bool:
    is_number_or_array = isinstance(value, int | float | complex | np.generic | np.ndarray)
    return is_number_or_array and np.asarray(value).dtype.kind in "biufc"


def _uses(methods: Mapping[str, general.Method], entries: Sequence[Entry]) -> dict[str, str]:
    """The attributes that the methods mention, each with a file and line that does."""
    places: dict[str, str] = {}
    for member in methods.values():
        code = general.function_of(member).__code__
        for instruction in dis.get_instructions(code):
            if instruction.opname.endswith(("_ATTR", "_METHOD")) and instruction.positions:
                places.setdefault(instruction.argval, f"{code.co_filename}, line {instruction.positions.lineno}")
        for name in general.names_in(code):
            places.setdefault(name, f"{code.co_filename}, line {code.co_firstlineno}")
    for entry in entries:
        for name in general.names_in(entry.function().__code__):
            places.setdefault(name, "its constructor")
    return places


def _members(
    instance: object, methods: Mapping[str, general.Method], entries: Sequence[Entry]
) -> tuple[dict[str, np.ndarray], dict[str, object]]:
    """Of the attributes that the methods use: the numbers and arrays, and the constants."""
    attributes: dict[str, np.ndarray] = {}
    constants = {}
    for name, place in sorted(_uses(methods, entries).items()):
        if name in methods or name.endswith("__") or not hasattr(instance, name):
            continue
        value = getattr(instance, name)
        if _is_constant(value):
            constants[name] = tuple(value) if isinstance(value, list) else value
            continue
        if not _is_numeric(value):
            cure = "draw in `__init__`" if isinstance(value, np.random.Generator) else "use a number or a NumPy array"
            found = f"self.{name} is a {type(value).__name__}"
            raise InputError(f"cannot be compiled: {place}: {found}; {cure}, or remove the decorator.")
        for other in attributes:
            if np.shares_memory(value, getattr(instance, other)):
                raise InputError(
                    f"cannot be compiled: {place}: self.{name} and self.{other} are one array; give each its own."
                )
        attributes[name] = np.array(value, order="C")
    return attributes, constants


def _in_loops(translation: Translation, entries: Sequence[Entry]) -> Program:
    loops = translation.kernels(entries)
    widened = translation.widened_attributes()
    scratch = {name: np.zeros(shape, kind) for name, (shape, kind) in translation.writer.scratch.items()}
    key = digest(loops, list(widened), list(scratch))
    return Program(type(translation.instance), entries, widened, {}, scratch, loops, "", key)


def compile_object(instance: object, entries: Sequence[Entry], size: int = 0) -> CompiledBlock:
    """The block of a newly constructed object. `size` is the length that most of its axes have, if there is one."""
    methods = general.methods_reached(type(instance), entries)
    attributes, constants = _members(instance, methods, entries)
    translation = Translation(instance, attributes)
    try:
        return CompiledBlock(_in_loops(translation, entries), size)
    except NoLoops as error:
        place = "" if error.place.startswith("<simkit>") else error.place
        obstacle = f"{place}: {error}" if place else str(error)
        if isinstance(error, ShapeMismatch):
            raise InputError(f"cannot be compiled: {obstacle}.") from None
    except NumbaError:
        place = ""
        obstacle = "its variables have no fixed types"

    attributes = translation.widened_attributes()  # as far as it got, which may spare Numba a second attempt
    functions = [general.function_of(member) for member in methods.values()]
    while True:
        types = [(name, array.dtype.str, array.ndim) for name, array in attributes.items()]
        key = digest(general.code_digest(methods), entries, types, constants, general.VERSION)
        try:
            return CompiledBlock(Program(type(instance), entries, attributes, constants, {}, [], obstacle, key), size)
        except general.BecomesReal as error:
            attributes = {**attributes, error.args[0]: attributes[error.args[0]].astype(float)}
        except (general.NotCompiled, NumbaError, UnsupportedBytecodeError) as error:
            found, reason = general.place_and_reason(error, {function.__code__.co_filename for function in functions})
            code = functions[0].__code__
            place = found or place or f"{code.co_filename}, line {code.co_firstlineno}"
            raise InputError(
                f"cannot be compiled: {place}: {reason}. Use NumPy arrays and numbers there, or remove the decorator."
            ) from None
