"""The accounts as kernels see them: rows of arrays, and who pays for each action of the present request."""

from typing import NamedTuple, Self

import numpy as np

from budgetrl.accounting.demand import POINTS
from budgetrl.accounting.ledger import NO_LEDGER, empty_table, has_room, ledger_at
from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range

NO_ACCOUNT = -1
# The columns of `AccountTable.records`. LAST is the run's count of requests at the account's latest, or at
# its opening. GAP is the mean difference of those counts. APPRAISED requests are those that the learner saw.
REQUESTS, REFUSALS, LAST, GAP, APPRAISED, EARNED = range(6)
# The rows of `AccountTable.shared`: the part of the plan's price that is waived, the squares of its
# corrections, and the requests that the pooled curve has had.
WAIVED, SQUARES, POOLED = range(3)


class Payers(NamedTuple):
    """Room for one request, whose actions fill the first of K rows."""

    account: Array  # that pays for each, or NO_ACCOUNT
    order: Array  # the actions, with each account's together
    period: Array  # (1,) which of an account's ledgers is the present period's, or NO_LEDGER
    fits_run: Array  # whether each would be allowed if there were no accounts
    surcharges: Array  # (K, M) what is added to the plan's price of each cost
    scores: Array  # the learner's, at those prices
    costs: Array  # (K, M) that it expects

    @classmethod
    def empty(cls, actions: int, costs: int) -> Self:
        account, order, period = (np.zeros(size, np.int64) for size in (actions, actions, 1))
        surcharges, expected = np.zeros((2, actions, costs))
        return cls(account, order, period, np.zeros(actions, bool), surcharges, np.zeros(actions), expected)


class AccountTable(NamedTuple):
    """With room for N accounts, which is 0 until one is opened."""

    width: int  # ledgers of each account: that of its total, and then those of the latest periods
    ledgers: Array  # (N·width, 4, M), as in `accounting.ledger`
    records: Array  # (N, 6)
    demand: Array  # (N, M, 2, POINTS), as in `accounting.demand`
    pooled_demand: Array  # (M, 2, POINTS) of all the accounts that cap a cost
    shared: Array  # (3, M)
    ends: Array  # (2,) the counts of requests at which a calendar's run and its period are expected to end
    payers: Payers

    @classmethod
    def empty(cls, costs: int, width: int) -> Self:
        rows = empty_table(0, costs), np.zeros((0, EARNED + 1)), np.zeros((0, costs, 2, POINTS))
        shared = np.zeros((costs, 2, POINTS)), np.zeros((POOLED + 1, costs)), np.zeros(2)
        return cls(width, *rows, *shared, Payers.empty(0, costs))

    def grown(self, accounts: int) -> Self:
        def longer(array: Array, rows: int) -> Array:
            result = np.zeros((rows, *array.shape[1:]))
            result[: len(array)] = array
            return result

        records, demand = longer(self.records, accounts), longer(self.demand, accounts)
        return self._replace(
            ledgers=longer(self.ledgers, accounts * self.width), records=records, demand=demand
        )


@inlined
def ledger_rows(table: AccountTable, account: int, period: int) -> tuple[int, int]:
    """Those of an account's total and of one of its periods. Each may be NO_LEDGER."""
    if account == NO_ACCOUNT:
        return NO_LEDGER, NO_LEDGER
    return account * table.width, NO_LEDGER if period == NO_LEDGER else account * table.width + period


@inlined
def permit_by_accounts(table: AccountTable, max_costs: Array, allowed: Array) -> bool:
    """Keep of the `allowed` actions those whose (K, M) bounds fit their accounts. False if none does."""
    payers, found = table.payers, False
    for action in short_range(len(max_costs)):
        payers.fits_run[action] = allowed[action]
        for row in ledger_rows(table, payers.account[action], payers.period[0]):
            if row != NO_LEDGER:
                allowed[action] &= has_room(ledger_at(table.ledgers, row), max_costs[action])
        found |= allowed[action]
    return found
