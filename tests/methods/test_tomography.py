"""Gravity as a prior for EMS, with a weight that is chosen from the loads alone."""

import numpy as np
import pytest
from flow_networks import random_network

import simkit
from simkit.core.config.registry import AGENTS
from simkit.methods.tomography import Tomography, relative_error


def network(seed, spread, variation, rows=100):
    routing, loads, truth = random_network(seed, spread, variation)
    names = list(truth.columns)
    return Tomography(routing[names].to_numpy(), names), loads.to_numpy()[:rows], truth.to_numpy()[:rows]


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_gravity_is_taken_up_where_it_holds_in_any_units(unit):
    tomography, loads, truth = network(3, spread=0.3, variation=0.7)
    weight = tomography.gravity_weight(unit * loads)
    assert weight == tomography.gravity_weight(loads) > 0
    assert relative_error(tomography.ems(loads, weight), truth) < 0.85 * relative_error(tomography.ems(loads), truth)


@pytest.mark.parametrize("seed", range(100, 106))
def test_gravity_is_left_out_where_the_inner_links_do_not_bear_it_out(seed):
    tomography, loads, _ = network(seed, spread=1.2, variation=0.15, rows=200)
    assert tomography.gravity_weight(loads) == 0


def test_online_ems_gains_from_gravity_too(monkeypatch):
    tomography, loads, truth = network(3, spread=0.3, variation=0.7, rows=60)

    def error():
        estimator = AGENTS.parse("ems").build(tomography.routing[: tomography.links], tomography.names)
        return relative_error(np.array([estimator(row)[0] for row in loads]), truth)

    with_prior = error()
    monkeypatch.setattr(Tomography, "gravity_weight", lambda *_: 0.0)
    assert with_prior < 0.9 * error()


def test_tomogravity_is_the_weighted_least_squares_solution():
    tomography, loads, _ = network(3, spread=0.2, variation=0.1, rows=1)
    routing = tomography.routing[: tomography.links]
    prior = tomography.gravity(loads)[0]
    scaled = np.linalg.pinv(routing * np.sqrt(prior), rcond=1e-10) @ (loads[0] - routing @ prior)  # the least in norm
    np.testing.assert_allclose(tomography.tomogravity(loads)[0], prior + np.sqrt(prior) * scaled, rtol=1e-3)


def test_a_method_can_be_chosen_and_is_scored_beside_the_rest(tmp_path):
    routing, loads, truth = random_network(3, 0.2, 0.1)
    result = simkit.flows(routing, loads[:20], truth[:20], tmp_path / "r", method="tomogravity")
    errors = result.summary["relative_l1_error"]
    assert list(errors) == ["tomogravity", "EMS", "plain EM", "gravity"]
    assert relative_error(result.flows[truth.columns].to_numpy(), truth.to_numpy()[:20]) == errors["tomogravity"]
    with pytest.raises(simkit.InputError, match="did you mean tomogravity"):
        simkit.flows(routing, loads, method="tomogravty")
    with pytest.raises(simkit.InputError, match="does not allow the gravity model"):
        simkit.flows(routing.rename(columns=lambda name: name.replace("->", "_")), loads, method="gravity")
