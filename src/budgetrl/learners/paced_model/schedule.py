"""When paced-model plans again. All is counted in steps and table cells, not seconds, so a seed fixes the
run."""

from budgetrl.accounting.pace import EPISODES, Pace, progress
from budgetrl.base.jit import inlined
from budgetrl.learners.plan import TablePlan, is_for_other_caps

STAND_IN_HORIZON = 100  # steps that stand for an episode, where the problem never ends

# A step is unforeseen if it takes its pair's tries past this many times what the plan knew of.
UNFORESEEN_GROWTH = 3.0
_UNFORESEEN_PER_EPISODE = 0.2  # A plan that aims at untried pairs brings more than 1.
_SHORTEST_WAIT = 0.002  # of the run, or one episode if that is less

# A plan's work is the cells that one backward pass visits. A cell stands for about 20 ns of a whole plan.
_SETUP_PASSES = 10  # Estimating and the bonuses take about this many passes over the pairs.
_WORK_PER_STEP = 500
_EARLY_WORK = 2e7
_POLICY_ITERATION = 3e5  # the least work of a stationary plan


@inlined
def is_due(plan: TablePlan, pace: Pace, unforeseen: float, gap: float, work: float, never_ends: bool) -> bool:
    if is_for_other_caps(plan, pace):
        return True
    waited, planned = progress(pace) - plan.made_at, pace.clock[EPISODES]
    if waited < min(1.0, _SHORTEST_WAIT * planned):
        return False
    # Plans crowd at the start, where there is most to learn, and at the end, so that the budget just lasts.
    distance = min(plan.made_at, 3 * abs(planned - plan.made_at))
    tolerated = 0.5 + _UNFORESEEN_PER_EPISODE * (waited / STAND_IN_HORIZON if never_ends else waited)
    is_stale = waited >= gap * distance or unforeseen > tolerated
    return is_stale and is_affordable(work, waited * pace.horizon, distance * pace.horizon)


@inlined
def is_affordable(work: float, steps_waited: float, steps_from_either_end: float) -> bool:
    """work ≤ waited·(R + E/t), so that T steps bring at most R·T + O(E·ln T) work in all."""
    return work <= steps_waited * (_WORK_PER_STEP + _EARLY_WORK / max(steps_from_either_end, steps_waited))


@inlined
def work_of_a_plan(horizon: int, pairs: int, moves: int, layers: int, never_ends: bool) -> float:
    if never_ends:
        return STAND_IN_HORIZON * (pairs + moves) + _POLICY_ITERATION
    return horizon * (pairs + moves) / layers + _SETUP_PASSES * pairs
