"""A resonant plant with sensor noise, for the tests of agents that follow a state-space plant."""

import numpy as np
from scipy.signal import lfilter

import simkit
from simkit.core.simulation.loop import EMPTY
from simkit.interfaces.forecast import means, quantiles

DENOMINATOR = [1, -1.5, 0.7]
NUMERATOR = [0, 0.5, 0.3]


def nominal(numerator=NUMERATOR, denominator=DENOMINATOR, sensor_sd=0.2, process_sd=0.05):
    """The settings of the plant, in observer form."""
    states = max(len(numerator), len(denominator)) - 1
    A = np.eye(states, k=1)
    A[: len(denominator) - 1, 0] = np.negative(denominator[1:])
    return {
        "type": "state_space",
        "time": "discrete",
        "A": A,
        "B": np.pad(numerator[1:], (0, states + 1 - len(numerator)))[:, None],
        "C": np.eye(1, states),
        "process_noise": np.diag(np.eye(states)[0] * process_sd**2),
        "measurement_noise": sensor_sd**2,
    }


def simulated(
    ticks=3000, u=None, gain=1.0, numerator=NUMERATOR, denominator=DENOMINATOR, sensor_sd=0.2, process_sd=0.05
):
    """The output and the input. `gain` and `sensor_sd` may have a value for each tick."""
    white, process, sensor = np.random.default_rng(0).normal(size=(3, ticks))
    u = white if u is None else u
    y = lfilter(numerator, denominator, gain * u) + lfilter([0, process_sd], denominator, process)
    return y + sensor_sd * sensor, u


def replayed(settings, y, u, plant=None, horizon=1, knows_inputs=True):
    """The agent; and for each tick, the forecast of it and the ends of its 90% interval."""
    y = np.reshape(y, (len(y), -1))
    u = np.reshape(u, (len(y), -1))
    targets = ["y"] if y.shape[1] == 1 else [f"y{k + 1}" for k in range(y.shape[1])]
    inputs = ["u"] if u.shape[1] == 1 else [f"u{k + 1}" for k in range(u.shape[1])]
    agent = simkit.make_agent(settings, targets, inputs, plant=plant)
    known = np.full((len(y) + horizon + 1, len(targets) + len(inputs)), np.nan)
    if knows_inputs:
        known[: len(y), len(targets) :] = u
    chunk = EMPTY._replace(values=np.hstack([y, u]), known=known)
    issued, _ = agent.advance(chunk, np.array([horizon]), np.zeros(0, np.int64))[0][0]
    columns = np.hstack([means(issued), quantiles(issued, 0.05), quantiles(issued, 0.95)])
    return agent, np.roll(columns, horizon, axis=0)


def mean_square(forecasts, y, start=500):
    return np.mean((y - forecasts[:, 0])[start:] ** 2)


def coverage(forecasts, y, start=500):
    low = forecasts[:, 1]
    high = forecasts[:, 2]
    is_inside = (low <= y) & (y <= high)
    return np.mean(is_inside[start:])


def least_mean_square(y, u, horizon=1, start=500, actual=None, **plant):
    """That of the Kalman filter on the true plant, which is given the input as it acts."""
    return mean_square(replayed("kalman", y, u, nominal(**plant), horizon)[1], y if actual is None else actual, start)
