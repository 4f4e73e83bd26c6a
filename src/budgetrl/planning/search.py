"""The best mixture of deterministic policies under cost limits, by column generation.

    maximise Σ wⱼ·rewardⱼ   subject to   Σ wⱼ·costsⱼ ≤ limits,   Σ wⱼ = 1,   w ≥ 0

has a column for every deterministic policy but only a row for each limit. The simplex method needs only
the column that improves most at the current dual prices, and backward induction on reward − prices·costs
finds it. With one cost, each pivot is the intersection of the two corners that bracket the limit.

The simplex is written out because a learner solves thousands of these programs of two or three rows, and
a call to a general solver takes longer than the backward induction does. Every search ends, whatever the
oracle returns: it has a fixed number of pivots, and then gives the best mixture so far.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.floors import NO_FLOORS, Floors
from budgetrl.models.dynamics import Dynamics
from budgetrl.planning.induction import Corner, corner, follow, mix
from budgetrl.planning.signed import Oracle, WithFloors, measured_by, payoffs_of
from budgetrl.policies.choices import Choices

_SMALL_RATE = 1e-6  # of a pivot's largest
_ROUNDING = 1e-12  # On the scaled program, whose entries are about 1.
_TINY = 1e-200  # Dividing by less could overflow.
_OF_PRICES = 1e-10  # the tolerance of a search for a price alone
_FINER, _MOST_SCALES, _NUDGE = 1e-4, 80, 1e-7
_DIGITS, _PIVOTS_PER_DIGIT = 12, 60  # for each row
# With many limits, the program's own prices swing widely. So after some calls the oracle is first asked at
# prices that are pulled towards those of the best bound so far (Wentges smoothing).
_PLAIN_CALLS, _PULLS = 30, (0.8, 0.4, 0.0)
_BIAS_ROUNDS = 3
_FIRM = 1e-6  # Where not all can be met, a cap gives way by this part of what a floor does.


class Stopping(NamedTuple):
    """Under a hard budget, episodes may be left unplayed."""

    reward: float  # what an unplayed episode earns
    budgets: Array  # (M,) caps on the mean cost over all episodes, played or not
    costs: Array | float = 0.0  # (M,) of an unplayed episode, which only a floor makes other than 0


class Mixture(NamedTuple):
    corners: list[Corner]
    shares: Array  # sums to the share of episodes that are played
    prices: Array  # (M,)
    feasible: bool  # if not, this is the best mixture under limits that were raised as little as possible
    precision: float = _ROUNDING  # to which the search had fallen by its end
    meets_floors: bool = True  # if not, it comes as near to them as the limits allow

    @property
    def reward(self) -> float:
        return float(self.shares @ [each.reward for each in self.corners])

    @property
    def costs(self) -> Array:
        return sum(
            (w * each.costs for w, each in zip(self.shares, self.corners, strict=True)), 0 * self.prices
        )

    @property
    def payoffs(self) -> Array:
        return np.append(self.reward, self.costs)

    def bias(self) -> Array:
        """(1 + M,) the part of its payoffs that is bonuses or margins."""
        pairs = zip(self.shares, self.corners, strict=True)
        biases = (w * (payoffs_of(each) - each.unbiased()) for w, each in pairs if each.unbiased)
        return sum(biases, np.zeros(1 + len(self.prices)))


def best_mixture(
    oracle: Oracle,
    limits: Array,
    stopping: Stopping | None = None,
    known: Iterable[Corner] = (),
    tolerance: float = _ROUNDING,
    floors: Floors = NO_FLOORS,
) -> Mixture:
    """Solve the program above, to within `tolerance` of the reward.

    `limits` (M,) cap the mean cost of the played episodes and are infinite for uncapped costs. The search
    starts from the `known` corners. The `floors` are on the mean over all episodes. They give way to the
    limits, and make the prices net ones, which may be negative.
    """
    if np.isinf(limits).all() and stopping is None and not floors.are_given:
        return Mixture([oracle(1.0, np.zeros(len(limits)))], np.ones(1), np.zeros(len(limits)), True)
    corners = list(known) or [oracle(1.0, np.zeros(len(limits)))]
    if not floors.are_given:
        return _search(oracle, limits, stopping, corners, tolerance, np.ones(len(limits)))[0]
    floors = floors.sized_for(np.max([abs(payoffs_of(each)) for each in corners], axis=0))
    bias = np.zeros(len(floors.bounds))
    for _ in range(_BIAS_ROUNDS):  # A floor is raised by as much as the oracle flatters it.
        aims = floors._replace(bounds=floors.bounds + (allowed_for := bias))
        found = _above_floors(WithFloors(oracle, aims), limits, stopping, corners, tolerance)
        bias, corners = floors.signed_costs(found.bias()), found.corners or corners
        if abs(bias - allowed_for).max() <= tolerance:
            break
    return found


def best_of(totals: Array, weight: float, prices: Array) -> Corner:
    """The oracle for a few policies, whose (K, 1 + M) totals are listed."""
    best = (totals @ np.append(weight, -prices)).argmax()
    return Corner(totals[best, 0], totals[best, 1:], np.array(best))


def _search(
    oracle: Oracle,
    limits: Array,
    stopping: Stopping | None,
    corners: list[Corner],
    tolerance: float,
    give: Array,
) -> tuple[Mixture, Array]:
    """Also returns the (M,) amounts by which it raised the limits that stood in the way."""
    for _ in range(_MOST_SCALES):
        program = _Program(corners, limits, stopping, give=give)
        feasible = program.reach_limits(oracle)
        prices = program.optimise(oracle, 1.0, tolerance)
        shares = program.solution()
        used = [j for j in program.corners if shares[j] > _ROUNDING]
        corners = [program.corners[j] for j in used]
        # One enormous cost or reward, such as a "forbidden" action's, may have set a scale that hid all the
        # others.
        if not (corners and program.is_too_coarse_for(corners)):
            break
    return Mixture(corners, shares[used], prices, feasible, program.precision), program.raised


def _above_floors(
    oracle: WithFloors, limits: Array, stopping: Stopping | None, known: list[Corner], tolerance: float
) -> Mixture:
    """A floor that cannot be met is lowered to what can, and the search is repeated for the others' sake."""
    costs, floors, corners = len(limits), oracle.floors, list(map(oracle.extended, known))
    aims, meets_floors = np.ones(len(floors.bounds)), True
    give = floors.limits_with(np.full(costs, _FIRM))
    while True:
        if stopping is None:
            caps = np.append(limits, aims), None
        else:
            unplayed = floors.appended(np.append(stopping.reward, np.zeros(costs)))[1:]
            budgets = Stopping(stopping.reward, np.append(stopping.budgets, aims), unplayed)
            caps = np.append(limits, aims + np.inf), budgets  # type: ignore[assignment]
        found, raised = _search(oracle, *caps, corners, tolerance, give)
        meets_floors &= found.feasible
        is_lowered = (raised > 0) & (give == 1)
        give[is_lowered] = _FIRM
        if found.feasible or not is_lowered.any() or give.max() < 1:
            break
        aims, corners = aims + (raised * is_lowered)[costs:], found.corners or corners
    corners = [each._replace(costs=each.costs[:costs]) for each in found.corners]
    sizes = np.max([abs(each.costs) for each in (*known, *corners)], axis=0)
    feasible = bool((raised[:costs] <= 100 * _FIRM * sizes).all())
    return Mixture(
        corners, found.shares, oracle.net(1.0, found.prices)[1], feasible, found.precision, meets_floors
    )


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
        sizes = caps if caps.all() else np.where(caps > 0, caps, oracle(1.0, 0 * prices).costs)
        program = _Program(best.corners or [oracle(1.0, prices)], limits, stopping, sizes)
        program.reach_limits(oracle)
        program.optimise(oracle, 1.0, _OF_PRICES)
        for i in np.flatnonzero(is_tight & (prices > 0)).tolist():
            prices[i] = program.price_beyond(oracle, i, _NUDGE * sizes[i])
    if len(capped) != 1 or prices[capped[0]] == 0:
        return prices, None
    return prices, float(oracle(1.0, prices * (1 - _NUDGE)).costs[capped[0]])


def unmet_limits(oracle: Oracle, limits: Array, known: list[Corner]) -> Array:
    """(M,) flags of the limits that no mixture meets together. At least one limit must be finite."""
    program = _Program(known, limits, None)
    prices = program.optimise(oracle, 0.0, _ROUNDING)
    return (prices > 0) & (program.excess in program.basis)


def least_costs(oracle: Oracle, costs: int) -> Array:
    """(M,) each cost's own minimum."""
    return np.array([oracle(0, price).costs @ price for price in np.eye(costs)])


def policy_within(
    model: Dynamics, limits: Array, floors: Floors = NO_FLOORS, unbiased: Dynamics | None = None
) -> Choices:
    """The best policy under the limits, or the nearest to them. Floors count on the `unbiased` model."""
    oracle = measured_by(
        partial(corner, model), lambda actions: follow(unbiased or model, Choices.certain(actions))[0]
    )
    mixture = best_mixture(oracle, limits, tolerance=1e-6, floors=floors)
    return mix(model, mixture.corners, mixture.shares)


class _Program:
    """The scaled program. Columns: a slack a limit, the excess over all limits, stopping, the corners.

    Costs enter as their difference from the limit, which keeps corners that crowd around it distinct.
    """

    def __init__(
        self,
        corners: list[Corner],
        limits: Array,
        stopping: Stopping | None,
        sizes: Array | None = None,
        give: Array | None = None,
    ) -> None:
        """`sizes` (M,) are the least scales of the costs, and `give` (M,) their parts of the excess."""
        caps = limits if stopping is None else np.concatenate([limits, stopping.budgets])
        rows = np.flatnonzero(np.isfinite(caps))
        self.n_costs = len(limits)
        self.cost_of_row = rows % len(limits)
        self.caps = caps[rows]
        self.sizes = self.caps if sizes is None else np.maximum(self.caps, sizes[self.cost_of_row])
        self.pivots, self.patience = 0, _PIVOTS_PER_DIGIT * (len(rows) + 1)
        scales = np.where((found := self._scales(corners)) > _TINY, found, 1.0)
        self.cost_scale, self.reward_scale = scales[:-1], float(scales[-1])
        self.bounds = np.append(np.zeros(len(rows)), 1.0)

        self.excess = n = len(rows)
        self.columns = np.eye(n + 1)
        self.give, self.raised = np.ones(n) if give is None else give[self.cost_of_row], np.zeros(len(limits))
        self.columns[:, n] = np.append(-self.give, 0.0)
        self.rewards = np.zeros(n + 1)
        self.corners: dict[int, Corner] = {}
        if stopping is not None:
            # An unplayed episode saves budget, but makes no room under a limit on the played ones.
            unplayed = (stopping.costs + np.zeros(len(limits)))[self.cost_of_row]
            self._append(np.where(rows < len(limits), self.caps, unplayed), stopping.reward)
        for each in corners:
            self._add(each)
        self.basis = [*range(n), len(self.rewards) - 1]
        overshoot = self.columns[:-1, -1] / self.give
        if overshoot.max(initial=0) > 0:
            self.basis[overshoot.argmax()] = self.excess

    @property
    def precision(self) -> float:
        """A smaller gain counts as rounding. A long search is chasing just that, so it gives up digits."""
        return _ROUNDING * 10 ** min(self.pivots // self.patience, _DIGITS)

    def _scales(self, corners: list[Corner]) -> Array:
        """Of each row, and then of the reward. 0 where all figures are."""
        costs = np.max([self.sizes, *(abs(each.costs[self.cost_of_row]) for each in corners)], axis=0)
        return np.append(costs, max(abs(each.reward) for each in corners))

    def is_too_coarse_for(self, corners: list[Corner]) -> bool:
        needed = self._scales(corners)
        present = np.append(self.cost_scale, self.reward_scale)
        return bool(((needed > _TINY) & (needed < _FINER * present)).any())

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
            prices = self.optimise(oracle, 0.0, _ROUNDING)
        if self.excess not in self.basis:
            return True
        remaining = self.solution()[self.excess]
        self.bounds[:-1] += remaining * self.give
        worth = prices[self.cost_of_row] * self.cost_scale
        is_in_the_way = worth > 1e-9 * worth.max()
        np.maximum.at(self.raised, self.cost_of_row, is_in_the_way * remaining * self.give * self.cost_scale)
        row = self.basis.index(self.excess)
        self.basis[row] = int(abs(np.linalg.inv(self.columns[:, self.basis])[row, :-1]).argmax())
        return bool(remaining <= 100 * self.precision)

    def optimise(self, oracle: Oracle, weight: float, tolerance: float) -> Array:
        """Maximise reward (weight 1) or minimise the excess (weight 0). Returns the (M,) prices."""
        shift = self.columns[:, self.basis] @ np.sqrt(np.arange(2, 2 + len(self.basis)))
        centre, bound, calls = np.zeros(len(self.basis)), np.inf, 0
        for _ in range(_DIGITS * self.patience):
            self.pivots += 1
            objective = weight * self.rewards
            objective[self.excess] = weight - 1
            basis, in_basis = self.columns[:, self.basis], objective[self.basis]
            duals = np.linalg.solve(basis.T, in_basis)
            if weight == 0 and self.excess not in self.basis:
                return self._prices(duals)
            gains = _gains(objective, self.columns, duals, self.precision)
            gains[[*self.basis, self.excess]] = 0
            if gains.max() > 0:
                self._pivot(int(gains.argmax()), basis, shift)
                continue
            enough = tolerance * abs(in_basis).max() * weight
            for pull in _PULLS if calls >= _PLAIN_CALLS else (0.0,):
                asked, calls = duals + pull * (centre - duals), calls + 1
                self._add(oracle(weight, prices := self._prices(asked)))
                reward, column = weight * self.rewards[-1], self.columns[:, -1]
                if (most := reward + asked @ (self.bounds - column)) < bound:
                    centre, bound = asked, most
                if _gains(reward, column, duals, self.precision, enough) > 0:
                    break
            else:
                return prices
            self._pivot(len(self.rewards) - 1, basis, shift)
        return self._prices(duals)

    def price_beyond(self, oracle: Oracle, cost: int, more: float) -> float:
        """From the optimum, the cost's price once its caps are raised. The optimum is then restored."""
        optimum = self.basis.copy(), self.bounds.copy()
        for row in np.flatnonzero(self.cost_of_row == cost).tolist():
            if row not in self.basis:  # With its slack in the basis, a row can be relaxed freely.
                basis = self.columns[:, self.basis]
                self._pivot(row, basis, basis.sum(axis=1))
            self.bounds[row] += more / self.cost_scale[row]
        price = self.optimise(oracle, 1.0, _OF_PRICES)[cost]
        self.basis, self.bounds = optimum
        return float(price)

    def _prices(self, duals: Array) -> Array:
        by_row = np.maximum(duals[:-1], 0) * self.reward_scale / self.cost_scale
        return np.bincount(self.cost_of_row, by_row, self.n_costs).astype(float)

    def _pivot(self, entering: int, basis: Array, shift: Array) -> None:
        """Among rows that block at the same step, the one leaves that would block first if the bounds were
        moved a little along `shift`. That prevents cycles, and avoids dividing by a tiny rate."""
        sides = np.array([self.columns[:, entering], self.bounds, shift]).T
        rates, values, shifts = np.linalg.solve(basis, sides).T.tolist()
        floor = _ROUNDING * (largest := max(map(abs, rates)))
        if any(floor < rate < _SMALL_RATE * largest for rate in rates):
            # Where the basis is nearly singular, such a rate may be rounding alone.
            floor = largest * np.clip(
                10 * np.finfo(float).eps * np.linalg.cond(basis), _ROUNDING, _SMALL_RATE
            )
        blocking = [row for row, rate in enumerate(rates) if rate > floor]
        step = min((max(values[row], 0) + _ROUNDING) / rates[row] for row in blocking)
        tied = [row for row in blocking if values[row] / rates[row] <= step]
        self.basis[min(tied, key=lambda row: abs(shifts[row]) / rates[row])] = entering


def _gains(objective: Array, columns: Array, duals: Array, precision: float, enough: float = 0.0) -> Array:
    """What each column would add per unit, beyond both `enough` and the rounding in that figure."""
    rounding = precision * (abs(objective) + abs(duals) @ abs(columns) + 1e-3)
    return objective - duals @ columns - np.maximum(rounding, enough)
