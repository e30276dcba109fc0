"""What one agent's run leaves for the user's metrics, and for its trace."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from simkit.compiling.fields import Floats
from simkit.environments.plants.equations.formulas import Formula
from simkit.interfaces.environment import Truth
from simkit.interfaces.segments import Segments

if TYPE_CHECKING:
    import pandas as pd


def hidden_signals(truth: Truth) -> dict[str, Floats]:
    """The plant's true states and parameters, by their own names."""
    hidden = {}
    for key, values in truth.items():
        if key.startswith("truth/"):
            _, group, label = key.split("/", 2)
            hidden[label or group] = values
    return hidden


def diagnostics_by_name(names: Sequence[str], diagnostics: Floats) -> dict[str, Floats]:
    """An agent's diagnostics as a trace's columns. Its estimate of `c` is `c_estimate`."""
    columns = {}
    for name, values in zip(names, diagnostics.T):
        group, _, label = name.partition("/")
        suffix = "estimate" if group in ("parameter", "state") else group
        columns[f"{label}_{suffix}" if label else suffix] = values
    return columns


class Recorder:
    """Sums each formula over the scored ticks, and keeps the signals themselves if a trace is wanted."""

    def __init__(
        self,
        segments: Segments,
        formulas: Mapping[str, Formula],
        keeps_trace: bool = False,
        keeps_estimates: bool = False,
    ) -> None:
        self.segments = segments
        self.formulas = formulas
        self.keeps_trace = keeps_trace
        self.keeps_estimates = keeps_estimates  # the trace also has the agent's diagnostics at every tick
        self.totals = {name: np.zeros(segments.count) for name in formulas}
        self.counts = {name: np.zeros(segments.count) for name in formulas}
        self.reported: Mapping[str, Mapping[str, float]] = {}  # by the environment, for each window
        self._chunks: list[dict[str, np.ndarray]] = []

    @property
    def wants_signals(self) -> bool:
        return self.keeps_trace or bool(self.formulas)

    def wants(self, signal: str) -> bool:
        return self.keeps_trace or any(signal in formula.names for formula in self.formulas.values())

    def add(self, start: int, signals: Mapping[str, Floats], derived: Mapping[str, Floats]) -> None:
        """Take some ticks from `start` on. A column that is `derived` gives way to a signal of the same name."""
        ticks = len(next(iter(signals.values())))
        columns = {**signals, **{name: values for name, values in derived.items() if name not in signals}}
        for name, formula in self.formulas.items():
            values = formula.evaluate(columns)
            known = ~np.isnan(values)  # a tick at which it has no value is left out of its mean
            self.segments.add(self.totals[name], start, np.where(known, values, 0.0))
            self.segments.add(self.counts[name], start, known.astype(float))
        if self.keeps_trace:
            copies = {name: np.array(values) for name, values in columns.items()}
            self._chunks.append({"step": np.arange(start, start + ticks), **copies})

    def mean(self, name: str, window: str) -> float:
        span = self.segments.windows[window]
        count = self.counts[name][span].sum()
        return float(self.totals[name][span].sum() / count) if count else np.nan

    def trace(self) -> "pd.DataFrame":
        import pandas as pd

        frames = [pd.DataFrame(chunk) for chunk in self._chunks] or [pd.DataFrame({"step": []})]
        return pd.concat(frames, ignore_index=True)
