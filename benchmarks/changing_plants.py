"""Random state-space plants that change, and the Kalman filter that is told every matrix at every tick."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from simkit.methods.linear import discretise

TICKS = 4000
WARMUP = 500
KINDS = {
    "nothing": "Nothing",
    "gain ramp": "Gains ramp to 0.5 or 1.7 times",
    "gain jump": "Gains jump halfway",
    "pole ramp": "Pole frequencies ramp to 0.7 or 1.35 times",
    "pole jump": "They jump halfway",
    "noise jump": "Sensor noise variance jumps sixfold",
}


@dataclass
class Run:
    """One run of a plant."""

    nominal: dict  # the settings of the plant as it starts
    outputs: np.ndarray  # (ticks, outputs), as measured
    received: np.ndarray  # the same, with NaN where a reading was lost
    inputs: np.ndarray  # (ticks, inputs)
    limit: dict  # by horizon, the best forecasts of the first output: entry k is for tick k


def rotations(radii, angles, continuous):
    """A stack of block-diagonal matrices, with a pole pair for each radius. `angles` is (ticks, pairs)."""
    matrices = np.zeros((len(angles), 2 * radii.size, 2 * radii.size))
    diagonal = np.log(radii) + 0 * angles if continuous else radii * np.cos(angles)
    across = angles if continuous else radii * np.sin(angles)
    first = 2 * np.arange(radii.size)
    matrices[:, first, first] = diagonal
    matrices[:, first + 1, first + 1] = diagonal
    matrices[:, first, first + 1] = across
    matrices[:, first + 1, first] = -across
    return matrices


def draw(seed, kind, continuous=False, outputs=1, loss=0.0, horizons=(1, 5), fastest=1.5):
    """A plant with one to four pole pairs and one or two white inputs, which give each output unit variance.

    The poles have radii from 0.75 to 0.98, and turn by 0.05 to `fastest` radians in a tick.
    """
    random = np.random.default_rng([seed, list(KINDS).index(kind)])
    pairs = random.integers(1, 5)
    inputs = random.integers(1, 3)
    states = 2 * pairs
    radii = random.uniform(0.75, 0.98, pairs)
    angles = random.uniform(0.05, fastest, pairs)
    ticks = np.arange(TICKS)
    progress = ticks / (TICKS - 1) if kind.endswith("ramp") else np.where(ticks >= TICKS // 2, 1.0, 0.0)
    gains = 1 + np.outer(progress, random.choice([-0.5, 0.7], inputs)) * kind.startswith("gain")
    speeds = 1 + progress * random.choice([-0.3, 0.35]) * kind.startswith("pole")
    noisiness = 1 + 5 * progress * kind.startswith("noise")

    A = rotations(radii, np.outer(speeds, angles), continuous)
    B = random.normal(size=(states, inputs)) * gains[:, None, :]
    Q = np.broadcast_to(random.uniform(0.01, 0.1) * np.eye(states), A.shape)
    nominal = {"A": A[0], "B": B[0], "process_noise": Q[0]}
    if continuous:
        A, B, Q = discretise(A, B, Q, 1.0)
    C = random.normal(size=(outputs, states))
    C /= np.sqrt(np.diag(C @ linalg.solve_discrete_lyapunov(A[0], B[0] @ B[0].T) @ C.T))[:, None]
    R = noisiness[:, None] * random.uniform(0.1, 0.4, outputs) ** 2
    nominal |= {"C": C, "measurement_noise": np.diag(R[0])}
    nominal = {key: matrix.tolist() for key, matrix in nominal.items()}
    nominal |= {"type": "state_space", "time": "continuous" if continuous else "discrete"}

    u = random.normal(size=(TICKS, inputs))
    pushes = np.einsum("tij,tj->ti", B, u)
    shocks = np.einsum("tij,tj->ti", np.linalg.cholesky(Q), random.normal(size=(TICKS, states)))
    x = np.zeros((TICKS, states))
    for tick in range(TICKS - 1):
        x[tick + 1] = A[tick] @ x[tick] + pushes[tick] + shocks[tick]
    y = x @ C.T + np.sqrt(R) * random.normal(size=R.shape)
    received = np.where(random.random(y.shape) < loss, np.nan, y)
    return Run(nominal, y, received, u, best_forecasts(A, pushes, C, Q, R, received, horizons))


def drifting_loop(seed):
    """A scenario with two inputs and two outputs whose gains drift, and the same with the gains as they start."""
    random = np.random.default_rng([seed, len(KINDS)])
    while True:
        pairs = random.integers(1, 4)
        A = rotations(random.uniform(0.75, 0.98, pairs), random.uniform(0.05, 1.0, (1, pairs)), False)[0]
        B = random.normal(size=(2 * pairs, 2))
        C = random.normal(size=(2, 2 * pairs))
        C /= np.sqrt(np.diag(C @ linalg.solve_discrete_lyapunov(A, B @ B.T) @ C.T))[:, None]
        if np.linalg.cond(C @ np.linalg.solve(np.eye(2 * pairs) - A, B)) < 10:  # both set points can be held
            break
    ends = B * random.choice([0.5, 1.7], 2)
    ramps = [[{"start": start, "end": end} for start, end in zip(*rows)] for rows in zip(B.tolist(), ends.tolist())]
    plant = {
        "type": "state_space",
        "time": "discrete",
        "A": A.tolist(),
        "B": B.tolist(),
        "C": C.tolist(),
        "process_noise": random.uniform(0.01, 0.1),
        "measurement_noise": random.uniform(0.1, 0.4) ** 2,
    }
    setpoints = [{"jumps": {tick: 2 * random.normal() for tick in range(first, TICKS, 200)}} for first in (50, 150)]
    steady = {"seed": seed, "steps": TICKS, "warmup": WARMUP, "replications": 1, "setpoint": setpoints}
    return steady | {"environment": plant | {"B": ramps}}, steady | {"environment": plant}


def best_forecasts(A, pushes, C, Q, R, received, horizons):
    """By the Kalman filter that knows the plant at every tick, and the inputs to come."""
    means = np.zeros(pushes.shape)
    covariance = Q[0]
    for tick in range(TICKS - 1):
        mean = means[tick]
        for row, reading, variance in zip(C, received[tick], R[tick]):
            if reading == reading:
                link = covariance @ row
                gain = link / (row @ link + variance)
                mean = mean + gain * (reading - row @ mean)
                covariance = covariance - gain[:, None] * link
        means[tick + 1] = A[tick] @ mean + pushes[tick]
        covariance = A[tick] @ covariance @ A[tick].T + Q[tick]
    forecasts = {}
    for horizon in range(1, max(horizons) + 1):
        if horizon in horizons:
            forecasts[horizon] = means @ C[0]
        means = np.roll(np.einsum("tij,tj->ti", A, means) + pushes, 1, axis=0)
    return forecasts
