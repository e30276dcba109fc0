"""Scenario files: every example is valid, and every mistake is named."""

import contextlib
import copy

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML
from support import SMALL, example

import simkit
from simkit.core.config.documents import write_yaml
from simkit.core.examples import examples
from simkit.tools.catalogue import schema

GOOD = """name: Test
steps: 100
environment:
  type: arx
  parameters: {y_lag1: 0.5, u_lag1: 1}
agents:
  rls:
    type: exponential_forgetting
    forgetting: 0.9
"""
BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))


@pytest.mark.parametrize("name", examples())
def test_every_example_is_valid_and_fits_the_schema(name):
    assert "is a valid" in simkit.check(examples()[name])
    if name != "reduced_order_control":  # JSON has no numbers as keys
        jsonschema.validate(example(name), schema())


def test_the_schema_refuses_a_mistyped_key():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**SMALL, "agents": {"a": {"type": "nlms", "stpe": 1}}}, schema())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "forgetting: 0.9",
            "forgeting: 0.9",
            r"s.yaml:9: agents.rls.forgeting is not a known key; did you mean forgetting\?",
        ),
        ("0.9", "1.2", r"s.yaml:9: agents.rls.forgetting is 1.2; it must be in \(0, 1\]\."),
        ("0.9", "0,9", "forgetting is '0,9'"),
        (
            "type: exponential_forgetting",
            "type: os.system",
            "s.yaml:8: agents.rls.type is 'os.system', which is not a known type",
        ),
        ("100", "many", "s.yaml:2: steps is 'many'; it must be a whole number"),
        ("100", "100\nsteps: 5", "s.yaml:3: found duplicate key"),
        ("100", "100\nwarmup: 100", "s.yaml:3: warmup is 100, which leaves none"),
        ("100", "100\nhorizons: [5000]", r"horizons\[1\] is 5000; it must be at most 1,000"),
        ("100", "100\nrank_by: mean_wait", "rank_by is 'mean_wait', which is not measured"),
        ("100", "100\nformat: 2\nnovelty: 1", "format is 2.*upgrade simkit"),
        ("100", "100\nmodel: {na: 900}", "902|903 regressors"),
        ("100", "100\nsetpoint: 1", "setpoint has no effect"),
        ("100", "100\nreplications: 10000000\nhorizons: [" + ", ".join(map(str, range(1, 50))) + "]", "GB of memory"),
        ("u_lag1", "u_lag", "s.yaml:5: environment.parameters.u_lag is not a parameter"),
        (
            "u_lag1: 1}",
            "u_lag1: 1}\n  input: {known_ahead: false}\nmodel: {nk: 0}",
            "nk is 0, which needs u to be known ahead",
        ),
        ("  rls:", "\trls:", "s.yaml:7.*not tabs"),
        ("Test", "!!python/object/apply:os.getcwd []", "s.yaml:1.*remove the tag"),
        ("Test", "[" * 100 + "]" * 100, "limit of 32 levels"),
        ("name: Test\n", BOMB, "limit of 100,000 values"),
        ("Test", "&a [*a]", "limit of"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_cure(tmp_path, old, new, message):
    (tmp_path / "s.yaml").write_text(GOOD.replace(old, new))
    with pytest.raises(simkit.InputError, match=message):
        simkit.check(tmp_path / "s.yaml")


def test_yaml_is_read_as_people_mean_it(tmp_path):
    text = "\ufeff" + GOOD.replace("0.9", "9e-1").replace("rls", "no").replace("100", "0100").replace("\n", "\r\n")
    (tmp_path / "s.yaml").write_bytes(text.encode())
    result = simkit.run(tmp_path / "s.yaml", replications=1)
    assert result.summary["steps"] == 100
    assert result.scenario["agents"]["no"]["forgetting"] == 0.9


def places(node, path=()):
    yield path
    for key, child in node.items() if isinstance(node, dict) else enumerate(node[:2]) if isinstance(node, list) else ():
        yield from places(child, (*path, key))


ODD = [
    None,
    True,
    0,
    -1,
    2,
    0.5,
    1e308,
    10**30,
    float("nan"),
    "",
    "x",
    "5min",
    "1e99s",
    [],
    [1, 2],
    [[1, 2], [3]],
    {},
    {"start": 1},
    {1: 2},
    {"type": "auto"},
]


@settings(max_examples=500)
@given(st.sampled_from(list(examples())), st.integers(1, 10**6), st.sampled_from(ODD))
def test_any_odd_value_anywhere_is_accepted_or_refused_and_never_crashes(name, choice, value):
    scenario = node = copy.deepcopy(example(name))
    paths = list(places(scenario))[1:]
    *parents, last = paths[choice % len(paths)]
    for key in parents:
        node = node[key]
    node[last] = value
    with contextlib.suppress(simkit.InputError):
        assert "is a valid" in simkit.check(scenario)


def test_written_yaml_reads_back_wherever_a_key_with_spaces_falls_in_its_line(tmp_path):
    path = tmp_path / "written.yaml"
    for length in range(90, 130):
        content = {"units": {"a" * length: 1, "flow in line 3": 2}}
        write_yaml(content, path)
        assert YAML(typ="safe").load(path) == content
