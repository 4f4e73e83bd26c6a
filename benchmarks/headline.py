"""The README's table. It runs nothing: its figures are read from the tables of docs/results.md."""

from statistics import mean

from common import publish, published

FEATURE_PEERS = ("LinUCB", "Vowpal Wabbit", "LightGBM")


def figure(cell):
    return float(cell.split()[0])


def beside_the_best_peer(table):
    means = published(table)["mean"]
    peer = max(FEATURE_PEERS, key=lambda name: figure(means[name]))
    return figure(means["paced-features"]), figure(means[peer]), f"{peer} with a pacer"


def campaign(rates):
    row = published("calendars")[rates]
    return figure(row["share"]), figure(row["regression and pacer"]), "Logistic regression with a pacer"


def targeting():
    means = published("log-targeting")["mean"]
    return figure(means["`fit`"]), figure(means["EconML"]), "EconML"


def suite():
    shares = {name: mean(map(figure, row.values())) for name, row in published("baseline-share").items()}
    rival = max((name for name in shares if not name.startswith("paced")), key=shares.get)
    return shares["paced-model"], shares[rival], f"The best baseline ({rival})"


if __name__ == "__main__":
    uses = {
        "Coupons, bids or doses, one decision per visitor": beside_the_best_peer("feature-campaigns"),
        "Dosing, maintenance or control, over many steps": beside_the_best_peer("feature-systems"),
        "A 14-day campaign with late sales, at curved rates": campaign("curved"),
        "The same, at exactly logistic rates": campaign("logistic"),
        "Whom to target, from the log of a trial": targeting(),
        "Nine research benchmarks with listed states": suite(),
    }
    rows = ([use, f"{ours:.2f}", f"{theirs:.2f}", peer] for use, (ours, theirs, peer) in uses.items())
    publish("headline", [["use", "budgetrl", "alternative", "which is"], *rows])
