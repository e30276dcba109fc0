"""How simkit uses Numba: cached entry points, inlined steps, and dispatch on the class of a state.

Compiled code never allocates. That lets Numba drop reference counting, which otherwise costs more than the maths.
"""

import copy
import functools
import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs
from filelock import FileLock
from llvmlite import binding as llvm
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, overload, register_jitable
from numpy.typing import NDArray

from simkit.packets import WIDTH

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Layout = NDArray[np.uint32]  # indices that settings fix. They are never saved, so a file cannot corrupt them
Span = Sized  # only its length matters; see `span_of`
Function = TypeVar("Function", bound=Callable[..., Any])

UNROLLED = 10  # regressors; more no longer fit the registers

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_INNER: dict[str, Any] = {**_OPTIONS, "no_cfunc_wrapper": True}
_INLINED: Any = {**_INNER, "forceinline": True}
_IMPLEMENTATIONS: dict[tuple[Callable[..., Any], type], Callable[..., Any]] = {}


@functools.cache
def _cache_folder() -> Path | None:
    """A folder keyed on every kernel's source, since Numba misses changes to a callee in another file."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    compiled = (text for text in sources if b"simkit.jit" in text or b"from numba" in text)
    digest = hashlib.sha256(b"".join(compiled)).hexdigest()[:16]
    folder = Path(os.environ.get("SIMKIT_CACHE") or platformdirs.user_cache_dir("simkit")) / digest
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


@functools.cache
def _announce_compiling() -> None:
    logging.getLogger("simkit").info("Compiling for this machine. Later runs start at once.")


class _SharedCache(FunctionCache):
    """Numba's disk cache, made safe for processes that save different signatures at the same moment."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        compiled = super().load_overload(sig, target_context)
        if compiled is None:
            _announce_compiling()
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            with FileLock(Path(self.cache_path) / "lock"):
                super().save_overload(sig, data)
        except OSError:
            logging.getLogger("simkit").info("The compiled code could not be cached in %s.", self.cache_path)


@contextmanager
def _configured(**settings: Any) -> Iterator[None]:
    previous = {name: getattr(numba.config, name) for name in settings}
    vars(numba.config).update(settings)
    try:
        yield
    finally:
        vars(numba.config).update(previous)


@contextmanager
def _for_short_loops() -> Iterator[None]:
    """LLVM readies each loop for thousands of turns, which costs more than simkit's few, and doubles the compile time.

    So it is told to unroll only loops of known length, and those fully. Its switches hold for the whole process.
    """
    with global_compiler_lock, _configured(LOOP_VECTORIZE=0):
        for switch in ("-unroll-runtime=false", "-unroll-threshold-aggressive=10000"):
            llvm.set_option("", switch)
        try:
            yield
        finally:
            for switch in ("-unroll-runtime=true", "-unroll-threshold-aggressive=300"):
                llvm.set_option("", switch)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It is cached on disk and releases the GIL."""
    dispatcher: Any = numba.njit(nogil=True, **_INNER)(function)
    dispatcher.compile = _for_short_loops()(dispatcher.compile)
    if folder := _cache_folder():
        with _configured(CACHE_DIR=str(folder)):
            dispatcher._cache = _SharedCache(function)
    return cast(Function, dispatcher)


def step(function: Function) -> Function:
    """Make a function callable from kernels, which inline it. From Python it runs as it is written."""
    return cast(Function, register_jitable(**_INLINED)(function))


def span_of(vector: Floats) -> Span:
    """Something as long as the vector. If that is short it is a tuple, whose length is part of its type."""
    return (0,) * vector.size if 0 < vector.size <= UNROLLED else vector


@intrinsic
def _private(_: Any, span: Any, like: Any) -> Any:
    def on_stack(context: Any, builder: Any, kind: Any) -> Any:
        array, pattern = context.make_array(kind)(context, builder), np.empty((len(span),) * kind.ndim)
        shape, strides = (
            [context.get_constant(numba.intp, size) for size in sizes] for sizes in (pattern.shape, pattern.strides)
        )
        data = cgutils.alloca_once(builder, context.get_data_type(numba.float64), size=pattern.size)
        context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
        return array._getvalue()

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if not isinstance(span, numba.types.BaseTuple):
            return arguments[1]
        return context.make_tuple(builder, like, [on_stack(context, builder, kind) for kind in like])

    return like(span, like), emit


# `private(span, arrays)` gives a kernel blank arrays of its own, as long as the span on every axis, which the compiler
# can keep in registers. For a span that is not a tuple, it gives the arrays themselves.
private: Any = _private


def generic(declaration: Function) -> Function:
    """Declare a step that dispatches on the class of its first argument: at compile time, inside a kernel.

    From Python it calls the compiled implementation or, for a plain object, that object's method of the same name.
    The declaration's own body serves a state that has no implementation.
    """

    @functools.wraps(declaration)
    def call(state: Any, *arguments: Any) -> Any:
        implementation = _IMPLEMENTATIONS.get((call, type(state)))
        if implementation is None:
            return getattr(state, declaration.__name__, functools.partial(declaration, state))(*arguments)
        return _kernel_once(implementation)(state, *arguments)

    @overload(call, jit_options=_INLINED, strict=False)
    def choose(state: Any, *arguments: Any) -> Any:
        return _IMPLEMENTATIONS.get((call, state.instance_class), declaration)

    return cast(Function, call)


def implements(declared: Callable[..., Any], *states: type) -> Callable[[Function], Function]:
    """Register the decorated function as a generic step's implementation for these state classes."""

    def register(function: Function) -> Function:
        for state in states:
            _IMPLEMENTATIONS[declared, state] = function
        return function

    return register


def is_implemented(declared: Callable[..., Any], state: Any) -> bool:
    return (declared, type(state)) in _IMPLEMENTATIONS


class Entries(dict[Any, Callable[..., Any]]):
    """Kernels' entry points, each looked up once: working out the type of a nested state costs more than a step.

    Types are not checked again, so they must never vary. Copies share the entries; another process finds its own.
    """

    def call(self, function: Any, *arguments: Any) -> Any:
        entry = self.get(function)
        if entry is None:
            entry = self[function] = function.compile(tuple(map(numba.typeof, arguments)))
        return entry(*arguments)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Entries":
        return self

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Entries, ()


def loop_for(function: Any, *states: Any) -> Callable[..., Any]:
    """The kernel itself if every state is compiled; the same source run by Python if one is a plain object."""
    compiled = all(isinstance(state, tuple) for state in states)
    return cast(Callable[..., Any], function if compiled else function.py_func)


def cell(value: float = 0.0) -> Floats:
    """A number that a kernel can change, although the state that holds it is a tuple."""
    return np.array([value], dtype=np.float64)


def counter(value: int = 0) -> Ints:
    """The integer form of `cell`."""
    return np.array([value], dtype=np.int64)


def _aligned(array: np.ndarray) -> np.ndarray:
    """A copy in which no packet straddles two cache lines, which would double its cost."""
    room = np.empty(array.nbytes + 8 * WIDTH, np.uint8)
    twin = np.ndarray(array.shape, array.dtype, room, -room.ctypes.data % (8 * WIDTH))
    twin[...] = array
    return twin


def cloned(state: Any) -> Any:
    """A deep copy of nested tuples of arrays, several times quicker than `copy.deepcopy` makes one."""
    if isinstance(state, np.ndarray):
        return _aligned(state) if state.ndim and state.shape[-1] % WIDTH == 0 else state.copy()
    if isinstance(state, tuple):
        return tuple.__new__(type(state), map(cloned, state))
    return state if isinstance(state, int | float) else copy.deepcopy(state)


def layout(indices: Any) -> Layout:
    return np.array(indices, dtype=np.uint32)


_kernel_once = functools.cache(kernel)
