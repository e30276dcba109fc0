"""Plants given by equations, beside SciPy, CasADi and filterpy; the self-tuner's tick; and many series."""

import time
from functools import partial

import casadi
import numpy as np
import pandas as pd
import selftuning
from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter
from scipy.integrate import solve_ivp
from timing import fastest, row

import simkit

DT = 0.1
TICKS = 200_000
PEER_TICKS = 300
PENDULUM = {
    "type": "equations",
    "states": {"a": 1.0, "w": 0.0},
    "inputs": ["u"],
    "derivatives": {"a": "w", "w": "u - sin(a) - 0.2 * w"},
    "outputs": {"y": "a"},
}


def slopes(x, u, sin=np.sin):
    return [x[1], u - sin(x[0]) - 0.2 * x[1]]


def closed(advance, ticks=PEER_TICKS):
    x = np.array([1.0, 0.0])
    for tick in range(ticks):
        x = advance(x, 0.5 * (np.sin(2 * np.pi * tick * DT / 20) - x[0]))
    return x


def integrators():
    """CasADi's, each at the cheapest setting that is as accurate as simkit must be."""
    x = casadi.SX.sym("x", 2)
    u = casadi.SX.sym("u")
    system = {"x": x, "p": u, "ode": casadi.vertcat(*slopes(x, u, casadi.sin))}
    for name, options in (("rk", {"number_of_finite_elements": 1, "simplify": True}), ("cvodes", {"reltol": 1e-7})):
        step = casadi.integrator("step", name, system, 0, DT, options)
        yield lambda state, held, step=step: step(x0=state, p=held)["xf"].full().ravel()


def by_scipy(state, held):
    return solve_ivp(lambda t, x: slopes(x, held), (0, DT), state, rtol=1e-6, atol=1e-9).y[:, -1]


def closed_loop_rows():
    setpoint = {"amplitude": 1, "period": 20}
    scenario = {"dt": DT, "steps": TICKS // 40, "replications": 40, "environment": PENDULUM, "setpoint": setpoint}
    scenario["agents"] = {"p": {"type": "pid", "gain": 0.5}}
    by_casadi = list(integrators())
    for advance in by_casadi:
        np.testing.assert_allclose(closed(advance), closed(by_scipy), atol=1e-4)
    peers = [partial(closed, advance) for advance in (by_scipy, *by_casadi)]
    seconds, scipy_seconds, *casadi_seconds = fastest(partial(simkit.run, scenario, workers=1), *peers)
    work = "A pendulum in closed loop, per tick"
    yield row(work, "`solve_ivp`", seconds / TICKS, scipy_seconds / PEER_TICKS)
    yield row(work, "CasADi's best", seconds / TICKS, min(casadi_seconds) / PEER_TICKS)


def filter_row():
    updates = {"a": "a + 0.1 * w", "w": "w + 0.1 * (u - sin(a) - 0.2 * w)"}
    plant = {**PENDULUM, "derivatives": None, "updates": updates, "process_sd": 0.01, "measurement_sd": 0.1}
    agent = simkit.make_agent("ukf", inputs=["u"], plant=plant)
    rows = np.random.default_rng(0).normal(0, 0.1, (50_000, 2))

    def euler_step(x, dt):
        return x + dt * np.array(slopes(x, 0))

    rival = UnscentedKalmanFilter(2, 1, DT, lambda x: x[:1], euler_step, MerweScaledSigmaPoints(2, 1, 2, 1))

    def run_rival():
        for y in rows[:PEER_TICKS, 0]:
            rival.predict()
            rival.update(y)

    seconds, rival_seconds = fastest(partial(agent.learn, rows), run_rival)
    return row("`ukf`, per step", "filterpy", seconds / len(rows), rival_seconds / PEER_TICKS)


def table():
    yield from closed_loop_rows()
    yield filter_row()


def seconds_for(function, *arguments, **keys):
    began = time.perf_counter()
    function(*arguments, **keys)
    return time.perf_counter() - began


def first_run_on_new_equations():
    """Random terms keep the equations out of the cache."""
    scenario = {"steps": 50, "replications": 1, "agents": {"a": "persistence"}, "environment": PENDULUM}
    simkit.run(scenario)
    functions = np.random.default_rng().choice(["sin", "cos", "tanh"], 8)
    terms = " + ".join(f"0.001 * {function}(a)" for function in functions)
    fresh = {**PENDULUM, "derivatives": {"a": "w", "w": f"u - sin(a) - 0.2 * w + {terms}"}}
    return seconds_for(simkit.run, {**scenario, "environment": fresh})


def tick_of_the_self_tuner():
    selftuning.closed_loop(0, "steady", "predictive")
    began = time.perf_counter()
    ticks = sum(selftuning.closed_loop(seed, "steady", "predictive").errors.size for seed in range(1000, 1048))
    return (time.perf_counter() - began) / ticks


def sizes():
    yield "A first run on new equations", f"{first_run_on_new_equations():.1f} s"
    yield "A tick of the self-tuner on the family, with its plant", f"{tick_of_the_self_tuner() * 1e6:.1f} µs"

    random = np.random.default_rng(0)
    times = pd.date_range("2024", periods=8760, freq="h")
    rates = 30 + 20 * np.sin(times.hour / 24 * 2 * np.pi)
    year = pd.DataFrame({"time": times, "n": random.poisson(rates)})
    (seconds,) = fastest(partial(simkit.forecast, year, "n", time="time", horizon=24))
    yield "`forecast` on a year of hourly rows", f"{seconds:.1f} s"

    shops = [year[:2000].assign(n=random.poisson(year.n[:2000]), shop=shop) for shop in range(1000)]
    seconds = seconds_for(simkit.forecast, pd.concat(shops), "n", time="time", horizon=24, by="shop")
    yield "`forecast --by` on 1,000 series of 2,000 rows", f"{seconds:.0f} s"

    u = random.normal(size=5000).repeat(200)
    response = pd.Series(u).ewm(span=60).mean().shift(10).bfill()
    log = pd.DataFrame({"u": u, "y": response + random.normal(0, 0.05, u.size)})
    seconds = seconds_for(simkit.identify, log, "y", ["u"])
    yield "`identify` on a million rows", f"{seconds:.0f} s"
