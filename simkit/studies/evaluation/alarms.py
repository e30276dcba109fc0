"""Scoring alarms against true events."""

from collections.abc import Sequence

import numpy as np

DETECTION = ("ticks_lost", "delay", "missed", "false_alarms")
GRACE = 200  # ticks after an event in which an alarm is for that event


def score_alarms(alarms: Sequence[int], events: Sequence[int], start: int, stop: int) -> list[float]:
    """The scores, in the order of DETECTION. A miss has a delay of GRACE, and a false alarm loses as many ticks."""
    raised = np.array(alarms, float)
    scored_events = np.unique([tick for tick in events if start <= tick < stop])
    next_alarms = np.append(raised, np.inf)[raised.searchsorted(scored_events)]
    delays = np.minimum(next_alarms - scored_events, GRACE)

    all_events = np.sort(events)
    last_events = np.append(-np.inf, all_events)[all_events.searchsorted(raised, "right")]
    is_unexplained = raised - last_events > GRACE
    false_alarms = int(is_unexplained[raised >= start].sum())

    count = max(scored_events.size, 1)
    ticks_lost = delays.sum() + GRACE * false_alarms
    return [ticks_lost, delays.sum() / count, np.sum(delays >= GRACE) / count, false_alarms]
