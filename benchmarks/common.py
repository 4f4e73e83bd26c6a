"""What the benchmarks share: timing, and writing a table into the docs."""

import re
import subprocess
import sys
import time
from pathlib import Path

import budgetrl as brl

ROOT = Path(__file__).parent.parent
RUNS = ROOT / "results"  # Finished runs are kept here, so an interrupted benchmark resumes.
sys.path.insert(0, str(ROOT / "tests"))  # for `helpers`


def seconds_each(*works, repeats=5):
    """Each one's least time, after a call that may compile. They take turns, so drift slows them alike."""
    times = [[] for _ in works]
    for _ in range(1 + repeats):
        for work, taken in zip(works, times, strict=True):
            began = time.perf_counter()
            work()
            taken.append(time.perf_counter() - began)
    return [min(taken[1:]) for taken in times]


def seconds(work, repeats=3):
    return seconds_each(work, repeats=repeats)[0]


def publish(name, rows, keep=False):
    """Print a Markdown table, and put it between the `<!-- name -->` marks of the docs.

    With `keep`, the cells that are there already stay, unless a new one has the same row and column.
    """
    if keep:
        (corner, *columns), table = rows[0], published(name)
        for label, *cells in rows[1:]:
            table.setdefault(label, {}).update(zip(columns, cells, strict=True))
        columns = list(next(iter(table.values())))
        rows = [
            [corner, *columns],
            *([label, *map(row.__getitem__, columns)] for label, row in table.items()),
        ]
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    lines.insert(1, "|" + "---|" * len(rows[0]))
    print(*lines, "", sep="\n", flush=True)
    page, before, _, after = _around(name)
    page.write_text(before + "\n".join([*lines, after]))


def published(name):
    """A table of the docs, as `{first cell: {column: cell}}`."""
    lines = _around(name)[2].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def _around(name):
    """The page that has a table, and its text before, in and after the table."""
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        if found := re.fullmatch(f"(.*<!-- {name} -->\n)(.*)(<!-- /{name} -->.*)", page.read_text(), re.S):
            return page, *found.groups()
    raise LookupError(f"no page has the marks of the table {name}")


def python_with(packages, folder):
    """The interpreter of an environment of its own, in which the packages are installed."""
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run(["uv", "venv", "-q", folder], check=True)
    subprocess.run(["uv", "pip", "install", "-q", "--python", python, *packages], check=True)
    return python


def run_parts(*parts):
    """Those that the command line names, or else all."""
    by_name = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or by_name:
        by_name[name]()


def summaries(problems, algorithms, episodes, seeds, folder, **options):
    """`{(problem, learner): its row of the summary}`. icu-sepsis, being slow, gets 1/4 of the seeds."""
    rows = {}
    for group, count in (
        ([p for p in problems if p != "icu-sepsis"], seeds),
        ([p for p in problems if p == "icu-sepsis"], max(seeds // 4, 2)),
    ):
        if group:
            summary = brl.compare(
                group, algorithms, episodes, count, out=RUNS / folder / str(count), **options
            ).summary
            for values in zip(*summary.values(), strict=True):
                row = dict(zip(summary, values, strict=True))
                rows[row["problem"], row["algorithm"]] = row
    return rows
