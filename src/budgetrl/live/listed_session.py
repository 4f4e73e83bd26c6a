"""A session whose states are listed, and known by their positions."""

from budgetrl.base.checks import Array
from budgetrl.learners.plain import Algorithm
from budgetrl.learners.task import Task
from budgetrl.live.calls import NOT_GIVEN
from budgetrl.live.options import Options
from budgetrl.live.session import Session
from budgetrl.model.labels import Label
from budgetrl.model.spec import listed_states
from budgetrl.model.steps import Steps
from budgetrl.running.steps import Player
from budgetrl.storage.archive import Json


class ListedSession(Session[int]):
    def __init__(self, first_task: Task, algorithm: Algorithm, player: Player, options: Options) -> None:
        super().__init__(first_task, algorithm, player, options, features=1)
        self._labels = listed_states(first_task.spec)

    def to_json(self, state: int) -> Json:
        return state

    def from_json(self, saved: Json) -> int:
        return range(len(self._labels)).index(saved)

    def label(self, state: int) -> Label:
        return self._labels[state]

    def named(self, state: int) -> str:
        return f"state {self._labels[state]!r}"

    def state_of(self, slot: int) -> int:
        return int(self.state.episodes.state[slot])

    def place(self, slot: int, state: int) -> None:
        self.state.episodes.state[slot] = state

    def _stacked(self, slots: Array) -> Array:
        return self.state.episodes.state[slots]

    def _codes(self, state: int) -> list[float]:
        return [state]

    def _recalling(self, row: Steps) -> tuple[int, int]:
        return int(row.features[0]), int(row.reached[0])

    def _acting_in(self, state: int) -> int:
        return state

    def _arriving_in(self, state: int | None) -> int:
        return NOT_GIVEN if state is None else state
