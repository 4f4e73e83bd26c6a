"""An agent's journal as a page."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from budgetrl.accounting.account_table import EARNED, REFUSALS, REQUESTS
from budgetrl.agent.replanning import deploying
from budgetrl.agent.state import AgentState
from budgetrl.report.answers import answers
from budgetrl.report.caps_held import Check, check, said
from budgetrl.report.journal_charts import over_time
from budgetrl.report.journal_history import MOST_KEPT, Past
from budgetrl.report.page import Opening, Section, fill, policy_sections
from budgetrl.report.policy_views import of_a_policy
from budgetrl.report.status_words import alerts, details, progress, spending_table
from budgetrl.report.words import counted, number, of_cost
from budgetrl.storage.atomic import PathLike, write_bytes
from budgetrl.storage.journals import reader_of

_MOST_ACCOUNTS = 100


def write_journal_page(place: PathLike, page: Path) -> None:
    with reader_of(place) as journal:
        past = Past.read(journal, is_for_page=True)
    agent, last = past.agent, past.status
    sections = [
        *over_time(past),
        *policy_sections(of_a_policy(deploying(agent)(), past.sample, agent.spec.cost_names)),
        Section("Spending", table=spending_table(last)),
        *_accounts(agent),
        *_adjustments(past),
        *_spec_changes(past),
        *_account_adjustments(past),
        *_amendments(past),
    ]
    held, table = said([*_checks(past), *_account_checks(agent)])
    held = held if table else "It has no hard cap on the run or on a period."
    lines = [" ".join([held, *alerts(last, past.gone_at)]), *details(last)]
    if past.unknown_rewards:
        lines.append(
            f"The reward of {counted(past.unknown_rewards, 'step')} was reported as unknown. "
            "It is in the total only if a credit or an amendment has supplied it."
        )
    opening = Opening(
        f"The agent in {Path(journal.name).name}", lines, table, answers(last, past), progress(last)
    )
    write_bytes(page, fill(opening, sections).encode())


def _checks(past: Past) -> Iterator[Check]:
    for name, uses in past.uses.items():
        periods = (use for period, use in uses.items() if period)
        fullest = max(periods, key=lambda each: each.spent - each.allowed, default=None)
        for cap, use in (("the budget", uses[None]), ("the budget of the tightest period", fullest)):
            if use and use.allowed < math.inf:
                yield check(cap + of_cost(name, past.uses), use.allowed, use.spent)


def _account_checks(agent: AgentState) -> Iterator[Check]:
    """For each cost, the account that has used most of its total."""
    names, costs, ledgers = list(agent.accounts.rows), agent.spec.cost_names, agent.accounts.ledgers[:, 0]
    for cost, (budget, spent) in zip(costs, ledgers[:, :2].T, strict=True):
        if np.isfinite(budget).any():
            k = int(np.where(np.isfinite(budget), spent / budget.clip(1e-100), -1).argmax())
            yield check(
                f"the budget{of_cost(cost, costs)} of the fullest account, {names[k]!r}", budget[k], spent[k]
            )


def _accounts(agent: AgentState) -> Iterator[Section]:
    if not (names := list(agent.accounts.rows)):
        return
    costs, ledgers, records = (
        agent.spec.cost_names,
        agent.accounts.ledgers[:, 0],
        agent.accounts.table.records,
    )
    parts = ledgers[:, 1] / ledgers[:, 1].sum(axis=0).clip(1e-100)
    rows = [["account", "requests", "refused", "reward"]]
    rows[0] += [word + of_cost(cost, costs) for cost in costs for word in ("spending", "budget")]
    for k in np.argsort(-parts.sum(axis=1), kind="stable")[:_MOST_ACCOUNTS]:
        figures = *records[k, [REQUESTS, REFUSALS, EARNED]], *ledgers[k, [1, 0]].T.ravel()
        rows.append([names[k], *(number(each) if each < math.inf else "none" for each in figures)])
    some = f" Only {_MOST_ACCOUNTS} of {len(names):,} are listed." * (len(names) > _MOST_ACCOUNTS)
    yield Section("Accounts", f"Those that have spent most come first.{some}", table=rows)


def _account_adjustments(past: Past) -> Iterator[Section]:
    rows = [
        [
            past.moment(each.time),
            each.account,
            cost,
            *("none" if cap is None else number(cap) for cap in caps),
        ]
        for each in reversed(past.account_adjustments)
        for cost, *caps in zip(past.uses, each.budget, each.period_budget, strict=True)
    ]
    if rows:
        text = "The latest first." + f" Only {MOST_KEPT:,} are listed." * (
            len(past.account_adjustments) == MOST_KEPT
        )
        header = ["when", "account", "of", "budget", "period_budget"]
        yield Section("Accounts that were opened or changed", text, table=[header, *rows])


def _latest_first(heading: str, header: list[str], rows: list[list[str]], kept: int) -> Iterator[Section]:
    if rows:
        text = "The latest first." + f" Only {MOST_KEPT:,} are listed." * (kept == MOST_KEPT)
        yield Section(heading, text, table=[[*header, "from", "to"], *rows[::-1]])


def _adjustments(past: Past) -> Iterator[Section]:
    rows = [
        [
            past.moment(time),
            name + (cost and of_cost(cost, past.uses)),
            *(past.setting(name, each) for each in values),
        ]
        for time, (name, cost), *values in past.adjustments
    ]
    return _latest_first("Adjustments", ["when", "setting"], rows, len(past.adjustments))


def _spec_changes(past: Past) -> Iterator[Section]:
    if rows := [[past.moment(time), what] for time, what in past.changes_of_spec()]:
        yield Section("Changes of the spec", "The latest first.", table=[["when", "what"], *rows])


def _amendments(past: Past) -> Iterator[Section]:
    rows = [
        [past.moment(each.time), past.moment(each.acted_at), name]
        + ["unknown" if amount is None else number(amount) for amount in (old, new)]
        for each in past.amendments
        for name, old, new in zip(
            ["reward", *past.uses], [each.old_reward, *each.old_cost], [each.reward, *each.cost], strict=True
        )
        if old != new
    ]
    return _latest_first("Amendments", ["when", "of the action at", "amount"], rows, len(past.amendments))
