"""Experience that was gathered under one spec, for a learner that has another.

Each function takes the old experience and a fresh, empty one, which it fills. What belongs to retired
actions and states is left out.
"""

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.request import Steps
from budgetrl.core.spec_change import RETIRED, SpecChange
from budgetrl.models.counts import WEIGHT, Counts
from budgetrl.models.offers import Offers
from budgetrl.models.recent_actions import FEATURES
from budgetrl.models.samples import ADDED, CUT_SHORT, Samples
from budgetrl.models.saving import counts_arrays, restored_counts, restored_offers

_OF_PAIRS = "visits", "means", "squares", "lowest", "highest", "endings"
_WEIGHTS = "visits", "squares", "endings", "starts", "steps", "move_weights"


def _by_pair(table: Array, change: SpecChange, fill: float = 0) -> Array:
    """(L, S, A, …)."""
    return change.by_state(change.by_action(table, fill, 2), 0, 1)


def carried_offers(old: Offers, fresh: Offers, change: SpecChange) -> Offers:
    """Until masks show otherwise, a new action is taken to be always on offer."""
    history = _by_pair(old.history, change, np.iinfo(np.uint64).max)
    history *= change.by_state(old.is_masked, False, 1)[..., None]
    return restored_offers(fresh, {"experience.masks": history})


def carried_counts(old: Counts, fresh: Counts, change: SpecChange, progress: float) -> Counts:
    """They begin to age anew at this progress of the new learner's run."""
    parts = {name.removeprefix("experience."): each for name, each in counts_arrays(old).items()}
    parts |= {name: parts[name] / old.aging[WEIGHT] for name in _WEIGHTS}
    parts |= {name: _by_pair(parts[name], change) for name in _OF_PAIRS}
    parts |= {name: change.payoffs(parts[name]) for name in (*_OF_PAIRS[1:5], "move_payoffs")}
    parts |= {name: change.by_state(parts[name], 0) for name in ("starts", "is_terminal")}
    parts["responses"] = change.by_action(parts["responses"], 0, 0)
    parts["unknown_costs"] = change.by_action(parts["unknown_costs"], 0, 0)[:, change.costs]
    parts["aging"] = np.array([1.0, progress])

    pair, target = parts["moves"].T
    layer, state, action = np.unravel_index(pair, old.visits.shape)
    state, action = change.states[state], change.actions[action]
    reached = 0 * target if old.has_one_step else change.states[np.maximum(target, ~target)]
    kept = np.minimum(np.minimum(state, action), reached) != RETIRED
    pair = np.ravel_multi_index((layer[kept], state[kept], action[kept]), fresh.visits.shape)
    parts["moves"] = np.column_stack([pair, np.where(target < 0, ~reached, reached)[kept]])
    parts |= {name: parts[name][kept] for name in ("move_weights", "move_payoffs")}
    return restored_counts(fresh, {f"experience.{name}": each for name, each in parts.items()})


def carried_samples(old: Samples, rows: Steps, fresh: Samples, change: SpecChange) -> Samples:
    """With these rows, which are already under the new spec."""
    rows = rows.take(slice(-fresh.most, None))
    fresh.tally[ADDED] = len(rows.step)
    fresh.tally[CUT_SHORT] = old.tally[CUT_SHORT] * len(rows.step) // max(old.tally[ADDED], 1)
    recent, described = old.recent, old.actions.of_whole_requests()
    states = change.state_rows(recent.features)
    if change.has_states(states.reshape(2 * states.shape[1], -1)).all():
        # A request in which only retired actions were on offer must still have some.
        offered = change.by_action(recent.offered, True)
        offered |= ~offered.any(axis=2, keepdims=True)
        for array, carried in zip(fresh.recent, (states, recent.step, offered, recent.added), strict=True):
            array[...] = carried
        if len(described) and change.takes_old_requests:
            described = np.hstack([described[:, :FEATURES], change.action_rows(described[:, FEATURES:])])
            fresh.actions.refill(described[-len(fresh.actions.rows) :])
    return fresh._replace(table=Steps(*(np.array(each, order="C") for each in rows)))
