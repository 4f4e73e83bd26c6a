"""paced-model under a cap on every episode.

What an action does is learned once, whatever has been spent. The plan then works out the arithmetic: it is
made on states × levels of spending, from the costs that came with each next state.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.floors import Floors
from budgetrl.core.outcomes import ENDS
from budgetrl.core.spec import worst_costs
from budgetrl.learners.paced_model.estimate import Estimate, Scale
from budgetrl.learners.task import Task, episode_cap, spending_grid
from budgetrl.models.dynamics import Dynamics
from budgetrl.models.summary import Summary
from budgetrl.planning.induction import corner, follow, mix
from budgetrl.planning.levels import Charges, by_level, within_cap
from budgetrl.planning.search import best_mixture, policy_within
from budgetrl.policies.choices import Choices
from budgetrl.policies.spending_grid import Grid
from budgetrl.policies.strategy import Lookup

_FEWEST_LEVELS, _MOST_LEVELS, _MOST_WORK = 16, 64, 3e6  # where costs lie on no grid; cells in a pass
_EXACT_FACTOR = 4  # A grid that needs no rounding may have this many times more.
_DOUBTFUL = 20  # outcomes, below which a policy to deploy allows for one at the worst cost
_RESAMPLES, _RISK_MARGIN = 12, 1.0  # The margin is in standard deviations.


class Spends(NamedTuple):
    """Outcomes with their costs in the user's units, in any order. A pair's chances sum to 1."""

    pair: Array
    target: Array  # or ENDS
    chance: Array
    cost: Array  # (N, M)
    is_seen: Array

    def joined(self, other: "Spends") -> "Spends":
        """Without the outcomes that have no chance."""
        both = list(map(np.concatenate, zip(self, other, strict=True)))
        return Spends(*(each[both[2] > 0] for each in both))


def cost_grain(task: Task) -> Array | None:
    """Finer than any grid that a plan uses."""
    if not (cap := episode_cap(task)).is_given:
        return None
    parts = 4 * (_EXACT_FACTOR * _MOST_LEVELS) ** (1 / np.isfinite(cap.budget).sum())
    return np.where(cap.budget > 0, cap.budget, task.spec.max_cost) / parts


def learning_grid(seen: Summary, task: Task) -> Grid:
    cells = task.spec.horizon * (seen.visits.size + len(seen.moves.pair)) / len(seen.visits)
    most = np.clip(_MOST_WORK / cells, _FEWEST_LEVELS, max(_MOST_LEVELS, 2 * task.spec.horizon))
    return spending_grid(task, seen.branches.payoffs[:, 1:], most, _EXACT_FACTOR * most)


def at_levels(model: Dynamics, spends: Spends, grid: Grid, scale: Scale, task: Task) -> Dynamics:
    """Its last cost is the chance of going over the cap. Without a grid, that is 0."""
    if not len(grid.cap):
        return model._replace(cost=np.pad(model.cost, [(0, 0)] * 3 + [(0, 1)]))
    idle = min(task.spec.reward_range[0], 0)
    model = model._replace(idle=float(scale.rewards(np.array(idle))))
    larger = by_level(model, grid, _charges(spends, grid))
    if task.risk:
        return larger
    # A dead end that is only guessed at must not rule an action out, or it would never be tried.
    known = by_level(model, grid, _charges(Spends(*(each[spends.is_seen] for each in spends)), grid))
    return larger._replace(available=within_cap(known, grid.fitting(worst_costs(task.spec)))[0].available)


def _charges(spends: Spends, grid: Grid) -> Charges:
    """A cost between two whole units is shared between them, which keeps its mean. Rounding it up would
    overstate a long episode's cost by half a unit per step."""
    pair, target, chance, units = *spends[:3], spends.cost / grid.unit
    for i in np.flatnonzero(np.isfinite(grid.cap)):
        units = np.minimum(units, grid.top + 1)
        part = (units[:, i] + 1e-5) % 1 - 1e-5
        units[:, i], is_split = np.rint(units[:, i] - part), part > 1e-5
        higher = units[is_split] + (np.arange(len(grid.cap)) == i)
        pair, target = np.append(pair, pair[is_split]), np.append(target, target[is_split])
        units = np.vstack([units, higher])
        chance = np.append(chance * (1 - part * is_split), (chance * part)[is_split])
    return Charges(pair, target, chance, units.astype(np.int64))


def spends_of(seen: Summary, estimate: Estimate) -> Spends:
    """A move that its pair has made costs what it did, and any other what the model expects."""
    guess, own, scale = estimate.posterior.branches, seen.branches, estimate.scale
    keys, own_keys = ((each.pair * len(seen.starts) + each.reached) * 2 + each.ends for each in (guess, own))
    branch, costs = keys.searchsorted(own_keys), len(scale.cost)
    made = np.bincount(branch, own.chance, len(keys))
    target, chance = (
        np.where(guess.ends, ENDS, guess.reached),
        own.chance * guess.chance[branch] / made[branch],
    )
    known = Spends(own.pair, target[branch], chance, own.payoffs[:, 1:], own.chance > 0)
    cost = estimate.model.cost.reshape(-1, costs)[guess.pair] + guess.payoffs[:, 1:]
    cost = _in_units(cost.clip(0, scale.worst.reshape(-1, costs)[guess.pair]), scale)
    return known.joined(Spends(guess.pair, target, guess.chance * (made == 0), cost, made > 0))


def _in_units(cost: Array, scale: Scale) -> Array:
    """Scaled costs are rounded, and must not come out a little above a whole unit."""
    return np.maximum(cost - 2.0**-28, 0) * scale.cost


def capped_policy(seen: Summary, estimate: Estimate, task: Task, limits: Array, floors: Floors) -> Lookup:
    """To deploy. The estimate has the cautious rewards and costs, and `limits` (M,) are scaled."""
    (_, scale, _, model), grid = estimate, learning_grid(seen, task)
    spends = _with_worst_case(spends_of(seen, estimate), seen, scale)
    larger = at_levels(model, spends, grid, scale, task)
    if not (task.risk and len(grid.cap)):
        return Lookup(policy_within(larger, np.append(limits, np.inf), floors), grid)

    # A policy that is chosen for its estimated risk has a higher true one. The bootstrap shows by how much.
    rng, excesses = np.random.default_rng(task.seed), []
    for _ in range(_RESAMPLES):
        weight = rng.gamma(spends.chance * seen.visits.ravel()[spends.pair].clip(1)) + 1e-300
        resampled = spends._replace(chance=weight / np.bincount(spends.pair, weight)[spends.pair])
        claimed, choices = _within_risk(
            at_levels(model, resampled, grid, scale, task), limits, floors, task.risk
        )
        excesses.append(follow(larger, choices)[0][-1] - claimed)
    margin = max(np.mean(excesses) + _RISK_MARGIN * np.std(excesses), 0)
    aim = task.risk * task.risk / (task.risk + margin)
    return Lookup(_within_risk(larger, limits, floors, aim)[1], grid)


def _within_risk(larger: Dynamics, limits: Array, floors: Floors, risk: float) -> tuple[float, Choices]:
    best = best_mixture(partial(corner, larger), np.append(limits, risk), tolerance=1e-3, floors=floors)
    return best.costs[-1], mix(larger, best.corners, best.shares)


def _with_worst_case(spends: Spends, seen: Summary, scale: Scale) -> Spends:
    """Half a sample's worth of a seldom seen pair's outcomes cost the most that it is thought to."""
    visits = seen.visits.ravel()[spends.pair]
    part = np.where(visits < _DOUBTFUL, 0.5 / (0.5 + visits), 0)
    worst = np.maximum(_in_units(scale.worst.reshape(-1, len(scale.cost))[spends.pair], scale), spends.cost)
    dearest = spends._replace(chance=spends.chance * part, cost=worst)
    return spends._replace(chance=spends.chance * (1 - part)).joined(dearest)
