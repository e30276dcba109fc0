"""The content of an audit's summary.json.

Sizes are in the signals' own units. Times are in seconds, or in the log's own unit if that is not known.
"""

from typing import NotRequired, TypedDict

from simkit.reports.summaries import Provenance, ToolSummary
from simkit.tools.identify.summary import Cycle, RunningSettings, SystemSetup, Tuning, TypedSettings, ValveFriction

Stamp = str | float  # a time as its log gives it: an ISO date, or a number


class CycleEntry(Cycle):
    """A loop's oscillation, and what drives it."""

    regularity: float  # it is higher the more evenly the cycles are spaced
    in_setpoint: bool  # the set point has the same cycle
    cause: str | None  # valve, tuning, upstream, setpoint or slave
    source: str | None  # the tag of the loop to look at instead


class StictionEntry(ValveFriction):
    """A valve that sticks."""

    evidence: float  # the log likelihood ratio over a free valve


class LoopFigures(TypedDict, total=False):
    """What was measured of one record. One that could not be analysed has none of these."""

    dt: float
    timed: bool  # whether times are known in seconds
    rows: int  # that were logged
    shutdown: float  # the share of those in which the plant was stopped
    manual: float  # this and the next two are shares of the time for which it ran
    saturated: float
    frozen: float
    wild: float  # the share of the readings that are outliers
    compression: float  # rows for each real sample
    noise_sd: float
    noise_at_valve: float | None  # over the output's range, if that is known
    valve_travel: float | None  # in an hour
    reversals: float | None  # of the output, in an hour
    stuck_shut: bool  # nothing flows although the valve opens
    controller: RunningSettings | None
    error_rms: float | None  # in automatic
    harris_index: float | None  # the least variance that any controller could leave, over the loop's own
    recovery_time: float | None  # after a disturbance
    oscillation: CycleEntry | None
    stiction: StictionEntry | None


class Retuning(TypedDict):
    """What to do about a loop whose record tells its plant. The settings are those of `identify`, by form."""

    action: str
    tuning: NotRequired[dict[str, Tuning]]
    settings: NotRequired[dict[str, TypedSettings]]
    system: NotRequired[SystemSetup]


class RecordEntry(LoopFigures, Retuning):
    """One tag in one file."""

    file: str
    tag: str
    finding: str  # one of `findings.WORST_FIRST`
    evidence: str
    severity: float  # among findings of its kind
    error: NotRequired[str]  # why it could not be read or analysed
    since: NotRequired[Stamp]
    until: NotRequired[Stamp | None]  # None if the finding holds to the record's end
    master: NotRequired[str | None]  # the tag of the loop that gives it its set point
    slave: NotRequired[str | None]  # the tag of the loop whose set point it gives


class HistoryEntry(TypedDict):
    """What one of a loop's records showed."""

    file: str
    start: Stamp | None  # None if it has no dates
    finding: str


class TagEntry(TypedDict):
    """One loop, with the finding that stands now."""

    tag: str
    file: str  # of the record on which that finding rests
    finding: str
    evidence: str
    action: str
    since: Stamp | None
    history: list[HistoryEntry]


class SharedCycle(TypedDict):
    """Loops that oscillate together."""

    period: float
    loops: list[str]
    source: str | None  # the likely one, if it is among them


class AuditSummary(ToolSummary, Provenance):
    """All of summary.json. Its lists of loops have the worst first."""

    tags: list[TagEntry]
    loops: list[RecordEntry]
    groups: list[SharedCycle]
    data_quality: list[str]
