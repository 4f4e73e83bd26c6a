"""The model of what follows an action: the chance that the episode goes on, and the expected next state.

The value of the future is then one function of that afterstate, which all actions share. Two actions differ
by the slope of a smooth function, and not by two noisy fits.
"""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.steps import GOES_ON, TERMINATED, Steps
from budgetrl.learners.features.fitting import Fitter
from budgetrl.learners.features.plan import CHANGE, GOING_ON
from budgetrl.policies.rule import MoveModel
from budgetrl.regression.basis import WIDTH
from budgetrl.regression.design import Inputs
from budgetrl.regression.outcome import Outcome
from budgetrl.regression.predictor import Output, Predictor


def fit_moves(inputs: Inputs, table: Steps, cut_rate: float, fit: Fitter) -> MoveModel:
    """An afterstate has an entry for each input, and then one for each frequent level of a category that
    changes. `cut_rate` is the chance per step that an episode is truncated or abandoned."""
    basis, goes_on, ends = inputs.basis, table.ending == GOES_ON, table.ending == TERMINATED
    outputs = [Output(fit(GOING_ON, 0, inputs, Outcome.binary(~ends)) if ends.any() else None, 1 - cut_rate)]
    source, output = list(range(len(basis.knots))), [-1] * len(basis.knots)
    for j, (before, after) in enumerate(zip(table.features.T, table.reached.T, strict=False)):
        if np.array_equal(before[goes_on], after[goes_on], equal_nan=True):
            continue
        if basis.is_category[j]:
            source[j] = -1
            for slot, code in enumerate(basis.knots[j][np.isfinite(basis.knots[j])], j * WIDTH):
                outcome = Outcome.binary(after[goes_on] == code)
                source, output = [*source, -1], [*output, len(outputs)]
                outputs.append(Output(fit(CHANGE, slot, inputs.where(goes_on), outcome)))
        elif (is_known := goes_on & ~np.isnan(after - before)).any():
            output[j] = len(outputs)
            outputs.append(_change(j, inputs.where(is_known), (after - before)[is_known], fit))
    predictor = Predictor.of(basis, inputs.parts[0].shape[1], outputs)
    return MoveModel(predictor, np.array(source, np.int64), np.array(output, np.int64))


def _change(feature: int, inputs: Inputs, changes: Array, fit: Fitter) -> Output:
    if np.ptp(changes) <= 1e-9 * abs(changes[0]):
        return Output(None, changes[0])
    return Output(fit(CHANGE, feature * WIDTH, inputs, Outcome.additive(changes)))


def afterstate_categories(moves: MoveModel) -> Array:
    """(E,) the entries that are categories, which pass through unchanged."""
    return moves.predictor.basis.is_category[moves.source] & (moves.source >= 0)
