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

from simkit.compiling.blocks import Parts, parts_of
from simkit.compiling.cache import KernelCache
from simkit.compiling.structs import Indirect

POLL = 0.05  # seconds
IDLE = "-"  # in the log, after the kernels that are done


class _Helper:
    """The second process, as the first sees it.

    It starts at the first kernel that is not in the cache, and names each that it takes up on a line of `log`.
    """

    def __init__(self, parts: Sequence[Parts], log: Path, modules: Sequence[str]) -> None:
        self.unsent_parts = parts
        self.log = log
        self.modules_to_import = list(modules)
        self.process: subprocess.Popen[bytes] | None = None

    def __call__(self, kernel: str) -> None:
        """Wait, if the helper is at work on this very kernel."""
        if self.unsent_parts:
            self._start()
        while self._is_compiling(kernel):
            if self.modules_to_import:
                importlib.import_module(self.modules_to_import.pop(0))
            else:
                time.sleep(POLL)

    def _is_compiling(self, kernel: str) -> bool:
        if self.process is None or self.process.poll() is not None:
            return False
        return self.log.read_text().split()[-1:] == [kernel]

    def _start(self) -> None:
        parts = self.unsent_parts
        self.unsent_parts = ()
        command = [sys.executable, "-P", "-u", "-m", __name__]
        # The helper only saves time, so the run goes on without it if the parts cannot be sent.
        with suppress(Exception), tempfile.TemporaryFile() as pickled, self.log.open("w") as log:
            pickle.dump(parts, pickled)
            pickled.seek(0)
            self.process = subprocess.Popen(command, stdin=pickled, stdout=log, stderr=subprocess.DEVNULL)

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()


@contextmanager
def compiling_ahead(parts: Sequence[Parts], modules: Sequence[str] = ()) -> Iterator[None]:
    """Within this context, a kernel that is not in the cache starts the helper.

    Parameters
    ----------
    parts
        The blocks that will be needed, in the order of their use. The helper begins with the last.
    modules
        Modules that will be needed later. They are imported in any time that would go on waiting for the helper.
    """
    has_second_core = (os.cpu_count() or 1) > 1
    if KernelCache.on_miss or not parts or not has_second_core:
        yield
        return
    with tempfile.TemporaryDirectory() as folder:
        helper = _Helper(parts, Path(folder) / "log", modules)
        KernelCache.on_miss = helper
        try:
            yield
        finally:
            KernelCache.on_miss = None
            helper.stop()


def _compile_backwards(fields: Iterable[Indirect]) -> None:
    """A block comes before those within it, since the run itself compiles it after them."""
    all_parts = [field for field in fields if isinstance(field, Parts)]
    for parts in reversed(all_parts):
        for block in reversed(parts):
            parts.addresses(block.struct_type())
            print(IDLE)
            _compile_backwards(parts_of(block.state))


if __name__ == "__main__":
    gc.disable()  # it lives only as long as the first run
    KernelCache.on_miss = print
    _compile_backwards(pickle.load(sys.stdin.buffer))  # from the parent process, never from a user's file
