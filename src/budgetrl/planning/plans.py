"""`solve`: the best policy of a known problem, within its limits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import Infeasible, InputError, warn
from budgetrl.base.results import made_from
from budgetrl.core.floors import Floors, floors_of, shortfall_text
from budgetrl.core.limits import (
    Cap,
    Constraint,
    EpisodeCap,
    StepCap,
    cap_array,
    cap_value,
    episode_caps,
    step_caps,
)
from budgetrl.core.problem import Problem, outcomes_of, worst_costs_in
from budgetrl.core.spec import never_ends
from budgetrl.models.dynamics import dynamics_of
from budgetrl.planning import capped
from budgetrl.planning.aims import Attempt, corrected_aim
from budgetrl.planning.criteria import (
    Criterion,
    checked_discount,
    checked_problem,
    criterion_for,
    thrifty_oracle,
)
from budgetrl.planning.evaluations import Evaluation, Question, exact_evaluation
from budgetrl.planning.fleet_plans import FleetQuestion, Units, solved_fleet
from budgetrl.planning.induction import Episodic
from budgetrl.planning.search import Mixture, Stopping, best_mixture, least_costs, marginal_prices
from budgetrl.planning.signed import WithFloors
from budgetrl.policies.cost_facts import CostFacts
from budgetrl.policies.policy import Policy, TableLimit, choices_of, for_tables, policy_on
from budgetrl.policies.spending_grid import Grid
from budgetrl.policies.strategy import ExpectedPayoffs

_MARGIN = 1e-3  # of a limit that a plan on rounded costs has passed
_EARLY_STEPS, _DEAR = 1000, 1.05  # A policy without an end may spend so many times its limit over these.
_WITHIN = 1e-7  # of a limit, by which rounding may pass it
_COARSEST = 1e-6  # the precision of a search whose answer still counts as the optimum


@dataclass(frozen=True, eq=False)
class Plan(Evaluation):
    """An optimal policy, with its figures as in `Evaluation`.

    Attributes:
        policy: the `Policy`.
        prices: for each cost, the reward that one more unit of its `cost_limit` would buy. For a fleet it
            is (H, M), and has what one more unit of each step's capacity would buy.
        floor_prices: `{"cost_floor": ..., "min_return": ...}`, for those that were given: for each cost,
            the reward that is lost for each unit by which that floor is raised.
        price_holds_to: where one cost is limited and its price is above 0, the limit up to which that price
            holds.
        resolution: the unit to which costs were rounded up for `episode_budget`, or None if they were not.
        rounding_loss: the most reward that this rounding can have lost.
    """

    prices: Array
    _policy: Policy | Callable[[], Policy] = field(repr=False)  # A frontier makes each when it is asked for.
    floor_prices: dict[str, Array] = field(default_factory=dict, kw_only=True)
    price_holds_to: float | None = field(default=None, kw_only=True)
    resolution: float | dict[str, float] | None = field(default=None, kw_only=True)
    rounding_loss: float = field(default=0.0, kw_only=True)

    @cached_property
    def policy(self) -> Policy:
        return self._policy() if callable(self._policy) else self._policy

    def _evaluated(self, asked: Question) -> Policy:
        return self.policy


def solve(
    problem: Problem,
    cost_limit: Cap = None,
    *,
    cost_floor: Cap = None,
    min_return: Cap = None,
    episode_budget: Cap = None,
    risk: float | None = None,
    resolution: Cap = None,
    discount: float | None = None,
    units: Units | None = None,
    step_budget: StepCap = None,
) -> Plan:
    """Find the policy that earns the most expected reward in a known problem, within limits on its costs.

    The policy may be randomised. A limit is a number, or `{name: limit}` for several costs. Raises
    `Infeasible` if no policy meets the limits.

    Args:
        cost_limit: a limit on the expected cost per episode. Where the problem never ends, reward and cost
            are long-run averages per step. If no policy that is the same at every step reaches their
            optimum, the plan comes within 0.1% of it.
        cost_floor: the least expected amount of a cost per episode, such as an output that must be made.
        min_return: the least expected reward ÷ expected cost. A policy that costs nothing meets it, unless
            its reward is negative.
        episode_budget: a cap that no episode may pass. The policy then goes by what the episode has spent.
        risk: the fraction of episodes that may pass `episode_budget` after all.
        resolution: the unit in which spending is followed. Costs are rounded up to it. By default it is the
            costs' greatest common unit, if they have one, and the answer is exact.
        discount: each step's reward and cost count this many times those of the step before. `cost_limit` and
            the floors are then on discounted totals.
            `episode_budget` is always on the plain total.
        units: makes the problem that of one unit in a fleet. Give `{state: number}`, or the size of a fleet
            that begins as the problem does. The plan's `reward` is then a bound for the whole fleet.
        step_budget: a hard cap on what all the units cost at each step, or a list with one for each step.

    Examples:
        At each of two steps, working earns 3 and costs 1, and resting earns 1 for free. Resting throughout
        earns 2, and each unit of cost adds 2 more, so a limit of 0.5 earns 3.

        >>> import budgetrl as brl
        >>> problem = brl.Problem.from_arrays([[[1], [1]]], rewards=[[3, 1]], costs=[[1, 0]], horizon=2)
        >>> plan = brl.solve(problem, cost_limit=0.5)
        >>> round(plan.reward, 6), plan.costs.round(6).tolist(), plan.prices.round(6).tolist()
        (3.0, [0.5], [2.0])

        If no episode may spend more than 1.5, it works once, and rests after that.

        >>> plan = brl.solve(problem, episode_budget=1.5)
        >>> plan.reward, plan.policy.act(1, 0, spent=1)
        (4.0, 1)

        To earn at least 4 for each unit of cost, it works half of the time.

        >>> plan = brl.solve(problem, min_return=4)
        >>> round(plan.reward, 6), plan.costs.round(6).tolist()
        (4.0, [1.0])
    """
    problem, factor = checked_problem(problem), checked_discount(discount)
    if units is not None or step_budget is not None:
        if units is None or step_budget is None:
            raise InputError("units and step_budget go together: a fleet, and the capacity that it shares")
        if any(
            each is not None
            for each in (cost_limit, cost_floor, min_return, episode_budget, risk, resolution)
        ):
            raise InputError(
                "a fleet takes only a step_budget and a discount. An Agent can keep a budget too"
            )
        capacity = step_caps(step_budget, problem.cost_names, problem.horizon)
        return _fleet_plan(solved_fleet(problem, units, capacity, factor))
    limits = cap_array("cost_limit", cost_limit, problem.cost_names)
    cap = episode_caps(episode_budget, risk, problem.cost_names, problem.horizon)
    if cap.risk > 0 and factor < 1:
        raise InputError("risk cannot be combined with discount. Use episode_budget alone, or cost_limit")
    floors = floors_of(problem.cost_names, cost_floor=cost_floor, min_return=min_return)
    plan = optimal_plan(problem, limits, cap, factor, resolution, floors)
    if never_ends(problem.horizon) and factor == 1 and np.isfinite(limits).any():
        _warn_of_a_dear_start(problem, plan.policy, limits)
    return plan


def _fleet_plan(asked: FleetQuestion) -> Plan:
    problem, flows = asked.problem, asked.flows
    policy = Policy(asked.fleet, problem.states, problem.actions, problem.horizon, problem.cost_names)
    costs = (flows.units[..., None] * dynamics_of(problem).cost).sum(axis=(0, 1, 2))
    return made_from(asked, Plan(flows.reward, costs, flows.prices, policy))


def optimal_plan(
    problem: Problem,
    limits: Array,
    cap: EpisodeCap,
    discount: float,
    resolution: Cap = None,
    floors: tuple[Constraint, ...] = (),
) -> Plan:
    """`solve`, for checked arguments."""
    has_grid = cap.is_given or resolution is not None
    grid = capped.solving_grid(problem, cap, resolution) if has_grid else Grid.none()
    if len(grid.cap):
        plan = _solve_capped(problem, limits, floors, cap, grid, discount)
    else:
        plan = _plan(problem, criterion_for(problem, discount), limits, floors, grid)
        plan = replace(plan, risk=0.0 if cap.is_given else None)
    if problem.horizon == 1:
        limit = TableLimit(limits, np.ones(len(limits)), Floors.of(floors), _cost_facts(problem))
        plan = replace(plan, _policy=for_tables(plan.policy, limit, _true_payoffs(problem, cap)))
    return made_from(Question(problem, limits, cap, discount, floors=floors), plan)


def _warn_of_a_dear_start(problem: Problem, policy: Policy, limits: Array) -> None:
    """As where the optimum shares its time between closed classes, and the policy starts in a dear one."""
    early = criterion_for(problem, 1 - 1 / _EARLY_STEPS).follow(choices_of(policy))[0][1:] / _EARLY_STEPS
    for i in np.flatnonzero(early > _DEAR * limits + 1e-9 * early.max()):
        warn(
            f"this policy keeps the limit of {limits[i]:.6g} on {problem.cost_names[i]!r} only in the very "
            f"long run: its first {_EARLY_STEPS:,} steps or so cost {early[i]:.3g} each. To plan a shorter "
            "run, give its length as the horizon"
        )


def _true_payoffs(problem: Problem, cap: EpisodeCap) -> ExpectedPayoffs:
    model, fits = dynamics_of(problem), (worst_costs_in(problem)[0] <= cap.budget).all(axis=2)
    return ExpectedPayoffs.among((model.available[0] & fits).T, np.dstack([model.reward[0], model.cost[0]]).T)


def _cost_facts(problem: Problem) -> CostFacts:
    table, means = outcomes_of(problem), dynamics_of(problem).cost[0]
    errors = table.cost - means.reshape(-1, means.shape[2])[pair := table.pairs()]
    variances = [np.bincount(pair, table.probability * each**2, means[..., 0].size) for each in errors.T]
    return CostFacts.of_states(np.ones(means.shape[:2]), means, np.transpose(variances).reshape(means.shape))


def _plan(
    problem: Problem,
    criterion: Criterion,
    limits: Array,
    floors: Sequence[Constraint],
    grid: Grid,
    aims: Floors | None = None,
) -> Plan:
    """A criterion with levels of spending has the risk as one more cost. `aims` may tighten the floors."""
    oracle = WithFloors.around(thrifty_oracle(criterion), aims or Floors.of(floors), len(limits))
    best, all_limits = (
        best_within(problem, criterion, limits, floors, oracle),
        oracle.floors.limits_with(limits),
    )
    prices, holds_to = marginal_prices(oracle, best, all_limits)
    if never_ends(problem.horizon):
        from budgetrl.planning.closed_classes import Stationary, stationary_policy

        assert isinstance(criterion, Stationary)
        choices, figures = stationary_policy(criterion, oracle, best, all_limits)
    else:
        choices, figures = criterion.mix(best.corners, best.shares), np.append(best.reward, best.costs)
    costs = len(problem.cost_names)
    plan = Plan(float(figures[0]), figures[1 : 1 + costs], prices[:costs], policy_on(problem, choices, grid))
    return replace(
        plan,
        risk=float(best.costs[costs]) if len(grid.cap) else None,
        floor_prices=_floor_prices(floors, prices[len(limits) :, None] * oracle.floors.weights, plan.costs),
        price_holds_to=None if floors else holds_to,
    )


def _floor_prices(floors: Sequence[Constraint], priced_weights: Array, costs: Array) -> dict[str, Array]:
    """Raising a return by 1 adds the whole cost to its signed cost."""
    found: dict[str, Array] = {}
    for (argument, i, _), weights in zip((each.floor for each in floors), priced_weights, strict=True):
        price = weights[0] * costs[i] if argument == "min_return" else weights[1 + i]
        found.setdefault(argument, np.zeros(len(costs)))[i] = abs(price)
    return found


def _solve_capped(
    problem: Problem,
    limits: Array,
    floors: Sequence[Constraint],
    cap: EpisodeCap,
    grid: Grid,
    discount: float,
) -> Plan:
    def criterion_of(model: capped.Capped) -> Episodic:
        return Episodic(model.dynamics._replace(continuing=discount * model.dynamics.continuing))

    if not (model := capped.capped_model(problem, cap, grid)).is_sure:
        raise capped.never_sure(problem, cap, grid)
    criterion, limits = criterion_of(model), np.append(limits, cap.risk or np.inf)
    if capped.is_exact(problem, grid):
        return _plan(problem, criterion, limits, floors, grid)
    try:
        plan = _rounded_plan(problem, criterion, limits, floors, grid, discount)
    except Infeasible as error:
        raise Infeasible(f"{error}. {capped.rounding_advice(problem, grid)}", error.least_costs) from None
    del model, criterion
    relaxed = criterion_of(capped.capped_model(problem, cap, grid, rounds_down=True))
    loss = max(best_mixture(relaxed.corner, limits, floors=Floors.of(floors)).reward - plan.reward, 0.0)
    return replace(plan, resolution=cap_value(grid.unit, problem.cost_names), rounding_loss=loss)


def _rounded_plan(
    problem: Problem,
    criterion: Criterion,
    limits: Array,
    floors: Sequence[Constraint],
    grid: Grid,
    discount: float,
) -> Plan:
    """The policy is told what was really spent, which is less than the rounded sum. That never breaks a hard
    cap, but it may spend what it saves, and pass a limit. Then it is planned again for a tighter one."""
    sized = WithFloors.around(criterion.corner, Floors.of(floors), len(limits)).floors
    all_limits = sized.limits_with(limits)

    def attempt_at(all_aims: Array) -> Attempt[Plan]:
        aims, aimed_floors = sized.split(all_aims)
        if (aims < limits).any():
            aims = np.maximum(aims, least_costs(criterion.corner, len(limits)))
        plan = _plan(problem, criterion, aims, floors, grid, aimed_floors)
        real = exact_evaluation(problem, plan.policy, discount=discount)
        figures = replace(plan, reward=real.reward, costs=real.costs, risk=real.risk, price_holds_to=None)
        costs, planned = (
            sized.appended(np.array([each.reward, *each.costs, each.risk or 0]))[1:] for each in (real, plan)
        )
        return Attempt(figures, costs - all_limits, planned)

    (plan, excess, _), _ = corrected_aim(attempt_at, all_limits, under=np.inf, over=1e-9, margin=_MARGIN)
    if (excess > 1e-9 * all_limits).any():
        raise Infeasible("no policy was found that meets the limits", plan.costs)
    return plan


def best_within(
    problem: Problem,
    criterion: Criterion,
    limits: Array,
    floors: Sequence[Constraint] = (),
    oracle: WithFloors | None = None,
) -> Mixture:
    """After the problem's own costs, `limits` may have the risk. The `oracle` adds a cost for each floor."""
    all_limits = np.append(limits, np.ones(len(floors)))
    best = best_mixture(oracle or thrifty_oracle(criterion), all_limits)
    if best.precision > _COARSEST:
        raise ArithmeticError("the price search did not settle; please report this problem")
    if best.feasible and (best.costs <= all_limits * (1 + _WITHIN) + 1e-12 * (all_limits == 0)).all():
        return best
    if floors:
        best_within(problem, criterion, limits)
        raise floors_out_of_reach(problem, criterion, limits, floors)
    least, names = least_costs(criterion.corner, len(limits)), [*map(repr, problem.cost_names), "the risk"]
    details = "; ".join(
        f"{names[i]} is limited to {limits[i]:.6g} and its least is {least[i]:.6g}"
        for i in np.flatnonzero(np.isfinite(limits))
    )
    together = "" if (least > limits).any() else " (each can be met alone, but not all together)"
    what = "the limits" if np.isfinite(limits[len(problem.cost_names) :]).any() else "the cost limit"
    raise Infeasible(f"no policy meets {what}: {details}{together}", least[: len(problem.cost_names)])


def floors_out_of_reach(
    problem: Problem,
    criterion: Criterion,
    limits: Array,
    floors: Sequence[Constraint],
    stopping: Stopping | None = None,
    episodes: int = 1,
) -> Infeasible:
    """It says how near each floor can come by itself. A quota is for so many episodes."""
    details = []
    for each in floors:
        nearest = best_mixture(criterion.corner, limits, stopping, floors=Floors.of([each], episodes))
        if not nearest.meets_floors:
            details.append(shortfall_text(each, problem.cost_names, nearest.payoffs, episodes))
    within = " within the limits" * bool(np.isfinite(limits).any() or stopping)
    why = "; ".join(details) or "each can be met alone, but not all together"
    least = least_costs(criterion.corner, len(limits))[: len(problem.cost_names)]
    return Infeasible(f"no policy meets the floors{within}: {why}", least)
