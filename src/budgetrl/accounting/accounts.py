"""Accounts: budgets with names, within the run's. Each has a hard total, and a hard cap on each period.

Their ledgers are rows of the treasury's `AccountTable`, and are reserved and settled with the run's. Only the
latest few periods have ledgers. If a wrong clock returns to an earlier one, each account is taken to have
spent there all that it has spent, or all that the run spent there if that is less.
"""

import difflib
import hashlib
import itertools
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self, TypeAlias, cast

import msgspec
import numpy as np

from budgetrl.accounting.account_prices import note_request
from budgetrl.accounting.account_table import (
    EARNED,
    LAST,
    NO_ACCOUNT,
    WAIVED,
    AccountTable,
    Payers,
    ledger_rows,
)
from budgetrl.accounting.calendar_pacing import period_at
from budgetrl.accounting.calendars import Calendar, Period, require_length
from budgetrl.accounting.ledger import NO_LEDGER, Ledger, Name, charge, ledger_at
from budgetrl.accounting.reservations import Register, request_count
from budgetrl.accounting.treasury import Treasury
from budgetrl.base.checks import Array, require_memory, unknown
from budgetrl.base.errors import InputError, shown
from budgetrl.core.limits import Cap, Scope, cap_array, cap_value
from budgetrl.storage.archive import Count, checked_like, require_positions

MOST_ACCOUNTS, LONGEST_NAME = 1_000_000, 200
ACCOUNT_CAPS = ("budget", "period_budget")
_MOSTLY_WAIVED = 0.9  # of the plan's price, as in `accounting.account_prices`
_MOST_COMPARED = 2000  # names that an unknown one is compared with, so that a refusal stays quick
_OF_A_PERIOD = re.compile("hour|day|daily|week|month|period", re.IGNORECASE)

AccountName: TypeAlias = str | int  # as the user gives it. A whole number stands for its digits.
AccountByAction: TypeAlias = AccountName | Sequence[AccountName | None]
CapsByAccount: TypeAlias = Mapping[str, Mapping[str, Cap]] | Mapping[int, Mapping[str, Cap]]
Paying: TypeAlias = str | list[str | None] | None  # one account for all of a request's actions, or one each

_SAVED = ("ledgers", "records", "demand", "pooled_demand", "shared", "ends")


def account_name(given: object) -> str:
    if isinstance(given, numbers.Integral) and not isinstance(given, bool) and abs(int(given)) < 2**64:
        return str(int(given))
    if not (isinstance(given, str) and 0 < len(given) <= LONGEST_NAME and given.isprintable()):
        raise InputError(
            f"an account's name must be printable text of 1 to {LONGEST_NAME} characters, or a whole "
            f"number, not {shown(given)}"
        )
    return str(given)


def payers_of(given: object) -> Paying:
    if isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 1:
        return [None if each is None else account_name(each) for each in cast(Iterable[object], given)]
    return account_name(given)


def named_in(paying: Paying) -> list[str]:
    """Each once."""
    return [
        each for each in dict.fromkeys(paying if isinstance(paying, list) else [paying]) if each is not None
    ]


class Terms(NamedTuple):
    """Of N accounts."""

    names: list[str]
    caps: Array  # (N, 2, M) the total and the period's, which are infinite where there is none

    @classmethod
    def of(cls, given: object, costs: Sequence[str], calendar: Calendar | None) -> Self:
        """From the argument `accounts`."""
        if not isinstance(given, Mapping):
            raise InputError(f"accounts must be like {{'acme': {{'budget': 500}}}}, not {shown(given)}")
        _require_few(len(given))
        terms = cls(list(map(account_name, given)), np.full((len(given), 2, len(costs)), np.inf))
        if len(set(terms.names)) < len(terms.names):
            twice = next(a for a, b in itertools.pairwise(sorted(terms.names)) if a == b)
            raise InputError(f"account {twice!r} is given twice, as text and as a number")
        for name, own, caps in zip(terms.names, given.values(), terms.caps, strict=True):
            if not isinstance(own, Mapping):
                raise InputError(f"account {name!r} must be like {{'budget': 500}}, not {shown(own)}")
            _update(caps, name, own, costs)
        terms.require_fitting(calendar)
        return terms

    def require_fitting(self, calendar: Calendar | None) -> None:
        is_capped = np.isfinite(self.caps)
        for k in np.flatnonzero(is_capped[:, 1].any(axis=1) & (not (calendar and calendar.period))):
            raise InputError(
                f"account {self.names[k]!r} has a period_budget, which needs an agent that was created with "
                "a period, such as period='day'"
            )
        for k in np.flatnonzero((is_capped[:, 0] & ~is_capped[:, 1]).any(axis=1))[:1]:
            require_length(calendar, f"the budget of account {self.names[k]!r}")

    def digest(self) -> str:
        """The same for the same terms in any order."""
        order = sorted(range(len(self.names)), key=self.names.__getitem__)
        text = "\n".join(self.names[k] for k in order).encode()
        return hashlib.sha256(text + self.caps[order].astype("<f8").tobytes()).hexdigest()[:16]


def _update(caps: Array, name: str, given: Mapping[str, Cap], costs: Sequence[str]) -> None:
    """An account's (2, M) caps. What is not given stays as it is."""
    for argument, cap in given.items():
        if argument not in ACCOUNT_CAPS:
            if _OF_A_PERIOD.search(str(argument)):
                raise InputError(
                    f"unknown cap of account {name!r}: {argument!r}. Did you mean 'period_budget'? It caps "
                    "each period of an agent that has one, such as period='day'"
                )
            raise unknown(f"cap of account {name!r}:", argument, ACCOUNT_CAPS)
        new = cap_array(f"the {argument} of account {name!r}", cap, costs)
        np.copyto(caps[ACCOUNT_CAPS.index(argument)], new, where=new < np.inf)


def _require_few(accounts: int) -> None:
    if accounts > MOST_ACCOUNTS:
        raise InputError(f"an agent may have {MOST_ACCOUNTS:,} accounts, not {accounts:,}")


class SavedAccounts(msgspec.Struct):
    names: list[str]
    periods: list[tuple[Period, Count]]  # each with its place among an account's ledgers
    awaiting_caps: list[str] = []


class Accounts:
    """Gives the rows of a treasury's table their names. As there, each change takes effect in one step."""

    def __init__(self, treasury: Treasury) -> None:
        self._treasury = treasury
        self.rows: dict[str, int] = {}
        # Those that a restore has opened. They have nothing left, and their next caps replace all they have.
        self.awaiting_caps: set[str] = set()
        self._periods: dict[Period, int] = {}  # their places among an account's ledgers, the oldest first
        self._noting: tuple[Register, Callable[[int, bool], None]] | None = None

    @property
    def table(self) -> AccountTable:
        return self._treasury.in_force.accounts

    @property
    def ledgers(self) -> Array:
        """(N, width, 4, M) a view of those of the open accounts."""
        table = self.table
        return table.ledgers.reshape(-1, table.width, *table.ledgers.shape[1:])[: len(self.rows)]

    def row_of(self, name: str) -> int:
        if (row := self.rows.get(name)) is None:
            close = difflib.get_close_matches(name, itertools.islice(self.rows, _MOST_COMPARED), n=1)
            hint = f"Did you mean {close[0]!r}? If not," if close else "Check the name, or"
            raise InputError(f"unknown account {name!r}. {hint} open it with adjust(account=..., budget=...)")
        return row

    def are_binding(self) -> list[bool]:
        """For each cost, whether the accounts' caps set its pace, and the run's own money does not."""
        return (self.table.shared[WAIVED] > _MOSTLY_WAIVED).tolist() if self.rows else []

    # Terms

    def terms(self) -> Terms:
        return Terms(list(self.rows), self._caps(self.ledgers))

    def _caps(self, ledgers: Array) -> Array:
        caps = ledgers[:, [0, -1], 0]
        caps[:, 1] = caps[:, 1] if self.table.width > 1 else np.inf
        return caps

    def adjusted(self, name: str, given: Mapping[str, Cap], costs: Sequence[str]) -> Array | None:
        """An account's (2, M) caps after those that are given, or None if nothing would change."""
        row, old = self.rows.get(name), np.full((2, len(costs)), np.inf)
        if row is None:
            _require_few(len(self.rows) + 1)
        elif name not in self.awaiting_caps:
            old = self._caps(self.ledgers[row : row + 1])[0]
        _update(caps := old.copy(), name, given, costs)
        Terms([name], caps[None]).require_fitting(self._treasury.calendar)
        if row is None:
            return caps
        committed = self.ledgers[row, 0, 1:3].sum(axis=0)
        if (caps[0] < np.minimum(committed, old[0])).any():
            raise InputError(
                f"the budget of account {name!r} cannot go below the {cap_value(committed, costs)} that is "
                "spent or reserved"
            )
        return None if (caps == old).all() else caps

    def set_caps(self, name: str, caps: Array) -> None:
        """To (2, M) caps. An account that is new is opened."""
        if name in self.rows:
            self.ledgers[self.rows[name], :, 0] = caps[np.arange(self.table.width).clip(max=1)]
            self.awaiting_caps.discard(name)
        else:
            self.open(Terms([name], caps[None]))

    def open(self, terms: Terms) -> None:
        treasury, first, end = self._treasury, len(self.rows), len(self.rows) + len(terms.names)
        if end > len(self.table.records):
            size = min(max(end, 2 * first), MOST_ACCOUNTS)
            one = self.table.grown(1) if not first else self.table
            each = sum(array.nbytes for array in (one.ledgers, one.records, one.demand)) / len(one.records)
            require_memory(f"{size:,} accounts", each * size)
            treasury.replace(accounts=self.table.grown(size))
        table = self.table
        budgets = terms.caps[:, np.arange(table.width).clip(max=1)]
        table.ledgers[first * table.width : end * table.width, 0] = budgets.reshape(-1, budgets.shape[2])
        table.records[first:end, LAST] = request_count(treasury.register)
        self.rows.update(zip(terms.names, range(first, end), strict=True))

    # Periods

    def in_period(self, rows: slice, period: Period) -> Array:
        """(n, 4, M) the ledgers of some accounts for a period, to read. They need not have been opened."""
        ledgers = self.ledgers[rows]
        if period in self._periods:
            return ledgers[:, self._periods[period]]
        of_run, opening = self._treasury.ledger(Name(Scope.PERIOD, period)), np.zeros_like(ledgers[:, 0])
        most = np.minimum(ledgers[:, 0, 1] + ledgers[:, 0, 2], of_run.spent + of_run.reserved)
        opening[:, 0], opening[:, 1] = ledgers[:, -1, 0], most
        return opening

    def place_of(self, period: Period | None) -> int:
        """Which of an account's ledgers is the period's, or NO_LEDGER."""
        return NO_LEDGER if period is None else self._periods.get(period, NO_LEDGER)

    def _enter(self, period: Period) -> int:
        """As `place_of`. If need be, the period takes the place of the oldest."""
        if (place := self._periods.get(period)) is None:
            opening, width = self.in_period(slice(None), period), self.table.width
            if len(self._periods) == width - 1:
                del self._periods[next(iter(self._periods))]
            place = min(set(range(1, width)) - set(self._periods.values()))
            rows = self._treasury.episodes.account_ledgers[:, 1]
            rows[rows % width == place] = NO_LEDGER
            self.ledgers[:, place] = opening
            self._periods[period] = place
        return place

    # A request

    def name_payers(self, paying: Paying, actions: int) -> None:
        """Say whose ledgers, beside the run's, must have room for each action of the next request."""
        if isinstance(paying, list):
            if len(paying) != actions:
                raise InputError(
                    f"account must have an account or None for each of the {actions:,} actions, and it has "
                    f"{len(paying):,} entries"
                )
            rows: list[int] | int = [NO_ACCOUNT if each is None else self.row_of(each) for each in paying]
        else:
            rows = NO_ACCOUNT if paying is None else self.row_of(paying)
        if not self.rows:
            return
        if actions > len(self.table.payers.account):
            room = Payers.empty(2 * actions, self._treasury.limits.costs)
            self._treasury.replace(accounts=self.table._replace(payers=room))
        payers, period = self.table.payers, self._treasury.period_at(self._treasury.now)
        payers.account[:actions] = rows
        payers.order[:actions] = payers.account[:actions].argsort(kind="stable")
        payers.period[0] = NO_LEDGER if period is None else self._enter(period)

    def note_request(self, actions: int, is_refused: bool) -> None:
        """Count it for the payers that were named, once the treasury has."""
        register = self._treasury.register
        if self._noting is None or self._noting[0] is not register:
            self._noting = register, self._treasury.bound(note_request, 0, False)
        self._noting[1](actions, is_refused)

    def paid_by(self, name: str | None, acted_at: float) -> Array:
        """(2,) the rows of the ledgers that hold an action of this account and this time."""
        account = NO_ACCOUNT if name is None else self.row_of(name)
        return np.array(ledger_rows(self.table, account, self.place_of(self._treasury.period_at(acted_at))))

    def credit(self, name: str, reward: float) -> None:
        self.table.records[self.row_of(name), EARNED] += reward

    def paying_ledgers(self, name: str) -> list[Ledger]:
        """Its total's, and the present period's if there are periods."""
        rows = self.paid_by(name, self._treasury.now)
        return [ledger_at(self.table.ledgers, row) for row in rows if row != NO_LEDGER]

    def catch_up(self, spent: Mapping[str, Sequence[float]], in_period: Array, since: float) -> None:
        """As the treasury's, and before it, given what each account spent after this was saved."""
        treasury, present, later = self._treasury, NO_LEDGER, []
        if new := [name for name in spent if name not in self.rows]:
            _require_few(len(self.rows) + len(new))
            caps = np.full((len(new), 2, treasury.limits.costs), np.inf)
            caps[:, 0] = [spent[name] for name in new]
            self.open(Terms(new, caps))
            self.awaiting_caps.update(new)
        if self.rows and treasury.calendar and (now := treasury.period_at(treasury.now)):
            present, (first, last) = self._enter(now), sorted([period_at(treasury.calendar, since), now])
            later = [place for period, place in self._periods.items() if first <= period <= last]
        for name, amounts in spent.items():
            for place in (0, *later):
                ledger = ledger_at(self.table.ledgers, self.row_of(name) * self.table.width + place)
                charge(ledger, np.minimum(amounts, in_period if place == present else np.inf))

    # Files

    def saved(self) -> tuple[SavedAccounts | None, dict[str, Array]]:
        if not (count := len(self.rows)):
            return None, {}
        table = self.table
        table = table._replace(
            ledgers=table.ledgers[: count * table.width],
            records=table.records[:count],
            demand=table.demand[:count],
        )
        arrays = {f"accounts.{name}": getattr(table, name) for name in _SAVED}
        return SavedAccounts(list(self.rows), list(self._periods.items()), sorted(self.awaiting_caps)), arrays

    def restore(self, saved: SavedAccounts | None, arrays: Mapping[str, Array]) -> None:
        """Into those of a treasury that has just been restored."""
        if saved is not None:
            table = self.table.grown(len(saved.names))
            parts = {
                name: checked_like(getattr(table, name), name, arrays[f"accounts.{name}"]) for name in _SAVED
            }
            self._treasury.replace(accounts=table._replace(**parts))  # type: ignore[arg-type]
            self.rows = dict(zip(saved.names, itertools.count()))
            self._periods, self.awaiting_caps = dict(saved.periods), set(saved.awaiting_caps)
            require_positions("its accounts", np.array([*self._periods.values()]) - 1, table.width - 1)
            if len(self.rows) < len(saved.names) or any(
                (parts[name] < 0).any() for name in ("ledgers", "demand")
            ):
                raise ValueError("its accounts are out of range")
        rows = self._treasury.episodes.account_ledgers[[slot for _, slot in self._treasury.open_slots()]]
        require_positions("its open episodes", rows + 1, len(self.table.ledgers) + 1)
