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


def with_load(model: LinearModel, context: Context) -> LinearModel:
    """Append to the state a random-walk load on each input that is moved. Following it gives integral action."""
    p = len(model.C)
    n = len(model.A)
    m = len(context.moved)
    plant = LinearModel(model.A, model.B[:, :m], model.C, model.D[:, :m])
    scales = scales_of(plant)
    deviations = np.sqrt(np.abs(np.diag(model.noise[n:, n:] + model.C @ model.noise[:n, :n] @ model.C.T)))
    assumed = _assumed_noise(deviations, scales, context.loop.actuators or unlimited(m))

    early_response = np.abs(markov_parameters(plant, n + EARLY_TICKS).cumsum(axis=0)).max(axis=0)
    response = np.maximum(early_response, LEAST_EARLY_RESPONSE * scales.outputs[:, None] / scales.inputs)
    load = np.min(DISTURBANCE_SHARE * (deviations + assumed)[:, None] / response, axis=0) ** 2
    load[~early_response.any(axis=0)] = 0.0  # no output would show it
    noise = linalg.block_diag(model.noise, np.diag(load))
    noise[n : n + p, n : n + p] += np.diag(assumed**2)
    order = [*range(n), *range(n + p, n + p + m), *range(n, n + p)]
    return LinearModel(
        np.block([[model.A, model.B[:, :m]], [np.zeros((m, n)), np.eye(m)]]),
        np.vstack([model.B, np.zeros((m, model.B.shape[1]))]),
        np.hstack([model.C, model.D[:, :m]]),
        model.D,
        noise[np.ix_(order, order)],
        np.append(model.state_offset, np.zeros(m)),
        model.output_offset,
        np.append(model.initial_mean, np.zeros(m)),
        linalg.block_diag(model.initial_covariance, np.diag(load)),
    )


def new_filter(model: LinearModel, context: Context) -> Filter:
    (p, m), n = model.D.shape, len(model.A)
    Q, S, R = model.noise[:n, :n], model.noise[:n, n:], model.noise[n:, n:]
    explained = S @ covariance_inverse(R)  # the part of w that v tells
    A = np.zeros((n + p + 1, n + p + 1))
    A[:n], A[-1, -1] = np.hstack([model.A, explained, model.state_offset[:, None]]), 1.0
    slots = ring_size(context.links.max_delay + 1)
    means, covariances = np.zeros((slots, len(A))), np.zeros((slots, *A.shape))
    means[0] = np.concatenate([model.initial_mean, np.zeros(p), [1.0]])
    covariances[0] = linalg.block_diag(model.initial_covariance, R, 0.0)
    return Filter(
        new_propagator(A, linalg.block_diag(Q - explained @ S.T, R, 0.0)),
        np.vstack([model.B, np.zeros((p + 1, m))]),
        np.hstack([model.C, np.eye(p), model.output_offset[:, None]]),
        np.array(model.D, order="C"),
        means,
        covariances,
        means[0].copy(),
        covariances[0].copy(),
        new_revised_gate(p, slots, context.loop.controlling),
        context.turns,
        np.zeros(len(A)),
    )


@inlined
def filter_tick(state: Filter, history: History, tick: int, inputs: Floats, input_variance: Floats) -> None:
    """Take in one tick's outputs, and predict the next tick's state. An input that was guessed has a variance."""
    at, following, n = slot(state.means, tick), slot(state.means, tick + 1), state.mean.size
    for i in range(n):
        state.mean[i] = state.means[at, i]
        for j in range(n):
            state.covariance[i, j] = state.covariances[at, i, j]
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
    for i in range(n):
        state.means[following, i] = dot(state.propagator.A[i], state.mean) + dot(state.B[i], inputs)
    propagate(state.propagator, state.covariance, state.covariances[following])
    for k in range(inputs.size):
        if input_variance[k] > 0.0:
            for i in range(n):
                for j in range(n):
                    state.covariances[following, i, j] += input_variance[k] * state.B[i, k] * state.B[j, k]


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
