"""A policy that takes amounts, on a log whose amounts are in bands.

Each amount is scored as its band. It is seldom the band's mean, so the figures are then moved along the slope
between the neighbouring bands, and the intervals are widened to reach the unmoved figures too.
"""

import contextlib
from typing import cast

import numpy as np

from budgetrl.base.checks import Array, real
from budgetrl.base.errors import InputError
from budgetrl.core.actions import Range, actions_in_words
from budgetrl.core.bands import Bands
from budgetrl.core.features import Features
from budgetrl.core.labels import Label, Labels, matched
from budgetrl.core.log import Log, recoded, states_by_row
from budgetrl.policies.policy import Policy, in_bands, in_range, requests_for
from budgetrl.policies.policy_functions import PolicyFunction, checked_answer

_LEAST_ROWS = 10  # of a band that a slope goes by
_SAMPLED = 2000  # rows, in whose states the amounts are compared with their bands' means


def for_actions_of(
    log: Log, policy: Policy | PolicyFunction
) -> tuple[Policy | PolicyFunction, Array | float]:
    """Where the log's actions are numbers in a range, each of the policy's stands for its band.

    Also returns the (1 + M,) effect on an episode of the difference.
    """
    if isinstance(policy, Policy) and isinstance(policy.actions, Features):
        raise InputError(f"the policy chooses among candidates, and {log.name} has no column `candidates`")
    if (bands := log._bands) is None:
        if isinstance(policy, Policy) and isinstance(policy.actions, Range):
            raise InputError(
                f"{log.name} was read with listed actions: give read_log actions=brl.{policy.actions}"
            )
        return policy, 0.0
    labels = Labels("action", [*log.actions, "(far from all that were logged)"])
    if isinstance(policy, Policy):
        if isinstance(policy.actions, Labels):
            numbers = np.array([real("the policy's action", _as_number(each)) for each in policy.actions])
            policy = in_range(policy, cast(Range, log.action_range), numbers)
        elif not isinstance(policy.actions, Range) or policy.actions.low.size > 1:
            raise InputError(
                f"the policy has {actions_in_words(policy.actions)}, and {log.name} single numbers"
            )
        return in_bands(policy, bands, labels), _effect(log, bands, policy)
    function = policy

    def by_band(step: int, state: Label) -> Label:
        chances: dict[Label, float] = {}
        for action, chance in checked_answer(function(step, state), step, state):
            label = labels[bands.positions(np.array(real("the policy's action", action))).item()]
            chances[label] = chances.get(label, 0) + chance
        return chances

    return by_band, _effect(log, bands, function)


def _as_number(label: Label) -> Label:
    """A file's labels are text."""
    with contextlib.suppress(ValueError, TypeError):
        return float(label)
    return label


def _effect(log: Log, bands: Bands, policy: Policy | PolicyFunction) -> Array | float:
    rows, some = log._rows, np.random.default_rng(0).permutation(len(log))[:_SAMPLED]
    counts = np.bincount(rows.action, minlength=len(bands.means))
    is_known = counts >= min(_LEAST_ROWS, counts.max())
    if is_known.sum() < 2:
        return 0.0
    means = np.column_stack([np.bincount(rows.action, each, len(counts)) for each in rows.payoffs.T])
    slopes = np.zeros((len(counts) + 1, means.shape[1]))
    slopes[:-1][is_known] = np.gradient(
        means[is_known] / counts[is_known, None], bands.means[is_known], axis=0
    )
    amounts, chances = _amounts(log, some, policy)
    band = bands.positions(amounts)
    return (
        (chances * (amounts - np.append(bands.means, 0)[band]))
        @ slopes[band]
        * len(log)
        / len(some)
        / log.episodes
    )


def _amounts(log: Log, rows: Array, policy: Policy | PolicyFunction) -> Array:
    """(2, n) all that it may take in these rows, and their chances."""
    steps, states = log._rows.step[rows], log._rows.state[rows]
    if not isinstance(policy, Policy):
        asked = zip(steps.tolist(), states_by_row(log, rows), strict=True)
        answers = [each for at in asked for each in checked_answer(policy(*at), *at)]
        return np.array([(real("the policy's action", x), chance) for x, chance in answers]).reshape(-1, 2).T
    if isinstance(policy.states, Features):
        states = recoded(log, states, policy.states)
    else:
        states = matched(cast(Labels, log.states), policy.states)[states]
        steps, states = steps[states >= 0], states[states >= 0]
    requests = requests_for(policy, steps, states)
    chances = policy._strategy.choose(requests).table(requests.offered.shape[1])
    return np.array([cast(Array, requests.action_features)[..., 0].ravel(), chances.ravel()])
