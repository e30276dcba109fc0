"""The compiled side of a running FMU: kernels that call its C functions directly."""

import ctypes
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import implements, inlined
from simkit.compiling.pipeline import define
from simkit.environments.fmu.variables import Signal, Variable
from simkit.interfaces.ports import Point, f, h

OK, WARNING, DISCARD, ERROR, FATAL = range(5)  # FMI's statuses. A run goes on only after the first two
DOUBLES, SINGLES, INTEGERS = range(3)  # the buffers of a transfer
ALIGNMENT = 8  # bytes, which suits every integer type


def _call(address: int, *arguments: float | np.ndarray) -> int:
    """Call a C function that returns a status. An array is passed as a pointer, and a whole number as a word."""
    kinds = [ctypes.c_double if isinstance(argument, float) else ctypes.c_void_p for argument in arguments]
    function = ctypes.CFUNCTYPE(ctypes.c_int, *kinds)(int(address))
    return int(function(*map(_as_word, arguments)))


def _as_word(argument: float | np.ndarray) -> float | int:
    if isinstance(argument, np.ndarray):
        return argument.ctypes.data
    return argument if isinstance(argument, float) else int(argument)


def _emit_call(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    words = [
        context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args[1:], values[1:])
    ]
    function_type = ir.FunctionType(ir.IntType(32), [word.type for word in words])
    function = builder.inttoptr(values[0], function_type.as_pointer())
    return builder.sext(builder.call(function, words), ir.IntType(64))


define(_call, lambda arguments: types.int64(*arguments), _emit_call)


class Calls(NamedTuple):
    """One getter or setter for each type of variable, with the places of its arguments."""

    functions: Ints  # their addresses
    first_references: Ints
    reference_counts: Ints
    buffers: Ints
    first_values: Ints
    value_counts: Ints


class Transfer(NamedTuple):
    """Some signals on their way to or from an FMU. Each stands in one of three buffers, in its C type."""

    calls: Calls
    references: np.ndarray
    doubles: Floats
    singles: Floats
    integers: np.ndarray  # bytes
    buffers: Ints  # this and the rest have an entry for each signal
    places: Ints
    widths: Ints  # in its buffer's elements
    lowest: Floats
    highest: Floats


def _buffer_of(variable: Variable) -> int:
    return {"float64": DOUBLES, "float32": SINGLES}.get(variable.dtype.name, INTEGERS)


def _width_of(variable: Variable) -> int:
    return 1 if variable.is_real else variable.dtype.itemsize


def new_transfer(
    signals: Sequence[Signal],
    function_of: Callable[[str], int],
    read_array: Callable[[Variable], list[float]],
) -> Transfer:
    """Lay out the buffers for some signals.

    Parameters
    ----------
    signals
        In the order in which the kernels number them.
    function_of
        Gives the address of the getter or the setter for a type.
    read_array
        Gives an array's present values. FMI passes an array whole, so its other elements must keep them.
    """
    variables = {signal.variable.address: signal.variable for signal in signals}
    by_type: dict[str, list[Variable]] = {}
    for variable in variables.values():
        by_type.setdefault(variable.type, []).append(variable)

    buffers: list[np.ndarray] = [np.zeros(0, np.float64), np.zeros(0, np.float32), np.zeros(0, np.uint8)]
    references: list[int] = []
    calls = Calls(*np.zeros((len(Calls._fields), len(by_type)), np.int64))
    first_places = {}
    for call, (type_name, group) in enumerate(by_type.items()):
        buffer = _buffer_of(group[0])
        values = np.pad(buffers[buffer], (0, -buffers[buffer].size % ALIGNMENT))
        calls.functions[call] = function_of(type_name)
        calls.first_references[call] = len(references)
        calls.reference_counts[call] = len(group)
        calls.buffers[call] = buffer
        calls.first_values[call] = values.size
        calls.value_counts[call] = sum(variable.size for variable in group)
        for variable in group:
            references.append(variable.reference)
            first_places[variable.address] = values.size
            present = np.array(read_array(variable) if variable.shape else [0], variable.dtype)
            values = np.append(values, present.view(values.dtype))
        buffers[buffer] = values

    widths = np.array([_width_of(signal.variable) for signal in signals], np.int64)
    elements = np.array([signal.element for signal in signals], np.int64)
    starts = np.array([first_places[signal.variable.address] for signal in signals], np.int64)
    return Transfer(
        calls=calls,
        references=np.array(references, np.uint32),
        doubles=buffers[DOUBLES],
        singles=buffers[SINGLES],
        integers=buffers[INTEGERS],
        buffers=np.array([_buffer_of(signal.variable) for signal in signals], np.int64),
        places=starts + elements * widths,
        widths=widths,
        lowest=np.array([signal.variable.bounds[0] for signal in signals], float),
        highest=np.array([signal.variable.bounds[1] for signal in signals], float),
    )


@inlined
def store(transfer: Transfer, signal: int, value: float) -> None:
    """Write a signal in its C type. An integer is rounded and kept within its type, and is little-endian."""
    place = transfer.places[signal]
    if transfer.buffers[signal] == DOUBLES:
        transfer.doubles[place] = value
    elif transfer.buffers[signal] == SINGLES:
        transfer.singles[place] = value
    else:
        whole = np.int64(np.rint(min(max(value, transfer.lowest[signal]), transfer.highest[signal])))
        for byte in range(transfer.widths[signal]):
            transfer.integers[place + byte] = (whole >> (8 * byte)) & 255


@inlined
def load(transfer: Transfer, signal: int) -> float:
    """Read a signal from its C type."""
    place = transfer.places[signal]
    if transfer.buffers[signal] == DOUBLES:
        return float(transfer.doubles[place])
    if transfer.buffers[signal] == SINGLES:
        return np.float64(transfer.singles[place])
    last_byte = transfer.widths[signal] - 1
    value = np.float64(transfer.integers[place + last_byte])
    if value >= 128.0 and transfer.lowest[signal] < 0.0:  # two's complement
        value -= 256.0
    for byte in range(last_byte - 1, -1, -1):
        value = 256.0 * value + transfer.integers[place + byte]
    return value


class Unit(NamedTuple):
    """A model whose state is the FMU's own, so no filter can call it. A failed call makes its outputs NaN."""

    component: int
    do_step: int  # the function's address
    start_time: float
    dt: float
    ticks: int  # until the experiment's stop time
    inputs: Transfer
    tunables: Transfer
    outputs: Transfer
    tuned: Floats  # the tunables, as they were last set
    deviations: Floats
    asks_to_end: Ints  # FMI 3's terminateSimulation
    unread: Ints  # room for the other results of an FMI 3 step
    tick: Ints
    status: Ints  # of the last call


@inlined
def _exchange(unit: Unit, transfer: Transfer) -> None:
    """Call each getter or setter. FMI 2 does not read the last argument."""
    calls = transfer.calls
    for k in range(calls.functions.size):
        if unit.status[0] > WARNING:
            return
        function = calls.functions[k]
        references = transfer.references[calls.first_references[k] :]
        count = calls.reference_counts[k]
        first = calls.first_values[k]
        total = calls.value_counts[k]
        if calls.buffers[k] == DOUBLES:
            unit.status[0] = _call(function, unit.component, references, count, transfer.doubles[first:], total)
        elif calls.buffers[k] == SINGLES:
            unit.status[0] = _call(function, unit.component, references, count, transfer.singles[first:], total)
        else:
            unit.status[0] = _call(function, unit.component, references, count, transfer.integers[first:], total)


@implements(h, Unit)
def _sample(unit: Unit, point: Point) -> None:
    """It sets nothing, since FMI allows no getter after a setter until a step has been done."""
    _exchange(unit, unit.outputs)
    at = point.at
    for k in range(unit.deviations.size):
        true = load(unit.outputs, k) if unit.status[0] <= WARNING else np.nan
        point.values[at.true + k] = true
        point.values[at.measured + k] = true + unit.deviations[k] * point.values[at.noise + k]


@inlined
def _retune(unit: Unit, parameters: Floats) -> None:
    """Setting a parameter may restart the FMU's solver, so that is done only when one changes."""
    changed = False
    for k in range(parameters.size):
        if unit.tuned[k] != parameters[k]:
            changed = True
        unit.tuned[k] = parameters[k]
        store(unit.tunables, k, parameters[k])
    if changed:
        _exchange(unit, unit.tunables)


@implements(f, Unit)
def _drive(unit: Unit, point: Point) -> None:
    if unit.tick[0] >= unit.ticks:  # an open-loop run draws its inputs some ticks further, and scores none of those
        return
    _retune(unit, point.parameters)
    for k in range(unit.inputs.places.size):
        store(unit.inputs, k, point.values[point.at.inputs + k])
    _exchange(unit, unit.inputs)
    if unit.status[0] > WARNING:
        return
    time = unit.start_time + unit.tick[0] * unit.dt
    never_rolled_back = 1
    unit.status[0] = _call(
        unit.do_step,
        unit.component,
        time,
        unit.dt,
        never_rolled_back,
        unit.unread,
        unit.asks_to_end,
        unit.unread,
        unit.unread,
    )
    if unit.asks_to_end[0]:
        unit.status[0] = max(unit.status[0], DISCARD)  # as FMI 2 reports it
    unit.tick[0] += 1
