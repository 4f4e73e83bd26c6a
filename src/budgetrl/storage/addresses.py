"""The URL of an agent in PostgreSQL: libpq's own, with the agent's name as one more parameter."""

import os
import re
from dataclasses import dataclass, field
from typing import Self

from budgetrl.base.errors import DATABASE_URL, InputError, without_password

_AGENT = re.compile(r"[A-Za-z0-9_-]{1,50}")
_FORM = "postgresql://USER@HOST/DATABASE?agent=NAME"


def is_database(place: object) -> bool:
    return isinstance(place, str | os.PathLike) and bool(re.match(DATABASE_URL, os.fspath(place)))


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)  # for libpq
    agent: str
    name: str  # for messages, with no password

    @classmethod
    def of(cls, place: str | os.PathLike[str]) -> Self:
        """An error never quotes the URL, since a stray character could move a password to any part of it."""
        rest = re.sub(DATABASE_URL, "", os.fspath(place), count=1)
        server, _, query = rest.partition("?")
        if rest.count("@") > re.split("[/?]", rest)[0].count("@") or rest.count("@") > 1:
            raise InputError(
                "the database's URL has a stray @, / or ?. In a password, write them as %40, %2F and %3F, "
                "or give the password in PGPASSWORD"
            )
        names = [each.removeprefix("agent=") for each in query.split("&") if each.startswith("agent=")]
        if len(names) != 1 or not _AGENT.fullmatch(names[0]):
            raise InputError(
                f"the database's URL must be like {_FORM}, with a NAME of 1 to 50 letters, digits, _ or -"
            )
        others = "&".join(each for each in query.split("&") if not each.startswith("agent="))
        name = without_password(f"postgresql://{server}").replace(":***@", "@") + f"?agent={names[0]}"
        return cls(f"postgresql://{server}{'?' * bool(others)}{others}", names[0], name)
