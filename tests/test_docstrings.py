"""The examples in docstrings give the answers that they show."""

import doctest
import importlib
import operator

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
    "Policy",
    "Problem",
    "Problem.from_arrays",
    "Spec",
    "compare",
    "evaluate",
    "fit",
    "from_gymnasium",
    "frontier",
    "problems.load",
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
