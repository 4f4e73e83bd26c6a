"""The commands for problems and policies. Their docstrings are their help."""

import collections
import contextlib
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import budgetrl as brl
from budgetrl.base.checks import whole_number
from budgetrl.cli import live_commands, options
from budgetrl.cli.log_commands import evaluate, fit
from budgetrl.cli.options import (
    AsJson,
    Budget,
    CostLimit,
    Discount,
    EpisodeBudget,
    Episodes,
    LearnerOptions,
    Out,
    ProblemName,
    ProblemOptions,
    Risk,
)
from budgetrl.cli.output import deliver, say, say_json, say_table
from budgetrl.experiments.dispatch import dask_executor, local_executor
from budgetrl.learners import registry
from budgetrl.report import words
from budgetrl.report.folder import write_page
from budgetrl.storage.archive import load_document

_NO_OPTIONS, _NO_SETTINGS = ProblemOptions(), LearnerOptions()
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
    resolution: Annotated[
        list[str] | None, Parameter(help="For --episode-budget: the unit to which costs are rounded up.")
    ] = None,
    discount: Discount = None,
    out: Out = None,
    json: AsJson = False,
    problem_options: ProblemOptions = _NO_OPTIONS,
) -> None:
    """Find the exact best policy for a known problem.

    For example: `budgetrl solve inventory --cost-limit 3.5 --out out/inventory`
    """
    loaded, limit = problem_options.load(problem), options.numbers("cost_limit", cost_limit)
    cap, unit = options.numbers("episode_budget", episode_budget), options.numbers("resolution", resolution)
    plan = brl.solve(loaded, limit, episode_budget=cap, risk=risk, resolution=unit, discount=discount)
    deliver(plan, out, json)


def learn(
    problem: ProblemName,
    /,
    *,
    episodes: Annotated[float | None, Parameter(help="The number of episodes in the run.")] = None,
    steps: Annotated[
        float | None, Parameter(help="The length of the run, if the problem never ends.")
    ] = None,
    budget: Budget = None,
    cost_limit: CostLimit = None,
    episode_budget: EpisodeBudget = None,
    risk: Risk = None,
    discount: Annotated[float | None, Parameter(show=False)] = None,
    algorithm: Annotated[
        str | None,
        Parameter(help=f"One of {_ALGORITHMS}. By default, paced-model, or paced-features for features."),
    ] = None,
    seed: Annotated[int, Parameter(help="The same seed gives the same run.")] = 0,
    warm_start: Annotated[
        Path | None, Parameter(help="A log of past decisions to learn from before the run.")
    ] = None,
    out: Out = None,
    json: AsJson = False,
    problem_options: ProblemOptions = _NO_OPTIONS,
    settings: LearnerOptions = _NO_SETTINGS,
) -> int:
    """Learn a policy by trial and error, and score the run against the exact optimum.

    For example: `budgetrl learn frozen-lake --episodes 10000 --budget 500 --out out/lake`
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
        budget=options.numbers("budget", budget),
        cost_limit=options.numbers("cost_limit", cost_limit),
        episode_budget=options.numbers("episode_budget", episode_budget),
        risk=risk,
        algorithm=learner,
        seed=seed,
        warm_start=warm_start,
    )
    deliver(run, out, json)
    return 130 if run.stopped == "interrupted" else 0


def compare(
    problem: Annotated[
        list[str], Parameter(help="Names of built-in problems, or files with tables of outcomes.")
    ],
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
    episodes: Episodes,
    out: Annotated[Path, Parameter(help="A folder for the results. Runs that it holds are not repeated.")],
    seeds: Annotated[int, Parameter(help="The number of runs to report for each problem and learner.")] = 20,
    budget: Budget = None,
    cost_limit: CostLimit = None,
    soft: Annotated[
        bool,
        Parameter(
            help="Treat each built-in problem's own limit as --cost-limit, not as a budget.",
            show_default=False,
        ),
    ] = False,
    tuning_seeds: Annotated[
        int, Parameter(help="The number of extra runs used to choose among settings.")
    ] = 3,
    workers: Annotated[
        int | None, Parameter(help="The number of local processes. By default, one per core.")
    ] = None,
    scheduler: Annotated[str | None, Parameter(help="The address of a Dask scheduler to run on.")] = None,
    json: AsJson = False,
    problem_options: ProblemOptions = _NO_OPTIONS,
) -> int:
    """Compare learners on problems, over many seeds.

    The exit status is 1 if any run failed.

    For example: `budgetrl compare inventory --algorithm paced-model ucb-hcq --episodes 1000 --out out/both`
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
            budget=options.numbers("budget", budget),
            cost_limit=options.numbers("cost_limit", cost_limit),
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


def assign(
    policy: Annotated[Path, Parameter(help="A saved policy, such as the policy.zip that --out writes.")],
    table: Annotated[
        Path, Parameter(help="A CSV, Parquet or Excel file with a column for each feature, or `state`.")
    ],
    /,
    *,
    out: Annotated[Path, Parameter(help="The CSV or Parquet file to write.")],
    column: Annotated[str, Parameter(help="The title of the new column.")] = "action",
    seed: Annotated[int, Parameter(help="The seed for rows in which the policy chooses at random.")] = 0,
    budget: Annotated[
        list[str] | None,
        Parameter(
            help="What the whole table may cost, or NAME=VALUE for each of several costs. By default it is "
            "the policy's limit times the rows. With inf, each row is decided by itself."
        ),
    ] = None,
    check: Annotated[
        bool,
        Parameter(
            help="Refuse an empty feature, one in other units, and a row of totals.", negative="--no-check"
        ),
    ] = True,
) -> None:
    """Copy a table, and add a column with the action that a policy takes in each row.

    A one-step policy keeps a budget for the whole table, and its expected totals are printed.

    For example: `budgetrl assign out/fit/policy.zip customers.csv --out offers.csv`
    """
    from budgetrl.io.assignment import assigned, write_with_actions

    loaded, seed = brl.Policy.load(policy), whole_number("seed", seed, 0)
    rows, actions, allowed, costs = assigned(
        loaded, table, seed, None, options.numbers("--budget", budget), check
    )
    write_with_actions(rows, column, actions, out)
    counts = collections.Counter(actions)
    say_table([["action", "rows"], *([str(each), f"{counts[each]:,}"] for each in loaded.actions)])
    for name, total in costs().items():
        cap = f"a budget of {allowed[name]:,.8g}" if allowed[name] < math.inf else "no budget"
        say(f"Expected {name}: {total:,.6g} in all, or {total / len(actions):.4g} per row, with {cap}.")


def report(
    source: Annotated[Path, Parameter(help="A folder that --out wrote, or an agent's journal.")],
    /,
    *,
    out: Annotated[
        Path | None, Parameter(help="Where to write a journal's report. By default, JOURNAL.html.")
    ] = None,
) -> None:
    """Write the HTML report of an agent's journal, or write a result folder's report again."""
    if source.is_file():
        from budgetrl.report.journals import write_journal_page

        write_journal_page(source, page := out or source.with_name(f"{source.name}.html"))
    elif out is None:
        page = write_page(source)
    else:
        raise brl.InputError(f"--out is for a journal, and {source} is not one")
    say(str(page))


ALL: tuple[Callable[..., int | None], ...] = (
    problems,
    solve,
    learn,
    fit,
    evaluate,
    assign,
    compare,
    *live_commands.ALL,
    report,
)
