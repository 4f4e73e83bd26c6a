"""Triple-Q (Wei, Liu and Ying, AISTATS 2022): SARSA on reward and utility, steered by a virtual queue.

Utility is g = 1 − c, and should total at least ρ = H − cap. With t counted within frames of K^0.6 episodes:

    a = argmax Q_h(s, ·) + (Z/η)·C_h(s, ·),   α_t = (χ + 1) / (χ + t),   b_t = bonus·√(ln K / t)
    Q_h(s, a) ← (1 − α_t)·Q_h(s, a) + α_t·[r + Q_{h+1}(s′, a′) + b_t],   and C likewise on g
    at a frame's end:  Z ← max(0, Z + ρ + ε − the frame's mean of C_0),   Q ← Q + b_1/η
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from budgetrl.accounting.pace import STARTED, Pace, aim
from budgetrl.base.checks import Array
from budgetrl.base.jit import compiled_methods, inlined
from budgetrl.core.actions import arm_count
from budgetrl.core.request import Decision, Outcome, Request
from budgetrl.core.spec import shape_of
from budgetrl.learners.greedy import best, greedy
from budgetrl.learners.plan import Playing
from budgetrl.learners.protocol import Forecasts, Tabular
from budgetrl.learners.settings import PACED_HELP, check_settings, setting
from budgetrl.learners.task import Task, Units, require_one_cap, require_tables
from budgetrl.models.dynamics import layer
from budgetrl.models.offers import Offers
from budgetrl.policies.choices import Choices

_QUEUE, _UTILITY, _FRAME_START = range(3)


@dataclass(frozen=True, kw_only=True)
class TripleQ:
    """Triple-Q, a model-free baseline for one cost."""

    name: ClassVar[str] = "triple-q"

    bonus: float = setting(0.2, "The constant of the exploration bonus.")
    eta: float | None = setting(
        None, "The price is the virtual queue divided by this. By default, episodes^0.2.", zero=False
    )
    slack: float = setting(0.0, "Tightens the cap by this many times the largest step cost.")
    paced: bool = setting(False, PACED_HELP)

    def __post_init__(self) -> None:
        check_settings(self)

    def start(self, task: Task) -> "TripleQState":
        spec, which = task.spec, require_one_cap(task, self.name)
        require_tables(spec, 7)
        units = Units.of(spec)
        return TripleQState(
            offers=Offers.of(spec),
            q=np.full(shape_of(spec), spec.horizon * max(units.most, 0.0)),
            c=np.full(shape_of(spec), float(spec.horizon)),
            visits=np.zeros(shape_of(spec)),
            frame=np.zeros(3),
            scores=np.zeros(arm_count(spec.actions)),
            units=units,
            which=which,
            frame_length=max(1, round(task.episodes**0.6)),
            chi=task.episodes**0.2,
            eta=self.eta or task.episodes**0.2,
            bonus=self.bonus * math.sqrt(math.log(task.episodes)),
            slack=self.slack,
            paced=self.paced,
        )


class _Fields(NamedTuple):
    offers: Offers
    q: Array  # (H, S, A)
    c: Array  # (H, S, A)
    visits: Array  # (H, S, A) in this frame
    frame: Array  # Z, the frame's sum of C_0, and its first episode
    scores: Array  # (A,) room for Q + (Z/η)·C
    units: Units
    which: int  # cost
    frame_length: int
    chi: float
    eta: float
    bonus: float  # b_1
    slack: float
    paced: bool


@compiled_methods
class TripleQState(_Fields, Tabular):
    def begin(self, pace: Pace) -> None:
        if pace.clock[STARTED] < self.frame[_FRAME_START] + self.frame_length:
            return
        horizon = len(self.q)
        wanted = horizon - aim(pace, self.which, self.paced) / self.units.cost[self.which] + self.slack
        self.frame[_QUEUE] = max(0.0, self.frame[_QUEUE] + wanted - self.frame[_UTILITY] / self.frame_length)
        self.frame[_UTILITY], self.frame[_FRAME_START] = 0.0, pace.clock[STARTED]
        for cell in np.ndindex(self.q.shape):
            self.q[cell] = min(self.q[cell] + self.bonus / self.eta, horizon * max(self.units.most, 0.0))
            self.c[cell], self.visits[cell] = min(self.c[cell], horizon), 0

    def act(self, request: Request, allowed: Array) -> Decision:
        step, state = request.step, request.state
        action = _choose(self, step, state, allowed)
        if step == 0:
            self.frame[_UTILITY] += self.c[0, state, action]
        return action, 1.0

    def observe(self, outcome: Outcome) -> None:
        step, state, action, reward, cost, reached, terminated = outcome[:7]
        reward, utility = reward / self.units.reward, 1 - cost[self.which] / self.units.cost[self.which]
        if terminated:
            utility += len(self.q) - 1 - step
        elif step + 1 < len(self.q):
            available = self.offers.available[layer(self.offers.available, step + 1), reached]
            following = _choose(self, step + 1, reached, available)
            reward += self.q[step + 1, reached, following]
            utility += self.c[step + 1, reached, following]
        self.visits[step, state, action] += 1
        t = self.visits[step, state, action]
        alpha, bonus = (self.chi + 1) / (self.chi + t), self.bonus / math.sqrt(t)
        self.q[step, state, action] += alpha * (reward + bonus - self.q[step, state, action])
        self.c[step, state, action] += alpha * (utility + bonus - self.c[step, state, action])

    def playing(self) -> Playing:
        return [(1.0, greedy(self.q + self.frame[_QUEUE] / self.eta * self.c, self.offers.available))]

    def deploy(self, task: Task, forecasts: Forecasts) -> Choices:
        return self.playing()[0][1]


@inlined
def _choose(tables: TripleQState, step: int, state: int, allowed: Array) -> int:
    price = tables.frame[_QUEUE] / tables.eta
    for action in range(len(allowed)):
        tables.scores[action] = tables.q[step, state, action] + price * tables.c[step, state, action]
    return best(tables.scores, allowed)
