"""The events of `amend` and `erase`, which must first find what the agent still holds of a key."""

import contextlib
import hashlib
import math
import uuid
from collections.abc import Hashable, Iterator

import msgspec
import numpy as np

from budgetrl.accounting.reservations import CLOSED
from budgetrl.agent import events
from budgetrl.agent.baselines import payoffs_of
from budgetrl.agent.events import STATE_FIELDS, Event, OfStep
from budgetrl.agent.history import History, Step
from budgetrl.agent.state import AgentState
from budgetrl.agent.stores import JournalStore, Store
from budgetrl.base.errors import InputError, warn
from budgetrl.core.keys import ErasedKey, identity_of, key_from_json, key_to_json, naming
from budgetrl.launch.assignment import Assignment, Episode
from budgetrl.models.delayed import ACTION, REWARD, STEP
from budgetrl.storage.archive import Document
from budgetrl.storage.journal_tables import Writer

_ARCHIVED = (
    "Steps that were archived are not erased, and the learner may still hold their features with no key"
)
_REQUESTS = events.Acted | events.Refused
_FROM_FEATURES = "max_costs", "expected", "actions", "action_features", "baseline", "assignment", "counted"
_OF_STEP = *OfStep.__struct_fields__[2:], "next_state", "terminated"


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
    same = {name: getattr(step, name) for name in (*_OF_STEP, "is_lost")}
    same["acted_at"] = step.time
    new = step.reward if reward is None else reward, step.cost if cost is None else cost
    if agent.launch and step.episode not in agent.launch.waiting and isinstance(store, JournalStore):
        same["counted"] = _whole_episode(store.journal, key, agent, step.episode)
    return events.Amended(now, key, *new, step.reward, step.cost, **same)


def _whole_episode(journal: Writer, key: Hashable, agent: AgentState, number: int) -> Episode | None:
    """As a launch has counted it. None if it began before the journal did."""
    latest, is_within = [], False
    for _, document in _documents_of(journal, key):
        latest.append(document)
        is_within |= document.get("episode") == number and document["kind"] != "amend"
        if is_within and "assignment" in document:
            with contextlib.closing(History(agent.recall(reversed(latest)))) as history:
                steps = [each for each in history if each.episode == number]
            payoffs = [payoffs_of(agent, each.reward, each.cost) for each in steps]
            assignment = msgspec.convert(document["assignment"], Assignment)
            return Episode(
                assignment, np.sum(payoffs, 0).tolist(), sum(each.reward is None for each in steps)
            )
    return None


def _from_journal(journal: Writer, key: Hashable, agent: AgentState) -> Step | None:
    latest, has_outcome = [], False
    for _, document in _documents_of(journal, key):
        latest.append(document)
        if has_outcome and document["kind"] == "act":
            break
        has_outcome |= document["kind"] == "observe"
    with contextlib.closing(History(agent.recall(reversed(latest)))) as history:
        observed, newest = ((history.last(key, each) or (0, None))[1] for each in (False, True))
    if not (observed and newest and observed.episode == newest.episode):
        return newest and events.decoded(newest, agent.states)
    if newest.is_lost:
        warn(
            f"{naming(key)}amend corrects the last observed step. The action after that was never observed, "
            "and stays charged at its worst case"
        )
    return events.decoded(observed, agent.states)


def _from_window(agent: AgentState, key: Hashable) -> Step | None:
    if agent.window is None or (row := agent.window.row_of(key)) is None:
        return None
    charge, reward = agent.window.held.charge_of(row), None if math.isnan(row[REWARD]) else row.item(REWARD)
    state = agent.states.of_row(agent.window.held.states_of(row[None])[0, 0])
    where = {"step": int(row[STEP]), "state": state, "action": int(row[ACTION])}
    where["action_features"] = events.numbers_of(agent.window.held.as_steps(row[None]).action_features[0])
    where["account"] = agent.window.account_of(key)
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
            + f". {_ARCHIVED}" * bool(journal.archived())
        )
    with store.one_flush():
        if is_open:
            store.commit(events.GaveUp(now, key, "abandon"))
        stand_in, found = key_to_json(ErasedKey(uuid.uuid4().hex[:12])), list(_documents_of(journal, key))
        documents = [document for _, document in reversed(found)]
        requests = [
            events.decoded(each, agent.states)
            for each in agent.recall(documents)
            if isinstance(each, _REQUESTS)
        ]
        states = [each.state for each in requests if each.state is not None]
        with contextlib.closing(History(agent.recall(documents))) as history:
            observed = [events.decoded(each, agent.states) for each in history.observed()]
        steps = [
            events.Observed(
                now, key, each.reward, each.cost, **{name: getattr(each, name) for name in _OF_STEP}
            )
            for each in observed or filter(None, [_from_window(agent, key)])
        ]
        for number, document in found:
            journal.rewrite(number, _without(document, key, stand_in), _digest(key))
        journal.forget(naming(key).removeprefix("episode ").removesuffix(": "))
        acted = [each for each in requests if isinstance(each, events.Acted)]
        store.commit(events.Erased(now, key, states or [each.state for each in steps], steps, acted))
    if journal.archived():
        warn(_ARCHIVED)
    if journal.holds_erased_bytes:
        warn(
            "another program is reading the journal, so the erased bytes stay in its files until a later call"
        )


def _without(document: Document, key: Hashable, stand_in: Document) -> Document:
    def replaced(saved: object) -> object:
        return stand_in if key_from_json(saved) == key else saved

    blanked = {
        name: [None] * len(row) for name in STATE_FIELDS if isinstance(row := document.get(name), list)
    }
    expired = {"expired": list(map(replaced, document["expired"]))} if "expired" in document else {}
    for name in (
        *_FROM_FEATURES,
        *["mask"] * ("actions" in document),
    ):  # A mask of candidates goes with them.
        document.pop(name, None)
    if document["kind"] in ("act", "refusal"):  # The account that paid stays with the outcome.
        document = {name: value for name, value in document.items() if name not in ("account", "accounts")}
    return document | blanked | expired | {"key": replaced(document["key"])}


def _documents_of(journal: Writer, key: Hashable) -> Iterator[tuple[int, Document]]:
    """The newest first, with their numbers."""
    found = journal.events_under(_digest(key), lambda document: map(_digest, _keys_in(document)))
    return ((number, document) for number, document in found if key in _keys_in(document))


def _keys_in(document: Document) -> list[Hashable]:
    """A tick of format version 2 names the keys that expired."""
    return list(map(key_from_json, [document["key"], *document.get("expired", ())]))


def _digest(key: Hashable) -> int:
    """For the journal's index, which an erased key leaves too."""
    return int.from_bytes(hashlib.blake2b(identity_of(key).encode(), digest_size=3).digest())
