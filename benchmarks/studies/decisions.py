"""Everyday jobs, each done by budgetrl at its defaults and by a script that is tuned for it.

A job is a function in a study of its own, which calls that study's measurements:

    @job(2, "Bidding with value ÷ cost at least 4")
    def with_a_return():
        return Row(ours()["share"], script()["share"], "return 4.01 (3.98)", "return 3.99 (3.95)")
"""

from typing import NamedTuple

from benchmarks.runner import cell, pooled, table

JOBS = {}


class Row(NamedTuple):
    """Two summaries of the share of the optimum, and what each side made of the job's targets."""

    ours: dict
    script: dict
    our_targets: str = ""
    script_targets: str = ""


def job(place, title):
    """Marks the function that gives a `Row`. The rows stand in the order of their places."""
    return lambda make: JOBS.setdefault((place, title), make)


@table("decisions")
def decisions_table():
    def shown(share, targets):
        return "; ".join(filter(None, [cell(share), targets]))

    rows = {title: make() for (_, title), make in sorted(JOBS.items())}
    yield "job", "budgetrl", "script"
    for title, row in rows.items():
        yield title, shown(row.ours, row.our_targets), shown(row.script, row.script_targets)
    if rows:
        sides = zip(*(row[:2] for row in rows.values()), strict=True)
        yield "mean", *(f"{pooled(side)['mean']:.3f}" for side in sides)
