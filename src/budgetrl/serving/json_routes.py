"""Routes that take a JSON body. They are the busy ones, so they skip what they can of FastAPI's machinery."""

from collections.abc import Callable, Coroutine
from typing import get_type_hints

from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from pydantic import ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from budgetrl.serving.dispatcher import Unavailable
from budgetrl.serving.failures import Answer, failure, faults
from budgetrl.serving.guard import respond
from budgetrl.serving.messages import MOST_BYTES


class JsonRoute(APIRoute):
    """For an endpoint that takes a pydantic model as `body`, and gives an `Answer`."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[None, None, Response]]:
        model, endpoint = get_type_hints(self.endpoint)["body"], self.endpoint

        async def answer(request: Request) -> Answer:
            kind, body = request.headers.get("content-type", "").partition(";")[0], bytearray()
            if kind.strip().lower() != "application/json":
                return failure("not_json", "send the header `Content-Type: application/json`")
            try:
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > MOST_BYTES:
                        return failure("too_large", f"a body may have at most {MOST_BYTES:,} bytes")
                return await endpoint(model.model_validate_json(body))
            except ValidationError as error:
                return failure("invalid", faults(error.errors()))
            except ClientDisconnect:
                return failure("invalid", "the body was cut short")
            except Unavailable as error:
                return failure("unavailable", error)

        async def handle(request: Request) -> Response:
            return respond(await answer(request))

        return handle


class Shortcut:
    """Hands a POST straight to its `JsonRoute`, and any other request to the app."""

    def __init__(self, app: FastAPI) -> None:
        routes = (each for each in app.routes if isinstance(each, JsonRoute))
        self._app, self._handlers = app, {route.path: route.get_route_handler() for route in routes}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handle = self._handlers.get(scope["path"]) if scope.get("method") == "POST" else None
        await (await handle(Request(scope, receive)) if handle else self._app)(scope, receive, send)
