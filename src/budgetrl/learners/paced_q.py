"""Paced Q-learning: model-free, with O(HSA) memory and O(A) work a step.

Tables of reward to go Q, cost to go P and optimism to go B all follow the action that is greedy for
Q − λ·P + (1 − k/K)⁴·B, so they describe one policy, and a change of price needs no relearning:

    X_h(s, a) ← (1 − α_t)·X_h(s, a) + α_t·[x + X_{h+1}(s′, a′)]     for (X, x) = (Q, r), (P, c), (B, b_t)

After each episode the price λ rises if the episode cost more than the pace, and falls if it cost less.
No guarantee is proved.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from budgetrl.accounting.pace import EPISODES, STARTED, Pace
from budgetrl.base.checks import Array
from budgetrl.base.jit import compiled_methods, inlined, short_range
from budgetrl.core.request import Decision, Outcome, Request
from budgetrl.core.spec import shape_of
from budgetrl.learners.greedy import greedy, in_proportion
from budgetrl.learners.plan import Playing
from budgetrl.learners.protocol import Forecasts, Tabular
from budgetrl.learners.settings import BONUS_HELP, check_settings, setting
from budgetrl.learners.task import Task, Units, best_returns, require_cap, require_tables, rounded
from budgetrl.learners.thesis.formulas import step_size
from budgetrl.models.dynamics import layer
from budgetrl.models.offers import Offers
from budgetrl.policies.choices import Choices

_VISITS, _NOISE, _B, _Q, _P = range(5)  # A cell of the table; P has an entry for each cost.
_VOTE, _OPTIMISM = range(2)

# β = memory / H^power. The thesis's 1/2H forgets so fast that noisy values never settle. With a power of 1/2,
# long episodes keep their first optimism for much of the run.
_MEMORY, _MEMORY_POWER = 0.7, 0.6
# b_t = width·√(ln K)·(standard error of the cell)/H + floor·ln K/(t·√H). Both are split over the steps, since
# B adds them up. The floor keeps a cell that has seen only equal samples from being written off.
_WIDTH, _FLOOR = 0.25, 0.35
_SHARED_STEPS = 2  # A constant, so that a step stays O(A). Each costs as much time as the step's own update.
# The price moves by a fraction of itself, scaled as in AdaGrad, so no unit or problem size enters. A tenth of
# the reward per unit of cost is added, so that it can leave 0.
_PRICE_STEP, _PRICE_FLOOR = 0.3, 0.1
_AMPLE = 1e30  # A scaled pace beyond this would overflow in single precision.


@dataclass(frozen=True, kw_only=True)
class PacedQ:
    """A learner that adjusts its spending to the budget that is left, without a model and in fixed memory."""

    name: ClassVar[str] = "paced-q"

    bonus_scale: float = setting(1.0, BONUS_HELP)

    def __post_init__(self) -> None:
        check_settings(self)

    def start(self, task: Task) -> "PacedQState":
        spec, costs, units = task.spec, len(task.cap), Units.of(task.spec)
        require_cap(task, self.name)
        require_tables(spec, 10 + costs)
        root, log = math.sqrt(spec.horizon), math.log(task.episodes + 1)
        cells = np.zeros((*shape_of(spec), _P + costs))
        cells[..., _B] = rounded(best_returns(spec) / units.reward)[:, None, None]
        return PacedQState(
            offers=Offers.of(spec),
            cells=cells,
            votes=np.zeros(shape_of(spec)),
            cursor=np.zeros(shape_of(spec)[1:], np.int64),
            prices=np.zeros(costs),
            swings=np.zeros(costs),
            opening=np.zeros(_P + costs),
            sample=np.zeros(_P + costs),
            phase=np.ones(2),
            units=units,
            forfeit=min(0.0, spec.horizon * units.least),
            beta=_MEMORY / spec.horizon**_MEMORY_POWER,
            width=self.bonus_scale * _WIDTH * math.sqrt(log) / spec.horizon,
            floor=self.bonus_scale * _FLOOR * log / root,
            shared=0 if spec.time_varying else min(_SHARED_STEPS, spec.horizon - 1),
        )


class _Fields(NamedTuple):
    offers: Offers
    cells: Array  # (H, S, A, 4 + M), scaled
    votes: Array  # (H, S, A): how often, and how lately, an action was taken
    cursor: Array  # (S, A): the step that a pair's next sample is shared with
    prices: Array  # (M,) scaled
    swings: Array  # (M,) sum of squared differences between an episode's cost and the pace
    opening: Array  # a cell: the recent mean at step 0
    sample: Array  # a cell: room for a step's scaled payoffs
    phase: Array  # the weights of this episode's votes and of its optimism
    units: Units
    forfeit: float  # the least that an unplayed episode can earn
    beta: float
    width: float
    floor: float
    shared: int  # steps that a sample also updates


@compiled_methods
class PacedQState(_Fields, Tabular):
    def begin(self, pace: Pace) -> None:
        # Exploring is worth less as the run goes on. The late episodes, which hardly explore, get the votes.
        self.phase[_VOTE] = (pace.clock[STARTED] + 1.0) ** 6
        self.phase[_OPTIMISM] = max(0.0, 1 - pace.clock[STARTED] / pace.clock[EPISODES]) ** 4

    def act(self, request: Request, allowed: Array) -> Decision:
        step, state = request.step, request.state
        action = _greedy(self, step, state, allowed)
        self.votes[step, state, action] += self.phase[_VOTE]
        if step == 0:
            self.opening[_VISITS] += 1
            for i in range(_B, len(self.opening)):
                rate = 1 / math.sqrt(self.opening[_VISITS])
                self.opening[i] += rate * (self.cells[0, state, action, i] - self.opening[i])
        return action, 1.0

    def observe(self, outcome: Outcome) -> None:
        step, state, action, reward, cost, reached, terminated = outcome[:7]
        self.sample[_Q] = rounded(reward / self.units.reward)
        for i in short_range(len(cost)):
            self.sample[_P + i] = rounded(cost[i] / self.units.cost[i])
        _update(self, step, state, action, reached, terminated)
        # Where outcomes do not depend on the step, a sample serves other steps too, last step first.
        for _ in range(self.shared):
            other = self.cursor[state, action] = (self.cursor[state, action] - 1) % len(self.cells)
            if other != step:
                _update(self, other, state, action, reached, terminated)

    def end(self, pace: Pace, totals: Array, cut_at: int) -> None:
        gain = max(abs(self.opening[_Q] + self.phase[_OPTIMISM] * self.opening[_B] - self.forfeit), 1e-9)
        for i in short_range(len(self.prices)):
            if pace.cap[i] < np.inf:
                target = rounded(min(min(pace.hard[i], pace.soft[i]) / self.units.cost[i], _AMPLE))
                excess = rounded(totals[1 + i] / self.units.cost[i]) - target
                worth = gain / max(self.opening[_P + i], rounded(pace.cap[i] / self.units.cost[i]), 1e-6)
                self.swings[i] += excess * excess
                move = (
                    _PRICE_STEP
                    * (self.prices[i] + _PRICE_FLOOR * worth)
                    * excess
                    / math.sqrt(self.swings[i] + 1e-12)
                )
                # At a price above its reward per unit of cost, a policy is worse than stopping early.
                most = 2 * worth if pace.hard[i] <= pace.soft[i] else 1e6
                self.prices[i] = min(max(self.prices[i] + move, 0.0), most)

    def present_prices(self) -> Array:
        return self.prices * self.units.reward / self.units.cost

    def _priced(self) -> Array:
        return self.cells[..., _Q] - self.cells[..., _P:] @ self.prices

    def playing(self) -> Playing:
        return [
            (1.0, greedy(self._priced() + self.phase[_OPTIMISM] * self.cells[..., _B], self.offers.available))
        ]

    def deploy(self, task: Task, forecasts: Forecasts) -> Choices:
        """The votes mix the policies on either side of the price, as the run itself did to keep its pace."""
        best = greedy(self._priced() - 1e9 * (self.cells[..., _VISITS] == 0), self.offers.available).actions
        votes = self.votes * self.offers.available
        return in_proportion(
            np.where(votes.any(axis=2, keepdims=True), votes, best == np.arange(votes.shape[2]))
        )


@inlined
def _greedy(tables: PacedQState, step: int, state: int, allowed: Array) -> int:
    chosen, highest = -1, -np.inf
    for action in short_range(len(allowed)):
        if allowed[action]:
            cell = tables.cells[step, state, action]
            score = cell[_Q] + tables.phase[_OPTIMISM] * cell[_B]
            for i in short_range(len(tables.prices)):
                score -= tables.prices[i] * cell[_P + i]
            if cell[_VISITS] == 0:
                return action
            if score > highest or chosen < 0:
                chosen, highest = action, score
    return chosen


@inlined
def _update(tables: PacedQState, step: int, state: int, action: int, reached: int, terminated: bool) -> None:
    cell, following = tables.cells[step, state, action], -1
    if not terminated and step + 1 < len(tables.cells):
        offered = tables.offers.available[layer(tables.offers.available, step + 1), reached]
        following = _greedy(tables, step + 1, reached, offered)
    cell[_VISITS] += 1
    t = cell[_VISITS]
    alpha, surprise = step_size(t, tables.beta, 1.0), 0.0
    for i in range(_Q, len(cell)):
        error = (
            tables.sample[i]
            + (tables.cells[step + 1, reached, following, i] if following >= 0 else 0.0)
            - cell[i]
        )
        cell[i] += alpha * error
        surprise += error if i == _Q else -tables.prices[i - _P] * error
    cell[_NOISE] += alpha * (surprise * surprise - cell[_NOISE])
    bonus = tables.width * math.sqrt(cell[_NOISE] * alpha) + tables.floor / t
    cell[_B] += alpha * (
        bonus + (tables.cells[step + 1, reached, following, _B] if following >= 0 else 0.0) - cell[_B]
    )
