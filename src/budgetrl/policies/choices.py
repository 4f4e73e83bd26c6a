"""The chances of actions, as arrays that list only those which may be taken."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array, floats
from budgetrl.base.errors import InputError
from budgetrl.core.outcomes import SUM_TOLERANCE


class Choices(NamedTuple):
    """Up to k actions at each step and state, or for each of N requests. Action −1 has no weight."""

    actions: Array  # (H, S, k) or (N, k) int32
    weights: Array

    @classmethod
    def certain(cls, actions: Array) -> "Choices":
        """From (H, S) actions, −1 where a state has none."""
        actions = actions.astype(np.int32, copy=False)[..., None]
        return cls(actions, (actions >= 0).astype(float))

    @classmethod
    def dense(cls, probabilities: Array) -> "Choices":
        """From (..., A) probabilities."""
        every = np.arange(probabilities.shape[-1], dtype=np.int32)
        actions = np.where(probabilities > 0, every, np.int32(-1))
        return cls(np.ascontiguousarray(actions), np.array(probabilities, float, order="C"))

    @classmethod
    def checked(cls, probabilities: ArrayLike, shape: tuple[int, int, int]) -> "Choices":
        """From a user's (H, S, A) probabilities. A state may have none at all."""
        array = floats("the policy", probabilities)
        if array.shape != shape:
            raise InputError(f"the policy must have shape (H, S, A) = {shape}, not {array.shape}")
        check_weights(array)
        total = array.sum(axis=2, keepdims=True)
        return cls.dense(array / np.where(total > 0, total, 1))

    def table(self, actions: int) -> Array:
        """(..., A) probabilities."""
        result = np.zeros((*self.actions.shape[:-1], actions))
        places = np.indices(self.actions.shape[:-1], sparse=True)
        for k in range(self.actions.shape[-1]):
            result[*places, self.actions[..., k]] += self.weights[..., k]
        return result

    def drawn(self, rng: np.random.Generator) -> Array:
        """(N,) actions, or −1 where there is none."""
        chosen = self.actions[np.arange(len(self.actions)), drawn(self.weights, rng)]
        return np.where(self.weights.any(axis=1), chosen, -1)


def drawn(weights: Array, rng: np.random.Generator) -> Array:
    """(N,) positions for (N, k) weights."""
    cumulative = weights.cumsum(axis=1)
    return (cumulative > rng.random((len(weights), 1)) * cumulative[:, -1:]).argmax(axis=1)


def check_weights(weights: Array) -> None:
    total = weights.sum(axis=2)
    is_valid = ((total == 0) | (abs(total - 1) <= SUM_TOLERANCE)) & (weights >= 0).all(axis=2)
    if not is_valid.all():
        step, state = np.argwhere(~is_valid)[0]
        raise InputError(
            f"the policy's probabilities at step {step}, state position {state} must be at least 0 and "
            f"sum to 1: they are {weights[step, state].tolist()}"
        )
