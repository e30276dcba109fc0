"""What forecasters and controllers share, as users hold them: a loop that is run one tick at a time."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.blocks import Callback, nested, parts_of
from simkit.compiling.fields import Floats
from simkit.core.config import limits
from simkit.core.config.errors import InputError, suggest
from simkit.core.config.timebase import TimeBase
from simkit.core.simulation.loop import EMPTY, Loop
from simkit.core.simulation.storage import save_agent
from simkit.interfaces.context import Context
from simkit.interfaces.history import clock_table, write
from simkit.interfaces.python_parts import has_names, labels_of
from simkit.interfaces.roles import AgentSettings

if TYPE_CHECKING:
    import pandas as pd


# The values of many ticks: as columns by name, as a mapping for each tick, or as an array of shape (ticks, signals).
Rows: TypeAlias = "pd.DataFrame | Mapping[str, ArrayLike] | Sequence[Mapping[str, float | None]] | ArrayLike"


class Streaming:
    """An agent with its own tick loop."""

    def __init__(self, settings: AgentSettings, context: Context, loop: Loop, **buffers: Any) -> None:
        """`buffers` are further fields of the chunk, of one tick, that every call uses."""
        self.settings = settings
        self.context = context
        self.loop = loop
        self._columns = {name: column for column, name in enumerate(context.signals)}
        self._chunk = EMPTY._replace(values=np.full((1, len(context.signals)), np.nan), **buffers)

    @property
    def tick(self) -> int:
        """The newest tick; the first is 0."""
        return self.loop.state.now.item()

    @property
    def compiled(self) -> bool:
        """Whether no part of it is written in plain Python."""
        return not any(isinstance(part, Callback) for block in nested(self.loop) for part in parts_of(block.state))

    def set_time(self, time: TimeBase) -> None:
        """Tell it of a change of its log's clock."""
        if time != self.context.time:
            self.context = dataclasses.replace(self.context, time=time)
            self.loop.replace(history=self.loop.state.history._replace(**clock_table(time)))

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the agent to a file, for `simkit.load_agent`.

        Parameters
        ----------
        path : path
            The file. Another saved agent there is replaced.
        overwrite : bool
            Whether a file of any other kind may be replaced too.
        """
        save_agent(self, Path(path), overwrite)

    def _read(self, values: Mapping[str, float | None], names: tuple[str, ...]) -> Floats:
        """The next row, from a mapping. Other keys are ignored, unless they seem to be misspelt signals."""
        row = self._chunk.values[0]
        row.fill(np.nan)
        for name in names:
            column = self._columns[name]
            if (value := values.get(name)) is not None:
                try:
                    row[column] = value if math.isfinite(value) else np.nan
                except TypeError:
                    raise InputError(f"{name} is {value!r}; give a number, or NaN if it is missing.") from None
            elif name not in values and (strays := [key for key in values.keys() if key not in names]):  # noqa: SIM118
                raise InputError(
                    f"There is no value for {name}, and {strays[0]} is not a signal; give NaN if it is missing."
                )
        return row

    def _table(self, rows: Any) -> Floats:
        """A row for each tick and a column for each signal. Columns that have names are found by them."""
        names = self.context.signals
        if isinstance(rows, list | tuple) and rows and has_names(rows[0]):
            return np.array([self._read(row, names).copy() for row in rows])
        if has_names(rows):
            labels = labels_of(rows)
            for name in names:
                if name not in labels:
                    raise InputError(f"The rows have no column {name}; {suggest(name, map(str, labels))}")
        try:
            if has_names(rows):
                table = np.column_stack([np.asarray(rows[name], dtype=float) for name in names])
            else:
                table = np.asarray(rows, dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"The rows must hold numbers, with NaN where one is missing: {error}.") from None
        is_lone_series = table.ndim == 1 and len(names) == 1
        if is_lone_series or not table.size:
            table = table.reshape(-1, len(names))
        if table.shape[1:] != (len(names),):
            raise InputError(f"The rows have the shape {table.shape}; give a column for each of {', '.join(names)}.")
        return np.ascontiguousarray(np.where(np.isfinite(table), table, np.nan))

    def _check_tick(self, tick: int, max_delay: int) -> None:
        oldest = max(self.tick - max_delay, 0)
        latest = self.tick + limits.SEASON
        if not isinstance(tick, Integral) or not oldest <= tick <= latest:
            raise InputError(
                f"The tick is {tick!r}; it must be from {oldest} to {latest}. "
                "For values later than that, make the agent with a larger `patience`."
            )

    def _write(self, row: Floats, tick: int, first: int = 0) -> None:
        for signal in np.flatnonzero(~np.isnan(row)).tolist():
            write(self.loop.state.history, tick, first + signal, row[signal])
