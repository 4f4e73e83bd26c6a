"""Printing results. Labels come from users' files, so nothing in them may act on the terminal."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import TextIO

from budgetrl.base.results import Reportable
from budgetrl.report import words

COMMAND: ContextVar[str] = ContextVar("command")  # as it was typed


def _escape_controls(text: str) -> str:
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def say(text: str, file: TextIO | None = None) -> None:
    print(_escape_controls(text), file=file)


def say_json(value: object) -> None:
    print(json.dumps(value, default=lambda array: array.tolist()))


def say_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def deliver(result: Reportable, out: Path | None, as_json: bool, settings: Mapping[str, object] = {}) -> None:
    """Print first, so that a folder that cannot be written does not lose the answer. `settings` are those
    that the result does not know of."""
    from budgetrl.report.caps_held import caps_held, floor_sentences
    from budgetrl.report.results import described

    document, policy, for_the_page = described(result)
    document["settings"] = {**document.get("settings", {}), **settings}
    held, table = caps_held(document)
    say_json(document) if as_json else say(
        "\n".join([*[held] * bool(table), *floor_sentences(document), *words.answer(document)])
    )
    if out is not None:
        from budgetrl.report.publishing import save_result

        tables = {"curve": document["curve"]} if "curve" in document else {}
        page = save_result(out, {**document, "command": COMMAND.get(None), **for_the_page()}, tables, policy)
        say(f"Report: {page}", sys.stderr)
