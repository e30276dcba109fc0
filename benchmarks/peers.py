"""simkit beside other libraries on equal work, on one core. Each first checks that the answers agree."""

import ctypes
import functools
import math
import subprocess
import tempfile
from pathlib import Path

import ciw
import control
import numpy as np
import padasip
import simpy
import sklearn.mixture
from filterpy.kalman import KalmanFilter
from numpy.testing import assert_allclose
from queue_networks import three_stations
from river.linear_model import BayesianLinearRegression
from statsmodels.regression.recursive_ls import RecursiveLS
from timing import fastest, row

import simkit
from simkit.core.config.documents import read_document
from simkit.core.config.registry import ENVIRONMENTS
from simkit.core.examples import examples
from simkit.core.simulation.loop import EMPTY
from simkit.interfaces.environment import Replication, Timing
from simkit.interfaces.streams import Streams

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(50_000, 8))
Y = X @ np.arange(8.0) + RANDOM.normal(size=len(X))
PEER_ROWS = 3000
PLANT = {
    "type": "arx",
    "noise_sd": 0.3,
    "parameters": {"y_lag1": 1.2, "y_lag2": -0.4, "u_lag1": 0.5, "u_lag2": 0.2, "offset": {"walk_sd": 0.03}},
}
FOUR = {
    "a": "exponential_forgetting",
    "b": {"type": "exponential_forgetting", "forgetting": 0.95},
    "c": "partial_forgetting",
    "d": {"type": "partial_forgetting", "forgetting": {"offset": 0.9}},
}


def rls(n):
    peer = padasip.filters.FilterRLS(n, mu=0.98, w="zeros")
    peer.run(Y[:PEER_ROWS], X[:PEER_ROWS, :n])
    return peer.w


class Idle:
    """An agent in plain Python that does nothing, so that a study of it times only the calls."""

    def observe(self, values):
        pass

    def forecast(self, horizon):
        return 0.0


def whole_run():
    assert_allclose(simkit.BayesianRegression(5, 0.98).learn(X[:PEER_ROWS, :5], Y[:PEER_ROWS]).mean, rls(5), atol=1e-6)
    lossy = {"sensor": {"loss": 0.05}}
    twelve_horizons = {"horizons": list(range(1, 13)), **lossy}
    studies = {  # the replications, the agents and any other keys
        "four agents, with two horizons and 5% loss": (200, FOUR, {"horizons": [1, 5], **lossy}),
        "four agents, with one horizon and no loss": (200, FOUR, {}),
        "one agent, with horizons 1 to 12 and 5% loss": (200, {"partial": "partial_forgetting"}, twelve_horizons),
        "`auto`, with six parameters": (40, {"auto": "auto"}, {"model": {"na": 3}}),
        "`auto`, finding its own structure": (12, {"auto": "auto"}, {}),
        "`mode_mixture`": (80, {"modes": "mode_mixture"}, {}),
        "a Python agent that does nothing": (80, {"idle": Idle}, {}),
    }
    for work, (replications, agents, keys) in studies.items():
        scenario = {"steps": 5000, "replications": replications, "environment": PLANT, "agents": agents, **keys}
        study, peer = fastest(functools.partial(simkit.run, scenario, workers=1), lambda: rls(5), repeats=3)
        agent_steps = 5000 * replications * len(agents)
        yield row(f"Whole run of {work}", "padasip's RLS alone", study / agent_steps, peer / PEER_ROWS)


class VectorForgetting:
    """Recursive least squares with a forgetting factor for each weight, as a user would write it."""

    def __init__(self, size, offset=0.9):
        self.weights = np.zeros(size)
        self.covariance = 1e4 * np.eye(size)
        self.inflation = np.append(np.ones(size - 1), offset) ** -0.5

    def predict(self, row):
        return self.weights @ row

    def update(self, row, value):
        covariance = self.covariance * np.outer(self.inflation, self.inflation)
        direction = covariance @ row
        variance = 1 + row @ direction
        self.weights += direction * (value - self.weights @ row) / variance
        self.covariance = covariance - np.outer(direction, direction) / variance


def own_regression():
    def study(agent, replications):
        agents = dict.fromkeys("abcd", agent)
        return simkit.run(
            {"steps": 5000, "replications": replications, "environment": PLANT, "agents": agents}, workers=1
        )

    compiled = simkit.compiled(VectorForgetting)
    scores = [study(agent, 2).scores["mean"] for agent in (compiled, VectorForgetting)]
    assert_allclose(*scores, rtol=1e-8)
    fast, built_in, plain = fastest(
        lambda: study(compiled, 200), lambda: study(FOUR["d"], 200), lambda: study(VectorForgetting, 2)
    )
    work = "Whole run of a `compiled` vector-forgetting RLS, per agent-step"
    yield row(work, "built-in `partial_forgetting`", fast / 4e6, built_in / 4e6)
    yield row(work, "the same class in plain Python", fast / 4e6, plain / 4e4)


def update_kernel():
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).with_name("update.c")
        subprocess.run(
            ["cc", "-O3", "-march=native", "-shared", "-fPIC", source, "-o", f"{folder}/update.so"], check=True
        )
        library = ctypes.CDLL(f"{folder}/update.so")

    def in_c(function, x, y):
        theta = np.empty(x.shape[1:])
        function(ctypes.c_long(len(y)), x.ctypes, y.ctypes, ctypes.c_double(0.98), theta.ctypes)
        return theta

    def own(factor=0.98, rows=None):
        return simkit.BayesianRegression(8, factor).learn(X[:rows], Y[:rows]).mean

    wide = X[:5000, :, None].repeat(8, 2), Y[:5000, None].repeat(8, 1)
    assert_allclose(own(rows=PEER_ROWS), rls(8), atol=1e-6)
    assert_allclose(own(), in_c(library.scalar, X, Y), atol=1e-9)
    assert_allclose(own(rows=5000), in_c(library.vectorised, *wide)[:, 3], atol=1e-9)
    assert_allclose(own(1.0, PEER_ROWS), RecursiveLS(Y[:PEER_ROWS], X[:PEER_ROWS]).fit().params, atol=1e-6)
    peers = {
        "padasip": (lambda: rls(8), PEER_ROWS),
        "statsmodels": (lambda: RecursiveLS(Y[:PEER_ROWS], X[:PEER_ROWS]).filter(), PEER_ROWS),
        "scalar C": (lambda: in_c(library.scalar, X, Y), len(Y)),
        "C, eight at once": (lambda: in_c(library.vectorised, *wide), 8 * 5000),
    }
    mine, *theirs = fastest(own, *(job for job, _ in peers.values()), repeats=9)
    for (name, (_, rows)), seconds in zip(peers.items(), theirs):
        yield row("Update kernel, 8 regressors", name, mine / len(Y), seconds / rows)


def streaming():
    names = [f"x{k}" for k in range(5)]
    rows = [dict(zip(names, map(float, x))) for x in X[: PEER_ROWS + 1]]
    ticks = [{**features, "y": y} for features, y in zip(rows[1:], Y.tolist())]

    def own():
        settings = {"type": "exponential_forgetting", "forgetting": 1, "model": {"na": 0, "nb": 1, "offset": False}}
        agent = simkit.make_agent(settings, "y", names)
        agent.observe(rows[0])
        for values in ticks:
            agent.observe(values)
            forecast = agent.forecast()
        return forecast.mean

    def peer():
        model = BayesianLinearRegression(alpha=1e-6)
        for features, following, y in zip(rows, rows[1:], Y.tolist()):
            model.learn_one(features, y)
            forecast = model.predict_dist_one(following)
        return forecast.mu

    assert_allclose(own(), peer(), atol=1e-4)
    yield row("Streaming `observe` and `forecast`", "river", *(seconds / PEER_ROWS for seconds in fastest(own, peer)))


def state_space():
    system = control.ss([[0.9, 0.1], [-0.1, 0.8]], [[0], [1]], [[1, 0]], 0, True)
    plant = {"type": "state_space", "system": system, "process_noise": 0.01, "measurement_noise": 0.04}
    simulator = ENVIRONMENTS.parse({**plant, "initial_covariance": 0}).open(Timing(1.0, 10**6))
    noisy = control.ss(system.A, np.hstack([system.B, 0.1 * np.eye(2), [[0], [0]]]), system.C, [[0, 0, 0, 0.2]], True)

    def own(blocks=30):
        run = simulator.start(Replication(Streams(1, 0)))
        for start in range(0, blocks * simulator.chunk_ticks, simulator.chunk_ticks):
            truth = run.truth(start, start + simulator.chunk_ticks)
        return truth

    first = own(1)
    (y, u), drives = first["signals"].T, np.column_stack([first["signals"][:, 1], first["noise"]]).T
    assert_allclose(y, control.forced_response(noisy, U=drives).outputs[0], atol=1e-9)
    mine, theirs = fastest(own, lambda: control.forced_response(noisy, U=RANDOM.normal(size=drives.shape)))
    yield row("State-space simulation with noise, per step", "python-control", mine / 30 / y.size, theirs / y.size)

    def filtered():
        agent = simkit.make_agent("kalman", "y", "u", plant=plant, known_ahead="u")
        chunk = EMPTY._replace(values=first["signals"], known=np.zeros((y.size + 1, 2)))
        return agent.advance(chunk, np.array([1]), EMPTY.noted)[0][0][0].mean[PEER_ROWS - 1].item()

    def peer():
        kalman = KalmanFilter(2, 1)
        kalman.F, kalman.B, kalman.H, kalman.Q, kalman.R = (
            system.A,
            system.B,
            system.C,
            0.01 * np.eye(2),
            np.array([[0.04]]),
        )
        for output, held in zip(y[:PEER_ROWS], u):
            kalman.update(output)
            kalman.predict(np.array([[held]]))
        return kalman.x[0, 0]

    assert_allclose(filtered(), peer(), atol=1e-9)
    mine, theirs = fastest(filtered, peer)
    yield row("Kalman filter, per step", "filterpy", mine / y.size, theirs / PEER_ROWS)


def mixture():
    points = RANDOM.normal(size=(20_000, 8)) + 2 * RANDOM.normal(size=(5, 8))[RANDOM.integers(5, size=20_000)]
    start = {
        "weights_init": np.full(5, 0.2),
        "means_init": points[:5],
        "precisions_init": np.tile(np.eye(8), (5, 1, 1)),
    }
    own, peer = (
        kind(5, reg_covar=1e-6, tol=1e-6, **start) for kind in (simkit.GaussianMixture, sklearn.mixture.GaussianMixture)
    )
    peer.init_params = "random_from_data"  # so that it runs no k-means whose result it would discard
    assert_allclose(own.fit(points).means_, peer.fit(points).means_, atol=1e-8)
    yield row(
        "Mixture EM, 20,000 × 8, five components",
        "scikit-learn",
        *fastest(lambda: own.fit(points), lambda: peer.fit(points)),
    )


def reduction():
    from pymor.core.logger import set_log_levels
    from pymor.models.iosys import LTIModel
    from pymor.reductors.bt import BTReductor

    from simkit.methods.gramians import balanced_realisation, truncated
    from simkit.methods.linear import LinearModel

    set_log_levels({"pymor": "ERROR"})
    A, B, C = (
        RANDOM.normal(size=(200, 200)) / 15 - 1.2 * np.eye(200),
        RANDOM.normal(size=(200, 2)),
        RANDOM.normal(size=(2, 200)),
    )

    def own():
        return truncated(balanced_realisation(LinearModel(A, B, C, np.zeros((2, 2))), False)[0], 10)

    def peer():
        return BTReductor(LTIModel.from_matrices(A, B, C)).reduce(10)

    assert_allclose(control.ss(*own().matrices)(1j), peer().transfer_function.eval_tf(1j), rtol=1e-6)
    yield row("Balanced truncation, 200 states", "pyMOR", *fastest(own, peer))


def plain_heat_exchanger(seed):
    """The scenario's textbook loop, as people write it by hand. Returns the tracking MSE."""
    random, env, pole = np.random.default_rng(seed), simpy.Environment(), math.exp(-1 / 6)
    estimator = padasip.filters.FilterRLS(3, mu=0.98, eps=1e-6, w="zeros")
    readings, inputs, squares = {}, [25 / 0.6] * 3, []  # inputs[k] is the one that moves the output of tick k
    steps = {150: 60, 300: 50, 450: 55, 4000: 58, 4300: 55, 7800: 50}

    def carry(k, value):
        yield env.timeout(random.exponential(4))
        readings[k] = value
        if k - 1 in readings:
            estimator.adapt(value - 55, np.array([readings[k - 1] - 55, inputs[k] - 45, 1]))

    def place_poles(k, setpoint):
        (a, b, c), newest = estimator.w, next(j for j in range(k, 0, -1) if j in readings)
        coming = [readings[newest] - 55]
        for j in range(newest + 1, k + 3):
            coming.append(a * coming[-1] + b * (inputs[j] - 45) + c)
        wanted = 0.16 * (setpoint - 55) + 1.2 * coming[-1] - 0.36 * coming[-2]
        return 45 + (wanted - a * coming[-1] - c) / b

    def loop():
        y, inlet, setpoint = 55.0, 30.0, 55
        for k in range(8640):
            setpoint = steps.get(k, setpoint)
            squares.append((y - setpoint) ** 2)
            if random.random() > 0.05:
                env.process(carry(k, y + random.normal(0, 0.1)))
            u = place_poles(k, setpoint) if k >= 12 else inputs[0] + random.choice([-3, 3])
            inputs.append(min(max(u, 0), 100))
            gain = (0.6 - 0.1 * k / 8639) * (0.65 if k >= 5400 else 1)
            y = pole * y + (1 - pole) * (gain * inputs[k + 1] + inlet) + random.normal(0, 0.03)
            inlet += random.normal(0, 0.02)
            yield env.timeout(10)

    env.run(env.process(loop()))
    return np.mean(squares)


def closed_loop():
    scenario = {**read_document(examples()["heat_exchanger"]).content, "replications": 200, "baseline": None}
    jobs = {
        name: functools.partial(simkit.run, {**scenario, "agents": {name: scenario["agents"][name]}}, workers=1)
        for name in ("textbook", "self_tuner")
    }
    typical = np.median([plain_heat_exchanger(seed) for seed in range(9)])  # the draws differ, so no run is the same
    assert_allclose(jobs["textbook"]().runs["tracking_mse"].median(), typical, rtol=0.25)
    theirs, *mine = fastest(lambda: plain_heat_exchanger(0), *jobs.values())
    for name, own in zip(jobs, mine):
        yield row(f"Heat exchanger, `{name}`, per tick", "SimPy and padasip", own / 200 / 8640, theirs / 8640)


def queue():
    environment = {"type": "queue", "arrivals": {"rate": 8}, "service": {"mean": 1}}
    scenario = {
        "steps": 4000,
        "replications": 40,
        "environment": environment,
        "agents": {"ten": {"type": "fixed_servers", "servers": 10}},
    }

    def peer():
        ciw.seed(0)
        simulation = ciw.Simulation(
            ciw.create_network(
                [ciw.dists.Exponential(8)], service_distributions=[ciw.dists.Exponential(1)], number_of_servers=[10]
            )
        )
        simulation.simulate_until_max_time(4000)
        return np.mean([record.waiting_time for record in simulation.get_all_records()])

    waits = simkit.run(scenario).runs["mean_wait"]
    assert abs(waits.mean() - peer()) < 3 * waits.std()
    mine, theirs = fastest(lambda: simkit.run(scenario, workers=1), peer, repeats=2)
    yield row("M/M/10 queue, per customer", "Ciw", mine / 40 / 32_000, theirs / 32_000)


def table():
    for work in (
        whole_run,
        own_regression,
        update_kernel,
        state_space,
        streaming,
        mixture,
        reduction,
        closed_loop,
        queue,
        three_stations,
    ):
        yield from work()
