"""Opening the log of a control loop: its signals, set points and modes, within a window of time."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from simkit.core.config.documents import Document
from simkit.core.config.errors import FileError, InputError, argument
from simkit.core.config.settings import as_list
from simkit.core.config.timebase import TimeBase, as_clock
from simkit.environments.plants.schedule import for_each
from simkit.environments.replay import HistorianLog, LogSimulator, locate
from simkit.logs.formats import open_table
from simkit.logs.options import Reading
from simkit.tools.identify.identified_log import Columns as LogColumns
from simkit.tools.logs import Columns, open_log


def ranges(given: Any, names: Sequence[str], option: str) -> dict[str, tuple[float, float]]:
    """A low and a high end for each name, from one pair for all or from a pair for each."""
    if given is None:
        return {}
    with suppress(TypeError, ValueError, KeyError):
        pairs = np.array([given["low"], given["high"]], float).T if isinstance(given, dict) else np.array(given, float)
        pairs = pairs.reshape(-1, 2)
        if len(pairs) in (1, len(names)) and np.isfinite(pairs).all() and (pairs[:, 0] < pairs[:, 1]).all():
            return {name: (low, high) for name, (low, high) in zip(names, pairs.tolist() * len(names))}
    raise InputError(f"{option} is {given}; give LOW,HIGH with LOW the lower, once or for each of {', '.join(names)}.")


def _mode_column(log: Any, wanted: list[Any], name: Any, reading: dict[str, Any]) -> list[str]:
    """One that is named `mode`, or has the input's tag and that ending."""
    with suppress(ValueError, TypeError, OSError):
        options = Reading.model_validate(
            {key: own for key, own in reading.items() if key in Reading.model_fields and own}
        )
        table = open_table(locate(as_list(log)[0], Path()), wanted, options)
        tag = re.sub(r"[._: -]+[^._: -]*$", "", table.names[table.find(name)])
        found = [own for own in table.names if re.fullmatch(rf"({re.escape(tag)}[._: -]+)?mode", own, re.IGNORECASE)]
        return [own for own in found[:1] if table.find(own) not in map(table.find, wanted)]
    return []


def _tick(moment: Any, time: TimeBase) -> float:
    if time.dated:
        date = pd.Timestamp(moment).to_pydatetime()
        return time.position(
            as_clock(date), offset.total_seconds() if (offset := date.utcoffset()) and time.aware else None
        )
    return time.position(float(moment)) if time.anchors else float(moment)


def _outside(window: Sequence[Any], time: TimeBase, ticks: int) -> np.ndarray:
    """Flags the ticks before its first end and after its second. An end that is empty is the log's own."""
    try:
        first, last = (
            far if end in (None, "") else _tick(end, time) for end, far in zip(window, (0, ticks), strict=True)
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
    log: Any,
    target: Columns,
    inputs: Columns,
    setpoint: Columns | None,
    mode: Columns | None,
    window: Sequence[Any] | None,
    limits: Any,
    initial_input: Any,
    dt: float | str | None,
    **reading: Any,
) -> tuple[LogColumns, LogSimulator]:
    """With `initial_input`, a row at which the plant was at rest is put before the first."""
    targets, inputs, setpoints, modes = (as_list(own or []) for own in (target, inputs, setpoint, mode))

    def opened(modes: list[Any]) -> LogSimulator:
        return open_log(log, dt, kind=HistorianLog, target=targets, inputs=inputs + setpoints + modes, **reading)[1]

    simulator = None
    if (
        not modes
        and len(inputs) == 1
        and (found := _mode_column(log, targets + inputs + setpoints, inputs[0], reading))
    ):
        with suppress(FileError):  # it may hold something else
            simulator = opened(found)
            modes = found * (len(simulator.context.inputs) == len(inputs + setpoints + found))
    simulator = simulator if simulator and modes else opened(modes)
    context, values = simulator.context, simulator.values.copy()
    names = context.inputs[: len(context.inputs) - len(setpoints + modes)]  # a column of words has become several
    if window is not None:
        values[_outside(window, context.time, len(values))] = np.nan
    outputs, moves, wanted, states = np.split(values.T, np.cumsum([len(targets), len(names), len(setpoints)]))
    with Document({}).located():
        wanted = np.array(for_each(list(wanted), context.targets, "setpoint") if setpoints else wanted)
        states = np.array(for_each(list(states), names, "mode") if modes else states)
        if initial_input is not None:
            before = np.array(for_each(as_list(initial_input), names, "initial_input"), float)
            outputs, wanted, states = (np.insert(own, 0, np.nan, axis=1) for own in (outputs, wanted, states))
            moves = np.insert(moves, 0, before, axis=1)
    for name, column in zip(context.signals, [*outputs, *moves]):
        if np.isnan(column).all():
            raise InputError(f"{name} has no value within {argument('window')}; widen it.")
    bounds = ranges(limits, names, argument("limits"))
    for (name, (low, high)), column in zip(bounds.items(), moves):
        if np.nanmin(column) < low - 0.1 * (high - low) or np.nanmax(column) > high + 0.1 * (high - low):
            raise InputError(
                f"{argument('limits')} is {low:g},{high:g}, but {name} goes from {np.nanmin(column):g} to "
                f"{np.nanmax(column):g}; give them in its units."
            )
    named = [
        dict(zip(*own))
        for own in zip((context.targets, names, context.targets, names), (outputs, moves, wanted, states))
    ]
    return LogColumns(context.dt, *named, bounds, simulator.starts, initial_input is not None), simulator  # type: ignore[call-arg, arg-type]
