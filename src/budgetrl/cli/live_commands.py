"""The commands for an agent in production. Their docstrings are their help."""

import importlib.util
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import budgetrl as brl
from budgetrl.base.errors import InputError, missing_extra
from budgetrl.cli.options import AsJson
from budgetrl.cli.output import say, say_json, say_table
from budgetrl.report.status_words import sentences, spending_table
from budgetrl.storage.journal_reader import JournalReader

Token = Annotated[
    str | None,
    Parameter(env_var="BUDGETRL_TOKEN", help="The server's secret. It is safer in the environment variable."),
]


def serve(
    journal: Annotated[Path, Parameter(help="The agent's journal: the file in which it records every call.")],
    /,
    *,
    config: Annotated[
        Path | None, Parameter(help="A TOML file that describes the agent, to create a missing journal.")
    ] = None,
    host: Annotated[
        str, Parameter(help="The address to listen on. Any but a loopback address needs --token.")
    ] = "127.0.0.1",
    port: Annotated[int, Parameter(help="The port to listen on. With 0, a free one is chosen.")] = 8000,
    token: Token = None,
) -> None:
    """Run one agent that many processes call over HTTP.

    For example: `budgetrl serve coupons.sqlite --config agent.toml`
    """
    if not all(map(importlib.util.find_spec, ("fastapi", "prometheus_client", "uvicorn"))):
        raise missing_extra("the server", "serve")
    from budgetrl.serving.server import serve

    def announce(url: str) -> None:
        say(f"Serving {journal} at {url}. Its routes are described at {url}/docs")
        sys.stdout.flush()

    serve(journal, config, host, port, token, announce)


def status(
    journal_or_url: Annotated[
        str, Parameter(help="A journal, which is shown as of its last call, or a server's http:// address.")
    ],
    /,
    *,
    token: Token = None,
    json: AsJson = False,
) -> None:
    """Show an agent's spending against plan, its reward, its prices and its forecast."""
    if "://" in journal_or_url:
        present = brl.connect(journal_or_url, token, timeout=10).status()
    else:
        from budgetrl.live.replay import replayed
        from budgetrl.live.status import status_of

        with JournalReader(journal_or_url) as journal:
            session = replayed(journal)[0]
        present = status_of(session, session.now)
    if json:
        say_json(present)
    else:
        say("\n".join(sentences(present)) + "\n")
        say_table(spending_table(present))


def backup(
    journal: Annotated[Path, Parameter(help="The agent's journal.")],
    copy: Annotated[Path, Parameter(help="The file to write, which must be new.")],
    /,
) -> None:
    """Copy a journal safely, even while its agent runs."""
    if copy.exists():
        raise InputError(f"{copy} already exists: choose a new path")
    with JournalReader(journal) as reader:
        say(f"Copied {reader.back_up(copy):,} events to {copy}")


ALL = (serve, status, backup)
