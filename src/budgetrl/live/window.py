"""An agent's feedback window: the outcomes that can still be credited, and when something will expire."""

import math
from collections.abc import Hashable, Iterator

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.experience.unripe import REWARD, TIME, HeldOutcomes
from budgetrl.live.episodes import Episodes
from budgetrl.live.keys import naming
from budgetrl.model.bounds import snapped
from budgetrl.model.steps import Steps

_BATCHES = 48  # per window, in which ripe outcomes are handed to the learner


class Window:
    def __init__(self, seconds: float, costs: int, features: int) -> None:
        self.seconds, self.held = seconds, HeldOutcomes(seconds, costs, features)
        self.newest: dict[Hashable, int] = {}  # the number of each key's last row
        self.expired, self.due_time = 0, -math.inf

    def hold(
        self,
        key: Hashable,
        now: float,
        table: Episodes,
        slot: int,
        ending: int,
        payoffs: list[float],
        states: list[float],
    ) -> None:
        """The step that the slot has just taken. `states` is where it began and ended, as numbers."""
        step = max(table.step.item(slot) - 1, 0)
        action = table.action.item(slot)
        ticket = table.ticket.item(slot)
        self.held.add(now, step, action, ending, ticket, payoffs + states)
        self.newest[key] = self.held.end - 1

    def credit(self, key: Hashable, reward: float, now: float, bounds: tuple[float, float]) -> None:
        number = self.newest.get(key, -1)
        if number < self.held.first or self.has_elapsed(self.held.row(number)[TIME], now):
            raise InputError(
                f"{naming(key)}no step can be credited: none was observed within the feedback window of "
                f"{self.seconds:g} seconds. A reward can be credited only after its step has been observed"
            )
        total = float(snapped(self.held.row(number)[REWARD] + reward, *bounds))
        if not bounds[0] <= total <= bounds[1]:
            raise InputError(
                f"{naming(key)}this credit would bring the step's reward to {total:g}, "
                f"outside the declared reward_range {bounds}"
            )
        self.held.credit(number, total, now)

    def has_elapsed(self, times: Array, now: float) -> Array:
        return self.held.since(times, now) + self.seconds < now

    def count_ripe(self, now: float) -> int:
        return int(np.count_nonzero(self.has_elapsed(self.held.times(), now)))

    def ripe(self, now: float) -> Iterator[Steps]:
        """Takes rows out of the queue, one at a time, up to the first whose window is not over."""
        held = self.held
        count = np.append(self.has_elapsed(held.times(), now), False).argmin()
        for row in zip(*held.as_steps(held.rows(np.arange(held.first, held.first + count))), strict=True):
            held.first += 1
            yield Steps(*row)

    def schedule(self, now: float, acted_at: Array) -> None:
        """Forget the keys of rows that are gone, and note when there will next be work."""
        first = self.held.first
        if self.newest and len(self.newest) > 1.1 * len(self.held):
            self.newest = {key: number for key, number in self.newest.items() if number >= first}
        oldest_pending = self.held.since(acted_at, now).min(initial=now)
        oldest_held = float(self.held.since(self.held.row(first)[TIME], now)) if len(self.held) else now
        self.due_time = float(min(oldest_pending, oldest_held + self.seconds / _BATCHES)) + self.seconds
