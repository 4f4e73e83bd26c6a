"""The commands that decide for a whole table, and report on one. Their docstrings are their help."""

import collections
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import msgspec
from cyclopts import Parameter

import budgetrl as brl
from budgetrl.base.checks import whole_number
from budgetrl.base.errors import InputError
from budgetrl.cli.live_commands import Token, agent_at, is_agent
from budgetrl.cli.options import Amounts, Flag
from budgetrl.cli.output import say, say_table
from budgetrl.core.labels import Label, Labels
from budgetrl.report.status_words import spendings
from budgetrl.report.words import number
from budgetrl.storage.archive import reading

if TYPE_CHECKING:
    import polars as pl

    from budgetrl.agent.status import Status

Keys = Annotated[
    list[str] | None,
    Parameter(
        consume_multiple=True, help="The column with each row's key, or several. By default, episode or id."
    ),
]


def assign(
    policy_or_agent: str,
    table: Path,
    /,
    *,
    out: Path,
    budget: Annotated[Amounts, Parameter(consume_multiple=True)] = None,
    details: Flag = False,
    column: str = "action",
    episode: Keys = None,
    account: str | None = None,
    baseline: str | None = None,
    again: Flag = False,
    token: Token = None,
    accounts: Path | None = None,
    seed: int | None = None,
    check: Annotated[bool, Parameter(negative="--no-check")] = True,
) -> None:
    """Copy a table, and add a column with the action for each row, within a budget for the whole table.

    An agent reserves the money, and learns from the results that `observe` gives it.

    For example: `budgetrl assign out/fit/policy.zip customers.csv --out offers.csv`

    Args:
        policy_or_agent: A saved policy, or an agent's journal or URL.
        table: A CSV, Parquet or Excel file with a column for each feature, or `state`.
        out: The CSV or Parquet file to write.
        budget: What the whole table may cost, or NAME=VALUE for each of several costs. By default it is a
            policy's limit times the rows, or the rows' part of an agent's money. With inf, a policy decides
            each row by itself.
        details: Also write each row's probability, and its expected reward and costs.
        column: The title of the new column.
        account: The column that names each row's account. By default, account.
        baseline: For an agent with a holdout, the column with the rule's action. By default, baseline.
        again: For an agent, decide nothing, and write the actions that these rows already await outcomes for.
        accounts: For a policy, a JSON file with budgets within the table's, as {"north": {"budget": 500}}.
        seed: For a policy, the seed for rows that it must tell apart at random. By default, 0.
        check: Refuse a feature that is often empty or in other units, and a row of totals.
    """
    of_agents = {"episode": episode, "baseline": baseline, "again": again}
    of_policies = {"accounts": accounts, "seed": seed is not None}
    has_agent = is_agent(policy_or_agent)
    if is_agent(str(out)) or (
        out.exists() and os.path.exists(policy_or_agent) and out.samefile(policy_or_agent)
    ):
        raise InputError(f"{out} holds a policy or an agent: give --out the name of a table")
    for name, value in (of_policies if has_agent else of_agents).items():
        if value:
            raise InputError(
                f"--{name} is for {'a saved policy' if has_agent else 'an agent'}, and this is not one"
            )
    if has_agent:
        with agent_at(policy_or_agent, token) as agent:
            _by_an_agent(agent, table, out, column, details, again, episode, budget, account, baseline, check)
        return
    from budgetrl.io.assignment import assigned, write_beside

    if account is not None and accounts is None:
        raise InputError("--account needs --accounts, the file with their budgets")
    with reading(accounts or "", "JSON"):
        terms = msgspec.json.decode(accounts.read_text("utf-8-sig")) if accounts else None
    policy, seed = brl.Policy.load(policy_or_agent), whole_number("seed", seed or 0, 0)
    rows, found = assigned(policy, table, seed, None, budget, check, True, terms, account or "account")
    write_beside(rows, _new_columns(found.details(), column, details), out)
    _say_counts(policy.actions, found.actions)
    for i, name in enumerate(found.cost_names if found.payoffs is not None else ()):
        total, allowed = cast("pl.Series", found.payoffs)[1 + i].sum(), found.budget[name]
        cap = f"a budget of {allowed:,.8g}" if allowed < math.inf else "no budget"
        say(f"Expected {name}: {total:,.6g} in all, or {total / len(found.actions):.4g} per row, with {cap}.")
        if found.variances is not None and (variance := found.variances[i].sum()):
            say(f"It is random: 19 times in 20, it strays by less than {1.96 * variance**0.5:,.4g}.")


def _by_an_agent(
    agent: brl.Agent,
    table: Path,
    out: Path,
    column: str,
    details: bool,
    again: bool,
    episode: list[str] | None,
    budget: Amounts,
    account: str | None,
    baseline: str | None,
    check: bool,
) -> None:
    """All that could keep the list from being written is checked before money is reserved."""
    from budgetrl.io.agent_tables import read_rows, request_header
    from budgetrl.io.assignment import label_series, require_new_columns, write_beside
    from budgetrl.io.tables.table import open_table
    from budgetrl.io.writing import table_format

    table_format(out)
    if not os.access(out.absolute().parent, os.W_OK) or out.is_dir():
        raise InputError(f"cannot write {out}: name a file in a folder that you may write to")
    with open_table(table, request_header(agent.spec, episode)) as rows:
        require_new_columns(rows, [column, *["probability", "expected_reward"] * details])
    if again:
        if details or budget is not None:
            raise InputError("--again writes only the actions, and takes no --details or --budget")
        waiting, (keys, *_) = agent.open_episodes, read_rows(table, agent.spec, episode, None, None, ())
        by_text = {str(key): each.action for key, each in waiting.items() if each.action is not None}
        if missing := [key for key in keys if str(key) not in by_text]:
            raise InputError(
                f"episode {missing[0]!r} has no action that awaits its outcome: leave out --again"
            )
        new = {"action": label_series([by_text[str(key)] for key in keys])}
    else:
        found = agent.act_all(
            table, episode, budget=budget, account=account, baseline=baseline, details=True, check=check
        )
        new = cast("pl.DataFrame", found).to_dict()
    try:
        write_beside(rows, _new_columns(new, column, details), out)
    except (OSError, InputError) as error:
        raise InputError(
            f"{error}. The actions are reserved: to write them, repeat the command with --again"
        ) from None
    _say_counts(agent.spec.actions, new["action"].to_list())
    say("")
    _say_money(agent.status())


def _say_money(status: "Status") -> None:
    """In one figure, since an agent that has been resumed counts its pending actions as spent."""
    rows = [["", "over", "spent or reserved", "budget"]]
    for name, stretch, each in spendings(status):
        cap = "none" if each["budget"] is None else number(each["budget"])
        rows.append([name, stretch, number(each["spent"] + each["reserved"]), cap])
    say_table(rows)


def _new_columns(found: "dict[str, pl.Series]", title: str, details: bool) -> "dict[str, pl.Series]":
    return {
        title if name == "action" else name: each
        for name, each in found.items()
        if details or name == "action"
    }


def _say_counts(actions: object, taken: list[Label]) -> None:
    if isinstance(actions, Labels):
        counts = collections.Counter(map(str, taken))
        say_table([["action", "rows"], *([str(each), f"{counts[str(each)]:,}"] for each in actions)])


def observe(journal_or_url: str, table: Path, /, *, episode: Keys = None, token: Token = None) -> None:
    """Tell an agent the results of actions that `assign` chose. They may come in any order, and in parts.

    For example: `budgetrl observe offers.sqlite results.csv --episode id`

    Args:
        journal_or_url: The agent's journal or URL.
        table: A CSV, Parquet or Excel file with each row's key, `reward` and `cost`, as in a log.
    """
    with agent_at(journal_or_url, token) as agent:
        agent.observe_all(table, episode)
        say(
            f"Recorded. Actions that still await their outcome: {(present := agent.status())['pending']:,}.\n"
        )
        _say_money(present)
