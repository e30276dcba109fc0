"""Writing that cannot harm a user's files: all or nothing, and never over earlier work unasked."""

import functools
import json
import os
import platform
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from simkit.core.config.errors import FileError, InputError, argument

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1  # of scenarios and results
SCRATCH = ".simkit-"  # begins the name of what is still being written
MANIFEST = ".simkit_files"  # lists the files of a result
_USUAL = (
    *("summary.json", "report.html", "scenario.yaml", "winner.simkit", "scores.csv", "sweep.csv"),
    *(f"{name}.parquet" for name in ("scores", "runs", "series", "forecasts")),
    *(f"flows{end}.csv" for end in ("", "_low", "_high")),
    *(f"{name}.{kind}" for name in ("reduced", "balanced") for kind in ("npz", "mat")),
)


def check_format(found: object, path: object, newest: int = FORMAT) -> None:
    if found not in range(1, newest + 1):
        cure = "upgrade simkit to open it" if isinstance(found, int) and found > newest else "the file is damaged"
        raise FileError(f"{path}: it has format {found!r}, and this simkit reads format {newest}; {cure}.")


@functools.cache
def versions() -> dict[str, str]:
    """Of what a result's numbers depend on."""
    from importlib.metadata import version

    packages = {"simkit": "simkit-adaptive", "numpy": "numpy", "scipy": "scipy", "numba": "numba", "simpy": "simpy"}
    return {"python": platform.python_version(), **{name: version(package) for name, package in packages.items()}}


def inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell


def slug(name: str) -> str:
    """A user's text as a file name that is safe everywhere."""
    safe = re.sub(r"[^a-z0-9_]+", "-", name.lower())[:60].strip("-") or "result"
    return f"{safe}-result" if re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", safe) else safe


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file that becomes `path` once it has been written in full."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = _beside(path)
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file)  # or a loss of power could leave an empty file under the old name
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def unused_folder(name: str, parent: Path = Path("reports")) -> Path:
    """The default home of a result: `reports/name`, then `reports/name-2`, and so on."""
    folder = parent / slug(name)
    number = 1
    while folder.exists():
        number += 1
        folder = parent / f"{slug(name)}-{number}"
    return folder


def _visible(folder: Path) -> list[Path]:
    """What a folder holds, apart from unfinished work of simkit's and what a fresh file system starts with."""
    return [path for path in folder.iterdir() if not path.name.startswith(SCRATCH) and path.name != "lost+found"]


def _written(folder: Path) -> set[Path]:
    """The files in a result that simkit wrote. Without a manifest, its report says which figures those are."""
    if (folder / MANIFEST).is_file():
        names = [MANIFEST, *(folder / MANIFEST).read_text(encoding="utf-8", errors="replace").splitlines()]
    elif (folder / "summary.json").is_file() and (folder / "report.html").is_file():
        page = (folder / "report.html").read_text(encoding="utf-8", errors="replace")
        figures = re.findall(r'<section id="(\w+)">', page)
        names = [*_USUAL, *(f"figures/{name}.{kind}" for name in figures for kind in ("png", "svg"))]
    else:
        return set()
    # A manifest is a file like any other, so it may not reach outside its folder.
    return {folder / name for name in names if re.fullmatch(r"(figures/)?\.?\w[\w.-]*", name)}


def _refuse_clashes(folder: Path, names: Iterable[Path | str]) -> None:
    replaceable = _written(folder)
    for name in names:
        path = folder / name
        if os.path.lexists(path) and (path not in replaceable or path.is_dir()):
            raise InputError(
                f"{path}: simkit did not write it, and would replace it; move it, or choose another {argument('out')}."
            )


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse, before any work is done, a folder that a result may not take."""
    if folder.exists() and (not folder.is_dir() or _visible(folder)):
        if folder.is_dir() and _written(folder):
            if not overwrite:
                raise InputError(
                    f"{folder}: it holds an earlier result; choose another {argument('out')}, or add "
                    f"{argument('overwrite')}."
                )
        elif folder.resolve() == Path.cwd().resolve():  # users keep their scenario and data here
            _refuse_clashes(folder, _USUAL)
        else:
            raise InputError(
                f"{folder}: it exists and is not a result; choose a new or empty folder for {argument('out')}."
            )
    check_writable(folder, argument("out"))


def check_sources(folder: Path, sources: Iterable[object]) -> None:
    """Refuse a folder in which a new result would replace or remove what it is made from."""
    if not folder.is_dir() or not (earlier_files := _written(folder)):
        return
    at_risk = {path.resolve() for path in (folder, *earlier_files)}
    for source in sources:
        if isinstance(source, str | os.PathLike) and Path(source).resolve() in at_risk:
            raise InputError(
                f"{source}: it is this command's input, and the result would replace it; choose another "
                f"{argument('out')}."
            )


def write_json(content: object, path: Path) -> None:
    path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def write_csv(table: "pd.DataFrame", path: Path) -> None:
    table = table.rename(columns=inert)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(inert)
    table.to_csv(path, index=False, encoding="utf-8")


def check_writable(folder: Path, option: str) -> None:
    """Refuse a folder that can be neither written to nor made."""
    nearest = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError:
        raise InputError(
            f"{folder}: {nearest} is not a folder that you can write to; choose another {option}."
        ) from None


@contextmanager
def publishing(folder: Path, overwrite: bool) -> Iterator[Path]:
    """A temporary folder whose files become those of `folder` once they are all written.

    A folder that exists stays where it is, since it may be a mount point or someone's working directory.
    """
    check_destination(folder, overwrite)
    folder = folder.resolve()
    inside = folder.exists()
    temporary = folder / f"{SCRATCH}{uuid.uuid4().hex[:8]}" if inside else _beside(folder)
    temporary.mkdir(parents=True)
    try:
        yield temporary
        names = sorted(path.relative_to(temporary) for path in temporary.rglob("*") if path.is_file())
        (temporary / MANIFEST).write_text("".join(f"{name.as_posix()}\n" for name in names), encoding="utf-8")
        check_destination(folder, overwrite)
        if folder.exists():
            _exchange(folder, temporary, [Path(MANIFEST), *sorted(names, key=lambda name: name.name == "summary.json")])
        else:
            temporary.rename(folder)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _exchange(folder: Path, new: Path, names: list[Path]) -> None:
    """Move simkit's earlier files aside and the new ones in, the summary last. A failure puts all back."""
    _refuse_clashes(folder, names)
    if (folder / "figures").is_symlink():
        raise InputError(f"{folder / 'figures'}: it is a link that leads out of the result; remove it.")
    earlier = sorted(
        (path for path in _written(folder) if path.is_file()), key=lambda path: path.name != "summary.json"
    )
    moves = [(path, new / f"{SCRATCH}{i}") for i, path in enumerate(earlier)]
    moves += [(new / name, folder / name) for name in names]
    try:
        for done, (source, target) in enumerate(moves):  # noqa: B007 - the handler reads it
            target.parent.mkdir(exist_ok=True)
            source.rename(target)
    except BaseException:
        for source, target in reversed(moves[: done + 1]):
            if not source.exists():
                target.rename(source)
        raise
