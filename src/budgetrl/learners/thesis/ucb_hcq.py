"""UCB-HCQ, Algorithm 2 of Kuang (2020): optimistic Q-learning among the actions that look affordable.

    𝒜 = {a : P_h(s, a) ≤ γB},   a = argmax over 𝒜 of Q_h(s, ·)
    Q_h(s, a) ← (1 − α_t)·Q_h(s, a) + α_t·[r + V_{h+1}(s′) + U₂(t)]
    P_h(s, a) ← (1 − α_t)·P_h(s, a) + α_t·[c + C_{h+1}(s′) − U₃(t)]
    V_h(s) ← min(H, max over 𝒜 of Q_h(s, ·)),   C_h(s) ← max(0, min over 𝒜 of P_h(s, ·))

𝒜 is the set from before the update. If it is empty, it is the available action with the least P.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from budgetrl.accounting.pace import EPISODES, STARTED, Pace, aim
from budgetrl.base.checks import Array
from budgetrl.base.jit import compiled_methods, inlined, short_range
from budgetrl.core.request import Decision, Outcome, Request
from budgetrl.core.spec import shape_of
from budgetrl.learners.greedy import any_tied, greedy
from budgetrl.learners.plan import Playing
from budgetrl.learners.protocol import Forecasts, Tabular
from budgetrl.learners.settings import BONUS_HELP, DELTA_HELP, PACED_HELP, check_settings, setting
from budgetrl.learners.task import Task, Units, learner_stream, require_cap, require_tables
from budgetrl.learners.thesis import formulas
from budgetrl.learners.thesis.formulas import step_size
from budgetrl.models.dynamics import layer
from budgetrl.models.offers import Offers
from budgetrl.policies.choices import Choices

_EPISODE, _STABLE_TIME, _EMPTY_SETS = range(3)


@dataclass(frozen=True, kw_only=True)
class UcbHcq:
    """UCB-HCQ, the learner for a hard budget from Kuang's thesis."""

    name: ClassVar[str] = "ucb-hcq"

    bonus_scale: float = setting(1.0, BONUS_HELP)
    gamma: float | None = setting(
        None, "The part of the budget for one episode. By default, 1 / episodes.", 0, 1, False
    )
    delta: float = setting(0.05, DELTA_HELP, high=1, zero=False)
    beta: float | None = setting(None, formulas.BETA_HELP, high=0.5, zero=False)
    omega: float = setting(1.0, formulas.OMEGA_HELP, 0.5, 1)
    random_ties: bool = setting(False, formulas.TIES_HELP)
    paced: bool = setting(False, PACED_HELP)

    def __post_init__(self) -> None:
        check_settings(self)

    def start(self, task: Task) -> "HcqState":
        spec, units, costs = task.spec, Units.of(task.spec), len(task.cap)
        require_cap(task, self.name)
        require_tables(spec, 6 + 2 * costs)
        horizon, states, actions = shape_of(spec)
        top = horizon * max(units.most, 0.0)
        confidence = formulas.confidence(task, self.bonus_scale, self.delta, self.beta)
        values = np.full((horizon + 1, states), top)
        values[-1] = 0
        return HcqState(
            offers=Offers.of(spec),
            q=np.full(shape_of(spec), top),
            v=values,
            p=np.zeros((costs, *shape_of(spec))),
            c=np.zeros((costs, horizon + 1, states)),
            visits=np.zeros(shape_of(spec), np.int64),
            threshold=task.cap,
            fits=np.ones(shape_of(spec), bool),
            feasible=np.zeros(actions, bool),
            record=np.zeros(3, np.int64),
            rng=learner_stream(task),
            per_cost=1 / units.cost,
            per_reward=1 / units.reward,
            top=top,
            bonus=horizon * max(1.0, units.most - units.least) * confidence,
            confidence=confidence,
            gamma=self.gamma or 0.0,
            beta=formulas.beta_of(task, self.beta),
            omega=self.omega,
            random_ties=self.random_ties,
            paced=self.paced,
        )


class _Fields(NamedTuple):
    """P and C stay in the user's units: their update is linear in the costs and γB together."""

    offers: Offers
    q: Array  # (H, S, A)
    v: Array  # (H + 1, S)
    p: Array  # (M, H, S, A)
    c: Array  # (M, H + 1, S)
    visits: Array  # (H, S, A)
    threshold: Array  # (M,) γB
    fits: Array  # (H, S, A) whether P ≤ γB for every cost
    feasible: Array  # (A,) room for 𝒜, to break ties in
    record: Array
    rng: Array
    per_cost: Array
    per_reward: float
    top: float
    bonus: float  # U₂ at t = 1
    confidence: float  # U₃ / γB at t = 1
    gamma: float  # 0 stands for 1 / K
    beta: float
    omega: float
    random_ties: bool
    paced: bool


@compiled_methods
class HcqState(_Fields, Tabular):
    # As in the algorithm's line 20, the run ends when the dearest step no longer fits, free actions or not.
    reserves_max_cost = True

    def begin(self, pace: Pace) -> None:
        self.record[_EPISODE] = pace.clock[STARTED] + 1
        for i in short_range(len(pace.cap)):
            threshold = aim(pace, i, self.paced) * (self.gamma * pace.clock[EPISODES] if self.gamma else 1.0)
            has_moved, self.threshold[i] = threshold != self.threshold[i], threshold
            # A paced threshold moves with every episode, so each state's set is found when it is needed.
            if has_moved and not self.paced:
                for step, state in np.ndindex(self.q.shape[:2]):
                    _find_feasible(self, step, state)

    def act(self, request: Request, allowed: Array) -> Decision:
        step, state = request.step, request.state
        if self.paced:
            _find_feasible(self, step, state)
        scores, fits = self.q[step, state], self.fits[step, state]
        chosen, top = -1, -np.inf
        for action in short_range(len(allowed)):
            if allowed[action] and fits[action] and scores[action] > top:
                chosen, top = action, scores[action]
        if chosen < 0:
            self.record[_EMPTY_SETS] += 1
            return _cheapest(self, step, state, allowed), 1.0
        if self.random_ties:
            for action in short_range(len(allowed)):
                self.feasible[action] = allowed[action] and fits[action]
            return any_tied(chosen, scores, self.feasible, self.rng)
        return chosen, 1.0

    def observe(self, outcome: Outcome) -> None:
        step, state, action, reward, cost, reached, terminated = outcome[:7]
        if self.paced:
            _find_feasible(self, step, state)
        offered = self.offers.available[layer(self.offers.available, step), state]
        fits = self.fits[step, state]
        if_empty = action if fits[action] else _cheapest(self, step, state, offered)
        self.visits[step, state, action] += 1
        t = float(self.visits[step, state, action])
        alpha, shrink = step_size(t, self.beta, self.omega), 1 / math.sqrt(t)

        q, top = self.q[step, state], -np.inf
        target = reward * self.per_reward + (0.0 if terminated else self.v[step + 1, reached])
        q[action] = (1 - alpha) * q[action] + alpha * (target + self.bonus * shrink)
        for other in short_range(len(offered)):
            if offered[other] and fits[other]:
                top = max(top, q[other])
        self.v[step, state] = min(self.top, top if top > -np.inf else q[if_empty])

        still_fits = True
        for i in short_range(len(cost)):
            p, least = self.p[i, step, state], np.inf
            target = cost[i] + (0.0 if terminated else self.c[i, step + 1, reached])
            if self.threshold[i] < np.inf:
                target -= self.threshold[i] * self.confidence * shrink
            p[action] = (1 - alpha) * p[action] + alpha * target
            still_fits &= p[action] <= self.threshold[i]
            for other in short_range(len(offered)):
                if offered[other] and fits[other]:
                    least = min(least, p[other])
            self.c[i, step, state] = max(0.0, least if least < np.inf else p[if_empty])
        if still_fits != fits[action]:
            fits[action], self.record[_STABLE_TIME] = still_fits, self.record[_EPISODE]

    def _policy(self, share_ties: bool) -> Choices:
        excess = (self.p.T - self.threshold) * self.per_cost
        excess = np.where(self.offers.available, excess.T.max(axis=0), np.inf)
        cheapest = np.arange(self.q.shape[2]) == excess.argmin(axis=2)[..., None]
        return greedy(self.q, self.offers.available & ((excess <= 0) | cheapest), share_ties)

    def playing(self) -> Playing:
        return [(1.0, self._policy(self.random_ties))]

    def deploy(self, task: Task, forecasts: Forecasts) -> Choices:
        return self._policy(False)

    def details(self) -> dict[str, float]:
        return {"stable_time": int(self.record[_STABLE_TIME]), "empty_sets": int(self.record[_EMPTY_SETS])}


@inlined
def _find_feasible(hcq: HcqState, step: int, state: int) -> None:
    for action in short_range(hcq.fits.shape[2]):
        fits = True
        for i in short_range(len(hcq.threshold)):
            fits &= hcq.p[i, step, state, action] <= hcq.threshold[i]
        hcq.fits[step, state, action] = fits


@inlined
def _cheapest(hcq: HcqState, step: int, state: int, allowed: Array) -> int:
    """The first allowed action whose P is least above γB, in its worst cost."""
    cheapest, least = -1, np.inf
    for action in short_range(len(allowed)):
        excess = -np.inf
        for i in short_range(len(hcq.threshold)):
            excess = max(excess, (hcq.p[i, step, state, action] - hcq.threshold[i]) * hcq.per_cost[i])
        if allowed[action] and (cheapest < 0 or excess < least):
            cheapest, least = action, excess
    return cheapest
