"""Write docs/reference.md from the scenario's JSON Schema."""

import json
from pathlib import Path

from simkit.environments.motorway.simulator import MOTORWAY_METRICS
from simkit.environments.traffic.network_scores import JOURNEY_METRICS, RETRIES_METRIC, TIME_PERCENTILES
from simkit.interfaces.metrics import METRICS
from simkit.tools.catalogue import schema

PAGE = Path(__file__).with_name("reference.md")
LONGEST_DEFAULT = 24  # characters
INTRODUCTION = """# Scenario reference

`python docs/build_reference.py` writes this page from the schema that `simkit schema` prints. An unknown key is an
error, and so is one that the other settings leave without effect. A time is a number of seconds, or text such as
`10s`, `5min`, `2h`, `7d` or `200 ticks`; it is rounded up to whole ticks. Wherever a plant or a set point takes a
number, it also takes a [Schedule](#schedule).
"""


def title(name, definition):
    return definition.get("properties", {}).get("type", {}).get("const") or name


def references(node):
    """Yield the name of every definition that a part of the schema refers to."""
    if isinstance(node, dict):
        if "$ref" in node:
            yield node["$ref"].rpartition("/")[2]
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from references(child)


def link(heading):
    return f"[{heading}](#{heading.lower()})"


def default_text(field):
    default = field.get("default")
    is_worth_showing = default not in (None, "", [], {}) and len(json.dumps(default)) <= LONGEST_DEFAULT
    return f"`{json.dumps(default)}`" if is_worth_showing else ""


def meaning(field):
    words = field.get("description", "").split()
    if "enum" in field:
        choices = ", ".join(f"`{choice}`" for choice in field["enum"])
        words.append(f"One of {choices}.")
    if names := dict.fromkeys(references(field)):
        words.append(f"See {', '.join(map(link, names))}.")
    return " ".join(words)


def description(definition):
    """A named tuple's schema has no description, so its items are listed instead."""
    if "prefixItems" in definition:
        items = ", ".join(f"`{item['title'].lower()}`" for item in definition["prefixItems"])
        return f"A list of these, in order: {items}."
    return " ".join(definition.get("description", "").split())


def section(name, definition, first_headings):
    """A key that an earlier type has already described in the same words is only linked to."""
    heading = title(name, definition)
    fields = definition.get("properties", {})
    rows = []
    shared_keys = {}
    for key, field in fields.items():
        if "const" in field:
            continue
        wording = (key, field.get("description"), str(field.get("default")))
        first_heading = first_headings.setdefault(wording, heading)
        if first_heading != heading and "type" in fields:
            shared_keys.setdefault(first_heading, []).append(f"`{key}`")
            continue
        default = "required" if key in definition.get("required", []) else default_text(field)
        rows.append(f"| `{key}` | {default} | {meaning(field)} |")

    paragraphs = [f"### {heading}", description(definition)]
    if rows:
        paragraphs.append("\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows]))
    paragraphs += [f"As in {link(earlier)}: {', '.join(keys)}." for earlier, keys in shared_keys.items()]
    return "\n\n".join(paragraphs)


def metrics_table():
    metrics = METRICS | JOURNEY_METRICS | TIME_PERCENTILES | {"retries": RETRIES_METRIC} | MOTORWAY_METRICS
    rows = [f"| `{name}` | {metric.meaning} |" for name, metric in metrics.items()]
    return "\n".join(["| Metric | Meaning |", "|---|---|", *rows])


def reference():
    scenario = schema()
    definitions = scenario.pop("$defs")
    first_headings = {}
    paragraphs = [INTRODUCTION.rstrip(), "## Top level", section("Scenario", scenario, first_headings)]
    for kind in ("Environment", "Agent"):
        paragraphs.append(f"## {kind}")
        for name in references(definitions.pop(kind)):
            paragraphs.append(section(name, definitions.pop(name), first_headings))
    paragraphs.append("## Parts")
    paragraphs += [section(name, definition, first_headings) for name, definition in definitions.items()]
    paragraphs += ["## Metrics", metrics_table()]
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
