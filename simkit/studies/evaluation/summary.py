"""The content of a study's summary.json, from which its verdict and its report are written.

What is unknown is None, since JSON has no NaN. A key that is not required belongs to some kinds of study alone, or is
missing from the results of earlier releases.
"""

from typing import NotRequired, TypedDict

from simkit.core.config.timebase import StoredTime
from simkit.interfaces.descriptions import LoopDesign
from simkit.interfaces.diagram import Diagram


class Estimated(TypedDict):
    """A mean with its 95% interval."""

    mean: float | None
    low: float | None
    high: float | None


class Score(Estimated):
    """One metric of one agent, with its median and worst runs."""

    median: float | None
    worst: float | None
    unsettled: NotRequired[int]  # runs with no finite value, which leave it without a mean


NO_SCORE = Score(mean=None, low=None, high=None, median=None, worst=None)


class Gain(Estimated):
    """Of one agent over another: a share of the other's loss, or else a difference."""

    relative: bool


class Compliance(TypedDict):
    """How well an agent keeps one requirement."""

    requirement: str
    chance_broken: Estimated  # the share of runs
    met: bool
    measured: bool  # whether the agent has a value for the metric


class OtherWinner(TypedDict):
    """A part of the study in which the overall leader is shown not to be the best."""

    signal: str
    horizon: int
    window: str
    best: list[str]


class Shortfall(TypedDict):
    """How much data it would take to tell the best agents apart."""

    replications: int
    scored_ticks: NotRequired[int]  # if one long run would do as well


class Standing(TypedDict):
    """What the verdict says of one agent."""

    rank: int | None  # None for an oracle, and for an agent that is not scored
    failed: int  # runs
    oracle: bool
    scored: bool  # whether it has a value for the ranking metric
    requirements: list[Compliance]
    gain: Gain | None  # over the baseline
    metrics: dict[str, Score]  # for the first target and horizon
    windows: dict[str, dict[str, Score]]  # the same, in each window
    overall: NotRequired[Score]  # the ranking metric, pooled over several outputs
    outputs: NotRequired[dict[str, Score]]  # and on each of them


class ControllerSummary(LoopDesign, total=False):
    """A `ControllerDescription` as it is stored. A margin that is infinite is None."""

    margins: dict[str, float | None]
    loops: dict[str, "ControllerSummary"]


class AgentSummary(Standing, ControllerSummary):
    """One agent's part of the summary. What it learned is that of the first replication."""

    type: str
    order: int  # its place in the scenario, which sets its colour
    runaways: int  # of its failed runs
    error: str | None  # the first
    parameters: dict[str, float | None]
    findings: list[str]


class MetricDefinition(TypedDict):
    """What a report needs to know of a metric. The fields are those of a `Metric`."""

    label: str
    meaning: str
    higher_is_better: bool
    share: bool


class Ranking(TypedDict):
    """What agents are ranked by."""

    rank_by: str
    rank_on: list[str] | None  # the outputs that count, if there are several
    metric_definitions: dict[str, MetricDefinition]  # of each metric that is not built in


class Judgement(Ranking):
    """What the verdict says of the study as a whole."""

    best: list[str]  # the agents that the evidence cannot rule out, in rank order
    needed: Shortfall | None
    runner_up: str | None
    lead: Gain | None  # of the first agent over the runner-up
    other_winners: list[OtherWinner]
    baseline: str | None


class StudySummary(Judgement):
    """All of summary.json."""

    agents: dict[str, AgentSummary]  # in rank order

    format: int
    name: str
    kind: str  # such as "forecasting" or "control"
    notes: str | None
    figures: list[str]  # the names of the scenario's own
    shown_metrics: list[str]

    seed: int
    replications: int
    steps: int
    warmup: int
    dt: float
    time: StoredTime
    targets: list[str]
    horizons: list[int]

    data_quality: list[str]
    advice: list[str]
    data_hash: str | None  # of a replayed log
    versions: dict[str, str]
    rerun: str  # the command

    scored: NotRequired[int]  # ticks that had a forecast and an outcome
    residuals: NotRequired[int]  # that the diagnostics rest on
    changes: NotRequired[list[str]]  # sentences on what changed in a log
    service_target: NotRequired[float]
    diagram: NotRequired[Diagram]  # of a network
    stations: NotRequired[dict[str, dict[str, dict[str, float | None]]]]  # scores by agent, station and metric
    tuned: NotRequired[dict[str, dict[str, float]]]  # each agent's settings, as `tune` found them


class SweepPoint(TypedDict):
    """The outcome at one point of a sweep's grid."""

    values: list[object]  # of the grid's keys
    best: list[str]
    failed: dict[str, int]  # runs, by agent
    scores: dict[str, Score]  # on the ranking metric


class SweepSummary(Ranking):
    """All of a sweep's summary.json."""

    format: int
    kind: str
    name: str
    grid: dict[str, list[object]]  # the values of each key
    verdict: str
    oracles: list[str]
    agents_in_order: list[str]
    points: list[SweepPoint]
    seed: int
    data_hash: str | None
    versions: dict[str, str]
    rerun: str
