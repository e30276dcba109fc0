"""All that one log tells: its loops, a model of each output, and PID settings where they can be trusted."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simkit.compiling.fields import Floats
from simkit.compiling.properties import cached_property
from simkit.methods.process import Friction
from simkit.tools.identify.estimation import Estimated, OutputLog, estimate_output
from simkit.tools.identify.evidence import DRAWS
from simkit.tools.identify.forms import FORMS, Form
from simkit.tools.identify.model import PlantModel
from simkit.tools.identify.tuning import LoopModel, loop_model, pairing
from simkit.tools.loops.analysis import LoopAnalysis, analyse_loop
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
        self.pairs = {pair: self._read(*pair) for pair in itertools.product(self.outputs, self.inputs)}
        self.in_service: dict[str, str] = {}  # each controlled output's input
        for output, name in sorted(self.pairs, key=self._explained, reverse=True):
            is_taken = output in self.in_service or name in self.in_service.values()
            if self.pairs[output, name].closed and not is_taken:
                self.in_service[output] = name

    def _read(self, output: str, name: str, has_controller: bool = False) -> Loop:
        columns = self.columns
        return read_loop(
            self.inputs[name],
            self.outputs[output].signal,
            columns.setpoints.get(output),
            columns.modes.get(name),
            columns.limits.get(name),
            has_controller=has_controller,
        )

    def as_audited(self, output: str, name: str) -> Loop:
        """Return a loop in service as `audit` reads it, which is without a set point that was only inferred."""
        loop = self.pairs[output, name]
        return self._read(output, name, has_controller=True) if loop.implied else loop

    def _explained(self, pair: tuple[str, str]) -> float:
        """Return the share of an input's moves that a controller on an output explains."""
        controller = self.pairs[pair].controller
        return controller.explained if controller else 0.0

    def loop_of(self, name: str, output: str) -> Loop:
        """Return an input's loop with the output that it controls or, if there is none, with this one."""
        for controlled, moved in self.in_service.items():
            if moved == name:
                return self.pairs[controlled, name]
        kinds = self.pairs[output, name].kinds
        return Loop(np.where(kinds > Kind.SATURATED, kinds, Kind.MANUAL))

    def main_loop(self, output: str) -> Loop:
        """Return the loop that controls an output or, if none does, that of the first input."""
        return self.loop_of(self.in_service.get(output, next(iter(self.inputs))), output)

    def for_output(self, output: str) -> OutputLog:
        return OutputLog(
            output=self.outputs[output],
            inputs=self.inputs,
            loops={name: self.loop_of(name, output) for name in self.inputs},
            controlled_by=self.in_service.get(output),
            present=self.present,
            breaks=self.columns.breaks(self.present),
            dt=self.columns.dt,
            at_rest=self.columns.at_rest,
        )


class IdentifiedLog:
    """A model of each output of a log, and the loops that can be tuned on it.

    Parameters
    ----------
    log
        Its signals, and who moved them.
    allowed
        The forms that a path may take.
    draws
        About how many plants are drawn from each fit's uncertainty.
    """

    def __init__(self, log: ReadLog, allowed: Sequence[Form] = FORMS, draws: int = DRAWS) -> None:
        self.log = log
        self.estimated: dict[str, Estimated] = {
            output: estimate_output(log.for_output(output), allowed, draws) for output in log.outputs
        }
        self.model = self._plant_model()
        self.loops: list[LoopModel] = []
        for output, name in pairing(self.model, log.in_service).items():
            finding = self.estimated[output].findings[name]
            running = log.pairs[output, name].controller
            self.loops.append(loop_model(self.model, output, name, finding, running, name in log.columns.limits))

    def _plant_model(self) -> PlantModel:
        columns = self.log.columns
        limits = {
            name: (float(moves.filled.min()), float(moves.filled.max())) for name, moves in self.log.inputs.items()
        }
        undetermined = []
        for output, estimated in self.estimated.items():
            undetermined += [(output, name) for name, finding in estimated.findings.items() if finding.reason]
        return PlantModel(
            dt=columns.dt,
            inputs=list(columns.inputs),
            outputs={output: estimated.model for output, estimated in self.estimated.items() if estimated.model},
            undetermined=undetermined,
            limits=limits | dict(columns.limits),
        )

    @cached_property
    def analyses(self) -> dict[str, LoopAnalysis]:
        """What `audit` would find of each loop in service, by its output."""
        log = self.log
        return {
            output: analyse_loop(log.inputs[name], log.outputs[output].signal, log.as_audited(output, name))
            for output, name in log.in_service.items()
        }

    @cached_property
    def valves(self) -> dict[str, Friction]:
        """The friction of each valve that sticks, by its input. One in service is judged as `audit` judges it."""
        valves = {name: valve for estimated in self.estimated.values() for name, valve in estimated.valves.items()}
        for output, name in self.log.in_service.items():
            loop = self.log.loop_of(name, output)
            if friction := self.analyses[output].friction:
                is_in_model = name in valves and self.estimated[output].model is not None
                valves[name] = valves[name] if is_in_model else friction  # a full model sizes it more closely
            elif np.count_nonzero(loop.manual_moves(self.log.inputs[name].filled)) < 2:  # it was never tested by hand
                valves.pop(name, None)
        return valves
