"""Scoring alarms against true events."""

from collections.abc import Sequence

import numpy as np

DETECTION = ("ticks_lost", "delay", "missed", "false_alarms")
GRACE = 200  # ticks after an event in which an alarm is for that event


def score_alarms(alarms: Sequence[int], events: Sequence[int], start: int, stop: int) -> list[float]:
    """In the order of DETECTION. A miss has a delay of GRACE, and a false alarm loses as many ticks."""
    raised, true = np.array([*alarms, np.inf]), np.unique([tick for tick in events if start <= tick < stop])
    delays = np.minimum(raised[raised.searchsorted(true)] - true, GRACE)
    latest = np.append(-np.inf, np.sort(events))[np.sort(events).searchsorted(raised[:-1], "right")]
    false = int(((raised[:-1] - latest > GRACE) & (raised[:-1] >= start)).sum())
    count = max(true.size, 1)
    return [delays.sum() + GRACE * false, delays.sum() / count, (delays >= GRACE).sum() / count, false]
