"""The model of rewards and costs: the chance that anything happens, times the size of what does.

Most outcomes of a bid or a coupon are "nothing": no auction won, no sale. The chance of an event is learned
from every row, and from costs as well as rewards. What is left, such as the click rate of a won auction, then
hardly depends on the action. Where something always happens, this is a plain regression of each payoff.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined
from budgetrl.core.actions import arm_count
from budgetrl.core.spec import worst_costs
from budgetrl.models.fitting import EVENT, SIZE, Experience, Fitter
from budgetrl.regression.design import Inputs
from budgetrl.regression.predictor import Draws, Output, Predictor, linked
from budgetrl.regression.response import Response

_ROUNDING = 1e-12
_LEAST_NOTHING = 0.2  # of the rows: with fewer that hold nothing, telling them apart gains too little


class PayoffModel(NamedTuple):
    """payoff = floor + (chance that anything happens)·(mean size if it does)."""

    predictor: Predictor  # outputs: that chance, then the sizes of the reward and the M costs
    floor: Array  # (1 + M, A)

    def means(self, inputs: Array) -> Array:
        """(1 + M, A, N) for (N, d) inputs."""
        return self._payoffs(self.predictor.means(inputs)[None])[0]

    def draws(self, inputs: Array) -> Array:
        """(1 + S, 1 + M, A, N): the means, and then S draws from their posterior."""
        return self._payoffs(self.predictor.draws(inputs))

    def _payoffs(self, outputs: Array) -> Array:
        """As `find_payoffs`, for many rows."""
        outputs = outputs.reshape(len(outputs), 1 + len(self.floor), self.floor.shape[1], outputs.shape[2])
        amounts = np.multiply(outputs[:, :1], outputs[:, 1:], order="C")
        np.maximum(amounts[:, 1:], 0, out=amounts[:, 1:])
        return amounts + self.floor[..., None]


@inlined
def find_payoffs(model: PayoffModel, sums: Array, sizes: Array, payoffs: Array) -> None:
    """Fill the predictor's outputs `sizes` and the (1 + M, A) `payoffs`, from one draw's `sums`."""
    for k in range(len(sizes)):
        sizes[k] = linked(model.predictor, k, sums[k])
    count, actions = model.floor.shape
    for i in range(count):
        for action in range(actions):
            amount = sizes[action] * sizes[(1 + i) * actions + action]
            payoffs[i, action] = model.floor[i, action] + (max(amount, 0.0) if i else amount)


def fit_payoffs(experience: Experience, fit: Fitter, draws: Draws) -> PayoffModel:
    """A cost may be NaN, for a row that says nothing of it."""
    spec, inputs, payoffs = experience.spec, experience.inputs, experience.steps.payoffs
    worst = worst_costs(spec).max(axis=(0, 1)).T
    floor = np.zeros((1 + len(worst), arm_count(spec.actions)))
    floor[0] = usual_reward(payoffs[:, 0], spec.reward_range)
    for i, bounds in enumerate(worst, 1):
        is_known = ~np.isnan(payoffs[:, i])
        floor[i] = fixed_costs(payoffs[is_known, i], inputs.action[is_known], bounds)
    excess = payoffs - floor.T[inputs.action]
    excess[abs(excess) <= _ROUNDING * abs(payoffs)] = 0
    happened = np.count_nonzero(abs(excess) > 0, axis=1) > 0
    if len(happened) and (~happened).mean() < _LEAST_NOTHING:
        happened[:] = True
    is_certain = len(happened) > 0 and happened.all()
    event = Output(None if is_certain else fit(EVENT, 0, inputs, Response.binary(happened)))

    events, excess = inputs.where(happened), excess[happened]
    reward = _size(0, events, excess[:, 0], np.ones(arm_count(spec.actions)), fit)
    if not excess[:, 0].any():  # No reward has been seen, yet one may be had.
        unseen = None if not happened.any() else fit(SIZE, 0, events, Response.binary(excess[:, 0] > 0))
        reward = Output(unseen, spec.reward_range[1] - floor[0])
    costs = [_size(i, events, excess[:, i], bounds, fit) for i, bounds in enumerate(worst, 1)]
    outputs = [event, reward, *costs]
    return PayoffModel(Predictor.of(inputs.basis, arm_count(spec.actions), outputs, draws), floor)


def usual_reward(rewards: Array, declared: tuple[float, float]) -> float:
    """The reward of an outcome in which nothing happens: 0, or else the lowest."""
    return 0.0 if (rewards == 0).any() else rewards.min() if len(rewards) else declared[0]


def fixed_costs(costs: Array, action: Array, worst: Array) -> Array:
    """(A,) what each action costs, if every one has always cost the same, and else 0.

    An untried action is taken to use as much of its bound as any has. While nothing has cost anything,
    that may be luck, so no cost counts as fixed.
    """
    latest = np.full(len(worst), np.nan)
    latest[action] = costs
    if (abs(latest[action] - costs) > _ROUNDING * costs).any() or (len(costs) and not costs.any()):
        return np.zeros(len(worst))
    used = (costs / np.where(worst > 0, worst, np.inf)[action]).max() if len(costs) else 1.0
    return np.where(np.isnan(latest), used * worst, latest)


def _size(payoff: int, events: Inputs, amounts: Array, scale: Array, fit: Fitter) -> Output:
    """It regresses amount ÷ (A,) `scale`, since a cost tends to follow its action's bound."""
    has_scale = (scale[events.action] > 0) & ~np.isnan(amounts)
    parts = amounts[has_scale] / scale[events.action[has_scale]]
    if len(parts) == 0 or np.ptp(parts) <= 1e-9 * abs(parts[0]):
        return Output(None, scale * (parts[0] if len(parts) else 0.0))
    return Output(fit(SIZE, payoff, events.where(has_scale), Response.of(parts)), scale)
