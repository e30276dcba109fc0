"""What runs leave behind: scores from all of them, and details from the first."""

import functools
import math
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from simkit.compiling.fields import Floats, Ints
from simkit.interfaces.forecast import means, quantiles
from simkit.interfaces.ports import Issued
from simkit.methods.thinning import thinned

if TYPE_CHECKING:
    import pandas as pd
    from pyarrow.parquet import ParquetWriter

    from simkit.core.simulation.streamed import Streamed

TRACE_POINTS = 1200


@dataclass
class Outcome:
    """Of some consecutive replications."""

    scores: Floats  # (agents, cells, replications)
    failed: np.ndarray  # (agents, replications)
    errors: dict[str, str] = field(default_factory=dict)  # each agent's first
    curves: dict[str, Floats] = field(default_factory=dict)  # (agents, …), summed over the runs that finished

    @classmethod
    def joined(cls, parts: list["Outcome"]) -> "Outcome":
        first_errors = {name: error for part in reversed(parts) for name, error in part.errors.items()}
        curves = {name: functools.reduce(np.add, (part.curves[name] for part in parts)) for name in parts[0].curves}
        return cls(
            scores=np.concatenate([part.scores for part in parts], axis=-1),
            failed=np.concatenate([part.failed for part in parts], axis=-1),
            errors=first_errors,
            curves=curves,
        )


class Details:
    """Lines for the report's figures, replication 0's forecasts, and its trained agents."""

    def __init__(self, steps: int, keep_forecasts: bool = True) -> None:
        self.bucket = math.ceil(2 * steps / TRACE_POINTS)  # ticks, of which the lowest and the highest value are drawn
        self.keep_forecasts = keep_forecasts
        self.lines: dict[tuple[str, str, str], list[tuple[Floats, Floats]]] = {}
        self.batches: dict[int, Floats] = {}
        self.trained: dict[str, Streamed | None] = {}  # None for an oracle
        self.facts: dict[str, object] = {}  # further keys of the summary
        self._file: IO[bytes] | None = None
        self._writer: ParquetWriter | None = None

    def line(self, chart: str, agent: str, label: str, x: ArrayLike, y: ArrayLike) -> None:
        self.lines.setdefault((chart, agent, label), []).append((np.array(x, dtype=float), np.array(y, dtype=float)))

    def trace(self, chart: str, agent: str, label: str, start: int, values: Floats) -> None:
        """Add a block of a signal, thinned."""
        kept = thinned(values, min(self.bucket, max(values.size, 1)))
        self.line(chart, agent, label, start + kept, values[kept])

    def notes(self, agent: str, names: Iterable[str], ticks: Ints, notes: Floats, prefix: str = "") -> None:
        for name, values in zip(names, notes.T):
            group, _, label = name.partition("/")
            self.line(f"note/{group}", agent, prefix + label, ticks, values)

    def add_forecasts(
        self, agent: str, signal: str, horizon: int, steps: Ints, actual: Floats, issued: Issued, floor: Floats
    ) -> dict[str, np.ndarray]:
        """Append rows, from forecasts that are (steps, 1), and return their columns."""
        import pyarrow as pa
        from pyarrow import parquet

        low, high = (np.maximum(quantiles(issued, probability)[:, 0], floor) for probability in (0.05, 0.95))
        columns = {
            "step": steps,
            "horizon": np.full(steps.size, horizon),
            "actual": actual,
            "mean": means(issued)[:, 0],
            "low_90": low,
            "high_90": high,
        }
        table = pa.table({"agent": pa.repeat(agent, steps.size), "signal": pa.repeat(signal, steps.size), **columns})
        if self._writer is None:
            named = ["agent", "signal", "horizon"]
            self._file = tempfile.SpooledTemporaryFile(max_size=2**26)  # noqa: SIM115
            self._writer = parquet.ParquetWriter(self._file, table.schema, use_dictionary=named, write_statistics=False)
        self._writer.write_table(table)
        return columns

    def close(self) -> IO[bytes] | None:
        """The forecasts as an open Parquet file, if there are any."""
        if self._writer is not None:
            self._writer.close()
        return self._file

    def series(self) -> "pd.DataFrame":
        """Return the lines as one long table, with the columns chart, agent, label, x and y."""
        import pandas as pd

        whole_lines = [np.concatenate([np.stack(piece) for piece in pieces], axis=1) for pieces in self.lines.values()]
        x, y = np.concatenate([np.empty((2, 0)), *whole_lines], axis=1)
        keys = pd.DataFrame(list(self.lines), columns=["chart", "agent", "label"], dtype="str")
        lengths = [line.shape[1] for line in whole_lines]
        key_of_each_point = keys.loc[keys.index.repeat(lengths)].reset_index(drop=True)
        return key_of_each_point.assign(x=x, y=y)
