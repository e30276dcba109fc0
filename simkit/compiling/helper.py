"""A second process that fills the cache from the other end of the work, while the first compiles from the start."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from simkit.compiling.blocks import Parts
from simkit.compiling.cache import KernelCache


@contextmanager
def compiling_ahead(parts: Sequence[Parts]) -> Iterator[None]:
    """Within this, a kernel that is not in the cache starts the helper on these blocks, the last first."""
    started: list[subprocess.Popen[bytes]] = []

    def start() -> None:
        KernelCache.on_miss = None
        with suppress(Exception), tempfile.TemporaryFile() as file:  # it only saves time
            pickle.dump(list(reversed(parts)), file)
            file.seek(0)
            quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            started.append(subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=file, **quiet))

    KernelCache.on_miss = start if parts and (os.cpu_count() or 1) > 1 else None
    try:
        yield
    finally:
        KernelCache.on_miss = None
        for process in started:
            process.kill()
            process.wait()


if __name__ == "__main__":
    for own in pickle.load(sys.stdin.buffer):  # from the parent process, never from a user's file
        own.table  # noqa: B018 - asking for it compiles it
