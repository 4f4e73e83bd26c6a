"""A policy over features in a form that can be read: which features matter, and a few rules that imitate
it."""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.features import feature_columns, row_width
from budgetrl.core.problem import FeatureProblem
from budgetrl.planning.evaluations import exact_evaluation
from budgetrl.policies.decision_tree import Condition, Leaf, actions_by, category_names, imitation_of
from budgetrl.policies.origins import FromALog, ScoredRules, StepSample
from budgetrl.policies.policy import Policy, chances_of, features_in, grid_of
from budgetrl.policies.spending_grid import levels
from budgetrl.report.words import between, counted, number

_MOST_SHOWN, _SAMPLED = 12, 2000


class FeatureView(TypedDict):
    importance: list[tuple[str, float]]
    rules: list[list[str]]  # with a header
    kept: str  # how well the rules do


def _view(
    policy: Policy, sample: StepSample, leaves: Sequence[Leaf], actions: Sequence[str], score: str
) -> FeatureView:
    rows, categories = sample.rows, category_names(policy, sample)
    columns = [*feature_columns(features := features_in(policy)).items()]
    columns += [("step", np.array([-1]))] * (len(categories) > row_width(features))
    names = [name for name, _ in columns]

    def where(leaf: Leaf) -> str:
        parts = []
        for j in dict.fromkeys(each.column for each in leaf.conditions):
            conditions, texts = [each for each in leaf.conditions if each.column == j], categories[j]
            parts.append(
                _range(names[j], conditions, rows[:, j])
                if texts is None
                else f"{names[j]} {_category(conditions, texts, rows[:, j])}"
            )
        return " and ".join(parts) or "always"

    chances = chances_of(policy, sample.steps, sample.states)
    agreement = chances[np.arange(len(rows)), actions_by(leaves, rows)].mean()
    kept = f"They take the policy's action in {agreement:.0%} of the decisions. {score}"
    kept += " They describe an episode that has spent nothing, and keep no cap." * bool(policy.episode_budget)
    listed = ([where(leaf), actions[leaf.action], f"{leaf.covers(rows).mean():.0%}"] for leaf in leaves)
    return {
        "importance": _importance(policy, rows, columns, chances),
        "rules": [["where", "action", "of the decisions"], *listed],
        "kept": kept,
    }


def _importance(
    policy: Policy, rows: Array, columns: Sequence[tuple[str, Array]], chances: Array
) -> list[tuple[str, float]]:
    """The part of the decisions that change when one feature's values are shuffled, the highest first."""
    rng, found = np.random.default_rng(0), []
    for name, at in columns:
        shuffled = rows.copy()
        shuffled[:, at] = rng.permutation(rows[:, at])
        after = chances_of(policy, shuffled[:, -1].astype(int), shuffled[:, :-1])
        found.append((name, float(abs(after - chances).sum(axis=1).mean() / 2)))
    return sorted(found, key=lambda each: -each[1])[:_MOST_SHOWN]


def _category(conditions: Sequence[Condition], texts: dict[float, str], values: Array) -> str:
    if held := [each.value for each in conditions if each.holds]:
        return f"is {texts[held[0]]}"
    excluded = [each.value for each in conditions]
    others = [code for code in texts if code not in excluded]
    if len(others) == 1 and np.isin(values, [*texts]).all():
        return f"is {texts[others[0]]}"
    named = " nor ".join(texts[code] for code in excluded)
    return f"is {'neither' if len(excluded) > 1 else 'not'} {named}"


def _range(name: str, conditions: Sequence[Condition], values: Array) -> str:
    """All the conditions on one number, as one phrase."""
    lows, highs = ([each.value for each in conditions if each.holds == holds] for holds in (True, False))
    low, high, known = max(lows, default=-math.inf), min(highs, default=math.inf), values[~np.isnan(values)]
    if high == -math.inf or (low, high) == (-math.inf, math.inf):
        return f"{name} is {'missing' if highs else 'given'}"
    missing = " (or missing)" * (not lows and len(known) < len(values))
    if (known % 1).any():
        if low > -math.inf:
            return f"{_exactly(low)} ≤ {name} < {_exactly(high)}" if highs else f"{name} ≥ {_exactly(low)}"
        return f"{name} < {_exactly(high)}{missing}"
    first, last = np.ceil(low), np.ceil(high) - 1
    inside = np.unique(known[(first <= known) & (known <= last)])
    if len(inside) == 1 and (first == last or len(np.unique(known)) == 2 or inside[0] == last == 0):
        return f"{name} is {_exactly(inside[0])}{missing}"
    if first > -math.inf:
        return f"{name} is {_exactly(first)} to {_exactly(last)}" if highs else f"{name} ≥ {_exactly(first)}"
    return f"{name} ≤ {_exactly(last)}{missing}"


def _exactly(value: float) -> str:
    return f"{value + 0.0:,.15g}"


def tally(counts: Array, actions: Sequence[str]) -> str:
    return (
        ", ".join(
            f"{actions[a]} ({counted(int(counts[a]), 'time')})"
            for a in np.argsort(-counts, kind="stable")
            if counts[a]
        )
        or "never"
    )


def _figures(reward: float, costs: Array) -> str:
    return f"{number(reward)} at a cost of {', '.join(map(number, costs))}"


def on_a_problem(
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
    return _view(policy, sample, leaves, actions, score)


def on_a_log(policy: Policy, log: StepSample, actions: Sequence[str], origin: FromALog | None) -> FeatureView:
    if origin and (rules := next(iter(origin.rules), None)):
        leaves, score = rules.leaves, _held_out_score(rules, origin.limits)
    else:
        leaves = imitation_of(policy, log)
        score = "No rows were held out to score them, so try them before you use them in its place."
    view = _view(policy, log, leaves, actions, score)
    counts = (np.bincount(log.actions[leaf.covers(log.rows)], minlength=len(actions)) for leaf in leaves)
    logged = [f"what was done, in {len(log.steps):,} rows", *(tally(each, actions) for each in counts)]
    view["rules"] = [[*row, cell] for row, cell in zip(view["rules"], logged, strict=True)]
    return view


def _held_out_score(rules: ScoredRules, limits: Array) -> str:
    return (
        f"In its place, they should earn {number(rules.reward)} per episode (95% interval "
        f"{between(rules.reward_interval.tolist())}) at a cost of {', '.join(map(number, rules.costs))}"
        + ", which is over the limit" * bool((rules.costs > limits * (1 + 1e-6)).any())
        + ". To score them, rules were made again without each part of the log, and tried on that part."
    )
