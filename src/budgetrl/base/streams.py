"""Random streams whose whole state is one integer in an array: cheap to pass to a kernel, and to save."""

from enum import IntEnum

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined

GOLDEN = (5**0.5 - 1) / 2  # Modulo 1, its multiples spread evenly, and fall in with no pattern.


class Role(IntEnum):
    """Each role has its own stream, so one's draws never shift another's."""

    WORLD = 0
    EPISODES = 1
    LEARNER = 2
    BASELINE = 3


def stream(seed: int, role: Role) -> Array:
    return np.random.SeedSequence(seed, spawn_key=(role,)).generate_state(1, np.uint64)


@inlined
def uniform(state: Array) -> float:
    """The next draw in [0, 1), by SplitMix64 (Steele, Lea and Flood, 2014)."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = state[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


def draw(state: Array) -> float:
    """`uniform` from Python, where the intended integer wrap-around would warn."""
    with np.errstate(over="ignore"):
        return float(uniform(state))


def generator(state: Array) -> np.random.Generator:
    """A NumPy generator seeded by the stream's next draw."""
    return np.random.default_rng(int(draw(state) * 2**53))
