"""The keys that tell episodes apart, and their form in JSON."""

import ast
import contextlib
import datetime
import reprlib
import uuid
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

from budgetrl.base.errors import InputError
from budgetrl.core.labels import as_label
from budgetrl.storage.archive import Json

# As `as_key` gives it. It is `Hashable`, which a schema cannot say.
Key: TypeAlias = Any


@dataclass(frozen=True)
class ErasedKey:
    """Takes a key's place in a journal, so that its events still belong together."""

    token: str

    def __str__(self) -> str:
        return self.token


LONGEST_KEY = 1000  # characters
# Kinds that JSON lacks are saved as {name: text}. A datetime is also a date, so it stands first.
_KINDS: dict[str, tuple[type, Callable[[str], Hashable]]] = {
    "uuid": (uuid.UUID, uuid.UUID),
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "erased": (ErasedKey, ErasedKey),
}
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 100


def as_key(episode: object) -> Hashable:
    if type(episode) is str and len(episode) <= LONGEST_KEY and episode.isascii():
        return episode
    if type(episode) is int and abs(episode) < 2**64:
        return episode
    try:
        text = str(key := _storable(episode))
    except (ValueError, RecursionError):
        raise InputError(
            "an episode's key must be valid text, a number, a UUID, a time in whole microseconds "
            f"or a tuple of those, and this {type(episode).__name__} is not"
        ) from None
    if len(text) > LONGEST_KEY:
        raise InputError(f"an episode's key may have {LONGEST_KEY:,} characters, and this has {len(text):,}")
    return key


def _storable(episode: object) -> Hashable:
    if isinstance(episode, str):
        episode.encode()  # Half of a surrogate pair raises a ValueError.
    if isinstance(episode, tuple | list):
        return tuple(map(_storable, episode))
    if isinstance(episode, uuid.UUID | datetime.date):
        # A time comes back with its offset in place of its zone. So in an hour that the wall clock repeats,
        # the two times that look alike are two keys.
        key = key_from_json(key_to_json(episode))
        if str(key) == str(episode):
            return key
    return as_label(episode)


def keys_spelt(text: str) -> list[Hashable]:
    """Those that an exported log would write as this text."""
    found: list[Hashable] = [text]
    for read in (ast.literal_eval, *(_KINDS[name][1] for name in ("uuid", "datetime", "date"))):
        with contextlib.suppress(ValueError, SyntaxError):
            found += [key] if str(key := as_key(read(text))) == text and key is not None else []
    return list(dict.fromkeys(found))


def identity_of(key: Hashable) -> str:
    """Text that is the same exactly for keys that are equal, such as 7 and 7.0, or one time in two zones."""
    if isinstance(key, tuple):
        return f"({','.join(map(identity_of, key))})"
    if isinstance(key, datetime.datetime) and key.tzinfo:
        return f"@{key - datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)!r}"
    return ascii(int(key) if isinstance(key, int | float) and key % 1 == 0 else key)


def key_to_json(key: Hashable) -> Json:
    if key is None or isinstance(key, (int, str)):
        return key
    if isinstance(key, tuple):
        return [key_to_json(part) for part in key]
    return next(({name: str(key)} for name, (kind, _) in _KINDS.items() if isinstance(key, kind)), key)


def key_from_json(saved: Json) -> Hashable:
    if type(saved) in (int, str):
        return saved
    if isinstance(saved, list):
        return tuple(map(key_from_json, saved))
    if isinstance(saved, dict):
        ((name, text),) = saved.items()
        return _KINDS[name][1](text)
    return as_label(saved)


def naming(key: Hashable) -> str:
    """The beginning of a message about an episode."""
    return "" if key is None else f"episode {_SHORT.repr(key)}: "
