"""`evaluate`: a policy's figures, exactly from a problem, or with intervals from a log."""

import os
from typing import TYPE_CHECKING, overload

from numpy.typing import ArrayLike

from budgetrl.base.errors import InputError
from budgetrl.core.limits import Cap
from budgetrl.core.log import Log
from budgetrl.core.problem import FeatureProblem, Problem
from budgetrl.core.spec import distinct_steps
from budgetrl.planning.criteria import checked_discount
from budgetrl.planning.evaluations import Evaluation, exact_evaluation
from budgetrl.policies.policy import Policy
from budgetrl.policies.policy_functions import PolicyFunction, tabulated

if TYPE_CHECKING:
    from budgetrl.io.table_source import LogSource, TableSource
    from budgetrl.offline.estimate import Estimate


@overload
def evaluate(
    problem: Problem,
    policy: "Policy | PolicyFunction | TableSource | ArrayLike",
    *,
    episode_budget: Cap = None,
    discount: float | None = None,
) -> Evaluation: ...


@overload
def evaluate(
    problem: "LogSource",
    policy: "Policy | PolicyFunction | TableSource",
    *,
    horizon: int | None = None,
    time_varying: bool = False,
    seed: int = 0,
) -> "Estimate": ...


def evaluate(
    problem: "Problem | LogSource",
    policy: "Policy | PolicyFunction | TableSource | ArrayLike",
    *,
    horizon: int | None = None,
    time_varying: bool = False,
    seed: int = 0,
    episode_budget: Cap = None,
    discount: float | None = None,
) -> "Evaluation | Estimate":
    """Find a policy's expected reward and costs per episode.

    On a `Problem` they are exact. On a log they are an `Estimate`, with intervals and the gain over the
    logged practice. That log must not be the one that chose the policy, or the policy will look too good.

    Args:
        problem: a `Problem`; or a log, as for `fit`.
        policy: a `Policy` or its saved file; a table of `state` and `action`, and optionally `step` and
            `probability`; or a function of the step and the state that gives an action, or
            `{action: probability}`. For a problem, also an (H, S, A) or (S, A) array of probabilities.
        horizon: for a log. By default the policy's, or else that of the longest episode.
        time_varying, seed: for a log, as in `fit`.
        episode_budget: for a problem. The result's `risk` is the probability that an episode costs more. By
            default it is the policy's own.
        discount: for a problem, as in `solve`.

    Examples:
        Working earns 3 and costs 1, and resting earns 1 for free. A coin toss between them at each of two
        steps earns 2 × 2 and costs 2 × 0.5.

        >>> import budgetrl as brl
        >>> problem = brl.Problem.from_arrays([[[1], [1]]], rewards=[[3, 1]], costs=[[1, 0]], horizon=2)
        >>> coin = brl.evaluate(problem, [[[0.5, 0.5]], [[0.5, 0.5]]])
        >>> coin.reward, coin.costs.tolist()
        (4.0, [1.0])

        In this trial the two were drawn equally often, so always working gains 1.

        >>> log = {"state": ["day"] * 100, "action": ["work", "rest"] * 50, "reward": [3, 1] * 50}
        >>> estimate = brl.evaluate(brl.read_log(log, randomized=True), lambda step, state: "work")
        >>> round(estimate.gain, 6), estimate.verdict
        (1.0, 'proven')
    """
    if isinstance(policy, str | os.PathLike) or hasattr(policy, "items") or hasattr(policy, "lazy"):
        from budgetrl.io.policy_tables import read_policy

        policy = read_policy(policy, problem._state_titles if isinstance(problem, Log) else ())  # type: ignore[arg-type]
    if not isinstance(problem, Problem):
        from budgetrl.offline.scoring import score_on_log

        if episode_budget is not None or discount is not None:
            raise InputError("episode_budget and discount are for a problem, and cannot be used with a log")
        if not (isinstance(policy, Policy) or callable(policy)):
            raise InputError(
                f"for a log, policy must be a Policy, a table or a function, not {type(policy).__name__}"
            )
        return score_on_log(problem, policy, horizon, time_varying, seed)
    if (horizon, time_varying, seed) != (None, False, 0):
        raise InputError("horizon, time_varying and seed are for a log: a problem's figures are exact")
    if callable(policy):
        described = isinstance(problem, FeatureProblem) and map(problem.described, range(len(problem.states)))
        chances, absent_actions = tabulated(
            policy, distinct_steps(problem.horizon), list(described or problem.states), problem.actions
        )
        if absent_actions:
            raise InputError(
                f"the policy takes the action {absent_actions[0]!r}, which {problem.name} does not have"
            )
        policy = chances[..., :-1]
    return exact_evaluation(problem, policy, episode_budget, checked_discount(discount))
