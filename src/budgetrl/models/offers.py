"""Which actions have lately been on offer in each state."""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range
from budgetrl.core.spec import Spec, declared_mask, shape_of


class Offers(NamedTuple):
    """L is H if the outcomes or the declared mask depend on the step, and else 1."""

    declared: Array  # (L, S, A) by the spec
    history: Array  # (L, S, A) a bit for each of the state's last 64 masks; all 0 until it has had one
    is_masked: Array  # (L, S) whether it has had one
    available: Array  # (L, S, A) offered by any of those masks, or else declared

    @classmethod
    def of(cls, spec: Spec) -> "Offers":
        declared = np.broadcast_to(declared_mask(spec), pooled_shape(spec)).copy()
        history, is_masked = np.zeros(declared.shape, np.uint64), np.zeros(declared.shape[:2], bool)
        return cls(declared, history, is_masked, declared.copy())


def pooled_shape(spec: Spec) -> tuple[int, int, int]:
    """(L, S, A)."""
    horizon, states, actions = shape_of(spec)
    by_step = spec.time_varying or (spec.mask is not None and spec.mask.ndim == 3)
    return horizon if by_step else 1, states, actions


@inlined
def note_offer(offers: Offers, at: int, state: int, offered: Array) -> None:
    offers.is_masked[at, state] = True
    for action in short_range(len(offered)):
        bits = (offers.history[at, state, action] << np.uint64(1)) | np.uint64(offered[action])
        offers.history[at, state, action], offers.available[at, state, action] = bits, bits != 0
