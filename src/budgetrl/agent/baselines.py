"""Today's rule within an agent: the step at which its action may replace the learner's, and its records."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from budgetrl.agent import events
from budgetrl.agent.state import AgentState
from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError
from budgetrl.core.actions import Range, bounds_between
from budgetrl.core.request import Request
from budgetrl.launch.assignment import Assignment, Episode
from budgetrl.launch.episodes import ALIKE, LEARNERS, RULES, Launch
from budgetrl.launch.lottery import Lot

# The part of the learner's one-step decisions that are left to chance: so much of the holdout, and at most.
_DRAWN, _MOST_DRAWN = 0.2, 0.02
_DEAR = 3  # paces. A dearer action is drawn less often, so the draws cost at most so many times their part.


class Proposal(NamedTuple):
    """One side's action."""

    action: int
    numbers: list[float] | None = None  # the rule's own, within a `Range`


def require_baseline(agent: AgentState, event: events.Acted, offered: Array) -> None:
    if event.baseline is None:
        raise InputError(
            "this agent has a holdout or a max_loss, so act needs baseline=: the action that today's rule "
            "would take"
        )
    if not isinstance(agent.spec.actions, Range) and not offered[event.baseline]:
        raise InputError("the baseline is an action that is not available here: check the mask and the rule")


def share_step(
    agent: AgentState, event: events.Acted, request: Request, number: int | None, action: int, chance: float
) -> tuple[int, float]:
    """The action to take and its chance, given the learner's. `number` is the episode's, if it has begun.

    The chance is the one that an observer would give it who knows the earlier actions, but not the side.
    """
    launch, learner = cast(Launch, agent.launch), agent.learner
    allowed, ticket = agent.treasury.books.allowed[: len(request.offered)], agent.treasury.ticket
    rule, is_blocked = _rules_action(agent, event, request, allowed)
    if is_blocked:
        event.displaced = _displaced(agent, event, request, rule.action)
    coin, pick, *_ = launch.lottery.draws(f"step {ticket}")
    drawn = _chances_by_draw(agent, request, allowed)
    if drawn is not None and pick < (sums := drawn.cumsum())[-1]:
        action = int(sums.searchsorted(pick, "right"))
        chance = learner.chance_of(request, action)

    if number is None:
        lot = launch.lottery.lot(event.key, ticket, coin, launch.share())
        differs = agent.steps > 1 or Proposal(action) != rule
        kinds = (LEARNERS, RULES) if differs else (ALIKE, ALIKE)
        predictions = (
            (agent.steps == 1 and learner.expected_payoffs(request, each)) or launch.usual(kind)
            for each, kind in zip((action, rule.action), kinds, strict=True)
        )
        event.assignment = Assignment(lot.is_learners, differs, *lot[1:], *map(launch.tempered, predictions))
        is_learners, belief = lot.is_learners, lot.share
    else:
        episode = launch.waiting[number]
        is_learners, belief = episode.assignment.is_learners, episode.belief

    if not is_learners:
        chance = chance if action == rule.action else learner.chance_of(request, rule.action)
        action, event.label, event.chosen_by = *rule, "cap" if is_blocked else "rule"
    if drawn is not None:
        chance = (1 - sums.item(-1)) * chance + drawn.item(action)
    in_all = (belief * chance if belief else 0) + (1 - belief) * (action == rule.action)
    if agent.steps > 1 and in_all > 0:
        event.belief = belief * chance / in_all if belief else 0.0
    return action, min(in_all, 1.0)


def lots_of(agent: AgentState, table: Sequence[events.Acted]) -> list[Lot] | None:
    """For the rows of a table that is priced together, which a holdout alone allows."""
    if (launch := agent.launch) is None:
        return None
    return [launch.lottery.lot(each.key, 0, 0.0, 1.0) for each in table]


def leads(table: Sequence[events.Acted], lots: list[Lot], values: Array) -> Array:
    """(A, N) to add to the learner's values, so that the rule's rows are paid for first."""
    is_rules = np.array([not each.is_learners for each in lots])
    is_baseline = np.arange(len(values))[:, None] == [each.baseline for each in table]
    return 100 * np.ptp(values) * (is_baseline & is_rules)


def share_table(
    agent: AgentState,
    table: Sequence[events.Acted],
    lots: list[Lot],
    actions: Array,
    proposed: Array,
    chances: Array,
    payoffs: Array,
) -> Array:
    """As `share_step`. From the learner's (N,) actions and (A, N) chances, the chances by either side."""
    launch, rules = cast(Launch, agent.launch), np.array([each.baseline for each in table])
    own, every = np.where([each.is_learners for each in lots], actions, proposed), np.arange(len(table))
    predictions = (map(launch.tempered, payoffs[:, each, every].T.tolist()) for each in (own, rules))
    for event, lot, taken, differs, *both in zip(
        table, lots, actions.tolist(), (own != rules).tolist(), *predictions, strict=True
    ):
        event.assignment = Assignment(lot.is_learners, differs, *lot[1:], *both)
        if not lot.is_learners:
            event.chosen_by, event.displaced = ("rule", None) if taken == event.baseline else ("cap", 0.0)
    holdout = launch.terms.holdout
    return (1 - holdout) * chances + holdout * (np.arange(len(chances))[:, None] == rules)


def _chances_by_draw(agent: AgentState, request: Request, allowed: Array) -> Array | None:
    """(K,) They give every action a probability by which `evaluate` can later score another policy."""
    if not (agent.is_listed and agent.steps == 1 and (holdout := cast(Launch, agent.launch).terms.holdout)):
        return None
    pace = agent.treasury.books.pace
    dearness = (request.max_costs / (_DEAR * np.minimum(pace.hard, pace.soft) + 1e-100)).max(axis=1)
    return min(_DRAWN * holdout, _MOST_DRAWN) / np.count_nonzero(allowed) * allowed / np.maximum(dearness, 1)


def _displaced(agent: AgentState, event: events.Acted, request: Request, substitute: int) -> float:
    """What the rule loses by a cap that forbids its action, if alone it would have had more money left."""
    launch = cast(Launch, agent.launch)
    if not launch.has_outspent_the_rule().any():
        return 0.0
    if agent.steps == 1 and not isinstance(agent.spec.actions, Range):
        own, other = (agent.learner.expected_payoffs(request, each) for each in (event.baseline, substitute))
        if own and other:
            return max(own[0] - other[0], 0.0)
    return max(launch.usual(RULES)[0], 0.0) / agent.steps


def payoffs_of(agent: AgentState, reward: float | None, cost: ArrayLike) -> Array:
    """(1 + M,) as a launch counts a step. A cost counts at most at its bound, as it does for the learner."""
    return np.append(reward or 0.0, np.minimum(cost, agent.spec.max_cost))


def _rules_action(
    agent: AgentState, event: events.Acted, request: Request, allowed: Array
) -> tuple[Proposal, bool]:
    """And whether a cap forbids it. The rule then takes the cheapest action, or in a range the nearest."""
    if isinstance(actions := agent.spec.actions, Range):
        numbers, bounds = np.array([event.baseline]), request.max_costs
        points = request.action_features[:, agent.actions.columns.own]
        nearest = int(np.where(allowed, ((points - numbers) ** 2).sum(axis=1), np.inf).argmin())
        if (bounds_between(actions, bounds[[0, -1]], numbers) <= bounds[allowed].max(axis=0)).all():
            return Proposal(nearest, event.baseline), False
        return Proposal(nearest, points[nearest].tolist()), True
    if allowed[event.baseline]:
        return Proposal(event.baseline), False
    used = request.max_costs @ (1 / np.maximum(agent.spec.max_cost, 1e-300))
    return Proposal(int(np.where(allowed, used, np.inf).argmin())), True


def note_step(launch: Launch, event: events.Acted, number: int) -> None:
    """Its action has been reserved."""
    episode = (
        launch.begin(number, event.key, event.assignment) if event.assignment else launch.waiting[number]
    )
    episode.belief = episode.assignment.share if event.belief is None else event.belief
    if event.displaced is not None:
        launch.block(event.displaced)


def note_outcome(
    agent: AgentState, slot: int, reward: float | None, cost: ArrayLike | None, ends: bool
) -> None:
    """A step's, unless `cost` is None."""
    launch, window = cast(Launch, agent.launch), agent.window
    number = agent.treasury.episodes.number.item(slot)
    if cost is not None:
        launch.add(number, payoffs_of(agent, reward, cost).tolist(), reward is None)
    if ends:
        launch.close(number, window.held.end if window else 0)
        launch.count_final(window.held.first if window else 0)


def note_correction(agent: AgentState, event: events.Amended) -> None:
    launch = cast(Launch, agent.launch)
    old, new = (
        payoffs_of(agent, event.old_reward, event.old_cost),
        payoffs_of(agent, event.reward, event.cost),
    )
    unknown = (event.reward is None) - (event.old_reward is None)
    if event.episode in launch.waiting:
        launch.add(event.episode, (new - old).tolist(), unknown)
    elif (counted := event.counted) is not None:
        launch.count(counted, -1)
        totals = (new - old + counted.totals).tolist()
        launch.count(Episode(counted.assignment, totals, counted.unknown + unknown), 1)
