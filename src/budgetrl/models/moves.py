"""The model of what follows an action: the chance that the episode goes on, and the *afterstate*, which is
the mean of the next state and, where that varies, its spread.

The value of the future is then one function of the afterstate, which all actions share. Two actions differ
by the slope of a smooth function, and not by two noisy fits.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined
from budgetrl.core.request import GOES_ON, TERMINATED
from budgetrl.models.fitting import CHANGE, GOING_ON, Experience, Fitter
from budgetrl.regression.basis import WIDTH
from budgetrl.regression.design import Inputs
from budgetrl.regression.predictor import Output, Predictor, Scratch, predict, take_row
from budgetrl.regression.response import Response

# A spread enters the afterstate if it varies by these parts of its own mean, and of its feature's spread.
_UNEVEN, _NOTICEABLE = 0.3, 0.03


class MoveModel(NamedTuple):
    """Each of an afterstate's E entries is one of the state's features, plus one of the outputs."""

    predictor: Predictor  # outputs: the chance of going on, then the changes
    source: Array  # (E,) feature, or −1 for none
    output: Array  # (E,) or −1 for none

    def means(self, inputs: Array) -> tuple[Array, Array]:
        """The (A, N) chances of going on, and the (A, N, E) afterstates, for (N, d) inputs."""
        outputs, count = self.predictor.means(inputs), 1 + self.output.max(initial=0)
        outputs = outputs.reshape(count, len(outputs) // count, len(inputs))
        kept = np.where(self.source >= 0, inputs[:, self.source], 0)
        changes = np.where(self.output >= 0, outputs[self.output].transpose(1, 2, 0), 0)
        return np.ascontiguousarray(outputs[0]), np.add(kept, changes, order="C")

    def categories(self) -> Array:
        """(E,) the entries that are categories, which pass through unchanged."""
        return self.predictor.basis.is_category[self.source] & (self.source >= 0)


@inlined
def find_afterstates(
    model: MoveModel, inputs: Array, scratch: Scratch, changes: Array, afterstates: Array
) -> None:
    """Fill the (A, E) `afterstates`. The first A of the outputs `changes` are the chances of going on."""
    take_row(model.predictor, inputs, scratch)
    predict(model.predictor, 0, scratch, changes)
    actions = len(afterstates)
    for action in range(actions):
        for j in range(len(model.source)):
            value = inputs[model.source[j]] if model.source[j] >= 0 else 0.0
            if model.output[j] >= 0:
                value += changes[model.output[j] * actions + action]
            afterstates[action, j] = value


def fit_moves(experience: Experience, fit: Fitter) -> MoveModel:
    """An afterstate has an entry for each input, then one for each frequent level of a category that
    changes, and last one for each number whose spread depends on the state or the action."""
    inputs = experience.inputs.where(experience.shows_move)
    table = experience.steps.take(experience.shows_move)
    basis, goes_on, ends = inputs.basis, table.ending == GOES_ON, table.ending == TERMINATED
    going_on = fit(GOING_ON, 0, inputs, Response.binary(~ends)) if ends.any() else None
    outputs = [Output(going_on, 1 - experience.cut_rate)]
    source, output = list(range(len(basis.knots))), [-1] * len(basis.knots)
    spreads: list[Output] = []
    for j, (before, after) in enumerate(zip(table.features.T, table.reached.T, strict=False)):
        if np.array_equal(before[goes_on], after[goes_on], equal_nan=True):
            continue
        if basis.is_category[j]:
            source[j] = -1
            for slot, code in enumerate(basis.knots[j][np.isfinite(basis.knots[j])], j * WIDTH):
                outcome = Response.binary(after[goes_on] == code)
                source, output = [*source, -1], [*output, len(outputs)]
                outputs.append(Output(fit(CHANGE, slot, inputs.where(goes_on), outcome)))
        elif (is_known := goes_on & ~np.isnan(after - before)).any():
            output[j] = len(outputs)
            known, changes = inputs.where(is_known), (after - before)[is_known]
            outputs.append(change := _change(j, known, changes, fit))
            if change.fit:
                spreads += _spread(j, known, abs(changes - change.fit.fitted), after[is_known].std(), fit)
    source += [-1] * len(spreads)
    output += range(len(outputs), len(outputs) + len(spreads))
    predictor = Predictor.of(basis, inputs.parts[0].shape[1], outputs + spreads)
    return MoveModel(predictor, np.array(source, np.int64), np.array(output, np.int64))


def _change(feature: int, inputs: Inputs, changes: Array, fit: Fitter) -> Output:
    if np.ptp(changes) <= 1e-9 * abs(changes[0]):
        return Output(None, changes[0])
    return Output(fit(CHANGE, feature * WIDTH, inputs, Response.additive(changes)))


def _spread(feature: int, inputs: Inputs, errors: Array, scale: float, fit: Fitter) -> list[Output]:
    """The mean size of the (N,) `errors` of a change, or nothing if that is much the same everywhere.

    Values are regressed on the states that were really reached, so they allow for an even spread already.
    """
    least = max(_UNEVEN * errors.mean(), _NOTICEABLE * scale)
    if errors.std() <= least:
        return []
    spread = fit(CHANGE, feature * WIDTH + 1, inputs, Response.additive(errors))
    return [Output(spread)] if spread.fitted.std() > least else []
