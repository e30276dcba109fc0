"""The modes of a controller, the phases of an adaptive one, and a journal of when and why they changed."""

from typing import NamedTuple

import numpy as np

from simkit.compiling.fields import Ints, counter
from simkit.compiling.kernels import inlined

AUTOMATIC, MANUAL, TRACKING, SAFE = range(4)
RESUMING = 4  # no mode, but an order to go on from the present inputs without a bump
MODES = ("automatic", "manual", "tracking", "safe")
TESTING, IN_CHARGE, BACKED_OFF, STOPPED = range(4)

NO_REASON, OSCILLATES, DIVERGES, SATURATES, CHATTERS, DOUBTED, NO_MODEL, UNSETTLED, SILENT, FROZE = range(10)
LEARNING = -1  # a condition, like those two faults: a test is under way, so the set point is not followed
REASONS = (
    "",
    "the loop oscillated",
    "the error kept doubling",
    "the error grew with an input at its limit",
    "an input chattered",
    "its model had become uncertain",
    "the test gave no model to trust",
    "its model would not settle",
    "a sensor gave no reading to believe",
    "a sensor had frozen",
)
KEPT = 8  # entries of a journal


class Journal(NamedTuple):
    """The first few changes, and the latest."""

    current: Ints
    since: Ints  # a tick
    ticks: Ints
    states: Ints
    reasons: Ints
    length: Ints

    def entries(self) -> list[tuple[int, int, str]]:
        """Each has its tick, the new state, and a clause that gives the reason if there is one."""
        clauses = [f" because {REASONS[reason]}" if reason else "" for reason in self.reasons[: self.length[0]]]
        return list(zip(self.ticks.tolist(), self.states.tolist(), clauses))


def new_journal(first: int) -> Journal:
    return Journal(counter(first), counter(), *np.zeros((3, KEPT), np.int64), counter())  # type: ignore[call-arg]


@inlined
def enter(journal: Journal, now: int, state: int, reason: int) -> None:
    """Change to a state, and record why. Once the journal is full, its last entry is overwritten."""
    if state != journal.current[0]:
        at = min(max(journal.length[0], 0), KEPT - 1)
        journal.ticks[at] = now
        journal.states[at] = state
        journal.reasons[at] = reason
        journal.current[0] = state
        journal.since[0] = now
        journal.length[0] += 1


@inlined
def has_model(phases: Journal) -> bool:
    """Whether an adaptive controller's law is at work, at full speed or slowed."""
    return bool(phases.current[0] == IN_CHARGE or phases.current[0] == BACKED_OFF)
