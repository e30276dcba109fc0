"""What the commands print. Progress goes to standard error."""

import csv
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from simkit.core.files import inert
from simkit.studies.evaluation import headline, wording
from simkit.studies.evaluation.rank_table import score_columns

QUIET = 1.5  # seconds before progress is shown
MOST_LOOPS = 10  # of an audit
WIDE_TERMINAL = 110  # characters; a narrower one gets fewer columns of scores
MOST_NOTES = 10  # on the data; the report has them all


def _text(text: str, style: str = "") -> Text:
    """Never markup, and never a terminal's control codes."""
    return Text("".join(letter if letter.isprintable() else " " for letter in text), style)


def say(text: str, style: str = "") -> None:
    Console().print(_text(text, style), soft_wrap=True)


def table(header: list[str], rows: list[list[str]], numeric_from: int = 99) -> None:
    console, shown = Console(), Table(box=None, pad_edge=False, header_style="bold")
    for place, title in enumerate(header):
        shown.add_column(_text(title), justify="right" if place >= numeric_from else "left", overflow="fold")
    for row in rows:
        shown.add_row(*map(_text, row))
    (console if console.is_terminal else Console(width=200)).print(shown)


def write_rows(rows: list[dict[Any, Any]], header: bool = False) -> None:
    """As CSV, with nothing for NaN."""
    lines = [list(rows[0])] * header + [["" if own != own else own for own in row.values()] for row in rows]
    csv.writer(sys.stdout, lineterminator="\n").writerows(map(inert, line) for line in lines)
    sys.stdout.flush()


@contextmanager
def progress(unit: str) -> Iterator[Callable[[int, int], None]]:
    """Also keeps what a user's own code prints off standard output."""
    began = last = time.monotonic()
    live, shown, first = sys.stderr.isatty(), False, 0

    def report(done: int, total: int) -> None:
        nonlocal began, first, last, shown
        now = time.monotonic()
        if not first or done <= first:  # the time until then went on loading and compiling
            began, first, last = now, done, now
        elif now - began > QUIET and now - last > (0.2 if live else 5):
            last, shown, left = now, True, (now - began) * (total - done) / (done - first)
            line = f"{done:,} of {total:,} {unit}, about {left:,.0f} s left"
            print(f"\r{line}   " if live else line, end="" if live else "\n", file=sys.stderr, flush=True)

    try:
        with redirect_stdout(sys.stderr):
            yield report
    finally:
        if live and shown:
            print(file=sys.stderr)


def show(summary: dict[str, Any], folder: Path | str | None, as_json: bool) -> None:
    where = f"Report: {Path(folder or '') / 'report.html'}"
    if as_json:
        print(json.dumps({key: value for key, value in summary.items() if key != "folder"}, indent=2))
        print(where, file=sys.stderr)
        return
    if "agents" in summary:
        _ranking(summary)
    else:
        say(summary["verdict"], "bold")
    for loop in summary.get("tags", [])[:MOST_LOOPS]:
        say(f"{loop['tag']}: {loop['finding']}. {loop['evidence']} {loop['action']}")
    for line in [*(headline.structure_sentences(summary) if "agents" in summary else ()), *summary.get("advice", [])]:
        say(line)
    notes = summary.get("data_quality", [])
    for line in notes[:MOST_NOTES] + ["The report has more notes on the data."] * (len(notes) > MOST_NOTES):
        say(line, "dim")
    say(where)


def show_study(result: Any, as_json: bool) -> None:
    """The command fails if every agent did."""
    show(result.summary, result.folder, as_json)
    if all(entry["failed"] for entry in result.summary["agents"].values() if not entry["oracle"]):
        raise SystemExit(1)


def _ranking(summary: dict[str, Any]) -> None:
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
