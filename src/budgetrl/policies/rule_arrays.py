"""A `PricedRule` as the named arrays of a saved file (docs/formats.md). The names never change.

Kernels trust their input, so every shape and position is checked on the way back.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import DTypeLike

from budgetrl.base.checks import Array
from budgetrl.models.moves import MoveModel
from budgetrl.models.payoffs import PayoffModel
from budgetrl.policies.policy_files import grid_arrays, saved_grid
from budgetrl.policies.rule import PricedRule, ValueModel
from budgetrl.policies.spend_model import NOT_FOLLOWED, SpendModel
from budgetrl.policies.spending_grid import levels
from budgetrl.regression.basis import WIDTH, Basis
from budgetrl.regression.predictor import Predictor


def rule_arrays(rule: PricedRule, prefix: str) -> dict[str, Array]:
    arrays = {
        **predictor_arrays(rule.payoffs.predictor, "payoffs"),
        "payoffs.floor": rule.payoffs.floor,
        **predictor_arrays(rule.moves.predictor, "moves"),
        "moves.source": rule.moves.source,
        "moves.output": rule.moves.output,
        **_basis_arrays(rule.values.basis, "values"),
        "values.factors": rule.values.factors,
        "values.weights": rule.values.weights,
        "values.deviations": rule.values.deviations,
        "objectives": rule.objectives,
        "chances": rule.chances,
        "draw_prices": rule.draw_prices,
    }
    if len((spending := rule.spending).grid.cap):
        arrays |= grid_arrays(spending.grid, "spending.")
        arrays |= {f"spending.{name}": each for name, each in spending._asdict().items() if name != "grid"}
    return {prefix + name: array for name, array in arrays.items()}


def _basis_arrays(basis: Basis, name: str) -> dict[str, Array]:
    return {
        f"{name}.knots": basis.knots,
        f"{name}.columns": basis.values,
        f"{name}.is_category": basis.is_category,
    }


def predictor_arrays(predictor: Predictor, name: str) -> dict[str, Array]:
    return _basis_arrays(predictor.basis, name) | {
        f"{name}.factors": predictor.factors,
        f"{name}.codes": predictor.codes,
        f"{name}.first_code": predictor.first_code,
        f"{name}.weights": predictor.weights,
        f"{name}.is_logistic": predictor.is_logistic,
        f"{name}.base": predictor.base,
        f"{name}.unit": predictor.unit,
    }


class _Reader:
    def __init__(self, arrays: Mapping[str, Array], prefix: str) -> None:
        self._arrays, self._prefix = arrays, prefix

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

    def basis(self, name: str, inputs: int) -> Basis:
        knots = self.array(f"{name}.knots", float, inputs, None)
        columns = self.array(f"{name}.columns", np.float32, inputs, knots.shape[1] + 1, WIDTH)
        return Basis(knots, columns, self.array(f"{name}.is_category", bool, inputs))

    def factors(self, name: str, inputs: int) -> Array:
        return self.positions(f"{name}.factors", 0, 1 + inputs * WIDTH, None, 3)

    def predictor(self, name: str, inputs: int, outputs: int | None) -> Predictor:
        factors = self.factors(name, inputs)
        first_code = self.array(f"{name}.first_code", np.int64, inputs + 1)
        if first_code[0] != 0 or (first_code[1:] < first_code[:-1]).any():
            raise ValueError(f"{name}.first_code holds positions that are out of range")
        codes = self.array(f"{name}.codes", float, first_code[-1])
        weights = self.array(f"{name}.weights", np.float32, len(factors) + len(codes), None, outputs)
        is_logistic = self.array(f"{name}.is_logistic", bool, weights.shape[2])
        base, unit = (self.array(f"{name}.{each}", float, weights.shape[2]) for each in ("base", "unit"))
        return Predictor(
            self.basis(name, inputs), factors, codes, first_code, weights, is_logistic, base, unit
        )


def saved_predictor(arrays: Mapping[str, Array], name: str, inputs: int, outputs: int) -> Predictor:
    return _Reader(arrays, "").predictor(name, inputs, outputs)


def saved_rule(
    arrays: Mapping[str, Array], prefix: str, inputs: int, actions: int, horizon: int
) -> PricedRule:
    """`inputs` counts the features, and the step if outcomes depend on it."""
    read = _Reader(arrays, prefix)
    floor = read.array("payoffs.floor", float, None, actions)
    payoffs = PayoffModel(read.predictor("payoffs", inputs, floor.size + actions), floor)

    changes = read.predictor("moves", inputs, None)
    source = read.positions("moves.source", -1, inputs, None)
    output = read.positions("moves.output", -1, len(changes.base) // actions, len(source))
    if len(changes.base) < actions:
        raise ValueError("moves.weights lacks the chances of going on")

    chances, factors = read.array("chances", float, None), read.factors("values", len(source))
    if chances.min() < 0 or abs(chances.sum() - 1) > 1e-6:
        raise ValueError("its chances do not sum to 1")
    values = ValueModel(
        read.basis("values", len(source)),
        factors,
        read.array("values.weights", float, len(chances), None, actions, len(factors)),
        read.array("values.deviations", float, payoffs.predictor.weights.shape[1], actions, len(factors)),
    )
    objectives = read.array("objectives", float, len(chances), len(floor))
    prices = read.array("draw_prices", float, len(floor) - 1)
    spending = NOT_FOLLOWED
    if len((grid := saved_grid(arrays, f"{prefix}spending.", len(prices))).cap):
        shares = read.array("spending.shares", float, None)
        spending = SpendModel(
            grid,
            read.array("spending.ratios", float, len(shares), actions, len(prices)),
            shares,
            read.array("spending.overrun_prices", float, len(chances)),
            read.array("spending.worst", float, None, actions, len(prices)),
        )
        if values.weights.shape[1] % levels(grid) or min(spending.ratios.min(), floor[1:].min()) < 0:
            raise ValueError("its values do not fit its levels of spending")
    moves = MoveModel(changes, source, output)
    return PricedRule(payoffs, moves, values, objectives, chances, prices, horizon, spending)
