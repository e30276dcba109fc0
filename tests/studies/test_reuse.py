"""A study resets its agents in place between replications, which must leave no trace of the run before."""

import numpy as np
import pytest

from simkit.tools.run import document_of, study_of

PLANT = {"type": "transfer_function", "denominator": [20, 1], "dead_time": 2, "measurement_sd": 0.02}
LATE = {"loss": 0.1, "random_delay": 2}
CLOSED = {
    "environment": PLANT | {"limits": {"low": -5, "high": 5}},
    "setpoint": {"start": 1, "jumps": {"200s": 2}},
    "actuator": LATE,
    "agents": {"pi": "pid", "tuner": "predictive", "regression": {"type": "predictive", "model": {"nk": 3}}},
}
OPEN = {"environment": PLANT, "horizons": [1, 4], "agents": {"rls": "partial_forgetting", "filter": "kalman"}}


@pytest.mark.parametrize("scenario", [CLOSED, OPEN], ids=["closed", "open"])
def test_a_replication_is_the_same_whatever_ran_before(scenario):
    used, new = (study_of(document_of({"steps": 400, "sensor": LATE, **scenario})) for _ in range(2))
    used.replicate(1)
    outcome = used.replicate(2)
    assert not outcome.failed.any()
    np.testing.assert_array_equal(outcome.scores, new.replicate(2).scores)
