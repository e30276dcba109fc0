"""A motorway that is ready to run, and its metrics."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from simkit.compiling.fields import Floats, Ints, cell
from simkit.core.config.times import HOUR, seconds
from simkit.core.simulation.loop import Chunk
from simkit.environments.motorway.checks import check_motorway
from simkit.environments.motorway.metanet import NONE, Metanet
from simkit.environments.motorway.settings import BENCHMARK_DENSITIES, BENCHMARK_SPEEDS, Motorway
from simkit.environments.plants.actuators import Limits
from simkit.environments.plants.equations.plant import by_name
from simkit.environments.plants.plant import PlantSimulation
from simkit.environments.plants.schedule import Track, for_each, nominal
from simkit.environments.plants.signals import Input, Noise, NoiseSource
from simkit.interfaces.environment import Replication, Simulator, Timing, Truth
from simkit.interfaces.metrics import Metric
from simkit.interfaces.model import Model, linearised
from simkit.interfaces.ports import Places

MOTORWAY_METRICS = {
    "time_spent": Metric("total time spent", "Vehicle-hours on the motorway and in all its queues."),
    "ramp_delay": Metric("ramp delay", "Vehicle-hours in the on-ramps' queues."),
    "longest_ramp_queue": Metric("longest ramp queue", "In vehicles, at any on-ramp and any time."),
    "mean_speed": Metric("mean speed", "Of the vehicles on the motorway, in km/h.", higher_is_better=True),
}
VEHICLES, RAMP_QUEUES, QUEUES, DISTANCE = range(4)  # sums over ticks; the last is in vehicle-km an hour


class MotorwaySimulator(Simulator):
    kind = "motorway"
    controllable = True
    metrics = MOTORWAY_METRICS
    windowed_metrics = ("time_spent", "ramp_delay", "mean_speed")

    def __init__(self, road: Motorway, timing: Timing) -> None:
        check_motorway(road, timing)
        self.settings = _with_meters_open(road, timing.closed)
        self.timing = timing
        self.steps = timing.steps
        self.ramps = road.on_ramps
        self.segments = tuple(str(number) for number in range(1, road.segments + 1))
        self.lanes = np.array(for_each(road.lanes, self.segments, "lanes"))
        outputs = (
            *(f"density_{segment}" for segment in self.segments),
            *(f"speed_{segment}" for segment in self.segments),
            *(f"{entrance}_queue" for entrance in ("mainline", *self.ramps)),
        )
        meters = tuple(self.ramps)
        context = self.settings.context(outputs, meters, timing, self.settings.resting_input(meters, timing))
        self.model = self._model(len(context.inputs))
        linear = linearised(self.model, self.settings.resting_flows(context))
        self.context = dataclasses.replace(
            context,
            time=dataclasses.replace(context.time, timed=True),
            plant=dataclasses.replace(
                context.plant,
                nominal=linear and self.settings.with_valves(linear, context),
                settings=road.written(),
                states=outputs,
            ),
        )
        self.agent_defaults = {
            "segments": {name: ramp.segment for name, ramp in self.ramps.items()},
            "queue_limits": {name: ramp.storage for name, ramp in self.ramps.items() if ramp.storage},
        }

    def _model(self, inputs: int) -> Model:
        road = self.settings
        ramps = self.ramps.values()
        queues = 1 + len(ramps)
        density_sd, speed_sd, queue_sd = by_name(road.measurement_sd, ("density", "speed", "queue"), "measurement_sd")
        state = Metanet(
            period=self.timing.dt / HOUR,
            length=road.length,
            jam_density=road.jam_density,
            relaxation_time=seconds(road.tau, self.timing.dt) / HOUR,
            anticipation=road.eta,
            density_offset=road.kappa,
            merging=road.delta,
            process_sd=road.process_sd,
            lanes=self.lanes,
            speed_limit=self._places("speed_limit"),
            blocked_share=self._places("incident"),
            exit_share=self._places("off_ramp"),
            ramp_segment=np.array([ramp.segment - 1 for ramp in ramps], dtype=np.int64),
            ramp_capacity=np.array([ramp.capacity for ramp in ramps], dtype=float),
            ramp_storage=np.array([ramp.storage or np.inf for ramp in ramps], dtype=float),
            measurement_sd=np.repeat([density_sd, speed_sd, queue_sd], [road.segments, road.segments, queues]),
            merging_flow=np.zeros(road.segments),
            departed=cell(),
        )
        densities = self._initial(road.initial_density, BENCHMARK_DENSITIES, "initial_density")
        speeds = self._initial(road.initial_speed, BENCHMARK_SPEEDS, "initial_speed")
        initial = np.concatenate([densities, speeds, np.zeros(queues)])
        size = initial.size
        places = Places.of(inputs, outputs=size, noises=road.segments + size, states=size)
        return Model(state, places, initial, np.array([nominal(value) for value in road.parameters.values()]))

    def _places(self, kind: str) -> Ints:
        """Of each segment's parameter of this kind."""
        places = {name: place for place, name in enumerate(self.settings.parameters)}
        return np.array([places.get(f"{kind}_{segment}", NONE) for segment in self.segments], dtype=np.int64)

    def _initial(self, given: list[float] | None, usual: Sequence[float], key: str) -> Floats:
        if given:
            return np.array(for_each(given, self.segments, key))
        return np.interp(np.linspace(0, len(usual) - 1, len(self.segments)), np.arange(len(usual)), usual)

    def start(self, replication: Replication) -> PlantSimulation:
        return _MotorwaySimulation(self, replication)


def _with_meters_open(road: Motorway, is_controlled: bool) -> Motorway:
    """With the keys that every plant has filled in from the ramps, unless they are given."""
    capacities = [ramp.capacity for ramp in road.on_ramps.values()]
    demands = {f"{name}_demand": ramp.demand for name, ramp in road.on_ramps.items()}
    filled: dict[str, object] = {"disturbances": {"mainline_demand": road.demand, **demands}}
    if capacities:
        filled["limits"] = Limits(
            low=road.limits.low or [0.0], high=road.limits.high or capacities, rate=road.limits.rate
        )
        filled["initial_input"] = road.initial_input or capacities
    if capacities and not is_controlled and road.input == [Input()]:
        filled["input"] = [Input(type="constant", mean=capacity) for capacity in capacities]
    return road.model_copy(update=filled)


class _MotorwaySimulation(PlantSimulation):
    def __init__(self, simulator: MotorwaySimulator, replication: Replication) -> None:
        road = simulator.settings
        context = simulator.context
        model = copy.deepcopy(simulator.model)
        model.state.departed[0] = 0.0
        values = {name: place for place, name in enumerate(context.plant.states)}
        parameters = {name: [place] for place, name in enumerate(road.parameters)}
        super().__init__(road, context, simulator.timing, replication, model, model.point(), values, parameters)
        self.road: Metanet = model.state
        self.segments = replication.segments
        self.tracks = [Track(value, name, simulator.timing, replication) for name, value in road.parameters.items()]
        self.process_noise = NoiseSource(Noise(), "process noise", road.segments, replication.streams)
        self.sensor_noise = NoiseSource(Noise(), "output noise", len(context.targets), replication.streams)
        self.hidden = [*(f"state/{name}" for name in values), *(f"parameter/{name}" for name in parameters)]
        self.sums = np.zeros((self.segments.count if self.segments else 0, 4))
        self.longest_queue = 0.0
        self.at_start = self._sums_of(model.initial[None])[0, VEHICLES]
        self.arrived = 0.0

    def draws(self, start: int, stop: int) -> Truth:
        noise = np.hstack([self.process_noise.values(stop - start), self.sensor_noise.values(stop - start)])
        return {"noise": noise, "parameters": np.column_stack([track.values(start, stop) for track in self.tracks])}

    def chunk(self, start: int, stop: int) -> tuple[Chunk, Truth]:
        self._chunk, truth = super().chunk(start, stop)
        return self._chunk, truth

    @property
    def _state(self) -> Floats:
        return self.plant.point.values[: self.plant.point.at.inputs]

    def _sums_of(self, states: Floats) -> Floats:
        densities, speeds, queues = np.split(states, [self.road.lanes.size, 2 * self.road.lanes.size], axis=1)
        vehicles = densities * self.road.lanes * self.road.length
        sums = np.empty((len(states), 4))
        sums[:, VEHICLES] = vehicles.sum(axis=1)
        sums[:, RAMP_QUEUES] = queues[:, 1:].sum(axis=1)
        sums[:, QUEUES] = queues.sum(axis=1)
        sums[:, DISTANCE] = (vehicles * speeds).sum(axis=1)
        return sums

    def chunk_done(self, start: int, ticks: int) -> Mapping[str, Floats]:
        """A tick is scored on the state that it leaves."""
        assert self.segments
        after = np.vstack([self._chunk.true[1:ticks], self._state])[:ticks]
        self.segments.add(self.sums, start, self._sums_of(after))
        scored = after[max(self.segments.ticks().start - start, 0) :]
        self.longest_queue = scored[:, 2 * self.road.lanes.size + 1 :].max(initial=self.longest_queue)
        demands = self._chunk.values[:ticks, -self.context.disturbances :]
        self.arrived += self.road.period * np.maximum(demands, 0.0).sum()
        return {}

    def metrics(self) -> Mapping[str, Mapping[str, float]]:
        assert self.segments
        by_window = {}
        for name, window in self.segments.windows.items():
            sums = self.sums[window].sum(axis=0)
            by_window[name] = {
                "time_spent": self.road.period * (sums[VEHICLES] + sums[QUEUES]),
                "ramp_delay": self.road.period * sums[RAMP_QUEUES],
                "longest_ramp_queue": self.longest_queue,
                "mean_speed": sums[DISTANCE] / sums[VEHICLES] if sums[VEHICLES] else np.nan,
            }
        return by_window

    def facts(self, agent: str) -> Mapping[str, object]:
        """Where every vehicle is at the end."""
        at_end = self._sums_of(self._state[None])[0]
        ledger = {
            "at_start": self.at_start,
            "arrived": self.arrived,
            "departed": self.road.departed[0],
            "on_road": at_end[VEHICLES],
            "queued": at_end[QUEUES],
        }
        return {"vehicles": {agent: {key: float(count) for key, count in ledger.items()}}}
