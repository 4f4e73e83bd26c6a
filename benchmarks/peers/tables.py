"""LightGBM on whole tables."""

import time

import numpy as np

from benchmarks.peers import isolated, remembered
from benchmarks.peers.features import encoded, pacing_price
from benchmarks.problems.trials import WEEKS, weekly_campaign, weekly_share, wide_trial


def _boosted(leaves=31, trees=100, least=20):
    from lightgbm import LGBMRegressor

    return LGBMRegressor(num_leaves=leaves, n_estimators=trees, min_child_samples=least, n_jobs=1, verbose=-1)


@remembered
@isolated("lightgbm==4.7.0", "scikit-learn")
def refitted_weekly(family, rows, seed, leaves, trees, least, is_shared):
    """A model for each action, or one that is shared. A tenth of the rows get a random action, and the
    others the best at the price that spends the rest. It is told the costs."""
    campaign, rng = weekly_campaign(family, rows, seed), np.random.default_rng(seed)
    (inputs, _), taken = encoded(campaign.columns, "ranks"), np.zeros(WEEKS * rows, int)
    count = len(campaign.actions)
    for week in np.arange(len(taken)).reshape(WEEKS, -1):
        past, costs, scores = np.arange(week[0]), campaign.mean_cost[week], rng.random((rows, count))
        rewards = campaign.reward[past, taken[past]]
        if len(past) and is_shared:
            model = _boosted(leaves, trees, least).fit(np.column_stack([inputs[past], taken[past]]), rewards)
            scores = 1e-6 * scores + np.transpose(
                [model.predict(np.column_stack([inputs[week], 0 * week + a])) for a in range(count)]
            )
        for action in range(count * bool(len(past) and not is_shared)):
            own = taken[past] == action
            scores[:, action] *= 1e-6
            if own.sum() > 1:
                scores[:, action] += (
                    _boosted(leaves, trees, least).fit(inputs[past][own], rewards[own]).predict(inputs[week])
                )
        is_random, drawn = rng.random(rows) < 0.1, rng.integers(count, size=rows)
        left = campaign.budget / WEEKS - costs[is_random, drawn[is_random]].sum()
        price = pacing_price(scores[~is_random], costs[~is_random], left / (~is_random).sum(), 0)
        taken[week] = np.where(is_random, drawn, (scores - price * costs).argmax(axis=1))
    return weekly_share(campaign, taken)


@isolated("lightgbm==4.7.0", "scikit-learn")
def seconds_to_predict(rows):
    """With its default settings, a model for each action, and one thread."""
    (inputs, taken, rewards, _), others = wide_trial(20_000, 0), wide_trial(rows, 1)[0]
    models = [
        _boosted().fit(inputs[taken == action], rewards[taken == action]) for action in range(taken.max() + 1)
    ]
    began = time.process_time()
    for model in models:
        model.predict(others)
    return time.process_time() - began
