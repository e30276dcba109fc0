"""What `identify` returns: a model that can be simulated, saved, and used wherever a plant is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from simkit.compiling.fields import Floats
from simkit.core.config.documents import write_yaml
from simkit.core.config.errors import InputError
from simkit.core.files import write_json
from simkit.logs.log import open_log
from simkit.logs.options import Reading
from simkit.logs.recording import read_columns
from simkit.methods.linear import LinearModel, to_control
from simkit.tools.identify.contest import Scenario, contest
from simkit.tools.identify.grading import Interval
from simkit.tools.identify.identified_log import IdentifiedLog
from simkit.tools.identify.model import EquationsModel, PlantModel
from simkit.tools.identify.plant import MODEL_FILE, Identified, plant_context
from simkit.tools.identify.summary import FIGURE_KEYS, IdentifySummary, determined_paths
from simkit.tools.logs import OneLog
from simkit.tools.loops.samples import bridged
from simkit.tools.result import WorkflowResult
from simkit.tools.tables import estimates_table

if TYPE_CHECKING:
    import control

    from simkit.reports.page import Page


def _row_count(log: OneLog, reading: Reading) -> int:
    if isinstance(log, pd.DataFrame):
        return len(log)
    table = open_log(log, [], (), reading).table
    table.read([0])
    return len(table.lines)


class Fit(WorkflowResult, ABC):
    """What `identify` found. It is accepted wherever a plant is.

    Attributes
    ----------
    summary : dict
        The content of summary.json: each path or parameter with its 95% interval, any settings, and the verdict.
    model : PlantModel or EquationsModel
        The content of model.json.

    Examples
    --------
    >>> fit = simkit.identify("example:tank", "level", "valve", time="time")
    >>> list(fit.simulate("example:tank").columns)
    ['level']
    """

    def __init__(self, summary: Mapping[str, object], columns: list[str], reading: Mapping[str, object]) -> None:
        self.summary = summary
        self._columns = columns
        self._reading = reading

    @property
    @abstractmethod
    def model(self) -> PlantModel | EquationsModel: ...

    @abstractmethod
    def _free_run(self, inputs: Floats, dt: float) -> dict[str, Floats]: ...

    @abstractmethod
    def _objection(self) -> str | None:
        """Why it cannot serve as a plant."""

    @abstractmethod
    def _contest(self) -> Scenario | None: ...

    def simulate(self, frame: OneLog, dt: float | None = None) -> pd.DataFrame:
        """Run the model on a log's inputs alone: from rest or, for equations, from the first recording's first state.

        Parameters
        ----------
        frame : DataFrame or path
            Only its input columns are read.
        dt : float, optional
            The time between its rows. By default it is that of the log that was fitted.

        Returns
        -------
        DataFrame
            A column for each target, and a row for each of the frame's.
        """
        reading = Reading.model_validate(self._reading)
        if self._columns:
            values = read_columns(frame, self._columns, (), reading).values
        else:
            values = np.empty((_row_count(frame, reading), 0))
        runs = self._free_run(bridged(values), dt or self.summary["dt"])
        return pd.DataFrame(runs, index=frame.index if isinstance(frame, pd.DataFrame) else None)

    @abstractmethod
    def table(self) -> pd.DataFrame:
        """Return each estimate with its 95% interval: those of every path that the log determines, or of equations."""

    def as_plant(self, **keys: object) -> Identified:
        """As an environment's settings, with any further `keys` of one."""
        if objection := self._objection():
            raise InputError(objection)
        return Identified.model_validate({"type": "identified", "model": self.model, **keys})

    def to_control(self) -> "control.StateSpace":
        """In discrete time, dead times included, about `summary["operating_point"]`."""
        context = plant_context(self.as_plant().read(Path()))
        assert context.plant.nominal
        return to_control(LinearModel(*context.plant.nominal.matrices), context.dt, context.inputs, context.targets)

    def write_files(self, folder: Path) -> None:
        super().write_files(folder)
        write_json(self.model.model_dump(mode="json"), folder / MODEL_FILE)
        if scenario := self._contest():
            write_yaml(scenario, folder / "control.yaml")

    def __repr__(self) -> str:
        return f"<Fit {self.summary['name']!r}: {self.summary['verdict']}>"


class BlackBoxFit(Fit):
    """A model whose form was chosen from the log."""

    summary: IdentifySummary

    def __init__(self, summary: IdentifySummary, identified: IdentifiedLog, reading: Mapping[str, object]) -> None:
        super().__init__(summary, identified.model.inputs, reading)
        self._identified = identified

    @property
    def model(self) -> PlantModel:
        return self._identified.model

    def _free_run(self, inputs: Floats, dt: float) -> dict[str, Floats]:
        by_name = dict(zip(self._columns, inputs.T))
        runs = dict.fromkeys(self.summary["paths"], np.full(len(inputs), np.nan))
        return runs | {target: model.free_run(by_name, dt) for target, model in self.model.outputs.items()}

    def _objection(self) -> str | None:
        for target, paths in self.summary["paths"].items():
            reasons = [path["reason"] for path in paths.values() if not path["determined"]]
            if len(reasons) == len(paths):
                return f"The log cannot tell the gain of {target}. {reasons[0]}"
        return None

    def _contest(self) -> Scenario | None:
        return contest(self._identified, self.summary)

    def table(self) -> pd.DataFrame:
        estimates: dict[tuple[str, ...], Interval] = {}
        for output, moved, path in determined_paths(self.summary):
            for quantity in FIGURE_KEYS:
                if quantity in path:
                    estimates[output, moved, quantity] = path[quantity]
        return estimates_table(estimates, ["output", "input", "quantity"])

    def page(self) -> "Page":
        from simkit.tools.identify.report import identification_page

        return identification_page(self.summary, self._identified)
