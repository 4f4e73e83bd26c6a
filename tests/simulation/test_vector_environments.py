"""`learn` on a vector of environments, each of which keeps its own tally."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete

import budgetrl as brl

pytestmark = pytest.mark.skipif(not hasattr(gymnasium.vector, "AutoresetMode"), reason="Gymnasium before 1.1")
BOUNDS = {"reward_range": (0, 3), "max_cost": 1, "action_max_costs": [0, 1]}


class Shop(gymnasium.Env):
    """An advert costs 1, and earns 3 in state 1 and nothing in state 0. The customer leaves at random."""

    observation_space = action_space = Discrete(2)

    def __init__(self):
        self.totals = []

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.totals.append(np.zeros(3))
        self.state = int(self.np_random.integers(2))
        return self.state, {}

    def step(self, action):
        self.totals[-1] += (reward := 3.0 * action * self.state), action, 1
        self.state = int(self.np_random.integers(2))
        return self.state, reward, self.np_random.random() < 0.3, False, {"cost": float(action)}


def played(mode="NextStep", **terms):
    env = gymnasium.vector.SyncVectorEnv([Shop] * 16, autoreset_mode=mode)
    return brl.learn(env, 400, horizon=4, **BOUNDS, **terms), np.array(
        [own for each in env.envs for own in each.totals]
    )


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_every_step_is_paid_for_and_the_budget_goes_where_it_earns(mode):
    run, totals = played(mode, budget=300)
    assert totals.sum(axis=0).tolist() == [run.total_reward, *run.total_costs, run.steps]
    assert (totals[:, 2].max(), run.stopped) == (4, None)
    assert 400 <= run.episodes_played == np.count_nonzero(totals[:, 2]) < 416
    assert 0.85 * 900 < run.total_reward <= 3 * run.total_costs[0] <= 900


def test_each_copy_keeps_the_cap_on_its_episode_beside_a_holdout():
    run, totals = played(episode_budget=1, baseline=lambda state: 0, holdout=0.2)
    assert (totals[:, 1].max(), run.gain["interval"][0] > 0) == (1, True)
