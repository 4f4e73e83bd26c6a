"""Steps that were taken in states that are features: what a log holds, and what a learner keeps."""

from typing import NamedTuple

from budgetrl.base.checks import Array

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

    def take(self, rows: Array | slice) -> "Steps":
        return Steps(*(column[rows] for column in self))
