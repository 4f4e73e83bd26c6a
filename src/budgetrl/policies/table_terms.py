"""What a one-step policy must know to set its price on a table: its limit, and what each action brings."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array


class Options(NamedTuple):
    """What each of A actions is expected to bring in N states."""

    payoffs: Array  # (1 + M, A, N)
    hurdles: Array  # (A, N) the doubt about the reward; infinite where the action is not to be favoured

    def take(self, states: Array) -> "Options":
        return Options(self.payoffs[..., states], self.hurdles[:, states])

    def sparing(self, is_thin: Array) -> "Options":
        """Where (A, N) the evidence is thin, an action is taken only to save money, never for its reward."""
        return self._replace(hurdles=np.where(is_thin, 2 * np.ptp(self.payoffs[0]), self.hurdles))


class TableTerms(NamedTuple):
    limit: Array  # (M,) per row, and infinite for a cost that has none
    usable: Array  # (M,) the part of a budget that predicted costs may take. The rest is for their error
    listed: Options | None = None  # A policy over features predicts its own.

    def arrays(self) -> dict[str, Array]:
        named = {"limit": self.limit, "usable": self.usable} | (self.listed._asdict() if self.listed else {})
        return {f"terms.{name}": np.asarray(array, float) for name, array in named.items()}


def saved_terms(
    arrays: Mapping[str, Array], costs: int, actions: int, states: int | None
) -> TableTerms | None:
    """Files of versions 1 and 2 have none. `states` is None for features."""
    if "terms.limit" not in arrays:
        return None
    terms = TableTerms(arrays["terms.limit"], arrays["terms.usable"])
    is_sound = all(each.shape == (costs,) and (each >= 0).all() for each in (terms.limit, terms.usable))
    is_sound &= bool(terms.usable.all())
    if states is not None:
        terms = terms._replace(listed=(listed := Options(arrays["terms.payoffs"], arrays["terms.hurdles"])))
        is_sound &= listed.payoffs.shape == (1 + costs, actions, states) == (1 + costs, *listed.hurdles.shape)
        is_sound &= bool(np.isfinite(listed.payoffs).all() and (listed.hurdles >= 0).all())
    if not is_sound:
        raise ValueError("its limit or its expected payoffs do not fit its labels")
    return terms
