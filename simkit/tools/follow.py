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
from typing import IO, NamedTuple

import numpy as np

from simkit.core.config import limits
from simkit.core.config.errors import InputError
from simkit.core.config.times import DAY, HOUR
from simkit.core.simulation.agent import Agent
from simkit.logs.following import Row, read_row
from simkit.tools.continuation import Continuation

CONFIRMING = 3  # rows that must agree on a leap in time, which a wrong date would also make
SAVING_SHARE = 0.01  # of the time, at most
READER_GRACE = 1.0  # seconds that a slow reader gets, once a signal has asked to stop
_log = logging.getLogger("simkit")


LEAST_SAVING_PERIOD = 1.0  # seconds
RETRY_PERIOD = 60.0  # seconds, after a save has failed
LEAST_USUAL_GAP = 3  # ticks
LONGEST_USUAL_GAP = 300 * DAY  # of those within an agent's patience, so that a wrong year is never taken as usual
WAITING_LINES = 1000  # that have been read and not yet learned
POLLING_PERIOD = 0.1  # seconds between looks for a signal, while no line comes


class _PlacedRow(NamedTuple):
    tick: int
    row: Row


class Follower:
    """Puts each row on its own tick. A bad row is reported and skipped."""

    def __init__(self, continuation: Continuation) -> None:
        self.continuation = continuation
        self.agent = continuation.agent
        self.waiting: list[_PlacedRow] = []
        self.line_number = 0

    def take(self, line: str) -> Iterator[Row]:
        """Learn a line, and pause after each row that this lets in."""
        self.line_number += 1
        header = self.continuation.header
        clock, offset = self.agent.context.time.reading(self.agent.tick)
        try:
            row = read_row(line, self.line_number, header, self.continuation.reading, clock - offset)
            for tick, confirmed in self._confirmed(row) if row else []:
                self._learn(tick, confirmed)
                yield confirmed
        except InputError as error:
            _log.warning("Skipped: %s", error)
            if not header.clock:  # without times, the row still took its tick
                self._learn(self.agent.tick + 1, Row("", np.full(len(self.agent.context.signals), np.nan)))

    def _tick(self, row: Row) -> int:
        time_base = self.agent.context.time
        newest = self.agent.tick
        if row.clock is None:
            return newest + 1
        position = time_base.position(row.clock, row.offset if time_base.aware else None)
        if time_base.is_time_of_day:
            days_later = max(round((newest - position) * time_base.dt / DAY), 0)
            position += DAY / time_base.dt * days_later
        elif time_base.repeats_hour(row.clock, newest) and row.offset is None:  # summer time has ended
            self.agent.set_time(time_base.with_offset(newest + 1, time_base.anchors[-1].offset - HOUR))
            return newest + 1
        longest_delay = min(self.agent.context.links.max_delay, newest)
        if not -longest_delay <= position - newest + 0.5 <= limits.LOG_ROWS:
            moment = time_base.moment_text(newest)
            raise InputError(f"{row.place} is far from the newest row, at {moment}; check its time.")
        return round(position)

    def _confirmed(self, row: Row) -> list[_PlacedRow]:
        """The rows that can be learned now. One after an unusual gap waits until others bear it out."""
        tick = self._tick(row)
        context = self.agent.context
        patience = min(context.links.max_delay, LONGEST_USUAL_GAP / context.dt)
        usual_gap = max(2 * self.continuation.longest_gap, LEAST_USUAL_GAP, patience)
        if self.waiting and not 0 < tick - self.waiting[-1].tick <= usual_gap:
            self.drop_waiting()
        self.waiting.append(_PlacedRow(tick, row))
        if tick - self.agent.tick > usual_gap and len(self.waiting) < CONFIRMING:
            _log.warning("%s leaps ahead in time; it is held until later rows bear it out.", row.place)
            return []
        confirmed = self.waiting
        self.waiting = []
        return confirmed

    def drop_waiting(self) -> None:
        """Skip the rows that no later ones have borne out."""
        for _, row in self.waiting:
            _log.warning("Skipped: %s is far from the rows around it; check its time.", row.place)
        self.waiting = []

    def _learn(self, tick: int, row: Row) -> None:
        agent = self.agent
        if tick <= agent.tick:
            agent.fill_in(row.values, tick)
            return
        if row.offset is not None and agent.context.time.aware:
            agent.set_time(agent.context.time.with_offset(tick, row.offset))
        self.continuation.settle(tick)
        self.continuation.planned = self.continuation.planned[1:]  # this row takes the place of its plan
        self.continuation.learn(row.values[None])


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


class _Saver:
    """Saves an agent that has learned something, once a second has passed, or longer if saving is slow."""

    def __init__(self, agent: Agent, path: Path | None) -> None:
        self.agent = agent
        self.path = path
        self.has_learned = True
        self.due = 0.0

    def save_if_due(self) -> None:
        began = time.monotonic()
        if not self.path or not self.has_learned or began <= self.due:
            return
        least_period = LEAST_SAVING_PERIOD
        try:
            self.agent.save(self.path)
            self.has_learned = False
        except (OSError, InputError) as error:
            _log.warning("The agent could not be saved, and that will be tried again: %s", error)
            least_period = RETRY_PERIOD
        ended = time.monotonic()
        self.due = ended + max((ended - began) / SAVING_SHARE, least_period)


def _stop_on_signals() -> threading.Event:
    """Return an event that a signal sets, so that no signal cuts an update short."""
    stopped = threading.Event()

    def stop(*_: object) -> None:
        stopped.set()
        _abandon_unread_output()

    for name in ("SIGTERM", "SIGHUP", "SIGINT"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, stop)
    return stopped


def follow(continuation: Continuation, stream: IO[str], save: Path | None) -> Iterator[Row | None]:
    """Pause at the start and after each row that is learned, until the stream ends or a signal asks to stop."""
    lines: queue.Queue[str] = queue.Queue(WAITING_LINES)
    follower = Follower(continuation)
    saver = _Saver(continuation.agent, save)
    stopped = _stop_on_signals()
    yield None
    threading.Thread(target=_read_lines, args=(stream, lines), daemon=True).start()
    while not stopped.is_set():
        saver.save_if_due()
        try:
            line = lines.get(timeout=POLLING_PERIOD)
        except queue.Empty:
            continue
        if not line:
            break
        for row in follower.take(line):
            saver.has_learned = True
            if not stopped.is_set():
                yield row
    follower.drop_waiting()
