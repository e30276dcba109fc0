"""Each control system's PID: its algorithm, its units, and the fields that must be set, in its maker's words."""

from collections.abc import Callable
from typing import NamedTuple

from simkit.core.config.errors import InputError, argument, suggest

STANDARD = "standard"
SERIES = "series"
DIGITS = 3
Range = tuple[float, float]
Fields = Callable[[float, float, float], dict[str, float]]  # from the gain, and the two times in seconds


class Loop(NamedTuple):
    """The facts about a loop on which a system's non-tuning fields depend. Ranges are in the log's units."""

    is_reverse: bool  # the output falls when the measurement rises, as a heater's does
    scan: float  # seconds; the settings hold at this and at the system's usual one
    span: Range | None  # of the measurement
    output_range: Range | None  # the output's scale
    limits: Range | None  # its clamp


class System(NamedTuple):
    title: str
    fields: Fields
    other_fields: Callable[[Loop], dict[str, str]]
    forms: tuple[str, ...] = (STANDARD,)  # the settings keep the bound in each
    smoothing: float = 0.1  # the derivative filter's time, over the derivative time
    scan: float | None = None  # its usual one, in seconds
    filter_time: float = 0.0  # that is fixed, in seconds
    in_percent: bool = False  # its error is in per cent of the measurement's span
    full_output: float | None = None  # what it counts the output's whole scale as, if it does not use the log's units
    is_bipolar: bool = False  # a scale from -x to x is from minus to plus `full_output`
    heats_only: bool = False  # it has no direct action
    remark: str = ""

    def output_factor(self, output_range: Range | None) -> float:
        """The system's units of output in one of the log's."""
        if self.full_output is None:
            return 1.0
        assert output_range
        low, high = output_range
        return self.full_output / (high if self.is_bipolar and low == -high else high - low)

    def typed_in(self, gain: float, integral: float, derivative: float, loop: Loop) -> dict[str, float]:
        """The tuning fields, from the gain's size in the log's units and the two times in seconds."""
        gain *= self.output_factor(loop.output_range)
        if self.in_percent:
            assert loop.span
            gain *= (loop.span[1] - loop.span[0]) / 100
        return {name: float(f"{value:.{DIGITS}g}") for name, value in self.fields(gain, integral, derivative).items()}


def _named(*names: str, unit: float = 1.0) -> Fields:
    return lambda gain, integral, derivative: dict(zip(names, (gain, integral / unit, derivative / unit)))


def _parallel(*names: str) -> Fields:
    return lambda gain, integral, derivative: dict(zip(names, (gain, gain / integral, gain * derivative)))


def _ends(low_name: str, high_name: str, ends: Range | None) -> dict[str, str]:
    return {} if ends is None else {low_name: f"{ends[0]:.6g}", high_name: f"{ends[1]:.6g}"}


def _scale(ends: Range | None) -> str:
    assert ends
    return f"{ends[0]:g} to {ends[1]:g}"


def _limits_in(system: str, loop: Loop) -> Range | None:
    """The clamp, in the units of a system that scales its output."""
    if loop.limits is None or loop.output_range is None:
        return None
    low, high = loop.output_range
    zero = 0.0 if SYSTEMS[system].is_bipolar and low == -high else low
    factor = SYSTEMS[system].output_factor(loop.output_range)
    return (loop.limits[0] - zero) * factor, (loop.limits[1] - zero) * factor


def _textbook(loop: Loop) -> dict[str, str]:
    return {"action": "reverse" if loop.is_reverse else "direct", "derivative filter": "0.1 of the derivative time"}


def _deltav(loop: Loop) -> dict[str, str]:
    return {
        "Direct Acting in CONTROL_OPTS": "False" if loop.is_reverse else "True",
        "STRUCTURE": "PI action on error, D action on PV",
        "ALPHA": "0.125",
        "PV_FTIME": "0",
        "PV_SCALE": _scale(loop.span),
        "OUT_SCALE": _scale(loop.output_range),
        **_ends("OUT_LO_LIM", "OUT_HI_LIM", loop.limits),
        "the module's scan rate": f"{loop.scan:g} s or faster",
    }


def _rockwell(loop: Loop) -> dict[str, str]:
    return {
        "DependIndepend": "1",
        "ControlAction": "0 (E = SP - PV)" if loop.is_reverse else "1 (E = PV - SP)",
        "DSmoothing": "0",
        **_ends("PVEUMin", "PVEUMax", loop.span),
        **_ends("CVEUMin", "CVEUMax", loop.output_range),
        **_ends("CVLLimit", "CVHLimit", _limits_in("rockwell", loop)),
        "TimingMode": f"0, in a periodic task of {loop.scan:g} s or faster",
    }


def _siemens(loop: Loop) -> dict[str, str]:
    return {
        "InvertControl": "FALSE" if loop.is_reverse else "TRUE",
        "Cycle (the sampling time of the PID algorithm)": f"{loop.scan:g} s or less",
        "TdFiltRatio": "0.2",
        "PWeighting": "1",
        "DWeighting": "0",
        **_ends("OutputLowerLimit", "OutputUpperLimit", _limits_in("siemens", loop)),
    }


def _arduino(loop: Loop) -> dict[str, str]:
    ends = loop.limits or loop.output_range
    return {
        "SetControllerDirection": "DIRECT" if loop.is_reverse else "REVERSE",
        "SetSampleTime": f"{1000 * loop.scan:.0f} ms or less",
        "SetOutputLimits": "the output's ends" if ends is None else f"{ends[0]:g}, {ends[1]:g}",
    }


def _klipper(loop: Loop) -> dict[str, str]:
    limits = _limits_in("klipper", loop)
    max_power = {} if limits is None else {"max_power": f"{limits[1] / 255:.3g}"}
    return {"control": "pid", "smooth_time": "1.0", **max_power}


_SECONDS = "Times are in seconds, and the gain is in the log's units."
SYSTEMS = {
    "standard": System("the standard form", _named("Kc", "Ti", "Td"), _textbook, remark=_SECONDS),
    "series": System("the series form", _named("Kc", "Ti", "Td"), _textbook, forms=(SERIES,), remark=_SECONDS),
    "parallel": System("the parallel form", _parallel("Kp", "Ki", "Kd"), _textbook, remark=_SECONDS),
    "deltav": System(
        "DeltaV",
        _named("GAIN", "RESET", "RATE"),
        _deltav,
        forms=(STANDARD, SERIES),
        smoothing=0.125,
        in_percent=True,
        full_output=100,
        remark="They suit either FORM. RESET and RATE are in seconds.",
    ),
    "rockwell": System(
        "a Logix PIDE",
        _named("PGain", "IGain", "DGain", unit=60),
        _rockwell,
        smoothing=0.0,
        in_percent=True,
        full_output=100,
        remark="IGain and DGain are then times in minutes.",
    ),
    "siemens": System(
        "PID_Compact",
        _named("Gain", "Ti", "Td"),
        _siemens,
        smoothing=0.2,
        full_output=100,
        is_bipolar=True,
        remark="Gain is in per cent of output for a unit of the measurement, and Ti and Td are in seconds.",
    ),
    "arduino": System(
        "Arduino's PID_v1",
        _parallel("Kp", "Ki", "Kd"),
        _arduino,
        smoothing=0.0,
        scan=0.1,
        remark="The gains are for an Output in the log's units; without SetOutputLimits it runs from 0 to 255.",
    ),
    "klipper": System(
        "Klipper",
        _parallel("pid_Kp", "pid_Ki", "pid_Kd"),
        _klipper,
        smoothing=0.0,
        scan=0.3,
        filter_time=0.7,
        full_output=255,
        heats_only=True,
    ),
}


def system_named(name: str) -> System:
    if name.casefold() not in SYSTEMS:
        raise InputError(f"{argument('dcs')} is {name}; {suggest(name, SYSTEMS)}")
    return SYSTEMS[name.casefold()]
