"""Runs the server until it is told to stop."""

import contextlib
import gc
import os
import signal
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from budgetrl.agent.replicas import resumed
from budgetrl.agent.stores import JournalStore
from budgetrl.base.errors import InputError
from budgetrl.serving.app import make_app
from budgetrl.serving.config import Config
from budgetrl.serving.dispatcher import Dispatcher
from budgetrl.serving.guard import is_loopback
from budgetrl.serving.tokens import checked_token, forget_token, new_token, token_file
from budgetrl.storage.addresses import is_database

_LAST_REPLIES = 10  # seconds that open requests have at a shutdown
_IDLE_CONNECTION = 75  # seconds; longer than most proxies keep theirs


def serve(
    journal: str,
    config: Path | None,
    host: str,
    port: int,
    token: str | None,
    no_token: bool,
    ready: Callable[[str, Path | None], None],
) -> None:
    """`ready` is given the server's address, and the file of its token if it has made one."""
    token = token and checked_token(token)
    if token and no_token:
        raise InputError("there is a token in --token or BUDGETRL_TOKEN: leave out either that or --no-token")
    if not token and not is_loopback(host):
        raise InputError(
            f"on {host!r}, other machines could spend the budget: set BUDGETRL_TOKEN to a long random secret"
        )
    if not (is_database(journal) or os.path.exists(journal)):
        raise InputError(
            f"there is no journal at {os.path.abspath(journal)}. If it was lost, bring its backup back with "
            "`budgetrl restore BACKUP JOURNAL --spent X`. To start a new agent with a whole new budget, run "
            "`budgetrl init JOURNAL --config agent.toml`"
        )
    described = None if config is None else Config.read(config)
    with contextlib.ExitStack() as resources:
        listener = resources.enter_context(listening(host, port))
        dispatcher = Dispatcher(resources.enter_context(contextlib.closing(_opened(journal, described))))
        address, port = listener.getsockname()[:2]
        forget_token(address, port)
        file = None if token or no_token else token_file(address, port)
        token = resources.enter_context(new_token(file)) if file else token
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        run(make_app(dispatcher, token), listener, lambda: ready(url, file), dispatcher.finish)


def _opened(journal: str, config: Config | None) -> JournalStore:
    with contextlib.ExitStack() as on_failure:
        store = on_failure.enter_context(contextlib.closing(resumed(journal, background=True)))
        if config is not None:
            config.require_same(store.current(), store.journal.name)
        store.journal.claim()
        on_failure.pop_all()
    return store


def listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def run(
    app: ASGIApp, listener: socket.socket, ready: Callable[[], None], finish: Callable[[], Awaitable[None]]
) -> None:
    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            await super().shutdown(sockets)
            await finish()

    server = Server(
        uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=_IDLE_CONNECTION,
            timeout_graceful_shutdown=_LAST_REPLIES,
        )
    )
    # Once it has stopped, uvicorn raises the signal again for the earlier handler, which must not kill us.
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, server.handle_exit)
    gc.freeze()  # A full collection of what was imported and compiled would pause every request.
    ready()
    server.run([listener])
