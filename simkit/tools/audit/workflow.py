"""From a historian's exports to a list of a plant's loops, worst first."""

import collections
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from simkit.core.config.documents import Document, read_document
from simkit.core.config.errors import InputError, argument
from simkit.core.config.settings import as_list
from simkit.core.config.times import seconds
from simkit.core.files import FORMAT, versions, write_csv
from simkit.logs.log import path_of
from simkit.studies.evaluation import wording
from simkit.studies.workers import Progress, Workers, mapped
from simkit.tools.audit.exports import Export, Tags
from simkit.tools.audit.findings import WORST_FIRST
from simkit.tools.audit.groups import cycling_together, likely_source
from simkit.tools.audit.loop import Audited, audit_loop, retuned, time_of
from simkit.tools.audit.measures import Record
from simkit.tools.destination import Out, destination
from simkit.tools.identify.handover import Handover
from simkit.tools.identify.loop_logs import ranges
from simkit.tools.identify.scales import Scales, check_enough
from simkit.tools.identify.sentences import span as span_text
from simkit.tools.logs import Columns, log_label, log_paths, reading_of, rerun_command
from simkit.tools.result import WorkflowResult
from simkit.tools.tables import Table

if TYPE_CHECKING:
    from simkit.reports.page import Page

MOST_NOTES = 40
WORTH_PROCESSES = 12  # loops
RANGES = ("limits", "span", "output_range")
_COLUMNS = (
    "manual",
    "saturated",
    "frozen",
    "compression",
    "noise_sd",
    "error_rms",
    "harris_index",
    "recovery_time",
    "valve_travel",
    "reversals",
)
_NESTED = {
    "oscillation": ("period", "amplitude", "regularity", "cause"),
    "stiction": ("band",),
    "controller": ("gain", "integral_time"),
}


class Audit(WorkflowResult):
    """What `audit` found. `table` has a row for each loop."""

    def __init__(self, summary: dict[str, Any], lines: list[dict[str, Any]]) -> None:
        self.summary, self._lines = summary, lines

    @property
    def table(self) -> Table:
        return Table(
            {key: own.get(key) for key in ("file", "tag", "finding", "evidence", "action", *_COLUMNS)}
            | {f"{part}_{key}": (own.get(part) or {}).get(key) for part, keys in _NESTED.items() for key in keys}
            for own in self.summary["loops"]
        )

    def page(self) -> "Page":
        from simkit.tools.audit.report import audit_page

        return audit_page(self.summary, self._lines)

    def write_files(self, folder: Path) -> None:
        super().write_files(folder)
        write_csv(self.table, folder / "loops.csv")

    def __repr__(self) -> str:
        return f"<Audit: {self.summary['verdict']}>"


def _mapping(loops: Any) -> dict[str, Tags]:
    document = read_document(Path(loops)) if isinstance(loops, str | os.PathLike) else Document(loops or {})
    with document.located():
        found = TypeAdapter(dict[str, Tags]).validate_python({str(tag): own for tag, own in document.content.items()})
        for tag, own in found.items():
            for key in RANGES:
                if (ends := getattr(own, key)) and ends[0] >= ends[1]:
                    raise InputError("must be [low, high].", tag, key)
    return found


def _unread(label: str, error: InputError) -> Record:
    return Record(label, Path(label).stem, error=str(error))


class _Exports:
    """Each is read when its loops' turn comes, so that only one is in memory."""

    def __init__(self, logs: list[Any], *how: Any) -> None:
        self.exports, self.notes, labels = collections.deque[Export | Record](), list[str](), [*map(log_label, logs)]
        for source, label in zip(logs, labels):
            label = path_of(source) or label if labels.count(label) > 1 else label
            try:
                self.exports.append(Export(source, label, *how))
            except InputError as error:
                self.exports.append(_unread(label, error))
        self.count = sum(len(own.loops) if isinstance(own, Export) else 1 for own in self.exports)
        self.tags = {tag for own in self.exports if isinstance(own, Export) for tag in own.loops}

    def records(self, dt: float | str | None) -> Iterator[Record]:
        while self.exports:
            if isinstance(export := self.exports.popleft(), Record):
                yield export
                continue
            yield from export.records(dt)
            self.notes += [f"{export.label}: {note}" for note in dict.fromkeys(export.notes)]


def _groups(audited: Sequence[Audited]) -> list[dict[str, Any]]:
    """Loops that merely follow another's cycle are sent there."""
    by_clock, groups = collections.defaultdict(list), []
    for own in filter(lambda own: own.signature, audited):
        by_clock[own.source].append(own)
    for cycling in by_clock.values():
        for places in cycling_together(
            [own.entry["oscillation"]["period"] for own in cycling], [own.signature for own in cycling if own.signature]
        ):
            entries = [cycling[place].entry for place in places]
            if len(tags := list(dict.fromkeys(own["tag"] for own in entries))) < 2:
                continue
            source = likely_source(entries)
            groups.append(
                {"period": entries[0]["oscillation"]["period"], "loops": tags, "source": source and source["tag"]}
            )
            for entry in entries:
                if source and entry["tag"] != source["tag"] and entry["finding"] == "oscillating":
                    entry["oscillation"] |= {"cause": "upstream", "source": source["tag"]}
                    entry["evidence"] = f"{entry['evidence'].partition('. ')[0]}. It keeps time with {source['tag']}."
                    entry["action"] = f"Look upstream, at {source['tag']}, and leave this loop alone."
    return groups


def _sentences(entries: list[dict[str, Any]], groups: list[dict[str, Any]]) -> tuple[str, list[str]]:
    counts = collections.Counter(own["finding"] for own in entries)
    bad, unknown = [own for own in entries if own["finding"] not in ("good", "unknown")], counts["unknown"]
    kinds = wording.listed([f"{counts[kind]} {kind}" for kind in WORST_FIRST[:-2] if counts[kind]] or [""])
    if bad:
        verdict = f"{len(bad):,} of {len(entries):,} loops {'needs' if len(bad) == 1 else 'need'} attention: {kinds}."
    elif unknown == len(entries):
        verdict = "No loop could be judged."
    else:
        verdict = "No loop is found to need attention."
    advice = [f"{unknown:,} could not be judged."] * bool(unknown)
    entry_of = {entry["tag"]: entry for entry in entries if "dt" in entry}
    if any(not entry["timed"] for entry in entry_of.values()):
        advice.append(
            f"Times are in the log's own unit where that is not known; {argument('time_unit')} or {argument('dt')} "
            "gives it."
        )
    for group in groups[:10]:
        source = f"{group['source']} is the likely source" if group["source"] else "its source is not among them"
        advice.append(
            f"{wording.listed(group['loops'])} share a cycle of "
            f"{span_text(group['period'], time_of(entry_of[group['loops'][0]]))}; {source}."
        )
    return verdict, advice


def audit(
    logs: Any,
    out: Out = None,
    *,
    loops: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    time: Columns | None = None,
    dt: float | str | None = None,
    limits: Sequence[float] | None = None,
    span: Sequence[float] | None = None,
    output_range: Sequence[float] | None = None,
    dcs: str | None = None,
    scan: float | str | None = None,
    max_sensitivity: float = 1.6,
    retune: int = 10,
    workers: int | None = None,
    scheduler: Any = None,
    progress: Progress | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Audit:
    """Judge every loop in one export or a list of them, each a file or a DataFrame.

    `loops` is a file or a mapping that gives each tag's `pv`, `op`, `sp` and `mode` columns, where their names follow
    no rule, and its `limits`, `span` and `output_range`. The argument `span` is for an audit of one loop. New settings
    are sought for the `retune` worst loops that need them. The rest are as in `identify` and `run`.
    """
    logs, asked = as_list(logs), Handover.of(max_sensitivity, dcs, None if scan is None else seconds(scan, 1.0))
    if not logs:
        raise InputError("No export was given; name one or more.")
    folder = destination(out, f"{Path(log_label(logs)).stem}-audit", overwrite, log_paths(logs))
    given = _mapping(loops)
    usual: dict[str, Any] = {
        key: ranges(ends, ["loops"], argument(key)).get("loops")
        for key, ends in zip(RANGES, (limits, span, output_range))
    }
    if asked.system and asked.system.in_percent and not (span or any(tags.span for tags in given.values())):
        raise InputError(
            f"{asked.system.title} works in per cent of span; give each loop's `span` in {argument('loops')}, or "
            f"{argument('span')} for a lone loop."
        )
    exports = _Exports(logs, given, as_list(time or []), reading_of(reading))
    remarks = []
    if span and len(exports.tags) > 1:
        usual["span"] = None
        remarks.append(
            f"{argument('span')} was not used, since each loop has its own; give each one's `span` in "
            f"{argument('loops')}."
        )
    for tag in sorted(given.keys() - exports.tags) if exports.tags else ():
        exports.exports.append(Record("", tag, error="None of its columns is in any export."))
    records = (
        (dataclasses.replace(record, **{key: getattr(record, key) or ends for key, ends in usual.items()}),)
        for record in exports.records(dt)
    )
    audited = list(mapped(audit_loop, records, exports.count, Workers(workers, scheduler, progress), WORTH_PROCESSES))
    if all("error" in loop.entry for loop in audited):
        raise InputError(f"No loop could be read. {audited[0].entry['tag']}: {audited[0].entry['error']}")
    if asked.system and not any(loop.entry.get("timed", True) for loop in audited if "error" not in loop.entry):
        check_enough(asked.system, Scales(timed=False))
    audited.sort(key=lambda own: (WORST_FIRST.index(own.entry["finding"]), -own.entry["severity"]))
    groups, entries = _groups(audited), [own.entry for own in audited]
    chosen = [own for own in audited if own.retunable and "source" not in (own.entry["oscillation"] or {})][:retune]
    calls = ((own.retunable, asked) for own in chosen)
    for own, found in zip(
        chosen, mapped(retuned, calls, len(chosen), Workers(workers, scheduler), WORTH_PROCESSES / 4)
    ):
        own.entry.update(found)
    options = {
        "loops": loops if isinstance(loops, str | os.PathLike) else None,
        "time": time,
        "dt": dt,
        "limits": limits,
        "span": span,
        "output_range": output_range,
    }
    options |= {
        "dcs": dcs,
        "scan": scan,
        "max_sensitivity": None if max_sensitivity == 1.6 else max_sensitivity,
        **reading,
    }
    name = f"Loops in {log_label(logs)}" + f" and {len(logs) - 1:,} more" * (len(logs) > 1)
    summary: dict[str, Any] = {"format": FORMAT, "kind": "audit", "name": name[:200]}
    summary["verdict"], summary["advice"] = _sentences(entries, groups)
    summary["advice"] += remarks
    summary |= {"loops": entries, "groups": groups, "data_quality": exports.notes[:MOST_NOTES], "data_hash": None}
    summary |= {"versions": versions(), "rerun": rerun_command("audit", logs, **options)}
    return Audit(summary, [own.lines for own in audited]).saved(folder, overwrite, log_paths(logs))
