"""What is asked of a learner outside the kernels: its next plan, and a policy to hand over."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from budgetrl.accounting.books import Books
from budgetrl.accounting.pace import floors_pace, set_pace
from budgetrl.base.checks import Array
from budgetrl.core.actions import arm_count
from budgetrl.core.floors import NO_FLOORS
from budgetrl.core.limits import EpisodeCap
from budgetrl.core.spec import Spec, declared_mask, worst_costs
from budgetrl.learners.paced_q import PacedQState
from budgetrl.learners.plan import Deployed
from budgetrl.learners.protocol import (
    Algorithm,
    Forecasts,
    FromRows,
    LearnerState,
    ModelBased,
    OpenEpisodes,
    Planner,
    Planning,
    RemainingRun,
    Tabular,
)
from budgetrl.learners.task import Task, episode_cap
from budgetrl.models.arrivals import FirstStates
from budgetrl.models.delayed import DelayedFeedback, summary_with
from budgetrl.policies.choices import Choices
from budgetrl.policies.controller import Steering
from budgetrl.policies.cost_facts import CostFacts
from budgetrl.policies.described import following
from budgetrl.policies.policy import Policy, TableLimit, for_tables
from budgetrl.policies.rule import PricedRule
from budgetrl.policies.spending_grid import Grid, grid_within, levels
from budgetrl.policies.strategy import ExpectedPayoffs, Lookup, Strategy

_SAME_PRICE = 0.05  # of its size. Under a floor, a price may be negative.


class PacingPeriod(NamedTuple):
    """A part of the calendar whose money must last."""

    pace: Array  # (M,)
    first_states: FirstStates | None


def planning_job(
    learner: LearnerState,
    books: Books,
    algorithm: Algorithm,
    task: Task,
    opening: bool,
    open_episodes: OpenEpisodes,
    delayed: DelayedFeedback | None = None,
    periods: Sequence[PacingPeriod] = (),
    signed_costs: Array | None = None,
) -> Callable[[], object]:
    """Call the result on any thread. `signed_costs` (K,) are those of the task's floors so far."""
    pace = deepcopy(books.pace)
    set_pace(books.ledger, pace, opening)
    floors = NO_FLOORS if signed_costs is None else floors_pace(pace, task.floors, signed_costs, opening)
    runs = [
        RemainingRun(
            pace._replace(hard=hard), opening, open_episodes, Forecasts(delayed, first_states), floors
        )
        for hard, first_states in periods or [PacingPeriod(pace.hard, None)]
    ]
    return partial(_plan_for_all, cast(Planner, algorithm), cast(Planning[object], learner), task, runs)


def _plan_for_all(
    planner: Planner, learner: Planning[object], task: Task, runs: list[RemainingRun]
) -> object:
    """Use the highest price, which also meets the looser caps. At equal prices, use the lowest pace."""
    plans, worth, least = [], [], np.min([each.pace.hard for each in runs], axis=0)
    for remaining_run in runs:
        plans.append(planner.make_plan(learner, task, remaining_run))
        if len(runs) == 1 or (prices := (learner := learner.following(plans[-1])).present_prices()) is None:
            return plans[0]
        worth.append(prices @ np.where(np.isfinite(least), least, 0))
    dearest = [k for k in range(len(plans)) if worth[k] + _SAME_PRICE * abs(worth[k]) >= max(worth)]
    return plans[max(dearest, key=lambda k: np.count_nonzero(runs[k].pace.hard == least))]


_FEWEST_LEVELS, _MOST_LEVELS, _MOST_CELLS = 16, 256, 1e7


def policy_of(learner: LearnerState, task: Task, forecasts: Forecasts) -> Policy:
    spec, strategy = task.spec, _strategy(learner.deploy(task, forecasts), task.spec, episode_cap(task))
    policy = Policy(strategy, spec.states, spec.actions, spec.horizon, spec.cost_names)
    if spec.horizon != 1:
        return policy
    limit = TableLimit(task.cap, np.ones(len(task.cap)), task.mean_floors)
    if isinstance(learner, FromRows):
        rows, unknown = learner.samples.since(0)[0], np.full((len(task.cap), arm_count(spec.actions)), np.nan)
        return for_tables(
            policy, limit._replace(costs=CostFacts.of_rows(rows.action, rows.payoffs[:, 1:], unknown))
        )
    if not isinstance(learner, Tabular):
        return for_tables(policy, limit)
    available = learner.offers.available[0]
    if isinstance(learner, ModelBased):
        seen = summary_with(learner.counts, task.spec, forecasts.delayed)
        expected = _expected(seen.visits[0], seen.means[0], available, task)
        facts = CostFacts.of_states(seen.visits[0], seen.means[0, ..., 1:], seen.variances[0, ..., 1:])
        limit = limit._replace(costs=facts)
    elif isinstance(learner, PacedQState):
        cells, units = learner.cells[0], np.append(learner.units.reward, learner.units.cost)
        expected = _expected(cells[..., 0], cells[..., -len(units) :] * units, available, task)
    else:  # It estimates nothing, so costs count at their worst, and only its dearest choice is favoured.
        expected = _expected(
            0.0 * available, np.zeros((*available.shape, 1 + len(task.cap))), available, task
        )
        is_own = policy.probabilities(spent=0 * task.cap)[0].T > 0
        dearness = np.where(is_own, expected.means[1:].sum(axis=0), -1)
        expected = expected._replace(is_thin=dearness < dearness.max(axis=0))
    return for_tables(policy, limit, expected)


def _expected(visits: Array, means: Array, available: Array, task: Task) -> ExpectedPayoffs:
    """From (S, A) outcomes and their (S, A, 1 + M) means.

    Each pair gets one more outcome: the lowest mean reward anywhere, and its action's highest mean costs.
    """
    worst, is_tried = worst_costs(task.spec)[0], (visits > 0)[..., None]
    highest = means[..., 1:].max(axis=0, where=is_tried, initial=0)
    bad = np.empty(means.shape)
    bad[..., 0] = means[..., :1].min(where=is_tried, initial=task.spec.reward_range[1])
    bad[..., 1:] = np.where(is_tried.any(axis=0), np.minimum(highest, worst), worst)
    payoffs = means + (bad - means) / (1 + visits[..., None])
    is_open = available & (worst <= episode_cap(task).budget).all(axis=2)
    return ExpectedPayoffs.among(is_open.T, payoffs.T)


def _strategy(deployed: Deployed, spec: Spec, cap: EpisodeCap) -> Strategy:
    if isinstance(deployed, Steering):
        return deployed
    if isinstance(deployed, PricedRule):
        return following(deployed, spec)
    table = _at_every_level(deployed, spec, cap) if isinstance(deployed, Choices) else deployed
    return _with_fitting_actions(table, spec, is_hard=not cap.risk) if len(table.grid.cap) else table


def _at_every_level(choices: Choices, spec: Spec, cap: EpisodeCap) -> Lookup:
    """For a learner that did not plan with the cap, and was held to it by the treasury."""
    if not cap.is_given:
        return Lookup(choices, Grid.none())
    most = np.clip(_MOST_CELLS / choices.actions.size, _FEWEST_LEVELS, _MOST_LEVELS)
    worst = worst_costs(spec).reshape(-1, len(cap.budget))
    grid = grid_within(cap.binding(spec.horizon * spec.max_cost), [worst], most, most)
    if len(grid.cap):
        # Real costs may be far below their bounds, so each unit is divided as far as there is room.
        parts = max(int((most / levels(grid)) ** (1 / np.isfinite(grid.cap).sum())), 1)
        grid = Grid.of(grid.cap, grid.unit / parts)
    return Lookup(Choices(*(each.repeat(levels(grid), axis=1) for each in choices)), grid)


def _with_fitting_actions(table: Lookup, spec: Spec, is_hard: bool) -> Lookup:
    """Where none of the policy's own actions fits, it takes the cheapest that does, if any."""
    choices, grid, worst, count = table.choices, table.grid, worst_costs(spec), levels(table.grid)
    fitting: Array = declared_mask(spec)[:, :, None] & (grid.fitting(worst) | (not is_hard))
    dearness = np.where(fitting, (worst / grid.unit).sum(axis=-1)[:, :, None], np.inf)
    fitting, dearness = (each.reshape(len(each), each.shape[1] * count, -1) for each in (fitting, dearness))
    actions = choices.actions.copy()
    weights = choices.weights * np.take_along_axis(fitting, choices.actions, 2)
    total = weights.sum(axis=2)
    falls_back = (total == 0) & fitting.any(axis=2)
    weights /= np.where(total > 0, total, 1)[..., None]
    actions[..., 0] = np.where(falls_back, dearness.argmin(axis=2), actions[..., 0])
    weights[..., 0] += falls_back
    return Lookup(Choices(actions, weights), grid)
