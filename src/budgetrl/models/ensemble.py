"""A model of continuous dynamics: an ensemble of networks, and a count of the visits near each state.

Each member predicts the change of state with its noise, the chance that the episode ends, and the payoffs if
it ends and if it goes on. The members differ where the data leave doubt. They can still
agree far from all data, for instance that nothing costs, so the visits say where that is.

Inside the model, states are standardised, actions lie in [−1, 1], and costs are parts of the highest seen.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from budgetrl.base.checks import Array
from budgetrl.core.request import GOES_ON, TERMINATED, Steps
from budgetrl.models.networks import FARTHEST, Network, Standardiser

MEMBERS = 4
_BATCH, _ROUND = 64, 50  # rows for each member in an update; updates in one compiled call
_LANDMARKS, _COUNTED, _LEAST_RADIUS = 64, 4096, 0.25  # the last in spreads
_SPARSITY = 3.0  # ÷ the rows
_MARGIN = 0.25  # of the range seen, by which an imagined state may leave it

Weights = TypeVar("Weights")
Batch = TypeVar("Batch")
Found = TypeVar("Found")


class Visits(NamedTuple):
    """The states seen, gathered at L landmarks."""

    landmarks: Array  # (L, d)
    counts: Array  # (L,)
    radius: Array  # (1,)

    @classmethod
    def of(cls, states: Array, rng: np.random.Generator) -> Self:
        """Each landmark is the state farthest from those before it, so that rare places get one too."""
        sample = states[rng.permutation(len(states))[:_COUNTED]]
        landmarks, nearest = np.zeros((_LANDMARKS, states.shape[1]), np.float32), np.zeros(len(sample), int)
        squares = np.full(len(sample), np.inf)
        for i in range(_LANDMARKS if len(sample) else 0):
            landmarks[i] = sample[squares.argmax()]
            to_this = ((sample - landmarks[i]) ** 2).sum(axis=1)
            nearest[to_this < squares], squares = i, np.minimum(squares, to_this)
        counts = np.bincount(nearest, minlength=_LANDMARKS) * len(states) / max(len(sample), 1)
        radius = max(0.6 * squares.max(initial=0) ** 0.5, _LEAST_RADIUS)
        return cls(landmarks, counts.astype(np.float32), np.array([radius], np.float32))

    def novelty(self, states: Array) -> Array:
        """1 ÷ √(1 + the visits nearby): 1 far from all data, and falling to 0."""
        squares = (states**2).sum(-1, keepdims=True) - 2 * states @ self.landmarks.T
        squares += (self.landmarks**2).sum(-1)
        return jax.lax.rsqrt(1 + jnp.exp(-jnp.clip(squares / (2 * self.radius**2), 0, 30)) @ self.counts)


class OutputScales(NamedTuple):
    """What turns the networks' outputs into moves and rewards."""

    low: Array  # (d,) the least that an imagined state can be
    high: Array
    move: Array  # (2, d) the mean and the spread of a change of state
    reward: Array  # (2, 2) the same of the reward, if the episode goes on and if it ends
    can_end: Array  # (1,) 1 once an episode has terminated


class Prediction(NamedTuple):
    states: Array  # (E, N, d)
    reward: Array  # (E, N)
    costs: Array  # (E, N, M)
    ends: Array  # (E, N) the chance of termination
    depth: Array  # (E, N, M) how far each cost's logit is into saturation, where the cost itself has no slope


class Ensemble(NamedTuple):
    moves: Network
    payoffs: Network
    units: OutputScales
    visits: Visits

    def pair(self, members: Array) -> Self:
        """The first one's moves, with no axis for the members, and the payoffs of both."""
        moves = jax.tree.map(lambda each: each[members[0]], self.moves)
        return self._replace(moves=moves, payoffs=jax.tree.map(lambda each: each[members], self.payoffs))

    def predict(self, states: Array, actions: Array, time: Array, noise: Array) -> Prediction:
        """Each of E members for its own N rows. `noise` is standard normal, in the shape of `states`."""
        inputs, units = jnp.concatenate([states, actions, time[..., None]], axis=-1), self.units
        change, log_noise = jnp.split(self.moves.outputs(inputs, jnp), 2, axis=-1)
        change += noise * jax.lax.stop_gradient(_noise(log_noise))
        reached = jnp.clip(states + units.move[0] + units.move[1] * change, units.low, units.high)
        end_logit, rewards, cost_logits = _heads(self.payoffs.outputs(inputs, jnp))
        ends = units.can_end * jax.nn.sigmoid(end_logit)
        chances = jnp.stack([1 - ends, ends], axis=-1)
        reward = (chances * (units.reward[0] + units.reward[1] * rewards)).sum(-1)
        costs = (chances[..., None] * jax.nn.sigmoid(cost_logits)).sum(-2)
        return Prediction(reached, reward, costs, ends, jnp.maximum(cost_logits[..., 0, :] - 2, 0))


class ControlModel(NamedTuple):
    """An ensemble, with the scales between it and the user's units."""

    ensemble: Ensemble
    states: Standardiser
    cost_units: Array  # (M,)

    @classmethod
    def blank(cls, features: int, actions: int, costs: int, rng: np.random.Generator) -> Self:
        inputs, none = features + actions + 1, np.zeros((0, features), np.float32)
        moves, payoffs = (Network.drawn(rng, inputs, n, (MEMBERS,)) for n in (2 * features, 3 + 2 * costs))
        units = OutputScales(
            *(np.zeros(n, np.float32) for n in (features, features, (2, features), (2, 2), 1))
        )
        return cls(
            Ensemble(moves, payoffs, units, Visits.of(none, rng)), Standardiser.of(none), np.ones(costs)
        )

    def without_states(self) -> Self:
        """Its landmarks and its bounds are values of states that were seen. The next fit sets them again."""
        _, _, units, visits = self.ensemble
        far = np.full_like(units.low, FARTHEST)
        units, visits = units._replace(low=-far, high=far), visits._replace(landmarks=0 * visits.landmarks)
        return self._replace(ensemble=self.ensemble._replace(units=units, visits=visits))


class _Rows(NamedTuple):
    inputs: Array
    change: Array  # NaN where it is not known, like `reward`
    ended: Array
    reward: Array
    costs: Array


def _noise(log_noise: Array) -> Array:
    return jnp.exp(jnp.clip(log_noise, -6, 1))


def _heads(outputs: Array) -> tuple[Array, Array, Array]:
    """The logit of an end, (…, 2) rewards and (…, 2, M) logits of costs: if it goes on, and if it ends."""
    return outputs[..., 0] - 4, outputs[..., 1:3], outputs[..., 3:].reshape(*outputs.shape[:-1], 2, -1) - 2


def _misses(predicted: Array, seen: Array) -> Array:
    return jnp.where(jnp.isnan(seen), 0, predicted - jnp.nan_to_num(seen))


def _loss(sparsity: Array, networks: tuple[Network, Network], rows: _Rows) -> tuple[Array, None]:
    moves, payoffs = (each.outputs(rows.inputs, jnp) for each in networks)
    change, log_noise = jnp.split(moves, 2, axis=-1)
    misses, noise = _misses(change, rows.change), _noise(log_noise)
    # The likelihood, weighted by the noise so that hard rows are not written off.
    weight = jax.lax.stop_gradient(noise + 0.02) * ~jnp.isnan(rows.change)
    of_moves = (weight * (misses**2 / (2 * (noise**2 + 1e-4)) + jnp.log(noise**2 + 1e-4) / 2)).mean(-1)
    end_logit, rewards, cost_logits = _heads(payoffs)
    reward = jnp.where(rows.ended, rewards[..., 1], rewards[..., 0])
    cost_logit = jnp.where(rows.ended[..., None], cost_logits[..., 1, :], cost_logits[..., 0, :])
    of_payoffs = (
        2 * _misses(reward, rows.reward) ** 2
        + optax.sigmoid_binary_cross_entropy(cost_logit, rows.costs).sum(-1)
        + optax.sigmoid_binary_cross_entropy(end_logit, rows.ended)
    )
    # A group lasso drops the inputs that are not needed, so that a cost is not blamed on what came with it.
    inputs_used = jnp.sqrt(jnp.stack([(each.first**2).sum(-1) for each in networks]) + 1e-6).sum((0, 2))
    return (of_moves + of_payoffs).mean() + sparsity * inputs_used.mean(), None


ADAM = optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))


def descend(
    loss: Callable[[Weights, Batch], tuple[Array, Found]],
    start: tuple[Weights, object],
    batches: Batch,
    rates: Weights,
) -> tuple[tuple[Weights, object], Found]:
    """One step of Adam for each batch, from the weights and the optimiser's state in `start`.

    `rates` has an array for each network. What the loss gives second is collected.
    """

    def update(now: tuple, given: tuple) -> tuple[tuple, Found]:
        (weights, moments), (batch, rate) = now, given
        gradient, found = jax.grad(loss, has_aux=True)(weights, batch)
        steps, moments = ADAM.update(gradient, moments)
        steps = jax.tree.map(lambda size, network: optax.tree.scale(-size, network), rate, steps)
        return (optax.apply_updates(weights, steps), moments), found

    return jax.lax.scan(update, start, (batches, rates))


def schedule(rate: float, rounds: int, updates: int) -> Array:
    """(rounds, updates) rates that rise and then fall to 0, so that each fit starts gently and settles."""
    done = (np.arange(rounds * updates) + 0.5) / (rounds * updates)
    return (rate * np.minimum(done / 0.1, (1 - done) / 0.9)).astype(np.float32).reshape(rounds, updates)


_train = jax.jit(
    lambda sparsity, start, batches, rates: descend(partial(_loss, sparsity), start, batches, (rates, rates))[
        0
    ]
)
fresh_moments = jax.jit(ADAM.init)


def fit_ensemble(
    last: ControlModel, steps: Steps, time: Array, updates: float, rng: np.random.Generator
) -> ControlModel:
    """Train on from the last model. Actions must lie in [−1, 1]. `time` is the (N,) input for the step."""
    goes_on, ended = steps.ending == GOES_ON, steps.ending == TERMINATED
    scale = Standardiser.of(np.vstack([steps.features, steps.reached[goes_on]]))
    states = scale.standard(steps.features)
    seen = np.vstack([states, scale.standard(steps.reached[goes_on])])
    change = np.where(goes_on[:, None], (steps.reached - steps.features) / scale.spread, np.nan)
    move, reward = _moments(change), steps.payoffs[:, 0]
    rewards = np.hstack([_moments(reward[rows, None]) for rows in (~ended, ended)])
    highest = steps.payoffs[:, 1:].max(axis=0)
    cost_units = np.where(highest > 0, highest, last.cost_units)
    rows = _Rows(
        np.column_stack([states, steps.action_features, time]),
        _standard(change, *move),
        ended,
        _standard(reward, *rewards[:, ended.astype(int)]),
        steps.payoffs[:, 1:] / cost_units,
    )
    rows = _Rows(*(each if each is ended else each.astype(np.float32) for each in rows))
    networks = last.ensemble[:2]
    now = networks, fresh_moments(networks)
    for rates in schedule(6e-3, max(round(updates / _ROUND), 1), _ROUND):
        drawn = rng.integers(len(states), size=(_ROUND, MEMBERS, _BATCH))
        # An eighth of each batch is from the newest rows, which show where the present policy goes.
        drawn[..., : _BATCH // 8] = len(states) - 1 - drawn[..., : _BATCH // 8] // 10
        now = _train(
            np.float32(min(_SPARSITY / len(states), 0.005)),
            now,
            _Rows(*(each[drawn] for each in rows)),
            rates,
        )
    low, high = seen.min(axis=0), seen.max(axis=0)
    units = low - _MARGIN * (high - low), high + _MARGIN * (high - low), move, rewards, [ended.any()]
    moves, payoffs = jax.device_get(now[0])
    ensemble = Ensemble(
        moves, payoffs, OutputScales(*(np.array(each, np.float32) for each in units)), Visits.of(seen, rng)
    )
    return ControlModel(ensemble, scale, cost_units)


def _moments(table: Array) -> Array:
    """(2, columns) means and spreads, which are 0 where nothing is known."""
    known = np.ma.masked_invalid(np.vstack([table, np.full(table.shape[1], np.nan)]))
    return np.array([known.mean(axis=0).filled(0), known.std(axis=0).filled(0)])


def _standard(values: Array, mean: Array, spread: Array) -> Array:
    return (values - mean) / np.where(spread > 1e-9 * abs(mean), spread, np.inf)
