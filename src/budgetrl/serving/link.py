"""The client's HTTP: connections of each process's own, retries, and the server's errors as exceptions."""

import functools
import json
import os
import random
import re
import time
from dataclasses import dataclass, field

import urllib3

from budgetrl.base.errors import BudgetExhausted, EpisodeBudgetExhausted, InputError

_CONNECTIONS = 64  # kept for each process and server
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0  # seconds between tries
_PASSING = (502, 503, 504)
_EXCEPTIONS = {"budget_exhausted": BudgetExhausted, "episode_budget_exhausted": EpisodeBudgetExhausted}
_jitter = random.SystemRandom().uniform  # which neither uses nor disturbs the user's seed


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
            parts = urllib3.util.parse_url(self.url)
        except (ValueError, TypeError):
            parts = urllib3.util.Url()
        if parts.scheme not in ("http", "https") or not parts.host or parts.query or parts.auth:
            raise InputError(f"the server's address must be like http://127.0.0.1:8000, not {self.url!r}")
        if self.token:
            checked_token(self.token)

    def request(self, route: str, body: bytes | None = None, is_slow: bool = False) -> bytes:
        """POST the body, or with none, GET. With `is_slow`, the reply may take as long as it needs."""
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {self.token}"} if self.token else {}
        deadline, pause = time.monotonic() + self.timeout, _FIRST_PAUSE
        while True:
            # A connection that has gone silent must leave time for another try.
            wait = max(min(self.timeout / 2, deadline - time.monotonic()), 1e-3)
            try:
                response = _pool(os.getpid(), self.url).urlopen(
                    "GET" if body is None else "POST",
                    f"{self.url.rstrip('/')}/{route}",
                    body=body,
                    headers=headers,
                    timeout=urllib3.Timeout(connect=wait, read=None if is_slow else wait),
                    redirect=False,
                )
                if response.status == 200:
                    return response.data
                error = self._exception(response.status, response.data)
                if response.status not in _PASSING:
                    raise error
            except urllib3.exceptions.HTTPError as failure:
                error = failure
            if time.monotonic() + pause > deadline:
                raise ConnectionError(f"no answer from {self.url} within {self.timeout:g} seconds: {error}")
            time.sleep(_jitter(pause / 2, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)

    def download(self, route: str) -> bytes:
        return self.request(route, is_slow=True)

    def _exception(self, status: int, body: bytes) -> Exception:
        try:
            reply = json.loads(body)
            return _EXCEPTIONS.get(reply["error"], InputError)(reply["message"])
        except (ValueError, LookupError, TypeError):
            return ConnectionError(f"{self.url} answered with status {status}, and not as budgetrl does")

    def close(self) -> None:
        _pool(os.getpid(), self.url).clear()


def checked_token(token: str) -> str:
    if not (isinstance(token, str) and re.fullmatch("[!-~]+", token)):
        raise InputError("the token must be made of ASCII letters, digits and punctuation, with no spaces")
    return token
