"""The stiction scan of one window: does a sticking valve before a simple plant predict it better than a free valve?

The model is Hammerstein's, as in Jelali and Huang (2010): a valve, then a sum of first-order lags with dead times whose
gains all have the plant's sign, and an autoregressive disturbance. Times are in samples, which are means of some rows.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.linalg import blas

from simkit.compiling.fields import Floats, Ints
from simkit.compiling.kernels import inlined, kernel
from simkit.compiling.properties import cached_property
from simkit.methods.kalman import dot
from simkit.methods.noise import least_squares
from simkit.methods.process import count_turns
from simkit.methods.robust import deviation
from simkit.tools.loops.samples import swing_of
from simkit.tools.loops.service import Service
from simkit.tools.loops.windows import block_means

TIME_CONSTANTS = np.array([1e-3, 1.5, 5.0, 18.0, np.inf])  # from a static plant to an integrator
POLES = np.exp(-1 / TIME_CONSTANTS)
DELAYS = np.array([0, 1, 2, 3, 4, 6, 9, 13])  # from a move to the first sample that shows it
PAST_EDGES = np.array([1, 2, 3, 4, 6, 10, 18, 34])  # the disturbance depends on its sums between these lags
WHITE = np.zeros(PAST_EDGES.size - 1)  # as an autoregression
DRIFT = np.eye(PAST_EDGES.size - 1)[0]  # a random walk
RUN_IN = 4  # samples at the start of a window, whose past is not known
FEWEST_COUNTED = 35  # samples of a window
SLIGHT = 0.05  # of the output's swing: a narrower band does no harm, and may be an error of the model
ABOVE_NOISE = 3.0  # standard deviations of the output's noise, and its rounding steps, that a band must exceed
MOST_NOISE = 0.1  # of the swing: an output that is rougher than this may be in a quick cycle
BAND_RATIO = 1.15  # from one band that is scanned to the next
FINER_BANDS = np.linspace(0.88, 1.18, 11)  # factors on the best of those, in a second scan
SLIP_SHARES = (0.0, 0.4, 1.0)  # of the band, by which the stem jumps when it breaks free
NOISE_ROUNDS = 3  # of fitting the plant and the disturbance in turn
TAILS = 4.0  # the errors' degrees of freedom, so that one step of the load is little evidence
ARX_COST = 5.0  # in the log likelihood: what an unconstrained linear model gains by chance with its seven more weights
REVERSAL_COST = 0.15  # of the stem. Over many cycles, a slight distortion of the log would add up to evidence.
DRIFT_BLOCKS = 25  # whose means are a window's slow movements
DRIFT_SAMPLES = 6.0  # independent values that those movements count for
CLEAR_RESPONSE = 12.0  # in the log likelihood, over no plant at all, for a dead time to be believed
BEGUN = 0.5  # of a response's first moves, that end its dead time. The first and the last may be chance.
PROMISING = 1.0  # in the log likelihood: a first scan that gains less over a free valve is not followed up


@dataclass(frozen=True)
class Window:
    """A part of a stretch in automatic."""

    commands: Floats  # the controller's output at each row, about its mean
    readings: Floats  # the measurement at each sample, about its mean, signed so that the plant's gain is positive
    setpoints: Floats | None  # at each sample, about their mean
    counted: np.ndarray  # flags the samples whose prediction errors count
    rounding_variance: float  # of a sample
    delays: Ints
    least_band: float  # that the window could show

    @property
    def stride(self) -> int:
        """The rows in a sample."""
        return self.commands.size // self.readings.size


def window_of(service: Service, rows: slice, stride: int) -> Window | None:
    """Return these rows as samples of `stride` rows each, or None if too few of them were read."""
    readings = block_means(service.output.filled[rows], stride)
    commands = service.inputs.filled[rows][: readings.size * stride]
    setpoints = None if service.setpoint is None else block_means(service.setpoint[rows], stride)
    counted = block_means(service.counted[rows].astype(float), stride) > 0
    counted[2:] &= counted[1:-1] | counted[:-2]  # after a gap, the measurement jumps for no fault of the valve
    counted[:RUN_IN] = False
    if counted.sum() < FEWEST_COUNTED or np.ptp(readings) == 0:
        return None
    # A controller that answers a reading at once would be taken for a plant that answers within the sample.
    answers_at_once = service.controller is not None and service.controller.is_known
    swing = swing_of(commands)
    roughness = min(deviation(np.diff(commands, 2)) / np.sqrt(6), MOST_NOISE * swing)
    noise = max(roughness, service.inputs.samples.resolution if service.inputs.samples.filling else 0.0)
    return Window(
        commands=commands - commands.mean(),
        readings=service.plant_sign * (readings - readings.mean()),
        setpoints=None if setpoints is None else setpoints - setpoints.mean(),
        counted=counted,
        rounding_variance=service.output.samples.resolution**2 / 12,
        delays=DELAYS[1:] if answers_at_once else DELAYS,
        least_band=max(SLIGHT * swing, ABOVE_NOISE * noise, 1e-3 * float(np.ptp(commands)), 1e-100),
    )


@dataclass(frozen=True)
class Fit:
    """A disturbance, and its model."""

    disturbance: Floats
    autoregression: Floats  # the weights of its past
    squares: Floats  # of its prediction errors, with the variance of the rounding added

    @property
    def variance(self) -> float:
        """Of its prediction errors."""
        return float(self.squares.sum() / self.squares.size)

    @cached_property
    def cost(self) -> float:
        """Minus the log likelihood, under a Student t."""
        return _student_cost(self.squares)


class StickyModel(NamedTuple):
    """A valve, and the plant after it."""

    band: float
    slip_share: float
    gains: Floats  # of each lag and delay


@inlined
def _move_stem(commands: Floats, valve: Floats, stem: Floats) -> None:
    """Average, over each sample, the stem of the valve of Choudhury, Thornhill and Shah (2005).

    `valve` has the band, the share of it that slips, and the direction of the last move before the window. The stem
    holds until the command has turned back by the band, and then jumps and slides on. It does not stick again until
    the command turns, so a band that is slightly wrong shifts each slip a little and never loses step with the plant.
    """
    half_band = 0.5 * valve[0]
    half_slip = half_band * valve[1]
    direction = valve[2]
    play = commands[0] - direction * half_band
    stride = commands.size // stem.size
    for sample in range(stem.size):
        total = 0.0
        for row in range(sample * stride, (sample + 1) * stride):
            if commands[row] - half_band > play:
                play = commands[row] - half_band
                direction = 1.0
            elif commands[row] + half_band < play:
                play = commands[row] + half_band
                direction = -1.0
            total += play + direction * half_slip
        stem[sample] = total / stride


@kernel
def _move_stems(commands: Floats, valves: Floats, stems: Floats) -> None:
    for i in range(len(valves)):
        _move_stem(commands, valves[i], stems[i])


@kernel
def _filter(series: Floats, weights: Floats, edges: Ints, totals: Floats, filtered: Floats) -> None:
    """Subtract from each row of `series` its autoregression. Before it began, it rested at its first value."""
    memory = edges[edges.size - 1]
    for i in range(len(series)):
        values = series[i]
        remainder = filtered[i]
        for k in range(memory + 1):
            totals[k] = k * values[0]
        total = totals[memory]
        for k in range(values.size):
            total += values[k]
            totals[memory + k + 1] = total
            remainder[k] = values[k]
        for j in range(weights.size):
            weight = weights[j]
            newer = totals[memory + 1 - edges[j] :]
            older = totals[memory + 1 - edges[j + 1] :]
            for k in range(values.size):
                remainder[k] -= weight * (newer[k] - older[k])


@inlined
def _lags(series: Floats, poles: Floats, responses: Floats) -> None:
    """A first-order lag for each pole, from rest at the first value. Their gains do not matter.

    They advance together, so that the processor need not wait for each one's last step.
    """
    for i in range(poles.size):
        responses[i, 0] = 0.0
    for k in range(1, series.size):
        change = series[k] - series[0]
        for i in range(poles.size):
            state = poles[i] * responses[i, k - 1] + change
            responses[i, k] = state if abs(state) > 1e-100 else 0.0  # denormal numbers are slow


@kernel
def _respond(stem: Floats, poles: Floats, delays: Ints, undelayed: Floats, responses: Floats) -> None:
    """The response of each plant: every lag after every delay."""
    _lags(stem, poles, undelayed)
    for i in range(poles.size):
        source = undelayed[i]
        for j in range(delays.size):
            response = responses[i * delays.size + j]
            for k in range(delays[j]):
                response[k] = 0.0
            delayed = response[delays[j] :]
            for k in range(delayed.size):
                delayed[k] = source[k]


@kernel
def _explain(stems: Floats, poles: Floats, targets: Floats, ramp: Floats, responses: Floats, squares: Floats) -> None:
    """The most of a target's sum of squares that each stem explains through one lag with a positive gain.

    There is a target for each delay. `ramp` has a constant and a trend, orthonormal, which the targets are free of.
    """
    for i in range(len(stems)):
        squares[i] = 0.0
        _lags(stems[i], poles, responses)
        for lag in range(poles.size):
            response = responses[lag]
            energy = dot(response, response) * (1.0 + 1e-9) + 1e-100
            energy -= dot(response, ramp[0]) ** 2 + dot(response, ramp[1]) ** 2
            for j in range(len(targets)):
                squares[i] = max(squares[i], max(dot(response, targets[j]), 0.0) ** 2 / energy)


def _whitened(series: Floats, autoregression: Floats) -> Floats:
    filtered = np.empty_like(series)
    _filter(series, autoregression, PAST_EDGES, np.empty(PAST_EDGES[-1] + series.shape[1] + 1), filtered)
    return filtered


@kernel
def _sum_past(series: Floats, edges: Ints, sums: Floats) -> None:
    for j in range(len(sums)):
        total = series[0] * (edges[j + 1] - edges[j])
        for k in range(series.size):
            total += series[max(k - edges[j], 0)] - series[max(k - edges[j + 1], 0)]
            sums[j, k] = total


def _past_sums(series: Floats) -> Floats:
    """Return (lag groups, samples)."""
    sums = np.empty((PAST_EDGES.size - 1, series.size))
    _sum_past(series, PAST_EDGES, sums)
    return sums


def _delayed(series: Floats, lag: int) -> Floats:
    return np.asarray(series[np.maximum(np.arange(series.size) - lag, 0)])


def _ramp(samples: Ints) -> Floats:
    """Return a constant and a trend, orthonormal. An integrator's unknown resting input leaves a trend."""
    trend = samples - samples.mean()
    return np.array([np.full(samples.size, samples.size**-0.5), trend / np.linalg.norm(trend)])


@kernel
def _student_cost(squares: Floats) -> float:
    """Return minus the log likelihood of some squared errors, with the scale found by a few steps of EM."""
    variance = 1e300
    for _ in range(7):
        total = 0.0
        for square in squares:
            total += square / (TAILS + square / variance)
        variance = total * (TAILS + 1) / squares.size
    total = 0.0
    product = 1.0  # of some terms, since one logarithm of it is quicker than one of each
    for square in squares:
        product *= 1.0 + square / (variance * TAILS)
        if product > 1e50:
            total += math.log(product)
            product = 1.0
    total += math.log(product)
    return squares.size / 2 * math.log(variance) + (TAILS + 1) / 2 * total


def _positive_weights(products: Floats) -> Floats:
    """Non-negative least squares, from the products of a target, which comes first, and its regressors."""
    sizes = np.sqrt(products.diagonal()[1:]) + 1e-150
    correlations = products[1:, 1:] / sizes / sizes[:, None]
    factor = np.linalg.cholesky(correlations + 1e-9 * np.eye(sizes.size))
    reduced = blas.dtrsv(factor, products[0, 1:] / sizes, lower=True)
    return np.asarray(optimize.nnls(factor.T, reduced, maxiter=50 * sizes.size)[0] / sizes)


def _valves(bands: Iterable[float], slip_shares: Iterable[float] = SLIP_SHARES) -> Floats:
    """Return (valves, 2, 3): each valve with either direction of its last move."""
    return np.array(list(itertools.product(bands, slip_shares, (-1.0, 1.0)))).reshape(-1, 2, 3)


class WindowFitter:
    """The regressions of one window."""

    def __init__(self, window: Window) -> None:
        self.window = window
        self._samples = np.flatnonzero(window.counted)
        self._is_unbroken = self._samples.size == window.counted.size - RUN_IN
        self._ramp = _ramp(self._samples)
        self.free_stem = block_means(window.commands, window.stride)
        self._glimpses = self._unlogged_readings()

    def _unlogged_readings(self) -> Floats:
        """Return the last few moves of the controller that the logged signals do not explain.

        A controller reads more often, and more finely, than the log does. So its moves help to predict the measurement
        whatever the valve does, and every model may use them.
        """
        known = [self.window.readings, *([] if self.window.setpoints is None else [self.window.setpoints])]
        columns = np.array([_delayed(signal, lag) for signal in known for lag in range(3)])
        moves = np.diff(self.free_stem, prepend=self.free_stem[0])
        unexplained = moves - least_squares(self._detrended(columns), self._detrended(moves)) @ columns
        return np.array([_delayed(unexplained, lag) for lag in (1, 2)])

    def _detrended(self, series: Floats) -> Floats:
        """Return the samples that count, less their straight line."""
        counted = series[..., RUN_IN:] if self._is_unbroken else series[..., self._samples]
        return np.asarray(counted - (counted @ self._ramp.T) @ self._ramp)

    def stems(self, valves: Floats) -> Floats:
        """Return (valves, samples)."""
        valves = valves.reshape(-1, 3)
        stems = np.empty((len(valves), self.window.readings.size))
        _move_stems(self.window.commands, valves, stems)
        return stems

    def series(self, stem: Floats) -> Floats:
        """Return the measurement, and under it each plant's response to a stem."""
        series = np.empty((1 + POLES.size * self.window.delays.size, stem.size))
        series[0] = self.window.readings
        _respond(stem, POLES, self.window.delays, np.empty((POLES.size, stem.size)), series[1:])
        return series

    def products(self, series: Floats, autoregression: Floats) -> Floats:
        """Return the products of the series with each other, once they are whitened."""
        whitened = self._detrended(_whitened(series, autoregression))
        return np.asarray(whitened @ whitened.T)

    def fit_disturbance(self, disturbance: Floats, *others: Floats) -> Fit:
        """Fit an autoregression by least squares, beside any `others`, which are (regressors, samples)."""
        table = self._detrended(np.concatenate([disturbance[None], _past_sums(disturbance), self._glimpses, *others]))
        target = table[0]
        columns = table[1:]
        weights = least_squares(columns, target)
        errors = target - weights @ columns
        return Fit(disturbance, weights[: WHITE.size], errors**2 + self.window.rounding_variance + 1e-100)

    def scan(self, valves: Floats, autoregression: Floats) -> Floats:
        """Return (valves, 2): roughly what each gains over a free valve, with the disturbance's model held."""
        size = self.window.readings.size
        errors = self._detrended(_whitened(self.window.readings[None], autoregression)[0])
        padded = np.zeros(size + DELAYS[-1])
        padded[self._samples] = errors
        targets = np.array([padded[delay:][:size] for delay in self.window.delays])
        ramp = _ramp(np.arange(size))
        targets -= (targets @ ramp.T) @ ramp
        stems = np.vstack([self.free_stem, self.stems(valves)])
        squares = np.empty(len(stems))
        _explain(_whitened(stems, autoregression), POLES, targets, ramp, np.empty((POLES.size, size)), squares)
        gains = -errors.size / 2 * np.log(np.maximum(1 - squares / (errors @ errors + 1e-100), 1e-9))
        return np.asarray(gains[1:] - gains[0]).reshape(-1, 2)

    @cached_property
    def no_plant(self) -> Fit:
        """The measurement as all disturbance."""
        return self.fit_disturbance(self.window.readings)

    def _much_delayed_stem(self) -> Floats:
        """Return the free stem after the likeliest dead time beyond those of the plants. Friction mimics one."""
        size = self.free_stem.size
        moves, answers = _whitened(np.array([self.free_stem, self.window.readings]), self.no_plant.autoregression)
        answers = (answers - answers.mean()) * self.window.counted
        correlations = np.correlate(answers, moves[: size - size // 4] - moves.mean())
        shift = DELAYS[-3] + int(correlations[DELAYS[-2] :].argmax())
        return _delayed(self.free_stem, shift)

    @cached_property
    def _regression_cost(self) -> float:
        """That of the best free valve among the models that need no search: no plant, or any linear one."""
        arx = self.fit_disturbance(self.window.readings, _past_sums(self.free_stem))
        return min(self.no_plant.cost, arx.cost + ARX_COST)

    @cached_property
    def _free(self) -> tuple[float, Floats]:
        """The cost and the disturbance of the best model with a free valve. An odd plant must accuse no valve."""
        models = [(self._regression_cost, self.window.readings)]
        for start in (self.no_plant.autoregression, DRIFT):
            (fit,) = _fit_plant([self], [self.free_stem], [start])[1]
            models.append((fit.cost, fit.disturbance))
        (fit,) = _fit_plant([self], [self._much_delayed_stem()], [DRIFT])[1]
        models.append((fit.cost + math.log(self.free_stem.size), fit.disturbance))  # for the choice of its delay
        return min(models, key=lambda model: model[0])

    def evidence_for(self, model: StickyModel, share: float, enough_against: float) -> float:
        """Return the log likelihood ratio of a model, over the best one with a free valve for this window alone.

        One-step errors hardly see slow movements, so the model earns more if it also leaves less of those. That is a
        prior on the size of the loads, and counts once in a record, of which this window is a `share`. If the ratio
        is below minus `enough_against` before any free plant is searched for, that upper bound is returned.
        """
        stems = self.stems(_valves([model.band], [model.slip_share]))
        fits = [self.fit_disturbance(_disturbance(self.series(stem), model.gains)) for stem in stems]
        stem, sticking = min(zip(stems, fits), key=lambda pair: pair[1].cost)
        cost = sticking.cost + REVERSAL_COST * count_turns(stem)
        drift = _drift_variance(sticking.disturbance)

        def ratio(free_cost: float, free_drift: float) -> float:
            return free_cost - cost + share * DRIFT_SAMPLES / 2 * max(math.log(free_drift / drift), 0.0)

        whole_drift = _drift_variance(self.window.readings)
        at_most = ratio(self._regression_cost, whole_drift)
        if at_most < -enough_against:
            return at_most
        free_cost, free_disturbance = self._free
        return ratio(free_cost, min(_drift_variance(free_disturbance), whole_drift))


def _disturbance(series: Floats, gains: Floats) -> Floats:
    """Return the measurement less a plant's response, from `WindowFitter.series`."""
    return np.asarray(series[0] - gains @ series[1:])


def _drift_variance(disturbance: Floats) -> float:
    return float(block_means(disturbance, disturbance.size // DRIFT_BLOCKS).var()) + 1e-100


def _fit_plant(
    fitters: Sequence[WindowFitter], stems: Sequence[Floats], autoregressions: Sequence[Floats]
) -> tuple[Floats, list[Fit]]:
    """Fit one plant to several windows, each weighted by its precision, and in turn each window's own disturbance.

    No gain is negative, or else the controller's inverse would fit.
    """
    series = [fitter.series(stem) for fitter, stem in zip(fitters, stems)]
    variances = [fitter.no_plant.variance for fitter in fitters]
    for _ in range(NOISE_ROUNDS):
        products = [
            fitter.products(signals, autoregression) / variance
            for fitter, signals, autoregression, variance in zip(fitters, series, autoregressions, variances)
        ]
        gains = _positive_weights(np.sum(products, axis=0))
        fits = [fitter.fit_disturbance(_disturbance(signals, gains)) for fitter, signals in zip(fitters, series)]
        autoregressions = [fit.autoregression for fit in fits]
        variances = [fit.variance for fit in fits]
    return gains, fits


class _Choice(NamedTuple):
    """The valve on which some windows agree best."""

    model: StickyModel
    supporters: list[WindowFitter]
    fits: list[Fit]

    @property
    def gain(self) -> float:
        """What it adds to the log likelihood of its supporters, over no plant at all."""
        return sum(fitter.no_plant.cost - fit.cost for fitter, fit in zip(self.supporters, self.fits))


def _choose(fitters: Sequence[WindowFitter], bands: Floats, autoregressions: Sequence[Floats]) -> _Choice | None:
    """Scan the same valves in each window. The roots of the gains are summed, so that agreement counts above size."""
    valves = _valves(bands)
    gains = np.zeros((len(fitters), len(valves), 2))
    for row, fitter, autoregression in zip(gains, fitters, autoregressions):
        window = fitter.window
        visible = (valves[:, 0, 0] >= window.least_band) & (valves[:, 0, 0] < np.ptp(window.commands))
        if visible.any():
            row[visible] = fitter.scan(valves[visible], autoregression)
    best = int(np.sqrt(np.maximum(gains.max(axis=2), 0)).sum(axis=0).argmax())
    places = np.flatnonzero(gains[:, best].max(axis=1) > PROMISING).tolist()
    if not places:
        return None
    supporters = [fitters[place] for place in places]
    stems = [fitters[place].stems(valves[best, gains[place, best].argmax()])[0] for place in places]
    plant, fits = _fit_plant(supporters, stems, [autoregressions[place] for place in places])
    band, slip_share, _ = valves[best, 0].tolist()
    return _Choice(StickyModel(band, slip_share, plant), supporters, fits)


def fit_valve(fitters: Sequence[WindowFitter]) -> StickyModel | None:
    """Find the one sticking valve and plant that best predict some windows.

    Parameters
    ----------
    fitters
        One for each window. They have the same time scale.

    Returns
    -------
    StickyModel or None
        None if no valve is promising in any window.
    """
    widest = 0.98 * max(np.ptp(fitter.window.commands) for fitter in fitters)
    narrowest = min(fitter.window.least_band for fitter in fitters)
    if widest <= narrowest:
        return None
    bands = widest * BAND_RATIO ** -np.arange(math.log(widest / narrowest, BAND_RATIO))
    starts = [fitter.no_plant.autoregression for fitter in fitters], [WHITE] * len(fitters)
    choices = [choice for start in starts if (choice := _choose(fitters, bands, start))]
    if not choices:
        return None
    rough = max(choices, key=lambda choice: choice.gain)
    finer = _choose(rough.supporters, rough.model.band * FINER_BANDS, [fit.autoregression for fit in rough.fits])
    return (finer or rough).model


def _fit_delayed_plant(fitters: Sequence[WindowFitter], delay: int) -> tuple[float, float]:
    """Fit a plant to the stems after a delay. Return what it adds to the log likelihood, and its whole dead time."""
    stems = [_delayed(fitter.free_stem, delay) for fitter in fitters]
    gains, fits = _fit_plant(fitters, stems, [DRIFT] * len(fitters))
    evidence = sum(fitter.no_plant.cost - fit.cost for fitter, fit in zip(fitters, fits))
    first_moves = gains.reshape(POLES.size, -1).sum(axis=0)  # each lag begins to answer a step by its gain
    has_begun = np.cumsum(first_moves) >= BEGUN * first_moves.sum()
    first_answer = delay + float(fitters[0].window.delays[has_begun.argmax()])
    return evidence, max(first_answer - 1, 0.0)


def fit_dead_time(fitters: Sequence[WindowFitter], long_delay: int) -> float | None:
    """Return the dead time in samples of the one linear plant that best predicts some windows, if they show a plant.

    The plants' own delays are short, so they are also tried after `long_delay`, which must predict clearly better.
    """
    evidence, dead_time = _fit_delayed_plant(fitters, 0)
    if long_delay > DELAYS[-3]:
        long_evidence, long_dead_time = _fit_delayed_plant(fitters, long_delay)
        if long_evidence > max(evidence, 0.0) + CLEAR_RESPONSE:
            return long_dead_time
    return dead_time if evidence >= CLEAR_RESPONSE else None
