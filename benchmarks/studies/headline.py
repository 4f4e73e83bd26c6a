"""The README's table, from the cases of the other studies."""

from statistics import mean

from benchmarks.problems.campaigns import CAMPAIGNS
from benchmarks.problems.systems import SYSTEMS
from benchmarks.runner import pooled, table
from benchmarks.studies import baselines, calendars, features, logs


def over(families, measure, *arguments):
    return pooled([measure(family, *arguments) for family in families])["mean"]


def best_library(families, measure):
    return max((over(families, measure, peer), f"{peer} with a pacer") for peer in features.LIBRARIES)


def fortnight(rates):
    ours, theirs = calendars.ours(rates)["share"], calendars.peer(rates)
    return ours["mean"], theirs["mean"], "Logistic regression with a pacer"


def suite():
    shares = {label: mean(each["share"]["mean"] for each in row) for label, row in baselines.rows().items()}
    rival = max((label for label in shares if label not in baselines.OURS), key=shares.get)
    return shares["paced-model"], shares[rival], f"The best baseline ({rival})"


@table("headline")
def headline_table():
    uses = {
        "Coupons, bids or doses, one decision per visitor": (
            over(CAMPAIGNS, features.on_campaign, 0),
            *best_library(CAMPAIGNS, features.peer_on_campaign),
        ),
        "Dosing, maintenance or control, over many steps": (
            over(SYSTEMS, features.on_system),
            *best_library(SYSTEMS, features.peer_on_system),
        ),
        "A 14-day campaign with late sales, at curved rates": fortnight("curved"),
        "The same, at exactly logistic rates": fortnight("logistic"),
        "Whom to target, from the log of a trial": (
            over(logs.CAMPAIGNS, logs.targeting),
            over(logs.CAMPAIGNS, logs.econml_targeting),
            "EconML",
        ),
        "Nine research benchmarks with listed states": suite(),
    }
    yield "use", "budgetrl", "alternative", "which is"
    for use, (ours, theirs, peer) in uses.items():
        yield use, f"{ours:.2f}", f"{theirs:.2f}", peer
