"""The things that an agent can be. Each is settings that build a fresh learner for one run."""

from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from simkit.compiling.blocks import Block
from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError
from simkit.core.config.settings import Numbers, Typed
from simkit.core.config.times import Span
from simkit.interfaces.context import Context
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

    def knobs(self) -> dict[str, Range]:
        """The dotted keys that `simkit tune` varies by default, each with its range."""
        return self.tunable


class ForecasterSettings(AgentSettings):
    role = "forecaster"

    def build(self, context: Context, target: str) -> "Forecaster":
        raise NotImplementedError


class ControllerSettings(AgentSettings):
    role = "controller"
    bumpless: ClassVar[bool] = False  # its law takes an input back without a bump by itself
    screens: ClassVar[bool] = True  # its readings are screened for faults

    sensor_timeout: Span | None = None
    """How long a sensor may be silent, wild or frozen before the inputs that depend on it go to `safe_input`. By
    default 30 ticks, or four times a slow sensor's period. A reading that may be right although it stands still, as
    in a dead time or at the end of its range, is also given the time that the plant needs to answer."""
    safe_input: Numbers | None = None
    """One value, or one for each input. By default, the input that last held the loop steady."""

    @property
    def is_structure(self) -> bool:
        """Whether it is more than feedback from the outputs straight to the inputs."""
        return False

    def view(self, context: Context) -> Context:
        """What its law is built for. By default it leaves out the outputs that have no set point."""
        return context.narrowed() if context.measured else context

    def controlled(self, context: Context) -> tuple[str, ...]:
        """The outputs whose set points it must be given."""
        return context.controlled

    def build(self, context: Context) -> tuple[Any, list[str]]:
        """A law, which implements `steer`, and the names of its diagnostics."""
        raise NotImplementedError

    def retune(self, law: Any, context: Context) -> None:
        """Put these settings into a law whose state has been copied from one that had others."""

    def reliance(self, law: Any, context: Context) -> np.ndarray:
        """For each output and each input, whether the input depends on that reading."""
        return np.outer([name not in context.measured for name in context.targets], np.ones(len(context.moved), bool))

    def reaction(self, law: Any, context: Context) -> ReactionCurve:
        """How soon each output answers each input, by which a still reading is judged. By default, as the nominal
        model does."""
        if context.nominal and self.screens:
            return reaction_curve(context.loop_model)
        return unknown_reaction(len(context.targets), len(context.moved))

    def safe_inputs(self, context: Context) -> Floats:
        if self.safe_input and len(self.safe_input) not in (1, len(context.moved)):
            raise InputError(f"needs one value, or one for each of {', '.join(context.moved)}.", "safe_input")
        return np.full(len(context.moved), self.safe_input or np.nan, dtype=float)

    def linear(self, law: Any, context: Context) -> LinearModel | None:
        """If the law is fixed and linear within the limits: from the outputs, set points and disturbances to the
        inputs."""
        return None

    def margins(self, controller: Any) -> dict[str, float] | None:
        """Of the loop as it stands. By default, those of its linear law on the nominal model."""
        context, linear = controller.view, controller.linear()
        return (
            margins(context.loop_model, feedback_part(linear, len(context.targets)), context.dt)
            if linear and context.nominal
            else None
        )

    def described(self, law: Any, context: Context) -> dict[str, Any]:
        """What the summary should say of its settings."""
        return {}

    def findings(self, law: Any, context: Context) -> list[str]:
        """Sentences on what it did in a run."""
        return []


class DetectorSettings(AgentSettings):
    role = "detector"

    def build(self, context: Context) -> Block:
        """A block with the port `learn`, whose state has `alarms`. It watches the first target."""
        raise NotImplementedError


class StaffingSettings(AgentSettings):
    role = "staffing policy"

    def build(self, context: Context, ticks: int) -> Any:
        """A state that implements `staff`. With a forecaster, its `servers` are filled for each chunk of `ticks`."""
        raise NotImplementedError

    def demand_forecaster(self) -> AgentSettings | None:
        """The agent whose forecasts `plan` turns into servers, if the policy has one."""
        return None

    def first_servers(self) -> int | None:
        """How many are at work at tick 0, if the policy decides that."""
        return None

    def plan(self, context: Context, issued: Any) -> Floats:
        """The servers wanted at each origin, given forecasts of the next tick and of one a boot time later."""
        raise NotImplementedError


class FlowEstimator(Protocol):
    def __call__(self, loads: Floats) -> tuple[Floats, Floats]:
        """Take one tick's link counts. Returns an estimate of that tick's flows, and a forecast of the next's."""


class FlowSettings(AgentSettings):
    role = "flow estimator"

    def build(self, context: Context) -> FlowEstimator:
        raise NotImplementedError


class Oracle(AgentSettings):
    """Knows the truth, all but the noise to come. It shows the limit, and is never ranked."""

    role = "oracle"
