"""What is on offer: types, example scenarios, and the schema of a scenario."""

import inspect
from pathlib import Path
from typing import Any

from simkit.core.config.errors import InputError, suggest
from simkit.core.examples import examples
from simkit.core.files import replacing


def new(name: str | None = None, example: str | None = None) -> Path:
    """Copy an example to a new file. `name` may be the example's own name, or the file's."""
    known, stem = examples(), Path(name or "").stem
    example = example or (stem if stem in known else "drifting_offset")
    if example not in known:
        raise InputError(f"There is no example {example}; {suggest(example, known)}")
    path = Path(name or example)
    path = path if path.suffix.lower() in (".yaml", ".yml") else Path(f"{path}.yaml")
    if path.exists():
        raise InputError(f"{path}: it exists already; choose another name.")
    with replacing(path) as temporary:
        temporary.write_bytes(known[example].read_bytes())
    return path


def catalogue() -> list[tuple[str, str, str]]:
    """The kind, name and first sentence of every type and example."""
    from simkit.core.config.documents import read_document
    from simkit.core.config.registry import AGENTS, ENVIRONMENTS

    def first_sentence(text: str | None) -> str:
        return " ".join((text or "").split()).split(". ")[0].rstrip(".").replace("`", "")

    rows = [
        (getattr(found, "role", kind), name, first_sentence(inspect.getdoc(found)))
        for registry, kind in ((AGENTS, "your own"), (ENVIRONMENTS, "environment"))
        for name in registry.names()
        for found in [registry.find(name)]
    ]
    return rows + [("example", name, read_document(path).content["name"]) for name, path in examples().items()]


def schema() -> dict[str, Any]:
    """The JSON Schema of a scenario, with every installed type."""
    from pydantic.json_schema import models_json_schema

    from simkit.core.config.registry import AGENTS, ENVIRONMENTS, Registry
    from simkit.core.config.settings import Typed
    from simkit.studies.scenario import Scenario

    def typed(registry: Registry) -> dict[str, Any]:
        return {
            name: found
            for name in registry.names()
            if isinstance(found := registry.find(name), type) and issubclass(found, Typed)
        }

    kinds = {"Agent": (AGENTS, typed(AGENTS)), "Environment": (ENVIRONMENTS, typed(ENVIRONMENTS))}
    models = [Scenario, *(model for _, own in kinds.values() for model in own.values())]
    references, whole = models_json_schema([(model, "validation") for model in models])
    definitions = whole["$defs"]
    for kind, (registry, own) in kinds.items():
        choices: list[Any] = [{"enum": registry.names()}]
        for name, model in own.items():
            choices.append(reference := references[model, "validation"])
            definition = definitions[reference["$ref"].rpartition("/")[2]]
            definition["properties"]["type"], definition["required"] = (
                {"const": name},
                ["type", *definition.get("required", [])],
            )
        others = {"type": "object", "required": ["type"], "properties": {"type": {"not": {"enum": list(own)}}}}
        definitions[kind] = {"anyOf": [*choices, others]}
    for definition in definitions.values():
        for field in definition.get("properties", {}).values():
            for part in (field, field.get("additionalProperties")):
                if isinstance(part, dict) and part.get("format") in kinds:
                    part["$ref"] = f"#/$defs/{part.pop('format')}"
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **definitions.pop("Scenario"),
        "$defs": definitions,
    }
