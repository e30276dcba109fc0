"""The C follows the Python agent, builds strictly, and runs clean under the sanitisers."""

import datetime
import re
import shutil
import subprocess

import numpy as np
import pytest
from support import command, first_order

import simkit
from simkit.tools.export.arithmetic import HELPERS
from simkit.tools.export.vectors import python_step, vectors_of, with_fixed_structure

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
LAG = {
    "type": "transfer_function",
    "denominator": [9.49, 1],
    "numerator": [5],
    "measurement_sd": 0.1,
    "process_sd": 0.1,
}
TANK = {
    "type": "equations",
    "states": {"x": 0},
    "inputs": ["u"],
    "parameters": {"c": 0.1},
    "derivatives": {"x": "0.5 * u - c * x - 0.01 * tanh(x) ^ 3"},
    "outputs": {"y": "x"},
    "process_sd": 0.1,
    "measurement_sd": 0.1,
}
FORECASTERS = [
    *(
        "exponential_forgetting",
        "partial_forgetting",
        "directional_forgetting",
        "variable_forgetting",
        "auto",
        "kalman",
    ),
    {"type": "q_cover", "q": 2},
    {"type": "mean_learner", "q": 3},
    {"type": "ekf", "estimate": "c"},
    "ukf",
    "change_detector",
]
CONTROLLERS = ["pid", "lqg", "predictive", "adaptive_pid", {"type": "pole_placement", "model": {"na": 1, "nb": 1}}]


def name_of(settings):
    return settings if isinstance(settings, str) else settings["type"]


def made(settings, **keys):
    plant = TANK if name_of(settings) in ("ekf", "ukf") else LAG
    return simkit.make_agent(settings, inputs=["u"], plant=plant, **keys)


def built(agent, folder):
    summary = simkit.export(agent, folder)
    checks = ["-O0", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["gcc", *STRICT, *checks, "-c", "agent.c"], cwd=folder, check=True)
    for name in ("main", "selftest"):
        subprocess.run(["gcc", *STRICT, *checks, "agent.o", f"{name}.c", "-lm", "-o", name], cwd=folder, check=True)
    subprocess.run([folder / "selftest"], check=True)
    return summary


def lines_of(rows):
    return "".join(",".join(map(repr, row)) + "\n" for row in np.atleast_2d(rows).tolist())


@pytest.mark.slow
@pytest.mark.parametrize("settings", FORECASTERS, ids=name_of)
def test_a_forecaster_goes_on_learning_through_gaps(settings, tmp_path):
    rows = first_order(10_500, level=0).to_numpy(copy=True)
    agent = made(settings)
    rows[6000:, 0] += 2
    rows[np.random.default_rng(1).random(rows.shape) < 0.02] = np.nan
    rows[3000:3040] = np.nan
    agent.learn(rows[:500])
    built(agent, tmp_path / "c")
    done = subprocess.run(
        [tmp_path / "c" / "main"], input=lines_of(rows[500:]), capture_output=True, text=True, check=True
    )
    agent = with_fixed_structure(agent)
    found = np.loadtxt(done.stdout.splitlines(), delimiter=",")
    expected = np.array([python_step(agent, row) for row in rows[500:]], dtype=float)
    assert expected[:, 0].std() > 0
    np.testing.assert_allclose(found[:, 0], expected[:, 0], rtol=0, atol=1e-6)


@pytest.mark.parametrize("settings", CONTROLLERS, ids=name_of)
def test_a_controller_closes_the_same_loop(settings, tmp_path):
    agent = made(settings, limits={"low": -2, "high": 2})
    summary = built(agent, tmp_path / "c")
    random = np.random.default_rng(0)
    outputs = np.zeros(2)  # of the plant under the C, and of that under the Python agent
    gap = 0.0
    with subprocess.Popen(
        [tmp_path / "c" / "main"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as device:
        for tick in range(10_000):
            noise = 0.02 * random.normal() if random.random() > 0.03 else np.nan
            readings = outputs + noise
            setpoint = tick // 700 % 2
            device.stdin.write(lines_of([readings[0], setpoint]))
            inputs = np.array([float(device.stdout.readline()), agent.act({"y": readings[1]}, setpoint)])
            gain = 0.5 if tick < 5000 else 0.9
            outputs = 0.9 * outputs + gain * inputs
            gap = max(gap, np.ptp(outputs))
    assert gap < 1e-4
    assert abs(outputs[0] - setpoint) < 0.2
    assert summary["ram_bytes"] < (38_000 if isinstance(settings, str) else 64_000)


@pytest.mark.parametrize("law", ["predictive", pytest.param("lqg", marks=pytest.mark.slow)])
def test_a_controller_on_adaptive_covers_passes_its_self_test(law, tmp_path):
    settings = {"type": law, "estimator": {"type": "mean_learner", "q": 2}}
    assert built(made(settings, limits={"low": -2, "high": 2}), tmp_path / "c")["ram_bytes"] < 110_000


@pytest.mark.slow
def test_a_mean_learner_keeps_the_dead_time_that_it_found(tmp_path):
    rows = first_order(2000, hold=1)
    agent = simkit.make_agent({"type": "mean_learner", "q": 3}, inputs=["u"])
    agent.learn(rows.assign(y=rows["y"].shift(40)))
    assert agent.to_control().nstates > 40
    built(agent, tmp_path / "c")


def test_a_mixture_of_fixed_covers_is_refused(tmp_path):
    with pytest.raises(simkit.InputError, match="adapt"):
        simkit.export(made({"type": "mean_learner", "q": 1, "adapt": False}), tmp_path / "c")


def test_a_small_estimator_is_small_and_builds_for_a_cortex_m4(tmp_path):
    hostile = "y */ #error ??/\n"
    agent = simkit.make_agent("partial_forgetting", target=hostile, inputs=["u"])
    agent.save(tmp_path / "a")
    assert len(agent.parameters) == 5
    assert command("export", tmp_path / "a", "--out", tmp_path / "c").returncode == 0
    (tmp_path / "c" / "size.c").write_text('#include "agent.h"\ntypedef char fits[sizeof(Agent) < 4000 ? 1 : -1];\n')
    compiler = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb"] if shutil.which("arm-none-eabi-gcc") else ["gcc"]
    subprocess.run([*compiler, *STRICT, "-O2", "-c", "agent.c", "size.c"], cwd=tmp_path / "c", check=True)
    assert re.findall("#include (.*)", (tmp_path / "c" / "agent.c").read_text()) == ['"agent.h"', "<math.h>"]
    symbols = subprocess.run(["nm", "agent.o"], cwd=tmp_path / "c", capture_output=True, text=True, check=True).stdout
    assert "agent_step" in symbols
    assert not re.search(" [bBdDC] ", symbols)


def test_other_agents_are_refused_by_name(tmp_path):
    with pytest.raises(simkit.InputError, match="mode_mixture cannot"):
        simkit.export(simkit.make_agent("mode_mixture"), tmp_path / "c")
    assert not (tmp_path / "c").exists()


def test_auto_takes_its_seasons_along(tmp_path):
    agent = simkit.make_agent("auto", dt="1h", start=datetime.datetime(2024, 1, 1))
    ticks = np.arange(1500)
    agent.learn(np.random.default_rng(0).poisson(30 + 20 * np.sin(ticks / 24 * 2 * np.pi))[:, None])
    built(agent, tmp_path / "c")
    assert "direct_blend" in (tmp_path / "c" / "agent.c").read_text()
    assert "search for structure stays behind" in (tmp_path / "c" / "agent.h").read_text()


def test_a_result_is_not_exported_over_itself(tmp_path):
    result = simkit.run({"replications": 3, "steps": 100, "environment": LAG, "agents": {"a": "pid"}}, tmp_path / "r")
    for source in (result, tmp_path / "r", tmp_path / "r" / "winner.simkit"):
        with pytest.raises(simkit.InputError, match="another"):
            simkit.export(source, tmp_path / "r", overwrite=True)
    assert simkit.load_result(tmp_path / "r").winner.tick == 99


def test_two_agents_link_into_one_cpp_program(tmp_path):
    for name, gain in (("pid", 2), ("Tank", 3)):
        agent = simkit.make_agent({"type": "pid", "gain": gain}, limits={"low": -7, "high": 80})
        assert simkit.export(agent, tmp_path / name, prefix=name)["self_tested"]
        subprocess.run(["gcc", *STRICT, "-c", f"{name}/agent.c", "-o", f"{name}.o"], cwd=tmp_path, check=True)
    (tmp_path / "both.cpp").write_text(
        '#include "pid/agent.h"\n#include "Tank/agent.h"\nPid a; Tank b; double v[PID_VALUES] = {0, 1}, x, y;\n'
        "int main() { pid_init(&a); Tank_init(&b); pid_step(&a, v, &x); Tank_step(&b, v, &y); return 10 * x + y; }\n"
    )
    subprocess.run(["g++", "-Wall", "-Werror", "both.cpp", "pid.o", "Tank.o"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 23
    assert "u is at least -7, at most 80" in (tmp_path / "pid" / "README.md").read_text()


@pytest.mark.parametrize(
    ("option", "reason"),
    [("-ffast-math", "NaN"), ("-ffinite-math-only", "NaN"), ("-D__DBL_MANT_DIG__=24", "64"), ("-Ddouble=float", "64")],
)
def test_the_c_refuses_to_compile_where_it_would_be_wrong(option, reason, tmp_path):
    simkit.export(simkit.make_agent({"type": "pid", "gain": 1}), tmp_path)
    done = subprocess.run(["gcc", "-w", option, "-c", "agent.c"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode
    assert reason in done.stderr


def test_right_c_passes_although_its_law_amplifies_rounding(tmp_path):
    agent = simkit.make_agent({"type": "pole_placement", "safe": False}, plant=LAG)
    assert simkit.export(agent, tmp_path / "c")["self_tested"]
    assert len(vectors_of(with_fixed_structure(agent))[0]) > 100  # the first readings that are drawn last for under 80


def test_a_self_test_leaves_room_for_another_compiler_to_round_otherwise(monkeypatch):
    monkeypatch.setattr("simkit.tools.export.vectors.DRAWS", 1)  # so that the readings are cut short
    agent = with_fixed_structure(simkit.make_agent({"type": "pole_placement", "safe": False}, plant=LAG))
    rows, expected = vectors_of(agent)
    rows[:, 0] *= 1 + 1e-13 * np.random.default_rng(1).normal(size=len(rows))
    np.testing.assert_allclose([python_step(agent, row) for row in rows], expected, rtol=1e-5, atol=1e-5)


def test_a_large_offset_does_not_cut_a_self_test_to_nothing():
    log = first_order(300)
    log["y"] += 1e9
    forecaster = simkit.make_agent("auto", inputs=["u"])
    forecaster.learn(log)
    controller = simkit.make_agent({"type": "pid", "gain": 2, "integral_time": 10}, plant=LAG)
    for tick in range(50):
        controller.act({"y": 1e9 + np.sin(tick)}, 1e9)
    assert len(vectors_of(with_fixed_structure(forecaster))[0]) == 200
    assert len(vectors_of(with_fixed_structure(controller))[0]) == 50


def test_c_that_fails_its_self_test_is_not_handed_over(tmp_path, monkeypatch):
    agent = simkit.make_agent("auto", inputs=["u"])
    agent.learn(first_order(60))
    assert simkit.export(agent, tmp_path / "right")["self_tested"]
    monkeypatch.setitem(HELPERS, "max_real", HELPERS["max_real"].replace(">", "<"))
    with pytest.raises(RuntimeError, match="self-test"):
        simkit.export(agent, tmp_path / "wrong")
    assert not (tmp_path / "wrong").exists()
