"""How a block declares its fields. A block's data are a NamedTuple of numbers, arrays and other such tuples.

An array is state, which is saved by its name, unless it is marked as a `Setting` or as `Scratch`. Numbers are settings.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numpy as np
from numba import config
from numpy.typing import ArrayLike, NDArray

COMPILED = not config.DISABLE_JIT
SAME_SHAPE: dict[object, tuple[str, ...]] = {}  # for each class of state, the arrays that share a shape

_Field = TypeVar("_Field")
_StateClass = TypeVar("_StateClass")
Setting = Annotated[_Field, "setting"]  # built from the settings, and so never read from a file
Scratch = Annotated[_Field, "scratch"]  # holds nothing from one step to the next
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Indices = Setting[NDArray[np.uint32]]

# An unsigned index spares Numba's check for a negative one. NumPy would turn sums with it into floats.
unsigned: Any = np.uint64 if COMPILED else int


def cell(value: float = 0.0) -> Floats:
    """Return a number that a kernel can change, although the tuple that holds it cannot: an array of shape (1,)."""
    return np.array([value], dtype=np.float64)


def counter(value: int = 0) -> Ints:
    """Return the integer form of `cell`."""
    return np.array([value], dtype=np.int64)


def indices(values: ArrayLike) -> Indices:
    """Return an array of positions that are never negative, and so are quicker to index with."""
    return np.array(values, dtype=np.uint32 if COMPILED else np.int64, order="C")


def same_shape(*names: str) -> Callable[[_StateClass], _StateClass]:
    """Declare that these arrays of a class have one shape. Compiled code then works out a position in them once."""

    def declare(state_class: _StateClass) -> _StateClass:
        SAME_SHAPE[state_class] = names
        return state_class

    return declare


def is_state(state_class: type, name: str) -> bool:
    """Whether a field is marked neither as a `Setting` nor as `Scratch`."""
    return not hasattr(state_class.__annotations__[name], "__metadata__")
