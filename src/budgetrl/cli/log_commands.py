"""The commands for a user's tables: logs, and the rows to decide for. Their docstrings are their help."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import budgetrl as brl
from budgetrl.base.errors import InputError
from budgetrl.cli import options
from budgetrl.cli.options import (
    NO_CHANGES,
    AsJson,
    CostFloor,
    CostLimit,
    Discount,
    EpisodeBudget,
    Flag,
    MinReturn,
    Out,
    ProblemOptions,
)
from budgetrl.cli.output import deliver
from budgetrl.core.spec import checked_horizon

Titles = Annotated[list[str] | None, Parameter(consume_multiple=True)]
TimeVarying = Annotated[Flag, Parameter(help="Let outcomes depend on the step. This needs far more data.")]
Seed = Annotated[int, Parameter(help="The seed for splitting the episodes into parts that check each other.")]


@Parameter(name="*", group="Columns of the log (by default, the column named like the option)")
@dataclasses.dataclass(frozen=True, kw_only=True)
class LogOptions:
    """The arguments of `read_log`.

    Attributes:
        action: The action that was taken.
        actions: LOW HIGH if the actions are numbers in that range, or `listed`. By default, very many
            different fractions are a range.
        reward: The reward that it earned.
        cost: One column for each cost, or a fixed ACTION=COST for each action.
        state: One or more columns whose values together name the state.
        features: Columns of numbers and categories that describe the state. Not with --state.
        categories: Features that are categories, even if they look like numbers.
        probability: The logged action's chance, or ACTION=COLUMN for one action's on every row.
        randomized: The actions were drawn at random, as in a trial.
        group: An id, such as a customer's, for episodes that belong together. By default, none.
        weight: How many episodes each one stands for. By default, the column sample_weight.
        episode: An id that one episode's rows share. Without it, each row is an episode.
        time: A number or ISO date that orders an episode's rows.
        step: The row's place in its episode, from 0.
        next_state: The state that followed. By default, that of the episode's next row.
        terminated: True where the episode ended.
        truncated: True where the log stops although the episode went on.
        early_stops: Whether short episodes ended or were cut off, if no column says.
        ignore: Columns that must not be used.
        encoding: The encoding of a CSV file, if it is not UTF-8.
        sheet: The sheet to read in an Excel workbook.
    """

    action: str | None = None
    actions: Titles = None
    reward: str | None = None
    cost: Titles = None
    state: Titles = None
    features: Titles = None
    categories: Titles = None
    probability: Titles = None
    randomized: Flag = False
    group: str | None = None
    weight: str | None = None
    episode: str | None = None
    time: str | None = None
    step: str | None = None
    next_state: Titles = None
    terminated: str | None = None
    truncated: str | None = None
    early_stops: Literal["ended", "cut"] | None = None
    ignore: Titles = None
    encoding: str | None = None
    sheet: str | None = None

    def given(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if value not in (None, False)}

    def read(self, path: Path, policy: object = None) -> "brl.Log":
        """A policy's own state columns serve unless others are named."""
        from budgetrl.io.logs import state_columns_of

        arguments = self.given()
        if arguments.pop("categories", None) or self.features:
            arguments["features"] = dict.fromkeys(self.features or ()) | dict.fromkeys(
                self.categories or (), str
            )
        elif self.state is None and isinstance(policy, brl.Policy):
            arguments |= state_columns_of(policy)
        if self.actions:
            if self.actions != ["listed"] and len(self.actions) != 2:
                raise InputError("--actions takes the two ends of a range, or the word listed")
            arguments["actions"] = "listed" if len(self.actions) == 1 else brl.Range(*self.actions)
        if self.cost and any("=" in each for each in self.cost):
            arguments["cost"] = options.numbers("cost", self.cost)
        if self.probability and all("=" in each for each in self.probability):
            arguments["probability"] = dict(each.rsplit("=", 1) for each in self.probability)
        elif self.probability:
            arguments["probability"], *others = self.probability
            if others:
                raise InputError("--probability takes one column, or ACTION=COLUMN for each of several")
        return brl.read_log(path, **arguments)  # type: ignore[arg-type]


_NO_COLUMNS = LogOptions()


def fit(
    log: Path,
    /,
    *,
    horizon: int | None = None,
    cost_limit: CostLimit = None,
    cost_floor: CostFloor = None,
    min_return: MinReturn = None,
    min_visits: int = 10,
    caution: float = 1.0,
    time_varying: TimeVarying = False,
    seed: Seed = 0,
    out: Out = None,
    json: AsJson = False,
    columns: LogOptions = _NO_COLUMNS,
) -> None:
    """Find the best policy that a log of past decisions supports, and estimate its gain.

    For example: `budgetrl fit log.csv --features age region --action offer --reward margin --cost-limit 0.5`

    Args:
        log: Past decisions, as a CSV, Parquet or Excel file.
        horizon: The most steps in an episode. By default, that of the log's longest.
        min_visits: Prefer an action only in states where it was logged this often.
        caution: Keep the cost at least this many standard errors below its limit.
    """
    fitted = brl.fit(
        columns.read(log),
        horizon,
        cost_limit,
        cost_floor=cost_floor,
        min_return=min_return,
        min_visits=min_visits,
        caution=caution,
        time_varying=time_varying,
        seed=seed,
    )
    deliver(fitted, out, json, columns.given())


def evaluate(
    source: str,
    /,
    *,
    policy: Path,
    episode_budget: EpisodeBudget = None,
    discount: Discount = None,
    time_varying: TimeVarying = False,
    seed: Seed = 0,
    out: Path | None = None,
    json: AsJson = False,
    columns: LogOptions = _NO_COLUMNS,
    problem_options: ProblemOptions = NO_CHANGES,
) -> None:
    """Score a policy: on a log, with 95% intervals, or exactly on a known problem.

    For example: `budgetrl evaluate log.csv --policy rule.csv`

    Args:
        source: A log, a built-in problem's name, or a table of outcomes.
        policy: A saved policy, or a table with the columns state and action.
        out: A folder for the results and an HTML report.
    """
    from budgetrl.io.models import is_outcome_table
    from budgetrl.io.policy_tables import read_policy

    loaded, settings = read_policy(policy, columns.state or ()), {"policy": policy.name}
    if not options.is_file(source) or (not columns.given() and is_outcome_table(source)):
        if columns.given() or time_varying or seed:
            raise InputError(
                f"--time-varying, --seed and the columns are for a log, and {source} is a problem"
            )
        scored = brl.evaluate(
            problem_options.load(source), loaded, episode_budget=episode_budget, discount=discount
        )
        deliver(scored, out, json, settings)
    else:
        if problem_options.start or problem_options.option or (episode_budget, discount) != (None, None):
            raise InputError(
                f"--start, --option, --episode-budget and --discount are for a problem, and {source} is a log"
            )
        log, horizon = columns.read(Path(source), loaded), problem_options.horizon
        horizon = None if horizon is None else checked_horizon(horizon)
        estimate = brl.evaluate(log, loaded, horizon=horizon, time_varying=time_varying, seed=seed)
        deliver(estimate, out, json, settings | columns.given())
