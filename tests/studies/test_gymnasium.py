"""A scenario is a Gymnasium Env, and an Env is an environment."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from support import score

import simkit

LAG = {
    "steps": 300,
    "replications": 3,
    "environment": {
        "type": "transfer_function",
        "denominator": [10, 1],
        "measurement_sd": 0.1,
        "limits": {"low": -3, "high": 3},
    },
    "setpoint": {"jumps": {20: 1}},
}
QUEUE = {"steps": 40, "environment": {"type": "queue", "arrivals": {"rate": 8}, "service": {"mean": 1}}}


class Proportional:
    def act(self, values, setpoint):
        return 4 * (setpoint - values["y"])


def episode(env, policy, **reset):
    observation, info = env.reset(**reset)
    rewards = []
    done = False
    while not done:
        observation, reward, terminated, truncated, info = env.step(policy(observation, info))
        rewards.append(reward)
        done = terminated or truncated
    return np.array(rewards), info


def proportional(observation, info):
    return 4 * (info["setpoint"]["y"] - observation)


@pytest.mark.filterwarnings("ignore::UserWarning")  # it advises bounded and normalised spaces
@pytest.mark.parametrize("scenario", [LAG, {**LAG, "sensor": {"loss": 0.5, "delay": 2}}, QUEUE])
def test_gymnasiums_own_checker_passes(scenario):
    check_env(simkit.gym_env(scenario), skip_render_check=True)


@pytest.mark.parametrize(
    ("keys", "metric"),
    [({}, "tracking_mse"), ({"metrics": {"cost": "abs(y - y_setpoint) + u^2"}, "rank_by": "cost"}, "cost")],
)
def test_an_episode_earns_the_score_that_the_same_policy_gets_in_a_study(keys, metric):
    scenario = {**LAG, **keys}
    expected = simkit.run({**scenario, "agents": {"p": Proportional}}).runs[metric][2]
    rewards, info = episode(simkit.gym_env(scenario), proportional, options={"replication": 2})
    assert rewards.size == 300
    assert -rewards.mean() == pytest.approx(expected)
    assert info["metrics"][metric] == pytest.approx(expected)


def test_a_metric_of_the_whole_run_is_the_last_reward():
    fixed = {**QUEUE, "environment": {**QUEUE["environment"], "servers": 9}}
    expected = simkit.run({**fixed, "replications": 1, "agents": {"c": "constant"}})
    rewards, _ = episode(simkit.gym_env(fixed), lambda *_: [9], options={"replication": 0})
    assert not rewards[:-1].any()
    assert -rewards[-1] == pytest.approx(score(expected, "c", "mean_wait"))


def test_a_loop_that_diverges_ends_its_episode():
    scenario = {**LAG, "environment": {"type": "transfer_function", "denominator": [1, -1]}, "diverged_above": 100}
    rewards, info = episode(simkit.gym_env(scenario), lambda *_: [1.0], seed=0)
    assert rewards.size < 10
    assert "ran away" in info["error"]


class Balance:
    def act(self, values, setpoint):
        return 1 if values["y3"] + 0.5 * values["y4"] > 0 else 0


@pytest.mark.parametrize("source", [gymnasium.make("CartPole-v1"), lambda: gymnasium.make("CartPole-v1")])
def test_an_env_or_its_factory_is_an_environment_that_ranks_by_reward(source):
    agents = {"push_left": "constant", "balance": Balance}
    result = simkit.run({"steps": 200, "replications": 4, "environment": {"type": source}, "agents": agents})
    assert result.summary["rank_by"] == "reward"
    assert result.best == ["balance"]
    assert score(result, "balance", "reward") == 200
    assert 8 < score(result, "push_left", "reward") < 11


def test_a_scenario_survives_the_round_trip_through_gymnasium():
    class Still:
        def act(self, values, setpoint):
            return 0.0

    scenario = {"steps": 300, "replications": 1, "environment": lambda: simkit.gym_env(LAG), "agents": {"still": Still}}
    assert score(simkit.run(scenario), "still", "reward") == pytest.approx(-280)  # an error of 1 from tick 20 on


def test_a_file_cannot_name_an_env():
    with pytest.raises(simkit.InputError, match="not a known type"):
        simkit.run({"environment": {"type": "CartPole-v1"}, "agents": {"c": "constant"}})


class Tank:
    outputs = ["level"]
    inputs = ["inflow"]
    level = 0.0

    def sample(self):
        return self.level

    def drive(self, inflow):
        self.level += inflow

    def metrics(self):
        return {"filled": self.level}


@pytest.mark.parametrize(("rank_by", "earned"), [("filled", 10), ("cost", -20)])
def test_a_scenario_may_say_that_a_models_own_metric_is_better_higher(rank_by, earned):
    metrics = {"filled": {"better": "higher"}, "cost": "2 * inflow"}
    env = simkit.gym_env({"steps": 10, "environment": Tank, "metrics": metrics, "rank_by": rank_by})
    rewards, info = episode(env, lambda *_: 1.0)
    assert rewards.sum() == earned
    assert info["metrics"]["filled"] >= 10
