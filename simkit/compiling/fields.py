"""How a block declares its fields. A block's data are a NamedTuple of numbers, arrays and other such tuples.

An array is state, which is saved by its name, unless it is marked as a `Setting` or as `Scratch`. Numbers are settings.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numpy as np
from numba import config
from numpy.typing import NDArray

COMPILED = not config.DISABLE_JIT
SAME_SHAPE: dict[Any, tuple[str, ...]] = {}

_Field = TypeVar("_Field")
Setting = Annotated[_Field, "setting"]  # built from the settings, and so never read from a file
Scratch = Annotated[_Field, "scratch"]  # holds nothing from one step to the next
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Indices = Setting[NDArray[np.uint32]]

# An unsigned index spares Numba's check for a negative one. NumPy would turn sums with it into floats.
unsigned: Any = np.uint64 if COMPILED else int


def cell(value: float = 0.0) -> Floats:
    """A number that a kernel can change, although the tuple that holds it cannot."""
    return np.array([value], dtype=np.float64)


def counter(value: int = 0) -> Ints:
    """The integer form of `cell`."""
    return np.array([value], dtype=np.int64)


def indices(values: Any) -> Indices:
    return np.array(values, dtype=np.uint32 if COMPILED else np.int64, order="C")


def same_shape(*names: str) -> Callable[[_Field], _Field]:
    """Declare that these arrays of a class have one shape. Compiled code then works out a place in them once."""

    def declare(owner: _Field) -> _Field:
        SAME_SHAPE[owner] = names
        return owner

    return declare


def is_state(owner: type, name: str) -> bool:
    return not hasattr(owner.__annotations__[name], "__metadata__")
