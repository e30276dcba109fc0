"""What a saved agent holds of a user's classes: their names, their options, and the state of their objects."""

import copy
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, TypedDict

import numpy as np

from simkit.compiling.blocks import Block, nested
from simkit.core.config.registry import AGENTS
from simkit.core.config.settings import Typed
from simkit.core.simulation.python_state import Decoder, Encoder, HoldsPython, MissingPart, classes_in
from simkit.interfaces.python_parts import PythonPart, python_parts, with_python_parts

# One of a user's parts among the settings. `options` and `object` are as `Encoder` writes them.
StoredPart = TypedDict("StoredPart", {"written": dict[str, Any], "class": str, "options": object, "object": object})


class StoredUserParts(TypedDict, total=False):
    """What a saved agent's header says of the user's classes."""

    parts: list[StoredPart]
    objects: list[dict[str, object]]  # for each block that holds Python objects, their encoded state by attribute


def _class_of(source: object) -> type:
    return source if isinstance(source, type) else type(source)


def _holders(loop: Block) -> list[HoldsPython]:
    return [block for block in nested(loop) if isinstance(block, HoldsPython)]


def copy_user_objects(source: Block, target: Block) -> None:
    """Give a loop copies of the user's Python objects in another, which holds the same parts."""
    held = copy.deepcopy([block.held() for block in _holders(source)])
    for block, objects in zip(_holders(target), held, strict=True):
        vars(block).update(objects)


def describe_user_parts(settings: Typed, loop: Block) -> tuple[StoredUserParts, dict[str, np.ndarray]]:
    """For the file's header, and the arrays that go with that."""
    encoder = Encoder()
    parts: list[StoredPart] = [
        {
            "written": part.written(),
            "class": _class_of(part.source).__name__,
            "options": encoder.encode(part.given_options(), "its options"),
            "object": None if isinstance(part.source, type) else encoder.encode(part.source, part.type),
        }
        for part in python_parts(settings)
    ]
    objects = [
        {name: encoder.encode(value, type(value).__name__) for name, value in block.held().items()}
        for block in _holders(loop)
    ]
    return {"parts": parts, "objects": objects}, encoder.arrays


def supplied_by(settings: Typed, loop: Block) -> list[object]:
    """All that a caller could pass to `load_agent` for this agent."""
    parts = python_parts(settings)
    held = [*(part.options for part in parts), *(block.held() for block in _holders(loop))]
    return [*(part.source for part in parts), *classes_in(held)]


class UserParts:
    """Reads that description. `supplied` are the classes, or the objects, that the caller has passed."""

    def __init__(
        self, described: StoredUserParts, arrays: Mapping[str, np.ndarray], supplied: Sequence[object]
    ) -> None:
        self.described = described
        self.supplied = supplied
        self.decoder = Decoder(arrays, [SimpleNamespace, *map(_class_of, supplied)])

    def settings(self, written: dict[str, Any]) -> dict[str, Any]:
        """The saved settings, with each of the user's parts in place of its description."""
        parts = [(part["written"], self._part(part)) for part in self.described.get("parts", [])]
        return with_python_parts(written, parts) if parts else written

    def _part(self, part: StoredPart) -> PythonPart:
        name = part["written"]["type"]
        source = self._source(name, part["class"])
        self.decoder.classes[part["class"]] = _class_of(source)
        options = self.decoder.decode(part["options"])
        if part["object"] is not None:
            fresh = () if isinstance(source, type) else (copy.deepcopy(source),)
            self.decoder.classes |= {kind.__name__: kind for kind in classes_in(fresh)}
            source = self.decoder.decode(part["object"], *fresh)
        parsed = AGENTS.parse({**options, "type": source})
        assert isinstance(parsed, PythonPart)
        return parsed.model_copy(update={"type": name})

    def _source(self, type_name: str, class_name: str) -> object:
        for source in self.supplied:
            if _class_of(source).__name__ == class_name:
                return source
        if type_name in AGENTS.names() and type_name not in AGENTS.built_in:
            return AGENTS.find(type_name)
        for source in AGENTS.added.values():
            if _class_of(source).__name__ == class_name:
                return source
        raise MissingPart(
            f"it holds your own class {class_name:.80}, and a file never loads code; pass the class, as in "
            f"`load_agent(path, {class_name:.80})`, or register it first, which `--plugin` does for a command."
        )

    def restore(self, loop: Block) -> None:
        """Give the newly constructed objects their saved state."""
        for block, saved in zip(_holders(loop), self.described.get("objects", []), strict=True):
            fresh = block.held()
            self.decoder.classes = {kind.__name__: kind for kind in classes_in(fresh)} | self.decoder.classes
            for name in block.python_state:
                setattr(block, name, self.decoder.decode(saved[name], fresh[name]))
