"""A motorway's keys. Their defaults are the two-link benchmark of Hegyi (2004)."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from simkit.core.config.settings import NonNegative, Positive, Settings, number_or_named, one_or_many
from simkit.core.config.times import Span
from simkit.environments.plants.plant import PlantSettings
from simkit.environments.plants.schedule import Schedule, Varying
from simkit.interfaces.environment import Simulator, Timing

USUAL_DT = 10.0  # seconds
MOST_SEGMENTS = 500
BENCHMARK_RAMP_SEGMENT = 5
BENCHMARK_DENSITIES = (22.0, 22.0, 22.5, 24.0, 30.0, 32.0)
BENCHMARK_SPEEDS = (80.0, 80.0, 78.0, 72.5, 66.0, 62.0)

ForEachSegment = Annotated[list[NonNegative], one_or_many(float)]


class OnRamp(Settings):
    """A metered entrance. Its input, which has its name, is the most vehicles an hour that the meter lets on."""

    segment: int = Field(BENCHMARK_RAMP_SEGMENT, ge=1)
    """The one that it joins, counted from 1."""
    demand: Varying = Schedule(points={0.0: 500, "9min": 1500, "21min": 1500, "30min": 500})
    """Vehicles an hour. By default the benchmark's peak."""
    capacity: Positive = 2000.0
    """Vehicles an hour, with the meter open."""
    storage: Positive | None = None
    """The queue that it can hold, in vehicles. A full ramp overrides its meter. By default there is no limit."""


class Motorway(PlantSettings):
    """A motorway in the METANET model, in kilometres and hours. Its outputs are each segment's `density_<n>` and
    `speed_<n>`, `mainline_queue`, and each `<ramp>_queue`. The demands are measured disturbances."""

    segments: int = Field(6, ge=1, le=MOST_SEGMENTS)
    """How many, numbered from 1 in the direction of travel."""
    length: Positive = 1.0
    """Of each, in kilometres."""
    lanes: Annotated[list[Positive], one_or_many(float)] = [2.0]
    """One number, or one for each segment."""
    demand: Varying = Schedule(points={"2h": 3500, "135min": 1000})
    """Vehicles an hour at the entrance. By default the benchmark's."""
    ramps: dict[str, OnRamp] | None = Field(None, max_length=MOST_SEGMENTS)
    """The on-ramps, by name. By default the benchmark's, `r1`, if there is a fifth segment."""
    off_ramps: dict[int, Varying] = {}
    """By segment: the share of its outflow that leaves the motorway."""
    speed_limits: dict[int, Varying] = {}
    """By segment, in km/h. One above the free speed has no effect."""
    incidents: dict[int, Varying] = {}
    """By segment: the share of its capacity that is blocked, such as `{4: {jumps: {1h: 0.5, 80min: 0}}}`."""
    free_speed: Varying = 102.0
    """In km/h. Weather is a schedule of this and of the critical density."""
    critical_density: Varying = 33.5
    """Vehicles a kilometre in each lane, at which the flow is greatest."""
    jam_density: Positive = 180.0
    """At which nothing more can enter."""
    a: Varying = 1.867
    """The exponent of the speed-density curve."""
    tau: Span = 18.0
    """The time in which drivers adapt their speed."""
    eta: NonNegative = 60.0
    """How strongly they anticipate the density ahead, in km²/h."""
    kappa: Positive = 40.0
    """A density that limits the anticipation and merging terms on an empty road."""
    delta: NonNegative = 0.0122
    """How much merging traffic slows a segment."""
    initial_density: ForEachSegment | None = None
    """One number, or one for each segment. By default the benchmark's, spread over the segments."""
    initial_speed: ForEachSegment | None = None
    """The same, in km/h."""
    process_sd: NonNegative = 0.0
    """Of a random change in each speed at each tick, in km/h."""
    measurement_sd: Annotated[float | dict[str, float], number_or_named(NonNegative)] = 0.0
    """Of the detectors: one number, or one each for `density`, `speed` and `queue`."""

    @property
    def on_ramps(self) -> dict[str, OnRamp]:
        if self.ramps is not None:
            return self.ramps
        return {"r1": OnRamp()} if self.segments >= BENCHMARK_RAMP_SEGMENT else {}

    @property
    def parameters(self) -> dict[str, float | Schedule]:
        """The model's, by the names that filters and processes know them by."""
        parameters = {"free_speed": self.free_speed, "critical_density": self.critical_density, "a": self.a}
        by_kind = {"speed_limit": self.speed_limits, "incident": self.incidents, "off_ramp": self.off_ramps}
        for kind, schedules in by_kind.items():
            parameters |= {f"{kind}_{segment}": schedule for segment, schedule in schedules.items()}
        return parameters

    def usual_dt(self, folder: Path) -> float:
        return USUAL_DT

    def open(self, timing: Timing) -> Simulator:
        from simkit.environments.motorway.simulator import MotorwaySimulator

        return MotorwaySimulator(self, timing)
