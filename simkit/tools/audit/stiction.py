"""Whether a valve sticks: does one before a simple plant explain the record better than any linear plant?

A quick screen finds the time scale and the stretch where that seems so. The full search of `identify` then decides.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import optimize

from simkit.compiling.fields import Floats
from simkit.methods.noise import Noise, Whitening, fit_noise, least_squares
from simkit.methods.process import Friction, Section
from simkit.tools.identify.estimation import estimate_output
from simkit.tools.identify.forms import USUAL_FORMS
from simkit.tools.identify.identified_log import Columns, ReadLog
from simkit.tools.identify.valves import scan_valves, valve_grid

WINDOW, FEWEST_ROWS = 760, 100  # of a screen; a longer record is also averaged, to see slow cycles
AVERAGING = 4  # from one such screen to the next
BANDS, FINER = (
    np.geomspace(0.03, 1.0, 24),
    np.linspace(0.88, 1.12, 13),
)  # shares of the input's range, and factors on one
LAGS, DEAD_TIMES = (0.3, 1.5, 5.0, 18.0, np.inf), (-0.5, 0.5, 2.0, 5.0)  # in rows, of the plants that are scanned
EVERY_DEAD_TIME = (-1.0, 0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 9.0, 13.0)  # of the sections whose sum is then fitted
LIKELIEST = 3  # plants, that are scanned again
CYCLE_LAGS = 12  # of the errors' own past, which take up a cycle from outside
TAILS = 4.0  # the errors' degrees of freedom, so that one step of the load is little evidence
SLIGHT = 0.05  # of the input's swing: a narrower band does no harm, and may be an error of the model
SUSPECT = 10.0  # in the log likelihood, that a valve must gain to be looked into
CLEAR = 25.0  # a chi-square of five standard errors
STANDS_STILL = 0.6  # the least share of the rows, for friction to be the trouble


class Screening(NamedTuple):
    evidence: float  # the log likelihood ratio, over a linear plant
    dead_time: float  # in rows, of the best linear plant, or NaN if none explains anything


class Valve(NamedTuple):
    friction: Friction | None
    dead_time: float  # in ticks, as above


def _section(lag: float) -> Section:
    return Section(1 / min(lag, 10.0), 0.0, 0.0, 1 / lag)


class _Record:
    def __init__(self, inputs: Floats, output: Floats, sign: float) -> None:
        self.inputs, self.output = ((own - own.mean()) / own.std() for own in (inputs, output))
        self.sign, self.rows, self.ends = sign, np.arange(output.size), np.array([0, output.size])
        self.elapsed, self.room = np.minimum(self.rows, 1), np.empty((3, output.size))
        self.trend = self.rows[None] / output.size  # which an integrator's unknown resting input leaves

    def _weights(self, whitened: Floats) -> Floats:
        """With the plant's sign, or else the controller's inverse would fit. The trend's is free."""
        columns = np.vstack([whitened[1:], -whitened[-1]]).T
        fits = {sign: optimize.nnls(sign * columns, whitened[0]) for sign in ((self.sign,) if self.sign else (1, -1))}
        found = (sign := min(fits, key=lambda own: fits[own][1])) * fits[sign][0]
        return np.append(found[:-2], found[-2] - found[-1])

    def fitted(self, columns: Floats, noise: Noise) -> tuple[Floats, Noise]:
        """The innovations, and the noise, which is fitted in turn with the weights."""
        columns = np.vstack([self.output, columns, self.trend])
        for _ in range(2):
            noise = fit_noise(
                self.output - self._weights(Whitening(noise, self.rows, self.elapsed)(columns)) @ columns[1:]
            )[0]
        whitened = Whitening(noise, self.rows, self.elapsed)(columns)
        errors = whitened[0] - self._weights(whitened) @ whitened[1:]
        past = np.lib.stride_tricks.sliding_window_view(errors[:-1], CYCLE_LAGS).T
        return errors[CYCLE_LAGS:] - least_squares(past, errors[CYCLE_LAGS:]) @ past, noise

    def responses(self, stem: Floats) -> Floats:
        return np.array([_section(lag).run(stem, dead_time) for lag in LAGS for dead_time in EVERY_DEAD_TIME])

    def scanned(self, valves: Floats, plants: list[tuple[float, float]], noise: Noise) -> Floats:
        """(plants, valves): the share of the output's variance that each explains."""
        whitening, shares = Whitening(noise, self.rows, self.elapsed), np.empty((len(plants), len(valves)))
        basis, triangle = np.linalg.qr(whitening(np.vstack([self.trend, self.output])).T)
        known, filtering = (
            np.ascontiguousarray(basis.T * np.sign(triangle[1, 1])),
            (float(noise.pole), self.elapsed, whitening.gains, self.rows),
        )
        for row, (lag, dead_time) in zip(shares, plants):
            scan_valves(
                valves, np.array(_section(lag)), dead_time, self.inputs, self.ends, filtering, known, self.room, row
            )
        return np.where(shares * self.sign < 0, 0.0, shares**2)


def _cost(errors: Floats) -> float:
    """Minus the log likelihood under a Student t."""
    squares, variance = errors**2, np.mean(errors**2) + 1e-100
    for _ in range(10):
        variance = np.mean(squares * (TAILS + 1) / (TAILS + squares / variance)) + 1e-100
    return float(errors.size / 2 * np.log(variance) + (TAILS + 1) / 2 * np.log1p(squares / variance / TAILS).sum())


def _screen(inputs: Floats, output: Floats, sign: float) -> Screening:
    record, plants = _Record(inputs, output, sign), list(itertools.product(LAGS, DEAD_TIMES))
    plain, valves = fit_noise(record.output)[0], valve_grid(np.ptp(record.inputs) * BANDS, (0.0, 0.5, 1.0), (-1.0, 1.0))
    shares = record.scanned(np.vstack([np.zeros(3), valves]), plants, plain)
    alone, shares = shares[:, 0], shares[:, 1:]
    dead_time = max(plants[alone.argmax()][1], 0.0) if alone.max() * output.size > CLEAR else np.nan
    if output.size / 2 * (shares.max() - alone.max()) < SUSPECT / 10 * (1 - alone.max()):
        return Screening(0.0, dead_time)
    likely, noise = np.argsort(-shares.max(axis=1))[:LIKELIEST], plain
    for again in (True, False):
        stiction, backlash, offset = valves[shares.max(axis=0).argmax()]
        stem, slip = Friction(stiction, backlash).stem(record.inputs, offset=offset), stiction / (stiction + backlash)
        if np.mean(np.diff(stem) == 0) < STANDS_STILL - 0.1 * again:
            return Screening(0.0, dead_time)
        errors, noise = record.fitted(record.responses(stem), noise)
        if again:
            valves = valve_grid(
                (stiction + backlash) * FINER, (max(slip - 0.25, 0), slip, min(slip + 0.25, 1)), (-1.0, 0.0, 1.0)
            )
            shares = record.scanned(valves, [plants[k] for k in likely], noise)
    return Screening(_cost(record.fitted(record.responses(record.inputs), plain)[0]) - _cost(errors), dead_time)


def liveliest(values: Floats, rows: int) -> slice:
    starts = np.linspace(0, max(values.size - rows, 0), 1 + 2 * values.size // rows).astype(int)
    return max((slice(start, start + rows) for start in starts), key=lambda span: values[span].std())


def examine_valve(inputs: Floats, output: Floats, setpoint: Floats | None, sign: float, needed: float) -> Valve:
    """From an unbroken stretch in automatic. `sign` is that of the plant's gain, or 0.

    The full search is made if the screen has more evidence than is `needed`.
    """
    signals, stride, dead_time = np.array([inputs, output, *([] if setpoint is None else [setpoint])]), 1, np.nan
    most, suspect = needed, None
    while (rows := inputs.size // stride) >= FEWEST_ROWS and (stride == 1 or rows * AVERAGING > 1.5 * WINDOW):
        averaged = signals[:, : rows * stride].reshape(-1, rows, stride).mean(axis=2)
        window = averaged[:, liveliest(averaged[0], WINDOW)]
        if np.ptp(window[:2], axis=1).all():
            found = _screen(window[0], window[1], sign)
            dead_time = stride * found.dead_time if np.isnan(dead_time) else dead_time
            most, suspect = (found.evidence, window) if found.evidence > most else (most, suspect)
        stride *= AVERAGING
    if suspect is None:
        return Valve(None, dead_time)
    log = ReadLog(Columns(1.0, {"y": suspect[1]}, {"u": suspect[0]}, dict(zip("y", suspect[2:]))))
    friction = estimate_output(log.for_output("y"), USUAL_FORMS, draws=2).valves.get("u")
    return Valve(friction if friction and friction.band > SLIGHT * np.ptp(suspect[0]) else None, dead_time)
