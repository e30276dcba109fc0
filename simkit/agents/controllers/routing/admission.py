"""Admission control on estimated service rates: it sheds the load that a station could not serve in time."""

from typing import Annotated, NamedTuple

import numpy as np

from simkit.agents.controllers.routing.service_rates import RateSettings, ServiceRates, capacity_of, update_rates
from simkit.agents.controllers.staffing.settings import TimeByStation, check_outputs, of_station
from simkit.compiling.fields import Floats, Ints, Setting
from simkit.compiling.kernels import copy, implements, inlined
from simkit.core.config.errors import InputError, suggest
from simkit.core.config.settings import one_or_many
from simkit.core.config.times import seconds
from simkit.core.simulation.laws import Status, steer
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, newest, read
from simkit.interfaces.ports import diagnose, learn

ADMIT = "_admit"
LEAST_SHARE = 0.01  # that is admitted, so that the demand can still be measured
MEMORY_TICKS = 3.0  # the demand is averaged over no fewer ticks,
MEMORY_CUSTOMERS = 30.0  # nor customers
SETTLING = 3.0  # ages of a report, in which the queue is brought to its target; any faster, and it would oscillate


class AdmissionLaw(NamedTuple):
    """A guard is an entrance with one of the stations that it protects."""

    rates: ServiceRates
    inputs: Setting[Ints]  # of each guard
    stations: Setting[Ints]  # among the rates
    arrival_columns: Setting[Ints]
    queue_columns: Setting[Ints]
    waits: Setting[Floats]  # to hold, in ticks
    first_input_column: int
    mean_arrivals: Floats  # in a tick
    mean_share: Floats  # that was admitted in those ticks


@implements(learn, AdmissionLaw)
def _learn(law: AdmissionLaw, history: History, now: int) -> None:
    update_rates(law.rates, history, now)


@implements(diagnose, AdmissionLaw)
def _diagnose(law: AdmissionLaw, diagnostics: Floats) -> None:
    copy(law.rates.rates, diagnostics)


@inlined
def _follow_demand(law: AdmissionLaw, history: History, now: int, guard: int, capacity: float) -> None:
    reported = newest(history, now, law.arrival_columns[guard], 1)
    share = read(history, reported - 1, law.first_input_column + law.inputs[guard])
    if reported > 0 and not np.isnan(share):
        weight = min(1.0 / MEMORY_TICKS, capacity / MEMORY_CUSTOMERS)
        arrivals = read(history, reported, law.arrival_columns[guard])
        law.mean_arrivals[guard] += weight * (arrivals - law.mean_arrivals[guard])
        law.mean_share[guard] += weight * (share - law.mean_share[guard])


@inlined
def _share_for(law: AdmissionLaw, history: History, now: int, guard: int, capacity: float) -> float:
    """What the station can serve, and what would bring its queue to the target, over what it would be offered."""
    reported = newest(history, now, law.queue_columns[guard], 1)
    if reported < 0 or law.mean_arrivals[guard] == 0.0:
        return 1.0
    room = capacity * law.waits[guard] - read(history, reported, law.queue_columns[guard])
    wanted = capacity + room / max(SETTLING * (now - reported + 1), law.waits[guard])
    return float(wanted * law.mean_share[guard] / law.mean_arrivals[guard])


@implements(steer, AdmissionLaw)
def _admit(law: AdmissionLaw, status: Status, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    for entrance in law.inputs:
        inputs[entrance] = 1.0
    for guard in range(law.inputs.size):
        capacity = capacity_of(law.rates, law.stations[guard], inputs)
        _follow_demand(law, history, now, guard, capacity)
        share = max(_share_for(law, history, now, guard, capacity), LEAST_SHARE)
        inputs[law.inputs[guard]] = min(inputs[law.inputs[guard]], share)


class Admission(RateSettings):
    """Admits the share of the arrivals that holds a station's wait at a target, or all if it can serve them. It learns
    the service rates. An entrance that protects several stations heeds the one that is worst off."""

    wait: TimeByStation = None
    """The wait to hold under overload, or one for each station. By default, half of the least of the target's
    `within`, the mean patience, and the wait in a full buffer."""
    protects: dict[str, Annotated[list[str], one_or_many(str)]] | None = None
    """The stations that each entrance protects. By default, the first at which its customers are served, or the links
    of a flow's shortest path."""

    def _guards(self, context: Context) -> list[tuple[int, str]]:
        """The input and the station of each."""
        entrances = {name.removesuffix(ADMIT): k for k, name in enumerate(context.moved) if name.endswith(ADMIT)}
        if not entrances:
            raise InputError("has nothing to admit; use a `queue_network` or a `network`.")
        protects = self.protects or {name: [name] for name in entrances}
        for name in protects.keys() - entrances.keys():
            raise InputError(f"is not an entrance; {suggest(name, entrances)}", "protects", name)
        guards = [(entrances[name], station) for name, stations in protects.items() for station in stations]
        if not guards:
            raise InputError("names no station; give an entrance one.", "protects")
        return guards

    def build(self, context: Context) -> tuple[AdmissionLaw, list[str]]:
        inputs, guarded = zip(*self._guards(context))
        stations = {name: place for place, name in enumerate(dict.fromkeys(guarded))}
        rates, names = self.service_rates(list(stations), context)
        arrivals = [f"{station}_arrivals" for station in guarded]
        queues = [f"{station}_queue" for station in guarded]
        check_outputs(context, [*arrivals, *queues])
        waits = [seconds(of_station(self.wait, station, "wait"), context.dt) for station in guarded]
        station_of_guard = [stations[station] for station in guarded]
        law = AdmissionLaw(
            rates=rates,
            inputs=np.array(inputs),
            stations=np.array(station_of_guard),
            arrival_columns=np.array(context.columns(arrivals)),
            queue_columns=np.array(context.columns(queues)),
            waits=np.array(waits) / context.dt,
            first_input_column=len(context.targets),
            mean_arrivals=np.zeros(len(guarded)),
            mean_share=np.zeros(len(guarded)),
        )
        return law, names
