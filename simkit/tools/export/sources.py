"""What the translation reads from a kernel: its syntax tree and its annotations."""

import ast
import functools
import inspect
import textwrap
import typing
from collections.abc import Callable

from simkit.tools.export.arithmetic import HELPERS, REAL_FUNCTIONS
from simkit.tools.export.values import BOOL, FLOAT, INT

Kernel = Callable[..., object]

C_TYPES = {bool: BOOL, int: INT, float: FLOAT}
_KEYWORDS = (
    "auto case char const default do double enum extern float goto inline int long register restrict short signed "
    "sizeof static struct switch typedef union unsigned void volatile"
)
_IN_MATH_H = "fabs pow isnan isfinite isinf y0 y1 j0 j1 gamma round remainder nan"
_MACROS_IN_MATH_H = "NAN INFINITY OVERFLOW UNDERFLOW DOMAIN HUGE SING"
RESERVED = {
    "agent",
    *_KEYWORDS.split(),
    *_IN_MATH_H.split(),
    *_MACROS_IN_MATH_H.split(),
    *HELPERS,
    *REAL_FUNCTIONS.values(),
}


def c_name(name: str) -> str:
    """A Python variable's name in C."""
    return f"{name}_" if name in RESERVED else name


@functools.cache
def tree_of(function: Kernel) -> ast.FunctionDef:
    """A generated kernel carries its own `source`."""
    source = getattr(function, "source", None) or textwrap.dedent(inspect.getsource(function))
    return typing.cast(ast.FunctionDef, ast.parse(source).body[0])


def parameter_names(function: Kernel) -> list[str]:
    return [parameter.arg for parameter in tree_of(function).args.args]


def result_types(function: Kernel) -> list[str] | None:
    """The C types of the numbers that a kernel returns, or None if it returns a view."""
    annotation = function.__annotations__.get("return")
    if annotation is None:
        return []
    parts = typing.get_args(annotation) if typing.get_origin(annotation) is tuple else (annotation,)
    if not all(part in C_TYPES for part in parts):
        return None
    return [C_TYPES[part] for part in parts]
