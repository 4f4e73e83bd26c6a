"""Finding labels among others that came by another road: a file's 2 is text, and a frame's may be 2.0."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from budgetrl.base.checks import Array

_NOISE = re.compile(r"(?<=\d)(?:\.0+|(\.\d*[1-9])0+)\b|['\"]")


class Matcher:
    """Gives a label's position, or −1. Letter case, quotes, zeros at the end of a fraction, and true for 1
    count only where they tell labels apart."""

    def __init__(self, labels: Iterable[object]) -> None:
        self._exact = {str(label): position for position, label in enumerate(labels)}
        self._loose: dict[str, int] = {}
        for text, position in self._exact.items():
            key = _loosely(text)
            self._loose[key] = -1 if key in self._loose else position

    def __call__(self, label: object) -> int:
        text = str(label)
        return self._exact[text] if text in self._exact else self._loose.get(_loosely(text), -1)


def matched(wanted: Iterable[object], labels: Iterable[object]) -> Array:
    return np.array([*map(Matcher(labels), wanted)], np.int32)


def _loosely(text: str) -> str:
    plain = _NOISE.sub(r"\1", unicodedata.normalize("NFC", text)).strip().casefold()
    return {"true": "1", "false": "0"}.get(plain, plain)
