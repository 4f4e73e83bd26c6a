"""The state of every baseline that counts outcomes and plays a plan. They differ only in how they plan."""

from typing import Any, NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import compiled_methods
from budgetrl.learners.counts import Counts, count, is_full, steps_to_come
from budgetrl.learners.plan import Playbook, has_waited, look_up, plan_on_counts
from budgetrl.learners.protocol import Playing
from budgetrl.learners.task import Pace, Task, availability, learner_stream, require_cap, require_tables
from budgetrl.model.policy import Choices
from budgetrl.planning.dynamics import layer

GAP_HELP = "Plan again only after this fraction of the episodes so far; 0 keeps the authors' schedule."


def start_planned(settings: Any, task: Task, on_doubling: bool = False) -> "PlannedState":
    """`settings.plan(state, task, pace)` will give each new `Playbook`."""
    require_cap(task, settings.name)
    require_tables(task.spec, 4 + len(task.cap))
    counts = Counts.empty(task.spec)
    return PlannedState(
        availability(task.spec),
        counts,
        Playbook.empty(task.spec),
        np.zeros(counts.visits.shape),
        np.ones(1, bool),
        np.zeros(len(task.cap)),
        learner_stream(task),
        settings.replan_gap,
        on_doubling,
    )


@compiled_methods
class PlannedState(NamedTuple):
    available: Array
    counts: Counts
    book: Playbook
    planned_visits: Array  # (L, S, A) when the plan was made
    stale: Array  # (1,)
    prices: Array  # (M,) kept from one plan to the next
    rng: Array
    gap: float
    on_doubling: bool  # a plan goes stale when a pair's count doubles, or else after any step

    def due(self, pace: Pace) -> bool:
        return (self.stale[0] and has_waited(self.book, pace, self.gap)) or is_full(self.counts, pace)

    def replan(self, settings: Any, task: Task, pace: Pace) -> "PlannedState":
        return self._replace(
            book=settings.plan(self, task, pace),
            counts=self.counts.with_room(steps_to_come(self.counts, pace)),
            planned_visits=self.counts.visits.copy(),
            stale=np.zeros(1, bool),
        )

    def act(self, step: int, state: int, allowed: Array, draw: float) -> int:
        return look_up(self.book, step, state, allowed, draw)

    def observe(
        self, step: int, state: int, action: int, reward: float, cost: Array, reached: int, terminated: bool
    ) -> None:
        visits = count(self.counts, step, state, action, reward, cost, reached, terminated)
        if (
            not self.on_doubling
            or visits >= 2 * self.planned_visits[layer(self.available, step), state, action]
        ):
            self.stale[0] = True

    def end(self, pace: Pace, totals: Array) -> None:
        pass

    def playing(self) -> Playing:
        return self.book.playing()

    def deploy(self, pace: Pace) -> Choices:
        return plan_on_counts(self.counts, self.available, pace)
