"""What the decorators of `kernels` have recorded. The compiler and the cache both read it."""

from collections import defaultdict
from collections.abc import Callable

INLINED: set[Callable[..., object]] = set()  # every function that kernels can call
OUTLINED: set[Callable[..., object]] = set()  # those of them that stay real calls

# For each class of state, the implementation of each generic step.
IMPLEMENTATIONS: dict[type, dict[Callable[..., object], Callable[..., object]]] = defaultdict(dict)
