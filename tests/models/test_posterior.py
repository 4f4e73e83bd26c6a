"""What the model of listed states shares, on experience whose truth is known."""

import numpy as np
import pytest
from scipy.special import gammaln

import budgetrl as brl
from budgetrl.core.request import Outcome
from budgetrl.models.counts import Counts, count, is_full
from budgetrl.models.positions import positions_of
from budgetrl.models.posterior import posterior
from budgetrl.models.successors import _log_rising
from budgetrl.models.summary import summarise

WAYS = [(-1, 0), (0, 1), (1, 0), (0, -1)]
CELLS = [(row, column) for row in range(6) for column in range(6)]
PIT, SLIP = (2, 3), 0.2


def moved(cell, way):
    reached = cell[0] + WAYS[way][0], cell[1] + WAYS[way][1]
    return reached if reached in CELLS else cell


def walks(tries, left_out=()):
    """Rows of a state, an action, a reward, a cost, the next state and whether it ended."""
    rng = np.random.default_rng(0)
    for cell in CELLS:
        for action in range(4):
            for _ in range(tries * (cell != PIT and (cell, action) not in left_out)):
                reached = moved(cell, rng.integers(4) if rng.random() < SLIP else action)
                yield cell, action, 0.0, float(reached == PIT), reached, reached == PIT


def fitted(states, rows, actions=4, horizon=10):
    spec = brl.Spec(states, actions, horizon, reward_range=(0, 1), max_cost=1)
    counts = Counts.empty(spec, np.inf)
    for state, action, reward, cost, reached, ends in rows:
        counts = counts.grown() if is_full(counts) else counts
        state, reached = spec.states.index(state), spec.states.index(reached)
        count(counts, Outcome(0, state, action, reward, np.array([cost]), reached, ends, True, -1, []), 1.0)
    shape = counts.visits.shape
    return posterior(summarise(counts), np.ones(shape, bool), np.ones((*shape, 1)), positions_of(spec.states))


def chances(model, states, state, action):
    branches = model.branches
    mine = branches.pair == states.index(state) * model.payoffs.shape[2] + action
    return dict(
        zip(states, np.bincount(branches.reached[mine], branches.chance[mine], len(states)), strict=True)
    )


def test_untried_actions_beside_a_pit_are_known_from_tuples_in_any_order():
    states, beside = [CELLS[i] for i in np.random.default_rng(1).permutation(36)], (2, 2)
    model = fitted(states, walks(12, [(beside, action) for action in range(4)]))
    assert model.payoffs[0, states.index(beside), :, 1] == pytest.approx([0.05, 0.8, 0.05, 0.05], rel=0.4)
    falls = (model.branches.pair == states.index(beside) * 4 + 1) & model.branches.ends
    assert model.branches.chance[falls].sum() == pytest.approx(0.8, abs=0.07)  # a wall may be in the way


def test_a_wall_that_one_action_met_blocks_the_others_too():
    states = list(range(36))
    rows = [(CELLS.index(row[0]), *row[1:4], CELLS.index(row[4]), row[5]) for row in walks(60, [((4, 5), 1)])]
    assert chances(fitted(states, rows), states, 29, 1)[29] > 0.6  # and not to 30, which begins the next row


def test_without_an_order_a_tried_action_still_learns_where_it_may_slip():
    names = {CELLS[i]: f"cell {i}" for i in np.random.default_rng(1).permutation(36)}
    rows = [*walks(25, [((2, 2), 0)]), *[((2, 2), 0, 0.0, 0.0, (1, 2), False)] * 6]
    states = list(names.values())
    model = fitted(states, [(names[row[0]], *row[1:4], names[row[4]], row[5]) for row in rows])
    assert model.payoffs[0, states.index(names[2, 2]), 0, 1] == pytest.approx(SLIP / 4, abs=0.02)


def test_nothing_is_shared_where_pairs_have_nothing_in_common():
    rng, states = np.random.default_rng(0), list(range(20))
    targets, rewards = rng.integers(20, size=(20, 3, 2)), rng.random((20, 3))
    rows = [(s, a, rewards[s, a], 0.0, targets[s, a, i % 2], False) for s, a, i in np.ndindex(20, 3, 30)]
    model = fitted(states, rows, actions=3)
    assert model.payoffs[0, ..., 0] == pytest.approx(rewards, abs=0.005)
    for state, action in np.ndindex(20, 3):
        found = chances(model, states, state, action)
        assert sum(found[target] for target in set(targets[state, action])) > 0.97


def test_rewards_on_a_line_go_on_along_it():
    states = [0.5 * i for i in range(12)][::-1]
    rows = [(state, action, state / 6, 0.0, state, False) for state in states[4:] for action in range(2)] * 20
    assert fitted(states, rows, 2, horizon=1).payoffs[0, 0, :, 0] == pytest.approx(5.5 / 6, abs=0.1)


def test_the_quick_log_gamma_is_as_close_as_it_says():
    start, steps = np.logspace(-8, 4, 40)[:, None], np.logspace(-3, 6, 40)
    assert abs(_log_rising(start, steps) - gammaln(start + steps) + gammaln(start)).max() < 0.003
