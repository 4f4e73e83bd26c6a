"""What an engineer would write for `fortnights.py`: a logistic regression and an hourly pacer.

It is favoured twice: it knows each bid's true expected cost and chance of winning, and its inputs are scaled
over the whole run.
"""

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from benchmarks.peers import isolated, remembered
from benchmarks.problems.fortnights import DAYS, HOUR, figures, fortnight

# The first value of each is where the search starts.
SETTINGS = {
    "pacer": ["one price for the day", "even by traffic", "even by the clock"],
    "scaling": ["ranks", "standard"],
    "min_age": [0, 2, 6],
    "c": [1, 0.1, 10],
    "epsilon": [0.005, 0, 0.02],
    "ahead": [1, 1.05],
}
_PACING_ROWS = 2000


def inputs_of(columns, scaling):
    numbers = np.column_stack([each for each in columns.values() if each.dtype.kind == "f"])
    if scaling == "ranks":
        numbers = ndtri(rankdata(numbers, axis=0) / (len(numbers) + 1))
    numbers = (numbers - numbers.mean(axis=0)) / numbers.std(axis=0)
    return np.hstack([numbers, columns["segment"][:, None] == np.unique(columns["segment"])])


def price_for(worth, cost, per_request):
    rows, low, high = np.arange(len(worth)), 0.0, 1.0
    for _ in range(20):
        price = (low + high) / 2
        overspends = cost[rows, (worth - price * cost).argmax(axis=1)].mean() > per_request
        low, high = (price, high) if overspends else (low, price)
    return high


def play(world, seed, scaling, c, min_age, epsilon, pacer, ahead):
    """Each hour it sets the price at which the hour, or the rest of the day, spends its money.

    It refits each hour at first, and every seventh hour at the end.
    """
    from sklearn.linear_model import LogisticRegression

    campaign, rng = world.campaign, np.random.default_rng(seed)
    inputs, bids = inputs_of(campaign.columns, scaling), campaign.worst
    winning = campaign.mean_reward / campaign.mean_reward[:, -1:]
    starts = world.time.searchsorted(np.arange(24 * DAYS + 1) * HOUR)
    taken, paid = np.zeros(len(inputs), int), np.zeros(len(inputs))
    model = LogisticRegression(C=c, solver="newton-cholesky", warm_start=True)

    def rate(rows):
        return (
            model.predict_proba(inputs[rows])[:, 1] if hasattr(model, "coef_") else np.full(len(rows), 0.02)
        )

    for hour in range(24 * DAYS):
        now, first, end, day = hour * HOUR, starts[hour], starts[hour + 1], hour // 24
        known = np.flatnonzero((paid > 0) & (world.time <= now - min_age * HOUR))
        sold = (campaign.reward[known, taken[known]] > 0) & (world.time[known] + world.delay[known] < now)
        if sold.sum() >= 5 and hour % (1 + day // 2) == 0:
            model.fit(inputs[known], sold)

        before_today = paid[: starts[24 * day]].sum()
        hard = min(world.daily_cap, campaign.budget - before_today) - paid[starts[24 * day] : first].sum()
        today = min(ahead * (campaign.budget - before_today) / (DAYS - day), world.daily_cap)
        left = min(today - paid[starts[24 * day] : first].sum(), hard)
        sample, per_request = _pace(starts, hour, left, pacer)
        sample = sample[:: len(sample) // _PACING_ROWS + 1]
        price = price_for(rate(sample)[:, None] * winning[sample], campaign.mean_cost[sample], per_request)

        rows = np.arange(first, end)
        chosen = (rate(rows)[:, None] * winning[rows] - price * campaign.mean_cost[rows]).argmax(axis=1)
        chosen = np.where(rng.random(len(rows)) < epsilon, len(bids) - 1, chosen)
        for row, action in zip(rows.tolist(), chosen.tolist(), strict=True):
            taken[row] = action = min(action, bids.searchsorted(hard, "right") - 1)
            paid[row] = campaign.cost[row, action]
            hard -= paid[row]
    return taken


def _pace(starts, hour, left, pacer):
    """Requests like those to come, and what each may cost. The first hour is given its own traffic."""
    counts, hours_left, last = np.diff(starts), 24 - hour % 24, max(hour - 1, 0)
    last_hour = np.arange(starts[last], starts[last + 1])
    if hour < 24 or pacer == "even by the clock":
        return last_hour, left / hours_left / counts[last]
    same_hours = slice(hour - 24, hour - 24 + hours_left)
    lately = counts[max(hour - 3, 24) : hour].sum() + 1, counts[max(hour - 3, 24) - 24 : hour - 24].sum() + 1
    per_request = left / (counts[same_hours].sum() * lately[0] / lately[1])
    if pacer == "even by traffic":
        return last_hour, per_request
    return np.arange(starts[same_hours.start], starts[same_hours.stop]), per_request


@remembered
@isolated("scikit-learn==1.9.1")
def regression_and_pacer(rates, seed, per_day, **settings):
    """Its share."""
    world = fortnight(rates, seed, per_day)
    return figures(world, play(world, seed, **settings))[0]
