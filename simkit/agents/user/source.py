"""The `compiled` decorator, and the source code that it keeps with a class."""

import ast
import inspect
from types import FunctionType
from typing import TypeGuard, TypeVar, cast

from simkit.core.config.errors import InputError
from simkit.core.config.registry import AGENTS
from simkit.core.config.user_code import is_users_file

Class = TypeVar("Class", bound=type)
_SOURCES = "_simkit_sources"


def is_regression(source: object) -> bool:
    return hasattr(source, "predict") and hasattr(source, "update") and not hasattr(source, "forecast")


def compiled(user_class: Class) -> Class:
    """Have simkit compile a regression or a controller. Without this decorator the same class runs as plain Python.

    Parameters
    ----------
    user_class : type
        A regression, with `predict(row)` and `update(row, value)`, or a controller, with `act(values, setpoint)`.
        Its constructor always runs as Python. The attributes that its methods change are numbers, or NumPy arrays
        that keep their shapes.

    Returns
    -------
    type
        A subclass of the same name. It is compiled when an agent is first made of it; the class that was given stays
        as it is.

    Examples
    --------
    >>> @simkit.compiled
    ... class Proportional:
    ...     def __init__(self, gain=2.0):
    ...         self.gain = gain
    ...     def act(self, values, setpoint):
    ...         return self.gain * (setpoint - values["y"])
    >>> simkit.make_agent(Proportional).compiled
    True
    """
    if not isinstance(user_class, type) or not (is_regression(user_class) or hasattr(user_class, "act")):
        name = getattr(user_class, "__name__", repr(user_class))
        raise InputError(
            f"{name} cannot be compiled; `simkit.compiled` takes a class with `predict` and `update`, or with `act`."
        )
    namespace = {key: getattr(user_class, key) for key in ("__module__", "__qualname__", "__doc__")}
    marked = type(user_class)(user_class.__name__, (user_class,), {**namespace, _SOURCES: {}})
    for _, method in inspect.getmembers(user_class, inspect.isfunction):
        syntax_tree(marked, method)  # now, before the file is edited or the class is sent to a worker
    caller = inspect.stack(context=0)[1].frame
    if not any(value is user_class for value in caller.f_locals.values()):  # so this decorator is above `register`
        AGENTS.added |= {name: marked for name, added in AGENTS.added.items() if added is user_class}
    return cast(Class, marked)


def is_marked(user_class: type) -> bool:
    """Whether the class itself has the decorator. Its subclasses do not inherit it."""
    return _SOURCES in vars(user_class)


def is_users_function(function: object) -> TypeGuard[FunctionType]:
    """Whether it is written in Python, and is no part of a library that Numba may know."""
    if not isinstance(function, FunctionType):
        return False
    package = (function.__module__ or "").partition(".")[0]
    return is_users_file(function.__code__.co_filename) or package not in ("numpy", "scipy", "numba", "simkit")


def syntax_tree(marked: type, function: FunctionType) -> ast.FunctionDef | None:
    """With the line numbers of its file. None if it has no source, as at Python's own prompt."""
    if hasattr(function, "source"):  # simkit has generated it
        return cast(ast.FunctionDef, ast.parse(function.source).body[0])
    code = function.__code__
    sources = vars(marked)[_SOURCES]
    key = (code.co_filename, code.co_firstlineno, code.co_name)
    if key not in sources:
        try:
            sources[key] = inspect.getsource(code)
        except OSError:
            sources[key] = ""
    text = sources[key]
    is_indented = text[:1].isspace()
    try:
        module = ast.parse("if True:\n" + text if is_indented else text)
    except SyntaxError:  # a lambda, on a line with part of a statement
        return None
    ast.increment_lineno(module, code.co_firstlineno - (2 if is_indented else 1))
    definitions = (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef))
    return next((node for node in definitions if node.name == code.co_name), None)
