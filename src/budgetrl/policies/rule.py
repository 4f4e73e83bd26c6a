"""How to act on features: predict each action's payoffs and what it leads to, and take the best at a price.

    score = reward + bonus − prices·costs + (chance of going on)·value(afterstate)

An *afterstate* is the next state's mean and spread. Each pair of a price vector and a posterior draw picks an
action. Under a cap on every episode, there is a value for each level of spending, and a price on going
over.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, kernel, short_range
from budgetrl.models.described import UNDESCRIBED, ActionModel, find_described_payoffs, is_described
from budgetrl.models.moves import MoveModel, find_afterstates
from budgetrl.models.payoffs import PayoffModel, find_payoffs
from budgetrl.policies.choices import Choices
from budgetrl.policies.spend_model import NOT_FOLLOWED, SpendModel, find_next_levels
from budgetrl.policies.spending_grid import Grid, fits, levels
from budgetrl.policies.strategy import ExpectedPayoffs, Requests, Strategy
from budgetrl.regression.basis import Basis, expand
from budgetrl.regression.predictor import Predictor, Scratch, sum_draws, take_row

# An action's bonus is these parts of the draws' spread, and of one draw's own deviation.
OPTIMISM, _RANDOMNESS = 0.6, 0.15
LONG_EPISODE = 1000  # steps. Where the problem never ends, a rule is always at the first of so many.


class ValueModel(NamedTuple):
    """The priced value of what follows an afterstate, for each of k price vectors."""

    basis: Basis  # of afterstates
    factors: Array  # (D, 3)
    weights: Array  # (k, L·levels, A, D) with 1 to L steps to follow. With more, the last serves.
    deviations: Array  # (1 + S, A, D) for each posterior draw


class PricedRule(NamedTuple):
    payoffs: PayoffModel
    moves: MoveModel
    values: ValueModel
    objectives: Array  # (k, 1 + M): the weight on reward, then the prices
    chances: Array  # (k,)
    draw_prices: Array  # (M,) at which a draw's deviation in cost counts as one in reward
    horizon: int
    spending: SpendModel = NOT_FOLLOWED
    actions: ActionModel = UNDESCRIBED


def fitting_actions(rule: PricedRule, steps: Array, spent: Array) -> Array | bool:
    """(N, A) the actions whose worst case stays within the cap on every episode, given (N, M) spent."""
    if not len((model := rule.spending).grid.cap):
        return True
    return fits(spent[:, None], model.worst[np.minimum(steps, len(model.worst) - 1)], model.grid.cap)


class Workspace(NamedTuple):
    """Scratch space for one caller at a time."""

    inputs: Array  # the features, and then the step if outcomes depend on it, and any action features
    payoff_scratch: Scratch
    sizes: Array  # the payoff predictor's outputs
    sums: Array  # its outputs in every draw, before they are linked
    payoffs: Array  # (1 + S, 1 + M, K)
    move_scratch: Scratch
    changes: Array  # the move predictor's outputs
    afterstates: Array  # (A, E)
    columns: Array  # of an afterstate
    products: Array  # (D,)
    bonuses: Array  # (1 + S, K) for each draw, and 0 for the mean
    futures: Array  # (k, K)
    charges: Array  # (K,) the surcharges on each action's mean costs
    next_levels: Array  # (A, branches)
    level_chances: Array  # like those, with 0 for the unused
    chances: Array  # (K,) the answer

    @classmethod
    def of(cls, rule: PricedRule, most: int = 0) -> "Workspace":
        """For requests with so many actions at `most`, if those are not listed."""
        (payoffs, floor), moves, values = rule.payoffs, rule.moves.predictor, rule.values
        draws, actions = payoffs.weights.shape[1], floor.shape[1]
        most = max(most, actions)
        return cls(
            inputs=np.zeros(payoffs.basis.width),
            payoff_scratch=payoffs.scratch(),
            sizes=np.zeros(len(payoffs.base)),
            sums=np.zeros(draws * len(payoffs.base), np.float32),
            payoffs=np.zeros((draws, len(floor), most)),
            move_scratch=moves.scratch(),
            changes=np.zeros(len(moves.base)),
            afterstates=np.zeros((actions, len(rule.moves.source))),
            columns=np.zeros(1 + values.basis.values[:, 0].size, np.float32),
            products=np.zeros(len(values.factors)),
            bonuses=np.zeros((draws, most)),
            futures=np.zeros((len(rule.chances), most)),
            charges=np.zeros(most),
            next_levels=np.zeros((actions, rule.spending.most_branches()), np.int32),
            level_chances=np.zeros((actions, rule.spending.most_branches()), np.float32),
            chances=np.zeros(most),
        )


@inlined
def _add_futures(rule: PricedRule, steps_to_follow: int, work: Workspace) -> None:
    values, count = rule.values, levels(rule.spending.grid)
    at = min(steps_to_follow * count, values.weights.shape[1]) - count
    find_afterstates(rule.moves, work.inputs, work.move_scratch, work.changes, work.afterstates)
    for action in range(len(work.chances)):
        expand(values.basis, work.afterstates[action], work.columns)
        for row in range(len(values.factors)):
            first, second, third = values.factors[row, 0], values.factors[row, 1], values.factors[row, 2]
            product = work.columns[first] * work.columns[second] * work.columns[third]
            work.products[row] = work.changes[action] * product
        for k in range(len(work.futures)):
            for j in range(work.next_levels.shape[1]):
                if work.level_chances[action, j] > 0:
                    weights = values.weights[k, at + work.next_levels[action, j], action]
                    work.futures[k, action] += work.level_chances[action, j] * _dot(weights, work.products)
        for draw in range(1, len(work.bonuses)):
            work.bonuses[draw, action] += _dot(values.deviations[draw, action], work.products)


@inlined
def _start_futures(rule: PricedRule, spent: Array, work: Workspace) -> None:
    """Find each action's next levels from the mean's `work.sizes`, and charge for going over the cap."""
    model, over = rule.spending, levels(rule.spending.grid) - 1
    for action in range(len(work.chances)):
        reached, chances, overrun = work.next_levels[action], work.level_chances[action], 0.0
        found = find_next_levels(model, rule.payoffs.floor, work.sizes, action, spent, reached, chances)
        for j in range(len(chances)):
            chances[j] = chances[j] if j < found else 0.0
            overrun += chances[j] * (reached[j] == over)
        for k in range(len(rule.chances)):
            work.futures[k, action] = -overrun * model.overrun_prices[k] if over else 0.0


@inlined
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@inlined
def _priced_deviation(rule: PricedRule, draw: int, action: int, work: Workspace) -> float:
    deviation = work.payoffs[draw, 0, action] - work.payoffs[0, 0, action]
    for i in short_range(len(rule.draw_prices)):
        deviation -= rule.draw_prices[i] * (
            work.payoffs[draw, 1 + i, action] - work.payoffs[0, 1 + i, action]
        )
    return deviation


@inlined
def _surcharge(surcharges: Array, action: int, work: Workspace) -> None:
    """Add an account's (M,) surcharges to the prices of an action's costs, in the mean and in each draw."""
    work.charges[action] = 0.0
    for i in range(len(surcharges)):
        mean = work.payoffs[0, 1 + i, action]
        work.charges[action] += surcharges[i] * mean
        for draw in range(1, len(work.bonuses)):
            work.bonuses[draw, action] -= surcharges[i] * (work.payoffs[draw, 1 + i, action] - mean)


@inlined
def _deviations_to_bonuses(table: Array, actions: int) -> None:
    """In place. Uncertainty that all actions share is no reason to try any, so it is taken off first."""
    draws = len(table)
    for draw in range(1, draws):
        shared = 0.0
        for action in range(actions):
            shared += table[draw, action]
        shared /= actions
        for action in range(actions):
            table[draw, action] -= shared
    for action in range(actions):
        squares = 0.0
        for draw in range(1, draws):
            squares += table[draw, action] ** 2
        optimism = OPTIMISM * math.sqrt(squares / max(draws - 1, 1))
        for draw in range(1, draws):
            table[draw, action] = optimism + _RANDOMNESS * table[draw, action]


@inlined
def score_of(rule: PricedRule, k: int, draw: int, action: int, work: Workspace) -> float:
    score = rule.objectives[k, 0] * (work.payoffs[0, 0, action] + work.bonuses[draw, action])
    score += work.futures[k, action] - work.charges[action]
    for i in short_range(rule.objectives.shape[1] - 1):
        score -= rule.objectives[k, 1 + i] * work.payoffs[0, 1 + i, action]
    return score


@inlined
def find_chances(
    rule: PricedRule,
    step: int,
    features: Array,
    action_features: Array,
    surcharges: Array,
    spent: Array,
    allowed: Array,
    work: Workspace,
) -> None:
    """Fill `work.chances` with the probability of each action. At least one of the (K,) must be `allowed`."""
    for j in range(len(work.inputs)):
        work.inputs[j] = features[j] if j < len(features) else step
    draws, actions, scratch = len(work.bonuses), len(allowed), work.payoff_scratch
    if is_described(rule.actions, work.inputs, action_features):
        find_described_payoffs(
            rule.payoffs,
            rule.actions,
            work.inputs,
            action_features,
            actions,
            scratch,
            work.sums[: draws * (1 + len(rule.payoffs.floor))],
            work.payoffs,
        )
    else:
        take_row(rule.payoffs.predictor, work.inputs, scratch)
        sum_draws(rule.payoffs.predictor, 0, 1, scratch, work.sums)
        for draw in range(draws):
            find_payoffs(
                rule.payoffs, scratch, work.sums[draw * len(work.sizes) :], work.sizes, work.payoffs[draw]
            )
            if draw == 0:
                _start_futures(rule, spent, work)
    for action in range(actions):
        work.chances[action] = 0.0
        for draw in range(draws):
            work.bonuses[draw, action] = _priced_deviation(rule, draw, action, work)
    for action in range(min(actions, len(surcharges))):
        _surcharge(surcharges[action], action, work)
    if step + 1 < rule.horizon:
        _add_futures(rule, rule.horizon - 1 - step, work)
    _deviations_to_bonuses(work.bonuses, actions)

    first = min(draws - 1, 1)  # The mean itself acts only where there are no draws.
    for k in range(len(rule.chances)):
        for draw in range(first, draws):
            best, chosen = -np.inf, -1
            for action in range(actions):
                score = score_of(rule, k, draw, action, work)
                if allowed[action] and (chosen < 0 or score > best):
                    best, chosen = score, action
            work.chances[chosen] += rule.chances[k] / (draws - first)


class Appraisal(NamedTuple):
    """Of N states."""

    chances: Array  # (N, A)
    values: Array  # (N,) the best score without a bonus, at the first prices
    payoffs: Array  # (1 + M, A, N) means. The reward includes a bonus, for which the draws take turns.
    rewards: Array  # (A, N) without it
    futures: Array  # (A, N) the value of what follows, net of its priced costs


def appraised(
    rule: PricedRule,
    steps: Array,
    rows: Array,
    spent: Array,
    allowed: Array,
    action_features: Array | None = None,
) -> Appraisal:
    """For (N, d) features. With a further column, that is the step on which the outcomes depend."""
    count, actions = allowed.shape
    payoffs = np.zeros((len(rule.payoffs.floor), actions, count))
    result = Appraisal(
        np.zeros(allowed.shape), np.full(count, -np.inf), payoffs, *np.zeros((2, actions, count))
    )
    described = np.zeros((count, 0, 0)) if action_features is None else action_features
    rows, described, spent = (np.require(each, float, ["C", "W"]) for each in (rows, described, spent))
    requests = np.array(steps, np.int64), rows, described, spent, np.array(allowed, order="C")
    _appraise(rule, *requests, Workspace.of(rule, actions), result)
    return result


@kernel
def _appraise(
    rule: PricedRule,
    steps: Array,
    rows: Array,
    described: Array,
    spent: Array,
    allowed: Array,
    work: Workspace,
    result: Appraisal,
) -> None:
    draws = len(work.bonuses)
    for row in range(len(rows)):
        actions = allowed.shape[1]
        while (
            actions > rule.payoffs.floor.shape[1] and not allowed[row, actions - 1]
        ):  # They only pad the table.
            actions -= 1
        find_chances(
            rule, steps[row], rows[row], described[row], spent[:0], spent[row], allowed[row, :actions], work
        )
        for action in range(actions):
            result.chances[row, action] = work.chances[action]
            if allowed[row, action]:
                result.values[row] = max(result.values[row], score_of(rule, 0, 0, action, work))
            for i in range(len(result.payoffs)):
                result.payoffs[i, action, row] = work.payoffs[0, i, action]
            result.rewards[action, row] = work.payoffs[0, 0, action]
            for k in range(len(rule.chances)):
                result.futures[action, row] += rule.chances[k] * work.futures[k, action]
            result.payoffs[0, action, row] += work.bonuses[draws - 1 - row % max(draws - 1, 1), action]


@dataclass(frozen=True, eq=False)
class Greedy(Strategy):
    """The best offered action by a rule's scores, in states that it need never have seen."""

    rule: PricedRule
    declared: Array  # the spec's (1 or H, A) mask
    time_varying: bool

    def choose(self, requests: Requests) -> Choices:
        allowed = self._allowed(requests)
        is_stuck = ~allowed.any(axis=1, keepdims=True)
        return Choices.dense(self._appraised(requests, allowed | is_stuck).chances * ~is_stuck)

    def expected(self, requests: Requests) -> ExpectedPayoffs:
        found = self._appraised(requests, np.ones(requests.offered.shape, bool))
        return ExpectedPayoffs.among(self._allowed(requests).T, found.payoffs, found.futures)

    def _appraised(self, requests: Requests, allowed: Array) -> Appraisal:
        steps, states, spent, _, described = requests
        return appraised(self.rule, steps, states, spent, allowed, described)

    @property
    def reads_action_features(self) -> bool:
        return len(self.rule.actions.layout) > 0

    def _allowed(self, requests: Requests) -> Array:
        declared = self.declared[np.minimum(requests.steps, len(self.declared) - 1)]
        return requests.offered & declared & fitting_actions(self.rule, requests.steps, requests.spent)

    @property
    def grid(self) -> Grid:
        return self.rule.spending.grid

    @property
    def predictor(self) -> Predictor:
        return self.rule.payoffs.predictor
