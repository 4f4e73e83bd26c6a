"""A policy for a range of actions: a network that is told the prices of the costs. It needs only NumPy."""

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.actions import Range
from budgetrl.core.features import Features
from budgetrl.models.networks import Network, Standardiser
from budgetrl.policies.choices import Choices
from budgetrl.policies.spending_grid import Grid, fits
from budgetrl.policies.strategy import Requests, Strategy


def situation(states: Array, to_go: Array, room: Array, log_prices: Array, xp: ModuleType = np) -> Array:
    """The inputs of an actor or a critic.

    Args:
        states: (…, d) standardised.
        to_go: (…,) the part of the horizon that is left.
        room: (…, M) the part of the episode's cap that is left, which is 1 for a cost that has none.
        log_prices: (…, M + 1) of each cost, and of passing the episode's cap.
    """
    clock = xp.stack([2 * to_go - 1, 2 * xp.exp(-8 * to_go)], axis=-1)
    return xp.concatenate([states, clock, 3 * (xp.maximum(room, -0.25) - 1), log_prices / 3], axis=-1)


def situation_width(features: int, costs: int) -> int:
    return features + 2 + costs + costs + 1


class Controller(NamedTuple):
    """An actor at fixed prices."""

    actor: Network
    states: Standardiser
    log_prices: Array  # (M + 1,) in the model's units
    episode_budget: Array  # (M,) infinite for a cost that has none

    def actions(self, states: Array, to_go: Array, spent: Array) -> Array:
        """(N, e) within [−1, 1]."""
        log_prices = np.broadcast_to(self.log_prices, (len(states), len(self.log_prices)))
        room = 1 - spent / np.maximum(self.episode_budget, 1e-300)
        return np.tanh(self.actor.outputs(situation(self.states.standard(states), to_go, room, log_prices)))


def require_whole(features: Features, states: Array) -> None:
    """Of (N, d) states. To steer by a guess at a failed sensor would be worse than to stop."""
    if np.isnan(states).any():
        row, column = np.argwhere(np.isnan(states))[0]
        names = [*features.kinds]
        which = (
            f"feature {names[column]!r}" if len(names) == states.shape[1] else f"number {column} of the state"
        )
        raise InputError(
            f"{which} is missing{f' in row {row}' * (len(states) > 1)}, and a controller needs them all"
        )


@dataclass(frozen=True, eq=False)
class Steering(Strategy):
    """It takes the controller's action, or the nearest that fits a hard cap on the episode."""

    controller: Controller
    features: Features
    actions: Range
    horizon: int
    bounds: Array  # (1 or H, 2, M) the most that the range's two ends can cost. 0 unless the cap is hard.

    def candidates(self, requests: Requests) -> Array:
        require_whole(self.features, requests.states)
        cap, low, high = self.controller.episode_budget, self.actions.low.ravel(), self.actions.high.ravel()
        spent = requests.spent if len(self.grid.cap) else np.zeros((len(requests.steps), len(cap)))
        parts = (1 + self.controller.actions(requests.states, 1 - requests.steps / self.horizon, spent)) / 2
        if len(self.grid.cap):
            parts = parts.clip(*self._fitting(requests))
        return np.clip(low + parts * (high - low), low, high)[:, None]

    def choose(self, requests: Requests) -> Choices:
        has_action = np.ones(len(requests.steps), bool)
        if len(self.grid.cap):
            least, most = self._fitting(requests)
            has_action = (least <= most)[:, 0]
        return Choices.certain(has_action - 1)

    def _fitting(self, requests: Requests) -> tuple[Array, Array]:
        """(N, 1) the least and the greatest part of the range whose bounds fit what is left of the cap."""
        at_low, at_high = self.bounds[requests.steps % len(self.bounds)].swapaxes(0, 1)
        left, rise = np.maximum(self.grid.cap - requests.spent, 0), at_high - at_low
        fits_low, fits_high = (
            fits(requests.spent[..., None], each[..., None], self.grid.cap[:, None])
            for each in (at_low, at_high)
        )
        edge = np.clip((left - at_low) / np.where(rise == 0, 1, rise), 0, 1)
        least = np.where(fits_low, 0, np.where(fits_high, edge, np.inf))
        return least.max(axis=1, keepdims=True), np.where(fits_high, 1, edge).min(axis=1, keepdims=True)

    @cached_property
    def grid(self) -> Grid:
        """Only its cap matters, since the controller reads the exact amounts."""
        cap = self.controller.episode_budget
        return Grid.of(cap, np.where(np.isfinite(cap) & (cap > 0), cap, 1.0))
