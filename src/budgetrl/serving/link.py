"""The client's HTTP: connections of each process's own, retries, and the server's errors as exceptions.

A proxy may fail in any words after the call has taken effect. So a reply is final only if it has the form
that budgetrl gives to that route or to that error. After any other, the same request is sent again.
"""

import contextlib
import functools
import json
import os
import random
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import urllib3
from urllib3 import BaseHTTPResponse

from budgetrl.base.errors import InputError
from budgetrl.serving.failures import EXCEPTIONS, FAILURES
from budgetrl.serving.tokens import LocalToken, checked_token, local_token
from budgetrl.storage.archive import Json
from budgetrl.storage.atomic import PathLike, replacing

Result = TypeVar("Result")

FILE_TYPE = "application/octet-stream"
_CONNECTIONS = 64  # kept for each process and server
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0  # seconds between tries
_jitter = random.SystemRandom().uniform  # which neither uses nor disturbs the user's seed


class _NotFinal(Exception):
    """A reply after which the request is sent again."""


@functools.cache
def _pool(process: int, url: str) -> urllib3.PoolManager:
    """A forked process gets its own, since replies on a shared socket would reach the wrong caller."""
    return urllib3.PoolManager(maxsize=_CONNECTIONS, retries=False)


@dataclass(frozen=True)
class Link:
    url: str
    token: str | None = field(repr=False)
    timeout: float

    def __post_init__(self) -> None:
        try:
            parts = self._parts
        except (ValueError, TypeError):
            parts = urllib3.util.Url()
        if any(mark in str(self.url) for mark in "@?#"):  # What follows or precedes it may be a secret.
            raise InputError("the server's address may have no @, ? or #: give a token in BUDGETRL_TOKEN")
        if parts.scheme not in ("http", "https") or not parts.host:
            raise InputError(f"the server's address must be like http://127.0.0.1:8000, not {self.url!r}")
        if self.token:
            checked_token(self.token)

    @functools.cached_property
    def _parts(self) -> urllib3.util.Url:
        return urllib3.util.parse_url(self.url)

    def local_token(self) -> LocalToken | None:
        """It is read anew for each request, since the server may have been started again."""
        if self.token or self._parts.scheme != "http":
            return None
        return local_token(str(self._parts.host), self._parts.port or 80)

    def request(self, route: str, is_reply: Callable[[Json], bool], body: bytes | None = None) -> Json:
        """POST the body, or with none, GET. `is_reply` tells the route's own reply from a proxy's."""

        def read(response: BaseHTTPResponse) -> Json:
            if not is_reply(reply := _parsed(response)):
                raise _foreign(response)
            return reply

        return self._with_retries(route, body, read, is_file=False)

    def download(self, route: str, path: PathLike) -> None:
        """The reply may take as long as it needs, and goes to the file piece by piece."""

        def read(response: BaseHTTPResponse) -> None:
            if response.headers.get("Content-Type") != FILE_TYPE:
                raise _foreign(response)
            with replacing(path) as file:
                shutil.copyfileobj(response, file)

        self._with_retries(route, None, read, is_file=True)

    def _with_retries(
        self, route: str, body: bytes | None, read: Callable[[BaseHTTPResponse], Result], is_file: bool
    ) -> Result:
        deadline, pause = time.monotonic() + self.timeout, _FIRST_PAUSE
        while True:
            # A connection that has gone silent must leave time for another try.
            wait = max(min(self.timeout / 2, deadline - time.monotonic()), 1e-3)
            try:
                local = self.local_token()
                with contextlib.closing(self._send(route, body, local, wait, is_file)) as response:
                    if response.status == 200:
                        return read(response)
                    raise self._exception(response, local)
            except (urllib3.exceptions.HTTPError, _NotFinal) as error:
                if time.monotonic() + pause > deadline:
                    raise ConnectionError(
                        f"no answer from {self.url} within {self.timeout:g} seconds: {error}"
                    ) from None
            time.sleep(_jitter(pause / 2, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _send(
        self, route: str, body: bytes | None, local: LocalToken | None, wait: float, is_file: bool
    ) -> BaseHTTPResponse:
        url, token = self.url, self.token
        if local:  # `localhost` has two addresses, and another user may listen on the other one.
            host = f"[{local.address}]" if ":" in local.address else local.address
            url, token = self._parts._replace(host=host).url, local.secret
        return _pool(os.getpid(), self.url).urlopen(
            "GET" if body is None else "POST",
            f"{url.rstrip('/')}/{route}",
            body=body,
            headers={"Content-Type": "application/json"}
            | ({"Authorization": f"Bearer {token}"} if token else {}),
            timeout=urllib3.Timeout(connect=wait, read=None if is_file else wait),
            redirect=False,
            preload_content=not is_file,
        )

    def _exception(self, response: BaseHTTPResponse, local: LocalToken | None) -> Exception:
        match _parsed(response):
            case {"error": str(name), "message": str(message), **rest} if (
                not rest and name in FAILURES and FAILURES[name][0] == response.status
            ):
                is_passing = name == "unavailable" or (name == "unauthorized" and local != self.local_token())
                return (_NotFinal if is_passing else EXCEPTIONS.get(name, InputError))(message)
        return _foreign(response)

    def close(self) -> None:
        _pool(os.getpid(), self.url).clear()


def _parsed(response: BaseHTTPResponse) -> Json:
    try:
        return json.loads(response.data)
    except ValueError:
        return None


def _foreign(response: BaseHTTPResponse) -> _NotFinal:
    return _NotFinal(f"the last reply had status {response.status}, and was not budgetrl's")
