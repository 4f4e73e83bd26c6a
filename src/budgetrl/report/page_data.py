"""What only a result's page needs: the policy in readable forms, and the reward at other budgets."""

import contextlib
from collections.abc import Sequence

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import Infeasible, InputError
from budgetrl.core.features import Features
from budgetrl.core.limits import EpisodeCap, cap_value
from budgetrl.core.problem import FeatureProblem, Problem
from budgetrl.planning.evaluations import exact_evaluation, visits_of
from budgetrl.planning.frontiers import frontier
from budgetrl.planning.plans import solve
from budgetrl.planning.stationary import NoStationaryOptimum
from budgetrl.policies.choices import ChoicesByLevel
from budgetrl.policies.decision_tree import actions_by, imitation_of
from budgetrl.policies.origins import FromALog, ScoredRules, StepSample
from budgetrl.policies.policy import Policy, choices_of, grid_of, on_states_of
from budgetrl.policies.spending_grid import levels
from budgetrl.report.feature_views import FeatureView, feature_view
from budgetrl.report.policy_views import Shown, arrow_maps, rules_of, spending_maps
from budgetrl.report.words import between, counted, number

_MOST_CORNERS, _SAMPLED = 40, 2000
_FACTORS = (0.5, 0.75, 1, 1.25, 1.5, 2)


def of_a_problem(problem: Problem, policy: Policy, discount: float) -> dict[str, object]:
    table, legend = on_states_of(policy, problem), problem._legend
    visits, actions = visits_of(problem, table, discount), _action_names(problem)
    if isinstance(problem, FeatureProblem) and isinstance(policy.states, Features):
        return {"feature_view": _on_a_problem(problem, policy, visits, actions)}
    states = [_name_of(state, problem) for state in range(len(problem.states))]
    shown = Shown(table, visits, states, actions, problem.cost_names)
    arrows = arrow_maps(shown, legend.grid_map) if legend and legend.grid_map else None
    return {
        "policy_rules": rules_of(shown, True),
        "spending_maps": spending_maps(shown),
        "arrow_maps": arrows,
    }


def of_a_policy(
    policy: Policy, log: StepSample | None, cost_names: Sequence[str], origin: FromALog | None = None
) -> dict[str, object]:
    """Without a model. A policy over features is shown on a log's states."""
    actions = [*map(str, policy.actions)]
    if isinstance(policy.states, Features):
        return {"feature_view": _on_a_log(policy, log, actions, origin)} if log else {}
    table, states = ChoicesByLevel(choices_of(policy), grid_of(policy)), [*map(str, policy.states)]
    shown = Shown(table, np.ones(table.choices.actions.shape[:2]), states, actions, cost_names)
    logged = (
        {}
        if log is None
        else {name: _tally(each, actions) for name, each in zip(states, log.counts, strict=True)}
    )
    rules = rules_of(shown, False)
    return {
        "policy_rules": rules,
        "logged_choices": {each.state: logged[each.state] for each in rules["rules"] if logged},
    }


def _tally(counts: Array, actions: Sequence[str]) -> str:
    return (
        ", ".join(
            f"{actions[a]} ({counted(int(counts[a]), 'time')})"
            for a in np.argsort(-counts, kind="stable")
            if counts[a]
        )
        or "never"
    )


def _action_names(problem: Problem) -> list[str]:
    names = problem._legend.actions if problem._legend else ()
    return [f"{names[i]} ({label})" if names else str(label) for i, label in enumerate(problem.actions)]


def _name_of(state: int, problem: Problem) -> str:
    if isinstance(problem, FeatureProblem):
        return ", ".join(f"{name} {value}" for name, value in problem.described(state).items())
    return str(problem.states[state])


def at_other_budgets(problem: Problem, limits: Array, cap: EpisodeCap, discount: float) -> dict[str, object]:
    """With the frontier, if there is one. All the limits are scaled together."""
    corners, rows = [], []
    if len(problem.cost_names) == 1 and not cap.is_given:
        corners = [
            [plan.costs[0], plan.reward] for plan in frontier(problem, _MOST_CORNERS, discount=discount)
        ]

    def best_reward(factor: float) -> float | None:
        limit, budget = (cap_value(factor * each, problem.cost_names) for each in (limits, cap.budget))
        try:
            return solve(
                problem, limit, episode_budget=budget, risk=cap.risk or None, discount=discount
            ).reward
        except NoStationaryOptimum as refusal:
            return refusal.reward
        except Infeasible:
            return None

    for factor in _FACTORS if np.isfinite([limits, cap.budget]).any() else ():
        with contextlib.suppress(InputError):  # as where a larger cap would not fit in memory
            rows.append((factor, best_reward(factor)))
    return {"frontier": corners, "other_budgets": rows}


def _figures(reward: float, costs: Array) -> str:
    return f"{number(reward)} at a cost of {', '.join(map(number, costs))}"


def _on_a_problem(
    problem: FeatureProblem, policy: Policy, visits: Array, actions: Sequence[str]
) -> FeatureView:
    drawn = np.random.default_rng(0).choice(visits.size, _SAMPLED, p=visits.ravel() / visits.sum())
    steps, rows = np.divmod(drawn, visits.shape[1])
    spellings = {
        name: dict(zip(problem.codes[:, j].tolist(), map(str, problem.columns[name]), strict=True))
        for j, (name, kind) in enumerate(problem.features.kinds.items())
        if kind is str
    }
    states, nothing = problem.codes[rows // levels(grid_of(policy))], np.zeros(0, int)
    sample = StepSample(nothing, steps, states, nothing, spellings)
    leaves = imitation_of(policy, sample)
    by_step = (np.column_stack([problem.codes, np.full(len(problem.codes), i)]) for i in range(len(visits)))
    ruled = exact_evaluation(problem, np.eye(len(actions))[[actions_by(leaves, each) for each in by_step]])
    own = exact_evaluation(problem, policy)
    score = (
        f"They earn {_figures(ruled.reward, ruled.costs)}, "
        f"and the policy itself {_figures(own.reward, own.costs)}."
    )
    return feature_view(policy, sample, leaves, actions, score)


def _on_a_log(
    policy: Policy, log: StepSample, actions: Sequence[str], origin: FromALog | None
) -> FeatureView:
    if origin and (rules := next(iter(origin.rules), None)):
        leaves, score = rules.leaves, _held_out_score(rules, origin.limits)
    else:
        leaves = imitation_of(policy, log)
        score = "No rows were held out to score them, so try them before you use them in its place."
    view = feature_view(policy, log, leaves, actions, score)
    counts = (np.bincount(log.actions[leaf.covers(log.rows)], minlength=len(actions)) for leaf in leaves)
    logged = [f"what was done, in {len(log.steps):,} rows", *(_tally(each, actions) for each in counts)]
    view["rules"] = [[*row, cell] for row, cell in zip(view["rules"], logged, strict=True)]
    return view


def _held_out_score(rules: ScoredRules, limits: Array) -> str:
    return (
        f"In its place, they should earn {number(rules.reward)} per episode (95% interval "
        f"{between(rules.reward_interval.tolist())}) at a cost of {', '.join(map(number, rules.costs))}"
        + ", which is over the limit" * bool((rules.costs > limits * (1 + 1e-6)).any())
        + ". To score them, rules were made again without each part of the log, and tried on that part."
    )
