"""The agent `loops`: any controllers, wired by signal name."""

import numpy as np
from pydantic import Field

from simkit.agents.controllers.structures import network
from simkit.agents.controllers.structures.design import Structure
from simkit.agents.controllers.structures.network import NONE, Junctions, Network, Valves
from simkit.agents.controllers.structures.wiring import Loop, inner_of
from simkit.compiling.blocks import Block, Parts, copy_state
from simkit.core.config.errors import under
from simkit.core.simulation.controller import Controller
from simkit.core.simulation.station import new_station
from simkit.core.simulation.wiring import CONTROLLING, station_of, wired
from simkit.interfaces.context import Actuators, Context
from simkit.interfaces.descriptions import ControllerDescription, LoopWiring
from simkit.interfaces.roles import ControllerSettings, SensorRange
from simkit.methods.margins import worst_of

MOST_LOOPS = 30


class LoopBlock(Block):
    """One loop at work, with what it was built from."""

    def __init__(self, name: str, settings: ControllerSettings, context: Context, outer: Context, place: int) -> None:
        with under("loops", name):
            law, _ = settings.build(context)
            station = new_station(law, settings, context)
            super().__init__(wired(station, context, outer, [place]))
        self.name = name
        self.settings = settings
        self.context = context

    def alone(self) -> Controller:
        """A copy of it that can be asked about itself."""
        twin = Controller(self.settings, self.context)
        copy_state(station_of(self), twin.station)
        return twin


def _valves(structure: Structure, junctions: list[tuple[str, ...]]) -> Valves:
    """Return the junction that moves each input, and in a split range, where the input begins to open."""
    limits = structure.limits
    count = limits.low.size
    valves = Valves(junction=np.full(count, NONE), effect=np.zeros(count), start=np.zeros(count), limits=limits)
    for number, junction in enumerate(junctions):
        inputs = structure.inputs_of(junction)
        valves.junction[inputs] = number
        effects = structure.effects.get(junction)
        if effects is None:
            continue
        valves.effect[inputs] = effects
        full_effects = effects * (limits.high - limits.low)[inputs]
        for place, k in enumerate(inputs):
            earlier = full_effects[:place]
            acts_alike = earlier * full_effects[place] > 0
            valves.start[k] = earlier[acts_alike].sum()
    return valves


def _junctions(structure: Structure, first_loops: list[str]) -> Junctions:
    """Return the junctions, given the first loop to act at each."""
    each = [structure.junction_limits(name) for name in first_loops]
    limits = Actuators(*np.concatenate(each, axis=1))
    return Junctions(
        limits=limits,
        value=np.full(len(first_loops), np.nan),
        applied=limits.initial,
        state=np.zeros(len(first_loops), np.int64),
    )


class Loops(ControllerSettings):
    """Controllers that are wired into cascades, ratios, selectors and split ranges. Those with no gains are tuned on
    the nominal model, from the innermost out."""

    loops: dict[str, Loop] = Field(min_length=1, max_length=MOST_LOOPS)
    """By name."""

    # Each loop sees to these itself.
    bumpless = True
    screens = False

    @property
    def is_structure(self) -> bool:
        return True

    def view(self, context: Context) -> Context:
        return context

    def _inner_loops(self, context: Context) -> set[str | None]:
        """Return the names of the loops whose set point another moves."""
        return {inner_of(loop, self.loops, context) for loop in self.loops.values()}

    def controlled(self, context: Context) -> tuple[str, ...]:
        inner = self._inner_loops(context)
        given = {loop.measures for name, loop in self.loops.items() if name not in inner and loop.setpoint is None}
        return tuple(name for name in context.targets if name in given)

    def reliance(self, law: Network, context: Context) -> np.ndarray:
        """Each loop answers for its own sensor."""
        return np.zeros((len(context.targets), len(context.moved)), bool)

    def _with_defaults(self, name: str, structure: Structure) -> ControllerSettings:
        """Return a loop's settings, with the structure's answer to a failed sensor if it has none of its own."""
        settings = structure.settings[name]
        loop = self.loops[name]
        inputs = structure.inputs_of(loop.junction)
        safe = self.safe_inputs(structure.context)[inputs]
        effects = structure.effects.get(loop.junction)
        if effects is not None:  # a split range has one command
            safe = np.array([effects @ (safe - structure.limits.low[inputs])])
        shared: dict[str, object] = {
            "sensor_timeout": self.sensor_timeout,
            "safe_input": safe.tolist() if self.safe_input else None,
        }
        if self.sensor_range and settings.screens:
            shared["sensor_range"] = self._sensor_range_of(loop.measures, structure.context)
        unset = {key: value for key, value in shared.items() if getattr(settings, key) is None}
        return settings.model_copy(update=unset)

    def _sensor_range_of(self, output: str, context: Context) -> SensorRange:
        bottom, top = (ends[context.targets.index(output)] for ends in self.sensor_ends(context))
        return SensorRange(low=None if np.isnan(bottom) else [bottom], high=None if np.isnan(top) else [top])

    def _wiring(self, order: list[str], first_loops: dict[tuple[str, ...], str], context: Context) -> network.Loops:
        """Return the wiring as numbers, for loops that act in this order."""
        loops = [self.loops[name] for name in order]
        junctions = list(first_loops)
        inner = self._inner_loops(context)
        selectors = []
        for name, loop in zip(order, loops):
            if name == first_loops[loop.junction]:
                selectors.append(0)
            else:
                selectors.append(1 if loop.select == "high" else -1)
        measured_outputs = [context.targets.index(loop.measures) for loop in loops]
        moved_junctions = [junctions.index(loop.junction) for loop in loops]
        setpoint_junctions = [junctions.index((name,)) if name in inner else NONE for name in order]
        fixed_setpoints = [loop.setpoint for loop in loops]
        ratio_signals = [context.signals.index(loop.ratio_to) if loop.ratio_to else NONE for loop in loops]
        return network.Loops(
            measures=np.array(measured_outputs),
            moves=np.array(moved_junctions),
            select=np.array(selectors),
            moved_by=np.array(setpoint_junctions),
            fixed=np.array(fixed_setpoints, dtype=float),
            ratio_to=np.array(ratio_signals),
            command=np.zeros(len(order)),
            condition=np.zeros(len(order), np.int64),
        )

    def build(self, context: Context) -> tuple[Network, list[str]]:
        structure = Structure(self.loops, context)
        order = structure.order
        first_loops = {self.loops[name].junction: name for name in reversed(order)}  # to act at each junction
        blocks = []
        for place, name in enumerate(order):
            settings = self._with_defaults(name, structure)
            blocks.append(LoopBlock(name, settings, structure.contexts[name], context, place))
        outputs = len(context.targets)
        unread_outputs = np.full(outputs, np.nan)
        law = Network(
            controllers=Parts(blocks, *CONTROLLING),
            loops=self._wiring(order, first_loops, context),
            junctions=_junctions(structure, list(first_loops.values())),
            valves=_valves(structure, list(first_loops)),
            latest=np.append(unread_outputs, structure.resting),
            last_setpoints=np.zeros((1, outputs)),
            setpoints=np.zeros((1, len(order))),
            command=np.zeros(1),
            told=np.zeros(2),
        )
        return law, []

    def retune(self, law: Network, context: Context) -> None:
        for block in law.controllers:
            block.settings.retune(station_of(block).law, block.context)

    def margins(self, controller: Controller) -> dict[str, float] | None:
        """The worst of any loop's. An inner loop that leaves the plant unstable has none of its own."""
        loops = self.described(controller.station.law, controller.context)["loops"]
        found = [loop["margins"] for loop in loops.values() if "margins" in loop]
        return worst_of(found) if found else None

    def described(self, law: Network, context: Context) -> ControllerDescription:
        inner = self._inner_loops(context)
        descriptions = {}
        for block in law.controllers:
            description = block.alone().described()
            description["wiring"] = self._wiring_of(block.name, block.settings.type)
            is_unstable = description.get("margins", {}).get("max_sensitivity") == np.inf
            if is_unstable and block.name in inner:
                del description["margins"]
            descriptions[block.name] = description
        return {"loops": descriptions}

    def _wiring_of(self, name: str, controller_type: str) -> LoopWiring:
        loop = self.loops[name]
        wiring = LoopWiring(type=controller_type, measures=loop.measures, moves=loop.moves)
        if loop.setpoint is not None:
            wiring["setpoint"] = loop.setpoint
        if loop.select is not None:
            wiring["select"] = loop.select
        if loop.ratio_to is not None:
            wiring["ratio_to"] = loop.ratio_to
        return wiring

    def findings(self, law: Network, context: Context) -> list[str]:
        return [f"{block.name}: {sentence}" for block in law.controllers for sentence in block.alone().findings()]
