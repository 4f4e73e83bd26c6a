"""What paced-model's plans share, whether the problem has episodes or never ends."""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.experience.offers import Offers
from budgetrl.experience.summary import Summary
from budgetrl.learners.paced import optimism
from budgetrl.learners.paced.estimate import Scale, estimated_model
from budgetrl.planning.dynamics import Dynamics
from budgetrl.planning.search import Mixture

TOLERANCE = 2e-3  # of the price search: far below the estimate's own error
HIGHEST_PRICE = 1e3  # scaled, for the penalties of a policy that cannot meet its limits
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


def at_cautious_costs(seen: Summary, scale: Scale, usable: Array) -> Dynamics:
    """With half a sample of the worst case in each cost."""
    model = estimated_model(seen, scale, usable, np.zeros(len(scale.cost)), overlapping=False)
    caution = optimism.worst_case_weight(seen)[..., None] * (model.cost > 0)
    return model._replace(cost=model.cost + caution * (scale.worst - model.cost))
