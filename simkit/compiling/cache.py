"""Compiled kernels on disk, each keyed on the code and the constants that it reaches, whatever file they are in."""

import functools
import hashlib
import logging
import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import platformdirs
from llvmlite import binding as llvm
from numba import config
from numba.core.caching import FunctionCache, NullCache, _CacheLocator

KEPT_DAYS = 30
KEPT_KERNELS = 4000  # room for several processor types or checkouts that share one cache
SHIPPED, SHIPPED_CPU = Path(__file__).parents[1] / "precompiled", "x86-64-v3"  # of the release wheel
_SHIPPED_NEEDS = ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
IMPLEMENTATIONS: dict[type, dict[Callable[..., Any], Callable[..., Any]]] = defaultdict(dict)  # by class and generic
INLINED: set[Callable[..., Any]] = set()
OUTLINED: set[Callable[..., Any]] = set()
_log = logging.getLogger("simkit")

Processor = tuple[str, str, str]  # LLVM's target triple, and the name and the features of the CPU


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _code(code: CodeType, doc: str | None) -> tuple[list[Any], list[str]]:
    """What a function does, without its comments and line numbers, and the names that it uses."""
    parts, names = [code.co_code, code.co_names], list(code.co_names)
    for constant in code.co_consts:
        inner = _code(constant, None) if isinstance(constant, CodeType) else ([constant] * (constant != doc), [])
        parts, names = parts + inner[0], names + inner[1]
    return parts, names


def fingerprint(*roots: Any) -> str:
    """Of functions and of classes of state, with all that they reach."""
    parts, pending, seen = [], list(roots), set()
    while pending:
        if isinstance(value := pending.pop(), int | float | str | tuple | np.ndarray):
            parts.append(value.tolist() if isinstance(value, np.ndarray) else value)
        elif isinstance(value, FunctionType | type) and value not in seen:
            seen.add(value)
            if isinstance(value, type):
                parts.append(getattr(value, "_fields", ()))
                pending += IMPLEMENTATIONS.get(value, {}).values()
            elif value in INLINED or value in roots:
                function = getattr(value, "__wrapped__", value)
                code, names = _code(function.__code__, function.__doc__)
                found = [function.__globals__.get(name) for name in names]
                modules = [vars(own) for own in found if isinstance(own, ModuleType)]
                pending += found + [module[name] for module in modules for name in names if name in module]
                pending += [cell.cell_contents for cell in function.__closure__ or ()]
                parts += [code, getattr(value, "slot", None), value in OUTLINED]
    return digest(parts)


@functools.cache
def _home() -> tuple[Path, str]:
    """The cache's folder, and a digest of the machinery that every kernel depends on."""
    folder = Path(os.environ.get("SIMKIT_CACHE") or platformdirs.user_cache_dir("simkit"))
    return folder, digest([path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))])


@functools.cache
def _runs_shipped_code() -> bool:
    if not SHIPPED.is_dir() or config.CPU_NAME:
        return False
    features = llvm.get_host_cpu_features()
    return all(features.get(name) for name in _SHIPPED_NEEDS)


@functools.cache
def prune(folder: Path) -> None:
    """Remove the kernels that have gone unused for long, and the least used of too many."""
    with suppress(OSError):
        ours = [path for path in folder.iterdir() if re.fullmatch(r"(\w+-)?[0-9a-f]{16}", path.name) and path.is_dir()]
        for place, path in enumerate(sorted(ours, key=lambda path: -path.stat().st_mtime)):
            stale = place >= KEPT_KERNELS or time.time() - path.stat().st_mtime > KEPT_DAYS * 86_400
            if stale and all(file.suffix in (".nbi", ".nbc", ".so") for file in path.rglob("*.*") if file.is_file()):
                shutil.rmtree(path, ignore_errors=True)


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
    """A Numba cache for each signature of a kernel."""

    compiled, announced = 0, -np.inf
    on_miss: Callable[[str], None] | None = None  # it is given the entry's name, and may fill it

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function: Any = function

    def _for(self, signature: Any, processor: Processor, shipped: bool = False) -> FunctionCache:
        """Return Numba's cache for one signature on one processor type, in a folder that holds nothing else."""
        home, machinery = _home()
        key = digest(
            machinery,
            fingerprint(self.function),
            self.function.__qualname__,
            signature,
            processor,
            config.BOUNDSCHECK,
        )
        root = SHIPPED if shipped else home
        self.function.cache_folder = root / f"{self.function.__name__.strip('_')}-{key}"
        previous = config.CACHE_LOCATOR_CLASSES
        vars(config)["CACHE_LOCATOR_CLASSES"] = f"{__name__}.Locator"
        try:
            return FunctionCache(self.function)
        finally:
            vars(config)["CACHE_LOCATOR_CLASSES"] = previous

    def _shipped(self, signature: Any, target: Any) -> Any:
        """Numba's key names the processor, and its index the versions of Numba and Python."""
        system = target.codegen().magic_tuple()[0]
        processor = (system, SHIPPED_CPU, "")
        cache = self._for(signature, processor, shipped=True)
        kinds, _, code = cache._index_key(signature, target.codegen())
        cache._index_key = lambda *_: (kinds, processor, code)
        return cache.load_overload(signature, target)

    def _cached(self, signature: Any, target: Any) -> Any:
        with suppress(Exception):  # a damaged entry is compiled again
            cache = self._for(signature, target.codegen().magic_tuple())
            if loaded := cache.load_overload(signature, target):
                with suppress(OSError):
                    os.utime(cache.cache_path)
                return loaded
        return None

    def load_overload(self, signature: Any, target: Any) -> Any:
        with suppress(Exception):
            if _runs_shipped_code() and (loaded := self._shipped(signature, target)):
                return loaded
        if loaded := self._cached(signature, target):
            return loaded
        if time.monotonic() - KernelCache.announced > 3:
            KernelCache.announced, done = time.monotonic(), KernelCache.compiled
            _log.info(f"Compiling: {done} kernels so far." if done else "Compiling. Later runs start at once.")
        KernelCache.compiled += 1
        if not KernelCache.on_miss:
            return None
        KernelCache.on_miss(self.function.cache_folder.name)
        return self._cached(signature, target)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        prune(_home()[0])
        with suppress(OSError):  # without a cache, it still runs
            cache = self._for(signature, compiled.library.codegen.magic_tuple())
            cache._cache_file._load_index = dict  # whatever is there is the same, or damaged
            cache.save_overload(signature, compiled)
