"""Equations fitted to logs: a random family with known parameters, SciPy on the same fits, and real logs."""

import time
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import integrate, optimize, signal

import simkit

ROWS = 300
HOLD = 20  # rows for which each level of the input lasts
BURN_IN = 50  # rows of the noise filter


class Plant(NamedTuple):
    states: dict
    parameters: dict
    derivatives: dict
    measured: list
    dt: float
    input_range: tuple


TWO_TANKS = Plant(
    states={"a": 4, "b": 5},
    parameters={"k1": 0.05, "k2": 0.04, "gain": 0.04},
    derivatives={"a": "gain * u - k1 * sqrt(abs(a))", "b": "k1 * sqrt(abs(a)) - k2 * sqrt(abs(b))"},
    measured=["b"],
    dt=6.0,
    input_range=(1.5, 4),
)
REACTOR = Plant(
    states={"c": 0.5, "T": 350},
    parameters={"k": 0.5, "heat": 30, "cooling": 2},
    derivatives={
        "c": "1 - c - k * exp(8750 * (1 / 350 - 1 / T)) * c",
        "T": "350 - T + heat * k * exp(8750 * (1 / 350 - 1 / T)) * c - cooling * (T - u)",
    },
    measured=["c", "T"],
    dt=0.1,
    input_range=(325, 360),
)
PENDULUM = Plant(
    states={"a": 1, "w": 0},
    parameters={"g": 9, "drag": 0.2, "push": 1},
    derivatives={"a": "w", "w": "push * u - g * sin(a) - drag * w"},
    measured=["a"],
    dt=0.06,
    input_range=(-1, 1),
)
PREDATOR_AND_PREY = Plant(
    states={"x": 8, "y": 4},
    parameters={"birth": 1, "kill": 0.3, "food": 0.1, "death": 0.6},
    derivatives={"x": "x * (birth - kill * y)", "y": "y * (food * x - death - u)"},
    measured=["x", "y"],
    dt=0.12,
    input_range=(0, 0.2),
)
STIFF = Plant(
    states={"a": 1, "b": 0.001, "c": 1},
    parameters={"k1": 0.3, "fast": 500, "k3": 0.1},
    derivatives={"a": "u - k1 * a", "b": "k1 * a - fast * b", "c": "fast * b - k3 * c"},
    measured=["b", "c"],
    dt=0.5,
    input_range=(0.1, 1),
)
# The seeds take these in turn.
FAMILY = {
    "tanks": TWO_TANKS,
    "reactor": REACTOR,
    "pendulum": PENDULUM,
    "predator and prey": PREDATOR_AND_PREY,
    "stiff": STIFF,
}


def right_hand_side(plant):
    """The derivatives as a function for `solve_ivp`. The expressions are this file's, so `eval` is safe."""
    parameters = ", ".join(plant.parameters)
    states = ", ".join(plant.states)
    derivatives = ", ".join(plant.derivatives.values())
    source = f"lambda t, s, u, {parameters}: (lambda {states}: [{derivatives}])(*s)"
    return eval(source, {"sqrt": np.sqrt, "exp": np.exp, "sin": np.sin})


def solved(kind, values, first, inputs, tolerance=1e-8):
    """The measured states, by SciPy, which restarts at each step of the input."""
    plant = FAMILY[kind]
    rates = right_hand_side(plant)
    times = plant.dt * np.arange(1, HOLD + 1)
    pieces = [np.array([first], float)]
    for u in inputs[::HOLD]:
        state = pieces[-1][-1]
        solution = integrate.solve_ivp(
            rates, (0, times[-1]), state, "LSODA", times, args=(u, *values), rtol=tolerance, atol=tolerance * 1e-3
        )
        if not solution.success or not np.isfinite(solution.y).all():
            return np.full((len(inputs), len(plant.measured)), 1e3)
        pieces.append(solution.y.T)
    columns = [list(plant.states).index(name) for name in plant.measured]
    return np.vstack(pieces)[: len(inputs), columns]


def problem(seed, off=10.0):
    """Return the kind, the true parameters, the log, the equations with their guesses, and the outputs without noise.

    The guesses are up to `off` times too large or too small. Half of the logs have correlated noise.
    """
    random = np.random.default_rng(seed)
    kind = list(FAMILY)[seed % len(FAMILY)]
    plant = FAMILY[kind]
    truth = {name: usual * random.uniform(0.7, 1.4) for name, usual in plant.parameters.items()}
    inputs = random.uniform(*plant.input_range, ROWS // HOLD).repeat(HOLD)
    clean = solved(kind, truth.values(), list(plant.states.values()), inputs)

    pole = random.integers(2) * random.uniform(0.5, 0.9)
    shocks = random.normal(size=(ROWS + BURN_IN, len(plant.measured)))
    noise = signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], shocks, axis=0)[BURN_IN:]
    noise_sd = random.uniform(0.02, 0.08) * clean.std(axis=0)
    outputs = {f"y{state}": state for state in plant.measured}
    log = pd.DataFrame(clean + noise_sd * noise, columns=list(outputs))

    first_state = {name: value * random.uniform(0.9, 1.1) for name, value in plant.states.items()}
    guesses = {name: value * off ** random.uniform(-1, 1) for name, value in truth.items()}
    equations = {
        "states": first_state,
        "inputs": ["u"],
        "parameters": guesses,
        "derivatives": plant.derivatives,
        "outputs": outputs,
    }
    return kind, truth, log.assign(u=inputs), equations, clean


class Trial(NamedTuple):
    kind: str
    reached: bool  # the fit is as close to the log as the truth is
    covered: list  # for each parameter that is determined, whether its interval holds the truth
    seconds: float


def trial(seed):
    kind, truth, log, equations, clean = problem(seed)
    outputs = list(equations["outputs"])
    began = time.process_time()
    fit = simkit.identify(log, outputs, "u", equations=equations, estimate=list(truth), dt=FAMILY[kind].dt)
    seconds = time.process_time() - began

    fit_error = ((fit.simulate(log) - log[outputs]) ** 2).mean()
    true_error = ((log[outputs] - clean) ** 2).mean()
    reached = np.log((fit_error / true_error).to_numpy()).mean() < 0.01
    covered = []
    for name, estimate in fit.summary["parameters"].items():
        if estimate["determined"]:
            covered.append(estimate["low"] <= truth[name] <= estimate["high"])
    return Trial(kind, reached, covered, seconds)


def peer(seed):
    """The seconds of `least_squares` on the logarithms, from the same guesses, and whether it reached the optimum."""
    kind, truth, log, equations, clean = problem(seed)
    readings = log[list(equations["outputs"])].to_numpy()
    count = len(truth)
    began = time.process_time()

    def scaled_errors(outputs):
        return ((outputs - readings) / readings.std(axis=0)).ravel()

    def errors(unknowns):
        parameters = np.exp(unknowns[:count])
        return scaled_errors(solved(kind, parameters, unknowns[count:], log["u"].to_numpy()))

    with np.errstate(all="ignore"):
        guesses = list(equations["parameters"].values())
        start = [*np.log(guesses), *equations["states"].values()]
        solution = optimize.least_squares(errors, start, diff_step=1e-5, max_nfev=60)
    seconds = time.process_time() - began
    return seconds, 2 * solution.cost < 1.01 * np.sum(scaled_errors(clean) ** 2)


def table(seeds=range(1000, 1200), timed=10):
    """The first `timed` seeds are fitted again, once their equations are compiled, and by SciPy."""
    all_trials = Parallel(2)(delayed(trial)(seed) for seed in [*seeds, *seeds[:timed]])
    trials = all_trials[: len(seeds)]
    repeats = all_trials[len(seeds) :]
    peers = Parallel(2)(delayed(peer)(seed) for seed in seeds[:timed])
    for kind in (*FAMILY, "all"):
        of_kind = [fit for fit in trials if kind in (fit.kind, "all")]
        reached = np.mean([fit.reached for fit in of_kind])
        covered = np.mean([holds for fit in of_kind for holds in fit.covered])
        median_seconds = np.median([fit.seconds for fit in of_kind])
        timings = [(seconds, fit.seconds) for fit, (seconds, _) in zip(repeats, peers) if kind in (fit.kind, "all")]
        scipy_seconds, simkit_seconds = np.sum(timings or [(np.nan, 1)], axis=0)
        speed = scipy_seconds / simkit_seconds
        yield kind, f"{reached:.0%}", f"{covered:.0%}", f"{median_seconds:.2f} s", f"{speed:.0f}×"
    print(f"SciPy reached the optimum in {sum(reached for _, reached in peers)} of {timed}.")


TANKS = {
    "states": {"a": 5, "b": 5},
    "inputs": ["u"],
    "parameters": {"k1": 0.05, "k2": 0.05, "k3": 0.05, "k4": 0.05, "dead": 0.5, "spill": 0.5},
    "define": {"over": "0.5 * max(a - 10, 0)", "fall": "sqrt(max(a, 0))"},
    "derivatives": {
        "a": "k4 * (u - dead) - k1 * fall - over",
        "b": "k2 * fall - k3 * sqrt(max(b, 0)) + spill * over - 0.5 * max(b - 10, 0)",
    },
    "outputs": {"y": "min(b, 10)"},
}
BOARD = {  # two heaters that lose heat to the room and to each other, each with a sensor that lags
    "states": dict.fromkeys(("h1", "h2", "s1", "s2"), 21),
    "inputs": ["q1", "q2"],
    "parameters": {"p1": 0.005, "p2": 0.003, "loss": 0.005, "across": 0.002, "lag": 20, "room": 21},
    "derivatives": {
        "h1": "p1 * q1 - loss * (h1 - room) - across * (h1 - h2)",
        "h2": "p2 * q2 - loss * (h2 - room) - across * (h2 - h1)",
        "s1": "(h1 - s1) / lag",
        "s2": "(h2 - s2) / lag",
    },
    "outputs": {"t1": "s1", "t2": "s2"},
}


def heater_log(folder, name):
    log = pd.read_csv(folder / "sysid" / f"tclab_two_heaters_{name}.txt")
    return log.iloc[:, 1:5].set_axis(["q1", "q2", "t1", "t2"], axis=1)


def compared(equations, log, dt, test_log, test_dt):
    """The RMS errors on `test_log` of the equations and of the black box, and the time to fit the equations."""
    outputs = list(equations["outputs"])
    inputs = equations["inputs"]
    began = time.process_time()
    fit = simkit.identify(log, outputs, inputs, dt=dt, equations=equations, estimate=list(equations["parameters"]))
    seconds = time.process_time() - began
    black_box = simkit.identify(log, outputs, inputs, dt=dt, initial_input=0 if equations is BOARD else None)

    # The black box starts from rest: for the board when cold, and for the tanks at the input that holds their level.
    resting_input = 2.8 if equations is TANKS else 0.0
    resting_row = test_log[:1].assign(**dict.fromkeys(inputs, resting_input))
    from_rest = pd.concat([resting_row, test_log])

    def rms_error(simulated):
        return np.sqrt(np.mean((simulated.to_numpy() - test_log[outputs].to_numpy()) ** 2))

    equations_error = rms_error(fit.simulate(test_log, test_dt))
    black_box_error = rms_error(black_box.simulate(from_rest, test_dt).iloc[1:])
    return f"{equations_error:.3f}", f"{black_box_error:.3f}", f"{seconds:.1f} s"


def real_logs(folder):
    tanks = pd.read_csv(folder / "sysid" / "dataBenchmark.csv")
    estimation = pd.DataFrame({"u": tanks["uEst"], "y": tanks["yEst"]})
    validation = pd.DataFrame({"u": tanks["uVal"], "y": tanks["yVal"]})
    yield "Cascaded tanks", *compared(TANKS, estimation, 4, validation, 4)
    a = heater_log(folder, "a")
    b = heater_log(folder, "b")
    yield "Two heaters, from a to b", *compared(BOARD, a, 3, b, 1)
    yield "Two heaters, from b to a", *compared(BOARD, b, 1, a, 3)
