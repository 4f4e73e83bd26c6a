"""One decision for each visitor, who is known by features. Visitors are drawn from a seeded population."""

from collections.abc import Mapping

import numpy as np
import scipy
from numpy.typing import ArrayLike

from budgetrl.base.checks import Array, require_memory, whole_number
from budgetrl.base.errors import InputError
from budgetrl.core.features import Features
from budgetrl.core.outcomes import Rows
from budgetrl.core.problem import FeatureProblem


def coupons(population: int = 20_000, horizon: int = 1, seed: int = 0) -> FeatureProblem:
    """Offer each customer a coupon; a sale earns its margin, and costs the coupon. It has features.

    Coupons move the customers who are about to lapse, and those with small baskets on a phone.
    """
    size, rng = _population(population, horizon, seed)
    basket = rng.lognormal(3.5, 0.6, size)
    away = rng.exponential(40, size).round()
    orders = rng.poisson(3, size)
    device = rng.choice(["phone", "desktop", "tablet"], size, p=[0.55, 0.35, 0.1])
    region = rng.integers(40, size=size)
    age = np.where(rng.random(size) < 0.2, np.nan, rng.integers(18, 80, size))
    columns = {"basket": basket.round(2), "days_away": away, "orders": orders, "age": age}
    columns |= {"device": device, "region": np.char.add("r", region.astype(str))}

    values = np.array([0, 2, 4, 6, 8])
    habit = -2.6 + 0.5 * np.log1p(orders) - away / 80 + rng.normal(0, 0.3, 40)[region]
    pull = 2.2 * np.exp(-(((away - 55) / 25) ** 2)) + 1.2 * (device == "phone") * scipy.special.expit(
        (25 - basket) / 5
    )
    sale = scipy.special.expit(habit[:, None] + pull[:, None] * np.sqrt(values / 8))
    margin = np.minimum(4 + 0.2 * basket, 30).round(2)[:, None]
    kinds = Features(
        {**dict.fromkeys(columns, float), "device": ["phone", "desktop", "tablet"], "region": str}
    )
    return _problem(kinds, columns, values, [(1 - sale, 0, 0), (sale, margin, values)])


def auction(population: int = 20_000, horizon: int = 1, seed: int = 0) -> FeatureProblem:
    """Bid in first-price auctions; a click earns 1, and a won auction costs the bid. It has features.

    About 3% of the ads that are shown get a click. Rivals bid by the site and the slot, and miss the rest.
    """
    size, rng = _population(population, horizon, seed)
    hour, interest, visits = rng.uniform(0, 24, size), rng.beta(2, 4, size), rng.geometric(0.15, size)
    slot, site = rng.choice(["top", "side", "bottom"], size), np.minimum(rng.zipf(1.4, size), 300) - 1
    columns = {"hour": hour.round(2), "interest": interest.round(3), "visits": visits}
    columns |= {
        "screen": rng.uniform(4, 30, size).round(1),
        "slot": slot,
        "site": np.char.add("s", site.astype(str)),
    }

    bids = np.array([0, 0.2, 0.4, 0.6, 0.8, 1, 1.3, 1.6, 2, 2.5, 3, 4])
    quality = rng.normal(0, 0.4, 300)[site]
    evening, on_top = np.cos(2 * np.pi * (hour - 20) / 24), slot == "top"
    click = scipy.special.expit(
        -4.2 + 4 * (interest - 0.33) * (1 + 0.6 * evening) + 0.7 * on_top + quality - visits / 25
    )
    rivals = 0.5 * quality + 0.4 * on_top + 0.2 * evening - 0.1
    won = (bids > 0) * scipy.special.ndtr((np.log(bids.clip(0.01)) - rivals[:, None]) / 0.5)
    kinds = Features({**dict.fromkeys(columns, float), "slot": ["top", "side", "bottom"], "site": str})
    clicked = won * click[:, None]
    return _problem(kinds, columns, bids, [(1 - won, 0, 0), (won - clicked, 0, bids), (clicked, 1, bids)])


def _population(size: int, horizon: int, seed: int) -> tuple[int, np.random.Generator]:
    if horizon != 1:
        raise InputError(f"each visitor gets one decision, so the horizon is 1, not {horizon!r}")
    require_memory(f"a population of {size!r}", 5000 * (size := whole_number("population", size)))
    return size, np.random.default_rng(whole_number("seed", seed, 0))


def _problem(
    features: Features,
    columns: Mapping[str, Array],
    actions: Array,
    outcomes: list[tuple[Array, ArrayLike, ArrayLike]],
) -> FeatureProblem:
    """Each outcome is its (S, A) probability, with a reward and a cost that broadcast to that shape."""
    chance, reward, cost = np.array([np.broadcast_arrays(*each) for each in outcomes]).swapaxes(0, 1)
    _, state, action = np.indices(chance.shape).reshape(3, -1)
    rows = Rows(
        state, action, state, chance.ravel(), reward.ravel(), cost.reshape(-1, 1), np.ones(len(state), bool)
    )
    listed, size = {name: column.tolist() for name, column in columns.items()}, chance.shape[1]
    return FeatureProblem(rows, features, listed, actions.tolist(), horizon=1, start=np.full(size, 1 / size))
