"""`Policy.assign`: the states in a table's rows, their actions, and a copy of the table with those."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from budgetrl.accounting.accounts import CapsByAccount, Terms
from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, shown
from budgetrl.core.features import Features
from budgetrl.core.labels import Label, Labels
from budgetrl.core.limits import Cap
from budgetrl.core.spec import distinct_steps
from budgetrl.io.slips import refuse_slips
from budgetrl.io.table_source import TableSource
from budgetrl.io.tables.column import Column
from budgetrl.io.tables.offers import ARGUMENTS, offers_of
from budgetrl.io.tables.source import Header, cost_column, standard
from budgetrl.io.tables.states import state_codes
from budgetrl.io.tables.table import Table, open_table
from budgetrl.io.writing import write_table
from budgetrl.planning.assignment import Payers
from budgetrl.planning.lists import listed
from budgetrl.policies.fleet import Fleet
from budgetrl.policies.policy import Policy, Seed, grid_of, labels_of, requests_for
from budgetrl.policies.spending_grid import spent_columns
from budgetrl.policies.strategy import Requests
from budgetrl.storage.atomic import PathLike
from budgetrl.storage.cells import ESCAPED


def read_requests(
    source: TableSource, policy: Policy, mask: ArrayLike | None, check: bool, account: str | None = None
) -> tuple[Table, Requests, list[list[Label]] | None]:
    """With each row's keys, if its actions are candidates. The table gets the column `account`."""
    candidates = policy.actions if isinstance(policy.actions, Features) else None
    if candidates is not None and mask is not None:
        raise InputError("each row has candidates of its own, so give their mask in a column named mask")
    own = [*(policy.states.kinds if isinstance(policy.states, Features) else policy._state_titles)]

    def title_of(name: str) -> str:
        return "episode_" * (name in map(standard, own)) + name

    grid, horizon = grid_of(policy), distinct_steps(policy.horizon)
    amounts = spent_columns(grid, policy._cost_names) if policy.horizon > 1 else {}
    titles = [*own, *map(title_of, [*amounts, *["step"] * (horizon > 1)]), *filter(None, [account])]
    with open_table(source, Header(titles or ARGUMENTS[:1])) as table:
        named = table.named(titles)
        if candidates is not None:
            table.find(ARGUMENTS[:1], ARGUMENTS[1:])
        table.start(keeps_empty_rows=True)
        table.columns |= {"account": named[account]} if account else {}
        columns, spent = [named[title] for title in own], np.zeros((len(table), len(grid.cap)))
        for name, i in amounts.items():
            spent[:, i] = named[title_of(name)].amounts()
        steps = named[title_of("step")].steps() if horizon > 1 else np.zeros(len(table), int)
        table.refuse(steps >= horizon, lambda row: f"step {steps[row]} is past the last step, {horizon - 1}")
        if isinstance(policy._strategy, Fleet):
            table.refuse(
                steps != steps[0], f"a fleet's units move together, and the first is at step {steps[0]}"
            )
        states = state_codes(policy.states, columns, table)
    if check and columns and isinstance(policy.states, Features) and (seen := policy._strategy.predictor):
        refuse_slips(columns, policy.states, states, seen)
    if candidates is None:
        return table, requests_for(policy, steps, states, spent, mask), None
    keys, offered, features = offers_of(table, candidates, Labels("cost", policy._cost_names))
    return table, Requests(steps, states, spent, offered, features), keys


class Assignment(NamedTuple):
    """A list, from a policy or from an agent."""

    actions: list[Label]
    probabilities: Array  # (N,), and NaN where it is not known
    cost_names: Sequence[str]
    payoffs: Array | None = None  # (1 + M, N) expected, if they were asked for and are known
    variances: Array | None = None  # (M, N) of the costs, likewise
    budget: Mapping[str, float] = {}  # of the table, by cost

    def details(self) -> dict[str, pl.Series]:
        """Their titles are those of a log, or else ones that a log does not use."""
        columns = {"probability": self.probabilities}
        costs = [*map(cost_column, self.cost_names)]
        if self.payoffs is not None:
            columns |= zip((f"expected_{name}" for name in ["reward", *costs]), self.payoffs, strict=True)
        if self.variances is not None and self.variances.any():
            columns |= zip((f"variance_of_{name}" for name in costs), self.variances, strict=True)
        numbers = {name: pl.Series(each, nan_to_null=True) for name, each in columns.items()}
        return {"action": label_series(self.actions)} | numbers

    def as_asked(self, source: TableSource, details: bool) -> "list[Label] | pl.DataFrame":
        if not details:
            return self.actions
        return frame_like(source, self.details())


def frame_like(source: TableSource, columns: Mapping[str, pl.Series | list[Label]]) -> pl.DataFrame:
    """For a pandas frame it is one too, with the same index."""
    if hasattr(source, "iloc") and hasattr(source, "index"):
        cells = {name: pl.Series(each).to_numpy() for name, each in columns.items()}
        return cast(Callable[..., pl.DataFrame], type(source))(cells, index=source.index)
    return pl.DataFrame(columns)


def write_beside(table: Table, new: Mapping[str, pl.Series], out: PathLike) -> None:
    """The table's rows with all their columns, and the new ones."""
    source, columns = table.source, {}
    require_new_columns(table, list(new))
    for i, own in enumerate(source.titles):
        cells = source.cells(i).str.replace(ESCAPED, "$1") if source.separator else source.cells(i)
        columns[f"{own} ({i + 1})" if own in columns else own] = (
            cells.replace("", None) if source.separator else cells
        )
    write_table(out, {**columns, **new}, source.separator or ",")


def require_new_columns(table: Table, titles: Sequence[str]) -> None:
    """The first is the action's."""
    for i, title in enumerate(titles):
        if title in table.source.titles:
            advice = "remove or rename it" if i else "name the new one with --column"
            raise InputError(f"{table.name} already has a column {title!r}: {advice}")


def label_series(actions: list[Label]) -> pl.Series:
    return pl.Series([str(each) if isinstance(each, tuple) else each for each in actions], strict=False)


def assigned(
    policy: Policy,
    source: TableSource,
    rng: Seed,
    mask: ArrayLike | None,
    budget: Cap,
    check: bool,
    details: bool,
    accounts: CapsByAccount | None = None,
    account: str = "account",
) -> tuple[Table, Assignment]:
    """As `Policy.assign` describes it."""
    terms = None if accounts is None else Terms.of(accounts, policy._cost_names, None)
    table, requests, keys = read_requests(source, policy, mask, check, None if terms is None else account)
    payers = terms and Payers(accounts_in(table["account"], terms.names), terms.caps[:, 0], terms.names)
    actions, chances, totals, expected = listed(policy, requests, budget, payers, np.random.default_rng(rng))
    within = "" if (cap := policy.episode_budget) is None else f" that fits its episode_budget of {cap}"
    table.refuse(actions < 0, f"the policy has no available action there{within}")
    labels = (
        [own[at] for own, at in zip(keys, actions, strict=True)]
        if keys
        else labels_of(policy, requests, actions)
    )
    payoffs, facts = expected() if details and expected else None, policy._limit and policy._limit.costs
    variances = facts.variances(actions, payoffs[1:]) if facts and payoffs is not None else None
    return table, Assignment(labels, chances, policy._cost_names, payoffs, variances, totals)


def accounts_in(column: Column, names: Sequence[str]) -> Array:
    """(N,) positions among the names, and −1 where the cell is empty."""
    (texts, codes), known = column.texts(), {name: i for i, name in enumerate(names)} | {"": -1}
    positions = np.array([known.get(text, -2) for text in texts])[codes]
    column.table.refuse(positions == -2, lambda row: f"there is no account {shown(texts[codes[row]])}")
    return positions
