"""Other libraries on the problems of `campaigns.py` and `systems.py`.

The peers are favoured twice: they are told the true expected cost of every action, and their inputs are
standardised over the whole run.
"""

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from benchmarks.peers import isolated, remembered
from benchmarks.problems.campaigns import CAMPAIGNS, dataset, share
from benchmarks.problems.systems import EPISODES, SYSTEMS

# The first value of each is where the search starts.
SETTINGS = {
    "LinUCB": {
        "scaling": ["standard", "ranks", "range"],
        "width": [1, 0, 0.3, 0.6, 2, 4],
        "ridge": [10, 1, 30, 100, 1000],
    },
    "Vowpal Wabbit": {
        "rate": [0.1, 0.02, 0.5],
        "epsilon": [0.05, 0.15],
        "pairs": [False, True],
        "scaling": ["ranks", "standard"],
        "estimate": ["mtr", "dr"],
    },
    "LightGBM": {"leaves": [6, 3, 16, 31], "trees": [60, 25, 150], "epsilon": [0.05, 0.02, 0.12, 0.005]},
    "PPO": {"rate": [0.003, 0.001, 0.01], "rollout": [256, 1024], "price_rate": [0.003, 0.001, 0.01]},
}
_BANDIT_PACKAGES = "lightgbm==4.7.0", "scikit-learn==1.9.1", "vowpalwabbit==9.11.9"
_MOST_LEVELS = 100  # that get a column of their own in LinUCB
_PACING_ROWS = 2000


class LinUcb:
    """Li et al. (2010), a ridge regression per action. `width` is in the reward's standard deviations."""

    epsilon = 0.0

    def __init__(self, actions, is_category, width, ridge, fading=1):
        self.actions, self.is_category, self.width, self.ridge = actions, is_category, width, ridge
        self.grams, self.seen, self.fading = None, np.zeros(3), fading

    def columns(self, rows):
        levels = [rows[:, [j]] == np.arange(_MOST_LEVELS) for j in np.flatnonzero(self.is_category)]
        return np.column_stack([np.full(len(rows), 3), np.nan_to_num(rows[:, ~self.is_category]), *levels])

    def learn(self, rows, taken, targets, chances):
        columns = self.columns(rows)
        if self.grams is None:
            self.grams = np.tile(self.ridge * np.eye(columns.shape[1]), (len(self.actions), 1, 1))
            self.inverses, self.sums = np.linalg.inv(self.grams), np.zeros(self.grams.shape[:2])
        self.grams = self.fading * self.grams + (1 - self.fading) * self.ridge * np.eye(columns.shape[1])
        self.sums *= self.fading
        for action in np.unique(taken) if self.fading == 1 else range(len(self.actions)):
            own = columns[taken == action]
            self.grams[action] += own.T @ own
            self.sums[action] += targets[taken == action] @ own
            self.inverses[action] = np.linalg.inv(self.grams[action])
        self.seen += len(targets), targets.sum(), targets @ targets

    def scores(self, rows):
        columns, (count, total, squares) = self.columns(rows), self.seen
        solved, spread = (
            columns @ self.inverses,
            np.sqrt(max(squares / count - (total / count) ** 2, 0)) or 1.0,
        )
        doubts = np.sqrt(np.einsum("and,nd->na", solved, columns))
        return np.einsum("and,ad->na", solved, self.sums) + self.width * spread * doubts


class Boosted:
    """One LightGBM model of the reward, with the action as a feature. It is refitted after 15% more rows."""

    def __init__(self, actions, is_category, epsilon, leaves, trees, fading=1):
        self.actions, self.epsilon, self.leaves, self.trees = actions, epsilon, leaves, trees
        self.categories = np.flatnonzero([*is_category, isinstance(actions[0], str)]).tolist()
        self.rows, self.targets, self.fitted, self.fading = [], [], 0, fading

    def learn(self, rows, taken, targets, chances):
        import lightgbm

        self.rows.append(np.column_stack([rows, taken]))
        self.targets.append(targets)
        if len(targets := np.concatenate(self.targets)) > 1.15 * self.fitted:
            options = {"num_leaves": self.leaves, "learning_rate": 0.1, "lambda_l2": 5, "max_bin": 63}
            options |= {
                "objective": "binary" if set(targets) == {0, 1} else "l2",
                "num_threads": 1,
                "verbose": -1,
            }
            weights = np.repeat(self.fading ** np.arange(len(self.rows))[::-1], [*map(len, self.rows)])
            data = lightgbm.Dataset(
                np.vstack(self.rows), targets, weight=weights, categorical_feature=self.categories
            )
            self.model, self.fitted = lightgbm.train(options, data, self.trees), len(targets)

    def scores(self, rows):
        actions = np.tile(np.arange(len(self.actions)), len(rows))
        crossed = np.column_stack([rows.repeat(len(self.actions), axis=0), actions])
        return self.model.predict(crossed, num_threads=1).reshape(len(rows), -1)


class Vowpal:
    """`--cb_adf`, with features crossed with the action, its place in the ladder, and maybe each other."""

    def __init__(self, actions, is_category, epsilon, rate, pairs, estimate="mtr", reduction="cb_adf"):
        import vowpalwabbit

        self.epsilon, self.is_category = epsilon, is_category
        self.model = vowpalwabbit.Workspace(
            f"--{reduction} --cb_type {estimate} -q sa -l {rate} --quiet" + " --cubic ssa" * pairs
        )
        places = np.linspace(-1, 1, len(actions)) * (not isinstance(actions[0], str))
        self.lines = [f"|a a{i} place:{place:.3f}" for i, place in enumerate(places)]

    def shared(self, row):
        cells = (
            f"c{j}={value:.0f}" if self.is_category[j] else f"x{j}:{value:.4f}" if value == value else f"m{j}"
            for j, value in enumerate(row.tolist())
        )
        return "shared |s " + " ".join(cells)

    def learn_one(self, shared, action, target, chance):
        lines = [*self.lines]
        lines[action] = f"0:{-target:.5f}:{chance:.6f} {lines[action]}"
        self.model.learn([shared, *lines])

    def learn(self, rows, taken, targets, chances):
        for row, *outcome in zip(rows, taken, targets, chances, strict=True):
            self.learn_one(self.shared(row), *outcome)

    def scores(self, rows):
        return -np.array([self.model.predict([self.shared(row), *self.lines]) for row in rows])


PEERS = {"LinUCB": LinUcb, "LightGBM": Boosted, "Vowpal Wabbit": Vowpal}


def encoded(columns, scaling):
    """(N, d) scaled numbers, and levels numbered by frequency; and which are which."""

    def one(values):
        if values.dtype.kind == "U":
            _, level, counts = np.unique(values, return_inverse=True, return_counts=True)
            return np.argsort(np.argsort(-counts))[level]
        if scaling == "range":
            return 4 * (values - np.nanmean(values)) / (np.nanmax(values) - np.nanmin(values) or 1)
        if scaling == "ranks":
            values = ndtri((rankdata(values, nan_policy="omit") - 0.5) / np.isfinite(values).sum())
        return (values - np.nanmean(values)) / (np.nanstd(values) or 1)

    return np.column_stack([*map(one, columns.values())]), np.array(
        [c.dtype.kind == "U" for c in columns.values()]
    )


def pacing_price(scores, costs, pace, epsilon):
    """The least price at which the (N, A) costs of ε-greedy choices keep the pace."""
    rows, low, high = np.arange(len(scores)), 0.0, 1e3 * (np.ptp(scores) + 1e-9) / (costs.max() or 1)
    for _ in range(40 * bool(costs.any())):
        price = (low + high) / 2
        greedy = costs[rows, (scores - price * costs).argmax(axis=1)].mean()
        low, high = (price, high) if (1 - epsilon) * greedy + epsilon * costs.mean() > pace else (low, price)
    return high


def explored(rng, scores, epsilon):
    """Actions and their probabilities. A little noise breaks ties."""
    best = (scores + 1e-9 * rng.random(scores.shape)).argmax(axis=1)
    taken = np.where(rng.random(len(best)) < epsilon, rng.integers(scores.shape[1], size=len(best)), best)
    return taken, epsilon / scores.shape[1] + (1 - epsilon) * (taken == best)


def play_campaign(campaign, peer, seed, scaling="standard", growth=0.03, **settings):
    """In batches, each priced on the very visitors that it holds and on those before them."""
    (rows, is_category), rng = encoded(campaign.columns, scaling), np.random.default_rng(seed)
    model, size = PEERS[peer](campaign.actions, is_category, **settings), len(rows)
    taken, scores, left, done = np.zeros(size, int), np.zeros(campaign.reward.shape), campaign.budget, 0
    while done < size:
        batch = np.arange(done, min(done + 1 + int(growth * min(done, size / 3)), size))
        is_ready = done >= len(campaign.actions)
        scores[batch], epsilon = (model.scores(rows[batch]), model.epsilon) if is_ready else (0, 1.0)
        recent = slice(max(min(done - 200, batch[-1] - min(done // 10, _PACING_ROWS)), 0), batch[-1] + 1)
        price = pacing_price(scores[recent], campaign.mean_cost[recent], left / (size - done), epsilon)
        taken[batch], chances = explored(rng, scores[batch] - price * campaign.mean_cost[batch], epsilon)
        for i in batch:
            taken[i] *= campaign.worst[taken[i]] <= left
            left -= campaign.cost[i, taken[i]]
        model.learn(rows[batch], taken[batch], campaign.reward[batch, taken[batch]], chances)
        done = batch[-1] + 1
    return share(campaign, taken)


@remembered
@isolated(*_BANDIT_PACKAGES)
def reward_on_system(peer, family, seed, discount, **settings):
    """A bandit learner is taught each step's reward, plus the discounted and priced steps after it.

    It sees the step as a feature. With `fading`, each batch makes the earlier ones count less.
    """
    system = SYSTEMS[family](seed)
    rng, worst = np.random.default_rng(seed), np.array(system.worst)
    model = PEERS[peer](system.actions, np.zeros(len(system.names) + 1, bool), **settings)
    left, done, earned, price, length = system.limit * EPISODES, 0, 0.0, 0.0, system.horizon
    while done < EPISODES:
        count, steps, all_scores = min(1 + done // 30, EPISODES - done), [], []
        states, is_alive = system.reset(rng, count), np.ones(count, bool)
        for step in range(system.horizon):
            rows = np.column_stack(
                [system.standardised(states), np.full(count, 4 * step / system.horizon - 2)]
            )
            scores = model.scores(rows) if done else np.zeros((count, len(worst)))
            taken, chances = explored(rng, scores - price * worst, model.epsilon if done else 1.0)
            taken[(worst[taken] * is_alive).cumsum() > left] = worst.argmin()
            states, reward, cost, ended = system.step(rng, states, taken)
            steps.append((rows, taken, reward * is_alive, cost * is_alive, chances, is_alive))
            all_scores.append(scores[is_alive])
            left, is_alive = left - cost @ is_alive, is_alive & ~ended
        rows, taken, reward, cost, chances, counts = map(np.array, zip(*steps, strict=True))
        targets = reward.copy()
        for step in range(system.horizon - 2, -1, -1):
            targets[step] += discount * (targets[step + 1] - price * cost[step + 1])
        model.learn(rows[counts], taken[counts], targets[counts], chances[counts])
        done, earned, length = done + count, earned + reward.sum(), 0.8 * length + 0.2 * counts.sum() / count
        scores, pace = model.scores(rows[counts]), left / max(EPISODES - done, 1) / length
        wanted = pacing_price(scores, np.broadcast_to(worst, scores.shape), pace, model.epsilon)
        price += 0.5 * (min(wanted, np.ptp(scores) / worst[worst > 0].min()) - price)
    return earned / EPISODES


@remembered
@isolated("scipy", "stable-baselines3==2.9.2")
def play_ppo(family, seed, episodes, rate, rollout, price_rate):
    """PPO on reward − price·cost, with dual ascent on the price. Returns each episode's reward and cost.

    It has no hard budget: the caller charges it for what it overspends.
    """
    import gymnasium
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecEnv

    class Lanes(VecEnv):
        """Episodes side by side. The step is part of the observation."""

        close = env_is_wrapped = env_method = set_attr = None

        def get_attr(self, name, indices=None):
            return [None] * self.num_envs

        def reset(self):
            self.states, self.totals = system.reset(rng, self.num_envs), np.zeros((self.num_envs, 3))
            return self.observed()

        def observed(self):
            return np.column_stack([system.standardised(self.states), self.totals[:, 2] / system.horizon])

        def step_async(self, actions):
            self.taken = actions

        def step_wait(self):
            self.states, reward, cost, ended = system.step(rng, self.states, self.taken)
            self.totals += np.column_stack([reward, cost, 1 + 0 * cost])
            priced, ended = reward - self.price * cost, ended | (self.totals[:, 2] == system.horizon)
            for lane in np.flatnonzero(ended):
                played.append(self.totals[lane, :2].tolist())
                excess = self.totals[lane, 1] / system.limit - 1
                self.price = max(self.price + price_rate * min(excess, 1), 0)
                self.states[lane], self.totals[lane] = system.reset(rng, 1), 0
            return self.observed(), priced / 5, ended, [{} for _ in ended]

    torch.set_num_threads(1)
    system, rng, played = SYSTEMS[family](seed), np.random.default_rng(seed), []
    box = gymnasium.spaces.Box(-np.inf, np.inf, (len(system.names) + 1,))
    lanes = Lanes(8, box, gymnasium.spaces.Discrete(len(system.actions)))
    lanes.price = 0.0
    model = PPO(
        "MlpPolicy", lanes, rate, rollout // 8, batch_size=rollout // 2, gamma=0.97, gae_lambda=0.9, seed=seed
    )
    model.learn(episodes * system.horizon, callback=lambda *_: len(played) < episodes)
    return played[:episodes]


@remembered
@isolated(*_BANDIT_PACKAGES)
def bundled(name):
    from sklearn import datasets

    return [each.tolist() for each in getattr(datasets, f"load_{name}")(return_X_y=True)]


@remembered
@isolated(*_BANDIT_PACKAGES)
def share_of_campaign(peer, family, seed, size, **settings):
    """`size` holds the arguments that shorten a family. Any other name is that of a bundled data set."""
    campaign = CAMPAIGNS[family](seed, **size) if family in CAMPAIGNS else dataset(*bundled(family), seed)
    return play_campaign(campaign, peer, seed, **settings)
