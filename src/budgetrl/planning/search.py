"""The best mixture of deterministic policies under cost limits, by column generation.

    maximise Σ wⱼ·rewardⱼ   subject to   Σ wⱼ·costsⱼ ≤ limits,   Σ wⱼ = 1,   w ≥ 0

has a column for every deterministic policy but only a row for each limit. The simplex method needs only
the column that improves most at the current dual prices, and backward induction on reward − prices·costs
finds it. With one cost, each pivot is the intersection of the two corners that bracket the limit.

The simplex is written out because a learner solves thousands of these programs of two or three rows, and
a call to a general solver takes longer than the backward induction does.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.model.choices import Choices
from budgetrl.planning.dynamics import Dynamics
from budgetrl.planning.induction import Corner, corner, mix

# Called with a weight on reward and (M,) prices; returns the corner that is best for them.
Oracle = Callable[[float, Array], Corner]

_ROUNDING = 1e-12  # On the scaled program, whose entries are about 1.
_FINER, _NUDGE = 1e-4, 1e-7
_MOST_PIVOTS = 100_000


class Stopping(NamedTuple):
    """Under a hard budget, episodes may be left unplayed."""

    reward: float  # what an unplayed episode earns
    budgets: Array  # (M,) caps on the mean cost over all episodes, played or not


class Mixture(NamedTuple):
    corners: list[Corner]
    shares: Array  # sums to the share of episodes that are played
    prices: Array  # (M,)
    feasible: bool  # if not, this is the best mixture under limits that were raised as little as possible

    @property
    def reward(self) -> float:
        return float(self.shares @ [each.reward for each in self.corners])

    @property
    def costs(self) -> Array:
        return sum(
            (w * each.costs for w, each in zip(self.shares, self.corners, strict=True)), 0 * self.prices
        )


def best_mixture(
    oracle: Oracle,
    limits: Array,
    stopping: Stopping | None = None,
    known: Iterable[Corner] = (),
    tolerance: float = _ROUNDING,
) -> Mixture:
    """Solve the program above, to within `tolerance` of the reward.

    `limits` (M,) cap the mean cost of the played episodes and are infinite for uncapped costs. The search
    starts from the `known` corners.
    """
    if np.isinf(limits).all() and stopping is None:
        return Mixture([oracle(1.0, np.zeros(len(limits)))], np.ones(1), np.zeros(len(limits)), True)
    corners = list(known) or [oracle(1.0, np.zeros(len(limits)))]
    program = _Program(corners, limits, stopping)
    feasible = program.reach_limits(oracle)
    prices = program.optimise(oracle, 1.0, tolerance)
    shares = program.solution()
    used = [j for j in program.corners if shares[j] > _ROUNDING]
    found = Mixture([program.corners[j] for j in used], shares[used], prices, feasible)
    # One enormous cost or reward, such as a "forbidden" action's, may have set a scale that hid all the
    # others.
    if found.corners and program.is_too_coarse_for(found.corners):
        return best_mixture(oracle, limits, stopping, found.corners, tolerance)
    return found


def marginal_prices(
    oracle: Oracle, best: Mixture, limits: Array, stopping: Stopping | None = None
) -> tuple[Array, float | None]:
    """(M,) what one more unit of each cap buys; and if only one is capped, the cap up to which that holds.

    At a corner of the frontier, any price between its two slopes is optimal, so a little more is tried.
    """
    caps = limits if stopping is None else np.minimum(limits, stopping.budgets)
    prices, capped = best.prices.copy(), np.flatnonzero(np.isfinite(caps))
    is_tight = best.costs >= caps * (1 - _NUDGE)
    if (
        len(best.corners) + (best.shares.sum() < 1 - _NUDGE) <= is_tight.sum()
        or best.shares.min(initial=1) < _NUDGE
    ):
        for i in np.flatnonzero(is_tight & (prices > 0)):
            size = caps[i] or oracle(1.0, 0 * prices).costs[i]
            more = (np.arange(len(caps)) == i) * _NUDGE * size
            later = stopping and stopping._replace(budgets=stopping.budgets + more)
            prices[i] = best_mixture(oracle, limits + more, later, best.corners).prices[i]
    if len(capped) != 1 or prices[capped[0]] == 0:
        return prices, None
    return prices, float(oracle(1.0, prices * (1 - _NUDGE)).costs[capped[0]])


def least_costs(oracle: Oracle, costs: int) -> Array:
    """(M,) each cost's own minimum."""
    return np.array([oracle(0, price).costs @ price for price in np.eye(costs)])


def policy_within(model: Dynamics, limits: Array) -> Choices:
    """The best policy under the limits, or the nearest to meeting them."""
    mixture = best_mixture(partial(corner, model), limits, tolerance=1e-6)
    return mix(model, mixture.corners, mixture.shares)


class _Program:
    """The scaled program. Columns: a slack a limit, the excess over all limits, stopping, the corners.

    Costs enter as their difference from the limit, which keeps corners that crowd around it distinct.
    """

    def __init__(self, corners: list[Corner], limits: Array, stopping: Stopping | None) -> None:
        caps = limits if stopping is None else np.concatenate([limits, stopping.budgets])
        rows = np.flatnonzero(np.isfinite(caps))
        self.n_costs = len(limits)
        self.cost_of_row = rows % len(limits)
        self.caps = caps[rows]
        scales = np.where((found := self._scales(corners)) > 0, found, 1.0)
        self.cost_scale, self.reward_scale = scales[:-1], float(scales[-1])
        self.bounds = np.append(np.zeros(len(rows)), 1.0)

        self.excess = n = len(rows)
        self.columns = np.eye(n + 1)
        self.columns[:, n] = [-1.0] * n + [0.0]
        self.rewards = np.zeros(n + 1)
        self.corners: dict[int, Corner] = {}
        if stopping is not None:
            # An unplayed episode saves budget, but makes no room under a limit on the played ones.
            self._append(np.where(rows < len(limits), self.caps, 0.0), stopping.reward)
        for each in corners:
            self._add(each)
        self.basis = [*range(n), len(self.rewards) - 1]
        overshoot = self.columns[:, -1] - self.bounds
        if overshoot.max() > 0:
            self.basis[overshoot.argmax()] = self.excess

    def _scales(self, corners: list[Corner]) -> Array:
        """Of each row, and then of the reward. 0 where all figures are."""
        costs = np.max([self.caps, *(each.costs[self.cost_of_row] for each in corners)], axis=0)
        return np.append(costs, max(abs(each.reward) for each in corners))

    def is_too_coarse_for(self, corners: list[Corner]) -> bool:
        needed = self._scales(corners)
        return bool(((needed > 0) & (needed < _FINER * np.append(self.cost_scale, self.reward_scale))).any())

    def _append(self, costs: Array, reward: float) -> None:
        columns = np.ones((len(self.columns), len(self.rewards) + 1))
        columns[:, :-1], columns[:-1, -1] = self.columns, (costs - self.caps) / self.cost_scale
        self.columns, self.rewards = columns, np.concatenate([self.rewards, [reward / self.reward_scale]])

    def _add(self, found: Corner) -> None:
        self.corners[len(self.rewards)] = found
        self._append(found.costs[self.cost_of_row], found.reward)

    def solution(self) -> Array:
        values = np.zeros(len(self.rewards))
        values[self.basis] = np.linalg.solve(self.columns[:, self.basis], self.bounds)
        return values

    def reach_limits(self, oracle: Oracle) -> bool:
        """Minimise the excess, and raise the limits by what remains of it. True if that is nothing."""
        if self.excess in self.basis:
            self.optimise(oracle, 0.0, _ROUNDING)
        if self.excess not in self.basis:
            return True
        remaining = self.solution()[self.excess]
        self.bounds[:-1] += remaining
        row = self.basis.index(self.excess)
        self.basis[row] = int(abs(np.linalg.inv(self.columns[:, self.basis])[row, :-1]).argmax())
        return bool(remaining <= 100 * _ROUNDING)

    def optimise(self, oracle: Oracle, weight: float, tolerance: float) -> Array:
        """Maximise reward (weight 1) or minimise the excess (weight 0). Returns the (M,) prices."""
        for _ in range(_MOST_PIVOTS):
            objective = weight * self.rewards
            objective[self.excess] = weight - 1
            basis, in_basis = self.columns[:, self.basis], objective[self.basis]
            duals = np.linalg.solve(basis.T, in_basis)
            if weight == 0 and self.excess not in self.basis:
                return self._prices(duals)
            improving = _gains(objective, self.columns, duals) > 0
            improving[[*self.basis, self.excess]] = False
            if improving.any():
                # Bland's rule, the first improving column, cannot cycle.
                self._pivot(int(improving.argmax()), basis)
                continue
            self._add(oracle(weight, prices := self._prices(duals)))
            enough = tolerance * abs(in_basis).max() * weight
            if _gains(weight * self.rewards[-1], self.columns[:, -1], duals, enough) <= 0:
                return prices
            self._pivot(len(self.rewards) - 1, basis)
        raise ArithmeticError("the price search did not settle; please report this problem")

    def _prices(self, duals: Array) -> Array:
        by_row = np.maximum(duals[:-1], 0) * self.reward_scale / self.cost_scale
        return np.bincount(self.cost_of_row, by_row, self.n_costs).astype(float)

    def _pivot(self, entering: int, basis: Array) -> None:
        rates, values = np.linalg.solve(
            basis, np.array([self.columns[:, entering], self.bounds]).T
        ).T.tolist()
        floor = _ROUNDING * max(map(abs, rates))
        blocking = [row for row, rate in enumerate(rates) if rate > floor]
        leaving = min(blocking, key=lambda row: (max(values[row], 0) / rates[row], self.basis[row]))
        self.basis[leaving] = entering


def _gains(objective: Array, columns: Array, duals: Array, enough: float = 0.0) -> Array:
    """What each column would add per unit, beyond both `enough` and the rounding in that figure."""
    rounding = _ROUNDING * (abs(objective) + abs(duals) @ abs(columns) + 1e-3)
    return objective - duals @ columns - np.maximum(rounding, enough)
