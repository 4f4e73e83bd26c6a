"""Problems as outcome tables in CSV or Parquet files."""

import re
import reprlib
from pathlib import Path

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, warn
from budgetrl.core.horizons import checked_horizon
from budgetrl.core.outcomes import Rows
from budgetrl.core.problem import Problem, Start, rows_of
from budgetrl.io.headers import Layout, cost_column, standard
from budgetrl.io.sources import Source, open_source
from budgetrl.io.table_source import TableSource
from budgetrl.io.tables import Table
from budgetrl.io.writing import label_column, write_table
from budgetrl.storage.atomic import PathLike

_LAYOUT = Layout(
    ("state", "action", "next_state", "probability", "reward"), ("step", "terminated", "horizon", "start")
)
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
    table = Table(source := open_source(path, _LAYOUT), _LAYOUT)
    _warn_of_unread(source)
    states, (state, next_state) = table.labels("state", "next_state")
    actions, (action,) = table.labels("action")
    names, cost = table.costs()
    step = table.whole_numbers("step") if "step" in table else None
    last_step = checked_horizon(_horizon(table, step) if horizon is None else horizon) - 1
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


def _warn_of_unread(source: Source) -> None:
    """Other tools' models have columns such as terminal_reward or discount, which change the answer."""
    read = source.locate(_LAYOUT).values()
    unread = [
        title
        for i, title in enumerate(source.titles)
        if i not in read and not _REMARK.search(standard(title))
    ]
    if unread:
        hint = ". Give the discount to solve instead" * any(
            standard(title) in ("discount", "gamma") for title in unread
        )
        warn(
            f"{source.name}: these columns are not part of a model, and are ignored: "
            f"{reprlib.repr(unread)}{hint}"
        )


def is_outcome_table(path: PathLike) -> bool:
    """As opposed to a log, which may have the same columns only if it also has episodes."""
    names = {standard(title) for title in open_source(path, _LAYOUT).titles}
    return names.issuperset(_LAYOUT.required) and "episode" not in names


def _horizon(table: Table, step: Array | None) -> float:
    if "horizon" in table:
        given = table.numbers("horizon", blank=0, largest=np.inf)
        table.refuse_cells((np.floor(given) != given) | (given < 0), "horizon", "a whole number, or inf")
        return float(_value_per_owner(table, "horizon", given, np.zeros(len(table), int), 1)[0])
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
