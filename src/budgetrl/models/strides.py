"""Steps joined into longer ones. Where one step changes little, a model of several is truer and cheaper."""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.request import GOES_ON, TERMINATED, Steps


def successors(steps: Steps) -> Array:
    """(N,) the row that goes on from each, or −1.

    Rows hold no episode's key, so it is one at the next step whose state is the one reached. If there are
    several, it is the earliest after this row, or else the earliest of all.
    """
    following = np.full(len(steps.step), -1)
    nearest: dict[tuple[int, bytes], int] = {}
    first: list[tuple[int, tuple[int, bytes]]] = []
    for row, step in reversed(list(enumerate(steps.step.tolist()))):
        if steps.ending[row] == GOES_ON:
            following[row] = found = nearest.get(key := (step + 1, steps.reached[row].tobytes()), -1)
            first += [(row, key)] * (found < 0)
        nearest[step, steps.features[row].tobytes()] = row
    for row, key in first:
        following[row] = nearest.get(key, -1)
    return following


def in_strides(steps: Steps, stride: int) -> Steps:
    """From each row, `stride` steps as one, with their mean action and their total payoffs.

    Termination cuts a stride short. One that breaks off otherwise is left out. `step` counts strides.
    """
    if stride == 1:
        return steps
    following, last = successors(steps), np.arange(len(steps.step))
    actions, payoffs, count = steps.action_features.copy(), steps.payoffs.copy(), np.ones(len(last))
    for _ in range(stride - 1):
        on = np.flatnonzero(following[last] >= 0)
        last[on] = following[last[on]]
        actions[on] += steps.action_features[last[on]]
        payoffs[on] += steps.payoffs[last[on]]
        count[on] += 1
    joined = steps._replace(
        reached=steps.reached[last],
        step=steps.step / stride,
        payoffs=payoffs,
        ending=steps.ending[last],
        action_features=actions / count[:, None],
    )
    return joined.take((count == stride) | (joined.ending == TERMINATED))
