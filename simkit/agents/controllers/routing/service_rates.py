"""Estimates of stations' service rates, by any forecaster.

A station's busy time and departures are gathered into batches. Each gives the mean service time of a few customers, and
is one tick to the forecaster. So every value is about equally precise, however busy the station is.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import Field

from simkit.agents.controllers.staffing.settings import SpanByStation, check_outputs, of_station
from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import Floats, Ints, Setting, cell
from simkit.compiling.kernels import implements, inlined
from simkit.core.config.errors import under
from simkit.core.config.registry import AnyAgent
from simkit.core.config.timebase import TimeBase
from simkit.core.config.times import seconds
from simkit.core.simulation.signal_forecast import SignalForecast, add_value, forecast_mean, new_signal_forecast
from simkit.interfaces.arx import ArxModel
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, read, ring_size, slot
from simkit.interfaces.ports import diagnose, learn
from simkit.interfaces.roles import PolicySettings

BATCH = 5  # departures; with fewer, a forecaster that screens outliers would take the long services for faults
ONE_SERVER = -1  # the input of a station that has no other number
USUAL_FORECASTER = {"type": "exponential_forgetting", "forgetting": 0.9}


class ServiceEstimate(NamedTuple):
    forecast: SignalForecast  # of the mean service time, over the nominal one
    place: int  # among the estimates
    busy_column: int
    departures_column: int
    nominal: float  # the mean service time, in seconds
    dt: float
    taken: Ints  # a ring of the ticks that have been added to a batch
    busy: Floats  # (1,): server-ticks, in the present batch
    departures: Floats  # (1,)
    service: Floats  # (1,): the estimate, in seconds


@implements(learn, ServiceEstimate)
def _add_reports(state: ServiceEstimate, history: History, now: int) -> None:
    """A tick counts once, when both of its reports have come."""
    for tick in range(history.changed[0], now + 1):
        busy = read(history, tick, state.busy_column)
        departures = read(history, tick, state.departures_column)
        if not np.isnan(busy + departures) and state.taken[slot(state.taken, tick)] != tick:
            state.taken[slot(state.taken, tick)] = tick
            state.busy[0] += busy
            state.departures[0] += departures
    if state.departures[0] >= BATCH:
        add_value(state.forecast, history, state.busy[0] * state.dt / state.departures[0] / state.nominal)
        state.busy[0] = 0.0
        state.departures[0] = 0.0
        forecast = forecast_mean(state.forecast, 0)
        if 0.0 < forecast < np.inf:
            state.service[0] = forecast * state.nominal


@implements(diagnose, ServiceEstimate)
def _write_rate(state: ServiceEstimate, rates: Floats) -> None:
    rates[state.place] = 1.0 / state.service[0]


class ServiceRates(NamedTuple):
    estimates: Parts
    dt: float
    servers_inputs: Setting[Ints]
    rates: Floats  # of one server at each station, a second


@inlined
def update_rates(state: ServiceRates, history: History, now: int) -> None:
    for station in range(state.rates.size):
        learn(state.estimates[station], history, now)
        diagnose(state.estimates[station], state.rates)


@inlined
def servers_at(state: ServiceRates, station: int, inputs: Floats) -> float:
    return 1.0 if state.servers_inputs[station] == ONE_SERVER else float(inputs[state.servers_inputs[station]])


@inlined
def capacity_of(state: ServiceRates, station: int, inputs: Floats) -> float:
    """In customers a tick."""
    return float(servers_at(state, station, inputs) * state.rates[station] * state.dt)


class RateSettings(PolicySettings):
    """A policy that learns how fast the stations serve."""

    forecaster: AnyAgent = Field(USUAL_FORECASTER, validate_default=True)
    """Any forecaster. It follows the mean service time of each station, in batches of five customers or more. A
    regression with no `model` estimates a level."""
    service: SpanByStation = None
    """The mean service time that it starts from, or one for each station. By default, the network's at tick 0."""

    def service_rates(self, stations: Sequence[str], context: Context) -> tuple[ServiceRates, list[str]]:
        """With the names of its diagnostics, which are the rates."""
        busy = [f"{station}_busy" for station in stations]
        departures = [f"{station}_departures" for station in stations]
        check_outputs(context, [*busy, *departures])
        by_batch = Context(("service",), time=TimeBase(), model=context.model or ArxModel(na=0))
        services = [seconds(of_station(self.service, station, "service"), context.dt) for station in stations]
        estimates = []
        for place, columns in enumerate(zip(context.columns(busy), context.columns(departures))):
            with under("forecaster"):
                forecast = new_signal_forecast(self.forecaster, by_batch, "service", [1], nonnegative=True)
            estimate = ServiceEstimate(
                forecast=forecast,
                place=place,
                busy_column=columns[0],
                departures_column=columns[1],
                nominal=services[place],
                dt=float(context.dt),
                taken=np.full(ring_size(context.links.max_delay), -1),
                busy=cell(),
                departures=cell(),
                service=cell(services[place]),
            )
            estimates.append(Block(estimate))
        input_of = {name: number for number, name in enumerate(context.moved)}
        rates = ServiceRates(
            estimates=Parts(estimates, learn, diagnose),
            dt=float(context.dt),
            servers_inputs=np.array([input_of.get(f"{station}_servers", ONE_SERVER) for station in stations]),
            rates=1 / np.array(services),
        )
        return rates, [f"parameter/{station}_service_rate" for station in stations]
