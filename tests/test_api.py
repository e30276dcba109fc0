"""Every public function and class is documented, and the example in its docstring runs."""

import doctest
import inspect
import re

import numpy as np
import pytest
from support import ROOT

import simkit
from simkit.core.config.registry import AGENTS

PUBLIC = [name for name in simkit.__all__ if not name.startswith("_")]
FUNCTIONS = [name for name in PUBLIC if inspect.isfunction(getattr(simkit, name))]


def documented_parameters(docstring):
    """The names at the start of the unindented lines in the section Parameters."""
    section = re.search(r"^Parameters\n-+\n(.*?)(?:\n\n\w+\n-+\n|\Z)", docstring, re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^\S[^:\n]*", section[1], re.MULTILINE) if section else []
    return set(re.findall(r"\w+", " ".join(headings)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_documents_exactly_its_parameters(name):
    function = getattr(simkit, name)
    assert documented_parameters(inspect.getdoc(function)) == set(inspect.signature(function).parameters)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_says_what_it_returns(name):
    function = getattr(simkit, name)
    returns_nothing = inspect.signature(function).return_annotation is None
    assert returns_nothing or "\nReturns\n-------\n" in inspect.getdoc(function)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_in_a_docstring_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(AGENTS, "added", {})
    docstring = getattr(simkit, name).__doc__
    example = doctest.DocTestParser().get_doctest(docstring, {"simkit": simkit, "np": np}, name, None, 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert outcome.attempted > 0
    assert outcome.failed == 0


def test_the_reference_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r"^::: simkit\.(\w+)$", page, re.MULTILINE)) == sorted(PUBLIC)
