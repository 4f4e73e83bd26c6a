"""Problems as outcome tables in CSV or Parquet files."""

from pathlib import Path

import numpy as np

from budgetrl.base.checks import Array, whole_number
from budgetrl.base.errors import InputError
from budgetrl.io.headers import Layout, cost_column
from budgetrl.io.table_source import TableSource
from budgetrl.io.tables import Table, label_column, write_table
from budgetrl.model.outcomes import Rows
from budgetrl.model.problem import Problem, Start, rows_of
from budgetrl.storage.atomic import PathLike

_LAYOUT = Layout(
    ("state", "action", "next_state", "probability", "reward"), ("step", "terminated", "horizon", "start")
)


def read_problem(path: TableSource, horizon: int | None = None, start: Start | None = None) -> Problem:
    """A problem from an outcome table: a CSV or Parquet file, or a data frame (docs/formats.md).

    `horizon` and `start` (a state, or `{state: probability}`) may be left out if the table holds them.
    """
    table = Table(path, _LAYOUT)
    states, (state, next_state) = table.labels("state", "next_state")
    actions, (action,) = table.labels("action")
    names, cost = table.costs()
    step = table.whole_numbers("step") if "step" in table else None
    last_step = whole_number("horizon", _horizon(table, step) if horizon is None else horizon) - 1
    if step is not None:
        table.refuse(
            step > last_step,
            lambda i: f"step {step[i]} is past the last step, {last_step}; steps count from 0",
        )
        if step.min() > 0:
            raise InputError(f"{table.name}: its first step is {step.min()}, but steps count from 0")
    if start is None and "start" in table:
        start = _value_per_owner(table, "start", table.numbers("start", blank=0), state, len(states))
    probability, reward = table.numbers("probability"), table.numbers("reward")
    return Problem(
        Rows(state, action, next_state, probability, reward, cost, table.flags("terminated"), step),
        states,
        actions,
        horizon=last_step + 1,
        start=start,
        cost_names=names or ["cost"],
        name=Path(table.name).stem,
        place=table.place,
    )


def _horizon(table: Table, step: Array | None) -> int:
    if "horizon" in table:
        given = table.whole_numbers("horizon", blank=0)
        return int(_value_per_owner(table, "horizon", given, np.zeros(len(table), int), 1)[0])
    if step is None:
        raise InputError(f"{table.name} has no horizon column, so give horizon: the most steps in an episode")
    return int(step.max()) + 1


def _value_per_owner(table: Table, column: str, values: Array, owner: Array, count: int) -> Array:
    """The value of each of `count` owners, which its rows may repeat or leave blank."""
    result = np.zeros(count)
    given = values != 0
    result[owner[given][::-1]] = values[given][::-1]
    table.refuse(
        given & (values != result[owner]),
        lambda i: f"{column} is {values[i]:g} here, but {result[owner[i]]:g} in an earlier row",
    )
    return result


def write_problem(problem: Problem, path: PathLike) -> None:
    """Export a problem, with its horizon and start, as a CSV or Parquet table that `read_problem` reads."""
    rows = rows_of(problem)
    write_table(
        path,
        {
            **({} if rows.step is None else {"step": rows.step}),
            "state": label_column(problem.states, rows.state),
            "action": label_column(problem.actions, rows.action),
            "next_state": label_column(problem.states, rows.next_state),
            "probability": rows.probability,
            "reward": rows.reward,
            **{cost_column(name): rows.cost[:, i] for i, name in enumerate(problem.cost_names)},
            "terminated": rows.terminated,
            "start": problem.start[rows.state],
            "horizon": np.full(len(rows.state), problem.horizon),
        },
    )
