"""The server's routes. The calls are the busy ones, so FastAPI only describes them: `_Calls` answers."""

import asyncio
import hashlib
import inspect
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal, cast

import jinja2
import psutil
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from budgetrl import __version__
from budgetrl.agent.account_status import AccountStatus
from budgetrl.agent.export import export_log
from budgetrl.agent.replanning import deploying
from budgetrl.agent.status import Status
from budgetrl.base.errors import InputError
from budgetrl.core.keys import key_to_json
from budgetrl.core.spec import spec_to_json
from budgetrl.serving import messages
from budgetrl.serving.dispatcher import Dispatcher, Unavailable
from budgetrl.serving.examples import examples_for, made_up_examples
from budgetrl.serving.failures import FAILURES, Answer, failure, faults
from budgetrl.serving.guard import REPORT, SIGN_IN, Guard, respond
from budgetrl.serving.link import FILE_TYPE
from budgetrl.serving.metrics import Metrics

_ABOUT = (
    f"A body is JSON of at most {messages.MOST_BYTES:,} bytes, and a batch has at most "
    f"{messages.MOST_CALLS:,} calls. A call is on disk before it is answered. If the server has a token, "
    "send the header `Authorization: Bearer TOKEN`."
)


def make_app(dispatcher: Dispatcher, token: str | None) -> Guard:
    app = FastAPI(
        title="budgetrl",
        description=_ABOUT,
        version=__version__,
        docs_url=None,  # FastAPI's own pages load scripts from other hosts.
        redoc_url=None,
        redirect_slashes=False,
        responses={
            code: {
                "model": messages.Failure,
                "description": " ".join(when for each, when in FAILURES.values() if each == code),
            }
            for code, _ in FAILURES.values()
        },
    )
    _describe_calls(app.router)
    _add_views(app.router, dispatcher)
    _add_downloads(app.router, dispatcher)
    _add_page(app, dispatcher, has_token=bool(token))
    for kind in (Unavailable, InputError, OSError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    return Guard(_Calls(app, dispatcher), token)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        name = next(name for name, (code, _) in FAILURES.items() if code == error.status_code)
        response = respond(failure(name, f"{FAILURES[name][1]} See /docs."))
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        return respond(failure("invalid", faults(error.errors())))
    return respond(failure("unavailable" if isinstance(error, Unavailable | OSError) else "invalid", error))


def _describe_calls(router: APIRouter) -> None:
    for name, model in messages.BODIES.items():

        def described(body: messages.Body) -> None: ...

        described.__annotations__["body"] = model
        reply = messages.Replies if model is messages.Batch else messages.Reply
        router.post(f"/{name}", name=name, description=inspect.getdoc(model), response_model=reply)(described)


class _Calls:
    """Answers a call, and hands any other request to the app."""

    def __init__(self, app: FastAPI, dispatcher: Dispatcher) -> None:
        self._app, self._dispatcher = app, dispatcher

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_call = scope.get("method") == "POST" and scope["path"][1:] in messages.BODIES
        app = respond(await self._answer(Request(scope, receive))) if is_call else self._app
        await app(scope, receive, send)

    async def _answer(self, request: Request) -> Answer:
        kind, text = request.headers.get("content-type", "").partition(";")[0], bytearray()
        if kind.strip().lower() != "application/json":
            return failure("not_json", "send the header `Content-Type: application/json`")
        try:
            async for chunk in request.stream():
                text += chunk
                if len(text) > messages.MOST_BYTES:
                    return failure("too_large", f"a body may have at most {messages.MOST_BYTES:,} bytes")
            body = messages.BODIES[request.scope["path"][1:]].model_validate_json(text)
            if isinstance(body, messages.Batch):
                replies = (each.body for each in await self._dispatcher.answers(body.calls))
                return Answer(200, b'{"replies":[%b]}' % b",".join(replies))
            return (await self._dispatcher.answers([cast(messages.CallBody, body)]))[0]
        except ValidationError as error:
            return failure("invalid", faults(error.errors()))
        except ClientDisconnect:
            return failure("invalid", "the body was cut short")
        except Unavailable as error:
            return failure("unavailable", error)


def _add_views(router: APIRouter, dispatcher: Dispatcher) -> None:
    agent = dispatcher.agent

    @router.get("/status")
    async def status(account: str | None = None) -> Status | AccountStatus:
        """Spending against plan, reward, prices, pending actions and the forecast. `?account=NAME` gives
        those of one account."""
        if account is None:
            return await dispatcher.run(agent.status)
        # An error inside `run` would fail the calls that share its turn.
        (await dispatcher.run(lambda: dispatcher.store.current().accounts)).row_of(account)
        return await dispatcher.run(partial(agent.status, account))

    @router.get("/episodes")
    async def episodes() -> list[messages.OpenEpisode]:
        """The open episodes, each with the action that awaits its outcome, or null."""
        return [
            {"episode": key_to_json(key), "step": step, "state": state, "action": action}
            for key, (step, state, action) in (await dispatcher.run(lambda: agent.open_episodes)).items()
        ]

    @router.get("/spec")
    async def spec() -> dict[str, object]:
        """The agent's states, actions and bounds."""
        return spec_to_json(await dispatcher.run(lambda: dispatcher.store.current().spec))

    @router.head("/health", include_in_schema=False)
    @router.get("/health")
    async def health(request: Request) -> dict[str, str]:
        """Status 200 if the journal can be written, and else 503. It needs no token, and takes `HEAD` too."""
        try:
            await dispatcher.run(dispatcher.store.journal.touch)
        except Unavailable:
            if request.scope["is_authorized"]:
                raise
            raise Unavailable("the journal cannot be written: the server's log has the cause") from None
        return {"status": "ok"}

    @router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        """The status and the counts of calls, in Prometheus's text format."""
        text = Metrics(await dispatcher.run(agent.status), dispatcher).text()
        return Response(text, media_type=CONTENT_TYPE_LATEST)


def _add_downloads(router: APIRouter, dispatcher: Dispatcher) -> None:
    store = dispatcher.store
    download = Downloads(store.journal.name).response
    get = partial(router.get, response_class=FileResponse, responses={200: {"content": {FILE_TYPE: {}}}})

    @get("/policy")
    async def policy() -> Response:
        """What has been learned so far, as a file for `Policy.load` and `budgetrl assign`."""
        deploy = await dispatcher.run(lambda: deploying(store.current()))
        return download("policy.zip", lambda path: deploy().save(path))

    @get("/agent")
    async def saved_agent() -> Response:
        """The agent, as a file for `Agent.load`."""
        archive = await dispatcher.run(store.packing)
        return download("agent.zip", lambda path: path.write_bytes(archive()))

    @get("/log")
    async def log(format: Literal["csv", "parquet"] = "csv") -> Response:
        """Every observed step, as a log for `fit` and `evaluate`. `?format=parquet` gives Parquet."""
        specs = await dispatcher.run(lambda: store.current().specs)
        return download(f"log.{format}", partial(export_log, store.journal.place, specs))

    @router.get(REPORT, response_class=HTMLResponse)
    async def report() -> Response:
        """The page that `budgetrl report` writes. A browser asks for the token as its password."""
        from budgetrl.report.journals import write_journal_page

        return download("report.html", partial(write_journal_page, store.journal.place))


def _add_page(app: FastAPI, dispatcher: Dispatcher, has_token: bool) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("budgetrl.serving", "."), autoescape=True)

    @app.get("/docs", include_in_schema=False)
    @app.get(SIGN_IN, include_in_schema=False)
    async def page(request: Request) -> HTMLResponse:
        (host, port), is_authorized = request.scope["server"], request.scope["is_authorized"]
        if is_authorized:
            examples = await dispatcher.run(lambda: examples_for(dispatcher.store.current()))
        else:
            examples, host = made_up_examples(), "127.0.0.1"
        text = templates.get_template("routes.html").render(
            api=app.openapi(),
            failures=FAILURES,
            examples=examples,
            address=f"[{host}]:{port}" if ":" in host else f"{host}:{port}",
            has_token=has_token,
            is_authorized=is_authorized,
        )
        return HTMLResponse(text, headers={"Cache-Control": "no-store"})


_AT_ONCE = 2  # files being written, which bounds the memory and leaves threads for the journal's flushes


class Downloads:
    def __init__(self, journal: str) -> None:
        """It removes the folders that were left by this agent's servers that were killed."""
        shared = f"budgetrl-{hashlib.blake2b(os.fsencode(journal), digest_size=8).hexdigest()}-"
        self._prefix, self._turns = f"{shared}{os.getpid()}-", asyncio.Semaphore(_AT_ONCE)
        for folder in Path(tempfile.gettempdir()).glob(f"{shared}*"):
            owner = folder.name.split("-")[2]
            if not (owner.isdecimal() and int(owner) != os.getpid() and psutil.pid_exists(int(owner))):
                shutil.rmtree(folder, ignore_errors=True)

    def response(self, name: str, write: Callable[[Path], object]) -> Response:
        prefix, turns = self._prefix, self._turns

        class Download(Response):
            async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
                with tempfile.TemporaryDirectory(prefix=prefix) as folder:
                    async with turns:
                        await asyncio.to_thread(write, path := Path(folder, name))
                    page = FileResponse(path, headers={"Cache-Control": "no-store"})
                    file = FileResponse(path, media_type=FILE_TYPE, filename=name)
                    await (page if path.suffix == ".html" else file)(scope, receive, send)

        return Download()
