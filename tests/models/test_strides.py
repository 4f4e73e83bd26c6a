import numpy as np
import pytest

from budgetrl.core.request import GOES_ON, TERMINATED, Steps
from budgetrl.models.strides import in_strides


@pytest.mark.parametrize("seed", range(5))
def test_strides_of_shuffled_rows_are_the_windows_of_their_episodes(seed):
    rng, rows, expected = np.random.default_rng(seed), [], []
    for length, ends in zip(rng.integers(1, 9, 6), rng.random(6) < 0.5, strict=True):
        states, actions, rewards = rng.random((3, length + 1))
        for t in range(length):
            ending = TERMINATED if ends and t == length - 1 else GOES_ON
            rows.append(([states[t]], [states[t + 1]], t, 0, [rewards[t]], ending, 0, 0, [actions[t]]))
            if ends or t + 3 <= length:
                end = min(t + 3, length)
                expected.append((states[t], states[end], rewards[t:end].sum(), actions[t:end].mean(), t / 3))
    found = in_strides(Steps(*map(np.array, zip(*rows, strict=True))).take(rng.permutation(len(rows))), 3)
    table = np.column_stack([found.features, found.reached, found.payoffs, found.action_features, found.step])
    np.testing.assert_allclose(sorted(table.tolist()), sorted(expected))
