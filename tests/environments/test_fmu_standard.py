"""FMUs as plants are run as the FMI 2 and 3 standards say."""

from pathlib import Path

import fmpy
import numpy as np
import pytest
import strict_fmu
from scipy import signal
from strict_fmu import ARRAYS, LAG, variable
from support import score

import simkit
from simkit.environments.fmu.plant import Fmu
from simkit.interfaces.environment import PlantFailure, Replication, Timing
from simkit.interfaces.streams import Streams

both_versions = pytest.mark.parametrize("version", [2, 3])


@pytest.fixture
def build(tmp_path):
    return lambda *arguments, **options: strict_fmu.built(tmp_path / "strict.fmu", *arguments, **options)


def opened(path, steps=50, dt=1.0, closed=False, **keys):
    return Fmu(file=path, **keys).open(Timing(dt, steps, closed=closed, runs_programs=True))


def run(path, steps=50, dt=1.0, **keys):
    """The signals of an open-loop run, by name."""
    simulator = opened(path, steps, dt, **keys)
    values = simulator.start(Replication(Streams(0, 0))).truth(0, steps)["signals"]
    return dict(zip(simulator.context.signals, values.T))


def lagged(inputs):
    return signal.lfilter([0, 0.2], [1, -0.8], inputs)


def study(path, **keys):
    return {"environment": {"type": "fmu", "file": path, **keys}, "steps": 60, "setpoint": 1, "agents": {"pid": "pid"}}


@both_versions
def test_the_clock_and_the_tolerance_are_those_of_fmpys_simulation(build, version):
    path = build(version, experiment='startTime="15552000" stopTime="15552001" tolerance="1e-7"')
    names = ["clock", "stop", "tolerance"]
    expected = fmpy.simulate_fmu(str(path), stop_time=15552005, output_interval=0.1, output=names, validate=False)
    found = run(path, steps=50, dt=0.1, outputs=names)
    for name in names:
        np.testing.assert_allclose(found[name], expected[name][:50], rtol=1e-14)
    assert run(path, outputs="clock", start_time=-3)["clock"][:2].tolist() == [-3, -2]


@pytest.mark.parametrize("dt", [0.1, 0.3, 1 / 3, 0.007])
def test_rounding_never_carries_the_last_step_past_the_stop_time(build, dt):
    path = build(2, experiment='startTime="0.7"')
    for steps in (3, 7, 29, 30):
        simulation = opened(path, steps, dt).start(Replication(Streams(0, 0)))
        simulation.truth(0, steps)
        assert not simulation.fault()


def test_forecasts_up_to_the_stop_time_score_as_on_the_same_plant_without_an_fmu(build):
    same = {"type": "arx", "parameters": {"y_lag1": 0.8, "u_lag1": 0.4}, "noise_sd": 0}
    scenario = {"steps": 60, "warmup": 40, "replications": 2, "horizons": [5], "agents": {"last": "persistence"}}
    found = simkit.run(scenario | {"environment": {"type": "fmu", "file": build(2)}})
    expected = simkit.run(scenario | {"environment": same})
    assert score(found, "last", "rmse") == pytest.approx(score(expected, "last", "rmse"), rel=1e-3)


def test_an_alias_is_one_signal(build):
    path = build(3)
    found = run(path)
    assert list(found) == ["y", "u"]
    np.testing.assert_allclose(found["y"], 2 * lagged(found["u"]), atol=1e-12)
    by_alias = run(path, inputs="valve", outputs="flow")
    np.testing.assert_allclose(by_alias["flow"], 2 * lagged(by_alias["valve"]), atol=1e-12)
    with pytest.raises(simkit.InputError, match="u and valve, which are one variable"):
        opened(path, inputs=["u", "valve"])
    with pytest.raises(simkit.InputError, match="is an input of the plant"):
        opened(path, parameters={"valve": 1})


@pytest.mark.parametrize(
    ("parameters", "gains"),
    [
        ({}, [1, 2]),
        ({"gains": 5}, [5, 5]),
        ({"gains[2]": -4}, [1, -4]),
        ({"gains": [3, 2, 1], "n": 3}, [3, 2, 1]),
        ({"gains[1]": {"start": 1, "jumps": {20: 3}}}, [np.where(np.arange(50) < 20, 1, 3), 2]),
    ],
)
def test_each_element_of_an_array_is_a_signal(build, parameters, gains):
    found = run(build(3, ARRAYS), parameters=parameters)
    assert len(found) == 2 * len(gains)
    for k, gain in enumerate(gains, 1):
        np.testing.assert_allclose(found[f"y[{k}]"], lagged(gain * found[f"u[{k}]"]), atol=1e-12)


def test_the_elements_that_are_not_moved_keep_their_start_values(build):
    found = run(build(3, ARRAYS), inputs="u[2]", outputs="y")
    np.testing.assert_allclose(found["y[1]"], lagged(np.full(50, 7.0)))
    np.testing.assert_allclose(found["y[2]"], 2 * lagged(found["u[2]"]), atol=1e-12)


def test_an_array_study_is_stored_and_runs_again(build, tmp_path):
    scenario = study(build(3, ARRAYS), parameters={"gains": np.array([3.0, 4.0])}) | {"replications": 1}
    first = simkit.run(scenario, tmp_path / "out")
    assert not first.summary["agents"]["pid"]["failed"]
    assert simkit.run(tmp_path / "out" / "scenario.yaml").summary["agents"] == first.summary["agents"]


@both_versions
@pytest.mark.parametrize("deviation", [1, 200, 1e6, 1e12])
def test_every_numeric_type_passes_both_ways(build, version, deviation):
    types = [*strict_fmu.C_TYPES[version], "Enumeration"]
    variables = [variable(f"in_{name}", 20 + k, "input", 0, name) for k, name in enumerate(types)]
    variables += [variable(f"out_{name}", 40 + k, "output", None, name) for k, name in enumerate(types)]
    found = run(
        build(version, variables),
        inputs=[f"in_{name}" for name in types],
        outputs=[f"out_{name}" for name in types],
        input={"type": "white", "sd": deviation},
    )
    dtypes = {"Real": "float64", "Integer": "int32", "Enumeration": "int32" if version == 2 else "int64"}
    for name in types:
        sent = found[f"in_{name}"][:-1]
        if name == "Boolean":
            expected = sent > 0.5
        elif (dtype := np.dtype(dtypes.get(name, name.lower()))).kind == "f":
            expected = sent.astype(dtype)
        else:
            expected = np.clip(np.rint(sent), np.iinfo(dtype).min, np.iinfo(dtype).max)
        np.testing.assert_array_equal(found[f"out_{name}"][1:], expected, err_msg=name)


@pytest.mark.parametrize(("type_name", "tolerance"), [("Float32", 1e-3), ("Int32", 0.02)])
def test_a_plant_without_doubles_has_signals_by_default_and_a_linear_model(build, type_name, tolerance):
    variables = [variable("u", 0, "input", 0, type_name), variable("y", 1, "output", None, type_name)]
    context = opened(build(3, variables), closed=True, limits={"low": -2000, "high": 2000}).context
    assert context.signals == ("y", "u")
    steps = signal.dstep((*context.plant.nominal.matrices, 1), n=50)[1][0][:, 0]
    np.testing.assert_allclose(steps, 2 * lagged(np.ones(50)), atol=tolerance)


def test_a_tick_must_be_a_whole_number_of_fixed_steps(build):
    scenario = study(build(3, co_simulation='fixedInternalStepSize="0.1"'))
    for dt in (0.05, 0.25):
        with pytest.raises(simkit.InputError, match="make `dt` a multiple of that step"):
            simkit.check(scenario | {"dt": dt})
    assert "is valid" in simkit.check(scenario | {"dt": 0.3})


@pytest.mark.parametrize(
    ("keys", "cure"),
    [
        ({"parameters": {"gains": [1, 2, 3]}}, "has 3 values; give 2"),
        ({"parameters": {"gains": ["a", 2]}}, "not an array of numbers"),
        ({"parameters": {"gains": 1, "gains[1]": 2}}, "one variable"),
        ({"parameters": {"n": 1.5}}, "give a whole number"),
        ({"parameters": {"n": 1e12}}, "pass the limit"),
        ({"parameters": {"n": {"start": 1, "end": 2}}}, "not a tunable"),
        ({"outputs": "y[3]"}, r"y\[3\], which is not"),
        ({"inputs": "u[1]", "parameters": {"u[2]": {"start": 1, "end": 2}}}, "under `disturbances`"),
    ],
)
def test_a_wrong_use_of_an_array_is_refused(build, keys, cure):
    with pytest.raises(simkit.InputError, match=cure):
        simkit.check(study(build(3, ARRAYS), **keys))


def test_a_library_that_fails_to_load_leaves_the_working_folder_as_it_was(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(simkit.InputError, match="could not start"):
        simkit.run(study(build(2, library=b"not a library")))
    assert Path.cwd() == tmp_path


def test_an_fmi_2_library_may_be_in_the_folder_of_its_platform_tuple(build):
    found = run(build(2, LAG, platform=fmpy.platform_tuple))
    np.testing.assert_allclose(found["y"], 2 * lagged(found["u"]), atol=1e-12)


@both_versions
def test_a_scheduled_parameter_acts_on_the_step_from_its_tick(build, version):
    found = run(build(version), parameters={"gain": {"start": 2, "jumps": {20: -1}}})
    gains = np.where(np.arange(50) < 20, 2, -1)
    np.testing.assert_allclose(found["y"], lagged(gains * found["u"]), atol=1e-12)


@pytest.mark.parametrize(
    ("version", "status", "ending"),
    [
        (2, 0, ["terminate", "free"]),
        (3, 0, ["terminate", "free"]),
        (2, 2, ["terminate", "free"]),
        (2, 3, ["free"]),
        (2, 4, []),
        (3, -1, ["terminate", "free"]),
    ],
)
def test_an_instance_is_ended_as_its_last_status_allows(build, tmp_path, monkeypatch, version, status, ending):
    simulator = opened(build(version), parameters={"failure": status})
    notes = tmp_path / "notes"
    notes.touch()
    monkeypatch.setenv("FMU_NOTES", str(notes))
    simulation = simulator.start(Replication(Streams(0, 0)))
    if status:
        with pytest.raises(PlantFailure, match="asked to end" if status < 0 else "a step of the FMU failed"):
            simulation.truth(0, 50)
    else:
        simulation.truth(0, 50)
    del simulation
    assert notes.read_text().split() == ending


def test_every_instance_of_a_study_is_terminated_by_its_end(build, tmp_path, monkeypatch):
    notes = tmp_path / "notes"
    monkeypatch.setenv("FMU_NOTES", str(notes))
    simkit.run(study(build(2)) | {"replications": 3}, workers=1)
    ended = notes.read_text().split()
    assert len(ended) >= 2 * (3 + 3)  # the replications, and the runs for the linear model
    assert ended == ["terminate", "free"] * (len(ended) // 2)
