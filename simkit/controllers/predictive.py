"""Predictive control with input limits."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from simkit.compiling.fields import Floats
from simkit.compiling.kernels import implements, inlined
from simkit.compiling.simd import PADDING
from simkit.config import limits
from simkit.config.errors import InputError
from simkit.config.settings import NonNegative, Positive, one_or_many
from simkit.controllers.adaptive import AdaptiveSettings, Responses, choose
from simkit.interfaces.context import Context
from simkit.methods.kalman import dot
from simkit.methods.quadratic import BoxQp, minimise, new_box_qp
from simkit.plants.schedule import for_each

LOOKS_PAST_DELAY = 10  # ticks, by default


class MovePlan(NamedTuple):
    """The unknowns are each input's distance from its held value, at each of the next few ticks. The last lasts."""

    problem: BoxQp
    penalty: float
    roots: Floats  # of the outputs' weights
    effects: Floats  # of each unknown on each output at each coming tick, weighted, and padded to whole packets
    errors: Floats  # that would be there without a move, alike


@inlined
def _set_tracking(rule: MovePlan, responses: Responses, setpoints: Floats) -> None:
    effects, (outputs, ticks, inputs) = rule.effects, responses.steps.shape
    moves = effects.shape[0] // inputs
    for output in range(outputs):
        root, steps, first = rule.roots[output], responses.steps[output], output * (ticks - 1) - 1
        for j in range(1, ticks):
            error = setpoints[min(j, setpoints.shape[0] - 1), output] - responses.free[output, j]
            rule.errors[first + j] = root * error
        for move in range(moves):
            for k in range(inputs):
                ended = 0.0  # the response to the step back, one tick later; the last move has none
                for j in range(1, ticks - move):
                    effects[move * inputs + k, first + move + j] = root * (steps[j, k] - ended)
                    ended = steps[j, k] * (move < moves - 1)
    for a in range(effects.shape[0]):
        rule.problem.g[a] = dot(effects[a], rule.errors)
        for b in range(a + 1):
            rule.problem.H[a, b] = dot(effects[a], effects[b])


@implements(choose, MovePlan)
def _choose(rule: MovePlan, responses: Responses, setpoints: Floats, held: Floats, moves: Floats) -> None:
    problem, actuators, n, inputs = rule.problem, responses.limits, rule.effects.shape[0], held.size
    _set_tracking(rule, responses, setpoints)
    for k in range(inputs):
        penalty = (
            (rule.penalty + responses.caution[k])
            * problem.H[n - inputs + k, n - inputs + k]
            / (responses.free.shape[1] - 1)
        )
        for a in range(k, n, inputs):
            problem.H[a, a] += penalty * (2.0 if a + inputs < n else 1.0)
            if a >= inputs:
                problem.H[a, a - inputs] -= penalty
            reach = actuators.rate[k] * (a // inputs + 1)
            problem.low[a], problem.high[a] = (
                max(actuators.low[k] - held[k], -reach),
                min(actuators.high[k] - held[k], reach),
            )
    for a in range(n):
        for b in range(a):
            problem.H[b, a] = problem.H[a, b]
    minimise(problem)
    for k in range(inputs):
        moves[k] = problem.x[k]


class Predictive(AdaptiveSettings):
    """Plans a few moves to minimise the tracking error over a horizon, within the input limits. With its default
    estimator it is the self-tuner to start from."""

    horizon: int | None = Field(None, ge=1, le=limits.HORIZON)
    """Ticks that it looks ahead. By default, ten past the model's longest lag."""
    moves: int = Field(3, ge=1, le=20)
    """How many moves it plans."""
    move_penalty: Positive = 0.05
    """On each move's square, relative to the mean square of its effect over the horizon. Larger is gentler."""
    output_weight: Annotated[list[NonNegative], one_or_many(float)] = [1.0]
    """One, or one for each output."""

    tunable = {"move_penalty": (0.001, 100.0)}

    def rule(self, context: Context, order: int) -> tuple[MovePlan, int]:
        horizon, n = self.horizon or min(order + LOOKS_PAST_DELAY, limits.HORIZON), self.moves * len(context.moved)
        if horizon < self.moves:
            raise InputError(f"is {horizon}, which is shorter than the {self.moves} moves; raise it.", "horizon")
        weights = np.array(for_each(self.output_weight, context.targets, "output_weight"))
        width = -(-horizon * weights.size // PADDING) * PADDING
        effects, errors = np.zeros((n, width)), np.zeros(width)
        return MovePlan(new_box_qp(n), float(self.move_penalty), np.sqrt(weights), effects, errors), horizon
