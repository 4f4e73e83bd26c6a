"""`Folds` for listed states. A policy is an (H, S, A) array, in which a state may lack an action.

A row is weighted by how often the policy is in its state, and not by the path that led there. So the variance
grows only slowly with the horizon.
"""

from collections.abc import Sequence

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.floors import Floors
from budgetrl.core.labels import Label, Labels
from budgetrl.core.request import GOES_ON
from budgetrl.offline.crossfit import Entries, FoldScore, Support
from budgetrl.offline.evidence import FEW_VISITS, Evidence, check_randomization
from budgetrl.offline.intervals import Usage
from budgetrl.offline.listed.plans import CautiousPlanner
from budgetrl.offline.listed.tables import Pairs, Tally, propensities
from budgetrl.planning.search import Mixture
from budgetrl.policies.choices import Choices
from budgetrl.policies.policy import Policy
from budgetrl.policies.spending_grid import Grid
from budgetrl.policies.strategy import ExpectedPayoffs, Lookup

_NEGLIGIBLE = 1e-6  # probability


class ListedFolds:
    leeway, may_reach = 0.0, False

    def __init__(self, states: Labels, evidence: Evidence) -> None:
        self._evidence, self._states = evidence, states
        self._pairs = pairs = Pairs.of(evidence, len(states))
        self._whole = whole = Tally(evidence, pairs, np.ones(len(pairs.number), bool)).plain()
        folds = range(evidence.folds)
        self._models = [Tally(evidence, pairs, evidence.training(k)).shrunken() for k in folds]
        self._inverse, avoided = propensities(
            pairs.number, whole.mass.reshape(-1, pairs.shape[2]), evidence.weight, evidence.rows.probability
        )
        self.has_overlap = evidence.shows_chance or bool((np.count_nonzero(whole.counts, axis=2) > 1).any())
        if evidence.is_randomized and len(states) > 1:
            named = ", ".join(map(repr, evidence.log._state_titles))
            check_randomization(evidence, self._predicted(), lambda: f"the state ({named})")
        self._has_known_costs = np.isfinite(evidence.known_costs.sum(axis=1))
        self._is_avoided = avoided.reshape(pairs.shape) * (whole.counts == 0)

    def _predicted(self) -> Array:
        """(N,) the share of each row's action in its state, by the other folds."""
        shares = []
        for model in self._models:
            smoothed = model.mass + model.mass.shape[2] * model.mass.sum(axis=(0, 1)) / model.mass.sum()
            shares.append((smoothed / smoothed.sum(axis=2, keepdims=True)).ravel())
        return np.array(shares, np.float32)[self._evidence.fold, self._pairs.number]

    def residuals(self) -> Array:
        payoffs = self._evidence.rows.payoffs
        return payoffs - self._whole.payoffs.reshape(-1, payoffs.shape[1])[self._pairs.number]

    def practice(self, fold: int) -> Array:
        return self._whole.no_policy()

    def blind(self, chances: Array) -> Array:
        return np.broadcast_to(chances, (self._evidence.horizon, *self._pairs.shape[1:]))

    def blind_totals(self, fold: int, chances: Array) -> Array:
        model = self._models[fold]
        starts = model.starts / model.starts.sum()
        if model.horizon == 1:
            return chances @ np.tensordot(starts, model.payoffs[0], 1)
        return np.array([starts @ model.values(self.blind(each))[0] for each in chances])

    def best(self, fold: int, aims: Array, floors: Floors, support: Support) -> tuple[Array, Mixture]:
        planner = CautiousPlanner(self._models[fold], self._whole.counts, support, self._has_known_costs)
        return planner.policy(mixture := planner.best(aims, floors)), mixture

    def least_costs(self, limits: Array, support: Support) -> Array | None:
        planner = CautiousPlanner(self._whole, self._whole.counts, support, self._has_known_costs)
        return None if planner.best(limits).feasible else planner.least_costs()

    def score(self, fold: int, policy: Array, entries: Entries) -> FoldScore:
        evidence, model, whole = self._evidence, self._models[fold], self._whole
        states = self._pairs.shape[1]
        places = entries.step * np.int64(states) + entries.state
        entering = np.bincount(places, evidence.weight[entries.row], model.horizon * states)
        complete = np.array([model.completed(policy, step) for step in range(model.horizon)])
        flows, values = whole.flows(complete, entering.reshape(-1, states)), model.values(complete)

        # Rows with one pair and one next state share their weight and the error in their future.
        held = evidence.held_out(fold)
        pair, goes_on = self._pairs.number[held], evidence.rows.ending[held] == GOES_ON
        keys = pair * np.int64(states + 1) + np.where(goes_on, evidence.rows.reached[held], states)
        outcomes, outcome = np.unique(keys, return_inverse=True)
        pairs, reached = np.divmod(outcomes, states + 1)
        layer, state, action = np.unravel_index(pairs, self._pairs.shape)
        weights, departures = np.zeros((2, len(outcomes)))
        surprises, advantages = np.zeros((2, len(outcomes), values.shape[2]))
        for step in range(model.horizon):
            own = slice(*layer.searchsorted([at := model.layer(step), at + 1]))
            s, a, futures = state[own], action[own], model.futures(step, values[step + 1])
            visits = whole.mass[at].sum(axis=1, keepdims=True)
            shares = flows[step] / np.where(visits > 0, visits, 1)
            after = np.vstack([values[step + 1], 0 * values[0, :1]])[reached[own]]
            weights[own] += shares[s, a]
            departures[own] += shares.sum(axis=1)[s] - shares[s, a]
            surprises[own] += shares[s, a, None] * (after - futures[s, a])
            # Where the practice acts, its frequencies are estimates too, which each row's action corrects.
            totals, left = model.payoffs[at] + futures, shares.sum(axis=1) * (1 - policy[step].sum(axis=1))
            usual = np.einsum("sa,sap->sp", model.practice[at], totals)
            advantages[own] += left[s, None] * (totals[s, a] - usual[s])

        inverse = self._inverse[held]
        errors = evidence.rows.payoffs[held] - model.payoffs.reshape(-1, values.shape[2])[pair]
        errors = weights[outcome, None] * errors + self._pairs.move_weight[held, None] * surprises[outcome]
        own_entries = entries.take(evidence.fold[entries.row] == fold)
        return FoldScore(
            values[own_entries.step, own_entries.state],
            weights[outcome] * inverse,
            errors * inverse[:, None] + advantages[outcome],
            departures[outcome],
            self._usage(model.payoffs, policy, flows / entering.sum()),
        )

    def _usage(self, payoffs: Array, policy: Array, flows: Array) -> Usage:
        """Steps `elsewhere` are left out, since the move that led there has been counted."""
        whole, is_last = self._whole, np.arange(len(flows))[:, None, None] == len(flows) - 1
        untried = np.where(is_last, self._is_avoided, ~whole.has_moves)
        undecided = flows.sum(axis=2) * (1 - policy.sum(axis=2))
        added = (flows - flows.sum(axis=2, keepdims=True) * whole.practice).clip(0)
        thin = added * (whole.counts < FEW_VISITS)
        return Usage(
            flows.sum(axis=(0, 1)),
            thin[:, :-1].sum(),
            (flows * untried)[:, :-1].sum(),
            np.tensordot(thin.sum(axis=0)[:-1], payoffs[0, :-1], 2),
            undecided[:, :-1].sum(),
        )

    def mixing_effect(self, policies: Sequence[Array]) -> float:
        """There is none, since `averaged` visits each pair as often as they do on average."""
        return 0.0

    def states_after(self, rows: Array) -> Array:
        layer, pair = np.divmod(self._pairs.number[rows], self._whole.counts[0].size)
        states = np.zeros(len(rows), np.int32)
        draws = np.random.default_rng(self._evidence.seed).random(len(rows))
        for at in np.unique(layer):
            moves, own = self._whole.moves[at], layer == at
            cumulative = np.append(0, moves.data.cumsum())
            first, end = moves.indptr[[pair[own], pair[own] + 1]]
            low, high = cumulative[first], cumulative[end]
            drawn = cumulative.searchsorted(low + draws[own] * (high - low))
            states[own] = moves.indices[(drawn - 1).clip(first, end - 1)]
        return states

    def _flows_from_start(self, policy: Array) -> Array:
        entering = np.zeros(policy.shape[:2])
        entering[0] = self._whole.starts / self._whole.starts.sum()
        return self._whole.flows(policy, entering)

    def averaged(self, policies: Sequence[Array]) -> Policy:
        """In each state, a fold's policy counts as often as it goes there, if its rows show that state."""
        total = np.zeros(policies[0].shape)
        for policy, model in zip(policies, self._models, strict=True):
            flows = self._flows_from_start(policy) + 1e-30 * policy
            total += flows * model.counts.any(axis=2, keepdims=True)
        total = np.where(total.any(axis=2, keepdims=True), total, self._whole.counts.sum(axis=0))[:, :-1]
        total *= total > _NEGLIGIBLE * total.sum(axis=2, keepdims=True)
        sums = total.sum(axis=2, keepdims=True)
        lookup = Lookup(Choices.dense(total / np.where(sums > 0, sums, 1)), Grid.none())
        actions, log = self._evidence.actions, self._evidence.log
        return Policy(lookup, self._states, actions, len(total), log.cost_names, log._state_titles)

    def expected_payoffs(self, min_visits: int) -> ExpectedPayoffs:
        """What a one-step policy needs to keep its limit on a table, from all the rows."""
        model = Tally(self._evidence, self._pairs, np.ones(len(self._pairs.number), bool)).shrunken()
        counts = model.counts[0, :-1].T
        is_open = (counts > 0) | self._has_known_costs[:, None]
        return ExpectedPayoffs(model.payoffs[0, :-1].T, is_open, counts < min_visits)

    def thin_states(self, policies: list[Array], min_visits: int) -> tuple[list[Label], float]:
        """Those with no action that has `min_visits`, the most visited first; and the steps spent in them."""
        rows, whole = self._evidence.rows, self._whole
        visits = sum(self._flows_from_start(each).sum(axis=2) for each in policies) / len(policies)
        entered = whole.counts.sum(axis=(0, 2)) > 0
        entered[rows.reached[(rows.ending == GOES_ON) & (rows.step + 1 < whole.horizon)]] = True
        is_thin = (whole.counts.max(axis=2) < min_visits) & (entered if len(whole.moves) == 1 else visits > 0)
        by_state = (visits * is_thin).sum(axis=0)[:-1]
        thin = sorted(np.flatnonzero(is_thin.any(axis=0)[:-1]), key=lambda state: -by_state[state])
        return [self._states[state] for state in thin], float(by_state.sum())
