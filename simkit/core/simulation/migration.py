"""Saved agents of earlier formats."""

from typing import TYPE_CHECKING, Any

import numpy as np

from simkit.compiling.blocks import Block, state_arrays
from simkit.core.config.timebase import Anchor, TimeBase
from simkit.core.simulation.controller_migration import Arrays, controller_of_format_3, upgraded_controller

if TYPE_CHECKING:
    from simkit.core.simulation.streaming import Streaming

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
    added: dict[str, object] = {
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


def upgraded_arrays(old: Arrays, agent: "Streaming", saved_format: int) -> Arrays:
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
    """Move `auto`'s yearly tables to the calendar's months.

    Format 2 placed a day by cycles of 364 and 365.25 days, counted from 29 December 1969.
    """
    days = int(today) - np.arange(364)[::-1]
    dates = np.datetime64("1969-12-29") + days
    months = dates.astype("M8[M]")
    months_since_march = (months.astype(int) - 2) % 12
    week_of_month = np.minimum((dates - months).astype(int) // 7, 3)
    weekday = (days + 4) % 7
    days_since_march = (dates - (months - months_since_march)).astype(int)

    moved = np.zeros(yearly.shape)
    moved[0, (4 * months_since_march + week_of_month) * 7 + weekday] = yearly[0, days % 364]
    moved[1, days_since_march] = yearly[1, (days % 365.25).astype(int)]
    return moved


def _controller_of_format_1(old: Arrays) -> Arrays:
    """Return a controller's arrays as format 2 has them."""
    first_parts = {"state.0": "agents.0", "state.1": "history", "state.2": "actuator.held", "state.3": "now"}
    later_names = {earlier: later for later, earlier in _RENAMED.items()}
    new = {}
    for name, array in old.items():
        parts = [first_parts.get(name[:7], name), *name.split(".")[2:]]
        new[".".join(later_names.get(part, part) for part in parts)] = array
    return new


def _context_of_format_1(described: dict[str, Any]) -> dict[str, Any]:
    dated = described["start"] is not None
    time = TimeBase(described["dt"], (Anchor(0, described["start"]),) if dated else (), dated, dated)
    added = {"states": [], "disturbances": 0, "resting": [], "link_delay": 0, "plant": None, "log": None}
    return {**described, **added, "max_delay": described["patience"], "time": time.written()}


class _ForecasterOfFormat1:
    """Renames a forecaster's arrays, which format 1 keyed by their places in nested tuples.

    In each method, `before` and `after` are the old and the new prefix of a block's names.
    """

    def __init__(self, old: Arrays, blank: Arrays) -> None:
        self.old = old
        self.new = blank
        self.histories: list[tuple[np.ndarray, np.ndarray]] = []  # each model had its own

    def carry(self, block: Block, before: str, after: str) -> None:
        if hasattr(block, "structure"):
            self._carry_auto(block, before, after)
        elif hasattr(block.state, "parts"):
            self._carry_combination(block, before, after)
        else:
            self._carry_model(block, before, after)

    def _carry_auto(self, block: Any, before: str, after: str) -> None:
        columns = block.state.columns
        next_review = self.old[f"{before}4"]
        shape = min(next_review.item(), 2**16), columns.size
        self.new[f"{after}structure"] = self.old[f"{before}0"]
        self.new[f"{after}values"] = np.resize(self.old[f"{before}1"][:, columns], shape)
        self.new[f"{after}delays"] = np.resize(self.old[f"{before}2"][:, columns], shape)
        self.new[f"{after}review"] = next_review
        self.new[f"{after}seen"] = self.old["state.1"] + 1

        block.prepare(lambda name: self.new[after + name])
        for name, blank in state_arrays(block.state):
            if name.startswith("direct"):  # format 1 had no direct forecaster
                self.new[after + name] = blank
        self.carry(block.current, f"{before}5.", f"{after}current.0.")

    def _carry_combination(self, block: Block, before: str, after: str) -> None:
        for name, place in (("value", 1), ("expected", 2), ("reached", 4)):
            self.new[after + name] = self.old[f"{before}{place}"]
        for place, part in enumerate(block.state.parts):
            self.carry(part, f"{before}0.{place}.", f"{after}parts.{place}.")

    def _carry_model(self, block: Block, before: str, after: str) -> None:
        for name, blank in state_arrays(block.state):
            old_name = ".".join(_RENAMED.get(part, part) for part in name.split("."))
            self.new[after + name] = self.old.get(f"{before}0.{old_name}", blank)
        if hasattr(block.state, "lags"):
            self.new[f"{after}lags.readings"] = self.old[f"{before}0.lags.rows"]
        self.histories.append((self.old[f"{before}1.values"], self.old[f"{before}1.changed"]))


def _arrays_of_format_1(old: Arrays, agent: "Streaming") -> Arrays:
    loop = agent.loop.state
    renaming = _ForecasterOfFormat1(old, dict(state_arrays(loop)))
    for target, block in enumerate(loop.agents):
        renaming.carry(block, f"state.0.{target}.", f"agents.{target}.")
    values, changed = max(renaming.histories, key=lambda history: len(history[0]))
    counts = old["state.2"]
    return renaming.new | {
        "now": old["state.1"],
        "counts": np.column_stack([counts, np.where(counts > 0, 2, 0)]),
        "history.values": values,
        "history.changed": changed,
    }
