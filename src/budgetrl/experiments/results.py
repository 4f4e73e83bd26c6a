"""A comparison's runs as tidy tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from budgetrl import __version__
from budgetrl.base.checks import Array
from budgetrl.base.results import Reportable
from budgetrl.core.limits import cap_array, caps_to_json
from budgetrl.experiments.entries import CappedProblem, describe
from budgetrl.experiments.trials import Record
from budgetrl.learners.protocol import Algorithm
from budgetrl.report.words import overspending
from budgetrl.simulation.run import column_of
from budgetrl.storage.archive import Document

# A table as we hand it to the user, who knows from a column's name whether it holds text or numbers.
Columns = dict[str, list[Any]]
_BANDED = ("regret", "violation", "strict_violation", "total_cost")


class Cell(NamedTuple):
    """One learner's runs on one problem, seed by seed."""

    problem: str
    algorithm: str
    settings: Algorithm
    note: str
    capped: CappedProblem
    records: list[Record]

    @property
    def finished(self) -> list[Record]:
        return [record for record in self.records if "error" not in record]

    def heading(self) -> dict[str, str]:
        names = {"problem": self.problem, "algorithm": self.algorithm}
        return names | {"settings": describe(self.settings), "note": self.note}

    def caps(self) -> dict[str, object]:
        names = self.capped.problem.cost_names
        caps = {"budget": self.capped.budget, "cost_limit": self.capped.cost_limit}
        return {
            "cost_names": list(names),
            **{k: caps_to_json(cap_array(k, v, names)) for k, v in caps.items()},
        }

    def figures(self, record: Record) -> dict[str, object]:
        """Those of the whole run. The curve's last policy gives way to the one that is handed over."""
        names = self.capped.problem.cost_names
        last = {name: column[-1] for name, column in record["curve"].items() if name != "episode"}
        costs = {
            column_of("policy_cost", name, names): record["deployed_costs"][i] for i, name in enumerate(names)
        }
        kept = {name: record[name] for name in ("share", "benchmark", "episodes_played", "seconds")}
        return {**kept, **last, "policy_reward": record["deployed_reward"], **costs}

    def summary(self) -> Document:
        errors = [record["error"] for record in self.records if "error" in record]
        row: Document = {**self.heading(), "runs": len(self.finished), "failed": len(errors)}
        row["error"] = errors[0] if errors else ""
        for name, values in _columns([self.figures(record) for record in self.finished]).items():
            if None not in values:
                row[name], row[f"{name}_ci"] = (float(each) for each in _interval(np.array(values, float)))
                row.update({"worst_share": min(values)} if name == "share" else {})
        return row

    def loss(self, episodes: int) -> tuple[float, float]:
        """By which settings are chosen: first the violation beyond what is tolerated, and then the regret."""
        means = self.summary()
        return (
            (np.inf, np.inf)
            if means["failed"]
            else (overspending(self.caps(), means, episodes), means["regret"])
        )


class Comparison(Columns, Reportable):
    """`{column: values}` with a row for each run, which `pandas.DataFrame` and `polars.DataFrame` accept.

    A run that failed has its message in `error`, and no figures. docs/formats.md lists the columns.
    """

    def __init__(self, cells: list[Cell], episodes: int) -> None:
        self._cells, self._episodes = cells, episodes
        rows = [
            {**cell.heading(), "seed": seed, "error": record.get("error", "")}
            | ({} if "error" in record else cell.figures(record))
            for cell in cells
            for seed, record in enumerate(cell.records)
        ]
        super().__init__(_columns(rows))
        self._origin = self._document

    @property
    def summary(self) -> Columns:
        """A row for each problem and learner: means, and half of a 95% interval in `<figure>_ci`."""
        return _columns([cell.summary() for cell in self._cells])

    @property
    def curves(self) -> Columns:
        """A row for each run and checkpoint."""
        return _columns(
            [
                {
                    "problem": cell.problem,
                    "algorithm": cell.algorithm,
                    "seed": seed,
                    **dict(zip(curve, row, strict=True)),
                }
                for cell in self._cells
                for seed, curve in enumerate(record.get("curve", {}) for record in cell.records)
                for row in zip(*curve.values(), strict=True)
            ]
        )

    def _document(self) -> Document:
        problems: dict[str, Document] = {}
        for cell in self._cells:
            curves = _columns([record["curve"] for record in cell.finished])
            bands = {k: _interval(np.array(runs)) for k, runs in curves.items() if k.startswith(_BANDED)}
            learner = {**cell.summary(), "episode": curves.get("episode", [[]])[0], "bands": bands}
            problem = problems.setdefault(cell.problem, {"name": cell.problem, **cell.caps(), "learners": []})
            problem["learners"].append(learner)
        return {
            "kind": "compare",
            "episodes": self._episodes,
            "seeds": f"0 to {len(self._cells[0].records) - 1}",
            "budgetrl": __version__,
            "settings": {f"{c.algorithm} on {c.problem}": describe(c.settings) for c in self._cells},
            "problems": list(problems.values()),
        }

    def _save(self, folder: Path) -> None:
        from budgetrl.report.publishing import save_result

        save_result(
            folder, self._document(), {"results": self, "summary": self.summary, "curves": self.curves}
        )


def _interval(samples: Array) -> tuple[Array, Array]:
    """The mean over the first axis, and the half-width of Student's 95% interval (0 for a single sample)."""
    from scipy.special import stdtrit

    n, mean = len(samples), samples.mean(axis=0)
    return mean, stdtrit(n - 1, 0.975) * samples.std(axis=0, ddof=1) / np.sqrt(n) if n > 1 else 0 * mean


def _columns(rows: Sequence[Mapping[str, object]]) -> Columns:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}
