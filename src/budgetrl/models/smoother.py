"""The regression of values on afterstates, as a linear map."""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.request import Steps
from budgetrl.core.spec import Spec
from budgetrl.models.fitting import VALUE, Fitter, sorted_inputs, with_step
from budgetrl.models.moves import MoveModel
from budgetrl.regression.basis import Basis
from budgetrl.regression.design import multiplied
from budgetrl.regression.regressor import ActionRole, Regression
from budgetrl.regression.response import Response


def afterstate_regression(
    spec: Spec, moves: MoveModel, table: Steps, weight: Array, targets: Array, fit: Fitter
) -> Regression:
    """Of (N,) `targets` on the afterstates of rows that are sorted by action."""
    afterstates = moves.means(with_step(spec, table.features, table.step))[1]
    afterstates = afterstates[table.action, np.arange(len(weight))]
    inputs = sorted_inputs(spec, Basis.of(afterstates, moves.categories()), afterstates, table.action, weight)
    # Without features, the rare levels of a category get no effects of their own, which the map would lack.
    inputs = inputs._replace(features=np.zeros_like(afterstates))
    return fit(VALUE, 0, inputs, Response.additive(targets), ActionRole.UNKNOWN)


def afterstate_products(going_on: Array, afterstates: Array, basis: Basis, factors: Array) -> Array:
    """(A, D, N) the products that values are linear in, times the chance of going on."""
    products = np.array([multiplied(basis.columns(each), factors) for each in afterstates])
    return products * going_on[:, None].astype(np.float32)


def leverages(regression: Regression, products: Array) -> Array:
    """(A, N) about 1 ÷ (the rows that are like each afterstate), and at most 1, for (A, D, N) `products`."""
    root = regression.design.table(regression.posterior.root).transpose(2, 1, 0).astype(np.float32)
    return np.minimum(
        [
            ((own @ each) ** 2).sum(axis=0) / regression.noise
            for own, each in zip(root, products, strict=True)
        ],
        1,
    )


class Smoother:
    """A regression as a linear map, from targets at its N rows to weights on its D products."""

    def __init__(self, regression: Regression) -> None:
        design, root, weight = regression.design, regression.posterior.root, regression.inputs.weight
        self.row_shares = (weight / weight.sum()).astype(np.float32)
        weighted = design.dense() * (weight / regression.noise).astype(np.float32)
        self._to_weights = weighted.T @ (root @ root.T).astype(np.float32)
        self._to_table = np.ascontiguousarray(design.table(np.eye(len(root))).transpose(2, 1, 0), np.float32)
        self._constant = int(np.flatnonzero(~design.factors.any(axis=1))[0])

    def __call__(self, targets: Array) -> Array:
        """(A, O, D) for (O, N) targets."""
        mean = targets @ self.row_shares
        table = ((targets - mean[:, None]) @ self._to_weights) @ self._to_table
        table[:, :, self._constant] += mean
        return table
