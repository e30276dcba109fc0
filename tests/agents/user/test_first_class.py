"""A user's agent has all that a built-in one has."""

import collections
import json
import sys
import threading

import numpy as np
import pytest
from own_classes import Estimator, Gradient, Kalman, Particles, Pi, VectorForgetting
from scipy import linalg, stats
from support import PLANT, recorded, replay, score

import simkit
from simkit.core.config.registry import AGENTS
from simkit.methods.mixture_reduction import reduced_mixture

FIRST_ORDER = {"type": "arx", "parameters": {"y_lag1": 0.8, "u_lag1": 0.5, "offset": 1.0}, "noise_sd": 0.1}
ONE_LAG = {"na": 1, "nb": 1}
ONE_STATE = {
    "type": "state_space",
    "time": "discrete",
    "A": 0.9,
    "C": 1,
    "process_noise": 0.2,
    "measurement_noise": 0.3,
}
TWO_STATES = {
    "type": "state_space",
    "time": "discrete",
    "A": [[0.9, 0.2], [0, 0.7]],
    "B": [[0], [1]],
    "C": [[1, 0]],
    "process_noise": [0.1, 0.2],
    "measurement_noise": 0.5,
}


def run(environment, agents, **keys):
    return simkit.run(
        {"steps": 400, "replications": 2, "environment": environment, "agents": agents, **keys}, workers=1
    )


class Draw:
    def __init__(self, random):
        self.parameters = {"draw": random.random()}

    def observe(self, values):
        pass

    def forecast(self, horizon):
        return self.parameters["draw"]


def test_each_seed_replication_and_agent_has_a_stream_of_its_own():
    def draws(agents, seed):
        result = run(FIRST_ORDER, dict.fromkeys(agents, Draw), steps=20, seed=seed)
        return {(name, k): result.trace(name, k)["draw_estimate"][0] for name in agents for k in (0, 1)}

    both = draws("ab", seed=1)
    assert len({*both.values(), *draws("ab", seed=2).values()}) == 8
    assert draws("b", seed=1).items() < both.items()
    made = [simkit.make_agent(Draw, seed=seed).parameters["draw"] for seed in (1, 1, 2)]
    assert made[0] == made[1] != made[2]
    with pytest.raises(AssertionError) as failure:
        simkit.check_agent(Draw)
    assert "no_look_ahead" not in str(failure.value)


def test_a_particle_filter_has_one_score_and_that_is_near_the_kalman_filters():
    first, second = (run(ONE_STATE, {"particles": Particles, "kalman": "kalman"}, steps=200) for _ in range(2))
    for metric in ("crps", "log_score", "state_rmse"):
        assert score(first, "particles", metric) == score(second, "particles", metric)
        assert score(first, "particles", metric) == pytest.approx(score(first, "kalman", metric), rel=0.02)


@pytest.mark.parametrize("shape", ["normal", "two modes", "skewed", "three values"])
@pytest.mark.parametrize("deviation", [0.0, 0.3])
def test_a_reduced_cloud_keeps_its_moments_and_its_distribution(shape, deviation):
    random = np.random.default_rng(0)
    cloud = {
        "normal": random.normal(size=3000),
        "two modes": random.normal(size=3000) + 12 * (random.random(3000) < 0.3),
        "skewed": random.exponential(size=3000),
        "three values": random.integers(3, size=3000),
    }[shape]
    whole = simkit.Forecast.mixture(random.random(3000), 1e6 + cloud, deviation)
    reduced = simkit.Forecast.mixture(*reduced_mixture(*whole.components, 8))
    assert len(reduced.components[0]) <= 8
    assert (reduced.mean, reduced.scale) == pytest.approx((whole.mean, whole.scale), rel=1e-8)
    for probability in (0.05, 0.25, 0.5, 0.75, 0.95):
        assert reduced.quantile(probability) == pytest.approx(whole.quantile(probability), abs=0.05 * whole.scale)


def test_mixtures_are_equal_if_their_components_are():
    mixture = simkit.Forecast.mixture([1, 1], [-3, 3], 4)
    assert mixture == simkit.Forecast.mixture([2, 2], [-3, 3], 4)
    assert mixture != simkit.Forecast.mixture([1, 1], [-4, 4], 3)  # with the same mean and deviation
    assert mixture != simkit.Forecast(0.0, 5.0)
    assert mixture != 0.0


def test_a_cloud_without_the_mixture_flag_is_scored_as_its_gaussian():
    class Cloud(Draw):
        def forecast(self, horizon):
            return simkit.Forecast.mixture(1.0, np.tile([-1.0, 3.0], 50))

    agent = simkit.make_agent(Cloud)
    agent.observe({"y": 0.0})
    assert agent.forecast().interval(0.9) == pytest.approx(stats.norm(1, 2).interval(0.9))


def test_a_filter_on_the_nominal_plant_has_the_state_error_of_the_riccati_equation():
    result = run(TWO_STATES, {"mine": Kalman, "kalman": "kalman"}, steps=600)
    for metric in ("crps", "state_rmse"):
        assert score(result, "mine", metric) == pytest.approx(score(result, "kalman", metric), rel=1e-6)
    assert [axes.get_title(loc="left") or axes.get_title() for axes in result.plot("states")] == ["x1", "x2"]

    A, C = np.array(TWO_STATES["A"]), np.array(TWO_STATES["C"])
    prior = linalg.solve_discrete_are(A.T, C.T, np.diag([0.1, 0.2]), 0.5)
    filtered = prior[0, 0] * 0.5 / (prior[0, 0] + 0.5)
    drifting = {**TWO_STATES, "load": {"start": 0, "end": 1e-9}}  # so that parameters are recorded beside the states
    many = run(drifting, {"kalman": "kalman"}, replications=60)
    assert score(many, "kalman", "state_rmse") == pytest.approx(np.sqrt(filtered), rel=0.04)


def test_an_agent_that_needs_a_plant_is_refused_on_a_log():
    with pytest.raises(simkit.InputError, match="no nominal model"):
        replay(recorded(), {"mine": Kalman})


def test_parameters_are_scored_and_plotted_although_they_appear_late():
    least_squares = {"type": "exponential_forgetting", "forgetting": 1.0}
    result = run(FIRST_ORDER, {"mine": Estimator, "rls": least_squares}, model=ONE_LAG)
    assert score(result, "mine", "parameter_rmse") == pytest.approx(score(result, "rls", "parameter_rmse"), rel=0.01)
    assert result.summary["agents"]["mine"]["parameters"] == pytest.approx(result.agent("rls").parameters, rel=1e-3)
    drawn = result.tables["series"].query("chart == 'note/parameter' and agent == 'mine'")
    assert set(drawn["label"]) == {"y_lag1", "u_lag1", "offset"}


def test_attributes_that_only_share_those_names_are_left_alone():
    class Machine(Draw):
        def __init__(self):
            self.state = ["idle", "busy"]

        def parameters(self):
            return []

        def forecast(self, horizon):
            return 0.0

    entry = run(TWO_STATES, {"mine": Machine}, steps=50).summary["agents"]["mine"]
    assert (entry["failed"], entry["parameters"]) == (0, {})


def test_a_regression_gets_the_scores_of_the_same_built_in_estimator():
    agents = {
        "mine": {"type": VectorForgetting, "forgetting": 0.99, "offset": 0.99},
        "rls": {"type": "exponential_forgetting", "forgetting": 0.99},
    }
    result = run(PLANT, agents, steps=1500, horizons=[1, 6], sensor={"loss": 0.1})
    scores = result.scores.set_index(["agent", "metric", "horizon"])["mean"]
    for horizon in (1, 6):
        assert scores["mine", "rmse", horizon] == pytest.approx(scores["rls", "rmse", horizon], rel=1e-3)
        assert scores["mine", "crps", horizon] == pytest.approx(scores["rls", "crps", horizon], rel=0.02)
    assert scores["mine", "coverage_90", 1] == pytest.approx(0.9, abs=0.03)
    assert result.agent("mine").parameters == pytest.approx(result.agent("rls").parameters, abs=1e-4)


def test_a_regression_learns_a_noise_model_as_a_built_in_one_does():
    agents = {
        "mine": {"type": simkit.compiled(VectorForgetting), "forgetting": 0.998, "offset": 0.998},
        "rls": {"type": "exponential_forgetting", "forgetting": 0.998},
    }
    result = run(TWO_STATES, agents, steps=4000, warmup=1500, horizons=[1, 4], model={"nc": 2}, sensor={"loss": 0.05})
    scores = result.scores.query("metric == 'crps'").set_index(["agent", "horizon"])["mean"]
    assert scores["mine"].tolist() == pytest.approx(scores["rls"].tolist(), rel=0.01)
    assert result.agent("mine").parameters == pytest.approx(result.agent("rls").parameters, abs=0.05)


def test_intervals_widen_with_the_horizon_as_those_of_exponential_smoothing_do():
    class Smoothing:
        level = 0.0

        def predict(self, row):
            return self.level

        def update(self, row, value):
            self.level += 0.3 * (value - self.level)

    agent = simkit.make_agent({"type": Smoothing, "model": {"na": 0}})
    agent.learn(recorded()[["y"]])
    for horizon in (2, 10):
        assert (agent.forecast(horizon).scale / agent.forecast(1).scale) ** 2 == pytest.approx(1 + (horizon - 1) * 0.09)


def test_the_errors_of_the_start_do_not_widen_later_intervals():
    log = recorded() + np.array([100, 0])
    result = replay(log, {"mine": {"type": VectorForgetting, "offset": 1.0}}, warmup=60)
    assert np.median(result.forecasts["high_90"] - result.forecasts["low_90"]) < 1.3 * 2 * 1.645 * 0.1


def test_a_nonlinear_regression_is_iterated_and_bridges_gaps_by_its_own_predictions():
    class Cosine:
        def predict(self, row):
            return np.cos(row[0])

        def update(self, row, value):
            pass

    agent = simkit.make_agent({"type": Cosine, "model": {"na": 1, "offset": False}})
    for value in (-2.0, 2.0, 0.3, np.nan):
        agent.observe({"y": value})
    assert agent.forecast(2).mean == pytest.approx(np.cos(np.cos(np.cos(0.3))), rel=1e-12)


@pytest.mark.parametrize("law", ["minimum_variance", "predictive", "lqg"])
def test_a_python_estimator_drives_a_controller_as_a_built_in_one_does(law):
    estimators = {
        "forecaster": Estimator,
        "regression": {"type": VectorForgetting, "offset": 1.0},
        "rls": {"type": "exponential_forgetting", "forgetting": 1.0},
    }
    agents = {name: {"type": law, "estimator": estimator} for name, estimator in estimators.items()}
    result = run(FIRST_ORDER, agents, model=ONE_LAG, setpoint=8, warmup=150)
    for name in ("forecaster", "regression"):
        entry = result.summary["agents"][name]
        assert score(result, name, "tracking_mse") == pytest.approx(score(result, "rls", "tracking_mse"), rel=0.1)
        assert entry["parameters"]["u_lag1"] == pytest.approx(0.5, abs=0.05)
        assert "self-tuner" not in " ".join(entry["findings"])


def commands(controller, ticks):
    """On a noisy first-order plant, whose set point steps."""
    random = np.random.default_rng(0)
    output = 0.0
    given = []
    for tick in range(ticks):
        given.append(controller.act({"y": output}, 5.0 * (tick // 30 % 2)))
        output = 0.8 * output + 0.5 * given[-1] + random.normal(0, 0.1)
    return given


@pytest.mark.parametrize("estimator", [Estimator, VectorForgetting, simkit.compiled(VectorForgetting)])
def test_a_retuned_controller_keeps_what_a_users_estimator_has_learned(estimator):
    controller = simkit.make_agent({"type": "predictive", "estimator": estimator, "model": ONE_LAG})
    commands(controller, 200)
    retuned = controller.retuned(move_penalty=0.3)
    for twin in (controller, retuned):
        twin.manual(0.0)
        for _ in range(3):
            twin.act({"y": 0.0}, 0.0)
    assert retuned.parameters == pytest.approx(controller.parameters)
    assert retuned.parameters["u_lag1"] == pytest.approx(0.5, abs=0.1)
    with pytest.raises(simkit.InputError, match="make a new controller"):
        controller.retuned(estimator=Gradient)


def test_users_controllers_in_loops_are_saved_and_retuned_with_their_own_settings(tmp_path):
    inner = {"measures": "y", "moves": "u", "type": Pi}
    loops = {"first": inner | {"select": "low"}, "second": inner | {"select": "low", "gain": 0.05, "setpoint": 2}}
    controller = simkit.make_agent({"type": "loops", "loops": loops})
    commands(controller, 40)
    controller.save(tmp_path / "loops.simkit")
    loaded = simkit.load_agent(tmp_path / "loops.simkit", Pi)
    assert commands(loaded, 40) == commands(controller, 40)
    assert loaded.retuned().settings.written() == controller.settings.written()


def test_a_forecaster_without_a_model_is_no_estimator():
    with pytest.raises(simkit.InputError, match="has the parameter draw"):
        simkit.make_agent({"type": "predictive", "estimator": Draw})
    with pytest.raises(simkit.InputError, match="a mapping `parameters`"):
        simkit.make_agent({"type": "predictive", "estimator": Kalman}, plant=TWO_STATES)


def step(agent, y, u):
    if isinstance(agent, simkit.Controller):
        return agent.act({"y": y}, 1.0)
    agent.observe({"y": y, "u": u} if agent.context.inputs else {"y": y})
    return agent.forecast().interval()


class Keeper(Draw):
    """It holds one of everything."""

    def __init__(self, scale):
        self.scale = scale
        self.recent = collections.deque(maxlen=3)
        self.counts = collections.defaultdict(int)
        self.first = self.second = np.zeros(1)
        self.squash = np.tanh
        self.signs = set()

    def observe(self, values):
        self.recent.append((np.float32(values["y"]), None))
        self.counts[round(values["y"])] += 1
        self.first += values["u"]
        self.signs.add(values["u"] > 0)

    def forecast(self, horizon):
        total = sum(value for value, _ in self.recent) + self.counts[3] + len(self.signs)
        return self.scale[1] * total + self.squash(self.second[0])


SAVED = {
    "regression": ({"type": VectorForgetting, "offset": 0.8, "model": ONE_LAG}, VectorForgetting, {"inputs": "u"}),
    "object": (Estimator(), [Estimator, VectorForgetting], {"inputs": "u"}),
    "controller": ({"type": Pi, "gain": 0.1}, Pi, {}),
    "estimator": ({"type": "minimum_variance", "estimator": Estimator, "model": ONE_LAG}, Estimator, {}),
    "particles": (Particles, Particles, {"plant": ONE_STATE, "seed": 5}),
    "plant": (Kalman, Kalman, {"plant": TWO_STATES}),
    "containers": ({"type": Keeper, "scale": np.array([1.0, 2.0])}, Keeper, {"inputs": "u"}),
    "combination": (
        {"type": "combination", "agents": {"a": Estimator, "b": Gradient}},
        [Estimator, Gradient],
        {"inputs": "u"},
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_agent_goes_on_exactly_as_it_would_have(name, tmp_path):
    settings, classes, keys = SAVED[name]
    agent = simkit.make_agent(settings, **keys)
    rows = recorded(80).to_numpy() - [3 * (name == "particles"), 0]
    for y, u in rows[:50]:
        step(agent, y, u)
    agent.save(tmp_path / "agent.simkit")
    loaded = simkit.load_agent(tmp_path / "agent.simkit", classes)
    assert loaded.parameters == agent.parameters
    assert [step(loaded, *row) for row in rows[50:]] == [step(agent, *row) for row in rows[50:]]


def test_loading_needs_the_class_and_imports_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(AGENTS, "added", {})
    path = tmp_path / "agent.simkit"
    simkit.make_agent(Gradient).save(path)
    with pytest.raises(simkit.InputError, match=r"load_agent\(path, Gradient\)"):
        simkit.load_agent(path)
    simkit.register("any name")(Gradient)
    assert simkit.load_agent(path).tick == -1

    (tmp_path / "unwanted.py").write_text("class Gradient: pass")
    monkeypatch.syspath_prepend(tmp_path)
    with np.load(path, allow_pickle=False) as saved:
        arrays = dict(saved)
    header = json.loads(str(arrays["simkit_agent"]).replace("Gradient", "unwanted.Gradient"))
    with path.open("wb") as file:
        np.savez(file, **arrays | {"simkit_agent": json.dumps(header)})
    with pytest.raises(simkit.InputError, match="never loads code"):
        simkit.load_agent(path)
    assert "unwanted" not in sys.modules


def test_a_result_opens_without_the_winners_class(tmp_path):
    scenario = {"steps": 50, "replications": 2, "environment": FIRST_ORDER, "agents": {"mine": Estimator}}
    result = simkit.run(scenario, workers=1)
    result.write_files(tmp_path)
    (tmp_path / "summary.json").write_text(json.dumps(result.summary))
    assert simkit.load_result(tmp_path).summary["best"] == ["mine"]
    assert simkit.load_agent(tmp_path, Estimator).parameters == result.winner.parameters


@pytest.mark.parametrize("held", [threading.Lock(), lambda: 0, iter([1]), np.array([None])], ids=type)
def test_what_cannot_be_brought_back_is_refused_by_name_when_saving(held, tmp_path):
    class Holder(Draw):
        def observe(self, values):
            self.extra = held

    agent = simkit.make_agent(Holder)
    agent.observe({"y": 1.0})
    with pytest.raises(simkit.InputError, match=r"cannot be saved: Holder\.extra is"):
        agent.save(tmp_path / "agent.simkit")
    assert not list(tmp_path.iterdir())
