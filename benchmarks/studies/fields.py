"""paced-features at its defaults, where it must steer round a costly patch."""

from benchmarks.problems.fields import FIELDS, optimum
from benchmarks.problems.playing import play_system
from benchmarks.problems.systems import EPISODES
from benchmarks.runner import cell, measurement, over_seeds, sized, summary, table

SEEDS = range(2000, 2004)
DESCRIPTIONS = {
    "pond": "Nearness to the goal pays at each step",
    "errand": "Only arriving pays, and it ends the episode",
    "marsh": "Two patches, no reward outside the goal, and two idle features",
}


def field_share(family, seed):
    field = FIELDS[family](seed)
    return play_system(field, sized(EPISODES, 5), seed) / optimum(field, sized(201, 21))[0]


@measurement("traffic, features, several steps")
def on_field(family):
    return summary(over_seeds(field_share, SEEDS, family))


@table("feature-fields")
def fields_table():
    yield "family", "field", "seeds", "share (lowest)"
    for family in DESCRIPTIONS:
        yield family, DESCRIPTIONS[family], on_field(family)["count"], cell(on_field(family))
