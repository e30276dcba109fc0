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
PEER_ROWS = 3000  # the peers in Python are slow, so they get only these
STEPS = 5000  # of a study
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


def padasip_weights(regressors):
    peer = padasip.filters.FilterRLS(regressors, mu=0.98, w="zeros")
    peer.run(Y[:PEER_ROWS], X[:PEER_ROWS, :regressors])
    return peer.w


class Idle:
    """An agent in plain Python that does nothing, so that a study of it times only the calls."""

    def observe(self, values):
        pass

    def forecast(self, horizon):
        return 0.0


LOSSY = {"sensor": {"loss": 0.05}}
STUDIES = {  # the replications, the agents and any other keys
    "four agents, with two horizons and 5% loss": (200, FOUR, {"horizons": [1, 5], **LOSSY}),
    "four agents, with one horizon and no loss": (200, FOUR, {}),
    "one agent, with horizons 1 to 12 and 5% loss": (
        200,
        {"partial": "partial_forgetting"},
        {"horizons": list(range(1, 13)), **LOSSY},
    ),
    "`auto`, with six parameters": (40, {"auto": "auto"}, {"model": {"na": 3}}),
    "`auto`, finding its own structure": (12, {"auto": "auto"}, {}),
    "`mode_mixture`": (80, {"modes": "mode_mixture"}, {}),
    "a Python agent that does nothing": (80, {"idle": Idle}, {}),
}


def run_study(agents, replications, **keys):
    scenario = {"steps": STEPS, "replications": replications, "environment": PLANT, "agents": agents, **keys}
    return simkit.run(scenario, workers=1)


def whole_run():
    regression = simkit.BayesianRegression(5, 0.98).learn(X[:PEER_ROWS, :5], Y[:PEER_ROWS])
    assert_allclose(regression.mean, padasip_weights(5), atol=1e-6)
    for work, (replications, agents, keys) in STUDIES.items():
        study = functools.partial(run_study, agents, replications, **keys)
        simkit_time, peer_time = fastest(study, lambda: padasip_weights(5), repeats=3)
        agent_steps = STEPS * replications * len(agents)
        yield row(f"Whole run of {work}", "padasip's RLS alone", simkit_time / agent_steps, peer_time / PEER_ROWS)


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


def compiled_regression():
    def four_copies(agent, replications):
        return run_study(dict.fromkeys("abcd", agent), replications)

    compiled = simkit.compiled(VectorForgetting)
    scores = [four_copies(agent, 2).scores["mean"] for agent in (compiled, VectorForgetting)]
    assert_allclose(*scores, rtol=1e-8)
    compiled_time, built_in_time, plain_time = fastest(
        lambda: four_copies(compiled, 200),
        lambda: four_copies(FOUR["d"], 200),
        lambda: four_copies(VectorForgetting, 2),
    )
    many_steps = 4 * STEPS * 200
    few_steps = 4 * STEPS * 2
    work = "Whole run of a `compiled` vector-forgetting RLS, per agent-step"
    yield row(work, "built-in `partial_forgetting`", compiled_time / many_steps, built_in_time / many_steps)
    yield row(work, "the same class in plain Python", compiled_time / many_steps, plain_time / few_steps)


def compiled_update_c():
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).with_name("update.c")
        library = f"{folder}/update.so"
        subprocess.run(["cc", "-O3", "-march=native", "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(library)


def c_weights(function, x, y):
    weights = np.empty(x.shape[1:])
    function(ctypes.c_long(len(y)), x.ctypes, y.ctypes, ctypes.c_double(0.98), weights.ctypes)
    return weights


def simkit_weights(forgetting=0.98, rows=None):
    return simkit.BayesianRegression(8, forgetting).learn(X[:rows], Y[:rows]).mean


def update_kernel():
    library = compiled_update_c()
    lanes = 8  # copies of the regression, which the vectorised C updates at once
    lane_rows = 5000
    lane_x = X[:lane_rows, :, None].repeat(lanes, 2)
    lane_y = Y[:lane_rows, None].repeat(lanes, 1)

    def scalar_c():
        return c_weights(library.scalar, X, Y)

    def vectorised_c():
        return c_weights(library.vectorised, lane_x, lane_y)

    def statsmodels_rls():
        return RecursiveLS(Y[:PEER_ROWS], X[:PEER_ROWS])

    assert_allclose(simkit_weights(rows=PEER_ROWS), padasip_weights(8), atol=1e-6)
    assert_allclose(simkit_weights(), scalar_c(), atol=1e-9)
    assert_allclose(simkit_weights(rows=lane_rows), vectorised_c()[:, 3], atol=1e-9)
    assert_allclose(simkit_weights(1.0, PEER_ROWS), statsmodels_rls().fit().params, atol=1e-6)
    peers = {  # each job, and the updates that it makes
        "padasip": (lambda: padasip_weights(8), PEER_ROWS),
        "statsmodels": (lambda: statsmodels_rls().filter(), PEER_ROWS),
        "scalar C": (scalar_c, len(Y)),
        "C, eight at once": (vectorised_c, lanes * lane_rows),
    }
    simkit_time, *peer_times = fastest(simkit_weights, *(job for job, _ in peers.values()), repeats=9)
    for (name, (_, updates)), peer_time in zip(peers.items(), peer_times):
        yield row("Update kernel, 8 regressors", name, simkit_time / len(Y), peer_time / updates)


def streaming():
    names = [f"x{k}" for k in range(5)]
    rows = [dict(zip(names, map(float, x))) for x in X[: PEER_ROWS + 1]]
    ticks = [{**features, "y": y} for features, y in zip(rows[1:], Y.tolist())]

    def with_simkit():
        settings = {"type": "exponential_forgetting", "forgetting": 1, "model": {"na": 0, "nb": 1, "offset": False}}
        agent = simkit.make_agent(settings, "y", names)
        agent.observe(rows[0])
        for values in ticks:
            agent.observe(values)
            forecast = agent.forecast()
        return forecast.mean

    def with_river():
        model = BayesianLinearRegression(alpha=1e-6)
        for features, following, y in zip(rows, rows[1:], Y.tolist()):
            model.learn_one(features, y)
            forecast = model.predict_dist_one(following)
        return forecast.mu

    assert_allclose(with_simkit(), with_river(), atol=1e-4)
    simkit_time, river_time = fastest(with_simkit, with_river)
    yield row("Streaming `observe` and `forecast`", "river", simkit_time / PEER_ROWS, river_time / PEER_ROWS)


SYSTEM = control.ss([[0.9, 0.1], [-0.1, 0.8]], [[0], [1]], [[1, 0]], 0, True)
STATE_SPACE_PLANT = {"type": "state_space", "system": SYSTEM, "process_noise": 0.01, "measurement_noise": 0.04}


def state_space_simulator():
    return ENVIRONMENTS.parse({**STATE_SPACE_PLANT, "initial_covariance": 0}).open(Timing(1.0, 10**6))


def simulate_chunks(simulator, count):
    """Simulate so many chunks, and return the truth of the last."""
    run = simulator.start(Replication(Streams(1, 0)))
    for start in range(0, count * simulator.chunk_ticks, simulator.chunk_ticks):
        truth = run.truth(start, start + simulator.chunk_ticks)
    return truth


def state_space():
    # python-control takes the two process noises and the measurement noise as further inputs.
    noisy_b = np.hstack([SYSTEM.B, 0.1 * np.eye(2), [[0], [0]]])
    noisy = control.ss(SYSTEM.A, noisy_b, SYSTEM.C, [[0, 0, 0, 0.2]], True)
    simulator = state_space_simulator()
    truth = simulate_chunks(simulator, 1)
    y, u = truth["signals"].T
    inputs = np.column_stack([u, truth["noise"]]).T
    assert_allclose(y, control.forced_response(noisy, U=inputs).outputs[0], atol=1e-9)
    chunks = 30
    simkit_time, peer_time = fastest(
        lambda: simulate_chunks(simulator, chunks),
        lambda: control.forced_response(noisy, U=RANDOM.normal(size=inputs.shape)),
    )
    work = "State-space simulation with noise, per step"
    yield row(work, "python-control", simkit_time / chunks / y.size, peer_time / y.size)


def kalman_filter():
    signals = simulate_chunks(state_space_simulator(), 1)["signals"]
    y, u = signals.T

    def with_simkit():
        agent = simkit.make_agent("kalman", "y", "u", plant=STATE_SPACE_PLANT, known_ahead="u")
        chunk = EMPTY._replace(values=signals, known=np.zeros((y.size + 1, 2)))
        forecasts, _ = agent.advance(chunk, np.array([1]), EMPTY.noted)
        issued, _ = forecasts[0]
        return issued.mean[PEER_ROWS - 1].item()

    def with_filterpy():
        kalman = KalmanFilter(2, 1)
        kalman.F = SYSTEM.A
        kalman.B = SYSTEM.B
        kalman.H = SYSTEM.C
        kalman.Q = 0.01 * np.eye(2)
        kalman.R = np.array([[0.04]])
        for output, held in zip(y[:PEER_ROWS], u):
            kalman.update(output)
            kalman.predict(np.array([[held]]))
        return kalman.x[0, 0]

    assert_allclose(with_simkit(), with_filterpy(), atol=1e-9)
    simkit_time, filterpy_time = fastest(with_simkit, with_filterpy)
    yield row("Kalman filter, per step", "filterpy", simkit_time / y.size, filterpy_time / PEER_ROWS)


def mixture():
    scatter = RANDOM.normal(size=(20_000, 8))
    centres = 2 * RANDOM.normal(size=(5, 8))
    points = scatter + centres[RANDOM.integers(5, size=20_000)]
    settings = {
        "reg_covar": 1e-6,
        "tol": 1e-6,
        "weights_init": np.full(5, 0.2),
        "means_init": points[:5],
        "precisions_init": np.tile(np.eye(8), (5, 1, 1)),
    }
    simkit_mixture = simkit.GaussianMixture(5, **settings)
    # With this `init_params`, scikit-learn runs no k-means whose result it would discard.
    peer_mixture = sklearn.mixture.GaussianMixture(5, init_params="random_from_data", **settings)
    assert_allclose(simkit_mixture.fit(points).means_, peer_mixture.fit(points).means_, atol=1e-8)
    times = fastest(lambda: simkit_mixture.fit(points), lambda: peer_mixture.fit(points))
    yield row("Mixture EM, 20,000 × 8, five components", "scikit-learn", *times)


def reduction():
    from pymor.core.logger import set_log_levels
    from pymor.models.iosys import LTIModel
    from pymor.reductors.bt import BTReductor

    from simkit.methods.gramians import balanced_realisation, truncated
    from simkit.methods.linear import LinearModel

    set_log_levels({"pymor": "ERROR"})
    A = RANDOM.normal(size=(200, 200)) / 15 - 1.2 * np.eye(200)
    B = RANDOM.normal(size=(200, 2))
    C = RANDOM.normal(size=(2, 200))

    def with_simkit():
        balanced = balanced_realisation(LinearModel(A, B, C, np.zeros((2, 2))), False)[0]
        return truncated(balanced, 10)

    def with_pymor():
        return BTReductor(LTIModel.from_matrices(A, B, C)).reduce(10)

    assert_allclose(control.ss(*with_simkit().matrices)(1j), with_pymor().transfer_function.eval_tf(1j), rtol=1e-6)
    yield row("Balanced truncation, 200 states", "pyMOR", *fastest(with_simkit, with_pymor))


EXCHANGER_TICKS = 8640
SETPOINT_STEPS = {150: 60, 300: 50, 450: 55, 4000: 58, 4300: 55, 7800: 50}
USUAL_OUTLET = 55  # the model is in deviations from these two
USUAL_VALVE = 45


def plain_heat_exchanger(seed):
    """The scenario's textbook loop, as people write it by hand. Returns the tracking MSE."""
    random = np.random.default_rng(seed)
    env = simpy.Environment()
    pole = math.exp(-1 / 6)
    estimator = padasip.filters.FilterRLS(3, mu=0.98, eps=1e-6, w="zeros")
    readings = {}  # by tick, once they have arrived
    inputs = [25 / 0.6] * 3  # inputs[k] is the one that moves the output of tick k
    squared_errors = []

    def deliver(k, reading):
        yield env.timeout(random.exponential(4))
        readings[k] = reading
        if k - 1 in readings:
            regressors = np.array([readings[k - 1] - USUAL_OUTLET, inputs[k] - USUAL_VALVE, 1])
            estimator.adapt(reading - USUAL_OUTLET, regressors)

    def place_poles(k, setpoint):
        """Predict across the dead time, and put both poles at 0.6."""
        a, b, offset = estimator.w
        newest = next(j for j in range(k, 0, -1) if j in readings)
        predicted = [readings[newest] - USUAL_OUTLET]
        for j in range(newest + 1, k + 3):
            predicted.append(a * predicted[-1] + b * (inputs[j] - USUAL_VALVE) + offset)
        wanted = 0.16 * (setpoint - USUAL_OUTLET) + 1.2 * predicted[-1] - 0.36 * predicted[-2]
        return USUAL_VALVE + (wanted - a * predicted[-1] - offset) / b

    def loop():
        y = setpoint = USUAL_OUTLET
        inlet = 30.0
        for k in range(EXCHANGER_TICKS):
            setpoint = SETPOINT_STEPS.get(k, setpoint)
            squared_errors.append((y - setpoint) ** 2)
            if random.random() > 0.05:
                env.process(deliver(k, y + random.normal(0, 0.1)))
            u = place_poles(k, setpoint) if k >= 12 else inputs[0] + random.choice([-3, 3])
            inputs.append(min(max(u, 0), 100))
            gain = (0.6 - 0.1 * k / (EXCHANGER_TICKS - 1)) * (0.65 if k >= 5400 else 1)
            y = pole * y + (1 - pole) * (gain * inputs[k + 1] + inlet) + random.normal(0, 0.03)
            inlet += random.normal(0, 0.02)
            yield env.timeout(10)

    env.run(env.process(loop()))
    return np.mean(squared_errors)


def closed_loop():
    replications = 200
    scenario = {**read_document(examples()["heat_exchanger"]).content, "replications": replications, "baseline": None}
    jobs = {
        name: functools.partial(simkit.run, {**scenario, "agents": {name: scenario["agents"][name]}}, workers=1)
        for name in ("textbook", "self_tuner")
    }
    typical = np.median([plain_heat_exchanger(seed) for seed in range(9)])  # the draws differ, so no run is the same
    assert_allclose(jobs["textbook"]().runs["tracking_mse"].median(), typical, rtol=0.25)
    peer_time, *simkit_times = fastest(lambda: plain_heat_exchanger(0), *jobs.values())
    for name, simkit_time in zip(jobs, simkit_times):
        tick_time = simkit_time / replications / EXCHANGER_TICKS
        yield row(f"Heat exchanger, `{name}`, per tick", "SimPy and padasip", tick_time, peer_time / EXCHANGER_TICKS)


def queue():
    arrival_rate = 8
    duration = 4000
    replications = 40
    scenario = {
        "steps": duration,
        "replications": replications,
        "environment": {"type": "queue", "arrivals": {"rate": arrival_rate}, "service": {"mean": 1}},
        "agents": {"ten": {"type": "fixed_servers", "servers": 10}},
    }

    def mean_wait_in_ciw():
        ciw.seed(0)
        network = ciw.create_network(
            arrival_distributions=[ciw.dists.Exponential(arrival_rate)],
            service_distributions=[ciw.dists.Exponential(1)],
            number_of_servers=[10],
        )
        simulation = ciw.Simulation(network)
        simulation.simulate_until_max_time(duration)
        return np.mean([record.waiting_time for record in simulation.get_all_records()])

    waits = simkit.run(scenario).runs["mean_wait"]
    assert abs(waits.mean() - mean_wait_in_ciw()) < 3 * waits.std()
    simkit_time, ciw_time = fastest(lambda: simkit.run(scenario, workers=1), mean_wait_in_ciw, repeats=2)
    customers = arrival_rate * duration
    yield row("M/M/10 queue, per customer", "Ciw", simkit_time / replications / customers, ciw_time / customers)


def table():
    for work in (
        whole_run,
        compiled_regression,
        update_kernel,
        state_space,
        kalman_filter,
        streaming,
        mixture,
        reduction,
        closed_loop,
        queue,
        three_stations,
    ):
        yield from work()
