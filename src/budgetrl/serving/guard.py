"""Who may call the server.

With a token, whoever has it. Without one, the server is on loopback, where the danger is a web page in the
user's browser. Such a page cannot hide its Origin, and if it points its own name at loopback, the Host shows.
"""

import functools
import hmac
import ipaddress

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from budgetrl.serving.failures import Answer, failure

_PUBLIC = ("/health", "/docs", "/openapi.json")  # They say nothing about the agent.


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@functools.lru_cache(16)
def _names_loopback(header: bytes) -> bool:
    text = header.decode("latin-1")
    return is_loopback(text[1:].partition("]")[0] if text.startswith("[") else text.partition(":")[0])


def respond(answer: Answer) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if answer.status == 401 else None
    return Response(answer.body, answer.status, headers, "application/json")


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token and token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope["path"], dict(scope["headers"])) if scope["type"] == "http" else None
        await (respond(refusal) if refusal else self._app)(scope, receive, send)

    def _refusal(self, path: str, headers: dict[bytes, bytes]) -> Answer | None:
        host = headers.get(b"host", b"")
        if b"origin" in headers and headers[b"origin"].partition(b"://")[2] != host:
            return failure("forbidden", "a web page from another origin may not call this server")
        if not self._token:
            if _names_loopback(host):
                return None
            return failure("forbidden", "without a token, the Host must be localhost or a loopback address")
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        if path in _PUBLIC or (scheme.lower() == b"bearer" and hmac.compare_digest(given, self._token)):
            return None
        return failure("unauthorized", "the token is missing or wrong: send `Authorization: Bearer TOKEN`")
