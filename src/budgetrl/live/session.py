"""An agent's state in memory, and the calls that change it. Arguments are already checked.

An exception may strike between any two lines. So every change to the money is one kernel call or one
assignment, and a key whose slot is closed counts as absent.
"""

import dataclasses
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from budgetrl.accounting.ledger import Ledger, charge
from budgetrl.accounting.pace import ADJUSTMENTS, EPISODES
from budgetrl.accounting.periods import Period
from budgetrl.base.checks import Array
from budgetrl.base.errors import BudgetExhausted, InputError
from budgetrl.base.jit import kernel_binder
from budgetrl.experience.unripe import Unripe
from budgetrl.learners.handover import policy_of
from budgetrl.learners.plain import Algorithm
from budgetrl.learners.protocol import Foresight
from budgetrl.learners.task import Task, episode_cap
from budgetrl.live import calls, refusals
from budgetrl.live.background import BackgroundJob
from budgetrl.live.calls import NOT_GIVEN, AgentState
from budgetrl.live.episodes import CLOSED, IN_DOUBT, WAITING
from budgetrl.live.options import Caps, Options
from budgetrl.live.pacer import Pacer, Pacing
from budgetrl.live.window import Window
from budgetrl.model.labels import Label
from budgetrl.model.policy import Policy
from budgetrl.model.steps import GOES_ON, NOT_TOLD, TERMINATED, Steps
from budgetrl.running.players import with_room
from budgetrl.running.replanning import following, planning_job
from budgetrl.running.steps import NEEDS_PLAN, NEEDS_ROOM, Player
from budgetrl.storage.archive import Json

State = TypeVar("State")
# A position or a `FeatureState`, for code that only hands it on to the session that it came from.
EitherState: TypeAlias = Any

_JITTER = 60.0  # seconds that the clock may go back within a period, while the agent's time stands still


class _Bound(NamedTuple):
    """The state with the kernels that work on it, so that one assignment replaces both."""

    task: Task
    state: AgentState
    act: Callable[[int, int, Array, bool, bool, int], int]
    observe: Callable[[int, float, int, bool, bool, Array, bool], int]
    give_up: Callable[[int, int], int]


class Session(ABC, Generic[State]):
    """The abstract methods say what a state is: see `listed_session` and `feature_session`."""

    def __init__(
        self, first_task: Task, algorithm: Algorithm, player: Player, options: Options, features: int
    ) -> None:
        self.first_task, self.algorithm, self.options = first_task, algorithm, options
        self.background = options.background  # A server sets it, whatever the options say.
        self.slots: dict[Hashable, int] = {}
        self._free = [0]
        self._planning: BackgroundJob[object] | None = None
        self._no_mask = no_mask = np.ones(len(player.allowed), bool)
        is_paid, horizon = player.worst.max(axis=(0, 1, 3)) > 0, first_task.spec.horizon
        self.pacer = Pacer(options.calendar, features, is_paid, horizon) if options.calendar else None
        self.window = Window(options.window, len(player.max_cost), features) if options.window else None
        state, learner = AgentState.opening(player, self.window is not None), player.learner
        self._binders = (
            kernel_binder(calls.act, learner, state, 0, 0, no_mask, False, False, 0),
            kernel_binder(calls.observe, learner, state, 0, 0.0, 0, False, False, no_mask, False),
            kernel_binder(calls.give_up, learner, state, 0, 0),
        )
        self._bind(state, first_task)

    def _bind(self, state: AgentState, task: Task | None = None) -> None:
        act, observe, give_up = self._binders
        self._bound = _Bound(task or self.task, state, act(state), observe(state), give_up(state))

    def _in_its_period(self, slot: int) -> AgentState | None:
        """The state in which to settle an action that is older than the last change of period."""
        state = self._bound.state
        if self.pacer is None or state.episodes.ticket.item(slot) >= state.period_from:
            return None
        ledger = self.pacer.ledgers.at(state.episodes.acted_at.item(slot))
        return ledger and state._replace(period=ledger, period_from=0)

    def _observer(self, slot: int) -> Callable[[int, float, int, bool, bool, Array, bool], int]:
        state = self._in_its_period(slot)
        return self._binders[1](state) if state else self._bound.observe

    def _set_player(self, player: Player) -> None:
        self._bind(self.state._replace(player=player))

    @abstractmethod
    def to_json(self, state: State) -> Json: ...

    @abstractmethod
    def from_json(self, saved: Json) -> State: ...

    @abstractmethod
    def label(self, state: State) -> Label:
        """As the user would write it."""

    @abstractmethod
    def named(self, state: State) -> str:
        """For a message, which must not show a customer's features."""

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
    def _codes(self, state: State) -> list[float]:
        """As a row of numbers."""

    @abstractmethod
    def _recalling(self, row: Steps) -> tuple[int, int]:
        """The positions of one held outcome's two states, which the kernel is told."""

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

    @property
    def now(self) -> float:
        return self._bound.state.now.item()

    @property
    def caps(self) -> Caps:
        calendar = self.pacer.calendar if self.pacer else None
        return Caps(self.task.episodes, self.task.budget, self.task.cost_limit, calendar)

    def is_ahead_of(self, time: float) -> bool:
        """Whether the clock has gone back, so that `rewind` must come first."""
        if time >= (now := self.now):
            return False
        period_start = self.pacer.calendar.period_around(now)[0] if self.pacer else -math.inf
        return time < max(now - _JITTER, period_start)

    def rewind(self, time: float) -> None:
        """Follow a clock that has gone back. Either of its two times may be the wrong one, so nothing is
        forgotten."""
        if self.pacer:
            self.pacer.pacing = self.pacer.pacing._replace(due_time=0.0)
        if self.window:
            self.window.held.rewound_to, self.window.due_time = time, -math.inf
        self._bound.state.now[0] = time

    def advance_time(self, time: float) -> bool:
        """True if `tick` must come before any other call."""
        self._bound.state.now[0] = now = max(time, self.now)
        return bool((self.pacer and self.pacer.is_due(now)) or (self.window and now > self.window.due_time))

    def silent_keys(self) -> list[Hashable]:
        """Of the episodes that `tick` must give up, in the order of their last actions."""
        if not (
            self.window and self.now > self.window.due_time and (is_silent := self.silent(self.now)).any()
        ):
            return []
        tickets = {
            key: self.state.episodes.ticket[slot] for key, slot in self.slots.items() if is_silent[slot]
        }
        return sorted(tickets, key=tickets.__getitem__)

    def tick(self, silent: list[Hashable] | None = None, how: int = calls.LAPSE) -> None:
        """Do the work that the time has brought. A replay says which episodes were given up, and how."""
        if self.window:
            for key in self.silent_keys() if silent is None else silent:
                self.window.expired += int(self.state.episodes.status[self.slots[key]] >= WAITING)
                self.give_up(key, how)
            if self.now > self.window.due_time:
                self._ripen(self.window)
        if self.pacer and self.pacer.is_due(self.now):
            self.adjust(self.caps)

    def _ripen(self, window: Window) -> None:
        table, now = self.state.episodes, self.now
        teach = self._teach_binder(self.state)
        for row in window.ripe(now):
            state, reached = self._recalling(row)
            outcome = (
                int(row.step),
                state,
                int(row.action),
                row.payoffs,
                reached,
                bool(row.ending == TERMINATED),
            )
            while teach(*outcome) == NEEDS_ROOM:
                self._set_player(with_room(self.player))
                teach = self._teach_binder(self.state)
        window.schedule(now, table.acted_at[table.is_under_way()])

    @functools.cached_property
    def _teach_binder(self) -> Callable[[AgentState], Callable[[int, int, int, Array, int, bool], int]]:
        return kernel_binder(calls.teach, self.player.learner, self.state, 0, 0, 0, np.zeros(1), 0, False)

    def silent(self, now: float) -> Array:
        """For each slot, whether its episode is under way, with no call within the feedback window."""
        table = self.state.episodes
        has_elapsed = self.window.has_elapsed(table.acted_at, max(now, self.now)) if self.window else False
        return table.is_under_way() & has_elapsed

    def still_open(self, now: float) -> tuple[Array, Array]:
        """For each slot, whether its episode is open and its action pending, as if `tick` had been called."""
        status, is_heard = self.state.episodes.status, ~self.silent(now)
        return (status != CLOSED) & (is_heard | episode_cap(self.task).is_given), (
            status >= WAITING
        ) & is_heard

    def act(self, key: Hashable, state: State, mask: Array | None, forced: int = NOT_GIVEN) -> int:
        if self.pacer and self.now >= (calendar := self.pacer.calendar).until:
            raise BudgetExhausted(f"the run ended at {calendar.text(calendar.until)}")
        if self._planning is not None and self._planning.poll():
            done, self._planning = self._planning, None
            self._set_player(following(self.player, done.result()))
        is_new = key not in self.slots
        slot = self.new_slot(key) if is_new else self.slots[key]
        position, given = self._acting_in(state), self._no_mask if mask is None else mask
        # Plans that were made in the background cannot be repeated, so a replay leaves them out.
        may_plan = self._planning is None and not (self.background and forced != NOT_GIVEN)
        answer = self._bound.act(slot, position, given, mask is not None, may_plan, forced)
        if answer == NEEDS_PLAN:
            opening = self.state.episodes.status[slot] == CLOSED or self.player.pace.never_ends
            self.plan(opening, wait=not self.background)
            answer = self._bound.act(slot, position, given, mask is not None, False, forced)
        if answer < 0:
            error = refusals.of_act(self, answer, key, self.named(state))
            if is_new:
                self._free.append(self.slots.pop(key))
            raise error
        if self.pacer:
            first_state = None if self.state.episodes.step[slot] else self._codes(state)
            self.pacer.note(self.now, first_state, self.state.offered)
        return answer

    def has_ended(self) -> bool:
        return self.pacer is not None and self.now >= self.pacer.calendar.until

    def turn_away(self, key: Hashable, state: State, mask: Array | None) -> None:
        """A request that the budget refused is traffic too. Only a calendar needs its state."""
        self.state.tally[calls.REFUSED] += 1
        if self.pacer:
            is_new = key not in self.slots or self.state.episodes.status[self.slots[key]] == CLOSED
            declared = self.player.learner.offers.declared[0, self._acting_in(state)]
            offered = declared if mask is None else declared & mask
            self.pacer.note(self.now, self._codes(state) if is_new else None, offered)

    def plan(self, opening: bool, wait: bool) -> None:
        table = self.state.episodes
        slots = table.under_way()
        open_episodes = (
            table.step[slots],
            self._stacked(slots),
            table.pending_actions(slots),
            table.totals[slots, 1:],
        )
        job = planning_job(
            self.player,
            self.algorithm,
            self._task_at(self.pacer.pacing.cap) if self.pacer else self.task,
            bool(opening),
            open_episodes,
            self._unripe(),
            self.pacer.stretches() if self.pacer else (),
        )
        if wait:
            plan = job()
            self._set_player(following(self.player, plan))
        else:
            self._planning = BackgroundJob(job)

    def deploying(self) -> Callable[[], Policy]:
        """Call the result on any thread."""
        learner, task, first_states = self.player.learner, self.task, None
        if self.pacer:
            # Unless a period's cap binds, it aims at the whole run's average, as without a calendar.
            pacing = self.pacer.pacing
            task = self._task_at(
                np.where(pacing.run.pace <= pacing.cap, task.budget / task.episodes, pacing.cap)
            )
            first_states = self.pacer.arrivals.expected(pacing.run.by_hour_of_day)
        foresight = Foresight(self._unripe(), first_states)
        return lambda: policy_of(learner, task, foresight)

    def _task_at(self, cap: Array) -> Task:
        """A learner knows no calendar, and is told the budget that gives this cap per episode."""
        return dataclasses.replace(self.task, budget=cap * self.task.episodes)

    def _unripe(self) -> Unripe | None:
        return self.window.held.unripe(self.now) if self.window and len(self.window.held) else None

    def plan_first(self) -> None:
        """So that the first calls of an agent that plans in the background are not served blindly."""
        if self.background and self.player.learner.needs_plan(self.player.pace, True):
            self.plan(opening=True, wait=True)

    def new_slot(self, key: Hashable) -> int:
        if not self._free:
            size = len(self.state.episodes.status)
            self._bind(self.state._replace(episodes=self.state.episodes.grown()))
            self._free = list(range(2 * size - 1, size - 1, -1))
        self.slots[key] = slot = self._free.pop()
        return slot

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
            raise refusals.nothing_pending(self, key)
        given = self._no_mask if mask is None else mask
        self._bound.state.episodes.cost[slot] = cost
        acted_in = self.state_of(slot) if self.window else None
        outcome = slot, reward, self._arriving_in(reached), terminated, truncated, given, mask is not None
        while (answer := self._observer(slot)(*outcome)) == NEEDS_ROOM:
            self._set_player(with_room(self.player))
        if self.window and acted_in is not None and answer >= 0:
            ending = TERMINATED if terminated else NOT_TOLD if reached is None else GOES_ON
            states = self._codes(acted_in) + self._codes(acted_in if reached is None else reached)
            self.window.hold(
                key,
                self.now,
                self.state.episodes,
                slot,
                ending,
                [reward, *self.state.lesson.tolist()],
                states,
            )
        if not answer:
            return ""
        if answer == calls.OUT_OF_TURN:
            raise refusals.nothing_pending(self, key)
        if answer == calls.NOTHING_OFFERED and reached is not None:
            raise refusals.dead_end(self, slot, self.named(reached))
        complaint = refusals.complaint(self, slot) if answer & calls.ABOVE_BOUND else ""
        if answer & calls.ENDED:
            self._free.append(self.slots.pop(key))
        return complaint

    def credit(self, key: Hashable, reward: float) -> None:
        if self.window is None:
            raise InputError("credit needs an agent that was created with a feedback_window")
        self.window.credit(key, reward, self.now, self.task.spec.reward_range)
        self.state.earned[0] += reward

    def give_up(self, key: Hashable, how: int) -> None:
        abandons, answer = how != calls.CANCEL, calls.OUT_OF_TURN
        if (slot := self.slots.get(key)) is not None:
            state = self._in_its_period(slot)
            answer = (self._binders[2](state) if state else self._bound.give_up)(slot, how)
        if answer == calls.OUT_OF_TURN:
            raise refusals.nothing_open(key) if abandons else refusals.nothing_pending(self, key)
        if self.pacer and not abandons:
            self.pacer.withdraw(self.state.episodes.acted_at.item(self.slots[key]))
        if answer == calls.ENDED:
            self._free.append(self.slots.pop(key))

    def exhaust(self, key: Hashable) -> None:
        """End an episode in which no action fits its own cap."""
        slot = self.slots[key] if key in self.slots else self.new_slot(key)
        self._bound.give_up(slot, calls.EXHAUST)
        self._free.append(self.slots.pop(key))

    def adjust(self, caps: Caps) -> None:
        """With a calendar, this also enters the present period and sets the pace anew."""
        state, pacing = self.with_budget(caps.budget), None
        if self.pacer and caps.calendar:
            state, pacing = self.pacer.as_of(self.now, state, caps.calendar)
        self.apply_caps(caps, state, pacing)

    def catch_up(self, spent: Array, in_period: Array) -> None:
        """Charge what was spent after this state was saved. Any open episode may have had all of it."""
        table, cap = self.state.episodes, episode_cap(self.task).hard
        charge(self.player.ledger, spent)
        charge(self.state.period, in_period)
        room = cap - table.totals[:, 1:] - table.worst * (table.status >= WAITING)[:, None]
        table.totals[:, 1:] += np.where(np.isfinite(cap), np.clip(room, 0, spent), 0)

    def with_budget(self, budget: Array) -> AgentState:
        ledger = self.player.ledger._replace(budget=budget.copy())
        return self.state._replace(player=self.player._replace(ledger=ledger))

    def apply_caps(self, caps: Caps, state: AgentState, pacing: Pacing | None) -> None:
        episodes, pace = pacing.planned if pacing else caps.episodes, self.player.pace
        task = dataclasses.replace(
            self.task, episodes=episodes, budget=caps.budget, cost_limit=caps.cost_limit
        )
        cap = np.minimum(pacing.cap, task.cost_limit) if pacing else task.cap
        pace = pace._replace(clock=pace.clock.copy(), cap=cap, cost_limit=task.cost_limit.copy())
        pace.clock[EPISODES] = episodes
        pace.clock[ADJUSTMENTS] += 1
        if self.pacer and pacing:
            state = state._replace(calendar_pace=pacing.pace)
            self.pacer.ledgers = self.pacer.ledgers.entering(pacing.period, state.period)
        self._bind(state._replace(player=state.player._replace(pace=pace)), task)
        if self.pacer and pacing and caps.calendar:
            self.pacer.calendar, self.pacer.pacing = caps.calendar, pacing

    def open_slots(self) -> Iterator[tuple[Hashable, int]]:
        status = self.state.episodes.status
        return ((key, slot) for key, slot in self.slots.items() if status[slot] != CLOSED)

    def doubt_pending(self) -> None:
        """After a crash, nobody knows whether the pending actions were carried out."""
        status = self.state.episodes.status
        status[status == WAITING] = IN_DOUBT

    def money(self, now: float) -> tuple[Array, Array]:
        """(M,) spent and reserved."""
        return self.money_in(self.player.ledger, (-math.inf, math.inf), now)

    def money_in(self, ledger: Ledger, period: Period, now: float) -> tuple[Array, Array]:
        """An action that is in doubt or overdue counts as spent."""
        table = self.state.episodes
        is_pending = (table.status >= WAITING) & (period[0] <= table.acted_at) & (table.acted_at < period[1])
        is_lost = is_pending & ((table.status == IN_DOUBT) | self.silent(now))
        lost = table.worst[is_lost].sum(axis=0)
        return ledger.spent + lost, np.maximum(ledger.reserved - lost, 0) * (is_pending & ~is_lost).any()
