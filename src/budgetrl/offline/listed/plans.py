"""The best policy on a model, where "as logged" is one more action, and the others must clear a hurdle."""

import numpy as np
from scipy import sparse

from budgetrl.base.checks import Array
from budgetrl.core.floors import NO_FLOORS, Floors
from budgetrl.models.dynamics import Dynamics
from budgetrl.models.tables import TableModel
from budgetrl.offline.crossfit import HURDLE, Support
from budgetrl.planning.criteria import thrifty_oracle
from budgetrl.planning.induction import Episodic, mix
from budgetrl.planning.search import Mixture, best_mixture, least_costs


def _preferring(among: Array, wanted: Array) -> Array:
    """(L, S, A) the wanted actions of each state, or all if it has none."""
    return among & (wanted | ~(among & wanted).any(axis=2, keepdims=True))


def _options(
    model: TableModel, visits: Array, support: Support, has_known_costs: Array
) -> tuple[Array, Array]:
    """(L, S, A) the actions that may be favoured, and the usual mixture, given the whole log's `visits`.

    An action with too few visits keeps its logged share, unless the whole log has too few of it.
    """
    logged = _preferring(model.counts > 0, model.has_moves | (model.horizon == 1))
    available = _preferring(logged, visits >= support.min_visits)
    usual = model.mass * (available | (logged & (visits.sum(axis=(0, 1)) >= support.min_visits)))
    usual = np.where(usual.any(axis=2, keepdims=True), usual, model.practice)
    if model.horizon > 1:
        available = logged if support.is_lifted else available
    else:  # A cheaper action must not be lost because its only rows are held out.
        costs = model.payoffs[..., 1:]
        cheapest = costs.min(axis=2, keepdims=True, initial=np.inf, where=available[..., None])
        is_cheaper = (costs < cheapest).any(axis=3)
        is_spared = (support.is_lifted | (visits >= support.min_visits)) & logged.any(axis=2, keepdims=True)
        available |= is_cheaper & is_spared & (logged | ((visits > 0) & has_known_costs))
    return available, usual / usual.sum(axis=2, keepdims=True)


class CautiousPlanner:
    def __init__(self, model: TableModel, visits: Array, support: Support, has_known_costs: Array) -> None:
        layers, states, actions = model.counts.shape
        available, self._usual = _options(model, visits, support, has_known_costs)
        usual = self._usual

        # The standard error of an action's advantage over the usual mixture.
        of_usual = (usual**2 * model.variances).sum(axis=2, keepdims=True)
        variances = (1 - 2 * usual) * model.variances + of_usual
        payoffs = model.payoffs.copy()
        payoffs[..., 0] -= HURDLE * np.sqrt(variances.clip(0)) + 1e-9 * abs(payoffs[..., 0]).max()
        usual_payoffs = np.einsum("lsa,lsap->lsp", usual, model.payoffs)
        payoffs = np.concatenate([payoffs, usual_payoffs[:, :, None]], axis=2)

        pair, place = np.arange(usual.size), np.arange(usual.size) // actions
        options = np.append(pair + place, place * (actions + 1) + actions), np.tile(pair, 2)
        made_of = sparse.csr_array((np.append(available, usual), options))
        moves = made_of @ sparse.vstack(model.moves, "csr")
        self._dynamics = Dynamics(
            model.horizon,
            model.starts / model.starts.sum(),
            np.concatenate([available, np.ones((layers, states, 1), bool)], axis=2),
            np.ascontiguousarray(payoffs[..., 0]),
            np.ascontiguousarray(payoffs[..., 1:]),
            moves.indptr.astype(np.uint32),
            moves.indices.astype(np.uint32),
            moves.data,
            np.ones(model.horizon),
        )

    def best(self, aims: Array, floors: Floors = NO_FLOORS) -> Mixture:
        return best_mixture(thrifty_oracle(Episodic(self._dynamics)), aims, tolerance=1e-5, floors=floors)

    def least_costs(self) -> Array:
        return least_costs(thrifty_oracle(Episodic(self._dynamics)), self._dynamics.cost.shape[3])

    def policy(self, mixture: Mixture) -> Array:
        """(H, S, A)."""
        options = mix(self._dynamics, mixture.corners, mixture.shares).table(self._usual.shape[2] + 1)
        return options[..., :-1] + options[..., -1:] * self._usual
