"""The life of a running FMU, in the order that the standard lays down. FMPy makes these calls."""

import ctypes
import functools
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from simkit.compiling.fields import Floats, Ints, counter
from simkit.environments.fmu.archive import Archive
from simkit.environments.fmu.unit import DISCARD, ERROR, FATAL, Transfer, Unit, new_transfer
from simkit.environments.fmu.variables import Signal, Variable
from simkit.interfaces.environment import PlantFailure
from simkit.interfaces.model import Model
from simkit.interfaces.ports import Places

if TYPE_CHECKING:
    from fmpy.fmi2 import FMU2Slave, fmi2CallbackFunctions
    from fmpy.fmi3 import FMU3Slave


class Experiment(NamedTuple):
    """The span of a run on the FMU's own clock."""

    start_time: float
    dt: float
    ticks: int

    @property
    def stop_time(self) -> float:
        """Rounding must not carry the last step past it."""
        last_step = self.start_time + (self.ticks - 1) * self.dt
        return max(last_step + self.dt, self.start_time + self.ticks * self.dt)


@contextmanager
def _silenced() -> Iterator[None]:
    """Some units print as they start and end, and standard output is for results."""
    sys.stdout.flush()
    kept = os.dup(1)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)


class _Log:
    """The last message from any FMU. FMPy passes all FMI 2 messages through one pointer, so instances share this."""

    message = ""

    @classmethod
    def note(cls, *arguments: Any) -> None:
        cls.message = (arguments[-1] or b"").decode(errors="replace").strip()[:200]


@functools.cache
def _fmi2_logger() -> object:
    """It is never freed, since FMPy's pointer to it outlives the instance that it was made for."""
    from fmpy.fmi2 import fmi2CallbackLoggerTYPE

    return fmi2CallbackLoggerTYPE(_Log.note)


def _fmi2_callbacks() -> "fmi2CallbackFunctions":
    from fmpy import fmi2

    callbacks = fmi2.fmi2CallbackFunctions(
        logger=_fmi2_logger(),
        allocateMemory=fmi2.defaultCallbacks.allocateMemory,
        freeMemory=fmi2.defaultCallbacks.freeMemory,
    )
    with suppress(OSError):  # FMPy has this library for x86 only
        from fmpy.logging import addLoggerProxy

        addLoggerProxy(ctypes.byref(callbacks))  # it fills in printf arguments, which ctypes cannot receive
    return callbacks


@dataclass
class _Resources:
    """What must be given back when an instance goes."""

    folder: str
    slave: "FMU2Slave | FMU3Slave | None" = None
    status: Ints = field(default_factory=counter)  # the kernels write it

    def release(self) -> None:
        """After an error, FMI allows no call to terminate. After a fatal one, it allows no call at all."""
        from fmpy.fmi1 import FMICallException

        if self.slave and self.status[0] != FATAL:
            with _silenced():
                if self.status[0] <= DISCARD:
                    with suppress(FMICallException):  # the run's results are complete by now
                        self.slave.terminate()
                self.slave.freeInstance()
        shutil.rmtree(self.folder, ignore_errors=True)


def _address(pointer: Any) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0


class Instance:
    """An initialised FMU. It has a folder and a copy of the library to itself, which go when it does.

    Parameters
    ----------
    archive
        The FMU's file.
    starts
        The values of parameters, inputs and states at the start.
    experiment
        The span of the run.
    """

    def __init__(self, archive: Archive, starts: Mapping[Signal, float], experiment: Experiment) -> None:
        self.archive = archive
        self.experiment = experiment
        self._resources = _Resources(tempfile.mkdtemp(prefix="simkit-fmu-"))
        self.close = weakref.finalize(self, self._resources.release)
        _Log.message = ""
        try:
            with _silenced():
                self._load()
                self._initialise(starts)
        except Exception as error:  # FMPy raises plain exceptions
            self._resources.status[0] = max(getattr(error, "status", ERROR), ERROR)
            self.close()
            raise PlantFailure(f"the FMU could not start: {error} {self.message}".strip().rstrip(".")) from None

    @property
    def message(self) -> str:
        """The last that the FMU logged."""
        return _Log.message

    def _load(self) -> None:
        import fmpy
        from fmpy.fmi2 import FMU2Slave
        from fmpy.fmi3 import FMU3Slave

        folder = self._resources.folder
        fmpy.extract(self.archive.path, folder)
        slave_class = FMU2Slave if self.archive.version == 2 else FMU3Slave
        with chdir(folder):  # FMPy changes the working folder, and does not change back if the library fails to load
            self._slave = slave_class(
                guid=self.archive.description.guid,
                modelIdentifier=self.archive.description.coSimulation.modelIdentifier,
                unzipDirectory=folder,
                libraryPath=str(Path(folder, self.archive.library)),
            )
        if self.archive.version == 2:
            self._slave.instantiate(callbacks=_fmi2_callbacks())
        else:
            self._slave.instantiate(logMessage=_Log.note)
        self._resources.slave = self._slave

    def _initialise(self, starts: Mapping[Signal, float]) -> None:
        """Structural parameters are set in configuration mode, and inputs in initialisation mode."""
        structural: dict[Signal, float] = {}
        parameters: dict[Signal, float] = {}
        inputs: dict[Signal, float] = {}
        for signal, value in starts.items():
            group = {"structuralParameter": structural, "input": inputs}.get(signal.variable.causality, parameters)
            group[signal] = value
        experiment = {
            "tolerance": self.archive.tolerance,
            "startTime": self.experiment.start_time,
            "stopTime": self.experiment.stop_time,
        }
        if structural:
            self._slave.enterConfigurationMode()
            self._set(structural)
            self._slave.exitConfigurationMode()
        self._set(parameters)
        if self.archive.version == 2:
            self._slave.setupExperiment(**experiment)
            self._slave.enterInitializationMode()
        else:
            self._slave.enterInitializationMode(**experiment)
        self._set(inputs)
        self._slave.exitInitializationMode()

    def _read_array(self, variable: Variable) -> list[float]:
        return list(getattr(self._slave, f"get{variable.type}")([variable.reference], variable.size))

    def _set(self, values: Mapping[Signal, float]) -> None:
        """An array is set whole, and the elements that are not given keep their values."""
        by_variable: dict[Variable, dict[int, float]] = {}
        for signal, value in values.items():
            by_variable.setdefault(signal.variable, {})[signal.element] = value
        for variable, elements in by_variable.items():
            if len(elements) < variable.size:
                elements = dict(enumerate(self._read_array(variable))) | elements
            whole = [elements[element] for element in range(variable.size)]
            if not variable.is_real:
                whole = [round(value) for value in np.clip(whole, *variable.bounds).tolist()]
            getattr(self._slave, f"set{variable.type}")([variable.reference], whole)

    def _function(self, name: str) -> int:
        return _address(getattr(self._slave.dll, f"fmi{self.archive.version}{name}"))

    def _transfer(self, signals: Sequence[Signal], verb: str) -> Transfer:
        return new_transfer(signals, lambda type_name: self._function(verb + type_name), self._read_array)

    def model(
        self,
        inputs: Sequence[Signal],
        tunables: Mapping[Signal, float],
        outputs: Sequence[Signal],
        deviations: Floats,
    ) -> Model:
        """Return the block that steps this instance. `tunables` has the values that they were started with."""
        unit = Unit(
            component=_address(self._slave.component),
            do_step=self._function("DoStep"),
            start_time=float(self.experiment.start_time),
            dt=float(self.experiment.dt),
            ticks=self.experiment.ticks,
            inputs=self._transfer(inputs, "Set"),
            tunables=self._transfer(list(tunables), "Set"),
            outputs=self._transfer(outputs, "Get"),
            tuned=np.array(list(tunables.values()), float),
            deviations=deviations,
            asks_to_end=counter(),
            unread=counter(),
            tick=counter(),
            status=counter(),
        )
        count = len(outputs)
        places = Places.of(len(inputs), outputs=count, noises=count)
        model = Model(unit, places, np.empty(0), unit.tuned)
        self._resources.status = model.state.status  # a block has its own copy of each array
        return model
