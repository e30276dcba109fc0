"""A small FMU of two lags, built from C, and a closed loop on it beside a bare FMPy loop."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import fmpy
from fmpy.simulation import instantiate_fmu

import simkit

# Value references: u, y, gain, limit, and the inner state. A step fails once y passes the limit.
SOURCE = """
#include <math.h>
#include <stdlib.h>
#include <string.h>
void *FMI(INSTANTIATE)(void) { static const double first[] = {0, 0, 2, 1e9, 0}; return memcpy(malloc(40), first, 40); }
void FMI(FreeInstance)(double *v) { free(v); }
int FMI(SetREAL)(double *v, unsigned *at, size_t n, double *x) { while (n--) v[at[n]] = x[n]; return 0; }
int FMI(GetREAL)(double *v, unsigned *at, size_t n, double *x) { while (n--) x[n] = v[at[n]]; return 0; }
int FMI(DoStep)(double *v, double t, double h) {
    double goal = v[2] * v[0], slow = (v[4] - goal) * 20 / 16;
    v[1] = goal + slow * exp(-h / 20) + (v[1] - goal - slow) * exp(-h / 4);
    v[4] = goal + (v[4] - goal) * exp(-h / 20);
    return v[1] > v[3] ? 3 : 0;
}
"""
VARIABLES = {
    "u": ('causality="input"', 'start="0"'),
    "y": ('causality="output"', ""),
    "gain": ('causality="parameter" variability="tunable"', 'start="2"'),
    "limit": ('causality="parameter" variability="fixed"', 'start="1e9"'),
}
EQUATIONS = {
    "type": "equations",
    "states": {"a": 0, "b": 0},
    "inputs": ["u"],
    "parameters": {"gain": 2},
    "derivatives": {"a": "(gain * u - a) / 20", "b": "(a - b) / 4"},
    "outputs": {"y": "b"},
}


def c_source(version):
    """The functions that `SOURCE` leaves out do nothing."""
    real = "Real" if version == 2 else "Float64"
    instantiate = "Instantiate" if version == 2 else "InstantiateCoSimulation"
    source = f"#define FMI(name) fmi{version}##name\n"
    source += SOURCE.replace("REAL", real).replace("INSTANTIATE", instantiate)
    interface = fmpy.fmi2.FMU2Slave if version == 2 else fmpy.fmi3.FMU3Slave
    prefix = f"fmi{version}"
    for name in dir(interface):
        if name.startswith(prefix) and f"FMI({name.removeprefix(prefix)})" not in source:
            source += f"int {name}(void) {{ return 0; }}\n"
    return source


def model_description(version, kind):
    form = "<ScalarVariable {} {}><Real {}/></ScalarVariable>" if version == 2 else "<Float64 {} {} {}/>"
    variables = ""
    for reference, (name, (causality, start)) in enumerate(VARIABLES.items()):
        variables += form.format(f'name="{name}" valueReference="{reference}"', causality, start)
    return (
        f'<fmiModelDescription fmiVersion="{version}.0" modelName="lags" guid="1" instantiationToken="1">'
        f'<{kind} modelIdentifier="lags"/>'
        f"<ModelVariables>{variables}</ModelVariables><ModelStructure/></fmiModelDescription>"
    )


def built(path, version=2, kind="CoSimulation", platform=None):
    this_platform = fmpy.platform if version == 2 else fmpy.platform_tuple
    with tempfile.TemporaryDirectory() as folder:
        binaries = Path(folder, "binaries", platform or this_platform)
        binaries.mkdir(parents=True)
        subprocess.run(
            ["gcc", "-O2", "-shared", "-fPIC", "-xc", "-", "-lm", "-o", binaries / "lags.so"],
            input=c_source(version).encode(),
            check=True,
        )
        Path(folder, "modelDescription.xml").write_text(model_description(version, kind))
        return Path(shutil.make_archive(path, "zip", folder)).rename(path)


def simkit_tick_time(path, steps, replications):
    plant = {"type": "fmu", "file": str(path), "measurement_sd": 0.01}
    scenario = {"environment": plant, "steps": steps, "setpoint": 1, "agents": {"pid": "pid"}}
    simkit.run(scenario, replications=2, workers=1)  # to warm the caches
    began = time.perf_counter()
    simkit.run(scenario, replications=replications, workers=1)
    return (time.perf_counter() - began) / steps / replications


def fmpy_tick_time(path, steps):
    """Under a proportional controller, with no noise and no scores."""
    unpacked = fmpy.extract(path, path.with_name("unit"))
    unit = instantiate_fmu(str(unpacked), fmpy.read_model_description(path, validate=False))
    began = time.perf_counter()
    for tick in range(steps):
        unit.setReal([0], [1 - unit.getReal([1])[0]])
        unit.doStep(tick, 1.0)
    return (time.perf_counter() - began) / steps


def table(steps=50_000, replications=20):
    with tempfile.TemporaryDirectory() as folder:
        path = built(Path(folder, "lags.fmu"))
        simkit_time = simkit_tick_time(path, steps, replications)
        fmpy_time = fmpy_tick_time(path, steps)
    yield (
        "A closed-loop tick on an FMU",
        f"{simkit_time * 1e6:.2f} µs",
        "FMPy, bare",
        f"{fmpy_time * 1e6:.1f} µs",
        f"{fmpy_time / simkit_time:.0f}×",
    )
