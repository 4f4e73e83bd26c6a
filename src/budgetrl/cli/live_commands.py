"""The commands for an agent in production. Their docstrings are their help."""

import importlib.util
import math
import os
import sys
from pathlib import Path
from typing import Annotated, cast

import msgspec
from cyclopts import Parameter

import budgetrl as brl
from budgetrl.base.checks import real
from budgetrl.base.errors import InputError, missing_extra
from budgetrl.cli.options import Amounts, AsJson
from budgetrl.cli.output import say, say_json, say_table
from budgetrl.core.keys import keys_spelt
from budgetrl.report.status_words import account_sentences, spending_table
from budgetrl.storage import transfers
from budgetrl.storage.addresses import Address, is_database
from budgetrl.storage.archive import reading
from budgetrl.storage.atomic import is_journal
from budgetrl.storage.copies import JournalError
from budgetrl.storage.journals import reader_of, require_new

Token = Annotated[
    str | None,
    Parameter(env_var="BUDGETRL_TOKEN", help="The server's secret. It is safer in the environment variable."),
]


def _is_server(place: str) -> bool:
    return "://" in place and not is_database(place)


def _named(journal: str) -> str:
    return Address.of(journal).name if is_database(journal) else journal


def is_agent(place: str) -> bool:
    return "://" in place or is_journal(place)


def agent_at(journal_or_url: str, token: str | None) -> brl.Agent:
    """A server's has the same calls."""
    if _is_server(journal_or_url):
        return cast(brl.Agent, brl.connect(journal_or_url, token))
    return brl.Agent.resume(journal_or_url)


def _require_extra(need: str, *packages: str) -> None:
    if not all(map(importlib.util.find_spec, packages)):
        raise missing_extra(need, "serve")


def init(journal: str, /, *, config: Path) -> None:
    """Create an agent and its budget, for `serve`. No other command creates a budget.

    For example: `budgetrl init coupons.sqlite --config agent.toml`

    Args:
        journal: The new file in which the agent will record every call, or a postgresql:// URL.
        config: A TOML file that describes the agent.
    """
    _require_extra("a config file", "pydantic")
    from budgetrl.serving.config import Config

    if os.path.exists(journal):
        raise InputError(
            f"{journal} already exists: run its agent with `budgetrl serve`, or choose a new path"
        )
    require_new(journal)
    present = Config.read(config).create(journal)
    place = _named(journal) if is_database(journal) else os.path.abspath(journal)
    say(f"Created {place}. Run its agent with `budgetrl serve`.\n")
    say_table(spending_table(present))


def serve(
    journal: str,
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
        journal: The agent's journal, which `init` or `Agent` has made. Servers may share one in PostgreSQL.
        config: A TOML file. The server starts only if it describes the journal's agent.
        host: The address to listen on. Any but a loopback address needs --token.
        port: The port to listen on. With 0, a free one is chosen.
        no_token: Make no token, so that any user of this machine can call the server.
    """
    _require_extra("the server", "fastapi", "prometheus_client", "uvicorn")
    from budgetrl.serving.server import serve

    def announce(url: str, token_file: Path | None) -> None:
        kept = f"\nIts token is in {token_file}, and `budgetrl token {url}` prints it." if token_file else ""
        say(f"Serving {_named(journal)} at {url}. Its routes are described at {url}/docs{kept}")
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
    if _is_server(journal_or_url):
        present = brl.connect(journal_or_url, token, timeout=10).status(account)
    else:
        from budgetrl.agent.account_status import account_status
        from budgetrl.agent.status import status_of
        from budgetrl.agent.stores import replayed
        from budgetrl.report.journal_history import Past

        with reader_of(journal_or_url) as journal:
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


def backup(journal: str, copy: Path, /) -> None:
    """Copy a journal safely, even while its agent runs.

    Args:
        journal: The agent's journal: a file, or a postgresql:// URL.
        copy: The file to write, which must be new.
    """
    with reader_of(journal) as reader:
        say(f"Copied {transfers.back_up(reader, copy):,} events to {copy}")


def archive(journal: str, copy: Path, /, *, keep_days: float = 90) -> None:
    """Back a journal up, and then drop its old events. The agent may go on meanwhile, and forgets nothing.

    For example: `budgetrl archive campaign.sqlite 2030-06.sqlite --keep-days 30`

    Args:
        journal: The agent's journal: a file, or a postgresql:// URL.
        copy: The file to write, which must be new.
        keep_days: Events within so many days of the last one stay, and can still be amended or erased.
    """
    from budgetrl.agent.stores import replayed

    with reader_of(journal) as reader:
        agent = replayed(reader, learns=False)[0]
    seconds = max(86400 * real("--keep-days", keep_days, 0), 2 * (agent.setup.feedback_window or 0))
    waits = [agent.treasury.episodes.heard_at.item(slot) for _, slot in agent.treasury.open_slots()]
    dropped = transfers.archive(journal, copy, seconds, min(waits, default=math.inf))
    say(f"Dropped {dropped:,} events, which {copy} has with all the rest.")
    if waits and min(waits) < agent.treasury.now - seconds:
        say("Some older ones stay, since their episodes are open. Report or abandon those to drop more.")


def copy(source: str, target: str, /) -> None:
    """Move an agent between SQLite and PostgreSQL, with all its events. The source can then spend no more.

    For example: `budgetrl copy campaign.sqlite "postgresql://db/ads?agent=campaign"`

    Args:
        source: A journal's file that is not in use, or a postgresql:// URL.
        target: A new file, or a URL with a new agent's name.
    """
    say(f"Moved the agent and its {transfers.move(source, target):,} events to {_named(target)}")


def export(journal_or_url: str, log: Path, /, *, token: Token = None) -> None:
    """Write an agent's steps as a log for `fit` and `evaluate`, even while it runs.

    Args:
        journal_or_url: A journal, a backup or an archive; or a server's http:// address.
        log: The CSV or Parquet file to write.
    """
    from budgetrl.agent.export import export_log, warn_of_open_window
    from budgetrl.agent.status import status_of
    from budgetrl.agent.stores import replayed

    if _is_server(journal_or_url):
        brl.connect(journal_or_url, token).export_log(log)
    else:
        with reader_of(journal_or_url) as reader:
            agent = replayed(reader, learns=False)[0]
        export_log(journal_or_url, agent.specs, log)
        warn_of_open_window(log, status_of(agent, agent.treasury.now)["creditable"])
    say(str(log))


def restore(
    backup: str,
    journal: str,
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
        journal: The journal to write. One that it replaces is kept beside it. For a database that has lost
            its last calls, give its URL as both.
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
        say(f"Restored {_named(journal)}.\n")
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
        journal_or_url: A file that is not in use, a postgresql:// URL, or a server's http:// address.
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
