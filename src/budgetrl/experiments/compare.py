"""`compare`: problems × learners × settings × seeds."""

import itertools
from concurrent.futures import Executor
from pathlib import Path

from budgetrl.base.checks import require_memory, whole_number
from budgetrl.core.limits import Cap
from budgetrl.experiments.dispatch import run_all
from budgetrl.experiments.entries import Algorithms, Problems, capped_problems, grids, with_model_knowledge
from budgetrl.experiments.results import Cell, Comparison
from budgetrl.experiments.trials import Trial
from budgetrl.learners import registry
from budgetrl.learners.protocol import Algorithm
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

    def run(entries: list[tuple[str, str, Algorithm]], seeds: range) -> list[Cell]:
        cells, trials = [], []
        for label, name, algorithm in entries:
            problem, budget, limit = capped = capped_by_label[label]
            ready, note = with_model_knowledge(algorithm, capped, episodes)
            cells.append(Cell(label, name, algorithm, note, capped, []))
            trials += [Trial(problem, ready, episodes, budget, limit, seed) for seed in seeds]
        records = iter(run_all(trials, executor, folder, progress))
        return [cell._replace(records=[next(records) for _ in seeds]) for cell in cells]

    pairs = [(label, name) for label in capped_by_label for name in learners]
    tried = [
        (label, name, each) for label, name in pairs for each in learners[name] if len(learners[name]) > 1
    ]
    best: dict[tuple[str, str], Algorithm] = {}
    for cell in sorted(run(tried, tuning), key=lambda each: each.loss(episodes)):
        best.setdefault((cell.problem, cell.algorithm), cell.settings)
    chosen = [(label, name, best.get((label, name), learners[name][0])) for label, name in pairs]
    comparison = Comparison(run(chosen, range(seeds)), episodes)
    if out is not None:
        comparison._save(Path(out))
    return comparison
