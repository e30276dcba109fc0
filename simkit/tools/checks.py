"""The checks that every agent should pass, built in or your own."""

import copy
import functools
from collections.abc import Callable
from typing import cast

import numpy as np
import pandas as pd

from simkit.agents.user.source import is_marked
from simkit.compiling.fields import Floats
from simkit.core.config.registry import AGENTS
from simkit.core.simulation.agent import Agent
from simkit.interfaces.python_parts import PythonPart
from simkit.interfaces.roles import ControllerSettings
from simkit.tools.controller_checks import CONTROLLER_CHECKS, HEATER, RESTING, Heater, require
from simkit.tools.deploy import make_agent
from simkit.tools.run import run
from simkit.tools.setting_checks import every_setting_acts

ROWS = 400  # of the log on which a forecaster is checked
WARMUP = 60
LEVEL = 5.0  # about which its output varies
SETTLED = 300  # the tick from which a forecaster has recovered from the gaps in that log


def _log() -> Floats:
    """The columns y and u of a noisy first-order plant."""
    u, noise = np.random.default_rng(7).standard_normal((2, ROWS))
    y = np.full(ROWS, LEVEL)
    for k in range(1, ROWS):
        y[k] = 1.5 + 0.7 * y[k - 1] + 0.5 * u[k - 1] + 0.1 * noise[k]
    return np.column_stack([y, u])


def _forecasts(agent: object, log: Floats) -> pd.DataFrame:
    environment = {"type": "log", "file": pd.DataFrame(log, columns=["y", "u"]), "target": "y", "inputs": ["u"]}
    result = run({"warmup": WARMUP, "horizons": [1, 3], "environment": environment, "agents": {"agent": agent}})
    entry = result.summary["agents"]["agent"]
    require(not entry["failed"], f"it failed: {entry['error']}")
    return result.forecasts


def _numbers(forecasts: pd.DataFrame) -> Floats:
    return forecasts[["mean", "low_90", "high_90"]].to_numpy()


def no_look_ahead(agent: object) -> None:
    middle = ROWS // 2

    def made_before_the_middle(log: Floats) -> Floats:
        forecasts = _forecasts(agent, log)
        origins = forecasts["step"] - forecasts["horizon"]
        return _numbers(forecasts[origins < middle])

    changed = _log()
    changed[middle:] = 50 - 3 * changed[middle:]
    require(
        np.array_equal(made_before_the_middle(_log()), made_before_the_middle(changed)),
        "changing the end of a log changed earlier forecasts; if it draws at random, let its constructor name `random`",
    )


def forecasting_changes_nothing(agent: object) -> None:
    asked, quiet = (cast(Agent, make_agent(copy.copy(agent), "y", ["u"])) for _ in range(2))
    for y, u in _log()[:120]:
        for twin in (asked, quiet):
            twin.observe({"y": y, "u": u})
        for horizon in (1, 7):
            asked.forecast(horizon)
    require(asked.forecast(2).mean == quiet.forecast(2).mean, "asking for forecasts changed a later one")


def gaps(agent: object) -> None:
    def settled_error(log: Floats) -> float:
        forecasts = _forecasts(agent, log)
        settled = forecasts[forecasts["step"] > SETTLED]
        return (settled["mean"] - settled["actual"]).abs().median()

    holed = _log()
    is_lost = np.random.default_rng(1).random(holed.shape) < 0.1
    holed[is_lost] = np.nan
    holed[:3] = np.nan
    holed[200:230] = np.nan
    allowed = 2 * settled_error(_log()) + 0.05
    require(settled_error(holed) < allowed, "missing values spoil its forecasts; NaN must be neither zero nor a value")


def constant_input(agent: object) -> None:
    log = _log()
    constant_spell = np.tile(log[100], (5000, 1))
    forecasts = _forecasts(agent, np.vstack([log[:100], constant_spell, log[100:]]))
    last_errors = forecasts["mean"].to_numpy()[-50:] - LEVEL
    require(np.abs(last_errors).max() < 100, "it did not recover from a long constant spell")


def change_of_units(agent: object) -> None:
    unit = 2.0**20  # a power of two changes no rounding
    plain = _numbers(_forecasts(agent, _log()))
    scaled = _numbers(_forecasts(agent, _log() * [unit, 1 / unit])) / unit
    require(np.allclose(plain, scaled, rtol=1e-5, atol=1e-5), "rescaling the columns changed its forecasts")


def compiling_changes_nothing(agent: object) -> None:
    """For a class with the decorator. A subclass does not inherit that, and so runs as plain Python."""
    settings = AGENTS.parse(copy.copy(agent))
    if not isinstance(settings, PythonPart) or not isinstance(settings.source, type) or not is_marked(settings.source):
        return
    plain = settings.model_copy(update={"source": type(settings.source.__name__, (settings.source,), {})})
    if isinstance(settings, ControllerSettings):
        runs = [Heater(make_agent(twin, plant=HEATER)).run(ROWS, RESTING + 1) for twin in (settings, plain)]
    else:
        runs = [_numbers(_forecasts(twin, _log())) for twin in (settings, plain)]
    require(np.allclose(runs[0], runs[1], rtol=1e-5, atol=1e-5), "its results differ with and without `compiled`")


CHECKS: list[Callable[[object], None]] = [
    no_look_ahead,
    forecasting_changes_nothing,
    gaps,
    constant_input,
    change_of_units,
]


def _on_heater(check: Callable[[Heater], None], agent: object) -> None:
    check(Heater(make_agent(copy.deepcopy(agent), plant=HEATER)))


def check_agent(agent: object) -> None:
    """Put a forecaster or a controller through the checks that every built-in agent passes.

    A forecaster must not look ahead, must cope with gaps and with inputs that rest, and must not depend on units. A
    controller is run on a simulated heater. Every setting of either must have an effect.

    Parameters
    ----------
    agent : str, mapping, class or object
        As for an agent in a scenario.

    Raises
    ------
    AssertionError
        With a line for each check that fails.

    Examples
    --------
    >>> simkit.check_agent("persistence")
    """
    checks: dict[str, Callable[[object], None]]
    if isinstance(AGENTS.parse(copy.copy(agent)), ControllerSettings):
        checks = {check.__name__: functools.partial(_on_heater, check) for check in CONTROLLER_CHECKS}
    else:
        checks = {check.__name__: check for check in CHECKS}
    checks |= {check.__name__: check for check in (every_setting_acts, compiling_changes_nothing)}
    complaints = []
    for name, check in checks.items():
        try:
            check(agent)
        except AssertionError as error:
            complaints.append(f"{name}: {error}")
    require(not complaints, "\n".join(complaints))
