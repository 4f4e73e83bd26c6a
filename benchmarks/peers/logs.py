"""Other ways to a policy from a log, and the data of a published challenge."""

import numpy as np

from benchmarks.peers import isolated, remembered
from benchmarks.peers.features import encoded, pacing_price
from benchmarks.problems.trials import OTHERS, campaign_trial, captured

_PENALTIES = np.logspace(-2, 4, 25)


def ridge(x, y):
    """Its predictions as a function. The penalty is the one with the least leave-one-out error."""
    left, values, right = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    along = left.T @ (y - y.mean())

    def error(penalty):
        kept = values**2 / (values**2 + penalty)
        return np.mean(((y - y.mean() - left @ (kept * along)) / (1 - 1 / len(y) - left**2 @ kept)) ** 2)

    weights = right.T @ (along * values / (values**2 + min(_PENALTIES, key=error)))
    return lambda new: y.mean() + (new - x.mean(axis=0)) @ weights


@remembered
@isolated("econml==0.17.1", "lightgbm==4.7.0")
def econml(family, rows, seed, final, size):
    """It is told every action's true expected cost, and sets its threshold on the visitors that score it."""
    from econml.dr import DRLearner, ForestDRLearner, LinearDRLearner
    from lightgbm import LGBMRegressor
    from sklearn.dummy import DummyClassifier

    def boosted(leaves, trees):
        return LGBMRegressor(
            num_leaves=leaves, n_estimators=trees, min_child_samples=200, max_bin=63, verbose=-1
        )

    campaign, taken, others = campaign_trial(family, rows, seed)
    inputs, is_category = encoded(campaign.columns, "ranks")
    levels = [inputs[:, [j]] == np.arange(1, inputs[:, j].max() + 1) for j in np.flatnonzero(is_category)]
    inputs = np.column_stack([np.nan_to_num(inputs[:, ~is_category]), *levels])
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
    learner.fit(campaign.reward[np.arange(rows), taken], taken, X=inputs[:rows], inference=None)
    effects = np.column_stack([np.zeros(OTHERS), learner.const_marginal_effect(inputs[rows:])])
    price = pacing_price(effects, others.mean_cost, others.budget / OTHERS, 0)
    return captured(others, (effects - price * others.mean_cost).argmax(axis=1))


@isolated("--no-deps", "causallib==0.10.0", "numpy", "scipy")
def acic_folder():
    """Where causallib keeps its ten settings of the 2016 Atlantic Causal Inference Conference challenge."""
    from importlib.metadata import distribution

    return str(distribution("causallib").locate_file("causallib/datasets/data/acic_challenge_2016"))
