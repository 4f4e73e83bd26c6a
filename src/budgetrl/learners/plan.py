"""The answer to "what now?" that a model-based learner follows. It is replaced whole, and never changed."""

from typing import NamedTuple

import numpy as np

from budgetrl.accounting.pace import ADJUSTMENTS, Pace, progress
from budgetrl.base.checks import Array
from budgetrl.base.jit import index, inlined, short_range
from budgetrl.core.request import Decision, Request
from budgetrl.learners.greedy import best
from budgetrl.models.dynamics import layer
from budgetrl.models.offers import Offers
from budgetrl.models.summary import Summary
from budgetrl.policies.choices import Choices
from budgetrl.policies.controller import Steering
from budgetrl.policies.rule import PricedRule
from budgetrl.policies.spending_grid import Grid, level_of, levels
from budgetrl.policies.strategy import Lookup

Deployed = Choices | Lookup | PricedRule | Steering  # what a learner hands over
# Policies with the chance of playing each for a whole episode.
Playing = list[tuple[float, Choices]]


class TablePlan(NamedTuple):
    """A mixture of k policies, each of which takes the first allowed action of a list."""

    lists: Array  # (k, H, S·levels, depth) int32 actions, or −1
    chances: Array  # (H, S·levels, k) of each policy, or (1, 1, k) if one is drawn for a whole episode
    fallback: Array  # (1 or H, S, A) scores, for when no listed action is allowed
    prices: Array  # (M,) where the next plan's search begins
    tries: Array  # (L, S, A) outcomes and pending actions, when it was made
    made_at: float  # the run's progress then, or −1 for the stand-in before the first plan
    adjustments: int  # of the caps, by then
    changes: int = 0  # that had been noticed by then
    grid: Grid = Grid.none()  # of the levels of spending
    risk_price: float = 0.0
    nearest: Array = np.zeros(0)  # (1 + M,) its payoffs per episode, if it cannot meet the floors

    @classmethod
    def none_yet(cls, offers: Offers, horizon: int, costs: int) -> "TablePlan":
        _, states, actions = offers.declared.shape
        first = np.broadcast_to(offers.declared.argmax(axis=2), (1, horizon, states))
        lists, fallback = first[..., None].astype(np.int32, order="C"), np.zeros((1, states, actions))
        return cls(
            lists, np.ones((1, 1, 1)), fallback, np.zeros(costs), np.zeros(offers.declared.shape), -1.0, -1
        )

    @classmethod
    def of(
        cls, lists: list[Array], chances: Array, fallback: Array, prices: Array, seen: Summary, pace: Pace
    ) -> "TablePlan":
        """`lists` has (H, S) or (H, S, depth) for each policy, and `chances` may be (k,)."""
        return cls(
            np.array(lists, np.int32).reshape(len(lists), *lists[0].shape[:2], -1),
            chances if chances.ndim == 3 else (chances / chances.sum()).reshape(1, 1, -1),
            np.ascontiguousarray(fallback),
            np.array(prices, float),
            seen.visits + seen.pending,
            float(progress(pace)),
            int(pace.clock[ADJUSTMENTS]),
        )

    def playing(self) -> Playing:
        firsts = self.lists[..., 0]
        if self.chances.shape[:2] == (1, 1):
            return [(p, Choices.certain(each)) for p, each in zip(self.chances[0, 0], firsts, strict=True)]
        actions = np.ascontiguousarray(np.moveaxis(firsts, 0, 2))
        return [(1.0, Choices(actions, self.chances * (actions >= 0)))]

    def fits(self, other: "TablePlan") -> bool:
        """Whether it is for the same problem, and every position in it is in range."""
        (policies, horizon, rows, depth), (_, states, actions) = self.lists.shape, other.fallback.shape
        return bool(
            self.grid.is_sound(len(other.prices))
            and (horizon, rows) == (other.lists.shape[1], states * levels(self.grid))
            and policies * depth > 0
            and len(self.nearest) in (0, 1 + len(other.prices))
            and -1 <= self.lists.min() <= self.lists.max() < actions
            and self.chances.shape in ((1, 1, policies), (horizon, rows, policies))
            and self.fallback.shape in ((1, states, actions), (horizon, states, actions))
            and (self.prices.shape, self.tries.shape) == (other.prices.shape, other.tries.shape)
        )


@inlined
def is_for_other_caps(plan: TablePlan, pace: Pace) -> bool:
    return plan.adjustments != pace.clock[ADJUSTMENTS]


@inlined
def follow_plan(plan: TablePlan, request: Request, allowed: Array, draw: float) -> Decision:
    """The action of the policy that `draw` picks, and the chance of all the policies that agree with it."""
    step, state = request.step, request.state
    at, row = layer(plan.chances, step), state * levels(plan.grid) + level_of(plan.grid, request.spent)
    chances, policy = plan.chances[at, layer(plan.chances[at], row)], 0
    while policy < len(chances) - 1 and draw >= chances[policy]:
        draw -= chances[policy]
        policy += 1
    action, chance = _first_allowed(plan, policy, step, state, row, allowed), 0.0
    for other in range(len(chances)):
        if other == policy or _first_allowed(plan, other, step, state, row, allowed) == action:
            chance += chances[other]
    return action, min(chance, 1.0)


def chance_in_plan(plan: TablePlan, request: Request, allowed: Array, action: int) -> float:
    """That `follow_plan` gives this action."""
    step, state = request.step, request.state
    at, row = layer(plan.chances, step), state * levels(plan.grid) + level_of(plan.grid, request.spent)
    chances = enumerate(plan.chances[at, layer(plan.chances[at], row)].tolist())
    return sum(each for k, each in chances if _first_allowed(plan, k, step, state, row, allowed) == action)


@inlined
def is_surcharged(request: Request) -> bool:
    found = False
    for action in short_range(min(len(request.surcharges), len(request.offered))):
        for i in short_range(request.surcharges.shape[1]):
            found |= request.surcharges[action, i] != 0
    return found


@inlined
def surcharged_score(plan: TablePlan, request: Request, costs: Array, action: int) -> float:
    """Given the (A, M) expected costs of the request's step. Later steps keep the plan's prices."""
    score = plan.fallback[layer(plan.fallback, request.step), request.state, action]
    for i in short_range(costs.shape[1]):
        score -= request.surcharges[action, i] * costs[action, i]
    return score


@inlined
def best_surcharged(plan: TablePlan, request: Request, costs: Array, allowed: Array, planned: int) -> int:
    """The scores know no cap on every episode. Under one, nothing dearer than the `planned` is taken."""
    chosen, highest = planned, -np.inf
    for action in short_range(len(request.offered)):
        is_open, score = allowed[action], surcharged_score(plan, request, costs, action)
        for i in short_range(len(plan.grid.cap)):
            is_open &= plan.grid.cap[i] == np.inf or costs[action, i] <= costs[planned, i]
        if is_open and (score > highest or (score == highest and action == planned)):
            chosen, highest = action, score
    return chosen


@inlined
def _first_allowed(plan: TablePlan, policy: int, step: int, state: int, row: int, allowed: Array) -> int:
    for place in range(plan.lists.shape[3]):
        action = plan.lists[policy, step, row, place]
        if action >= 0 and allowed[action]:
            return index(action)
    return best(plan.fallback[layer(plan.fallback, step), state], allowed)
