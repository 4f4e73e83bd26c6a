"""The server's routes."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Literal

import jinja2
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from budgetrl import __version__
from budgetrl.agent.export import export_log
from budgetrl.agent.replanning import deploying
from budgetrl.agent.status import Status
from budgetrl.base.errors import InputError
from budgetrl.core.keys import key_to_json
from budgetrl.core.spec_json import spec_to_json
from budgetrl.serving import messages
from budgetrl.serving.dispatcher import Dispatcher, Unavailable
from budgetrl.serving.downloads import Downloads
from budgetrl.serving.examples import examples_for, made_up_examples
from budgetrl.serving.failures import FAILURES, Answer, failure, faults
from budgetrl.serving.guard import SIGN_IN, Guard, respond
from budgetrl.serving.json_routes import JsonRoute, Shortcut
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
    _add_calls(app.router, dispatcher)
    _add_views(app.router, dispatcher)
    _add_downloads(app.router, dispatcher)
    _add_page(app, dispatcher, has_token=bool(token))
    for kind in (Unavailable, InputError, OSError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    return Guard(Shortcut(app), token)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        name = next(name for name, (code, _) in FAILURES.items() if code == error.status_code)
        response = respond(failure(name, f"{FAILURES[name][1]} See /docs."))
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestValidationError):
        return respond(failure("invalid", faults(error.errors())))
    return respond(failure("unavailable" if isinstance(error, Unavailable | OSError) else "invalid", error))


def _add_calls(router: APIRouter, dispatcher: Dispatcher) -> None:
    def add(model: type[messages.Request], answer: Callable[..., object], reply: object) -> None:
        def endpoint(body: messages.Request) -> object:
            return answer(body)

        endpoint.__annotations__["body"], name = model, model.__name__.lower()
        router.add_api_route(
            f"/{name}",
            endpoint,
            methods=["POST"],
            name=name,
            description=inspect.getdoc(model),
            response_model=reply,
            route_class_override=JsonRoute,
        )

    async def batch(body: messages.Batch) -> Answer:
        answers = await dispatcher.run(partial(dispatcher.answer_all, body.calls))
        return Answer(200, b'{"replies":[%b]}' % b",".join(each.body for each in answers))

    for call in messages.CALLS:
        add(call, dispatcher.submit, messages.Reply)
    add(messages.Batch, batch, messages.Replies)


def _add_views(router: APIRouter, dispatcher: Dispatcher) -> None:
    agent = dispatcher.agent

    @router.get("/status")
    async def status() -> Status:
        """Spending against plan, reward, prices, pending actions and the forecast."""
        return await dispatcher.run(agent.status)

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
        return spec_to_json(agent.spec)

    @router.head("/health", include_in_schema=False)
    @router.get("/health")
    async def health(request: Request) -> dict[str, str]:
        """Status 200 if the journal can be written, and else 503. It needs no token, and takes `HEAD` too."""
        try:
            await dispatcher.run(dispatcher.recorder.journal.touch)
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
    agent, recorder = dispatcher.agent, dispatcher.recorder
    download = Downloads(recorder.journal.file).response
    get = partial(router.get, response_class=FileResponse, responses={200: {"content": {FILE_TYPE: {}}}})

    @get("/policy")
    async def policy() -> Response:
        """What has been learned so far, as a file for `Policy.load` and `budgetrl assign`."""
        deploy = await dispatcher.run(lambda: deploying(recorder.current()))
        return download("policy.zip", lambda path: deploy().save(path))

    @get("/agent")
    async def saved_agent() -> Response:
        """The agent, as a file for `Agent.load`."""
        archive = await dispatcher.run(recorder.packing)
        return download("agent.zip", lambda path: path.write_bytes(archive()))

    @get("/log")
    async def log(format: Literal["csv", "parquet"] = "csv") -> Response:
        """Every observed step, as a log for `fit` and `evaluate`. `?format=parquet` gives Parquet."""
        return download(f"log.{format}", partial(export_log, recorder.journal.file, agent.spec))


def _add_page(app: FastAPI, dispatcher: Dispatcher, has_token: bool) -> None:
    templates = jinja2.Environment(loader=jinja2.PackageLoader("budgetrl.serving", "."), autoescape=True)

    @app.get("/docs", include_in_schema=False)
    @app.get(SIGN_IN, include_in_schema=False)
    async def page(request: Request) -> HTMLResponse:
        (host, port), is_authorized = request.scope["server"], request.scope["is_authorized"]
        if is_authorized:
            examples = await dispatcher.run(lambda: examples_for(dispatcher.recorder.current()))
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
