"""A result as a page, as a summary in a notebook, or as a folder whose `result.json` makes its page."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from budgetrl.base.results import Reportable
from budgetrl.core.labels import Labels
from budgetrl.policies.policy import Policy
from budgetrl.report import page, result_pages
from budgetrl.report.results import Described, described
from budgetrl.report.words import Result
from budgetrl.storage.archive import load_document, reading, save_document
from budgetrl.storage.atomic import write_bytes

_TABLES = ("curve", "results", "summary", "curves")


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


def save_result(
    folder: Path,
    result: Mapping[str, object],
    tables: Mapping[str, Mapping[str, Iterable[object]]],
    policy: Policy | None = None,
) -> Path:
    """Returns the page's path."""
    from budgetrl.io.writing import write_table

    folder.mkdir(parents=True, exist_ok=True)
    # A folder that already holds a result must not keep that one's files beside the new ones.
    # A result with no policy of its own may be the score of the one that is there, so that one stays.
    for name in _TABLES + ("policy",) * (policy is not None) if (folder / "result.json").exists() else ():
        if name not in tables:
            (folder / f"{name}.csv").unlink(missing_ok=True)
    if policy is not None:
        policy.save(folder / "policy.zip")
        if (
            isinstance(policy.states, Labels)
            and isinstance(policy.actions, Labels)
            and result["kind"] != "fleet"
        ):
            policy.to_csv(folder / "policy.csv")
    for name, columns in tables.items():
        write_table(folder / f"{name}.csv", columns)
    save_document(folder / "result.json", "result", result)
    return write_page(folder)


def write_page(folder: Path) -> Path:
    result = load_document(folder / "result.json", "result")
    with reading(folder / "result.json", "result"):
        text = result_pages.render(result).encode()
    write_bytes(folder / "report.html", text)
    return folder / "report.html"
