"""Choosing the best allowed action, for one step and for whole tables."""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range
from budgetrl.base.streams import uniform
from budgetrl.policies.choices import Choices


@inlined
def best(scores: Array, allowed: Array) -> int:
    """The first allowed action with the highest score, or −1 if none is allowed."""
    chosen, highest = -1, -np.inf
    for action in short_range(len(allowed)):
        if allowed[action] and (chosen < 0 or scores[action] > highest):
            chosen, highest = action, scores[action]
    return chosen


@inlined
def highest(scores: Array, allowed: Array) -> float:
    """The highest allowed score, or 0 if no action is allowed."""
    top = -np.inf
    for action in short_range(len(allowed)):
        if allowed[action]:
            top = max(top, scores[action])
    return top if top > -np.inf else 0.0


@inlined
def any_tied(chosen: int, scores: Array, allowed: Array, rng: Array) -> tuple[int, float]:
    """A uniform choice, and its chance, among the allowed actions that tie with their first, `chosen`."""
    tied = 1
    for action in short_range(len(scores)):
        if action > chosen and allowed[action] and scores[action] == scores[chosen]:
            tied += 1
            if uniform(rng) * tied < 1:
                chosen = action
    return chosen, 1 / tied


def greedy(scores: Array, allowed: Array, share_ties: bool = False) -> Choices:
    """The policy that `best`, or `any_tied`, follows on (H, S, A) scores."""
    masked = np.where(allowed, scores, -np.inf)
    if share_ties:
        return in_proportion(allowed & (masked == masked.max(axis=2, keepdims=True)))
    return Choices.certain(np.where(allowed.any(axis=2), masked.argmax(axis=2), -1))


def in_proportion(weights: Array) -> Choices:
    total = weights.sum(axis=2, keepdims=True)
    return Choices.dense(weights / np.where(total > 0, total, 1))
