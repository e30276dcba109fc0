"""Compiled kernels on disk, each keyed on the code and the constants that it reaches, whatever file they are in."""

import functools
import hashlib
import logging
import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
import platformdirs
from llvmlite import binding as llvm
from numba import config
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache, NullCache, _CacheLocator
from numba.core.compiler import CompileResult
from numba.core.typing import Signature

from simkit.compiling.pipeline import backend
from simkit.compiling.registry import IMPLEMENTATIONS, INLINED, OUTLINED

KEPT_DAYS = 30
KEPT_KERNELS = 4000  # room for several processor types or checkouts that share one cache
SECONDS_PER_DAY = 86_400
SECONDS_BETWEEN_NOTICES = 3.0  # that tell the user of a long compile

# The kernels in the release wheel, the processor that they are for, and the features that this implies.
SHIPPED = Path(__file__).parents[1] / "precompiled"
SHIPPED_CPU = "x86-64-v3"
_SHIPPED_FEATURES = ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")

_ENTRY_NAME = re.compile(r"(\w+-)?[0-9a-f]{16}")
_ENTRY_SUFFIXES = (".nbi", ".nbc", ".so")
_log = logging.getLogger("simkit")

Processor = tuple[str, str, str]  # LLVM's target triple, and the name and the features of the CPU


def digest(*parts: object) -> str:
    """Return 16 hexadecimal digits that stand for the `repr` of some values."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _behaviour_of(code: CodeType, docstring: str | None) -> tuple[list[object], list[str]]:
    """Return what some code does, without its comments and line numbers; and the names that it uses."""
    behaviour: list[object] = [code.co_code, code.co_names]
    names = list(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner_behaviour, inner_names = _behaviour_of(constant, None)
            behaviour += inner_behaviour
            names += inner_names
        elif constant != docstring:
            behaviour.append(constant)
    return behaviour, names


def _values_reached(function: FunctionType, names: list[str]) -> list[object]:
    """Return the globals that a function names, those members of modules that it names, and its closure."""
    global_values = [function.__globals__.get(name) for name in names]
    reached = list(global_values)
    for value in global_values:
        if isinstance(value, ModuleType):
            members = vars(value)
            reached += [members[name] for name in names if name in members]
    return reached + [cell.cell_contents for cell in function.__closure__ or ()]


def fingerprint(*roots: object) -> str:
    """Return a digest of some functions or classes of state, with all the compiled code and constants they reach."""
    parts: list[object] = []
    pending = list(roots)
    seen: set[object] = set()
    while pending:
        value = pending.pop()
        if isinstance(value, np.ndarray):
            parts.append(value.tolist())
        elif isinstance(value, int | float | str | tuple):
            parts.append(value)
        elif isinstance(value, type) and value not in seen:
            seen.add(value)
            parts.append(getattr(value, "_fields", ()))
            pending += IMPLEMENTATIONS.get(value, {}).values()
        elif isinstance(value, FunctionType) and value not in seen and (value in INLINED or value in roots):
            seen.add(value)
            function = getattr(value, "__wrapped__", value)
            behaviour, names = _behaviour_of(function.__code__, function.__doc__)
            pending += _values_reached(function, names)
            parts += [behaviour, getattr(value, "slot", None), value in OUTLINED]
    return digest(parts)


@functools.cache
def cache_folder() -> Path:
    """Return the folder that holds what simkit has compiled for this user."""
    return Path(os.environ.get("SIMKIT_CACHE") or platformdirs.user_cache_dir("simkit"))


@functools.cache
def _compiler_digest() -> str:
    """Return a digest of what every kernel depends on: this package, Numba, and the pipeline between them."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return digest(sources, numba.__version__, backend.NAME)


@functools.cache
def _runs_shipped_code() -> bool:
    if not SHIPPED.is_dir() or config.CPU_NAME:
        return False
    features = llvm.get_host_cpu_features()
    return all(features.get(name) for name in _SHIPPED_FEATURES)


def _holds_only_kernels(entry: Path) -> bool:
    return all(file.suffix in _ENTRY_SUFFIXES for file in entry.rglob("*.*") if file.is_file())


@functools.cache
def prune(folder: Path) -> None:
    """Remove the kernels that have gone unused for long, and the least recently used of too many."""
    with suppress(OSError):
        entries = [path for path in folder.iterdir() if _ENTRY_NAME.fullmatch(path.name) and path.is_dir()]
        entries.sort(key=lambda entry: entry.stat().st_mtime, reverse=True)
        for rank, entry in enumerate(entries):
            idle_days = (time.time() - entry.stat().st_mtime) / SECONDS_PER_DAY
            is_stale = rank >= KEPT_KERNELS or idle_days > KEPT_DAYS
            if is_stale and _holds_only_kernels(entry):
                shutil.rmtree(entry, ignore_errors=True)


class Locator(_CacheLocator):
    """Numba's hook for a cache's place and stamp. A folder holds one signature, so processes need no lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get_cache_path(self) -> str:
        return str(self.folder)

    def get_source_stamp(self) -> str:
        return self.folder.name

    def get_disambiguator(self) -> str:
        return "kernel"

    @classmethod
    def from_function(cls, function: Any, file: str) -> "Locator":
        return cls(function.cache_folder)


class KernelCache(NullCache):
    """A Numba cache for each signature of a kernel. An entry that cannot be read or written only costs a compile."""

    compiled = 0  # how many kernels this process did not find
    last_notice = -np.inf
    on_miss: Callable[[str], None] | None = None  # it is given the entry's name, and may fill it

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function: Any = function

    def _entry(self, root: Path, signature: Signature, processor: Processor) -> FunctionCache:
        """Return Numba's cache for one signature on one processor type, in a folder that holds nothing else."""
        key = digest(
            _compiler_digest(),
            fingerprint(self.function),
            self.function.__qualname__,
            signature,
            processor,
            config.BOUNDSCHECK,
        )
        self.function.cache_folder = root / f"{self.function.__name__.strip('_')}-{key}"
        usual_locators = config.CACHE_LOCATOR_CLASSES
        vars(config)["CACHE_LOCATOR_CLASSES"] = f"{__name__}.Locator"
        try:
            return FunctionCache(self.function)
        finally:
            vars(config)["CACHE_LOCATOR_CLASSES"] = usual_locators

    def _load_shipped(self, signature: Signature, context: BaseContext) -> CompileResult | None:
        """Load from the wheel, whose kernels are filed under a processor type that this one includes."""
        with suppress(Exception):
            if not _runs_shipped_code():
                return None
            target_triple = context.codegen().magic_tuple()[0]
            processor = (target_triple, SHIPPED_CPU, "")
            entry = self._entry(SHIPPED, signature, processor)
            argument_types, _, code_hashes = entry._index_key(signature, context.codegen())
            entry._index_key = lambda *_: (argument_types, processor, code_hashes)
            return backend.load_cached(entry, signature, context)
        return None

    def _load_cached(self, signature: Signature, context: BaseContext) -> CompileResult | None:
        with suppress(Exception):
            entry = self._entry(cache_folder(), signature, context.codegen().magic_tuple())
            loaded = backend.load_cached(entry, signature, context)
            if loaded:
                with suppress(OSError):
                    os.utime(entry.cache_path)  # `prune` goes by the time of last use
            return loaded
        return None

    @classmethod
    def _count_miss(cls) -> None:
        if time.monotonic() - cls.last_notice > SECONDS_BETWEEN_NOTICES:
            cls.last_notice = time.monotonic()
            if cls.compiled:
                _log.info(f"Compiling: {cls.compiled} kernels so far.")
            else:
                _log.info("Compiling. Later runs start at once.")
        cls.compiled += 1

    def load_overload(self, signature: Signature, context: BaseContext) -> CompileResult | None:
        loaded = self._load_shipped(signature, context) or self._load_cached(signature, context)
        if loaded:
            return loaded
        self._count_miss()
        if not KernelCache.on_miss:
            return None
        KernelCache.on_miss(self.function.cache_folder.name)
        return self._load_cached(signature, context)

    def save_overload(self, signature: Signature, compiled: CompileResult) -> None:
        prune(cache_folder())
        with suppress(OSError):
            entry = self._entry(cache_folder(), signature, compiled.library.codegen.magic_tuple())
            entry._cache_file._load_index = dict  # whatever is there is the same, or damaged
            entry.save_overload(signature, compiled)
