"""What an FMU's archive says of it. Nothing here loads its code."""

import hashlib
import zipfile
from pathlib import Path
from typing import Any

from simkit.core.config import limits
from simkit.core.config.documents import check_file
from simkit.core.config.errors import FileError, InputError, suggest

REAL = ("Real", "Float64")


class Archive:
    def __init__(self, path: Path) -> None:
        try:
            import fmpy
        except ImportError:
            raise InputError("needs FMPy; install simkit-adaptive with its `fmu` extra.", "type") from None
        check_file(path, limits.FMU_BYTES)
        self.path = path.resolve()
        try:
            with zipfile.ZipFile(path) as archive:
                sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
            if sum(sizes.values()) > limits.FMU_BYTES or sizes["modelDescription.xml"] > limits.FMU_BYTES / 10:
                raise FileError(
                    f"{path}: unpacked, it passes the limit of {limits.FMU_BYTES // 1024**2:,} MB; export a "
                    "smaller one."
                )
            if any(name.startswith("/") or ".." in name.split("/") or set(name) & set(":\\") for name in sizes):
                raise FileError(f"{path}: it holds a file whose path leads out of it; export it again.")
            self.description = described = fmpy.read_model_description(path, validate=False)
        except FileError:
            raise
        except Exception as error:
            raise FileError(f"{path}: it is not an FMU, or is damaged ({error!s:.80}); export it again.") from None
        self.version = int(described.fmiVersion[0])
        if described.coSimulation is None or self.version < 2:
            kind = "for model exchange only" if self.version > 1 else "of FMI 1"
            raise FileError(f"{path}: it is {kind}; export it for co-simulation, in FMI 2 or 3.")
        platform = fmpy.platform if self.version == 2 else fmpy.platform_tuple
        if f"binaries/{platform}/{described.coSimulation.modelIdentifier}{fmpy.sharedLibraryExtension}" not in sizes:
            cure = (
                f"build one with `fmpy compile {path.name}`"
                if any(name.endswith(".c") for name in sizes)
                else "export it for that"
            )
            raise FileError(f"{path}: it has no binary for this platform, {platform}; {cure}.")
        self.variables = {own.name: own for own in described.modelVariables if not own.dimensions}
        with path.open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()

    def reals(self, causality: str) -> list[str]:
        return [name for name, own in self.variables.items() if own.causality == causality and own.type in REAL]

    def chosen(self, names: list[str], among: list[str], key: str, kind: str) -> list[Any]:
        for name in (name for name in names if name not in among):
            raise InputError(f"has {name}, which is not {kind} of {self.path.name}; {suggest(name, among)}", key)
        return [self.variables[name] for name in names]
