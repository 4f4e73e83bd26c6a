"""A policy's saved file: the schema of its document, and its strategy's arrays (docs/formats.md).

Kernels trust their input, so each array's type, shape and positions are checked as it is read.
"""

from collections.abc import Mapping
from typing import Annotated, NamedTuple, TypeAlias, cast

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from budgetrl.base.checks import Array
from budgetrl.core.actions import ActionColumns, Actions, Range, actions_from_json, actions_to_json, arm_count
from budgetrl.core.features import Features, features_from_json, features_to_json, is_category, row_width
from budgetrl.core.floors import Floors
from budgetrl.core.labels import Label, Labels
from budgetrl.core.limits import Amount
from budgetrl.core.spec import distinct_steps, horizon_from_json, horizon_to_json, never_ends
from budgetrl.models.described import UNDESCRIBED, ActionModel
from budgetrl.models.dynamics import Dynamics, move_matrix
from budgetrl.models.moves import MoveModel
from budgetrl.models.networks import Network, Standardiser
from budgetrl.models.payoffs import PayoffModel
from budgetrl.policies.cautious import Cautious, Favour, Gaps, Practice
from budgetrl.policies.choices import Choices, check_weights
from budgetrl.policies.controller import Controller, Steering, situation_width
from budgetrl.policies.cost_facts import CostFacts
from budgetrl.policies.described import AtNumbers, ByPosition, OnPoints
from budgetrl.policies.fleet import Fleet
from budgetrl.policies.policy import Policy, TableLimit
from budgetrl.policies.rule import LONG_EPISODE, Greedy, PricedRule, ValueModel
from budgetrl.policies.spend_model import NOT_FOLLOWED, SpendModel
from budgetrl.policies.spending_grid import Grid, levels
from budgetrl.policies.strategy import Average, ExpectedPayoffs, KnownPayoffs, Lookup, Strategy
from budgetrl.regression.basis import WIDTH, Basis
from budgetrl.regression.predictor import Predictor
from budgetrl.regression.projection import COMPONENTS, NO_VECTORS, Projection
from budgetrl.storage.archive import Json, reading, save_archive, to_plain, unpack
from budgetrl.storage.atomic import PathLike
from budgetrl.storage.version_2 import upgraded_policy


class SavedLookup(msgspec.Struct, tag="lookup"):
    pass


class SavedGreedy(msgspec.Struct, tag="greedy"):
    time_varying: bool


class SavedCautious(msgspec.Struct, tag="cautious"):
    time_varying: bool
    least_support: list[float]
    least_lead: float | None


class SavedSteering(msgspec.Struct, tag="steering"):
    pass


class SavedKnownPayoffs(msgspec.Struct, tag="known payoffs"):
    inner: "SavedStrategy"


class SavedFleet(msgspec.Struct, tag="fleet"):
    inner: "SavedStrategy"


class SavedByPosition(msgspec.Struct, tag="by position"):
    inner: "SavedStrategy"


class SavedOnPoints(msgspec.Struct, tag="on points"):
    inner: "SavedStrategy"


class SavedAtNumbers(msgspec.Struct, tag="at numbers"):
    inner: "SavedStrategy"
    numbers: Annotated[list[float], msgspec.Meta(min_length=1)]


class SavedAverage(msgspec.Struct, tag="average"):
    parts: "list[SavedStrategy]"


SavedStrategy: TypeAlias = (
    SavedLookup
    | SavedGreedy
    | SavedSteering
    | SavedCautious
    | SavedKnownPayoffs
    | SavedFleet
    | SavedByPosition
    | SavedOnPoints
    | SavedAtNumbers
    | SavedAverage
)


class SavedFeatures(msgspec.Struct):
    features: list[tuple[str, str | int | list[Label]]]


class SavedLimit(msgspec.Struct):
    per_row: list[Annotated[float, msgspec.Meta(ge=0)] | None] | None
    usable: list[Annotated[float, msgspec.Meta(gt=0)]]
    floors: list[tuple[list[float], float]] = []  # the weights and the bound of each
    fixed: list[list[Amount | None]] = []  # This and the next are as in `CostFacts`.
    dispersion: list[list[Amount]] = []


class SavedPolicy(msgspec.Struct):
    states: int | list[Label] | SavedFeatures
    actions: Json
    horizon: int | None
    cost_names: list[str]
    state_columns: list[str]
    limit: SavedLimit | None
    strategy: SavedStrategy
    fitted_to: int | None = None


def save_policy(policy: Policy, path: PathLike) -> None:
    arrays: dict[str, Array] = {}
    states, limit = policy.states, None
    if policy._limit:
        per_row, usable, floors, facts = policy._limit
        finite = None if per_row is None else [each if each < np.inf else None for each in per_row.tolist()]
        limit = SavedLimit(
            finite, usable.tolist(), list(zip(*(each.tolist() for each in floors), strict=True))
        )
        if facts:
            limit.fixed = [[None if each != each else each for each in row] for row in facts.fixed.tolist()]
            limit.dispersion = facts.dispersion.tolist()
    saved = SavedPolicy(
        SavedFeatures(features_to_json(states)) if isinstance(states, Features) else states.to_json(),
        actions_to_json(policy.actions),
        horizon_to_json(policy.horizon),
        [*policy._cost_names],
        [*policy._state_titles],
        limit,
        _saved(policy._strategy, "", arrays),
        policy._fitted_to,
    )
    save_archive(path, "policy", to_plain(saved), arrays)


def load_policy(path: PathLike) -> Policy:
    with reading(path, "policy"):
        document, arrays = unpack(path, "policy")
        document = upgraded_policy(document, arrays) if document["version"] < 3 else document
        saved = msgspec.convert(document, SavedPolicy)
        states = (
            features_from_json(saved.states.features)
            if isinstance(saved.states, SavedFeatures)
            else Labels("state", saved.states)
        )
        actions, horizon = actions_from_json(saved.actions), horizon_from_json(saved.horizon)
        axes = _Axes(states, actions, horizon, len(saved.cost_names))
        strategy = _restored(saved.strategy, _Reader(arrays, ""), axes)
        if len(strategy.grid.cap) not in (0, axes.costs):
            raise ValueError("its grid of spending does not fit its costs")
        limit = _restored_limit(saved.limit, axes) if saved.limit else None
        policy = Policy(strategy, states, actions, horizon, saved.cost_names, saved.state_columns, limit)
        policy._fitted_to = saved.fitted_to
        return policy


def _saved(strategy: Strategy, prefix: str, arrays: dict[str, Array]) -> SavedStrategy:
    """Its own arrays are added to `arrays`."""
    match strategy:
        case Lookup(choices, grid):
            arrays |= named_arrays(choices, prefix) | named_arrays(grid, f"{prefix}grid.")
            return SavedLookup()
        case Greedy(rule, declared, time_varying):
            arrays |= named_arrays(rule, prefix) | {f"{prefix}mask": declared}
            return SavedGreedy(time_varying)
        case Cautious(rule, practice, (support, lead), time_varying):
            arrays |= named_arrays(rule, prefix) | named_arrays(practice, f"{prefix}practice.")
            return SavedCautious(time_varying, support.tolist(), lead if lead < np.inf else None)
        case Steering(controller, bounds=bounds):
            arrays |= named_arrays(controller, prefix) | {f"{prefix}bounds": bounds}
            return SavedSteering()
        case KnownPayoffs(inner, by_state):
            arrays |= named_arrays(by_state, f"{prefix}expected.")
            return SavedKnownPayoffs(_saved(inner, prefix, arrays))
        case Fleet(inner, capacity, worst, model):
            arrays |= {f"{prefix}fleet.capacity": capacity, f"{prefix}fleet.worst": worst}
            arrays |= named_arrays(model, f"{prefix}fleet.model.") if model else {}
            return SavedFleet(_saved(inner, prefix, arrays))
        case ByPosition(inner, declared):
            arrays[f"{prefix}declared"] = declared
            return SavedByPosition(_saved(inner, prefix, arrays))
        case OnPoints(inner, _, ends):
            arrays[f"{prefix}ends"] = ends
            return SavedOnPoints(_saved(inner, prefix, arrays))
        case AtNumbers(inner, numbers):
            return SavedAtNumbers(_saved(inner, prefix, arrays), numbers.tolist())
        case Average(parts=parts):
            return SavedAverage([_saved(each, f"{prefix}{k}.", arrays) for k, each in enumerate(parts)])
    raise TypeError(f"{type(strategy).__name__} has no saved form")


def named_arrays(whole: tuple, prefix: str) -> dict[str, Array]:
    """The arrays of nested NamedTuples. A predictor's and a basis's stand directly under their owner."""
    arrays = {}
    for name, part in cast(NamedTuple, whole)._asdict().items():
        if isinstance(part, np.ndarray):
            arrays[prefix + ("columns" if name == "values" else name)] = part
        elif isinstance(part, tuple):
            is_inline = isinstance(part, Predictor | Basis)
            arrays |= named_arrays(part, prefix if is_inline else f"{prefix}{name}.")
    return arrays


class _Axes(NamedTuple):
    states: Labels | Features
    actions: Actions
    horizon: int
    costs: int  # 0 if their names are not known


def _restored(saved: SavedStrategy, read: "_Reader", axes: _Axes) -> Strategy:
    states, actions, horizon, costs = axes.states, arm_count(axes.actions), axes.horizon, axes.costs
    match saved, states:
        case SavedLookup(), Labels() as listed:
            grid = read.grid("grid", costs)
            rows = len(listed) * levels(grid)
            chosen = read.array("actions", np.int32, distinct_steps(horizon), rows, None)
            weights = read.array("weights", float, *chosen.shape)
            if not -1 <= chosen.min() <= chosen.max() < actions or weights[chosen < 0].any():
                raise ValueError("its arrays do not match its labels")
            check_weights(weights)
            return Lookup(Choices(chosen, weights), grid)
        case SavedGreedy(time_varying), Features() as features:
            own = ActionColumns.of(axes.actions, costs, horizon).own.stop
            rule = read.rule(row_width(features) + time_varying, actions, horizon, costs, own)
            return Greedy(rule, read.array("mask", bool, None, actions), time_varying)
        case SavedCautious(time_varying, support, lead), Features() as features:
            favour = Favour(np.full(actions, support, float), np.inf if lead is None else lead)
            inputs = row_width(features) + time_varying
            practice = Practice(read.predictor("practice", inputs, actions), read.gaps(inputs, actions))
            return Cautious(read.rule(inputs, actions, horizon, costs), practice, favour, time_varying)
        case SavedSteering(), Features() as features if isinstance(axes.actions, Range):
            controller = read.controller(len(is_category(features)), axes.actions.low.size, costs)
            return Steering(
                controller, features, axes.actions, horizon, read.array("bounds", float, None, 2, costs)
            )
        case SavedKnownPayoffs(inner), Labels() as listed:
            means = read.array("expected.means", float, 1 + costs, actions, len(listed))
            if not np.isfinite(means).all():
                raise ValueError("its expected payoffs are out of range")
            flags = (
                read.array(f"expected.{name}", bool, *means.shape[1:]) for name in ("is_open", "is_thin")
            )
            return KnownPayoffs(_restored(inner, read, axes), ExpectedPayoffs(means, *flags))
        case SavedFleet(inner), _:
            count = len(states) if isinstance(states, Labels) else 1
            worst = read.by_step("fleet.worst", float, horizon, count, actions, costs)
            model = read.dynamics(horizon, count, actions, costs) if read.has("fleet.model.start") else None
            return Fleet(
                _restored(inner, read, axes),
                read.array("fleet.capacity", float, horizon, costs),
                worst,
                model,
            )
        case SavedByPosition(inner), Labels() as listed:
            by_rows = _restored(inner, read, axes._replace(states=Features({"state": listed})))
            return ByPosition(by_rows, read.array("declared", bool, len(listed), actions))
        case SavedOnPoints(inner), _ if isinstance(axes.actions, Range):
            ends = read.array("ends", float, len(states) if isinstance(states, Labels) else 1, 2, costs)
            return OnPoints(_restored(inner, read, axes), axes.actions, ends)
        case SavedAtNumbers(inner, numbers), _ if isinstance(axes.actions, Range):
            by_band = _restored(inner, read, axes._replace(actions=Labels("action", len(numbers))))
            return AtNumbers(by_band, np.clip(numbers, axes.actions.low.item(), axes.actions.high.item()))
        case SavedAverage(parts), _:
            first, *others = (_restored(each, read.under(f"{k}."), axes) for k, each in enumerate(parts))
            if any(len(each.grid.cap) != len(first.grid.cap) for each in others):
                raise ValueError("its parts go by different costs")
            return Average(first, others)
    raise ValueError("its strategy is for another kind of states")


def _restored_limit(saved: SavedLimit, axes: _Axes) -> TableLimit:
    per_row = None if saved.per_row is None else np.nan_to_num(np.array(saved.per_row, float), nan=np.inf)
    if {len(saved.usable), axes.costs if per_row is None else len(per_row)} != {axes.costs}:
        raise ValueError("its limit does not fit its costs")
    limit = TableLimit(per_row, np.array(saved.usable))
    if saved.dispersion:
        facts = np.array([saved.fixed, saved.dispersion], float).reshape(2, axes.costs, -1)
        limit = limit._replace(costs=CostFacts(*facts))
    if not saved.floors:
        return limit
    weights, bounds = map(np.array, zip(*saved.floors, strict=True))
    return limit._replace(floors=Floors(weights.reshape(len(bounds), 1 + axes.costs), bounds))


def saved_rule(arrays: Mapping[str, Array], prefix: str, like: PricedRule) -> PricedRule:
    """For the same problem as the rule that it is `like`."""
    layout, (count, actions) = like.actions.layout, like.payoffs.floor.shape
    inputs = layout[0] if len(layout) else like.payoffs.predictor.basis.width
    return _Reader(arrays, prefix).rule(
        inputs, actions, like.horizon, count - 1, layout[1] if len(layout) else 0
    )


class _Reader:
    def __init__(self, arrays: Mapping[str, Array], prefix: str) -> None:
        self._arrays, self._prefix = arrays, prefix

    def under(self, prefix: str) -> "_Reader":
        return _Reader(self._arrays, self._prefix + prefix)

    def has(self, name: str) -> bool:
        return len(self._arrays.get(self._prefix + name, ())) > 0

    def array(self, name: str, dtype: DTypeLike, *shape: int | None) -> Array:
        """None stands for any size but 0."""
        saved = self._arrays[self._prefix + name]
        wanted = tuple(
            max(has, 1) if size is None else size for has, size in zip(saved.shape, shape, strict=True)
        )
        if (saved.dtype, saved.shape) != (np.dtype(dtype), wanted) or (saved != saved).any():
            raise ValueError(f"{name} does not fit the other arrays")
        return saved

    def positions(self, name: str, least: int, end: int, *shape: int | None) -> Array:
        saved = self.array(name, np.int64, *shape)
        if not least <= saved.min() <= saved.max() < end:
            raise ValueError(f"{name} holds positions that are out of range")
        return saved

    def by_step(self, name: str, dtype: DTypeLike, horizon: int, *shape: int) -> Array:
        """With a first axis of 1 or H."""
        return self.array(name, dtype, horizon if len(self._arrays[self._prefix + name]) > 1 else 1, *shape)

    def dynamics(self, horizon: int, states: int, actions: int, costs: int) -> Dynamics:
        read, pairs = self.under("fleet.model."), (horizon, states, actions)
        cost, moves = read.by_step("cost", float, *pairs, costs), len(read._arrays[f"{read._prefix}chance"])
        model = Dynamics(
            horizon,
            read.array("start", float, states),
            read.by_step("available", bool, *pairs),
            read.by_step("reward", float, *pairs),
            cost,
            read.array("first", np.uint32, cost[..., 0].size + 1),
            read.array("target", np.uint32, moves),
            read.array("chance", float, moves),
            read.array("continuing", float, horizon),
        )
        move_matrix(model).check_format()
        return model

    def projection(self, name: str, width: int) -> Projection:
        if not (read := self.under(f"{name}.projection.")).has("spans"):
            return NO_VECTORS
        spans = read.positions("spans", 0, width + 1, None, 2)
        if (np.diff(spans.ravel()) < 0).any() or not np.diff(spans).all():
            raise ValueError(f"{name}.projection.spans holds positions that are out of range")
        centre, scale = (
            read.array("centre", float, np.diff(spans).sum()),
            read.array("scale", float, len(spans)),
        )
        return Projection(spans, centre, scale, read.array("axes", np.float32, len(centre), COMPONENTS))

    def basis(self, name: str, width: int) -> Basis:
        inputs = (projection := self.projection(name, width)).place(width)
        knots = self.array(f"{name}.knots", float, inputs, None)
        columns = self.array(f"{name}.columns", np.float32, inputs, knots.shape[1] + 1, WIDTH)
        return Basis(knots, columns, self.array(f"{name}.is_category", bool, inputs), projection)

    def factors(self, name: str, inputs: int, cuts: int = 0) -> Array:
        return self.positions(f"{name}.factors", 0, 1 + inputs * WIDTH + cuts, None, 3)

    def of_features(self, name: str, features: range, rows: int | None) -> Array:
        """Rows of three numbers, of which the first is a feature. There may be none."""
        saved = self.array(name, float, rows, 3) if self.has(name) else np.zeros((0, 3))
        if not np.isin(saved[:, 0], features).all():
            raise ValueError(f"{name} holds positions that are out of range")
        return saved

    def predictor(self, name: str, width: int, outputs: int | None) -> Predictor:
        inputs = len((basis := self.basis(name, width)).knots)
        cuts = self.of_features(f"{name}.cuts", range(inputs), None)
        factors = self.factors(name, inputs, len(cuts))
        first_code = self.array(f"{name}.first_code", np.int64, inputs + 1)
        if first_code[0] != 0 or (first_code[1:] < first_code[:-1]).any():
            raise ValueError(f"{name}.first_code holds positions that are out of range")
        codes = self.array(f"{name}.codes", float, first_code[-1])
        weights = self.array(f"{name}.weights", np.float32, len(factors) + len(codes), None, outputs)
        is_logistic = self.array(f"{name}.is_logistic", bool, weights.shape[2])
        base, unit = (self.array(f"{name}.{each}", float, weights.shape[2]) for each in ("base", "unit"))
        slopes = np.zeros((0, len(base)), np.float32)
        if numbers := len(basis.projection.centre):
            slopes = self.array(f"{name}.slopes", np.float32, numbers, len(base))
        exposures = self.of_features(f"{name}.exposures", range(-1, inputs), len(base))
        return Predictor(
            basis, factors, codes, first_code, weights, is_logistic, base, unit, slopes, cuts, exposures
        )

    def grid(self, name: str, costs: int) -> Grid:
        if not self.has(f"{name}.cap"):
            return Grid.none()
        grid = Grid(*(self._arrays[f"{self._prefix}{name}.{field}"] for field in Grid._fields))
        if not grid.is_sound(costs):
            raise ValueError("its grid of spending does not fit its costs")
        return grid

    def controller(self, features: int, actions: int, costs: int) -> Controller:
        layers, inputs = [], situation_width(features, costs)
        for name, outputs in {"first": None, "second": None, "last": actions}.items():
            weights = self.array(f"actor.{name}", np.float32, inputs, outputs)
            layers += [weights, self.array(f"actor.{name}_bias", np.float32, 1, inputs := weights.shape[1])]
        scale = Standardiser(
            *(self.array(f"states.{name}", float, features) for name in Standardiser._fields)
        )
        prices, cap = self.array("log_prices", float, costs + 1), self.array("episode_budget", float, costs)
        if not all(np.isfinite(each).all() for each in (*layers, *scale, prices)) or scale.spread.min() <= 0:
            raise ValueError("its network is out of range")
        return Controller(Network(*layers), scale, prices, cap)

    def gaps(self, inputs: int, actions: int) -> Gaps:
        if not (read := self.under("practice.gaps.")).has("lacks"):
            return Gaps.none(actions)
        shape = (which := read.positions("inputs", 0, inputs, None, None)).shape
        ranges, is_inside = read.array("ranges", float, *shape, 2), read.array("is_inside", bool, *shape)
        return Gaps(which, ranges, is_inside, read.array("lacks", bool, len(which), actions))

    def action_model(self, inputs: int, own: int, count: int, actions: int) -> ActionModel:
        if not self.has("actions.layout"):
            return UNDESCRIBED
        if (layout := self.array("actions.layout", np.int64, 3)).tolist() != [inputs, own, own + count - 1]:
            raise ValueError("actions.layout holds positions that are out of range")
        return ActionModel(
            layout,
            self.array("actions.scales", float, 2, count - 1, actions),
            self.array(
                "actions.lines",
                float,
                self._arrays[f"{self._prefix}payoffs.weights"].shape[1],
                2,
                count,
                actions,
            ),
            self.array("actions.own_weights", float, 2, count),
        )

    def rule(self, inputs: int, actions: int, horizon: int, costs: int, own: int = 0) -> PricedRule:
        """`inputs` counts the state's, and `own` the features that tell an unlisted action."""
        floor = self.array("payoffs.floor", float, 1 + costs if costs else None, actions)
        described = self.action_model(inputs, own, len(floor), actions)
        of_state = inputs if own else self.projection("payoffs", inputs).place(inputs)
        if len(described.layout) and (own or len(self._arrays[f"{self._prefix}payoffs.knots"]) > of_state):
            inputs += described.layout[2] + len(floor)
        payoffs = PayoffModel(self.predictor("payoffs", inputs, floor.size + actions), floor)

        changes = self.predictor("moves", inputs, None)
        source = self.positions("moves.source", -1, len(changes.basis.knots), None)
        if horizon != 1 and (len(payoffs.predictor.slopes) or len(changes.slopes)):
            raise ValueError("it has vectors and several steps")
        output = self.positions("moves.output", -1, len(changes.base) // actions, len(source))
        if len(changes.base) < actions:
            raise ValueError("moves.weights lacks the chances of going on")

        chances, factors = self.array("chances", float, None), self.factors("values", len(source))
        if chances.min() < 0 or abs(chances.sum() - 1) > 1e-6:
            raise ValueError("its chances do not sum to 1")
        values = ValueModel(
            self.basis("values", len(source)),
            factors,
            self.array("values.weights", float, len(chances), None, actions, len(factors)),
            self.array("values.deviations", float, payoffs.predictor.weights.shape[1], actions, len(factors)),
        )
        objectives = self.array("objectives", float, len(chances), len(floor))
        prices = self.array("draw_prices", float, len(floor) - 1)
        spending = NOT_FOLLOWED
        if len((grid := self.grid("spending.grid", len(prices))).cap):
            shares = self.array("spending.shares", float, None)
            spending = SpendModel(
                grid,
                self.array("spending.ratios", float, len(shares), actions, len(prices)),
                shares,
                self.array("spending.overrun_prices", float, len(chances)),
                self.array("spending.worst", float, None, actions, len(prices)),
            )
            if values.weights.shape[1] % levels(grid) or min(spending.ratios.min(), floor[1:].min()) < 0:
                raise ValueError("its values do not fit its levels of spending")
        moves, steps = MoveModel(changes, source, output), LONG_EPISODE if never_ends(horizon) else horizon
        return PricedRule(payoffs, moves, values, objectives, chances, prices, steps, spending, described)
