"""The model of rewards and costs: the chance that anything happens, times the size of what does.

Most outcomes of a bid or a coupon are "nothing": no auction won, no sale. The chance of an event is learned
from every row, and from costs as well as rewards. What is left, such as the click rate of a won auction, then
hardly depends on the action. Where something always happens, this is a plain regression of each payoff.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined
from budgetrl.core.actions import arm_count
from budgetrl.core.spec import worst_costs
from budgetrl.models.fitting import EVENT, SIZE, Experience, Fitter
from budgetrl.regression.design import Inputs
from budgetrl.regression.exposure import NO_EXPOSURE, Exposure
from budgetrl.regression.predictor import Draws, Output, Predictor, Scratch, linked
from budgetrl.regression.regressor import ActionRole
from budgetrl.regression.response import Response

_ROUNDING = 1e-12
_GATING = 0.5  # the spread of the log-odds over the actions
_IDLE_EVIDENCE = 8.0  # events that an action would have had, at the others' rate
_LEAST_NOTHING = 0.02  # of the rows: with fewer that hold nothing, telling them apart gains too little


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
def find_payoffs(model: PayoffModel, scratch: Scratch, sums: Array, sizes: Array, payoffs: Array) -> None:
    """Fill the predictor's outputs `sizes` and the (1 + M, A) `payoffs`, from one draw's `sums`."""
    for k in range(len(sizes)):
        sizes[k] = linked(model.predictor, scratch, k, sums[k])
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
    happened, is_idle = find_events(excess, inputs.action, worst)
    counts = ~is_idle[inputs.action]
    is_certain = counts.any() and happened[counts].all()
    chance = None if is_certain else fit(EVENT, 0, inputs.where(counts), Response.binary(happened[counts]))
    event = Output(chance, 1.0 - is_idle)
    are_bought = (abs(excess[happened, 1:]) > 0).any(axis=1).all()
    is_gated = bool(are_bought and chance and chance.action_effect > _GATING)

    events, excess = inputs.where(happened), excess[happened]
    # An exposure can leave no doubt about a reward, and a lookahead explores by that doubt.
    size = partial(_size, events=events, fit=fit, is_gated=is_gated, may_be_exposed=spec.horizon == 1)
    reward = size(0, excess[:, 0], np.ones(arm_count(spec.actions)))
    if not excess[:, 0].any():  # No reward has been seen, yet one may be had.
        unseen = None if not happened.any() else fit(SIZE, 0, events, Response.binary(excess[:, 0] > 0))
        reward = Output(unseen, spec.reward_range[1] - floor[0])
    costs = [size(i, excess[:, i], bounds) for i, bounds in enumerate(worst, 1)]
    outputs = [event, reward, *costs]
    return PayoffModel(Predictor.of(inputs.basis, arm_count(spec.actions), outputs, draws), floor)


def find_events(excess: Array, action: Array, worst: Array) -> tuple[Array, Array]:
    """(N,) the rows that count as events, and (A,) whether each action is *idle*: it never has any.

    Where a cost always comes, its absence under a free action tells nothing, and every row counts. Only a
    sole free action can be idle, such as a bid of 0. A budget falls back on it, so an error comes to light.
    """
    is_rewarded, is_charged = abs(excess[:, 0]) > 0, np.count_nonzero(abs(excess[:, 1:]) > 0, axis=1) > 0
    happened, is_free = is_rewarded | is_charged, np.count_nonzero(worst, axis=0) == 0
    may_be_charged = ((worst.T[action] > 0) & ~np.isnan(excess[:, 1:])).any(axis=1)
    is_always_charged = _is_nearly_all(is_charged[may_be_charged])
    is_idle = np.zeros_like(is_free)
    if is_charged.any() and is_free.sum() == 1 and not happened[tried := is_free[action]].any():
        rate = (is_rewarded if is_always_charged else happened)[~tried].mean()
        is_idle = is_free & (tried.sum() * rate >= _IDLE_EVIDENCE)
    counts = ~is_idle[action]
    return counts if is_always_charged or _is_nearly_all(happened[counts]) else happened, is_idle


def _is_nearly_all(flags: Array) -> bool:
    return int(np.count_nonzero(~flags)) < _LEAST_NOTHING * len(flags)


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


def _size(
    payoff: int,
    amounts: Array,
    scale: Array,
    events: Inputs,
    fit: Fitter,
    is_gated: bool,
    may_be_exposed: bool,
) -> Output:
    """It regresses amount ÷ (A,) `scale`, since a cost tends to follow its action's bound.

    A payoff `is_gated` if the action moves the chance of an event a lot, as a bid does. Then the action is
    expected to leave the reward's size alone, and to move a cost's alike in every state.
    """
    has_scale = (scale[events.action] > 0) & ~np.isnan(amounts)
    parts, events = amounts[has_scale] / scale[events.action[has_scale]], events.where(has_scale)
    if exposure := Exposure.of(events, parts) if may_be_exposed else None:
        is_exposed = (values := exposure.values(events)) > 0
        parts, events = parts[is_exposed] / values[is_exposed], events.where(is_exposed)
    if len(parts) == 0 or np.ptp(parts) <= 1e-9 * abs(parts[0]):
        return Output(None, scale * (parts[0] if len(parts) else 0.0), exposure or NO_EXPOSURE)
    role = (ActionRole.ADDS if payoff else ActionRole.NONE) if is_gated else ActionRole.INTERACTS
    response = Response.bounded(parts) if role == ActionRole.ADDS and not exposure else Response.of(parts)
    return Output(fit(SIZE, payoff, events, response, role), scale, exposure or NO_EXPOSURE)
