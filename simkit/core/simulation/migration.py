"""Saved agents of earlier formats."""

from typing import Any

import numpy as np

from simkit.compiling.blocks import state_arrays
from simkit.core.config.timebase import Anchor, TimeBase
from simkit.core.simulation.controller_migration import controller_of_format_3, upgraded_controller

_RENAMED = {
    "posterior": "law",
    "posteriors": "laws",
    "filters": "lanes",
    "noise_variance": "spread",
    "outlier_rate": "unrest",
}
_REGRESSIONS = (
    "exponential_forgetting",
    "partial_forgetting",
    "directional_forgetting",
    "variable_forgetting",
    "random_walk",
    "nlms",
    "mode_mixture",
)


def upgraded_context(described: dict[str, Any], saved_format: int) -> dict[str, Any]:
    added: dict[str, Any] = {
        "angles": None,
        "horizon": 1,
        "sends_on_change": False,
        "commands_arrive": True,
        "measured": [],
        "curves": [],
        "ranges": None,
        "input_sizes": None,
    }
    return added | (_context_of_format_1(described) if saved_format == 1 else described)


def upgraded_settings(
    settings: dict[str, Any], context: dict[str, Any], saved_format: int, has_nominal: bool
) -> dict[str, Any]:
    """A default that has changed is written out as it was."""
    if saved_format < 3 and settings["type"] in ("change_detector", "cusum") and not context["model"]:
        return {"model": {"na": 4, "nb": 5, "nk": 0}} | settings
    if saved_format < 4:
        return _settings_of_format_3(settings, has_nominal, bool(context["model"]))
    return settings


def _settings_of_format_3(settings: dict[str, Any], has_nominal: bool, has_model: bool) -> dict[str, Any]:
    """Covers did not adapt, and a regression took nothing from the nominal plant. That goes for the agents within an
    agent too."""
    has_model = has_model or settings.get("model") is not None
    upgraded = dict(settings)
    if isinstance(settings.get("estimator"), dict):
        upgraded["estimator"] = _settings_of_format_3(settings["estimator"], has_nominal, has_model)
    for key in settings.keys() & {"agents", "loops"}:
        upgraded[key] = {
            name: _settings_of_format_3(part, has_nominal, has_model) for name, part in settings[key].items()
        }
    if settings.get("type") in ("q_cover", "mean_learner"):
        upgraded["adapt"] = False
        if has_nominal:  # it was written out, and had no effect
            upgraded.pop("forgetting", None)
    if has_nominal and not has_model and _is_on_regression(settings):
        upgraded["model"] = {}
    return upgraded


def _is_on_regression(settings: dict[str, Any]) -> bool:
    """Whether it is a regression, or a controller that builds its usual one."""
    kind = settings.get("type")
    if kind in _REGRESSIONS:
        return True
    if "estimator" in settings:
        return False
    if kind == "predictive":  # otherwise it is the self-tuner
        return not settings.get("safe", True) or settings.get("integral") == 0
    return kind in ("pole_placement", "minimum_variance")


def upgraded_arrays(old: dict[str, np.ndarray], agent: Any, saved_format: int) -> dict[str, np.ndarray]:
    """By their declared names."""
    if saved_format == 2:
        years = [name for name in old if name.endswith(".yearly") and old[name].shape[1] > 1]
        old = old | {name: _by_calendar(old[name], old[name.replace(".yearly", ".last")][1]) for name in years}
    if agent.settings.role == "controller" and saved_format < 3:
        return upgraded_controller(_controller_of_format_1(old) if saved_format == 1 else old, agent)
    if agent.settings.role == "controller" and saved_format == 3:
        return controller_of_format_3(old)
    return _arrays_of_format_1(old, agent) if saved_format == 1 else old


def _by_calendar(yearly: np.ndarray, today: float) -> np.ndarray:
    """Format 2 placed a day by cycles of 364 and 365.25 days, counted from 29 December 1969."""
    days, moved = int(today) - np.arange(364)[::-1], np.zeros(yearly.shape)
    dates = np.datetime64("1969-12-29") + days
    months = dates.astype("M8[M]")
    month, week = (months.astype(int) - 2) % 12, np.minimum((dates - months).astype(int) // 7, 3)
    moved[0, (4 * month + week) * 7 + (days + 4) % 7] = yearly[0, days % 364]
    moved[1, (dates - (months - month)).astype(int)] = yearly[1, (days % 365.25).astype(int)]
    return moved


def _controller_of_format_1(old: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """As format 2 has it."""
    places = {"state.0": "agents.0", "state.1": "history", "state.2": "actuator.held", "state.3": "now"}
    names, new = {earlier: later for later, earlier in _RENAMED.items()}, {}
    for name, array in old.items():
        parts = [places.get(name[:7], name), *name.split(".")[2:]]
        new[".".join(names.get(part, part) for part in parts)] = array
    return new


def _context_of_format_1(described: dict[str, Any]) -> dict[str, Any]:
    dated = described["start"] is not None
    time = TimeBase(described["dt"], (Anchor(0, described["start"]),) if dated else (), dated, dated)
    added = {"states": [], "disturbances": 0, "resting": [], "link_delay": 0, "plant": None, "log": None}
    return {**described, **added, "max_delay": described["patience"], "time": time.written()}


def _arrays_of_format_1(old: dict[str, np.ndarray], agent: Any) -> dict[str, np.ndarray]:
    """They were keyed by their places in nested tuples."""
    loop, histories = agent.loop.state, []
    new = dict(state_arrays(loop))

    def carry(state: Any, before: str, after: str) -> None:
        for name, blank in state_arrays(state):
            place = ".".join(_RENAMED.get(part, part) for part in name.split("."))
            new[after + name] = old.get(before + place, blank)

    def forecaster(block: Any, before: str, after: str) -> None:
        state = block.state
        if hasattr(block, "structure"):
            rows = min(old[f"{before}4"].item(), 2**16), state.columns.size
            for name, place in (("values", 1), ("delays", 2)):
                new[after + name] = np.resize(old[f"{before}{place}"][:, state.columns], rows)
            new[f"{after}structure"], new[f"{after}review"] = old[f"{before}0"], old[f"{before}4"]
            block.prepare(lambda name: new[after + name])
            new.update({after + name: blank for name, blank in state_arrays(block.state) if name.startswith("direct")})
            new[f"{after}seen"] = old["state.1"] + 1
            forecaster(block.current, f"{before}5.", f"{after}current.0.")
        elif hasattr(state, "parts"):
            for name, place in (("value", 1), ("expected", 2), ("reached", 4)):
                new[after + name] = old[f"{before}{place}"]
            for i, part in enumerate(state.parts):
                forecaster(part, f"{before}0.{i}.", f"{after}parts.{i}.")
        else:
            carry(state, f"{before}0.", after)
            if hasattr(state, "lags"):
                new[f"{after}lags.readings"] = old[f"{before}0.lags.rows"]
            histories.append((old[f"{before}1.values"], old[f"{before}1.changed"]))

    for i, block in enumerate(loop.agents):
        forecaster(block, f"state.0.{i}.", f"agents.{i}.")
    new["now"], new["counts"] = old["state.1"], np.column_stack([old["state.2"], 2 * (old["state.2"] > 0)])
    new["history.values"], new["history.changed"] = max(histories, key=lambda history: len(history[0]))
    return new
