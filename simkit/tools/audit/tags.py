"""Finding the loops of an export by its columns' names, and reading them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simkit.core.config.errors import FileError, argument
from simkit.core.config.settings import Settings
from simkit.logs.cells import CLOCK, DATE
from simkit.logs.formats import open_table
from simkit.logs.grid import on_grid
from simkit.logs.options import Reading
from simkit.logs.reshaping import WIDEST_LONG_FORM, pivoted
from simkit.logs.stamps import read_stamps, time_columns
from simkit.logs.table import Table
from simkit.tools.audit.measures import Record

ENDINGS = {"pv": "pv|meas|measurement", "sp": "sp|sv|spt|set ?point", "op": "op|mv|out|output|co", "mode": "mode|md"}
_SUFFIX = r"(?:\.(?:f_|a_)?cv|\.value|\.actual)?\s*(?:[(\[][^()\[\]]*[)\]])?"  # a field of the tag, or a unit
_INSTRUMENT = r"(.*?[A-Z])(?:(?P<pv>I?T|I)|(?P<op>C?V))([-_ ]?\d\w*)"  # ISA 5.1: FT_211 and FV_211 are one loop
_TIME = r"(date ?)?time(stamp)?|date|stamp|t|seconds"


class Tags(Settings):
    """One loop's columns, where their names follow no rule, and its ranges."""

    pv: str | None = None
    op: str | None = None
    sp: str | None = None
    mode: str | None = None
    limits: tuple[float, float] | None = None
    span: tuple[float, float] | None = None

    @property
    def columns(self) -> dict[str, str]:
        return {role: name for role in ENDINGS if (name := getattr(self, role))}


class HistorianReading(Reading):
    historian = True


def _tag_and_role(name: str, alone: str) -> tuple[str, str] | None:
    for role, endings in ENDINGS.items():
        if found := re.fullmatch(rf"(?:(.+?)[._:/ -]+)?(?:{endings}){_SUFFIX}", name.strip(), re.IGNORECASE):
            return found[1] or alone, role
    if found := re.fullmatch(_INSTRUMENT, name.strip(), re.IGNORECASE):
        return f"{found[1]}C{found[4]}", "pv" if found["pv"] else "op"
    return None


def loops_among(names: Sequence[str], alone: str, given: Mapping[str, Tags]) -> dict[str, Tags]:
    """`alone` is the tag of bare endings. A measurement with neither a set point nor an output is no loop."""
    found: dict[str, dict[str, Any]] = {}
    spellings, known = dict[str, str](), {name.strip().casefold() for name in names}
    for name in names:
        if parts := _tag_and_role(name, alone):
            found.setdefault(spellings.setdefault(parts[0].casefold(), parts[0]), {}).setdefault(parts[1], name)
    mapped = {
        tag: own for tag, own in given.items() if known & {name.strip().casefold() for name in own.columns.values()}
    }
    taken = {name.casefold() for own in mapped.values() for name in own.columns.values()}
    found = {
        tag: own for tag, own in found.items() if tag in given or not taken & {name.casefold() for name in own.values()}
    }
    for tag in (tag for tag in given if tag in mapped or tag in found):
        found[tag] = found.get(tag, {}) | given[tag].model_dump(exclude_none=True)
    return {tag: Tags(**own) for tag, own in found.items() if len(own.keys() & {"pv", "op", "sp"}) > 1 or tag in mapped}


def _clock(table: Table, time: Sequence[Any]) -> list[int]:
    if time:
        return time_columns(table, [*map(table.find, time)])
    places = range(min(len(table.names), WIDEST_LONG_FORM))
    dated = [k for k in (*places, len(table.names) - 1) if table.looks_like(k, rf"{DATE}.*|(?=.*:){CLOCK}")]
    named = [k for k in places if re.fullmatch(rf"({_TIME})\s*([(\[].*)?", table.names[k].strip(), re.IGNORECASE)]
    return time_columns(table, (dated or named)[:1])


class Export:
    """One file. Opening it reads only its head, unless it has its tags in rows."""

    def __init__(
        self, source: Any, label: str, given: Mapping[str, Tags], time: Sequence[Any], reading: Reading
    ) -> None:
        self.label, self.notes, alone = label, list[str](), Path(label).stem
        wanted = [name for own in given.values() for name in own.columns.values()]
        self.table = open_table(source, [*time, *wanted[:1]], reading)
        self.clock, self.loops = _clock(self.table, time), loops_among(self.table.names, alone, given)
        if not self.loops and self.clock and len(self.table.names) <= WIDEST_LONG_FORM:
            self._from_rows(source, alone, given)
        if not self.loops:
            cure = f"name its columns like FIC101.PV, .SP and .OP, or list them in a file for {argument('loops')}"
            raise FileError(f"{self.table.label}: no loop was found among {', '.join(self.table.names[:8])}; {cure}.")

    def _from_rows(self, source: Any, alone: str, given: Mapping[str, Tags]) -> None:
        table, clock = self.table, [self.table.names[k] for k in self.clock]
        words = [k for k in range(len(table.names)) if k not in self.clock and table.looks_like(k, r".*[A-Za-z]{2}.*")]
        table.read(words)
        for column in words:
            with suppress(TypeError):
                if loops := loops_among(pc.unique(table.raw[column]).to_pylist(), alone, given):
                    wanted = [name for own in loops.values() for name in own.columns.values()]
                    if wide := pivoted(source, wanted, clock, table.reading):
                        self.table, self.loops, self.clock = wide, loops, [*map(wide.find, clock)]
                        return

    def records(self, dt: float | None) -> Iterator[Record]:
        """A loop whose columns cannot be read comes with the reason."""
        table, places, errors = self.table, dict[str, dict[str, int]](), dict[str, str]()
        for tag, own in self.loops.items():
            try:
                places[tag] = {role: table.find(name) for role, name in own.columns.items()}
            except FileError as error:
                errors[tag] = str(error)
        columns = {
            place: k
            for k, place in enumerate(dict.fromkeys(place for own in places.values() for place in own.values()))
        }
        table.read([*columns, *self.clock])
        values, unread = np.full((table.lines.size, len(columns)), np.nan, order="F"), dict[int, str]()
        for place, k in columns.items():
            try:
                values[:, k] = table.numbers(place)
            except FileError as error:
                unread[place] = str(error)
            del table.raw[place]
        pa.default_memory_pool().release_unused()
        step, source = dt or 1.0, (self.label,)
        if self.clock and len(values):
            grid = on_grid(read_stamps(table, self.clock), values, dt, table.where(self.clock[0]), True)
            values, step, self.notes = grid.values, grid.time.dt, table.notes + grid.notes
            source = (grid.time.origin, step, len(values)) if grid.time.dated else source  # type: ignore[assignment]
        else:
            self.notes = [
                *table.notes,
                f"It has no times, so its rows are taken to be {step:g} s apart. {argument('dt')} gives their step.",
            ]
        for tag, own in self.loops.items():
            roles = places.get(tag, {})
            signals: dict[str, Any] = {role: values[:, columns[place]].copy() for role, place in roles.items()}
            signals = {
                role: column
                for role, column in signals.items()
                if np.count_nonzero(~np.isnan(column)) > (role in ("pv", "op"))
            }
            complaints = [errors.get(tag), *(unread.get(place) for role, place in roles.items() if role != "mode")]
            complaints += [
                f"It has no values of its {name}."
                for role, name in (("pv", "measurement"), ("op", "output"))
                if role not in signals
            ]
            yield Record(
                self.label,
                tag,
                source,
                step,
                **signals,
                limits=own.limits,
                span=own.span,
                error=next(filter(None, complaints), ""),
            )
