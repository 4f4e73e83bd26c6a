"""The user's names for states, actions and costs, and their positions on array axes."""

import decimal
import numbers
import re
import reprlib
import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from budgetrl.base.checks import Array, whole_number
from budgetrl.base.errors import InputError, shown

# A user's name for a state or an action, as we hand it back: a string, a number or a tuple of those. The
# user knows which, and should not have to narrow a union to use it. Arguments are `Hashable` instead.
Label: TypeAlias = Any
# The labels of an axis, or a count n that stands for 0 to n − 1.
LabelsLike = int | Iterable[Hashable]
BOOLEAN_WORDS = {"false": False, "true": True}


def as_label(label: object) -> Label:
    """A label as it is stored: NumPy scalars become Python's, and lists become tuples."""
    if isinstance(label, np.generic | np.ndarray):
        label = label.tolist()
    if isinstance(label, decimal.Decimal):
        label = float(label)
    if isinstance(label, tuple | list):
        return tuple(as_label(part) for part in label)
    if label is None or isinstance(label, str | int) or (isinstance(label, float) and np.isfinite(label)):
        return label
    raise InputError(f"a label must be a string, a finite number or a tuple of those, not {shown(label)}")


def _as_tables_hold(label: object) -> list[Hashable]:
    """What it may have become when a table was read: an interval or a UUID its text, and "true" a boolean."""
    if isinstance(label, decimal.Decimal):
        return [str(label), float(label)]
    if isinstance(label, str):
        return [BOOLEAN_WORDS[label.lower()]] if label.lower() in BOOLEAN_WORDS else []
    is_plain = isinstance(label, numbers.Number | Iterable | None) and not isinstance(label, bool)
    return [] if is_plain else [str(label), str(label).lower()]


class Labels(Sequence[Label]):
    """An ordered set of labels. A count n stands for 0 to n − 1."""

    def __init__(self, kind: str, labels: LabelsLike) -> None:
        self.kind = kind
        self._items: range | tuple[Label, ...]
        self._positions: dict[Hashable, int] | None = None
        if isinstance(labels, Labels):
            self._items, self._positions = labels._items, labels._positions
        elif isinstance(labels, numbers.Real):
            self._items = range(whole_number(f"the number of {kind}s", labels))
        elif isinstance(labels, str) or not isinstance(labels, Iterable):
            raise InputError(f"{kind}s must be a count or a list of labels, not {labels!r}")
        else:
            self._items = tuple(as_label(label) for label in labels)
            self._positions = {}
            for position, label in enumerate(self._items):
                if self._positions.setdefault(label, position) != position:
                    raise InputError(f"{kind} {shown(label)} is listed twice")
            if not self._items:
                raise InputError(f"there must be at least one {kind}")

    def index(self, label: Label, start: int = 0, stop: int | None = None) -> int:
        try:
            if self._positions is not None:
                return self._positions[label]
            position = label if type(label) is int else int(label)
            if position == label and position in self._items:
                return position
        except (KeyError, TypeError, ValueError, OverflowError):
            pass
        for other in _as_tables_hold(label):
            if self._positions is not None and other in self._positions:
                position = self._positions[other]
                if type(self[position]) is type(other):  # True is not 1 here.
                    return position
        raise InputError(f"unknown {self.kind} {shown(label)}; the {self.kind}s are {reprlib.repr(self[:7])}")

    def positions_of(self, other: Iterable[object]) -> list[int]:
        """Where each of `other` stands here, matched by text, since a file's labels are strings."""
        by_text = {str(label): position for position, label in enumerate(self)}
        return [by_text[str(label)] if str(label) in by_text else self.index(label) for label in other]

    def to_json(self) -> int | list[Label]:
        return len(self) if self._positions is None else list(self)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Label]:
        return iter(self._items)

    def __getitem__(self, position: int | np.integer | slice) -> Label:
        return list(self._items[position]) if isinstance(position, slice) else self._items[position]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return other is self or (len(self) == len(other) and list(self) == list(other))

    def __repr__(self) -> str:
        return repr(self._items if self._positions is None else list(self._items))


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
