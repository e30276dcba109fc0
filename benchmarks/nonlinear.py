"""Plants given by equations, beside SciPy, CasADi and filterpy; the self-tuner's tick; and many series."""

import time

import casadi
import numpy as np
import pandas as pd
import selftuning
from filterpy.kalman import MerweScaledSigmaPoints, UnscentedKalmanFilter
from scipy.integrate import solve_ivp
from timing import fastest, row

import simkit

DT, TICKS, PEER_TICKS = 0.1, 200_000, 300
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
    x, u = casadi.SX.sym("x", 2), casadi.SX.sym("u")
    system = {"x": x, "p": u, "ode": casadi.vertcat(*slopes(x, u, casadi.sin))}
    for name, options in (("rk", {"number_of_finite_elements": 1, "simplify": True}), ("cvodes", {"reltol": 1e-7})):
        step = casadi.integrator("step", name, system, 0, DT, options)
        yield lambda state, held, step=step: step(x0=state, p=held)["xf"].full().ravel()


def table():
    setpoint = {"amplitude": 1, "period": 20}
    scenario = {"dt": DT, "steps": TICKS // 40, "replications": 40, "environment": PENDULUM, "setpoint": setpoint}
    scenario["agents"] = {"p": {"type": "pid", "gain": 0.5}}
    peers = [
        lambda x, u: solve_ivp(lambda t, x: slopes(x, u), (0, DT), x, rtol=1e-6, atol=1e-9).y[:, -1],
        *integrators(),
    ]
    for peer in peers[1:]:
        np.testing.assert_allclose(closed(peer), closed(peers[0]), atol=1e-4)
    own, scipy, *others = fastest(
        lambda: simkit.run(scenario, workers=1), *(lambda peer=peer: closed(peer) for peer in peers)
    )
    yield row("A pendulum in closed loop, per tick", "`solve_ivp`", own / TICKS, scipy / PEER_TICKS)
    yield row("A pendulum in closed loop, per tick", "CasADi's best", own / TICKS, min(others) / PEER_TICKS)
    discrete = {
        **PENDULUM,
        "derivatives": None,
        "updates": {"a": "a + 0.1 * w", "w": "w + 0.1 * (u - sin(a) - 0.2 * w)"},
    }
    agent = simkit.make_agent("ukf", inputs=["u"], plant={**discrete, "process_sd": 0.01, "measurement_sd": 0.1})
    rows = np.random.default_rng(0).normal(0, 0.1, (50_000, 2))
    rival = UnscentedKalmanFilter(
        2, 1, DT, lambda x: x[:1], lambda x, dt: x + dt * np.array(slopes(x, 0)), MerweScaledSigmaPoints(2, 1, 2, 1)
    )
    own, peer = fastest(
        lambda: agent.learn(rows), lambda: [(rival.predict(), rival.update(y)) for y in rows[:PEER_TICKS, 0]]
    )
    yield row("`ukf`, per step", "filterpy", own / len(rows), peer / PEER_TICKS)


def sizes():
    simkit.run({"steps": 50, "replications": 1, "agents": {"a": "persistence"}, "environment": PENDULUM})
    began = time.perf_counter()
    terms = " + ".join(f"0.001 * {own}(a)" for own in np.random.default_rng().choice(["sin", "cos", "tanh"], 8))
    fresh = {**PENDULUM, "derivatives": {"a": "w", "w": f"u - sin(a) - 0.2 * w + {terms}"}}
    simkit.run({"steps": 50, "replications": 1, "agents": {"a": "persistence"}, "environment": fresh})
    yield "A first run on new equations", f"{time.perf_counter() - began:.1f} s"
    selftuning.closed_loop(0, "steady", "predictive")
    began = time.perf_counter()
    ticks = sum(selftuning.closed_loop(seed, "steady", "predictive")[0].size for seed in range(1000, 1048))
    yield (
        "A tick of the self-tuner on the family, with its plant",
        f"{(time.perf_counter() - began) / ticks * 1e6:.1f} µs",
    )
    random, times = np.random.default_rng(0), pd.date_range("2024", periods=8760, freq="h")
    year = pd.DataFrame({"time": times, "n": random.poisson(30 + 20 * np.sin(times.hour / 24 * 2 * np.pi))})
    yield (
        "`forecast` on a year of hourly rows",
        f"{fastest(lambda: simkit.forecast(year, 'n', time='time', horizon=24))[0]:.1f} s",
    )
    many, began = (
        pd.concat([year[:2000].assign(n=random.poisson(year.n[:2000]), shop=i) for i in range(1000)]),
        time.perf_counter(),
    )
    simkit.forecast(many, "n", time="time", horizon=24, by="shop")
    yield "`forecast --by` on 1,000 series of 2,000 rows", f"{time.perf_counter() - began:.0f} s"
    u = random.normal(size=5000).repeat(200)
    log, began = (
        pd.DataFrame(
            {"u": u, "y": pd.Series(u).ewm(span=60).mean().shift(10).bfill() + random.normal(0, 0.05, u.size)}
        ),
        time.perf_counter(),
    )
    simkit.identify(log, "y", ["u"])
    yield "`identify` on a million rows", f"{time.perf_counter() - began:.0f} s"
