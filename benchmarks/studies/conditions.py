"""paced-model at its defaults under the conditions of real traffic, on unseen families."""

from benchmarks.problems.listed import FAMILIES
from benchmarks.problems.traffic import CONDITIONS
from benchmarks.runner import cell, measurement, over_seeds, pooled, sized, summary, table

USUAL = ["random", "tight", "time_varying", "segments", "bandit", "chain", "river"]
# On these the cost is a rare accident, and the share is well below 1 even with one episode at a time.
ACCIDENTS = ["lake", "hazards"]


def share(condition, family, seed):
    return CONDITIONS[condition](*FAMILIES[family](seed), sized(10_000, 100), seed)


@measurement("traffic, listed")
def under(condition, family, first=1000):
    return summary(over_seeds(share, range(first, first + 4), condition, family))


def applies(condition, family):
    """One long episode needs a problem that is the same at every step, and never ends."""
    return condition != "one_long_episode" or family not in ("time_varying", *ACCIDENTS)


def pooled_cell(conditions, families):
    found = [under(each, family) for each in conditions for family in families if applies(each, family)]
    return cell(pooled(found)) if found else ""


@table("conditions")
def conditions_table():
    def each_alone(names):
        return {name.replace("_", " "): [name] for name in names}

    columns = each_alone(USUAL) | {"mean of those": USUAL} | each_alone(ACCIDENTS)
    yield "condition", *columns
    for label, conditions in (each_alone(CONDITIONS) | {"mean of the seven": list(CONDITIONS)[1:]}).items():
        yield label, *(pooled_cell(conditions, families) for families in columns.values())


@table("hazards-traffic")
def hazards_table():
    """On all twelve grids of the family, since four leave an error of about 0.1."""
    yield "condition", "share"
    for condition in ("late_feedback", "cohorts"):
        fours = [under(condition, "hazards", *first) for first in ([], [1004], [1008])]
        yield condition.replace("_", " "), cell(pooled(fours))
