"""Whether every cap held and every floor was met: a sentence, and a table of each beside its figure."""

from collections.abc import Iterator
from typing import NamedTuple

from budgetrl.report.words import (
    TOLERATED_VIOLATION,
    Result,
    basis,
    floor_title,
    floors_in,
    number,
    of_cost,
    overspending,
    percent,
)

_ROUNDING = 1e-6


class Check(NamedTuple):
    cap: str
    allowed: str
    spent: str
    verdict: str


def check(cap: str, allowed: float, spent: float) -> Check:
    held = spent <= allowed * (1 + _ROUNDING) + 1e-12
    excess = f"{percent(spent / allowed - 1)} over" if allowed else "over"
    return Check(cap, number(allowed), number(spent), "held" if held else excess)


def said(checks: list[Check]) -> tuple[str, list[list[str]] | None]:
    if not checks:
        return "No cap was set.", None
    broken = [each.cap for each in checks if each.verdict != "held"]
    sentence = f"Not every cap held: see {' and '.join(broken)}." if broken else "Every cap held."
    return sentence, [["cap", "allowed", "spent", ""], *map(list, checks)]


def caps_held(result: Result) -> tuple[str, list[list[str]] | None]:
    if result["kind"] == "compare":
        return _of_a_comparison(result), None
    sentence, table = said(list(_checks(result)))
    if result["kind"] == "fit" and table:
        sentence = sentence.replace("Every cap held", "By the log's estimate, every cap holds")
        table = [
            ["cap", "allowed", "estimated", ""],
            *([*row[:-1], row[-1].replace("held", "should hold")] for row in table[1:]),
        ]
    return sentence, table


def floor_sentences(result: Result) -> Iterator[str]:
    names, is_run = result.get("cost_names", ()), result["kind"] == "learn"
    for argument, i, amount in floors_in(result):
        reward, cost = result["total_" * is_run + "reward"], result["total_" * is_run + "costs"][i]
        if argument == "min_return":
            reached = reward / cost if cost else None
        else:
            reached = (
                cost / max(result["curve"]["episode"][-1], 1) if is_run and argument != "quota" else cost
            )
        title = floor_title(argument, names[i], names)
        yield floor_met(
            title, amount, reached, "should be" if result["kind"] == "fit" else "was" if is_run else "is"
        )


def floor_met(title: str, amount: float, reached: float | None, verb: str) -> str:
    """A return is None where nothing is spent."""
    subject = f"T{title[1:]}, {number(amount)}, {verb}"
    if reached is None:
        return f"{subject} met by spending nothing."
    if reached >= amount * (1 - _ROUNDING):
        return f"{subject} met, at {number(reached)}."
    return f"{subject} missed by {percent(1 - reached / amount)}, at {number(reached)}."


def _checks(result: Result) -> Iterator[Check]:
    names, is_run = result["cost_names"], result["kind"] == "learn"
    episodes = max(result["curve"]["episode"][-1], 1) if is_run else 1
    spent = result["total_costs"] if is_run else result["costs"]
    for i, name in enumerate(names):
        if is_run and result["budget"][i] is not None:
            yield check(f"the budget{of_cost(name, names)}", result["budget"][i], spent[i])
        if (limit := result.get("cost_limit", [None] * len(names))[i]) is not None:
            yield check(f"the cost limit{of_cost(name, names)}, {basis(result)}", limit, spent[i] / episodes)
    for name, capacity, used in zip(names, result.get("capacity", ()), result.get("used", ()), strict=False):
        if steps := [each for each in zip(capacity, used, strict=True) if each[0] is not None]:
            fullest = max(steps, key=lambda each: each[1] / (each[0] or 1))
            yield check(f"the step budget{of_cost(name, names)}, at the fullest step", *fullest)
    if "episode_budget" in result:
        over = result["episodes_over"] / episodes if is_run else result["policy_risk"]
        counted = check("episodes over the episode budget", result["risk"], over)
        yield counted._replace(allowed=percent(result["risk"]), spent=percent(over))


def _of_a_comparison(result: Result) -> str:
    over = [
        f"{learner['algorithm']} on {problem['name']}"
        for problem in result["problems"]
        for learner in problem["learners"]
        if overspending(problem, learner, result["episodes"])
    ]
    if over:
        return (
            f"Not every cap held. More than {TOLERATED_VIOLATION:.0%} over the cost limit: {', '.join(over)}."
        )
    has_limits = any(limit is not None for problem in result["problems"] for limit in problem["cost_limit"])
    return "Every cap held" + f", with {TOLERATED_VIOLATION:.0%} allowed on a soft limit" * has_limits + "."
