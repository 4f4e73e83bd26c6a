"""The default learner under the conditions of real traffic (`traffic.py`), on fresh random families."""

import numpy as np
from common import publish
from families import FAMILIES
from traffic import CONDITIONS

from budgetrl.experiments.dispatch import local_executor

EPISODES, SEEDS = 10_000, range(1000, 1004)
NAMES = ["random", "tight", "time_varying", "segments", "bandit", "chain", "river"]
# On these the cost is a rare accident, and the share is well below 1 even with one episode at a time.
ACCIDENTS = ["lake", "hazards"]


def share(job):
    condition, family, seed = job
    return CONDITIONS[condition](*FAMILIES[family](seed), EPISODES, seed)


def applies(condition, family):
    """One long episode needs a problem that is the same at every step, and never ends."""
    return condition != "one_long_episode" or family not in ("time_varying", *ACCIDENTS)


if __name__ == "__main__":
    jobs = [(c, f, seed) for c in CONDITIONS for f in NAMES + ACCIDENTS if applies(c, f) for seed in SEEDS]
    shares = dict(zip(jobs, local_executor().map(share, jobs), strict=True))

    def cell(conditions, families):
        found = [value for (c, f, _), value in shares.items() if c in conditions and f in families]
        return f"{np.mean(found):.3f} ({min(found):.2f})" if found else ""

    columns = {**{name.replace("_", " "): [name] for name in NAMES}, "mean of those": NAMES}
    columns |= {name: [name] for name in ACCIDENTS}
    rows = {name.replace("_", " "): [name] for name in CONDITIONS} | {
        "mean of the seven": list(CONDITIONS)[1:]
    }
    publish(
        "conditions",
        [
            ["condition", *columns],
            *([name, *(cell(row, each) for each in columns.values())] for name, row in rows.items()),
        ],
    )
