"""OptCMDP (Efroni, Mannor and Pirotta, 2020): the best policy and model together, within confidence bounds.

    |p(s′) − p̂(s′)| ≤ min(1, 2√(L·p̂(1 − p̂)/n) + 14L/3n),   r = r̂ + √(L/n),   c = ĉ − √(L/n)

The authors solve a linear program over (h, s, a, s′). Backward induction that also picks the most favourable
transitions finds its corners, so the ordinary price search solves the same program.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import allocating_kernel, inlined
from budgetrl.core.spec import shape_of
from budgetrl.learners.baselines.planned import GAP_HELP, PlannedState, aims, scaled_means, start_planned
from budgetrl.learners.plan import TablePlan
from budgetrl.learners.protocol import RemainingRun
from budgetrl.learners.settings import DELTA_HELP, PACED_HELP, check_settings, setting
from budgetrl.learners.task import Task, Units
from budgetrl.models.dynamics import Dynamics, layer
from budgetrl.models.offers import Offers
from budgetrl.models.summary import Summary, summarise
from budgetrl.planning.induction import Corner
from budgetrl.planning.search import Mixture, best_mixture

RADIUS_HELP = "Multiplies the logarithm in the confidence radii."


@dataclass(frozen=True, kw_only=True)
class OptCmdp:
    """OptCMDP, a model-based baseline that plans again whenever a count doubles."""

    name: ClassVar[str] = "opt-cmdp"

    radius_scale: float = setting(1.0, RADIUS_HELP, zero=False)
    delta: float = setting(0.05, DELTA_HELP, high=1, zero=False)
    replan_gap: float = setting(0.0, GAP_HELP)
    paced: bool = setting(False, PACED_HELP)

    def __post_init__(self) -> None:
        check_settings(self)

    def start(self, task: Task) -> PlannedState:
        return start_planned(self.name, task, self.replan_gap, on_doubling=True)

    def make_plan(self, learner: PlannedState, task: Task, remaining_run: RemainingRun) -> TablePlan:
        seen = summarise(learner.counts)
        log = log_term(task, self.radius_scale, self.delta)
        model = optimistic_estimate(seen, learner.offers, task, log)
        best = best_in_bounds(model, seen, aims(task, remaining_run, self.paced), log, learner.plan.prices)
        return plan_from(best, model, seen, remaining_run)


def log_term(task: Task, scale: float, delta: float) -> float:
    """L = scale·ln(6·HSA·K/δ)."""
    return scale * math.log(6 * math.prod(shape_of(task.spec)) * task.episodes / delta)


def optimistic_estimate(seen: Summary, offers: Offers, task: Task, log: float) -> Dynamics:
    """The counted moves with the most favourable payoffs in their bounds."""
    units = Units.of(task.spec)
    with np.errstate(divide="ignore"):
        width = np.sqrt(log / seen.visits)[..., None]
    means = scaled_means(seen, units)
    payoffs = np.maximum(means - width, 0)
    payoffs[..., :1] = np.minimum(means[..., :1] + width, units.most)
    return seen.dynamics(offers.available.copy(), payoffs, seen.moves)


def plan_from(mixture: Mixture, model: Dynamics, seen: Summary, remaining_run: RemainingRun) -> TablePlan:
    lists, prices = [each.actions for each in mixture.corners], mixture.prices * mixture.feasible
    return TablePlan.of(lists, mixture.shares, model.reward, prices, seen, remaining_run.pace)


@inlined
def radius(chance: Array | float, visits: Array | float, log: float) -> Array:
    return np.minimum(1.0, 2 * np.sqrt(log * chance * (1 - chance) / visits) + 14 * log / (3 * visits))


def best_in_bounds(model: Dynamics, seen: Summary, limits: Array, log: float, last_prices: Array) -> Mixture:
    def oracle(weight: float, prices: Array) -> Corner:
        actions = np.empty((model.horizon, len(model.start)), np.int32)
        totals = _extended_induction(model, seen.visits, log, np.append(weight, -prices), actions)
        reward, *costs = model.start @ totals[:-1]
        return Corner(reward, np.array(costs), actions)

    return best_mixture(oracle, limits, known=[oracle(1.0, last_prices)], tolerance=1e-4)


@allocating_kernel
def _extended_induction(model: Dynamics, visits: Array, log: float, weights: Array, actions: Array) -> Array:
    """Fill (H, S) `actions`; return the (S + 1, 1 + M) totals from step 0. State S ends the episode."""
    _, n_states, n_actions = model.available.shape
    totals, values = np.zeros((n_states + 1, len(weights))), np.zeros(n_states + 1)
    room, gain = np.full(n_states + 1, -1.0), np.empty(len(weights))
    for step in range(model.horizon - 1, -1, -1):
        at, later, order = layer(model.available, step), totals.copy(), np.argsort(-values, kind="mergesort")
        for state in range(n_states):
            values[state], actions[step, state] = 0.0, -1
            for action in range(n_actions):
                if not model.available[at, state, action]:
                    continue
                gain[0] = model.reward[at, state, action]
                gain[1:] = model.cost[at, state, action]
                pair, n = (at * n_states + state) * n_actions + action, max(visits[at, state, action], 1e-9)

                # Every outcome gets the least that its bound allows; the rest goes to the best ones first.
                free, ends = 1.0, 1.0 if n >= 1 else 0.0
                for move in range(np.int64(model.first[pair]), np.int64(model.first[pair + 1]) + 1):
                    last = move == model.first[pair + 1]
                    target = n_states if last else np.int64(model.target[move])
                    chance = max(ends, 0.0) if last else model.chance[move]
                    width = float(radius(chance, n, log))
                    least = max(chance - width, 0.0)
                    room[target], free, ends = chance + width - least, free - least, ends - chance
                    for i in range(len(gain)):
                        gain[i] += least * later[target, i]
                unseen = float(radius(0.0, n, log))
                for target in order:
                    extra = min(free, room[target] if room[target] >= 0 else unseen)
                    free -= extra
                    for i in range(len(gain)):
                        gain[i] += extra * later[target, i]
                    if free <= 0:
                        break
                for move in range(model.first[pair], model.first[pair + 1]):
                    room[model.target[move]] = -1.0

                value = 0.0
                for i in range(len(gain)):
                    value += weights[i] * gain[i]
                # Wide bounds make many actions tie. The least tried wins, or learning would stall.
                chosen = actions[step, state]
                tied = chosen >= 0 and abs(value - values[state]) <= 1e-9
                if chosen < 0 or (n < visits[at, state, chosen] if tied else value > values[state]):
                    values[state], actions[step, state] = value, action
                    totals[state] = gain
    return totals
