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
    """By the first rule that fits the start of a name. An array that none fits is dropped."""
    found = {}
    for name, array in arrays.items():
        if rule := next((own for own in rules if re.match(rf"{own}\b", name)), None):
            found[re.sub(rule, rules[rule], name, count=1)] = array
    return found


def _self_tuner(old: Arrays) -> Arrays:
    new = _renamed(old, _SELF_TUNER)
    for name, (columns, value) in _ADDED.items():
        new[name] = np.insert(new[name], columns, value, axis=1)
    if "law.speeds" in old:
        new["tuner.law.filter_speed"], new["tuner.law.plan_speed"] = old["law.speeds"].reshape(2, 1)
    new["trouble" if old["journal.phase"][0] else "tuner.due"] = old["due"]
    return new | {"on_agent": np.zeros(1, np.int64)}


def _supervisor(old: Arrays, now: np.ndarray) -> Arrays:
    """A law on an agent's model kept a whole self-tuner in reserve, under `rescue`."""
    if "bias" not in old:
        new = _self_tuner(old)
    else:
        new = _renamed(old, _ON_AGENT) | {"journal.current": IN_CHARGE * old["guard.active"].astype(np.int64)}
        new["begun"] = (now >= 0).astype(np.int64) * ("guard.base" in old)
        new |= _self_tuner(_within(old, "rescue.0.")) if old.get("rescued", [0])[0] else {}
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
    """What it knows of its sensors is learned again from the readings that it had kept."""
    station, law, held = controller.station, _within(old, _STATION), old["actuator.held"]
    history, now = controller.loop.state.history, old["now"].item()
    history.values[:], history.changed[0] = old["history.values"], max(now + 1 - len(history.values), 0)
    take_readings(station.status.sensors, history, now, station.setpoints[0], True)
    station.setpoints[0] = station.status.sensors.value
    station.monitor.last_heard[:] = max(now, 0)
    for inputs in (station.command, station.status.previous, station.status.steady, station.monitor.inputs_at_change):
        inputs[:] = held
    law = _supervisor(law, old["now"]) if hasattr(station.law, "journal") else law
    fresh = {_STATION + name: array for name, array in state_arrays(station)}
    return old | fresh | {f"{_STATION}law.{name}": array for name, array in law.items()}
