"""Starting a learner, from a log or an earlier learner if there is one, and an agent around it."""

from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from budgetrl.accounting.accounts import Terms
from budgetrl.accounting.pace import progress
from budgetrl.accounting.reservations import WAITING
from budgetrl.agent.events import Acted
from budgetrl.agent.learning import Learning
from budgetrl.agent.refusals import require_pacing_of_accounts
from budgetrl.agent.replanning import plan_first, present_task
from budgetrl.agent.setup import Setup, require_time_left
from budgetrl.agent.state import AgentState
from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.base.jit import kernel_binder
from budgetrl.base.streams import Role, stream
from budgetrl.core.request import Outcome
from budgetrl.core.spec import Spec
from budgetrl.core.spec_change import RETIRED
from budgetrl.learners import registry
from budgetrl.learners.carrying import Succession
from budgetrl.learners.features.learner import PacedFeatures
from budgetrl.learners.paced_model.learner import PacedModel
from budgetrl.learners.protocol import Algorithm, FromRows, LearnerState, ModelBased, Planning, Tabular
from budgetrl.learners.tables import values_tables
from budgetrl.learners.task import Task
from budgetrl.models.summary import rows_like
from budgetrl.policies.origins import StepSample

if TYPE_CHECKING:
    from budgetrl.io.table_source import LogSource

Start: TypeAlias = "LogSource | Succession | None"

_BATCH = 2**16  # rows of a log between chances to notice Ctrl-C


def new_agent(
    spec: Spec,
    setup: Setup,
    algorithm: Algorithm | None,
    warm_start: "Start",
    now: float,
    accounts: Terms | None = None,
) -> AgentState:
    """With no `algorithm` it has the default, which gives way if that of its warm start had."""
    require_time_left(setup.calendar, now)
    inherits_rows = isinstance(warm_start, Succession) and isinstance(warm_start.earlier, FromRows)
    gives_way = algorithm is None and inherits_rows and registry.default_for(spec) == PacedModel.name
    algorithm = PacedFeatures() if gives_way else registry.resolve_for(spec, algorithm)
    learner = started(setup.first_task(spec), algorithm, warm_start)
    if setup.accounts is not None:
        require_pacing_of_accounts(algorithm, learner)
    if setup.limits.has_fleet and not values_tables(learner):
        raise InputError(
            f"{registry.name_of(algorithm)} cannot plan for a step_budget: use {registry.default_for(spec)}"
        )
    if setup.launch and not learner.shares_episodes:
        raise InputError(
            f"{registry.name_of(algorithm)} learns only from its own choices, so it takes no holdout or "
            f"max_loss: use {registry.default_for(spec)}"
        )
    agent = AgentState(spec, setup, learner.reserves_max_cost, is_compiled=True)
    if accounts is not None:
        agent.accounts.open(accounts)
    with_learner(agent, algorithm, learner)
    agent.treasury.now, agent.has_given_way = now, gives_way
    if setup.calendar:
        agent.treasury.adjust(setup.limits, setup.episodes, setup.calendar)
    return agent


def with_learner(
    agent: AgentState, algorithm: Algorithm, learner: LearnerState, draws: Array | None = None
) -> Learning:
    agent.states.code_as_rows(not isinstance(learner, Tabular))
    any_state = agent.states.code(agent.states.of_row(np.zeros(agent.states.width)))
    draws = stream(agent.setup.seed, Role.EPISODES) if draws is None else draws
    learning = Learning(learner, agent.treasury, draws, any_state)
    agent.algorithm, agent.learning = algorithm, learning
    return learning


def count_pending(agent: AgentState) -> None:
    """Tell a learner that has just been put to work of the actions whose outcomes it has yet to see."""
    table, learner, states = agent.treasury.episodes, agent.learner, agent.states
    for slot, situation in agent.situations.items():
        if table.status[slot] >= WAITING and situation.action != RETIRED:
            learner.count_pending(table.step[slot], states.code(situation.state), situation.action, 1)
    if agent.window:
        held = agent.window.held.to_teach(agent.window.held.rows())
        for step, state, action in zip(held.step, states.codes(held.features), held.action, strict=True):
            learner.count_pending(step, state, action, 1)


def require_able(agent: AgentState, event: Acted) -> None:
    """For what a request says of its actions."""
    if agent.reserves_max_cost and event.max_costs is not None:
        raise InputError(
            "ucb-hcq reserves max_cost for every action, as published: for max_costs, use paced-model"
        )
    if event.expected is None or agent.learning is None:
        return
    if agent.treasury.limits.episode_cap.is_given:
        raise InputError("expected_costs and expected_rewards cannot be used with an episode_budget")
    if not (isinstance(agent.algorithm, PacedFeatures) or agent.algorithm == PacedModel()):
        name = registry.name_of(cast(Algorithm, agent.algorithm))
        name += " with settings of its own" * isinstance(agent.algorithm, PacedModel)
        raise InputError(f"{name} takes no expected_costs or expected_rewards: use paced-features")


def must_give_way(agent: AgentState) -> bool:
    return isinstance(agent.algorithm, PacedModel)


def give_way(agent: AgentState) -> Learning:
    """At the first predictions, paced-features takes over what paced-model has seen."""
    task, counts = present_task(agent), cast(ModelBased, agent.learner).counts
    fresh = cast(FromRows, registry.start(algorithm := PacedFeatures(), task))
    rows = rows_like(counts, agent.actions.columns.width, float(progress(agent.treasury.books.pace)))
    learning = with_learner(agent, algorithm, fresh.knowing(rows), cast(Learning, agent.learning).draws)
    agent.has_given_way = True
    plan_first(agent)
    return learning


def started(task: Task, algorithm: Algorithm, warm_start: "Start" = None) -> LearnerState:
    """A log's costs were paid before the run, so they are not charged to its budget."""
    learner = registry.start(algorithm, task)
    if warm_start is None:
        return learner
    if isinstance(warm_start, Succession):
        return succeeding(learner, warm_start)
    from budgetrl.io.logs.warm_starts import warm_columns, warm_steps

    if isinstance(learner, FromRows):
        return learner.knowing(warm_steps(warm_start, task.spec))
    return _taught(learner, warm_columns(warm_start, task.spec, learner.learns_without_reward))


def succeeding(fresh: LearnerState, succession: Succession) -> LearnerState:
    if (learner := succession.taken_over_by(fresh)) is not None:
        return learner
    rows = succession.rows()
    if isinstance(fresh, FromRows):
        return fresh.knowing(rows)
    # Only one-step episodes have both listed states and rows.
    rows = rows.take(~np.isnan(rows.payoffs[:, 0]) | fresh.learns_without_reward)
    state, ended = rows.features[:, 0].astype(np.int64), np.zeros(len(rows.step), bool)
    columns = rows.step, state, rows.action, rows.payoffs[:, 0], rows.payoffs[:, 1:], state, ended
    return _taught(fresh, tuple(map(np.ascontiguousarray, columns)))


def _taught(learner: LearnerState, columns: tuple[Array, ...]) -> LearnerState:
    row, rows = 0, len(columns[0])
    recall = kernel_binder(_recall, learner, learner, columns, row, rows, keeps_gil=False)
    while row < rows:
        row = recall(learner, columns)(row, min(row + _BATCH, rows))
        learner = cast(Planning[object], learner).with_room() if learner.needs_room() else learner
    return learner


def _recall(learner: LearnerState, columns: tuple[Array, ...], row: int, until: int) -> int:
    """Observe a log's rows while there is room. Returns the first row that is left."""
    step, state, action, reward, cost, reached, ended = columns
    while row < until and not learner.needs_room():
        at = np.int64(step[row]), np.int64(state[row]), np.int64(action[row]), np.int64(reached[row])
        taken, then, paid = (int(at[0]), int(at[1]), int(at[2])), int(at[3]), cost[row]
        learner.observe(Outcome(*taken, reward[row], paid, then, ended[row], True, -1, paid[:0]))
        row += 1
    return row


def step_sample(learner: LearnerState) -> StepSample | None:
    """Some of its steps, on which a report can show a policy over features."""
    steps = learner.samples.since(0)[0] if isinstance(learner, FromRows) else None
    return StepSample.of_steps(steps) if steps and len(steps.step) else None
