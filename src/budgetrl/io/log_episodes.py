"""How the rows of a log make up episodes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.features import LARGEST
from budgetrl.io.headers import FLAGS, GROUP, WEIGHT, standard
from budgetrl.io.tables import Table


class Episodes(NamedTuple):
    """`order` sorts the table's rows, and the arrays are in that order."""

    order: Array | slice
    step: Array
    is_last: Array
    terminated: Array
    truncated: Array
    is_single: bool = False  # whether nothing joins any two rows

    def numbers(self) -> Array:
        """(N,) each row's episode, in the table's order."""
        numbers = np.empty(len(self.step), np.int64)
        numbers[self.order] = np.cumsum(self.is_last) - self.is_last
        return numbers


def single_steps(table: Table) -> Episodes:
    nothing = np.zeros(len(table), bool)
    return Episodes(slice(None), np.zeros(len(table), np.int32), ~nothing, nothing, nothing, True)


def episodes_in(table: Table) -> Episodes:
    terminated, truncated, began_earlier, is_unknown = map(table.flags, FLAGS)
    if "terminated" in table and standard(table.heading("terminated"), aliases={}) in ("done", "dones"):
        terminated = terminated & ~truncated  # "Done" is said of both.
    if "episode" in table:
        episode = table.codes("episode")
    elif "step" in table:
        episode = np.cumsum(table.whole_numbers("step") == 0)
    elif (ends := terminated | truncated).any():
        episode = np.cumsum(ends) - ends
    else:
        return single_steps(table)
    clock = table.whole_numbers("step") if "step" in table else _clock(table)
    order = _in_sequence(episode, clock)

    def in_source_order(values: Array) -> Array:
        result = np.empty_like(values)
        result[order] = values
        return result

    def refuse(bad: Array, message: Callable[[int], str]) -> None:
        table.refuse(in_source_order(bad), message)

    def previous(values: Array) -> Array:
        return np.roll(values[order], 1)

    continues = episode[order] == previous(episode)
    continues[0] = False
    step = clock if "step" in table else in_source_order(_counted(continues))
    refuse(
        ~continues & (step[order] != 0) & ~began_earlier[order],
        lambda i: f"the episode begins at step {step[i]}; steps count from 0, unless you give them as `time`",
    )
    continues &= ~previous(is_unknown)  # What follows a gap is read like an episode that began earlier.
    refuse(
        continues & (step[order] != previous(step) + 1),
        lambda i: f"step {step[i]} is repeated in its episode, or the step before it is missing",
    )
    refuse(
        continues & previous(terminated | truncated), lambda i: f"the episode had ended before step {step[i]}"
    )
    if "episode" in table and "step" not in table:
        tied = in_source_order(continues & (("time" not in table) | (clock[order] == previous(clock))))
        cause = "the same time as another of its episode" if "time" in table else "no time or step"
        table.warn_of(tied, lambda _: f"the row has {cause}", "They are taken in the table's order")
    return Episodes(order, step[order], ~np.roll(continues, -1), terminated[order], truncated[order])


def _shared_in_episodes(table: Table, column: str, values: Array, episodes: Episodes) -> Array:
    ordered, differs = values[episodes.order], np.zeros(len(table), bool)
    differs[episodes.order] = (ordered != np.roll(ordered, 1)) & ~np.roll(episodes.is_last, 1)
    table.refuse_cells(differs, column, "the same in all the rows of an episode")
    return values


def weights_in(table: Table, episodes: Episodes) -> Array | None:
    """(N,) in the table's order."""
    if WEIGHT not in table:
        return None
    weights = table.numbers(WEIGHT, largest=LARGEST)
    table.refuse_cells(weights <= 0, WEIGHT, "above 0")
    return _shared_in_episodes(table, WEIGHT, weights, episodes)


def groups_in(table: Table, episodes: Episodes) -> Array | None:
    """(N,) in the table's order."""
    if GROUP not in table:
        return None
    table.codes(GROUP)  # refuses an empty cell
    groups = _shared_in_episodes(table, GROUP, table.texts(GROUP)[1], episodes)
    if not groups.any():
        raise InputError(f"{table.name}: group {table.heading(GROUP)!r} has one value, and needs several")
    return groups


def numbered(codes: Array) -> Array:
    """From 0, in their order of appearance."""
    _, first, which = np.unique(codes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[which]


def _clock(table: Table) -> Array:
    return table.times("time") if "time" in table else np.arange(len(table))


def _counted(continues: Array) -> Array:
    """Each row's place in its episode."""
    position = np.arange(len(continues), dtype=np.int32)
    return position - np.maximum.accumulate(np.where(continues, 0, position))


def _in_sequence(episode: Array, clock: Array) -> Array | slice:
    """The order that sorts rows by their episode's first appearance and then by the clock."""
    begins = np.append(True, episode[1:] != episode[:-1])
    heads = np.flatnonzero(begins)
    _, first, which = np.unique(episode[heads], return_index=True, return_inverse=True)
    if len(first) == len(heads) and (begins[1:] | (clock[1:] > clock[:-1])).all():
        return slice(None)
    return np.lexsort((clock, np.repeat(first[which], np.diff(heads, append=len(clock)))))
