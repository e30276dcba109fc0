"""The checks that every agent should pass, built in or your own."""

import copy
from collections.abc import Callable
from typing import Any, cast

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

ROWS, WARMUP = 400, 60


def _log() -> Floats:
    """The columns y and u of a noisy first-order plant."""
    u, noise = np.random.default_rng(7).standard_normal((2, ROWS))
    y = np.full(ROWS, 5.0)
    for k in range(1, ROWS):
        y[k] = 1.5 + 0.7 * y[k - 1] + 0.5 * u[k - 1] + 0.1 * noise[k]
    return np.column_stack([y, u])


def _forecasts(agent: Any, log: Floats) -> pd.DataFrame:
    environment = {"type": "log", "file": pd.DataFrame(log, columns=["y", "u"]), "target": "y", "inputs": ["u"]}
    result = run({"warmup": WARMUP, "horizons": [1, 3], "environment": environment, "agents": {"agent": agent}})
    require(not result.summary["agents"]["agent"]["failed"], f"it failed: {result.summary['agents']['agent']['error']}")
    return result.forecasts


def _numbers(forecasts: pd.DataFrame) -> Floats:
    return forecasts[["mean", "low_90", "high_90"]].to_numpy()


def no_look_ahead(agent: Any) -> None:
    changed = _log()
    changed[ROWS // 2 :] = 50 - 3 * changed[ROWS // 2 :]
    before, after = (
        own[own["step"] - own["horizon"] < ROWS // 2] for own in (_forecasts(agent, _log()), _forecasts(agent, changed))
    )
    require(
        np.array_equal(_numbers(before), _numbers(after)),
        "changing the end of a log changed earlier forecasts; if it draws at random, let its constructor name `random`",
    )


def forecasting_changes_nothing(agent: Any) -> None:
    asked, quiet = (cast(Agent, make_agent(copy.copy(agent), "y", ["u"])) for _ in range(2))
    for y, u in _log()[:120]:
        for twin in (asked, quiet):
            twin.observe({"y": y, "u": u})
        for horizon in (1, 7):
            asked.forecast(horizon)
    require(asked.forecast(2).mean == quiet.forecast(2).mean, "asking for forecasts changed a later one")


def gaps(agent: Any) -> None:
    log = _log()
    log[np.random.default_rng(1).random(log.shape) < 0.1] = np.nan
    log[:3] = log[200:230] = np.nan
    whole, holed = (own[own["step"] > 300] for own in (_forecasts(agent, _log()), _forecasts(agent, log)))
    errors = [(own["mean"] - own["actual"]).abs().median() for own in (whole, holed)]
    require(
        errors[1] < 2 * errors[0] + 0.05, "missing values spoil its forecasts; NaN must be neither zero nor a value"
    )


def constant_input(agent: Any) -> None:
    log = _log()
    forecasts = _forecasts(agent, np.vstack([log[:100], np.tile(log[100], (5000, 1)), log[100:]]))
    require(np.abs(forecasts["mean"].to_numpy()[-50:] - 5).max() < 100, "it did not recover from a long constant spell")


def change_of_units(agent: Any) -> None:
    plain, scaled = (_numbers(_forecasts(agent, _log() * units)) / units[0] for units in ([1, 1], [2.0**20, 2.0**-20]))
    require(np.allclose(plain, scaled, rtol=1e-5, atol=1e-5), "rescaling the columns changed its forecasts")


def compiling_changes_nothing(agent: Any) -> None:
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


CHECKS: list[Callable[[Any], None]] = [
    no_look_ahead,
    forecasting_changes_nothing,
    gaps,
    constant_input,
    change_of_units,
]


def check_agent(agent: Any) -> None:
    """Raise AssertionError, naming each check that fails. `agent` is settings, a class or an object."""
    is_controller = isinstance(AGENTS.parse(copy.copy(agent)), ControllerSettings)
    checks: list[Callable[[Any], None]] = CONTROLLER_CHECKS if is_controller else CHECKS
    complaints = []
    for check in [*checks, every_setting_acts, compiling_changes_nothing]:
        takes_heater = check in CONTROLLER_CHECKS
        try:
            check(Heater(make_agent(copy.deepcopy(agent), plant=HEATER)) if takes_heater else agent)
        except AssertionError as error:
            complaints.append(f"{check.__name__}: {error}")
    require(not complaints, "\n".join(complaints))
