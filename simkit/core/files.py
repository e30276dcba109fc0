"""Writing that cannot harm a user's files: all or nothing, and never over earlier work unasked."""

import functools
import os
import platform
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from simkit.core.errors import InputError

FORMAT = 1  # of scenarios, results and saved agents


def check_format(found: Any, path: object) -> None:
    if found != FORMAT:
        cure = "upgrade simkit to open it" if isinstance(found, int) and found > FORMAT else "the file is damaged"
        raise InputError(f"{path}: it has format {found!r}, and this simkit reads format {FORMAT}; {cure}.")


@functools.cache
def versions() -> dict[str, str]:
    """Of what a result's numbers depend on."""
    from importlib.metadata import version

    packages = {"simkit": "simkit-adaptive", "numpy": "numpy", "scipy": "scipy", "numba": "numba", "simpy": "simpy"}
    return {"python": platform.python_version(), **{name: version(package) for name, package in packages.items()}}


def inert(cell: Any) -> Any:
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
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def unused_folder(name: str, parent: Path = Path("reports")) -> Path:
    """The default home of a result: `reports/name`, then `reports/name-2`, and so on."""
    folder, number = parent / slug(name), 1
    while folder.exists():
        number += 1
        folder = parent / f"{slug(name)}-{number}"
    return folder


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse, before any work is done, a folder that a result may not take."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        if not (folder / "summary.json").is_file() or not (folder / "report.html").is_file():
            raise InputError(f"{folder}: it exists and is not a result; choose a new or empty folder for --out.")
        if not overwrite:
            raise InputError(f"{folder}: it holds an earlier result; choose another --out, or add --overwrite.")
    parent = next(path for path in folder.resolve().parents if path.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{folder}: {parent} is not a folder that you can write to; choose another --out.")


@contextmanager
def publishing(folder: Path, overwrite: bool) -> Iterator[Path]:
    """A temporary folder that becomes `folder` once it is complete. Other files in an overwritten result stay."""
    check_destination(folder, overwrite)
    folder = folder.resolve()
    temporary, earlier = _beside(folder), _beside(folder)
    temporary.mkdir(parents=True)
    try:
        yield temporary
        check_destination(folder, overwrite)
        if folder.exists() and any(folder.iterdir()):
            _keep_users_files(folder, temporary)
            folder.rename(earlier)
            temporary.rename(folder)
            shutil.rmtree(earlier)
        elif folder.exists():  # it may be someone's working directory, so it stays, and the summary comes last
            for path in sorted(temporary.iterdir(), key=lambda path: path.name == "summary.json"):
                path.rename(folder / path.name)
        else:
            temporary.rename(folder)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def _keep_users_files(old: Path, new: Path) -> None:
    """simkit's own figures come in pairs, as PNG and SVG."""
    ours = {old / name for name in ("winner.simkit", "forecasts.parquet", "series.parquet", "runs.parquet")}
    for svg in old.glob("figures/*.svg"):
        ours |= {svg, svg.with_suffix(".png")} if svg.with_suffix(".png").exists() else set()

    def replaced(folder: str, names: list[str]) -> list[str]:
        files = (path for path in map(Path(folder).joinpath, names) if path.is_symlink() or not path.is_dir())
        return [path.name for path in files if path in ours or (new / path.relative_to(old)).exists()]

    shutil.copytree(old, new, symlinks=True, ignore=replaced, dirs_exist_ok=True)
