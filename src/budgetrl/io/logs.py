"""Logged episodes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.io.headers import Layout
from budgetrl.io.table_source import TableSource
from budgetrl.io.tables import Table
from budgetrl.model.bounds import snapped
from budgetrl.model.labels import Labels
from budgetrl.model.spec import Spec, listed_states

FLAGS = ("terminated", "truncated", "began_earlier")
_LAYOUT = Layout(("episode", "step", "state", "action", "reward", "next_state"), FLAGS)


class Log(NamedTuple):
    """N rows, episode by episode and step by step: each step 0 begins an episode.

    The rows of episodes that `began_earlier` than the log did have no step 0.
    """

    name: str
    states: Labels
    actions: Labels
    cost_names: list[str]
    step: Array
    state: Array
    action: Array
    next_state: Array
    reward: Array
    cost: Array  # (N, M)
    terminated: Array
    began_earlier: Array


class Episodes(NamedTuple):
    """How a table's rows make up episodes."""

    order: Array | slice  # that sorts the rows
    continues: Array  # in that order: whether a row is of the same episode as the one before
    step: Array
    terminated: Array


def episodes_in(table: Table, horizon: int) -> Episodes:
    """Without the columns `episode` and `step`, each row is an episode."""
    step = table.whole_numbers("step") if "step" in table else np.zeros(len(table), np.int32)
    episode = table.codes("episode") if "episode" in table else np.arange(len(table))
    terminated, truncated, began_earlier = map(table.flags, FLAGS)
    order = _in_sequence(episode, step)

    def refuse(bad: Array, message: Callable[[int], str]) -> None:
        in_source_order = np.empty(len(bad), bool)
        in_source_order[order] = bad
        table.refuse(in_source_order, message)

    def previous(values: Array) -> Array:
        return np.roll(values[order], 1)

    continues = episode[order] == previous(episode)
    continues[0] = False
    refuse(
        ~continues & (step[order] != 0) & ~began_earlier[order],
        lambda i: f"the episode begins at step {step[i]}; steps count from 0",
    )
    refuse(
        continues & (step[order] != previous(step) + 1),
        lambda i: f"step {step[i]} is repeated in its episode, or the step before it is missing",
    )
    refuse(
        continues & previous(terminated | truncated), lambda i: f"the episode had ended before step {step[i]}"
    )
    table.refuse(step >= horizon, lambda i: f"step {step[i]} does not fit a horizon of {horizon}")
    if "terminated" not in table:
        terminated[order] = ~np.roll(continues, -1) & (step[order] < horizon - 1) & ~truncated[order]
    return Episodes(order, continues, step, terminated)


def read_log(source: TableSource, horizon: int, check: Callable[[Log, Table], None] | None = None) -> Log:
    """A CSV file, Parquet file or data frame. `check` sees the rows in the source's order, to refuse some."""
    table = Table(source, _LAYOUT)
    cost_names, cost = _costs_in(table)
    order, continues, step, terminated = episodes_in(table, horizon)
    states, (state, next_state) = table.labels("state", "next_state", may_be_empty=table.flags("terminated"))
    actions, (action,) = table.labels("action")
    if (jumps := np.flatnonzero(continues & (state[order] != np.roll(next_state[order], 1)))).size:
        before, row = np.arange(len(step))[order][[jumps[0] - 1, jumps[0]]]
        here, expected = states[state[row]], states[next_state[before]]
        table.warn(
            row,
            f"state {here!r} is not the step before's next_state, {expected!r}. "
            f"Rows like this: {len(jumps):,}. Each is used as it stands",
        )

    reward, began_earlier = table.numbers("reward"), table.flags("began_earlier")
    columns = (step, state, action, next_state, reward, cost, terminated, began_earlier)
    if check is not None:
        check(Log(table.name, states, actions, cost_names, *columns), table)
    return Log(table.name, states, actions, cost_names, *(column[order] for column in columns))


def _costs_in(table: Table) -> tuple[list[str], Array]:
    names, costs = table.costs()
    if not names:
        raise InputError(f"{table.name}: no column named cost or cost_<name>")
    return names, costs


def _in_sequence(episode: Array, step: Array) -> Array | slice:
    """The order that sorts rows by their episode's first appearance and then by step."""
    begins = np.append(True, episode[1:] != episode[:-1])
    heads = np.flatnonzero(begins)
    _, first, which = np.unique(episode[heads], return_index=True, return_inverse=True)
    if len(first) == len(heads) and (begins[1:] | (step[1:] > step[:-1])).all():
        return slice(None)
    return np.lexsort((step, np.repeat(first[which], np.diff(heads, append=len(step)))))


def _cost_order(table: Table, names: list[str], spec: Spec) -> list[int]:
    if set(names) != set(spec.cost_names) and len(names) + len(spec.cost_names) > 2:
        raise InputError(f"{table.name} has the costs {names}, not {list(spec.cost_names)}")
    return [names.index(name) if len(names) > 1 else 0 for name in spec.cost_names]


def _check_bounds(table: Table, rewards: Array, costs: Array, spec: Spec) -> None:
    low, high = spec.reward_range
    within = snapped(rewards, low, high)
    table.refuse(
        (within < low) | (within > high),
        lambda i: f"reward {rewards[i]:g} is outside reward_range, {spec.reward_range}",
    )
    table.refuse(
        (snapped(costs, 0, spec.max_cost) > spec.max_cost).any(axis=1),
        lambda i: f"cost {costs[i].squeeze()} is above max_cost, {spec.max_cost.squeeze()}",
    )


def payoffs_for(table: Table, spec: Spec) -> Array:
    """(N, 1 + M) rewards and costs, in the spec's order and within its bounds."""
    rewards, (names, costs) = table.numbers("reward"), _costs_in(table)
    costs = costs[:, _cost_order(table, names, spec)]
    _check_bounds(table, rewards, costs, spec)
    return np.column_stack([rewards, costs])


def read_log_for(source: TableSource, spec: Spec) -> tuple[Array, ...]:
    """Step, state, action, reward, cost, next state and terminated, on the spec's axes and in its bounds."""
    axes: list[Array] = []

    def check(log: Log, table: Table) -> None:
        for ours, theirs, columns in (
            (listed_states(spec), log.states, (log.state, log.next_state)),
            (spec.actions, log.actions, (log.action,)),
        ):
            by_text = {str(label): position for position, label in enumerate(ours)}
            axes.append(np.array([by_text.get(str(label), -1) for label in theirs], np.int32))
            for column in columns:
                if (stranger := axes[-1][column] < 0).any():
                    row = int(stranger.argmax())
                    raise InputError(
                        f"{table.place(row)}the problem has no {ours.kind} {theirs[column[row]]!r}"
                    )
        axes.append(np.array(_cost_order(table, log.cost_names, spec)))
        _check_bounds(table, log.reward, log.cost[:, axes[2]], spec)

    log = read_log(source, spec.horizon, check)
    states, actions, costs = axes
    cost = np.ascontiguousarray(log.cost[:, costs])
    return (
        log.step,
        states[log.state],
        actions[log.action],
        log.reward,
        cost,
        states[log.next_state],
        log.terminated,
    )
