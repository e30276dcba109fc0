"""The manual's examples run, its links lead somewhere, and its reference is up to date.

A block whose first line is a comment with a file's name is saved as that file. Other `python` blocks are run, and so
are the lines of `sh` blocks. `console` blocks need something that the reader supplies.
"""

import pkgutil
import re
import runpy
import shlex
import tempfile

import nbclient
import nbformat
import pytest
from support import ROOT, command

from simkit.core.config.registry import AGENTS, ENVIRONMENTS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "reports" / "gallery" / "README.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_examples_run_and_the_links_hold(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for registry in (AGENTS, ENVIRONMENTS):
        monkeypatch.setattr(registry, "added", {})
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "manual"}
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if named := re.match(r"# (\w+\.(?:yaml|py))\n", block):
            (tmp_path / named[1]).write_text(block, encoding="utf-8")
        elif language == "python":
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".py", dir=tmp_path, delete=False) as script:
                script.write(block)  # `simkit.compiled` reads a class's source
            exec(compile(block, script.name, "exec"), namespace)
        elif language == "sh":
            for line in block.splitlines():
                done = command(*shlex.split(line, comments=True)[1:])
                assert done.returncode == 0, (line, done.stderr)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings], (target, anchor)


@pytest.mark.parametrize("page", sorted((ROOT / "docs" / "methods").glob("*.md")), ids=lambda page: page.name)
def test_each_equation_leads_to_code_that_exists(page):
    table = re.search(r"^\| Equation .*?\|\n(?!\|)", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)[0]
    home, *rows = re.findall(r"\| (?:In )?`([\w.]+)`", table)
    for name in rows:
        assert pkgutil.resolve_name(f"{home}.{name}")


def test_the_notebook_ends_in_a_ranked_table_and_a_figure_for_one_column(tmp_path):
    notebook = nbformat.read(ROOT / "docs" / "new_rule.ipynb", as_version=4)
    nbclient.NotebookClient(notebook).execute(cwd=str(tmp_path))

    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("run forgetting" in data.get("text/html", "") for data in shown)
    assert any("image/png" in data for data in shown)
    assert "run forgetting" in (tmp_path / "ranking.tex").read_text(encoding="utf-8")
    width_in_points = re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", (tmp_path / "cumulative.pdf").read_bytes())[1]
    assert float(width_in_points) == 3.5 * 72


def test_the_reference_matches_the_schema(monkeypatch):
    for registry in (AGENTS, ENVIRONMENTS):
        monkeypatch.setattr(registry, "added", {})
    builder = runpy.run_path(str(ROOT / "docs" / "build_reference.py"))
    assert builder["PAGE"].read_text(encoding="utf-8") == builder["reference"](), "run docs/build_reference.py"
