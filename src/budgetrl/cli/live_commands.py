"""The commands for an agent in production. Their docstrings are their help."""

import importlib.util
import sys
from pathlib import Path
from typing import Annotated, cast

import msgspec
from cyclopts import Parameter

import budgetrl as brl
from budgetrl.base.errors import InputError, missing_extra
from budgetrl.cli.options import Amounts, AsJson
from budgetrl.cli.output import say, say_json, say_table
from budgetrl.core.keys import keys_spelt
from budgetrl.report.status_words import account_sentences, spending_table
from budgetrl.storage.archive import reading
from budgetrl.storage.atomic import is_journal
from budgetrl.storage.copies import JournalError
from budgetrl.storage.journal_reader import JournalReader

Token = Annotated[
    str | None,
    Parameter(env_var="BUDGETRL_TOKEN", help="The server's secret. It is safer in the environment variable."),
]


def is_agent(place: str) -> bool:
    return "://" in place or is_journal(place)


def agent_at(journal_or_url: str, token: str | None) -> brl.Agent:
    """A server's has the same calls."""
    if "://" in journal_or_url:
        return cast(brl.Agent, brl.connect(journal_or_url, token))
    return brl.Agent.resume(journal_or_url)


def _require_extra(need: str, *packages: str) -> None:
    if not all(map(importlib.util.find_spec, packages)):
        raise missing_extra(need, "serve")


def init(journal: Path, /, *, config: Path) -> None:
    """Create an agent and its budget, for `serve`. No other command creates a budget.

    For example: `budgetrl init coupons.sqlite --config agent.toml`

    Args:
        journal: The new file in which the agent will record every call.
        config: A TOML file that describes the agent.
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
    journal: Path,
    /,
    *,
    config: Path | None = None,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: Token = None,
    no_token: bool = False,
) -> None:
    """Run one agent that many processes call over HTTP.

    For example: `budgetrl serve coupons.sqlite`

    Unless it is given a token, it makes one that only you can read. `connect` and the commands find it.

    Args:
        journal: The agent's journal, which `init` or `Agent` has made.
        config: A TOML file. The server starts only if it describes the journal's agent.
        host: The address to listen on. Any but a loopback address needs --token.
        port: The port to listen on. With 0, a free one is chosen.
        no_token: Make no token, so that any user of this machine can call the server.
    """
    _require_extra("the server", "fastapi", "prometheus_client", "uvicorn")
    from budgetrl.serving.server import serve

    def announce(url: str, token_file: Path | None) -> None:
        kept = f"\nIts token is in {token_file}, and `budgetrl token {url}` prints it." if token_file else ""
        say(f"Serving {journal} at {url}. Its routes are described at {url}/docs{kept}")
        sys.stdout.flush()

    serve(journal, config, host, port, token, no_token, announce)


def token(url: str, /) -> None:
    """Print the token that your server has made, for curl and other clients. It changes at each start.

    Args:
        url: The address of a server that you run on this machine.
    """
    from budgetrl.serving.link import Link

    if not (local := Link(url if "://" in url else f"http://{url}", None, 0).local_token()):
        raise InputError(
            f"no server of yours has made a token for {url}. Is it running, as this user, "
            "and with neither BUDGETRL_TOKEN nor --no-token?"
        )
    say(local.secret)


def status(
    journal_or_url: str, /, *, account: str | None = None, token: Token = None, json: AsJson = False
) -> None:
    """Say whether an agent is on plan, what it has gained, what changed and what it chooses.

    Args:
        journal_or_url: A journal, which is shown as of its last call, or a server's http:// address.
        account: Show this account, and not the whole run.
    """
    past = None
    if "://" in journal_or_url:
        present = brl.connect(journal_or_url, token, timeout=10).status(account)
    else:
        from budgetrl.agent.account_status import account_status
        from budgetrl.agent.status import status_of
        from budgetrl.agent.stores import replayed
        from budgetrl.report.journal_history import Past

        with JournalReader(journal_or_url) as journal:
            past = None if json or account is not None else Past.read(journal, is_for_page=False)
            state = past.agent if past else replayed(journal, learns=False)[0]
        now = state.treasury.now
        present = status_of(state, now) if account is None else account_status(state, account, now)
    if json:
        say_json(present)
    else:
        from budgetrl.report.answers import as_text

        lines = account_sentences(present) if "account" in present else as_text(present, past)  # type: ignore[arg-type]
        say("\n".join(lines) + "\n")
        say_table(spending_table(present))


def backup(journal: Path, copy: Path, /) -> None:
    """Copy a journal safely, even while its agent runs.

    Args:
        journal: The agent's journal.
        copy: The file to write, which must be new.
    """
    if copy.exists():
        raise InputError(f"{copy} already exists: choose a new path")
    with JournalReader(journal) as reader:
        say(f"Copied {reader.back_up(copy):,} events to {copy}")


def restore(
    backup: Path,
    journal: Path,
    /,
    *,
    spent: Amounts,
    period_spent: Amounts = None,
    account_spent: Path | None = None,
) -> None:
    """Put a backup to work, given what was spent after it was made.

    For example: `budgetrl restore monday.sqlite campaign.sqlite --spent 1250`

    Args:
        backup: A backup, a copy of a journal, or a saved agent.
        journal: The journal to write. One that it replaces is kept beside it.
        spent: What was spent after the backup was made. For several costs, NAME=VALUE for each.
        period_spent: The part of that spent in the present period. By default, all.
        account_spent: For an agent with accounts, a JSON file with the part of each, as {"acme": 12.5}.
    """
    by_account = None
    if account_spent is not None:
        with reading(account_spent, "JSON"):
            by_account = msgspec.json.decode(account_spent.read_text("utf-8-sig"))
    with brl.Agent.restore(
        backup, journal, spent=spent, period_spent=period_spent, account_spent=by_account
    ) as agent:
        say(f"Restored {journal}.\n")
        say_table(spending_table(agent.status()))


def erase(
    journal_or_url: str,
    /,
    *,
    episode: Annotated[list[str], Parameter(consume_multiple=True)],
    token: Token = None,
) -> int:
    """Take customers' keys and features out of an agent. Their money stays.

    For example: `budgetrl erase campaign.sqlite --episode visit-1 visit-2`

    A key is erased as text, and also as the number or the UUID that it may stand for.

    Args:
        journal_or_url: A journal that is not in use, or a server's http:// address.
        episode: The keys to erase.
    """
    missed = 0
    with agent_at(journal_or_url, token) as agent:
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
