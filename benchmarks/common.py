"""What the benchmarks share: timing, and writing a table into the docs."""

import re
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

    With `keep`, rows that are there already stay, unless a new one has the same first cell.
    """
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    lines.insert(1, "|" + "---|" * len(rows[0]))
    print(*lines, "", sep="\n", flush=True)

    def table(found):
        by_name = {line.split("|")[1]: line for line in found[2].splitlines() + lines}
        return found[1] + "\n".join([*(by_name.values() if keep else lines), found[3]])

    marks = re.compile(f"(<!-- {name} -->\n)(.*?)(<!-- /{name} -->)", re.S)
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        if marks.search(text := page.read_text()):
            page.write_text(marks.sub(table, text))


def published(name):
    """A table of docs/results.md, as `{first cell: {column: cell}}`."""
    text = (ROOT / "docs" / "results.md").read_text()
    lines = re.search(f"<!-- {name} -->\n(.*?)<!-- /{name} -->", text, re.S)[1].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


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
