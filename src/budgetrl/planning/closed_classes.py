"""One stationary policy for a long-run optimum that shares its time between closed classes.

The best mixture may keep a machine well for a part of the time, and leave it broken for the rest. A policy
that does each for good cannot choose those parts. But the long-run shares of the pairs are a flow, and a sum
of flows is the flow of a policy. So a small part of a round trip through the classes is added, which joins
them into one, and the figures are the same sum. The part is as large as the allowed loss permits, since the
policy then passes from class to class most often.
"""

import numpy as np
from scipy import sparse

from budgetrl.base.checks import Array
from budgetrl.models.dynamics import Dynamics, move_matrix
from budgetrl.planning.search import Mixture, best_mixture
from budgetrl.planning.signed import WithFloors
from budgetrl.planning.stationary import NoStationaryOptimum, Stationary
from budgetrl.policies.choices import Choices

_LOSS = 9e-4  # of the optimum. Half pays for room under the limits, which the round trip may use.
_MOST_ROOM = 0.01  # of a limit
_TRIALS = 8  # each with a quarter of the last one's room
_SAME_FIGURES = 1e-8


def stationary_policy(
    criterion: Stationary, oracle: WithFloors, best: Mixture, limits: Array
) -> tuple[Choices, Array]:
    """A policy within the limits and within 0.1% of the mixture's reward, and its (1 + M + K,) figures."""
    payoffs = oracle.floors.appended(criterion.payoffs)

    def figures_of(choices: Choices) -> Array:
        return oracle.floors.appended(criterion.follow(choices)[0])

    corners = np.array([[each.reward, *each.costs] for each in best.corners])
    choices, wanted = criterion.mix(best.corners, best.shares), best.shares @ corners
    rounding = _SAME_FIGURES * abs(corners).max(axis=0) + 1e-12 * abs(payoffs).max(axis=(0, 1))
    is_exact = criterion.discount < 1 or len(corners) == 1
    if is_exact or (abs(figures_of(choices) - wanted) <= rounding).all():
        return choices, wanted

    # An optimum of 0 is measured by the rewards that cancel in it.
    loss = _LOSS * (abs(best.reward) if abs(best.reward) > rounding[0] else abs(corners[:, 0]).max())
    worth = best.prices @ np.where(best.prices > 0, limits, 0)
    room = min(loss / 2 / worth, _MOST_ROOM) if worth > 0 else _MOST_ROOM
    # As bounds on (−reward, costs).
    signs, bounds = np.append(-1, np.ones(len(limits))), np.append(loss - best.reward, limits)
    for trial in range(_TRIALS):
        tighter = best_mixture(oracle, limits * (1 - room / 4**trial), known=best.corners)
        slack = bounds - signs * np.append(tighter.reward, tighter.costs)
        if not tighter.feasible or slack[0] <= 0:
            continue
        chances = criterion.mix(tighter.corners, tighter.shares).table(criterion.payoffs.shape[1])[0]
        policies = (Choices.certain(each.actions) for each in tighter.corners)
        lasting = tighter.shares @ [criterion.occupancy(each).lasting for each in policies]
        flow = lasting[:, None] * chances
        change = (
            _round_trips(
                criterion,
                chances,
                lasting,
                _prices_of_moving(criterion, oracle.net(1.0, best.prices)[1], limits),
            )
            - flow
        )
        harm = signs * np.tensordot(change, payoffs)
        flow += change * np.min(slack[harm > 0] / harm[harm > 0], initial=0.5).clip(0)
        visits = flow.sum(axis=1, keepdims=True)
        choices = Choices.dense(np.divide(flow, visits, out=chances, where=visits > 0)[None])
        figures = figures_of(choices)
        if (signs * figures <= bounds + _SAME_FIGURES * abs(bounds)).all():
            return choices, figures
    raise NoStationaryOptimum(best.reward)


def _prices_of_moving(criterion: Stationary, prices: Array, limits: Array) -> Array:
    """(M,) the optimum's prices, but prohibitive for a cost whose limit is 0."""
    largest = abs(criterion.payoffs).max(axis=(0, 1))
    return prices + (limits[: len(prices)] == 0) * 1e4 * largest[0] / np.where(
        largest[1:] > 0, largest[1:], 1
    )


def _round_trips(criterion: Stationary, chances: Array, lasting: Array, prices: Array) -> Array:
    """The (S, A) flow of trips through the policy's closed classes, one for each set of them that can reach
    each other. A trip stops at the busiest state of each class, and has the same share as those classes."""
    dynamics, flow = criterion.dynamics, lasting[:, None] * chances
    class_of, set_of = _components(dynamics, flow > 0), _components(dynamics, dynamics.available[0])
    by_visits = np.argsort(-lasting, kind="stable")[: np.count_nonzero(lasting > 1e-14)]
    busiest = by_visits[np.unique(class_of[by_visits], return_index=True)[1]]
    for each in np.unique(set_of[busiest]):
        if len(stops := busiest[set_of[busiest] == each]) > 1:
            legs = zip(stops, np.roll(stops, 1), strict=True)
            trip = np.sum([_passage(dynamics, origin, goal, prices) for origin, goal in legs], axis=0)
            flow[set_of == each] = 0
            flow += lasting[set_of == each].sum() * trip / trip.sum()
    return flow


def _components(dynamics: Dynamics, is_used: Array) -> Array:
    """(S,) numbers, which are equal for states that can reach each other by the (S, A) used actions."""
    moves, (states, actions) = move_matrix(dynamics).tocoo(), is_used.shape
    kept = is_used.ravel()[moves.row] & (moves.data > 0)
    graph = sparse.csr_array((moves.data[kept], (moves.row[kept] // actions, moves.col[kept])), (states,) * 2)
    return sparse.csgraph.connected_components(graph, connection="strong")[1]


def _passage(dynamics: Dynamics, origin: int, goal: int, prices: Array) -> Array:
    """(S, A) expected visits on a quick and cheap way to the goal. That is the best policy once the goal is
    never left and pays more than any other state."""
    payoff, (states, actions) = dynamics.reward - dynamics.cost @ prices, dynamics.reward.shape[1:]
    most = payoff[dynamics.available].max()
    payoff[0, goal] = most + 1e-3 * (abs(payoff[dynamics.available]).mean() or 1)
    target = dynamics.target.copy()
    target[dynamics.first[goal * actions] : dynamics.first[(goal + 1) * actions]] = goal
    start = (np.arange(states) == origin).astype(float)
    journey = Stationary(dynamics._replace(start=start, reward=payoff, target=target), 1.0)
    choices = Choices.certain(journey.corner(1.0, 0 * prices).actions)
    return journey.occupancy(choices).passing[:, None] * choices.table(actions)[0]
