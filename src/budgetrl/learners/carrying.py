"""A fresh learner takes over what another has seen: under a changed spec, or as a warm start."""

from typing import NamedTuple, cast

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.request import Steps
from budgetrl.core.spec import action_columns
from budgetrl.core.spec_change import SpecChange
from budgetrl.learners.protocol import FromRows, LearnerState, ModelBased
from budgetrl.models.carrying import carried_counts, carried_offers, carried_samples
from budgetrl.models.counts import HIGHEST, LOWEST, Counts
from budgetrl.models.summary import rows_like

_ROUNDING = 1e-6
_FROM_ITS_LOG = "Write its steps with export_log, and give that log as the warm start of a new agent"


class Succession(NamedTuple):
    earlier: LearnerState
    change: SpecChange
    progress: float  # of the earlier run
    is_same_run: bool

    def rows(self) -> Steps:
        """What the earlier learner knew, under the new spec."""
        earlier, old = self.earlier, self.change.old
        if isinstance(earlier, FromRows):
            rows = earlier.samples.since(earlier.first_relevant_row())[0]
        elif isinstance(earlier, ModelBased) and old.horizon == 1:
            rows = rows_like(earlier.counts, action_columns(old).width, self.progress)
        else:
            raise InputError(f"the earlier learner does not keep the steps that it has seen. {_FROM_ITS_LOG}")
        rows = self.change.steps(rows)
        self.require_within_bounds(rows.payoffs)
        if self.is_same_run:
            return rows
        ticket = rows.ticket - rows.ticket.max(initial=0) - 1
        return rows._replace(ticket=ticket, progress=rows.progress - self.progress)

    def require_within_bounds(self, payoffs: Array) -> None:
        """Of (N, 1 + M) outcomes. One beyond them is a sign of other units."""
        spec, (low, high) = self.change.new, self.change.new.reward_range
        slack = _ROUNDING * max(abs(low), abs(high))
        if (is_outside := (payoffs[:, 0] < low - slack) | (payoffs[:, 0] > high + slack)).any():
            seen = payoffs[is_outside.argmax(), 0]
            raise InputError(f"a reward of {seen:g} was seen, which is outside reward_range, {(low, high)}")
        for name, seen, most in zip(
            spec.cost_names, payoffs[:, 1:].max(0, initial=0), spec.max_cost, strict=True
        ):
            if seen > most * (1 + _ROUNDING):
                raise InputError(f"a {name} of {seen:g} was seen, which is above max_cost, {most:g}")

    def taken_over_by(self, fresh: LearnerState) -> LearnerState | None:
        """None if the two keep different kinds of experience. It must then be taught the `rows`."""
        earlier, change = self.earlier, self.change
        if isinstance(earlier, FromRows) and isinstance(fresh, FromRows):
            samples = carried_samples(earlier.samples, self.rows(), fresh.samples, change)
            parts: dict[str, object] = {"samples": samples}
        elif isinstance(earlier, ModelBased) and isinstance(fresh, ModelBased):
            if not _are_alike(earlier.counts, fresh.counts):
                if change.old.horizon == 1:
                    return None
                raise InputError(
                    f"only one of the two has an episode_budget, or a mask by step. {_FROM_ITS_LOG}"
                )
            counts = carried_counts(earlier.counts, fresh.counts, change, self.progress * self.is_same_run)
            extremes = counts.payoffs[counts.visits > 0][..., [LOWEST, HIGHEST]]
            self.require_within_bounds(np.vstack([extremes[..., 0], extremes[..., 1]]))
            parts = {"counts": counts, "offers": carried_offers(earlier.offers, fresh.offers, change)}
        else:
            return None
        successor = cast(LearnerState, cast(NamedTuple, fresh)._replace(**parts)).loaded()
        if type(earlier) is not type(fresh):
            return successor
        return successor.succeeding(earlier, change.keeps_inputs, self.is_same_run)


def _are_alike(old: Counts, new: Counts) -> bool:
    return len(old.visits) == len(new.visits) and len(old.cost_grain) == len(new.cost_grain)
