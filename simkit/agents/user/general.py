"""Whatever has no form in plain loops, such as `np.linalg.solve`, as Numba's own `jitclass` compiles it.

Each call makes an object of the block's arrays, runs the user's method on it, and writes the attributes back.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import CellType, CodeType, FunctionType
from typing import Any, TypeAlias, cast

import numba
import numpy as np
from llvmlite import ir as llvm
from numba import types
from numba.core import ir
from numba.core.base import BaseContext
from numba.core.dispatcher import Dispatcher
from numba.core.errors import NumbaError
from numba.core.typing import Signature
from numba.experimental import jitclass
from numba.extending import overload

from simkit.agents.user.entries import Entry, defined
from simkit.agents.user.loops.translation import field_of
from simkit.agents.user.source import is_users_function
from simkit.compiling.cache import digest, fingerprint
from simkit.compiling.pipeline import ArgumentTypes, define

VERSION = digest(Path(__file__).read_bytes())  # the kernel cache cannot see the code that this module generates
Method: TypeAlias = "FunctionType | property | staticmethod[..., object]"  # as a class's own dictionary holds it
_OPTIONS = {"_nrt": True, "error_model": "numpy", "boundscheck": True, "forceinline": False}


class BecomesReal(Exception):
    """An attribute that starts as an integer is given a real number. Its name is the argument."""


class NotCompiled(Exception):
    """Numba's message on the user's code. As an error of its own, Numba would wrap it in one about simkit's."""


@overload(np.clip)
def _clip_number(a, a_min, a_max):  # type: ignore[no-untyped-def]
    """Numba's own takes only arrays."""
    if isinstance(a, types.Number):
        return lambda a, a_min, a_max: np.minimum(np.maximum(a, a_min), a_max)
    return None


def names_in(code: CodeType) -> Iterator[str]:
    """The globals and the attributes that some code mentions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def methods_reached(user_class: type, entries: Sequence[Entry]) -> dict[str, Method]:
    """The methods and properties that the entries may call."""
    found: dict[str, Method] = {}
    pending = [name for entry in entries for name in names_in(entry.function().__code__)]
    while pending:
        name = pending.pop()
        if name in found or name.endswith("__"):
            continue
        versions = [vars(base)[name] for base in user_class.__mro__ if name in vars(base)]
        for depth, member in enumerate(versions):
            if not isinstance(member, FunctionType | property | staticmethod):
                break
            found[f"{name}_of_base{depth}" if depth else name] = member
            mentioned = list(names_in(function_of(member).__code__))
            pending += mentioned
            if "super" not in mentioned:
                break
    return found


def function_of(member: Method) -> FunctionType:
    return cast(FunctionType, member.fget if isinstance(member, property) else getattr(member, "__func__", member))


def code_digest(methods: Mapping[str, Method]) -> str:
    """Changes with the methods, the user's functions that they call, and the constants that any of them reads."""
    functions = [function_of(member) for member in methods.values()]
    for function in functions:  # the list grows
        reached = [function.__globals__.get(name) for name in names_in(function.__code__)]
        reached += [cell.cell_contents for cell in function.__closure__ or ()]
        modules = [vars(module) for module in reached if inspect.ismodule(module)]
        reached += [module.get(name) for module in modules for name in names_in(function.__code__)]
        for value in reached:
            helper = getattr(value, "py_func", value)
            if is_users_function(helper) and helper not in functions:
                functions.append(helper)
    return digest(list(methods), fingerprint(*functions), [function.__defaults__ for function in functions])


def _jitted(function: FunctionType, done: dict[FunctionType, Dispatcher]) -> Dispatcher:
    """A dispatcher for a copy of the function, in which the user's other functions are compiled too."""

    def jitted_if_users(value: object) -> object:
        return _jitted(value, done) if is_users_function(value) else value

    if function not in done:
        scope = dict(function.__globals__)
        cells = tuple(CellType() for _ in function.__closure__ or ())
        copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
        copy.__module__ = __name__  # the user's module may not be importable where the cache is read
        done[function] = numba.njit(**_OPTIONS)(copy)
        scope |= {name: jitted_if_users(scope[name]) for name in names_in(function.__code__) if name in scope}
        for cell, original in zip(cells, function.__closure__ or ()):
            cell.cell_contents = jitted_if_users(original.cell_contents)
    return done[function]


def _class_of(methods: Mapping[str, Method], members: Mapping[str, types.Type]) -> Any:
    """A jitclass with the user's methods, whose constructor takes the value of each attribute."""
    lines = [f"    self.{name} = given{place}" for place, name in enumerate(members)] or ["    pass"]
    parameters = ", ".join(["self", *(f"given{place}" for place in range(len(members)))])
    constructor = defined("\n".join([f"def __init__({parameters}):", *lines]), {})
    jitted_class = jitclass(list(members.items()))(type("Compiled", (), {**methods, "__init__": constructor}))
    done: dict[FunctionType, Dispatcher] = {}
    for name, member in methods.items():  # `jitclass` has no options, and would check no bounds
        dispatcher = _jitted(function_of(member), done)
        if isinstance(member, property):
            jitted_class.class_type.jit_props[name]["get"] = dispatcher
        elif isinstance(member, staticmethod):
            jitted_class.class_type.jit_static_methods[name] = dispatcher
        else:
            jitted_class.class_type.jit_methods[name] = dispatcher
    return jitted_class


def _check_integers(jitted_class: Any) -> None:
    """Numba would truncate a real number that is assigned to an integer attribute."""
    members = jitted_class.class_type.struct
    for dispatcher in jitted_class.class_type.jit_methods.values():
        for result in dispatcher.overloads.values():
            annotation = result.type_annotation
            for block in annotation.blocks.values():
                for statement in block.find_insts(ir.SetAttr):
                    given = annotation.typemap[statement.value.name]
                    is_whole = isinstance(members.get(statement.attr), types.Integer | types.Boolean)
                    if is_whole and isinstance(given, types.Float):
                        raise BecomesReal(statement.attr)


def _caller_source(entry: Entry, attributes: Mapping[str, np.ndarray], constants: Mapping[str, object]) -> str:
    given = [f"state.{field_of(name)}{'' if array.ndim else '[0]'}" for name, array in attributes.items()]
    given += [f"constant{place}" for place in range(len(constants))]
    lines = [f"self = Compiled({', '.join(given)})", f"result = body({', '.join(['self', *entry.arguments])})"]
    stores = []
    for name, array in attributes.items():
        field = f"state.{field_of(name)}"
        if not array.ndim:
            stores.append(f"{field}[0] = self.{name}")
            continue
        lines += [  # all are copied before any is stored, since one may now be another's old array
            f"new_{name} = self.{name}",
            f"if new_{name}.shape != {field}.shape:",
            f"    raise ValueError('self.{name} has changed its shape, which a compiled class cannot')",
            f"is_new_{name} = new_{name}.ctypes.data != {field}.ctypes.data or new_{name}.strides != {field}.strides",
            f"if is_new_{name}:",
            f"    new_{name} = new_{name}.copy()",
        ]
        stores += [f"if is_new_{name}:", f"    for index in np.ndindex({field}.shape):"]
        stores.append(f"        {field}[index] = new_{name}[index]")
    ending = ["return float(result)"] if entry.returns_number else []
    return "\n    ".join([entry.head("state"), *lines, *stores, *ending])


def _callable_from_kernels(dispatcher: Dispatcher, jitted_class: Any) -> Callable[..., object]:
    def call(*arguments: object) -> object:
        raise NotImplementedError("only compiled code calls this")

    def signature(arguments: ArgumentTypes) -> Signature:
        try:
            dispatcher.compile(arguments)
        except NumbaError as error:
            raise NotCompiled(str(error)) from None
        _check_integers(jitted_class)
        return dispatcher.overloads[arguments].signature

    def emit(
        context: BaseContext, builder: llvm.IRBuilder, signature: Signature, values: Sequence[llvm.Value]
    ) -> llvm.Value:
        result = dispatcher.overloads[signature.args]
        context.add_linking_libs([result.library])
        return context.call_internal(builder, result.fndesc, signature, values)

    define(call, signature, emit)
    return call


def general_kernels(
    methods: Mapping[str, Method],
    entries: Sequence[Entry],
    attributes: Mapping[str, np.ndarray],
    constants: Mapping[str, object],
    key: str,
) -> list[FunctionType]:
    """A kernel for each entry. `key` stands for all that they depend on, which the kernel cache cannot see."""
    members = {
        name: types.Array(numba.from_dtype(array.dtype), array.ndim, "C")
        if array.ndim
        else numba.from_dtype(array.dtype)
        for name, array in attributes.items()
    }
    members |= {name: numba.typeof(value) for name, value in constants.items()}
    jitted_class = _class_of(methods, members)
    scope = {f"constant{place}": value for place, value in enumerate(constants.values())}
    kernels = []
    for entry in entries:
        body = numba.njit(**_OPTIONS)(entry.function())
        caller = defined(
            _caller_source(entry, attributes, constants), {**scope, "Compiled": jitted_class, "body": body}
        )
        call = _callable_from_kernels(numba.njit(no_cpython_wrapper=True, **_OPTIONS)(caller), jitted_class)
        source = f"{entry.head('state')}\n    return call_{key}({', '.join(['state', *entry.arguments])})"
        kernels.append(defined(source, {f"call_{key}": call}))
    return kernels


def place_and_reason(error: Exception, files: set[str]) -> tuple[str, str]:
    """From Numba's message: the innermost line in one of these files, and its first sentence that is specific."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
    mentions = re.findall(r'File "([^"]+)", line (\d+)', text)
    places = [
        f"{file}, line {line}"
        for shown, line in mentions
        for file in files
        if Path(shown).resolve() == Path(file).resolve()
    ]
    lines = [
        line.strip() for line in text.splitlines() if line.strip() and not line.startswith(("Failed in", "- Resol"))
    ]
    reason = " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]
    return places[0] if places else "", reason.rstrip(".")[:300]
