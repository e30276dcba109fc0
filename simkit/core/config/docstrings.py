"""The docstrings that stand under the fields of a class of settings."""

import ast
import functools
import inspect
import itertools
import textwrap

from pydantic import BaseModel


def field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Return the docstring of each field that has one, in the class that last declares that field."""
    docstrings: dict[str, str] = {}
    for base in reversed(model.__mro__):
        if issubclass(base, BaseModel) and base is not BaseModel:
            docstrings |= _declared_in(base)
    return {name: text for name, text in docstrings.items() if text and name in model.model_fields}


@functools.cache
def _declared_in(model: type) -> dict[str, str]:
    """Return each field that this very class declares, with its docstring or an empty one."""
    try:
        source = inspect.getsource(model)
    except (OSError, TypeError):  # it was defined at a prompt
        return {}
    (definition,) = ast.parse(textwrap.dedent(source)).body
    assert isinstance(definition, ast.ClassDef)
    declared = {}
    for statement, following in itertools.pairwise([*definition.body, None]):
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            text = getattr(following.value, "value", None) if isinstance(following, ast.Expr) else None
            declared[statement.target.id] = inspect.cleandoc(text) if isinstance(text, str) else ""
    return declared
