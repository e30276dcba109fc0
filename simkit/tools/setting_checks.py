"""The check that an agent uses each setting that it accepts."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from simkit.core.config.errors import InputError
from simkit.core.config.registry import AGENTS
from simkit.core.simulation.user_storage import describe_user_parts
from simkit.interfaces.roles import ControllerSettings
from simkit.tools.controller_checks import HEATER, require
from simkit.tools.deploy import Streamed, make_agent

NUDGE = 0.75  # a factor that keeps a share within (0, 1], and is too large for rounding to hide


def every_setting_acts(agent: object) -> None:
    """Another value of each number or switch among the keys must give another agent, or be refused."""
    if not isinstance(agent, Mapping):
        return
    is_controller = isinstance(AGENTS.parse(agent), ControllerSettings)

    def contents(settings: object) -> list[object]:
        return _contents(make_agent(settings, plant=HEATER) if is_controller else make_agent(settings, "y", ["u"]))

    for key, value in agent.items():
        if not isinstance(value, bool | int | float):
            continue
        try:
            as_given = contents(agent)
            changed = contents({**agent, key: _another(value)})
        except InputError:  # a value is refused, or the agent holds something that cannot be compared
            continue
        require(as_given != changed, f"`{key}` changes nothing in the agent; use it, or refuse it")


def _another(value: float) -> float:
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + 1
    return NUDGE * value if value else NUDGE


def _contents(built: Streamed) -> list[object]:
    """All that a new agent holds, apart from its settings, in a form that can be compared."""
    described, user_arrays = describe_user_parts(built.settings, built.loop)
    user_numbers = [array.tobytes() for array in user_arrays.values()]
    return [described["objects"], user_numbers, *_numbers(built.loop.state)]


def _numbers(state: Any) -> Iterator[object]:
    """Of a block's state and of the blocks within it. Scratch arrays are left out, as they start with anything."""
    for name, field in state._asdict().items():
        is_scratch = "scratch" in getattr(type(state).__annotations__[name], "__metadata__", ())
        if isinstance(field, np.ndarray) and not is_scratch:
            yield field.tobytes()
        elif isinstance(field, bool | int | float | np.number):
            yield repr(field)  # so that NaN equals itself
        elif isinstance(field, tuple):
            yield from _numbers(field)
        for block in getattr(field, "blocks", ()):
            yield from _numbers(block.state)
