"""Empirical Bayes for a table of noisy means, so that a lucky few rows do not pass for a good action.

    mean(state, action) = level + state's effect + action's effect + pair's effect

Each kind of effect has a normal prior, whose variance MacKay's updates set by the evidence.
"""

import numpy as np

from budgetrl.base.checks import Array

_ROUNDS = 12
_MOST_ACTIONS = 100
_LEAST_VARIANCE = 1e-9  # of the first guess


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
        covariance = np.linalg.inv(
            np.diag(precision.sum(axis=0)) - share.T @ precision + centering / of_actions
        )
        by_action = covariance @ (precision * (values - (share * values).sum(axis=1, keepdims=True))).sum(
            axis=0
        )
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
    return estimates, (1 - trust) * of_pairs + (1 - trust) ** 2 * (
        state_variance if compares_rows else contrast_variance
    )
