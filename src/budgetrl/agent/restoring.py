"""Putting a backup, a copy of a journal or a saved agent to work, once told what was spent after it."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import cast

import numpy as np

from budgetrl.accounting.accounts import account_name
from budgetrl.accounting.calendar_pacing import period_at
from budgetrl.accounting.ledger import Name
from budgetrl.agent import events, snapshots
from budgetrl.agent.apply import apply
from budgetrl.agent.events import Event
from budgetrl.agent.refusals import require_pacing_of_accounts
from budgetrl.agent.replicas import SharedStore, resumed
from budgetrl.agent.state import AgentState
from budgetrl.agent.stores import replayed
from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, shown, warn
from budgetrl.core.limits import Cap, Scope, cap_array, cap_value, caps_to_json
from budgetrl.core.spec import spec_to_json
from budgetrl.learners.protocol import Algorithm
from budgetrl.storage.addresses import Address, is_database
from budgetrl.storage.archive import Document, reading, unpack
from budgetrl.storage.atomic import BACKUP_MARK, PathLike, is_journal, mark_of
from budgetrl.storage.copies import Origin, locked
from budgetrl.storage.journal import create, require_folder, require_no_original, set_aside
from budgetrl.storage.journal_reader import JournalReader, size_of
from budgetrl.storage.journals import require_new
from budgetrl.storage.transfers import move

SpentByAccount = Mapping[str, Cap] | Mapping[int, Cap]


def loaded(path: PathLike) -> tuple[AgentState, Origin | None]:
    """A saved agent, and the journal that it had."""
    with reading(path, "agent"):
        document, arrays = unpack(path, "agent")
        origin = Origin.from_json(document["journal"]) if "journal" in document else None
        return snapshots.restore(document, arrays), origin


def restore(
    backup: PathLike,
    journal: PathLike,
    spent: Cap,
    period_spent: Cap,
    account_spent: SpentByAccount | None,
    now: float,
) -> None:
    if is_database(backup):
        _restore_in_place(backup, journal, spent, period_spent, account_spent)
        return
    if is_database(journal):
        origin = (_read(backup) if is_journal(backup) else loaded(backup))[1]
        require_new(journal, origin.identity if origin else "")
        with tempfile.TemporaryDirectory() as folder:
            restore(backup, between := Path(folder, "journal"), spent, period_spent, account_spent, now)
            move(between, journal)
        return
    require_folder(target := Path(os.path.realpath(journal)))
    source, has_events = Path(os.path.realpath(backup)), is_journal(backup)
    with locked(target), contextlib.ExitStack() as others:
        agent, origin = _read(backup) if has_events else loaded(backup)
        if origin is not None:
            require_no_original(origin, target, source)
            others.enter_context(origin.idle(source, target))
        event = _restored(agent, spent, period_spent, now)
        event.account_spent = _by_account(agent, account_spent, np.array(event.spent))
        last_words: list[Event] = [event]
        if size_of(target) and not (target == source and _may_replace_itself(source, origin)):
            last_words = _with_later_terms(target, agent, origin, event)
        happened = list(_applied(agent, last_words, now))
        if (aside := set_aside(target)) is not None:
            warn(f"the journal that was at {journal} is kept as {aside}")
        successor = origin.successor(source, target) if origin else Origin.new(target)
        earlier = JournalReader(aside if aside and target == source else source) if has_events else None
        with earlier or contextlib.nullcontext():
            if origin is not None:
                origin.hand_over(source if origin.has_counter else target, successor)
            create(successor, snapshots.packed(*snapshots.take(agent)), earlier, happened)
    if unknown := [name for name in event.account_spent if name in agent.accounts.awaiting_caps]:
        warn(
            f"the backup has no caps for the accounts {shown(unknown)}, so they are charged and have nothing "
            "left. Give each its caps with adjust. If a name is misspelt, restore again"
        )


def _restore_in_place(
    url: PathLike, journal: PathLike, spent: Cap, period_spent: Cap, account_spent: SpentByAccount | None
) -> None:
    """For a database that has lost its last events."""
    if not is_database(journal) or Address.of(url) != Address.of(journal):
        raise InputError(
            "an agent in a database is restored where it is: give its URL twice. To move it, use copy"
        )
    with contextlib.closing(cast(SharedStore, resumed(url))) as store:
        store.journal.may_be_halted = True
        with store.one_flush():
            event = _restored(agent := store.current(), spent, period_spent, now := store.journal.now())
            event.account_spent = _by_account(agent, account_spent, np.array(event.spent))
            for each in itertools.chain(agent.time_passing(now), [event]):
                store.commit(each)
            store.journal.go_on()


def _read(path: PathLike) -> tuple[AgentState, Origin]:
    with JournalReader(path) as reader:
        return replayed(reader)[0], reader.origin()


def _restored(agent: AgentState, spent: Cap, period_spent: Cap, now: float) -> events.Restored:
    names, calendar = agent.spec.cost_names, agent.treasury.calendar
    if period_spent is not None and not (calendar and calendar.period):
        raise InputError("period_spent is for an agent that was created with a period")

    def amounts(what: str, given: Cap) -> Array:
        if np.isinf(result := cap_array(what, given, names)).any():
            raise InputError(f"{what} needs an amount for each of {list(names)}, even if that is 0")
        return result

    total = amounts("spent", spent)
    in_period = total if period_spent is None else amounts("period_spent", period_spent)
    if (in_period > total).any():
        raise InputError("period_spent is a part of spent, so it cannot be larger")
    return events.Restored(now, None, total.tolist(), in_period.tolist(), agent.treasury.now)


def _by_account(agent: AgentState, given: SpentByAccount | None, total: Array) -> dict[str, list[float]]:
    if given is None and (agent.accounts.rows or agent.setup.accounts is not None) and total.any():
        raise InputError(
            "this agent has accounts, so give account_spent too: what each of them spent after the backup, "
            "as in {'acme': 12.5}, or {} if none did"
        )
    if not isinstance(given := {} if given is None else given, Mapping):
        raise InputError("account_spent must have an amount for each account, as in {'acme': 12.5}")
    found: dict[str, Array] = {}
    for account, spent in given.items():
        amounts = cap_array(
            f"account_spent of {(name := account_name(account))!r}", spent, agent.spec.cost_names
        )
        if np.isinf(amounts).all():
            raise InputError(f"account_spent of {name!r} needs an amount, even if that is 0")
        found[name] = found.get(name, 0) + np.where(amounts < np.inf, amounts, 0)
    if found:
        require_pacing_of_accounts(cast(Algorithm, agent.algorithm), agent.learner)
    if (sum(found.values()) > total * (1 + 1e-9)).any():
        raise InputError("account_spent is a part of spent, so its sum cannot be larger")
    return {name: amounts.tolist() for name, amounts in found.items()}


def _applied(agent: AgentState, last: list[Event], now: float) -> Iterator[Document]:
    for event in itertools.chain(agent.time_passing(now), last):
        agent.describe(event)
        apply(agent, event)
        yield agent.to_json(event)


def _may_replace_itself(source: Path, origin: Origin | None) -> bool:
    """A backup only may if it was put in its journal's place."""
    return is_journal(source) and (
        mark_of(source) != BACKUP_MARK or (origin is not None and origin.home == source)
    )


def _with_later_terms(
    target: Path, agent: AgentState, origin: Origin | None, event: events.Restored
) -> list[Event]:
    """Of the journal that is to be replaced. It must be damaged, or else be the backup's own journal and show
    no more spending than we are told."""
    if mark_of(target) == BACKUP_MARK:
        raise InputError(f"{target} is a backup. Name the backup first, and then the journal to write")
    try:
        with JournalReader(target) as reader, reading(target, "journal"):
            present, _, last = replayed(reader, learns=False)
            identity = reader.origin().identity
            # What an earlier restore was told may be the very slip that this one corrects.
            restores = [each for each in reader.events(0, last) if each["kind"] == "restore"]
            restores = [each for each in restores if each["backed_up_at"] >= event.backed_up_at]
            told = np.sum([each["spent"] for each in restores], axis=0)
    except (InputError, OSError):
        if is_journal(target) or (origin is not None and origin.home == target):
            return [event]
        raise InputError(f"{target} already exists, and is not a journal: choose a new path") from None
    if origin is None or identity not in (origin.identity, origin.holder(target).identity):
        raise InputError(f"{target} is another journal than the backup's: move it away, or choose a new path")
    old, new = agent.treasury, present.treasury
    ledgers = {"spent": (old.books.ledger, new.books.ledger)}
    if new.calendar and new.calendar.period:
        name = Name(Scope.PERIOD, period_at(new.calendar, event.time))
        ledgers["period_spent"] = old.ledger(name), new.ledger(name)
    for what, (before, after) in ledgers.items():
        known = (before.spent + before.reserved + getattr(event, what)) * (1 + 1e-9)
        if ((missing := after.spent + after.reserved - told - known) > 0).any():
            amount = cap_value(np.maximum(missing, 0).round(6), agent.spec.cost_names)
            raise InputError(
                f"{target} can still be read, and shows {amount} more spent or reserved than you gave as "
                f"{what}. Continue it with Agent.resume or budgetrl serve, or give a larger amount"
            )
    changes = old.limits.changes_to(new.limits)
    adjusted = events.Adjusted(event.time, None, changes, new.planned_episodes, new.calendar)
    specs = present.specs[len(agent.specs) :]
    if not specs and spec_to_json(present.spec) != spec_to_json(agent.spec):
        specs = [present.spec]
    is_same = (new.limits, new.calendar) == (old.limits, old.calendar) and (
        new.calendar or new.planned_episodes == old.planned_episodes
    )
    return [
        *_later_accounts(target, agent, present, event, restores),
        event,
        *([] if is_same else [adjusted]),
        *(events.SpecChanged(event.time, None, spec_to_json(each)) for each in specs),
    ]


def _later_accounts(
    target: Path, agent: AgentState, present: AgentState, event: events.Restored, restores: list[Document]
) -> Iterator[events.AccountAdjusted]:
    """Those that the journal has opened or changed since the backup. None may show more than we are told."""
    old, new = agent.accounts, present.accounts
    (_, old_caps), (names, caps) = old.terms(), new.terms()
    before, after = (each.ledgers[:, 0, 1:3].sum(axis=1) for each in (old, new))
    for name, own_caps, gone in zip(names, caps, after, strict=True):
        row, parts = (
            old.rows.get(name),
            [event.account_spent, *(each.get("account_spent", {}) for each in restores)],
        )
        known = sum(np.array(each.get(name, 0.0)) for each in parts) + (0 if row is None else before[row])
        if ((missing := gone - known * (1 + 1e-9)) > 0).any():
            amount = cap_value(np.maximum(missing, 0).round(6), agent.spec.cost_names)
            raise InputError(
                f"{target} can still be read, and shows {amount} more spent or reserved by account {name!r} "
                "than you gave in account_spent. Continue it with Agent.resume or budgetrl serve, or give a "
                "larger amount"
            )
        if name not in new.awaiting_caps and (
            row is None or name in old.awaiting_caps or (own_caps != old_caps[row]).any()
        ):
            yield events.AccountAdjusted(event.time, None, name, *map(caps_to_json, own_caps))
