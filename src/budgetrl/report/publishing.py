"""A result's own page and its summary in a notebook."""

import json
from collections.abc import Mapping
from pathlib import Path

from budgetrl.base.results import Reportable
from budgetrl.report import page, result_pages
from budgetrl.report.results import Described, described
from budgetrl.report.words import Result
from budgetrl.storage.atomic import write_bytes


def _described(result: Reportable) -> Described:
    """A comparison, which lives above this folder, brings its own document."""
    return Described(result._origin(), None, dict) if callable(result._origin) else described(result)


def _as_saved(document: Mapping[str, object]) -> Result:
    return json.loads(json.dumps(document, default=lambda value: value.tolist()))


def write_report(result: Reportable, path: Path) -> Path:
    document, _, for_the_page = _described(result)
    write_bytes(path, result_pages.render(_as_saved(document | for_the_page())).encode())
    return path


def summary(result: Reportable) -> str | None:
    """None lets a notebook fall back on the `repr`."""
    return (
        None
        if result._origin is None
        else page.fragment(result_pages.opening(_as_saved(_described(result).document)))
    )
