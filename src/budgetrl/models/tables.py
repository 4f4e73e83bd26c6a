"""A model of listed states as tables, and empirical Bayes for their noisy means.

Shrinkage keeps a lucky few rows from passing for a good action:

    mean(state, action) = level + state's effect + action's effect + pair's effect

Each kind of effect has a normal prior, whose variance MacKay's updates set by the evidence.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from budgetrl.base.checks import Array

_ROUNDS = 12
_MOST_ACTIONS = 100
_LEAST_VARIANCE = 1e-9  # of the first guess


class TableModel(NamedTuple):
    """L is H if outcomes depend on the step, and else 1."""

    horizon: int
    counts: Array  # (L, S, A)
    mass: Array  # (L, S, A) the sums of the sample weights
    practice: Array  # (L, S, A) the logged frequencies
    payoffs: Array  # (L, S, A, 1 + M)
    moves: list[sparse.csr_array]  # L of (S·A, S). What a row leaves of 1 ends the episode.
    has_moves: Array  # (L, S, A)
    starts: Array  # (S,) sums of sample weights
    variances: Array  # (L, S, A) of each pair's estimated reward to go

    def layer(self, step: int) -> int:
        return min(step, len(self.moves) - 1)

    def completed(self, policy: Array, step: int) -> Array:
        """(S, A) from (H, S, A). The practice fills in where the policy has no action."""
        undecided = (1 - policy[step].sum(axis=1, keepdims=True)).clip(0)
        return policy[step] + undecided * self.practice[self.layer(step)]

    def futures(self, step: int, later: Array) -> Array:
        """(S, A, 1 + M) the mean of (S, 1 + M) `later` over next states."""
        return (self.moves[self.layer(step)] @ later).reshape(self.payoffs.shape[1:])

    def values(self, policy: Array) -> Array:
        """(H + 1, S, 1 + M)."""
        values = np.zeros((self.horizon + 1, *self.payoffs.shape[1::2]))
        for step in reversed(range(self.horizon)):
            totals = self.payoffs[self.layer(step)] + self.futures(step, values[step + 1])
            values[step] = np.einsum("sa,sap->sp", self.completed(policy, step), totals)
        return values

    def flows(self, policy: Array, entering: Array) -> Array:
        """(H, S, A) how often each action is taken, when (H, S) episodes enter."""
        flows, here = np.zeros(policy.shape), np.zeros(policy.shape[1])
        for step in range(self.horizon):
            flows[step] = (here + entering[step])[:, None] * self.completed(policy, step)
            here = flows[step].ravel() @ self.moves[self.layer(step)]
        return flows

    def no_policy(self) -> Array:
        return np.broadcast_to(0.0, (self.horizon, *self.counts.shape[1:]))


def shrunk(means: Array, noise: Array) -> tuple[Array, Array]:
    """(S, A) posterior means, and the variances that set actions apart within a state.

    `noise` is the variance of each mean, and infinite where there is none.
    """
    if means.shape[1] > max(len(means), _MOST_ACTIONS):  # The model is symmetric, and the work is cubic in A.
        estimates, variances = _shrunk(means.T, noise.T, compares_rows=True)
        return estimates.T, variances.T
    return _shrunk(means, noise, compares_rows=False)


def _shrunk(means: Array, noise: Array, compares_rows: bool) -> tuple[Array, Array]:
    is_seen, actions = np.isfinite(noise), means.shape[1]
    center = means[is_seen].mean()
    values, first_guess = np.where(is_seen, means - center, 0), means[is_seen].var()
    if first_guess < 1e-24 * center**2 + 1e-200:
        return np.full(means.shape, center), np.zeros(means.shape)
    of_pairs = of_states = of_actions = first_guess
    centering = np.eye(actions) - 1 / actions
    for _ in range(_ROUNDS):
        precision = 1 / (noise + of_pairs)
        state_variance = 1 / (precision.sum(axis=1, keepdims=True) + 1 / of_states)
        share = precision * state_variance
        information = np.diag(precision.sum(axis=0)) - share.T @ precision
        covariance = np.linalg.inv(information + centering / of_actions)
        within_states = values - (share * values).sum(axis=1, keepdims=True)
        by_action = covariance @ (precision * within_states).sum(axis=0)
        by_state = (share * (values - by_action)).sum(axis=1, keepdims=True)
        trust = of_pairs * precision
        by_pair = trust * (values - by_action - by_state)

        through_actions = share @ covariance
        state_spread = (through_actions * share).sum(axis=1, keepdims=True)
        fit_variance = state_variance + covariance.diagonal() - 2 * through_actions + state_spread
        contrast_variance = (centering @ covariance @ centering).diagonal()
        of_pairs, of_states, of_actions = (
            max((effects**2).sum() / max(settled, 1e-9), _LEAST_VARIANCE * first_guess)
            if settled > 1e-9
            else last
            for effects, settled, last in (
                (by_pair, (trust * (1 - precision * fit_variance)).sum(), of_pairs),
                (by_state, (1 - (state_variance + state_spread) / of_states).sum(), of_states),
                (centering @ by_action, actions - 1 - contrast_variance.sum() / of_actions, of_actions),
            )
        )
    estimates = np.where(noise == 0, means, center + by_action + by_state + by_pair)
    shared = state_variance if compares_rows else contrast_variance
    return estimates, (1 - trust) * of_pairs + (1 - trust) ** 2 * shared
