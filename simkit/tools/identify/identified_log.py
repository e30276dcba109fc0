"""All that one log tells: its loops, a model of each output, and PID settings where they can be trusted."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simkit.compiling.fields import Floats
from simkit.tools.identify.estimation import Estimated, OutputLog, estimate_output
from simkit.tools.identify.evidence import DRAWS
from simkit.tools.identify.forms import FORMS, Form
from simkit.tools.identify.model import PlantModel
from simkit.tools.identify.tuning import LoopModel, loop_model, pairing
from simkit.tools.loops.samples import hidden_moves
from simkit.tools.loops.stretches import Kind, Loop, Output, Signal, read_loop


@dataclass(frozen=True)
class Columns:
    """A log's signals by name, with NaN where a row has none. Set points go by their outputs, and modes by inputs."""

    dt: float
    outputs: Mapping[str, Floats]
    inputs: Mapping[str, Floats]
    setpoints: Mapping[str, Floats] = dataclasses.field(default_factory=dict)
    modes: Mapping[str, Floats] = dataclasses.field(default_factory=dict)
    limits: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)  # as the user gave them
    starts: Sequence[int] = (0,)  # of the recordings
    at_rest: bool = False  # at the first row

    @property
    def present(self) -> np.ndarray:
        """Flags the rows that have any value."""
        return np.asarray(~np.isnan([*self.outputs.values(), *self.inputs.values()]).all(axis=0))

    def breaks(self, present: np.ndarray) -> np.ndarray:
        """Flags the empty row before each recording that does not follow on from the last, and inputs' outages."""
        breaks = np.zeros(present.size, bool)
        breaks[[start - 1 for start in self.starts[1:] if not present[start - 1]]] = True
        for values in self.inputs.values():
            breaks |= hidden_moves(values, present)
        return breaks


class ReadLog:
    """The log's real samples, and who moved each input."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.outputs = {name: Output.of(values) for name, values in columns.outputs.items()}
        self.inputs = {name: Signal.of(values) for name, values in columns.inputs.items()}
        self.present = columns.present
        self.pairs = {
            (output, name): read_loop(
                self.inputs[name],
                self.outputs[output].signal,
                columns.setpoints.get(output),
                columns.modes.get(name),
                columns.limits.get(name),
            )
            for output, name in itertools.product(self.outputs, self.inputs)
        }
        self.in_service: dict[str, str] = {}  # each controlled output's input
        for output, name in sorted(self.pairs, key=lambda pair: -getattr(self.pairs[pair].controller, "explained", 0)):
            if (
                self.pairs[output, name].closed
                and output not in self.in_service
                and name not in self.in_service.values()
            ):
                self.in_service[output] = name

    def loop_of(self, name: str, output: str) -> Loop:
        """An input with the output that it controls, if any, and otherwise with this one, in open loop."""
        for controlled, own in self.in_service.items():
            if own == name:
                return self.pairs[controlled, name]
        kinds = self.pairs[output, name].kinds
        return Loop(np.where(kinds > Kind.SATURATED, kinds, Kind.MANUAL))

    def for_output(self, output: str) -> OutputLog:
        breaks = self.columns.breaks(self.present)
        loops = {name: self.loop_of(name, output) for name in self.inputs}
        known = self.outputs[output], self.inputs, loops, self.in_service.get(output), self.present, breaks
        return OutputLog(*known, self.columns.dt, self.columns.at_rest)


class IdentifiedLog:
    def __init__(self, log: ReadLog, allowed: Sequence[Form] = FORMS, draws: int = DRAWS) -> None:
        self.log, columns = log, log.columns
        self.estimated: dict[str, Estimated] = {
            name: estimate_output(log.for_output(name), allowed, draws) for name in log.outputs
        }
        logged = {name: (float(own.filled.min()), float(own.filled.max())) for name, own in log.inputs.items()}
        self.model = PlantModel(
            dt=columns.dt,
            inputs=list(columns.inputs),
            outputs={name: own.model for name, own in self.estimated.items() if own.model},
            undetermined=[
                (output, name)
                for output, own in self.estimated.items()
                for name, found in own.findings.items()
                if found.reason
            ],
            limits=logged | dict(columns.limits),
        )
        self.loops: list[LoopModel] = [
            loop_model(
                self.model,
                output,
                name,
                self.estimated[output].findings[name],
                log.pairs[output, name].controller,
                name in columns.limits,
            )
            for output, name in pairing(self.model, log.in_service).items()
        ]
