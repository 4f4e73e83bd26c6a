"""Options that several commands share, and their text turned into arguments."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from cyclopts import Parameter, Token

from budgetrl import problems
from budgetrl.base.checks import unknown
from budgetrl.base.errors import InputError
from budgetrl.core.labels import Label, matched
from budgetrl.core.limits import Cap, StepCap
from budgetrl.core.problem import Problem
from budgetrl.core.spec import checked_horizon
from budgetrl.learners import registry
from budgetrl.learners.protocol import Algorithm
from budgetrl.policies.policy import Policy


def _amounts(_: type, tokens: Sequence[Token]) -> Cap:
    return numbers("it", [token.value for token in tokens])


# One number, or NAME=VALUE for each of several costs. The parser collects texts, and a command gets numbers.
class _Converted:
    """Once pydantic is imported, cyclopts has it check each value against the type that was parsed."""

    def __get_pydantic_core_schema__(self, source: object, handler: object) -> dict[str, str]:
        return {"type": "any"}


if TYPE_CHECKING:
    Amounts = Cap
else:
    Amounts = Annotated[list[str] | None, Parameter(converter=_amounts), _Converted()]

_SEVERAL = "For several costs, give the option once for each, with NAME=VALUE."
Budget = Annotated[Amounts, Parameter(help=f"A hard cap on the total cost of a run. {_SEVERAL}")]
CostLimit = Annotated[
    Amounts,
    Parameter(help=f"A cap on the average cost per episode, or per step if there is no end. {_SEVERAL}"),
]
EpisodeBudget = Annotated[Amounts, Parameter(help=f"A hard cap on the cost of each episode. {_SEVERAL}")]
Quota = Annotated[Amounts, Parameter(help=f"The least total of a cost over the run. {_SEVERAL}")]
CostFloor = Annotated[Amounts, Parameter(help=f"The least average of a cost per episode. {_SEVERAL}")]
MinReturn = Annotated[Amounts, Parameter(help=f"The least reward per unit of a cost. {_SEVERAL}")]
Risk = Annotated[
    float | None, Parameter(help="The fraction of episodes that may cost more than --episode-budget.")
]
Discount = Annotated[
    float | None, Parameter(help="The weight of each step relative to the one before, such as 0.95.")
]
Flag = Annotated[bool, Parameter(show_default=False)]
AsJson = Annotated[Flag, Parameter(help="Print the result as one JSON object.")]
Out = Annotated[Path | None, Parameter(help="A folder for the results, the policy and an HTML report.")]
ProblemName = Annotated[
    str, Parameter(help="A built-in problem's name, or a CSV, Parquet or Excel table of outcomes.")
]


def is_file(name: str) -> bool:
    """As opposed to a built-in problem's name, which may be misspelt."""
    return name not in problems.names() and bool(Path(name).suffix or Path(name).exists())


@Parameter(name="*", group="Problem")
@dataclasses.dataclass(frozen=True, kw_only=True)
class ProblemOptions:
    """Changes to a problem.

    Attributes:
        horizon: The most steps in an episode, or inf for no end.
        start: The first state.
        option: A setting of a built-in problem, as NAME=VALUE, such as states=50.
    """

    horizon: float | None = None
    start: str | None = None
    option: list[str] | None = None

    def load(self, name: str) -> Problem:
        options = {key: _parse_value(key, text) for key, text in map(_setting, self.option or [])}
        if not is_file(name):
            options.update({} if self.horizon is None else {"horizon": checked_horizon(self.horizon)})
            return problems.load(name, **{"start": self.start, **options})
        if options:
            raise InputError("--option is for built-in problems, not files")
        from budgetrl.io.models import read_problem

        return read_problem(name, self.horizon, self.start)


NO_CHANGES = ProblemOptions()


def _learner_options() -> type:
    """One option for each setting of any learner. Its help lists who has it, with their defaults."""
    fields: dict[str, list[tuple[str, dataclasses.Field[object]]]] = {}
    for name, cls in registry.LEARNERS.items():
        for field in dataclasses.fields(cls):
            fields.setdefault(field.name, []).append((name, field))
    options = []
    for setting, owners in fields.items():
        first = owners[0][1]
        defaults = ", ".join(
            name if field.default in (None, False) else f"{name}: {field.default}" for name, field in owners
        )
        kind: object = bool | None if isinstance(first.default, bool) else list[str] | None
        options.append(
            (setting, Annotated[kind, Parameter(help=f"{first.metadata['help']} ({defaults})")], None)
        )
    cls = dataclasses.make_dataclass("LearnerOptions", options, frozen=True, kw_only=True)
    cls.__module__ = __name__  # cyclopts does not look into what seems to be the standard library's.
    return Parameter(name="*", group="Learner settings")(cls)


if TYPE_CHECKING:

    class LearnerOptions:
        """Its fields are known only at run time."""

else:
    LearnerOptions = _learner_options()


def learner(name: str, options: LearnerOptions) -> Algorithm:
    settings: dict[str, Cap | Policy] = {}
    for setting, given in vars(options).items():
        if isinstance(given, bool):
            settings[setting] = given
        elif given is not None:
            settings[setting] = (
                Policy.load(given[-1]) if setting == "safe_policy" else numbers(setting, given)
            )
    return registry.by_name(name, settings)


def grid(text: str) -> list[Algorithm]:
    """`ucb-hcq:bonus_scale=1,0.01:omega=0.8` is every combination of those settings."""
    name, *parts = text.split(":")
    choices = {
        key: [_parse_value(key, each) for each in values.split(",")] for key, values in map(_setting, parts)
    }
    return [
        registry.by_name(name, dict(zip(choices, each, strict=True)))
        for each in itertools.product(*choices.values())
    ]


def numbers(option: str, texts: list[str]) -> Cap:
    """One number, or NAME=VALUE for each of several."""
    if len(texts) == 1 and "=" not in texts[0]:
        return _parse_value(option, texts[0])
    if plain := [text for text in texts if "=" not in text]:
        raise InputError(f"{option} is given several times, so each must be NAME=VALUE, not {plain[0]!r}")
    return {
        name.strip(): _parse_value(option, value) for name, value in (text.rsplit("=", 1) for text in texts)
    }


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"expected NAME=VALUE, not {text!r}")
    return name.replace("-", "_"), value


def _parse_value(name: str, text: str) -> bool | int | float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise InputError(f"{name} must be a number, not {text!r}") from None


def units_in(problem: Problem, units: Cap) -> float | dict[Label, float] | None:
    if not isinstance(units, dict):
        return cast(float | None, units)
    for text, position in zip(units, positions := matched(list(units), problem.states), strict=True):
        if position < 0:
            raise unknown("state in --units:", text, list(map(str, problem.states)))
    return {problem.states[i]: count for i, count in zip(positions, units.values(), strict=True)}


def by_step(texts: Sequence[str] | None) -> StepCap:
    def amounts(text: str) -> float | list[float]:
        found = [cast(float, numbers("--step-budget", [each])) for each in text.split(",")]
        return found if len(found) > 1 else found[0]

    if not texts or not any("=" in each for each in texts):
        return amounts(",".join(texts)) if texts else None
    return {name: amounts(text) for name, text in map(_setting, texts)}
