"""An agent with a calendar and late rewards on 14-day campaigns, beside a tuned regression and pacer."""

from benchmarks.peers import tuned
from benchmarks.peers.fortnights import SETTINGS, regression_and_pacer
from benchmarks.problems.fortnights import RATES, figures, fortnight
from benchmarks.problems.playing import play_fortnight
from benchmarks.runner import cell, measurement, over_seeds, sized, summary, table

TUNING_SEED, SEEDS = 0, range(1000, 1003)


def per_day():
    return sized(20_000, 500)


def played(rates, seed):
    world = fortnight(rates, seed, per_day())
    return figures(world, play_fortnight(world, seed))


@measurement("traffic, calendar")
def ours(rates):
    share, spent, fullest = over_seeds(played, SEEDS, rates).T
    assert max(*spent, *fullest) <= 1 + 1e-9
    return {"share": summary(share), "spent": summary(spent), "fullest": max(fullest)}


@measurement()
def peer(rates):
    def share(settings, seed=TUNING_SEED):
        return regression_and_pacer(rates, seed, per_day(), **settings)

    best = tuned(SETTINGS, sized(share, lambda settings: 0))
    return summary([share(best, seed) for seed in SEEDS])


@table("calendars")
def calendars_table():
    yield "rates", "share", "regression and pacer", "part of the total spent", "fullest day ÷ its cap"
    for rates in RATES:
        run = ours(rates)
        yield (
            rates,
            cell(run["share"], 3),
            cell(peer(rates), 3),
            cell(run["spent"], 3),
            f"{run['fullest']:.4f}",
        )
