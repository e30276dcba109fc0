"""The cache follows what a kernel uses, blocks compile once, and all runs uncompiled or with bounds checks."""

import copy
import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from support import SMALL, command, recorded

import simkit
from simkit.compiling.blocks import Parts
from simkit.compiling.cache import prune
from simkit.compiling.helper import _Helper
from simkit.interfaces.ports import learn

PLUGIN = """
from typing import NamedTuple
import numpy as np
import simkit, simkit.core.config.limits as limits
from simkit.compiling.fields import Floats
from simkit.compiling.kernels import implements, inlined
from simkit.interfaces.forecaster import Forecaster
from simkit.interfaces.ports import issue, predict
from simkit.interfaces.roles import ForecasterSettings

LEVEL = {level}
class Flat(NamedTuple):
    spare: Floats
@inlined
def level():  # {comment}
    return LEVEL + limits.YAML_DEPTH
@implements(predict, Flat)
def _predict(state, history, now, ahead, horizons, out, row):
    issue(out, row, 0, 0, 1.0, level(), 1.0, np.inf)
@simkit.register("flat")
class Settings(ForecasterSettings):
    def build(self, context, target):
        return Forecaster(Flat(np.zeros(1)))
"""


def test_a_plug_in_is_compiled_again_only_when_what_it_uses_changes(tmp_path):
    def forecast(level, comment):
        (tmp_path / "mine.py").write_text(PLUGIN.format(level=level, comment=comment))
        done = command("forecast", "log.csv", "--target", "y", "--agent", "flat", "--plugin", "mine.py", cwd=tmp_path)
        return float(done.stdout.splitlines()[1].split(",")[3]) - 32, "Compiling" in done.stderr

    recorded().to_csv(tmp_path / "log.csv")
    level = float(np.random.default_rng().integers(10**9))  # that no earlier run has cached
    assert forecast(level, "a") == (level, True)
    assert forecast(level, "other") == (level, False)
    assert forecast(level + 1, "a") == (level + 1, True)
    assert command("forecast", "log.csv", "--target", "y", "--agent", "persistence", cwd=tmp_path).returncode == 0


COUNT_COMPILED = """
from simkit.compiling.cache import KernelCache
from simkit.compiling.kernels import kernel

kernel(lambda: 1)()
print(KernelCache.compiled)
"""


def test_two_processor_types_share_a_cache_without_replacing_each_others_kernels(tmp_path):
    def kernels_compiled(**processor):
        environment = os.environ | {"SIMKIT_CACHE": str(tmp_path)} | processor
        done = subprocess.run([sys.executable, "-c", COUNT_COMPILED], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return int(done.stdout)

    assert kernels_compiled() == 1
    assert kernels_compiled(NUMBA_CPU_NAME="generic") == 1
    assert kernels_compiled() == 0


def test_pruning_removes_old_kernels_and_nothing_else(tmp_path):
    for name, file, days in (
        (f"run-{'a' * 16}", "k.nbc", 99),
        (f"run-{'b' * 16}", "k.nbc", 1),
        ("c" * 16, "mine.txt", 99),
    ):
        (tmp_path / name).mkdir()
        (tmp_path / name / file).touch()
        os.utime(tmp_path / name, (time.time() - days * 86_400,) * 2)
    prune(tmp_path)
    assert sorted(path.name[-1] for path in tmp_path.iterdir()) == ["b", "c"]


def test_a_block_is_the_same_code_whatever_it_is_combined_with():
    def learning(settings, **options):
        block = simkit.make_agent(settings, inputs=["u"], **options).loop.state.agents[0]
        models = block.state.law.agent[0].state.models if hasattr(block.state, "law") else Parts([block], learn)
        return models.table[0, learn.slot]

    alone = learning("partial_forgetting")
    assert (
        alone
        == learning({"type": "minimum_variance"})
        == learning({"type": "predictive", "model": {"nk": 3}}, target=["a", "b"])
    )


STUDIES = [
    {
        **SMALL,
        "steps": 80,
        "replications": 1,
        "horizons": [1, 3],
        "sensor": {"loss": 0.1, "random_delay": 1},
        "agents": agents,
    }
    for agents in (
        {name: name for name in ("persistence", "auto", "partial_forgetting", "kalman", "oracle")},
        {"lqg": "lqg", "minimum_variance": {"type": "minimum_variance", "safe": False}},
    )
]
del STUDIES[1]["horizons"]


@pytest.mark.parametrize("switch", ["NUMBA_DISABLE_JIT", pytest.param("NUMBA_BOUNDSCHECK", marks=pytest.mark.slow)])
def test_uncompiled_and_bounds_checked_runs_give_the_same_scores(switch):
    script = f"import simkit; print([simkit.run(s, workers=1).scores['mean'].fillna(0).tolist() for s in {STUDIES}])"
    done = subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, switch: "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for study, scores in zip(STUDIES, json.loads(done.stdout)):
        assert scores == pytest.approx(list(simkit.run(study).scores["mean"].fillna(0)), rel=1e-5)


AHEAD = """
import os, time, simkit
from simkit.compiling.cache import KernelCache
from simkit.compiling.helper import IDLE, compiling_ahead
from simkit.compiling.kernels import kernel

os.cpu_count = lambda: 2
parts = simkit.make_agent("persistence").loop.state.agents
with compiling_ahead([parts]):
    kernel(lambda: 1)()
    while KernelCache.on_miss.process.poll() is None:
        time.sleep(0.1)
    before, last = KernelCache.compiled, KernelCache.on_miss.log.read_text().split()[-1]
    parts.table
print(before, KernelCache.compiled, last == IDLE)
"""


def test_the_first_miss_starts_a_helper_that_fills_the_cache(tmp_path):
    environment = os.environ | {"SIMKIT_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", AHEAD], env=environment, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["1", "1", "True"], done.stderr


def test_a_block_compiles_without_those_within_it():
    loop = simkit.make_agent({"type": "combination", "agents": {"a": "persistence", "b": "nlms"}}).loop
    (outer,) = parts = copy.deepcopy(loop.state.agents)
    assert all(parts.addresses(outer.struct_type()))
    assert "table" not in vars(outer.state.parts)


def test_the_wait_for_the_helper_goes_on_imports(tmp_path, monkeypatch):
    (log := tmp_path / "log").write_text("slow")
    (tmp_path / "needed_later.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    helper = _Helper((), log, ["needed_later"])
    helper.process = SimpleNamespace(poll=iter([None, None, 0]).__next__)
    helper("slow")
    assert sys.modules.pop("needed_later", None)


def test_starting_auto_or_compare_does_not_import_the_search_for_changes():
    script = (
        "import sys, simkit.agents.forecasters.auto.agent, simkit.tools.compare; print('scipy.signal' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["False"], done.stderr
