"""The commands for an agent in production. Their docstrings are their help."""

import importlib.util
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import budgetrl as brl
from budgetrl.base.errors import InputError, missing_extra
from budgetrl.cli.options import AsJson, numbers
from budgetrl.cli.output import say, say_json, say_table
from budgetrl.core.keys import keys_spelt
from budgetrl.report.status_words import sentences, spending_table
from budgetrl.storage.copies import JournalError
from budgetrl.storage.journal_reader import JournalReader

Token = Annotated[
    str | None,
    Parameter(env_var="BUDGETRL_TOKEN", help="The server's secret. It is safer in the environment variable."),
]


def _require_extra(need: str, *packages: str) -> None:
    if not all(map(importlib.util.find_spec, packages)):
        raise missing_extra(need, "serve")


def init(
    journal: Annotated[Path, Parameter(help="The new file in which the agent will record every call.")],
    /,
    *,
    config: Annotated[Path, Parameter(help="A TOML file that describes the agent.")],
) -> None:
    """Create an agent and its budget, for `serve`. No other command creates a budget.

    For example: `budgetrl init coupons.sqlite --config agent.toml`
    """
    _require_extra("a config file", "pydantic")
    from budgetrl.serving.config import Config

    if journal.exists():
        raise InputError(
            f"{journal} already exists: run its agent with `budgetrl serve`, or choose a new path"
        )
    present = Config.read(config).create(journal)
    say(f"Created {journal.absolute()}. Run its agent with `budgetrl serve`.\n")
    say_table(spending_table(present))


def serve(
    journal: Annotated[Path, Parameter(help="The agent's journal, which `init` or `Agent` has made.")],
    /,
    *,
    config: Annotated[
        Path | None,
        Parameter(help="A TOML file. The server starts only if it describes the journal's agent."),
    ] = None,
    host: Annotated[
        str, Parameter(help="The address to listen on. Any but a loopback address needs --token.")
    ] = "127.0.0.1",
    port: Annotated[int, Parameter(help="The port to listen on. With 0, a free one is chosen.")] = 8000,
    token: Token = None,
    no_token: Annotated[
        bool, Parameter(help="Make no token, so that any user of this machine can call the server.")
    ] = False,
) -> None:
    """Run one agent that many processes call over HTTP.

    For example: `budgetrl serve coupons.sqlite`

    Unless it is given a token, it makes one that only you can read. `connect` and the commands find it.
    """
    _require_extra("the server", "fastapi", "prometheus_client", "uvicorn")
    from budgetrl.serving.server import serve

    def announce(url: str, token_file: Path | None) -> None:
        kept = f"\nIts token is in {token_file}, and `budgetrl token {url}` prints it." if token_file else ""
        say(f"Serving {journal} at {url}. Its routes are described at {url}/docs{kept}")
        sys.stdout.flush()

    serve(journal, config, host, port, token, no_token, announce)


def token(
    url: Annotated[str, Parameter(help="The address of a server that you run on this machine.")], /
) -> None:
    """Print the token that your server has made, for curl and other clients. It changes at each start."""
    from budgetrl.serving.link import Link

    if not (local := Link(url if "://" in url else f"http://{url}", None, 0).local_token()):
        raise InputError(
            f"no server of yours has made a token for {url}. Is it running, as this user, "
            "and with neither BUDGETRL_TOKEN nor --no-token?"
        )
    say(local.secret)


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
        from budgetrl.agent.status import status_of
        from budgetrl.agent.stores import replayed

        with JournalReader(journal_or_url) as journal:
            state = replayed(journal, learns=False)[0]
        present = status_of(state, state.account.now)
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


def restore(
    backup: Annotated[Path, Parameter(help="A backup, a copy of a journal, or a saved agent.")],
    journal: Annotated[Path, Parameter(help="The journal to write. One that it replaces is kept beside it.")],
    /,
    *,
    spent: Annotated[
        list[str],
        Parameter(help="What was spent after the backup was made. For several costs, NAME=VALUE for each."),
    ],
    period_spent: Annotated[
        list[str] | None, Parameter(help="The part of that spent in the present period. By default, all.")
    ] = None,
) -> None:
    """Put a backup to work, given what was spent after it was made.

    For example: `budgetrl restore monday.sqlite campaign.sqlite --spent 1250`
    """
    total, in_period = numbers("spent", spent), numbers("period_spent", period_spent)
    with brl.Agent.restore(backup, journal, spent=total, period_spent=in_period) as agent:
        say(f"Restored {journal}.\n")
        say_table(spending_table(agent.status()))


def erase(
    journal_or_url: Annotated[
        str, Parameter(help="A journal that is not in use, or a server's http:// address.")
    ],
    /,
    *,
    episode: Annotated[list[str], Parameter(help="The keys to erase.", consume_multiple=True)],
    token: Token = None,
) -> int:
    """Take customers' keys and features out of an agent. Their money stays.

    For example: `budgetrl erase campaign.sqlite --episode visit-1 visit-2`

    A key is erased as text, and also as the number or the UUID that it may stand for.
    """
    is_remote, missed = "://" in journal_or_url, 0
    with brl.connect(journal_or_url, token) if is_remote else brl.Agent.resume(journal_or_url) as agent:
        for text in episode:
            refusals = []
            for key in (keys := keys_spelt(text)):
                try:
                    agent.erase(key)
                except JournalError:
                    raise
                except InputError as error:
                    refusals.append(error)
            if len(refusals) == len(keys):
                missed += 1
                say(f"budgetrl: {refusals[0]}", sys.stderr)
    say(f"Erased {len(episode) - missed:,} of {len(episode):,} keys.")
    return int(missed > 0)


ALL = (init, serve, token, status, backup, restore, erase)
