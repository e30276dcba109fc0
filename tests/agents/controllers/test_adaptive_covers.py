"""`predictive` and `lqg` on the adaptive covers."""

import numpy as np
import pytest
from support import score

import simkit

GAINS = np.array([[0.3, 0.1], [0.0, 0.2], [-0.1, 0.25]])
PLANT = {
    "type": "state_space",
    "time": "discrete",
    "A": [[0.85, 0.3, 0], [-0.3, 0.85, 0], [0, 0, 0.9]],
    "B": GAINS,
    "C": [[1, 0, 0.3], [0.2, 0, 1]],
    "process_noise": 1e-3,
    "measurement_noise": 1e-2,
}
DRIFTING = PLANT | {"B": [[{"start": b, "end": b * end} for b, end in zip(row, (2.5, 0.4))] for row in GAINS.tolist()]}
SETPOINTS = [{"jumps": {tick: (-1) ** (tick // 200) for tick in range(first, 2000, 200)}} for first in (50, 150)]
COVER = {"type": "q_cover", "q": 3}


def contest(plant, agents, **keys):
    scenario = {"steps": 2000, "replications": 1, "environment": plant, "setpoint": SETPOINTS, "agents": agents}
    return simkit.run(scenario | keys, workers=1)


def test_the_plan_of_lqg_on_an_estimator_is_the_riccati_design():
    result = contest(PLANT, {"riccati": "lqg", "plan": {"type": "lqg", "estimator": "kalman"}})
    assert score(result, "plan", "tracking_mse") == pytest.approx(score(result, "riccati", "tracking_mse"), rel=1e-3)


@pytest.mark.parametrize(("law", "most"), [("predictive", 1.2), pytest.param("lqg", 1.35, marks=pytest.mark.slow)])
def test_drifting_gains_cost_little_against_the_true_model(law, most):
    agents = {"fixed": "kalman", "cover": COVER, "learner": "mean_learner"}
    agents = {name: {"type": law, "estimator": estimator} for name, estimator in agents.items()}
    # On the true model, gains that drift only rescale the inputs. For lqg, they also change what an input costs.
    least = score(contest(PLANT, {"fixed": agents["fixed"]}), "fixed", "tracking_mse")
    result = contest(DRIFTING, agents)
    assert score(result, "fixed", "tracking_mse") > 2 * least
    for name in ("cover", "learner"):
        assert score(result, name, "tracking_mse") < most * least
        assert result.summary["agents"][name]["findings"] == []  # it was in charge throughout


@pytest.mark.parametrize("law", ["predictive", "lqg"])
@pytest.mark.parametrize(("pole", "is_told"), [(0.9, False), (1.0, True), (1.1, True)])
def test_it_holds_a_set_point_against_a_load_and_survives_saving(law, pole, is_told, tmp_path):
    plant = {"type": "state_space", "time": "discrete", "A": pole, "B": 0.5, "C": 1, "measurement_noise": 1e-4}
    settings = {"type": law, "estimator": "mean_learner"}
    controller = simkit.make_agent(settings, plant=plant if is_told else None, limits={"low": -5, "high": 5})
    level = 0.0
    levels = []
    for tick, noise in enumerate(np.random.default_rng(0).normal(0, 0.01, 900)):
        if tick == 300:
            controller.save(tmp_path / "loop")
            controller = simkit.load_agent(tmp_path / "loop")
        move = controller.act({"y": level + noise}, setpoint=1.0)
        level = pole * level + 0.5 * move + (0.1 if tick > 500 else 0.0)
        levels.append(level)
    assert np.abs(np.subtract(levels[-200:], 1)).max() < 0.05


def first_order_errors(estimator, pole, noise_sd, load):
    """The tracking errors after a step of the load at tick 200."""
    plant = {"type": "state_space", "time": "discrete", "A": pole, "B": 0.5, "C": 1}
    plant |= {"measurement_noise": noise_sd**2, "process_noise": noise_sd**2 / 9}
    controller = simkit.make_agent({"type": "predictive", "estimator": estimator}, plant=plant)
    level = 0.0
    errors = []
    for tick, (noise, shock) in enumerate(np.random.default_rng(0).normal(0, noise_sd, (400, 2))):
        setpoint = 1.0 if tick > 60 else 0.0
        move = controller.act({"y": level + noise}, setpoint=setpoint)
        if tick >= 200:
            move += load
            errors.append(level - setpoint)
        level = pole * level + 0.5 * move + shock / 3
    return np.array(errors)


@pytest.mark.parametrize("pole", [0.9, 0.98])
@pytest.mark.parametrize("noise_sd", [0.1, 0.003])
def test_a_step_of_the_load_is_not_taken_for_a_change_of_the_gain(pole, noise_sd):
    adaptive = first_order_errors("mean_learner", pole, noise_sd, load=1.0)
    fixed = first_order_errors("kalman", pole, noise_sd, load=1.0)
    assert adaptive @ adaptive < fixed @ fixed


@pytest.mark.parametrize("estimator", [COVER, "mean_learner"], ids=["q_cover", "mean_learner"])
def test_it_keeps_the_loop_when_the_gains_jump(estimator):
    jumping = PLANT | {"B": [[{"start": b, "jumps": {1000: 4 * b}} for b in row] for row in GAINS.tolist()]}
    result = contest(jumping, {"loop": {"type": "predictive", "estimator": estimator}})
    assert result.summary["agents"]["loop"]["findings"] == []
    assert score(result, "loop", "peak_error") < 15


@pytest.mark.parametrize("keys", [{"probe": 1}, {"q": 2, "estimator": "mean_learner"}], ids=["probe", "q"])
def test_a_key_of_lqg_that_would_have_no_effect_is_refused(keys):
    with pytest.raises(simkit.InputError, match=rf"{next(iter(keys))}.*estimator"):
        simkit.make_agent({"type": "lqg", **keys}, plant=PLANT)
