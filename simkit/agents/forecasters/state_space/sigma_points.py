"""The extended and the unscented Kalman filter, as one recursion on a model's `f` and `h`.

Both pass points on either side of the mean through the model. The unscented filter takes them √n deviations out, with
α = 1, β = 2 and κ = 0, whose weights are all positive. The extended one takes them so close that they give the
Jacobian. A covariance is never formed: it is kept as L'DL, and built up by the regression's Givens rotations.

The filter's state is the model's, then any noise that reaches both it and the outputs, then the quantities that drift
(parameters, and loads on the inputs), and last the errors of inputs that had to be guessed.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats, Indices, Scratch, Setting
from simkit.compiling.kernels import inlined, outlined
from simkit.core.simulation.plant import copy_values
from simkit.interfaces.ports import Point, f, h
from simkit.methods.kalman import dot
from simkit.methods.regression import Regression, clear, givens_update
from simkit.signals.wild_readings import RevisedGate, admits_at, nearest_turn

CLOSE = 0.01  # deviations
NOISE_REFRESH = 16  # ticks between two linearisations of how the noise enters
WHITENING = 0.7  # how quickly a rate of drift adapts, in memories of its own estimate
VARIANCE, CORRECTION, EXPECTED, SCALE = range(4)


class Estimate(NamedTuple):
    mean: Floats  # (the filter's states + past inputs,)
    factor: Floats  # (n, n): L, below the diagonal
    variances: Floats  # (n,): D
    drift: Floats  # (drifting, 4): a tick's variance, the recent corrections' sum and its expected square, and a scale


class SigmaFilter(NamedTuple):
    model: Setting[Parts]
    point: Scratch[Point]
    unscented: bool
    states: int  # of the model's, how many are uncertain
    shared: Indices  # noises that reach both the state and the outputs
    estimated: Indices  # parameters
    loads: int
    turns: Setting[Floats]  # of each output that is an angle, and otherwise 0
    process: Floats  # (noises, states): how each moves the state
    sensing: Floats  # (noises, outputs): and the outputs
    inputs: Scratch[Floats]
    sums: Scratch[Regression]  # of the states and then the outputs
    images: Scratch[Floats]  # (2n + 2, n + outputs): of the points, and last the shift of their mean
    sample: Scratch[Floats]


@inlined
def _place(sigma: SigmaFilter, estimate: Estimate, direction: int, reach: float) -> None:
    """Put the model's point so many deviations along a direction."""
    point, at, z, n = sigma.point, sigma.point.at, sigma.sample, sigma.sample.size
    reach *= math.sqrt(estimate.variances[direction])
    for i in range(n):
        z[i] = estimate.mean[i] + reach * (estimate.factor[direction, i] if i < direction else 1.0 * (i == direction))
    copy_values(z, 0, point.values, 0, sigma.states)
    copy_values(estimate.mean, n, point.values, sigma.states, at.inputs - sigma.states)
    for k in range(sigma.shared.size):
        point.values[at.noise + sigma.shared[k]] = z[sigma.states + k]
    first = sigma.states + sigma.shared.size
    for k in range(sigma.estimated.size):
        point.parameters[sigma.estimated[k]] = z[first + k]
    for k in range(sigma.inputs.size):
        load = z[first + sigma.estimated.size + k] if k < sigma.loads else 0.0
        point.values[at.inputs + k] = sigma.inputs[k] + load + z[n - sigma.inputs.size + k]


@outlined
def _transform(sigma: SigmaFilter, estimate: Estimate, forward: bool) -> float:
    """Pass the points through `f`, or else `h`, and start `sigma.sums` on their scatter.

    Their mean is left in the first row of `sigma.images`. Returns NaN if the model fails at the mean, and otherwise 0.
    """
    at, values, n, images = sigma.point.at, sigma.point.values, sigma.sample.size, sigma.images
    count, width, broken = 0, images.shape[1], 0.0
    for k in range(n):
        count += estimate.variances[k] > 0.0
    reach, row = math.sqrt(max(count, 1)) if sigma.unscented else CLOSE, 0
    for place in range(2 * n, -1, -1):
        if place == 0 or estimate.variances[(place - 1) // 2] > 0.0:
            _place(sigma, estimate, max(place - 1, 0) // 2, reach * (place > 0) * (1.0 if place % 2 else -1.0))
            row = (row + 1) * (place > 0)
            copy_values(sigma.sample, 0, images[row], 0, n)
            if forward:
                f(sigma.model[0], sigma.point)
                copy_values(values, at.following, images[row], 0, sigma.states)
            else:
                h(sigma.model[0], sigma.point)
            for k in range(width - n):
                images[row, n + k] = 0.0 if forward else values[at.measured + k]
    for k in range(0 if forward else width - n):
        for row in range(1, 2 * count + 1):
            images[row, n + k] = nearest_turn(images[row, n + k], images[0, n + k], sigma.turns[k])
    for row in range(1, 2 * count + 1):  # a point outside the model's domain is mirrored from its twin
        for i in range(width):
            if not np.isfinite(images[row, i]):
                twin = images[row + 1 if row % 2 else row - 1, i]
                images[row, i] = 2.0 * images[0, i] - twin if np.isfinite(twin) else images[0, i]
    for i in range(width):
        total = 0.0
        for row in range(1, 2 * count + 1):
            total += images[row, i] - images[0, i]
        images[-1, i], broken = total / (2 * count) if sigma.unscented and count else 0.0, broken + 0.0 * images[0, i]
    _scatter(sigma, count, reach)
    return broken


@inlined
def _scatter(sigma: SigmaFilter, count: int, reach: float) -> None:
    """Each pair of points gives a difference and, for the unscented filter, a curvature."""
    images, sums, work = sigma.images, sigma.sums, sigma.sums.work
    clear(sums)
    for pair in range(count):
        for part in range(1 + sigma.unscented):
            for i in range(work.size):
                below, above = images[2 * pair + 1, i], images[2 * pair + 2, i]
                work[i] = above + below - 2.0 * (images[0, i] + images[-1, i]) if part else above - below
                work[i] *= abs(work[i]) > 1e-14 * abs(above)
            add_scatter(sums, work, 0.25 / (reach * reach))
    for i in range(work.size):
        images[0, i], work[i] = (
            images[0, i] + images[-1, i],
            images[-1, i] * (abs(images[-1, i]) > 1e-14 * abs(images[0, i])),
        )
    if sigma.unscented:
        add_scatter(sums, work, 2.0)


@outlined
def add_scatter(sums: Regression, row: Floats, weight: float) -> None:
    for i in range(row.size):
        sums.extent[i] = max(sums.extent[i], abs(row[i]))
    givens_update(sums, row, 0.0, weight)


@inlined
def _add_along(sigma: SigmaFilter, source: Floats, first: int, variance: float) -> None:
    for i in range(sigma.sums.work.size):
        sigma.sums.work[i] = source[i - first] if first <= i < first + source.size else 0.0
    add_scatter(sigma.sums, sigma.sums.work, variance)


@inlined
def _add_to(sigma: SigmaFilter, place: int, variance: float) -> None:
    for i in range(sigma.sums.work.size):
        sigma.sums.work[i] = 1.0 * (i == place)
    add_scatter(sigma.sums, sigma.sums.work, variance)


@inlined
def _keep(sigma: SigmaFilter, estimate: Estimate) -> None:
    for k in range(estimate.variances.size):
        estimate.variances[k] = sigma.sums.precision[k]
        copy_values(sigma.sums.factor[k], 0, estimate.factor[k], 0, k)


@inlined
def variance_of(factor: Floats, variances: Floats, i: int) -> float:
    total = variances[i]
    for k in range(i + 1, variances.size):
        total += variances[k] * factor[k, i] ** 2
    return total


@outlined
def linearise_noise(sigma: SigmaFilter, estimate: Estimate) -> None:
    at, values = sigma.point.at, sigma.point.values
    for source in range(-1, len(sigma.process)):
        _place(sigma, estimate, 0, 0.0)
        own = source >= 0
        for shared in sigma.shared:
            own &= shared != source
        if own:
            values[at.noise + source] = CLOSE
        f(sigma.model[0], sigma.point)
        h(sigma.model[0], sigma.point)
        for i in range(sigma.states + sigma.sensing.shape[1]):
            value = values[at.following + i] if i < sigma.states else values[at.measured + i - sigma.states]
            if source < 0:
                sigma.images[0, i] = value
                continue
            slope = (value - sigma.images[0, i]) / CLOSE if own and np.isfinite(value - sigma.images[0, i]) else 0.0
            if i < sigma.states:
                sigma.process[source, i] = slope
            else:
                sigma.sensing[source, i - sigma.states] = slope
        if own:
            values[at.noise + source] = 0.0


@outlined
def expect_outputs(sigma: SigmaFilter, estimate: Estimate) -> None:
    """Leave the outputs' mean after the states in `sigma.images[0]`, and their joint covariance in `sigma.sums`."""
    _transform(sigma, estimate, False)
    for source in range(len(sigma.sensing)):
        if dot(sigma.sensing[source], sigma.sensing[source]) > 0.0:
            _add_along(sigma, sigma.sensing[source], sigma.sample.size, 1.0)


@outlined
def correct(sigma: SigmaFilter, estimate: Estimate, gate: RevisedGate, tick: int, outputs: Floats) -> None:
    """The measurement update. An output that is NaN or wild is left out."""
    n, sums, errors = sigma.sample.size, sigma.sums, sigma.images[1]
    expect_outputs(sigma, estimate)
    for k in range(outputs.size):
        expected, deviation = sigma.images[0, n + k], math.sqrt(variance_of(sums.factor, sums.precision, n + k))
        value = nearest_turn(outputs[k], expected, sigma.turns[k])
        believed = not np.isnan(value - expected) and admits_at(gate, tick, k, value, value - expected, deviation)
        outputs[k] = value if believed else np.nan
    for k in range(outputs.size - 1, -1, -1):  # marginalise each missing one, by giving its row to those before it
        if np.isnan(outputs[k] - sigma.images[0, n + k]):
            for i in range(sums.work.size):
                sums.work[i] = sums.factor[n + k, i] if i < n + k else 0.0
            variance, sums.precision[n + k] = sums.precision[n + k], 0.0
            givens_update(sums, sums.work, 0.0, variance)
    for i in range(errors.size):
        errors[i] = outputs[i - n] - sigma.images[0, i] if i >= n else 0.0
    for k in range(errors.size - 1, n - 1, -1):
        for i in range(k if sums.precision[k] > 0.0 and not np.isnan(errors[k]) else 0):
            errors[i] -= sums.factor[k, i] * errors[k]
    first = sigma.states + sigma.shared.size
    for k in range(len(estimate.drift)):
        before = variance_of(estimate.factor, estimate.variances, first + k)
        learned = before - variance_of(sums.factor, sums.precision[:n], first + k)
        _adapt_drift(estimate.drift[k], -errors[first + k], learned, before)
    for i in range(n):
        estimate.mean[i] -= errors[i]
    _keep(sigma, estimate)


@inlined
def _adapt_drift(drift: Floats, correction: float, expected: float, variance: float) -> None:
    """If the rate of drift is right, a quantity's corrections are white. If they keep one sign, it is too low."""
    if expected > 1e-12 * variance:
        rate = min(expected / variance, 0.25)
        drift[CORRECTION] += correction - rate * drift[CORRECTION]
        drift[EXPECTED] = (1.0 - rate) ** 2 * drift[EXPECTED] + expected
        excess = min(drift[CORRECTION] ** 2 / drift[EXPECTED], 16.0) - 1.0
        drift[VARIANCE] *= math.exp(WHITENING * rate * excess)
        drift[VARIANCE] = min(max(drift[VARIANCE], (1e-6 * drift[SCALE]) ** 2), (0.1 * drift[SCALE]) ** 2)


@outlined
def propagate_estimate(sigma: SigmaFilter, estimate: Estimate) -> None:
    """The time update. The errors of guessed inputs are carried over, for `renew_guess` to scale."""
    n, at, first = sigma.sample.size, sigma.point.at, sigma.states + sigma.shared.size
    if _transform(sigma, estimate, True) != 0.0:  # the mean has left the model's domain, so it waits for readings
        for i in range(sigma.states):
            estimate.variances[i] = 2.0 * estimate.variances[i] + (1e-3 * estimate.mean[i]) ** 2
        return
    copy_values(sigma.images[0], 0, estimate.mean, 0, sigma.states)
    copy_values(sigma.point.values, at.following + sigma.states, estimate.mean, n, at.inputs - sigma.states)
    for source in range(len(sigma.process)):
        if dot(sigma.process[source], sigma.process[source]) > 0.0:
            _add_along(sigma, sigma.process[source], 0, 1.0)
    for k in range(len(estimate.drift)):
        _add_to(sigma, first + k, estimate.drift[k, VARIANCE])
    for k in range(sigma.states, first):
        estimate.mean[k] = 0.0
        _renew(sigma, k, 0.0, 1.0)
    _keep(sigma, estimate)


@outlined
def _renew(sigma: SigmaFilter, place: int, kept: float, variance: float) -> None:
    """Replace a state by a share of itself, plus fresh noise."""
    sums, before = sigma.sums, sigma.sums.precision[place]
    for k in range(place + 1, sigma.sample.size):
        sums.factor[k, place] *= kept
    for i in range(sums.work.size):
        sums.work[i] = sums.factor[place, i] if i < place else kept * (i == place)
        sums.factor[place, i] = 0.0
    sums.precision[place] = 0.0
    givens_update(sums, sums.work, 0.0, before)
    _add_to(sigma, place, variance)


@outlined
def renew_guess(sigma: SigmaFilter, estimate: Estimate, k: int, kept: float, variance: float) -> None:
    """Input k's error at the coming tick: a share of the last one, and a fresh part with this variance."""
    place = sigma.sample.size - sigma.inputs.size + k
    clear(sigma.sums)
    for i in range(estimate.variances.size):
        sigma.sums.precision[i] = estimate.variances[i]
        copy_values(estimate.factor[i], 0, sigma.sums.factor[i], 0, i)
    estimate.mean[place] *= kept
    _renew(sigma, place, kept, variance)
    _keep(sigma, estimate)


@outlined
def simulate_mean(sigma: SigmaFilter, estimate: Estimate, output: int, response: Floats) -> None:
    """An output at this tick and the next ones, with `sigma.inputs` held."""
    _place(sigma, estimate, 0, 0.0)
    at, values = sigma.point.at, sigma.point.values
    for j in range(response.size):
        h(sigma.model[0], sigma.point)
        response[j] = (
            values[at.measured + output] if j == 0 or np.isfinite(values[at.measured + output]) else response[j - 1]
        )
        f(sigma.model[0], sigma.point)
        copy_values(values, at.following, values, 0, at.inputs)
        for shared in sigma.shared:
            values[at.noise + shared] = 0.0
