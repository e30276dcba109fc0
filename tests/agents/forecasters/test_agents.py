"""What every forecaster must do, and the small inputs that break other tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import AR1, recorded, replay

import simkit
from simkit.core.config.registry import AGENTS

REQUIRED = {
    "seasonal_naive": {"period": 7},
    "q_cover": {"q": 2},
    "exponomial": {"bases": [1, 1.2], "window": 20},
    "combination": {"agents": {"a": "persistence", "b": "exponential_forgetting"}},
}
FORECASTERS = [
    pytest.param({"type": name, **REQUIRED.get(name, {})}, id=name)
    for name in AGENTS.built_in
    if AGENTS.find(name).role == "forecaster" and name not in ("kalman", "ekf", "ukf")  # these need a plant
]


def fed(settings, rows, inputs=(), **options):
    agent = simkit.make_agent(settings, "y", inputs, **options)
    for row in rows:
        agent.observe(dict(zip(["y", *inputs], np.atleast_1d(row))))
    return agent


@pytest.mark.parametrize("settings", FORECASTERS)
def test_it_passes_the_shared_checks(settings):
    simkit.check_agent(settings)


@pytest.mark.parametrize("settings", FORECASTERS)
def test_streaming_equals_batch_and_survives_saving(settings, tmp_path):
    log = recorded(200)
    log.iloc[[30, 31, 90], 0] = np.nan
    log.iloc[60, 1] = np.nan
    batch = replay(log, {"a": settings}, warmup=10, horizons=[1, 4]).forecasts.set_index(["step", "horizon"])
    agent = simkit.make_agent(settings, "y", ["u"])
    compared = 0
    for tick, row in enumerate(log.to_dict("records")):
        agent.observe(row)
        if tick % 70 == 69:
            agent.save(tmp_path / "agent")
            agent = simkit.load_agent(tmp_path / "agent")
        if tick % 3 != 0:
            continue
        for step, horizon in {(tick + 1, 1), (tick + 4, 4)} & set(batch.index):
            forecast = agent.forecast(horizon)
            expected = list(batch.loc[(step, horizon), "mean":])
            assert [forecast.mean, *forecast.interval(0.9)] == pytest.approx(expected, rel=1e-9, abs=1e-9)
            compared += 1
    assert compared > 100


@pytest.mark.parametrize("settings", FORECASTERS)
def test_it_can_travel_to_a_worker(settings):
    agent = fed(settings, recorded(60).to_numpy(), ["u"])
    assert agent.forecast(2).mean == pickle.loads(pickle.dumps(agent)).forecast(2).mean


def test_the_checks_can_fail():
    class Forgetful:
        last = 0.0

        def observe(self, values):
            self.last = 0.0 if np.isnan(values["y"]) else values["y"] + 1

        def forecast(self, horizon):
            self.last += 1e-3
            return self.last

    with pytest.raises(AssertionError, match=r"(?s)forecasting_changes_nothing.*change_of_units"):
        simkit.check_agent(Forgetful)


@pytest.mark.parametrize("kind", ["exponential_forgetting", "partial_forgetting", "directional_forgetting"])
def test_wind_up_does_not_end_in_nan(kind):
    settings = {"type": kind, "forgetting": 0.9, "model": {"na": 0, "nb": 1, "nk": 0, "offset": False}}
    agent = fed(settings, [(0, 0)] * 10_000 + [(2, 1)] * 50, ["x"])
    assert agent.parameters["x_lag0"] == pytest.approx(2)
    assert np.isfinite(agent.forecast(1, {"x": [1]}).interval()).all()


def test_a_gap_is_not_closed_up():
    assert fed({"type": "exponential_forgetting", "model": AR1}, [16, 8, np.nan, 2, 1]).parameters[
        "y_lag1"
    ] == pytest.approx(0.5)


def test_recordings_are_not_joined():
    recordings = [pd.DataFrame({"y": values}) for values in ([8, 4, 2], [100, 50, 25])]
    result = replay(recordings, {"a": {"type": "exponential_forgetting", "model": AR1}})
    assert result.summary["agents"]["a"]["parameters"]["y_lag1"] == pytest.approx(0.5)


def test_the_first_rows_may_be_rank_deficient():
    settings = {"type": "exponential_forgetting", "model": {"na": 0, "nb": 1, "nk": 0}}
    assert fed(settings, zip([3, 3, 3, 5, 7], [1, 1, 1, 2, 3]), ["x"]).parameters == pytest.approx(
        {"x_lag0": 2, "offset": 1}
    )


def test_equal_factors_and_hypotheses_reduce_to_exponential_forgetting():
    everything = {"changes": ["y", "u", "offset", "noise_variance"], "probability": 0.05}
    rows = recorded().to_numpy()
    one = fed({"type": "exponential_forgetting", "forgetting": 0.95}, rows, ["u"]).forecast(3)
    other = fed({"type": "partial_forgetting", "hypotheses": [everything]}, rows, ["u"]).forecast(3)
    assert (one.mean, one.scale) == pytest.approx((other.mean, other.scale))


def test_a_late_value_goes_into_its_own_slot():
    settings = {"type": "exponential_forgetting", "forgetting": 1}
    rows = recorded(60).to_numpy()
    late = rows.copy()
    late[50, 0] = np.nan
    prompt = fed(settings, rows, ["u"])
    delayed = fed(settings, late, ["u"])
    delayed.observe({"y": rows[50, 0]}, tick=50)
    assert delayed.parameters == pytest.approx(prompt.parameters, rel=1e-10)


def test_a_missing_lag_and_an_unknown_input_widen_the_interval():
    agent = fed("exponential_forgetting", recorded().to_numpy(), ["u"])
    one = agent.forecast(1).scale
    known = agent.forecast(3, {"u": [0, 0, 0]}).scale
    unknown = agent.forecast(3).scale
    agent.observe({"u": 0.0})
    assert one < known < unknown / 2
    assert agent.forecast(1).scale > 1.1 * one


@pytest.mark.parametrize("na", [0, 1])
@pytest.mark.parametrize(
    ("kind", "key", "rate"), [("random_walk", "drift", 0.1), ("partial_forgetting", "forgetting", 0.905)]
)
def test_a_drifting_level_widens_the_interval_as_the_kalman_filter_does(kind, key, rate, na):
    random = np.random.default_rng(0)
    level = 0.1 * random.normal(size=(20_000, 1)).cumsum(0)
    agent = simkit.make_agent({"type": kind, "model": {"na": na, "nb": 0}, key: {"offset": rate}})
    agent.learn(level + random.normal(size=(20_000, 1)))
    settled = (np.sqrt(0.01**2 + 4 * 0.01) - 0.01) / 2  # the level's variance after a reading, by the Riccati equation
    horizons = np.array([1, 10, 100, 400])
    variances = [agent.forecast(horizon).scale ** 2 for horizon in horizons]
    assert variances == pytest.approx(1 + settled + 0.01 * horizons, rel=0.1)


def test_the_delay_survives_export():
    import control

    u = np.random.default_rng(0).normal(size=50)
    y = np.zeros(50)
    for k in range(2, 50):
        y[k] = 0.5 * y[k - 1] + 2 * u[k - 2]
    agent = fed({"type": "exponential_forgetting", "model": {"na": 1, "nb": 1, "nk": 2}}, zip(y, u), ["u"])
    np.testing.assert_allclose(
        control.impulse_response(agent.to_control(), np.arange(5)).outputs, [0, 0, 2, 1, 0.5], atol=1e-9
    )


def test_polynomial_calendar_and_transformed_models_recover_their_plants():
    random = np.random.default_rng(0)
    hours = pd.date_range("2024-01-01", periods=600, freq="h")
    u = random.normal(size=600)
    weekend = np.where(hours.day_of_week > 4, 0.5, 0.0)
    signal = 0.3 * np.roll(u, 1) ** 2 + np.cos(2 * np.pi * hours.hour / 24) + weekend
    log = pd.DataFrame({"y": np.exp(signal + 0.01 * random.normal(size=600)), "u": u}, index=hours)
    model = {"na": 0, "nb": 1, "degree": 2, "calendar": ["day", "weekend"], "transform": "log"}
    settings = {"type": "exponential_forgetting", "forgetting": 1, "model": model}
    result = replay(log, {"a": settings}, {"time": "time"}, warmup=200)
    found = result.summary["agents"]["a"]["parameters"]
    assert [found[name] for name in ("u_lag1^2", "day_cos1", "weekend")] == pytest.approx([0.3, 1, 0.5], abs=0.01)
    np.testing.assert_allclose(result.forecasts["mean"], result.forecasts["actual"], rtol=0.05)


def test_a_dead_component_returns():
    def constant(level):
        return type(
            "Constant", (), {"observe": lambda *_: None, "forecast": lambda self, horizon: simkit.Forecast(level, 1.0)}
        )

    agent = fed({"type": "combination", "agents": {"low": constant(0.0), "high": constant(5.0)}}, [0] * 1000 + [5] * 20)
    assert agent.forecast().mean > 2.5
    agent.observe({"y": 100})
    assert np.isfinite(agent.forecast().components[0]).all()


@pytest.mark.parametrize("settings", ["mode_mixture", "auto", {"type": "mean_learner", "q": 2}])
def test_a_long_constant_spell_leaves_the_log_score_finite(settings):
    log = pd.DataFrame({"y": [10.0, 20.0] * 50 + [10.0] * 5000 + [20.0]})
    entry = replay(log, {"a": settings}, warmup=5100).summary["agents"]["a"]
    assert not entry["failed"]
    assert np.isfinite(entry["metrics"]["log_score"]["mean"])


def test_counts_are_never_forecast_below_zero():
    counts = np.random.default_rng(0).poisson(np.tile([0.05] * 30 + [30] * 10, 10))
    forecasts = replay(
        pd.DataFrame({"y": counts}), {"a": "exponential_forgetting", "b": "auto"}, horizons=[1, 5]
    ).forecasts
    assert forecasts[["mean", "low_90"]].min(axis=None) == 0


@pytest.mark.parametrize("na", [0, 2, 11])
def test_the_short_cut_for_one_step_gives_the_same_forecasts_as_the_general_loop(na):
    log = recorded(3000).round(3)
    log.iloc[[100, 900, 905], 0] = log.iloc[1400, 1] = np.nan
    log.iloc[2000:2003, 0] = 1.0
    agents = {"a": {"type": "partial_forgetting", "model": {"na": na, "nb": 0}}, "b": "exponential_forgetting"}
    alone, general = (
        replay(log, agents, horizons=horizons).forecasts.query("horizon == 1") for horizons in ([1], [1, 2])
    )
    # The variances are summed in another order, so the intervals agree only to rounding.
    pd.testing.assert_frame_equal(alone.reset_index(drop=True), general.reset_index(drop=True), rtol=1e-12, atol=1e-12)
