"""Equations fitted to logs: a random family with known parameters, SciPy on the same fits, and real logs."""

import time

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import integrate, optimize, signal

import simkit

# For each: the states, the parameters, the derivatives, the measured states, the step, and the input's range.
FAMILY = {
    "tanks": (
        {"a": 4, "b": 5},
        {"k1": 0.05, "k2": 0.04, "gain": 0.04},
        {"a": "gain * u - k1 * sqrt(abs(a))", "b": "k1 * sqrt(abs(a)) - k2 * sqrt(abs(b))"},
        "b",
        6.0,
        (1.5, 4),
    ),
    "reactor": (
        {"c": 0.5, "T": 350},
        {"k": 0.5, "heat": 30, "cooling": 2},
        {
            "c": "1 - c - k * exp(8750 * (1 / 350 - 1 / T)) * c",
            "T": "350 - T + heat * k * exp(8750 * (1 / 350 - 1 / T)) * c - cooling * (T - u)",
        },
        "cT",
        0.1,
        (325, 360),
    ),
    "pendulum": (
        {"a": 1, "w": 0},
        {"g": 9, "drag": 0.2, "push": 1},
        {"a": "w", "w": "push * u - g * sin(a) - drag * w"},
        "a",
        0.06,
        (-1, 1),
    ),
    "predator and prey": (
        {"x": 8, "y": 4},
        {"birth": 1, "kill": 0.3, "food": 0.1, "death": 0.6},
        {"x": "x * (birth - kill * y)", "y": "y * (food * x - death - u)"},
        "xy",
        0.12,
        (0, 0.2),
    ),
    "stiff": (
        {"a": 1, "b": 0.001, "c": 1},
        {"k1": 0.3, "fast": 500, "k3": 0.1},
        {"a": "u - k1 * a", "b": "k1 * a - fast * b", "c": "fast * b - k3 * c"},
        "bc",
        0.5,
        (0.1, 1),
    ),
}
ROWS, HOLD = 300, 20


def solved(kind, values, first, inputs, tolerance=1e-8):
    """By SciPy, which restarts at each step of the input."""
    states, parameters, derivatives, measured, dt, _ = FAMILY[kind]
    source = (
        f"lambda t, s, u, {', '.join(parameters)}: (lambda {', '.join(states)}: "
        f"[{', '.join(derivatives.values())}])(*s)"
    )
    rates, rows = eval(source, {"sqrt": np.sqrt, "exp": np.exp, "sin": np.sin}), [np.array([first], float)]
    for u in inputs[::HOLD]:
        times = dt * np.arange(1, HOLD + 1)
        found = integrate.solve_ivp(
            rates,
            (0, times[-1]),
            rows[-1][-1],
            "LSODA",
            times,
            args=(u, *values),
            rtol=tolerance,
            atol=tolerance * 1e-3,
        )
        if not found.success or not np.isfinite(found.y).all():
            return np.full((len(inputs), len(measured)), 1e3)
        rows.append(found.y.T)
    return np.vstack(rows)[: len(inputs), [[*states].index(name) for name in measured]]


def problem(seed, off=10.0):
    """Half have correlated noise. Returns the kind, the truth, the log, the equations and the outputs without noise."""
    random, kind = np.random.default_rng(seed), [*FAMILY][seed % len(FAMILY)]
    states, parameters, derivatives, measured, _, span = FAMILY[kind]
    truth = {name: own * random.uniform(0.7, 1.4) for name, own in parameters.items()}
    inputs = random.uniform(*span, ROWS // HOLD).repeat(HOLD)
    clean = solved(kind, truth.values(), [*states.values()], inputs)
    pole = random.integers(2) * random.uniform(0.5, 0.9)
    noise = signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], random.normal(size=(ROWS + 50, len(measured))), axis=0)[
        50:
    ]
    log = pd.DataFrame(
        clean + random.uniform(0.02, 0.08) * clean.std(axis=0) * noise, columns=[f"y{own}" for own in measured]
    )
    equations = {
        "states": {name: own * random.uniform(0.9, 1.1) for name, own in states.items()},
        "inputs": ["u"],
        "parameters": {name: own * off ** random.uniform(-1, 1) for name, own in truth.items()},
        "derivatives": derivatives,
        "outputs": {f"y{own}": own for own in measured},
    }
    return kind, truth, log.assign(u=inputs), equations, clean


def trial(seed):
    """Whether the fit is as close to the log as the truth is, which intervals cover, and its seconds."""
    kind, truth, log, equations, clean = problem(seed)
    began, outputs = time.process_time(), [*equations["outputs"]]
    fit = simkit.identify(log, outputs, "u", equations=equations, estimate=[*truth], dt=FAMILY[kind][4])
    seconds = time.process_time() - began
    ratios = ((fit.simulate(log) - log[outputs]) ** 2).mean() / ((log[outputs] - clean) ** 2).mean()
    found = fit.summary["parameters"]
    covered = [own["low"] <= truth[name] <= own["high"] for name, own in found.items() if own["determined"]]
    return kind, np.log(ratios.to_numpy()).mean() < 0.01, covered, seconds


def peer(seed):
    """The seconds of `least_squares` on the logarithms, from the same guesses, and whether it reached the optimum."""
    kind, truth, log, equations, clean = problem(seed)
    readings, count, began = log[[*equations["outputs"]]].to_numpy(), len(truth), time.process_time()

    def errors(x):
        return (
            (solved(kind, np.exp(x[:count]), x[count:], log["u"].to_numpy()) - readings) / readings.std(axis=0)
        ).ravel()

    with np.errstate(all="ignore"):
        start = [*np.log([*equations["parameters"].values()]), *equations["states"].values()]
        found = optimize.least_squares(errors, start, diff_step=1e-5, max_nfev=60)
    return time.process_time() - began, 2 * found.cost < 1.01 * np.sum(((clean - readings) / readings.std(axis=0)) ** 2)


def table(seeds=range(1000, 1200), timed=10):
    found = Parallel(2)(delayed(trial)(seed) for seed in [*seeds, *seeds[:timed]])
    found, again, peers = (
        found[: len(seeds)],
        found[len(seeds) :],
        Parallel(2)(delayed(peer)(seed) for seed in seeds[:timed]),
    )
    for kind in (*FAMILY, "all"):
        own = [row for row in found if kind in (row[0], "all")]
        pairs = [(other[0], row[3]) for row, other in zip(again, peers) if kind in (row[0], "all")] or [(np.nan, 1)]
        reached, covered = np.mean([row[1] for row in own]), np.mean([one for row in own for one in row[2]])
        speed = np.sum(pairs, axis=0)
        yield (
            kind,
            f"{reached:.0%}",
            f"{covered:.0%}",
            f"{np.median([row[3] for row in own]):.2f} s",
            f"{speed[0] / speed[1]:.0f}×",
        )
    print(f"SciPy reached the optimum in {sum(own[1] for own in peers)} of {timed}.")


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


def real_logs(folder):
    tanks = pd.read_csv(folder / "sysid" / "dataBenchmark.csv")
    first, second = (pd.DataFrame({"u": tanks[f"u{part}"], "y": tanks[f"y{part}"]}) for part in ("Est", "Val"))
    a, b = (
        pd.read_csv(folder / "sysid" / f"tclab_two_heaters_{own}.txt")
        .iloc[:, 1:5]
        .set_axis(["q1", "q2", "t1", "t2"], axis=1)
        for own in "ab"
    )
    cases = {
        "Cascaded tanks": (TANKS, first, 4, second, 4),
        "Two heaters, from a to b": (BOARD, a, 3, b, 1),
        "Two heaters, from b to a": (BOARD, b, 1, a, 3),
    }
    for name, (equations, log, dt, other, other_dt) in cases.items():
        outputs, inputs, began = [*equations["outputs"]], equations["inputs"], time.process_time()
        fit = simkit.identify(log, outputs, inputs, dt=dt, equations=equations, estimate=[*equations["parameters"]])
        seconds, box = (
            time.process_time() - began,
            simkit.identify(log, outputs, inputs, dt=dt, initial_input=0 if equations is BOARD else None),
        )
        # The black box starts from rest: for the board when cold, and for the tanks at the input that holds their
        # level.
        rested = pd.concat([other[:1].assign(**dict.fromkeys(inputs, 2.8 * (equations is TANKS))), other])
        runs = fit.simulate(other, other_dt).to_numpy(), box.simulate(rested, other_dt).to_numpy()[1:]
        errors = (np.sqrt(np.mean((run - other[outputs].to_numpy()) ** 2)) for run in runs)
        yield name, *(f"{own:.3f}" for own in errors), f"{seconds:.1f} s"
