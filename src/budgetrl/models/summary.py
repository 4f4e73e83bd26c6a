"""The counts at one moment, as the means and chances that a plan is made from."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.outcomes import offsets
from budgetrl.core.request import NOT_TOLD, Steps
from budgetrl.models import counts as layout
from budgetrl.models.counts import Counts
from budgetrl.models.dynamics import Dynamics
from budgetrl.models.missing_rewards import overlooked_costs

_MOST_ROWS_OF_PAIR = 5000


class Moves(NamedTuple):
    """Sorted by pair. What a pair's chances leave of 1 ends the episode."""

    pair: Array
    target: Array
    chance: Array

    def joined(self, other: "Moves") -> "Moves":
        """With the moves of other pairs."""
        at = self.pair.searchsorted(other.pair)
        return Moves(*(np.insert(ours, at, theirs) for ours, theirs in zip(self, other, strict=True)))

    def staying(self, pairs: Array) -> "Moves":
        """With a move to their own state for the pairs that are true in (L, S, A)."""
        return self.joined(Moves(np.flatnonzero(pairs), np.nonzero(pairs)[1], np.ones(pairs.sum())))


class Branches(NamedTuple):
    """The distinct outcomes, sorted by pair. A pair's chances sum to 1."""

    pair: Array
    reached: Array
    ends: Array  # whether nothing follows
    chance: Array
    payoffs: Array  # (N, 1 + M) means


class Summary(NamedTuple):
    """In the user's units. The payoffs of a pair that was never seen are all 0."""

    visits: Array  # (L, S, A)
    pending: Array  # (L, S, A)
    means: Array  # (L, S, A, 1 + M): the reward, then the costs
    variances: Array  # like means
    lowest: Array  # like means
    highest: Array  # like means
    moves: Moves
    branches: Branches  # With a horizon of 1, there are some only under a cap on every episode.
    ending: Array  # (L, S, A) the chance that nothing follows
    starts: Array  # (S,) episodes that began there
    is_terminal: Array  # (S,)
    length: float  # the mean steps in an episode that is not cut short
    ends_early: bool  # whether any episode has terminated before the horizon
    continuing: Array  # (H,) the chance that an episode is not cut short after each step

    def dynamics(self, available: Array, payoffs: Array, moves: Moves) -> Dynamics:
        """A model with (L, S, A, 1 + M) `payoffs`, in which no episode is cut short."""
        starts = self.starts if self.starts.any() else np.ones(len(self.starts))
        horizon = len(self.continuing)
        return Dynamics(
            horizon,
            starts / starts.sum(),
            available,
            np.ascontiguousarray(payoffs[..., 0]),
            np.ascontiguousarray(payoffs[..., 1:]),
            offsets(moves.pair, available.size),
            moves.target.astype(np.uint32),
            moves.chance,
            np.ones(horizon),
        )

    def tried_or_all(self, available: Array) -> Array:
        """(L, S, A): the available actions that were seen, or all of them in a state where none was."""
        tried = available & (self.visits > 0)
        return tried | (available & ~tried.any(axis=2, keepdims=True))


def summarise(counts: Counts) -> Summary:
    """Another thread may go on counting meanwhile. Each array is read once, and a pair's chances are scaled
    by their own sum, so the result is then a sound model that merely lacks a few of the newest samples."""
    weight, used = counts.aging[layout.WEIGHT], counts.moves_used[0]
    visits = counts.visits / weight
    visits[visits < layout.FADED] = 0
    payoffs = counts.payoffs.copy()
    if (overlooked := overlooked_costs(counts.responses, counts.unknown_costs)).any():
        payoffs[..., 1:, [layout.MEAN, layout.LOWEST, layout.HIGHEST]] += overlooked[..., None]
    payoffs *= (visits > 0)[..., None, None]

    move_weights, pair = counts.move_weights[:used].copy(), counts.moves[:used, layout.PAIR]
    kept = np.flatnonzero((move_weights > 0) & (visits.ravel()[pair] > 0))
    kept = kept[np.argsort(pair[kept], kind="stable")]
    pair = pair[kept]
    move_weights = move_weights[kept]
    target = counts.moves[kept, layout.TARGET]
    chance = move_weights / np.bincount(pair, move_weights)[pair]
    branches = Branches(pair, np.maximum(target, ~target), target < 0, chance, counts.move_payoffs[kept])
    moves = Moves(*(each[target >= 0] for each in (pair, target, chance)))
    ending = np.bincount(pair, chance * (target < 0), visits.size).reshape(visits.shape)

    went_on, cut_short, terminated = counts.steps[1:].T / weight
    return Summary(
        visits=visits,
        pending=counts.pending.copy(),
        means=payoffs[..., layout.MEAN],
        variances=payoffs[..., layout.SQUARES] / (weight * np.maximum(visits, layout.FADED))[..., None],
        lowest=payoffs[..., layout.LOWEST],
        highest=payoffs[..., layout.HIGHEST],
        moves=_merged(moves, len(counts.starts)) if len(counts.cost_grain) else moves,
        branches=branches,
        ending=np.where(counts.has_one_step, visits > 0, ending).astype(float),
        starts=counts.starts / weight,
        is_terminal=counts.is_terminal.copy(),
        length=1 + np.cumprod(1 - terminated / np.maximum(went_on + terminated, 1e-300))[:-1].sum(),
        ends_early=bool(terminated[:-1].any()),
        continuing=1 - cut_short / (np.maximum(went_on, cut_short) + 1),
    )


def rows_like(counts: Counts, action_features: int, progress: float) -> Steps:
    """One-step outcomes with the counts' means and extremes. Of a pair with very many, it gives fewer."""
    seen = summarise(counts)
    visits = np.minimum(np.ceil(seen.visits[0] - 1e-9), _MOST_ROWS_OF_PAIR).astype(int)
    pair = np.arange(visits.size).repeat(visits.ravel())
    state, action = np.divmod(pair, visits.shape[1])
    mean, low, high = (each[0, state, action] for each in (seen.means, seen.lowest, seen.highest))
    at_highest = visits[state, action, None] * (mean - low) / np.where(high > low, high - low, np.inf)
    rank, zeros = np.arange(len(pair)) - pair.searchsorted(pair), np.zeros(len(pair), np.int64)
    payoffs = low + (high - low) * (at_highest - rank[:, None]).round(9).clip(0, 1)
    features, unknown = state[:, None].astype(float), np.full((len(pair), action_features), np.nan)
    ticket = np.arange(-len(pair), 0)
    return Steps(
        features, features[:, :0], zeros, action, payoffs, zeros + NOT_TOLD, ticket, zeros + progress, unknown
    )


def _merged(moves: Moves, states: int) -> Moves:
    keys, move = np.unique(moves.pair * states + moves.target, return_inverse=True)
    return Moves(*np.divmod(keys, states), np.bincount(move, moves.chance).astype(float))
