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

import simkit
from simkit.core.config.documents import parse_yaml, read_document
from simkit.core.config.registry import AGENTS, ENVIRONMENTS
from simkit.core.examples import examples

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "reports" / "gallery" / "README.md"]


METHODS_WITH_EQUATIONS = [page for page in PAGES if "\n| Equation " in page.read_text(encoding="utf-8")]
README = (ROOT / "README.md").read_text(encoding="utf-8")


def name_of(page):
    return str(page.relative_to(ROOT))


def code_blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def run_command(line):
    done = command(*shlex.split(line, comments=True)[1:])
    assert done.returncode == 0, (line, done.stderr)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for registry in (AGENTS, ENVIRONMENTS):
        monkeypatch.setattr(registry, "added", {})
    namespace = {"__name__": "manual"}
    for language, block in code_blocks(page.read_text(encoding="utf-8")):
        if named := re.match(r"# (\w+\.(?:yaml|py))\n", block):
            (tmp_path / named[1]).write_text(block, encoding="utf-8")
        elif language == "python":
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".py", dir=tmp_path, delete=False) as script:
                script.write(block)  # `simkit.compiled` reads a class's source
            exec(compile(block, script.name, "exec"), namespace)
        elif language == "sh":
            for line in block.splitlines():
                run_command(line)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors_of(linked), (target, anchor)


@pytest.mark.parametrize("folder", ["methods", "results"])
def test_each_page_of_a_part_is_in_its_index(folder):
    index = ROOT / "docs" / folder / "README.md"
    listed = set(re.findall(r"\]\((\w+\.md)\)", index.read_text(encoding="utf-8")))
    assert listed == {page.name for page in index.parent.glob("*.md") if page != index}


def test_the_front_page_shows_the_example_that_it_runs():
    shown = next(block for language, block in code_blocks(README) if language == "yaml")
    example = read_document(examples()["cracked_spring"]).content
    assert parse_yaml(shown, ROOT / "README.md") == {key: example[key] for key in example.keys() - {"name", "notes"}}


@pytest.mark.slow
def test_the_front_page_quotes_that_example_s_verdict():
    quoted = re.search(r"^> (.*)", README, re.MULTILINE)[1]
    assert simkit.run("example:cracked_spring").verdict.startswith(quoted)


@pytest.mark.slow
@pytest.mark.parametrize("line", re.findall(r"\| `(simkit .*)` \|", README))
def test_the_front_page_s_tools_run(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_command(line)


@pytest.mark.parametrize("page", METHODS_WITH_EQUATIONS, ids=name_of)
def test_each_equation_leads_to_code_that_exists(page):
    table = re.search(r"^\| Equation .*?\|\n(?!\|)", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)[0]
    home, *rows = re.findall(r"\| (?:In )?`([\w.]+)`", table)
    for name in rows:
        assert pkgutil.resolve_name(f"{home}.{name}")


@pytest.mark.slow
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
