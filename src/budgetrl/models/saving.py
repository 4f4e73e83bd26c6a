"""Experience as the arrays of a saved agent. Their names are the format (docs/formats.md)."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.core.actions import MOST_CANDIDATES
from budgetrl.core.request import Steps
from budgetrl.models import counts as layout
from budgetrl.models.counts import Counts
from budgetrl.models.offers import Offers
from budgetrl.models.recent_actions import PLACE, REQUEST
from budgetrl.models.samples import ADDED, Recent, Samples
from budgetrl.storage.archive import checked_like, require_positions


def _tables(counts: Counts) -> dict[str, Array]:
    """Views of those whose shape the spec fixes."""
    return {
        "experience.visits": counts.visits,
        "experience.means": counts.payoffs[..., layout.MEAN],
        "experience.squares": counts.payoffs[..., layout.SQUARES],
        "experience.lowest": counts.payoffs[..., layout.LOWEST],
        "experience.highest": counts.payoffs[..., layout.HIGHEST],
        "experience.endings": counts.endings,
        "experience.starts": counts.starts,
        "experience.is_terminal": counts.is_terminal,
        "experience.steps": counts.steps,
        "experience.aging": counts.aging,
        "experience.responses": counts.responses,
        "experience.unknown_costs": counts.unknown_costs,
    }


def _offers_arrays(offers: Offers) -> dict[str, Array]:
    return {"experience.masks": offers.history}


def counts_arrays(counts: Counts) -> dict[str, Array]:
    used = counts.moves_used[0]
    return _tables(counts) | {
        "experience.moves": counts.moves[:used, [layout.PAIR, layout.TARGET]],
        "experience.move_weights": counts.move_weights[:used],
        "experience.move_payoffs": counts.move_payoffs[:used],
    }


_ROWS = (
    "features",
    "next_features",
    "step",
    "action",
    "payoffs",
    "ending",
    "ticket",
    "progress",
    "action_features",
)
_RECENT = ("features", "step", "offered", "count")


def _samples_arrays(samples: Samples) -> dict[str, Array]:
    return {
        **{f"experience.rows.{name}": each for name, each in zip(_ROWS, samples.since(0)[0], strict=True)},
        **{f"experience.recent.{name}": each for name, each in zip(_RECENT, samples.recent, strict=True)},
        "experience.tally": samples.tally,
        "experience.offered_actions": samples.actions.kept(),
    }


def restored_offers(fresh: Offers, arrays: Mapping[str, Array]) -> Offers:
    history = checked_like(fresh.history, "experience.masks", arrays["experience.masks"]) * fresh.declared
    is_masked = history.max(axis=2) > 0
    return Offers(
        fresh.declared, history, is_masked, np.where(is_masked[..., None], history > 0, fresh.declared)
    )


def restored_counts(fresh: Counts, arrays: Mapping[str, Array]) -> Counts:
    """Fills `fresh`. The pending actions are left to the open episodes."""
    for name, table in _tables(fresh).items():
        table[...] = checked_like(table, name, arrays[name])
    saved, weights = arrays["experience.moves"], arrays["experience.move_weights"]
    used = len(weights)
    moves, move_weights = np.zeros((used + len(fresh.moves), 3), np.int64), np.zeros(used + len(fresh.moves))
    pair, target = checked_like(moves[:used, :2], "experience.moves", saved).T
    if ((saved < [0, -len(fresh.starts)]) | (saved >= [fresh.visits.size, len(fresh.starts)])).any():
        raise ValueError("experience.moves holds positions that are out of range")
    move_weights[:used] = checked_like(move_weights[:used], "experience.move_weights", weights)
    move_payoffs, name = np.zeros((len(moves), fresh.move_payoffs.shape[1])), "experience.move_payoffs"
    move_payoffs[:used] = checked_like(move_payoffs[:used], name, arrays[name])
    amounts = (
        move_payoffs[:, 1:],
        fresh.responses,
        fresh.unknown_costs,
        fresh.visits,
        fresh.endings,
        fresh.starts,
        fresh.steps,
        move_weights,
        fresh.aging - [1, -np.inf],
    )
    if any((each < 0).any() for each in (*amounts, fresh.payoffs[..., layout.SQUARES])):
        raise ValueError("its experience holds weights that are out of range")

    order = np.argsort(pair, kind="stable")
    earlier = np.full(used, -1)
    earlier[order[1:]] = np.where(pair[order[1:]] == pair[order[:-1]], order[:-1], -1)
    moves[:used, [layout.PAIR, layout.TARGET, layout.EARLIER]] = np.column_stack([pair, target, earlier])
    np.maximum.at(fresh.newest_move.ravel(), pair, np.arange(used))
    return fresh._replace(
        moves=moves, move_weights=move_weights, move_payoffs=move_payoffs, moves_used=np.array([used])
    )


def _restored_samples(fresh: Samples, arrays: Mapping[str, Array]) -> Samples:
    tally = checked_like(fresh.tally, "experience.tally", arrays["experience.tally"])
    kept = min(int(tally[ADDED]), fresh.most)

    def read(group: str, names: tuple[str, ...], like: Steps | Recent, rows: int | None) -> Iterator[Array]:
        for name, model in zip(names, like, strict=True):
            saved = arrays[f"experience.{group}.{name}"]
            shape = model.shape if rows is None else (rows, *model.shape[1:])
            is_finite = ~np.isinf(saved) if name.endswith(("features", "payoffs")) else np.isfinite(saved)
            if (saved.dtype, saved.shape) != (model.dtype, shape) or not is_finite.all():
                raise ValueError(f"experience.{group}.{name} does not fit the agent's settings")
            yield saved

    table = Steps(*read("rows", _ROWS, fresh.table, kept))
    recent = Recent(*read("recent", _RECENT, fresh.recent, None))
    require_positions("its experience", table.action, recent.offered.shape[2])
    if min(*tally, *recent.added) < 0:
        raise ValueError("its experience holds counts that are out of range")
    offered = arrays["experience.offered_actions"]
    fresh.actions.refill(
        checked_like(fresh.actions.rows[: len(offered)], "experience.offered_actions", offered, True)
    )
    require_positions("its experience", offered[:, REQUEST], recent.added[0])
    require_positions("its experience", offered[:, PLACE], MOST_CANDIDATES)
    in_ring_order = table.take((np.arange(kept) - (tally[ADDED] - kept)) % max(kept, 1))
    return fresh._replace(table=in_ring_order, recent=recent, tally=tally)


# For each kind of experience: what gives its arrays, and what fills a fresh one from them.
EXPERIENCE: dict[type, tuple[Callable[..., dict[str, Array]], Callable[..., object]]] = {
    Offers: (_offers_arrays, restored_offers),
    Counts: (counts_arrays, restored_counts),
    Samples: (_samples_arrays, _restored_samples),
}
