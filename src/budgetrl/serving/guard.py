"""Who may call the server.

With a token, whoever has it. With `--no-token`, the server is on loopback, where one danger is a web page in
the user's browser. Such a page cannot hide its Origin, and if it points its own name at loopback, the Host
shows.
"""

import base64
import contextlib
import functools
import hmac
import ipaddress

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from budgetrl.serving.failures import Answer, failure

_PUBLIC = ("/health", "/docs", "/openapi.json")  # Without the token, they say nothing about the agent.
# A browser asks for the token as these pages' password, and then sends it unasked. No other route takes one.
SIGN_IN, REPORT = _PAGES = "/examples", "/report"
_HOW_TO_SIGN = (
    "the token is missing or wrong: send `Authorization: Bearer TOKEN`, or set BUDGETRL_TOKEN for `connect`. "
    "If the server made its own, `budgetrl token URL` prints it for the user who started the server"
)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@functools.lru_cache(16)
def _names_loopback(header: bytes) -> bool:
    text = header.decode("latin-1")
    return is_loopback(text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0])


def respond(answer: Answer, scheme: str = "Bearer") -> Response:
    headers = {"WWW-Authenticate": f'{scheme} realm="budgetrl"'} if answer.status == 401 else None
    return Response(answer.body, answer.status, headers, "application/json")


class Guard:
    """Refuses a request, or hands it on with `is_authorized` in its scope."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token and token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http":
            path, headers = scope["path"], dict(scope["headers"])
            scope["is_authorized"] = not self._token or hmac.compare_digest(
                _given(path, headers), self._token
            )
            if refusal := self._refusal(headers, scope["is_authorized"] or path in _PUBLIC):
                app = respond(refusal, "Basic" if path in _PAGES else "Bearer")
        await app(scope, receive, send)

    def _refusal(self, headers: dict[bytes, bytes], may_pass: bool) -> Answer | None:
        host = headers.get(b"host", b"")
        if b"origin" in headers and headers[b"origin"].partition(b"://")[2] != host:
            return failure("forbidden", "a web page from another origin may not call this server")
        if not self._token and not _names_loopback(host):
            return failure("forbidden", "without a token, the Host must be localhost or a loopback address")
        return None if may_pass else failure("unauthorized", _HOW_TO_SIGN)


def _given(path: str, headers: dict[bytes, bytes]) -> bytes:
    scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic" and path in _PAGES:
        with contextlib.suppress(ValueError):
            return base64.b64decode(given).partition(b":")[2]
    return given if scheme.lower() == b"bearer" else b""
