"""A log on the axes of a problem that it warm-starts."""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.errors import InputError, shown, warn
from budgetrl.core.actions import Actions, Range, bounds_between
from budgetrl.core.features import Features
from budgetrl.core.labels import Labels, matched
from budgetrl.core.limits import snapped
from budgetrl.core.log import Log, LoggedRows, at_horizon, by_row, recoded, refuse
from budgetrl.core.request import GOES_ON, NOT_TOLD, TERMINATED, Steps
from budgetrl.core.spec import Spec, action_columns, bounds_at_ends, never_ends, worst_costs
from budgetrl.io.logs import read_log
from budgetrl.io.logs.candidates import offers_in, unused_features
from budgetrl.io.logs.columns import PROBABILITIES
from budgetrl.io.table_source import LogSource, TableSource
from budgetrl.io.tables.source import standard

_MOST_STRAY = 0.25  # the share of the costs that may be above their bounds, of those that are not 0


def warm_steps(source: LogSource, spec: Spec) -> Steps:
    log, rows = _for_spec(source, spec)
    here, reached = (
        recoded(log, each, spec.states) if isinstance(spec.states, Features) else each[:, None].astype(float)
        for each in (rows.state, rows.reached)
    )
    reached = np.where((rows.ending == GOES_ON)[:, None], reached, np.nan)
    described = action_columns(spec).filled(
        len(log), rows.numbers, None if rows.numbers is None else _bounds(rows, spec), None
    )
    if rows.requests is not None and spec.horizon == 1 and not isinstance(spec.actions, Range):
        if unused := unused_features(log, spec.actions):
            warn(f"{log.name}: the warm start leaves out what the spec's actions lack: {shown(unused)}")
        described = offers_in(log, spec.actions, spec.cost_names).of_taken
    return Steps(
        features=here,
        reached=reached[:, : reached.shape[1] * (spec.horizon > 1)],
        step=rows.step.astype(np.int64),
        action=rows.action.astype(np.int64),
        payoffs=rows.payoffs,
        ending=rows.ending.astype(np.int64),
        ticket=np.arange(-len(log), 0),
        progress=np.zeros(len(log)),
        action_features=described,
    ).take(_unweighted(log))


def warm_columns(source: LogSource, spec: Spec, learns_without_reward: bool) -> tuple[Array, ...]:
    """Step, state, action, reward, cost, next state and terminated, for listed states."""
    log, rows = _for_spec(source, spec)
    is_kept = (rows.ending != NOT_TOLD) | (spec.horizon == 1)
    if not is_kept.all():
        warn(f"{log.name}: the warm start leaves out {(~is_kept).sum():,} rows that have no next state")
    if not learns_without_reward and (is_unknown := np.isnan(rows.payoffs[:, 0])).any():
        warn(f"{log.name}: this learner leaves out {is_unknown.sum():,} rows whose reward is unknown")
        is_kept &= ~is_unknown
    is_kept &= _unweighted(log)
    ended = rows.ending == TERMINATED
    columns = rows.step, rows.state, rows.action, rows.payoffs[:, 0], rows.payoffs[:, 1:], rows.reached, ended
    return tuple(np.ascontiguousarray(column[is_kept]) for column in columns)


def _unweighted(log: Log) -> Array:
    """(N,) a mask. Learners count each row once, so episodes are kept in proportion to their weights.

    This is systematic sampling, with like episodes side by side. No episode is repeated, which would
    overstate the evidence.
    """
    if log.groups is not None:
        warn(f"{log.name}: a warm start counts each episode alike, whatever its {log._group_title!r}")
    if log.weights is None or log._weight_title is None:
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
    """With the spec's listed states, actions and costs, and within its bounds."""
    log = source if isinstance(source, Log) else _read(source, spec)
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
    if log._unknown_outcomes:
        warn(
            f"{log.name}: the warm start leaves out {log._unknown_outcomes:,} rows whose outcome is unknown, "
            "or that were erased"
        )
    rows = _with_actions_of(spec.actions, log, rows)
    if isinstance(spec.states, Labels):
        if not isinstance(log.states, Labels):
            raise InputError(f"{log.name} was read with features, and the problem has listed states")
        state, reached = (
            _positions(log, log.states, each, spec.states) for each in (rows.state, rows.reached)
        )
        rows = rows._replace(state=state, reached=reached)
    return log, rows._replace(payoffs=np.column_stack([rewards, _bounded(log, rows, costs, spec)]))


def _with_actions_of(actions: Actions, log: Log, rows: LoggedRows) -> LoggedRows:
    if isinstance(actions, Features):
        if rows.requests is None:
            raise InputError(
                f"{log.name}: the spec's actions have features, so a log needs the column `candidates`"
            )
        return rows._replace(action=0 * rows.action)
    if not isinstance(actions, Range):
        if log.action_range:
            raise InputError(f'{log.name} was read with actions in a range: give read_log actions="listed"')
        return rows._replace(action=_positions(log, log.actions, rows.action, actions))
    if rows.numbers is None or rows.numbers.shape[1] != actions.low.size:
        raise InputError(f"{log.name} was read with other actions: give read_log actions=brl.{actions}")
    low, high = actions.low.ravel(), actions.high.ravel()
    numbers = snapped(rows.numbers, low, high)
    is_outside = ((numbers < low) | (numbers > high)).any(axis=1)
    refuse(log, is_outside, lambda i: f"the action {numbers[i].squeeze().tolist()} is outside {actions}")
    return rows._replace(action=0 * rows.action, numbers=numbers)


def _bounds(rows: LoggedRows, spec: Spec) -> Array:
    """(N, M) the most that each row's action can cost."""
    worst = bounds_at_ends(spec) if isinstance(spec.actions, Range) else worst_costs(spec)
    at = rows.step * (len(worst) > 1), rows.state if isinstance(spec.states, Labels) else 0
    if isinstance(spec.actions, Range) and rows.numbers is not None:
        return bounds_between(spec.actions, worst[at], rows.numbers[:, None])[:, 0]
    return worst[*at, rows.action]


def _read(source: TableSource, spec: Spec) -> Log:
    """A warm start has no use for probabilities, so faulty ones do not stop it."""
    features = spec.states if isinstance(spec.states, Features) else None
    own = features.kinds if features else {}
    return read_log(
        source,
        features=features,
        actions=spec.actions if isinstance(spec.actions, Range) else "listed",
        ignore=lambda title: standard(title) in PROBABILITIES and title not in own,
    )


def _bounded(log: Log, rows: LoggedRows, costs: Array, spec: Spec) -> Array:
    """A stray cost counts as its action's bound, as it does live. Many are a sign of other units."""
    bounds = _bounds(rows, spec)
    is_above = snapped(costs, 0, bounds) > bounds
    counts = is_above.sum(axis=0)
    is_wholesale = (counts > 1) & (counts > _MOST_STRAY * np.count_nonzero(costs, axis=0))

    def message(row: int) -> str:
        i = (is_above[row] & (is_wholesale | ~is_wholesale.any())).argmax()
        return (
            f"{spec.cost_names[i]} {costs[row, i]:g} is above the action's bound of {bounds[row, i]:g}. "
            f"Rows like this: {counts[i]:,}"
        )

    refuse(
        log,
        (is_above & is_wholesale).any(axis=1),
        lambda row: f"{message(row)}. Give the costs in the units of max_cost, or raise the bound",
    )
    if counts.any():
        row = int(is_above.any(axis=1).argmax())
        warn(f"{log._place(row)}{message(row)}. The warm start takes them at the bound")
    return np.minimum(costs, bounds)


def _positions(log: Log, own: Labels, column: Array, labels: Labels) -> Array:
    positions = matched(own, labels)[column]
    refuse(log, positions < 0, lambda i: f"the problem has no {labels.kind} {shown(own[column[i]])}")
    return positions
