"""The keys that tell episodes apart, and their form in JSON."""

import datetime
import uuid
from collections.abc import Callable, Hashable

from budgetrl.base.errors import InputError
from budgetrl.model.labels import as_label
from budgetrl.storage.archive import Json

# Kinds that JSON lacks are saved as {name: text}. A datetime is also a date, so it stands first.
_KINDS: dict[str, tuple[type, Callable[[str], Hashable]]] = {
    "uuid": (uuid.UUID, uuid.UUID),
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
}


def as_key(episode: object) -> Hashable:
    if type(episode) in (int, str, uuid.UUID):
        return episode
    if isinstance(episode, tuple | list):
        return tuple(map(as_key, episode))
    try:
        if isinstance(episode, uuid.UUID | datetime.date) and key_from_json(key_to_json(episode)) == episode:
            return episode
        return as_label(episode)
    except ValueError:
        raise InputError(
            f"an episode's key must be a string, a number, a UUID, a time in whole microseconds "
            f"or a tuple of those, not {episode!r}"
        ) from None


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
    return "" if key is None else f"episode {key!r}: "
