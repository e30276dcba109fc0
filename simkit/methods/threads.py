"""One BLAS thread for simkit's own work. Its matrices are small, so more threads only fight over the cores."""

import functools
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, ParamSpec, TypeVar

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@functools.cache
def _thread_pools() -> "ThreadpoolController":
    import scipy.linalg  # noqa: F401 - SciPy has a BLAS of its own, which must be loaded to be found
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _SharedLimit:
    """The limit holds for the whole process, so the first call to begin sets it, and the last to end lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._calls == 0 and "OPENBLAS_NUM_THREADS" not in os.environ:
                self._limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._calls += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._calls -= 1
            if self._calls == 0:
                self._limit.close()


_shared_limit = _SharedLimit()


def one_blas_thread(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make BLAS use one thread while this function runs, unless `OPENBLAS_NUM_THREADS` has chosen a number."""

    @functools.wraps(function)
    def limited(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        with _shared_limit:
            return function(*arguments, **keywords)

    return limited
