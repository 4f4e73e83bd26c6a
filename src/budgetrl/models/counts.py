"""Outcomes by state and action, as they are collected. Memory follows the distinct outcomes.

A *pair* is a state and an action, at a step if the problem is time-varying. A *move* is a pair and a next
state. With a half-life, each sample weighs more than the one before, which is forgetting at no cost per step.

Each move keeps its mean reward and costs. One after which nothing follows has the complement of its state,
−1 − state, as its target. Under a cap on every episode, a plan must know how costs go with next states, so
outcomes with different costs are then different moves.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range
from budgetrl.core.request import Outcome
from budgetrl.core.spec import Spec, distinct_steps
from budgetrl.models.dynamics import layer
from budgetrl.models.missing_rewards import KNOWN, UNKNOWN, empty_tally, is_paid, response_weight
from budgetrl.models.offers import pooled_shape

MEAN, SQUARES, LOWEST, HIGHEST = range(4)  # of a payoff. SQUARES is the sum of squared deviations.
PAIR, TARGET, EARLIER = range(3)  # of a move. EARLIER is the row of the pair's move before this one, or −1.
WEIGHT, WEIGHT_ORIGIN = range(2)
WENT_ON, CUT_SHORT, ENDED_AT = range(3)

FADED = 0.25  # A pair whose samples have faded to less than this counts as never seen.
_HEAVIEST = 100  # doublings of the weight, after which all weights are scaled back


class Counts(NamedTuple):
    visits: Array  # (L, S, A) total weight of the outcomes
    pending: Array  # (L, S, A) actions that await their outcome
    payoffs: Array  # (L, S, A, 1 + M, 4): the reward, then the costs
    endings: Array  # (L, S, A) weight of the outcomes after which nothing could follow
    moves: Array  # (room, 3)
    move_weights: Array  # (room,)
    move_payoffs: Array  # (room, 1 + M) means
    cost_grain: Array  # (M,) or (0,): costs that are closer than this make one move
    newest_move: Array  # (L, S, A) row, or −1
    moves_used: Array  # (1,)
    starts: Array  # (S,) weight of first states
    is_terminal: Array  # (S,) whether an episode has terminated on entering it
    steps: Array  # (H + 1, 3) weight of episodes that WENT_ON to, were CUT_SHORT at or ENDED_AT each step
    responses: Array  # (A, 2, 2) as in `missing_rewards`
    unknown_costs: Array  # (A, M) the totals of the outcomes that had no reward
    aging: Array  # the WEIGHT of a new sample, and the progress at which that was 1
    half_life: float  # in episodes
    has_one_step: bool  # whether nothing can follow any outcome

    @classmethod
    def empty(cls, spec: Spec, half_life: float, cost_grain: Array | None = None) -> "Counts":
        shape, cost_grain = pooled_shape(spec), np.zeros(0) if cost_grain is None else cost_grain
        return cls(
            visits=np.zeros(shape),
            pending=np.zeros(shape, np.int64),
            payoffs=np.zeros((*shape, 1 + len(spec.cost_names), 4)),
            endings=np.zeros(shape),
            moves=np.zeros((64, 3), np.int64),
            move_weights=np.zeros(64),
            move_payoffs=np.zeros((64, 1 + len(spec.cost_names))),
            cost_grain=cost_grain,
            newest_move=np.full(shape, -1),
            moves_used=np.zeros(1, np.int64),
            starts=np.zeros(shape[1]),
            is_terminal=np.zeros(shape[1], bool),
            steps=np.zeros((distinct_steps(spec.horizon) + 1, 3)),
            responses=empty_tally(shape[2]),
            unknown_costs=np.zeros((shape[2], len(spec.cost_names))),
            aging=np.array([1.0, 0.0]),
            half_life=float(half_life),
            has_one_step=spec.horizon == 1,
        )

    def grown(self) -> "Counts":
        """With twice the room for moves. Kernels cannot allocate, so they stop and ask for this."""
        return self._replace(
            moves=np.concatenate([self.moves, np.zeros_like(self.moves)]),
            move_weights=np.concatenate([self.move_weights, np.zeros_like(self.move_weights)]),
            move_payoffs=np.concatenate([self.move_payoffs, np.zeros_like(self.move_payoffs)]),
        )


@inlined
def is_full(counts: Counts) -> bool:
    return counts.moves_used[0] >= len(counts.moves)


@inlined
def add_pending(counts: Counts, step: int, state: int, action: int, change: int) -> None:
    counts.pending[layer(counts.pending, step), state, action] += change


@inlined
def tries(counts: Counts, at: int, state: int, action: int) -> float:
    """Outcomes seen, less what is forgotten, plus those that are pending."""
    return counts.visits[at, state, action] / counts.aging[WEIGHT] + counts.pending[at, state, action]


@inlined
def observe(counts: Counts, outcome: Outcome) -> None:
    """Count an outcome, or only note it if its reward is unknown."""
    tally, paid = counts.responses[outcome.action], is_paid(outcome.cost)
    is_known = outcome.reward == outcome.reward
    tally[paid, KNOWN if is_known else UNKNOWN] += 1
    if is_known:
        count(counts, outcome, counts.aging[WEIGHT] * response_weight(tally, paid))
    else:
        for i in short_range(len(outcome.cost)):
            counts.unknown_costs[outcome.action, i] += outcome.cost[i]


@inlined
def count(counts: Counts, outcome: Outcome, weight: float) -> None:
    """Add one outcome. Means are updated in place of sums, so large rewards lose no precision."""
    step, state, action, reward, cost, reached, ended = outcome[:7]
    at = layer(counts.visits, step)
    is_first = counts.visits[at, state, action] < FADED * weight
    counts.visits[at, state, action] += weight
    share = weight / counts.visits[at, state, action]
    for i in short_range(1 + len(cost)):
        value, payoff = cost[i - 1] if i else reward, counts.payoffs[at, state, action, i]
        if is_first:
            payoff[MEAN], payoff[SQUARES], payoff[LOWEST], payoff[HIGHEST] = value, 0.0, value, value
        else:
            deviation = value - payoff[MEAN]
            payoff[MEAN] += share * deviation
            payoff[SQUARES] += weight * (1 - share) * deviation * deviation
            payoff[LOWEST], payoff[HIGHEST] = min(payoff[LOWEST], value), max(payoff[HIGHEST], value)
    if step == 0:
        counts.starts[state] += weight
    counts.steps[step + 1, ENDED_AT if ended else WENT_ON] += weight
    counts.is_terminal[reached] |= ended
    if ended or counts.has_one_step:
        counts.endings[at, state, action] += weight
    if not counts.has_one_step or len(counts.cost_grain):
        _count_move(counts, at, state, action, _target(counts, reached, ended), reward, cost, weight)


@inlined
def _target(counts: Counts, reached: int, ended: bool) -> int:
    return -1 if counts.has_one_step else -1 - reached if ended else reached


@inlined
def _is_same_move(counts: Counts, move: int, reached: int, cost: Array) -> bool:
    is_same = counts.moves[move, TARGET] == reached
    for i in short_range(len(counts.cost_grain)):
        is_same &= abs(cost[i] - counts.move_payoffs[move, 1 + i]) <= counts.cost_grain[i]
    return is_same


@inlined
def _find_move(counts: Counts, at: int, state: int, action: int, reached: int, cost: Array) -> int:
    move = counts.newest_move[at, state, action]
    while move >= 0 and not _is_same_move(counts, move, reached, cost):
        move = counts.moves[move, EARLIER]
    return move


@inlined
def _count_move(
    counts: Counts, at: int, state: int, action: int, reached: int, reward: float, cost: Array, weight: float
) -> None:
    move = _find_move(counts, at, state, action, reached, cost)
    if move < 0:
        if is_full(counts):  # Callers make room first. If one does not, the move is lost and no more.
            return
        move, (_, n_states, n_actions) = counts.moves_used[0], counts.visits.shape
        counts.moves[move, PAIR] = (at * n_states + state) * n_actions + action
        counts.moves[move, TARGET] = reached
        counts.moves[move, EARLIER] = counts.newest_move[at, state, action]
        counts.newest_move[at, state, action] = move
        counts.moves_used[0] += 1
    counts.move_weights[move] += weight
    share, means = weight / counts.move_weights[move], counts.move_payoffs[move]
    for i in short_range(1 + len(cost)):
        means[i] += share * ((cost[i - 1] if i else reward) - means[i])


def recount(counts: Counts, old: Outcome, new: Outcome, progress: float) -> Counts:
    """With a new reward and costs for an outcome that was observed when the run had this progress."""
    counts = counts.grown() if is_full(counts) else counts
    tally, was_known = counts.responses[old.action], not np.isnan(old.reward)
    aged = 2.0 ** min((progress - counts.aging[WEIGHT_ORIGIN]) / counts.half_life, _HEAVIEST)
    weight = min(aged, counts.aging[WEIGHT]) * response_weight(tally, is_paid(old.cost))
    entry = is_paid(old.cost), KNOWN if was_known else UNKNOWN
    tally[entry] = max(tally[entry] - 1, 0)
    if not was_known:
        counts.unknown_costs[old.action] = np.maximum(counts.unknown_costs[old.action] - old.cost, 0)
        observe(counts, new)
        return counts
    tally[is_paid(new.cost), KNOWN] += 1

    pair = layer(counts.visits, old.step), old.state, old.action
    visits, before, after = counts.visits[pair], *(np.append(each.reward, each.cost) for each in (old, new))
    means, squares, lowest, highest = counts.payoffs[pair].T
    slack = 1e-9 * abs(before)
    if visits < FADED * weight or (before < lowest - slack).any() or (before > highest + slack).any():
        return counts  # It has been forgotten.
    weight = min(weight, visits)
    shift = weight / visits * (after - before)
    squares[:] = np.maximum(squares + weight * (after - before) * (after + before - 2 * means - shift), 0)
    lowest[:], highest[:] = np.minimum(lowest, after), np.maximum(highest, after)
    means[:] = np.clip(means + shift, lowest, highest)
    # The wrong value may have been an extreme. No sample lies further from the mean than this (Samuelson).
    reach = np.sqrt(squares / weight * (1 - weight / visits))
    lowest[:], highest[:] = np.maximum(lowest, means - reach), np.minimum(highest, means + reach)

    reached = _target(counts, old.next_state, old.terminated)
    if (move := _find_move(counts, *pair, reached, old.cost)) >= 0 and counts.move_weights[move] > 0:
        counts.move_weights[move] -= (moved := min(weight, counts.move_weights[move]))
        if (rest := counts.move_weights[move]) > 1e-9 * moved:
            counts.move_payoffs[move] += moved / rest * (counts.move_payoffs[move] - before)
            counts.move_payoffs[move] = counts.move_payoffs[move].clip(lowest, highest)
        _count_move(counts, *pair, reached, new.reward, new.cost, moved)
    return counts


@inlined
def count_cut(counts: Counts, step: int) -> None:
    """An episode was truncated or abandoned, and so has no outcome for this step."""
    counts.steps[step, CUT_SHORT] += counts.aging[WEIGHT]


@inlined
def age(counts: Counts, progress: float) -> None:
    """Set the weight of new samples to 2^(progress / half-life)."""
    if counts.half_life < np.inf:
        doublings = (progress - counts.aging[WEIGHT_ORIGIN]) / counts.half_life
        if doublings > _HEAVIEST:
            discount_all(counts, 2.0**-doublings)
            counts.aging[WEIGHT_ORIGIN], doublings = progress, 0.0
        counts.aging[WEIGHT] = 2.0 ** max(doublings, 0.0)


@inlined
def discount_state(counts: Counts, at: int, state: int, factor: float) -> None:
    """Multiply the weight of all that was seen in a state. A factor of 0 forgets it."""
    for action in range(counts.visits.shape[2]):
        counts.visits[at, state, action] *= factor
        counts.endings[at, state, action] *= factor
        for i in range(counts.payoffs.shape[3]):
            counts.payoffs[at, state, action, i, SQUARES] *= factor
        move = counts.newest_move[at, state, action]
        while move >= 0:
            counts.move_weights[move] *= factor
            move = counts.moves[move, EARLIER]


@inlined
def discount_all(counts: Counts, factor: float) -> None:
    for state in range(len(counts.starts)):
        counts.starts[state] *= factor
        for at in range(len(counts.visits)):
            discount_state(counts, at, state, factor)
    for step in range(len(counts.steps)):
        for kind in range(3):
            counts.steps[step, kind] *= factor
