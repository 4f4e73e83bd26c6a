"""The examples in docstrings give the answers that they show, and the reference has the true signatures."""

import doctest
import importlib
import inspect
import operator
import re

import pytest
from helpers import ROOT

import budgetrl as brl
from budgetrl.learners.registry import LEARNERS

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
    "read_log",
    "read_problem",
    "solve",
    "to_gymnasium",
    "write_problem",
]
# Each table row of the reference that begins with `name(parameters)`.
SIGNATURES_SHOWN = re.findall(
    r"^\| `([\w.]+)(\(.*?\))` \|", (ROOT / "docs" / "reference.md").read_text(encoding="utf-8"), re.M
)
PRIVATE_CONSTRUCTORS = {"Comparison", "Log", "Plan", "Policy", "Problem"}
NO_CONSTRUCTOR_OF_THEIR_OWN = {
    "Algorithm",
    "BudgetExhausted",
    "EpisodeBudgetExhausted",
    "InputError",
    "Learner",
}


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


def signature_without_annotations(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare)).replace("'", '"')


def public_callables():
    yield from (f"problems.{name}" for name in brl.problems.__all__ if callable(public(f"problems.{name}")))
    for name in brl.__all__:
        value = public(name)
        if callable(value) and name not in PRIVATE_CONSTRUCTORS | NO_CONSTRUCTOR_OF_THEIR_OWN:
            yield name
        if inspect.isclass(value) and value not in LEARNERS.values():  # A learner's methods are private.
            for member, definition in vars(value).items():
                is_method = inspect.isfunction(definition) or isinstance(
                    definition, classmethod | staticmethod
                )
                if is_method and not member.startswith("_"):
                    yield f"{name}.{member}"


@pytest.mark.parametrize(("name", "shown"), SIGNATURES_SHOWN, ids=[name for name, _ in SIGNATURES_SHOWN])
def test_a_signature_in_the_reference_is_the_true_one(name, shown):
    assert shown == signature_without_annotations(public(name))


def test_the_reference_shows_each_public_signature_once():
    assert sorted(name for name, _ in SIGNATURES_SHOWN) == sorted(public_callables())
