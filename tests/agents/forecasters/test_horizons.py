"""Horizons that share an impulse response get the forecasts that each gets when it is traced alone."""

import dataclasses

import numpy as np
import pytest
from support import recorded

import simkit
from simkit.core.simulation.agent import Agent
from simkit.core.simulation.loop import EMPTY

HORIZONS = np.array([1, 2, 3, 4, 5, 6, 7, 8, 9, 12])


def forecasts(model, values, known, horizon, kind="partial_forgetting"):
    """An agent that is built for a horizon of 1 has no room for the short cut."""
    plain = simkit.make_agent({"type": kind, "model": model}, "y", ["u"])
    agent = Agent(plain.settings, dataclasses.replace(plain.context, horizon=horizon))
    chunk = EMPTY._replace(values=values, known=known)
    issued = agent.advance(chunk, HORIZONS, EMPTY.noted)[0][0][0]
    return issued, agent.forecaster().state.lags.horizons


@pytest.mark.parametrize(
    "model",
    [{}, {"na": 0, "nb": 4, "nk": 3}, {"na": 6, "nb": 5, "nk": 2}],
    ids=["usual", "response dies at once", "two vectors"],
)
@pytest.mark.parametrize("share_known", [1.0, 0.9, 0.0])
def test_horizons_traced_together_equal_those_traced_alone(model, share_known):
    random = np.random.default_rng(0)
    values = recorded(600).to_numpy().copy(order="C")
    known = np.full((620, 2), np.nan)
    known[:600, 1] = np.where(random.random(600) < share_known, values[:, 1], np.nan)
    values[random.random(values.shape) < [0.1, 0.02]] = np.nan
    values[300:350, 0] = np.nan  # longer than the short cut has room for
    values[450:500, 1] = np.nan

    together, room = forecasts(model, values, known, HORIZONS[-1])
    alone, no_room = forecasts(model, values, known, 1)
    assert room.pivots.any()
    assert not no_room
    np.testing.assert_allclose(together.mean, alone.mean, rtol=1e-9)
    np.testing.assert_allclose(together.scale, alone.scale, rtol=1e-9)


@pytest.mark.parametrize("kind", ["directional_forgetting", "variable_forgetting", "random_walk"])
def test_each_kind_of_drift_is_the_same_whatever_other_horizons_are_asked_for(kind):
    values = recorded(200).to_numpy().copy(order="C")
    known = np.full((220, 2), np.nan)
    together, _ = forecasts({}, values, known, HORIZONS[-1], kind)
    alone, _ = forecasts({}, values, known, 1, kind)
    np.testing.assert_allclose(together.scale, alone.scale, rtol=1e-9)


def test_an_agent_with_several_horizons_exports_to_c(tmp_path):
    agent = simkit.make_agent("partial_forgetting", "y", ["u"], horizon=12)
    agent.learn(recorded(100))
    simkit.export(agent, tmp_path / "firmware")  # it raises unless the C passes its self-test
    assert (tmp_path / "firmware" / "agent.c").exists()
