"""What is regressed: an outcome in standard units, and the link from a linear predictor to its mean."""

from typing import NamedTuple

import numpy as np
import scipy

from budgetrl.base.checks import Array

_SKEWED = 0.25  # mean ÷ highest, below which an outcome that is never negative gets the logistic link
_ROUNDING = 1e-9
_LEAST_NOISE = 1e-4  # of the outcome's variance: single precision cannot fit more closely


class Response(NamedTuple):
    """The mean of the user's outcome is base + unit·link(linear predictor)."""

    values: Array  # (N,) (outcome − base)/unit
    base: float
    unit: float
    is_logistic: bool
    is_binary: bool

    @classmethod
    def binary(cls, happened: Array) -> "Response":
        return cls(happened.astype(float), 0.0, 1.0, True, True)

    @classmethod
    def bounded(cls, parts: Array) -> "Response":
        """For parts of a bound. Effects multiply far below it, and fade near it."""
        plain = cls.of(parts)
        return plain if plain.is_binary else cls(parts.clip(0, 1), 0.0, 1.0, True, False)

    @classmethod
    def additive(cls, values: Array) -> "Response":
        base, unit = values.mean(), values.std() or 1.0
        return cls((values - base) / unit, base, unit, False, False)

    @classmethod
    def of(cls, values: Array) -> "Response":
        """Effects on amounts with a long tail tend to multiply, as they do low on the logistic curve."""
        low, high = values.min(), values.max()
        if low < high and (np.minimum(values - low, high - values) <= _ROUNDING * (high - low)).all():
            return cls.binary(values - low > high - values)._replace(base=low, unit=high - low)
        if low < 0 or values.mean() >= _SKEWED * high:
            return cls.additive(values)
        return cls(values / (2 * high), 0.0, 2 * high, True, False)

    def mean(self, linear: Array) -> Array:
        return scipy.special.expit(linear) if self.is_logistic else linear

    def constant(self) -> float:
        """The linear predictor of the overall mean."""
        mean = (self.values.sum() + 0.5) / (len(self.values) + 1)
        return scipy.special.logit(mean) if self.is_logistic else 0.0

    def variance(self, mean: Array) -> Array:
        """Up to the factor `noise`."""
        return np.maximum(mean * (1 - mean), 1e-12) if self.is_logistic else np.ones(len(mean))

    def loss(self, linear: Array, weight: Array) -> float:
        """The negative log-likelihood, times `noise`."""
        if not self.is_logistic:
            return weight @ (self.values - linear) ** 2 / 2
        return weight @ (np.maximum(linear, 0) + np.log1p(np.exp(-abs(linear))) - self.values * linear)

    def noise(self, mean: Array, weight: Array, fitted: float) -> float:
        """The dispersion, given that this many weights were `fitted`. It borrows one sample from the plain
        variance, so that a few rows that fit exactly do not pass for certainty."""
        if self.is_binary:
            return 1.0
        plain = self.values.var() / self.variance(self.values.mean(keepdims=True))[0] or 1.0
        squares = weight @ (self.values - mean) ** 2 / np.average(self.variance(mean), weights=weight)
        return max((squares + plain) / (max(weight.sum() - fitted, 0) + 1), _LEAST_NOISE * plain)
