"""Trying an export with the compilers that are at hand."""

import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

_ARM = ("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16")
_OPTIONS = ("-std=c99", "-Os", "-ffp-contract=off")


class SelfTestFailure(RuntimeError):
    """The C does not build, or does not give what the Python agent gives."""


def host_compiler() -> str | None:
    return next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)


def _run(command: list[str | Path], folder: Path | str) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        said = (done.stdout + done.stderr).strip()[:300] or f"{Path(command[0]).name} ended with {done.returncode}"
        raise SelfTestFailure(f"the C failed its self-test, so nothing was written. {said}")
    return done.stdout


def _code_size(tool: str, scratch: str, target: str) -> str:
    if not (size := shutil.which(tool)):
        return "not measured; build `agent.c` with `-Os -c`, and run `size`"
    return (
        f"{int(_run([size, 'agent.o'], scratch).split()[6]):,} bytes for {target}, with `-Os` and without the "
        "maths library"
    )


def try_out(folder: Path) -> tuple[bool, str]:
    """Run the self-test if there is a compiler. Returns whether there was, and the size of the code in words."""
    source = folder.resolve()
    compiler = host_compiler()
    size = "not measured, since no C compiler was found"
    with tempfile.TemporaryDirectory() as scratch:
        if compiler:
            _run([compiler, *_OPTIONS, "-c", source / "agent.c"], scratch)
            _run([compiler, "-std=c99", "agent.o", source / "selftest.c", "-lm", "-o", "selftest"], scratch)
            _run([Path(scratch) / "selftest"], scratch)
            size = _code_size("size", scratch, "this computer")
        if cross_compiler := shutil.which("arm-none-eabi-gcc"):
            with suppress(SelfTestFailure):  # it may have been installed without its C library
                _run([cross_compiler, *_ARM, *_OPTIONS, "-c", source / "agent.c"], scratch)
                size = _code_size("arm-none-eabi-size", scratch, "a Cortex-M4")
    return bool(compiler), size


def build_library(sources: Path, library: Path) -> None:
    """Build an FMU's shared library, whose functions have their plain FMI names."""
    options = "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-DFMI2_OVERRIDE_FUNCTION_PREFIX"
    _run([str(host_compiler()), *_OPTIONS, *options, *sorted(sources.glob("*.c")), "-lm", "-o", library], sources)
