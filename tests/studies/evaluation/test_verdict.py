"""Scores against peers, and a verdict that is wrong no more often than it says."""

import numpy as np
import pytest
import scoringrules
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import SMALL, score

import simkit
from simkit.interfaces.ports import Issued
from simkit.interfaces.segments import Segments
from simkit.studies.evaluation.scores import score_mixture, score_t, t_table
from simkit.studies.evaluation.tally import FORECAST_SUMS, ForecastTally


@given(st.floats(-40, 40), st.floats(2, 1e4))
def test_t_scores_match_scoringrules(z, dof):
    crps, surprise, cdf = score_t(t_table(), z, dof)
    assert crps == pytest.approx(float(scoringrules.crps_t(z, dof, 0.0, 1.0)), abs=1e-5)
    assert (surprise, cdf) == pytest.approx((-stats.t.logpdf(z, dof), stats.t.cdf(z, dof)), abs=1e-5)


@pytest.mark.parametrize("unit", [1e-140, 1e-9, 1.0, 1e140])
def test_a_tally_sums_the_log_score_in_any_units(unit):
    random = np.random.default_rng(0)
    scales = unit * random.lognormal(size=(5000, 1, 1))
    actual = unit * random.normal(size=5001)
    tally = ForecastTally(Segments.cut(0, 5001, {}), np.array([1]))
    tally.add(Issued(scales / scales, 0 * scales, scales, np.full((5000, 1), 7.0)), 0, actual, np.zeros((5000, 1)))
    expected = -stats.t.logpdf(actual[1:], 7, scale=scales.ravel()).sum()
    assert tally.sums[0, :, FORECAST_SUMS.index("log_score")].sum() == pytest.approx(expected, abs=0.05)


@given(st.integers(0, 10**6))
def test_mixture_scores_and_quantiles_match_peers(seed):
    random = np.random.default_rng(seed)
    weights = random.dirichlet(np.ones(4))
    means = random.normal(0, 3, 4)
    scales = random.uniform(0.1, 1, 4)
    y = random.normal(0, 4)
    crps, surprise, cdf = score_mixture(t_table(), weights, means, scales, y)
    assert crps == pytest.approx(float(scoringrules.crps_mixnorm(y, means, scales, weights)), abs=1e-5)
    assert surprise == pytest.approx(-np.logaddexp.reduce(np.log(weights) + stats.norm.logpdf(y, means, scales)))
    assert cdf == pytest.approx(weights @ stats.norm.cdf(y, means, scales), abs=1e-5)
    quantile = simkit.Forecast.mixture(weights, means, scales).quantile(0.05)
    assert weights @ stats.norm.cdf(quantile, means, scales) == pytest.approx(0.05)


def test_the_summary_agrees_with_the_forecast_table():
    result = simkit.run({**SMALL, "replications": 1, "warmup": 50, "horizons": [3, 1]})
    rows = result.forecasts.query("horizon == 3")
    assert list(rows["step"]) == list(range(50, 300))
    assert score(result, "rls", "rmse") == pytest.approx(np.sqrt(((rows["actual"] - rows["mean"]) ** 2).mean()))
    assert score(result, "rls", "coverage_90") == pytest.approx(
        rows["actual"].between(rows["low_90"], rows["high_90"]).mean()
    )


def test_twins_on_symmetric_inputs_cannot_be_told_apart():
    plant = {"type": "arx", "parameters": {"a_lag1": 1, "b_lag1": 1}}
    agents = {
        name: {"type": "exponential_forgetting", "model": {"na": 0, "nb": {"a": 0, "b": 0, name: 1}}} for name in "ab"
    }
    for replications in (1, 5):
        runs = [
            simkit.run(
                {"seed": seed, "steps": 500, "replications": replications, "environment": plant, "agents": agents}
            )
            for seed in range(60)
        ]
        assert sum(len(result.summary["best"]) < 2 for result in runs) <= 7


def test_a_failed_agent_is_counted_and_the_others_finish():
    class Brittle:
        def observe(self, values):
            if values["u"] > 3:
                raise RuntimeError("too large")

        def forecast(self, horizon):
            return 0.0

    class Lost(Brittle):
        def forecast(self, horizon):
            return np.nan

    summary = simkit.run(
        {**SMALL, "replications": 12, "agents": {"brittle": Brittle(), "lost": Lost, **SMALL["agents"]}}
    ).summary
    assert summary["best"] == ["rls"]
    assert summary["agents"]["lost"]["failed"] == 12
    assert 0 < summary["agents"]["brittle"]["failed"] < 12
    assert "too large" in summary["agents"]["brittle"]["error"]


def test_a_requirement_comes_before_the_average():
    agents = {"rls": "exponential_forgetting", "last": "persistence"}
    summary = simkit.run({**SMALL, "agents": agents, "requirements": {"metric": "rmse", "at_least": 0.5}}).summary
    assert summary["best"] == ["last"]
    assert summary["agents"]["rls"]["requirements"][0]["chance_broken"]["mean"] == 1
