"""What the controllers of queues share: settings by station, and a law for each pool of servers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import PlainValidator

from simkit.compiling.blocks import Block, Parts
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import implements, inlined
from simkit.core.config.errors import InputError, suggest, under
from simkit.core.config.times import as_span, as_time, seconds, ticks
from simkit.core.simulation.laws import Status, steer
from simkit.interfaces.context import Context
from simkit.interfaces.history import History, newest, read
from simkit.interfaces.ports import act, diagnose, learn
from simkit.interfaces.roles import PolicySettings

SERVERS = "servers"
LISTED_SIGNALS = 12  # in a message


ByStation = float | str | dict[str, float | str] | None  # one time for all the stations, or one for each


def _by_station(check: Callable[[object], float | str]) -> PlainValidator:
    def checked(given: object) -> ByStation:
        if not isinstance(given, Mapping):
            return None if given is None else check(given)
        times = {}
        for station, time in given.items():
            with under(station):
                times[str(station)] = check(time)
        return times

    return PlainValidator(checked, json_schema_input_type=ByStation)


SpanByStation = Annotated[ByStation, _by_station(as_span)]
TimeByStation = Annotated[ByStation, _by_station(as_time)]


def of_station(setting: ByStation, station: str, key: str) -> float | str:
    """One station's time, from a setting that has one for all or one for each."""
    if setting is None:
        raise InputError("is missing; give a time, such as 3min.", key)
    if not isinstance(setting, Mapping):
        return setting
    if station not in setting:
        raise InputError(f"has no time for the station {station}; give one for each station, or one for all.", key)
    return setting[station]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:LISTED_SIGNALS]) + (" and more" if len(names) > LISTED_SIGNALS else "")


def check_outputs(context: Context, outputs: Sequence[str]) -> None:
    known = set(context.targets)
    if missing := [name for name in outputs if name not in known]:
        raise InputError(f"needs the output {missing[0]}, and the environment has {_listed(context.targets)}.")


class Pool(NamedTuple):
    """Some servers whose number is an input."""

    station: str  # empty, where there is only the one pool
    input: int

    def signal(self, name: str) -> str:
        return f"{self.station}_{name}" if self.station else name


def find_pools(context: Context, outputs: Sequence[str] = ()) -> list[Pool]:
    """One for the input `servers`, and for each `<station>_servers`. Each must have these outputs."""
    pools = [
        Pool(name.removesuffix(SERVERS).removesuffix("_"), number)
        for number, name in enumerate(context.moved)
        if name == SERVERS or name.endswith(f"_{SERVERS}")
    ]
    check_outputs(context, [pool.signal(name) for pool in pools or [Pool("", 0)] for name in outputs])
    if not pools:
        raise InputError(f"moves an input named {SERVERS}, and the environment has {_listed(context.moved)}.")
    return pools


def check_stations(names: Mapping[str, object], pools: Sequence[Pool], key: str) -> None:
    stations = [pool.station for pool in pools]
    for name in names.keys() - set(stations):
        raise InputError(f"is not a station with servers; {suggest(name, stations)}", key, name)


@inlined
def last_reading(history: History, now: int, column: int) -> float:
    """The newest that has arrived, or NaN."""
    tick = newest(history, now, column, 1)
    return read(history, tick, column) if tick >= 0 else np.nan


class EachPool(NamedTuple):
    """A law for each pool, with the ports `learn`, `act` and `diagnose`. Each knows its own input and diagnostics."""

    laws: Parts


def for_each_pool(laws: Sequence[object]) -> EachPool:
    return EachPool(Parts([Block(law) for law in laws], learn, act, diagnose))


@implements(learn, EachPool)
def _learn(pools: EachPool, history: History, now: int) -> None:
    for k in range(len(pools.laws)):
        learn(pools.laws[k], history, now)


@implements(steer, EachPool)
def _steer(pools: EachPool, status: Status, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    for k in range(len(pools.laws)):
        act(pools.laws[k], history, now, setpoints, inputs)


@implements(diagnose, EachPool)
def _diagnose(pools: EachPool, diagnostics: Floats) -> None:
    for k in range(len(pools.laws)):
        diagnose(pools.laws[k], diagnostics)


class SizingSettings(PolicySettings):
    """A policy that sizes each pool to its work. On the built-in queues, these keys are the queue's by default."""

    service: SpanByStation = None
    """The mean service time, or one for each station."""
    boot_time: TimeByStation = 0.0
    """From ordering a server until it works, or one for each station."""

    def service_seconds(self, pool: Pool, dt: float) -> float:
        if self.service is None:
            raise InputError("is missing; give the mean service time, such as 3min.", "service")
        return seconds(of_station(self.service, pool.station, "service"), dt)

    def boot_ticks(self, pool: Pool, dt: float) -> int:
        return ticks(of_station(self.boot_time, pool.station, "boot_time"), dt)
