"""Routing on estimated service rates, with a prediction of the queues that late reports do not yet show."""

from typing import NamedTuple

import numpy as np

from simkit.agents.controllers.routing.service_rates import (
    RateSettings,
    ServiceRates,
    capacity_of,
    servers_at,
    update_rates,
)
from simkit.agents.controllers.routing.splits import Splits, all_branches, compiled_splits, find_splits
from simkit.agents.controllers.staffing.settings import check_outputs, last_reading
from simkit.compiling.fields import Floats, Ints, Scratch, Setting
from simkit.compiling.kernels import copy, implements, inlined
from simkit.core.simulation.laws import Status, steer
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, newest, read
from simkit.interfaces.ports import diagnose, learn

FLOW_MEMORY = 30.0  # ticks, over which the flow through a split is averaged
LEAST_FLOW = 1e-6  # customers a tick; the next to come must have somewhere to go
PROBING = 0.05  # of the flow, that is shared by capacity, so that a station that has recovered is noticed


class AdaptiveRoutingLaw(NamedTuple):
    splits: Splits
    rates: ServiceRates
    stations: Setting[Ints]  # of each branch, among the rates
    arrival_columns: Setting[Ints]  # of each branch
    origin_columns: Setting[Ints]  # of each split: the departures from its origin
    first_input_column: int
    sent: Floats  # the mean departures from each split's origin
    received: Floats  # the mean arrivals at all of its stations
    capacities: Scratch[Floats]  # of each branch
    delays: Scratch[Floats]  # in ticks, for the next customer at each branch


@implements(learn, AdaptiveRoutingLaw)
def _learn(law: AdaptiveRoutingLaw, history: History, now: int) -> None:
    update_rates(law.rates, history, now)
    splits = law.splits
    weight = 1.0 / min(now + 1.0, FLOW_MEMORY)
    for split in range(law.sent.size):
        sent = last_reading(history, now, law.origin_columns[split])
        received = 0.0
        for branch in range(splits.first_branches[split], splits.first_branches[split + 1]):
            received += last_reading(history, now, law.arrival_columns[branch])
        if not np.isnan(sent + received):
            law.sent[split] += weight * (sent - law.sent[split])
            law.received[split] += weight * (received - law.received[split])


@implements(diagnose, AdaptiveRoutingLaw)
def _diagnose(law: AdaptiveRoutingLaw, diagnostics: Floats) -> None:
    copy(law.rates.rates, diagnostics)


@inlined
def _mean_busy(present: float, servers: float) -> float:
    """The servers at work when so many are present on average: n / (1 + n) for one, and min(n, servers) for many."""
    fewer = min(present, servers)
    return float(fewer * (1.0 + (fewer / max(present, servers)) ** servers) ** (-1.0 / servers))


@inlined
def _predicted_present(
    law: AdaptiveRoutingLaw, history: History, now: int, branch: int, flow: float, servers: float
) -> float:
    """Carry the newest report forward by a fluid model, with the shares that have been applied since."""
    reported = newest(history, now, law.splits.present_columns[branch], 1)
    if reported < 0:
        return 0.0
    present = read(history, reported, law.splits.present_columns[branch])
    rate = law.capacities[branch] / servers
    for tick in range(reported, now):
        share = read(history, tick, law.first_input_column + law.splits.inputs[branch])
        inflow = 0.0 if np.isnan(share) else flow * share
        present = max(present + inflow - rate * _mean_busy(present + 0.5 * inflow, servers), 0.0)
    return float(present)


@inlined
def _water_level(law: AdaptiveRoutingLaw, first: int, end: int, customers: float) -> float:
    """The delay that the branches have in common, once so many customers have filled the quickest up to it."""
    level = np.inf
    while True:
        capacity = 0.0
        work = customers
        for branch in range(first, end):
            if law.delays[branch] < level:
                capacity += law.capacities[branch]
                work += law.capacities[branch] * law.delays[branch]
        if not work / capacity < level:
            return level
        level = work / capacity


@implements(steer, AdaptiveRoutingLaw)
def _route(
    law: AdaptiveRoutingLaw, status: Status, history: History, now: int, setpoints: Floats, inputs: Floats
) -> None:
    splits = law.splits
    for split in range(law.sent.size):
        first = splits.first_branches[split]
        end = splits.first_branches[split + 1]
        flow = max(min(law.sent[split], law.received[split]), LEAST_FLOW)  # either may include other customers
        total_capacity = 0.0
        for branch in range(first, end):
            servers = servers_at(law.rates, law.stations[branch], inputs)
            law.capacities[branch] = capacity_of(law.rates, law.stations[branch], inputs)
            law.delays[branch] = np.inf
            if servers > 0.0:
                present = _predicted_present(law, history, now, branch, flow, servers)
                law.delays[branch] = max(present + 1.0, servers) / law.capacities[branch]
                total_capacity += law.capacities[branch]
        if total_capacity > 0.0:
            # The older the reports, the more customers a split must suit, and the nearer it is to the capacities.
            age = now - newest(history, now, splits.present_columns[first], 1)
            customers = flow * (1.0 + age)
            level = _water_level(law, first, end, customers)
            for branch in range(first, end):
                filled = law.capacities[branch] * max(level - law.delays[branch], 0.0) / customers
                probing = law.capacities[branch] / total_capacity
                inputs[splits.inputs[branch]] = (1.0 - PROBING) * filled + PROBING * probing


class AdaptiveRouting(RateSettings):
    """Shares each tick's customers so that they expect the same delay at every station that gets any. It learns the
    service rates, and predicts the present queues from late reports and from what it has sent since."""

    def build(self, context: Context) -> tuple[AdaptiveRoutingLaw, list[str]]:
        splits = find_splits(context)
        branches = all_branches(splits)
        stations = {name: place for place, name in enumerate(dict.fromkeys(branch.station for branch in branches))}
        rates, names = self.service_rates(list(stations), context)
        arrivals = [f"{branch.station}_arrivals" for branch in branches]
        check_outputs(context, arrivals)
        departures = [f"{origin}_departures" for origin in splits]
        station_of_branch = [stations[branch.station] for branch in branches]
        law = AdaptiveRoutingLaw(
            splits=compiled_splits(splits, context),
            rates=rates,
            stations=np.array(station_of_branch),
            arrival_columns=np.array(context.columns(arrivals)),
            origin_columns=np.array(context.columns(departures)),
            first_input_column=len(context.targets),
            sent=np.zeros(len(splits)),
            received=np.zeros(len(splits)),
            capacities=np.zeros(len(branches)),
            delays=np.zeros(len(branches)),
        )
        return law, names
