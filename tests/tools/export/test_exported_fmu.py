"""An exported unit follows FMI 2, and adds no dead time to a loop."""

import gc
import subprocess
from pathlib import Path

import fmpy
import numpy as np
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.simulation import instantiate_fmu
from fmpy.validation import validate_fmu

import simkit
from simkit.tools.export.fmu import platform_folder

DT = 0.5


def new_agent():
    return simkit.make_agent({"type": "pid", "gain": 1.2, "integral_time": 2}, target="y", inputs=["u"], dt=DT)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    path = simkit.export(new_agent(), folder / "c", prefix="heater", fmu=True).folder / "agent.fmu"
    assert validate_fmu(str(path)) == []
    return Path(fmpy.extract(path, folder / "unit"))


class Controller:
    def __init__(self, folder, start_time=0.0, stop_time=None):
        description = fmpy.read_model_description(folder)
        self.references = {variable.name: variable.valueReference for variable in description.modelVariables}
        self.unit = instantiate_fmu(str(folder), description)
        self.unit.setupExperiment(startTime=start_time, stopTime=stop_time)
        self.unit.enterInitializationMode()
        self.unit.exitInitializationMode()

    def set(self, **values):
        self.unit.setReal([self.references[name] for name in values], list(values.values()))

    def output(self):
        return self.unit.getReal([self.references["u"]])[0]


def step_response(control, substeps=1):
    """A lag under `control(y, time, step)`, at each of the controller's ticks."""
    step = DT / substeps
    pole = np.exp(-step / 3)
    outputs = [0.0]
    for count in range(40 * substeps):
        move = control(outputs[-1], count * step, step)
        outputs.append(pole * outputs[-1] + 2 * (1 - pole) * move)
    return outputs[::substeps]


@pytest.mark.parametrize("substeps", [1, 5])
@pytest.mark.parametrize("order", ["exchange, then step", "step, then read", "iterate, then step"])
def test_the_loop_is_the_agents_own_whenever_the_master_reads(unpacked, order, substeps):
    start_time = 1000.0
    controller = Controller(unpacked, start_time)

    def control(y, time, step):
        if order == "iterate, then step":
            controller.set(y=y + 5, y_setpoint=-1)
            controller.output()
        controller.set(y=y, y_setpoint=1)
        before = None if order == "step, then read" else controller.output()
        controller.unit.doStep(start_time + time, step)
        return controller.output() if before is None else before

    agent = new_agent()
    expected = step_response(lambda y, time, step: agent.act({"y": y}, setpoint=1))
    np.testing.assert_allclose(step_response(control, substeps), expected, atol=1e-12)


def test_a_restored_state_gives_its_own_output(unpacked):
    controller = Controller(unpacked)
    controller.set(y=0.2, y_setpoint=1)
    first = controller.output()
    state = controller.unit.getFMUstate()
    controller.set(y=0.9)
    assert controller.output() != first
    controller.unit.setFMUstate(state)
    assert controller.output() == first


def test_each_output_is_declared_to_depend_on_every_input(unpacked):
    description = fmpy.read_model_description(unpacked)
    inputs = [variable for variable in description.modelVariables if variable.causality == "input"]
    for unknowns in (description.outputs, description.initialUnknowns):
        assert [unknown.variable.name for unknown in unknowns] == ["u", "mode"]
        assert all(unknown.dependencies == inputs for unknown in unknowns)


def test_what_the_standard_forbids_is_an_error(unpacked):
    controller = Controller(unpacked, stop_time=DT)
    controller.unit.doStep(0.0, DT)
    with pytest.raises(FMICallException):
        controller.unit.doStep(DT, DT)
    with pytest.raises(FMICallException):
        controller.set(u=1.0)
    with pytest.raises(FMICallException):
        controller.set(manual=1.0)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ([], "heater_fmi2DoStep"),
        (["-DFMI2_FUNCTION_PREFIX=mine_"], "mine_fmi2DoStep"),
        (["-DFMI2_OVERRIDE_FUNCTION_PREFIX"], "fmi2DoStep"),
        # FMPy's copy of the standard's header drops the prefix. It also checks each function's signature.
        ([f"-I{Path(fmpy.__file__).with_name('c-code')}"], "fmi2DoStep"),
    ],
)
def test_the_sources_prefix_their_functions_unless_the_importer_overrides_it(unpacked, tmp_path, options, name):
    strict = ["-std=c99", "-pedantic", "-Wall", "-Werror"]
    subprocess.run(["gcc", *strict, *options, "-c", unpacked / "sources" / "fmu.c"], cwd=tmp_path, check=True)
    symbols = subprocess.run(["nm", "fmu.o"], cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split()
    assert [symbol for symbol in symbols if symbol.endswith("DoStep")] == [name]


@pytest.mark.parametrize(
    ("system", "machine", "bits", "folder"),
    [
        ("linux", "x86_64", 64, "linux64"),
        ("linux", "x86_64", 32, "linux32"),
        ("win32", "AMD64", 64, "win64"),
        ("darwin", "x86_64", 64, "darwin64"),
        ("linux", "aarch64", 64, "aarch64-linux"),
        ("linux", "armv7l", 32, "aarch32-linux"),
        ("darwin", "arm64", 64, "aarch64-darwin"),
        ("win32", "ARM64", 64, "aarch64-windows"),
    ],
)
def test_the_folder_of_the_binary_names_its_processor(system, machine, bits, folder):
    assert platform_folder(system, machine, bits) == folder


def test_a_unit_can_log_after_an_instance_that_simkit_ran_has_gone(unpacked):
    plant = {"type": "fmu", "file": unpacked.parent / "c" / "agent.fmu", "inputs": "y", "outputs": "u"}
    simkit.run({"environment": plant, "steps": 20, "replications": 1, "dt": DT, "agents": {"last": "persistence"}})
    gc.collect()
    with pytest.raises(FMICallException):
        Controller(unpacked).set(u=1.0)
