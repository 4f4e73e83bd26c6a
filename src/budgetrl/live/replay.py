"""Bringing a session back from a journal: its snapshot, and then the events that came after."""

import io
from collections.abc import Iterable

import numpy as np

from budgetrl.base.checks import Array, flags, real, whole_number
from budgetrl.live import calls, snapshots
from budgetrl.live.keys import key_from_json
from budgetrl.live.options import Caps, calendar_from_json
from budgetrl.live.session import Session
from budgetrl.model.caps import caps_from_json
from budgetrl.storage.archive import Document, Json, reading, unpack
from budgetrl.storage.journal_reader import JournalReader


def replayed(
    journal: JournalReader, resumed_at: int = -1, background: bool = False
) -> tuple[Session, int, int]:
    """The session, with the numbers of the snapshot's event and of the last one.

    The actions that were pending at the event `resumed_at` are in doubt.
    """
    (after, archive), last = journal.snapshot(), journal.last_event()
    with reading(journal.path, "journal"):
        session = snapshots.restore(*unpack(io.BytesIO(archive), "agent"))
        session.background |= background
        if after <= resumed_at:
            _replay(session, journal.events(after, resumed_at))
            session.doubt_pending()
        _replay(session, journal.events(max(after, resumed_at), last))
    session.plan_first()
    return session, after, last


def _replay(session: Session, events: Iterable[Document]) -> None:
    spec = session.task.spec
    actions, costs = range(len(spec.actions)), len(spec.cost_names)

    def per_cost(saved: Json) -> Array:
        return caps_from_json(saved).reshape(costs)

    for event in events:
        key, mask = key_from_json(event["key"]), event.get("mask")
        mask = None if mask is None else flags("mask", mask, (len(actions),))
        session.advance_time(real("time", event.get("time", 0)))
        match event["kind"]:
            case "act":
                session.act(key, session.from_json(event["state"]), mask, actions.index(event["action"]))
                session.state.episodes.chance[session.slots[key]] = event.get("probability", np.nan)
            case "observe":
                reward = real("reward", event["reward"])
                cost = [real("cost", x, 0) for x in per_cost(event["cost"])]
                ending = bool(event["terminated"]), bool(event["truncated"])
                reached = None if event["next_state"] is None else session.from_json(event["next_state"])
                session.observe(key, reward, cost, reached, *ending, mask)
            case "credit":
                session.credit(key, real("reward", event["reward"]))
            case "cancel" | "abandon" | "lapse" as kind:
                session.give_up(key, calls.GIVING_UP.index(kind))
            case "exhaust":
                session.exhaust(key)
            case "refusal":
                session.turn_away(key, session.from_json(event["state"]) if session.pacer else None, mask)
            case "rewind":
                session.rewind(real("time", event["time"], 0))
            case "tick":
                # Version 2 has no `lost`. It ended these episodes, whatever caps they had.
                how = calls.LAPSE if "lost" in event else calls.ABANDON
                session.tick([key_from_json(each) for each in event["expired"]], how)
            case "adjust":
                episodes = whole_number("episodes", event["episodes"])
                calendar = calendar_from_json(event.get("calendar"), costs)
                session.adjust(
                    Caps(episodes, per_cost(event["budget"]), per_cost(event["cost_limit"]), calendar)
                )
            case kind:
                raise ValueError(f"an event is of the unknown kind {kind!r}")
