"""The auto/manual station of a policy. A policy takes its readings as true, so this one has the modes and no more."""

from typing import Any, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, counter
from simkit.compiling.kernels import implements
from simkit.core.simulation.laws import PolicyStatus, observe, steer
from simkit.interfaces.context import Context
from simkit.interfaces.history import History
from simkit.interfaces.modes import AUTOMATIC, MANUAL, NO_REASON, TRACKING, Journal, enter, new_journal
from simkit.interfaces.ports import act, diagnose, learn, operate


class PolicyStation(NamedTuple):
    law: Any  # the state of any control law, whose class only its own settings know
    status: PolicyStatus
    chosen: Ints  # (1,): AUTOMATIC or MANUAL
    manual: Floats  # the inputs there; NaN holds one
    tracked: Floats  # those for the next tick alone, or NaN
    journal: Journal  # of the mode


def new_policy_station(law: NamedTuple, context: Context) -> PolicyStation:
    """A station in automatic, around a law that was built for this context."""
    inputs = len(context.moved)
    return PolicyStation(
        law=law,
        status=PolicyStatus(resumed=np.zeros(inputs, np.int64)),
        chosen=counter(AUTOMATIC),
        manual=np.full(inputs, np.nan),
        tracked=np.full(inputs, np.nan),
        journal=new_journal(AUTOMATIC),
    )


@implements(operate, PolicyStation)
def _operate(station: PolicyStation, mode: int, inputs: Floats) -> None:
    for k in range(inputs.size):
        if mode == TRACKING:
            station.tracked[k] = inputs[k]
        elif mode == AUTOMATIC or (mode == MANUAL and not np.isnan(inputs[k])):
            station.manual[k] = inputs[k]
    if mode <= MANUAL:
        station.chosen[0] = mode


@implements(diagnose, PolicyStation)
def _diagnose(station: PolicyStation, diagnostics: Floats) -> None:
    diagnose(station.law, diagnostics)


@implements(act, PolicyStation)
def _act(station: PolicyStation, history: History, now: int, setpoints: Floats, inputs: Floats) -> None:
    mode = station.chosen[0] if np.isnan(station.tracked[0]) else TRACKING
    learn(station.law, history, now)
    observe(station.law, station.status, history, now, mode == AUTOMATIC)
    if mode == AUTOMATIC:
        steer(station.law, station.status, history, now, setpoints, inputs)
    for k in range(inputs.size):
        if mode == MANUAL and np.isnan(station.manual[k]):
            station.manual[k] = inputs[k]
        wanted = station.manual[k] if mode == MANUAL else station.tracked[k]
        if not np.isnan(wanted):
            inputs[k] = wanted
        station.status.resumed[k] = 0 if mode == AUTOMATIC else 1
        station.tracked[k] = np.nan
    enter(station.journal, now, mode, NO_REASON)
