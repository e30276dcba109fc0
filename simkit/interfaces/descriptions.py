"""What a controller tells of its settings, for a study's summary. docs/structures.md describes the keys."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

# Each key has one value for a single loop, and otherwise a list. `input` is a name, and None stands for infinity.
PidForms = dict[str, float | str | Sequence[float | str | None] | None]


class LoopWiring(TypedDict):
    """The place of one loop in a structure."""

    type: str
    measures: str
    moves: list[str]  # inputs of the plant, or an inner loop
    setpoint: NotRequired[float]
    select: NotRequired[Literal["low", "high"]]
    ratio_to: NotRequired[str]


class PidKeys(TypedDict):
    """A design as the keys of a `pid`, with times in seconds."""

    gain: list[float]
    integral_time: list[float | str] | None
    derivative_time: list[float | str]


class ScheduledGains(PidKeys):
    """A gain schedule. Each list has a value for each operating point."""

    signal: str
    at: list[float]


class LoopDesign(TypedDict, total=False):
    """The settings of one loop. It has those keys that apply to it."""

    tuning: PidForms
    wiring: LoopWiring
    feedforward: dict[str, dict[str, float]]  # the gain, lead, lag and delay for each measured disturbance
    schedule: ScheduledGains


class ControllerDescription(LoopDesign, total=False):
    """A controller's settings and its stability margins. A structure of several loops describes each by name."""

    margins: dict[str, float]
    loops: dict[str, "ControllerDescription"]
