"""A journal's observed steps as a log. It needs only the events and the labels, and no learner."""

import datetime

import numpy as np

from budgetrl.io.headers import cost_column
from budgetrl.io.tables import label_column, write_table
from budgetrl.live.keys import key_from_json
from budgetrl.model.spec import Spec
from budgetrl.storage.archive import Json, reading
from budgetrl.storage.atomic import PathLike
from budgetrl.storage.journal import Journal

_OBSERVED = ("episode", "step", "state", "action", "reward", "cost", "next_state", "terminated", "truncated")


def export_log(journal: Journal, spec: Spec, path: PathLike) -> None:
    columns: dict[str, list[Json]] = {name: [] for name in (*_OBSERVED, "probability", "time", "key")}
    acted_at = {}
    with reading(journal.path, "journal"):
        for event in journal.events(0, journal.last_event()):
            key = key_from_json(event["key"])
            if event["kind"] == "act":
                acted_at[key] = event.get("time")
            elif event["kind"] == "observe":
                for name in _OBSERVED:
                    columns[name].append(event[name])
                columns["probability"].append(event.get("probability"))
                columns["time"].append(_as_text(acted_at.pop(key, None)))
                columns["key"].append(None if key is None else str(key))

    costs = np.reshape(columns.pop("cost"), (-1, len(spec.cost_names)))
    labels = {"state": spec.states, "action": spec.actions, "next_state": spec.states}
    episode, step = np.array(columns["episode"]), np.array(columns["step"])
    continued = ~np.isin(episode, episode[step == 0])
    write_table(
        path,
        {
            **columns,
            **{name: label_column(each, np.array(columns[name], int)) for name, each in labels.items()},
            **{cost_column(name): costs[:, i] for i, name in enumerate(spec.cost_names)},
            **({"began_earlier": continued} if continued.any() else {}),
        },
    )


def _as_text(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat(timespec="microseconds")
