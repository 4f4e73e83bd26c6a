"""A learner at work in an agent: its decisions, its lessons and its plans.

The functions at the top are kernels, into which Numba compiles the learner's own methods. Calling one takes
longer than running it, so it also has the register make the change to the money that goes with it.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, cast

import msgspec
import numpy as np

from budgetrl.accounting.account_prices import note_demand, set_surcharges
from budgetrl.accounting.reservations import ABOVE_BOUND, ENDED, NO_ACTION, Register
from budgetrl.accounting.treasury import Treasury
from budgetrl.agent.background import BackgroundJob
from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, is_compiled, kernel_binder
from budgetrl.base.streams import uniform
from budgetrl.core.request import Outcome, Request, StateCode
from budgetrl.learners.protocol import NEEDS_PLAN, NEEDS_ROOM, LearnerState, Planning

# Whose mask a request has: none, its own, or the one that came with the last outcome and is already noted.
UNMASKED, MASKED, NOTED = range(3)
TAUGHT = 256  # joins the flags of `Register.settle`


class KernelState(NamedTuple):
    learner: LearnerState
    register: Register  # or for a learner in plain Python, the treasury's `InForce`
    draws: Array  # the stream of each episode's draw


@inlined
def _request(
    parts: KernelState,
    slot: int,
    state: StateCode,
    offered: Array,
    max_costs: Array,
    features: Array,
    draw: float,
) -> Request:
    episodes, surcharges = parts.register.episodes, parts.register.accounts.payers.surcharges
    return Request(
        episodes.step[slot], state, offered, max_costs, episodes.totals[slot, 1:], draw, features, surcharges
    )


def _decide(
    parts: KernelState,
    slot: int,
    state: StateCode,
    offered: Array,
    max_costs: Array,
    features: Array,
    draw: float,
    masking: int,
    taken: int,
    may_plan: bool,
    is_decided: bool,
) -> tuple[int, float, float]:
    """An action, its chance, and the episode's draw. In its place may come a refusal, or `NEEDS_PLAN`."""
    refusal = parts.register.allow(slot, offered, max_costs, taken)
    if refusal:
        return refusal, 0.0, draw
    learner, books, step = parts.learner, parts.register.books, parts.register.episodes.step[slot]
    if step == 0:
        learner.begin(books.pace)
    if may_plan and learner.needs_plan(books.pace, step == 0):
        return NEEDS_PLAN, 0.0, draw
    if masking != NOTED:
        learner.note_offer(step, state, offered, masking == MASKED)
    draw = uniform(parts.draws) if step == 0 else draw
    if is_decided:
        return int(taken), 0.0, float(draw)
    request = _request(parts, slot, state, offered, max_costs, features, draw)
    action, chance = learner.act(request, books.allowed[: len(offered)])
    return int(action), float(chance), float(draw)


def _reserve(
    parts: KernelState,
    slot: int,
    state: StateCode,
    offered: Array,
    max_costs: Array,
    features: Array,
    action: int,
    now: float,
) -> None:
    parts.register.set_aside(slot, max_costs, action, now)
    parts.learner.sent(
        parts.register.books.pace, _request(parts, slot, state, offered, max_costs, features, 0.0), action
    )


def _surcharge(parts: KernelState, actions: int, prices: Array) -> None:
    set_surcharges(parts.register, actions, prices)


def _appraise(
    parts: KernelState,
    slot: int,
    state: StateCode,
    offered: Array,
    max_costs: Array,
    features: Array,
    prices: Array,
) -> None:
    table, request = parts.register.accounts, _request(parts, slot, state, offered, max_costs, features, 0.0)
    parts.learner.appraise(request, table.payers.scores, table.payers.costs)
    note_demand(table, parts.register.books.allowed, len(offered), prices)


def _settle(
    parts: KernelState,
    slot: int,
    state: StateCode,
    action: int,
    reward: float,
    cost: Array,
    next_state: StateCode,
    terminated: bool,
    has_next_state: bool,
    features: Array,
    ends: bool,
    cut_at: int,
    now: float,
) -> int:
    """As the register's, and then `_teach` and `_end`, unless the cost is too high or room is lacking."""
    step, ticket = parts.register.episodes.step[slot], parts.register.episodes.ticket[slot]
    answer = parts.register.settle(slot, reward, cost, ends, now)
    if answer & ABOVE_BOUND:
        return answer
    if _teach(
        parts, step, state, action, reward, cost, next_state, terminated, has_next_state, ticket, features
    ):
        return answer
    if answer & ENDED:
        _end(parts, slot, cut_at)
    return answer | TAUGHT


@inlined
def _teach(
    parts: KernelState,
    step: int,
    state: StateCode,
    action: int,
    reward: float,
    cost: Array,
    next_state: StateCode,
    terminated: bool,
    has_next_state: bool,
    ticket: int,
    features: Array,
) -> int:
    if parts.learner.needs_room():
        return NEEDS_ROOM
    outcome = Outcome(
        step, state, action, reward, cost, next_state, terminated, has_next_state, ticket, features
    )
    parts.learner.arrived(parts.register.books.pace, outcome)
    parts.learner.observe(outcome)
    return 0


@inlined
def _end(parts: KernelState, slot: int, cut_at: int) -> None:
    parts.learner.end(parts.register.books.pace, parts.register.episodes.totals[slot], cut_at)


class _Kernels(msgspec.Struct, frozen=True):
    """A `KernelState` with the kernels that work on it, so that one assignment replaces both."""

    learner: LearnerState
    register: Register
    decide: Callable[..., tuple[int, float, float]]
    reserve: Callable[..., None]
    settle: Callable[..., int]
    teach: Callable[..., int]
    end: Callable[[int, int], None]
    # Only an agent with accounts compiles these. `decide` comes between the two.
    surcharge: Callable[[int, Array], None] | None = None
    appraise: Callable[..., None] | None = None


class Learning:
    def __init__(self, learner: LearnerState, treasury: Treasury, draws: Array, any_state: StateCode) -> None:
        self._treasury, self.draws = treasury, draws
        self.planning: BackgroundJob[object] | None = None
        self.has_new_plan = False  # which replicas have yet to be given
        parts, offered = KernelState(learner, treasury.register, draws), treasury.books.allowed
        cost, max_costs = np.zeros(treasury.limits.costs), np.zeros((len(offered), treasury.limits.costs))
        request = 0, any_state, offered, max_costs, max_costs
        outcome = 0, any_state, 0, 0.0, cost, any_state, False, False
        self._binders: tuple[Callable[[KernelState], Callable], ...] = (
            kernel_binder(_decide, learner, parts, *request, 0.0, UNMASKED, NO_ACTION, False, False),
            kernel_binder(_reserve, learner, parts, *request, 0, 0.0),
            kernel_binder(_settle, learner, parts, *outcome, cost, False, 0, 0.0),
            kernel_binder(_teach, learner, parts, *outcome, 0, cost),
            kernel_binder(_end, learner, parts, 0, 0),
        )
        self._example, self._has_accounts = (request, cost), False
        self.replace(learner)

    def replace(self, learner: LearnerState) -> _Kernels:
        in_force = self._treasury.in_force
        register = in_force.register if is_compiled(learner) else cast(Register, in_force)
        parts = KernelState(learner, register, self.draws)
        if len(in_force.accounts.records) and not self._has_accounts:
            request, prices = self._example
            more = (
                kernel_binder(_surcharge, learner, parts, 0, prices),
                kernel_binder(_appraise, learner, parts, *request, prices),
            )
            self._binders, self._has_accounts = self._binders + more, True
        self._kernels = _Kernels(learner, in_force.register, *(bind(parts) for bind in self._binders))
        return self._kernels

    def kernels(self) -> _Kernels:
        """The treasury replaces its register when that grows, or when its terms change."""
        kernels = self._kernels
        return (
            kernels if kernels.register is self._treasury.in_force.register else self.replace(kernels.learner)
        )

    def priced(self, actions: int) -> _Kernels:
        """As `kernels`, with the surcharges set for the payers that were named."""
        kernels = self.kernels()
        cast(Callable, kernels.surcharge)(actions, kernels.learner.present_prices())
        return kernels

    def appraise(
        self, slot: int, state: StateCode, offered: Array, max_costs: Array, features: Array
    ) -> None:
        """Extend the demand curves of the accounts of the request that was just decided."""
        kernels = self._kernels
        cast(Callable, kernels.appraise)(
            slot, state, offered, max_costs, features, kernels.learner.present_prices()
        )

    @property
    def learner(self) -> LearnerState:
        return self._kernels.learner

    def follow(self, plan: object) -> None:
        self.replace(cast(Planning[object], self.learner).following(plan))
        self.has_new_plan = True

    def follow_if_planned(self) -> bool:
        """False while a plan is still being made."""
        if self.planning is not None and self.planning.poll():
            done, self.planning = self.planning, None
            self.follow(done.result())
        return self.planning is None

    def teach(self, outcome: Outcome) -> None:
        """Of a pending action. A learner that needs the reward learns nothing where that is unknown."""
        if outcome.reward != outcome.reward and not self.learner.learns_without_reward:
            self.learner.count_pending(*outcome[:3], -1)
            return
        while self.kernels().teach(*outcome) == NEEDS_ROOM:
            self.replace(cast(Planning[object], self.learner).with_room())

    def revise(self, old: Outcome, new: Outcome, progress: float) -> bool:
        """Correct an outcome that was taught. False if the learner cannot take it back."""
        if math.isnan(old.reward) and not self.learner.learns_without_reward:
            self.learner.count_pending(*new[:3], 1)
            self.teach(new)
        elif (revised := self.learner.revised(old, new, progress)) is not None:
            self.replace(revised)
        else:
            return False
        return True
