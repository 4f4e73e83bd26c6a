"""A log that has been split into folds, and what the two kinds of state must each do with them."""

from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from budgetrl.base.checks import Array, whole_number
from budgetrl.base.errors import InputError
from budgetrl.model.labels import Labels
from budgetrl.model.log import Log, LoggedRows, at_horizon
from budgetrl.model.policy import Policy
from budgetrl.model.steps import GOES_ON, TERMINATED

FOLDS = 5
HURDLE = 0.5  # standard errors, by which an action must beat the logged practice to replace it
FEW_VISITS = 10


class Evidence(NamedTuple):
    log: Log
    rows: LoggedRows
    is_ending_known: Array
    actions: Labels  # the log's, and maybe one more for all that it lacks
    horizon: int
    time_varying: bool
    fold: Array  # (N,) in which each row is held out, with the rest of its episode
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
        lengths = np.diff(np.flatnonzero(rows.is_last), prepend=-1)
        folds = min(FOLDS, len(lengths))
        fold = (np.random.default_rng(seed).permutation(len(lengths)) % folds).astype(np.int8).repeat(lengths)
        known, notes = _known_costs(log, len(actions))
        notes = [*filter(None, [log._found_note, note]), *notes]
        return cls(
            log, rows, is_ending_known, actions, horizon, bool(time_varying), fold, folds, known, seed, notes
        )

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


class Entries(NamedTuple):
    """Where episodes come under a policy: at their start, or where the log cut them off."""

    row: Array  # one of the episode's, rising
    step: Array
    state: Array

    def take(self, chosen: Array) -> "Entries":
        return Entries(*(each[chosen] for each in self))


class Scores(NamedTuple):
    """A policy on one fold's n rows. Its doubly robust total is the sum of `values` and `corrections`."""

    values: Array  # (the fold's entries, 1 + M) by the model of the other folds
    weights: Array  # (n,) how many of the policy's steps each row stands for
    corrections: Array  # (n, 1 + M) the model's error in each row, times its weight
    # The policy's steps per entry:
    actions: Array  # (A,)
    hardly_tried: float  # that take a seldom logged action, beyond its logged share
    untried: float  # that no row stands for
    undecided: float  # in states for which the policy has no action


Fitted = TypeVar("Fitted")


class Folds(Protocol[Fitted]):
    """`Fitted` is the form in which it holds a policy."""

    def practice(self, fold: int) -> Fitted: ...

    def best(self, fold: int, aims: Array, support: Support) -> tuple[Fitted, Array]:
        """The cautious optimum of the other folds' model at (M,) `aims`, or the nearest; and its costs."""

    def least_costs(self, limits: Array, support: Support) -> Array | None:
        """None if some policy seems to meet the limits."""

    def scores(self, fold: int, policy: Fitted, entries: Entries) -> Scores: ...

    def states_after(self, rows: Array) -> Array:
        """Likely next states, for rows that do not show theirs."""

    def averaged(self, policies: list[Fitted]) -> Policy: ...
