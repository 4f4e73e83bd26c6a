"""The outcomes seen so far, and the model that they estimate. Memory follows the distinct outcomes."""

from typing import Any, NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined
from budgetrl.learners.task import OPEN, Pace, Units, availability, rounded
from budgetrl.model.outcomes import offsets
from budgetrl.model.spec import Spec
from budgetrl.planning.dynamics import Dynamics, layer

_PAIR, _TARGET, _NEXT, _TALLY = range(4)


class Counts(NamedTuple):
    """Scaled rewards and costs by pair, pooled over steps unless the problem is time-varying."""

    visits: Array  # (L, S, A)
    sums: Array  # (L, S, A, 1 + M): reward, then costs
    squares: Array  # (L, S, A, 1 + M)
    starts: Array  # (S,)
    ends: Array  # (S,) whether an episode has terminated there
    records: Array  # (2,) the highest reward after which the episode went on, and terminated
    head: Array  # (L, S, A): the pair's newest move, or −1
    moves: Array  # (room, 4): a pair, a next state, the pair's move before this one, and a tally
    used: Array  # (1,) rows of `moves`
    units: Units
    horizon: int

    @classmethod
    def empty(cls, spec: Spec) -> "Counts":
        shape = availability(spec).shape
        payoffs = (*shape, 1 + len(spec.cost_names))
        return cls(
            np.zeros(shape),
            np.zeros(payoffs),
            np.zeros(payoffs),
            np.zeros(shape[1]),
            np.zeros(shape[1], bool),
            np.full(2, -1.0),
            np.full(shape, -1, np.int64),
            np.zeros((0, 4), np.int64),
            np.zeros(1, np.int64),
            Units.of(spec),
            spec.horizon,
        )

    def with_room(self, steps: int) -> "Counts":
        """Kernels cannot allocate, so there must be a free row for each step that they may see."""
        needed = int(self.used[0]) + steps
        if needed <= len(self.moves):
            return self
        return self._replace(
            moves=np.concatenate([self.moves, np.zeros((2 * needed - len(self.moves), 4), int)])
        )

    def means(self, unseen: Any = 0.0) -> Array:
        """(L, S, A, 1 + M), with `unseen` for pairs that were never tried."""
        visits = self.visits[..., None]
        return np.where(visits > 0, self.sums / np.maximum(visits, 1), unseen)

    def variances(self) -> Array:
        """(L, S, A, 1 + M)."""
        return np.maximum(self.squares / np.maximum(self.visits, 1)[..., None] - self.means() ** 2, 0)

    def is_noisy(self) -> Array:
        """(L, S, A): whether a pair has had more than one outcome."""
        newest = np.append(self.moves[: self.used[0], _TALLY], 0)[self.head]
        return ((newest > 0) & (newest < self.visits)) | (self.variances() > 1e-9).any(axis=3)

    def transitions(self) -> tuple[Array, Array, Array]:
        """The pair, next state and tally of each move, sorted by pair. What is missing ended the episode."""
        moves = self.moves[: self.used[0]]
        order = np.argsort(moves[:, _PAIR], kind="stable")
        return moves[order, _PAIR], moves[order, _TARGET], moves[order, _TALLY]

    def dynamics(
        self, available: Array, payoffs: Array, pair: Array, target: Array, chance: Array
    ) -> Dynamics:
        """A model of (L, S, A, 1 + M) `payoffs` and moves that are sorted by pair."""
        starts = self.starts if self.starts.any() else np.ones(len(self.starts))
        return Dynamics(
            self.horizon,
            starts / starts.sum(),
            available,
            np.ascontiguousarray(payoffs[..., 0]),
            np.ascontiguousarray(payoffs[..., 1:]),
            offsets(pair, available.size),
            target.astype(np.uint32),
            chance,
        )

    def growing(self) -> tuple[str, ...]:
        return ("moves",)

    def sound(self) -> bool:
        moves = self.moves[: self.used[0]]
        limits = np.broadcast_arrays(self.head.size, len(self.starts), np.arange(len(moves)))
        return bool(
            0 <= self.used[0] <= len(self.moves)
            and -1 <= self.head.min() <= self.head.max() < self.used[0]
            and ((moves[:, :3] >= [0, 0, -1]) & (moves[:, :3] < np.transpose(limits))).all()
            and (np.bincount(moves[:, _PAIR], moves[:, _TALLY], self.head.size) <= self.visits.ravel()).all()
        )


@inlined
def steps_to_come(counts: Counts, pace: Pace) -> int:
    """The most steps that can be observed before the next chance to grow."""
    return counts.horizon * (pace.clock[OPEN] + 1)


@inlined
def is_full(counts: Counts, pace: Pace) -> bool:
    return counts.used[0] + steps_to_come(counts, pace) > len(counts.moves)


@inlined
def count(
    counts: Counts, step: int, state: int, action: int, reward: float, cost: Array, reached: int, ended: bool
) -> float:
    """Add one transition. Returns the pair's visits."""
    at = layer(counts.visits, step)
    counts.visits[at, state, action] += 1
    if step == 0:
        counts.starts[state] += 1
    for i in range(1 + len(cost)):
        payoff = rounded(cost[i - 1] / counts.units.cost[i - 1] if i else reward / counts.units.reward)
        counts.sums[at, state, action, i] += payoff
        counts.squares[at, state, action, i] += payoff * payoff
    counts.records[int(ended)] = max(counts.records[int(ended)], rounded(reward / counts.units.reward))
    if ended:
        counts.ends[reached] = True
    else:
        move = counts.head[at, state, action]
        while move >= 0 and counts.moves[move, _TARGET] != reached:
            move = counts.moves[move, _NEXT]
        if move < 0 and counts.used[0] < len(counts.moves):
            move = counts.used[0]
            counts.used[0] += 1
            counts.moves[move, _PAIR] = (at * counts.head.shape[1] + state) * counts.head.shape[2] + action
            counts.moves[move, _TARGET] = reached
            counts.moves[move, _NEXT] = counts.head[at, state, action]
            counts.head[at, state, action] = move
        counts.moves[move, _TALLY] += 1
    return counts.visits[at, state, action]
