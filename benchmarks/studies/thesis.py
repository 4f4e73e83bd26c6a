"""The thesis's theorems, checked with the product's own learners."""

import numpy as np

import budgetrl as brl
from benchmarks.runner import measurement, sized, table
from budgetrl.learners.task import make_task
from budgetrl.learners.thesis.formulas import step_size
from budgetrl.models.dynamics import dynamics_of
from budgetrl.planning.induction import best_response
from budgetrl.simulation.runners import ProblemRunner

SEEDS = 1000
SCQ, HCQ = "learn, ucb-scq", "learn, ucb-hcq"


def runner(problem, algorithm, episodes, limit=None, seed=0):
    return ProblemRunner(problem, make_task(problem.spec, episodes, cost_limit=limit, seed=seed), algorithm)


@measurement(SCQ)
def scq_failures(scale):
    """Seeds on which F falls below F*, and on which it passes Theorem 1's upper bound, in any episode."""
    rng, horizon, episodes, price = np.random.default_rng(0), 3, 300, 0.5
    moves, payoffs = rng.dirichlet(np.ones(3), (3, 2)), rng.random((2, 3, 2))
    rewards, costs = (each / each.max() for each in payoffs)
    problem = brl.Problem.from_arrays(moves, rewards, costs, horizon, 0)
    best_states = best_response(dynamics_of(problem), 1, np.array([price]))[1]
    best = rewards - price * costs + np.einsum("sat,ht->hsa", moves, best_states[1:])
    failures = np.zeros(2, int)
    for seed in range(sized(SEEDS, 2)):
        run = runner(problem, brl.UcbScq(price=price, bonus_scale=scale), episodes, seed=seed)
        tables, inherited, failed = run.learner, np.zeros(best.shape), np.zeros(2, bool)
        for episode in range(episodes):
            visits, later_errors = tables.visits.copy(), tables.w - best_states
            run.advance(episode + 1)
            path = np.argwhere(tables.visits > visits)
            for (h, s, a), reached in zip(path, [*path[1:, 1], 0], strict=True):
                inherited[h, s, a] += step_size(tables.visits[h, s, a], tables.beta, 1) * (
                    later_errors[h + 1, reached] - inherited[h, s, a]
                )
            bound = np.where(
                tables.visits,
                inherited + 3 * tables.bonus / np.sqrt(np.maximum(tables.visits, 1)),
                2 * horizon,
            )
            failed |= [(tables.f < best - 1e-9).any(), (tables.f - best > bound + 1e-9).any()]
        failures += failed
    return failures


def first_episode(run, failed, every=1):
    for episode in range(every, run.task.episodes + 1, every):
        run.advance(episode)
        if failed(run.learner):
            return episode
    return None


@measurement(HCQ)
def hcq_loses_optimism():
    """The first episode in which Q is below Q*."""
    problem = brl.Problem.from_arrays([[[1], [1]]], [[0, 1]], [[0, 1]], 2, 0)
    run = runner(problem, brl.UcbHcq(), 10_000, 0.5)
    return first_episode(run, lambda tables: (tables.q < [[[1, 2]], [[0, 1]]]).any())


@measurement(HCQ)
def hcq_overrates_cost():
    """On how many seeds P passes P*."""
    rare = brl.Problem.from_arrays([[[0.99, 0.01]], [[0, 1]]], [[1], [1]], [[0], [1]], 2, 0)
    runs = (runner(rare, brl.UcbHcq(), 10_000, 0.02, seed) for seed in range(sized(SEEDS, 2)))
    return sum(first_episode(run, lambda tables: tables.p[0, 0, 0, 0] > 0.01, 10) is not None for run in runs)


@table("theorem-1")
def theorem_1_table():
    yield "claim", "case", "result"
    for scale in (1, 1e-3):
        case = f"3 states, H = 3, 300 episodes, `bonus_scale={scale:g}`"
        for claim, count in zip(("SCQ: F ≥ F*", "SCQ: upper bound"), scq_failures(scale), strict=True):
            yield claim, case, f"fails on {count} of {SEEDS:,} seeds"
    case = "one state, H = 2, actions (0, 0) and (1, 1), γB = 0.5"
    yield "HCQ: Q ≥ Q*", case, f"fails from episode {hcq_loses_optimism():,}"
    case = "H = 2, a 1% chance of a state that costs 1, γB = 0.02"
    yield "HCQ: P ≤ P*", case, f"fails on {hcq_overrates_cost()} of {SEEDS:,} seeds"


@measurement(SCQ)
def priced_regrets():
    """After 100, 1,000, ... 10⁸ episodes of one run."""
    run, regrets = runner(brl.problems.load("media-streaming", horizon=5), brl.UcbScq(price=0.5), 10**8), []
    for power in range(2, sized(9, 5)):
        run.advance(10**power)
        regrets.append(run.measure(10**power)["priced_regret"])
    return regrets


@table("theorem-2")
def theorem_2_table():
    yield "episodes", "priced regret", "slope", "÷ √(H⁴SATι)"
    last = None
    for power, regret in enumerate(priced_regrets(), 2):
        bound = np.sqrt(5**4 * 20 * 5 * 10**power * np.log(20 * 5 * 10**8 / 0.05))
        slope, last = f"{np.log10(regret / last):.2f}" if last else "", regret
        yield f"{10**power:,}", f"{regret:,.0f}", slope, f"{regret / bound:.3f}"


@measurement(SCQ)
def greedy_value(scale):
    problem, learner = brl.problems.load("frozen-lake"), brl.UcbScq(price=1, bonus_scale=scale)
    value = brl.evaluate(problem, brl.learn(problem, sized(10**6, 100), algorithm=learner).policy)
    return value.reward - value.costs[0]


@table("scq-bonus")
def bonus_table():
    yield "`bonus_scale`", "exact value of the greedy policy"
    for scale in (1, 1e-4):
        yield f"{scale:g}", f"{greedy_value(scale):.4f}"
