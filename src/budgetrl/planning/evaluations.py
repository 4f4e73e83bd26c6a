"""A policy's exact figures on a known problem."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array, unknown
from budgetrl.base.errors import InputError
from budgetrl.base.results import Reportable, made_from
from budgetrl.core.limits import Cap, Constraint, EpisodeCap, episode_caps
from budgetrl.core.problem import Problem, available_in, worst_costs_in
from budgetrl.core.spec import never_ends
from budgetrl.planning.criteria import criterion_for
from budgetrl.planning.episode_costs import distinct, episode_costs
from budgetrl.policies.policy import Policy, on_states_of
from budgetrl.policies.spending_grid import fits, is_over, levels
from budgetrl.policies.strategy import Lookup


class Question(NamedTuple):
    """What `solve` or `evaluate` was asked."""

    problem: Problem
    limits: Array
    cap: EpisodeCap
    discount: float
    policy: Policy | None = None  # that was evaluated
    floors: tuple[Constraint, ...] = ()


@dataclass(frozen=True, eq=False)
class Evaluation(Reportable):
    """A policy's exact figures on a problem.

    Attributes:
        reward, costs: the expected totals of an episode, with an entry of `costs` for each cost. Where the
            problem never ends, they are averages per step. With a discount, they are discounted totals.
        risk: the probability that an episode costs more than `episode_budget`, or None if there is none.
        exhausted: the probability that the policy ends an episode because no action fits its
            `episode_budget`.
    """

    reward: float
    costs: Array
    risk: float | None = field(default=None, kw_only=True)
    exhausted: float = field(default=0.0, kw_only=True)

    def cost_distribution(self, cost: str | None = None) -> tuple[Array, Array]:
        """Return what an episode can cost, in rising order, and the probability of each amount.

        With several costs, name one. The amounts are never discounted. Where they run into the thousands,
        close ones are merged at their mean.

        Examples:
            A coin decides at each of two steps whether to work, which costs 1.

            >>> import budgetrl as brl
            >>> problem = brl.Problem.from_arrays([[[1], [1]]], rewards=[[3, 1]], costs=[[1, 0]], horizon=2)
            >>> amounts, probabilities = brl.evaluate(problem, [[0.5, 0.5]]).cost_distribution()
            >>> amounts.tolist(), probabilities.tolist()
            ([0.0, 1.0, 2.0], [0.25, 0.5, 0.25])
        """
        if not isinstance(asked := self._origin, Question):
            raise InputError("only the result of `solve` or `evaluate` has a distribution of cost")
        return _cost_distribution(asked.problem, self._evaluated(asked), cost)

    def _evaluated(self, asked: Question) -> Policy:
        assert asked.policy is not None
        return asked.policy


def exact_evaluation(
    problem: Problem, policy: Policy | ArrayLike, episode_budget: Cap = None, discount: float = 1.0
) -> Evaluation:
    if not isinstance(policy, Policy):
        policy = _from_array(problem, policy)
    table = on_states_of(policy, problem)
    given = policy.episode_budget if episode_budget is None else episode_budget
    cap = episode_caps(given, None, problem.cost_names, problem.horizon)
    asked = Question(problem, np.full(len(cap.budget), np.inf), cap, discount, policy)
    if policy.episode_budget is None:
        figures, visits = criterion_for(problem, discount).follow(table.choices)
        _check_actions(problem, table, visits)
        if not cap.is_given:
            return made_from(asked, Evaluation(float(figures[0]), figures[1:]))
    spending = episode_costs(problem, table, cap.budget, np.isfinite(cap.budget), discount)
    _check_actions(problem, table, spending.visits)
    result = Evaluation(
        float(spending.figures[0]),
        spending.figures[1:],
        risk=min(float(spending.chances @ is_over(spending.amounts, cap.budget)), 1.0),
        exhausted=float(spending.visits[~table.choices.weights.any(axis=2)].sum()),
    )
    return made_from(asked, result)


def visits_of(problem: Problem, table: Lookup, discount: float = 1.0) -> Array:
    """(H, S·levels) weights, which are above 0 where the policy gets to."""
    if not len(cap := table.grid.cap):
        return criterion_for(problem, discount).follow(table.choices)[1]
    return episode_costs(problem, table, cap, np.isfinite(cap)).visits


def _from_array(problem: Problem, probabilities: ArrayLike) -> Policy:
    """Where the problem never ends, a single step serves for all."""
    policy = Policy.from_probabilities(probabilities, problem.states, problem.actions)
    if never_ends(problem.horizon) and policy.horizon == 1:
        policy.horizon = problem.horizon
    return policy


def _cost_distribution(problem: Problem, policy: Policy, cost: str | None) -> tuple[Array, Array]:
    names = problem.cost_names
    if never_ends(problem.horizon):
        raise InputError(f"{problem.name} never ends, so it has no cost per episode")
    if cost not in names and (cost is not None or len(names) > 1):
        raise unknown("cost", cost, names)
    which = np.arange(len(names)) == (0 if cost is None else names.index(cost))
    spending = episode_costs(problem, on_states_of(policy, problem), np.full(len(names), np.inf), which)
    totals, chances = distinct(spending.amounts[:, which], spending.chances)
    return np.array([float(f"{each:.13g}") for each in totals[:, 0]]), chances


def _check_actions(problem: Problem, table: Lookup, visits: Array) -> None:
    """A policy may lack an action only because of what has been spent."""
    (actions, weights), count, available = table.choices, levels(table.grid), available_in(problem)
    step, row = np.nonzero(visits)
    state, actions = row // count, actions[step, row]
    at = step % len(available)
    is_unavailable = (weights[step, row] > 0) & ~available[at[:, None], state[:, None], actions]
    if is_unavailable.any():
        i, k = np.argwhere(is_unavailable)[0]
        raise InputError(
            f"the policy takes action {problem.actions[actions[i, k]]!r} in state "
            f"{problem.states[state[i]]!r} at step {step[i]}, where it is unavailable"
        )
    has_no_action = ~weights[step, row].any(axis=1)
    if len(table.grid.cap):
        fitting = fits(np.zeros(()), worst_costs_in(problem), table.grid.cap) & available
        has_no_action &= ~weights[step, state * count].any(axis=1) & fitting[at, state].any(axis=1)
    if has_no_action.any():
        i = has_no_action.argmax()
        raise InputError(
            f"the policy reaches state {problem.states[state[i]]!r} at step {step[i]} and has no action there"
        )
