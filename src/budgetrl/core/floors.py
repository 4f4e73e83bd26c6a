"""Floors and ratios as a planner sees them: weights · (reward, cost₁, …) ≤ bound, in the mean per episode.

    a floor f on a cost       −cost ≤ −f
    a return of at least ρ    −reward + ρ·cost ≤ 0

The left side is a *signed cost*. With its bound taken off and 1 added, it is a cost whose limit is 1, so that
whatever keeps limits can keep floors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.limits import Cap, Constraint, Scope, constraints_of


class Floors(NamedTuple):
    """K of them. Payoffs may have more than 1 + M entries, as with a risk, and the rest then weigh 0."""

    weights: Array  # (K, 1 + M)
    bounds: Array  # (K,)

    @classmethod
    def of(cls, constraints: Sequence[Constraint], episodes: float = 1) -> "Floors":
        """A total for the run is spread over so many episodes."""
        if not constraints:
            return NO_FLOORS
        bounds = [each.bound / (episodes if each.scope == Scope.RUN else 1) for each in constraints]
        return cls(np.array([each.weights for each in constraints]), np.array(bounds))

    @property
    def are_given(self) -> bool:
        return len(self.bounds) > 0

    def signed_costs(self, payoffs: Array) -> Array:
        """(…, K) of (…, 1 + M) payoffs."""
        return payoffs[..., : self.weights.shape[1]] @ self.weights.T

    def as_costs(self, payoffs: Array) -> Array:
        """(…, K), each of which is at most 1 where its floor is met."""
        return 1 + self.signed_costs(payoffs) - self.bounds

    def appended(self, payoffs: Array) -> Array:
        """(…, 1 + M + K) the payoffs, and then the floors as costs."""
        return np.concatenate([payoffs, self.as_costs(payoffs)], axis=-1)

    def limits_with(self, limits: Array) -> Array:
        """(M + K,) the limits on such costs."""
        return np.append(limits, np.ones(len(self.bounds)))

    def split(self, aims: Array) -> tuple[Array, "Floors"]:
        """The (M,) limits and the floors that (M + K,) aims for such costs stand for."""
        costs = len(aims) - len(self.bounds)
        return aims[:costs], self._replace(bounds=self.bounds + aims[costs:] - 1)

    def sized_for(self, payoffs: Array) -> "Floors":
        """The same floors, each divided by its largest term at these typical (1 + M,) payoffs.

        As a cost, a floor that is missed by 1% then comes to about 1.01.
        """
        terms = abs(self.weights * payoffs[: self.weights.shape[1]])
        sizes = np.maximum(terms.max(axis=1), abs(self.bounds))
        sizes = np.where(sizes > 0, sizes, 1.0)
        return Floors(self.weights / sizes[:, None], self.bounds / sizes)

    def in_units(self, units: Array, shift: float = 0.0) -> "Floors":
        """For payoffs that were divided by (1 + M,) units, once `shift` was taken off an episode's reward."""
        weights = self.weights * units[: self.weights.shape[1]]
        return Floors(weights, self.bounds - shift * self.weights[:, 0])


NO_FLOORS = Floors(np.zeros((0, 1)), np.zeros(0))


def floors_of(names: Sequence[str], **floors: Cap) -> tuple[Constraint, ...]:
    """From the arguments in `FLOORS`, for the costs of these names."""
    return tuple(each for each in constraints_of(names, floors) if not each.is_lifted)


def shortfall_text(floor: Constraint, names: Sequence[str], nearest: Array, episodes: float = 1) -> str:
    """For a floor that cannot be met, given the (1 + M,) payoffs per episode that come nearest."""
    argument, i, amount = floor.floor
    asked = f"the {argument} of {names[i]!r} is {amount:.6g}"
    if argument == "min_return":
        return f"{asked}, and the nearest policy earns {nearest[0]:.6g} for {nearest[1 + i]:.6g} per episode"
    return f"{asked}, and its most is {nearest[1 + i] * (episodes if argument == 'quota' else 1):.6g}"


def floors_to_json(floors: Sequence[Constraint], costs: int) -> dict[str, list[float | None]]:
    """For each argument in `FLOORS` that was given, its amount for each cost."""
    found: dict[str, list[float | None]] = {}
    for argument, i, amount in (each.floor for each in floors):
        found.setdefault(argument, [None] * costs)[i] = amount
    return found
