"""`compare`: problems × learners × settings × seeds."""

import itertools
from concurrent.futures import Executor
from pathlib import Path

import numpy as np

from budgetrl.base.checks import require_memory, whole_number
from budgetrl.core.limits import Cap, cap_array
from budgetrl.experiments.dispatch import run_all
from budgetrl.experiments.entries import (
    Algorithms,
    CappedProblem,
    Problems,
    capped_problems,
    describe,
    grids,
    with_model_knowledge,
)
from budgetrl.experiments.results import Cell, Comparison
from budgetrl.experiments.trials import Record, Trial
from budgetrl.learners import registry
from budgetrl.learners.protocol import Algorithm
from budgetrl.report.words import TOLERATED_VIOLATION
from budgetrl.simulation.run import column_of
from budgetrl.storage.atomic import PathLike

_FIRST_TUNING_SEED = 10**9


def compare(
    problems: Problems,
    algorithms: Algorithms,
    episodes: int,
    seeds: int = 20,
    executor: Executor | None = None,
    out: PathLike | None = None,
    *,
    budget: Cap = None,
    cost_limit: Cap = None,
    soft: bool = False,
    tuning_seeds: int = 3,
    progress: bool | None = None,
) -> Comparison:
    """Measure which learner does best, by running each on every problem with seeds 0 to `seeds` − 1.

    Each run is scored against the problem's exact optimum. The result has a row per run, and its `summary`
    has means over seeds with 95% intervals.

    Args:
        problems: a list, or `{label: item}`. An item is a `Problem`, a built-in's name, or `(either, limit)`
            with its own cost limit per episode.
        algorithms: a list, or `{label: item}`. An item is a name, settings, or a list of settings from which
            the best is chosen for each problem on `tuning_seeds` other seeds.
        executor: where to run; by default, a process for each local core.
        out: a folder for the results and the report. Runs that it already holds are not repeated.
        budget, cost_limit: for all problems. Without them, suite problems use their own limits.
        soft: treat a problem's own limit as a `cost_limit`, not as a budget of limit × episodes.

    Examples:
        The only action earns 3 and costs 1, so a budget of 4 earns 12 whatever the seed.

        >>> from concurrent.futures import ThreadPoolExecutor
        >>> import budgetrl as brl
        >>> problem = brl.Problem.from_arrays([[[1]]], rewards=[[3]], costs=[[1]], horizon=1)
        >>> with ThreadPoolExecutor(1) as executor:
        ...     results = brl.compare([problem], ["eps-greedy"], 10, seeds=2, executor=executor, budget=4)
        >>> results["seed"], results["total_reward"]
        ([0, 1], [12.0, 12.0])
    """
    episodes, seeds = whole_number("episodes", episodes), whole_number("seeds", seeds)
    tuning = range(_FIRST_TUNING_SEED, _FIRST_TUNING_SEED + whole_number("tuning_seeds", tuning_seeds))
    capped_by_label = capped_problems(problems, episodes, budget, cost_limit, soft)
    learners = grids(algorithms)
    for capped, grid in itertools.product(capped_by_label.values(), learners.values()):
        for algorithm in grid:
            registry.require_suited(algorithm, capped.problem.spec)
    runs = len(capped_by_label) * sum(seeds + len(tuning) * len(grid) for grid in learners.values())
    require_memory(f"the curves of {runs:,} runs", 5e4 * runs)
    folder = None if out is None else Path(out) / "runs"
    if folder:
        folder.mkdir(parents=True, exist_ok=True)

    def run(candidates: list[tuple[CappedProblem, Algorithm]], seeds: range) -> list[list[Record]]:
        ready = [
            (capped, with_model_knowledge(algorithm, capped, episodes)[0]) for capped, algorithm in candidates
        ]
        trials = [
            Trial(capped.problem, each, episodes, capped.budget, capped.cost_limit, seed)
            for capped, each in ready
            for seed in seeds
        ]
        records = run_all(trials, executor, folder, progress)
        return [records[i : i + len(seeds)] for i in range(0, len(records), len(seeds))]

    pairs = [(label, name) for label in capped_by_label for name in learners]
    tried = [
        (label, name, each) for label, name in pairs if len(learners[name]) > 1 for each in learners[name]
    ]
    scores: dict[tuple[str, str], list[tuple[float, float]]] = {pair: [] for pair in pairs}
    for (label, name, _), records in zip(
        tried, run([(capped_by_label[p], each) for p, _, each in tried], tuning), strict=True
    ):
        scores[label, name].append(_score(records, capped_by_label[label], episodes))
    chosen = [
        (capped_by_label[label], learners[name][grid_scores.index(max(grid_scores)) if grid_scores else 0])
        for (label, name), grid_scores in scores.items()
    ]
    cells = [
        Cell(
            *pair, describe(algorithm), with_model_knowledge(algorithm, capped, episodes)[1], capped, records
        )
        for pair, (capped, algorithm), records in zip(pairs, chosen, run(chosen, range(seeds)), strict=True)
    ]
    comparison = Comparison(cells, episodes)
    if out is not None:
        comparison._save(Path(out))
    return comparison


def _score(records: list[Record], capped: CappedProblem, episodes: int) -> tuple[float, float]:
    """Higher is better: first the least violation beyond what is tolerated, then the least regret."""
    if any("error" in record for record in records):
        return -np.inf, -np.inf

    def mean(column: str) -> float:
        return float(np.mean([record["curve"][column][-1] for record in records]))

    names = capped.problem.cost_names
    limits = episodes * cap_array("cost_limit", capped.cost_limit, names)
    excess = [
        mean(column_of("violation", name, names)) / max(limit, 1e-12)
        for name, limit in zip(names, limits, strict=True)
    ]
    return -max(*excess, TOLERATED_VIOLATION), -mean("regret")
