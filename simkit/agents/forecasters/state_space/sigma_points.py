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

from simkit.agents.forecasters.state_space.drift import VARIANCE, adapt_drift
from simkit.compiling.blocks import Parts
from simkit.compiling.fields import Floats, Indices, Scratch, Setting
from simkit.compiling.kernels import inlined, outlined
from simkit.core.simulation.plant import copy_values
from simkit.interfaces.ports import Point, f, h
from simkit.methods.kalman import dot
from simkit.methods.regression import Regression, clear, givens_update
from simkit.signals.wild_readings import RevisedGate, admits_at, nearest_turn

CLOSE = 0.01  # standard deviations from the mean, at which the extended filter takes its differences
NOISE_REFRESH = 16  # ticks between two linearisations of how the noise enters
ROUNDING = 1e-14  # of a value; a smaller difference from it is zero
CENTRE_WEIGHT = 2.0  # β, which is best for a Gaussian
# While the mean is outside the model's domain, each variance doubles, and gains this share of the mean, squared.
LOST_SHARE = 1e-3


class Estimate(NamedTuple):
    """The distribution of the filter's n states."""

    mean: Floats  # (n + past inputs,)
    factor: Floats  # (n, n): L, below the diagonal
    variances: Floats  # (n,): D
    drift: Floats  # a row for each quantity that drifts, as the module `drift` lays it out


class SigmaFilter(NamedTuple):
    """A model, the layout of the filter's state, and the room to pass points through the model."""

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
    sums: Scratch[Regression]  # the joint covariance of the states and then the outputs
    images: Scratch[Floats]  # (2n + 2, n + outputs): of the centre, of each pair of points, and the shift of their mean
    sample: Scratch[Floats]  # (n,): the point in hand


@inlined
def first_drifting(sigma: SigmaFilter) -> int:
    """Where the parameters, and after them the loads, begin in the filter's state."""
    return int(sigma.states + sigma.shared.size)


@inlined
def _place(sigma: SigmaFilter, estimate: Estimate, direction: int, deviations: float) -> None:
    """Put the model's point so many standard deviations from the mean, along one row of the factor."""
    point = sigma.point
    at = point.at
    sample = sigma.sample
    distance = deviations * math.sqrt(estimate.variances[direction])
    for i in range(sample.size):
        sample[i] = estimate.mean[i]
    for i in range(direction):
        sample[i] += distance * estimate.factor[direction, i]
    sample[direction] += distance

    copy_values(sample, 0, point.values, 0, sigma.states)
    copy_values(estimate.mean, sample.size, point.values, sigma.states, at.inputs - sigma.states)
    for k in range(sigma.shared.size):
        point.values[at.noise + sigma.shared[k]] = sample[sigma.states + k]
    first_parameter = first_drifting(sigma)
    for k in range(sigma.estimated.size):
        point.parameters[sigma.estimated[k]] = sample[first_parameter + k]
    first_load = first_parameter + sigma.estimated.size
    first_guess = sample.size - sigma.inputs.size
    for k in range(sigma.inputs.size):
        load = sample[first_load + k] if k < sigma.loads else 0.0
        point.values[at.inputs + k] = sigma.inputs[k] + load + sample[first_guess + k]


@outlined
def _pass_point(sigma: SigmaFilter, image: Floats, forward: bool) -> None:
    """Pass the point in hand through `f`, or else `h`. Its image is the filter's state and then the outputs."""
    at = sigma.point.at
    values = sigma.point.values
    size = sigma.sample.size
    copy_values(sigma.sample, 0, image, 0, size)
    if forward:
        f(sigma.model[0], sigma.point)
        copy_values(values, at.following, image, 0, sigma.states)
    else:
        h(sigma.model[0], sigma.point)
    for k in range(image.size - size):
        image[size + k] = 0.0 if forward else values[at.measured + k]


@inlined
def _unwrap_angles(sigma: SigmaFilter, pairs: int) -> None:
    """Move each point's angles by whole turns, to be near the centre's."""
    images = sigma.images
    for k in range(sigma.turns.size):
        column = sigma.sample.size + k
        for row in range(1, 2 * pairs + 1):
            images[row, column] = nearest_turn(images[row, column], images[0, column], sigma.turns[k])


@inlined
def _mirror_failures(images: Floats, pairs: int) -> None:
    """A point outside the model's domain gets the mirror image of its twin, or failing that the centre's image."""
    for row in range(1, 2 * pairs + 1):
        twin_row = row + 1 if row % 2 else row - 1
        for i in range(images.shape[1]):
            if not np.isfinite(images[row, i]):
                twin = images[twin_row, i]
                images[row, i] = 2.0 * images[0, i] - twin if np.isfinite(twin) else images[0, i]


@inlined
def _find_shift(sigma: SigmaFilter, pairs: int) -> None:
    """Leave in the last row how far the points' mean is from the centre. The extended filter takes that as zero."""
    images = sigma.images
    for i in range(images.shape[1]):
        total = 0.0
        for row in range(1, 2 * pairs + 1):
            total += images[row, i] - images[0, i]
        images[-1, i] = total / (2 * pairs) if sigma.unscented and pairs else 0.0


@inlined
def _beyond_rounding(difference: float, size: float) -> float:
    return 0.0 if abs(difference) <= ROUNDING * abs(size) else difference


@inlined
def _scatter(sigma: SigmaFilter, pairs: int, deviations: float) -> None:
    """Start `sigma.sums` on the points' covariance, and move the first image to their mean.

    Each pair of points gives a difference and, for the unscented filter, a curvature.
    """
    images = sigma.images
    sums = sigma.sums
    row = sums.work
    weight = 0.25 / (deviations * deviations)
    clear(sums)
    for pair in range(pairs):
        below = images[2 * pair + 1]
        above = images[2 * pair + 2]
        for i in range(row.size):
            row[i] = _beyond_rounding(above[i] - below[i], above[i])
        add_scatter(sums, row, weight)
        if sigma.unscented:
            for i in range(row.size):
                mean = images[0, i] + images[-1, i]
                row[i] = _beyond_rounding(above[i] + below[i] - 2.0 * mean, above[i])
            add_scatter(sums, row, weight)
    for i in range(row.size):
        row[i] = _beyond_rounding(images[-1, i], images[0, i])
        images[0, i] += images[-1, i]
    if sigma.unscented:
        add_scatter(sums, row, CENTRE_WEIGHT)


@outlined
def _transform(sigma: SigmaFilter, estimate: Estimate, forward: bool) -> bool:
    """The unscented transform through `f`, or else `h`. Returns whether the model could be evaluated at the mean.

    The mean is left in the first row of `sigma.images`, and the covariance in `sigma.sums`.
    """
    images = sigma.images
    pairs = 0
    for direction in range(sigma.sample.size):
        if estimate.variances[direction] > 0.0:
            pairs += 1
    deviations = math.sqrt(max(pairs, 1)) if sigma.unscented else CLOSE

    row = 1
    for direction in range(sigma.sample.size - 1, -1, -1):
        if estimate.variances[direction] > 0.0:
            for side in range(2):
                _place(sigma, estimate, direction, deviations if side else -deviations)
                _pass_point(sigma, images[row], forward)
                row += 1
    _place(sigma, estimate, 0, 0.0)  # the centre goes last, so that the model's point is left there
    _pass_point(sigma, images[0], forward)

    is_in_domain = True
    for i in range(images.shape[1]):
        if not np.isfinite(images[0, i]):
            is_in_domain = False
    if not forward:
        _unwrap_angles(sigma, pairs)
    _mirror_failures(images, pairs)
    _find_shift(sigma, pairs)
    _scatter(sigma, pairs, deviations)
    return is_in_domain


@outlined
def add_scatter(sums: Regression, row: Floats, weight: float) -> None:
    """Add `weight` times the outer product of `row`, which is used up, to a covariance."""
    for i in range(row.size):
        sums.extent[i] = max(sums.extent[i], abs(row[i]))
    givens_update(sums, row, 0.0, weight)


@inlined
def _add_noise(sigma: SigmaFilter, effects: Floats, first: int) -> None:
    """Add a noise of unit variance, which has these effects on the entries from `first` on."""
    row = sigma.sums.work
    if dot(effects, effects) > 0.0:
        for i in range(row.size):
            row[i] = effects[i - first] if first <= i < first + effects.size else 0.0
        add_scatter(sigma.sums, row, 1.0)


@inlined
def _add_variance(sigma: SigmaFilter, place: int, variance: float) -> None:
    """Add an independent noise to one entry."""
    row = sigma.sums.work
    for i in range(row.size):
        row[i] = 0.0
    row[place] = 1.0
    add_scatter(sigma.sums, row, variance)


@inlined
def _keep_covariance(sigma: SigmaFilter, estimate: Estimate) -> None:
    """Copy the states' part of `sigma.sums` into the estimate."""
    for k in range(estimate.variances.size):
        estimate.variances[k] = sigma.sums.precision[k]
        copy_values(sigma.sums.factor[k], 0, estimate.factor[k], 0, k)


@inlined
def variance_of(factor: Floats, variances: Floats, i: int) -> float:
    """Entry (i, i) of L'DL."""
    total = variances[i]
    for k in range(i + 1, variances.size):
        total += variances[k] * factor[k, i] ** 2
    return total


@outlined
def _respond_to_noise(sigma: SigmaFilter, estimate: Estimate, source: int, size: float, response: Floats) -> None:
    """The next state and then the outputs, from the mean, with one noise of this size. A source of -1 is none."""
    at = sigma.point.at
    values = sigma.point.values
    _place(sigma, estimate, 0, 0.0)
    if source >= 0:
        values[at.noise + source] = size
    f(sigma.model[0], sigma.point)
    h(sigma.model[0], sigma.point)
    copy_values(values, at.following, response, 0, sigma.states)
    copy_values(values, at.measured, response, sigma.states, sigma.sensing.shape[1])
    if source >= 0:
        values[at.noise + source] = 0.0


@outlined
def linearise_noise(sigma: SigmaFilter, estimate: Estimate) -> None:
    """Find by differences how each noise moves the state and the outputs. A shared one is a state, and is left out."""
    quiet = sigma.images[0]
    disturbed = sigma.images[1]
    _respond_to_noise(sigma, estimate, -1, 0.0, quiet)
    for source in range(len(sigma.process)):
        is_shared = False
        for shared in sigma.shared:
            if shared == source:
                is_shared = True
        if is_shared:
            continue
        _respond_to_noise(sigma, estimate, source, CLOSE, disturbed)
        for i in range(sigma.states + sigma.sensing.shape[1]):
            change = disturbed[i] - quiet[i]
            slope = change / CLOSE if np.isfinite(change) else 0.0
            if i < sigma.states:
                sigma.process[source, i] = slope
            else:
                sigma.sensing[source, i - sigma.states] = slope


@outlined
def expect_outputs(sigma: SigmaFilter, estimate: Estimate) -> None:
    """Leave the outputs' mean after the states in `sigma.images[0]`, and their joint covariance in `sigma.sums`."""
    _transform(sigma, estimate, False)
    for source in range(len(sigma.sensing)):
        _add_noise(sigma, sigma.sensing[source], sigma.sample.size)


@inlined
def _screen(sigma: SigmaFilter, gate: RevisedGate, tick: int, outputs: Floats) -> None:
    """Unwrap the outputs that are angles, and make NaN of those that are outliers."""
    for k in range(outputs.size):
        place = sigma.sample.size + k
        expected = sigma.images[0, place]
        deviation = math.sqrt(variance_of(sigma.sums.factor, sigma.sums.precision, place))
        value = nearest_turn(outputs[k], expected, sigma.turns[k])
        error = value - expected
        is_believed = not np.isnan(error) and admits_at(gate, tick, k, value, error, deviation)
        outputs[k] = value if is_believed else np.nan


@inlined
def _marginalise(sums: Regression, place: int) -> None:
    """Take an entry out of a joint covariance, by giving its row to the entries before it."""
    for i in range(sums.work.size):
        sums.work[i] = sums.factor[place, i] if i < place else 0.0
    variance = sums.precision[place]
    sums.precision[place] = 0.0
    givens_update(sums, sums.work, 0.0, variance)


@outlined
def correct(sigma: SigmaFilter, estimate: Estimate, gate: RevisedGate, tick: int, outputs: Floats) -> None:
    """The measurement update. An output that is NaN or an outlier is left out."""
    size = sigma.sample.size
    sums = sigma.sums
    expect_outputs(sigma, estimate)
    _screen(sigma, gate, tick, outputs)
    errors = sigma.images[1]  # the points are no longer needed
    for i in range(size):
        errors[i] = 0.0
    for k in range(outputs.size - 1, -1, -1):
        errors[size + k] = outputs[k] - sigma.images[0, size + k]
        if np.isnan(errors[size + k]):
            _marginalise(sums, size + k)

    # Back substitution leaves minus each state's correction in its place.
    for k in range(errors.size - 1, size - 1, -1):
        if sums.precision[k] > 0.0 and not np.isnan(errors[k]):
            for i in range(k):
                errors[i] -= sums.factor[k, i] * errors[k]
    for k in range(len(estimate.drift)):
        place = first_drifting(sigma) + k
        prior_variance = variance_of(estimate.factor, estimate.variances, place)
        explained = prior_variance - variance_of(sums.factor, sums.precision[:size], place)
        adapt_drift(estimate.drift[k], -errors[place], explained, prior_variance)
    for i in range(size):
        estimate.mean[i] -= errors[i]
    _keep_covariance(sigma, estimate)


@outlined
def propagate_estimate(sigma: SigmaFilter, estimate: Estimate) -> None:
    """The time update. The errors of guessed inputs are carried over, for `renew_guess` to scale."""
    at = sigma.point.at
    if not _transform(sigma, estimate, True):  # the mean has left the model's domain, so it waits for readings
        for i in range(sigma.states):
            estimate.variances[i] = 2.0 * estimate.variances[i] + (LOST_SHARE * estimate.mean[i]) ** 2
        return
    past_inputs = at.inputs - sigma.states
    copy_values(sigma.images[0], 0, estimate.mean, 0, sigma.states)
    copy_values(sigma.point.values, at.following + sigma.states, estimate.mean, sigma.sample.size, past_inputs)
    for source in range(len(sigma.process)):
        _add_noise(sigma, sigma.process[source], 0)
    for k in range(len(estimate.drift)):
        _add_variance(sigma, first_drifting(sigma) + k, estimate.drift[k, VARIANCE])
    for shared in range(sigma.states, first_drifting(sigma)):
        estimate.mean[shared] = 0.0
        _renew(sigma, shared, 0.0, 1.0)
    _keep_covariance(sigma, estimate)


@outlined
def _renew(sigma: SigmaFilter, place: int, kept: float, variance: float) -> None:
    """In `sigma.sums`, replace a state by the share `kept` of itself, plus fresh noise."""
    sums = sigma.sums
    for k in range(place + 1, sigma.sample.size):
        sums.factor[k, place] *= kept
    for i in range(sums.work.size):
        sums.work[i] = sums.factor[place, i] if i < place else 0.0
        sums.factor[place, i] = 0.0
    sums.work[place] = kept
    old_variance = sums.precision[place]
    sums.precision[place] = 0.0
    givens_update(sums, sums.work, 0.0, old_variance)
    _add_variance(sigma, place, variance)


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
    _keep_covariance(sigma, estimate)


@outlined
def simulate_mean(sigma: SigmaFilter, estimate: Estimate, output: int, response: Floats) -> None:
    """An output at this tick and the next ones, with `sigma.inputs` held. Where the model fails, it holds still."""
    at = sigma.point.at
    values = sigma.point.values
    _place(sigma, estimate, 0, 0.0)
    for j in range(response.size):
        h(sigma.model[0], sigma.point)
        value = values[at.measured + output]
        response[j] = value if j == 0 or np.isfinite(value) else response[j - 1]
        f(sigma.model[0], sigma.point)
        copy_values(values, at.following, values, 0, at.inputs)
        for shared in sigma.shared:
            values[at.noise + shared] = 0.0
