"""The default learner: plan optimistically on the counted model, at the price that keeps the pace.

This file holds what happens at each step, and when to plan. `episodic` plans, with the model of
`models.posterior` in the units of `estimate`, and the bonuses of `optimism`. `capped` adds a cap on every
episode, and `endless` plans where the problem never ends. The constants were chosen by trial, and no
guarantee is proved.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from budgetrl.accounting.pace import EPISODES, OVERTAKEN, STARTED, Pace, progress
from budgetrl.base.checks import Array
from budgetrl.base.jit import compiled_methods, inlined, short_range
from budgetrl.base.streams import uniform
from budgetrl.core.actions import arm_count
from budgetrl.core.request import Decision, Outcome, Request
from budgetrl.core.spec import never_ends, shape_of
from budgetrl.learners.paced_model.capped import cost_grain
from budgetrl.learners.paced_model.episodic import plan_to_learn, policy_to_deploy
from budgetrl.learners.paced_model.estimate import STAND_IN_HORIZON
from budgetrl.learners.paced_model.optimism import Plan
from budgetrl.learners.plan import (
    Playing,
    TablePlan,
    best_surcharged,
    chance_in_plan,
    follow_plan,
    is_for_other_caps,
    is_surcharged,
    surcharged_score,
)
from budgetrl.learners.protocol import Forecasts, ModelBased, RemainingRun
from budgetrl.learners.settings import BONUS_HELP, check_settings, setting
from budgetrl.learners.task import Task, learner_stream, require_cap, require_tables
from budgetrl.models.changes import Watch, check
from budgetrl.models.counts import WEIGHT, Counts, add_pending, age, count_cut, observe, recount, tries
from budgetrl.models.delayed import summary_with
from budgetrl.models.dynamics import layer
from budgetrl.models.offers import Offers
from budgetrl.policies.choices import Choices
from budgetrl.policies.strategy import Lookup

# A step is unforeseen if it takes its pair's tries past this many times what the plan knew of.
UNFORESEEN_GROWTH = 3.0
_UNFORESEEN_PER_EPISODE = 0.05  # Under a tight budget, only about so many episodes explore.
_FEW_TRIES = 5  # An accident on a pair with fewer is unforeseen too, as is any after an unforeseen step.
_HEAD_START = 200  # episodes, or a hundredth of the run: a plan that is stale for so few loses nothing
_GENTLENESS = 0.25  # the power of the run's own part of the episodes, by which bonuses are scaled
_SHORTEST_WAIT = 0.002  # of the run, or one episode if that is less

# A plan's work is the cells that one backward pass visits. A cell stands for about 20 ns of a whole plan.
_SETUP_PASSES = 40  # Fitting the model takes about this many passes over the pairs and moves.
_WORK_PER_STEP = 500
_EARLY_WORK = 2e7
_POLICY_ITERATION = 3e5  # the least work of a stationary plan


@dataclass(frozen=True, kw_only=True)
class PacedModel:
    """The default learner for listed states.

    It learns a model of the problem, and adjusts its spending to the budget that is left.

    Examples:
        >>> import budgetrl as brl
        >>> curious = brl.PacedModel(bonus_scale=2)
        >>> run = brl.learn(brl.problems.load("inventory"), episodes=100, budget=350, algorithm=curious)
        >>> bool(run.total_costs[0] <= 350)
        True
    """

    name: ClassVar[str] = "paced-model"

    bonus_scale: float = setting(1.0, BONUS_HELP)
    replan_gap: float = setting(
        0.1,
        "Plan again after this fraction of the episodes so far, or sooner if rarely tried actions are taken.",
    )

    def __post_init__(self) -> None:
        check_settings(self)

    def start(self, task: Task) -> "PacedModelState":
        require_cap(task, self.name)
        require_tables(task.spec, 6)
        offers, counts = Offers.of(task.spec), Counts.empty(task.spec, task.half_life, cost_grain(task))
        return PacedModelState(
            offers=offers,
            counts=counts,
            watch=Watch.over(counts),
            plan=TablePlan.none_yet(offers, shape_of(task.spec)[0], len(task.cap)),
            costs=np.zeros((*counts.visits.shape, len(task.cap))),
            takes_turns=np.ones(counts.visits.shape, bool),
            most_pending=np.ones(counts.visits.shape),
            unforeseen=np.zeros(1),
            rng=learner_stream(task),
            gap=self.replan_gap,
            candidates=np.zeros(arm_count(task.spec.actions), bool),
            never_ends=never_ends(task.spec.horizon),
        )

    def make_plan(self, learner: "PacedModelState", task: Task, remaining_run: RemainingRun) -> Plan:
        changes = int(learner.watch.changes[0])
        seen = summary_with(learner.counts, task.spec, remaining_run.forecasts.delayed)
        # Beside a log's well-known actions, all others look worth trying at once. So it begins gently.
        own = (remaining_run.pace.clock[STARTED] + 1) / (
            learner.counts.starts.sum() / learner.counts.aging[WEIGHT] + 1
        )
        strength = self.bonus_scale * min(own, 1.0) ** _GENTLENESS
        if learner.never_ends:
            from budgetrl.learners.paced_model.endless import plan_without_end

            made = plan_without_end(seen, learner.offers, learner.plan.prices, task, remaining_run, strength)
        else:
            made = plan_to_learn(seen, learner.offers, learner.plan, task, remaining_run, strength)
        return made._replace(plan=made.plan._replace(changes=changes))


class _Fields(NamedTuple):
    offers: Offers
    counts: Counts
    watch: Watch
    plan: TablePlan
    costs: Array  # This and the next two are as in `Plan`.
    takes_turns: Array
    most_pending: Array
    unforeseen: Array  # (1,) steps since the plan was made that it knew little about
    rng: Array
    gap: float
    candidates: Array  # (A,) room for the answer of `take_turns`
    never_ends: bool


@compiled_methods
class PacedModelState(_Fields, ModelBased):
    revision = 3
    forgets = True
    keeps_floors = True
    paces_accounts = True
    shares_episodes = True

    def needs_plan(self, pace: Pace, opening: bool) -> bool:
        pairs = self.counts.visits
        work = work_of_a_plan(
            pace.horizon, pairs.size, self.counts.moves_used[0], len(pairs), self.never_ends
        )
        unforeseen = self.unforeseen[0] if self.plan.changes == self.watch.changes[0] else np.inf
        return is_due(self.plan, pace, unforeseen, self.gap, work, self.never_ends)

    def act(self, request: Request, allowed: Array) -> Decision:
        """It draws afresh at each step, so that the action's chance depends on the situation alone."""
        take_turns(self, layer(self.counts.visits, request.step), request.state, allowed)
        has_surcharge = is_surcharged(request)
        action, chance = follow_plan(
            self.plan, request, self.candidates, 0.0 if has_surcharge else uniform(self.rng)
        )
        if not has_surcharge:
            return action, chance
        expected = self.costs[layer(self.costs, request.step), request.state]
        return best_surcharged(self.plan, request, expected, self.candidates, action), 1.0

    def chance_of(self, request: Request, action: int) -> float:
        if is_surcharged(request):  # It then draws nothing.
            return float(self.act(request, self.candidates.copy())[0] == action)
        return chance_in_plan(self.plan, request, self.candidates, action)

    def appraise(self, request: Request, scores: Array, costs: Array) -> None:
        expected = self.costs[layer(self.costs, request.step), request.state]
        for action in short_range(len(request.offered)):
            scores[action] = surcharged_score(self.plan, request, expected, action)
            for i in short_range(costs.shape[1]):
                costs[action, i] = expected[action, i]

    def sent(self, pace: Pace, request: Request, action: int) -> None:
        age(self.counts, progress(pace))
        add_pending(self.counts, request.step, request.state, action, 1)
        at, state = layer(self.counts.visits, request.step), request.state
        if tries(self.counts, at, state, action) > UNFORESEEN_GROWTH * self.plan.tries[at, state, action]:
            self.unforeseen[0] += 1

    def arrived(self, pace: Pace, outcome: Outcome) -> None:
        check(self.watch, self.counts, outcome, pace.clock[OVERTAKEN])
        add_pending(self.counts, outcome.step, outcome.state, outcome.action, -1)
        pair = layer(self.counts.visits, outcome.step), outcome.state, outcome.action
        if self.counts.visits[pair] == 0:
            self.unforeseen[0] += 1
        if self.plan.tries[pair] < _FEW_TRIES or self.unforeseen[0] > 0:
            self.unforeseen[0] += paces_spent(pace, outcome.cost)

    def observe(self, outcome: Outcome) -> None:
        observe(self.counts, outcome)

    def end(self, pace: Pace, totals: Array, cut_at: int) -> None:
        if cut_at:
            count_cut(self.counts, cut_at)

    def revised(self, old: Outcome, new: Outcome, progress: float) -> Self:
        return self._replace(counts=recount(self.counts, old, new, progress), unforeseen=self.unforeseen + 1)

    def with_room(self) -> Self:
        return self._replace(counts=self.counts.grown())

    def following(self, plan: Plan) -> Self:  # type: ignore[override]
        return self._replace(**plan._asdict(), unforeseen=np.zeros(1))

    def playing(self) -> Playing:
        return [] if self.never_ends or len(self.plan.grid.cap) else self.plan.playing()

    def deploy(self, task: Task, forecasts: Forecasts) -> Choices | Lookup:
        seen = summary_with(self.counts, task.spec, forecasts.delayed)
        if self.never_ends:
            from budgetrl.learners.paced_model.endless import stationary_policy

            return stationary_policy(seen, self.offers, task)
        return policy_to_deploy(seen, self.offers, task)

    def present_prices(self) -> Array:
        return self.plan.prices

    def nearest_payoffs(self) -> Array:
        return self.plan.nearest

    def details(self) -> dict[str, float]:
        return {"changes_noticed": int(self.watch.changes[0])}


@inlined
def take_turns(learner: PacedModelState, at: int, state: int, allowed: Array) -> None:
    """Fill `candidates` with the allowed actions that need not wait, if there are any.

    Of the new actions that take turns, all but the least tried wait: a plan that wants something new would
    otherwise repeat the first until the next plan. So does an action with too many outcomes pending,
    unless no other has less of an excess.
    """
    fewest, least_excess, pending = np.inf, np.inf, learner.counts.pending[at, state]
    takes_turns, most = learner.takes_turns[at, state], learner.most_pending[at, state]
    for action in short_range(len(allowed)):
        least_excess = min(least_excess, pending[action] - most[action] if allowed[action] else np.inf)
    for action in short_range(len(allowed)):
        excess = pending[action] - most[action]
        learner.candidates[action] = allowed[action] and (excess < 0 or excess <= least_excess)
        if learner.candidates[action] and takes_turns[action]:
            fewest = min(fewest, tries(learner.counts, at, state, action))
    for action in short_range(len(allowed)):
        if takes_turns[action] and tries(learner.counts, at, state, action) > fewest:
            learner.candidates[action] = False


@inlined
def paces_spent(pace: Pace, cost: Array) -> float:
    """By how many episodes' worth a step's cost exceeds the pace, as an accident's does."""
    most = 0.0
    for i in short_range(len(cost)):
        most = max(most, cost[i] / (max(min(pace.hard[i], pace.soft[i]), 0.0) + 1e-3 * cost[i] + 1e-300) - 1)
    return most


@inlined
def is_due(plan: TablePlan, pace: Pace, unforeseen: float, gap: float, work: float, never_ends: bool) -> bool:
    """All is counted in steps and table cells, not seconds, so a seed fixes the run."""
    if is_for_other_caps(plan, pace):
        return True
    waited, planned = progress(pace) - plan.made_at, pace.clock[EPISODES]
    if waited < min(1.0, _SHORTEST_WAIT * planned):
        return False
    # Plans crowd at the start, where there is most to learn, and at the end, so that the budget just lasts.
    distance = min(plan.made_at, 3 * abs(planned - plan.made_at))
    tolerated = 0.5 + _UNFORESEEN_PER_EPISODE * (waited / STAND_IN_HORIZON if never_ends else waited)
    is_stale = waited >= gap * (distance + min(planned / 100, _HEAD_START)) or unforeseen > tolerated
    return is_stale and is_affordable(work, waited * pace.horizon, distance * pace.horizon)


@inlined
def is_affordable(work: float, steps_waited: float, steps_from_either_end: float) -> bool:
    """work ≤ waited·(R + E/t), so that T steps bring at most R·T + O(E·ln T) work in all."""
    return work <= steps_waited * (_WORK_PER_STEP + _EARLY_WORK / max(steps_from_either_end, steps_waited))


@inlined
def work_of_a_plan(horizon: int, pairs: int, moves: int, layers: int, never_ends: bool) -> float:
    if never_ends:
        return STAND_IN_HORIZON * (pairs + moves) + _POLICY_ITERATION
    return horizon * (pairs + 2 * moves) / layers + _SETUP_PASSES * (pairs + moves)  # half are borrowed
