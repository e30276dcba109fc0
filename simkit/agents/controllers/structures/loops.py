"""The agent `loops`: any controllers, wired by signal name."""

from typing import Any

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
from simkit.interfaces.roles import ControllerSettings, SensorRange
from simkit.methods.margins import worst_of

MOST_LOOPS = 30


class LoopBlock(Block):
    """One loop at work, with what it was built from."""

    def __init__(self, name: str, settings: Any, context: Context, outer: Context, place: int) -> None:
        with under("loops", name):
            super().__init__(wired(new_station(settings.build(context)[0], settings, context), context, outer, [place]))
        self.name, self.settings, self.context = name, settings, context

    def alone(self) -> Controller:
        """A copy of it that can be asked about itself."""
        twin = Controller(self.settings, self.context)
        copy_state(station_of(self), twin.station)
        return twin


def _valves(structure: Structure, junctions: list[tuple[str, ...]]) -> Valves:
    limits, count = structure.limits, structure.limits.low.size
    valves = Valves(np.full(count, NONE), np.zeros(count), np.zeros(count), limits)
    for j, junction in enumerate(junctions):
        valves.junction[inputs := structure.inputs_of(junction)] = j
        if (effects := structure.effects.get(junction)) is not None:
            reach = effects * (limits.high - limits.low)[inputs]
            valves.effect[inputs] = effects
            valves.start[inputs] = [reach[:k][reach[:k] * own > 0].sum() for k, own in enumerate(reach)]
    return valves


class Loops(ControllerSettings):
    """Controllers that are wired into cascades, ratios, selectors and split ranges. Those with no gains are tuned on
    the nominal model, from the innermost out."""

    loops: dict[str, Loop] = Field(min_length=1, max_length=MOST_LOOPS)
    """By name."""

    bumpless, screens = True, False  # each loop sees to both

    @property
    def is_structure(self) -> bool:
        return True

    def view(self, context: Context) -> Context:
        return context

    def controlled(self, context: Context) -> tuple[str, ...]:
        inner = {inner_of(loop, self.loops, context) for loop in self.loops.values()}
        given = {loop.measures for name, loop in self.loops.items() if name not in inner and loop.setpoint is None}
        return tuple(name for name in context.targets if name in given)

    def reliance(self, law: Network, context: Context) -> np.ndarray:
        """Each loop answers for its own sensor."""
        return np.zeros((len(context.targets), len(context.moved)), bool)

    def _with_defaults(self, name: str, structure: Structure) -> Any:
        """A loop's settings, with the structure's answer to a failed sensor if it has none of its own."""
        settings, inputs = structure.settings[name], structure.inputs_of(self.loops[name].junction)
        safe, effects = self.safe_inputs(structure.context)[inputs], structure.effects.get(self.loops[name].junction)
        safe = safe if effects is None else np.array([effects @ (safe - structure.limits.low[inputs])])
        shared: dict[str, object] = {
            "sensor_timeout": self.sensor_timeout,
            "safe_input": safe.tolist() if self.safe_input else None,
        }
        if self.sensor_range and settings.screens:
            shared["sensor_range"] = self._sensor_range_of(self.loops[name].measures, structure.context)
        unset = {key: value for key, value in shared.items() if getattr(settings, key) is None}
        return settings.model_copy(update=unset)

    def _sensor_range_of(self, output: str, context: Context) -> SensorRange:
        bottom, top = (ends[context.targets.index(output)] for ends in self.sensor_ends(context))
        return SensorRange(low=None if np.isnan(bottom) else [bottom], high=None if np.isnan(top) else [top])

    def build(self, context: Context) -> tuple[Network, list[str]]:
        structure = Structure(self.loops, context)
        order, wiring = structure.order, [self.loops[name] for name in structure.order]
        first = {loop.junction: name for name, loop in reversed([*zip(order, wiring)])}  # to act at each junction
        junctions, inner = list(first), {inner_of(loop, self.loops, context) for loop in wiring}
        loops = network.Loops(
            measures=np.array([context.targets.index(loop.measures) for loop in wiring]),
            moves=np.array([junctions.index(loop.junction) for loop in wiring]),
            select=np.array(
                [
                    (name not in first.values()) * (1 if loop.select == "high" else -1)
                    for name, loop in zip(order, wiring)
                ]
            ),
            moved_by=np.array([junctions.index((name,)) if name in inner else NONE for name in order]),
            fixed=np.array([loop.setpoint for loop in wiring], dtype=float),
            ratio_to=np.array([context.signals.index(loop.ratio_to) if loop.ratio_to else NONE for loop in wiring]),
            command=np.zeros(len(order)),
            condition=np.zeros(len(order), np.int64),
        )
        limits = Actuators(*np.concatenate([structure.junction_limits(name) for name in first.values()], axis=1))
        blocks = [
            LoopBlock(name, self._with_defaults(name, structure), structure.contexts[name], context, k)
            for k, name in enumerate(order)
        ]
        return Network(
            Parts(blocks, *CONTROLLING),
            loops,
            Junctions(limits, np.nan * limits.initial, limits.initial, np.zeros(len(junctions), np.int64)),
            _valves(structure, junctions),
            latest=np.append(np.full(len(context.targets), np.nan), structure.resting),
            last_setpoints=np.zeros((1, len(context.targets))),
            setpoints=np.zeros((1, len(order))),
            command=np.zeros(1),
            told=np.zeros(2),
        ), []

    def retune(self, law: Network, context: Context) -> None:
        for block in law.controllers:
            block.settings.retune(station_of(block).law, block.context)

    def margins(self, controller: Any) -> dict[str, float] | None:
        """The worst of any loop's. An inner loop that leaves the plant unstable has none of its own."""
        loops = self.described(controller.station.law, controller.context)["loops"]
        found = [own["margins"] for own in loops.values() if "margins" in own]
        return worst_of(found) if found else None

    def described(self, law: Network, context: Context) -> dict[str, Any]:
        found, inner = {}, {inner_of(loop, self.loops, context) for loop in self.loops.values()}
        for block in law.controllers:
            found[block.name], loop = block.alone().described(), self.loops[block.name]
            wiring = {key: getattr(loop, key) for key in ("measures", "moves", "setpoint", "select", "ratio_to")}
            found[block.name]["wiring"] = {"type": block.settings.type} | {
                key: own for key, own in wiring.items() if own is not None
            }
            if block.name in inner and found[block.name].get("margins", {}).get("max_sensitivity") == np.inf:
                del found[block.name]["margins"]
        return {"loops": found}

    def findings(self, law: Network, context: Context) -> list[str]:
        return [f"{block.name}: {sentence}" for block in law.controllers for sentence in block.alone().findings()]
