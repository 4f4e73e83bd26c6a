"""Measurements, whose figures are stored in `data/`, and the tables that are made from them.

A table is a function that calls measurements and returns rows of cells. A call of a measurement returns its
stored figures. It is run only when the command in progress asks for that, and is then stored at once.
"""

import functools
import importlib
import json
import math
import os
import pkgutil
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import budgetrl as brl
from benchmarks import ROOT, SCRATCH, history
from budgetrl.experiments.dispatch import local_executor

DATA = Path(__file__).parent / "data"
TABLES = {}
# In the environment, which the worker processes inherit.
TRIAL, WORKERS = "BENCHMARKS_TRIAL", "BENCHMARKS_WORKERS"


class NotMeasured(LookupError):
    pass


@dataclass
class Case:
    """One call of a measurement."""

    work: Callable
    arguments: tuple
    traces: tuple
    paths: tuple

    @property
    def study(self):
        return self.work.__module__.rpartition(".")[2]

    @property
    def name(self):
        return f"{self.work.__name__}({', '.join(map(str, self.arguments))})"

    @property
    def record(self):
        """`{"commit": ..., "figures": ...}`, or None."""
        return records_of(self.study).get(self.name)

    def stored(self):
        if self.record is None:
            raise NotMeasured(f"{self.name} of {self.study} has not been measured")
        return self.record["figures"]

    def is_stale(self):
        return self.record is None or history.has_changed(self.record["commit"], self.traces, self.paths)

    def run(self):
        began, figures = time.perf_counter(), _plain(self.work(*self.arguments))
        print(f"{self.name}, in {time.perf_counter() - began:.0f} s: {figures}", file=sys.stderr, flush=True)
        return figures

    def measure(self):
        commit = history.present_commit()
        records_of(self.study)[self.name] = {"commit": commit, "figures": self.run()}
        save(self.study)


_answer = Case.stored


def measurement(*traces, paths=()):
    """Marks a function of plain arguments that returns numbers, in lists and dictionaries as it likes.

    Its figures are stale once a trace differs whose name holds one of the words in `traces`, or a file
    differs under one of `paths`. A timing has `paths=["src"]`. A peer, which owes nothing to budgetrl, has
    neither. In `traces`, `{0}` stands for the first argument.
    """

    def mark(work):
        @functools.wraps(work)
        def call(*arguments):
            words = tuple(each.format(*arguments) for each in traces)
            return _answer(Case(work, arguments, words, tuple(paths)))

        return call

    return mark


def table(name):
    """Marks the function whose rows go between `<!-- name -->` and `<!-- /name -->` in the docs."""
    return lambda make: TABLES.setdefault(name, make)


def load_studies():
    for module in pkgutil.iter_modules([str(Path(__file__).parent / "studies")]):
        importlib.import_module(f"benchmarks.studies.{module.name}")


def markdown(name, answer=Case.stored):
    """The table, where `answer` gives the figures of each case that it asks for."""
    global _answer
    _answer = answer
    try:
        lines = ["| " + " | ".join(map(str, row)) + " |\n" for row in TABLES[name]()]
    finally:
        _answer = Case.stored
    return "".join([lines[0], "|" + "---|" * lines[0].count(" |") + "\n", *lines[1:]])


def page_with(name, text):
    """The page that has the table's marks, and its text with `text` between them."""
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        if found := re.fullmatch(f"(.*<!-- {name} -->\n).*(<!-- /{name} -->.*)", page.read_text(), re.S):
            return page, found[1] + text + found[2]
    raise LookupError(f"no page has the marks <!-- {name} --> and <!-- /{name} -->")


@functools.cache
def records_of(study):
    file = DATA / f"{study}.json"
    return json.loads(file.read_text()) if file.exists() else {}


def save(study):
    """With one case to a line, so that a diff shows what was measured again."""
    lines = (
        f"{json.dumps(name, ensure_ascii=False)}: {json.dumps(record)}"
        for name, record in records_of(study).items()
    )
    draft = DATA / f"{study}.draft"
    draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    draft.replace(DATA / f"{study}.json")


def _plain(figures):
    """As JSON holds them, to seven digits. A number that is not finite becomes None."""
    if isinstance(figures, np.ndarray | np.generic):
        figures = figures.tolist()
    if isinstance(figures, dict):
        return {str(name): _plain(each) for name, each in figures.items()}
    if isinstance(figures, list | tuple):
        return [_plain(each) for each in figures]
    if isinstance(figures, float):
        return float(f"{figures:.7g}") if math.isfinite(figures) else None
    return figures


def sized(full, in_a_trial):
    """The first, but the second under `try`."""
    return in_a_trial if os.environ.get(TRIAL) else full


def _executor():
    return local_executor(int(os.environ.get(WORKERS, 0)) or None)


def over_seeds(work, seeds, *arguments):
    """An array of `work(*arguments, seed)` for each seed, computed on all cores. A trial takes two seeds."""
    runs = _executor().map(functools.partial(work, *arguments), sized(seeds, seeds[:2]))
    return np.array(list(runs), float)


def compared(problems, learners, episodes, seeds, **options):
    """`brl.compare`. Its runs are kept for the present commit, since one case may take an hour."""
    out = None if os.environ.get(TRIAL) else SCRATCH / "commits" / history.present_commit() / "runs"
    episodes, seeds = sized(episodes, 50), sized(seeds, min(seeds, 2))
    return brl.compare(problems, learners, episodes, seeds, out=out, executor=_executor(), **options)


def summary(values):
    """What is stored of a figure that each seed gave. `error` is the standard error of the mean."""
    values = np.array(values, float)
    return {
        "mean": values.mean(),
        "error": values.std(ddof=1) / len(values) ** 0.5 if len(values) > 1 else None,
        "lowest": values.min(),
        "highest": values.max(),
        "count": len(values),
    }


def pooled(summaries):
    """The mean of summaries that have equal counts, and whichever extremes they all hold."""
    ways = {"mean": np.mean, "lowest": min, "highest": max}
    return {
        name: way([each[name] for each in summaries])
        for name, way in ways.items()
        if all(name in each for each in summaries)
    }


def cell(summary, digits=2):
    """The mean, with the lowest in brackets."""
    return f"{summary['mean']:.3f} ({summary['lowest']:.{digits}f})"


def with_means(header, rows):
    """A table of `{label: a summary for each column}`, with a last row of means."""
    means = (f"{pooled(column)['mean']:.3f}" for column in zip(*rows.values(), strict=True))
    cells = ([label.replace("_", " "), *map(cell, row)] for label, row in rows.items())
    return [header, *cells, ["mean", *means]]
