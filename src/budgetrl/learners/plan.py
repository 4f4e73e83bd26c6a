"""The plan that a model-based learner follows until it plans again."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined
from budgetrl.base.streams import pick
from budgetrl.learners.counts import Counts
from budgetrl.learners.greedy import best
from budgetrl.learners.protocol import Playing
from budgetrl.learners.task import STARTED, Pace
from budgetrl.model.policy import Choices
from budgetrl.model.spec import Spec, declared_mask, shape_of
from budgetrl.planning.dynamics import Dynamics
from budgetrl.planning.induction import corner, mix
from budgetrl.planning.search import Mixture, best_mixture


class Playbook(NamedTuple):
    """Deterministic policies, of which one is drawn for each episode."""

    policies: Array  # (k, H, S) actions
    cumulative: Array  # (k,) chances
    ranking: Array  # (1 or H, S, A): what to do instead of an action that is not allowed
    made_at: Array  # (1,) episodes started by then, or −1 before the first plan

    @classmethod
    def empty(cls, spec: Spec) -> "Playbook":
        horizon, states, actions = shape_of(spec)
        first = np.broadcast_to(declared_mask(spec).argmax(axis=2), (1, horizon, states))
        return cls(
            first.astype(np.int32, order="C"), np.ones(1), np.zeros((1, states, actions)), np.full(1, -1)
        )

    @classmethod
    def of(cls, policies: list[Array], shares: Array, ranking: Array, pace: Pace) -> "Playbook":
        cumulative = np.cumsum(shares) / np.sum(shares)
        return cls(np.array(policies), cumulative, np.ascontiguousarray(ranking), pace.clock[[STARTED]])

    @classmethod
    def mixing(cls, mixture: Mixture, ranking: Array, pace: Pace) -> "Playbook":
        return cls.of([each.actions for each in mixture.corners], mixture.shares, ranking, pace)

    def playing(self) -> Playing:
        shares = np.diff(self.cumulative, prepend=0)
        return [(share, Choices.certain(each)) for share, each in zip(shares, self.policies, strict=True)]

    def growing(self) -> tuple[str, ...]:
        return "policies", "cumulative", "ranking"

    def sound(self) -> bool:
        return bool(
            len(self.policies) == len(self.cumulative) > 0
            and len(self.ranking) > 0
            and -1 <= self.policies.min() <= self.policies.max() < self.ranking.shape[2]
        )


@inlined
def look_up(book: Playbook, step: int, state: int, allowed: Array, draw: float) -> int:
    action = book.policies[pick(book.cumulative, 0, len(book.cumulative), draw), step, state]
    if action >= 0 and allowed[action]:
        return int(action)
    return best(book.ranking[min(step, len(book.ranking) - 1), state], allowed)


@inlined
def has_waited(book: Playbook, pace: Pace, gap: float) -> bool:
    """Whether the episodes have grown by the fraction `gap` since the plan was made."""
    return pace.clock[STARTED] >= book.made_at[0] * (1 + gap)


def plan_on_counts(counts: Counts, available: Array, pace: Pace) -> Choices:
    """The best policy under the cap on the plain estimate, among tried actions where there are any."""
    tried = available & (counts.visits > 0)
    pair, target, tally = counts.transitions()
    usable = tried | (available & ~tried.any(axis=2, keepdims=True))
    model = counts.dynamics(usable, counts.means(), pair, target, tally / counts.visits.ravel()[pair])
    return plan_within(model, pace.cap / counts.units.cost)


def plan_within(model: Dynamics, limits: Array) -> Choices:
    mixture = best_mixture(lambda weight, prices: corner(model, weight, prices), limits, tolerance=1e-6)
    return mix(model, mixture.corners, mixture.shares)
