"""The events of `amend` and `erase`, which must first find what the agent still holds of a key."""

import contextlib
import hashlib
import math
import uuid
from collections.abc import Hashable, Iterator

from budgetrl.accounting.reservations import CLOSED
from budgetrl.agent import events
from budgetrl.agent.events import STATE_FIELDS, Event, OfStep
from budgetrl.agent.history import History, Step
from budgetrl.agent.state import AgentState
from budgetrl.agent.stores import JournalStore, Store
from budgetrl.base.errors import InputError
from budgetrl.core.keys import ErasedKey, identity_of, key_from_json, key_to_json, naming
from budgetrl.models.delayed import ACTION, REWARD, STEP
from budgetrl.storage.archive import Document
from budgetrl.storage.journal import Journal


def amendment(
    store: Store, now: float, key: Hashable, reward: float | None, cost: list[float] | None
) -> Event:
    agent, has_journal = store.current(), isinstance(store, JournalStore)
    step = _from_journal(store.journal, key, agent) if isinstance(store, JournalStore) else None
    if (step := step or _from_window(agent, key)) is None:
        cause = "it has no journal and no feedback_window"
        if has_journal or agent.window:
            holder = "journal" if has_journal else "feedback window"
            cause = f"its {holder} holds no observed step of this episode"
        raise InputError(f"{naming(key)}the agent has no step to amend: {cause}")
    if step.is_lost and reward is not None:
        raise InputError(f"{naming(key)}its last action was never observed, so only its cost can be amended")
    names = *OfStep.__struct_fields__[2:], "next_state", "terminated", "is_lost"
    same = {name: getattr(step, name) for name in names}
    new = step.reward if reward is None else reward, step.cost if cost is None else cost
    return events.Amended(now, key, *new, step.reward, step.cost, step.time or now, **same)


def _from_journal(journal: Journal, key: Hashable, agent: AgentState) -> Step | None:
    latest, has_outcome = [], False
    for _, document in _documents_of(journal, key):
        latest.append(document)
        if has_outcome and document["kind"] == "act":
            break
        has_outcome |= document["kind"] == "observe"
    with contextlib.closing(History(events.read(reversed(latest)))) as history:
        _, step = history.last(key, or_lost=True) or (0, None)
    for name in STATE_FIELDS:
        if (state := getattr(step, name, None)) is not None:
            setattr(step, name, agent.states.from_json(state))
    return step


def _from_window(agent: AgentState, key: Hashable) -> Step | None:
    if agent.window is None or (row := agent.window.row_of(key)) is None:
        return None
    charge, reward = agent.window.held.charge_of(row), None if math.isnan(row[REWARD]) else row.item(REWARD)
    state = agent.states.of_row(agent.window.held.states_of(row[None])[0, 0])
    where = {"step": int(row[STEP]), "state": state, "action": int(row[ACTION])}
    return Step(
        charge.acted_at, key, reward, charge.cost, episode=charge.episode, spent=charge.spent, **where
    )


def erase(store: JournalStore, now: float, key: Hashable) -> None:
    """The key's events stay, under a random key and with no features, so the money and the log stay right."""
    agent, journal = store.current(), store.journal
    is_open = agent.status_of(key) != CLOSED
    if not (is_open or (agent.window and key in agent.window.newest) or any(_documents_of(journal, key))):
        raise InputError(
            f"{naming(key)}the journal holds nothing of this episode: check the key and its type"
        )
    with store.one_flush():
        states = [agent.situations[agent.account.slots[key]].state] if is_open else []
        if is_open:
            store.commit(events.GaveUp(now, key, "abandon"))
        stand_in, found = key_to_json(ErasedKey(uuid.uuid4().hex[:12])), list(_documents_of(journal, key))
        for event in events.read((document for _, document in found), agent.states):
            state = event.next_state if isinstance(event, events.Observed) else getattr(event, "state", None)
            if state is not None and isinstance(event, events.Acted | events.Refused | events.Observed):
                states.append(state)
        for number, document in found:
            journal.rewrite(number, _without(document, key, stand_in))
        journal.forget(naming(key).removeprefix("episode ").removesuffix(": "))
        store.commit(events.Erased(now, key, states))


def _without(document: Document, key: Hashable, stand_in: Document) -> Document:
    def replaced(saved: object) -> object:
        return stand_in if key_from_json(saved) == key else saved

    blanked = {
        name: [None] * len(row) for name in STATE_FIELDS if isinstance(row := document.get(name), list)
    }
    expired = {"expired": list(map(replaced, document["expired"]))} if "expired" in document else {}
    document.pop("max_costs", None)  # They may follow from the features.
    return document | blanked | expired | {"key": replaced(document["key"])}


def _documents_of(journal: Journal, key: Hashable) -> Iterator[tuple[int, Document]]:
    """The newest first, with their numbers."""
    found = journal.events_under(_digest(key), lambda document: map(_digest, _keys_in(document)))
    return ((number, document) for number, document in found if key in _keys_in(document))


def _keys_in(document: Document) -> list[Hashable]:
    """A tick of format version 2 names the keys that expired."""
    return list(map(key_from_json, [document["key"], *document.get("expired", ())]))


def _digest(key: Hashable) -> int:
    """Too short to tell whose key it was."""
    return int.from_bytes(hashlib.blake2b(identity_of(key).encode(), digest_size=3).digest())
