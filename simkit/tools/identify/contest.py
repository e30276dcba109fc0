"""A scenario in which the settings for an identified plant compete with the running ones and with other controllers."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from simkit.compiling.fields import Floats, Ints
from simkit.core.config.errors import argument
from simkit.methods.process import Process
from simkit.tools.identify.identified_log import IdentifiedLog
from simkit.tools.identify.replay import Replay, cost_expression, performance, replay_of
from simkit.tools.identify.step_tests import rounded
from simkit.tools.identify.summary import IdentifySummary

HELD_FOR = 6.0  # response times, each step of a contest
SHORTEST_HOLD = 150  # ticks
LONGEST_HOLD = 20_000
STEP_SHARE = 0.25  # of an input's range in the log
INTEGRATOR_RAMP = 1 / 15  # of a hold: the time in which such a step would carry an integrator to its new set point
MOVES_PER_INPUT = 3.0  # steps' worth of valve travel that a contest needs: a set point there and back, and half a load
MOST_POINTS = 1000  # of a schedule that is replayed
REPLICATIONS = 20
INPUT_WEIGHT = 0.05  # of a whole step of the input, against a whole step of the set point, for `lqg`
Scenario = dict[str, object]  # or a part of one, as it is written in YAML


def scenario_head(name: str, dt: float, limits_are_given: bool) -> Scenario:
    """Return the keys with which every contest begins."""
    limits = "those that were given"
    if not limits_are_given:
        limits = f"the range that the log shows; give {argument('limits')} for wider ones"
    return {
        "name": f"Controllers for {name}"[:200],
        "notes": f"Each replication draws its plant from the fit's uncertainty. The limits are {limits}.",
        "dt": dt,
        "replications": REPLICATIONS,
    }


def there_and_back(start: float, rise: float, times: Iterator[int]) -> Scenario:
    """Return a schedule that steps at the next of these ticks, and returns at the one after."""
    jumps = {f"{next(times)} ticks": rounded(value, 6) for value in (start + rise, start)}
    return {"start": rounded(start, 6), "jumps": jumps}


def _schedule(values: Floats, dt: float) -> Scenario:
    """Return a series as its jumps if it has few, and otherwise as evenly spaced points."""

    def at_times(ticks: Ints) -> dict[float, float]:
        return {rounded(tick * dt, 12): rounded(values[tick], 7) for tick in ticks.tolist()}

    changes = np.flatnonzero(np.diff(values)) + 1
    if changes.size < min(MOST_POINTS, values.size / 10):
        return {"start": rounded(values[0], 7), "jumps": at_times(changes)}
    return {"points": at_times(np.unique(np.linspace(0, values.size - 1, MOST_POINTS).astype(int)))}


def _pid_agent(settings: Mapping[str, object]) -> Scenario:
    keys = "gain", "integral_time", "derivative_time", "setpoint_weight", "input"
    return {"type": "pid", **{key: settings[key] for key in keys if settings.get(key) is not None}}


class _Contest:
    """The paths that a log tells, which of their inputs are moved, and the size of a step in each signal."""

    def __init__(self, identified: IdentifiedLog) -> None:
        self.identified = identified
        self.model = identified.model
        self.paths = self.model.determined()
        self.resting = self.model.resting()
        inputs = list(dict.fromkeys(name for paths in self.paths.values() for name in paths))
        in_loops = {loop.input for loop in identified.loops}
        self.moved = [name for name in inputs if name in in_loops] or inputs
        self.measured = [name for name in inputs if name not in self.moved]
        slowest = max(path.response_time for paths in self.paths.values() for path in paths.values())
        self.hold = int(np.clip(HELD_FOR * slowest / self.model.dt, SHORTEST_HOLD, LONGEST_HOLD))
        self.input_steps = {name: self._input_step(name) for name in inputs}
        self.setpoint_steps = {output: self._setpoint_step(output) for output in self.paths}

    def _input_step(self, name: str) -> float:
        """It is towards the side that has more room."""
        low, high = self.model.limits[name]
        step = STEP_SHARE * min(float(np.ptp(self.identified.log.inputs[name].filled)), high - low)
        return step if high - self.resting[name] > self.resting[name] - low else -step

    def _rise(self, name: str, path: Process) -> float:
        ramp_time = INTEGRATOR_RAMP * self.hold * self.model.dt
        return float(path.figures["gain"] * self.input_steps[name] * ramp_time**path.integrators)

    def _setpoint_step(self, output: str) -> float:
        """It is one that the inputs can answer. An integrator could go anywhere, and is kept where the log had it."""
        paths = {name: path for name, path in self.paths[output].items() if name in self.moved}
        rise = max((self._rise(name, path) for name, path in paths.items()), key=abs) / len(self.paths)
        if not any(path.integrates for path in paths.values()):
            return rise
        readings = self.identified.log.outputs[output].signal.filled
        room = max(readings.min() - self.resting[output], readings.max() - self.resting[output], key=abs)
        return float(np.copysign(min(abs(rise), abs(room)), room))

    def _plant(self) -> Scenario:
        """Return the keys with which the environment begins."""
        lows, highs = zip(*(self.model.limits[name] for name in self.moved))
        return {"type": "identified", "file": ".", "limits": {"low": list(lows), "high": list(highs)}}

    def steps(self) -> Scenario:
        """Return steps of each set point, each load and each measured disturbance, in turn."""
        times = itertools.count(self.hold, self.hold)
        setpoints = [there_and_back(self.resting[name], rise, times) for name, rise in self.setpoint_steps.items()]
        environment = self._plant()
        environment["load"] = [there_and_back(0, -self.input_steps[name] / 2, times) for name in self.moved]
        if self.measured:
            environment["disturbances"] = {
                name: there_and_back(self.resting[name], self.input_steps[name], times) for name in self.measured
            }
        return {"steps": next(times), "environment": environment, "setpoint": setpoints}

    def replayed(self, replay: Replay) -> Scenario:
        """Return the log's own set point and disturbance. The load balances the plant at the first input."""
        curve = replay.process.curve
        first_flow = float(curve(replay.first_input)) if curve else replay.first_input
        environment = self._plant() | {
            "initial_input": [replay.first_input],
            "load": [self.resting[self.moved[0]] - first_flow],
            "offset": [_schedule(replay.disturbance, replay.dt)],
        }
        setpoint = [_schedule(replay.setpoint, replay.dt)]
        return {"steps": replay.setpoint.size, "warmup": 0, "environment": environment, "setpoint": setpoint}

    def _fed_forward(self) -> list[str]:
        """Feedforward cannot cancel what integrates unless the input does too."""
        loops = self.identified.loops
        if len(loops) != 1:
            return []
        paths = self.paths[loops[0].output]
        return [name for name in self.measured if paths[name].integrators <= paths[loops[0].input].integrators]

    def agents(self, summary: IdentifySummary) -> dict[str, Scenario]:
        agents = {form: _pid_agent(settings) for form, settings in summary.get("tuning", {}).items()}
        if agents and (fed_forward := self._fed_forward()):
            agents["feedforward"] = list(agents.values())[-1] | {"feedforward": fed_forward}
        if summary["controller"] and len(self.identified.loops) == 1:
            agents["running"] = _pid_agent({**summary["controller"], "input": self.identified.loops[0].input})
        output_weights = _weights(list(self.setpoint_steps.values()))
        input_weights = _weights([self.input_steps[name] for name in self.moved], INPUT_WEIGHT)
        agents["lqg"] = {"type": "lqg", "output_weight": output_weights, "input_weight": input_weights}
        if all(path.integrators < 2 for paths in self.paths.values() for path in paths.values()):
            agents["predictive"] = {"type": "predictive", "estimator": "kalman", "output_weight": output_weights.copy()}
        return agents


def _weights(steps: Sequence[float], factor: float = 1.0) -> list[float]:
    return [rounded(factor / step**2, 5) for step in steps]


def contest(identified: IdentifiedLog, summary: IdentifySummary) -> Scenario | None:
    """Return the scenario for control.yaml, or None if the log tells no path.

    One loop in service meets the set point and the disturbance of its own log again. Any other plant gets steps of its
    set points and its loads, of a size that the log's inputs could answer. An input that no loop moves is taken for a
    measured disturbance, and is stepped too. With one loop, the ranking counts valve travel as well as the error.
    """
    if not identified.model.determined():
        return None
    parts = _Contest(identified)
    replay = replay_of(identified)
    limits_are_given = all(name in identified.log.columns.limits for name in parts.moved)
    scenario = scenario_head(summary["name"], identified.model.dt, limits_are_given)
    if replay:
        scenario["notes"] = f"The set point and the disturbance are those of the log. {scenario['notes']}"
    scenario |= parts.replayed(replay) if replay else parts.steps()

    agents = parts.agents(summary)
    if len(parts.paths) == 1 and len(parts.moved) == 1:
        usual_travel = MOVES_PER_INPUT * abs(parts.input_steps[parts.moved[0]])
        if replay and summary["controller"]:
            usual_travel = performance(replay, summary["controller"]).valve_travel or usual_travel
        metrics = {"cost": cost_expression(usual_travel), "travel": "valve_travel"}  # the table shows what is defined
        scenario |= {"metrics": metrics, "rank_by": "cost"}
    if "running" in agents:
        scenario["baseline"] = "running"
    return scenario | {"agents": agents}
