"""The things that an agent can be. Each is settings that build a fresh learner for one run."""

from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from simkit.compiling.blocks import Block
from simkit.compiling.fields import Floats
from simkit.config.settings import Typed
from simkit.interfaces.context import Context
from simkit.methods.linear import LinearModel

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

    def build(self, context: Context) -> tuple[Block, list[str]]:
        """A block with the ports `learn`, `act` and `diagnose`, and the names of its diagnostics."""
        raise NotImplementedError

    def linear(self, state: Any, context: Context) -> LinearModel | None:
        """If its law is fixed and linear within the limits: the system from the outputs to minus the inputs."""
        return None

    def described(self, state: Any, context: Context) -> dict[str, Any]:
        """What the summary should say of its settings."""
        return {}

    def findings(self, state: Any, context: Context) -> list[str]:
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
