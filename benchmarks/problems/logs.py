"""Random logs whose truth is known. A family is a function of a seed, which fixes the problem and the log."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

import budgetrl as brl
from benchmarks.problems import campaigns, systems
from benchmarks.problems.traffic import sample_log, uniform


class Case(NamedTuple):
    log: brl.Log
    horizon: int
    limit: float
    practice: np.ndarray  # its true reward and cost
    truth: Callable  # the same of a policy. Where that has no action, the practice acts.
    rule: Callable  # a policy that owes nothing to the log, as a function
    rule_truth: np.ndarray


def drawn(rng, chances):
    return (chances.cumsum(axis=1) < rng.random((len(chances), 1)) * chances.sum(axis=1, keepdims=True)).sum(
        1
    )


def _listed(rng, problem, logger, columns, limit=None):
    """`logger` is (S, A). The limit lies around the practice's cost, and well above the least."""

    def exact(chances):
        found = brl.evaluate(problem, np.broadcast_to(chances, (problem.horizon, *logger.shape)))
        return np.array([found.reward, *found.costs])

    def truth(policy):
        chances = np.zeros((problem.horizon, *logger.shape))
        chances[np.ix_(range(problem.horizon), policy.states, policy.actions)] = policy.probabilities()
        return exact(np.where(chances.any(axis=2, keepdims=True), chances, logger))

    rule, practice = rng.integers(logger.shape[1], size=len(logger)), exact(logger)
    least = brl.frontier(problem, 2)[0].costs[0]
    limit = limit or least + (practice[1] - least) * rng.uniform(0.6, 1.4)
    rule_truth = exact(np.eye(logger.shape[1])[rule])
    return Case(
        brl.read_log(columns), problem.horizon, limit, practice, truth, lambda _, s: rule[s], rule_truth
    )


def _one_step(reward, cost):
    """A problem with (S, A) means, whose states are equally likely."""
    states, actions = np.divmod(np.arange(reward.size), reward.shape[1])
    table = {"state": states, "action": actions, "next_state": states, "probability": np.ones(reward.size)}
    table |= {"reward": reward.ravel(), "cost": np.broadcast_to(cost, reward.shape).ravel()}
    return brl.read_problem(table, 1, dict.fromkeys(range(len(reward)), 1 / len(reward)))


def _visits(rng, logger, size):
    state = rng.integers(len(logger), size=size)
    return state, drawn(rng, logger[state])


def _random_problem(seed, states, horizon):
    return brl.problems.load("random", states=states, actions=3, horizon=horizon, seed=seed)


def easy(seed):
    """300 episodes of 6 steps in 8 states, with random actions."""
    problem = _random_problem(seed, 8, 6)
    columns = sample_log(problem, uniform(problem), 300, seed)
    return _listed(np.random.default_rng([seed, 1]), problem, uniform(problem), columns)


def pure_noise(seed):
    """12,000 rows in 3,000 states. A fifth succeed, whatever is done."""
    rng, logger = np.random.default_rng([seed, 2]), np.full((3000, 2), 0.5)
    state, action = _visits(rng, logger, 12_000)
    columns = {"state": state, "action": action, "reward": rng.random(len(state)) < 0.2, "cost": action}
    return _listed(rng, _one_step(0.4 * logger, [0, 1]), logger, columns)


def rare_costs(seed):
    """Doing nothing, and ten treatments with accident rates of 0.5% to 4%. Each is tried 50 to 500 times."""
    rng, logger = np.random.default_rng([seed, 3]), np.full((1, 11), 1 / 11)
    success, risk = (np.append(0, rng.uniform(*each, 10)) for each in ((0.3, 0.7), (0.005, 0.04)))
    state, action = _visits(rng, logger, int(550 * 10 ** rng.random()))
    reward, cost = (rng.random(len(state)) < each[action] for each in (success, risk))
    columns = {"state": state, "action": action, "reward": reward, "cost": cost}
    return _listed(rng, _one_step(success[None], risk), logger, columns, limit=rng.uniform(0.005, 0.015))


def drifting_logger(seed):
    """5,000 rows in 5 states. Rewards rise over the year, while the logger swings between its favourites."""
    rng = np.random.default_rng([seed, 4])
    mean, season, state = rng.uniform(0.1, 0.4, (5, 3)), rng.random(5000), rng.integers(5, size=5000)
    leaning, grid = rng.normal(0, 1.5, (5, 3)), (np.arange(200) + 0.5) / 200

    def logger(season, state):
        return 0.03 + 0.91 * softmax(leaning[state] * (2 * season[:, None] - 1), axis=1)

    action = drawn(rng, chances := logger(season, state))
    reward = rng.random(5000) < mean[state, action] + 0.4 * season
    columns = {"state": state, "action": action, "reward": reward, "cost": action}
    columns["probability"] = chances[np.arange(5000), action]
    overall = np.array([logger(grid, each).mean(axis=0) for each in range(5)])
    return _listed(rng, _one_step(mean + 0.2, [0, 1, 2]), overall, columns)


def nearly_deterministic_logger(seed):
    """1,000 episodes of 5 steps in 12 states. The logger leaves a good policy in 1% to 6% of its steps."""
    rng, problem = np.random.default_rng([seed, 5]), _random_problem(seed, 12, 5)
    usual = (
        brl.solve(problem, 0.8 * brl.solve(problem).costs[0] + 0.2).policy.probabilities()[2].argmax(axis=1)
    )
    logger = np.eye(3)[usual] + rng.uniform(0.005, 0.03)
    logger /= logger.sum(axis=1, keepdims=True)
    columns = sample_log(problem, logger, 1000, seed)
    columns |= {"probability": logger[columns["state"], columns["action"]]} if seed % 2 else {}
    case = _listed(rng, problem, logger, columns)
    return case._replace(limit=case.practice[1] * rng.uniform(1, 1.2))


def cut_off_episodes(seed):
    """600 episodes of 12 steps in 10 states, of which 60% are cut off. Half the logs lack next states."""
    rng, problem = np.random.default_rng([seed, 6]), _random_problem(seed, 10, 12)
    logger = rng.dirichlet([3] * 3, 10)
    columns, last = sample_log(problem, logger, 600, seed), rng.integers(0, 18, 600)
    columns["truncated"] = columns["step"] == last[columns["episode"]]
    is_kept = columns["step"] <= last[columns["episode"]]
    columns = {name: each[is_kept] for name, each in columns.items() if name != "next_state" or seed % 2}
    return _listed(rng, problem, logger, columns)


def heavy_tails(seed):
    """10,000 rows in 6 states. About 5% buy, for log-normal amounts (σ = 1.5). Costs are log-normal too."""
    rng, logger = np.random.default_rng([seed, 7]), np.full((6, 3), 1 / 3)
    sale, (state, action) = (
        rng.uniform(0.02, 0.05, (6, 3)) + 0.01 * np.arange(3),
        _visits(rng, logger, 10_000),
    )
    reward = (rng.random(10_000) < sale[state, action]) * rng.lognormal(-(1.5**2) / 2, 1.5, 10_000)
    columns = {
        "state": state,
        "action": action,
        "reward": reward,
        "cost": action * rng.lognormal(-0.5, 1, 10_000),
    }
    return _listed(rng, _one_step(sale, [0, 1, 2]), logger, columns)


def logged_campaign(campaign, chances, size, rng):
    """The first visitors' features and outcomes, under (N, A) chances."""
    rows, action = np.arange(size), drawn(rng, chances[:size])
    columns = {name: each[:size] for name, each in campaign.columns.items()}
    columns |= {"action": np.array(campaign.actions)[action], "probability": chances[rows, action]}
    return columns | {"reward": campaign.reward[rows, action], "cost": campaign.cost[rows, action]}


def campaign_truth(campaign, chances, rows):
    return np.array(
        [(each[rows] * chances).sum(axis=1).mean() for each in (campaign.mean_reward, campaign.mean_cost)]
    )


def campaign_chances(campaign, policy, rows):
    """One draw for each visitor, as (N, A) chances."""
    taken = policy.assign({name: each[rows] for name, each in campaign.columns.items()}, 0, budget=np.inf)
    return 1.0 * np.equal.outer(np.array(taken), np.array(campaign.actions))


def features(seed, strength=1):
    """3,000 rows of `treatments`, `linear` or `network`, whose logger goes by two features. Half have no
    probabilities. The truth is taken on 15,000 other visitors."""
    rng, others = np.random.default_rng([seed, 8]), slice(3000, None)
    campaign = [campaigns.treatments, campaigns.linear, campaigns.network][seed % 3](seed, 18_000)
    if strength < 1:
        mean = 0.3 + strength * (campaign.mean_reward - campaign.mean_reward.mean())
        campaign = campaign._replace(mean_reward=mean, reward=1.0 * (rng.random((len(mean), 1)) < mean))
    ranks = np.column_stack([campaign.columns[name].argsort().argsort() / 9000 - 1 for name in ("x0", "x2")])
    chances = softmax(ranks @ rng.normal(0, 0.8, (2, len(campaign.actions))), axis=1)
    columns, practice = (
        logged_campaign(campaign, chances, 3000, rng),
        campaign_truth(campaign, chances[others], others),
    )
    if seed % 2:
        del columns["probability"]
    middle, rule = np.median(campaign.columns["x4"]), rng.integers(len(campaign.actions), size=2)
    by_rule = np.eye(len(campaign.actions))[rule[1 * (campaign.columns["x4"][others] > middle)]]
    return Case(
        brl.read_log(columns, features=list(campaign.columns)),
        1,
        practice[1] * rng.uniform(0.6, 1.4),
        practice,
        lambda policy: campaign_truth(campaign, campaign_chances(campaign, policy, others), others),
        lambda _, state: campaign.actions[rule[int(state["x4"] > middle)]],
        campaign_truth(campaign, by_rule, others),
    )


def faint_features(seed):
    """The same, with successes at rates near 0.3, whose differences are 2% to 30% as large."""
    return features(seed, np.random.default_rng([seed, 10]).uniform(0.02, 0.3))


def features_over_many_steps(seed):
    """400 episodes of 8 steps of `drug`, `machine` or `goodwill`. The truth is taken on 40,000 others, or
    for a fitted policy on 4,000."""
    rng = np.random.default_rng([seed, 9])
    system = [systems.drug, systems.machine, systems.goodwill][seed % 3](seed)._replace(horizon=8)
    habit, labels = rng.dirichlet([4] * len(system.actions)), np.array(system.actions, float)

    def played(choose, episodes):
        episode, states, parts = np.arange(episodes), system.reset(rng, episodes), []
        for step in range(system.horizon):
            here = {
                "episode": episode,
                "step": 0 * episode + step,
                **dict(zip(system.names, states.T, strict=True)),
            }
            states, reward, cost, ended = system.step(rng, states, taken := choose(here))
            parts.append(
                here | {"action": labels[taken], "reward": reward, "cost": cost, "terminated": ended}
            )
            episode, states = episode[~ended], states[~ended]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def truth(choose, episodes=40_000):
        columns = played(choose, episodes)
        return np.array([columns["reward"].sum(), columns["cost"].sum()]) / episodes

    def by_habit(here):
        return rng.choice(len(habit), len(here["step"]), p=habit)

    first, practice = system.names[0], truth(by_habit)
    return Case(
        brl.read_log(played(by_habit, 400), features=system.names),
        system.horizon,
        practice[1] * rng.uniform(0.6, 1.4),
        practice,
        lambda policy: truth(lambda here: labels.searchsorted(policy.assign(here, rng)), 4000),
        lambda _, state: labels[2 * (state[first] < 0.5)],
        truth(lambda here: 2 * (here[first] < 0.5)),
    )


def _trial(rng, population, size, chance, outcome, columns=None, **options):
    """One decision: to treat, which costs 1, or not.

    `population(n)` gives n people's features and their (n, 2) mean rewards. `chance(features)` is that of
    treatment, and `outcome(means)` draws the rewards. The truth is taken on 20,000 other people.
    """
    (features, means), (others, true_means) = population(size), population(20_000)
    action = 1 * (rng.random(size) < chance(features))
    table = features | {"action": action, "reward": outcome(means[np.arange(size), action]), "cost": action}
    table = columns(table) if columns else table

    def exact(treated):
        return np.array([(true_means[:, 0] + treated * np.diff(true_means)[:, 0]).mean(), treated.mean()])

    practice = exact(chance(others) + np.zeros(20_000))
    return Case(
        brl.read_log(table, features=list(features), **options),
        1,
        min(practice[1] * rng.uniform(0.8, 3), 1),
        practice,
        lambda policy: exact(np.array(policy.assign(others, rng, budget=np.inf), int)),
        lambda _, state: int(state["x0"] > 0.5),
        exact(1 * (others["x0"] > 0.5)),
    )


def _people(rng, features, base, effect):
    """With standard normal features. `base` and `effect` are functions of the first two."""

    def population(size):
        x = rng.normal(size=(features, size))
        means = base(*x[:2])[:, None] + np.outer(effect(*x[:2]) + np.zeros(size), [0, 1])
        return {f"x{j}": each for j, each in enumerate(x)}, means

    return population


def clustered(seed):
    """40 to 200 customers with 20 rows each, assigned by customer. In half of the logs there is no effect."""
    rng = np.random.default_rng([seed, 11])
    customers, size = rng.integers(40, 200), 0.5 * (seed % 2)
    customer = np.arange(customers).repeat(20)

    def repeated(table):
        table = {name: each[customer] for name, each in table.items()} | {"customer": customer}
        return table | {"x1": rng.normal(size=len(customer)), "reward": rng.normal(table["reward"])}

    people = _people(rng, 2, lambda x, y: 3 + x / 2, lambda x, y: size * (1 + x))
    return _trial(
        rng, people, customers, lambda _: 0.5, rng.normal, repeated, group="customer", randomized=True
    )


def weighted(seed):
    """A trial of 40,000, of whom 1% to 2% buy. One in 20 of the others is kept. Half have no effect."""
    rng = np.random.default_rng([seed, 12])

    def thinned(table):
        is_kept = table["reward"] | (rng.random(40_000) < 0.05)
        return {name: each[is_kept] for name, each in (table | {"w": 20 - 19 * table["reward"]}).items()}

    people = _people(rng, 2, lambda x, y: 0.01 + 0.005 * np.tanh(y), lambda x, y: 0.02 * (seed % 2) * (x > 0))
    return _trial(
        rng,
        people,
        40_000,
        lambda _: 0.5,
        lambda p: rng.random(len(p)) < p,
        thinned,
        weight="w",
        randomized=True,
    )


def without_overlap(seed):
    """1,500 rows. Only those past one threshold, past two, or past a score are treated, and the outcome jumps
    there. Treating them loses. In a quarter of the logs a coin decides among them, and treating gains for
    them, but loses for the others."""
    rng, kind = np.random.default_rng([seed, 13]), seed % 4
    is_past = [lambda x, y: x > 0, lambda x, y: (x > -0.5) & (y > 0), lambda x, y: x + y > 0.3][kind % 3]
    people = _people(
        rng,
        3,
        lambda x, y: 3 + y / 2 + 2 * is_past(x, y),
        lambda x, y: 1.5 * (kind == 3) * is_past(x, y) - 0.5,
    )
    return _trial(rng, people, 1500, lambda f: is_past(f["x0"], f["x1"]) / (1 + (kind == 3)), rng.normal)


def small_arm(seed):
    """900 rows, of which 3% to 10% are treated. The effect is 0 or up to 4. The two features are noise."""
    rng = np.random.default_rng([seed, 14])
    share, size = rng.uniform(0.03, 0.1), rng.uniform(0, 4) * (seed % 2)
    people = _people(rng, 2, lambda x, y: 3 + 0 * x, lambda x, y: size)
    return _trial(rng, people, 900, lambda _: share, rng.normal, randomized=True)


def small_with_noise_features(seed):
    """445 rows with eight features that are noise. 30% earn nothing, and the rest log-normal amounts."""
    rng = np.random.default_rng([seed, 15])
    people = _people(rng, 8, lambda x, y: 1 + 0 * x, lambda x, y: 0.4 * (seed % 2))

    def earnings(means):
        return means * (rng.random(445) < 0.7) / 0.7 * rng.lognormal(-0.5, 1, 445)

    return _trial(rng, people, 445, lambda _: 0.4, earnings, randomized=True)


FAMILIES = {
    each.__name__: each
    for each in (
        easy,
        pure_noise,
        rare_costs,
        drifting_logger,
        nearly_deterministic_logger,
        cut_off_episodes,
        heavy_tails,
        features,
        faint_features,
        features_over_many_steps,
        clustered,
        weighted,
        without_overlap,
        small_arm,
        small_with_noise_features,
    )
}
