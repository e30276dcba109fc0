"""A forecaster inside a control law, which follows one of the loop's signals in a history of its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats, Ints, Scratch, Setting, counter
from simkit.compiling.kernels import inlined, outlined
from simkit.core.config.errors import InputError
from simkit.interfaces.context import Context
from simkit.interfaces.forecaster import FORECASTING
from simkit.interfaces.history import History, new_history, read, write
from simkit.interfaces.ports import Issued, learn, new_issued, predict
from simkit.interfaces.roles import AgentSettings, ForecasterSettings


class SignalForecast(NamedTuple):
    forecaster: Parts
    history: History
    now: Ints  # (1,): the newest tick of that history
    column: int  # of the signal, in the loop's history
    lag: int  # what the loop reads at tick k is the value of tick k - lag
    horizons: Setting[Ints]
    unknown: Scratch[Floats]  # nothing is known ahead
    issued: Scratch[Issued]


def new_signal_forecast(
    settings: AgentSettings,
    context: Context,
    signal: str,
    horizons: Sequence[int],
    lag: int = 0,
    nonnegative: bool = False,
) -> SignalForecast:
    """A count of the last tick has a `lag` of 1, so that its seasons keep to the clock."""
    if not isinstance(settings, ForecasterSettings):
        raise InputError(f"is a {settings.role}; choose a forecaster.")
    forecaster = settings.build(context.of_signal(signal, nonnegative), signal)
    rising = np.unique(horizons).astype(np.int64)
    return SignalForecast(
        forecaster=Parts([forecaster], *FORECASTING),
        history=new_history(1, context.links.max_delay + forecaster.memory, context.time),
        now=counter(-1),
        column=context.signals.index(signal),
        lag=lag,
        horizons=rising,
        unknown=np.full((rising[-1], 1), np.nan),
        issued=new_issued(1, rising.size, forecaster.components),
    )


@inlined
def _learn_and_predict(state: SignalForecast, history: History) -> None:
    learn(state.forecaster[0], state.history, state.now[0])
    state.history.changed[0] = state.now[0] + 1
    predict(state.forecaster[0], state.history, state.now[0], state.unknown, state.horizons, state.issued, 0)
    if state.history.event[0]:
        state.history.event[0] = 0
        history.event[0] = 1


@outlined
def add_value(state: SignalForecast, history: History, value: float) -> None:
    """For a series that the law works out itself, and that need not have a value for each of the loop's ticks."""
    state.now[0] += 1
    write(state.history, state.now[0], 0, value)
    _learn_and_predict(state, history)


@outlined
def update_forecast(state: SignalForecast, history: History, now: int) -> bool:
    """Take in the loop's newest and late values, and forecast. Returns False until there has been a tick to learn."""
    if now < state.lag:
        return False
    for tick in range(max(min(history.changed[0], now), state.lag), now + 1):
        write(state.history, tick - state.lag, 0, read(history, tick, state.column))
    state.now[0] = now - state.lag
    _learn_and_predict(state, history)
    return True


@inlined
def forecast_mean(state: SignalForecast, place: int) -> float:
    """At the horizon with this place among the rising ones."""
    mean = 0.0
    for component in range(state.issued.mean.shape[2]):
        mean += state.issued.weight[0, place, component] * state.issued.mean[0, place, component]
    return mean


@inlined
def forecast_quantile(state: SignalForecast, place: int, z: float) -> float:
    """The quantile that lies `z` deviations from a Gaussian's mean.

    A Student t's is found by Fisher's expansion, and a mixture is taken for the Gaussian of its mean and variance.
    """
    issued = state.issued
    mean = forecast_mean(state, place)
    variance = 0.0
    for component in range(issued.mean.shape[2]):
        offset = issued.mean[0, place, component] - mean
        variance += issued.weight[0, place, component] * (issued.scale[0, place, component] ** 2 + offset**2)
    dof = issued.dof[0, place]
    t = z + (z**3 + z) / (4.0 * dof) + (5.0 * z**5 + 16.0 * z**3 + 3.0 * z) / (96.0 * dof**2)
    return float(mean + t * np.sqrt(variance))
