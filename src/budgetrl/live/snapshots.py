"""An agent as a document and arrays, in three sections: account, experience and learner (docs/formats.md)."""

import math
from collections.abc import Mapping

import numpy as np

from budgetrl.accounting.pace import CLOCK, OPEN, OPEN_STEPS
from budgetrl.base.checks import Array, flags, floats, real, whole_number
from budgetrl.learners import registry
from budgetrl.learners.protocol import ModelBased
from budgetrl.learners.saving import experience_section, learner_section, restored_learner
from budgetrl.learners.task import Task, episode_cap
from budgetrl.live import calendar_snapshots
from budgetrl.live.calls import TALLY
from budgetrl.live.episodes import BETWEEN_STEPS, IN_DOUBT, SUSPENDED, WAITING
from budgetrl.live.keys import key_from_json, key_to_json
from budgetrl.live.options import Caps, Options, calendar_from_json, calendar_to_json
from budgetrl.live.session import Session
from budgetrl.live.starting import new_session
from budgetrl.model.caps import caps_from_json, caps_to_json, finite_or_none
from budgetrl.model.spec import Spec, shape_of
from budgetrl.model.spec_json import spec_of_parts, spec_parts
from budgetrl.planning.dynamics import layer
from budgetrl.running.steps import Player
from budgetrl.storage import version_1
from budgetrl.storage.archive import Document

_MONEY = ("spent", "reserved", "settled")


def take(session: Session) -> tuple[Document, dict[str, Array]]:
    task, learner, spec = session.first_task, session.player.learner, session.task.spec
    settings = registry.to_json(session.algorithm)
    scalars, arrays = learner_section(learner)
    arrays |= experience_section(learner)
    declared, bounds = spec_parts(spec)
    document = {
        "spec": declared,
        "start": {
            **_caps(task),
            "seed": task.seed,
            "half_life": finite_or_none(task.half_life),
            "episode_budget": caps_to_json(episode_cap(task).budget),
            "risk": task.risk,
            "background": session.options.background,
            "calendar": calendar_to_json(session.options.calendar),
            "feedback_window": session.options.window,
        },
        "account": _account(session),
        "learner": {**settings, "revision": learner.revision, "state": scalars},
    }
    calendar_snapshots.add(session, document, arrays)
    return document, arrays | bounds


def _caps(task: Task) -> Document:
    budget, cost_limit = caps_to_json(task.budget), caps_to_json(task.cost_limit)
    return {"episodes": task.episodes, "budget": budget, "cost_limit": cost_limit}


def _account(session: Session) -> Document:
    player, table = session.player, session.state.episodes
    return {
        **_caps(session.task),
        **dict(
            zip(_MONEY, (player.ledger.spent, player.ledger.reserved, player.ledger.settled), strict=True)
        ),
        "pace": {"hard": caps_to_json(player.pace.hard), "soft": caps_to_json(player.pace.soft)},
        "clock": dict(zip(CLOCK, player.pace.clock, strict=True)),
        "tally": dict(zip(TALLY, session.state.tally, strict=True)),
        "draws": player.draws[0],
        "calendar": calendar_to_json(session.caps.calendar),
        "time": session.now,
        "reward": finite_or_none(session.state.earned[0]),
        "chosen": session.state.chosen,
        "open_episodes": [
            {
                "key": key_to_json(key),
                "number": table.number[slot],
                "step": table.step[slot],
                "state": session.to_json(session.state_of(slot)),
                "action": table.action[slot] if table.status[slot] >= WAITING else None,
                "probability": None if np.isnan(table.chance[slot]) else table.chance[slot],
                "ticket": table.ticket[slot],
                "time": table.acted_at[slot],
                "in_doubt": table.status[slot] == IN_DOUBT,
                "suspended": table.status[slot] == SUSPENDED,
                "draw": table.draw[slot],
                "totals": table.totals[slot],
                "mask": table.mask[slot] if table.has_mask[slot] else None,
            }
            for key, slot in session.open_slots()
        ],
    }


def restore(document: Document, arrays: Mapping[str, Array]) -> Session:
    """Call it inside `reading`, which turns whatever fails into a message about the file."""
    if document["version"] == 1:
        document, arrays = version_1.upgraded_agent(document, arrays)
    spec = spec_of_parts(document["spec"], arrays)
    start, account = document["start"], document["account"]
    half_life = math.inf if start["half_life"] is None else real("half_life", start["half_life"], 1e-300)
    per_episode = caps_from_json(start.get("episode_budget", [None] * len(spec.cost_names)))
    cap = per_episode.reshape(len(spec.cost_names)), real("risk", start.get("risk", 0), 0, 1)
    task = Task(spec, *_read_caps(start, spec), whole_number("seed", start["seed"], 0), half_life, *cap)

    first_calendar, calendar = (
        calendar_from_json(section.get("calendar"), len(spec.cost_names)) for section in (start, account)
    )
    window = start.get("feedback_window") and real("feedback_window", start["feedback_window"], 0)
    options = Options(bool(start["background"]), first_calendar, window)
    caps = Caps(*_read_caps(account, spec), calendar)

    algorithm = registry.from_json(document["learner"])
    fresh = registry.start(algorithm, options.for_learner(task))
    player = Player.opening(task, restored_learner(fresh, document["learner"], arrays))
    session = new_session(task, algorithm, player, options)
    session.advance_time(real("time", account.get("time", 0), 0))
    calendar_snapshots.restore(session, caps, document, arrays)
    _restore_account(session, account)
    return session


def _read_caps(saved: Document, spec: Spec) -> tuple[int, Array, Array]:
    budget, limit = (
        caps_from_json(saved[name]).reshape(len(spec.cost_names)) for name in ("budget", "cost_limit")
    )
    return whole_number("episodes", saved["episodes"]), budget, limit


def _restore_account(session: Session, account: Document) -> None:
    ledger, pace = session.player.ledger, session.player.pace
    for name, money in zip(_MONEY, (ledger.spent, ledger.reserved, ledger.settled), strict=True):
        money[:] = [real(name, each, 0) for each in floats(name, account[name]).reshape(money.shape)]
    pace.hard[:], pace.soft[:] = (caps_from_json(account["pace"][name]) for name in ("hard", "soft"))
    clock = {"exhausted": 0, "over": 0} | account["clock"]
    pace.clock[:] = [whole_number(name, clock[name], 0) for name in CLOCK]
    tally = {"refused": 0} | account["tally"]
    session.state.tally[:] = [whole_number(name, tally[name], 0) for name in TALLY]
    session.player.draws[0] = account["draws"]
    session.state.earned[0] = np.nan if account.get("reward") is None else real("reward", account["reward"])
    session.state.chosen[:] = account.get("chosen", 0)
    for saved in account["open_episodes"]:
        _reopen(session, saved)
    table = session.state.episodes
    steps, pending = table.step[table.under_way()], np.count_nonzero(table.status >= WAITING)
    unsettled = account["tally"]["actions"] - account["tally"]["settled"]
    if (pace.clock[OPEN], pace.clock[OPEN_STEPS], unsettled) != (len(steps), steps.sum() + pending, pending):
        raise ValueError("its count of open episodes is wrong")


def _reopen(session: Session, saved: Document) -> None:
    slot, player = session.new_slot(key_from_json(saved["key"])), session.player
    table, (steps, _, actions) = session.state.episodes, map(range, shape_of(session.task.spec))
    table.step[slot] = step = steps.index(saved["step"])
    table.number[slot], table.ticket[slot] = (
        whole_number(name, saved[name], 0) for name in ("number", "ticket")
    )
    table.draw[slot], table.totals[slot] = (
        real("draw", saved["draw"], 0, 1),
        floats("totals", saved["totals"]),
    )
    if table.totals[slot, 1:].min() < 0:
        raise ValueError("an open episode's spending is out of range")
    table.acted_at[slot] = real("time", saved.get("time", 0), 0)
    table.chance[slot] = np.nan if saved["probability"] is None else real("probability", saved["probability"])
    between = SUSPENDED if saved.get("suspended") else BETWEEN_STEPS
    table.status[slot] = between if saved["action"] is None else IN_DOUBT if saved["in_doubt"] else WAITING
    session.place(slot, session.from_json(saved["state"]))
    if saved["mask"] is not None:
        table.has_mask[slot], table.mask[slot] = True, flags("mask", saved["mask"], (len(actions),))
    if saved["action"] is not None:
        table.action[slot] = action = actions.index(saved["action"])
        state = table.state[slot]
        table.worst[slot] = player.worst[layer(player.worst, step), state, action]
        if isinstance(player.learner, ModelBased):
            player.learner.counts.pending[layer(player.learner.counts.pending, step), state, action] += 1
