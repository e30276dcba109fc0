"""The adaptive q-COVER and the mean learner, against the Kalman filter that knows the plant."""

import control
import numpy as np
import pytest
from changing import NUMERATOR, coverage, least_mean_square, mean_square, nominal, replayed, simulated
from changing_plants import KINDS, draw
from scipy.signal import lfilter
from support import example

import simkit
from simkit.interfaces.ports import diagnose
from simkit.methods.cover import output_covariances
from simkit.methods.linear import from_control, markov_parameters

COVER = {"type": "q_cover", "q": 2}
LEARNER = {"type": "mean_learner"}
BOTH = pytest.mark.parametrize("settings", [COVER, LEARNER], ids=["q_cover", "mean_learner"])
TICKS = np.arange(3000)
RAMP = np.linspace(1, 0.5, TICKS.size)
JUMP = np.where(TICKS < 1500, 1, 1.7)


def diagnostics(agent):
    forecaster = agent.forecaster()
    values = np.zeros(len(forecaster.diagnostic_names))
    forecaster.step(diagnose, values)
    return dict(zip(forecaster.diagnostic_names, values))


@BOTH
@pytest.mark.parametrize(("gain", "most"), [(1.0, 1.01), (RAMP, 1.06), (JUMP, 1.15)], ids=["steady", "ramp", "jump"])
def test_it_follows_a_gain_and_costs_little_if_none_moves(settings, gain, most):
    y, u = simulated(gain=gain)
    assert mean_square(replayed(settings, y, u, nominal())[1], y) < most * least_mean_square(y, gain * u)


def test_forgetting_has_an_effect_and_a_fixed_cover_is_the_kalman_filter():
    y, u = simulated(gain=RAMP)
    agents = [COVER | {"forgetting": 0.99}, COVER | {"forgetting": 1}, COVER | {"adapt": False}, "kalman"]
    quick, never, fixed, kalman = (mean_square(replayed(agent, y, u, nominal())[1], y) for agent in agents)
    assert 1.5 * quick < never < fixed == pytest.approx(kalman, rel=1e-6)


def test_it_learns_the_noise():
    y, u = simulated(6000, sensor_sd=np.where(np.arange(6000) < 1500, 0.2, 0.5))
    _, forecasts = replayed(LEARNER, y, u, nominal())
    assert mean_square(forecasts, y, 2000) < 1.02 * least_mean_square(y, u, start=2000, sensor_sd=0.5)
    assert coverage(forecasts, y, 2000) == pytest.approx(0.9, abs=0.02)


def test_the_model_is_a_cover_of_the_estimate_that_it_predicts_with():
    plant = {"denominator": np.poly([0.8, -0.5, 0.6 + 0.6j, 0.6 - 0.6j, 0.3]).real}
    agent, _ = replayed(COVER, *simulated(gain=RAMP, **plant), nominal(**plant))
    model = from_control(agent.to_control())
    assert len(model.A) == 3
    pulse = [1, *[0] * 9]
    predicted = [agent.forecast(k, {"u": pulse}).mean - agent.forecast(k, {"u": [0] * 10}).mean for k in range(1, 11)]
    np.testing.assert_allclose(markov_parameters(model, 10).ravel(), predicted, atol=1e-9)
    weights = agent.parameters
    numerator = [weights[f"u_lag{lag}"] for lag in (1, 2, 3)]
    estimate = control.tf(numerator, [1, *(-weights[f"y_lag{lag}"] for lag in (1, 2, 3))], 1)
    cover = from_control(simkit.q_cover(estimate, 2))
    np.testing.assert_allclose(markov_parameters(model, 3), markov_parameters(cover, 3), atol=1e-8)
    np.testing.assert_allclose(output_covariances(model, 3), output_covariances(cover, 3), atol=1e-8)


@BOTH
def test_to_control_starts_at_the_nominal_plant_and_follows_the_true_one(settings):
    static_gain = sum(NUMERATOR) / 0.2
    assert simkit.make_agent(settings, "y", ["u"], plant=nominal()).to_control().dcgain() == pytest.approx(static_gain)
    agent, _ = replayed(settings, *simulated(gain=JUMP), nominal())
    assert agent.to_control().dcgain() == pytest.approx(1.7 * static_gain, rel=0.03)


def test_the_weights_show_the_order_and_the_way_of_forgetting():
    fourth_order = {"denominator": np.convolve([1, -1.5, 0.7], [1, -0.4, 0.9])}
    steady = diagnostics(replayed(LEARNER, *simulated())[0])
    drifting = diagnostics(replayed(LEARNER, *simulated(gain=RAMP, **fourth_order), nominal(**fourth_order))[0])
    assert steady["weight/order 1"] < 0.01
    assert steady["forgetting/all changes fast"] < 0.05
    assert drifting["weight/order 1"] + drifting["weight/order 2"] < 0.01 < 0.5 < drifting["forgetting/gains drift"]
    assert sum(steady.values()) == pytest.approx(2)


@BOTH
@pytest.mark.parametrize("horizon", [1, 5, 100])
@pytest.mark.parametrize("knows_inputs", [True, False])
def test_intervals_hold_at_every_horizon(settings, horizon, knows_inputs):
    y, u = simulated(process_sd=0.2)
    _, forecasts = replayed(settings, y, u, horizon=horizon, knows_inputs=knows_inputs)
    assert coverage(forecasts, y) == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize("horizon", [1, 4])
def test_a_precise_second_output_helps_the_first(horizon):
    random = np.random.default_rng(0)
    u, process = random.normal(size=(2, 4000))
    state = lfilter([0, 1], [1, -0.9], u + 0.5 * process)
    y = state[:, None] + random.normal(size=(4000, 2)) * [1.0, 0.1]
    received = np.where(random.random(y.shape) < 0.1, np.nan, y)
    noise = {"process_noise": 0.25, "measurement_noise": [1.0, 0.01]}
    plant = {"type": "state_space", "time": "discrete", "A": 0.9, "B": 1, "C": [[1], [1]], **noise}
    least = mean_square(replayed("kalman", received, u, plant, horizon)[1], y[:, 0])
    for known_plant in (plant, None):
        _, forecasts = replayed(LEARNER, received, u, known_plant, horizon)
        assert mean_square(forecasts, y[:, 0]) < 1.05 * least
        assert coverage(forecasts, y[:, 0]) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize(
    "plant",
    [
        {"numerator": [0, 0.5], "denominator": [1, -1]},
        {"numerator": [0, 0.01, 0.01], "denominator": [1, -2, 1], "process_sd": 0.001},
        {"numerator": [0, 0.5], "denominator": [1, -1.003]},
        {"numerator": [*[0] * 25, 0.5], "denominator": [1, -0.9]},
        {"numerator": [0, 1e-3, 1e-3], "denominator": np.poly([0.99, 0.98]), "process_sd": 0, "sensor_sd": 0.02},
    ],
    ids=["integrator", "double integrator", "unstable", "dead time", "slow"],
)
@BOTH
def test_hard_plants_are_followed(settings, plant):
    y, u = simulated(gain=RAMP, **plant)
    _, forecasts = replayed(settings, y, u, nominal(**plant))
    assert mean_square(forecasts, y) < 1.08 * least_mean_square(y, RAMP * u, **plant)


@pytest.mark.parametrize("hold", [1, 5])
@pytest.mark.parametrize("dead_time", [12, 25, 60])
def test_a_dead_time_beyond_q_is_found_on_a_log(dead_time, hold):
    plant = {"numerator": [*[0] * dead_time, *NUMERATOR[1:]]}
    y, u = simulated(u=np.random.default_rng(1).normal(size=TICKS.size).repeat(hold)[: TICKS.size], **plant)
    agent, forecasts = replayed(LEARNER, y, u)
    assert mean_square(forecasts, y, 1500) < 1.06 * least_mean_square(y, u, start=1500, **plant)
    assert agent.to_control().dcgain() == pytest.approx(4, rel=0.05)


def spoiled(fault, y, u):
    """The readings and the inputs as the agent gets them."""
    chance, size = np.random.default_rng(3).random((2, y.size))
    if fault == "inputs lost":
        return y, np.where(chance < 0.1, np.nan, u)
    readings = {}
    readings["half lost"] = np.where(chance < 0.5, np.nan, y)
    readings["long gap"] = np.where((TICKS > 300) & (TICKS < 1900), np.nan, y)
    readings["outliers"] = np.where(TICKS % 50 == 49, y + 60 * (size - 0.5), y)
    readings["fault code"] = np.where((TICKS > 2200) & (TICKS < 2230), -9999, y)
    return readings[fault], u


@pytest.mark.parametrize("fault", ["half lost", "long gap", "outliers", "fault code", "inputs lost"])
@pytest.mark.parametrize("plant", [nominal(), None], ids=["nominal", "from nothing"])
def test_bad_data_cost_no_more_than_they_cost_the_kalman_filter(fault, plant):
    y, u = simulated()
    received = spoiled(fault, y, u)
    _, forecasts = replayed(LEARNER, *received, plant)
    assert mean_square(forecasts, y, 2000) < 1.06 * least_mean_square(*received, start=2000, actual=y)


@BOTH
def test_an_input_that_rests_for_long_is_not_forgotten(settings):
    u = np.random.default_rng(1).normal(size=30_000)
    u[1000:-50] = 1 + 1e-4 * u[1000:-50]
    y, _ = simulated(u.size, u)
    assert mean_square(replayed(settings, y, u)[1], y, -50) < 1.2 * least_mean_square(y, u, start=-50)


@BOTH
def test_the_units_and_the_zeros_of_the_signals_do_not_matter(settings):
    y, u = simulated(800, gain=RAMP[:800])
    _, plain = replayed(settings, y, u)
    _, moved = replayed(settings, 1e-6 * (y + 1e3), 1e6 * (u - 1e3))
    np.testing.assert_allclose(moved[20:] * 1e6 - 1e3, plain[20:], atol=1e-3)


@BOTH
def test_a_plant_without_noise_is_predicted_exactly_again_after_a_jump(settings):
    quiet = {"sensor_sd": 0, "process_sd": 0}
    y, u = simulated(gain=JUMP, **quiet)
    assert mean_square(replayed(settings, y, u, nominal(**quiet))[1], y, 2000) < 1e-12


@BOTH
def test_late_readings_teach_as_much_as_prompt_ones(settings):
    y, u = simulated(1200, gain=0.6)
    delays = np.random.default_rng(0).integers(0, 6, y.size)
    delays[1190:] = 0  # so that every reading arrives
    late = simkit.make_agent(settings, "y", ["u"], plant=nominal())
    for tick in range(y.size):
        late.observe({"y": np.nan if delays[tick] else y[tick], "u": u[tick]})
        for earlier in np.flatnonzero(np.arange(tick) + delays[:tick] == tick):
            late.observe({"y": y[earlier]}, tick=int(earlier))
    prompt, _ = replayed(settings, y, u, nominal())
    assert late.to_control().dcgain() == pytest.approx(prompt.to_control().dcgain(), rel=0.03)
    assert late.forecast().mean == pytest.approx(prompt.forecast().mean, abs=0.05)


@pytest.mark.parametrize(
    ("settings", "plant"),
    [({"forgetting": 0.99}, nominal()), ({"forgetting": [0.9, 0.99]}, None)],
    ids=["no effect", "too many"],
)
def test_forgetting_that_a_fixed_cover_cannot_use_is_refused(settings, plant):
    with pytest.raises(simkit.InputError, match=r"forgetting.*adapt"):
        simkit.make_agent(COVER | {"adapt": False} | settings, "y", ["u"], plant=plant)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("family", "allowance"), [({}, 0.0), ({"outputs": 2, "loss": 0.1}, 0.05)], ids=["plain", "hard"]
)
def test_the_family_of_changing_plants_is_followed(kind, family, allowance):
    ratios = []
    for seed in range(8):
        run = draw(seed, kind, horizons=(1,), **family)
        actual = run.outputs[:, 0]
        agents = [LEARNER, {"type": "q_cover", "q": 4}, "exponential_forgetting"]
        errors = [mean_square(replayed(agent, run.received, run.inputs, run.nominal)[1], actual) for agent in agents]
        ratios.append(np.divide(errors, mean_square(run.limit[1][:, None], actual)))
    assert (np.exp(np.log(ratios).mean(axis=0)) < np.add([1.1, 1.2, 1.4], allowance)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "winner"), [("shifting_resonance", "adaptive_cover"), ("loosened_mount", "mean_learner")]
)
def test_each_wins_its_example(name, winner):
    assert simkit.run(example(name, replications=5, horizons=1), workers=1).summary["best"] == [winner]
