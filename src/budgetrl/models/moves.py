"""The model of what follows an action: the chance that the episode goes on, and the expected next state.

The value of the future is then one function of that afterstate, which all actions share. Two actions differ
by the slope of a smooth function, and not by two noisy fits.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import allocating_kernel, inlined
from budgetrl.core.steps import GOES_ON, TERMINATED, Steps
from budgetrl.models.fitting import CHANGE, GOING_ON, Fitter
from budgetrl.regression.basis import WIDTH
from budgetrl.regression.design import Inputs
from budgetrl.regression.outcome import Outcome
from budgetrl.regression.predictor import Output, Predictor, Scratch, predict, take_row


class MoveModel(NamedTuple):
    """Each of an afterstate's E entries is one of the state's features, plus one of the outputs."""

    predictor: Predictor  # outputs: the chance of going on, then the changes
    source: Array  # (E,) feature, or −1 for none
    output: Array  # (E,) or −1 for none

    def means(self, inputs: Array) -> tuple[Array, Array]:
        """The (A, N) chances of going on, and the (A, N, E) afterstates, for (N, d) inputs."""
        actions = len(self.predictor.base) // (1 + self.output.max(initial=0))
        return _predicted_moves(
            self, np.array(inputs, float, order="C"), int(actions), self.predictor.scratch()
        )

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


@allocating_kernel
def _predicted_moves(model: MoveModel, inputs: Array, actions: int, scratch: Scratch) -> tuple[Array, Array]:
    going_on, changes = np.empty((actions, len(inputs))), np.empty(len(model.predictor.base))
    afterstates = np.empty((actions, len(inputs), len(model.source)))
    for row in range(len(inputs)):
        find_afterstates(model, inputs[row], scratch, changes, afterstates[:, row])
        for action in range(actions):
            going_on[action, row] = changes[action]
    return going_on, afterstates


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
