"""The states in which the rest of a run is expected to act, and the actions that will be on offer there."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from budgetrl.base.checks import Array
from budgetrl.core.spec import Spec, declared_mask
from budgetrl.models.arrivals import FirstStates
from budgetrl.models.fitting import basis_for, with_step
from budgetrl.models.samples import Recent

_MOST_STATES = 256  # of each kind, where episodes have several steps
_MOST_COMING = 1200  # under a calendar, which asks for prices more often


class States(NamedTuple):
    """N states at which episodes enter the plan."""

    features: Array  # (N, d)
    step: Array
    offered: Array  # (N, A)
    weight: Array  # the episodes that each stands for
    spent: Array  # (N, M)

    def joined(self, other: "States") -> "States":
        return States(*map(np.concatenate, zip(self, other, strict=True)))


class ExpectedStates:
    """A state is expected to have the mask of the nearest one that was lately acted in."""

    def __init__(self, spec: Spec, recent: Recent, coming: FirstStates | None) -> None:
        self._spec, self._declared = spec, declared_mask(spec)[:, 0]
        self._recent, self._coming = recent, coming

    @cached_property
    def _seen(self) -> tuple[Array, Array]:
        """Features and masks."""
        features, step, offered = map(np.concatenate, zip(*map(self._recent.layer, (0, 1)), strict=True))
        return features, offered | ~self.declared(step).T

    def declared(self, steps: Array) -> Array:
        """(A, N)."""
        return self._declared[np.minimum(steps, len(self._declared) - 1)].T

    def first_states(self, episodes: float, most: int | None = None) -> States:
        """Before any has been seen, one in which all is missing stands in."""
        most = _MOST_STATES if self._spec.horizon > 1 else most
        if self._coming is not None:
            features, offered, weight = self._coming.sample(min(most or _MOST_COMING, _MOST_COMING))
            step, weight = np.zeros(len(weight), np.int64), episodes * weight
        else:
            features, step, offered = self._recent.layer(0) if most is None else self._recent.layer(0, most)
            if not len(step):
                features, step = np.full((1, features.shape[1]), np.nan), np.zeros(1, np.int64)
                offered = self.declared(step).T
            weight = np.full(len(step), episodes / len(step))
        return States(features, step, offered, weight, np.zeros((len(step), len(self._spec.cost_names))))

    def open_states(self, features: Array, step: Array, spent: Array, weight: float) -> States:
        """The open episodes that have a decision to come, at that step. Each stands for `weight` episodes."""
        rows = np.flatnonzero(step < self._spec.horizon)
        kept = rows[:: len(rows) // _MOST_STATES + 1]
        weights = np.full(len(kept), weight * len(rows) / max(len(kept), 1))
        return States(features[kept], step[kept], self.nearest(features[kept]), weights, spent[kept])

    def nearest(self, features: Array) -> Array:
        """(N, A) for (N, d) features."""
        if not len(features) or self._seen[1].all():
            return np.ones((len(features), self._declared.shape[1]), bool)
        seen, offered = self._seen
        basis = basis_for(self._spec, with_step(self._spec, seen, 0))

        def position(rows: Array) -> Array:
            inputs = basis.projection(with_step(self._spec, rows, 0))[0]
            return basis.columns(inputs)[np.append(True, basis.is_straight)].T

        return offered[scipy.spatial.KDTree(position(seen)).query(position(features))[1]]
