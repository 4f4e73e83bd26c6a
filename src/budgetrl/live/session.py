"""An agent's state in memory, and the five calls that change it. Arguments are already checked.

An exception may strike between any two lines. So every change that matters is one kernel call or one
assignment, and a key whose slot is closed counts as absent.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from budgetrl.accounting.pace import ADJUSTMENTS, EPISODES
from budgetrl.base.checks import Array
from budgetrl.base.errors import BudgetExhausted, InputError
from budgetrl.base.jit import kernel_binder
from budgetrl.learners.plain import Algorithm
from budgetrl.learners.task import Task
from budgetrl.live import calls
from budgetrl.live.background import PlanInProgress
from budgetrl.live.calls import NOT_GIVEN, AgentState
from budgetrl.live.episodes import CLOSED, IN_DOUBT, WAITING, Episodes
from budgetrl.live.keys import naming
from budgetrl.model.labels import Label
from budgetrl.running.setup import following, planning_job, with_room
from budgetrl.running.steps import NEEDS_PLAN, NEEDS_ROOM, Player
from budgetrl.storage.archive import Json

State = TypeVar("State")
# A position or a `FeatureState`, for code that only hands it on to the session that it came from.
EitherState: TypeAlias = Any


class ActionInDoubt(InputError):
    """The key's last action has awaited its outcome since before a crash."""


class _Bound(NamedTuple):
    """The state with the kernels that work on it, so that one assignment replaces both."""

    task: Task
    state: AgentState
    act: Callable[[int, int, Array, bool, bool, int], int]
    observe: Callable[[int, float, int, bool, bool, Array, bool], int]
    give_up: Callable[[int, bool], int]


class Session(ABC, Generic[State]):
    """The abstract methods say what a state is: see `listed_session` and `feature_session`."""

    def __init__(self, first_task: Task, algorithm: Algorithm, player: Player, background: bool) -> None:
        self.first_task = first_task
        self.algorithm, self.background = algorithm, background
        self.slots: dict[Hashable, int] = {}
        self._free = [0]
        self._planning: PlanInProgress | None = None
        self._no_mask = no_mask = np.ones(len(player.allowed), bool)
        episodes = Episodes.empty(1, len(no_mask), len(player.max_cost))
        state, learner = AgentState(player, episodes, np.zeros(4, np.int64), no_mask.copy()), player.learner
        self._binders = (
            kernel_binder(calls.act, learner, state, 0, 0, no_mask, False, False, 0),
            kernel_binder(calls.observe, learner, state, 0, 0.0, 0, False, False, no_mask, False),
            kernel_binder(calls.give_up, learner, state, 0, False),
        )
        self._bind(state, first_task)

    def _bind(self, state: AgentState, task: Task | None = None) -> None:
        act, observe, give_up = self._binders
        self._bound = _Bound(task or self.task, state, act(state), observe(state), give_up(state))

    @abstractmethod
    def to_json(self, state: State) -> Json: ...

    @abstractmethod
    def from_json(self, saved: Json) -> State: ...

    @abstractmethod
    def label(self, state: State) -> Label:
        """As the user would write it."""

    @abstractmethod
    def state_of(self, slot: int) -> State:
        """Where an open episode stands."""

    @abstractmethod
    def place(self, slot: int, state: State) -> None:
        """Put back the state of a saved episode, once the rest of its slot is filled in."""

    @abstractmethod
    def _stacked(self, slots: Array) -> Array:
        """Their states, for an `Outlook`."""

    @abstractmethod
    def _acting_in(self, state: State) -> int:
        """The position that the kernel is told."""

    @abstractmethod
    def _arriving_in(self, state: State | None) -> int:
        """The position that the kernel is told, or `NOT_GIVEN`."""

    def current(self) -> Self:
        return self

    @property
    def task(self) -> Task:
        return self._bound.task

    @property
    def state(self) -> AgentState:
        return self._bound.state

    @property
    def player(self) -> Player:
        return self._bound.state.player

    def act(self, key: Hashable, state: State, mask: Array | None, forced: int = NOT_GIVEN) -> int:
        if self._planning is not None and self._planning.poll():
            done, self._planning = self._planning, None
            self._bind(self.state._replace(player=following(self.player, done.result())))
        is_new = key not in self.slots
        slot = self.new_slot(key) if is_new else self.slots[key]
        position, given = self._acting_in(state), self._no_mask if mask is None else mask
        answer = self._bound.act(slot, position, given, mask is not None, self._planning is None, forced)
        if answer == NEEDS_PLAN:
            self.plan(
                self.state.episodes.status[slot] == CLOSED, wait=forced != NOT_GIVEN or not self.background
            )
            answer = self._bound.act(slot, position, given, mask is not None, False, forced)
        if answer < 0:
            error = self._refusal(answer, key, state)
            if is_new:
                self._free.append(self.slots.pop(key))
            raise error
        return answer

    def plan(self, opening: bool, wait: bool) -> None:
        table = self.state.episodes
        slots = table.in_use()
        open_episodes = table.step[slots], self._stacked(slots), table.pending_actions(slots)
        job = planning_job(self.player, self.algorithm, self.task, bool(opening), open_episodes)
        if wait:
            plan = job()
            self._bind(self.state._replace(player=following(self.player, plan)))
        else:
            self._planning = PlanInProgress(job)

    def new_slot(self, key: Hashable) -> int:
        if not self._free:
            size = len(self.state.episodes.status)
            self._bind(self.state._replace(episodes=self.state.episodes.grown()))
            self._free = list(range(2 * size - 1, size - 1, -1))
        self.slots[key] = slot = self._free.pop()
        return slot

    def _refusal(self, answer: int, key: Hashable, state: State) -> Exception:
        label, episodes, slot = self.label(state), self.state.episodes, self.slots[key]
        if answer == calls.OUT_OF_TURN:
            kind = ActionInDoubt if episodes.status[slot] == IN_DOUBT else InputError
            return kind(f"{naming(key)}the last action awaits its outcome: call observe or cancel")
        if answer == calls.NOTHING_OFFERED:
            step = 0 if episodes.status[slot] == CLOSED else episodes.step[slot]
            return InputError(f"state {label!r} has no available action at step {step}")
        spent, reserved = self.money()
        return BudgetExhausted(
            f"no action in state {label!r} fits the budget of {self.player.ledger.budget.squeeze()}: "
            f"{spent.squeeze()} is spent and {reserved.squeeze()} is reserved"
        )

    def observe(
        self,
        key: Hashable,
        reward: float,
        cost: float | list[float],
        reached: State | None,
        terminated: bool,
        truncated: bool,
        mask: Array | None,
    ) -> str:
        """Returns a complaint if the cost, which is charged all the same, is above its bound."""
        if (slot := self.slots.get(key)) is None:
            raise self._nothing_pending(key)
        given = self._no_mask if mask is None else mask
        self._bound.state.episodes.cost[slot] = cost
        outcome = slot, reward, self._arriving_in(reached), terminated, truncated, given, mask is not None
        while (answer := self._bound.observe(*outcome)) == NEEDS_ROOM:
            self._bind(self.state._replace(player=with_room(self.player)))
        if not answer:
            return ""
        if answer == calls.OUT_OF_TURN:
            raise self._nothing_pending(key)
        if answer == calls.NOTHING_OFFERED and reached is not None:
            raise InputError(
                f"state {self.label(reached)!r} has no available action at step "
                f"{self.state.episodes.step[slot] + 1}, yet the episode goes on"
            )
        complaint = self._complaint(slot) if answer & calls.ABOVE_BOUND else ""
        if answer & calls.ENDED:
            self._free.append(self.slots.pop(key))
        return complaint

    def _complaint(self, slot: int) -> str:
        cost, worst = self.state.episodes.cost[slot], self.state.episodes.worst[slot]
        i = int((cost - worst).argmax())
        name = self.task.spec.cost_names[i]
        return f"{name} {cost[i]:.9g} is above its declared bound of {worst[i]:.9g} (max_cost)"

    def _nothing_pending(self, key: Hashable) -> InputError:
        status = self.state.episodes.status
        others = next(([each] for each, slot in self.slots.items() if status[slot] >= WAITING), [])
        hint = f". Other episodes have one, such as episode={others[0]!r}" if others else ""
        return InputError(
            f"{naming(key)}no action awaits its outcome: call act first, unless it was already reported{hint}"
        )

    def give_up(self, key: Hashable, abandons: bool) -> None:
        answer = self._bound.give_up(self.slots[key], abandons) if key in self.slots else calls.OUT_OF_TURN
        if answer == calls.OUT_OF_TURN:
            raise InputError(f"{naming(key)}no episode is open") if abandons else self._nothing_pending(key)
        if answer == calls.ENDED:
            self._free.append(self.slots.pop(key))

    def adjust(self, episodes: int, budget: Array, cost_limit: Array) -> None:
        task = dataclasses.replace(self.task, episodes=episodes, budget=budget, cost_limit=cost_limit)
        ledger, pace = self.player.ledger._replace(budget=budget.copy()), self.player.pace
        pace = pace._replace(clock=pace.clock.copy(), cap=task.cap, cost_limit=cost_limit.copy())
        pace.clock[EPISODES] = episodes
        pace.clock[ADJUSTMENTS] += 1
        self._bind(self.state._replace(player=self.player._replace(ledger=ledger, pace=pace)), task)

    def open_slots(self) -> Iterator[tuple[Hashable, int]]:
        status = self.state.episodes.status
        return ((key, slot) for key, slot in self.slots.items() if status[slot] != CLOSED)

    def doubt_pending(self) -> None:
        """After a crash, nobody knows whether the pending actions were carried out."""
        status = self.state.episodes.status
        status[status == WAITING] = IN_DOUBT

    def money(self) -> tuple[Array, Array]:
        """(M,) spent and reserved, where an action in doubt counts as spent."""
        episodes, ledger = self.state.episodes, self.player.ledger
        in_doubt = episodes.worst[episodes.status == IN_DOUBT].sum(axis=0)
        reserved = np.maximum(ledger.reserved - in_doubt, 0) * (episodes.status == WAITING).any()
        return ledger.spent + in_doubt, reserved
