"""What a run may spend, and must reach. Every cap, floor and ratio becomes a `Constraint` here."""

import enum
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Annotated, NamedTuple, Self, cast

import msgspec
import numpy as np

from budgetrl.base.checks import Array, amount, real, unknown
from budgetrl.base.errors import InputError
from budgetrl.core.spec import never_ends

Cap = float | Mapping[str, float] | Array | None  # as the user gives it
StepCap = Cap | Sequence[float] | Mapping[str, float | Sequence[float]]  # which may differ by step
LONGEST_FLEET = 1000  # steps
Amount = Annotated[float, msgspec.Meta(ge=0)]


class Scope(enum.StrEnum):
    """What a constraint's total is taken over."""

    RUN = "run"
    PERIOD = "period"
    EPISODE = "episode"
    STEP = "step"  # of all the units of a fleet together


class Kind(enum.StrEnum):
    HARD = "hard"  # It is never passed. Accounting refuses any action that could pass it.
    MEAN = "mean"  # It holds on average. The learner aims at it.
    CHANCE = "chance"  # It may be passed with the probability `risk`. The learner aims at that.


# The arguments that cap a cost. A `risk` turns `episode_budget` into a chance constraint.
CAPS = {
    "budget": (Scope.RUN, Kind.HARD),
    "period_budget": (Scope.PERIOD, Kind.HARD),
    "cost_limit": (Scope.EPISODE, Kind.MEAN),
    "episode_budget": (Scope.EPISODE, Kind.HARD),
    "step_budget": (Scope.STEP, Kind.HARD),
}
# The arguments that set a floor: on a cost's total, on its mean per episode, and on reward ÷ cost.
FLOORS = {
    "quota": (Scope.RUN, Kind.MEAN),
    "cost_floor": (Scope.EPISODE, Kind.MEAN),
    "min_return": (Scope.RUN, Kind.MEAN),
}
_CEILINGS = {"quota": ("budget",), "cost_floor": ("cost_limit", "episode_budget")}


class Floor(NamedTuple):
    """As the user gave it."""

    argument: str  # in `FLOORS`
    cost: int
    amount: float


class Constraint(msgspec.Struct, frozen=True):
    """weights · (reward, cost₁, …) ≤ bound, in total over the scope."""

    weights: tuple[float, ...]
    bound: float
    scope: Scope
    kind: Kind
    risk: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    is_lifted: bool = False  # In an update, it only takes away the earlier one on its subject.
    step: int | None = None  # which one, if the scope is a step

    @classmethod
    def of_floor(cls, floor: Floor, costs: int) -> Self:
        """A floor of 0 is none."""
        weights, size = [0.0] * (1 + costs), floor.amount or 1.0
        is_ratio = floor.argument == "min_return"
        weights[0], weights[1 + floor.cost], bound = (-1.0, size, 0.0) if is_ratio else (0.0, -1.0, -size)
        return cls(tuple(weights), bound, *FLOORS[floor.argument], is_lifted=not floor.amount)

    @property
    def subject(self) -> Hashable:
        """A later constraint on the same subject replaces an earlier one."""
        return tuple((each > 0) - (each < 0) for each in self.weights), self.scope, self.kind, self.step

    @property
    def is_floor(self) -> bool:
        return min(self.weights) < 0

    @property
    def floor(self) -> Floor:
        """The inverse of `of_floor`."""
        cost = int(np.abs(self.weights[1:]).argmax())
        if self.weights[0]:
            return Floor("min_return", cost, 0.0 if self.is_lifted else self.weights[1 + cost])
        argument = "quota" if self.scope == Scope.RUN else "cost_floor"
        return Floor(argument, cost, 0.0 if self.is_lifted else -self.bound)

    def is_sound(self, costs: int) -> bool:
        if not self.is_floor:
            return self.weights in _each_cost(costs) and self.bound >= 0
        return (
            len(self.weights) == 1 + costs
            and self.floor.amount > 0
            and self == self.of_floor(self.floor, costs)
        )


class Limits(msgspec.Struct, frozen=True):
    """All the constraints of a run on so many costs."""

    costs: Annotated[int, msgspec.Meta(ge=1)]
    constraints: tuple[Constraint, ...] = ()

    def __post_init__(self) -> None:
        # The ledgers and the planner read them through `bounds` and `floors`, so any other would be ignored.
        if not all(each.is_sound(self.costs) for each in self.constraints):
            raise ValueError("a constraint must be a cap, a floor or a least return on one of the costs")

    @classmethod
    def of(cls, names: Sequence[str], horizon: int, risk: float | None = None, **caps: StepCap) -> Self:
        """From the arguments in `CAPS` and `FLOORS`, for the costs of these names."""
        risk = episode_caps(cast(Cap, caps.get("episode_budget")), risk, names, horizon).risk
        limits = cls(len(names)).updated(constraints_of(names, caps, risk, horizon))
        for argument, cost, least in (each.floor for each in limits.floors):
            for cap in _CEILINGS.get(argument, ()):
                if least > (most := limits.cap(cap)[cost]):
                    of_cost = f" of {names[cost]!r}" * (len(names) > 1)
                    raise InputError(f"the {argument}{of_cost}, {least:g}, is above its {cap}, {most:g}")
        return limits

    def updated(self, constraints: Iterable[Constraint]) -> Self:
        by_subject = {each.subject: each for each in (*self.constraints, *constraints)}
        return type(self)(self.costs, tuple(each for each in by_subject.values() if not each.is_lifted))

    def changes_to(self, later: "Limits") -> tuple[Constraint, ...]:
        """With which `updated` gives the later ones. Only a floor can have gone."""
        kept = {each.subject for each in later.constraints}
        gone = (each.floor._replace(amount=0.0) for each in self.floors if each.subject not in kept)
        return *later.constraints, *(Constraint.of_floor(each, self.costs) for each in gone)

    @property
    def floors(self) -> tuple[Constraint, ...]:
        return tuple(each for each in self.constraints if each.is_floor)

    def bounds(self, scope: Scope, kind: Kind, step: int | None = None) -> Array:
        """(M,) the cap on each cost by itself, which is infinite where there is none."""
        found = {each.subject: each.bound for each in self.constraints}
        return np.array([found.get((each, scope, kind, step), math.inf) for each in _each_cost(self.costs)])

    @property
    def has_fleet(self) -> bool:
        return any(each.scope == Scope.STEP for each in self.constraints)

    def capacity(self, horizon: int) -> Array | None:
        """(H, M) if there is a `step_budget`."""
        if not (found := [each for each in self.constraints if each.scope == Scope.STEP]):
            return None
        capacity = np.full((horizon, self.costs), math.inf)
        for each in found:
            capacity[each.step, each.weights.index(1) - 1] = each.bound
        return capacity

    def cap(self, argument: str) -> Array:
        """(M,) the bounds that an argument in `CAPS` has set."""
        return self.bounds(*CAPS[argument])

    @property
    def episode_cap(self) -> "EpisodeCap":
        risk = max((each.risk for each in self.constraints), default=0.0)
        return EpisodeCap(self.bounds(Scope.EPISODE, Kind.CHANCE if risk else Kind.HARD), risk)


def constraints_of(
    names: Sequence[str], caps: Mapping[str, StepCap], risk: float = 0.0, horizon: int = 1
) -> tuple[Constraint, ...]:
    found = []
    for argument, cap in cast(Mapping[str, Cap], caps).items():
        if argument == "step_budget":
            capacity, weights = (
                np.zeros((0, 0)) if cap is None else step_caps(cap, names, horizon),
                _each_cost(len(names)),
            )
            found += [
                Constraint(weights[i], capacity.item(step, i), *CAPS[argument], step=step)
                for step, i in np.argwhere(capacity < math.inf).tolist()
            ]
            continue
        if argument in FLOORS:
            given = (Floor(argument, *each) for each in enumerate(cap_array(argument, cap, names).tolist()))
            found += [Constraint.of_floor(each, len(names)) for each in given if each.amount < math.inf]
            continue
        scope, kind = CAPS[argument]
        how = (Kind.CHANCE, risk) if risk and argument == "episode_budget" else (kind, 0.0)
        bounds = zip(_each_cost(len(names)), cap_array(argument, cap, names).tolist(), strict=True)
        found += [Constraint(weights, bound, scope, *how) for weights, bound in bounds if bound < math.inf]
    return tuple(found)


def _each_cost(costs: int) -> list[tuple[float, ...]]:
    return [tuple(float(j == 1 + i) for j in range(1 + costs)) for i in range(costs)]


class EpisodeCap(NamedTuple):
    """A cap on the cost of every single episode."""

    budget: Array  # (M,) infinite where a cost has none
    risk: float  # the fraction of episodes that may go over it

    @property
    def is_given(self) -> bool:
        return bool(np.isfinite(self.budget).any())

    @property
    def hard(self) -> Array:
        """(M,) what no episode may pass."""
        return np.where(self.risk > 0, np.inf, self.budget)

    def binding(self, most: Array) -> Array:
        """(M,) infinite too where the `most` that an episode can cost is within the cap."""
        return np.where(most > self.budget, self.budget, np.inf)


def cap_array(what: str, cap: Cap, names: Sequence[str]) -> Array:
    """(M,) caps, infinite where a cost is uncapped."""
    result = np.full(len(names), math.inf)
    if cap is None:
        return result
    if isinstance(cap, np.ndarray) and cap.shape == result.shape:  # as `Agent.budget` gives it
        cap = {name: value for name, value in zip(names, cap.tolist(), strict=True) if value != math.inf}
    if not isinstance(cap, Mapping):
        if len(names) > 1:
            raise InputError(f"there are several costs, so give {what} by name, from {list(names)}")
        result[0] = amount(what, cap, 0)
        return result
    for name, value in cap.items():
        if name not in names:
            raise unknown(f"cost in {what}:", name, names)
        result[names.index(name)] = amount(f"{what} of {name!r}", value, 0)
    return result


def step_caps(given: StepCap, names: Sequence[str], horizon: int) -> Array:
    """(H, M) from a number or a list by step, or from `{name: either}`."""
    if horizon > LONGEST_FLEET:
        raise InputError(
            f"step_budget needs a horizon of at most {LONGEST_FLEET:,} steps. For a fleet that goes on, give "
            "the number of steps that it plans ahead"
        )

    def by_step(cap: object) -> Sequence[object]:
        if not isinstance(cap, list | tuple | range) and not np.ndim(cast(Array, cap)):
            return [cap] * horizon
        if len(each := list(cast(Iterable[object], cap))) != horizon:
            raise InputError(f"step_budget has {len(each):,} entries, and the horizon is {horizon:,} steps")
        return each

    steps = by_step(None if isinstance(given, Mapping) else given)
    if isinstance(given, Mapping) and given:
        steps = [
            dict(zip(given, each, strict=True)) for each in zip(*map(by_step, given.values()), strict=True)
        ]
    return np.array([cap_array("step_budget", cast(Cap, each), names) for each in steps])


def episode_caps(episode_budget: Cap, risk: float | None, names: Sequence[str], horizon: int) -> EpisodeCap:
    caps = cap_array("episode_budget", episode_budget, names)
    if np.isinf(caps).all() and risk is not None:
        raise InputError("risk is the fraction of episodes that may pass episode_budget, so give that too")
    if np.isfinite(caps).any() and never_ends(horizon):
        raise InputError("episode_budget needs a finite horizon. Without one, use cost_limit, per step")
    return EpisodeCap(caps, 0.0 if risk is None else real("risk", risk, 0, 1))


def cap_value(caps: Array, names: Sequence[str]) -> float | dict[str, float] | None:
    """The inverse of `cap_array`."""
    named = {name: float(cap) for name, cap in zip(names, caps, strict=True) if cap < math.inf}
    if not named:
        return None
    return named if len(names) > 1 else float(caps[0])


def finite_or_none(number: float) -> float | None:
    return float(number) if math.isfinite(number) else None


def caps_to_json(caps: Array) -> list[float | None]:
    return [None if cap == np.inf else cap for cap in caps.tolist()]


def caps_from_json(caps: list[float | None]) -> Array:
    return np.array([np.inf if cap is None else cap for cap in caps], float)


# Amounts are compared to twelve digits, so that three costs of 0.1 fit a cap of 0.3.
ROUNDING = 1e-12
SINGLE_PRECISION = 2.0**-23  # np.float32(0.1) is above 0.1 by less than this part of it


def snapped(values: Array | float, low: Array | float, high: Array | float) -> Array:
    """Such a value stands for the bound, and becomes it. Others stay as they are."""
    inside = np.clip(values, low, high)
    return np.where(abs(values - inside) <= SINGLE_PRECISION * abs(inside), inside, values)
