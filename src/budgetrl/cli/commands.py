"""The commands for problems and their results. Their docstrings are their help."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import budgetrl as brl
from budgetrl.base.checks import whole_number
from budgetrl.cli import options
from budgetrl.cli.options import (
    NO_CHANGES,
    Amounts,
    AsJson,
    Budget,
    CostFloor,
    CostLimit,
    Discount,
    EpisodeBudget,
    Flag,
    LearnerOptions,
    MinReturn,
    Out,
    ProblemName,
    ProblemOptions,
    Quota,
    Risk,
)
from budgetrl.cli.output import deliver, say, say_json, say_table
from budgetrl.experiments.dispatch import dask_executor, local_executor
from budgetrl.learners import registry
from budgetrl.report import words
from budgetrl.storage.addresses import Address, is_database
from budgetrl.storage.archive import load_document

_NO_SETTINGS = LearnerOptions()
_ALGORITHMS = ", ".join(registry.LEARNERS)


def problems(*, json: AsJson = False) -> None:
    """List the built-in problems, with what earns reward and what costs in each."""
    listed = [
        {"name": name, "cost_limit": brl.problems.SUITE.get(name), "description": brl.problems.describe(name)}
        for name in brl.problems.names()
    ]
    if json:
        say_json({"problems": listed})
    else:
        say_table(
            [["name", "suite limit", ""], *([str(cell or "") for cell in each.values()] for each in listed)]
        )


def solve(
    problem: ProblemName,
    /,
    *,
    cost_limit: CostLimit = None,
    episode_budget: EpisodeBudget = None,
    risk: Risk = None,
    cost_floor: CostFloor = None,
    min_return: MinReturn = None,
    resolution: Amounts = None,
    discount: Discount = None,
    units: Annotated[Amounts, Parameter(consume_multiple=True)] = None,
    step_budget: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    out: Out = None,
    json: AsJson = False,
    problem_options: ProblemOptions = NO_CHANGES,
) -> None:
    """Find the exact best policy for a known problem.

    For example: `budgetrl solve inventory --cost-limit 3.5 --out out/inventory`

    Args:
        resolution: For --episode-budget: the unit to which costs are rounded up.
        units: For a fleet: its size, or STATE=NUMBER for each state.
        step_budget: What the whole fleet may cost at each step: one number, or one for each step. For
            several costs, give NAME=VALUE, or NAME=VALUE,VALUE,... by step.
    """
    loaded = problem_options.load(problem)
    plan = brl.solve(
        loaded,
        cost_limit,
        cost_floor=cost_floor,
        min_return=min_return,
        episode_budget=episode_budget,
        risk=risk,
        resolution=resolution,
        discount=discount,
        units=options.units_in(loaded, units),
        step_budget=options.by_step(step_budget),
    )
    deliver(plan, out, json)


def learn(
    problem: ProblemName,
    /,
    *,
    episodes: float | None = None,
    steps: float | None = None,
    budget: Budget = None,
    cost_limit: CostLimit = None,
    episode_budget: EpisodeBudget = None,
    risk: Risk = None,
    quota: Quota = None,
    cost_floor: CostFloor = None,
    min_return: MinReturn = None,
    discount: Annotated[float | None, Parameter(show=False)] = None,
    algorithm: Annotated[
        str | None,
        Parameter(help=f"One of {_ALGORITHMS}. By default, paced-model, or paced-features for features."),
    ] = None,
    seed: int = 0,
    warm_start: Path | None = None,
    baseline: Path | None = None,
    holdout: float | None = None,
    max_loss: float | None = None,
    out: Out = None,
    json: AsJson = False,
    problem_options: ProblemOptions = NO_CHANGES,
    settings: LearnerOptions = _NO_SETTINGS,
) -> int:
    """Learn a policy by trial and error, and score the run against the exact optimum.

    For example: `budgetrl learn frozen-lake --episodes 10000 --budget 500 --out out/lake`

    Args:
        episodes: The number of episodes in the run.
        steps: The length of the run, if the problem never ends.
        seed: The same seed gives the same run.
        warm_start: A log of past decisions, or an earlier agent's file or journal, to learn from first.
        baseline: Today's rule, as a saved policy. Give --holdout, --max-loss or both.
        holdout: The fraction of the episodes that stay with the rule, so that the gain can be told.
        max_loss: The fraction of the rule's reward that the run may at most fall behind.
    """
    if discount is not None:
        raise brl.InputError(
            "learners take no --discount: use it with solve, or learn the long-run average with --horizon "
            "inf and --steps"
        )
    if episodes is None and steps is None:
        raise brl.InputError("give --episodes, or --steps if the problem never ends")
    loaded = problem_options.load(problem)
    learner = options.learner(algorithm or registry.default_for(loaded.spec), settings)
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)  # Fail before a long run, not after it.
    run = brl.learn(
        loaded,
        None if episodes is None else whole_number("episodes", episodes),
        steps=None if steps is None else whole_number("steps", steps),
        budget=budget,
        cost_limit=cost_limit,
        episode_budget=episode_budget,
        risk=risk,
        quota=quota,
        cost_floor=cost_floor,
        min_return=min_return,
        algorithm=learner,
        seed=seed,
        warm_start=warm_start,
        baseline=brl.Policy.load(baseline) if baseline else None,
        holdout=holdout,
        max_loss=max_loss,
    )
    deliver(run, out, json)
    return 130 if run.stopped == "interrupted" else 0


def compare(
    problem: list[str],
    /,
    *,
    algorithm: Annotated[
        list[str],
        Parameter(
            consume_multiple=True,
            help=f"Any of {_ALGORITHMS}. Add settings as NAME:SETTING=VALUE; "
            "with several values, as in VALUE,VALUE, the best one is chosen on extra seeds.",
        ),
    ],
    episodes: float,
    out: Path,
    seeds: int = 20,
    budget: Budget = None,
    cost_limit: CostLimit = None,
    soft: Flag = False,
    tuning_seeds: int = 3,
    workers: int | None = None,
    scheduler: str | None = None,
    json: AsJson = False,
    problem_options: ProblemOptions = NO_CHANGES,
) -> int:
    """Compare learners on problems, over many seeds.

    The exit status is 1 if any run failed.

    For example: `budgetrl compare inventory --algorithm paced-model ucb-hcq --episodes 1000 --out out/both`

    Args:
        problem: Names of built-in problems, or files with tables of outcomes.
        episodes: The number of episodes in a run.
        out: A folder for the results. Runs that it holds are not repeated.
        seeds: The number of runs to report for each problem and learner.
        soft: Treat each built-in problem's own limit as --cost-limit, not as a budget.
        tuning_seeds: The number of extra runs used to choose among settings.
        workers: The number of local processes. By default, one per core.
        scheduler: The address of a Dask scheduler to run on.
    """
    grids = [options.grid(text) for text in algorithm]
    loaded = [problem_options.load(name) for name in problem]
    local = None if workers is None else local_executor(whole_number("workers", workers))
    with dask_executor(scheduler) if scheduler else contextlib.nullcontext(local) as executor:
        results = brl.compare(
            loaded,
            grids,
            whole_number("episodes", episodes),
            seeds,
            executor,
            out,
            budget=budget,
            cost_limit=cost_limit,
            soft=soft,
            tuning_seeds=tuning_seeds,
        )
    if json:
        say_json({**results, "summary": results.summary})
    else:
        result = load_document(out / "result.json", "result")
        for each in result["problems"]:
            say(each["name"])
            say_table(words.standings(each, result["episodes"]))
            say("")
        say("\n".join(words.answer(result)))
    say(f"Report: {out / 'report.html'}", sys.stderr)
    return int(any(results["error"]))


def report(source: str, /, *, out: Path | None = None) -> None:
    """Write the HTML report of an agent's journal, or write a result folder's report again.

    Args:
        source: A folder that --out wrote, or an agent's journal.
        out: Where to write a journal's report. By default, JOURNAL.html, or AGENT.html for a URL.
    """
    if is_database(source) or Path(source).is_file():
        from budgetrl.report.journals import write_journal_page

        name = Address.of(source).agent if is_database(source) else source
        write_journal_page(source, page := out or Path(f"{name}.html"))
    elif out is None:
        from budgetrl.report.publishing import write_page

        page = write_page(Path(source))
    else:
        raise brl.InputError(f"--out is for a journal, and {source} is not one")
    say(str(page))
