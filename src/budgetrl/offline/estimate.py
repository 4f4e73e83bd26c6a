"""The model that a log estimates, under any weighting of its episodes, and the cautious plan on it."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array, require_memory
from budgetrl.base.jit import kernel
from budgetrl.io.logs import Log
from budgetrl.model.outcomes import offsets
from budgetrl.model.policy import Choices
from budgetrl.planning.dynamics import Dynamics, expected, layer
from budgetrl.planning.induction import follow, mix, policy_values
from budgetrl.planning.plans import thrifty_oracle
from budgetrl.planning.search import best_mixture


class Tally(NamedTuple):
    """Weighted sums over a log."""

    visits: Array  # (pairs,)
    sums: Array  # (pairs, 1 + M)
    moves: Array  # (moves,)
    starts: Array  # (S,)


class Estimator:
    """Each state keeps to its supported actions: those seen `min_visits` times, or else its most frequent."""

    def __init__(self, log: Log, horizon: int, min_visits: int, time_varying: bool) -> None:
        self.log, self.horizon = log, horizon
        self.shape = layers, states, actions = (
            horizon if time_varying else 1,
            len(log.states),
            len(log.actions),
        )
        self.payoffs = 1 + log.cost.shape[1]
        what = f"a fit with a horizon of {horizon:,}, {states:,} states and {actions:,} actions"
        require_memory(what, 64.0 * self.payoffs * states * (horizon + layers * actions))
        self.episodes = int((log.step == 0).sum())

        # Rows are reduced to outcomes: a pair and what followed it, where state S is the episode's end.
        key = log.step * np.int64(states) * time_varying + log.state
        key *= actions
        key += log.action
        key *= states + 1
        key += np.where(log.terminated, states, log.next_state)
        outcomes = np.unique(key)
        self._outcome = outcomes.searchsorted(key).astype(np.int32)
        self._pair, target = np.divmod(outcomes, states + 1)
        self._is_move = target < states
        self._target = target[self._is_move].astype(np.uint32)
        self._first = offsets(self._pair[self._is_move], layers * states * actions)

        self.unweighted = self.tally(np.ones(self.episodes))
        self.visits = self.unweighted.visits.reshape(self.shape)
        most_visits = self.visits.max(axis=2, keepdims=True)
        self.supported = self.visits >= np.clip(most_visits, 1, min_visits)
        self._worst_step = np.array([min(log.reward.min(), 0), *log.cost.max(axis=0)])

    def tally(self, weights: Array) -> Tally:
        """`weights` has an entry for each episode."""
        log, pairs = self.log, len(self._first) - 1
        by_outcome, starts = np.zeros((len(self._pair), 1 + self.payoffs)), np.zeros(self.shape[1])
        _sum_by_outcome(log.step, log.state, self._outcome, log.reward, log.cost, weights, by_outcome, starts)
        by_pair = np.stack([np.bincount(self._pair, column, pairs) for column in by_outcome.T], axis=1)
        return Tally(by_pair[:, 0], by_pair[:, 1:], by_outcome[self._is_move, 0], starts)

    def model(self, tally: Tally) -> Dynamics:
        """A move to a state in which nothing was logged ends the episode, after one worst step."""
        visits = np.maximum(tally.visits, 1e-300)
        pair = self._pair[self._is_move]
        chance, means = tally.moves / visits[pair], tally.sums / visits[:, None]
        next_layer = pair // (self.shape[1] * self.shape[2]) + (self.shape[0] > 1)
        is_unlogged = ~np.append(self.supported.any(axis=2), np.ones((1, self.shape[1]), bool), axis=0)
        means += (
            np.bincount(pair, chance * is_unlogged[next_layer, self._target], len(visits))[:, None]
            * self._worst_step
        )
        means = means.reshape(*self.shape, -1)
        start = tally.starts / tally.starts.sum()
        reward, cost = np.ascontiguousarray(means[..., 0]), np.ascontiguousarray(means[..., 1:])
        return Dynamics(
            self.horizon,
            start,
            self.supported,
            reward,
            cost,
            self._first,
            self._target,
            chance,
            np.ones(self.horizon),
        )

    def standard_errors(self, model: Dynamics, policy: Choices) -> Array:
        """(L, S, A, 1 + M): of each pair's payoff plus the policy's value after it.

        The variance is pooled over pairs: a pair's own is least reliable just where it matters, when it has
        few samples and they all happen to be good.
        """
        log, occupancy = self.log, follow(model, policy)[1]
        means = self.unweighted.sums / np.maximum(self.unweighted.visits, 1)[:, None]
        payoffs = [model.reward, *np.moveaxis(model.cost, -1, 0)]
        variances = []
        for i, (payoff, logged) in enumerate(zip(payoffs, [log.reward, *log.cost.T], strict=True)):
            payoff_variance = max(logged @ logged - self.unweighted.visits @ means[:, i] ** 2, 0) / len(
                logged
            )
            variances.append(
                payoff_variance
                + _future_variance(model, policy, occupancy, policy_values(model, policy, payoff))
            )
        return np.sqrt(np.array(variances) / np.maximum(self.visits, 1)[..., None])


def plan(model: Dynamics, limits: Array, shift: Array | None = None) -> tuple[Choices, bool]:
    """The best policy after (L, S, A, 1 + M) `shift` is taken off rewards and added to costs, and whether
    it meets the limits."""
    if shift is not None:
        model = model._replace(reward=model.reward - shift[..., 0], cost=model.cost + shift[..., 1:])
    mixture = best_mixture(thrifty_oracle(model), limits, tolerance=1e-5)
    return mix(model, mixture.corners, mixture.shares), mixture.feasible


@kernel
def _sum_by_outcome(
    step: Array,
    state: Array,
    outcome: Array,
    reward: Array,
    cost: Array,
    weights: Array,
    sums: Array,
    starts: Array,
) -> None:
    episode = -1
    for row in range(len(step)):
        if step[row] == 0:
            episode += 1
            starts[state[row]] += weights[episode]
        sums[outcome[row], 0] += weights[episode]
        sums[outcome[row], 1] += weights[episode] * reward[row]
        for i in range(cost.shape[1]):
            sums[outcome[row], 2 + i] += weights[episode] * cost[row, i]


@kernel
def _future_variance(model: Dynamics, policy: Choices, occupancy: Array, values: Array) -> float:
    """The variance of the next state's value, averaged over the policy's steps."""
    _, n_states, n_actions = model.available.shape
    total, steps = 0.0, 0.0
    for step in range(model.horizon):
        later = values[step + 1]
        squared = later * later
        for state in range(n_states):
            for k in range(policy.actions.shape[2]):
                flow = occupancy[step, state] * policy.weights[step, state, k]
                if flow > 0:
                    pair = (layer(model.available, step) * n_states + state) * n_actions + policy.actions[
                        step, state, k
                    ]
                    total += flow * max(
                        expected(model, pair, squared) - expected(model, pair, later) ** 2, 0.0
                    )
                    steps += flow
    return total / steps
