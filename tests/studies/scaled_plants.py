"""Random stable plants, written out in any units."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

DECADES = 6


class Units(NamedTuple):
    """What each quantity's numbers are multiplied by."""

    time: float
    inputs: np.ndarray
    outputs: np.ndarray
    states: np.ndarray


def plain_units(order, width=1):
    return Units(1.0, np.ones(width), np.ones(width), np.ones(order))


def random_units(random, order, width=1):
    """Half of the factors are at an end of the range, where trouble is most likely."""

    def factors(count):
        return 10.0 ** np.clip(random.uniform(-2 * DECADES, 2 * DECADES, count), -DECADES, DECADES)

    return Units(factors(1).item(), factors(width), factors(width), factors(order))


def random_poles(random, order):
    """Lags of about 2 to 20 ticks in all, among them some damped pairs."""
    rates = order * 10.0 ** random.uniform(-1.3, -0.3, order)
    poles = -rates.astype(complex)
    for first in range(0, order - 1, 2):
        if random.random() < 0.4:
            poles[first] *= np.exp(1j * random.uniform(0.2, 1.0))
            poles[first + 1] = poles[first].conjugate()
    return poles


def transfer_path(seed, order, time, gain):
    random = np.random.default_rng(seed)
    poles = random_poles(random, order) / time
    zeros = -random.uniform(0.5, 2.0, random.integers(min(order, 3))) / time
    numerator = np.atleast_1d(np.poly(zeros))
    denominator = np.poly(poles).real
    return {
        "numerator": (gain * numerator / numerator[-1]).tolist(),
        "denominator": (denominator / denominator[-1]).tolist(),
        "dead_time": float(random.choice([0.0, 1.0, 2.4]) * time),
    }


def transfer_function(seed, order, units):
    output = units.outputs.item()
    path = transfer_path(seed, order, units.time, gain=2 * output / units.inputs.item())
    return {"type": "transfer_function", **path, "process_sd": 0.003 * output, "measurement_sd": 0.02 * output}


def transfer_matrix(seed, order, units):
    """Each output answers mostly to its own input."""
    paths = {}
    for i, output in enumerate(units.outputs):
        paths[f"y{i + 1}"] = {
            f"u{j + 1}": transfer_path([seed, i, j], order, units.time, (2 if i == j else 0.5) * output / unit)
            for j, unit in enumerate(units.inputs)
        }
    return {"type": "transfer_matrix", "paths": paths, "measurement_sd": (0.02 * units.outputs).tolist()}


def state_space(seed, order, units):
    """A chain of compartments, with the inputs at one end and the outputs at the other, and some flow back."""
    random = np.random.default_rng(seed)
    width = units.inputs.size
    rates = np.abs(random_poles(random, order))
    backflow = random.uniform(0, 0.2) * random.integers(2)
    A = rates[:, None] * ((1 - backflow) * np.eye(order, k=-1) + backflow * np.eye(order, k=1) - np.eye(order))
    B = rates[:, None] * np.eye(order, width)
    C = np.eye(width, order, order - width)
    if width > 1:  # each output reads the compartment that its input feeds, as well as the far end
        C = 0.3 * C + np.eye(width, order)
    B = 2 * B / np.diag(C @ linalg.solve(-A, B))
    states = units.states[:, None]
    return {
        "type": "state_space",
        "time": "continuous",
        "A": (A * states / states.T / units.time).tolist(),
        "B": (B * states / units.inputs / units.time).tolist(),
        "C": (C * units.outputs[:, None] / states.T).tolist(),
        "process_noise": np.diag(1e-4 * np.eye(order)[0] * units.states**2 / units.time).tolist(),
        "measurement_noise": np.diag((0.02 * units.outputs) ** 2).tolist(),
    }


def forecasting_study(plant, units, agents):
    inputs = [{"type": "steps", "hold": "7 ticks", "sd": unit} for unit in units.inputs.tolist()]
    environment = {**plant, "input": inputs}
    return {"dt": units.time, "steps": 400, "replications": 2, "environment": environment, "agents": agents}


def control_study(plant, units, agents):
    environment = {**plant, "limits": {"low": (-3 * units.inputs).tolist(), "high": (3 * units.inputs).tolist()}}
    return {
        "dt": units.time,
        "steps": 500,
        "replications": 2,
        "environment": environment,
        "setpoint": units.outputs.tolist(),
        "agents": agents,
    }
