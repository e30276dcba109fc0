"""A closed-loop study, stepped by the caller through Gymnasium's interface."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.fields import Floats
from simkit.core.config.documents import Document
from simkit.core.config.errors import InputError
from simkit.core.simulation.loop import finish_tick, start_tick
from simkit.environments.plants.equations.formulas import Formula
from simkit.interfaces.history import slot
from simkit.interfaces.segments import WHOLE
from simkit.studies.control import Control
from simkit.studies.controller_run import ControllerRun
from simkit.studies.study import Trial

CHUNK_TICKS = 256  # so that a reset draws little that the episode may not reach
FAILED_REWARD = -1e9  # for a run that has no score, where the reward comes only at the end
_ERROR_POWERS = {"tracking_mse": 2, "tracking_mae": 1}


class ScenarioEnv(gymnasium.Env[Floats, Floats]):
    """Make one with `simkit.gym_env`.

    An observation holds the newest reading of each output that has arrived. `info` has the `setpoint` and the measured
    `disturbances` by name and, at the end of an episode, all of the scenario's `metrics`.

    A metric that is a mean over ticks gives a reward at each tick. Any other gives one reward, at the end.
    """

    metadata = {"render_modes": []}

    def __init__(self, study: Control, document: Document) -> None:
        self.study = study
        self.document = document
        limits = study.pool.templates[study.names[0]].actuators
        self.action_space = gymnasium.spaces.Box(limits.low, limits.high, dtype=np.float64)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (len(study.context.targets),), np.float64)
        formula = study.custom.of_signals.get(study.rank_by)
        is_known_each_tick = formula and not set(formula.names) & set(study.simulator.extra_signals)
        self._formula: Formula | None = formula if is_known_each_tick else None
        self._run: ControllerRun | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        """`options={"replication": 7}` gives the draws that the scenario's agents meet in that replication."""
        super().reset(seed=seed)
        number = (options or {}).get("replication")
        number = int(self.np_random.integers(2**62)) if number is None else number
        self._trial = Trial(number, {0: self.study.custom.recorder()}, self.study.new_outcome(), reuses_agents=False)
        self._run = ControllerRun(self.study, self._trial, index=0)
        self._readings = np.zeros(len(self.study.context.targets))
        self._tick = 0
        self._open_chunk(self._run)
        self._sample(self._run)
        return self._readings.copy(), self._info()

    def step(self, action: ArrayLike) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        if (run := self._run) is None:
            raise gymnasium.error.ResetNeeded("Call `reset` to begin an episode.")
        run.controller.station.law.rows[0] = self._checked(action)
        run.controller.loop.call(finish_tick, self._row)
        reward = self._tick_reward(run)
        self._tick += 1
        run.loop.ticks_run = self._tick

        is_over = self._tick == self.study.steps
        with self.study.attempt(self._trial, 0):
            if self._row == len(self._chunk.values):
                run.add(run.loop.close_chunk(self._start, self._chunk, self._truth))
                if is_over:
                    run.finish()
                self._open_chunk(run)
            if not self._sample(run) and not is_over:
                run.finish()  # which says how it diverged
        has_failed = bool(self._trial.outcome.failed[0, 0])
        info = self._info()
        if is_over or has_failed:
            reward += self._end_episode(info)
        return self._readings.copy(), reward, has_failed and not is_over, is_over, info

    def _checked(self, action: ArrayLike) -> Floats:
        inputs = np.ravel(np.asarray(action, dtype=float))
        if inputs.size != len(self.study.context.moved) or not np.isfinite(inputs).all():
            moved = ", ".join(self.study.context.moved)
            raise InputError(f"The action is {action!r:.60}; give a finite number for each of {moved}.")
        return inputs

    @property
    def _row(self) -> int:
        return self._tick - self._start

    def _open_chunk(self, run: ControllerRun) -> None:
        """After the last tick, one more is sampled for the final observation."""
        self._start = self._tick
        count = max(min(CHUNK_TICKS, self.study.chunk_ticks, self.study.steps - self._tick), 1)
        self._chunk, self._truth = run.loop.open_chunk(self._start, self._start + count)
        run.controller.loop.replace(chunk=self._chunk)

    def _sample(self, run: ControllerRun) -> bool:
        """Returns False if the loop has diverged."""
        loop = run.controller.loop
        if loop.simulation:
            loop.simulation.catch_up(self._tick)
        if not loop.call(start_tick, self._row):
            return False
        history = loop.state.history
        for tick in range(history.changed[0], self._tick + 1):
            arrived = history.values[slot(history.values, tick), : self._readings.size]
            np.copyto(self._readings, arrived, where=~np.isnan(arrived))
        return True

    def _info(self) -> dict[str, object]:
        context = self.study.context
        row = min(self._row, len(self._chunk.values) - 1)
        first_disturbance = len(context.signals) - context.disturbances
        disturbances = self._chunk.values[row, first_disturbance:].tolist()
        return {
            "setpoint": {context.targets[k]: float(self._chunk.setpoints[row, k]) for k in self.study.scored},
            "disturbances": dict(zip(context.signals[first_disturbance:], disturbances)),
        }

    @property
    def _rewards_each_tick(self) -> bool:
        return self._formula is not None or self.study.rank_by in _ERROR_POWERS

    def _as_reward(self, value: float) -> float:
        metric = self.study.metrics[self.study.rank_by]
        return value if metric.higher_is_better else -value

    def _tick_reward(self, run: ControllerRun) -> float:
        """Of the tick that has just been acted on: its outputs, and the inputs that were then applied."""
        if not self._rewards_each_tick:
            return 0.0
        tick = run.loop.ticks(self._start, self._chunk, self._truth, slice(self._row, self._row + 1))
        if self._formula is None:
            outputs, setpoints = self.study.tracked(tick)
            return -float(np.mean(np.abs(outputs - setpoints) ** _ERROR_POWERS[self.study.rank_by]))
        signals, derived = run.signals(tick)
        return self._as_reward(float(np.nansum(self._formula.evaluate(derived | signals))))

    def _end_episode(self, info: dict[str, object]) -> float:
        """Returns the final reward."""
        self._run = None
        with self.document.located():
            outcome = self.study.score(self._trial)
        metrics: dict[str, float] = {}
        for cell, value in zip(self.study.cells, outcome.scores[0, :, 0].tolist()):
            if cell.window == WHOLE:
                metrics.setdefault(cell.metric, value)
        info["metrics"] = metrics
        if outcome.errors:
            info["error"] = outcome.errors[self.study.names[0]]
        if self._rewards_each_tick:
            return 0.0
        value = metrics[self.study.rank_by]
        return self._as_reward(value) if np.isfinite(value) else FAILED_REWARD
