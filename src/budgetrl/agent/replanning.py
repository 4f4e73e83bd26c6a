"""What an agent tells its learner of the rest of the run, for a new plan or for a policy to hand over."""

import copy
import dataclasses
from collections.abc import Callable
from typing import cast

import msgspec
import numpy as np

from budgetrl.accounting.pace import progress
from budgetrl.accounting.reservations import WAITING
from budgetrl.agent.background import BackgroundJob
from budgetrl.agent.learning import Learning
from budgetrl.agent.state import AgentState
from budgetrl.base.checks import Array
from budgetrl.base.streams import GOLDEN
from budgetrl.core.spec import worst_costs
from budgetrl.launch.blind import FEWEST_EPISODES
from budgetrl.learners.handover import PacingPeriod, planning_job, policy_of
from budgetrl.learners.protocol import Algorithm, Forecasts, OpenEpisodes
from budgetrl.learners.tables import fleet_policy_of
from budgetrl.learners.task import Task
from budgetrl.models.arrivals import Arrivals
from budgetrl.models.delayed import DelayedFeedback
from budgetrl.policies.policy import Policy

_MOST_OPEN = 4096  # episodes that a plan looks at, so that its time does not grow with the pending actions
_MOST_COMPARED, _MEANS_GROWTH = (
    30,
    1.2,
)  # actions; and the growth of the run after which their means are stale


def present_task(agent: AgentState, cap: Array | None = None) -> Task:
    """A learner knows no calendar, and is told the budget that gives this `cap` per episode."""
    task = agent.setup.task(agent.spec, agent.treasury.limits, agent.treasury.planned_episodes)
    if agent.treasury.has_fleet:
        cap = np.minimum(task.budget / task.episodes if cap is None else cap, _capacity_of_a_unit(agent))
    return task if cap is None else dataclasses.replace(task, budget=cap * task.episodes)


def replan(agent: AgentState, opening: bool, wait: bool) -> None:
    learning = cast(Learning, agent.learning)
    pacing = agent.treasury.pacing
    arrivals = cast(Arrivals, agent.arrivals)
    periods = [
        PacingPeriod(each.pace, arrivals.expected(each.by_hour_of_day))
        for each in (pacing.binding() if pacing else ())
    ]
    if agent.treasury.has_fleet:
        periods = [
            each._replace(pace=np.minimum(each.pace, _capacity_of_a_unit(agent)))
            for each in periods or [PacingPeriod(agent.treasury.books.pace.hard, None)]
        ]
    job = planning_job(
        learning.learner,
        agent.treasury.books,
        cast(Algorithm, agent.algorithm),
        _with_usual_bounds(agent, present_task(agent, pacing.cap if pacing else None)),
        opening,
        _open_episodes(agent),
        _delayed(agent),
        periods,
        signed_costs(agent),
    )
    if wait:
        learning.follow(job())
        note_action_means(agent)
    else:
        learning.planning = BackgroundJob(job)


def _capacity_of_a_unit(agent: AgentState) -> Array:
    """(M,) over a whole episode. A learner's own plan takes it for a pace."""
    return cast(Array, agent.treasury.limits.capacity(agent.steps)).sum(axis=0) / agent.treasury.fleet[1]


def plan_now(agent: AgentState, opening: bool) -> None:
    """For a table, whose rows must not wait for a plan from the background."""
    if agent.learner.needs_plan(agent.treasury.books.pace, opening):
        cast(Learning, agent.learning).planning = None
        replan(agent, opening, wait=True)


def forecasts_of(agent: AgentState) -> Forecasts:
    return Forecasts(_delayed(agent))


def is_planned(agent: AgentState) -> bool:
    """Of a plan that is made in the background. If so, the learner now follows it."""
    if is_done := cast(Learning, agent.learning).follow_if_planned():
        note_action_means(agent)
    return is_done


def note_action_means(agent: AgentState) -> None:
    """For the gain of an agent that has no rule to be compared with."""
    if agent.launch or agent.spec.horizon != 1 or not agent.is_listed or len(agent.chosen) > _MOST_COMPARED:
        return
    played, last = float(progress(agent.treasury.books.pace)), agent.action_means
    if played >= max(FEWEST_EPISODES / 2, _MEANS_GROWTH * last.made_at if last else 0):
        means = agent.learner.action_means(agent.spec)
        agent.action_means = means and msgspec.structs.replace(means, made_at=played)


def signed_costs(agent: AgentState) -> Array | None:
    if not (floors := agent.treasury.limits.floors):
        return None
    attained = agent.attained(agent.treasury.now)
    return np.array([attained.signed_cost(each.floor) for each in floors])


def _with_usual_bounds(agent: AgentState, task: Task) -> Task:
    """Where most requests give their own bounds, those decide what a plan takes to fit an episode's cap."""
    if 2 * (usual := agent.usual_bounds).requests <= sum(agent.chosen):
        return task
    spec, declared = copy.copy(task.spec), worst_costs(task.spec)
    spec.action_max_costs = np.minimum(declared if len(declared) > 1 else declared[0], usual.mean)
    return dataclasses.replace(task, spec=spec)


def plan_first(agent: AgentState) -> None:
    """So that the first calls of an agent that plans in the background are not served blindly."""
    if agent.background and agent.learning and agent.learner.needs_plan(agent.treasury.books.pace, True):
        replan(agent, opening=True, wait=True)


def deploying(agent: AgentState) -> Callable[[], Policy]:
    """Call the result on any thread."""
    learner, task, first_states = agent.learner, present_task(agent), None
    if (pacing := agent.treasury.pacing) and agent.arrivals is not None:
        # Unless a period's cap binds, it aims at the whole run's average, as without a calendar.
        task = present_task(
            agent, np.where(pacing.run.pace <= pacing.cap, task.budget / task.episodes, pacing.cap)
        )
        first_states = agent.arrivals.expected(pacing.run.by_hour_of_day)
    forecasts = Forecasts(_delayed(agent), first_states)
    if (capacity := agent.treasury.limits.capacity(agent.steps)) is not None:
        return lambda: fleet_policy_of(learner, task, forecasts, capacity)
    return lambda: policy_of(learner, task, forecasts)


def _delayed(agent: AgentState) -> DelayedFeedback | None:
    return agent.window.held.delayed(agent.treasury.now) if agent.window else None


def _open_episodes(agent: AgentState) -> OpenEpisodes:
    table, states = agent.treasury.episodes, agent.states
    slots = every = np.flatnonzero(table.is_under_way())
    if len(every) > _MOST_OPEN:
        slots = every[table.number[every] * GOLDEN % 1 < _MOST_OPEN / len(every)]
    slots = slots[table.number[slots].argsort()]
    situations = [agent.situations[slot] for slot in slots.tolist()]
    rows = np.array([states.row(each.state) for each in situations], float).reshape(len(slots), states.width)
    actions = np.where(
        table.status[slots] >= WAITING, np.array([each.action for each in situations], int), -1
    )
    weight = len(every) / max(len(slots), 1)
    return OpenEpisodes(table.step[slots], states.codes(rows), actions, table.totals[slots, 1:], weight)
