"""Printing results. Labels come from users' files, so nothing in them may act on the terminal."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from budgetrl.model.policy import Policy
from budgetrl.model.problem import Problem
from budgetrl.report import words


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


def deliver(
    result: words.Result, policy: Policy | None, problem: Problem | None, out: Path | None, as_json: bool
) -> None:
    """Print first, so that a folder that cannot be written does not lose the answer."""
    say_json(result) if as_json else say("\n".join(words.answer(result)))
    if out is not None:
        from budgetrl.report.folder import save_result
        from budgetrl.report.results import plot_data

        tables = {"curve": result["curve"]} if "curve" in result else {}
        page = save_result(
            out,
            {**result, **(plot_data(policy, problem, result.get("discount")) if policy else {})},
            tables,
            policy,
        )
        say(f"Report: {page}", sys.stderr)
