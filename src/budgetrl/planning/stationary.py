"""Problems that never end: the best stationary policy at given prices, by policy iteration.

Each round finds the exact worth of the present policy, and then changes the action wherever another is
better: first for the long-run gain, and among those that tie, for payoff + values.
"""

import numpy as np
from scipy import sparse

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.base.jit import kernel
from budgetrl.core.outcomes import spans
from budgetrl.models.dynamics import Dynamics, expected, move_matrix
from budgetrl.planning.chains import (
    DiscountedChain,
    LongRunChain,
    Method,
    Occupancy,
    Transitions,
    Worth,
    reachable,
)
from budgetrl.planning.induction import Corner, local_shares
from budgetrl.planning.rankings import shares_of
from budgetrl.policies.choices import Choices

_BETTER = 1e-11  # as a part of a state's value. A smaller improvement may be rounding.
_LEAST_ROUNDS = 1000  # The bound on the rounds is this plus the pairs. Most searches take fewer than ten.
_LARGE, _SWEEPS = 250, 8  # From so many states on, each round also makes so many sweeps of value iteration.


class NoStationaryOptimum(InputError):
    def __init__(self, reward: float) -> None:
        ValueError.__init__(self, reward)
        self.reward = reward

    def __str__(self) -> str:
        return (
            f"the best long-run average at this limit, {self.reward:.7g}, shares its time between closed "
            "classes: sets of states that a policy never leaves. Within the limits there is no way back and "
            "forth between them, so no policy that is the same at every step was found near it. Give a "
            "discount. With discount=0.999, a limit is on the total, so multiply it by 1,000"
        )


class Stationary:
    """A `Criterion`: discounted totals, or with a discount of 1, the long-run average per step.

    With `masks`, as in `rankings`, a policy is a ranking of each state's actions.
    """

    tie_break = 1e-9

    def __init__(self, dynamics: Dynamics, discount: float, masks: Array | None = None) -> None:
        self.dynamics, self.discount, self._masks = dynamics, discount, masks
        self._available = dynamics.available[0]
        (states, actions), first = self._available.shape, dynamics.first.astype(np.int64)
        self.payoffs = np.concatenate([dynamics.reward[0, ..., None], dynamics.cost[0]], axis=-1)
        self._moves = move_matrix(dynamics)
        pattern = sparse.csr_array((dynamics.chance, dynamics.target, first[::actions]), (states, states))
        self._method = Method(pattern)
        self._values: Array | None = None
        self._adopt(self._best(np.where(self._available, -self.payoffs[..., 1:].sum(axis=-1), -np.inf)))

    def _adopt(self, choices: Choices) -> None:
        """The next search starts from it, since prices change little from one to the next."""
        self._choices, self._chain = choices, self._chain_of(choices)

    def corner(self, weight: float, prices: Array) -> Corner:
        payoff, seen = self.payoffs @ np.append(weight, -prices), set()
        # Rounding may lead back to an earlier policy, or on through ever more that tie.
        for _ in range(_LEAST_ROUNDS + payoff.size):
            if (key := hash(self._choices.actions.tobytes())) in seen:
                break
            seen.add(key)
            worth = self._chain.worth(_of_choices(self._choices, payoff), self._values)
            self._values = worth.values
            if (better := self._improved(payoff, worth)) is None:
                break
            if self.discount < 1 and self._masks is None and len(payoff) >= _LARGE:
                # Alone, a round may carry news of a better action only one state further.
                _sweep(self.dynamics, payoff, self.discount, worth.values)
                better = self._improved(payoff, worth) or better
            self._adopt(better)
        totals = self._totals(self._choices, self._chain.occupancy(self.dynamics.start))
        actions = self._choices.actions
        return Corner(totals[0], totals[1:], actions[..., 0] if self._masks is None else actions)

    def _improved(self, payoff: Array, worth: Worth) -> Choices | None:
        present, candidates, loses_gain = self._choices, self._available, False
        if np.ptp(worth.gain) > 0:
            gains, margin = self._expected(worth.gain), 1e3 * _BETTER * abs(worth.gain).max()
            enough = np.where(candidates, gains, -np.inf).max(axis=1) - margin
            candidates = candidates & (gains >= enough[:, None])
            loses_gain = _of_choices(present, gains) < enough
        scores = payoff + self.discount * self._expected(worth.values)
        best, now = self._best(np.where(candidates, scores, -np.inf)), _of_choices(present, scores)
        margin = _BETTER * (abs(now) + abs(_of_choices(present, payoff)).mean())
        advantage = _of_choices(best, scores) - now
        if not (loses_gain | (advantage > margin)).any():
            return None
        changes = loses_gain | (advantage > margin / 1000)
        return Choices(
            *(np.where(changes[:, None], new, old) for new, old in zip(best, present, strict=True))
        )

    def _expected(self, values: Array) -> Array:
        return (self._moves @ values).reshape(self._available.shape)

    def _best(self, scores: Array) -> Choices:
        order = scores.argmax(axis=1)[:, None] if self._masks is None else np.argsort(-scores, kind="stable")
        ranked = np.where(np.take_along_axis(scores, order, 1) > -np.inf, order, -1)
        return shares_of(ranked[None].astype(np.int32), self._masks)

    def _transitions(self, choices: Choices) -> Transitions:
        state, k = np.nonzero(choices.weights[0])
        pair = state * self._available.shape[1] + choices.actions[0, state, k]
        owner, move = spans(self.dynamics.first, pair)
        chance = choices.weights[0, state, k][owner] * self.dynamics.chance[move]
        return Transitions(len(self._available), state[owner], self.dynamics.target[move].astype(int), chance)

    def _chain_of(self, choices: Choices) -> DiscountedChain | LongRunChain:
        if self.discount == 1:
            return LongRunChain(self._transitions(choices), self._method)
        return DiscountedChain(self._transitions(choices), self.discount, self._method)

    def occupancy(self, choices: Choices) -> Occupancy:
        return self._chain_of(choices).occupancy(self.dynamics.start)

    def _totals(self, choices: Choices, occupancy: Occupancy) -> Array:
        payoffs = self.payoffs.transpose(2, 0, 1)
        return np.array([occupancy.lasting @ _of_choices(choices, each) for each in payoffs])

    def figures_of(self, choices: Choices) -> tuple[float, Array]:
        """A policy's reward, and its (1, S) lasting visits."""
        occupancy = self.occupancy(choices)
        return self._totals(choices, occupancy)[0], occupancy.lasting[None]

    def costs_from_each_state(self, choices: Choices) -> Array:
        """(M, S) under a discount."""
        chain, costs = self._chain_of(choices), self.payoffs.transpose(2, 0, 1)[1:]
        return np.array([chain.worth(_of_choices(choices, each), None).values for each in costs])

    def follow(self, choices: Choices) -> tuple[Array, Array]:
        occupancy = self.occupancy(choices)
        is_reached = reachable(self._transitions(choices), self.dynamics.start)
        return self._totals(choices, occupancy), (is_reached * np.maximum(occupancy.lasting, 1e-300))[None]

    def mix(self, corners: list[Corner], shares: Array) -> Choices:
        """Where no corner stays, their passing visits decide, which sets the chance of each closed class."""
        if len(corners) == 1:
            return Choices.certain(corners[0].actions)
        occupancies = [self.occupancy(Choices.certain(each.actions)) for each in corners]
        is_kept = np.any([each.lasting for each in occupancies], axis=0)
        visits = [np.where(is_kept, each.lasting, each.passing)[None] for each in occupancies]
        actions = np.stack([each.actions for each in corners], axis=2)
        return Choices(actions, local_shares(visits, shares) * (actions >= 0))


@kernel
def _sweep(dynamics: Dynamics, payoff: Array, discount: float, values: Array) -> None:
    """In place, and up and down the states in turn."""
    states, actions = payoff.shape
    for sweep in range(_SWEEPS):
        for position in range(states):
            state = states - 1 - position if sweep % 2 else position
            for action in range(actions):
                if dynamics.available[0, state, action]:
                    later = expected(dynamics, state * actions + action, values)
                    values[state] = max(values[state], payoff[state, action] + discount * later)


def _of_choices(choices: Choices, table: Array) -> Array:
    """(S,) the policy's mean of an (S, A) table."""
    chosen = table.ravel()[np.arange(0, table.size, table.shape[1])[:, None] + choices.actions[0]]
    return np.einsum("sk,sk->s", choices.weights[0], chosen)
