"""Going on from a log as new rows come, for months if need be."""

import logging
import os
import queue
import select
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.times import DAY, HOUR
from simkit.logs.following import Row, read_row
from simkit.tools.forecast import Continuation

CONFIRMING = 3  # rows that must agree on a leap in time, which a wrong date would also make
SAVING_SHARE = 0.01  # of the time, at most
READER_GRACE = 1.0  # seconds that a slow reader gets, once a signal has asked to stop
_log = logging.getLogger("simkit")


class Follower:
    """Puts each row on its own tick. A bad row is reported and skipped."""

    def __init__(self, continuation: Continuation) -> None:
        self.continuation, self.agent = continuation, continuation.agent
        self.waiting: list[tuple[int, Row]] = []
        self.number = 0

    def take(self, line: str) -> Iterator[Row]:
        """Learn a line, and pause after each row that this lets in."""
        self.number += 1
        clock, offset = self.agent.context.time.reading(self.agent.tick)
        try:
            row = read_row(line, self.number, self.continuation.header, self.continuation.reading, clock - offset)
            for tick, own in self._confirmed(row) if row else []:
                self._learn(tick, own)
                yield own
        except InputError as error:
            _log.warning("Skipped: %s", error)
            if not self.continuation.header.clock:  # without times, the row still took its tick
                self._learn(self.agent.tick + 1, Row("", np.full(len(self.agent.context.signals), np.nan)))

    def _tick(self, row: Row) -> int:
        base, newest = self.agent.context.time, self.agent.tick
        if row.clock is None:
            return newest + 1
        position = base.position(row.clock, row.offset if base.aware else None)
        if base.is_time_of_day:
            position += DAY / base.dt * max(round((newest - position) * base.dt / DAY), 0)
        elif base.repeats_hour(row.clock, newest) and row.offset is None:
            self.agent.set_time(base.with_offset(newest + 1, base.anchors[-1].offset - HOUR))
            return newest + 1
        if not -min(self.agent.context.links.max_delay, newest) <= position - newest + 0.5 <= limits.LOG_ROWS:
            raise InputError(f"{row.place} is far from the newest row, at {base.moment_text(newest)}; check its time.")
        return round(position)

    def _confirmed(self, row: Row) -> list[tuple[int, Row]]:
        """The rows that can be learned now. One after an unusual gap waits until others bear it out."""
        tick, context = self._tick(row), self.agent.context
        usual = max(2 * self.continuation.longest_gap, 3, min(context.links.max_delay, 300 * DAY / context.dt))
        if self.waiting and not 0 < tick - self.waiting[-1][0] <= usual:
            self.drop_waiting()
        self.waiting.append((tick, row))
        if tick - self.agent.tick > usual and len(self.waiting) < CONFIRMING:
            _log.warning("%s leaps ahead in time; it is held until later rows bear it out.", row.place)
            return []
        rows, self.waiting = self.waiting, []
        return rows

    def drop_waiting(self) -> None:
        for _, row in self.waiting:
            _log.warning("Skipped: %s is far from the rows around it; check its time.", row.place)
        self.waiting = []

    def _learn(self, tick: int, row: Row) -> None:
        agent, continuation = self.agent, self.continuation
        if tick <= agent.tick:
            agent.fill_in(row.values, tick)
            return
        if row.offset is not None and agent.context.time.aware:
            agent.set_time(agent.context.time.with_offset(tick, row.offset))
        continuation.settle(tick)
        continuation.planned = continuation.planned[1:]
        continuation.learn(row.values[None])


def _read_lines(stream: IO[str], lines: "queue.Queue[str]") -> None:
    try:
        while line := stream.readline(limits.LINE_LENGTH):
            lines.put(line)
    finally:
        lines.put("")


def _abandon_unread_output() -> None:
    """A write that nobody reads never returns, and Python tries it again after a signal. So it is sent nowhere."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if not select.select([], [descriptor], [], READER_GRACE)[1]:
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def follow(continuation: Continuation, stream: IO[str], save: Path | None) -> Iterator[Row | None]:
    """Pause at the start and after each row that is learned, until the stream ends or a signal asks to stop.

    The agent is saved when it has learned something and a second has passed, or longer if saving is slow.
    """
    lines: queue.Queue[str] = queue.Queue(1000)
    follower, stopped, unsaved, due = Follower(continuation), threading.Event(), True, 0.0

    def stop(*_: object) -> None:
        stopped.set()
        _abandon_unread_output()

    for name in {"SIGTERM", "SIGHUP", "SIGINT"} & set(dir(signal)):  # they must not cut an update short
        if signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:
            signal.signal(getattr(signal, name), stop)
    yield None
    threading.Thread(target=_read_lines, args=(stream, lines), daemon=True).start()
    while not stopped.is_set():
        if save and unsaved and (began := time.monotonic()) > due:
            try:
                continuation.agent.save(save)
            except (OSError, InputError) as error:
                _log.warning("The agent could not be saved, and that will be tried again: %s", error)
                began -= 60 * SAVING_SHARE
            else:
                unsaved = False
            due = time.monotonic() + max((time.monotonic() - began) / SAVING_SHARE, 1.0)
        try:
            if not (line := lines.get(timeout=0.1)):
                break
        except queue.Empty:
            continue
        for row in follower.take(line):
            unsaved = True
            if not stopped.is_set():
                yield row
    follower.drop_waiting()
