"""Pricing one-step requests whose actions are described: the latest requests stand for those to come."""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.actions import Range, point_count, range_features
from budgetrl.core.features import Features
from budgetrl.core.spec import Spec, action_columns, bounds_at_ends
from budgetrl.models.recent_actions import FEATURES, PLACE, REQUEST
from budgetrl.models.samples import Samples
from budgetrl.planning.feature_oracle import PricedOracle, no_values, of_best_action
from budgetrl.policies.rule import PricedRule, appraised
from budgetrl.policies.strategy import Requests


def recent_requests(spec: Spec, samples: Samples, most: int, most_actions: int) -> Requests:
    """The newest first. There are at most so many, with about so many actions in all."""
    (states, steps, offered), rows = samples.recent.layer(0), samples.actions.of_whole_requests()
    age, place = samples.recent.added[0] - 1 - rows[:, REQUEST].astype(int), rows[:, PLACE].astype(int)
    is_kept = (age >= 0) & (age < len(states))
    rows, age, place, columns = rows[is_kept], age[is_kept], place[is_kept], action_columns(spec)
    sizes = np.full(
        len(states), point_count(spec.actions) if isinstance(spec.actions, Range) else offered.shape[1]
    )
    if isinstance(spec.actions, Features):
        sizes[:] = 0
        np.maximum.at(sizes, age, place + 1)
    elif len(age) and not isinstance(spec.actions, Range):  # Earlier requests' features are no longer known.
        sizes[age.max() + 1 :] = 0
    ages = np.flatnonzero(sizes)[:most]
    fits = np.maximum.accumulate(sizes[ages]) * np.arange(len(ages)) < most_actions
    ages, size = ages[fits], sizes[ages[fits]].max(initial=2)

    features, offered = np.full((len(ages), size, columns.width), np.nan), offered[ages]
    if isinstance(spec.actions, Range):  # A warm start's states come with no actions.
        ends = bounds_at_ends(spec)[0]
        ends = ends[states[ages, 0].astype(int) if len(ends) > 1 else 0 * ages]
        features, offered = (
            range_features(spec.actions, columns, size, ends),
            np.ones((len(ages), size), bool),
        )
    elif isinstance(spec.actions, Features):
        offered = np.zeros((len(ages), size), bool)
    is_kept = np.isin(age, ages) & (place < size)
    at = ages.searchsorted(age[is_kept]), place[is_kept]
    features[at], offered[at] = rows[is_kept, FEATURES:], True
    return Requests(steps[ages], states[ages], np.zeros((len(ages), len(spec.cost_names))), offered, features)


class OneStep(PricedOracle):
    def __init__(self, rule: PricedRule, requests: Requests, weights: Array) -> None:
        """Each request stands for as many episodes as its weight says."""
        steps, states, spent, offered, features = requests
        found = appraised(rule, steps, states, spent, offered, features)
        self._payoffs, self._rewards, self._offered = found.payoffs, found.rewards, offered.T
        self._weights = weights
        least = self._payoffs[0].min(axis=0, where=self._offered, initial=np.inf)
        super().__init__(no_values(rule.payoffs, rule.moves), float(least @ self._weights))

    def _solve(self, objective: Array) -> tuple[Array, Array]:
        return of_best_action(objective, self._payoffs, self._offered) @ self._weights, self._values.weights[
            0
        ]

    def _plain_reward(self, objective: Array, with_bonuses: float) -> float:
        payoffs = np.vstack([self._payoffs, self._rewards[None]])
        return float(of_best_action(np.append(objective, 0), payoffs, self._offered)[-1] @ self._weights)
