"""An agent's whole state, and the events that change it. Everything here is checked and in positions."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import step_kernel
from budgetrl.base.streams import Role, stream
from budgetrl.learners.plain import Algorithm
from budgetrl.learners.protocol import State
from budgetrl.learners.task import EPISODES, OPEN, STARTED, Pace, Task, availability
from budgetrl.model.caps import caps_from_json
from budgetrl.planning.dynamics import layer
from budgetrl.running.ledger import Ledger, charge, opening_pace, permit, release, reserve
from budgetrl.running.loop import close_episode, is_due, open_episode, settle
from budgetrl.running.setup import make_learner, make_ledger

UNAFFORDABLE, _REPLAN = -1, -2
_NO_ACTION = -1


@dataclasses.dataclass(slots=True)
class Episode:
    """An open episode."""

    totals: Array  # (2 + M,): its reward and costs so far, and last its draw
    number: int = -1  # in order of starting
    step: int = 0
    state: int = 0
    action: int = _NO_ACTION  # the one that awaits its outcome
    next_mask: Array | None = None
    in_doubt: bool = False  # the action was out when the process died

    @property
    def is_waiting(self) -> bool:
        return self.action != _NO_ACTION


class Core:
    def __init__(self, task: Task, algorithm: Algorithm, warm_start: Any = None) -> None:
        self.first_task = self.task = task
        self.algorithm = algorithm
        self.learner = make_learner(task, algorithm, warm_start)
        self.ledger, self.pace = make_ledger(task, algorithm), opening_pace(task)
        self.draws = stream(task.seed, Role.EPISODES)
        self.declared = availability(task.spec)
        self.masked = np.zeros(self.declared.shape[:2], bool)  # where a mask has been seen
        self.episodes: dict[Hashable, Episode] = {}
        self.waiting = self.numbered = 0
        self._horizon, self._last_layer = task.spec.horizon, len(self.declared) - 1
        shared, costs = (self.learner, self.ledger, self.pace), np.zeros(len(task.cap))
        self._choose = step_kernel(_choose, *shared, self.draws, costs, 0, 0, self.declared[0, 0], 0, 0)
        self._report = step_kernel(_report, *shared, costs, 0, 0, 0, 0.0, costs, 0, False, False, 0)

    def offered(self, step: int, state: int, mask: Array | None) -> Array:
        """The (A,) actions that both the spec and the mask allow."""
        declared = self.declared[step if self._last_layer else 0, state]
        return declared if mask is None else declared & mask

    def _show(self, step: int, state: int, offered: Array) -> None:
        """Learners plan on and bootstrap from every action that a state has ever offered."""
        at = step if self._last_layer else 0
        if self.masked[at, state]:
            self.learner.available[at, state] |= offered
        else:
            self.learner.available[at, state], self.masked[at, state] = offered, True

    def act(self, key: Hashable, state: int, mask: Array | None, forced: int = _NO_ACTION) -> int:
        """Choose and reserve an action, or return UNAFFORDABLE. A replay gives the one that was chosen."""
        episode = self.episodes.get(key) or Episode(np.zeros(2 + len(self.ledger.spent)))
        step, opening = episode.step, episode.number < 0
        offered = self.offered(step, state, mask)
        if mask is not None or self.masked.item(step if self._last_layer else 0, state):
            self._show(step, state, offered)
        stage = 2 if opening else 0
        while True:
            action = self._choose(
                self.learner,
                self.ledger,
                self.pace,
                self.draws,
                episode.totals,
                step,
                state,
                offered,
                stage,
                forced,
            )
            if action != _REPLAN:
                break
            self.learner, stage = self.learner.replan(self.algorithm, self.task, self.pace), 1
        if action != UNAFFORDABLE:
            episode.state, episode.action = state, action
            self.waiting += 1
            if opening:
                self.episodes[key], episode.number = episode, self.numbered
                self.numbered += 1
        return action

    def observe(
        self,
        key: Hashable,
        reward: float,
        cost: Array,
        reached: int,
        terminated: bool,
        truncated: bool,
        next_mask: Array | None,
    ) -> None:
        episode = self.episodes[key]
        step, state, action = episode.step, episode.state, episode.action
        goes_on = not terminated and step + 1 < self._horizon
        if next_mask is not None and not terminated and (goes_on or not self._last_layer):
            self._show(step + 1, reached, self.offered(step + 1, reached, next_mask))
        ends = truncated or not goes_on
        self.waiting -= 1
        episode.step, episode.state, episode.action = step + 1, reached, _NO_ACTION
        episode.next_mask, episode.in_doubt = next_mask, False
        if ends:
            del self.episodes[key]
        self._report(
            self.learner, self.ledger, self.pace, episode.totals, step, state, action,
            reward, cost, reached, terminated, ends, self.waiting,
        )  # fmt: skip

    def worst(self, episode: Episode) -> Array:
        """(M,) what is reserved for the episode's action."""
        return self.ledger.worst[layer(self.ledger.worst, episode.step), episode.state, episode.action]

    def _release(self, episode: Episode) -> None:
        self.waiting -= 1
        release(self.ledger, episode.step, episode.state, episode.action, self.waiting)
        episode.action, episode.in_doubt = _NO_ACTION, False

    def cancel(self, key: Hashable) -> None:
        episode = self.episodes[key]
        self._release(episode)
        if episode.step == 0:
            del self.episodes[key]
            self.pace.clock[[STARTED, OPEN]] -= 1

    def abandon(self, key: Hashable) -> None:
        episode = self.episodes.pop(key)
        if episode.is_waiting:
            charge(self.ledger, self.worst(episode))
            self._release(episode)
        self.pace.clock[OPEN] -= 1

    def adjust(self, episodes: int, budget: Array, cost_limit: Array) -> None:
        self.task = dataclasses.replace(self.task, episodes=episodes, budget=budget, cost_limit=cost_limit)
        self.ledger.budget[:], self.pace.clock[EPISODES] = budget, episodes
        self.pace.cap[:], self.pace.cost_limit[:] = self.task.cap, cost_limit
        if hasattr(self.learner, "book"):
            self.learner.book.made_at[0] = -1

    def apply(self, event: Mapping[str, Any], key: Hashable) -> None:
        """Replay an event of the journal."""
        spec, kind = self.task.spec, event["kind"]
        mask = None if event.get("mask") is None else np.array(event["mask"], bool).reshape(len(spec.actions))

        def position(name: str, labels: Any) -> int:
            return range(len(labels)).index(event[name])

        if kind in ("act", "observe", "cancel"):
            waiting = key in self.episodes and self.episodes[key].is_waiting
            if waiting == (kind == "act"):
                raise ValueError(f"an event {kind!r} is out of order")
        if kind == "act":
            self.act(key, position("state", spec.states), mask, position("action", spec.actions))
        elif kind == "observe":
            cost = np.array(event["cost"], float).reshape(len(spec.cost_names))
            ending = bool(event["terminated"]), bool(event["truncated"])
            self.observe(
                key, float(event["reward"]), cost, position("next_state", spec.states), *ending, mask
            )
        elif kind == "adjust":
            self.adjust(
                int(event["episodes"]), *(caps_from_json(event[name]) for name in ("budget", "cost_limit"))
            )
        else:
            {"cancel": self.cancel, "abandon": self.abandon}[kind](key)


def _choose(
    learner: State,
    ledger: Ledger,
    pace: Pace,
    draws: Array,
    totals: Array,
    step: int,
    state: int,
    offered: Array,
    stage: int,
    forced: int,
) -> int:
    """Stage 2 opens an episode, 1 opens it just after a new plan, and 0 continues it."""
    if not permit(ledger, step, state, offered) and forced < 0:
        return UNAFFORDABLE
    if stage == 2 and is_due(learner, ledger, pace):
        return _REPLAN
    if stage:
        totals[-1] = open_episode(pace, draws)
    if forced >= 0:
        ledger.allowed[forced] = True
    action = learner.act(step, state, ledger.allowed, totals[-1])
    action = forced if forced >= 0 else action
    reserve(ledger, step, state, action)
    return action


def _report(
    learner: State,
    ledger: Ledger,
    pace: Pace,
    totals: Array,
    step: int,
    state: int,
    action: int,
    reward: float,
    cost: Array,
    reached: int,
    terminated: bool,
    ends: bool,
    others: int,
) -> None:
    release(ledger, step, state, action, others)
    settle(learner, ledger, totals, step, state, action, reward, cost, reached, terminated)
    if ends:
        close_episode(learner, pace, totals[:-1])
