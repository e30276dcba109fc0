"""The two SimPy models that come with simkit use only its public names, and answer their questions."""

import re
import runpy

import pytest
from support import ROOT

import simkit


@pytest.mark.parametrize(
    ("name", "adaptive", "classic"),
    [("router", "learned_load", "red"), ("junction", "forgetting", "webster")],
)
def test_the_adaptive_policy_beats_the_classic_rule(name, adaptive, classic):
    path = ROOT / "examples" / f"{name}.py"
    source = path.read_text(encoding="utf-8")
    assert "from simkit" not in source
    assert set(re.findall(r"simkit\.(\w+)", source)) <= set(simkit.__all__)
    result = simkit.run(runpy.run_path(str(path))["SCENARIO"], replications=3, workers=1)
    assert result.score(adaptive).high < result.score(classic).mean
