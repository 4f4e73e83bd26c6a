"""DOPE (Bura et al., NeurIPS 2022): OptCMDP made pessimistic about cost, with a known safe policy to start.

    c = ĉ + H·β,   r = r̂ + H²·β / (cap − b₀),   β(s, a) = the sum over s′ of OptCMDP's radii

b₀ is the safe policy's cost. That policy is played at first, and whenever no plan meets the cap.
"""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from budgetrl.accounting.pace import STARTED
from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.actions import listed_actions
from budgetrl.core.spec import listed_states, shape_of
from budgetrl.learners.baselines.opt_cmdp import (
    RADIUS_HELP,
    best_in_bounds,
    log_term,
    optimistic_estimate,
    plan_from,
    radius,
)
from budgetrl.learners.baselines.planned import GAP_HELP, PlannedState, aims, scaled_means, start_planned
from budgetrl.learners.plan import TablePlan
from budgetrl.learners.protocol import RemainingRun
from budgetrl.learners.settings import DELTA_HELP, PACED_HELP, check_settings, setting
from budgetrl.learners.task import Task, Units, require_one_cap
from budgetrl.models.summary import summarise
from budgetrl.policies.choices import Choices
from budgetrl.policies.policy import Policy, on_axes

_SAMPLES = 64  # deterministic policies that stand for a randomised safe one, until the next plan


@dataclass(frozen=True, kw_only=True)
class Dope:
    """DOPE, a model-based baseline for one cost, which aims to meet the cap in every episode."""

    name: ClassVar[str] = "dope"

    safe_policy: Policy | None = field(default=None, metadata={"help": "A saved policy that meets the cap."})
    safe_cost: float | None = setting(None, "The safe policy's expected cost per episode.")
    safe_episodes: float = setting(0.01, "The fraction of the run that only plays the safe policy.", high=1)
    radius_scale: float = setting(1.0, RADIUS_HELP, zero=False)
    delta: float = setting(0.05, DELTA_HELP, high=1, zero=False)
    replan_gap: float = setting(0.0, GAP_HELP)
    paced: bool = setting(False, PACED_HELP)

    def __post_init__(self) -> None:
        check_settings(self)

    def start(self, task: Task) -> PlannedState:
        cap = task.cap[require_one_cap(task, self.name)]
        if not isinstance(self.safe_policy, Policy) or self.safe_cost is None:
            raise InputError("dope needs safe_policy, a Policy, and safe_cost, its expected cost per episode")
        if self.safe_policy.episode_budget is not None:
            raise InputError("dope needs a safe_policy that does not go by what the episode has spent")
        if self.safe_cost >= cap:
            raise InputError(
                f"dope needs safe_cost below the cap of {cap:g} per episode, not {self.safe_cost:g}"
            )
        on_axes(
            self.safe_policy, task.spec.horizon, listed_states(task.spec), listed_actions(task.spec.actions)
        )
        return start_planned(self.name, task, self.replan_gap, on_doubling=True)

    def make_plan(self, learner: PlannedState, task: Task, remaining_run: RemainingRun) -> TablePlan:
        assert self.safe_policy is not None
        assert self.safe_cost is not None
        seen, units, last = summarise(learner.counts), Units.of(task.spec), learner.plan
        which, (horizon, states, _), prices = int(task.cap.argmin()), shape_of(task.spec), last.prices
        limits = aims(task, remaining_run, self.paced)
        margin = limits[which] - self.safe_cost / units.cost[which]
        if margin > 0 and remaining_run.pace.clock[STARTED] >= self.safe_episodes * task.episodes:
            log = log_term(task, self.radius_scale, self.delta)
            model = optimistic_estimate(seen, learner.offers, task, log)
            visits, (pair, _, chance) = np.maximum(seen.visits.ravel(), 1e-9), seen.moves
            unseen = states - np.bincount(pair, minlength=len(visits))
            beta = np.bincount(pair, radius(chance, visits[pair], log), len(visits))
            beta = (beta + unseen * radius(0.0, visits, log)).reshape(seen.visits.shape)
            model = model._replace(
                reward=model.reward + horizon**2 * beta / margin,
                cost=np.ascontiguousarray(scaled_means(seen, units)[..., 1:] + horizon * beta[..., None]),
            )
            mixture, prices = best_in_bounds(model, seen, limits, log, prices), 0 * prices
            if mixture.feasible:
                return plan_from(mixture, model, seen, remaining_run)
        safe = on_axes(self.safe_policy, horizon, listed_states(task.spec), listed_actions(task.spec.actions))
        lists, shares = _samples(safe, learner.generator())
        return TablePlan.of(lists, shares, last.fallback, prices, seen, remaining_run.pace)


def _samples(policy: Choices, rng: np.random.Generator) -> tuple[list[Array], Array]:
    """Deterministic policies and their shares. An episode meets each step once, so drawing all of a
    randomised policy's actions beforehand is the same as drawing them on the way."""
    number = 1 if np.isin(policy.weights, (0, 1)).all() else _SAMPLES
    cumulative = policy.weights.cumsum(axis=2)
    # Evenly spaced draws, shuffled for each step and state, keep each action's frequency close to its chance.
    draws = rng.permuted(np.broadcast_to(np.arange(number), (*cumulative.shape[:2], number)), axis=2)
    draws = (draws + rng.random((*cumulative.shape[:2], 1))) / number
    picks = [(cumulative > draws[..., [k]]).argmax(axis=2)[..., None] for k in range(number)]
    return [np.take_along_axis(policy.actions, each, 2)[..., 0] for each in picks], np.ones(number)
