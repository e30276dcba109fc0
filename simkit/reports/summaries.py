"""The content of the tools' summary.json files: the parts that they share, and those whose pages are in this package.

`identify`, `audit` and `staff` keep theirs beside their own pages. That of a study is in `studies.evaluation.summary`.
"""

from collections.abc import Mapping
from typing import NotRequired, TypedDict


class Heading(TypedDict):
    """What a summary begins with."""

    format: int
    kind: str  # the tool's name
    name: str  # the report's title


class ToolSummary(Heading):
    """What every tool says of its result."""

    verdict: str
    advice: list[str]  # sentences that follow the verdict
    folder: NotRequired[str]  # where the result was saved; summary.json leaves it out


class Provenance(TypedDict):
    """What it takes to make a result again."""

    data_hash: str | None  # the SHA-256 of the data as they were read
    versions: dict[str, str]  # by package
    rerun: str  # the command


class LogProvenance(Provenance):
    """The same for a result from one log, with that log's clock."""

    dt: float  # in seconds, or in the log's own unit if that is not known
    time: Mapping[str, object]  # the fields of a TimeBase
    data_quality: list[str]  # notes on how the log was read
