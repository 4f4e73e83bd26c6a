"""Planning on a model of continuous dynamics, by episodes that are imagined on it.

`improve` trains an actor to earn the most of reward − prices · costs, at all prices at once. From states that
were seen, it imagines a few steps, adds a critic's value of the state reached, and follows the gradient of
that sum through the model. `search_prices` then plays whole episodes on
the model, and finds the prices at which the actor keeps the pace.

There are M + 1 prices. The last is that of passing the episode's own cap.
"""

import math
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from budgetrl.base.checks import Array
from budgetrl.models.ensemble import MEMBERS, Ensemble, descend, fresh_moments, schedule
from budgetrl.models.networks import Network
from budgetrl.policies.controller import situation, situation_width

LOOKAHEAD = 12
LOWEST, HIGHEST = -5.0, 5.0  # log prices
_ROWS, _ROUND = 64, 4  # imagined in an update, with one member's moves; updates in one compiled call
_CRITIC_EVERY = 2  # steps of the lookahead
_CANDIDATES, _EPISODES = 8, 8  # prices in one pass of the search; episodes of each member at each
_CRITIC_RATE, _VALUE_UNIT = 0.3, 4.0  # as a part of the actor's; in steps' payoffs
_GOES_ON = (
    0.75  # the chance that an update starts where an earlier one ended, so that values there are learned
)
_SLOPE = 0.05  # given to a cost that is saturated, so that the actor finds the way out
_PASSING = (
    0.2  # of the horizon: what passing an episode's cap counts as, so that its price is like the others
)
_EXCESS = (
    0.5  # in steps' rewards: the charge on each step for costing twice the aim. Beyond, it is quadratic.
)
_EDGE = 0.04  # of an episode's cap: the width of the smooth step that stands for reaching it


class Room(NamedTuple):
    """An episode's own cap. What is left of it, as a part of the whole, is its *room*."""

    per_cost: Array  # (M,) 1 ÷ the cap, or 0 for a cost that has none
    lump: Array  # (M,) the least cost above 0 that has been seen
    least: Array  # (M,) the room below which the episode is stopped, or has gone over
    is_hard: float  # 1 if it is stopped
    forfeit: float  # what each step that is lost in that way earns

    def in_lumps(self, costs: Array, uniform: Array) -> Array:
        """Rounded up or down at random, with the same mean and slope: an accident happens, or it does not."""
        return costs + jax.lax.stop_gradient(self.lump * jnp.floor(costs / self.lump + uniform) - costs)

    def is_within(self, room: Array) -> Array:
        return jnp.where(self.per_cost > 0, jax.nn.sigmoid((room - self.least) / _EDGE), 1).prod(-1)


class Objective(NamedTuple):
    """What the actor is to do. Costs are in the model's units. The numbers are passed as float32 arrays."""

    horizon: float
    time_varying: float  # 0 or 1
    reward: Array  # (2,) what to subtract from a step's reward, and what to divide it by
    curiosity: float  # the bonus for a state like none seen
    caution: float  # the cost that such a state is taken to have
    daring: float  # Where two members differ on a cost, 1 takes the lower and −1 the higher.
    jitter: float  # the spread of the noise on actions
    price_spread: float  # of the log prices that it is trained for
    is_priced: Array  # (M + 1,) 0 or 1
    cap: Room | None

    @property
    def discount(self) -> float:
        """Slight. Without it, nothing would say which way leads to a prize that is sure to be reached."""
        return 1 - 0.5 / self.horizon


class ActorCritic(NamedTuple):
    actor: Network
    critic: Network
    baseline: Network

    @classmethod
    def drawn(cls, features: int, actions: int, costs: int, rng: np.random.Generator) -> Self:
        width = situation_width(features, costs)
        return cls(
            *(Network.drawn(rng, *each) for each in [(width, actions), (width, 1), (width - features, 1)])
        )


class Imagined(NamedTuple):
    """Where some episodes stand."""

    states: Array  # (…, d)
    steps: Array
    room: Array  # (…, M)


class _Step(NamedTuple):
    reward: Array  # with the bonus
    costs: Array  # (…, M + 1)
    doubt: Array  # (…, M + 1) what is added to them in training
    goes_on: Array  # a chance
    strain: Array  # how far the actor's outputs are into saturation, where they stop learning


def _inputs(goal: Objective, now: Imagined, log_prices: Array) -> Array:
    return situation(now.states, jnp.maximum(1 - now.steps / goal.horizon, 0), now.room, log_prices, jnp)


def _step(
    model: Ensemble, goal: Objective, actor: Network, log_prices: Array, now: Imagined, noise: Array
) -> tuple[Imagined, _Step]:
    """`noise` is (…, d + e), for the move and the action."""
    width = now.states.shape[-1]
    drive = actor.outputs(_inputs(goal, now, log_prices), jnp)
    actions = jnp.tanh(drive)
    actions += jax.lax.stop_gradient(jnp.clip(actions + goal.jitter * noise[..., width:], -1, 1) - actions)
    time = goal.time_varying * (2 * now.steps / goal.horizon - 1)
    states, reward, costs, ends, depth = model.predict(now.states, actions, time, noise[..., :width])
    if is_training := reward.ndim > now.steps.ndim:  # Two members have judged the same step.
        costs = costs.mean(axis=0) - goal.daring * abs(costs[0] - costs[1]) / 2
        reward, ends, depth = reward.mean(axis=0), ends.mean(axis=0), depth.mean(axis=0)
    novelty, goes_on = model.visits.novelty(states), (1 - ends) * (now.steps + 1 < goal.horizon)
    reward = (reward - goal.reward[0]) / goal.reward[1] + goal.curiosity * novelty
    doubt = goal.caution * novelty[..., None] ** 2 + _SLOPE * (depth - jax.lax.stop_gradient(depth))
    room, passes, overrun = now.room, 0 * now.steps, 0 * now.steps
    if (cap := goal.cap) is not None:
        # The last digits of the action's noise serve as a uniform draw.
        feared = costs + is_training * doubt
        room = room - cap.in_lumps(feared, 1000 * noise[..., -1:] % 1) * cap.per_cost
        before = cap.is_within(now.room)
        passes = before - cap.is_within(room)
        # An episode that is far over gains nothing by a small change, so what it spends beyond counts too.
        is_beyond = jax.lax.stop_gradient(1 - cap.is_within(now.room - cap.lump * cap.per_cost))
        overrun = is_beyond * (feared * cap.per_cost).sum(-1)
        is_stopped = cap.is_hard * passes / (before + 1e-3)
        reward += goes_on * is_stopped * cap.forfeit * (goal.horizon - now.steps - 1)
        goes_on *= 1 - is_stopped
    costs, doubt = (
        jnp.concatenate([each, last[..., None] * _PASSING * goal.horizon], axis=-1)
        for each, last in [(costs, passes), (doubt, overrun)]
    )
    strain = (jnp.maximum(abs(drive) - 1.5, 0) ** 2).sum(-1)
    return Imagined(states, now.steps + 1, room), _Step(reward, costs, doubt, goes_on, strain)


def _value(networks: ActorCritic, goal: Objective, now: Imagined, log_prices: Array) -> Array:
    """A rate for each step that is left, which is the same in all states, and what the state adds.

    The first part is large and keeps changing. In one network with the second, it would drown the slopes that
    the actor follows.
    """
    inputs = _inputs(goal, now, log_prices)
    rate = networks.baseline.outputs(inputs[..., now.states.shape[-1] :], jnp)[..., 0]
    steps_left = (1 - goal.discount ** (goal.horizon - now.steps)) / (1 - goal.discount)
    return 0.3 * rate * steps_left + _VALUE_UNIT * networks.critic.outputs(inputs, jnp)[..., 0]


def _loss(model: Ensemble, goal: Objective, networks: ActorCritic, batch: tuple) -> tuple[Array, tuple]:
    (start, log_prices, noise, members), frozen = batch, jax.lax.stop_gradient
    model = model.pair(members)
    prices = jnp.exp(log_prices) * goal.is_priced

    def advance(now: Imagined, noise: Array) -> tuple[Imagined, tuple[Imagined, _Step]]:
        reached, step = _step(model, goal, networks.actor, log_prices, now, noise)
        return reached, (now, step)

    def back_up(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        value = step[0] + goal.discount * step[1] * later
        return value, value

    end, (visited, steps) = jax.lax.scan(advance, start, noise)
    payoffs = (steps.reward - (prices * (steps.costs + steps.doubt)).sum(-1)) / (1 + prices.sum(-1))
    beyond = _value(frozen(networks), goal, end, log_prices)
    _, returns = jax.lax.scan(back_up, beyond, (payoffs, steps.goes_on), reverse=True)
    visited, targets = jax.tree.map(lambda each: frozen(each[::_CRITIC_EVERY]), (visited, returns))
    values = _value(networks, goal, visited, jnp.broadcast_to(log_prices, (len(targets), *prices.shape)))
    misses = (values - targets) * (visited.steps < goal.horizon) / _VALUE_UNIT
    loss = -returns[0].mean() / LOOKAHEAD + 0.003 * steps.strain.mean() + jnp.sqrt(0.25 + misses**2).mean()
    return loss, (end, log_prices, steps.goes_on.prod(axis=0))


@jax.jit
def _train(
    model: Ensemble, goal: Objective, start: tuple[ActorCritic, object], batches: tuple, rates: Array
) -> tuple[tuple[ActorCritic, object], tuple]:
    return descend(
        partial(_loss, model, goal), start, batches, ActorCritic._make([rates, *[_CRITIC_RATE * rates] * 2])
    )


def _rows_where(flags: Array, these: Array, others: Array) -> Array:
    return np.where(flags.T, these.T, others.T).T


def improve(
    networks: ActorCritic,
    model: Ensemble,
    goal: Objective,
    seen: tuple[Array, Array],
    log_prices: Array,
    updates: float,
    rate: float,
    rng: np.random.Generator,
) -> ActorCritic:
    """Train on, from the (N, d) states and (N,) steps that were `seen`, mostly near the present prices."""
    (states, steps), shape = seen, (_ROUND, _ROWS)
    now, width = (networks, fresh_moments(networks)), states.shape[1] + networks.actor.last.shape[1]
    ended = None
    first = np.flatnonzero(steps == steps.min())
    for rates in schedule(rate, max(round(updates / _ROUND), 1), _ROUND):
        rows, kind = rng.integers(len(states), size=shape), rng.random(shape)
        rows = np.where(kind < 0.3, len(states) - 1 - rows // 8, rows)
        rows = np.where(kind > 0.94, rng.choice(first, shape), rows)
        # A better policy will reach a state at another step than the one at which it was seen.
        at = np.where((kind > 0.6) & (kind <= 0.94), rng.integers(int(goal.horizon), size=shape), steps[rows])
        room = np.ones((*shape, len(log_prices) - 1))
        if (cap := goal.cap) is not None:
            used = rng.random(room.shape) * np.minimum(8 * at / goal.horizon, 1)[..., None]
            room -= used * (cap.per_cost > 0) * (1.1 - 0.1 * cap.is_hard - cap.least)
        spreads = np.where(rng.random((*shape, 1)) < 0.75, goal.price_spread, 4 * goal.price_spread)
        prices = log_prices + spreads * rng.standard_normal((*shape, len(log_prices)))
        prices = prices.clip(LOWEST, HIGHEST) * goal.is_priced
        batches = jax.tree.map(np.float32, (Imagined(states[rows], at, room), prices))
        if ended is not None:
            kept = rng.random(shape) < _GOES_ON * ended[2]
            batches = jax.tree.map(partial(_rows_where, kept), ended[:2], batches)
        noise = rng.standard_normal((_ROUND, LOOKAHEAD, _ROWS, width), np.float32)
        own = np.arange(_ROUND) % MEMBERS
        other = (own + rng.integers(1, MEMBERS, _ROUND)) % MEMBERS
        now, ended = _train(model, goal, now, (*batches, noise, np.column_stack([own, other])), rates)
        ended = jax.device_get(ended)
    return jax.device_get(now[0])


class ImaginedTotals(NamedTuple):
    """Of an episode at each of K prices."""

    reward: Array  # (K,)
    costs: Array  # (K, M + 1) in the model's units, and the chance of passing the episode's cap
    spread: Array  # (K, M + 1) of those costs among the members


@jax.jit
def _play(
    model: Ensemble, goal: Objective, actor: Network, log_prices: Array, states: Array, noise: Array
) -> Array:
    """(E, K, 2 + M) mean reward and costs, from (E, n, d) first states. All K prices meet the same noise."""
    count = states.shape[1]
    log_prices = jnp.broadcast_to(
        log_prices.repeat(count, axis=0), (MEMBERS, _CANDIDATES * count, log_prices.shape[1])
    )
    states, alive = jnp.tile(states, (1, _CANDIDATES, 1)), jnp.ones(log_prices.shape[:2], jnp.float32)

    def advance(carried: tuple[Imagined, Array], noise: Array) -> tuple[tuple[Imagined, Array], Array]:
        now, alive = carried
        alive *= jnp.minimum(goal.horizon - now.steps, 1)  # The last stride may be a part of one.
        now, step = _step(model, goal, actor, log_prices, now, jnp.tile(noise, (1, _CANDIDATES, 1)))
        payoffs = alive[..., None] * jnp.concatenate([step.reward[..., None], step.costs], axis=-1)
        return (now, alive * step.goes_on), payoffs.reshape(MEMBERS, _CANDIDATES, count, -1).mean(2)

    start = Imagined(states, 0 * alive, jnp.ones_like(log_prices[..., 1:]))
    return jax.lax.scan(advance, (start, alive), noise)[1].sum(0)


class ImaginedEpisodes(NamedTuple):
    """Whole episodes of an actor on a model."""

    model: Ensemble
    goal: Objective
    actor: Network
    first_states: Array  # (N, d)
    wariness: float  # the members' standard deviations that are added to a cost
    seed: int
    repeats: int  # of MEMBERS × _EPISODES episodes

    def forecast(self, log_prices: Array) -> ImaginedTotals:
        rng, found = np.random.default_rng(self.seed), []
        order = np.resize(rng.permutation(len(self.first_states)), (self.repeats, MEMBERS, _EPISODES))
        width, horizon = self.first_states.shape[1] + self.actor.last.shape[1], math.ceil(self.goal.horizon)
        for rows in order:
            noise = rng.standard_normal((horizon, MEMBERS, _EPISODES, width), np.float32)
            found.append(_play(*self[:3], np.float32(log_prices), self.first_states[rows], noise))
        by_member = np.mean(found, axis=0, dtype=float)
        by_member[..., -1] /= _PASSING * self.goal.horizon
        mean = by_member.mean(axis=0)
        return ImaginedTotals(mean[:, 0], mean[:, 1:], by_member[..., 1:].std(axis=0))


class PricedActor(NamedTuple):
    log_prices: Array  # (M + 1,)
    costs: Array  # (M + 1,) that are expected at them
    merit: float  # its reward per step, less a charge for what it costs beyond the aims


def search_prices(
    episodes: ImaginedEpisodes, log_prices: Array, aims: Array, passes: int, least: Array | float
) -> PricedActor:
    """The prices that earn most within the (M + 1,) aims.

    Each pass moves one price at a time over a grid, which narrows from pass to pass. Where no price keeps the
    aims, it takes the one that comes nearest. None is below `least`.
    """
    is_priced = episodes.goal.is_priced > 0
    grid = np.array([0, -2, -1, -0.4, 0.4, 1, 2, 3])
    log_prices = log_prices * is_priced
    for _ in range(passes):
        for i in np.flatnonzero(is_priced) if is_priced.any() else [0]:
            candidates = (log_prices + np.outer(grid, np.eye(len(aims))[i] * is_priced)).clip(least, HIGHEST)
            forecast = episodes.forecast(candidates)
            over = forecast.costs + episodes.wariness * forecast.spread - aims
            excess = np.maximum(over, 0) / (aims + 1e-3)
            # Of prices that earn alike, the lowest is best: at a high one the actor forgets how to earn.
            scores = forecast.reward - 0.005 * episodes.goal.horizon * candidates[:, i]
            best = np.lexsort([-scores, excess.sum(axis=1)])[0]
            log_prices = candidates[best]
        grid = np.array([0, -0.7, -0.45, -0.3, -0.15, 0.15, 0.3, 0.6]) * abs(grid[1]) / 2
    merit = (
        forecast.reward[best] / episodes.goal.horizon - _EXCESS * np.maximum(excess, excess**2)[best].sum()
    )
    return PricedActor(log_prices, forecast.costs[best], float(merit))
