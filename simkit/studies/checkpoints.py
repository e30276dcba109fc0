"""Finished replications on disk, so that a broken run can be resumed."""

import glob
import json
import shutil
import time
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from simkit.core.config.errors import InputError, argument
from simkit.core.files import SCRATCH, replacing
from simkit.studies.records import Outcome

QUIET = 1.0  # seconds; a run shorter than this is not worth saving


class Checkpoints:
    """A hidden folder beside the result, or in it if that exists, named by a digest of the scenario and its data."""

    def __init__(self, out: Path, digest: str, resume: bool) -> None:
        out = out.resolve()
        if out.is_dir():
            home = out
            prefix = SCRATCH
        else:
            home = out.parent
            prefix = f".{out.name}."
        self.folder = home / f"{prefix}{digest[:16]}.resume"
        self.resume = resume
        self.waiting: dict[int, Outcome] = {}
        unfinished = list(home.glob(f"{glob.escape(prefix)}{'?' * 16}.resume"))
        if resume and unfinished and self.folder not in unfinished:
            raise InputError(
                f"{out}: the scenario, its data or simkit has changed since the unfinished run; undo the change, or "
                f"start again without {argument('resume')}."
            )

    def start(self, firsts: Iterable[int]) -> dict[int, Outcome]:
        """Start the clock, and return what was saved of the chunks that begin at these replications."""
        self.began = time.monotonic()
        return {first: saved for first in firsts if (saved := self._load(first))}

    def _load(self, first: int) -> Outcome | None:
        path = self.folder / f"{first}.npz"
        if not self.resume or not path.exists():
            return None
        try:
            with np.load(path, allow_pickle=False) as saved:
                curves = {name.removeprefix("curve "): saved[name] for name in saved if name.startswith("curve ")}
                return Outcome(saved["scores"], saved["failed"], json.loads(str(saved["errors"])), curves)
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError):
            return None

    def add(self, first: int, outcome: Outcome) -> None:
        self.waiting[first] = outcome
        if time.monotonic() - self.began > QUIET:
            self.flush()

    def flush(self) -> None:
        while self.waiting:
            first, outcome = self.waiting.popitem()
            curves: dict[str, Any] = {f"curve {name}": curve for name, curve in outcome.curves.items()}
            with replacing(self.folder / f"{first}.npz") as temporary, temporary.open("wb") as file:
                np.savez(
                    file, scores=outcome.scores, failed=outcome.failed, errors=json.dumps(outcome.errors), **curves
                )

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
