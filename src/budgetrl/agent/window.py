"""An agent's feedback window: the outcomes that can still change, and when something will next expire."""

import copy
import math
from collections.abc import Hashable, Mapping

import msgspec
import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.keys import key_from_json, key_to_json, naming
from budgetrl.core.limits import Amount, finite_or_none, snapped
from budgetrl.core.request import Steps
from budgetrl.core.spec_change import SpecChange
from budgetrl.models.delayed import REWARD, TIME, HeldOutcomes
from budgetrl.storage.archive import Count, Json, checked_like, require_positions

_BATCHES = 48  # per window, in which final outcomes are handed to the learner


class SavedWindow(msgspec.Struct):
    first: Count
    keys: list[Json]
    expired: Count
    due_time: float | None
    rewound_to: Amount = 0.0
    accounts: dict[int, str] = {}


class Window:
    def __init__(self, seconds: float, costs: int, features: int, action_features: int) -> None:
        self.seconds, self.held = seconds, HeldOutcomes(seconds, costs, features, action_features)
        self.newest: dict[Hashable, int] = {}  # the number of each key's last row
        self.accounts: dict[int, str] = {}  # that paid, by the number of a row
        self.expired, self.due_time = 0, -math.inf

    def hold(self, key: Hashable, row: list[float], account: str | None) -> None:
        if account is not None:
            self.accounts[self.held.end] = account
        self.held.add(row)
        self.newest[key] = self.held.end - 1

    def row_of(self, key: Hashable) -> Array | None:
        """The key's last observed step, if the learner has not had it yet."""
        number = self.newest.get(key, -1)
        return self.held.row(number) if number >= self.held.first else None

    def account_of(self, key: Hashable) -> str | None:
        return self.accounts.get(self.newest[key])

    def episode_of(self, key: Hashable) -> int:
        return self.held.charge_of(self.held.row(self.newest[key])).episode

    def credit(
        self, key: Hashable, reward: float, now: float, bounds: tuple[float, float]
    ) -> list[float] | None:
        """Returns the step's costs if its reward was unknown until now."""
        row = self.row_of(key)
        if row is None or self.has_elapsed(row[TIME], now):
            raise InputError(
                f"{naming(key)}no step can be credited: none was observed within the feedback window of "
                f"{self.seconds:g} seconds. A reward can be credited only after its step has been observed"
            )
        total = float(snapped(np.nan_to_num(row[REWARD]) + reward, *bounds))
        if not bounds[0] <= total <= bounds[1]:
            raise InputError(
                f"{naming(key)}this credit would bring the step's reward to {total:g}, "
                f"outside the declared reward_range {bounds}"
            )
        rated = self.held.charge_of(row).cost if math.isnan(row[REWARD]) else None
        self.held.credit(row, total, now)
        return rated

    def has_elapsed(self, times: Array, now: float) -> Array:
        return self.held.since(times, now) + self.seconds < now

    def count_creditable(self, now: float) -> int:
        return int(np.count_nonzero(~self.has_elapsed(self.held.times(), now)))

    def take_final(self, now: float) -> Steps:
        """Out of the queue, up to the first row whose window is not over."""
        held = self.held
        count = int(np.append(self.has_elapsed(held.times(), now), False).argmin())
        rows, held.first = held.rows(np.arange(held.first, held.first + count)), held.first + count
        return held.to_teach(rows)

    def schedule(self, now: float, heard_at: Array) -> None:
        """Forget the keys of rows that are gone, and note when there will next be work."""
        first = self.held.first
        if self.newest and len(self.newest) > 1.1 * len(self.held):
            self.newest = {key: number for key, number in self.newest.items() if number >= first}
        if len(self.accounts) > 1.1 * len(self.held):
            self.accounts = {number: name for number, name in self.accounts.items() if number >= first}
        oldest_open = self.held.since(heard_at, now).min(initial=now)
        oldest_held = float(self.held.since(self.held.row(first)[TIME], now)) if len(self.held) else now
        self.due_time = float(min(oldest_open, oldest_held + self.seconds / _BATCHES)) + self.seconds

    def under(self, change: SpecChange) -> "Window":
        new = copy.copy(self)
        new.held = self.held.under(change)
        return new

    def rewind(self, time: float) -> None:
        self.held.rewound_to, self.due_time = time, -math.inf

    def saved(self) -> tuple[SavedWindow, dict[str, Array]]:
        held, keys = self.held, list(map(key_to_json, self.newest))
        times = finite_or_none(self.due_time), held.rewound_to
        return SavedWindow(held.first, keys, self.expired, *times, self.accounts), {
            "window.rows": held.rows(),
            "window.delays": held.delays,
            "window.row_of_key": np.fromiter(self.newest.values(), np.int64),
        }

    def restore(self, saved: SavedWindow, arrays: Mapping[str, Array]) -> None:
        held, rows, numbers = self.held, arrays["window.rows"], arrays["window.row_of_key"]
        held.refill(
            saved.first, checked_like(np.empty((len(rows), len(held.row(0)))), "its window", rows, True)
        )
        held.delays = checked_like(held.delays, "its window", arrays["window.delays"])
        require_positions("its window", numbers, held.end)
        self.newest = dict(zip(map(key_from_json, saved.keys), numbers.astype(int).tolist(), strict=True))
        self.expired, held.rewound_to, self.accounts = saved.expired, saved.rewound_to, saved.accounts
        self.due_time = -math.inf if saved.due_time is None else saved.due_time
