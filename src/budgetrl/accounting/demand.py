"""Demand curves: what is spent of a cost per request, as a function of its price.

A request gives a few *points*. Each is a price, and the amount that the best action stops spending once the
price passes it. A curve is the mean of those over the requests, kept as a (2, POINTS) array of ascending
prices and their amounts. To make room, the two points merge that lose least by it, so no scale of prices need
be known. What is spent at any price has the price `FORCED`.
"""

import math

import numpy as np

from budgetrl.base.checks import Array
from budgetrl.base.jit import inlined, short_range

POINTS = 12
PRICE, AMOUNT = range(2)
FORCED = np.inf
_BEYOND = 1.5  # times the highest price at which anything was given up. There the curve reaches its end.


@inlined
def fade(curve: Array, kept: float) -> None:
    for k in short_range(curve.shape[1]):
        curve[AMOUNT, k] *= kept


@inlined
def add_point(curve: Array, price: float, amount: float) -> None:
    free = _merge_closest(curve)
    while free > 0 and curve[PRICE, free - 1] > price:
        curve[PRICE, free], curve[AMOUNT, free] = curve[PRICE, free - 1], curve[AMOUNT, free - 1]
        free -= 1
    while free < curve.shape[1] - 1 and curve[PRICE, free + 1] < price:
        curve[PRICE, free], curve[AMOUNT, free] = curve[PRICE, free + 1], curve[AMOUNT, free + 1]
        free += 1
    curve[PRICE, free], curve[AMOUNT, free] = price, amount


@inlined
def _merge_closest(curve: Array) -> int:
    """By Ward's criterion, on the relative gap between neighbours. Returns the position that is now free."""
    least, at = np.inf, 0
    for k in short_range(curve.shape[1] - 1):
        low, high, first, second = (
            curve[PRICE, k],
            curve[PRICE, k + 1],
            curve[AMOUNT, k],
            curve[AMOUNT, k + 1],
        )
        if first == 0:
            return k
        if low == high:
            curve[AMOUNT, k + 1] += first
            return k
        loss = first * second / (first + second) * (1 - 2 * low / (high + low)) ** 2
        if high < FORCED and loss < least:
            least, at = loss, k
    total = curve[AMOUNT, at] + curve[AMOUNT, at + 1]
    low, high = curve[PRICE, at], curve[PRICE, at + 1]
    curve[PRICE, at + 1] = min(high * math.pow(low / high, curve[AMOUNT, at] / total), high)
    curve[AMOUNT, at + 1] = total
    return at


@inlined
def spending(curve: Array, price: float) -> float:
    """At a point's own price half of its amount is spent, and between the points the curve is straight."""
    total, last, upper, at_upper = 0.0, curve.shape[1] - 1, 0.0, 0.0
    for k in short_range(last + 1):
        here, amount = curve[PRICE, last - k], curve[AMOUNT, last - k]
        if here < FORCED:
            if upper == 0:
                upper, at_upper = _BEYOND * here, total
            if price >= upper:
                return at_upper
            if price >= here:
                return at_upper + (total + amount / 2 - at_upper) * (upper - price) / (upper - here)
            upper, at_upper = here, total + amount / 2
        total += amount
    return at_upper + (total - at_upper) * (upper - price) / upper if price < upper else total


@inlined
def price_at(pace: float, own: Array, own_weight: float, pooled: Array, pooled_weight: float) -> float:
    """The lowest price at which the weighted sum of two curves spends at most the pace, or else its least."""
    low, at_low = 0.0, own_weight * spending(own, 0.0) + pooled_weight * spending(pooled, 0.0)
    high, at_high = FORCED, 0.0
    if at_low <= pace:
        return 0.0
    for k in short_range(4 * own.shape[1]):  # The sum bends only at these prices.
        curve, point = own if k & 1 else pooled, (k >> 1) % own.shape[1]
        price = curve[PRICE, point] * (1.0 if k < 2 * own.shape[1] else _BEYOND)
        if low < price < high:
            spent = own_weight * spending(own, price) + pooled_weight * spending(pooled, price)
            if spent > pace:
                low, at_low = price, spent
            else:
                high, at_high = price, spent
    return low if high == FORCED else low + (high - low) * (at_low - pace) / (at_low - at_high)
