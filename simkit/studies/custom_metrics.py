"""The metrics that do not come with the agents' role: the environment's own, and those that a scenario defines."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, PlainSerializer, PlainValidator

from simkit.core.config.errors import InputError, suggest, under
from simkit.core.config.registry import METRIC_FUNCTIONS
from simkit.core.config.settings import Settings
from simkit.core.config.user_code import describe_error
from simkit.environments.plants.equations.formulas import Formula
from simkit.interfaces.environment import Simulator
from simkit.interfaces.metrics import METRICS, Cell, Metric
from simkit.interfaces.segments import WHOLE, Segments
from simkit.studies.recorder import Recorder

if TYPE_CHECKING:
    import pandas as pd

TraceFunction = Callable[["pd.DataFrame"], object]
_OF_A_MODEL = "The environment's own metric."


def _source(given: object) -> str | TraceFunction | None:
    if given is None or isinstance(given, str) or callable(given):
        return given
    raise InputError(f"is {given!r}; give an expression of the signals, such as `queue + 3 * servers`.")


def _written_source(source: str | TraceFunction | None) -> str | None:
    return getattr(source, "__name__", type(source).__name__) if callable(source) else source


class MetricSettings(Settings):
    """A metric of your own. An expression or a function alone stands for `of`."""

    of: Annotated[
        str | Callable[..., object] | None,
        PlainValidator(_source, json_schema_input_type=str),
        PlainSerializer(_written_source),
    ] = None
    """An expression of the signals, which is averaged over the scored ticks; an expression of other metrics; or a
    function of the run's trace, by its registered name or, in Python, itself. By default, the environment's metric or
    the registered function that has this metric's name."""
    better: Literal["lower", "higher"] = "lower"
    """Which way it ranks."""


def _as_settings(given: object) -> object:
    return given if isinstance(given, Mapping | MetricSettings) else {"of": given}


AnyMetric = Annotated[MetricSettings, BeforeValidator(_as_settings, json_schema_input_type=str | MetricSettings)]


class CustomMetrics:
    """Knows where each one's value comes from, and works it out from a run's `Recorder`."""

    def __init__(
        self,
        defined: Mapping[str, MetricSettings],
        simulator: Simulator | None,
        signals: Collection[str],
        standard: Sequence[Cell],
        segments: Segments,
    ) -> None:
        """`simulator` is None if the agents cannot affect the environment, so its metrics would not tell them apart."""
        self.defined = defined
        self.signals = signals
        self.standard = standard
        self.segments = segments
        self.of_environment = dict(simulator.metrics) if simulator else {}
        self.windowed = set(simulator.windowed_metrics) if simulator else set()
        self.awaits_names = bool(simulator and simulator.names_metrics_late)
        self.of_signals: dict[str, Formula] = {}
        self.of_metrics: dict[str, Formula] = {}
        self.of_trace: dict[str, TraceFunction] = {}
        for name, settings in defined.items():
            with under("metrics", name):
                self._classify(name, settings.of)
        self.cells: list[Cell] = []
        if not self.awaits_names:
            self._lay_out_cells()

    def _classify(self, name: str, source: str | TraceFunction | None) -> None:
        if any(cell.metric == name for cell in self.standard):
            raise InputError("is the name of a built-in metric of this scenario; choose another.")
        if callable(source):
            self.of_trace[name] = source
        elif source not in self.signals and (source or name) in METRIC_FUNCTIONS.names():
            self.of_trace[name] = METRIC_FUNCTIONS.find(source or name)
        elif source is not None:
            formula = Formula(source)
            if not formula.names:
                raise InputError(f"is {source!r}, which is the same for every agent; use a signal or a metric in it.")
            is_of_signals = all(variable in self.signals for variable in formula.names)
            (self.of_signals if is_of_signals else self.of_metrics)[name] = formula

    def learn_names(self, reported: Iterable[str]) -> None:
        """Take the names of the metrics that a user's model has given at the end of its first runs."""
        for name in reported:
            if any(cell.metric == name for cell in self.standard):
                raise InputError(f"has a metric {name}, which is also a built-in one; rename it.", "environment")
            higher_is_better = name in METRICS and METRICS[name].higher_is_better
            self.of_environment.setdefault(name, _custom(name, _OF_A_MODEL, higher_is_better))
        self.awaits_names = False
        self._lay_out_cells()

    def _lay_out_cells(self) -> None:
        known = {window: {cell.metric for cell in self.standard if cell.window == window} for window in self._windows}
        for window, names in known.items():
            names |= set(self.of_environment) if window == WHOLE else self.windowed
            names |= {*self.of_signals, *self.of_trace}
        for name in self.defined:
            with under("metrics", name):
                self._check_sources(name, known[WHOLE])
            for names in known.values() if name in self.of_metrics else ():
                if names.issuperset(self.of_metrics[name].names):
                    names.add(name)
        order = dict.fromkeys([*self.defined, *self.of_environment])
        self.cells = [Cell(name, window=window) for window in self._windows for name in order if name in known[window]]

    @property
    def _windows(self) -> list[str]:
        return list(self.segments.windows)

    def _check_sources(self, name: str, known: Collection[str]) -> None:
        if name not in self.of_metrics and name not in known:
            raise InputError("needs `of`, since the environment has no metric of this name.")
        variables = self.of_metrics[name].names if name in self.of_metrics else []
        for variable in variables:
            if variable not in known and variable not in self.signals:
                cure = suggest(variable, [*self.signals, *known])
                raise InputError(f"uses {variable}, which is neither a signal nor a metric; {cure}")
        for variable in variables:
            if variable not in known:
                raise InputError(f"mixes the signal {variable} with a metric; make a metric of that signal first.")

    def definitions(self) -> dict[str, Metric]:
        """The scenario's own come first."""
        definitions = {name: self._definition(name, settings) for name, settings in self.defined.items()}
        return definitions | {name: metric for name, metric in self.of_environment.items() if name not in definitions}

    def _definition(self, name: str, settings: MetricSettings) -> Metric:
        if name in self.of_signals:
            meaning = f"The mean of `{settings.of}` over the scored ticks."
        elif name in self.of_metrics:
            meaning = f"`{settings.of}`, for each run."
        elif name in self.of_trace:
            meaning = f"`{_written_source(self.of_trace[name])}` of each run's trace."
        elif name in self.of_environment:
            meaning = self.of_environment[name].meaning.removesuffix(" Lower is better.")
            meaning = meaning.removesuffix(" Higher is better.")
        else:  # a user's model has yet to name its metrics
            meaning = _OF_A_MODEL
        return _custom(name, meaning, settings.better == "higher")

    def recorder(self) -> Recorder:
        return Recorder(self.segments, self.of_signals, keeps_trace=bool(self.of_trace))

    def values(self, recorder: Recorder, standard_scores: Sequence[float]) -> list[float]:
        """One run's value in each of the cells."""
        by_window: dict[str, dict[str, float]] = {window: {} for window in self._windows}
        for cell, score in zip(self.standard, standard_scores) if self.of_metrics else ():
            by_window[cell.window].setdefault(cell.metric, math.sqrt(score) if METRICS[cell.metric].rooted else score)
        trace = recorder.trace() if self.of_trace else None
        for window, values in by_window.items():
            values |= recorder.reported.get(window, {})
            values |= {name: recorder.mean(name, window) for name in self.of_signals}
            if trace is not None:
                scored = trace.iloc[self.segments.ticks(window)]
                values |= {name: self._of_trace(name, scored.copy()) for name in self.of_trace}
            for name, formula in self.of_metrics.items():
                values[name] = float(formula.evaluate({key: values.get(key, np.nan) for key in formula.names}))
        found = [by_window[cell.window].get(cell.metric, np.nan) for cell in self.cells]
        for cell, value in zip(self.cells, found):
            if math.isinf(value):
                raise FloatingPointError(f"its {cell.metric} is infinite")
        return found

    def _of_trace(self, name: str, scored: "pd.DataFrame") -> float:
        """A function may return one number, or a value for each tick, which is averaged."""
        try:
            values = np.asarray(self.of_trace[name](scored), dtype=float)
        except Exception as error:
            raise MetricError(f"failed with {describe_error(error)}", "metrics", name) from error
        known = values[~np.isnan(values)]
        return float(known.mean()) if known.size else np.nan


class MetricError(InputError):
    """A fault in a user's metric, which no agent is to blame for."""


def _custom(name: str, meaning: str, higher_is_better: bool) -> Metric:
    direction = "Higher" if higher_is_better else "Lower"
    return Metric(name, f"{meaning} {direction} is better.", higher_is_better=higher_is_better)
