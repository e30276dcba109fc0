"""The four things that an agent can be. Each is settings that build a fresh learner for one run."""

from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from simkit.core.context import Context
from simkit.core.settings import Settings
from simkit.jit import Floats

if TYPE_CHECKING:
    from simkit.core.forecaster import Forecaster


class Typed(Settings):
    """Settings that are chosen by their `type` key."""

    type: str = ""

    def written(self) -> dict[str, Any]:
        """As a scenario would give them."""
        return self.model_dump(mode="json", exclude_none=True)


class AgentSettings(Typed):
    role: ClassVar[str]


class ForecasterSettings(AgentSettings):
    role = "forecaster"

    def build(self, context: Context, target: str) -> "Forecaster":
        raise NotImplementedError


class ControllerSettings(AgentSettings):
    role = "controller"

    def build(self, context: Context) -> tuple[Any, list[str]]:
        """A state that implements `learn`, `act` and `annotate`, and the names of its notes."""
        raise NotImplementedError


class StaffingSettings(AgentSettings):
    role = "staffing policy"

    def build(self, context: Context) -> Any:
        """A state that implements `staff`."""
        raise NotImplementedError

    def demand_forecaster(self) -> AgentSettings | None:
        """The agent whose forecasts `plan` turns into servers, if the policy has one."""
        return None

    def plan(self, context: Context, issued: Any) -> Floats:
        """The servers wanted at each origin, given forecasts of the ticks in which they would start work."""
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
