"""Horizons that are traced together, in SIMD lanes, get the forecasts that each gets alone."""

import dataclasses

import numpy as np
import pytest
from support import recorded

import simkit
from simkit.core.simulation.agent import Agent
from simkit.core.simulation.loop import EMPTY

HORIZONS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 20])


def forecasts(model, values, known, horizons, kind="partial_forgetting"):
    plain = simkit.make_agent({"type": kind, "model": model}, "y", ["u"])
    agent = Agent(plain.settings, dataclasses.replace(plain.context, horizon=20))
    chunk = EMPTY._replace(values=values, known=known)
    issued = agent.advance(chunk, horizons, EMPTY.noted)[0][0][0]
    return issued, agent.forecaster().state.lags.lanes


@pytest.mark.parametrize("model", [{}, {"na": 1, "nb": 1, "nk": 3, "degree": 3}], ids=["linear", "curved"])
@pytest.mark.parametrize("is_input_known", [True, False])
def test_horizons_traced_together_equal_those_traced_alone(model, is_input_known):
    values = recorded(600).to_numpy().copy(order="C")
    known = np.full((620, 2), np.nan)
    if is_input_known:
        known[:600, 1] = values[:, 1]
    values[np.random.default_rng(0).random(values.shape) < 0.1] = np.nan
    values[300:350, 0] = np.nan  # both gaps are longer than the lanes have room for
    values[450:500, 1] = np.nan

    together, lanes = forecasts(model, values, known, HORIZONS)
    assert lanes.results.any()
    assert not lanes.influence.any()
    for j in (0, 2, 7, 10):
        alone, _ = forecasts(model, values, known, HORIZONS[j : j + 1])
        np.testing.assert_allclose(together.mean[:, j], alone.mean[:, 0], rtol=1e-9)
        np.testing.assert_allclose(together.scale[:, j], alone.scale[:, 0], rtol=1e-9)


@pytest.mark.parametrize("kind", ["directional_forgetting", "variable_forgetting", "random_walk"])
def test_each_kind_of_drift_is_the_same_whatever_other_horizons_are_asked_for(kind):
    values = recorded(200).to_numpy().copy(order="C")
    known = np.full((220, 2), np.nan)
    together, _ = forecasts({}, values, known, HORIZONS, kind)
    alone, _ = forecasts({}, values, known, HORIZONS[-1:], kind)
    np.testing.assert_allclose(together.scale[:, -1], alone.scale[:, 0], rtol=1e-9)


def test_an_agent_that_has_lanes_exports_to_c(tmp_path):
    agent = simkit.make_agent("partial_forgetting", "y", ["u"], horizon=12)
    agent.learn(recorded(100))
    simkit.export(agent, tmp_path / "firmware")  # it raises unless the C passes its self-test
    assert (tmp_path / "firmware" / "agent.c").exists()
