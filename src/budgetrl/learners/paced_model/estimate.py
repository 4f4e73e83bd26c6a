"""The model that paced-model plans on, in units that come from the data."""

from typing import NamedTuple, cast

import numpy as np

from budgetrl.base.checks import LARGEST, Array
from budgetrl.core.floors import Floors
from budgetrl.core.labels import Labels
from budgetrl.core.spec import Spec, worst_costs
from budgetrl.learners.prices import nearest_payoffs
from budgetrl.learners.task import best_returns
from budgetrl.models.dynamics import Dynamics
from budgetrl.models.positions import positions_of
from budgetrl.models.posterior import Posterior, posterior
from budgetrl.models.summary import Moves, Summary
from budgetrl.planning.search import Mixture

STAND_IN_HORIZON = 100  # steps that stand for an episode, where the problem never ends
_LEAST_UNIT = 1 / LARGEST  # so that no amount overflows when it is scaled, and no square underflows


class Scale(NamedTuple):
    """A reward r becomes (r − shift)/reward, and a cost c becomes c/cost."""

    shift: float
    reward: float
    cost: Array  # (M,)
    worst: Array  # (L, S, A, M) scaled: the most that each action is thought to cost
    best: float  # scaled: the most reward that the spec allows in a step

    def rewards(self, values: Array) -> Array:
        return on_grid((values - self.shift) / self.reward)

    def costs(self, values: Array) -> Array:
        return on_grid(values / self.cost)

    def floors(self, floors: Floors, steps: float) -> Floors:
        """For the scaled totals of so many steps."""
        return floors.in_units(np.append(self.reward, self.cost), self.shift * steps)

    def nearest(self, mixture: Mixture, steps: float) -> Array:
        """As `TablePlan.nearest`, from its scaled totals."""
        if not len(payoffs := nearest_payoffs(mixture, len(self.cost))):
            return payoffs
        return np.append(
            payoffs[0] * self.reward + self.shift * steps * mixture.shares.sum(), payoffs[1:] * self.cost
        )


class Estimate(NamedTuple):
    """All in the scale's units."""

    seen: Summary
    scale: Scale
    posterior: Posterior
    model: Dynamics  # the posterior mean, in which no episode is cut short


def on_grid(scaled: Array) -> Array:
    """A change of units alters only the last bits, which must not break ties."""
    return np.rint(scaled * 2.0**28) * 2.0**-28


def scale_of(seen: Summary, spec: Spec) -> Scale:
    shift, reward = reward_units(seen, spec)
    worst = worst_costs(spec)
    worst = np.broadcast_to(worst if len(seen.visits) > 1 else worst.max(axis=0), seen.highest[..., 1:].shape)
    used = part_of_bounds_used(seen, worst)
    cost = np.where(spec.max_cost > 0, np.maximum(spec.max_cost * used, _LEAST_UNIT), 1.0)
    best = float(on_grid((best_returns(spec)[-1] - shift) / reward))
    return Scale(shift, reward, cost, on_grid(worst * (used / cost)), best)


def reward_units(seen: Summary, spec: Spec) -> tuple[float, float]:
    """The shift and the unit that put the rewards seen in [0, 1], or the declared ones while all are equal.

    Where episodes can end early, adding to every reward changes the best policy, so nothing is shifted.
    """
    tried = seen.visits > 0
    low, high = (
        (seen.lowest[tried, 0].min(), seen.highest[tried, 0].max()) if tried.any() else spec.reward_range
    )
    shift = 0.0 if seen.ends_early else float(low)
    units = (max(abs(a - shift), abs(b - shift)) for a, b in ((low, high), spec.reward_range, (0, 0)))
    return shift, float(next((unit for unit in units if unit > max(1e-12 * abs(shift), _LEAST_UNIT)), 1.0))


def part_of_bounds_used(seen: Summary, worst: Array) -> Array:
    """(M,) the highest cost ÷ declared bound so far, or 1 if nothing has cost yet."""
    used = (seen.highest[..., 1:] / np.where(worst > 0, worst, np.inf)).max(axis=(0, 1, 2))
    return np.where(used > 0, used, 1.0)


def estimate_of(seen: Summary, spec: Spec, available: Array) -> Estimate:
    scale = scale_of(seen, spec)
    seen = _scaled(seen, scale)._replace(starts=with_new_starts(seen.starts, available[0]))
    fitted = posterior(seen, available, scale.worst, positions_of(cast(Labels, spec.states)))
    pair, reached, ends, chance, _ = fitted.branches
    moves = Moves(pair[~ends], reached[~ends], chance[~ends])
    return Estimate(seen, scale, fitted, seen.dynamics(available, on_grid(fitted.payoffs), moves))


def _scaled(seen: Summary, scale: Scale) -> Summary:
    shift, unit = np.append(scale.shift, 0 * scale.cost), np.append(scale.reward, scale.cost)
    means, lowest, highest = on_grid((np.array([seen.means, seen.lowest, seen.highest]) - shift) / unit) * (
        seen.visits[..., None] > 0
    )
    branches = seen.branches._replace(payoffs=on_grid((seen.branches.payoffs - shift) / unit))
    variances = on_grid(seen.variances / unit**2)
    return seen._replace(means=means, variances=variances, lowest=lowest, highest=highest, branches=branches)


def with_new_starts(starts: Array, available: Array) -> Array:
    """(S,). The states where at most one episode has begun share their weight evenly (after Good and Turing).

    Where most requests are of a new kind, a plan for the known kinds alone would not keep the pace.
    """
    is_rare = (starts <= 1) & available.any(axis=1)
    return np.where(is_rare, starts[is_rare].sum() / max(is_rare.sum(), 1), starts)
