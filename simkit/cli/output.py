"""What the commands print. Progress goes to standard error."""

import csv
import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from simkit.core.files import inert
from simkit.studies.evaluation import headline, wording
from simkit.studies.evaluation.rank_table import score_columns
from simkit.studies.evaluation.summary import StudySummary

if TYPE_CHECKING:
    from simkit.tools.audit.workflow import Audit
    from simkit.tools.result import WorkflowResult
    from simkit.tools.study_result import Result

QUIET = 1.5  # seconds before progress is shown
TERMINAL_PAUSE = 0.2  # seconds between reports of progress
FILE_PAUSE = 5.0
PIPED_WIDTH = 200  # letters; a table that goes to a file or a pipe is not wrapped
MOST_LOOPS = 10  # of an audit
WIDE_TERMINAL = 110  # characters; a narrower one gets fewer columns of scores
MOST_NOTES = 10  # on the data; the report has them all


def _text(text: str, style: str = "") -> Text:
    """Never markup, and never a terminal's control codes."""
    return Text("".join(letter if letter.isprintable() else " " for letter in text), style)


def say(text: str, style: str = "") -> None:
    Console().print(_text(text, style), soft_wrap=True)


def table(header: list[str], rows: list[list[str]], numeric_from: int | None = None) -> None:
    """Print a table. The columns from `numeric_from` on are aligned to the right."""
    shown = Table(box=None, pad_edge=False, header_style="bold")
    for place, title in enumerate(header):
        is_numeric = numeric_from is not None and place >= numeric_from
        shown.add_column(_text(title), justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        shown.add_row(*map(_text, row))
    console = Console()
    if not console.is_terminal:
        console = Console(width=PIPED_WIDTH)
    console.print(shown)


def _blank_if_missing(value: object) -> object:
    return "" if value != value else value  # only NaN and NaT differ from themselves


def write_rows(rows: Sequence[Mapping[str, object]], header: bool = False) -> None:
    """Print rows as CSV, with an empty cell for a missing value."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    if header:
        writer.writerow(inert(name) for name in rows[0])
    for row in rows:
        writer.writerow(inert(_blank_if_missing(value)) for value in row.values())
    sys.stdout.flush()


class _ProgressLine:
    """Tells standard error how far a job has come: on one line at a terminal, and on a line now and then in a file."""

    def __init__(self, unit: str) -> None:
        self.unit = unit
        self.is_terminal = sys.stderr.isatty()
        self.began = time.monotonic()
        self.last_shown = self.began
        self.done_at_first = 0
        self.was_shown = False

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if not self.done_at_first or done <= self.done_at_first:  # the time until then went on loading and compiling
            self.began = now
            self.last_shown = now
            self.done_at_first = done
            return
        pause = TERMINAL_PAUSE if self.is_terminal else FILE_PAUSE
        if now - self.began <= QUIET or now - self.last_shown <= pause:
            return

        seconds_left = (now - self.began) * (total - done) / (done - self.done_at_first)
        line = f"{done:,} of {total:,} {self.unit}, about {seconds_left:,.0f} s left"
        if self.is_terminal:
            print(f"\r{line}   ", end="", file=sys.stderr, flush=True)
        else:
            print(line, file=sys.stderr, flush=True)
        self.last_shown = now
        self.was_shown = True

    def close(self) -> None:
        if self.is_terminal and self.was_shown:
            print(file=sys.stderr)


@contextmanager
def progress(unit: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that reports progress, and keep what a user's own code prints off standard output."""
    line = _ProgressLine(unit)
    try:
        with redirect_stdout(sys.stderr):
            yield line
    finally:
        line.close()


def _report_line(result: "WorkflowResult") -> str:
    return f"Report: {Path(result.folder or '') / 'report.html'}"


def _show_json(result: "WorkflowResult") -> None:
    print(json.dumps({key: value for key, value in result.summary.items() if key != "folder"}, indent=2))
    print(_report_line(result), file=sys.stderr)


def _show_remarks(result: "WorkflowResult") -> None:
    """Print what follows any result's findings: its advice, the notes on its data, and where its report is."""
    for sentence in result.summary.get("advice", []):
        say(sentence)
    notes = result.summary.get("data_quality", [])
    for note in notes[:MOST_NOTES]:
        say(note, "dim")
    if len(notes) > MOST_NOTES:
        say("The report has more notes on the data.", "dim")
    say(_report_line(result))


def show(result: "WorkflowResult", as_json: bool, findings: Sequence[str] = ()) -> None:
    """Print a tool's result: its verdict, findings and advice, and where its report is."""
    if as_json:
        _show_json(result)
        return
    say(result.summary["verdict"], "bold")
    for sentence in findings:
        say(sentence)
    _show_remarks(result)


def show_audit(result: "Audit", as_json: bool) -> None:
    """Print an audit, with a line for each of its worst loops."""
    worst = result.summary["tags"][:MOST_LOOPS]
    findings = [f"{loop['tag']}: {loop['finding']}. {loop['evidence']} {loop['action']}" for loop in worst]
    show(result, as_json, findings)


def show_study(result: "Result", as_json: bool) -> None:
    """Print a study's ranking. The command fails if every agent did."""
    if as_json:
        _show_json(result)
    else:
        _ranking(result.summary)
        for sentence in headline.structure_sentences(result.summary):
            say(sentence)
        _show_remarks(result)
    if all(entry["failed"] for entry in result.summary["agents"].values() if not entry["oracle"]):
        raise SystemExit(1)


def _ranking(summary: StudySummary) -> None:
    say(headline.verdict_sentence(summary), "bold")
    for sentence in [*headline.caveat_sentences(summary), *summary.get("changes", [])]:
        say(sentence, "red")
    say(" ".join(headline.supporting_sentences(summary)))

    is_wide = Console().width > WIDE_TERMINAL or not sys.stdout.isatty()
    ranking, *others = score_columns(summary)[: 6 if is_wide else 3]
    header = ["agent", "rank", f"{ranking.metric.label} (95% interval)"]
    header += [column.metric.label for column in others]
    rows = []
    for name in summary["agents"]:
        row = [name, wording.standing(summary, name), wording.with_interval(ranking.scores[name], ranking.metric.share)]
        row += [wording.mean_text(column.scores[name], column.metric.share) for column in others]
        rows.append(row)
    print()
    table(header, rows, numeric_from=2)
    print()
    for name, found in headline.findings(summary).items():
        say(f"{name}: {found}")
