"""Several fits as one set of arrays, which compiled code evaluates for a row of features."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import index, inlined, inlined_sum, kernel
from budgetrl.regression.basis import Basis, expand, first_above
from budgetrl.regression.exposure import NO_EXPOSURE, Exposure
from budgetrl.regression.projection import COMPONENTS, REACH
from budgetrl.regression.regressor import Regression
from budgetrl.regression.terms import Cut

_LEVEL_SPREAD = (
    0.4  # What is learned about one rare level, or one direction of a vector, is seldom of use again.
)


class Output(NamedTuple):
    """scale·(a fit's mean), or without a fit, `scale` itself. An exposure multiplies either."""

    fit: Regression | None
    scale: Array | float = 1.0  # or (A,)
    exposure: Exposure = NO_EXPOSURE


class Draws(NamedTuple):
    """How to draw from a posterior."""

    number: int
    spread: float  # how far from the mean they lie, as a part of how far the posterior's own would
    rng: np.random.Generator
    incidental: float = 1.0  # the part of that for the weights that every action teaches alike


class Predictor(NamedTuple):
    """For O outputs and A actions. Draw 0 is the posterior mean, and the S others are random."""

    basis: Basis
    factors: Array  # (D, 3) positions among the basis's columns
    codes: Array  # of the levels that have effects of their own: feature by feature, rising, then infinity
    first_code: Array  # (d + 1,) each feature's place in `codes`
    weights: Array  # (D + codes, 1 + S, O·A). The row for infinity serves the levels that were not seen.
    is_logistic: Array  # (O·A,)
    base: Array  # (O·A,)
    unit: Array  # (O·A,)
    slopes: Array  # (V, O·A) on the vectors' numbers, in every draw
    cuts: Array  # (C, 3) a feature, a threshold, and 1 to be above it or 0. Their columns follow the basis's.
    exposures: Array  # (O·A, 3) each an `Exposure`, or empty if no output has one

    @classmethod
    def of(
        cls, basis: Basis, actions: int, outputs: Sequence[Output], how: Draws | None = None
    ) -> "Predictor":
        draws, spread, rng, incidental = how or Draws(0, 0.0, np.random.default_rng(0))
        fits = {o: each.fit for o, each in enumerate(outputs) if each.fit}
        own_factors, width = {}, 1 + basis.values[:, 0].size
        cuts: list[Cut] = []
        for o, fit in fits.items():
            own_factors[o] = fit.design.factors + len(cuts) * (fit.design.factors >= width)
            cuts += fit.design.cuts
        factors = np.unique(np.vstack([np.zeros((1, 3), np.int64), *own_factors.values()]), axis=0)
        row_of = {each: row for row, each in enumerate(map(tuple, factors.tolist()))}
        codes = [_codes_of(fits.values(), j) for j in range(len(basis.knots))]
        first_code = np.append(0, np.cumsum([len(each) for each in codes])).astype(np.int64)

        weights = np.zeros((len(factors) + first_code[-1], 1 + draws, len(outputs), actions), np.float32)
        slopes = np.zeros((len(basis.projection.centre), len(outputs), actions), np.float32)
        is_logistic = np.zeros((len(outputs), actions), bool)
        base, unit = np.zeros((2, len(outputs), actions))
        base[:] = [np.broadcast_to(each.scale, actions) for each in outputs]
        for o, fit in fits.items():
            mean, root = fit.posterior
            root = root * np.where(fit.is_incidental, incidental, 1)[:, None]
            deviations = np.column_stack([0 * mean, root @ rng.standard_normal((len(mean), draws))])
            rows = [row_of[each] for each in map(tuple, own_factors[o].tolist())]
            weights[rows, :, o] = fit.design.table(mean[:, None] + spread * deviations)
            for j, levels in fit.levels.items():
                own = np.where(np.isin(codes[j], levels.codes), levels.codes.searchsorted(codes[j]), -1)
                table = weights[len(factors) + first_code[j] :][: len(own), :, o]
                table += levels.effects()[own, None]
                table[:, 1:] += _LEVEL_SPREAD * spread * levels.deviations(draws, rng)[own]
            if fit.slopes:
                slopes[:, o] = np.hstack([each.effects for each in fit.slopes]).T
                doubt = np.sum([each.deviations(draws, rng) for each in fit.slopes], axis=0)
                weights[row_of[0, 0, 0], 1:, o] += _LEVEL_SPREAD * spread * doubt
            is_logistic[o] = fit.outcome.is_logistic
            base[o], unit[o] = base[o] * fit.outcome.base, base[o] * fit.outcome.unit
        flat = weights.reshape(*weights.shape[:2], -1), is_logistic.ravel(), base.ravel(), unit.ravel()
        exposures = np.repeat([each.exposure for each in outputs], actions, axis=0)
        exposures = exposures if exposures[:, 0].max() >= 0 else np.zeros((0, 3))
        others = slopes.reshape(-1, base.size), np.array(cuts, float).reshape(-1, 3), exposures
        return cls(basis, factors, np.concatenate([[], *codes]), first_code, *flat, *others)

    def means(self, rows: Array) -> Array:
        """(O·A, N) for (N, d) features."""
        outputs = np.empty((len(rows), len(self.base)))
        _predict_all(self, np.require(rows, float, ["C", "W"]), self.scratch(), outputs)
        return outputs.T

    def draws(self, rows: Array) -> Array:
        """(1 + S, O·A, N). The draws are taken as further outputs, so that one pass gives them all."""
        count, draws, outputs = self.weights.shape
        links = (np.tile(each, draws) for each in (self.is_logistic, self.base, self.unit))
        others = self.slopes, self.cuts, np.tile(self.exposures, (draws, 1))
        wide = Predictor._make([*self[:4], self.weights.reshape(count, 1, -1), *links, *others])
        return wide.means(rows).reshape(draws, outputs, len(rows))

    def scratch(self) -> "Scratch":
        columns = np.zeros(1 + self.basis.values[:, 0].size + len(self.cuts), np.float32)
        rows, sums = len(self.factors) + len(self.basis.knots), np.zeros(self.weights.shape[2], np.float32)
        offsets = np.zeros((len(self.basis.projection.spans), self.slopes.shape[1]), np.float32)
        directions = np.ascontiguousarray(
            np.vstack([self.basis.projection.axes.T, self.slopes.T]), np.float32
        )
        is_used, numbers = np.count_nonzero(directions, axis=1) > 0, np.zeros(len(self.slopes), np.float32)
        of_weights = np.zeros(rows, np.int64), np.zeros(rows, np.float32), sums, np.ones(len(sums))
        return Scratch(
            np.zeros(len(self.basis.knots)), directions, is_used, numbers, offsets, columns, *of_weights
        )


def _codes_of(fits: Iterable[Regression], feature: int) -> Array:
    own = [fit.levels[feature].codes for fit in fits if feature in fit.levels]
    return np.unique(np.concatenate([*own, [np.inf]])) if own else np.zeros(0)


class Scratch(NamedTuple):
    """Scratch space, since kernels that run once a step cannot allocate."""

    inputs: Array  # (d,) after the projection
    directions: Array  # (COMPONENTS + O·A, V) the projection's axes, and then the slopes
    is_used: Array  # (COMPONENTS + O·A,) whether a direction is other than 0
    numbers: Array  # (V,) centred and scaled
    offsets: Array  # (n, O·A) what each vector's slopes add
    columns: Array
    rows: Array  # of the weights that apply
    values: Array  # that multiply them
    sums: Array
    exposed: Array  # (O·A,) what multiplies each output


@inlined_sum
def _dot(left: Array, right: Array) -> np.float32:
    total = np.float32(0)
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@inlined
def _project(predictor: Predictor, row: Array, scratch: Scratch, first: int) -> int:
    """As `Projection` does, for the vectors from the row's position `first` on. Returns that one's place."""
    projection = predictor.basis.projection
    spans, centre, scale = projection.spans, projection.centre, projection.scale
    inputs, j, shift, at, place = scratch.inputs, 0, 0, 0, first
    for k in range(len(spans)):
        start, length, offsets = spans[k, 0], spans[k, 1] - spans[k, 0], scratch.offsets[k]
        for before in range(j, start - shift):
            inputs[before] = row[before + shift]
        j = start - shift
        if start < first:
            place -= length - COMPONENTS
        else:
            given, middle, numbers = row[start:], centre[at:], scratch.numbers[:length]
            for i in range(len(numbers)):
                numbers[i] = min(max((given[i] - middle[i]) * scale[k], -REACH), REACH)
            for c in range(len(scratch.directions)):
                counts = scratch.is_used[c] and given[0] == given[0]
                value = _dot(numbers, scratch.directions[c, at:]) if counts else np.float32(0)
                if c < COMPONENTS:
                    inputs[j + c] = value
                else:
                    offsets[c - COMPONENTS] = value
        j, shift, at = j + COMPONENTS, shift + length - COMPONENTS, at + length
    for after in range(j, len(inputs)):
        inputs[after] = row[after + shift]
    return place


@inlined
def _start_sums(offsets: Array, first: int, stride: int, sums: Array) -> None:
    """With what the vectors add to every `stride`-th output from the `first`. It repeats for each draw."""
    for k in range(len(sums)):
        sums[k] = 0.0
    for vector in range(len(offsets)):
        output = first
        for k in range(len(sums)):
            sums[k] += offsets[vector, index(output)]
            output = output + stride if output + stride < offsets.shape[1] else first


@inlined
def take_row(predictor: Predictor, given: Array, scratch: Scratch, first: int = 0) -> None:
    """Prepare `scratch` for `predict`. The features before the `first` are those of the last row."""
    features, begin = scratch.inputs, _project(predictor, given, scratch, first)
    expand(predictor.basis, features, scratch.columns, begin)
    products, cuts, exposures = len(predictor.factors), predictor.cuts, predictor.exposures
    for c in range(len(cuts)):
        value = features[int(cuts[c, 0])]
        passes = value > cuts[c, 1] if cuts[c, 2] else value <= cuts[c, 1]
        scratch.columns[len(scratch.columns) - len(cuts) + c] = 1.0 if passes else 0.0
    for k in range(len(exposures)):
        value = features[int(exposures[k, 0])] if exposures[k, 0] >= 0 else 1.0
        scratch.exposed[k] = min(max(value, 0.0), exposures[k, 2]) if value == value else exposures[k, 1]
    for row in range(products):
        factors = predictor.factors[row]
        left, middle, right = index(factors[0]), index(factors[1]), index(factors[2])
        scratch.rows[row] = row
        scratch.values[row] = scratch.columns[left] * scratch.columns[middle] * scratch.columns[right]
    for j in range(begin, len(predictor.first_code) - 1):
        low, high = predictor.first_code[j], predictor.first_code[j + 1]
        scratch.rows[products + j], scratch.values[products + j] = 0, 0.0
        if low < high:
            code = -1.0 if features[j] != features[j] else features[j]
            place = max(first_above(predictor.codes, low, high, code) - 1, low)
            scratch.rows[products + j] = products + (place if predictor.codes[place] == code else high - 1)
            scratch.values[products + j] = 1.0


@inlined
def predict(predictor: Predictor, draw: int, scratch: Scratch, outputs: Array) -> None:
    """Fill the (O·A,) `outputs` for the row that was last taken."""
    sums = scratch.sums
    _start_sums(scratch.offsets, 0, 1, sums)
    for i in range(len(scratch.rows)):
        weights, value = predictor.weights[scratch.rows[i], draw], scratch.values[i]
        for k in range(len(sums)):
            sums[k] += value * weights[k]
    for k in range(len(sums)):
        outputs[k] = linked(predictor, scratch, k, sums[k])


@inlined
def linked(predictor: Predictor, scratch: Scratch, output: int, linear: float) -> float:
    mean = float(linear)
    if predictor.is_logistic[output]:
        mean = 1 / (1 + math.exp(min(-mean, 80.0)))
    return (predictor.base[output] + predictor.unit[output] * mean) * scratch.exposed[output]


@inlined
def sum_draws(predictor: Predictor, action: int, actions: int, scratch: Scratch, sums: Array) -> None:
    """Fill the ((1 + S)·O,) `sums` with one action's outputs in every draw, before they are `linked`."""
    weights = predictor.weights.reshape(len(predictor.weights), len(sums) * actions)
    _start_sums(scratch.offsets, action, actions, sums)
    for i in range(len(scratch.rows)):
        row, value = weights[scratch.rows[i]], scratch.values[i]
        if actions == 1:  # The compiler makes this loop several times as fast.
            for k in range(len(sums)):
                sums[k] += value * row[k]
        else:
            for k in range(len(sums)):
                sums[k] += value * row[k * actions + action]


@kernel
def _predict_all(predictor: Predictor, rows: Array, scratch: Scratch, outputs: Array) -> None:
    for row in range(len(rows)):
        take_row(predictor, rows[row], scratch)
        predict(predictor, 0, scratch, outputs[row])
