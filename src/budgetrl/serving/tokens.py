"""The token that a server on loopback makes for itself, and how its owner's programs find it.

It is kept in a private file that is named after the server's address. Each start makes a new one, so whoever
takes the port of a stopped server, and is sent the last token, learns nothing of use.
"""

import contextlib
import re
import secrets
import socket
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import platformdirs

from budgetrl.base.errors import InputError
from budgetrl.storage.atomic import write_bytes

_ADDRESSES = {"localhost": ("127.0.0.1", "::1")}


class LocalToken(NamedTuple):
    secret: str
    address: str  # the only one to which it may be sent


def checked_token(token: str) -> str:
    if not (isinstance(token, str) and re.fullmatch("[!-~]+", token)):
        raise InputError("the token must be made of ASCII letters, digits and punctuation, with no spaces")
    return token


def token_file(address: str, port: int) -> Path:
    # Machines may share a home folder. A Mac's name changes with its network.
    machine = "mac" if sys.platform == "darwin" else socket.gethostname()
    return (
        platformdirs.user_state_path("budgetrl") / "tokens" / f"{machine}-{address.replace(':', '_')}-{port}"
    )


def forget_token(address: str, port: int) -> None:
    """Remove what a killed server has left."""
    with contextlib.suppress(OSError, RuntimeError):
        token_file(address, port).unlink()


@contextlib.contextmanager
def new_token(file: Path) -> Iterator[str]:
    """It stays in the file until the server stops."""
    secret = secrets.token_urlsafe(32)
    try:
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        file.parent.chmod(0o700)
        write_bytes(file, secret.encode())
        file.chmod(0o600)
    except OSError as error:
        raise InputError(
            f"cannot keep the server's token in {file.parent} ({error.strerror}): "
            "set BUDGETRL_TOKEN to a long random secret"
        ) from None
    try:
        yield secret
    finally:
        with contextlib.suppress(OSError):
            if file.read_text() == secret:  # The next server may have the port already.
                file.unlink()


def local_token(host: str, port: int) -> LocalToken | None:
    """That of this user's server at the address, or for `localhost`, at the one that was started last."""
    found = []
    for address in _ADDRESSES.get(host, [host.strip("[]")]):
        with contextlib.suppress(OSError, ValueError, RuntimeError):  # The last is for a user with no home.
            file = token_file(address, port)
            found.append((file.stat().st_mtime, LocalToken(checked_token(file.read_text()), address)))
    return max(found)[1] if found else None
