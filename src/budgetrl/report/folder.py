"""A results folder: `result.json`, which is all that the page is built from, and the files beside it."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from budgetrl.core.labels import Labels
from budgetrl.policies.policy import Policy
from budgetrl.storage.archive import load_document, reading, save_document
from budgetrl.storage.atomic import write_bytes

_TABLES = ("curve", "results", "summary", "curves")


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
        if isinstance(policy.states, Labels):
            policy.to_csv(folder / "policy.csv")
    for name, columns in tables.items():
        write_table(folder / f"{name}.csv", columns)
    save_document(folder / "result.json", "result", result)
    return write_page(folder)


def write_page(folder: Path) -> Path:
    from budgetrl.report.result_pages import render

    result = load_document(folder / "result.json", "result")
    with reading(folder / "result.json", "result"):
        page = render(result).encode()
    write_bytes(folder / "report.html", page)
    return folder / "report.html"
