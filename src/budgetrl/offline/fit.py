"""`fit`: the best policy that a log supports, with intervals that allow for having chosen it on that log.

A policy chosen on an estimate looks better there than it is. To measure by how much, the whole choice is
repeated on reweighted copies of the log (a Bayesian bootstrap over episodes), and each copy's policy is
scored both on its copy and on the log. The gap stands for the gap between the log and the truth.
"""

from dataclasses import dataclass, field

import numpy as np

from budgetrl.base.checks import Array, real, whole_number
from budgetrl.base.errors import Infeasible, InputError
from budgetrl.io.logs import Log, read_log
from budgetrl.io.table_source import TableSource
from budgetrl.model.caps import Cap, cap_array
from budgetrl.model.labels import Label
from budgetrl.model.policy import Choices, Policy
from budgetrl.offline.estimate import Estimator, plan
from budgetrl.planning.dynamics import Dynamics
from budgetrl.planning.induction import corner, follow

_Z = 1.96  # for 95% intervals
_RESAMPLES = 30
_MARGIN_RESAMPLES = 10
# Each pair's reward is lowered by this many standard errors, so that a lucky few samples do not win.
_PESSIMISM = 0.5
# Of two equal actions, the bootstrap sees only 1/√2 of the winner's bias: in its copies the log's own
# difference between them is real.
_BIAS_CORRECTION = 2**0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit:
    """A policy from a log. Figures are means per episode, intervals are 95%, and costs are (M,).

    Attributes:
        reward, costs: the policy's, corrected for its having been chosen on the same data.
        reward_interval, cost_intervals: (low, high), and (M, 2).
        logged_reward, logged_costs: of the behaviour in the log.
        thin_states: states with no action that was logged `min_visits` times, the most often reached first.
        thin_visits: how many steps per episode the policy spends in those.
    """

    reward: float
    costs: Array
    reward_interval: tuple[float, float]
    cost_intervals: Array
    logged_reward: float
    logged_costs: Array
    cost_names: list[str]
    episodes: int
    thin_visits: float
    thin_states: list[Label] = field(repr=False)
    policy: Policy = field(repr=False)


def fit(
    log: TableSource,
    horizon: int,
    cost_limit: Cap = None,
    *,
    min_visits: int = 10,
    caution: float = 1.0,
    time_varying: bool = False,
    seed: int = 0,
) -> Fit:
    """Find the best policy that logged episodes support, and estimate what it would earn and cost.

    Use it when you have records of past decisions but cannot experiment. It estimates a model from the log,
    plans cautiously on that model, and corrects its estimates for having chosen the policy on the same data.
    Raises `Infeasible` if no policy that the log supports meets the cost limit.

    Args:
        log: a CSV or Parquet file, a data frame, or `{column: values}`; docs/formats.md lists the columns.
        horizon: the most steps in an episode.
        cost_limit: a cap on the expected cost per episode, or `{name: cap}`.
        min_visits: an action is used in a state only if it was logged there this often, or no other was.
        caution: how many standard errors the cost is planned below its limit.
        time_varying: estimate each step's outcomes separately, which takes far more data.
        seed: the seed of the resampling that gives the intervals.

    Example:
        In 20 one-step episodes, calling earned 3 and waiting earned 1, ten times each. The log averages 2,
        and always calling would earn 3.

        >>> import budgetrl as brl
        >>> log = {
        ...     "episode": list(range(20)),
        ...     "step": [0] * 20,
        ...     "state": ["lead"] * 20,
        ...     "action": ["call", "wait"] * 10,
        ...     "reward": [3, 1] * 10,
        ...     "cost": [1, 0] * 10,
        ...     "next_state": ["lead"] * 20,
        ... }
        >>> fitted = brl.fit(log, horizon=1)
        >>> fitted.logged_reward, round(fitted.reward, 6), fitted.policy.act(0, "lead")
        (2.0, 3.0, 'call')
    """
    horizon, min_visits = whole_number("horizon", horizon), whole_number("min_visits", min_visits)
    caution, rng = real("caution", caution, 0), np.random.default_rng(whole_number("seed", seed, 0))
    logged = read_log(log, horizon)
    if not (logged.step == 0).any():
        raise InputError(
            f"{logged.name}: no episode begins in this log, so it does not show where episodes start"
        )
    limits = cap_array("cost_limit", cost_limit, logged.cost_names)
    estimator = Estimator(logged, horizon, min_visits, bool(time_varying))
    model = estimator.model(estimator.unweighted)
    policy, feasible = plan(model, limits)
    if not feasible:
        least = np.array([corner(model, 0, price).costs @ price for price in np.eye(len(limits))])
        named = ", ".join(f"{name} {value:.6g}" for name, value in zip(logged.cost_names, least, strict=True))
        raise Infeasible(
            f"no policy that the log supports meets the cost limit; the least are: {named}", least
        )

    # Costs get one margin as a whole, which the bootstrap can size; rewards get a shift for each pair.
    shift = _PESSIMISM * estimator.standard_errors(model, policy)
    shift[..., 1:] = 0

    def selection_error(limits: Array, resamples: int) -> tuple[Array, Array]:
        """The mean and the standard deviation of estimated minus true (1 + M,) totals."""
        gaps = []
        for _ in range(resamples):
            resampled = estimator.model(estimator.tally(rng.exponential(size=estimator.episodes)))
            chosen, _ = plan(resampled, limits, shift)
            # Taking off the gap of a fixed policy, whose mean is about 0, steadies the mean.
            gaps.append([follow(resampled, each)[0] - follow(model, each)[0] for each in (chosen, policy)])
        chosen_gaps, fixed_gaps = np.moveaxis(np.array(gaps), 1, 0)
        return _BIAS_CORRECTION * (chosen_gaps - fixed_gaps).mean(axis=0), chosen_gaps.std(axis=0, ddof=1)

    if np.isfinite(limits).any():
        bias, deviation = selection_error(limits, _MARGIN_RESAMPLES)
        limits = np.maximum(limits + np.minimum(bias[1:], 0) - caution * deviation[1:], 0)
    policy, _ = plan(model, limits, shift)
    bias, deviation = selection_error(limits, _RESAMPLES)
    # The bias is itself uncertain, by about half its size.
    half_width = _Z * np.sqrt(deviation**2 * (1 + 3 / _RESAMPLES) + (bias / 2) ** 2)
    return _result(logged, estimator, model, policy, bias, half_width, min_visits)


def _result(
    log: Log,
    estimator: Estimator,
    model: Dynamics,
    policy: Choices,
    bias: Array,
    half_width: Array,
    min_visits: int,
) -> Fit:
    totals, occupancy = follow(model, policy)
    totals -= bias
    low, high = totals - half_width, totals + half_width
    entered = np.zeros(len(log.states), bool)
    entered[log.state] = entered[log.next_state[~log.terminated & (log.step + 1 < model.horizon)]] = True
    is_thin = estimator.visits.max(axis=2) < min_visits
    is_thin &= entered if len(is_thin) == 1 else (occupancy[:-1] > 0)
    thin_visits_by_state = (occupancy[:-1] * is_thin).sum(axis=0)
    thin = sorted(np.flatnonzero(is_thin.any(axis=0)), key=lambda state: -thin_visits_by_state[state])

    # Where a step has nothing logged, the state's most frequent action stands in, if it has any.
    most_frequent = np.broadcast_to(estimator.visits.sum(axis=0).argmax(axis=1), policy.actions.shape[:2])
    needs_fallback = ~policy.weights.any(axis=2) & estimator.visits.any(axis=(0, 2))
    policy.actions[needs_fallback, 0], policy.weights[needs_fallback, 0] = most_frequent[needs_fallback], 1
    return Fit(
        reward=float(totals[0]),
        costs=np.maximum(totals[1:], 0),
        reward_interval=(float(low[0]), float(high[0])),
        cost_intervals=np.maximum(np.column_stack([low[1:], high[1:]]), 0),
        logged_reward=float(log.reward.sum(where=~log.began_earlier) / estimator.episodes),
        logged_costs=log.cost.sum(axis=0, where=~log.began_earlier[:, None]) / estimator.episodes,
        cost_names=log.cost_names,
        episodes=estimator.episodes,
        thin_visits=float(thin_visits_by_state.sum()),
        thin_states=[log.states[state] for state in thin],
        policy=Policy(policy, log.states, log.actions),
    )
