"""EMS, its theorems, and the flows that it estimates."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import REFERENCE

import simkit
from simkit.methods.ems import log_smoother, neighbour_smoother

CASE = REFERENCE["ems"]
P, S, COUNTS = (np.array(CASE[key]) for key in ("P", "S", "counts"))


@pytest.mark.parametrize("stored", [np.array, sparse.csr_matrix])
def test_the_reference_is_reproduced(stored):
    fit = simkit.ems(stored(P), COUNTS, smoother=stored(S))
    assert fit.converged
    np.testing.assert_allclose(fit.theta, CASE["theta"], atol=1e-7)
    np.testing.assert_allclose(fit.sensitivity[:, 1], CASE["d_theta_d_counts[1]"], atol=1e-7)
    np.testing.assert_allclose(fit.sensitivity_to_system(2, 1), CASE["d_theta_d_P[2][1]"], atol=1e-7)


@given(st.integers(0, 10**6))
def test_the_invariant_and_theorem_1_hold_for_general_systems(seed):
    random = np.random.default_rng(seed)
    system = random.uniform(0.1, 3, (6, 4))
    counts = random.uniform(5, 50, 4)
    fit = simkit.ems(system, counts, smoother=S)
    assert fit.invariant == pytest.approx(counts.sum(), rel=1e-8)
    np.testing.assert_allclose(fit.smoothed_counts, system.T @ fit.theta, rtol=1e-7)


@pytest.mark.parametrize("smoother", [S, log_smoother(neighbour_smoother(6, 0.1))])
def test_the_sensitivity_matches_finite_differences(smoother):
    system = P * np.arange(1, 7)[:, None]
    moved = [simkit.ems(system, COUNTS + step * np.eye(4)[2], smoother).theta for step in (1e-3, -1e-3)]
    np.testing.assert_allclose(
        simkit.ems(system, COUNTS, smoother).sensitivity[:, 2], (moved[0] - moved[1]) / 2e-3, atol=1e-5
    )


def test_plain_em_solves_a_determined_system_and_acceleration_helps():
    system = P[:4] * 3
    theta = np.array([4.0, 9, 2, 7])
    counts = system.T @ theta
    quick = simkit.ems(system, counts, accelerate=True, max_iterations=5000)
    slow = simkit.ems(system, counts, accelerate=False, max_iterations=5000)
    np.testing.assert_allclose(quick.theta, theta, rtol=1e-5)
    assert quick.converged
    assert not slow.converged
    assert slow.iterations == 5000


def test_what_is_not_identifiable_is_refused_and_zero_counts_are_fine():
    with pytest.raises(ValueError, match="not identifiable"):
        _ = simkit.ems(P, COUNTS).sensitivity
    assert not simkit.ems(P, np.zeros(4), S).theta.any()


def router():
    """Three sites, with the last destination's link left out, and flows that come in spells."""
    names = [f"{a}->{b}" for a in "xyz" for b in "xyz"]
    links = {f"from {a}": [name[0] == a for name in names] for a in "xyz"} | {
        f"to {b}": [name[-1] == b for name in names] for b in "xy"
    }
    routing = pd.DataFrame(links, index=names).T.astype(int).rename_axis("link")
    spells = np.random.default_rng(0).lognormal(0, 2, (12, 9)).repeat(10, axis=0)
    truth = pd.DataFrame(spells * [1, 30, 1, 1, 1, 30, 30, 1, 1], columns=names)
    return routing, truth @ routing.T, truth


def test_flows_beat_gravity_and_lie_within_their_bounds(tmp_path):
    routing, loads, truth = router()
    loads.iloc[7, 1] = np.nan
    routing.to_csv(tmp_path / "routing.csv")
    loads.iloc[:, ::-1].rename(columns=str.upper).to_csv(
        tmp_path / "loads.csv", sep=";", decimal=",", index_label="hour"
    )
    result = simkit.flows(tmp_path / "routing.csv", tmp_path / "loads.csv", truth, out=tmp_path / "out")
    errors = result.summary["relative_l1_error"]
    assert errors["EMS"] < 0.6 * errors["gravity"]
    assert (result.low[truth.columns] <= truth).all(axis=None)
    assert (truth <= result.high[truth.columns]).all(axis=None)
    written = pd.read_csv(tmp_path / "out" / "flows.csv")
    np.testing.assert_allclose(
        written[truth.columns], simkit.flows(routing, loads).flows[truth.columns], rtol=1e-3, atol=1e-3
    )


def test_the_standard_error_is_the_spread_under_poisson_counts():
    counts = np.random.default_rng(0).poisson(100 * COUNTS, (400, COUNTS.size))
    spread = np.std([simkit.ems(P, sample, smoother=S).theta for sample in counts], axis=0)
    np.testing.assert_allclose(simkit.ems(P, 100 * COUNTS, smoother=S).standard_error, spread, rtol=0.12)
