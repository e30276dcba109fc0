"""What an FMU's archive says of it. Nothing here loads its code."""

import hashlib
import math
import zipfile
from collections.abc import Collection
from pathlib import Path

from simkit.core.config import limits
from simkit.core.config.documents import check_file
from simkit.core.config.errors import FileError, InputError


def _checked_names(path: Path) -> Collection[str]:
    """Return the names of the files in the archive, once it is known to be safe to unpack."""
    with zipfile.ZipFile(path) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
    if sum(sizes.values()) > limits.FMU_BYTES or sizes["modelDescription.xml"] > limits.FMU_BYTES / 10:
        megabytes = limits.FMU_BYTES // 1024**2
        raise FileError(f"{path}: unpacked, it passes the limit of {megabytes:,} MB; export a smaller one.")
    if any(name.startswith("/") or ".." in name.split("/") or set(name) & set(":\\") for name in sizes):
        raise FileError(f"{path}: it holds a file whose path leads out of it; export it again.")
    return sizes.keys()


class Archive:
    """A co-simulation FMU of FMI 2 or 3 that has a library for this platform."""

    def __init__(self, path: Path) -> None:
        try:
            import fmpy
        except ImportError:
            raise InputError("needs FMPy; install simkit-adaptive with its `fmu` extra.", "type") from None
        check_file(path, limits.FMU_BYTES)
        self.path = path.resolve()
        try:
            names = _checked_names(path)
            self.description = fmpy.read_model_description(path, validate=False)
            experiment = self.description.defaultExperiment
            self.start_time = float(experiment.startTime or 0) if experiment else 0.0
            self.tolerance = float(experiment.tolerance) if experiment and experiment.tolerance else None
        except FileError:
            raise
        except Exception as error:
            raise FileError(f"{path}: it is not an FMU, or is damaged ({error!s:.80}); export it again.") from None
        self.version = int(self.description.fmiVersion[0])
        if self.description.coSimulation is None or self.version < 2:
            kind = "for model exchange only" if self.version > 1 else "of FMI 1"
            raise FileError(f"{path}: it is {kind}; export it for co-simulation, in FMI 2 or 3.")
        self.library = self._find_library(path, names)
        with path.open("rb") as file:
            self.digest = hashlib.file_digest(file, "sha256").hexdigest()

    def _find_library(self, path: Path, names: Collection[str]) -> str:
        """FMI 2 has names such as `linux64` for x86, and takes FMI 3's platform tuples for other processors."""
        import fmpy

        platforms = [fmpy.platform_tuple, fmpy.platform] if self.version == 2 else [fmpy.platform_tuple]
        file_name = self.description.coSimulation.modelIdentifier + fmpy.sharedLibraryExtension
        for platform in platforms:
            if (library := f"binaries/{platform}/{file_name}") in names:
                return library
        has_sources = any(name.endswith(".c") for name in names)
        cure = f"build one with `fmpy compile {path.name}`" if has_sources else "export it for that"
        raise FileError(f"{path}: it has no binary for this platform, {platforms[-1]}; {cure}.")

    def check_period(self, dt: float) -> None:
        """Refuse a tick that is not a whole number of the FMU's fixed steps: its outputs would be a staircase."""
        step = float(self.description.coSimulation.fixedInternalStepSize or 0)
        if step > 0 and not math.isclose(dt / step, max(round(dt / step), 1), rel_tol=1e-6):
            nearest = max(round(dt / step), 1) * step
            raise InputError(
                f"is {self.path.name}, whose fixedInternalStepSize is {step:g} s, and `dt` is {dt:g} s; "
                f"make `dt` a multiple of that step, such as {nearest:.10g}, or export the FMU with a shorter one.",
                "file",
            )
