"""The examples, and every `python` and `sh` block of the manual, run as written."""

import re
import runpy
import shlex

import pytest
from helpers import ROOT

from budgetrl.cli import main

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page_runs_and_its_links_and_tables_are_there(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    text, names = page.read_text(), {}
    for name, content in re.findall(r'```toml title="(.*?)"\n(.*?)```', text, re.S):
        (tmp_path / name).write_text(content)
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", text, re.S):
        if language == "python":
            exec(block, names)
        for line in block.splitlines() if language == "sh" else ():
            assert main(shlex.split(line.removeprefix("uv run --no-dev ").removeprefix("budgetrl "))) == 0
    assert [
        link for link in re.findall(r"\]\(([\w./-]+)[#)]", text) if not (page.parent / link).exists()
    ] == []
    assert "-->\n<!-- /" not in text
    assert all((ROOT / each).exists() for each in re.findall(r"`(examples/[\w.]+)`", text))


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_an_example_runs(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out
    assert re.search(r"\d", printed)
    for early, late in re.findall(r"(\S+) an episode at first, (\S+) at the end", printed):
        assert float(late) > float(early)
