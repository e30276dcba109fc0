"""A running FMU. FMPy sets it up, and compiled code then calls its functions directly."""

import ctypes
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from simkit.compiling.fields import Floats, Ints, counter
from simkit.compiling.kernels import implements, inlined
from simkit.compiling.pipeline import define
from simkit.core.simulation.plant import copy_values
from simkit.environments.fmu.archive import REAL, Archive
from simkit.interfaces.environment import PlantFailure
from simkit.interfaces.ports import Point, f, h

WARNING = 1  # the worst status after which a unit goes on


def _call(address: int, *arguments: Any) -> int:
    """A C function that returns a status. An array is passed as a pointer, and a whole number as a word."""
    kinds = [ctypes.c_double if isinstance(own, float) else ctypes.c_void_p for own in arguments]
    words = [
        own.ctypes.data if isinstance(own, np.ndarray) else own if isinstance(own, float) else int(own)
        for own in arguments
    ]
    return int(ctypes.CFUNCTYPE(ctypes.c_int, *kinds)(int(address))(*words))


def _emit_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    words = [
        context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args[1:], values[1:])
    ]
    function = builder.inttoptr(values[0], ir.FunctionType(ir.IntType(32), [own.type for own in words]).as_pointer())
    return builder.sext(builder.call(function, words), ir.IntType(64))


define(_call, lambda arguments: types.int64(*arguments), _emit_call)


class Variables(NamedTuple):
    references: np.ndarray
    values: Floats


class Unit(NamedTuple):
    """A model whose state is the FMU's own, so no filter can call it. A failed call makes its outputs NaN."""

    component: int
    setter: int  # the addresses of three functions
    getter: int
    stepper: int
    dt: float
    inputs: Variables
    tunables: Variables  # as they were last set
    outputs: Variables
    deviations: Floats
    flags: Floats  # (4, 1): room for what an FMI 3 step reports. The second asks to end the run
    tick: Ints
    status: Ints  # the worst so far


@inlined
def _exchange(unit: Unit, function: int, variables: Variables) -> None:
    """FMI 2 does not read the last argument."""
    count = variables.values.size
    if count and unit.status[0] <= WARNING:
        unit.status[0] = _call(function, unit.component, variables.references, count, variables.values, count)


@implements(h, Unit)
def _sample(unit: Unit, point: Point) -> None:
    changed, at = False, point.at
    for k in range(point.parameters.size):
        changed |= unit.tunables.values[k] != point.parameters[k]
        unit.tunables.values[k] = point.parameters[k]
    if changed:
        _exchange(unit, unit.setter, unit.tunables)
    _exchange(unit, unit.getter, unit.outputs)
    for k in range(unit.deviations.size):
        true = unit.outputs.values[k] if unit.status[0] <= WARNING else np.nan
        point.values[at.true + k], point.values[at.measured + k] = (
            true,
            true + unit.deviations[k] * point.values[at.noise + k],
        )


@implements(f, Unit)
def _drive(unit: Unit, point: Point) -> None:
    copy_values(point.values, point.at.inputs, unit.inputs.values, 0, unit.inputs.values.size)
    _exchange(unit, unit.setter, unit.inputs)
    if unit.status[0] <= WARNING:
        flags, time = unit.flags, unit.tick[0] * unit.dt
        status = _call(unit.stepper, unit.component, time, unit.dt, 1, flags[0], flags[1], flags[2], flags[3])
        unit.status[0], unit.tick[0] = status if flags[1, 0] == 0.0 else WARNING + 1, unit.tick[0] + 1


def _release(opened: list[Any], folder: str) -> None:
    for slave in opened:
        slave.freeInstance()
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _silenced() -> Iterator[None]:
    """Some units print as they start, and standard output is for results."""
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


class Instance:
    """It has a folder and a copy of the library to itself, which go when it does."""

    @_silenced()
    def __init__(self, archive: Archive, starts: Mapping[str, Any]) -> None:
        import fmpy
        from fmpy.simulation import instantiate_fmu

        folder, opened, self.archive = tempfile.mkdtemp(prefix="simkit-fmu-"), list[Any](), archive
        self.close, self.said = weakref.finalize(self, _release, opened, folder), (said := [""])

        def note(*arguments: Any) -> None:
            said[0] = (arguments[-1] or b"").decode(errors="replace").strip()[:200]

        try:
            self.slave = slave = instantiate_fmu(
                str(fmpy.extract(archive.path, folder)), archive.description, "CoSimulation", logger=note
            )
            opened.append(slave)
            for name, value in starts.items():
                own = archive.variables[name]
                kind = {"Enumeration": "Integer" if archive.version == 2 else "Int64"}.get(own.type, own.type)
                getattr(slave, f"set{kind}")(
                    [own.valueReference], [value if kind in (*REAL, "Float32") else int(value)]
                )
            if archive.version == 2:
                slave.setupExperiment(startTime=0.0)
            slave.enterInitializationMode()
            slave.exitInitializationMode()
        except Exception as error:
            self.close()
            raise PlantFailure(f"the FMU could not start: {error} {said[0]}".strip().rstrip(".")) from None

    def unit(
        self,
        dt: float,
        inputs: Sequence[str],
        tunables: Mapping[str, float],
        outputs: Sequence[str],
        deviations: Floats,
    ) -> Unit:
        def variables(names: Any, values: Any) -> Variables:
            references = np.array([self.archive.variables[name].valueReference for name in names], np.uint32)
            return Variables(references, np.zeros(references.size) + values)

        version, real = self.archive.version, REAL[self.archive.version - 2]
        functions = (getattr(self.slave.dll, f"fmi{version}{name}") for name in (f"Set{real}", f"Get{real}", "DoStep"))
        component, setter, getter, stepper = (
            int(ctypes.cast(own, ctypes.c_void_p).value or 0) for own in (self.slave.component, *functions)
        )
        signals = variables(inputs, 0.0), variables(tunables, [*tunables.values()]), variables(outputs, 0.0)
        return Unit(
            component, setter, getter, stepper, float(dt), *signals, deviations, np.zeros((4, 1)), counter(), counter()
        )
