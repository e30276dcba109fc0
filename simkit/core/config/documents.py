"""YAML documents, and errors that point at a line of one."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from simkit.core.config import limits
from simkit.core.config.errors import FileError, InputError, argument

_NEEDS = {
    "greater_than": "above {gt:g}",
    "greater_than_equal": "at least {ge:g}",
    "less_than": "below {lt:g}",
    "less_than_equal": "at most {le:,.12g}",
    "literal_error": "{expected}",
    "finite_number": "a finite number",
    "too_short": "a list of at least {min_length}",
    "too_long": "a list of at most {max_length}",
    "int": "a whole number",
    "float": "a number, with a point for its decimals",
    "bool": "true or false",
    "string": "text",
    "list": "a list, such as [1, 2]",
    "tuple": "a list of two, such as [1, 2]",
    "dict": "a mapping, such as {{key: value}}",
    "model": "a mapping, such as {{key: value}}",
}


def check_file(path: Path, largest: int) -> None:
    if not path.is_file():
        problem = "it is a folder; name a file in it" if path.is_dir() else "there is no such file; check the path"
        raise FileError(f"{path}: {problem}.")
    if path.stat().st_size > largest:
        raise FileError(f"{path}: it passes the limit of {largest // 1024**2:,} MB; split or thin it.")


@dataclass(frozen=True)
class Document:
    """Settings, and where they came from."""

    content: Mapping[str, Any]
    path: Path | None = None
    text: str = ""

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path else Path()

    def with_content(self, content: Mapping[str, Any]) -> "Document":
        return Document(content, self.path, self.text)

    @contextmanager
    def located(self) -> Iterator[None]:
        """Turn complaints about settings into messages that name the file, line and key."""
        try:
            yield
        except ValidationError as error:
            raise self._at(*_first_complaint(error)) from None
        except InputError as error:
            if not error.key:
                raise
            raise self._at(error.key, str(error)) from None

    def _at(self, key: Sequence[str | int], complaint: str) -> InputError:
        name = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")
        if self.path is None and len(key) == 1:
            name = argument(name).strip("`")
        place = f"{self.path}:{self._line(key)}: " if self.path else ""
        return InputError(f"{place}{name or 'The scenario'} {complaint}")

    def _line(self, key: Sequence[str | int]) -> int:
        """The line of a key, or of the nearest one above it that is written."""
        node = YAML(typ="safe", pure=True).compose(self.text)
        line = 0
        for part in key:
            if isinstance(node, nodes.MappingNode):
                for name, value in node.value:
                    if name.value == str(part):
                        node = value
                        line = name.start_mark.line
                        break
            elif isinstance(node, nodes.SequenceNode) and isinstance(part, int) and part < len(node.value):
                node = node.value[part]
                line = node.start_mark.line
        return line + 1


def _first_complaint(error: ValidationError) -> tuple[tuple[str | int, ...], str]:
    """The key that pydantic first objects to, and what to say of it."""
    complaint = error.errors()[0]
    key = tuple(part for part in complaint["loc"] if part != "[key]")
    details = complaint.get("ctx", {})
    cause = details.get("error")
    if isinstance(cause, InputError):
        return (*key, *cause.key), str(cause)
    if complaint["type"] == "missing":
        return key, "is missing; add it."
    need = _NEEDS.get(complaint["type"]) or _NEEDS.get(complaint["type"].split("_")[0])
    given = "empty" if complaint["input"] is None else f"{complaint['input']!r:.60}"
    cure = f"it must be {need.format(**details)}" if need else complaint["msg"]
    return key, f"is {given}; {cure}."


def _check_size(text: str, path: Path) -> None:
    """Count what the document would expand to, without building it."""
    sizes: dict[str, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = 0
    if text.count(",") + text.count("\n") > limits.YAML_VALUES:  # parsing so many would take seconds
        raise FileError(f"{path}: it passes the limit of {limits.YAML_VALUES:,} values; simplify it.")
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.AliasEvent):
            total += sizes.get(event.anchor, limits.YAML_VALUES * any(event.anchor == name for name, _ in opened))
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor or ""] = total - before
        elif isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, total))
        total += 1
        if len(opened) > limits.YAML_DEPTH or total > limits.YAML_VALUES:
            limit = (
                f"{limits.YAML_DEPTH} levels" if len(opened) > limits.YAML_DEPTH else f"{limits.YAML_VALUES:,} values"
            )
            raise FileError(f"{path}:{event.start_mark.line + 1}: it passes the limit of {limit}; simplify it.")


def parse_yaml(text: str, path: Path) -> Any:
    try:
        _check_size(text, path)
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = re.sub(r" with value .*", "", str(error.problem or error.context), flags=re.DOTALL)
        cure = (
            "indent with spaces, not tabs" if "\\t" in problem else "check the indentation, brackets and quotes there"
        )
        cure = "keep one" if "duplicate" in problem else "remove the tag" if "constructor" in problem else cure
        raise FileError(f"{path}:{mark.line + 1 if mark else 1}: {problem}; {cure}.") from None
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError, AttributeError, RecursionError) as error:
        raise FileError(
            f"{path}: it is not valid YAML ({str(error).partition(chr(10))[0]:.100}); correct it."
        ) from None


def read_document(path: Path) -> Document:
    check_file(path, limits.YAML_BYTES)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise FileError(f"{path}: it is not UTF-8 text; save it as UTF-8.") from None
    content = parse_yaml(text, path)
    if not isinstance(content, dict):
        raise FileError(f"{path}:1: it must hold lines of `key: value`; `simkit new` writes an example.")
    return Document(content, path, text)


def write_yaml(content: object, path: Path) -> None:
    """Write keys in their own order, with the innermost lists and mappings on one line."""
    yaml: Any = YAML(typ="safe", pure=True)
    yaml.default_flow_style = None
    yaml.width = sys.maxsize  # a line may otherwise be folded within a key, and YAML forbids that
    yaml.sort_base_mapping_type_on_output = False
    with path.open("w", encoding="utf-8") as file:
        yaml.dump(content, file)
