"""A plan of paced-control: fit the model, train the actor on it, and set the prices that keep the pace."""

from typing import NamedTuple, Self

import jax
import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.request import TERMINATED, Steps
from budgetrl.core.spec import action_columns, bounds_at_ends, state_categories
from budgetrl.learners.task import Task, episode_cap
from budgetrl.models.ensemble import ControlModel, fit_ensemble
from budgetrl.planning.imagination import (
    HIGHEST,
    LOWEST,
    ActorCritic,
    ImaginedEpisodes,
    Objective,
    Room,
    improve,
    search_prices,
)
from budgetrl.policies.controller import Controller

_MODEL_UPDATES, _ACTOR_UPDATES = 250, 60  # in one plan
_RATES = 1e-2, 2.5e-3  # of the actor's first attempt, and its second
_RISE = 1.5  # of the log price of a cost that went over
_RECKLESS, _RETRIES = 2.5, 2  # times the cap; further rounds of training
_SETBACK, _LEAST_SETBACK = 3.0, 0.005  # of merit that a new actor may lose: at first, and after exploring
_CURIOSITY, _CAUTION, _JITTER = 2.0, 0.2, 0.3  # as in `Objective`, at their highest
_LEAST_JITTER = 0.1  # in imagined steps, so that the actor keeps a margin
_EXPLORED_BY = 0.6  # of the run
_ROUGH = 0.25  # of a limit: a forecast's error above which it is not trusted at untried prices
_WARINESS = 0.5  # of the members' standard deviation, added to the cost of an episode
_FAR_MORE = 1.5  # times the cap
_FIRST_STATES = 256


class ControlPlan(NamedTuple):
    model: ControlModel
    networks: ActorCritic
    log_prices: Array  # (M + 1,)
    prices: Array  # (M,) the same, as reward per unit of cost
    expected: Array  # (M + 1,) an episode's costs on the model, and its chance of passing its cap
    cap: Array  # (M,) on the mean cost of an episode
    episode_budget: Array  # (M,)
    jitter: float = 2 * _JITTER  # the spread of the noise on its actions
    made_at: float = 0.0  # the run's progress then
    rows: float = 0.0  # that had been added by then
    adjustments: float = 0.0  # of the caps by then

    @classmethod
    def blank(cls, task: Task, rng: np.random.Generator) -> Self:
        """With no experience, the actor stays near the middle of the range, and noise explores."""
        features, actions, costs = (
            len(state_categories(task.spec)),
            action_columns(task.spec).width,
            len(task.cap),
        )
        zeros = np.zeros(costs + 1)
        networks, model = (
            ActorCritic.drawn(features, actions, costs, rng),
            ControlModel.blank(features, actions, costs, rng),
        )
        return cls(model, networks, zeros + 1, zeros[1:], zeros, task.cap, episode_cap(task).budget)

    @property
    def is_trained(self) -> bool:
        return bool(self.model.ensemble.visits.counts.any())

    @property
    def controller(self) -> Controller:
        return Controller(self.networks.actor, self.model.states, self.log_prices, self.episode_budget)

    def braking(self, spent: Array) -> Controller:
        """While it explores, an episode that has spent far more than its share meets higher prices."""
        if not self.jitter or (spent <= _FAR_MORE * self.cap).all():
            return self.controller
        rise = np.clip(4 * (spent / np.maximum(self.cap, 1e-100) - _FAR_MORE), 0, 3)
        return self.controller._replace(log_prices=np.minimum(self.log_prices + np.append(rise, 0), HIGHEST))


class CostRecord(NamedTuple):
    """What recent episodes cost, beside what their plans expected. Older episodes fade."""

    sums: Array  # (5, M + 1) of weights, and weighted: expected and real costs, squared errors, log prices

    @classmethod
    def empty(cls, costs: int) -> Self:
        return cls(np.zeros((5, costs + 1)))

    def add(self, expected: Array, real: Array, log_prices: Array, memory: float) -> None:
        self.sums[:] *= 1 - 1 / memory
        self.sums[:] += [np.ones(len(real)), expected, real, (real - expected) ** 2, log_prices]

    @property
    def doubt(self) -> float:
        """From 1 with no episodes towards 0: how far the model's own uncertainty must stand in for them."""
        return float(4 / (4 + self.sums[0, 0]))

    def least_log_prices(self, limits: Array) -> Array:
        """The recent mean, for each cost whose forecasts have missed by a good part of its limit.

        That the forecasts were right on average at those prices says little about lower ones.
        """
        count, _, _, squares, log_prices = self.sums
        is_rough = squares > np.maximum(count, 1) * (_ROUGH * limits) ** 2
        return np.where(is_rough, log_prices / np.maximum(count, 1), LOWEST)

    def corrected(self, aims: Array, errors: float = 0.0, most: float = 1.25) -> Array:
        """What to aim at on the model, so that the real costs stay that many standard errors below `aims`.

        If the model has overstated the costs, the aims are raised, by a factor of `most` at most.
        """
        count, expected, real, squares, _ = self.sums
        finite = np.where(np.isfinite(aims), aims, 0)
        prior = 2 * finite + 1e-12  # as if two more episodes had cost what was expected
        margin = np.minimum(errors * np.sqrt(squares / 2) / np.maximum(count, 1), finite / 2)
        return (aims - margin) * np.minimum((expected + prior) / (real + prior), most)


def limits_of(task: Task) -> Array:
    """(M + 1,) on the mean costs, and on the chance of passing the episode's cap."""
    return np.append(task.cap, task.risk or np.inf)


def _eagerness(played: float) -> float:
    """To explore, from 1 down to 0."""
    return float(max(1 - played / _EXPLORED_BY, 0))


class ControlPlanner:
    """For these steps, whose actions have been brought within [−1, 1]. A step may be a stride of several.

    `played` is a part of the run.
    """

    def __init__(
        self,
        task: Task,
        steps: Steps,
        horizon: float,
        record: CostRecord,
        bonus_scale: float,
        rng: np.random.Generator,
    ) -> None:
        self._task, self._steps, self._bonus_scale, self._rng = task, steps, bonus_scale, rng
        self._horizon, self._record = horizon, record

    def trained(self, last: ControlPlan, aims: Array, played: float, effort: float) -> ControlPlan:
        """With a new model, and the actor trained on it."""
        spec, steps = self._task.spec, self._steps
        time = spec.time_varying * (2 * steps.step / self._horizon - 1)
        model = fit_ensemble(last.model, steps, time, effort * _MODEL_UPDATES, self._rng)
        return self._challenged(last._replace(model=model), aims, _eagerness(played), played, effort)[0]

    def restrained(self, plan: ControlPlan, aims: Array, played: float, effort: float) -> ControlPlan:
        """An actor that no price holds back is trained on, and no longer to explore, before it is let loose.

        If that does not help, a new actor is trained at a high price, and the better of the two plays.
        """
        most = _RECKLESS * limits_of(self._task)
        if (plan.expected <= most).all():
            return plan
        for _ in range(_RETRIES):
            plan, merit = self._exploring(self._improved(plan, 0.0, played, effort, _RATES[0]), aims, played)
            if (plan.expected <= most).all():
                return plan
        blank = ControlPlan.blank(self._task, self._rng)
        log_prices = np.where(plan.expected > most, blank.log_prices + _RISE, plan.log_prices)
        start = plan._replace(networks=blank.networks, log_prices=log_prices)
        new, new_merit = self._challenged(start, aims, 0.0, played, effort)
        return new if new_merit > merit else plan

    def _challenged(
        self, incumbent: ControlPlan, aims: Array, eagerness: float, played: float, effort: float
    ) -> tuple[ControlPlan, float]:
        """With its actor trained on, unless that does worse on the model. The merit comes second.

        Training can carry an actor over a cliff in the cost, beyond which no slope leads back. So one that
        has got worse is trained again from where it was, in smaller steps and at higher prices for the costs
        that went over. While it explores, only a great setback counts: the way to a better actor often leads
        through worse ones.
        """
        kept, start = self._exploring(incumbent, aims, played), incumbent
        least = kept[1] - max(_SETBACK * _eagerness(played), _LEAST_SETBACK)
        for rate in _RATES:
            plan, merit = self._exploring(
                self._improved(start, eagerness, played, effort, rate), aims, played
            )
            if merit >= least:
                return plan, merit
            start = start._replace(log_prices=start.log_prices + _RISE * (plan.expected > aims))
        return kept

    def _improved(
        self, plan: ControlPlan, eagerness: float, played: float, effort: float, rate: float
    ) -> ControlPlan:
        """The actor changes less late in the run, so that the record holds."""
        goal = self._objective(plan.model, eagerness, _LEAST_JITTER + _JITTER * _eagerness(played))
        seen = plan.model.states.standard(self._steps.features), self._steps.step
        work = effort * _ACTOR_UPDATES, rate * np.clip(2.2 * (1 - played), 0.2, 1), self._rng
        networks = improve(plan.networks, plan.model.ensemble, goal, seen, plan.log_prices, *work)
        return plan._replace(networks=networks)

    def exploring(self, plan: ControlPlan, aims: Array, played: float) -> ControlPlan:
        return self._exploring(plan, aims, played)[0]

    def _exploring(self, plan: ControlPlan, aims: Array, played: float) -> tuple[ControlPlan, float]:
        eagerness = _eagerness(played)
        return self._priced(plan._replace(jitter=_JITTER * eagerness), aims, eagerness, passes=2, repeats=1)

    def steady(self, plan: ControlPlan, aims: Array, least: Array) -> ControlPlan:
        """With no exploring, and a longer search."""
        return self._priced(plan._replace(jitter=0.0), aims, 0.0, passes=4, repeats=6, least=least)[0]

    def _priced(
        self,
        plan: ControlPlan,
        aims: Array,
        eagerness: float,
        passes: int,
        repeats: int,
        least: Array | float = LOWEST,
    ) -> tuple[ControlPlan, float]:
        """With the prices at which its actor keeps the (M + 1,) aims on its model, and its merit."""
        model, steps = plan.model, self._steps
        goal, units = self._objective(model, eagerness, plan.jitter), np.append(model.cost_units, 1)
        first = model.states.standard(steps.features[steps.step == steps.step.min()][-_FIRST_STATES:])
        wariness = _WARINESS * max(eagerness, self._record.doubt)
        episodes = ImaginedEpisodes(
            model.ensemble, goal, plan.networks.actor, first, wariness, self._task.seed, repeats
        )
        aims = np.where(goal.is_priced, aims / units, np.inf)
        log_prices, costs, merit = search_prices(episodes, plan.log_prices, aims, passes, least)
        prices = (goal.is_priced * np.exp(log_prices) * goal.reward[1] / units)[:-1]
        return plan._replace(log_prices=log_prices, prices=prices, expected=costs * units), merit

    def _objective(self, model: ControlModel, eagerness: float, jitter: float) -> Objective:
        task, cap = self._task, episode_cap(self._task)
        shift, unit = self._reward_scale(can_be_stopped=cap.is_given and not cap.risk)
        goal = Objective(
            horizon=self._horizon,
            time_varying=task.spec.time_varying,
            reward=np.array([shift, unit]),
            curiosity=_CURIOSITY * self._bonus_scale * eagerness,
            caution=_CAUTION,
            daring=np.clip(3 * self._bonus_scale * eagerness - 0.3, -0.3, 1),
            jitter=jitter,
            price_spread=0.25 + 0.35 * min(2 * eagerness, 1),
            is_priced=np.append(np.isfinite(task.cap), cap.risk > 0),
            cap=self._room(model, unit) if cap.is_given else None,
        )
        return jax.tree.map(lambda each: np.array(each, np.float32), goal)

    def _room(self, model: ControlModel, reward_unit: float) -> Room:
        cap, (rewards, costs) = episode_cap(self._task), np.split(self._steps.payoffs, [1], axis=1)
        units, is_hard = model.cost_units, not cap.risk
        lump = np.maximum(costs.min(axis=0, where=costs > 0, initial=np.inf), 1e-3 * units).clip(max=units)
        budget = np.maximum(cap.budget, lump / 2)
        cheapest = is_hard * bounds_at_ends(self._task.spec).min(axis=(0, 1, 2))
        # To have spent just the cap is allowed, so the edge lies half a lump beyond it.
        least = np.minimum((cheapest - (cap.budget >= lump) * lump / 2) / budget, 0.8)
        return Room(units / budget, lump / units, least, is_hard, np.nanmin(rewards, initial=0) / reward_unit)

    def _reward_scale(self, can_be_stopped: bool) -> tuple[float, float]:
        """A shift and a unit. Rewards may be shifted only while all episodes are equally long."""
        rewards, ended = self._steps.payoffs[:, 0], self._steps.ending == TERMINATED
        usual, last = (rewards[rows & ~np.isnan(rewards)] for rows in (~ended, ended))
        shift = 0.0 if ended.any() or can_be_stopped or not len(usual) else usual.mean()
        # A prize at the end, or a rare one, counts as if it were spread over a part of the episode.
        largest = abs(np.append(usual, last) - shift).max(initial=0)
        spread = np.sqrt(((usual - shift) ** 2).sum() / max(len(usual), 1))
        unit = max(spread, abs(usual - shift).max(initial=0) / 4, largest / (self._horizon / 2))
        return shift, unit if unit > 1e-9 * abs(shift) else max(map(abs, self._task.spec.reward_range)) or 1.0
