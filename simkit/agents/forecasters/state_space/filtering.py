"""A Kalman filter that follows a history, going back for values that come late. Forecasters and LQG share it."""

import math
from typing import NamedTuple

import numpy as np
from scipy import linalg

from simkit.compiling.fields import Floats, Scratch, Setting
from simkit.compiling.kernels import inlined
from simkit.interfaces.context import Actuators, Context, unlimited
from simkit.interfaces.history import History, read, ring_size, slot
from simkit.methods.kalman import Propagator, dot, measure, new_propagator, propagate, spread
from simkit.methods.linear import LinearModel, covariance_inverse, markov_parameters, scales_of
from simkit.methods.scaling import Scales
from simkit.signals.wild_readings import RevisedGate, admits_at, nearest_turn, new_revised_gate

SETTLING_TICKS = 20_000  # at most, for a gain
SETTLED_GAIN = 1e-11  # of a state's deviation: the most that its correction may still change in a tick
DISTURBANCE_SHARE = 0.2  # how far a tick of unmodelled load moves the output, against the modelled noise
EARLY_TICKS = 10  # beyond the model's order, over which a load's effect is taken
LEAST_EARLY_RESPONSE = 0.05  # of the whole; a slow plant of high order would otherwise be given a boundless load
ASSUMED_NOISE = 1e-6  # of the response to an input's whole range, on a plant without noise


class Filter(NamedTuple):
    """The state is the model's, then its measurement noise, then a constant 1."""

    propagator: Propagator
    B: Setting[Floats]
    C: Setting[Floats]
    D: Setting[Floats]
    means: Floats  # (slots, n), a ring: each tick's state before its outputs are known
    covariances: Floats  # (slots, n, n)
    mean: Floats  # the newest tick's, after them
    covariance: Floats
    gate: RevisedGate
    turns: Setting[Floats]  # of each output that is an angle, and otherwise 0
    work: Scratch[Floats]


def _assumed_noise(deviations: Floats, scales: Scales, limits: Actuators) -> Floats:
    """A standard deviation for each output that the model gives none, and 0 for the others.

    A filter that trusts such an output completely inverts the plant to find the load. That leaves the loop without
    margins, and its gain is then decided by rounding. Only the ratio of this noise to the load's sets the gain.
    """
    is_noisy = deviations > 0
    if is_noisy.any():
        size = np.min(deviations[is_noisy] / scales.outputs[is_noisy])
    else:
        spans = (limits.high - limits.low) / scales.inputs
        spans = spans[np.isfinite(spans) & (spans > 0)]
        size = ASSUMED_NOISE * (spans.min() if spans.size else 1 / scales.inputs.max())
    return np.where(is_noisy, 0.0, size * scales.outputs)


def _load_variances(plant: LinearModel, deviations: Floats, scales: Scales) -> Floats:
    """For each input, the variance that its load gains in a tick. `deviations` are those of the outputs' noise."""
    step_response = markov_parameters(plant, len(plant.A) + EARLY_TICKS).cumsum(axis=0)
    early_response = np.abs(step_response).max(axis=0)
    response = np.maximum(early_response, LEAST_EARLY_RESPONSE * scales.outputs[:, None] / scales.inputs)
    variances = np.min(DISTURBANCE_SHARE * deviations[:, None] / response, axis=0) ** 2
    variances[~early_response.any(axis=0)] = 0.0  # no output would show it
    return variances


def with_load(model: LinearModel, context: Context) -> LinearModel:
    """Append to the state a random-walk load on each input that is moved. Following it gives integral action."""
    p, n = model.C.shape
    m = len(context.moved)
    plant = LinearModel(model.A, model.B[:, :m], model.C, model.D[:, :m])
    scales = scales_of(plant)
    output_noise = model.noise[n:, n:] + model.C @ model.noise[:n, :n] @ model.C.T
    deviations = np.sqrt(np.abs(np.diag(output_noise)))
    assumed = _assumed_noise(deviations, scales, context.loop.actuators or unlimited(m))
    load_noise = np.diag(_load_variances(plant, deviations + assumed, scales))

    noise = linalg.block_diag(model.noise, load_noise)
    noise[n : n + p, n : n + p] += np.diag(assumed**2)
    sensors_last = [*range(n), *range(n + p, n + p + m), *range(n, n + p)]
    A = np.block([[plant.A, plant.B], [np.zeros((m, n)), np.eye(m)]])
    B = np.vstack([model.B, np.zeros((m, model.B.shape[1]))])
    return LinearModel(
        A=A,
        B=B,
        C=np.hstack([plant.C, plant.D]),
        D=model.D,
        noise=noise[np.ix_(sensors_last, sensors_last)],
        state_offset=np.append(model.state_offset, np.zeros(m)),
        output_offset=model.output_offset,
        initial_mean=np.append(model.initial_mean, np.zeros(m)),
        initial_covariance=linalg.block_diag(model.initial_covariance, load_noise),
    )


def new_filter(model: LinearModel, context: Context) -> Filter:
    """A filter at the model's initial distribution."""
    p, m = model.D.shape
    n = len(model.A)
    size = n + p + 1
    Q = model.noise[:n, :n]
    S = model.noise[:n, n:]
    R = model.noise[n:, n:]
    explained = S @ covariance_inverse(R)  # the part of the process noise that the measurement noise tells
    A = np.zeros((size, size))
    A[:n] = np.hstack([model.A, explained, model.state_offset[:, None]])
    A[-1, -1] = 1.0
    propagator = new_propagator(A, linalg.block_diag(Q - explained @ S.T, R, 0.0))
    B = np.vstack([model.B, np.zeros((p + 1, m))])
    C = np.hstack([model.C, np.eye(p), model.output_offset[:, None]])

    slots = ring_size(context.links.max_delay + 1)
    means = np.zeros((slots, size))
    covariances = np.zeros((slots, size, size))
    means[0] = np.concatenate([model.initial_mean, np.zeros(p), [1.0]])
    covariances[0] = linalg.block_diag(model.initial_covariance, R, 0.0)
    return Filter(
        propagator=propagator,
        B=B,
        C=C,
        D=np.array(model.D, order="C"),
        means=means,
        covariances=covariances,
        mean=means[0].copy(),
        covariance=covariances[0].copy(),
        gate=new_revised_gate(p, slots, context.loop.controlling),
        turns=context.turns,
        work=np.zeros(size),
    )


@inlined
def _measurement_update(state: Filter, history: History, tick: int, inputs: Floats, input_variance: Floats) -> None:
    """Condition on each output of a tick in turn. One that a guessed input feeds through to is left out."""
    for output in range(state.C.shape[0]):
        value = read(history, tick, output) - dot(state.D[output], inputs)
        for k in range(inputs.size):
            if input_variance[k] > 0.0 and state.D[output, k] != 0.0:
                value = np.nan
        if not np.isnan(value):
            error = nearest_turn(value - dot(state.C[output], state.mean), 0.0, state.turns[output])
            variance = spread(state.covariance, state.C[output], state.work)
            if admits_at(state.gate, tick, output, value, error, math.sqrt(max(variance, 0.0))):
                measure(state.mean, state.covariance, state.C[output], error, variance, state.work)


@inlined
def _time_update(state: Filter, tick: int, inputs: Floats, input_variance: Floats) -> None:
    """Predict the next tick's state, into the ring."""
    following = slot(state.means, tick + 1)
    size = state.mean.size
    for i in range(size):
        state.means[following, i] = dot(state.propagator.A[i], state.mean) + dot(state.B[i], inputs)
    propagate(state.propagator, state.covariance, state.covariances[following])
    for k in range(inputs.size):
        if input_variance[k] > 0.0:
            for i in range(size):
                for j in range(size):
                    state.covariances[following, i, j] += input_variance[k] * state.B[i, k] * state.B[j, k]


@inlined
def filter_tick(state: Filter, history: History, tick: int, inputs: Floats, input_variance: Floats) -> None:
    """Take in one tick's outputs, and predict the next tick's state. An input that was guessed has a variance."""
    present = slot(state.means, tick)
    for i in range(state.mean.size):
        state.mean[i] = state.means[present, i]
        for j in range(state.mean.size):
            state.covariance[i, j] = state.covariances[present, i, j]
    _measurement_update(state, history, tick, inputs, input_variance)
    _time_update(state, tick, inputs, input_variance)


def settled_gain(state: Filter) -> Floats:
    """Kalman's gain once it has stopped changing, for all of the state but its constant."""
    A = state.propagator.A[:-1, :-1]
    Q = state.propagator.Q[:-1, :-1]
    C = state.C[:, :-1]
    covariance = state.covariances[0, :-1, :-1]
    gain = np.zeros(C.T.shape)
    for tick in range(SETTLING_TICKS):
        before = gain
        innovations = C @ covariance @ C.T
        gain = covariance @ C.T @ covariance_inverse(innovations)
        covariance = A @ (covariance - gain @ C @ covariance) @ A.T + Q
        deviations = np.sqrt(np.abs(np.diag(innovations)))
        change = np.abs(gain - before) @ deviations  # of each state's correction, in its own unit
        if tick > len(A) and (change <= SETTLED_GAIN * np.sqrt(np.abs(np.diag(covariance)))).all():
            break
    return gain
