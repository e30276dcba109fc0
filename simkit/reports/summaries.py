"""The content of the tools' summary.json files: the parts that they share, and those whose pages are in this package.

`identify`, `audit` and `staff` keep theirs beside their own pages. That of a study is in `studies.evaluation.summary`.
"""

from typing import NotRequired, TypedDict

from simkit.core.config.timebase import StoredTime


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
    time: StoredTime
    data_quality: list[str]  # notes on how the log was read


class ChangeEntry(TypedDict):
    """The fields of a `Change`, with None for a figure that its kind does not have."""

    step: int  # the tick at which it began
    detected: int  # the tick of the alarm
    kind: str
    signal: str  # the input whose gain changed, or else the target
    before: float | None
    after: float | None
    low: float | None  # of a 95% interval for `after`
    high: float | None
    rate: float | None  # in a second, if it is a drift and not a jump
    target: str
    time: NotRequired[str | float]  # at which it began, if the log has times


class ChangesSummary(ToolSummary, LogProvenance):
    """All of summary.json, for `changes`."""

    changes: list[ChangeEntry]


class ForecastSource(Provenance):
    """Where forecasts came from. Several series share no clock, so they have no `time`, and a `dt` of 1."""

    dt: float
    time: NotRequired[StoredTime]
    data_quality: NotRequired[list[str]]
    failed: NotRequired[dict[str, str]]  # why each series that was left out has no forecasts


class ForecastSummary(ToolSummary, ForecastSource):
    """All of summary.json, for `forecast`."""


class FlowsSummary(ToolSummary, Provenance):
    """All of summary.json, for `flows`."""

    method: str  # the label of the one whose estimate is given
    gravity_weight: float | None  # of the gravity model as a prior, for EMS
    flows: list[str]
    rows: int
    links: int
    identifiable: bool  # whether the loads fix every flow
    load_misfit: float  # the relative L1 error of the loads that the estimates imply
    data_quality: list[str]
    # If the true flows were given.
    relative_l1_error: NotRequired[dict[str, float]]  # by method
    bounds_cover: NotRequired[float]  # the share of the true values that lie within their ranges


class H2Errors(TypedDict):
    """The relative H2 errors of two reduced models of the same order."""

    q_cover: float
    balanced_truncation: float


class H2ErrorsAtOrder(H2Errors):
    """The same, for the cover that one q gives."""

    q: int
    order: int


class ReductionSummary(ToolSummary, Provenance):
    """All of summary.json, for `reduce`. A mismatch is divided by the most that its quantity could be."""

    q: int
    dt: float  # 0 in continuous time
    states: int  # of the full model
    order: int  # of the cover
    mismatch: float  # the largest of all
    markov_mismatch: list[float]  # of each Markov parameter that is matched
    covariance_mismatch: list[float]  # at each lag, or of each derivative in continuous time
    h2_error: H2Errors
    h2_by_order: list[H2ErrorsAtOrder]
