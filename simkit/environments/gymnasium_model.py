"""A Gymnasium `Env` as an environment. Only Python can give one, since it is code."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import simpy

from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError
from simkit.environments.plants.actuators import Limits
from simkit.environments.python_model import PythonModel, PythonSimulator
from simkit.interfaces.environment import Simulator, Timing
from simkit.interfaces.metrics import Metric

REWARD = Metric("reward", "The sum of the rewards, over the number of episodes begun.", higher_is_better=True)


def _names(letter: str, count: int) -> list[str]:
    return [letter] if count == 1 else [f"{letter}{number}" for number in range(1, count + 1)]


class Episodes:
    """Steps an `Env` once a tick, and resets it when an episode ends. Its outputs are y1, y2, … and its inputs u1, …"""

    def __init__(self, env: object) -> None:
        try:
            from gymnasium import Env, spaces
        except ImportError:
            raise InputError(
                "has no `drive`, and as an Env it needs Gymnasium; install the `gym` extra.", "type"
            ) from None
        if not isinstance(env, Env):
            raise InputError(f"gave a {type(env).__name__}; a function must return a Gymnasium Env.", "type")
        self.env = env
        actions = env.action_space
        if isinstance(actions, spaces.Box):
            self.low = actions.low.ravel()
            self.high = actions.high.ravel()
        elif isinstance(actions, spaces.Discrete | spaces.MultiDiscrete):
            self.low = np.ravel(actions.start)
            self.high = self.low + np.ravel(actions.n if isinstance(actions, spaces.Discrete) else actions.nvec) - 1
        else:
            raise InputError(f"has the action space {actions}; use a Box, a Discrete or a MultiDiscrete.", "type")
        self.inputs = _names("u", self.low.size)
        self.integer_inputs = self.inputs if np.issubdtype(actions.dtype, np.integer) else []
        self._keeps_numbers = isinstance(env.observation_space, spaces.Discrete | spaces.MultiDiscrete)
        self._flatten = spaces.flatten
        self.outputs = _names("y", self._numbers(env.observation_space.sample()).size)

    def _numbers(self, observation: object) -> Floats:
        flat: Any = observation if self._keeps_numbers else self._flatten(self.env.observation_space, observation)
        return np.ravel(flat).astype(float)

    def start(self, clock: simpy.Environment, random: np.random.Generator) -> None:
        self.random = random
        self.total_reward = 0.0
        self.episodes = 0
        self._reset()

    def _reset(self) -> None:
        """Each episode has a seed of its own, so that every agent meets the same ones in the same order."""
        self.observation, _ = self.env.reset(seed=int(self.random.integers(2**31)))
        self.is_counted = False

    def sample(self) -> Floats:
        return self._numbers(self.observation)

    def drive(self, inputs: float | Mapping[str, float]) -> None:
        values = [inputs[name] for name in self.inputs] if isinstance(inputs, Mapping) else [inputs]
        space = self.env.action_space
        action = np.array(values, dtype=space.dtype).reshape(space.shape)
        self.observation, reward, terminated, truncated, _ = self.env.step(action if action.ndim else action.item())
        self.total_reward += float(reward)
        if not self.is_counted:
            self.episodes += 1
            self.is_counted = True
        if terminated or truncated:
            self._reset()

    def reset_metrics(self) -> None:
        self.total_reward = 0.0
        self.episodes = 0
        self.is_counted = False

    def metrics(self) -> dict[str, float]:
        return {"reward": self.total_reward / self.episodes}


class GymnasiumModel(PythonModel):
    """`source` is an `Env`, which is copied for each run, or a class or a function that makes one."""

    def create(self, **offered: object) -> Episodes:
        is_factory = callable(self.source) and not isinstance(self.source, type)
        return Episodes(self.source(**self.options) if is_factory else super().create())

    def open(self, timing: Timing) -> Simulator:
        episodes = self.create()
        of_actions = {"low": episodes.low.astype(float).tolist(), "high": episodes.high.astype(float).tolist()}
        given = self.limits.model_dump(exclude_none=True)
        limits = Limits.model_construct(**(of_actions | given))  # unchecked, since an action may be unbounded
        simulator = PythonSimulator(self.model_copy(update={"limits": limits}), timing)
        simulator.metrics = {"reward": REWARD}
        simulator.names_metrics_late = False
        return simulator
