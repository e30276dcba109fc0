"""q-COVER, against reference values and the properties that define it."""

import json

import control
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import io, linalg, sparse
from support import REFERENCE

import simkit

seeds = st.integers(0, 10**6)
CASE = REFERENCE["q_cover_continuous"]
power = np.linalg.matrix_power


def random_system(seed, dt=0, n=8):
    """A stable system. Only a discrete one has feedthrough."""
    random = np.random.default_rng(seed)
    A = random.normal(size=(n, n)) / np.sqrt(n)
    outputs, inputs = random.integers(1, 3, 2)
    poles = np.linalg.eigvals(A)
    A = A * 0.9 / np.abs(poles).max() if dt else A - (poles.real.max() + 0.3) * np.eye(n)
    B = random.normal(size=(n, inputs))
    C = random.normal(size=(outputs, n))
    D = random.normal(size=(outputs, inputs)) * dt
    return control.ss(A, B, C, D, dt)


def gramian(system, W):
    forcing = system.B @ W @ system.B.T
    return (
        linalg.solve_discrete_lyapunov(system.A, forcing)
        if system.dt
        else linalg.solve_continuous_lyapunov(system.A, -forcing)
    )


def moments(system, q, W=None):
    """q Markov parameters and q + 1 covariances, straight from their definitions."""
    A, B, C, D = control.ssdata(system)
    W = np.eye(B.shape[1]) if W is None else W
    X = gramian(system, W)
    markov = [C @ power(A, j) @ B for j in range(q)]
    covariances = []
    for j, pulse_response in enumerate([D, *markov]):
        covariances.append(C @ power(A, j) @ X @ C.T + pulse_response @ W @ D.T)
    return np.array(markov), np.array(covariances)


def assert_same(one, other):
    for found, expected in zip(one, other):
        np.testing.assert_allclose(found, expected, atol=1e-7 * np.abs(expected).max())


@pytest.mark.parametrize("q", [1, 2, 3, 4])
def test_the_reference_is_reproduced(q):
    cover = simkit.q_cover(control.ss(CASE["A"], CASE["B"], CASE["C"], 0), q)
    markov, covariances = moments(cover, q)
    np.testing.assert_allclose(markov.ravel(), CASE["markov"][:q], rtol=1e-9)
    np.testing.assert_allclose(covariances.ravel(), CASE["covariance_derivatives"][: q + 1], rtol=1e-9)
    if q < 4:
        np.testing.assert_allclose(
            np.sort(cover.poles().real), np.array(CASE["reduced_poles"][str(q)])[:, 0], rtol=1e-9
        )


@given(seeds, st.integers(1, 3), st.sampled_from([0, 1]))
def test_markov_parameters_and_covariances_match_under_any_intensity(seed, q, dt):
    system = random_system(seed, dt)
    W = np.eye(system.ninputs) * np.arange(1, system.ninputs + 1) + 0.5
    cover = simkit.q_cover(system, q, W)
    assert cover.dt == dt
    assert cover.nstates <= (q + dt) * system.noutputs
    assert_same(moments(cover, q, W), moments(system, q, W))


@given(seeds, st.sampled_from([0, 1]))
def test_the_basis_does_not_matter(seed, dt):
    system = random_system(seed, dt)
    basis = np.eye(8) + 0.2 * np.random.default_rng(seed).normal(size=(8, 8))
    cover = simkit.q_cover(system, 2)
    transformed_cover = simkit.q_cover(control.similarity_transform(system, basis), 2)
    np.testing.assert_allclose(cover(0.3 + 1j), transformed_cover(0.3 + 1j), rtol=1e-5, atol=1e-7)


@given(seeds)
def test_theorem_5_the_output_derivatives_have_the_same_covariances(seed):
    def table(system):
        rows = np.vstack([system.C @ power(system.A, j) for j in range(3)])
        return rows @ gramian(system, np.eye(system.ninputs)) @ rows.T

    system = random_system(seed)
    assert_same([table(simkit.q_cover(system, 3))], [table(system)])


@given(seeds)
def test_the_one_cover_has_its_closed_form(seed):
    system = random_system(seed)
    A, B, C, _ = control.ssdata(system)
    X = gramian(system, np.eye(system.ninputs))
    closed = control.ss(C @ A @ X @ C.T @ np.linalg.inv(C @ X @ C.T), C @ B, np.eye(len(C)), 0)
    np.testing.assert_allclose(simkit.q_cover(system, 1)(1 + 1j), closed(1 + 1j), rtol=1e-7, atol=1e-9)


def test_stability_is_judged_in_the_right_time_base():
    assert simkit.q_cover(control.ss(0.5, 1, 1, 0, True), 1).poles() == pytest.approx(0.5)
    with pytest.raises(simkit.InputError, match=r"pole at -1\.5"):
        simkit.q_cover(control.ss(-1.5, 1, 1, 0, True), 1)
    with pytest.raises(simkit.InputError, match="pole at 0"):
        simkit.q_cover(control.tf(1, [1, 0, 0]), 1)


def test_a_q_below_the_relative_degree_names_the_smallest_that_works():
    with pytest.raises(simkit.InputError, match="smallest q that works is 3"):
        simkit.q_cover(control.tf(1, np.poly([-1, -2, -3])), 1)


def test_a_model_that_is_not_minimal_is_reduced():
    system = control.ss(np.diag([-1.0, -2, -3, -3]), [[1], [1], [0], [1]], [[1, 0, 1, 2]], 0)
    assert_same(moments(simkit.q_cover(system, 4), 4), moments(system, 4))


def test_a_log_with_a_coloured_input_gives_the_plants_moments():
    from scipy.signal import lfilter

    white, noise = np.random.default_rng(0).standard_normal((2, 40_000))
    u = lfilter([1], [1, -0.8], white)
    cover = simkit.q_cover_from_data(5 + lfilter([0, 1], [1, -0.5], u) + 0.3 * noise, u, q=3)
    markov, covariances = moments(cover, 3)
    np.testing.assert_allclose(markov[:, 0, 0], [1, 0.5, 0.25], atol=0.01)
    np.testing.assert_allclose(covariances.ravel(), [4 / 3 + 0.09, 2 / 3, 1 / 3, 1 / 6], atol=0.02)


def test_every_kind_of_model_file_gives_the_same_reduction(tmp_path):
    A = np.array(CASE["A"])
    B = np.array(CASE["B"])
    C = np.array([[1, 2, 0, 3]])
    io.savemat(tmp_path / "m.mat", {"A": sparse.csc_array(A), "B": B, "C": C.astype(np.uint8), "w": np.arange(9.0)})
    np.savez(tmp_path / "m.npz", A=A, B=B, C=C * 1.0)
    (tmp_path / "m.yaml").write_text(json.dumps({"A": A.tolist(), "B": B.ravel().tolist(), "C": C.tolist()}))
    errors = [simkit.reduce(tmp_path / f"m.{kind}", 2)["h2_error"]["q_cover"] for kind in ("mat", "npz", "yaml")]
    summary = simkit.reduce(tmp_path / "m.mat", 2, tmp_path / "out")
    saved = np.load(tmp_path / "out" / "reduced.npz")
    full = control.ss(A, B, C, 0)
    difference = full - control.ss(*(saved[name] for name in "ABCD"))
    assert errors == pytest.approx([control.norm(difference, 2) / control.norm(full, 2)] * 3)
    assert summary["mismatch"] < 1e-12
    assert summary["h2_error"]["balanced_truncation"] < 1.5 * errors[0]


@pytest.mark.parametrize("dt", [0, 0.1])
def test_a_python_control_system_is_reduced_as_its_file_is(dt, tmp_path):
    full = control.tf([1, 3], np.poly([-1, -2, -4, -5, -9]) / 100) + control.tf(1, [1, 6])
    full = control.c2d(full, dt) if dt else full
    np.savez(tmp_path / "m.npz", dt=dt, **dict(zip("ABCD", control.ssdata(full))))
    expected = simkit.reduce(tmp_path / "m.npz", 2)
    summary = simkit.reduce(full, 2, tmp_path / "out")
    assert (summary["dt"], summary["states"], summary["order"]) == (dt, 6, expected["order"])
    assert summary["h2_error"] == pytest.approx(expected["h2_error"], rel=1e-4)
    assert (tmp_path / "out" / "report.html").exists()


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (control.tf(2, 1), "static gain"),
        (control.tf(1, [1, -1]), "The system .*stable"),
        (control.frd(control.tf(1, [1, 1]), [0.1, 1]), "StateSpace or TransferFunction"),
        (np.eye(2), "StateSpace or TransferFunction"),
    ],
)
def test_what_cannot_be_reduced_is_refused_with_the_reason(model, reason):
    with pytest.raises(simkit.InputError, match=reason):
        simkit.reduce(model, 1)


@pytest.mark.parametrize("seed", range(8))
def test_rounding_error_does_not_pass_for_damping(seed):
    """Two masses with positions as outputs have CB = 0, in any basis."""
    random = np.random.default_rng(seed)
    stiffness = np.diag([1e2, 1e8])
    basis = np.linalg.qr(random.normal(size=(4, 4)))[0]
    A = np.block([[np.zeros((2, 2)), np.eye(2)], [-stiffness, -0.02 * np.sqrt(stiffness)]])
    B = np.eye(4, 2, -2) @ random.normal(size=(2, 2))
    C = random.normal(size=(2, 2)) @ np.eye(2, 4)
    with pytest.raises(simkit.InputError, match="smallest q that works is 2"):
        simkit.q_cover(control.ss(basis @ A @ basis.T, basis @ B, C @ basis.T, 0), 1)
