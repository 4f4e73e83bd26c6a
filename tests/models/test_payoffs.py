"""The model of payoffs, on logs whose true means are known."""

import numpy as np
import pytest
from helpers import learner_of
from scipy.special import expit, ndtr

import budgetrl as brl
from budgetrl.models.payoffs import find_events


def means_after(log, bounds, rows):
    """(2, A, N) the rewards and costs that an agent expects after a warm start."""
    names = [name for name in log if name not in ("action", "reward", "cost")]
    states = brl.Features(dict.fromkeys(names, float))
    spec = brl.Spec(states, len(bounds), 1, (0, 1000), max(bounds), action_max_costs=bounds)
    agent = brl.Agent(spec, 100, budget=50, warm_start=log)
    agent.act(dict.fromkeys(names, 1.0))
    return learner_of(agent).plan.rule.payoffs.means(np.array(rows, float))


def test_revenue_is_proportional_to_the_price_also_beyond_the_prices_seen():
    rng = np.random.default_rng(0)
    price, action = rng.uniform(1, 50, 600), np.arange(600) % 2
    log = {"price": price, "action": action, "reward": price * (rng.random(600) < 0.95), "cost": action}
    prices = np.array([0.01, 2, 30, 80])
    rewards = means_after(log, [0, 1], prices[:, None])[0]
    assert rewards / prices == pytest.approx(0.95, abs=0.06)


def test_a_bid_moves_the_chance_of_winning_and_not_the_value_of_a_win():
    rng, bids = np.random.default_rng(0), np.array([0, 0.5, 1, 2, 4])
    x, action, price = rng.normal(size=1500), np.arange(1500) % 5, rng.lognormal(0, 0.4, 1500)
    won, sold = bids[action] > price, rng.random(1500) < expit(x - 1)
    log = {"x": x, "action": action, "reward": 1.0 * (won & sold), "cost": won * price}
    rewards, costs = means_after(log, bids.tolist(), [[-1], [0], [1]])
    assert not rewards[0].any()
    assert not costs[0].any()
    assert rewards[1:] == pytest.approx(np.outer(ndtr(np.log(bids[1:]) / 0.4), expit([-2, -1, 0])), abs=0.05)


def test_a_cost_that_always_comes_does_not_hide_what_a_free_action_shares_with_the_others():
    """The free action has too few rows to show the slope by itself."""
    rng = np.random.default_rng(0)
    x, action = rng.normal(size=3000), rng.choice(3, 3000, p=[0.03, 0.5, 0.47])
    x[action == 0] = 0
    reward = 1.0 * (rng.random(3000) < expit(1.5 * x - 1))
    log = {"x": x, "action": action, "reward": reward, "cost": (action > 0) * rng.uniform(0.5, 1, 3000)}
    assert means_after(log, [0, 1, 1], [[-1], [1.5]])[0, 0] == pytest.approx(expit([-2.5, 1.25]), abs=0.15)


@pytest.mark.parametrize(
    ("worst", "tries", "free_wins", "is_idle"),
    [
        ([0, 1, 1], 20, 0, True),
        ([0, 1, 1], 10, 0, False),
        ([0, 1, 1], 20, 1, False),
        ([0, 0, 1], 20, 0, False),
    ],
)
def test_only_a_sole_free_action_that_has_missed_many_events_is_idle(worst, tries, free_wins, is_idle):
    action, excess = np.repeat([0, 2], [tries, 100]), np.zeros((tries + 100, 2))
    excess[-50:, 1], excess[:free_wins, 0] = 0.5, 1
    assert find_events(excess, action, np.array([worst]))[1].tolist() == [is_idle, False, False]
