"""PID settings in the form, the units and the field names of a control system, tuned for its own algorithm."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from simkit.agents.controllers.design.robust_pid import Plants, Responses
from simkit.compiling.fields import Floats
from simkit.core.config.errors import InputError, argument, suggest
from simkit.methods.margins import peak_sensitivities
from simkit.methods.pid_tuning import SPREAD

STANDARD, SERIES = "standard", "series"
PENALTY = 30.0  # on the logarithm of a broken bound, against that of the integral gain
TOLERANCE = 1.005  # times the bound
KEPT_DRAWS = 12  # the worst at the start, which the search holds
DIGITS = 3
Fields = Callable[[float, float, float], dict[str, float]]  # from the gain, and the two times in seconds


class System(NamedTuple):
    title: str
    fields: Fields
    forms: tuple[str, ...] = (STANDARD,)  # the settings keep the bound in each
    smoothing: float = 0.1  # the derivative filter's time, over the derivative time
    in_percent: bool = False  # of the spans of the measurement and of the output
    scan: float | None = None  # its usual one, in seconds
    filter_time: float = 0.0  # that is fixed, in seconds
    full_output: float | None = None  # what its gains count the whole range of the output as
    setup: str = ""


def _named(*names: str, unit: float = 1.0) -> Fields:
    return lambda gain, integral, derivative: dict(zip(names, (gain, integral / unit, derivative / unit)))


def _parallel(*names: str) -> Fields:
    return lambda gain, integral, derivative: dict(zip(names, (gain, gain / integral, gain * derivative)))


SYSTEMS = {
    "standard": System("the standard form", _named("Kc", "Ti", "Td"), setup="Times are in seconds."),
    "series": System("the series form", _named("Kc", "Ti", "Td"), (SERIES,), setup="Times are in seconds."),
    "parallel": System("the parallel form", _parallel("Kp", "Ki", "Kd"), setup="Times are in seconds."),
    "deltav": System(
        "DeltaV",
        _named("GAIN", "RESET", "RATE"),
        (STANDARD, SERIES),
        0.125,
        in_percent=True,
        setup="They suit either FORM, with ALPHA at 0.125.",
    ),
    "rockwell": System(
        "a Logix PIDE",
        _named("PGain", "IGain", "DGain", unit=60),
        smoothing=0.0,
        in_percent=True,
        setup="Set DependIndepend, so that IGain and DGain are times in minutes.",
    ),
    "siemens": System(
        "PID_Compact",
        _named("Gain", "Ti", "Td"),
        smoothing=0.2,
        full_output=100,
        setup="Keep TdFiltRatio at 0.2. Direct action is InvertControl.",
    ),
    "arduino": System(
        "Arduino's PID_v1",
        _parallel("Kp", "Ki", "Kd"),
        smoothing=0.0,
        scan=0.1,
        setup="That library's names are the other way round: for reverse action, as of a heater, pass it DIRECT.",
    ),
    "klipper": System(
        "Klipper",
        _parallel("pid_Kp", "pid_Ki", "pid_Kd"),
        smoothing=0.0,
        scan=0.3,
        filter_time=0.7,
        full_output=255,
        setup="Keep smooth_time at 1 s.",
    ),
}


def system_named(name: str) -> System:
    if name.casefold() not in SYSTEMS:
        raise InputError(f"{argument('dcs')} is {name}; {suggest(name, SYSTEMS)}")
    return SYSTEMS[name.casefold()]


def _response(system: System, form: str, z: Any, scan: float, settings: Sequence[float]) -> Any:
    """With backward differences, as such systems have them."""
    (gain, integral, derivative), s = settings, (1 - 1 / z) / scan
    lag = 1 + (system.smoothing * derivative + system.filter_time) * s
    if form == SERIES:
        return gain * (1 + 1 / (integral * s)) * (1 + derivative * s) / lag
    return gain * (1 + 1 / (integral * s) + derivative * s / lag)


def _move_per_noise(system: System, form: str, scan: float, settings: Any) -> float:
    z = np.exp(1j * np.pi * (np.arange(32) + 0.5) / 32)
    return float(np.sqrt(np.mean(np.abs((1 - 1 / z) * _response(system, form, z, scan, settings)) ** 2)))


def tuned_for(
    system: System,
    plants: Plants,
    scans: Sequence[float],
    start: Floats,
    bound: float,
    noise_gain: float,
    fastest: bool = True,
) -> tuple[Floats, float] | None:
    """The gain's size and the two times, and their peak sensitivity on the best fit. They keep the bound at each scan.

    `start` is in the standard form. If it is not to be made the `fastest`, it is only slowed as far as it must be.
    """
    every = [(Responses.of(plants, scan), form, scan) for scan in scans for form in system.forms]

    def controller(responses: Responses, form: str, scan: float, settings: Any) -> Any:
        return _response(system, form, np.exp(1j * responses.frequencies), scan, settings)

    def strain(cases: list[tuple[Responses, str, float]], settings: Any) -> float:
        return max(case[0].strain(controller(*case, settings), bound)[0] for case in cases)

    def worst_draws(responses: Responses, form: str, scan: float) -> Responses:
        peaks = peak_sensitivities(responses.draws * controller(responses, form, scan, start))
        return responses._replace(draws=responses.draws[np.argsort(-peaks)[:KEPT_DRAWS]])

    def cost(x: Floats) -> float:
        gain, integral, derivative = settings = start * np.exp(x)
        noise = max(_move_per_noise(system, form, scan, settings) for _, form, scan in few) / noise_gain
        spread = SPREAD * derivative / integral if STANDARD in system.forms else derivative / integral
        broken = np.log(np.maximum([min(strain(few, settings), 1e3), noise, spread, max(scans) / integral], 1.0))
        return float(np.log(integral / gain) + PENALTY * broken.sum())

    few, slower = (
        [(worst_draws(*case), *case[1:]) for case in every],
        [(gain, 0.0, ahead) for gain in (0, -0.4, -1) for ahead in (0, -0.7, -2, -4)],
    )
    settings = start
    if fastest:
        first = np.array(min(slower, key=lambda x: cost(np.array(x))))
        options = {"initial_simplex": first - 0.3 * np.eye(4, 3), "xatol": 5e-3, "fatol": 5e-3, "maxfev": 250}
        settings = start * np.exp(optimize.minimize(cost, first, method="Nelder-Mead", options=options).x)
    for factor in 0.97 ** np.arange(40):
        if strain(every, slowed := settings * [factor, 1 / factor, 1]) <= TOLERANCE:
            return slowed, max(
                float(peak_sensitivities(case[0].expected[0] * controller(*case, slowed))) for case in every
            )
    return None


def typed_in(system: System, settings: Floats, sign: float, span: Any, limits: Any) -> dict[str, Any]:
    """`sign` is that of the plant's gain. `span` and `limits` are the ranges of the measurement and of the output."""
    gain = settings[0] * (np.ptp(span) / np.ptp(limits) if system.in_percent else 1.0)
    gain *= system.full_output / np.ptp(limits) if system.full_output else 1.0
    values = {name: float(f"{own:.{DIGITS}g}") for name, own in system.fields(gain, *settings[1:]).items()}
    return {"action": "reverse" if sign > 0 else "direct", "values": values}
