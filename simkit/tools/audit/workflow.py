"""From a historian's exports to a list of a plant's loops, worst first."""

import collections
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from pydantic import TypeAdapter

from simkit.core.config.documents import Document, read_document
from simkit.core.config.errors import InputError, argument
from simkit.core.config.settings import as_list
from simkit.core.config.times import seconds
from simkit.core.files import FORMAT, versions, write_csv
from simkit.logs.log import path_of
from simkit.logs.options import Reading
from simkit.methods.threads import one_blas_thread
from simkit.studies.evaluation import wording
from simkit.studies.workers import Progress, Workers, mapped
from simkit.tools.audit.exports import Export, Tags
from simkit.tools.audit.findings import WORST_FIRST
from simkit.tools.audit.loop import Audited, audit_loop
from simkit.tools.audit.measures import Range, Record
from simkit.tools.audit.plant import Group, History, histories, rank, settle_cascades, settle_shared_cycles
from simkit.tools.audit.retuning import retuned
from simkit.tools.audit.summary import AuditSummary, HistoryEntry, RecordEntry, SharedCycle, TagEntry
from simkit.tools.destination import Out, destination
from simkit.tools.identify.handover import Handover
from simkit.tools.identify.loop_logs import ranges
from simkit.tools.identify.scales import Scales, check_enough
from simkit.tools.logs import (
    Columns,
    LogSource,
    OneLog,
    ReadingOptions,
    log_label,
    log_paths,
    reading_of,
    rerun_command,
)
from simkit.tools.result import WorkflowResult
from simkit.tools.tables import Table

if TYPE_CHECKING:
    import distributed

    from simkit.reports.page import Page

MOST_NOTES = 40
MOST_GROUPS = 10  # that the advice names
WORTH_PROCESSES = 40  # loops
RANGES = ("limits", "span", "output_range")
_COLUMNS = (
    "file",
    "tag",
    "finding",
    "evidence",
    "action",
    "since",
    "until",
    "master",
    "slave",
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


def _table_row(entry: RecordEntry) -> dict[str, object]:
    row = {key: entry.get(key) for key in _COLUMNS}
    for part, keys in _NESTED.items():
        figures = entry.get(part)
        for key in keys:
            row[f"{part}_{key}"] = figures[key] if isinstance(figures, dict) else None
    return row


class Audit(WorkflowResult):
    """What `audit` found.

    Attributes
    ----------
    summary : dict
        The content of summary.json.
    table : DataFrame
        A row for each tag of each file, worst first, as in loops.csv.

    Examples
    --------
    >>> simkit.audit("example:plant", retune=0).table["tag"][0]
    'FIC101'
    """

    summary: AuditSummary

    def __init__(self, summary: AuditSummary, shown: list[Audited]) -> None:
        self.summary = summary
        self._shown = shown

    @property
    def table(self) -> Table:
        return Table(map(_table_row, self.summary["loops"]))

    def page(self) -> "Page":
        from simkit.tools.audit.report import audit_page

        return audit_page(self.summary["tags"], self._shown)

    def portable(self) -> "Audit | None":
        """A copy of many loops' records would cost much memory, and save little of the whole time."""
        return self if len(self._shown) <= WORTH_PROCESSES else None

    def write_files(self, folder: Path) -> None:
        super().write_files(folder)
        write_csv(self.table, folder / "loops.csv")

    def __repr__(self) -> str:
        return f"<Audit: {self.summary['verdict']}>"


def _mapping(loops: str | os.PathLike[str] | Mapping[str, object] | None) -> dict[str, Tags]:
    document = read_document(Path(loops)) if isinstance(loops, str | os.PathLike) else Document(loops or {})
    with document.located():
        content = {str(tag): keys for tag, keys in document.content.items()}
        by_tag = TypeAdapter(dict[str, Tags]).validate_python(content)
        for tag, tags in by_tag.items():
            for key in RANGES:
                ends = getattr(tags, key)
                if ends and ends[0] >= ends[1]:
                    raise InputError("must be [low, high].", tag, key)
    return by_tag


class _Exports:
    """Each is read when its loops' turn comes, so that only one is in memory."""

    def __init__(
        self, logs: Sequence[OneLog], given: Mapping[str, Tags], time: Sequence[str | int], reading: Reading
    ) -> None:
        self.pending = collections.deque[Export | Record]()
        self.notes: list[str] = []
        labels = [log_label(source) for source in logs]
        for source, label in zip(logs, labels):
            if labels.count(label) > 1:
                label = path_of(source) or label
            try:
                self.pending.append(Export(source, label, given, time, reading))
            except InputError as error:
                self.pending.append(Record(label, Path(label).stem, error=str(error)))
        opened = [export for export in self.pending if isinstance(export, Export)]
        self.tags = {tag for export in opened for tag in export.loops}
        for tag in sorted(given.keys() - self.tags) if self.tags else ():
            self.pending.append(Record("", tag, error="None of its columns is in any export."))
        self.count = sum(len(export.loops) for export in opened) + len(self.pending) - len(opened)

    def records(self, dt: float | str | None, usual: Mapping[str, Range | None]) -> Iterator[Record]:
        """Yield each loop, with the `usual` ranges where it has none of its own."""
        while self.pending:
            export = self.pending.popleft()
            if isinstance(export, Record):
                yield export
                continue
            for record in export.records(dt):
                yield dataclasses.replace(
                    record,
                    limits=record.limits or usual["limits"],
                    span=record.span or usual["span"],
                    output_range=record.output_range or usual["output_range"],
                )
            self.notes += [f"{export.label}: {note}" for note in dict.fromkeys(export.notes)]


def _retune(tags: Sequence[History], most: int, asked: Handover, workers: Workers) -> None:
    """Seek settings for the worst loops that need them, and whose records have a move from outside."""
    chiefs = [history.chief for history in tags]
    chosen = [chief for chief in chiefs if chief.finding.needs_tuning and chief.record.pv is not None][:most]
    calls = ((audited.record, asked) for audited in chosen)
    for audited, retuning in zip(chosen, mapped(retuned, calls, len(chosen), workers, WORTH_PROCESSES / 4)):
        audited.retuning = retuning


def _tag_entry(history: History) -> TagEntry:
    """Return a loop as the summary has it: the finding that stands now, and that of each of its records."""
    entry = history.chief.entry()
    tag = TagEntry(
        tag=entry["tag"],
        file=entry["file"],
        finding=entry["finding"],
        evidence=entry["evidence"],
        action=entry["action"],
        since=history.earliest.entry().get("since"),
        history=[],
    )
    for audited in history.records:
        start = audited.record.time.stamp(0) if audited.record.time.dated else None
        tag["history"].append(HistoryEntry(file=audited.record.file, start=start, finding=audited.finding.kind))
    if history.earliest is not history.chief:
        earliest = history.earliest
        onset = earliest.finding.rows.start if earliest.finding.rows else 0
        when = earliest.record.time.moment_text(onset) if earliest.record.time.dated else earliest.record.file
        tag["evidence"] = f"{history.chief.finding.evidence} Its records have shown this since {when}."
    return tag


def _verdict(tags: Sequence[History]) -> str:
    counts = collections.Counter(history.chief.finding.kind for history in tags)
    faults = {kind: counts[kind] for kind in WORST_FIRST if counts[kind] and kind not in ("good", "unknown")}
    if faults:
        faulty = sum(faults.values())
        kinds = wording.listed([f"{count} {kind}" for kind, count in faults.items()])
        return f"{faulty:,} of {len(tags):,} loops {'needs' if faulty == 1 else 'need'} attention: {kinds}."
    return "No loop could be judged." if counts["unknown"] == len(tags) else "No loop is found to need attention."


def _advice(tags: Sequence[History], groups: Sequence[Group]) -> list[str]:
    advice = []
    unknown = sum(history.chief.finding.kind == "unknown" for history in tags)
    if unknown:
        advice.append(f"{unknown:,} could not be judged.")
    if any(history.chief.measures and not history.chief.record.time.timed for history in tags):
        advice.append(
            f"Times are in the log's own unit where that is not known; {argument('time_unit')} or {argument('dt')} "
            "gives it."
        )
    for group in groups[:MOST_GROUPS]:
        source = f"{group.source} is the likely source" if group.source else "its source is not among them"
        advice.append(f"{wording.listed(group.tags)} share a cycle of {group.period_text}; {source}.")
    return advice


@one_blas_thread
def audit(
    logs: LogSource,
    out: Out = None,
    *,
    loops: str | os.PathLike[str] | Mapping[str, object] | None = None,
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
    scheduler: "distributed.Client | str | None" = None,
    progress: Progress | None = None,
    overwrite: bool = False,
    **reading: Unpack[ReadingOptions],
) -> Audit:
    """Judge every control loop in a historian's exports.

    Parameters
    ----------
    logs
        An export or a list of them, each a file or a DataFrame. Records of one tag are one loop, with a history.
    out
        The folder for the report. Nothing is written without it.
    loops
        A file or a mapping that gives each tag's `pv`, `op`, `sp` and `mode` columns, where their names follow no rule,
        and its `limits`, `span` and `output_range`.
    time, dt
        The time column, and the step of the rows if they have no times.
    limits, output_range
        The clamp and the full scale of the controllers' outputs, as (low, high), for loops that have none of their own.
    span
        The measurement's scale, for an audit of one loop.
    dcs, scan, max_sensitivity
        The control system that new settings are for, its scan time, and their peak sensitivity, as in `identify`.
    retune
        For how many of the worst loops new settings are sought.
    workers, scheduler, progress, overwrite
        As in `run`.
    **reading
        The options for reading a log.

    Returns
    -------
    Audit
        Its summary has `tags`, with each loop's present finding, and `loops`, with an entry for each tag of each file.

    Examples
    --------
    >>> simkit.audit("example:plant", retune=0).summary["tags"][0]["finding"]
    'stiction'
    """
    sources: list[OneLog] = as_list(logs)
    asked = Handover.of(max_sensitivity, dcs, None if scan is None else seconds(scan, 1.0))
    if not sources:
        raise InputError("No export was given; name one or more.")
    folder = destination(out, f"{Path(log_label(logs)).stem}-audit", overwrite, log_paths(logs))
    given = _mapping(loops)
    stated = {"limits": limits, "span": span, "output_range": output_range}
    usual = {key: ranges(ends, ["loops"], argument(key)).get("loops") for key, ends in stated.items()}
    if asked.system and asked.system.in_percent and not (span or any(tags.span for tags in given.values())):
        raise InputError(
            f"{asked.system.title} works in per cent of span; give each loop's `span` in {argument('loops')}, or "
            f"{argument('span')} for a lone loop."
        )
    exports = _Exports(sources, given, as_list(time or []), reading_of(reading))
    remarks = []
    if span and len(exports.tags) > 1:
        usual["span"] = None
        remarks.append(
            f"{argument('span')} was not used, since each loop has its own; give each one's `span` in "
            f"{argument('loops')}."
        )

    calls = ((record,) for record in exports.records(dt, usual))
    records = list(mapped(audit_loop, calls, exports.count, Workers(workers, scheduler, progress), WORTH_PROCESSES))
    readable = [audited.record for audited in records if not audited.record.error]
    if not readable:
        raise InputError(f"No loop could be read. {records[0].record.tag}: {records[0].record.error}")
    if asked.system and not any(record.time.timed for record in readable):
        check_enough(asked.system, Scales(timed=False))
    settle_cascades(records)
    groups = settle_shared_cycles(records)
    tags = histories(records)
    _retune(tags, retune, asked, Workers(workers, scheduler))

    options = {
        "loops": loops if isinstance(loops, str | os.PathLike) else None,
        "time": time,
        "dt": dt,
        **stated,
        "dcs": dcs,
        "scan": scan,
        "max_sensitivity": None if max_sensitivity == 1.6 else max_sensitivity,
        **reading,
    }
    more = f" and {len(sources) - 1:,} more" if len(sources) > 1 else ""
    summary: AuditSummary = {
        "format": FORMAT,
        "kind": "audit",
        "name": f"Loops in {log_label(logs)}{more}"[:200],
        "verdict": _verdict(tags),
        "advice": _advice(tags, groups) + remarks,
        "tags": [_tag_entry(history) for history in tags],
        "loops": [audited.entry() for audited in sorted(records, key=rank)],
        "groups": [SharedCycle(period=group.period, loops=group.tags, source=group.source) for group in groups],
        "data_quality": exports.notes[:MOST_NOTES],
        "data_hash": None,
        "versions": versions(),
        "rerun": rerun_command("audit", logs, **options),
    }
    return Audit(summary, [history.chief for history in tags]).saved(folder, overwrite, log_paths(logs))
