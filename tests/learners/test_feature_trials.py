"""The policy that paced-features hands over keeps its limit in the real system, also where its model errs."""

import gymnasium as gym
import numpy as np
import pytest

import budgetrl as brl
from budgetrl.learners.features import changes


def played(env, policy, episodes):
    """The mean reward and cost."""
    rng, totals = np.random.default_rng(0), np.zeros(2)
    for _ in range(episodes):
        state = env.reset()[0]
        for step in range(policy.horizon):
            state, reward, *_, info = env.step(policy.act(step, state, rng))
            totals += reward, info["cost"]
    return totals / episodes


class Puck(gym.Env):
    """Speed earns, and each step that is too fast or too far out costs. Pushes add up slowly."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (2,), float), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.normal(0, 0.01, 2)
        return self.state, {}

    def step(self, action):
        speed = 0.99 * self.state[1] + 0.1 * (action - 1)
        self.state = np.array([self.state[0] + 0.1 * speed, speed])
        return self.state, speed, False, False, {"cost": float(abs(speed) > 1 or abs(self.state[0]) > 2)}


@pytest.mark.slow
def test_a_policy_that_value_iteration_misjudges_is_not_handed_over():
    """With this seed, the lookahead's own policy costs 13."""
    run = brl.learn(env := Puck(), 30, cost_limit=3, horizon=40, reward_range=(-4, 4), max_cost=1, seed=2)
    reward, cost = played(env, run.policy, 40)
    assert cost <= 1.2 * 3
    assert reward > 12


class Mill(gym.Env):
    """Grinding earns, and costs more as the stones wear. No observation shows the wear."""

    observation_space, action_space, wear = gym.spaces.Box(0, 1, (1,), float), gym.spaces.Discrete(2), 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.grain = self.np_random.random(1)
        return self.grain, {}

    def step(self, action):
        reward, self.grain = action * self.grain.item(), self.np_random.random(1)
        return (
            self.grain,
            reward,
            False,
            False,
            {"cost": action * self.wear * self.np_random.uniform(0.9, 1.1)},
        )


@pytest.mark.slow
def test_an_agent_whose_model_is_wrong_hands_over_a_policy_that_it_has_tried(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(changes, "_THRESHOLD", np.inf)
    spec, env = brl.Spec(brl.Features({"x[0]": float}), 2, 20, (0, 1), 4, action_max_costs=[0, 4]), Mill()
    agent = brl.Agent(spec, 60, cost_limit=8)
    for episode in range(60):
        state, env.wear = env.reset(seed=episode)[0], 1 + 2 * (episode >= 25)
        for _ in range(20):
            state_after, reward, *_, info = env.step(agent.act(state))
            agent.observe(reward, info["cost"], state := state_after)
        if episode == 38:
            assert played(env, agent.policy, 50)[1] <= 1.2 * 8
            assert "no fixed policy has yet kept the cap" in caplog.text
            caplog.clear()
        if episode == 50:
            agent.save(tmp_path / "agent.zip")
            agent = brl.Agent.load(tmp_path / "agent.zip")
    agent.policy.save(tmp_path / "policy.zip")
    reward, cost = played(env, brl.Policy.load(tmp_path / "policy.zip"), 100)
    assert not caplog.text
    assert cost <= 1.2 * 8
    assert reward > 1  # The best earns 2.5.
