"""Scenarios with some keys changed."""

import copy
from collections.abc import Mapping
from typing import Any

from simkit.core.config.documents import Document
from simkit.core.config.errors import InputError, suggest


def varied(document: Document, changes: Mapping[str, object]) -> Document:
    """Each key is a dotted path, in which a list's items are numbered from 1. What is not on a path is shared."""
    content = document.content
    for path, value in changes.items():
        content = _with(content, path.split("."), value, path)
    return document.with_content(content)


def _with(node: Any, parts: list[str], value: object, path: str) -> Any:
    if not parts:
        return value
    if isinstance(node, list):
        if not parts[0].isdigit() or not 1 <= int(parts[0]) <= len(node):
            raise InputError(f"{path}: {parts[0]} is not an item of that list; number them from 1 to {len(node)}.")
        changed = copy.copy(node)
        changed[int(parts[0]) - 1] = _with(node[int(parts[0]) - 1], parts[1:], value, path)
        return changed
    mapping = dict(node) if isinstance(node, Mapping) else {"type": node} if isinstance(node, str) else {}
    if isinstance(node, int | float) and parts[0] != "start":  # a constant becomes a schedule
        mapping = {"start": node}
    keys = {str(key): key for key in mapping}
    length = next((n for n in range(len(parts), 0, -1) if ".".join(parts[:n]) in keys), 1)  # a name may hold a dot
    key = keys.get(name := ".".join(parts[:length]), name)
    if key not in mapping and path.startswith(f"agents.{name}") and len(parts) == path.count(".") and len(parts) > 1:
        raise InputError(f"{path}: there is no agent {name}; {suggest(name, keys)}")
    return {**mapping, key: _with(mapping.get(key), parts[length:], value, path)}
