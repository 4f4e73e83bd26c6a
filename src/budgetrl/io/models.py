"""Problems as outcome tables in CSV or Parquet files."""

import re
import reprlib
from pathlib import Path

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, warn
from budgetrl.core.outcomes import Rows
from budgetrl.core.problem import Problem, Start, rows_of
from budgetrl.core.spec import checked_horizon
from budgetrl.io.table_source import TableSource
from budgetrl.io.tables.column import Column, labels_in
from budgetrl.io.tables.source import Header, cost_column, standard
from budgetrl.io.tables.table import Table, open_table
from budgetrl.io.writing import label_column, write_table
from budgetrl.storage.atomic import PathLike

_REQUIRED = ("state", "action", "next_state", "probability", "reward")
_OPTIONAL = ("step", "terminated", "horizon", "start")
_REMARK = re.compile("^$|note|comment|remark|description|name|source")  # in the title of a column for readers


def read_problem(path: TableSource, horizon: float | None = None, start: Start | None = None) -> Problem:
    """Build a problem from a table with a row for each outcome of each state and action.

    `path` is a CSV or Parquet file, a data frame, or `{column: values}`; docs/formats.md lists the columns.
    The probabilities of each state and action must sum to 1.

    `horizon` and `start` (a state, or `{state: probability}`) may be left out if the table holds them.

    Examples:
        A bid wins 8 one time in four, and then costs 2. Three bids earn 3 × 2 and cost 3 × 0.5.

        >>> import budgetrl as brl
        >>> table = {
        ...     "state": ["open", "open"],
        ...     "action": ["bid", "bid"],
        ...     "next_state": ["open", "open"],
        ...     "probability": [0.25, 0.75],
        ...     "reward": [8, 0],
        ...     "cost": [2, 0],
        ... }
        >>> plan = brl.solve(brl.read_problem(table, horizon=3, start="open"))
        >>> plan.reward, plan.costs.tolist()
        (6.0, [1.5])
    """
    with open_table(path, Header(_REQUIRED)) as table:
        table.find(_REQUIRED, _OPTIONAL)
        table.find_costs()
        table.refuse_misspelt(*_OPTIONAL)
        table.start()
        _warn_of_unread(table)
        states, (state, next_state) = labels_in("state", table["state"], table["next_state"])
        table["next_state"].refuse(next_state < 0, "a label")
        actions, (action,) = labels_in("action", table["action"])
        names, cost = table.costs()
        step = table["step"].steps() if "step" in table else None
        horizon = checked_horizon(_horizon(table, step) if horizon is None else horizon)
        if step is not None:
            table.refuse(
                step >= horizon,
                lambda i: f"step {step[i]} is past the last step, {horizon - 1}; steps count from 0",
            )
            if step.min() > 0:
                raise InputError(f"{table.name}: its first step is {step.min()}, but steps count from 0")
        if start is None and "start" in table:
            start = _value_per_owner(table["start"], table["start"].numbers(True), state, len(states))
        probability, reward = table["probability"].numbers(), table["reward"].numbers()
        rows = Rows(state, action, next_state, probability, reward, cost, table.flags("terminated"), step)
    return Problem(
        rows,
        states,
        actions,
        horizon=horizon,
        start=start,
        cost_names=names or ["cost"],
        name=Path(table.name).stem,
        place=table.places(),
    )


def _warn_of_unread(table: Table) -> None:
    """Other tools' models have columns such as terminal_reward or discount, which change the answer."""
    if unread := [column.title for column in table.unused() if not _REMARK.search(standard(column.title))]:
        has_discount = not {"discount", "gamma"}.isdisjoint(map(standard, unread))
        warn(
            f"{table.name}: these columns are not part of a model, and are ignored: {reprlib.repr(unread)}"
            + ". Give the discount to solve instead" * has_discount
        )


def is_outcome_table(path: PathLike) -> bool:
    """As opposed to a log, which may have the same columns only if it also has episodes."""
    with open_table(path, Header(_REQUIRED)) as table:
        return all(map(table.called, _REQUIRED)) and not table.called("episode")


def _horizon(table: Table, step: Array | None) -> float:
    if "horizon" in table:
        given = table["horizon"].numbers(True, largest=np.inf)
        table["horizon"].refuse((np.floor(given) < given) | (given < 0), "a whole number, or inf")
        return float(_value_per_owner(table["horizon"], given, np.zeros(len(table), int), 1)[0])
    if step is None:
        raise InputError(f"{table.name} has no horizon column, so give horizon: the most steps in an episode")
    return int(step.max()) + 1


def _value_per_owner(column: Column, values: Array, owner: Array, count: int) -> Array:
    """The value of each of `count` owners, which its rows may repeat, or leave blank or 0."""
    result, is_given = np.zeros(count), abs(values) > 0
    result[owner[is_given][::-1]] = values[is_given][::-1]
    column.table.refuse(
        is_given & (values != result[owner]),
        lambda i: f"{column.title} is {values[i]:g} here, but {result[owner[i]]:g} in an earlier row",
    )
    return result


def write_problem(problem: Problem, path: PathLike) -> None:
    """Save a problem, with its horizon and start, as a table that a spreadsheet or `read_problem` can open.

    The file is Parquet if its name ends in `.parquet` or `.pq`, and otherwise CSV.

    Examples:
        One state with two actions, each of which has one outcome, makes two rows.

        >>> import budgetrl as brl
        >>> problem = brl.Problem.from_arrays([[[1], [1]]], rewards=[[3, 1]], costs=[[1, 0]], horizon=2)
        >>> brl.write_problem(problem, "problem.csv")
        >>> from pathlib import Path
        >>> print(Path("problem.csv").read_text(), end="")
        state,action,next_state,probability,reward,cost,terminated,start,horizon
        0,0,0,1.0,3.0,1.0,false,1.0,2
        0,1,0,1.0,1.0,0.0,false,1.0,2
    """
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
