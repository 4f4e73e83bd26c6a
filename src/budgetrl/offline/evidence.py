"""A log that has been split into folds, and what the two kinds of state must each do with them."""

from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from budgetrl.base.checks import Array, whole_number
from budgetrl.base.errors import InputError
from budgetrl.core.features import Features
from budgetrl.core.labels import Labels
from budgetrl.core.log import Log, LoggedRows, at_horizon, by_row
from budgetrl.core.steps import GOES_ON, TERMINATED
from budgetrl.policies.policy import Policy

FOLDS = 5
_SMALL = 600  # rows. So small a log with features gets twice the folds, and each model 90% of the rows.
HURDLE = 0.5  # standard errors, by which an action must beat the logged practice to replace it
FEW_VISITS = 10
CERTAIN = 0.995  # A logged probability above it leaves the other actions next to no chance.


class Evidence(NamedTuple):
    log: Log
    rows: LoggedRows
    is_ending_known: Array
    actions: Labels  # the log's, and maybe one more for all that it lacks
    horizon: int
    time_varying: bool
    weight: Array  # (N,) the sample weight of each row's episode. Its mean over episodes is 1.
    cluster: Array  # (N,) each row's group, or else its episode. Clusters are independent.
    fold: Array  # (N,) in which each row is held out, with the rest of its cluster
    folds: int
    known_costs: Array  # (A, M), NaN where a cost must be estimated
    seed: int
    notes: list[str]

    @classmethod
    def of(cls, log: Log, horizon: int | None, time_varying: bool, seed: int, actions: Labels) -> "Evidence":
        if not log.episodes:
            raise InputError(
                f"{log.name}: no episode begins in this log, so it does not show where they start"
            )
        if horizon == np.inf:
            raise InputError(
                "a log is judged over episodes: cut it into stretches, and give their length as horizon"
            )
        horizon = log.horizon if horizon is None else whole_number("horizon", horizon)
        (rows, is_ending_known, note), seed = at_horizon(log, horizon), whole_number("seed", seed, 0)
        cluster = (
            rows.is_last.cumsum(dtype=np.int32) - rows.is_last
            if log.groups is None
            else by_row(log, log.groups)
        )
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

    def move_weights(self, group: Array, weight: Array | None) -> Array:
        """(N,) how many rows of its group each row's move stands for, since some rows do not show theirs."""

        def ratio(wanted: Array, shown: Array) -> Array:
            above, below = (
                np.bincount(group, each if weight is None else each * weight) for each in (wanted, shown)
            )
            return np.divide(above, below, out=np.zeros_like(above), where=below > 0).astype(np.float32)[
                group
            ]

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
    if log._prices is not None:
        return np.vstack(
            [log._prices, np.full((actions - len(log._prices), len(log.cost_names)), np.nan)]
        ), []
    action, payoffs = log._rows.action, log._rows.payoffs
    latest = np.full((actions, payoffs.shape[1]), np.nan)
    latest[action] = payoffs
    varies = np.column_stack(
        [
            np.bincount(action, own != last[action], actions)
            for own, last in zip(payoffs.T, latest.T, strict=True)
        ]
    )
    is_fixed = (~varies.any(axis=0) & (np.nanmax(latest, axis=0) > 0))[1:]
    is_idle = (
        ~varies.any(axis=1)
        & (latest == 0).all(axis=1)
        & (np.bincount(action, minlength=actions) >= FEW_VISITS)
    )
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


class Support(NamedTuple):
    """Which actions a fitted policy may favour."""

    min_visits: int
    is_lifted: bool  # for actions that the limit needs
    reach: float = 0.0  # the most episodes, as a share, in which it may go where no rows could check it


class Entries(NamedTuple):
    """Where episodes come under a policy: at their start, or where the log cut them off."""

    row: Array  # one of the episode's, rising
    step: Array
    state: Array

    def take(self, chosen: Array) -> "Entries":
        return Entries(*(each[chosen] for each in self))


class Scores(NamedTuple):
    """A policy on one fold's n rows. Its doubly robust total is the sum of `values` and `corrections`.

    The arrays by row and by entry are yet to be multiplied by the sample weights.
    """

    values: Array  # (the fold's entries, 1 + M) by the model of the other folds
    weights: Array  # (n,) how many of the policy's steps each row stands for
    corrections: Array  # (n, 1 + M) the model's error in each row, times its weight
    departures: Array  # (n,) how many of the policy's steps in each row's state take another action
    # The policy's steps per entry:
    actions: Array  # (A,)
    hardly_tried: float  # that take a seldom logged action, beyond its logged share
    untried: float  # that no row stands for
    thin_payoffs: Array  # (1 + M,) what the model expects of those that are hardly tried
    undecided: float  # in states for which the policy has no action


Fitted = TypeVar("Fitted")


class Folds(Protocol[Fitted]):
    """`Fitted` is the form in which it holds a policy."""

    has_overlap: bool  # false if the state fixes the logged action
    may_reach: bool  # whether its model can say anything of actions where they were not logged

    def practice(self, fold: int) -> Fitted: ...

    def blind(self, chances: Array) -> Fitted:
        """The policy that has these (A,) chances in every state."""

    def blind_totals(self, fold: int, chances: Array) -> Array:
        """(K, 1 + M) by the other folds' model, for (K, A) such chances."""

    def best(self, fold: int, aims: Array, support: Support) -> tuple[Fitted, Array]:
        """The cautious optimum of the other folds' model at (M,) `aims`, or the nearest; and its costs."""

    def least_costs(self, limits: Array, support: Support) -> Array | None:
        """None if some policy seems to meet the limits."""

    def scores(self, fold: int, policy: Fitted, entries: Entries) -> Scores: ...

    def states_after(self, rows: Array) -> Array:
        """Likely next states, for rows that do not show theirs."""

    def averaged(self, policies: list[Fitted]) -> Policy: ...
