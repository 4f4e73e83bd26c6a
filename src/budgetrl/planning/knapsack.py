"""The program behind a list, and the prices that solve its relaxation.

    maximise Σ value·x   where  Σ use·x ≤ limit in every ledger,  Σ over actions x = count in every kind

is a multiple-choice knapsack. At given prices each kind of row takes its best action by itself, so the dual
has one variable for each limit. It is piecewise linear. With softmax in place of max it is smooth, and the
search follows its minimum as the temperature falls. Only rows near a tie take part, which are ever fewer.
"""

from typing import NamedTuple

import numpy as np
import scipy

from budgetrl.base.checks import Array

TABLE, NOBODY, FIRST_ACCOUNT = range(3)  # the ledgers
_COOLING, _COLDEST, _MOST_ROUNDS = 8, 1e-8, 60
_DECIDED = 16.0  # temperatures, by which an action leads where the others' chances no longer count
_BLUR = 1e-6  # of the limits' worth: what may be lost to the softmax
_HIGHEST, _HIGHEST_SOFT = 1e7, 1e4  # prices, in typical values for a typical use
_SAMPLE = 4000  # kinds for each limit, which are enough at a temperature of 1
_ACCURACY, _MOST_STEPS = 0.02, 150


class Knapsack(NamedTuple):
    """J kinds of row, K actions, R resources and L ledgers. The table's ledger pays for every action."""

    values: Array  # (K, J), −inf for an action that is not allowed
    uses: Array  # (R, K, J)
    payers: Array  # (K, J) or (1, J) the other ledger that pays
    counts: Array  # (J,)
    limits: Array  # (L, R), infinite where there is none
    is_soft: Array  # (R,)

    def among(self, kinds: Array | slice) -> "Knapsack":
        return Knapsack._make([*(np.ascontiguousarray(each[..., kinds]) for each in self[:4]), *self[4:]])

    def charges(self, prices: Array) -> Array:
        """(K, J) at (L, R) prices."""
        total = np.zeros(self.values.shape)
        for uses, own in zip(self.uses, prices.T, strict=True):
            if own.any():
                total += uses * (own[TABLE] + own[self.payers] if own[NOBODY:].any() else own[TABLE])
        return total

    def used(self, taken: Array) -> Array:
        """(L, R) if so many rows of each kind, (K, J), take each action."""
        used = np.zeros(self.limits.shape)
        for resource, uses in enumerate(self.uses):
            amounts = uses * taken
            if len(used) > FIRST_ACCOUNT:
                by_payer = amounts if len(self.payers) > 1 else amounts.sum(axis=0)
                used[:, resource] = np.bincount(self.payers.ravel(), by_payer.ravel(), len(used))
            used[TABLE, resource] = amounts.sum()
        return used

    def regrets(self, prices: Array) -> Array:
        """(K, J) by how much each action trails its kind's best."""
        scores = self.values - self.charges(prices)
        return scores.max(axis=0) - scores

    def best(self, regrets: Array) -> Array:
        """(K, J) counts, with each kind's rows on its first action that has no regret."""
        return (np.arange(len(regrets))[:, None] == regrets.argmin(axis=0)) * self.counts

    def typical_value(self) -> float:
        """Of the differences between a kind's actions. The values of each kind's best are 0."""
        return _typical(self.values)

    def typical_uses(self) -> Array:
        return np.array([_typical(each) for each in self.uses])


def _typical(numbers: Array) -> float:
    sizes = abs(numbers[:, :: 1 + numbers.shape[1] // _SAMPLE])
    sizes = sizes[(sizes > 0) & (sizes < np.inf)]
    return float(sizes.mean() if len(sizes) else abs(numbers[np.isfinite(numbers)]).max()) or 1.0


def relaxed(problem: Knapsack) -> tuple[Array, Array]:
    """(L, R) prices, and (K, J) chances that are optimal if a row may be split."""
    value, units = problem.typical_value(), problem.typical_uses()
    highest = np.where(problem.is_soft, _HIGHEST_SOFT, _HIGHEST) * value / units * np.isfinite(problem.limits)
    prices, temperature, kinds = np.zeros(highest.shape), value, len(problem.counts)
    while (stride := int(kinds * (temperature / value) / (_SAMPLE * np.count_nonzero(highest)))) > 1:
        sample = problem.among(slice(None, None, stride))
        sample = sample._replace(limits=problem.limits * sample.counts.sum() / problem.counts.sum())
        prices = _smoothed(sample, prices, highest, temperature, units)
        temperature /= _COOLING
    regrets, is_near = problem.regrets(prices), np.full(kinds, temperature == value)
    for _ in range(_MOST_ROUNDS):
        is_near |= np.count_nonzero(regrets < _DECIDED * temperature, axis=0) > 1
        decided = problem.best(regrets) * ~is_near
        near = problem._replace(limits=problem.limits - problem.used(decided)).among(is_near)
        # Far from here, the decided rows would change their minds.
        reach = np.inf if is_near.all() else _DECIDED * temperature / units
        found = _smoothed(near, prices, highest, temperature, units, reach)
        regrets, moved, prices = problem.regrets(found), abs(found - prices), found
        is_wrong = ((decided > 0) & (regrets > 0)).any(axis=0)
        if is_wrong.any() or (moved >= 0.999 * reach).any():
            is_near |= is_wrong
            temperature *= 2 if (moved >= 0.999 * reach).any() else 1
        elif temperature < _COLDEST * value or _is_sharp(
            problem, regrets[:, is_near], is_near, prices, temperature
        ):
            break
        else:
            temperature, is_near = temperature / _COOLING, np.zeros(kinds, bool)
    return prices, _softmax(-regrets / temperature)[0]


def _is_sharp(problem: Knapsack, regrets: Array, among: Array, prices: Array, temperature: float) -> bool:
    lost = (_softmax(-regrets / temperature)[0] * np.where(regrets < np.inf, regrets, 0)).sum(
        axis=0
    ) @ problem.counts[among]
    return bool(lost <= _BLUR * (prices[prices > 0] @ abs(problem.limits[prices > 0])))


def _softmax(scores: Array) -> tuple[Array, Array]:
    """(K, J) chances, and the (J,) smoothed maxima."""
    most = scores.max(axis=0)
    weights = np.exp(scores - most)
    total = weights.sum(axis=0)
    return weights / total, most + np.log(total)


def _smoothed(
    problem: Knapsack,
    start: Array,
    highest: Array,
    temperature: float,
    units: Array,
    reach: Array | float = np.inf,
) -> Array:
    """The prices within `reach` of the start that minimise the dual at this temperature."""
    scores, is_limited = -problem.regrets(start) / temperature, highest > 0
    chances = _softmax(scores)[0]
    curvature = problem._replace(uses=problem.uses**2).used(problem.counts * chances * (1 - chances))
    scale = np.sqrt(curvature + 0.05 * units**2)[is_limited]
    limits, step = problem.limits[is_limited], np.zeros(start.shape)

    def dual(position: Array) -> tuple[float, Array]:
        step[is_limited] = position / scale
        chances, maxima = _softmax(scores - problem.charges(step))
        slack = limits - problem.used(chances * problem.counts)[is_limited]
        return maxima @ problem.counts + step[is_limited] @ limits, slack / scale

    ends = np.maximum(-start, -reach), np.minimum(highest - start, reach)
    found = scipy.optimize.minimize(
        dual,
        np.zeros(len(scale)),
        jac=True,
        method="L-BFGS-B",
        bounds=scipy.optimize.Bounds(*(each[is_limited] * scale / temperature for each in ends)),
        options={"gtol": _ACCURACY, "ftol": 0.0, "maxiter": _MOST_STEPS, "maxls": 50},
    )
    step[is_limited] = found.x / scale
    prices = start + temperature * step
    return np.where(prices > 1e-12 * start, prices, 0.0)
