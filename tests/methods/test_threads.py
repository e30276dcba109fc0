"""simkit's calls run BLAS on one thread, and leave the caller's setting as it was."""

import pytest
from support import SMALL
from threadpoolctl import threadpool_info, threadpool_limits

import simkit
from simkit.methods.threads import one_blas_thread


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS")
    one_blas_thread(blas_threads)()  # which loads every BLAS
    with threadpool_limits(2, "blas"):
        yield


def test_a_study_runs_on_one_thread_and_restores_the_number(two_threads):
    during = set()
    simkit.run(SMALL, workers=1, progress=lambda done, total: during.update(blas_threads()))
    assert during == {1}
    assert blas_threads() == {2}


def test_an_inner_call_does_not_lift_the_limit(two_threads):
    @one_blas_thread
    def outer():
        one_blas_thread(blas_threads)()
        return blas_threads()

    assert outer() == {1}


def test_a_number_in_the_environment_is_respected(two_threads, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    assert one_blas_thread(blas_threads)() == {2}
