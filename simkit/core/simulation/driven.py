"""An environment in motion whose inputs a controller can drive."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

from simkit.compiling.fields import Floats
from simkit.core.simulation.loop import Chunk, Loop
from simkit.core.simulation.plant import Plant
from simkit.core.simulation.processes import Process, RunningPlant
from simkit.interfaces.environment import Line, Replication, Simulation, Truth


class DrivenSimulation(Simulation):
    """At each tick the loop samples `plant` through its port `h`, and drives it through its port `f`.

    The loop stays in compiled code until the next event on the run's clock.
    """

    plant: Plant
    running: RunningPlant | None = None  # what the processes see, if there are any

    def start_processes(
        self,
        processes: Sequence[Process],
        values: Mapping[str, int],
        parameters: Mapping[str, list[int]],
        replication: Replication,
        dt: float,
    ) -> None:
        """The processes know places in the plant's point by the names in `values` and `parameters`."""
        if not processes:
            return
        self.plant = self.plant.watching()
        self.running = RunningPlant(self.plant, values, parameters, replication.clock, dt)
        for process in processes:
            replication.clock.process(process(replication.clock, self.running))

    def enter(self, loop: Loop, bound: float) -> None:
        """Join a loop, which stops if an output's size passes `bound`."""
        loop.replace(plant=self.plant, bound=bound)
        loop.simulation = self.running

    @abstractmethod
    def chunk(self, start: int, stop: int) -> tuple[Chunk, Truth]:
        """Some ticks for a loop to run, with their disturbances in place, and their truth, which the loop completes."""

    def chunk_done(self, start: int, ticks: int) -> Mapping[str, Floats]:
        """Called when the loop has run so many ticks of a chunk. Returns their `extra_signals`."""
        return {}

    def fault(self) -> str:
        """What has stopped being finite, if that is known."""
        return ""

    def metrics(self) -> Mapping[str, Mapping[str, float]]:
        """Its own metrics at the end of a run, by window. All scored ticks are the window `WHOLE`."""
        return {}

    def histograms(self) -> Mapping[str, Floats]:
        """At the end of a run, with its simulator's `totals`."""
        return {}

    def lines(self) -> Mapping[str, Line]:
        """What the report should draw of this run, by chart."""
        return {}

    def facts(self, agent: str) -> Mapping[str, object]:
        """What the summary should say of this agent's first run. Mappings from several agents are merged."""
        return {}
