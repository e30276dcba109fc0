"""Write docs/reference.md from the scenario's JSON Schema."""

import json
from pathlib import Path

from simkit.environments.motorway.simulator import MOTORWAY_METRICS
from simkit.environments.traffic.network_scores import JOURNEY_METRICS, RETRIES_METRIC, TIME_PERCENTILES
from simkit.interfaces.metrics import METRICS
from simkit.tools.catalogue import schema

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """# Scenario reference

`python docs/build_reference.py` writes this page from the schema that `simkit schema` prints. An unknown key is an
error, and so is one that the other settings leave without effect. A time is a number of seconds, or text such as
`10s`, `5min`, `2h`, `7d` or `200 ticks`; it is rounded up to whole ticks. Wherever a plant or a set point takes a
number, it also takes a [Schedule](#schedule).
"""


def title(name, definition):
    return definition.get("properties", {}).get("type", {}).get("const") or name


def references(node):
    if isinstance(node, dict):
        yield from [node["$ref"].rpartition("/")[2]] if "$ref" in node else []
        node = list(node.values())
    for child in node if isinstance(node, list) else []:
        yield from references(child)


def section(name, definition, seen):
    """A key that an earlier type has already described in the same words is only linked to."""
    heading, rows, shared = title(name, definition), [], {}
    for key, field in definition.get("properties", {}).items():
        if "const" in field:
            continue
        first = seen.setdefault((key, field.get("description"), str(field.get("default"))), heading)
        if first != heading and "type" in definition["properties"]:
            shared.setdefault(first, []).append(f"`{key}`")
            continue
        default = field.get("default")
        plain = default not in (None, "", [], {}) and len(json.dumps(default)) < 25
        shown = "required" if key in definition.get("required", []) else f"`{json.dumps(default)}`" if plain else ""
        links = [f"[{own}](#{own.lower()})" for own in dict.fromkeys(references(field))]
        choices = [f"One of {', '.join(f'`{choice}`' for choice in field['enum'])}."] if "enum" in field else []
        meaning = [*field.get("description", "").split(), *choices, *([f"See {', '.join(links)}."] if links else [])]
        rows.append(f"| `{key}` | {shown} | {' '.join(meaning)} |")
    parts = [f"### {heading}", " ".join(definition.get("description", "").split())]
    parts += ["\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])] if rows else []
    parts += [f"As in [{first}](#{first.lower()}): {', '.join(keys)}." for first, keys in shared.items()]
    return "\n\n".join(parts)


def reference():
    whole, seen = schema(), {}
    definitions = whole.pop("$defs")
    parts = [INTRODUCTION.rstrip(), "## Top level", section("Scenario", whole, seen)]
    for kind in ("Environment", "Agent"):
        parts += [
            f"## {kind}",
            *(section(name, definitions.pop(name), seen) for name in references(definitions.pop(kind))),
        ]
    parts += ["## Parts", *(section(name, definition, seen) for name, definition in definitions.items())]
    of_networks = JOURNEY_METRICS | TIME_PERCENTILES | {"retries": RETRIES_METRIC}
    metrics = [
        f"| `{name}` | {metric.meaning} |" for name, metric in (METRICS | of_networks | MOTORWAY_METRICS).items()
    ]
    return "\n\n".join([*parts, "## Metrics", "\n".join(["| Metric | Meaning |", "|---|---|", *metrics])]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
