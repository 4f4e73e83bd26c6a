"""The examples in docstrings give the answers that they show, and the reference leaves out no public name."""

import doctest
import importlib
import operator
import re

import pytest
from helpers import ROOT

import budgetrl as brl

SOURCE = ROOT / "src"
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((SOURCE / "budgetrl").rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]
NEED_AN_EXAMPLE = [
    "Agent",
    "Features",
    "Policy",
    "Problem",
    "Problem.from_arrays",
    "Spec",
    "compare",
    "evaluate",
    "fit",
    "from_gymnasium",
    "frontier",
    "learn",
    "problems.load",
    "read_log",
    "read_problem",
    "solve",
    "to_gymnasium",
    "write_problem",
]


def public(name):
    return operator.attrgetter(name)(brl)


@pytest.mark.parametrize("module", MODULES_WITH_EXAMPLES)
def test_a_modules_examples_give_the_answers_shown(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # With empty globals, an example must import what it uses, as a reader would have to.
    failed, attempted = doctest.testmod(importlib.import_module(module), globs={}, verbose=False)
    assert attempted > 0
    assert failed == 0


def test_the_main_functions_and_classes_have_an_example():
    assert [name for name in NEED_AN_EXAMPLE if ">>>" not in public(name).__doc__] == []


def test_the_reference_has_each_public_name_once():
    pages = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs" / "reference").glob("*.md"))
    names = {*brl.__all__, *(f"problems.{name}" for name in brl.problems.__all__)} - {"problems"}
    assert sorted(re.findall(r"^::: budgetrl\.(\S+)", pages, re.M)) == sorted(names)
    assert [name for name in names if callable(public(name)) and not public(name).__doc__] == []
