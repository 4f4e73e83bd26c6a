"""The model of a problem with features. Live learning and `fit` both get theirs from `fit_model`.

It is held as arrays, so that compiled code can ask it about one request, and a policy's file can store it.
"""

from typing import NamedTuple

from budgetrl.models.described import UNDESCRIBED, ActionModel, at_declared_bounds, fit_action_model
from budgetrl.models.fitting import Experience, Fitter
from budgetrl.models.moves import MoveModel, fit_moves
from budgetrl.models.payoffs import PayoffModel, fit_payoffs
from budgetrl.regression.predictor import Draws


class Model(NamedTuple):
    """What each action brings in a state, and where it leads.

    For many requests, ask `payoffs.means`, `payoffs.draws` and `moves.means`. For one request in compiled
    code, there are `find_payoffs` and `find_afterstates`. The spread of the draws is the uncertainty: the
    live learner explores by it, and `fit` sets by it how clear a gain must be.
    """

    payoffs: PayoffModel
    moves: MoveModel
    actions: ActionModel = UNDESCRIBED


def fit_model(experience: Experience, fit: Fitter, draws: Draws, passes: int = 1) -> Model:
    """Each of the `passes` over the payoffs starts from the last, as a live learner's next fit would."""
    is_described = experience.steps.action_features.shape[1] > 0
    scaled, scales = at_declared_bounds(experience) if is_described else (experience, UNDESCRIBED.scales)
    for _ in range(passes):
        payoffs = fit_payoffs(scaled, fit, draws)
    actions = fit_action_model(experience, payoffs, scales, fit, draws) if is_described else UNDESCRIBED
    return Model(payoffs, fit_moves(experience, fit), actions)
