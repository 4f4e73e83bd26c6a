"""The server's ways of saying no. Each has a name in the reply, and an HTTP status."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from budgetrl.base.errors import AccountBudgetExhausted, BudgetExhausted, EpisodeBudgetExhausted, InputError

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

# Each name's status, and when it is used.
FAILURES = {
    "unauthorized": (401, "The token is missing or wrong."),
    "forbidden": (403, "The request comes from another site's page, or names another host."),
    "not_found": (404, "There is no such route."),
    "wrong_method": (405, "The route takes another method."),
    "episode_budget_exhausted": (409, "No action fits the episode's own cap, so that episode has ended."),
    "account_budget_exhausted": (409, "No action fits what is left of its account."),
    "budget_exhausted": (409, "No action fits the budget, or the run has ended."),
    "too_large": (413, "The body is too large."),
    "not_json": (415, "The content type is not application/json."),
    "invalid": (422, "The request is wrong, and has changed nothing."),
    "unavailable": (503, "The journal could not be written. Retry with the same id."),
}
# The agent's refusals, a subclass before its parent.
EXCEPTIONS = {
    "episode_budget_exhausted": EpisodeBudgetExhausted,
    "account_budget_exhausted": AccountBudgetExhausted,
    "budget_exhausted": BudgetExhausted,
    "invalid": InputError,
}


class Answer(NamedTuple):
    status: int
    body: bytes  # JSON


def failure(name: str, message: object) -> Answer:
    return Answer(FAILURES[name][0], json.dumps({"error": name, "message": str(message)[:2000]}).encode())


def refusal(error: InputError | BudgetExhausted) -> Answer:
    return failure(next(name for name, kind in EXCEPTIONS.items() if isinstance(error, kind)), error)


def faults(errors: Sequence["ErrorDetails"]) -> str:
    """The first few, each with its place."""
    messages: dict[str, str] = {}
    for fault in errors[:6]:
        # Among the parts of a place, pydantic also names the alternative types that it tried.
        parts = [str(each) for each in fault["loc"] if "[" not in str(each) and each not in _TYPES]
        text = "this name is unknown" if fault["type"] == "extra_forbidden" else fault["msg"]
        messages.setdefault(".".join(parts), text.removeprefix("Value error, "))
    return "; ".join(f"{place}: {text}" if place else text for place, text in messages.items())


_TYPES = ("str", "int", "float", "bool")
