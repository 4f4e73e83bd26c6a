"""A treasury as it is saved (docs/formats.md)."""

from collections.abc import Mapping
from typing import Literal

import msgspec
import numpy as np

from budgetrl.accounting.calendar_pacing import Pacing, RequestCounts
from budgetrl.accounting.calendars import Calendar
from budgetrl.accounting.ledger import NO_LEDGER, Ledger, Name, Span, ledger_at
from budgetrl.accounting.pace import CLOCK, OPEN, OPEN_STEPS
from budgetrl.accounting.reservations import STATUSES, TALLY, WAITING
from budgetrl.accounting.treasury import Treasury
from budgetrl.base.checks import Array
from budgetrl.core.keys import key_from_json, key_to_json
from budgetrl.core.limits import Amount, Limits, Scope, caps_from_json, caps_to_json, finite_or_none
from budgetrl.storage.archive import Count, Json


class SavedLedger(msgspec.Struct):
    scope: Scope
    which: Json
    spent: list[Amount]
    reserved: list[Amount]
    settled: list[Amount]

    def fill(self, ledger: Ledger) -> None:
        for name in Ledger._fields[1:]:
            getattr(ledger, name)[:] = np.reshape(getattr(self, name), ledger.budget.shape)


class SavedEpisode(msgspec.Struct):
    key: Json
    status: Literal["suspended", "between steps", "waiting", "in doubt"]
    number: Count
    step: Count
    ticket: Count
    time: Amount
    reward: float
    spent: list[Amount]
    reserved: list[Amount]
    ledgers: list[Count | None]  # positions in the treasury's list
    account_ledgers: tuple[int, int] = (NO_LEDGER, NO_LEDGER)


class SavedTreasury(msgspec.Struct):
    limits: Limits
    calendar: Calendar | None
    time: Amount
    reward: float | None
    ledgers: list[SavedLedger]  # the run's first
    older_periods: list[Span]
    pace: dict[Literal["hard", "soft"], list[Amount | None]]
    clock: dict[str, Count]
    tally: dict[str, Count]
    requests: RequestCounts
    open_episodes: list[SavedEpisode]
    fleet: tuple[Count, Count] = (0, 1)


def saved(treasury: Treasury) -> tuple[SavedTreasury, dict[str, Array]]:
    register, table, pace = treasury.register, treasury.episodes, treasury.books.pace
    ledgers = {Name(Scope.RUN, None): treasury.books.ledger} | {
        name: treasury.ledger(name) for name in treasury.rows
    }
    position = {row: 1 + i for i, row in enumerate(treasury.rows.values())}
    status, number, step, ticket, time, totals, reserved, rows, paying = (column.tolist() for column in table)
    document = SavedTreasury(
        treasury.limits,
        treasury.calendar,
        treasury.now,
        finite_or_none(register.earned[0]),
        [
            SavedLedger(name.scope, key_to_json(name.which), *(each.tolist() for each in ledger[1:]))
            for name, ledger in ledgers.items()
        ],
        treasury.older_periods,
        {"hard": caps_to_json(pace.hard), "soft": caps_to_json(pace.soft)},
        dict(zip(CLOCK, pace.clock.tolist(), strict=True)),
        dict(zip(TALLY, register.tally.tolist(), strict=True)),
        treasury.requests,
        [
            SavedEpisode(
                key_to_json(key),
                STATUSES[status[i]],  # type: ignore[arg-type]
                *(number[i], step[i], ticket[i], time[i], totals[i][0], totals[i][1:], reserved[i]),
                [position.get(row) for row in rows[i]],
                tuple(paying[i]),
            )
            for key, i in treasury.open_slots()
        ],
        treasury.fleet,
    )
    return document, treasury.pacing.saved() if treasury.pacing else {}


def restore(treasury: Treasury, saved: SavedTreasury, arrays: Mapping[str, Array]) -> None:
    """Fill a fresh treasury."""
    treasury.now, treasury.requests, treasury.older_periods = saved.time, saved.requests, saved.older_periods
    treasury.fleet = saved.fleet
    pacing = Pacing.restored(arrays, treasury.limits.costs) if saved.calendar else None
    treasury.adjust(saved.limits, max(saved.clock["episodes"], 1), saved.calendar, pacing)
    saved.ledgers[0].fill(treasury.books.ledger)
    rows = [NO_LEDGER]
    for each in saved.ledgers[1:]:
        rows.append(treasury.row_of(Name(each.scope, key_from_json(each.which))))
        each.fill(ledger_at(treasury.register.ledgers, rows[-1]))
    for episode in saved.open_episodes:
        _reopen(treasury, episode, rows)
    register, table, pace = treasury.register, treasury.episodes, treasury.books.pace
    pace.hard[:], pace.soft[:] = caps_from_json(saved.pace["hard"]), caps_from_json(saved.pace["soft"])
    pace.clock[:] = [saved.clock[name] for name in CLOCK]
    register.tally[:] = [saved.tally[name] for name in TALLY]
    register.earned[0] = np.nan if saved.reward is None else saved.reward

    steps, pending = table.step[table.is_under_way()], np.count_nonzero(table.status >= WAITING)
    unsettled = saved.tally["actions"] - saved.tally["settled"]
    if (pace.clock[OPEN], pace.clock[OPEN_STEPS], unsettled) != (len(steps), steps.sum() + pending, pending):
        raise ValueError("its count of open episodes is wrong")


def _reopen(treasury: Treasury, saved: SavedEpisode, rows: list[int]) -> None:
    slot = treasury.take_slot(key_from_json(saved.key))
    step = range(treasury.books.pace.horizon).index(saved.step)
    money = [saved.reward, *saved.spent], saved.reserved, [rows[each or 0] for each in saved.ledgers]
    values = (
        STATUSES.index(saved.status),
        saved.number,
        step,
        saved.ticket,
        saved.time,
        *money,
        saved.account_ledgers,
    )
    for column, value in zip(treasury.episodes, values, strict=True):
        column[slot] = value
