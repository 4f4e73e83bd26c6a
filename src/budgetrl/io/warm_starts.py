"""A log on the axes of a problem that it warm-starts."""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, warn
from budgetrl.io.logs import as_log
from budgetrl.io.table_source import LogSource
from budgetrl.model.bounds import snapped
from budgetrl.model.features import Features
from budgetrl.model.horizons import never_ends
from budgetrl.model.labels import Labels
from budgetrl.model.log import Log, LoggedRows, at_horizon, by_row, refuse
from budgetrl.model.log_features import recoded
from budgetrl.model.matching import matched
from budgetrl.model.spec import Spec
from budgetrl.model.steps import GOES_ON, NOT_TOLD, TERMINATED, Steps


def warm_steps(source: LogSource, spec: Spec) -> Steps:
    log, rows = _for_spec(source, spec)
    assert isinstance(spec.states, Features)
    reached = np.where((rows.ending == GOES_ON)[:, None], recoded(log, rows.reached, spec.states), np.nan)
    return Steps(
        features=recoded(log, rows.state, spec.states),
        reached=reached[:, : reached.shape[1] * (spec.horizon > 1)],
        step=rows.step.astype(np.int64),
        action=rows.action.astype(np.int64),
        payoffs=rows.payoffs,
        ending=rows.ending.astype(np.int64),
        ticket=np.arange(-len(log), 0),
        progress=np.zeros(len(log)),
    ).take(_unweighted(log))


def warm_columns(source: LogSource, spec: Spec) -> tuple[Array, ...]:
    """Step, state, action, reward, cost, next state and terminated, for listed states."""
    log, rows = _for_spec(source, spec)
    if not (isinstance(log.states, Labels) and isinstance(spec.states, Labels)):
        raise InputError(f"{log.name} was read with features, and the problem has listed states")
    state, reached = (_positions(log, log.states, each, spec.states) for each in (rows.state, rows.reached))
    is_kept = (rows.ending != NOT_TOLD) | (spec.horizon == 1)
    if not is_kept.all():
        warn(f"{log.name}: the warm start leaves out {(~is_kept).sum():,} rows that have no next state")
    is_kept &= _unweighted(log)
    ended = rows.ending == TERMINATED
    columns = rows.step, state, rows.action, rows.payoffs[:, 0], rows.payoffs[:, 1:], reached, ended
    return tuple(np.ascontiguousarray(column[is_kept]) for column in columns)


def _unweighted(log: Log) -> Array:
    """(N,) a mask. Learners count each row once, so episodes are kept in proportion to their weights.

    This is systematic sampling, with like episodes side by side. No episode is repeated, which would
    overstate the evidence.
    """
    if log.groups is not None:
        warn(f"{log.name}: a warm start counts each episode alike, whatever its {log._group_title!r}")
    if log.weights is None:
        return np.ones(len(log), bool)
    rows, is_kept = log._rows, np.zeros(len(log.weights), bool)
    firsts = np.flatnonzero(np.roll(rows.is_last, 1))
    states = rows.state[firsts] if isinstance(log.states, Labels) else 0 * firsts
    order = np.lexsort((np.add.reduceat(rows.payoffs[:, 0], firsts), states, rows.action[firsts]))
    drawn = np.floor(np.cumsum(log.weights[order] / log.weights.max()) + 0.5)
    is_kept[order] = np.diff(drawn, prepend=0) > 0
    if not is_kept.all():
        warn(
            f"{log.name}: to honour {log._weight_title!r}, the warm start keeps {is_kept.sum():,} of the "
            f"{len(is_kept):,} episodes"
        )
    return by_row(log, is_kept)


def _for_spec(source: LogSource, spec: Spec) -> tuple[Log, LoggedRows]:
    """With the spec's actions and costs, and within its bounds."""
    log = as_log(source, spec)
    rows = (
        log._rows._replace(step=0 * log._rows.step)
        if never_ends(spec.horizon)
        else at_horizon(log, spec.horizon).rows
    )
    names = log.cost_names
    refuse(
        log,
        (rows.ending == TERMINATED) & never_ends(spec.horizon),
        lambda _: "the row is marked as terminated, and the problem never ends",
    )
    if not log._has_costs:
        raise InputError(f"{log.name}: no column named cost or cost_<name>")
    if set(names) != set(spec.cost_names) and len(names) + len(spec.cost_names) > 2:
        raise InputError(f"{log.name} has the costs {names}, not {list(spec.cost_names)}")
    payoffs = rows.payoffs[
        :, [0, *(1 + names.index(name) if len(names) > 1 else 1 for name in spec.cost_names)]
    ]
    rewards, costs, (low, high) = payoffs[:, 0], payoffs[:, 1:], spec.reward_range
    within = snapped(rewards, low, high)
    refuse(
        log,
        (within < low) | (within > high),
        lambda i: f"reward {rewards[i]:g} is outside reward_range, {spec.reward_range}",
    )
    refuse(
        log,
        (snapped(costs, 0, spec.max_cost) > spec.max_cost).any(axis=1),
        lambda i: f"cost {costs[i].squeeze()} is above max_cost, {spec.max_cost.squeeze()}",
    )
    return log, rows._replace(action=_positions(log, log.actions, rows.action, spec.actions), payoffs=payoffs)


def _positions(log: Log, own: Labels, column: Array, labels: Labels) -> Array:
    positions = matched(own, labels)[column]
    refuse(log, positions < 0, lambda i: f"the problem has no {labels.kind} {own[column[i]]!r}")
    return positions
