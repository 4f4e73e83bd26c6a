"""The state of every baseline that counts outcomes and plays a plan. They differ only in how they plan."""

from typing import NamedTuple, Self

import numpy as np

from budgetrl.accounting.pace import STARTED, Pace
from budgetrl.base.checks import Array
from budgetrl.base.jit import compiled_methods
from budgetrl.base.streams import draw, generator
from budgetrl.core.request import Decision, Outcome, Request
from budgetrl.learners.plan import Playing, TablePlan, follow_plan, is_for_other_caps
from budgetrl.learners.protocol import Forecasts, ModelBased, RemainingRun
from budgetrl.learners.task import Task, Units, learner_stream, require_cap, require_tables, rounded
from budgetrl.models.counts import Counts, observe, recount
from budgetrl.models.dynamics import layer
from budgetrl.models.offers import Offers
from budgetrl.models.summary import Summary, summarise
from budgetrl.planning.search import policy_within
from budgetrl.policies.choices import Choices

GAP_HELP = "Plan again only once the episodes have grown by this fraction. 0 keeps the authors' schedule."


def start_planned(name: str, task: Task, gap: float, on_doubling: bool = False) -> "PlannedState":
    require_cap(task, name)
    require_tables(task.spec, 4 + len(task.cap))
    offers = Offers.of(task.spec)
    return PlannedState(
        offers=offers,
        counts=Counts.empty(task.spec, np.inf),
        plan=TablePlan.none_yet(offers, task.spec.horizon, len(task.cap)),
        is_stale=np.ones(1, bool),
        rng=learner_stream(task),
        gap=gap,
        on_doubling=on_doubling,
    )


def aims(task: Task, remaining_run: RemainingRun, is_paced: bool) -> Array:
    """(M,) scaled costs per episode, as `aim` gives them."""
    pace = remaining_run.pace
    return (np.minimum(pace.hard, pace.soft) if is_paced else task.cap) / Units.of(task.spec).cost


def scaled_means(seen: Summary, units: Units) -> Array:
    """(L, S, A, 1 + M)."""
    return rounded(seen.means / np.append(units.reward, units.cost))


class _Fields(NamedTuple):
    offers: Offers
    counts: Counts
    plan: TablePlan
    is_stale: Array  # (1,)
    rng: Array
    gap: float
    on_doubling: bool  # a plan goes stale when a pair's count doubles, or else after any step


@compiled_methods
class PlannedState(_Fields, ModelBased):
    def needs_plan(self, pace: Pace, opening: bool) -> bool:
        has_waited = pace.clock[STARTED] >= self.plan.made_at * (1 + self.gap)
        return opening and ((self.is_stale[0] and has_waited) or is_for_other_caps(self.plan, pace))

    def act(self, request: Request, allowed: Array) -> Decision:
        return follow_plan(self.plan, request, allowed, request.draw)

    def observe(self, outcome: Outcome) -> None:
        observe(self.counts, outcome)
        at, state, action = layer(self.counts.visits, outcome.step), outcome.state, outcome.action
        has_doubled = self.counts.visits[at, state, action] >= 2 * self.plan.tries[at, state, action]
        if has_doubled or not self.on_doubling:
            self.is_stale[0] = True

    def revised(self, old: Outcome, new: Outcome, progress: float) -> Self:
        return self._replace(counts=recount(self.counts, old, new, progress), is_stale=np.ones(1, bool))

    def with_room(self) -> Self:
        return self._replace(counts=self.counts.grown())

    def following(self, plan: TablePlan) -> Self:
        draw(rng := self.rng.copy())
        return self._replace(plan=plan, is_stale=np.zeros(1, bool), rng=rng)

    def generator(self) -> np.random.Generator:
        """For the next plan's random draws."""
        return generator(self.rng.copy())

    def playing(self) -> Playing:
        return self.plan.playing()

    def deploy(self, task: Task, forecasts: Forecasts) -> Choices:
        """The best policy under the cap on the plain estimate, among tried actions where there are any."""
        seen, units = summarise(self.counts), Units.of(task.spec)
        model = seen.dynamics(seen.tried_or_all(self.offers.available), scaled_means(seen, units), seen.moves)
        return policy_within(model, task.cap / units.cost)
