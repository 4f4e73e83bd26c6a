"""What paced-model's plans share, whether the problem has episodes or never ends."""

from collections.abc import Callable

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.learners.paced_model import optimism
from budgetrl.learners.paced_model.estimate import Scale, estimated_model
from budgetrl.models.dynamics import Dynamics
from budgetrl.models.offers import Offers
from budgetrl.models.summary import Summary
from budgetrl.planning.search import Mixture

TOLERANCE = 2e-3  # of the price search: far below the estimate's own error
HIGHEST_PRICE = 1e3  # scaled, for the penalties of a policy that cannot meet its limits
_DOUBT = 1.5  # times the usual bonus, since an action that is written off may be the only way out
_WELL_KNOWN = 0.25  # the most that those bonuses may be of the costs so far
NEW_FIRST = 1e6  # scaled: where a plan's own action is ruled out, an untried one takes its place


def recent_masks(offers: Offers) -> Array | None:
    """(L, S, A) bits, if any state has had a mask. The plan then ranks actions, and expects those masks
    again."""
    return offers.history.copy() if offers.is_masked.any() else None


def bounded_prices(mixture: Mixture, gains: Array, target: Array) -> Array:
    """min(price, reward without bonuses ÷ cost), for the next bonuses.

    Bonuses grow with the price and the price with the bonuses, so without this they could chase each other.
    """
    return np.minimum(mixture.prices, max(mixture.shares @ gains, 0) / np.maximum(target, 1e-6))


def cost_bonuses(
    seen: Summary, model: Dynamics, rewards_at: Callable[[Array], Array], is_cornered: Array
) -> Array:
    """(L, S, A, M) to take off the costs that are `cornered`: each pair's bonus at a very high price, over
    that price. `rewards_at` gives the (1 or H, S, A) rewards with their bonuses at (M,) prices.

    There are none while the costs of most steps so far are in doubt, for then the corner is in doubt too.
    """
    found = np.zeros(model.cost.shape)
    for i in np.flatnonzero(is_cornered):
        bonus = rewards_at(HIGHEST_PRICE * np.eye(len(is_cornered))[i]) - model.reward
        bonus = _DOUBT * (bonus if len(bonus) == len(found) else bonus.mean(axis=0)) / HIGHEST_PRICE
        if np.vdot(seen.visits, bonus) <= _WELL_KNOWN * np.vdot(seen.visits, model.cost[..., i]):
            found[..., i] = bonus
    return found


def at_cautious_costs(seen: Summary, scale: Scale, usable: Array) -> Dynamics:
    """With half a sample of the worst case in each cost."""
    model = estimated_model(seen, scale, usable, np.zeros(len(scale.cost)), overlapping=False)
    caution = optimism.worst_case_weight(seen)[..., None] * (model.cost > 0)
    return model._replace(cost=model.cost + caution * (scale.worst - model.cost))
