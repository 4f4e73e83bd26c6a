"""The commands that read a log, and the options that name its columns. Docstrings are help."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

import budgetrl as brl
from budgetrl.base.errors import InputError
from budgetrl.cli import options
from budgetrl.cli.options import AsJson, CostLimit, Discount, EpisodeBudget, Out, ProblemOptions
from budgetrl.cli.output import deliver
from budgetrl.core.horizons import checked_horizon

if TYPE_CHECKING:
    from budgetrl.io.logs import CostPerAction
    from budgetrl.io.logs.columns import FeatureColumns
    from budgetrl.io.logs.probabilities import ColumnPerAction

_SEVERAL = Parameter(consume_multiple=True)
TimeVarying = Annotated[
    bool, Parameter(help="Let outcomes depend on the step. This needs far more data.", show_default=False)
]
Seed = Annotated[int, Parameter(help="The seed for splitting the episodes into parts that check each other.")]


@Parameter(name="*", group="Columns of the log (by default, the column named like the option)")
@dataclasses.dataclass(frozen=True, kw_only=True)
class LogOptions:
    action: Annotated[str | None, Parameter(help="The action that was taken.")] = None
    reward: Annotated[str | None, Parameter(help="The reward that it earned.")] = None
    cost: Annotated[
        list[str] | None,
        _SEVERAL,
        Parameter(help="One column for each cost, or a fixed ACTION=COST for each action."),
    ] = None
    state: Annotated[
        list[str] | None,
        _SEVERAL,
        Parameter(help="One or more columns whose values together name the state."),
    ] = None
    features: Annotated[
        list[str] | None,
        _SEVERAL,
        Parameter(help="Columns of numbers and categories that describe the state. Not with --state."),
    ] = None
    categories: Annotated[
        list[str] | None,
        _SEVERAL,
        Parameter(help="Features that are categories, even if they look like numbers."),
    ] = None
    probability: Annotated[
        list[str] | None,
        _SEVERAL,
        Parameter(help="The logged action's chance, or ACTION=COLUMN for one action's on every row."),
    ] = None
    randomized: Annotated[
        bool, Parameter(help="The actions were drawn at random, as in a trial.", show_default=False)
    ] = False
    group: Annotated[
        str | None,
        Parameter(help="An id, such as a customer's, for episodes that belong together. By default, none."),
    ] = None
    weight: Annotated[
        str | None,
        Parameter(help="How many episodes each one stands for. By default, the column sample_weight."),
    ] = None
    episode: Annotated[
        str | None, Parameter(help="An id that one episode's rows share. Without it, each row is an episode.")
    ] = None
    time: Annotated[str | None, Parameter(help="A number or ISO date that orders an episode's rows.")] = None
    step: Annotated[str | None, Parameter(help="The row's place in its episode, from 0.")] = None
    next_state: Annotated[
        list[str] | None,
        _SEVERAL,
        Parameter(help="The state that followed. By default, that of the episode's next row."),
    ] = None
    terminated: Annotated[str | None, Parameter(help="True where the episode ended.")] = None
    truncated: Annotated[
        str | None, Parameter(help="True where the log stops although the episode went on.")
    ] = None
    early_stops: Annotated[
        Literal["ended", "cut"] | None,
        Parameter(help="Whether short episodes ended or were cut off, if no column says."),
    ] = None
    ignore: Annotated[list[str] | None, _SEVERAL, Parameter(help="Columns that must not be used.")] = None
    encoding: Annotated[str | None, Parameter(help="The encoding of a CSV file, if it is not UTF-8.")] = None
    sheet: Annotated[str | None, Parameter(help="The sheet to read in an Excel workbook.")] = None

    def given(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if value not in (None, False)}

    def read(self, path: Path, policy: object = None) -> "brl.Log":
        """A policy's own state columns serve unless others are named."""
        from budgetrl.io.logs import state_columns_of

        features: FeatureColumns | None = None
        if self.features or self.categories:
            features = dict.fromkeys(self.features or ()) | dict.fromkeys(self.categories or (), str)
        arguments = {**self.given(), "features": features, "cost": self._cost()}
        arguments["probability"] = self._probability()
        arguments.pop("categories", None)
        if features is None and self.state is None and isinstance(policy, brl.Policy):
            arguments |= state_columns_of(policy)
        return brl.read_log(path, **arguments)  # type: ignore[arg-type]

    def _probability(self) -> "str | ColumnPerAction | None":
        given = self.probability or []
        if given and all("=" in each for each in given):
            return {action: title for action, _, title in (each.rpartition("=") for each in given)}
        if len(given) > 1:
            raise InputError("--probability takes one column, or ACTION=COLUMN for each of several")
        return given[0] if given else None

    def _cost(self) -> "list[str] | CostPerAction | None":
        if not any("=" in each for each in self.cost or ()):
            return self.cost
        return options.numbers("cost", self.cost)  # type: ignore[return-value]


_NO_COLUMNS, _NO_OPTIONS = LogOptions(), ProblemOptions()


def fit(
    log: Annotated[Path, Parameter(help="Past decisions, as a CSV, Parquet or Excel file.")],
    /,
    *,
    horizon: Annotated[
        int | None, Parameter(help="The most steps in an episode. By default, that of the log's longest.")
    ] = None,
    cost_limit: CostLimit = None,
    min_visits: Annotated[
        int, Parameter(help="Prefer an action only in states where it was logged this often.")
    ] = 10,
    caution: Annotated[
        float, Parameter(help="Keep the cost at least this many standard errors below its limit.")
    ] = 1.0,
    time_varying: TimeVarying = False,
    seed: Seed = 0,
    out: Out = None,
    json: AsJson = False,
    columns: LogOptions = _NO_COLUMNS,
) -> None:
    """Find the best policy that a log of past decisions supports, and estimate its gain.

    For example: `budgetrl fit log.csv --features age region --action offer --reward margin --cost-limit 0.5`
    """
    limit = options.numbers("cost_limit", cost_limit)
    fitted = brl.fit(
        columns.read(log),
        horizon,
        limit,
        min_visits=min_visits,
        caution=caution,
        time_varying=time_varying,
        seed=seed,
    )
    deliver(fitted, out, json, columns.given())


def evaluate(
    source: Annotated[str, Parameter(help="A log, a built-in problem's name, or a table of outcomes.")],
    /,
    *,
    policy: Annotated[Path, Parameter(help="A saved policy, or a table with the columns state and action.")],
    episode_budget: EpisodeBudget = None,
    discount: Discount = None,
    time_varying: TimeVarying = False,
    seed: Seed = 0,
    out: Annotated[Path | None, Parameter(help="A folder for the results and an HTML report.")] = None,
    json: AsJson = False,
    columns: LogOptions = _NO_COLUMNS,
    problem_options: ProblemOptions = _NO_OPTIONS,
) -> None:
    """Score a policy: on a log, with 95% intervals, or exactly on a known problem.

    For example: `budgetrl evaluate log.csv --policy rule.csv`
    """
    from budgetrl.io.models import is_outcome_table
    from budgetrl.io.policy_tables import read_policy

    loaded, settings = read_policy(policy, columns.state or ()), {"policy": policy.name}
    if not options.is_file(source) or (not columns.given() and is_outcome_table(source)):
        if columns.given() or time_varying or seed:
            raise InputError(
                f"--time-varying, --seed and the columns are for a log, and {source} is a problem"
            )
        problem = problem_options.load(source)
        cap = options.numbers("episode_budget", episode_budget)
        deliver(brl.evaluate(problem, loaded, episode_budget=cap, discount=discount), out, json, settings)
    else:
        if problem_options.start or problem_options.option or episode_budget or discount is not None:
            raise InputError(
                f"--start, --option, --episode-budget and --discount are for a problem, and {source} is a log"
            )
        log, horizon = columns.read(Path(source), loaded), problem_options.horizon
        horizon = None if horizon is None else checked_horizon(horizon)
        estimate = brl.evaluate(log, loaded, horizon=horizon, time_varying=time_varying, seed=seed)
        deliver(estimate, out, json, settings | columns.given())
