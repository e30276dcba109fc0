"""A second process that fills the cache from the other end of the work, while the first compiles from the start."""

import gc
import importlib
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from simkit.compiling.blocks import Parts, parts_of
from simkit.compiling.cache import KernelCache

POLL = 0.05  # seconds
IDLE = "-"  # in the log, after the kernels that are done


class _Helper:
    """It starts at the first kernel that is not in the cache, and names each that it takes up on a line of `log`."""

    def __init__(self, parts: Sequence[Parts], log: Path, modules: Sequence[str]) -> None:
        self.parts, self.log, self.modules = parts, log, list(modules)
        self.process: subprocess.Popen[bytes] | None = None

    def __call__(self, kernel: str) -> None:
        """Wait, if the helper is at work on this very kernel."""
        if self.parts:
            self._start()
        while self.process and self.process.poll() is None and self.log.read_text().split()[-1:] == [kernel]:
            if self.modules:
                importlib.import_module(self.modules.pop(0))
            else:
                time.sleep(POLL)

    def _start(self) -> None:
        parts, self.parts = self.parts, ()
        with suppress(Exception), tempfile.TemporaryFile() as file, self.log.open("w") as log:  # it only saves time
            pickle.dump(parts, file)
            file.seek(0)
            line = [sys.executable, "-P", "-u", "-m", __name__]
            self.process = subprocess.Popen(line, stdin=file, stdout=log, stderr=subprocess.DEVNULL)


@contextmanager
def compiling_ahead(parts: Sequence[Parts], modules: Sequence[str] = ()) -> Iterator[None]:
    """Within this, a kernel that is not in the cache starts the helper on these blocks, the last first.

    `modules` will be needed later, and are imported in any time that would go on waiting for the helper.
    """
    if KernelCache.on_miss or not parts or (os.cpu_count() or 1) < 2:
        yield
        return
    with tempfile.TemporaryDirectory() as folder:
        KernelCache.on_miss = helper = _Helper(parts, Path(folder) / "log", modules)
        try:
            yield
        finally:
            KernelCache.on_miss = None
            if helper.process:
                helper.process.kill()
                helper.process.wait()


def _compile_backwards(parts: Iterable[Any]) -> None:
    """A block comes before those within it, since the run itself compiles it after them."""
    for own in reversed([own for own in parts if isinstance(own, Parts)]):
        for block in reversed(own):
            own.addresses(block.struct_type())
            print(IDLE)
            _compile_backwards(parts_of(block.state))


if __name__ == "__main__":
    gc.disable()  # it lives only as long as the first run
    KernelCache.on_miss = print
    _compile_backwards(pickle.load(sys.stdin.buffer))  # from the parent process, never from a user's file
