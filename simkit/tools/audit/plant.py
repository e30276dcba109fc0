"""The loops of a plant taken together: who is to blame in a cascade or a shared cycle, and each tag's history."""

import collections
import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from simkit.tools.audit.findings import WORST_FIRST, Finding, cycle_text, duration_text, judge
from simkit.tools.audit.groups import cycling_together, find_cascades
from simkit.tools.audit.loop import Audited

UPSETS_ITS_MASTER = ("stiction", "sensor", "oscillating", "saturated", "manual", "sluggish")


class Group(NamedTuple):
    """Loops that share a cycle."""

    period: float  # in seconds, or in the log's own unit
    period_text: str
    tags: list[str]
    source: str | None


class History(NamedTuple):
    """The records of one tag."""

    records: list[Audited]  # in order of time
    chief: Audited  # the record whose finding stands now
    earliest: Audited  # the first record since which it has stood


def _by_clock(records: Iterable[Audited]) -> list[list[Audited]]:
    by_clock = collections.defaultdict(list)
    for audited in records:
        by_clock[audited.record.clock].append(audited)
    return list(by_clock.values())


def _sent_to(follower: Audited, source: str, cause: str, reason: str, action: str) -> Finding:
    """Return a loop's finding, with another loop as the one to look at."""
    assert follower.measures
    cycle = follower.measures.analysis.cycle
    is_cycling = follower.finding.kind == "oscillating"
    symptom = cycle_text(cycle, follower.measures.time) if cycle and is_cycling else follower.finding.evidence
    return dataclasses.replace(
        follower.finding, evidence=f"{symptom} {reason}", action=action, cause=cause, source=source
    )


def _acquit_valve(audited: Audited) -> None:
    """Judge a loop again, now that what looked like its friction is known to be another loop's."""
    if audited.measures and audited.measures.analysis.stiction:
        analysis = dataclasses.replace(audited.measures.analysis, stiction=None)
        audited.measures = dataclasses.replace(audited.measures, analysis=analysis)
        audited.finding = judge(audited.measures)


def _settle_cascade(master: Audited, slave: Audited) -> None:
    """A master has no valve, and cannot work better than its slave does."""
    master.slave = slave.record.tag
    slave.master = master.record.tag
    _acquit_valve(master)
    if slave.finding.cause == "setpoint":
        reason = f"So does its set point, which {slave.master} gives."
        action = f"Look at its master, {slave.master}, and leave this loop alone."
        slave.finding = _sent_to(slave, slave.master, "setpoint", reason, action)
    elif slave.finding.kind in UPSETS_ITS_MASTER and master.finding.kind in ("oscillating", "sluggish", "saturated"):
        reason = f"It sets {master.slave}, whose finding is {slave.finding.kind}."
        action = f"Put its slave, {master.slave}, right first, and leave this loop's tuning alone."
        master.finding = _sent_to(master, master.slave, "slave", reason, action)


def settle_cascades(records: Sequence[Audited]) -> None:
    """Find the cascades, and revise their findings in place."""
    for loops in _by_clock(audited for audited in records if audited.measures):
        output_moves = np.array([audited.output_moves for audited in loops])
        setpoint_moves = np.array([audited.setpoint_moves for audited in loops])
        for slave, master in find_cascades(output_moves, setpoint_moves).items():
            _settle_cascade(loops[master], loops[slave])


def _friction_strength(audited: Audited) -> float:
    stiction = audited.measures.analysis.stiction if audited.measures else None
    return stiction.strength if stiction else 0.0


def _likely_source(loops: Sequence[Audited]) -> Audited | None:
    """Return the valve that sticks most clearly, since each process smooths a cycle's corners as it passes it on.

    Failing that, it is the ringing loop whose valve swings furthest. If all are merely driven, there is none.
    """
    suspects = [audited for audited in loops if audited.finding.cause in ("valve", "tuning")]
    return max(suspects, key=lambda audited: (_friction_strength(audited), audited.finding.severity), default=None)


def _settle_group(loops: Sequence[Audited]) -> Group:
    source = _likely_source(loops)
    source_tag = source.record.tag if source else None
    for audited in loops:
        if source_tag is None or audited.record.tag == source_tag:
            continue
        _acquit_valve(audited)
        if audited.finding.kind == "oscillating" and not audited.finding.source:
            action = f"Look upstream, at {source_tag}, and leave this loop alone."
            audited.finding = _sent_to(audited, source_tag, "upstream", f"It keeps time with {source_tag}.", action)
    assert loops[0].signature
    period = loops[0].signature.period
    time = loops[0].record.time
    tags = list(dict.fromkeys(audited.record.tag for audited in loops))
    return Group(period * time.dt, duration_text(period, time), tags, source_tag)


def settle_shared_cycles(records: Sequence[Audited]) -> list[Group]:
    """Find the loops that cycle together, and send those that merely follow to the source, in place."""
    groups = []
    for cycling in _by_clock(audited for audited in records if audited.signature):
        for places in cycling_together([audited.signature for audited in cycling if audited.signature]):
            loops = [cycling[place] for place in places]
            if len({audited.record.tag for audited in loops}) > 1:
                groups.append(_settle_group(loops))
    return groups


def rank(audited: Audited) -> tuple[int, bool, float]:
    """Return a key that sorts the worst first. A loop that only suffers from another comes after its like."""
    finding = audited.finding
    return WORST_FIRST.index(finding.kind), finding.source is not None, -finding.severity


def _history(records: list[Audited]) -> History:
    """The newest finding stands. But a valve does not mend itself, so friction stands until the loop is seen well."""
    if all(audited.record.time.dated for audited in records):
        records = sorted(records, key=lambda audited: audited.record.time.origin or 0.0)
    judged = [audited for audited in records if audited.finding.kind != "unknown"] or records
    chief = earliest = judged[0]
    for audited in judged[1:]:
        kind = audited.finding.kind
        if kind == chief.finding.kind:
            chief = audited
        elif chief.finding.kind != "stiction" or kind not in ("sluggish", "oscillating"):
            chief = earliest = audited
    return History(records, chief, earliest)


def histories(records: Sequence[Audited]) -> list[History]:
    """Return one history for each tag, worst first. Records without dates are taken in the order of their files."""
    by_tag = collections.defaultdict(list)
    for audited in records:
        by_tag[audited.record.tag.casefold()].append(audited)
    return sorted(map(_history, by_tag.values()), key=lambda history: rank(history.chief))
