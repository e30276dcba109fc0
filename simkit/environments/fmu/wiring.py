"""Which of an FMU's variables a scenario moves, measures and sets."""

from collections.abc import Mapping, Sequence

import numpy as np

from simkit.core.config.errors import InputError
from simkit.environments.fmu.archive import Archive
from simkit.environments.fmu.variables import Signal, Variable, find_signals, read_variables, signals_of
from simkit.environments.plants.schedule import Schedule, nominal

Parameter = float | Schedule | list[float] | list[list[float]]


class Wiring:
    """The names in a scenario, checked against an FMU's model description.

    Parameters
    ----------
    archive
        The FMU's file.
    parameters
        As the scenario gives them. Structural ones set the sizes of arrays.
    """

    def __init__(self, archive: Archive, parameters: Mapping[str, Parameter]) -> None:
        self.file_name = archive.path.name
        self._parameters = parameters
        numbers = {name: value for name, value in parameters.items() if isinstance(value, float)}
        self._variables = read_variables(archive.description, numbers)

    def _declared(self, causality: str, or_discrete: bool) -> list[Signal]:
        """The real variables of this causality. With `or_discrete`, the other numeric ones if there are none."""
        declared = [
            variable
            for variable in self._variables.values()
            if variable.causality == causality and not variable.is_alias
        ]
        real = [variable for variable in declared if variable.is_real]
        return signals_of(declared if or_discrete and not real else real, f"{causality}s")

    def inputs(self, names: Sequence[str] | None, disturbances: Sequence[str], closed: bool) -> list[Signal]:
        """Return the inputs that are named or declared, and the disturbances. A controller needs one to move."""
        offered = {name: variable for name, variable in self._variables.items() if variable.causality == "input"}
        kind = f"a numeric input of {self.file_name}"
        disturbed = [signal for name in disturbances for signal in find_signals(name, offered, "disturbances", kind)]
        if names is None:
            by_address = {signal.address: signal for signal in [*self._declared("input", closed), *disturbed]}
            return list(by_address.values())
        named = [signal for name in names for signal in find_signals(name, offered, "inputs", kind)]
        signals = list(dict.fromkeys([*named, *disturbed]))
        _refuse_repeats(signals, "inputs")
        return signals

    def outputs(self, names: Sequence[str] | None) -> list[Signal]:
        """Return the outputs that are named, or else those that are declared."""
        kind = f"a numeric variable of {self.file_name}"
        signals = [signal for name in names or () for signal in find_signals(name, self._variables, "outputs", kind)]
        signals = signals or self._declared("output", or_discrete=True)
        if not signals:
            raise InputError(
                f"is missing, and {self.file_name} declares none; name its variables to measure.", "outputs"
            )
        return signals

    def parameters(self, inputs: Sequence[Signal]) -> dict[Signal, float | Schedule]:
        """Return a value or a schedule for each scalar that the scenario's `parameters` set."""
        settable = {name: variable for name, variable in self._variables.items() if _is_settable(variable)}
        driven = {signal.address for signal in inputs}
        found: list[tuple[Signal, float | Schedule]] = []
        for name, given in self._parameters.items():
            signals = find_signals(name, settable, "parameters", f"a parameter of {self.file_name}")
            if any(signal.address in driven for signal in signals):
                raise InputError("is an input of the plant; give its `initial_input` instead.", "parameters", name)
            found += zip(signals, _element_values(name, given, len(signals)))
        _refuse_repeats([signal for signal, _ in found], "parameters")
        for signal, value in found:
            _check_value(signal, value)
        _refuse_shared_arrays(inputs, [signal for signal, value in found if isinstance(value, Schedule)])
        return dict(found)


def _is_settable(variable: Variable) -> bool:
    return bool(variable.start) and variable.variability != "constant"


def _element_values(name: str, given: Parameter, count: int) -> Sequence[float | Schedule]:
    if not isinstance(given, list):
        return [given] * count
    values = np.ravel(given).tolist()
    if len(values) != count:
        raise InputError(f"has {len(values)} values; give {count}, or one number for all.", "parameters", name)
    return list(values)


def _check_value(signal: Signal, value: float | Schedule) -> None:
    variable = signal.variable
    may_change = variable.causality == "input" or (variable.causality, variable.variability) == ("parameter", "tunable")
    if isinstance(value, Schedule) and not may_change:
        raise InputError(
            "cannot follow a schedule, since it is not a tunable parameter; give a number.", "parameters", signal.name
        )
    lowest, highest = variable.bounds
    first = nominal(value)
    if not variable.is_real and not (first == round(first) and lowest <= first <= highest):
        raise InputError(
            f"is {first:g}, and its type is {variable.type}; give a whole number from {lowest:g} to {highest:g}.",
            "parameters",
            signal.name,
        )


def _refuse_repeats(signals: Sequence[Signal], key: str) -> None:
    """The last value to be set would silently win."""
    names: dict[tuple[str, int, int], str] = {}
    for signal in signals:
        if signal.address in names:
            raise InputError(
                f"has {names[signal.address]} and {signal.name}, which are one variable; keep one of them.", key
            )
        names[signal.address] = signal.name


def _refuse_shared_arrays(inputs: Sequence[Signal], scheduled: Sequence[Signal]) -> None:
    """FMI sets an array whole, so setting the inputs would undo the schedule."""
    driven = {signal.variable.address for signal in inputs}
    for signal in scheduled:
        if signal.variable.address in driven:
            raise InputError(
                "is in an array that holds an input of the plant; give its schedule under `disturbances`.",
                "parameters",
                signal.name,
            )
