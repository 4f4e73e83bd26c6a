"""The logged practice over features: the chance that it took each action, and where it never took one."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.policies.rule_arrays import predictor_arrays, saved_predictor
from budgetrl.regression.predictor import Predictor

_NEVER = 1e-15  # It is not 0, since a mask may leave only such actions.


class Gaps(NamedTuple):
    """G regions of the inputs, in each of which the log lacks some actions. A region has K conditions."""

    inputs: Array  # (G, K) positions
    ranges: Array  # (G, K, 2) closed
    is_inside: Array  # (G, K) whether the input lies in its range. A missing value lies in none.
    lacks: Array  # (G, A)

    @classmethod
    def none(cls, actions: int) -> "Gaps":
        return cls(
            np.zeros((0, 1), np.int64),
            np.zeros((0, 1, 2)),
            np.zeros((0, 1), bool),
            np.zeros((0, actions), bool),
        )

    def lacking(self, rows: Array) -> Array:
        """(A, N) for (N, d) inputs."""
        lacking = np.zeros((self.lacks.shape[1], len(rows)), bool)
        for inputs, ranges, is_inside, lacks in zip(*self, strict=True):
            values = rows[:, inputs]
            holds = ((ranges[:, 0] <= values) & (values <= ranges[:, 1])) == is_inside
            lacking[lacks] |= holds.all(axis=1)
        return lacking


class Practice(NamedTuple):
    predictor: Predictor
    gaps: Gaps

    def chances(self, rows: Array) -> Array:
        """(A, N) for (N, d) inputs."""
        chances = self.predictor.means(rows).clip(1e-9)
        chances[self.gaps.lacking(rows)] = _NEVER
        return chances / chances.sum(axis=0)


def practice_arrays(practice: Practice, name: str) -> dict[str, Array]:
    gaps = {f"{name}.gaps.{field}": each for field, each in practice.gaps._asdict().items()}
    return predictor_arrays(practice.predictor, name) | (gaps if len(practice.gaps.lacks) else {})


def saved_practice(arrays: Mapping[str, Array], name: str, inputs: int, actions: int) -> Practice:
    gaps = Gaps.none(actions)
    if f"{name}.gaps.lacks" in arrays:
        empty, gaps = gaps, Gaps(*(arrays[f"{name}.gaps.{field}"] for field in Gaps._fields))
        regions, conditions = gaps.inputs.shape
        shapes = (regions, conditions), (regions, conditions, 2), (regions, conditions), (regions, actions)
        wanted = [(each.dtype, shape) for each, shape in zip(empty, shapes, strict=True)]
        if [(each.dtype, each.shape) for each in gaps] != wanted or not np.isin(
            gaps.inputs, range(inputs)
        ).all():
            raise ValueError(f"{name}.gaps does not fit the other arrays")
    return Practice(saved_predictor(arrays, name, inputs, actions), gaps)
