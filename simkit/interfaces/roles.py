"""The things that an agent can be. Each is settings that build a fresh learner for one run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self, cast

import numpy as np

from simkit.compiling.blocks import Block
from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError
from simkit.core.config.registry import AGENTS
from simkit.core.config.settings import Numbers, Settings, Typed
from simkit.core.config.times import Span
from simkit.interfaces.context import Context
from simkit.interfaces.descriptions import ControllerDescription
from simkit.methods.linear import LinearModel
from simkit.methods.margins import feedback_part, margins
from simkit.methods.reaction_curve import ReactionCurve, reaction_curve, unknown_reaction

if TYPE_CHECKING:
    from simkit.interfaces.forecaster import Forecaster

Range = tuple[float, float]
FACTORS: Range = (0.7, 1.0)


class AgentSettings(Typed):
    role: ClassVar[str]
    tunable: ClassVar[dict[str, Range]] = {}
    saveable: ClassVar[bool] = True

    @property
    def is_oracle(self) -> bool:
        """Whether it knows the truth, and so is shown and never ranked."""
        return False

    def located(self, folder: Path) -> Self:
        """With any path made absolute, from the scenario's folder."""
        return self

    def completed(self, defaults: Mapping[str, object]) -> Self:
        """With what the environment knows of the keys that were left out."""
        left_out = type(self).model_fields.keys() - self.model_fields_set
        known = {key: value for key, value in defaults.items() if key in left_out}
        return self.model_copy(update=known) if known else self

    def knobs(self) -> dict[str, Range]:
        """The dotted keys that `simkit tune` varies by default, each with its range."""
        return self.tunable


def parse_agent(given: object) -> AgentSettings:
    """Return an agent's settings, from a type's name, a mapping with `type`, or a user's own class or object."""
    return cast(AgentSettings, AGENTS.parse(given))


class ForecasterSettings(AgentSettings):
    role = "forecaster"

    def build(self, context: Context, target: str) -> "Forecaster":
        raise NotImplementedError


class SensorRange(Settings):
    """The lowest and the highest reading that a sensor can give. Each takes one value, or one for each output."""

    low: Numbers | None = None
    """The lowest reading, if there is one."""
    high: Numbers | None = None
    """The highest reading, if there is one."""


class ControllerSettings(AgentSettings):
    role = "controller"
    bumpless: ClassVar[bool] = False  # its law takes an input back without a bump by itself
    screens: ClassVar[bool] = True  # its readings are screened for faults
    needs_setpoints: ClassVar[bool] = True  # so it gets the usual ones in a scenario that gives none

    sensor_timeout: Span | None = None
    """How long a sensor may be silent, wild or frozen before the inputs that depend on it go to `safe_input`. By
    default 30 ticks, or four times a slow sensor's period. A reading that may be right although it stands still, as
    in a dead time or at the end of its range, is also given the time that the plant needs to answer."""
    sensor_range: SensorRange | None = None
    """`low` and `high`. A reading that sticks at one of these is a bound, and one that sticks anywhere else is frozen.
    By default the controller finds out by moving the input."""
    safe_input: Numbers | None = None
    """One value, or one for each input. By default, the input that last held the loop steady."""

    @property
    def is_structure(self) -> bool:
        """Whether it is more than feedback from the outputs straight to the inputs."""
        return False

    @property
    def watches_sensors(self) -> bool:
        """Whether its station follows every reading, and goes to the safe inputs when a sensor fails."""
        return True

    def starting(self, context: Context) -> Context:
        """The context in which it starts, if it decides what the inputs were before tick 0."""
        return context

    # Wherever a method takes `law`, it is what this class's `build` returned, so a subclass names its own type.

    def foresee(self, law: Any, context: Context, start: int, truth: Mapping[str, Floats]) -> None:
        """An oracle, and no other controller, is shown the truth of the ticks from `start` before they are run."""

    def view(self, context: Context) -> Context:
        """What its law is built for. By default it leaves out the outputs that have no set point."""
        return context.narrowed() if context.loop.measured else context

    def controlled(self, context: Context) -> tuple[str, ...]:
        """The outputs whose set points it must be given."""
        return context.controlled

    def build(self, context: Context) -> tuple[NamedTuple, list[str]]:
        """A law, which implements `steer`, and the names of its diagnostics."""
        raise NotImplementedError

    def retune(self, law: Any, context: Context) -> None:
        """Put these settings into a law whose state has been copied from one that had others."""

    def reliance(self, law: Any, context: Context) -> np.ndarray:
        """For each output and each input, whether the input depends on that reading."""
        return np.outer(
            [name not in context.loop.measured for name in context.targets], np.ones(len(context.moved), bool)
        )

    def reaction(self, law: Any, context: Context) -> ReactionCurve:
        """How soon each output answers each input, by which a still reading is judged. By default, as the nominal
        model does."""
        if context.plant.nominal and self.screens:
            return reaction_curve(context.loop_model)
        return unknown_reaction(len(context.targets), len(context.moved))

    def sensor_ends(self, context: Context) -> tuple[Floats, Floats]:
        """The bottom and the top of each output's sensor range. An end that is not given is NaN."""
        if self.sensor_range and not (self.screens or self.is_structure):
            raise InputError("has no effect on a controller that judges its own readings; remove it.", "sensor_range")
        given = self.sensor_range or SensorRange()
        count = len(context.targets)
        for end in (given.low, given.high):
            if end and len(end) not in (1, count):
                raise InputError(f"needs one value, or one for each of {', '.join(context.targets)}.", "sensor_range")
        bottom = np.full(count, given.low or np.nan, dtype=float)
        top = np.full(count, given.high or np.nan, dtype=float)
        if (bottom >= top).any():
            raise InputError("needs `low` below `high`; swap them.", "sensor_range")
        return bottom, top

    def safe_inputs(self, context: Context) -> Floats:
        if self.safe_input and len(self.safe_input) not in (1, len(context.moved)):
            raise InputError(f"needs one value, or one for each of {', '.join(context.moved)}.", "safe_input")
        return np.full(len(context.moved), self.safe_input or np.nan, dtype=float)

    def linear(self, law: Any, context: Context) -> LinearModel | None:
        """If the law is fixed and linear within the limits: from the outputs, set points and disturbances to the
        inputs."""
        return None

    def margins(self, controller: Any) -> dict[str, float] | None:
        """Return the margins of the loop as it stands: by default, those of its linear law on the nominal model.

        `controller` is the running `Controller`, which belongs to a layer above this one.
        """
        context = controller.view
        linear = controller.linear()
        if not linear or not context.plant.nominal:
            return None
        return margins(context.loop_model, feedback_part(linear, len(context.targets)), context.dt)

    def described(self, law: Any, context: Context) -> ControllerDescription:
        """What the summary should say of its settings."""
        return {}

    def findings(self, law: Any, context: Context) -> list[str]:
        """Sentences on what it did in a run."""
        return []


class PolicySettings(ControllerSettings):
    """A controller that follows no set point. It reads the signals that it needs by name, and takes them as true.

    Its law is given a `PolicyStatus`. It has no safe mode, unless `sensor_timeout` or `safe_input` asks for one.
    """

    bumpless = True
    screens = False
    needs_setpoints = False

    @property
    def watches_sensors(self) -> bool:
        return any(key is not None for key in (self.sensor_timeout, self.sensor_range, self.safe_input))

    def view(self, context: Context) -> Context:
        return context


class DetectorSettings(AgentSettings):
    role = "detector"

    def build(self, context: Context) -> Block:
        """A block with the port `learn`, whose state has `alarms`. It watches the first target."""
        raise NotImplementedError


class FlowEstimator(Protocol):
    def __call__(self, loads: Floats) -> tuple[Floats, Floats]:
        """Take one tick's link counts. Returns an estimate of that tick's flows, and a forecast of the next's."""


class FlowSettings(AgentSettings):
    role = "flow estimator"

    def build(self, routing: Floats, flows: Sequence[str]) -> FlowEstimator:
        """`routing` is (links, flows): 1 where a link counts a flow."""
        raise NotImplementedError


class Oracle(AgentSettings):
    """Knows the truth, all but the noise to come. It shows the limit, and is never ranked."""

    role = "oracle"

    @property
    def is_oracle(self) -> bool:
        return True
