"""Today's rule in `learn`, which asks it for its action at each step."""

import inspect
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, shown
from budgetrl.base.streams import Role
from budgetrl.core.labels import Label
from budgetrl.launch.assignment import LaunchTerms
from budgetrl.policies.policy import Policy
from budgetrl.policies.policy_functions import PolicyFunction, checked_answer

Rule = Policy | PolicyFunction | Callable[[Label], Label]


class Baseline(NamedTuple):
    rule: Policy | PolicyFunction
    terms: LaunchTerms
    rng: np.random.Generator

    @classmethod
    def of(cls, rule: Rule | None, terms: LaunchTerms | None, seed: int) -> Self | None:
        if rule is None and terms is None:
            return None
        if terms is None:
            raise InputError("a baseline has no effect without a holdout or a max_loss: give one or both")
        if not (isinstance(rule, Policy) or callable(rule)):
            raise InputError(
                f"holdout and max_loss need a baseline: a Policy or a function, not {shown(rule)}"
            )
        rule = rule if isinstance(rule, Policy) else _of_step_and_state(rule)
        return cls(rule, terms, np.random.default_rng([seed, Role.BASELINE]))

    def action(self, step: int, state: Label, mask: ArrayLike | None, spent: Array) -> Label:
        if isinstance(self.rule, Policy):
            return self.rule.act(step, state, self.rng, mask, spent=spent)
        if not (answer := list(checked_answer(self.rule(step, state), step, state))):
            raise InputError("the baseline gave no action")
        actions, chances = zip(*answer, strict=True)
        return actions[np.searchsorted(np.cumsum(chances[:-1]), self.rng.random(), side="right")]


def _of_step_and_state(function: Callable[..., Label]) -> PolicyFunction:
    try:
        inspect.signature(function).bind("state")
    except TypeError:
        return function
    return lambda step, state: function(state)
