"""How the rows of a log make up episodes."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.features import LARGEST
from budgetrl.io.tables.column import MISSING, Column
from budgetrl.io.tables.source import standard
from budgetrl.io.tables.table import Table


class Episodes(NamedTuple):
    """The arrays are (N,), episode by episode and step by step."""

    step: Array
    is_last: Array
    terminated: Array
    truncated: Array

    def numbers(self) -> Array:
        """Each row's episode."""
        return np.cumsum(self.is_last) - self.is_last

    def vary_in(self, values: Array) -> Array:
        """Where a value is not that of the episode's row before."""
        return (values != np.roll(values, 1)) & ~np.roll(self.is_last, 1)


def sort_into_episodes(table: Table) -> Episodes:
    """The table's rows are left in the episodes' order."""
    if "episode" in table:  # Rows whose id is missing would join into one episode.
        episode = table["episode"].checked_codes(MISSING)[1]
    elif "step" in table:
        episode = np.cumsum(table["step"].steps() == 0)
    else:
        ends = table.flags("terminated") | table.flags("truncated")
        episode = np.cumsum(ends) - ends if ends.any() else np.arange(len(table))
    clock = (
        table["step"].steps() if "step" in table else table["time"].times() if "time" in table else table.rows
    )
    order = _in_sequence(episode, clock)
    table.rows, episode, clock = table.rows[order], episode[order], clock[order]

    terminated, truncated = table.flags("terminated"), table.flags("truncated")
    if "terminated" in table and standard(table["terminated"].heading) in ("done", "dones"):
        terminated = terminated & ~truncated  # "Done" is said of both.
    continues, position = np.append(False, episode[1:] == episode[:-1]), np.arange(len(table), dtype=np.int32)
    step = clock if "step" in table else position - np.maximum.accumulate(np.where(continues, 0, position))
    table.refuse(
        ~continues & (step != 0) & ~table.flags("began_earlier"),
        lambda i: f"the episode begins at step {step[i]}; steps count from 0, unless you give them as `time`",
    )
    # What follows an action that was given up on is read like an episode that began earlier.
    continues &= ~np.roll(truncated & table.flags("outcome_unknown"), 1)
    table.refuse(
        continues & (step != np.roll(step, 1) + 1),
        lambda i: f"step {step[i]} is repeated in its episode, or the step before it is missing",
    )
    table.refuse(
        continues & np.roll(terminated | truncated, 1),
        lambda i: f"the episode had ended before step {step[i]}",
    )
    if "episode" in table and "step" not in table:
        is_tied = continues & (("time" not in table) | (clock == np.roll(clock, 1)))
        cause = "the same time as another of its episode" if "time" in table else "no time or step"
        table.warn_of(is_tied, f"the row has {cause}", "They are taken in the table's order")
    return Episodes(step, ~np.roll(continues, -1), terminated, truncated)


def _in_sequence(episode: Array, clock: Array) -> Array | slice:
    """Sorts rows by their episodes, which are numbered as they appear, and then by the clock."""
    is_sorted = (episode[1:] > episode[:-1]) | ((episode[1:] == episode[:-1]) & (clock[1:] > clock[:-1]))
    return slice(None) if is_sorted.all() else np.lexsort((clock, episode))


def numbered(codes: Array) -> Array:
    """From 0, in their order of appearance."""
    _, first, which = np.unique(codes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[which]


def weights_in(column: Column, episodes: Episodes) -> Array:
    weights = column.numbers(largest=LARGEST)
    column.refuse(weights <= 0, "above 0")
    column.refuse(episodes.vary_in(weights), "the same in all the rows of an episode")
    return weights


def groups_in(column: Column, episodes: Episodes) -> Array:
    groups = column.checked_codes(["", "#n/a"])[1]
    column.refuse(episodes.vary_in(groups), "the same in all the rows of an episode")
    if groups.min() == groups.max():
        raise InputError(f"{column.table.name}: group {column.heading!r} has one value, and needs several")
    return groups
