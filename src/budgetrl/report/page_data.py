"""What only a result's page needs: the policy in readable forms, and the reward at other budgets."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import Infeasible, InputError
from budgetrl.model.caps import EpisodeCap, cap_value
from budgetrl.model.choices import ChoicesByLevel
from budgetrl.model.feature_policy import FeaturePolicy, chances_of, predicted_step
from budgetrl.model.features import Features, column_codes
from budgetrl.model.horizons import distinct_steps
from budgetrl.model.labels import Labels
from budgetrl.model.origins import StepSample
from budgetrl.model.policy import Policy, choices_of, grid_of, on_states_of
from budgetrl.model.problem import FeatureProblem, Problem
from budgetrl.model.spending_grid import levels
from budgetrl.planning.evaluations import exact_evaluation, visits_of
from budgetrl.planning.frontiers import frontier
from budgetrl.planning.plans import solve
from budgetrl.planning.stationary import NoStationaryOptimum
from budgetrl.report import feature_views
from budgetrl.report.feature_views import Column, FeatureView, Leaf
from budgetrl.report.policy_views import Shown, arrow_maps, rules_of, spending_maps
from budgetrl.report.words import counted, number

_MOST_CORNERS, _SAMPLED = 40, 2000
_FACTORS = (0.5, 0.75, 1, 1.25, 1.5, 2)


def of_a_problem(problem: Problem, policy: Policy, discount: float) -> dict[str, object]:
    table, legend = on_states_of(policy, problem), problem._legend
    visits, actions = visits_of(problem, table, discount), _action_names(problem)
    if isinstance(problem, FeatureProblem) and isinstance(policy, FeaturePolicy):
        return {"feature_view": _on_a_problem(problem, policy, visits, actions)}
    states = [_name_of(state, problem) for state in range(len(problem.states))]
    shown = Shown(table, visits, states, actions, problem.cost_names)
    arrows = arrow_maps(shown, legend.grid_map) if legend and legend.grid_map else None
    return {
        "policy_rules": rules_of(shown, True),
        "spending_maps": spending_maps(shown),
        "arrow_maps": arrows,
    }


def of_a_policy(policy: Policy, log: StepSample | None, cost_names: Sequence[str]) -> dict[str, object]:
    """Without a model. A policy over features is shown on a log's states."""
    actions = [*map(str, policy.actions)]
    if isinstance(policy, FeaturePolicy):
        return {"feature_view": _on_a_log(policy, log, actions)} if log else {}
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


def _columns(
    features: Features, spellings: Mapping[str, Mapping[float, str]], horizon: int
) -> Iterator[Column]:
    """The step comes last, if there are several."""
    for name, kind in features.kinds.items():
        known = enumerate(kind) if isinstance(kind, Labels) else spellings.get(name, {}).items()
        texts = {float(code): str(each) for code, each in known}
        yield Column(name, None if kind is float else partial(_spelled, texts))
    if distinct_steps(horizon) > 1:
        yield Column("step", None)


def _spelled(texts: dict[float, str], code: float) -> str:
    """A learner keeps only the codes of an open category, so its values are numbered."""
    return texts.setdefault(code, f"value {len(texts) + 1}")


def _view(
    policy: FeaturePolicy,
    rows: Array,
    columns: list[Column],
    actions: Sequence[str],
    kept: Callable[[list[Leaf], Array], str],
) -> tuple[FeatureView, list[Leaf]]:
    """`rows` has the features and then the step."""

    def chances_at(rows: Array) -> Array:
        return chances_of(policy, rows[:, -1].astype(int), rows[:, :-1])

    leaves = feature_views.imitation(rows, columns, chances := chances_at(rows))
    rules = feature_views.rule_table(leaves, rows, columns, actions)
    return {
        "importance": feature_views.importance(rows, columns, chances_at),
        "rules": rules,
        "kept": kept(leaves, chances),
    }, leaves


def _figures(reward: float, costs: Array) -> str:
    return f"{number(reward)} at a cost of {', '.join(map(number, costs))}"


def _on_a_problem(
    problem: FeatureProblem, policy: FeaturePolicy, visits: Array, actions: Sequence[str]
) -> FeatureView:
    drawn = np.random.default_rng(0).choice(visits.size, _SAMPLED, p=visits.ravel() / visits.sum())
    step, row = np.divmod(drawn, visits.shape[1])
    spellings = {
        name: dict(
            zip(
                column_codes(problem.features, name, problem.columns[name]),
                map(str, problem.columns[name]),
                strict=True,
            )
        )
        for name, kind in problem.features.kinds.items()
        if kind is str
    }
    columns, codes = list(_columns(problem.features, spellings, problem.horizon)), problem.codes

    def kept(leaves: list[Leaf], chances: Array) -> str:
        by_step = (np.column_stack([codes, np.full(len(codes), each)]) for each in range(len(visits)))
        ruled = exact_evaluation(
            problem, np.array([feature_views.chances_by(leaves, each, columns) for each in by_step])
        )
        own = exact_evaluation(problem, policy)
        unheld = " They describe an episode that has spent nothing, and keep no cap." * bool(
            policy.episode_budget
        )
        earned = f"These rules earn {_figures(ruled.reward, ruled.costs)}"
        return f"{earned}, and the policy itself {_figures(own.reward, own.costs)}.{unheld}"

    return _view(
        policy, np.column_stack([codes[row // levels(grid_of(policy))], step]), columns, actions, kept
    )[0]


def _on_a_log(policy: FeaturePolicy, log: StepSample, actions: Sequence[str]) -> FeatureView:
    rows = np.column_stack([log.states, log.steps])
    columns = list(_columns(policy.states, log.spellings, policy.horizon))

    def kept(leaves: list[Leaf], chances: Array) -> str:
        payoffs = predicted_step(policy, log.steps, log.states)
        both = feature_views.chances_by(leaves, rows, columns), chances
        ruled, own = (np.einsum("ian,na->i", payoffs, each) / len(rows) for each in both)
        return (
            f"By the policy's own model, on {len(rows):,} of the states that were seen, these rules earn "
            f"{_figures(ruled[0], ruled[1:])} per step, and the policy itself {_figures(own[0], own[1:])}."
        )

    view, leaves = _view(policy, rows, columns, actions, kept)
    counts = (np.bincount(log.actions[leaf.covers(rows, columns)], minlength=len(actions)) for leaf in leaves)
    logged = [f"what was done, in {len(rows):,} rows", *(_tally(each, actions) for each in counts)]
    view["rules"] = [[*row, cell] for row, cell in zip(view["rules"], logged, strict=True)]
    return view
