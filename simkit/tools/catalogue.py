"""What is on offer: types, example scenarios, and the schema of a scenario."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simkit.core.config.errors import InputError, suggest
from simkit.core.examples import examples
from simkit.core.files import replacing

if TYPE_CHECKING:
    from simkit.core.config.registry import Registry
    from simkit.core.config.settings import Typed
FIRST_EXAMPLE = "drifting_offset"


def new(name: str | None = None, example: str | None = None) -> Path:
    """Copy an example to a new file. `name` may be the example's own name, or the file's."""
    known = examples()
    stem = Path(name or "").stem
    example = example or (stem if stem in known else FIRST_EXAMPLE)
    if example not in known:
        raise InputError(f"There is no example {example}; {suggest(example, known)}")
    path = Path(name or example)
    if path.suffix.lower() not in (".yaml", ".yml"):
        path = Path(f"{path}.yaml")
    if path.exists():
        raise InputError(f"{path}: it exists already; choose another name.")
    with replacing(path) as temporary:
        temporary.write_bytes(known[example].read_bytes())
    return path


def _first_sentence(component: type) -> str:
    description = " ".join((inspect.getdoc(component) or "").split())
    sentence, _, _ = description.partition(". ")
    return sentence.rstrip(".").replace("`", "")


def catalogue() -> list[tuple[str, str, str]]:
    """Return the kind, name and first sentence of every type and example."""
    from simkit.core.config.documents import read_document
    from simkit.core.config.registry import AGENTS, ENVIRONMENTS

    rows = []
    for registry, default_kind in ((AGENTS, "your own"), (ENVIRONMENTS, "environment")):
        for name in registry.names():
            component = registry.find(name)
            rows.append((getattr(component, "role", default_kind), name, _first_sentence(component)))
    for name, path in examples().items():
        rows.append(("example", name, read_document(path).content["name"]))
    return rows


def _types_with_settings(registry: "Registry") -> dict[str, "type[Typed]"]:
    from simkit.core.config.settings import Typed

    parts = {name: registry.find(name) for name in registry.names()}
    return {name: part for name, part in parts.items() if isinstance(part, type) and issubclass(part, Typed)}


def _choice_of_type(registry: "Registry", references: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    """The schema of a part: a type's name, a known type with its settings, or any other type."""
    types = _types_with_settings(registry)
    choices = [{"enum": registry.names()}]
    for name, model in types.items():
        reference = references[model, "validation"]
        definition = definitions[reference["$ref"].rpartition("/")[2]]
        definition["properties"]["type"] = {"const": name}
        definition["required"] = ["type", *definition.get("required", [])]
        choices.append(reference)
    any_other = {"type": "object", "required": ["type"], "properties": {"type": {"not": {"enum": list(types)}}}}
    return {"anyOf": [*choices, any_other]}


def schema() -> dict[str, Any]:
    """The JSON Schema of a scenario, with every installed type."""
    from pydantic import BaseModel
    from pydantic.json_schema import models_json_schema

    from simkit.core.config.registry import AGENTS, ENVIRONMENTS
    from simkit.studies.scenario import Scenario

    registries = {"Agent": AGENTS, "Environment": ENVIRONMENTS}
    models: list[type[BaseModel]] = [
        Scenario,
        *_types_with_settings(AGENTS).values(),
        *_types_with_settings(ENVIRONMENTS).values(),
    ]
    references, whole = models_json_schema([(model, "validation") for model in models])
    definitions = whole["$defs"]
    for kind, registry in registries.items():
        definitions[kind] = _choice_of_type(registry, references, definitions)

    # A field that holds a part, or a mapping of them, is marked with its kind as a `format`.
    for definition in definitions.values():
        for field in definition.get("properties", {}).values():
            for part in (field, field.get("additionalProperties")):
                if isinstance(part, dict) and part.get("format") in registries:
                    part["$ref"] = f"#/$defs/{part.pop('format')}"
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions.pop("Scenario"),
        "$defs": definitions,
    }
