"""A session whose states are features. The account knows them all as state 0; the learner sees the rows."""

from collections.abc import Hashable
from typing import cast

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.learners.features.learner import PacedFeaturesState
from budgetrl.learners.plain import Algorithm
from budgetrl.learners.task import Task
from budgetrl.live.calls import ACTIONS, NOT_GIVEN
from budgetrl.live.episodes import WAITING
from budgetrl.live.options import Options
from budgetrl.live.refusals import nothing_pending
from budgetrl.live.session import Session
from budgetrl.model.feature_states import FeatureState, as_dict, state_of_values
from budgetrl.model.labels import Label
from budgetrl.model.spec import features_of
from budgetrl.model.steps import NOT_TOLD, Steps
from budgetrl.running.steps import Player
from budgetrl.storage.archive import Json


class FeatureSession(Session[FeatureState]):
    """A state is stored before the kernel runs, in a place that counts only if the call is accepted."""

    def __init__(self, first_task: Task, algorithm: Algorithm, player: Player, options: Options) -> None:
        self._features = features_of(first_task.spec)
        super().__init__(first_task, algorithm, player, options, len(self._features.kinds))
        self._situation = cast(PacedFeaturesState, player.learner).situation
        self._bind(self.state._replace(offered=self._situation.offered))
        self._acted_in: dict[int, FeatureState] = {}  # by the ticket of a pending action
        self._reached: dict[int, FeatureState] = {}  # by slot, between steps

    def to_json(self, state: FeatureState) -> Json:
        return state.values

    def from_json(self, saved: Json) -> FeatureState:
        return state_of_values(self._features, saved)

    def label(self, state: FeatureState) -> Label:
        return as_dict(self._features, state.values)

    def named(self, state: FeatureState) -> str:
        return "this state"

    def state_of(self, slot: int) -> FeatureState:
        table = self.state.episodes
        return self._acted_in[table.ticket[slot]] if table.status[slot] >= WAITING else self._reached[slot]

    def place(self, slot: int, state: FeatureState) -> None:
        table = self.state.episodes
        self._reached[slot] = state
        if table.status[slot] >= WAITING:
            self._acted_in[int(table.ticket[slot])] = state

    def _stacked(self, slots: Array) -> Array:
        rows = [self.state_of(slot).codes for slot in slots.tolist()]
        return np.array(rows, float).reshape(len(rows), len(self._features.kinds))

    def _codes(self, state: FeatureState) -> list[float]:
        return state.codes

    def _recalling(self, row: Steps) -> tuple[int, int]:
        self._situation.features[:], self._situation.ticket[0] = row.features, row.ticket
        self._situation.reached[:] = np.inf if row.ending == NOT_TOLD else row.reached
        return 0, 0

    def _acting_in(self, state: FeatureState) -> int:
        self._acted_in[self._bound.state.tally.item(ACTIONS)] = state
        self._situation.features[:] = state.codes
        return 0

    def observe(
        self,
        key: Hashable,
        reward: float,
        cost: float | list[float],
        reached: FeatureState | None,
        terminated: bool,
        truncated: bool,
        mask: Array | None,
    ) -> str:
        table, slot, situation = self._bound.state.episodes, self.slots.get(key), self._situation
        if slot is None or table.status[slot] < WAITING:
            raise nothing_pending(self, key)
        if (
            reached is None
            and not (terminated or truncated)
            and table.step[slot] + 1 < self.task.spec.horizon
        ):
            raise InputError("next_state is None, yet the episode goes on: give it, or terminated=True")
        situation.ticket[0] = ticket = table.ticket.item(slot)
        state = self._acted_in[ticket]
        situation.features[:], self._reached[slot] = state.codes, reached or state
        situation.reached[:] = np.inf if reached is None else reached.codes
        complaint = super().observe(key, reward, cost, reached, terminated, truncated, mask)
        del self._acted_in[ticket]
        return complaint

    def _arriving_in(self, state: FeatureState | None) -> int:
        return NOT_GIVEN

    def give_up(self, key: Hashable, how: int) -> None:
        table, slot = self.state.episodes, self.slots.get(key)
        ticket = table.ticket.item(slot) if slot is not None and table.status[slot] >= WAITING else None
        if slot is not None and ticket is not None:
            self._reached[slot] = self._acted_in[ticket]
        super().give_up(key, how)
        if ticket is not None:
            del self._acted_in[ticket]
