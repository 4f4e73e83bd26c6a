"""Which side takes an episode. The seed and the key or the ticket fix every draw, so a replay needs none."""

import hashlib
import struct
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from budgetrl.core.keys import identity_of
from budgetrl.launch.assignment import GROUPS, LaunchTerms

_KEY_BITS = 2**21  # which tell the keys that are surely new
_FOUR_WORDS = struct.Struct("<4Q")


class Lot(NamedTuple):
    """What chance has decided for an episode."""

    is_learners: bool
    share: float
    fresh_share: float
    group: int


class Lottery:
    def __init__(self, terms: LaunchTerms, seed: int) -> None:
        self._holdout, self._seed = terms.holdout, seed
        self.seen = np.zeros(_KEY_BITS // 8 * bool(terms.holdout and terms.max_loss), np.uint8)

    def draws(self, subject: str) -> tuple[float, ...]:
        """Four uniform numbers."""
        digest = hashlib.blake2b(f"{self._seed} {subject}".encode(), digest_size=32).digest()
        return tuple((word >> 11) * 2.0**-53 for word in _FOUR_WORDS.unpack(digest))

    def lot(self, key: Hashable, ticket: int, coin: float, share: float) -> Lot:
        """`share` is the most that the learner may have. The holdout counts towards the rule's part only for
        a new key, whose side is still a surprise."""
        side, group, mark, _ = self.draws(f"#{ticket}" if key is None else f"key {identity_of(key)}")
        holdout, (byte, bit) = self._holdout, _bit_of(mark)
        if key is not None and len(self.seen) and self.seen[byte] & bit:
            is_learners, fresh_share = side >= holdout and coin < share, share * (side >= holdout)
            share *= 1 - holdout
        else:
            share = fresh_share = min(share, 1 - holdout)
            is_learners = side >= holdout and coin * (1 - holdout) < share
        return Lot(is_learners, share, fresh_share, int(group * GROUPS))

    def note(self, key: Hashable) -> None:
        if key is not None and len(self.seen):
            byte, bit = _bit_of(self.draws(f"key {identity_of(key)}")[2])
            self.seen[byte] |= bit


def _bit_of(draw: float) -> tuple[int, int]:
    byte, bit = divmod(int(draw * _KEY_BITS), 8)
    return byte, 1 << bit
