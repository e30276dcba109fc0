"""From a historian's export to a record of each loop."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from simkit.compiling.fields import Floats
from simkit.core.config.errors import FileError, argument
from simkit.core.config.settings import Settings
from simkit.logs.clocks import Clock, find_time_column
from simkit.logs.log import Log, open_log
from simkit.logs.long_form import LongForm
from simkit.logs.options import Reading
from simkit.logs.recording import Recording, Request, record
from simkit.logs.table import matching_names
from simkit.logs.tags import ENDINGS, output_range_of, roles_by_tag
from simkit.tools.audit.measures import Record
from simkit.tools.logs import OneLog

NAMES_SHOWN = 8  # in a message


class Tags(Settings):
    """One loop's columns, where their names follow no rule, and its ranges."""

    pv: str | None = None
    op: str | None = None
    sp: str | None = None
    mode: str | None = None
    limits: tuple[float, float] | None = None
    span: tuple[float, float] | None = None
    output_range: tuple[float, float] | None = None

    @property
    def columns(self) -> dict[str, str]:
        return {role: name for role in ENDINGS if (name := getattr(self, role))}


def loops_among(names: Sequence[str], alone: str, given: Mapping[str, Tags]) -> dict[str, Tags]:
    """`alone` is the tag of bare endings. A measurement with neither a set point nor an output is no loop."""
    known = {name.strip().casefold() for name in names}
    listed = {
        tag: {name.strip().casefold() for name in tags.columns.values()}
        for tag, tags in given.items()
        if any(name.strip().casefold() in known for name in tags.columns.values())
    }
    taken = set().union(*listed.values())
    found: dict[str, dict[str, object]] = {}
    for tag, roles in roles_by_tag(names).items():
        if (tag or alone) in given or not any(name.casefold() in taken for name in roles.values()):
            found[tag or alone] = dict(roles)
    for tag, tags in given.items():
        if tag in listed or tag in found:
            found[tag] = found.get(tag, {}) | tags.model_dump(exclude_none=True)
    return {
        tag: Tags.model_validate(keys)
        for tag, keys in found.items()
        if len(keys.keys() & {"pv", "op", "sp"}) > 1 or tag in listed
    }


class Export:
    """One file. Opening it reads only its head, unless it has its tags in rows."""

    def __init__(
        self, source: OneLog, label: str, given: Mapping[str, Tags], time: Sequence[str | int], reading: Reading
    ) -> None:
        self.label = label
        self.notes: list[str] = []
        alone = Path(label).stem
        wanted = [name for tags in given.values() for name in tags.columns.values()]
        log = open_log(source, wanted[:1], time, reading)
        if not log.clock and (column := find_time_column(log.table)) is not None:
            log = Log(log.table, [column + 1], log.path, log.dt)
        self.log = log
        self.long_form = None
        self.loops = loops_among(log.names, alone, given)
        if not self.loops:
            self.long_form = LongForm.find(log.table, log.clock, lambda tags: bool(loops_among(tags, alone, given)))
        if self.long_form:
            self.loops = loops_among(self.long_form.tags, alone, given)
        if not self.loops:
            names = ", ".join(log.names[:NAMES_SHOWN])
            cure = f"name its columns like FIC101.PV, .SP and .OP, or list them in a file for {argument('loops')}"
            raise FileError(f"{log.table.label}: no loop was found among {names}; {cure}.")

    def _full_names(self, tags: Tags) -> dict[str, str]:
        """A loop's columns, by role, as the export spells them."""
        if self.long_form is None:
            return {role: self.log.names[self.log.table.find(name)] for role, name in tags.columns.items()}
        names = {}
        for role, name in tags.columns.items():
            places = matching_names(self.long_form.tags, name)
            if len(places) != 1:
                raise FileError(f"{self.log.table.label}: {len(places)} tags are named {name}; name one in full.")
            names[role] = self.long_form.tags[places[0]]
        return names

    def records(self, dt: float | str | None) -> Iterator[Record]:
        """A loop that cannot be read comes with the reason."""
        by_clock: dict[Clock | None, dict[str, dict[str, str]]] = {}
        for tag, tags in self.loops.items():
            try:
                names = self._full_names(tags)
            except FileError as error:
                yield Record(self.label, tag, error=str(error))
                continue
            first = next(iter(names.values()))
            clock = None if self.long_form else self.log.clock_of(self.log.table.find(first))
            by_clock.setdefault(clock, {})[tag] = names
        if len(by_clock) > 1:
            self.log = self.log.held()  # or the file would be read again for each
        for loops in by_clock.values():
            yield from self._on_one_grid(loops, dt)

    def _on_one_grid(self, loops: dict[str, dict[str, str]], dt: float | str | None) -> Iterator[Record]:
        """Where each tag has times of its own, a fault in one's leaves the other loops to be read without it."""
        named = [(role, name) for names in loops.values() for role, name in names.items()]
        signals = list(dict.fromkeys(name for role, name in named if role != "mode"))
        modes = list(dict.fromkeys(name for role, name in named if role == "mode"))
        try:
            log = self.log.widened(self.long_form, [*signals, *modes]) if self.long_form else self.log
            recording = record(log, Request(signals, modes=modes, dt=dt, on_change=True, tolerant=True))
        except FileError as error:
            if self.long_form and len(loops) > 1:
                tags = list(loops)
                for half in (tags[: len(tags) // 2], tags[len(tags) // 2 :]):
                    yield from self._on_one_grid({tag: loops[tag] for tag in half}, dt)
            else:
                yield from (Record(self.label, tag, error=str(error)) for tag in loops)
            return
        self.notes += recording.notes[1:]
        if not (recording.time.anchors or recording.time.timed):
            self.notes.append(f"It has no times, so times are counted in rows. {argument('dt')} gives their step.")
        place_of = {name: place for place, name in enumerate([*signals, *modes])}
        for tag, names in loops.items():
            yield self._record(tag, {role: place_of[name] for role, name in names.items()}, recording)

    def _record(self, tag: str, places: dict[str, int], recording: Recording) -> Record:
        tags = self.loops[tag]
        time = recording.time
        signals: dict[str, Floats] = {}
        for role, place in places.items():
            values = recording.values[:, place]
            fewest = 2 if role in ("pv", "op") else 1
            if np.count_nonzero(~np.isnan(values)) >= fewest:
                signals[role] = values.copy()
        complaints = [recording.unread[place] for role, place in places.items() if place in recording.unread]
        for role, name in (("pv", "measurement"), ("op", "output")):
            if role not in signals:
                complaints.append(f"It has no values of its {name}.")
        found = Record(
            file=self.label,
            tag=tag,
            clock=(time.origin, time.dt, len(recording.values)) if time.dated else (self.label, len(recording.values)),
            time=time,
            pv=signals.get("pv"),
            op=signals.get("op"),
            sp=signals.get("sp"),
            mode=signals.get("mode"),
            limits=tags.limits,
            span=tags.span,
            output_range=tags.output_range,
            error=next(iter(complaints), ""),
        )
        if found.output_range or "op" not in places:
            return found
        stated = output_range_of(recording.full_names[places["op"]], recording.units[places["op"]])
        return dataclasses.replace(found, stated_range=stated)
