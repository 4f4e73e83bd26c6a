"""One-step requests that describe their actions: ranges, and the user's predictions."""

import numpy as np

from benchmarks.problems.offers import PREDICTIONS, RANGES, play_offers, play_range, predicted
from benchmarks.runner import cell, measurement, over_seeds, sized, summary, table, with_means

SEEDS = range(1000, 1004)


def range_share(family, points, seed):
    return play_range(RANGES[family](np.random.default_rng(seed), sized(4000, 60)), seed, points)[0]


@measurement("traffic, features, one step")
def on_a_range(family, points):
    return summary(over_seeds(range_share, SEEDS, family, points))


@table("ranges")
def ranges_table():
    header = "family", "`Range`", "9 listed amounts"
    return with_means(
        header, {family: [on_a_range(family, points) for points in (0, 9)] for family in RANGES}
    )


def predicted_share(kind, has_features, seed):
    return play_offers(predicted(np.random.default_rng(seed), sized(6000, 60), kind, has_features), seed)[0]


@measurement("traffic, features, one step")
def with_predictions(kind, has_features):
    return summary(over_seeds(predicted_share, SEEDS, kind, has_features))


@table("predictions")
def predictions_table():
    yield "predictions", "with features", "with none"
    for kind in PREDICTIONS:
        yield kind, *(cell(with_predictions(kind, has_features)) for has_features in (True, False))
