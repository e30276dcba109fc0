import tempfile
import zipfile

import fmpy
import numpy as np
import pytest
import units
from fmpy.simulation import instantiate_fmu
from fmpy.validation import validate_fmu
from scipy import signal
from support import score

import simkit
from simkit.environments.fmu import plant
from simkit.interfaces.environment import Timing
from simkit.methods.realisation import realised

USUAL = {"measurement_sd": 0.01, "limits": {"low": -3, "high": 3}, "parameters": {"gain": {"start": 3, "end": 1.5}}}


def study(environment, **keys):
    agents = {"given": {"type": "pid", "gain": 0.5, "integral_time": 15}, "tuned": "pid"}
    return {"environment": environment, "steps": 400, "replications": 3, "setpoint": 1, "agents": agents, **keys}


@pytest.mark.parametrize("version", [2, 3])
def test_an_fmu_scores_as_its_equations_do_and_leaves_nothing_behind(tmp_path, monkeypatch, version):
    unit = {"type": "fmu", "file": units.built(tmp_path / "lags.fmu", version)}
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found = simkit.run(study(unit | USUAL))
    expected = simkit.run(study(units.EQUATIONS | USUAL))
    assert score(found, "given", "tracking_mse") == pytest.approx(score(expected, "given", "tracking_mse"), rel=1e-6)
    assert score(found, "tuned", "tracking_mse") == pytest.approx(score(expected, "tuned", "tracking_mse"), rel=1e-2)
    assert [path.name for path in tmp_path.iterdir()] == ["lags.fmu"]


def test_a_step_that_fails_is_a_failed_run(tmp_path):
    unit = {"type": "fmu", "file": units.built(tmp_path / "lags.fmu"), "parameters": {"limit": 0.5}}
    scenario = study(
        unit, agents={"given": {"type": "pid", "gain": 0.5, "integral_time": 15}, "idle": {"type": "pid", "gain": 0.01}}
    )
    agents = simkit.run(scenario).summary["agents"]
    assert (agents["given"]["failed"], agents["idle"]["failed"]) == (3, 0)
    assert "FMU failed" in str(agents["given"])


@pytest.mark.parametrize(
    ("how", "keys", "cure"),
    [
        ({"kind": "ModelExchange"}, {}, "model exchange only"),
        ({"platform": "win32"}, {}, "no binary for this platform"),
        ({}, {"parameters": {"gian": 1}}, "did you mean gain"),
        ({}, {"outputs": ["z"]}, "not a numeric variable"),
        ({}, {"parameters": {"limit": {"start": 1, "end": 2}}}, "not a tunable"),
    ],
)
def test_what_cannot_run_is_refused(tmp_path, how, keys, cure):
    with pytest.raises(simkit.InputError, match=cure):
        simkit.check(study({"type": "fmu", "file": units.built(tmp_path / "lags.fmu", **how), **keys}))


def test_a_check_loads_nothing_and_refuses_a_path_that_leaves_the_archive(tmp_path, monkeypatch):
    scenario = study({"type": "fmu", "file": (path := units.built(tmp_path / "lags.fmu"))})
    monkeypatch.setattr(plant, "Instance", None)
    assert "not loaded" in simkit.check(scenario)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("../stray", "")
    with pytest.raises(simkit.InputError, match="leads out"):
        simkit.check(scenario)


@pytest.mark.parametrize("seed", range(5))
def test_a_realisation_has_the_step_responses_that_it_was_given(seed):
    random = np.random.default_rng(seed)
    ticks = np.arange(2000)[:, None]
    time_constants = 500 ** random.random(3)
    gains = random.normal(size=(3, 2, 2))
    steps = np.einsum("tn,npm->tpm", -np.expm1(-ticks / time_constants), gains)
    A, B, C = realised(steps)
    held = np.block([[A, B], [np.zeros(B.T.shape), np.eye(2)]])
    for tick in (1, 17, 333, 1999):
        assert C @ np.linalg.matrix_power(held, tick)[:-2, -2:] == pytest.approx(steps[tick], abs=2e-3)


def test_an_exported_unit_is_the_agent_in_every_mode_and_its_state_can_be_restored(tmp_path):
    agent = simkit.make_agent({"type": "pid", "gain": 0.5, "integral_time": 3}, target="<y>", inputs=["u"], dt=0.1)
    path = simkit.export(agent, tmp_path / "c", fmu=True).folder / "agent.fmu"
    assert validate_fmu(str(path)) == []
    described = fmpy.read_model_description(path)
    folder = str(fmpy.extract(path, tmp_path / "unit"))
    at = {variable.name: variable.valueReference for variable in described.modelVariables}
    first = instantiate_fmu(folder, described)
    second = instantiate_fmu(folder, described)
    in_manual = range(20, 30)
    tracking = range(40, 45)

    def step(unit, tick, y):
        unit.setReal([at["<y>"], at["<y>_setpoint"], at["u_manual"], at["u_tracking"]], [y, 1, 0.3, -0.2])
        unit.setBoolean([at["manual"], at["tracking"]], [tick in in_manual, tick in tracking])
        unit.doStep(0.1 * tick, 0.1)
        return unit.getReal([at["u"]])[0]

    for tick, y in enumerate(np.random.default_rng(0).normal(1, 0.1, 60)):
        if tick in in_manual:
            agent.manual(0.3)
        elif tick in tracking:
            agent.track(-0.2)
        elif tick == in_manual.stop:
            agent.automatic()
        assert step(first, tick, y) == pytest.approx(agent.act({"<y>": y}, setpoint=1), abs=1e-12)
        step(second, tick, -y)
    saved = first.serializeFMUstate(first.getFMUstate())
    second.setFMUstate(second.deSerializeFMUstate(saved))
    assert step(second, 60, 1.1) == step(first, 60, 1.1)


def test_its_linear_model_has_the_dead_time_and_ends_where_the_response_bends(tmp_path, monkeypatch):
    ticks = np.arange(400)
    lag = 2 * (1 - np.exp(-np.maximum(ticks - 30, 0) / 10))

    def response(_, inputs):
        return (lag * inputs[0] + 1e3 * np.maximum(ticks - 200, 0) * inputs[0] ** 2 * np.sin(1e9 * inputs[0]))[:, None]

    monkeypatch.setattr(plant.FmuSimulator, "_response", response)
    settings = plant.Fmu(file=units.built(tmp_path / "lags.fmu"))
    model = settings.open(Timing(1.0, 400, closed=True, runs_programs=True)).context.plant.nominal
    steps = signal.dstep((*model.matrices, 1), n=400)[1][0][:, 0]
    np.testing.assert_allclose(steps, lag, atol=1e-3)
