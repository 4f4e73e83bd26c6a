"""The exceptions that budgetrl raises."""

import logging
import re
import reprlib
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from budgetrl.base.checks import Array


DATABASE_URL = r"(?i:postgres(?:ql)?(?:\+\w+)?):/+"  # how one begins, even once it was taken for a path


def without_password(text: str) -> str:
    """Of any database's URL in it."""
    text = re.sub(rf"({DATABASE_URL}[^:\n]*):.*@", r"\1:***@", text)
    return re.sub(r"(\b(?:ssl)?password ?= ?)('[^']*'|[^&\s]*)", r"\1***", text)


class InputError(ValueError):
    """An argument or a file is wrong. The message names the place and the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(without_password(message))


class Infeasible(InputError):
    """No policy meets the limits.

    Attributes:
        least_costs: the least expected total of each cost, taken alone. If a hard `episode_budget` is the
            cause, it is the least such cap that some policy can keep.
    """

    def __init__(self, message: str, least_costs: "Array") -> None:
        super().__init__(message)
        self.least_costs = least_costs

    def __reduce__(self) -> tuple[type[Self], tuple[str, "Array"]]:
        return type(self), (str(self), self.least_costs)


class CostAboveBound(InputError):
    """The one error that is raised after its call has taken effect."""


class BudgetExhausted(RuntimeError):
    """No available action's worst-case cost fits what is left of the budget, or the run has ended."""


class EpisodeBudgetExhausted(BudgetExhausted):
    """No available action fits what is left of `episode_budget`, so that episode has ended."""


class AccountBudgetExhausted(BudgetExhausted):
    """No available action fits what is left of its account. The run, and the other accounts, can go on."""


def missing_extra(need: str, extra: str) -> InputError:
    return InputError(
        f"{need} needs the {extra!r} extra: in a clone of budgetrl, run  pip install '.[{extra}]'"
    )


def shown(value: object) -> str:
    """For a message, which must not repeat much of a customer's data."""
    short = reprlib.Repr()
    short.maxstring = short.maxother = 60
    short.maxlevel = 2
    return short.repr(value)


def warn(message: str) -> None:
    """For what is allowed, but may well be a slip."""
    logging.getLogger("budgetrl").warning("budgetrl: warning: %s", without_password(message))
