"""EconML on randomised trials of the families in `campaigns.py`. It runs in an environment of its own.

Each line of standard input is a JSON job, and gets a line with its result. EconML is told the true expected
cost of every action, and its threshold is set on the very visitors that it is scored on.
"""

import json
import sys

import numpy as np
from campaigns import CAMPAIGNS, best_total, blind_share
from feature_peers import encoded, pacing_price

ROWS, OTHERS = 100_000, 50_000


def trial(family, seed):
    """The campaign, the actions that its first rows drew, and the campaign of the other visitors."""
    campaign = CAMPAIGNS[family](seed, ROWS + OTHERS)
    others = campaign._replace(
        columns={name: each[ROWS:] for name, each in campaign.columns.items()},
        mean_reward=campaign.mean_reward[ROWS:],
        mean_cost=campaign.mean_cost[ROWS:],
        budget=campaign.budget * OTHERS / (ROWS + OTHERS),
    )
    return campaign, np.random.default_rng(seed).integers(len(campaign.actions), size=ROWS), others


def captured(others, taken):
    """Of perfect targeting's gain over the best blind policy, where both may overspend as much as this."""
    reward, cost = (each[np.arange(OTHERS), taken].sum() for each in (others.mean_reward, others.mean_cost))
    best = best_total(others.mean_reward, others.mean_cost, max(cost, others.budget))
    blind = blind_share(others._replace(budget=max(cost, others.budget))) * best
    return (reward - blind) / (best - blind)


def result(family, seed, final, size):
    from econml.dr import DRLearner, ForestDRLearner, LinearDRLearner
    from lightgbm import LGBMRegressor
    from sklearn.dummy import DummyClassifier

    def boosted(leaves, trees):
        return LGBMRegressor(
            num_leaves=leaves, n_estimators=trees, min_child_samples=200, max_bin=63, verbose=-1
        )

    campaign, taken, others = trial(family, seed)
    rows, is_category = encoded(campaign.columns, "ranks")
    levels = [rows[:, [j]] == np.arange(1, rows[:, j].max() + 1) for j in np.flatnonzero(is_category)]
    rows = np.column_stack([np.nan_to_num(rows[:, ~is_category]), *levels])
    shared = {
        "model_regression": boosted(31, 100),
        "model_propensity": DummyClassifier(),
        "random_state": seed,
    }
    learner = {
        "linear": lambda: LinearDRLearner(**shared),
        "boosted": lambda: DRLearner(model_final=boosted(*size), **shared),
        "forest": lambda: ForestDRLearner(n_estimators=48, min_samples_leaf=size, n_jobs=1, **shared),
    }[final]()
    learner.fit(campaign.reward[np.arange(ROWS), taken], taken, X=rows[:ROWS], inference=None)
    effects = np.column_stack([np.zeros(OTHERS), learner.const_marginal_effect(rows[ROWS:])])
    price = pacing_price(effects, others.mean_cost, others.budget / OTHERS, 0)
    return captured(others, (effects - price * others.mean_cost).argmax(axis=1))


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(result(**json.loads(line))), flush=True)
