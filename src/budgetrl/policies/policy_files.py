"""A policy's table as the arrays of a saved file, and as CSV (docs/formats.md)."""

import csv
import io
from collections.abc import Mapping, Sequence

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.horizons import distinct_steps, horizon_from_json
from budgetrl.core.labels import Labels
from budgetrl.policies.choices import Choices, check_weights
from budgetrl.policies.spending_grid import Grid, levels
from budgetrl.storage.archive import Document
from budgetrl.storage.atomic import PathLike, replacing
from budgetrl.storage.cells import to_cell


def grid_arrays(grid: Grid, prefix: str) -> dict[str, Array]:
    return {f"{prefix}grid.{name}": array for name, array in grid._asdict().items() if len(array)}


def saved_grid(arrays: Mapping[str, Array], prefix: str, costs: int) -> Grid:
    if f"{prefix}grid.cap" not in arrays:
        return Grid.none()
    if not (grid := Grid(*(arrays[f"{prefix}grid.{name}"] for name in Grid._fields))).is_sound(costs):
        raise ValueError("its grid of spending does not fit its costs")
    return grid


def saved_table(
    document: Document, arrays: Mapping[str, Array]
) -> tuple[Choices, Labels, Labels, int, Grid, list[str]]:
    """The arguments of `Policy`."""
    choices, cost_names = Choices(arrays["actions"], arrays["weights"]), document.get("cost_names", [])
    states, actions = Labels("state", document["states"]), Labels("action", document["actions"])
    horizon = horizon_from_json(document.get("horizon", len(choices.actions)))
    grid = saved_grid(arrays, "", len(cost_names))
    if (
        (choices.actions.dtype, choices.weights.dtype) != (np.int32, float)
        or choices.actions.shape != choices.weights.shape
        or choices.actions.shape[:-1] != (distinct_steps(horizon), len(states) * levels(grid))
        or not -1 <= choices.actions.min() <= choices.actions.max() < len(actions)
        or choices.weights[choices.actions < 0].any()
    ):
        raise ValueError("its arrays do not match its labels")
    check_weights(choices.weights)
    return choices, states, actions, horizon, grid, cost_names


def spent_columns(grid: Grid, cost_names: Sequence[str]) -> dict[str, int]:
    """The title of each amount that a policy goes by, with its cost's position."""
    followed = np.flatnonzero(np.isfinite(grid.cap)).tolist()
    return {"spent" if len(cost_names) == 1 else f"spent_{cost_names[i]}": i for i in followed}


def write_csv(
    path: PathLike,
    choices: Choices,
    grid: Grid,
    states: Labels,
    actions: Labels,
    cost_names: Sequence[str],
    has_steps: bool,
) -> None:
    state_cells, action_cells = ([to_cell(label) for label in axis] for axis in (states, actions))
    columns, count = spent_columns(grid, cost_names), levels(grid)
    amounts = [[f"{each[i]:.12g}" for i in columns.values()] for each in grid.amounts()] if columns else [[]]
    with replacing(path) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="", write_through=True)
        writer = csv.writer(text)
        writer.writerow([*["step"] * has_steps, "state", *columns, "action", "probability"])
        for step, (chosen, weights) in enumerate(zip(*choices, strict=True)):
            row, k = np.nonzero(weights)
            keys, key_of_choice = np.unique(row * len(actions) + chosen[row, k], return_inverse=True)
            places = np.column_stack(np.unravel_index(keys, (len(states), count, len(actions)))).tolist()
            chances = np.bincount(key_of_choice, weights[row, k]).tolist()
            writer.writerows(
                [*[step] * has_steps, state_cells[state], *amounts[level], action_cells[action], chance]
                for (state, level, action), chance in zip(places, chances, strict=True)
            )
        text.detach()
