"""The mistakes of a first scenario get a message with the cure."""

import pytest

import simkit

PLANT = {"type": "state_space", "time": "discrete", "A": 0.9, "C": 1}
PLANT_WITHOUT_TIME = {"type": "state_space", "A": 0.9, "C": 1}


@pytest.mark.parametrize(
    ("keys", "cure"),
    [
        ({"environment": PLANT_WITHOUT_TIME}, "time is missing; add it, as continuous or discrete"),
        ({"environment": PLANT | {"Q": 1}}, "did you mean process_noise"),
        ({"Ts": 0.1}, "did you mean dt"),
        ({"agents": {"cover": {"type": "q_cover", "order": 1}}}, "did you mean q"),
        ({"agents": {"last": {"type": "persistence", "order": 1}}}, "choose from type"),
        ({"agents": {"mine": "not_yet_registered"}}, "name its file with --plugin"),
    ],
)
def test_the_message_names_the_cure(keys, cure):
    scenario = {"environment": PLANT, "agents": {"last": "persistence"}}
    with pytest.raises(simkit.InputError, match=cure):
        simkit.check(scenario | keys)


def test_the_verdict_names_an_agent_that_failed():
    class Faulty:
        def observe(self, values):
            raise KeyError("flow")

        def forecast(self, horizon):
            return 0.0

    plant = {"type": "arx", "parameters": {"y_lag1": 0.5}}
    agents = {"mine": Faulty, "last": "persistence"}
    result = simkit.run({"steps": 100, "replications": 2, "environment": plant, "agents": agents})
    assert "mine failed in 2 of 2 runs" in result.verdict
    assert "flow" in result.verdict
