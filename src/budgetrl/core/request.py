"""Steps as a learner sees them: a request, its decision and its outcome, and many of those as a table.

Kernels make and read these too. Actions are positions, and rewards and costs are in the user's units.
"""

from typing import Any, NamedTuple, TypeAlias

from budgetrl.base.checks import Array

# A position among listed states, or the (d,) codes of a row of features. Each learner takes one of the two.
StateCode: TypeAlias = Any
Decision = tuple[int, float]  # an action, and the chance that it had


class Request(NamedTuple):
    step: int
    state: StateCode
    offered: Array  # (K,) whether each action is available, whatever the caps allow. If listed, K is A.
    max_costs: Array  # (K, M) the most that each can cost
    spent: Array  # (M,) by the episode so far
    draw: float  # uniform, and fixed for the episode
    action_features: Array  # (K, e) as in `ActionColumns`, or (0, e) if the request has none
    surcharges: Array  # (≥ K, M) what each action's account adds to the prices, or (0, M) with no accounts


class Outcome(NamedTuple):
    step: int
    state: StateCode
    action: int  # its place on the spec's action axis, which is 0 unless actions are listed
    reward: float  # NaN if it is not known
    cost: Array  # (M,) within the action's declared bound
    next_state: StateCode
    terminated: bool
    has_next_state: bool  # If not, `next_state` repeats `state`.
    ticket: int  # the action's place among all that were taken
    action_features: Array  # (e,), or empty if its request had none


GOES_ON, TERMINATED, NOT_TOLD = range(3)  # what followed a step. NOT_TOLD: no next state was given.


class Steps(NamedTuple):
    """N steps with their outcomes."""

    features: Array  # (N, d)
    reached: Array  # (N, d), or (N, 0) if episodes have one step
    step: Array
    action: Array
    payoffs: Array  # (N, 1 + M)
    ending: Array
    ticket: Array  # the action's place among all that were taken; negative for the rows of a warm start
    progress: Array  # of the run, as of the last action before the outcome came
    action_features: Array  # (N, e)

    def take(self, rows: Array | slice) -> "Steps":
        return Steps(*(column[rows] for column in self))
