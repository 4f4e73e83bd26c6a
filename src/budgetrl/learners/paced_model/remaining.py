"""The work that is left of a run: the episodes still to start, and the open ones from where they stand."""

import numpy as np

from budgetrl.accounting.pace import unstarted
from budgetrl.base.checks import Array
from budgetrl.core.outcomes import spans
from budgetrl.learners.protocol import RemainingRun
from budgetrl.models.dynamics import Dynamics
from budgetrl.models.offers import Offers

_OF_ALL_HOURS = 0.05  # the weight of all first states so far, so that a rare one has a place in the plan


def starts_to_come(model: Dynamics, remaining_run: RemainingRun) -> Array:
    """(S,) the chances of first states, in the hours that are left if there is a calendar."""
    if (coming := remaining_run.forecasts.first_states) is None:
        return model.start
    states, _, weight = coming.sample(np.inf)
    in_those_hours = np.bincount(states[:, 0].astype(int), weight, len(model.start))
    return _OF_ALL_HOURS * weight.sum() * model.start + (1 - _OF_ALL_HOURS) * in_those_hours


def recent_masks(offers: Offers) -> Array | None:
    """(L, S, A) bits, if any state has had a mask. The plan then ranks actions, and expects those masks."""
    return offers.history.copy() if offers.is_masked.any() else None


def offers_to_come(offers: Offers, remaining_run: RemainingRun) -> tuple[Array, Array | None]:
    """The (L, S, A) available actions, and the bits of `recent_masks`.

    Under a calendar, a first state has the masks of the hours that are left. Masks that are all alike say
    nothing of an episode's later steps.
    """
    masks, coming = recent_masks(offers), remaining_run.forecasts.first_states
    if (
        masks is None
        or coming is None
        or (remaining_run.pace.horizon > 1 and (coming.offered == coming.offered[0]).all())
    ):
        return offers.available.copy(), masks
    states, bits = coming.masks_by_state()
    masks[0, states] = bits
    return offers.available | (masks != 0), masks


def steps_to_go(model: Dynamics) -> Array:
    """(H + 1,) expected steps from each step on, where no episode terminates early."""
    lasts = np.cumprod(np.append(1, model.continuing[:-1])).clip(1e-300)
    return np.append(lasts[::-1].cumsum()[::-1] / lasts, 0)


def work_left(model: Dynamics, remaining_run: RemainingRun) -> Array:
    """(H + 1, S) episodes that have a decision to come there. A pending action moves its episode on by the
    model."""
    entering = np.zeros((model.horizon + 1, len(model.start)))
    entering[0] = unstarted(remaining_run.pace, remaining_run.opening) * model.start
    steps, states, actions, _, weight = remaining_run.episodes
    is_pending = actions >= 0
    np.add.at(entering, (steps[~is_pending], states[~is_pending]), weight)
    if is_pending.any():
        step, state, action = (each[is_pending] for each in (steps, states, actions))
        pair = np.ravel_multi_index((step * (len(model.cost) > 1), state, action), model.cost.shape[:3])
        owner, move = spans(model.first, pair)
        step = step[owner]
        moved = weight * model.chance[move] * model.continuing[step]
        np.add.at(entering, (step + 1, model.target[move]), moved)
    return entering
