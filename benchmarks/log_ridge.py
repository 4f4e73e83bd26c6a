"""Small trials with many features, and the plain rival there: one ridge regression for each action."""

import numpy as np

import budgetrl as brl

# Rows, features, and how many of those change the effect.
TRIALS = [(200, 20, 3), (200, 20, 20), (500, 50, 5), (500, 50, 50), (1000, 30, 10)]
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


def shares(rows, features, relevant, seed):
    """The parts of the best gain over the trial's coin that `fit` and the ridge regressions earn.

    The reward is linear in normal features. The base, the effect and the noise each have a variance of 1.
    """
    rng = np.random.default_rng([seed, rows, features, relevant])
    base, effect = rng.normal(size=(2, features)) * (np.arange(features) < [[features], [relevant]])
    base, effect = base / np.linalg.norm(base), effect / np.linalg.norm(effect)
    x, others = rng.normal(size=(rows, features)), rng.normal(size=(3000, features))
    action, names = rng.integers(2, size=rows), [f"x{j}" for j in range(features)]
    reward = x @ base + action * (0.2 + x @ effect) + rng.normal(size=rows)
    table = dict(zip(names, x.T, strict=True)) | {"action": action, "reward": reward}
    policy = brl.fit(brl.read_log(table, features=names, randomized=True)).policy
    ours = np.array(policy.assign(dict(zip(names, others.T, strict=True)), rng), int)
    untreated, treated = (ridge(x[action == each], reward[action == each])(others) for each in (0, 1))
    effects = 0.2 + others @ effect
    return [(taken - 0.5) @ effects / (abs(effects).sum() / 2) for taken in (ours, treated > untreated)]
