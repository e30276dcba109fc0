"""Opening the log of a control loop: its signals, set points and modes, within a window of time."""

import datetime
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from simkit.core.config.documents import Document
from simkit.core.config.errors import InputError, argument
from simkit.core.config.settings import as_list
from simkit.core.config.timebase import TimeBase, as_clock
from simkit.environments.plants.schedule import for_each
from simkit.environments.replay import ReplayedLog, locate
from simkit.interfaces.environment import check_names
from simkit.logs.log import Log, open_log
from simkit.logs.recording import Recording, Request, joined, record
from simkit.logs.tags import mode_of
from simkit.tools.identify.identified_log import Columns as LogColumns
from simkit.tools.identify.scales import check_fits
from simkit.tools.logs import Columns, LogSource

Moment = str | float | datetime.datetime  # as the log gives its times, or a tick if it has none


def ranges(given: object, names: Sequence[str], option: str) -> dict[str, tuple[float, float]]:
    """A low and a high end for each name, from one pair for all or from a pair for each."""
    if given is None:
        return {}
    with suppress(TypeError, ValueError, KeyError):
        pairs = np.array([given["low"], given["high"]], float).T if isinstance(given, dict) else np.array(given, float)
        pairs = pairs.reshape(-1, 2)
        if len(pairs) in (1, len(names)) and np.isfinite(pairs).all() and (pairs[:, 0] < pairs[:, 1]).all():
            return {name: (low, high) for name, (low, high) in zip(names, pairs.tolist() * len(names))}
    raise InputError(f"{option} is {given}; give LOW,HIGH with LOW the lower, once or for each of {', '.join(names)}.")


def _mode_names(logs: Sequence[Log], wanted: Sequence[str | int], moved: str | int) -> list[str]:
    """The name of the input's mode, if every log has one that is not among the columns that are wanted."""
    found = set()
    for log in logs:
        names = log.signal_names(wanted)
        table = log.holding(wanted).table
        chosen = {table.names[table.find(column)] for column in wanted if table.has(column)}
        name = table.names[table.find(moved)] if table.has(moved) else ""
        mode = mode_of(name, names)
        found.add(None if mode in chosen or names.count(mode or "") > 1 else mode)
    return [mode for mode in found if mode] if len(found) == 1 else []


def _tick(moment: Moment, time: TimeBase) -> float:
    if time.dated:
        date = pd.Timestamp(moment).to_pydatetime()
        offset = date.utcoffset()
        return time.position(as_clock(date), offset.total_seconds() if offset and time.aware else None)
    if isinstance(moment, datetime.datetime):
        raise TypeError("the log has no dates")
    return time.position(float(moment) * (time.unit or 1.0)) if time.anchors else float(moment)


def _outside(window: Sequence[Moment | None], time: TimeBase, ticks: int) -> np.ndarray:
    """Flags the ticks before its first end and after its second. An end that is empty is the log's own."""
    try:
        first, last = (
            far if end is None or end == "" else _tick(end, time) for end, far in zip(window, (0, ticks), strict=True)
        )
    except (TypeError, ValueError):
        first, last = np.nan, np.nan
    outside = ~((np.arange(ticks) >= first - 1e-6) & (np.arange(ticks) <= last + 1e-6))
    if outside.all():
        ends = [time.stamp(tick) if time.anchors else tick for tick in (0, ticks - 1)]
        raise InputError(
            f"{argument('window')} holds none of the log; give a start and an end within {ends[0]},{ends[1]}."
        )
    return outside


def open_loop_log(
    log: LogSource,
    target: Columns,
    inputs: Columns,
    setpoint: Columns | None,
    mode: Columns | None,
    window: Sequence[Moment | None] | None,
    limits: Sequence[float] | None,
    initial_input: float | Sequence[float] | None,
    dt: float | str | None,
    **reading: object,
) -> tuple[LogColumns, Recording]:
    """With `initial_input`, a row at which the plant was at rest is put before the first."""
    setpoints = as_list(setpoint or [])
    modes = as_list(mode or [])
    given = {key: value for key, value in reading.items() if value is not None}
    with Document({}).located():
        source = ReplayedLog.model_validate({"file": log, "target": target, "inputs": inputs or [], **given})
    wanted = [*source.target, *source.inputs, *setpoints]
    logs = [open_log(locate(file, Path()), wanted, source.time, source) for file in source.file]
    if not modes and len(source.inputs) == 1:
        modes = _mode_names(logs, wanted, source.inputs[0])
    request = Request([*source.target, *setpoints], source.inputs, modes, dt=dt, on_change=True)
    recording = joined([record(opened, request) for opened in logs])

    values = recording.values.copy()
    if window is not None:
        values[_outside(window, recording.time, len(values))] = np.nan
    ends = [len(source.target), len(source.target) + len(setpoints), len(recording.names) - len(modes)]
    outputs, wanted_values, moves, states = np.split(values.T, ends)
    output_names = tuple(recording.names[: ends[0]])
    input_names = tuple(recording.names[ends[1] : ends[2]])  # a column of words has become several
    with Document({}).located():
        check_names([*output_names, *input_names], "inputs")
        if setpoints:
            wanted_values = np.array(for_each(list(wanted_values), output_names, "setpoint"))
        if modes:
            states = np.array(for_each(list(states), input_names, "mode"))
        if initial_input is not None:
            before = np.array(for_each(as_list(initial_input), input_names, "initial_input"), float)
            moves = np.insert(moves, 0, before, axis=1)
            outputs = np.insert(outputs, 0, np.nan, axis=1)
            wanted_values = np.insert(wanted_values, 0, np.nan, axis=1)
            states = np.insert(states, 0, np.nan, axis=1)
    for name, column in zip([*output_names, *input_names], [*outputs, *moves]):
        if np.isnan(column).all():
            raise InputError(f"{name} has no value within {argument('window')}; widen it.")
    bounds = ranges(limits, input_names, argument("limits"))
    for name, column in zip(input_names, moves):
        check_fits("limits", bounds.get(name), name, column)
    columns = LogColumns(
        dt=recording.time.dt,
        outputs=dict(zip(output_names, outputs)),
        inputs=dict(zip(input_names, moves)),
        setpoints=dict(zip(output_names, wanted_values)),
        modes={name: state for name, state in zip(input_names, states) if not np.isnan(state).all()},
        limits=bounds,
        starts=recording.starts,
        at_rest=initial_input is not None,
    )
    return columns, recording
