"""The default learner: plan optimistically on the counted model, at the price that keeps the pace.

Each plan has three steps.

1. Estimate. Moves and rewards are plain means. Costs are shrunk towards a prior that is learned from all
   pairs, so the learner knows what trying something new tends to cost.
2. Add optimism, in one backward pass at the last price. A pair with n samples gets

       width·√(variance of its backed-up value / n)  +  doubt/(doubt + n)·(hope − its value)

   The first term covers the noise among outcomes that were seen, and the second one that was not.
3. Find the best mixture of policies whose estimated cost meets the pace, and draw one for each episode.
   Under a budget, stopping early is one of the options, which keeps the price finite.

The constants were chosen by trial (docs/learners/paced-model.md). No guarantee is proved.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import compiled_methods, kernel
from budgetrl.learners.counts import Counts, count, is_full, steps_to_come
from budgetrl.learners.paced.priors import shrunk_costs
from budgetrl.learners.plan import Playbook, look_up, plan_within
from budgetrl.learners.protocol import Playing
from budgetrl.learners.settings import check_settings, setting
from budgetrl.learners.task import (
    EPISODES,
    STARTED,
    Pace,
    Task,
    availability,
    best_returns,
    require_cap,
    require_tables,
    rounded,
)
from budgetrl.learners.thesis.formulas import BONUS_HELP
from budgetrl.model.policy import Choices
from budgetrl.model.spec import worst_costs
from budgetrl.planning.dynamics import Dynamics, layer
from budgetrl.planning.induction import best_response, corner, follow
from budgetrl.planning.search import Mixture, Stopping, best_mixture

_WIDTH = 0.65  # Less loses arms of noisy bandits for good, and more burns small budgets.
# Samples a pair over the run. With fewer, close contests cannot be settled, and the width shrinks.
_PLENTY = 1000
_DOUBT = 0.1  # The pseudo-count of an unseen outcome, at the start.
_REPEATS = 3  # Hope for this many more of the best repeatable reward: with 1, some runs never find a far one.
_FAR_HOPE = 0.02  # How much of a tried pair's hope goes to states that were never entered.
_NEWS_RATE = 0.2  # News an episode that makes a plan stale. One that aimed at untried pairs has more than 1.
_FEAR = 0.5  # The pseudo-count of the worst outcome, and the share of the width, in a policy to deploy.
_TOLERANCE = 1e-3  # of the price search: far below the estimate's own error


@dataclass(frozen=True, kw_only=True)
class PacedModel:
    """Our model-based learner. It needs only a cap."""

    name: ClassVar[str] = "paced-model"

    bonus_scale: float = setting(1.0, BONUS_HELP)
    replan_gap: float = setting(
        0.06, "Plan again after this fraction of the episodes so far, or sooner on news."
    )

    def __post_init__(self) -> None:
        check_settings(self)

    def start(self, task: Task) -> "PacedModelState":
        require_cap(task, self.name)
        require_tables(task.spec, 6)
        counts = Counts.empty(task.spec)
        return PacedModelState(
            availability(task.spec),
            counts,
            Playbook.empty(task.spec),
            np.zeros(counts.visits.shape),
            np.zeros(1),
            np.zeros(len(task.cap)),
            rounded(worst_costs(task.spec) / counts.units.cost),
            best_returns(task.spec)[:-1],
            self.replan_gap,
        )


class _Optimism(NamedTuple):
    """With negative weights, the bonuses are penalties and the hopes are floors."""

    width: Array  # (L, S, A) weight on a pair's deviation
    doubt: Array  # (L, S, A) weight on its hope
    hope: Array  # (H,) for a tried pair
    first_hope: Array  # (H,) for an untried one


@compiled_methods
class PacedModelState(NamedTuple):
    available: Array
    counts: Counts
    book: Playbook
    planned_visits: Array  # (L, S, A) when the plan was made
    news: Array  # (1,) steps since then on pairs whose count has more than tripled
    prices: Array  # (M,) scaled, for the next bonuses
    worst_costs: Array  # (1 or H, S, A, M) scaled
    ceiling: Array  # (H,) the most reward to go
    gap: float

    def due(self, pace: Pace) -> bool:
        made_at = self.book.made_at[0]
        waited = pace.clock[STARTED] - made_at
        # Plans also crowd towards the end, so that the budget is used up but lasts.
        on_schedule = waited >= self.gap * min(made_at, 2 * abs(pace.clock[EPISODES] - made_at))
        return on_schedule or self.news[0] > 0.5 + _NEWS_RATE * waited or is_full(self.counts, pace)

    def replan(self, settings: PacedModel, task: Task, pace: Pace) -> "PacedModelState":
        counts = self.counts
        hard, soft = rounded(pace.hard / counts.units.cost), rounded(pace.soft / counts.units.cost)
        target, left = np.minimum(hard, soft), max(pace.clock[EPISODES] - pace.clock[STARTED], 1)
        model = self._estimate(self.available, left * target)
        reward, ranking = self._with_bonuses(model, self.prices, self._optimism(model, settings, left))

        oracle, stopping = partial(corner, model._replace(reward=reward)), None
        if np.isfinite(hard).any():
            stopping = Stopping(self._forfeit(model), hard)
        # The new price is seldom far from the last, so two corners around that one shorten the search.
        known = [oracle(1.0, factor * self.prices) for factor in ((0.8, 1.25) if self.prices.any() else (1,))]
        mixture = best_mixture(oracle, soft, stopping, known, _TOLERANCE)
        if not mixture.corners:
            mixture = best_mixture(oracle, target, None, known, _TOLERANCE)
        return self._replace(
            counts=counts.with_room(steps_to_come(counts, pace)),
            book=Playbook.mixing(mixture, ranking, pace),
            planned_visits=counts.visits.copy(),
            news=np.zeros(1),
            prices=_sober_prices(
                model, mixture, stopping.reward if stopping else self._forfeit(model), target
            ),
        )

    def act(self, step: int, state: int, allowed: Array, draw: float) -> int:
        action = look_up(self.book, step, state, allowed, draw)
        at = layer(self.available, step)
        planned, visits = self.planned_visits[at, state], self.counts.visits[at, state]
        if planned[action] == 0 and visits[action] > 0:  # The plan wanted something new, and this is not.
            for other in range(len(allowed)):
                if allowed[other] and planned[other] == 0 and visits[other] < visits[action]:
                    action = other
        return action

    def observe(
        self, step: int, state: int, action: int, reward: float, cost: Array, reached: int, terminated: bool
    ) -> None:
        visits = count(self.counts, step, state, action, reward, cost, reached, terminated)
        if visits > 3 * self.planned_visits[layer(self.available, step), state, action]:
            self.news[0] += 1

    def end(self, pace: Pace, totals: Array) -> None:
        pass

    def playing(self) -> Playing:
        return self.book.playing()

    def deploy(self, pace: Pace) -> Choices:
        """The same plan with the bonuses reversed, so that it does not rest on a few lucky samples."""
        visits, limits = self.counts.visits, rounded(pace.cap / self.counts.units.cost)
        tried = self.available & (visits > 0)
        model = self._estimate(tried | (self.available & ~tried.any(axis=2, keepdims=True)), 0 * self.prices)
        fear = _FEAR / (_FEAR + visits)
        model = model._replace(
            cost=model.cost + fear[..., None] * (self.worst_costs - model.cost) * (model.cost > 0)
        )
        prices = best_mixture(partial(corner, model), limits, tolerance=_TOLERANCE).prices
        floor = np.minimum(-best_response(model, -1, 0 * prices)[1][:-1].max(axis=1), 0)
        width = -_FEAR * _WIDTH / np.sqrt(self._length() * np.maximum(visits, 1))
        reward, _ = self._with_bonuses(model, np.minimum(prices, 1e3), _Optimism(width, -fear, floor, floor))
        return plan_within(model._replace(reward=reward), limits)

    def _estimate(self, available: Array, funds: Array) -> Dynamics:
        counts = self.counts
        pair, target, tally = counts.transitions()
        payoffs = counts.means()
        worst = np.broadcast_to(self.worst_costs, payoffs[..., 1:].shape) * available[..., None]
        for i in range(len(funds)):
            seen = counts.visits, counts.sums[..., 1 + i], counts.squares[..., 1 + i]
            payoffs[..., 1 + i] = shrunk_costs(*seen, worst[..., i], funds[i])
        return counts.dynamics(available, payoffs, pair, target, tally / counts.visits.ravel()[pair])

    def _length(self) -> float:
        """The mean steps in an episode."""
        return max(self.counts.visits.sum() / max(self.counts.starts.sum(), 1), 1)

    def _forfeit(self, model: Dynamics) -> float:
        """What an unplayed episode earns."""
        if self.counts.units.least >= 0:
            return 0.0
        return min(0.0, -model.start @ best_response(model, -1, 0 * self.prices)[1][0])

    def _optimism(self, model: Dynamics, settings: PacedModel, left: int) -> _Optimism:
        counts, visits, most = self.counts, self.counts.visits, self.counts.units.most
        n, played = np.maximum(visits, 1), max(counts.starts.sum(), 1)

        # A pair's width grows while others are tried and it is not, so no action is written off for good,
        # and it fades in the second half of the run, when less is left to gain.
        # The errors of an episode's steps partly cancel, so their bonuses must not simply add up.
        experience = n[visits > 0].mean() if visits.any() else 1.0
        rivals = visits.sum(axis=2, keepdims=True) + 2 * experience
        width = _WIDTH * np.sqrt(np.log1p(rivals * min(1, left / played) / n) / (n * self._length()))
        plenty = (left + played) * self._length() / max((visits > 0).sum(), 1) / _PLENTY
        width *= min(1, plenty) ** 0.4

        # Doubt grows slowly with experience, for the same reason, and fades where outcomes repeat exactly.
        repeated = visits > 1
        noisy = (counts.is_noisy()[repeated].sum() + 1) / (repeated.sum() + 1)
        doubt = _DOUBT * math.sqrt(noisy) * experience**0.25 * math.sqrt(left / (left + played))

        # Hope is a move to the best state known. Beyond that, it needs a reason: a reward that can be
        # repeated, one in the declared range that was never seen, or states that were never entered.
        best = best_response(model, 1, self.prices)[1].max(axis=1).clip(0)
        steps_left = np.arange(counts.horizon - 1, -1, -1)
        repeats = max(counts.records[0], 0) * np.minimum(steps_left, _REPEATS)
        unseen_reward = max(most - counts.records.max(), 0) * steps_left
        entered = visits.any(axis=2) | counts.ends | ~self.available.any(axis=2)
        first_hope = np.minimum(most + best[1:] + unseen_reward, self.ceiling)
        hope = np.minimum(np.maximum(most, best[:-1]) + repeats + unseen_reward, self.ceiling)
        # Squared, since a few states that were never entered are most likely out of reach.
        unknown = (1 - entered.mean()) ** 2
        first_hope = first_hope + unknown * (self.ceiling - first_hope)
        hope = hope + unknown * _FAR_HOPE * (self.ceiling - hope)
        doubt *= settings.bonus_scale
        return _Optimism(settings.bonus_scale * width, doubt / (doubt + visits + 1e-300), hope, first_hope)

    def _with_bonuses(self, model: Dynamics, prices: Array, optimism: _Optimism) -> tuple[Array, Array]:
        """(H, S, A) rewards with their bonuses, and the priced values that they lead to."""
        weights = np.append(1, prices**2)
        reward, values = np.zeros((2, model.horizon, *model.available.shape[1:]))
        noise, charge = self.counts.variances() @ weights, model.cost @ prices
        visits, widest = self.counts.visits, weights.sum() / 4
        _add_bonuses(model, visits, charge, noise, widest, self.ceiling, optimism, reward, values)
        return reward, values


def _sober_prices(model: Dynamics, mixture: Mixture, forfeit: float, target: Array) -> Array:
    """The plan's prices, but no more than its reward without bonuses per unit of cost.

    Bonuses grow with the price and the price with the bonuses, so without this they could chase each other.
    """
    rewards = [follow(model, Choices.certain(each.actions))[0][0] for each in mixture.corners]
    gain = max(mixture.shares @ (np.array(rewards) - forfeit), 0)
    return np.minimum(mixture.prices, gain / np.maximum(target, 1e-6))


@kernel
def _add_bonuses(
    model: Dynamics,
    visits: Array,
    charge: Array,
    noise: Array,
    widest: float,
    ceiling: Array,
    optimism: _Optimism,
    reward: Array,
    values: Array,
) -> None:
    """`noise` is the variance of a pair's priced payoff, and `widest` that of a fair coin over its range."""
    width, doubt, hope, first_hope = optimism
    _, n_states, n_actions = model.available.shape
    later, variance = np.zeros(n_states), np.zeros((n_states, n_actions))
    for step in range(model.horizon - 1, -1, -1):
        at, q = layer(model.available, step), values[step]
        # A few equal samples show no variance, so each pair borrows one sample's worth from all the others.
        pooled, pairs = widest, 1.0
        for state in range(n_states):
            for action in range(n_actions):
                n = visits[at, state, action]
                if model.available[at, state, action] and n > 0:
                    pair, mean, square = (at * n_states + state) * n_actions + action, 0.0, 0.0
                    for move in range(model.first[pair], model.first[pair + 1]):
                        value = later[model.target[move]]
                        mean += model.chance[move] * value
                        square += model.chance[move] * value * value
                    q[state, action] = model.reward[at, state, action] + mean
                    variance[state, action] = max(square - mean * mean, 0.0) + noise[at, state, action]
                    pooled, pairs = pooled + variance[state, action], pairs + (n - 1) / n
        pooled /= pairs
        for state in range(n_states):
            best = -np.inf
            for action in range(n_actions):
                if model.available[at, state, action]:
                    n, price = visits[at, state, action], charge[at, state, action]
                    weight = doubt[at, state, action]
                    bonus = first_hope[step]
                    if n > 0:
                        bonus = width[at, state, action] * math.sqrt(variance[state, action] + pooled / n)
                        bonus += max(weight * (hope[step] - q[state, action]), 0.0) * np.sign(weight)
                        bonus = min(bonus, max(ceiling[step] - q[state, action] + price, 0.0))
                    reward[step, state, action] = model.reward[at, state, action] + bonus
                    q[state, action] += bonus - price
                    best = max(best, q[state, action])
            later[state] = best if best > -np.inf else 0.0
