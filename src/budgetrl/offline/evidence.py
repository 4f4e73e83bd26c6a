"""A log that has been split into folds, with what is known of how its rows came about."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array, whole_number
from budgetrl.base.errors import InputError
from budgetrl.core.features import Features
from budgetrl.core.labels import Labels
from budgetrl.core.log import Log, LoggedRows, at_horizon, by_row
from budgetrl.core.request import GOES_ON, TERMINATED

FOLDS = 5
_SMALL = 600  # rows. So small a log with features gets twice the folds, and each model 90% of the rows.
FEW_VISITS = 10
CERTAIN = 0.995  # A logged probability above it leaves the other actions next to no chance.
_SURE = 5.0  # standard errors, by which a log must belie an assumption
_SLIGHT = 0.002  # the excess from a feature whose means in two arms differ by about 0.1 standard deviations
_OF_SPREAD, _OF_SIZE = 0.1, 0.25  # of a payoff: an effect of the step that is below both does not matter


class Evidence(NamedTuple):
    log: Log
    rows: LoggedRows
    is_ending_known: Array
    actions: Labels  # the log's, and maybe one more for all that it lacks
    horizon: int
    time_varying: bool
    weight: Array  # (N,) the sample weight of each row's episode. Its mean over episodes is 1.
    cluster: Array  # (N,) each row's group, or else its episode. Clusters are independent.
    firsts: Array  # (episodes,) each one's first row
    starts: Array  # (episodes,) their sample weights, but 0 for those that began before the log did
    fold: Array  # (N,) in which each row is held out, with the rest of its cluster
    folds: int
    known_costs: Array  # (A, M), NaN where a cost must be estimated
    seed: int
    notes: list[str]

    @classmethod
    def of(cls, log: Log, horizon: int | None, time_varying: bool, seed: int, actions: Labels) -> "Evidence":
        if not log.episodes:
            raise InputError(f"{log.name}: no episode begins in this log, so nothing shows where they start")
        if horizon == np.inf:
            raise InputError(
                "a log is judged over episodes: cut it into stretches, and give their length as horizon"
            )
        horizon = log.horizon if horizon is None else whole_number("horizon", horizon)
        (rows, is_ending_known, note), seed = at_horizon(log, horizon), whole_number("seed", seed, 0)
        firsts = np.flatnonzero(np.roll(rows.is_last, 1)).astype(np.int32)
        cluster = by_row(log, np.arange(len(firsts), dtype=np.int32) if log.groups is None else log.groups)
        weight = np.broadcast_to(np.float32(1), len(log))
        known, notes = _known_costs(log, len(actions))
        if log.weights is not None:
            weight = by_row(log, log.weights / log.weights.max())
            weight = weight / weight[rows.step == 0].mean()
        if log._weight_title is not None:
            notes.append(f"Each episode counts by its weight in the column {log._weight_title!r}.")
        if log.groups is not None:
            notes.append(f"The intervals go by the {cluster.max() + 1:,} groups of {log._group_title!r}.")
        is_small = isinstance(log.states, Features) and horizon == 1 and len(log) <= _SMALL
        fold = _dealt(cluster, rows.action, FOLDS * (1 + is_small), seed)
        return cls(
            log,
            rows,
            is_ending_known,
            actions,
            horizon,
            bool(time_varying),
            weight,
            cluster,
            firsts,
            weight[firsts] * (rows.step[firsts] == 0),
            fold,
            int(fold.max()) + 1,
            known,
            seed,
            [*filter(None, [log._found_note, note]), *notes],
        )

    @property
    def is_randomized(self) -> bool:
        """By the log's own word."""
        return self.log.randomized or self.rows.probability is not None

    @property
    def shows_chance(self) -> bool:
        """Whether the log says that some of its actions might well have been others."""
        chances = self.rows.probability
        return self.log.randomized if chances is None else bool(np.mean(chances <= CERTAIN) > 0.01)

    def decisions(self) -> Array:
        """The positions of the rows, but only one for a cluster that had the same action throughout."""
        action, some = self.rows.action, _some_row(self.cluster)[self.cluster]
        varies = np.bincount(self.cluster, action != action[some]) > 0
        return np.flatnonzero(varies[self.cluster] | (some == np.arange(len(some))))

    def design_effect(self) -> float:
        """How many rows tell as much of the actions' effects as one would, if there were no groups."""
        if self.log.groups is None:
            return 1.0
        action, reward, weight = self.rows.action, self.rows.payoffs[:, 0], self.weight
        masses = np.bincount(action, weight)
        errors = reward - (np.bincount(action, weight * reward) / masses.clip(1e-30))[action]
        scores = weight * errors * ((action == masses.argmax()) - masses.max() / masses.sum())
        return max(float((np.bincount(self.cluster, scores) ** 2).sum() / (scores @ scores or 1)), 1.0)

    def held_out(self, fold: int) -> Array:
        return np.flatnonzero(self.fold == fold)

    def training(self, fold: int) -> Array:
        """(N,) a mask. A log of one episode has nothing to hold out, and gets the widest intervals."""
        return (self.fold != fold) | (self.folds == 1)

    def by_cluster(self, values: Array, episodes: Array | slice = slice(None)) -> Array:
        """Each cluster's sum of the values that these episodes have."""
        if (groups := self.log.groups) is None:
            return values
        sums = np.zeros((groups.max() + 1, *values.shape[1:]))
        np.add.at(sums, groups[episodes], values)
        return sums

    def by_group(self, values: Array) -> Array:
        """Each group's sums of its rows' (N, K) values, times their sample weights."""
        return self.by_cluster(np.add.reduceat(values * self.weight[:, None], self.firsts))

    def move_weights(self, group: Array, weight: Array | None) -> Array:
        """(N,) how many rows of its group each row's move stands for, since some rows do not show theirs."""

        mass = True if weight is None else weight

        def ratio(wanted: Array, shown: Array) -> Array:
            above, below = (np.bincount(group, each * mass) for each in (wanted, shown))
            return (above / np.where(below > 0, below, np.inf)).astype(np.float32)[group]

        known, ended, told = self.is_ending_known, self.rows.ending == TERMINATED, self.rows.ending == GOES_ON
        return ratio(np.ones_like(known), known) * (ended + told * ratio(known & ~ended, told))


def _some_row(cluster: Array) -> Array:
    rows = np.empty(cluster.max() + 1, np.int64)
    rows[cluster] = np.arange(len(cluster))
    return rows


def _dealt(cluster: Array, action: Array, folds: int, seed: int) -> Array:
    """(N,) folds. The clusters are dealt action by action, so that each fold has its share of a small arm."""
    order = np.random.default_rng(seed).permutation(len(rows := _some_row(cluster)))
    order = order[np.argsort(action[rows[order]].astype(np.min_scalar_type(action.max())), kind="stable")]
    fold = np.empty(len(order), np.int8)
    fold[order] = np.arange(len(order)) % folds
    return fold[cluster]


def _known_costs(log: Log, actions: int) -> tuple[Array, list[str]]:
    """With notes. A cost is known if each action always had the same, unless all had 0, by luck perhaps.

    So are those of a sole action that never earned or cost anything.
    """
    if log._rows.requests is not None:  # Each request may have had its own prices.
        return np.full((actions, len(log.cost_names)), np.nan), []
    if log._prices is not None:
        unlogged = np.full((actions - len(log._prices), len(log.cost_names)), np.nan)
        return np.vstack([log._prices, unlogged]), []
    action, payoffs = log._rows.action, log._rows.payoffs
    latest = np.full((actions, payoffs.shape[1]), np.nan)
    latest[action] = payoffs
    varies = np.column_stack([np.bincount(action, each, actions) for each in (payoffs != latest[action]).T])
    is_fixed = (~varies.any(axis=0) & (np.nanmax(latest, axis=0) > 0))[1:]
    is_tried = np.bincount(action, minlength=actions) >= FEW_VISITS
    is_idle = is_tried & ~varies.any(axis=1) & (latest == 0).all(axis=1)
    is_idle &= is_idle.sum() == 1 and payoffs[:, 0].any() and not is_fixed.all()
    notes = [
        f"Each action always had the same {log.cost_names[i]}, which is taken as certain."
        for i in np.flatnonzero(is_fixed)
    ]
    notes += [
        f"{log.actions[a]!r} never earned or cost anything, and is taken to be free."
        for a in np.flatnonzero(is_idle)
    ]
    return np.where(is_fixed | is_idle[:, None], latest[:, 1:], np.nan), notes


def goes_by_step(evidence: Evidence, residuals: Array) -> bool:
    """Whether the (N, 1 + M) errors of a model that ignores the step plainly go by it, for some action."""
    rows, weight = evidence.rows, evidence.weight
    cell = rows.step * np.int64(len(evidence.actions)) + rows.action
    mass, action_mass = (np.bincount(each, weight).clip(1e-30) for each in (cell, rows.action))
    for errors, payoffs in zip(residuals.T, rows.payoffs.T, strict=True):
        errors = weight * (errors - (np.bincount(rows.action, weight * errors) / action_mass)[rows.action])
        # Chance alone leaves a cell's squared sum at its sum of squares, on average.
        by_chance = np.bincount(cell, errors**2) / mass
        excess = (np.bincount(cell, errors) ** 2 / mass - by_chance).sum()
        matters = min(_OF_SPREAD * payoffs.std() or np.inf, _OF_SIZE * abs(payoffs).mean() or np.inf)
        if excess > max(_SURE * 2**0.5 * np.linalg.norm(by_chance), matters**2 * weight.sum()):
            return True
    return False


def check_randomization(evidence: Evidence, predicted: Array, telltale: Callable[[], str]) -> None:
    """Refuses a log that says its actions were random, where the state predicts them all the same.

    If the logged chances p are true, any prediction q from what was known before the action has
    E[q(action) ÷ p(action)] ≤ 1. A column that was recorded after the action breaks this. `predicted` is the
    (N,) q of a model of the other folds, and `telltale` names the column.
    """
    log, rows, weight = evidence.log, evidence.rows, evidence.weight
    if not evidence.is_randomized:
        return
    # Which outcomes are unknown may go by state and action. Each lost row can then explain its weight.
    explained = log._unknown_outcomes * weight.max()
    # Chances that are merely off for all rows alike are not the state's doing.
    shares = (np.bincount(rows.action, weight) / weight.sum())[rows.action]
    for chances in [shares] if rows.probability is None else [shares, rows.probability]:
        excess = np.bincount(evidence.cluster, weight * (predicted / chances - 1))
        if excess.sum() - explained <= max(_SURE * np.linalg.norm(excess), _SLIGHT * weight.sum()):
            return
    claim = "randomized=True" if rows.probability is None else f"the column {log._probability_title!r}"
    raise InputError(
        f"{log.name}: {telltale()} predicts the action, which {claim} says was drawn at random. If it was "
        "recorded after the action, or is a copy of it, leave it out of `features` or `state`. If the "
        "chances went by it, give each row's own as `probability`. If whole groups got one action, give "
        "`group`"
    )
