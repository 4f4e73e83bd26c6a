"""Keeping an agent in a journal, getting it back, and exporting what it did."""

import contextlib
import io
from collections.abc import Hashable
from typing import Any

import numpy as np

from budgetrl.live import snapshots
from budgetrl.live.session import Core
from budgetrl.model.labels import as_label
from budgetrl.storage.archive import pack, reading, unpack
from budgetrl.storage.atomic import PathLike
from budgetrl.storage.journal import Journal

_SNAPSHOT_EVERY = 10_000  # events: few enough to replay in seconds


class Recorder:
    def __init__(self, journal: Journal, core: Core, unsaved: int = 0) -> None:
        self.journal, self.core, self._unsaved = journal, core, unsaved

    @classmethod
    def create(cls, path: PathLike, core: Core) -> "Recorder":
        return cls(Journal(path, _packed(core)), core)

    @classmethod
    def resume(cls, path: PathLike) -> "Recorder":
        journal, replayed = Journal(path), 0
        with contextlib.ExitStack() as on_failure, reading(path, "journal"):
            on_failure.callback(journal.close)
            after, archive = journal.snapshot()
            core = snapshots.restore(*unpack(io.BytesIO(archive), "agent"))
            for event in journal.events(after):
                core.apply(event, as_label(event["key"]))
                replayed += 1
            on_failure.pop_all()
        for episode in core.episodes.values():
            episode.in_doubt = episode.is_waiting
        return cls(journal, core, replayed)

    def record(self, kind: str, key: Hashable, **details: Any) -> None:
        self.journal.append({"kind": kind, "key": key, **details})
        self._unsaved += 1

    def snapshot_if_due(self) -> None:
        """Call it between events, when the core and the journal agree."""
        if self._unsaved >= _SNAPSHOT_EVERY:
            self.journal.replace_snapshot(_packed(self.core))
            self._unsaved = 0

    def export(self, path: PathLike) -> None:
        from budgetrl.io.headers import cost_column
        from budgetrl.io.tables import label_column, write_table

        spec = self.core.task.spec
        names = (
            "episode",
            "step",
            "state",
            "action",
            "reward",
            "cost",
            "next_state",
            "terminated",
            "truncated",
        )
        columns: dict[str, list[Any]] = {name: [] for name in names}
        with reading(self.journal.path, "journal"):
            for event in self.journal.events():
                for name in names if event["kind"] == "observe" else ():
                    columns[name].append(event[name])
        costs = np.reshape(columns.pop("cost"), (-1, len(spec.cost_names)))
        labels = {"state": spec.states, "action": spec.actions, "next_state": spec.states}
        write_table(
            path,
            {
                **columns,
                **{name: label_column(each, np.array(columns[name], int)) for name, each in labels.items()},
                **{cost_column(name): costs[:, i] for i, name in enumerate(spec.cost_names)},
            },
        )


def _packed(core: Core) -> bytes:
    buffer = io.BytesIO()
    pack(buffer, "agent", *snapshots.take(core))
    return buffer.getvalue()
