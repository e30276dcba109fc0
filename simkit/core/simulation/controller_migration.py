"""The arrays of controllers that were saved in earlier formats. In format 2, laws did not yet sit in a station."""

import re
from typing import Any

import numpy as np

from simkit.compiling.blocks import state_arrays
from simkit.interfaces.modes import IN_CHARGE
from simkit.signals.sensors import COMMON_REPEAT, FROZEN, NOISY, take_readings

Arrays = dict[str, np.ndarray]
_STATION = "agents.0."
_ON_AGENT = {r"(models|bias)": r"agent.0.\1", r"guard\.(fallback|base)": r"\1", r"journal\.phase": "journal.current"}
_SELF_TUNER = {
    r"law\.loops": "tuner.law.pid",
    r"model\.numbers": "tuner.model.paths",
    r"model\.estimates": "tuner.model.filters",
    r"model\.pace": "tuner.model.crossover",
    r"probe\.base": "base",
    "probe": "tuner.test",
    "alarm": "tuner.test.alarm",
    r"evidence\.redesign": "tuner.outdated",
    "evidence": "tuner.surprises",
    r"journal\.phase": "journal.current",
    "started": "begun",
    "(fallback|journal)": r"\1",
    "(law|model|record|strikes|wanted|before)": r"tuner.\1",
}
# Where columns have been added, and their values: a model is symmetric, so it rises and falls at a speed of 1.
_ADDED = {"tuner.model.paths": ([4], 0.0), "tuner.surprises.rivals": ([4], 0.0), "tuner.model.sampled": ([7, 7], 1.0)}
# What format 4 calls the parts of a station, which may sit at any depth in a structure.
_STATION_PARTS = {
    "vigil.heard": "monitor.last_heard",
    "vigil.forced": "monitor.saturated_ticks",
    "vigil.inputs_then": "monitor.inputs_at_change",
    "origin": "status.previous",
}


def _within(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def _renamed(arrays: Arrays, rules: dict[str, str]) -> Arrays:
    """Rename each array by the first rule that fits the start of its name. One that none fits is dropped."""
    renamed = {}
    for name, array in arrays.items():
        for pattern, replacement in rules.items():
            if re.match(rf"{pattern}\b", name):
                renamed[re.sub(pattern, replacement, name, count=1)] = array
                break
    return renamed


def _self_tuner(old: Arrays) -> Arrays:
    new = _renamed(old, _SELF_TUNER)
    for name, (columns, value) in _ADDED.items():
        new[name] = np.insert(new[name], columns, value, axis=1)
    if "law.speeds" in old:
        new["tuner.law.filter_speed"], new["tuner.law.plan_speed"] = old["law.speeds"].reshape(2, 1)
    new["trouble" if old["journal.phase"][0] else "tuner.due"] = old["due"]
    return new | {"on_agent": np.zeros(1, np.int64)}


def _supervisor(old: Arrays, now: np.ndarray) -> Arrays:
    """Return the arrays of a supervisor. A law on an agent's model kept a self-tuner in reserve, under `rescue`."""
    is_on_agent = "bias" in old
    if is_on_agent:
        new = _renamed(old, _ON_AGENT)
        new["journal.current"] = IN_CHARGE * old["guard.active"].astype(np.int64)
        has_begun = now >= 0 if "guard.base" in old else np.zeros_like(now)
        new["begun"] = has_begun.astype(np.int64)
        if old.get("rescued", [0])[0]:
            new |= _self_tuner(_within(old, "rescue.0."))
    else:
        new = _self_tuner(old)
    if "journal.entries" in old:
        new["journal.ticks"], new["journal.states"] = old["journal.entries"].T.astype(np.int64)
        new["journal.length"] = old["journal.length"]
    return new | {"journal.since": np.maximum(now, 0)}


def controller_of_format_3(old: Arrays) -> Arrays:
    """As format 4 has it. A sensor that seldom repeated itself is taken to be noisy until it shows otherwise."""
    new = dict(old)
    stations = [name.removesuffix("vigil.heard") for name in old if name.endswith(".vigil.heard")]
    for station in stations:
        for before, after in _STATION_PARTS.items():
            new[station + after] = new.pop(station + before)
        sensors = f"{station}status.sensors."
        new[f"{sensors}last_move"] = old[f"{sensors}change"]
        new[f"{sensors}reversals"] = np.where(old[f"{sensors}gate.repeating"] < COMMON_REPEAT, 2 * NOISY, 0.0)
        new[f"{sensors}unresponsive"] = (old[f"{sensors}stillness"] > FROZEN).astype(np.int64)
    return new


def upgraded_controller(old: Arrays, controller: Any) -> Arrays:
    """Return the arrays of a controller of format 2. Its sensors are judged again from the readings that it kept."""
    station = controller.station
    history = controller.loop.state.history
    now = old["now"].item()
    history.values[:] = old["history.values"]
    history.changed[0] = max(now + 1 - len(history.values), 0)
    take_readings(station.status.sensors, history, now, station.setpoints[0], True)
    station.setpoints[0] = station.status.sensors.value
    station.monitor.last_heard[:] = max(now, 0)
    for inputs in (station.command, station.status.previous, station.status.steady, station.monitor.inputs_at_change):
        inputs[:] = old["actuator.held"]
    station_arrays = {_STATION + name: array for name, array in state_arrays(station)}

    law = _within(old, _STATION)
    if hasattr(station.law, "journal"):
        law = _supervisor(law, old["now"])
    law_arrays = {f"{_STATION}law.{name}": array for name, array in law.items()}
    return old | station_arrays | law_arrays
