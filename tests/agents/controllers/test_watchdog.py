"""The watchdog on signals whose verdict is plain. Each of its thresholds decides at least one of them.

It runs uncompiled here, so a threshold can be switched off.
"""

import math
from typing import NamedTuple

import numpy as np
import pytest

from simkit.interfaces.context import Actuators
from simkit.interfaces.modes import CHATTERS, DIVERGES, NO_REASON, OSCILLATES, SATURATES
from simkit.signals import watchdog
from simkit.signals.sensors import new_sensors

NOISE = 0.01
PATIENCE = 50  # ticks
SWING_TICKS = 10
TICKS = np.arange(400)


class Signals(NamedTuple):
    """A loop whose set point is 0, and whose input has a lower limit of 0."""

    outputs: np.ndarray
    inputs: np.ndarray | float = 50.0
    noise: float = NOISE
    upper_limit: float = 100.0


def swings(peaks, rest=0):
    """Half waves of alternating sign, with so many ticks of `rest` after each."""
    half_wave = np.sin(np.pi * np.arange(SWING_TICKS) / SWING_TICKS)
    shape = np.append(half_wave, np.zeros(rest))
    signs = (-1) ** np.arange(len(peaks))
    return np.outer(signs * peaks, shape).ravel()


def first_alarm(signals):
    sensors = new_sensors(turns=np.zeros(1), screened=True, bottom=np.full(1, np.nan), top=np.full(1, np.nan))
    sensors.noise[0] = signals.noise
    inputs = np.broadcast_to(signals.inputs, signals.outputs.shape)
    limits = Actuators(np.zeros(1), np.array([signals.upper_limit]), np.array([np.inf]), inputs[:1].copy())
    state = watchdog.new_watchdog(1, limits.initial.copy())
    for tick, output in enumerate(signals.outputs):
        sensors.value[0] = output
        sensors.low[0] = min(sensors.low[0], output)
        sensors.high[0] = max(sensors.high[0], output)
        reason = watchdog.watch(state, sensors, tick, np.zeros(1), inputs[tick : tick + 1], limits, PATIENCE)
        if reason != NO_REASON:
            return reason
    return NO_REASON


WHITE_NOISE = NOISE * np.random.default_rng(0).standard_normal(TICKS.size)
RIPPLE_AFTER_A_STEP = np.append(1.0, swings([1e-4] * 20))
RAMP = 0.05 * TICKS
AT_REST = np.zeros(TICKS.size)

# For each case: the signals, the right verdict, the threshold that decides it, and a value that switches that off.
CASES = {
    "noise": (Signals(WHITE_NOISE), NO_REASON, "BAND", 0.1),
    "a ripple on a noiseless sensor": (Signals(RIPPLE_AFTER_A_STEP, noise=1e-12), NO_REASON, "CLEANEST", 0.0),
    "loads that come and go": (Signals(swings([1] * 8, rest=60)), NO_REASON, "RESTING", math.inf),
    "an oscillation that dies away": (Signals(swings(10 * 0.6 ** np.arange(12))), NO_REASON, "LASTING", 0.0),
    "an oscillation that lasts": (Signals(swings([1] * 6)), OSCILLATES, "SWINGS", math.inf),
    "an overshoot and its correction": (Signals(swings([1, 1, 0.3])), NO_REASON, "SWINGS", 1.0),
    "four swings that grow": (Signals(swings([1, 1.5, 2.2, 3.3])), OSCILLATES, "GROWING", 1e9),
    "exponential growth": (Signals(NOISE * np.exp(TICKS / 40)), DIVERGES, "DOUBLINGS", math.inf),
    "a load on a slow plant": (Signals(-20 * np.expm1(-TICKS / 400)), NO_REASON, "SLOWING", 1e9),
    "an input that chatters": (Signals(AT_REST, inputs=20 + 60.0 * (TICKS % 2)), CHATTERS, "CHATTER", math.inf),
    "one large move": (Signals(AT_REST, inputs=np.where(TICKS < 9, 20.0, 80.0)), NO_REASON, "CHATTER_MEMORY", 1.0),
    "a growing error at a limit": (Signals(RAMP, inputs=0.0), SATURATES, "AT_LIMIT", 0.0),
    "a growing error far from a lone limit": (Signals(RAMP, upper_limit=math.inf), NO_REASON, "WIDEST_RANGE", math.inf),
}


@pytest.mark.parametrize("case", CASES)
def test_the_verdict_is_right_and_depends_on_its_threshold(case, monkeypatch):
    signals, verdict, threshold, switched_off = CASES[case]
    assert first_alarm(signals) == verdict
    monkeypatch.setattr(watchdog, threshold, switched_off)
    assert first_alarm(signals) != verdict


def test_an_input_may_be_at_its_limit_for_a_while():
    assert first_alarm(Signals(RAMP[:PATIENCE], inputs=0.0)) == NO_REASON


def test_an_input_may_stay_at_its_limit_while_the_error_shrinks():
    assert first_alarm(Signals(RAMP[::-1], inputs=0.0)) == NO_REASON


def test_a_new_threshold_comes_with_a_case_that_needs_it():
    thresholds = {name for name, value in vars(watchdog).items() if name.isupper() and isinstance(value, float)}
    assert thresholds == {threshold for _, _, threshold, _ in CASES.values()}
