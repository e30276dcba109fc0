"""Generalised minimum variance control, after Clarke and Gawthrop (1975)."""

from typing import NamedTuple

from simkit.agents.controllers.adaptive.agent_model import EstimatorSettings, Responses, choose
from simkit.agents.controllers.adaptive.settings import require_single_loop
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import implements
from simkit.core.config.settings import NonNegative
from simkit.interfaces.context import Context

FIRST_EFFECT = 0.05  # of the largest; a smaller response is taken for part of the delay


class OneStep(NamedTuple):
    penalty: float


@implements(choose, OneStep)
def _choose(rule: OneStep, responses: Responses, setpoints: Floats, held: Floats, moves: Floats) -> None:
    steps = responses.steps[0, :, 0]
    largest = 0.0
    for value in steps:
        largest = max(largest, abs(value))
    delay = 1
    while delay < steps.size - 1 and abs(steps[delay]) < FIRST_EFFECT * largest:
        delay += 1
    setpoint = setpoints[min(delay, setpoints.shape[0] - 1), 0]
    error = setpoint - responses.free[0, delay]
    moves[0] = error / (steps[delay] * (1.0 + rule.penalty + responses.caution[0]))


class MinimumVariance(EstimatorSettings):
    """Minimises the squared error at the first tick that the input can reach, plus a penalty on the move."""

    move_penalty: NonNegative = 1.0
    """Relative to the square of the move's first effect. 0 gives minimum variance, which a plant with an unstable
    inverse cannot bear."""

    tunable = {"move_penalty": (0.01, 100.0)}

    def rule(self, context: Context, order: int) -> tuple[OneStep, int]:
        require_single_loop(context)
        return OneStep(float(self.move_penalty)), order
