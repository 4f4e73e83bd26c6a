"""Features that are long vectors, such as embeddings.

A vector's leading principal components take its place among the inputs, as ordinary numbers that may have
curves and products. Its *rest* is left to `slopes`. No work grows faster than rows × length.
"""

from typing import NamedTuple

import numpy as np

from budgetrl.base.checks import Array

COMPONENTS = 8
REACH = 4.0  # of the usual distance from the centre: no single number counts for more
_MOST_ROWS = 1024  # that the axes are placed by
_SPARE_AXES, _ITERATIONS = 4, 3  # of the subspace iteration
_CHUNK = 2**15  # numbers that are worked on at a time, so that they stay in the cache
_OUTLIER = 100.0  # times the size that nine rows in ten stay below
NEGLIGIBLE = 1e-8  # of the variance, which is about the rounding of single precision


class Projection(NamedTuple):
    """From a row that holds n vectors, with V numbers in all, to the inputs of a basis."""

    spans: Array  # (n, 2) where each begins and ends in the row, rising. A missing one is all NaN.
    centre: Array  # (V,)
    scale: Array  # (n,) 1 ÷ the root mean square distance from the centre
    axes: Array  # (V, COMPONENTS) orthonormal for each vector, or 0

    @classmethod
    def of(cls, rows: Array, spans: Array) -> "Projection":
        if not len(spans):
            return NO_VECTORS
        rows = rows[:: len(rows) // _MOST_ROWS + 1]
        centres, scales, axes = zip(*(_principal(rows[:, start:stop]) for start, stop in spans), strict=True)
        return cls(spans, np.concatenate(centres), np.array(scales), np.vstack(axes))

    def place(self, position: int) -> int:
        """Among the inputs, of a position in the row that is not inside a vector."""
        before = self.spans[self.spans[:, 1] <= position]
        return int(position - np.diff(before).sum() + COMPONENTS * len(before))

    def __call__(self, rows: Array) -> tuple[Array, tuple[Array, ...]]:
        """The (N, d) inputs, and for each vector the (N, length) rest that its components leave."""
        pieces: list[Array] = []
        rests, end, first = [], 0, 0
        for (start, stop), scale in zip(self.spans.tolist(), self.scale, strict=True):
            own = slice(first, first := first + stop - start)
            numbers = _scaled(rows[:, start:stop], self.centre[own], scale)
            components = numbers @ self.axes[own]
            for some in _chunks(numbers):
                numbers[some] -= components[some] @ self.axes[own].T
            pieces += rows[:, end:start], components
            rests.append(numbers)
            end = stop
        return np.hstack([*pieces, rows[:, end:]]) if pieces else rows, tuple(rests)


NO_VECTORS = Projection(
    np.zeros((0, 2), np.int64), np.zeros(0), np.zeros(0), np.zeros((0, COMPONENTS), np.float32)
)


def _chunks(vectors: Array) -> list[slice]:
    size = _CHUNK // vectors.shape[1] + 1
    return [slice(first, first + size) for first in range(0, len(vectors), size)]


def _scaled(vectors: Array, centre: Array, scale: float) -> Array:
    """A missing one lies at the centre."""
    numbers = np.empty(vectors.shape, np.float32)
    for some in _chunks(vectors):
        shifted = vectors[some] - centre
        shifted *= scale
        numbers[some] = shifted.clip(-REACH, REACH, out=shifted)
    numbers[np.isnan(vectors[:, 0])] = 0
    return numbers


def _principal(vectors: Array) -> tuple[Array, float, Array]:
    """The centre, the scale and the axes, by randomised subspace iteration (Halko et al., 2011)."""
    sizes, length = np.sqrt(np.einsum("nv,nv->n", vectors, vectors)), vectors.shape[1]
    axes = np.zeros((length, COMPONENTS), np.float32)
    if not len(known := np.sort(sizes[~np.isnan(sizes)])):
        return np.zeros(length), 0.0, axes
    shifted = vectors[sizes <= (_OUTLIER * known[9 * (len(known) - 1) // 10] or np.inf)]
    shifted -= (centre := shifted.mean(axis=0))
    if (unit := np.sqrt(np.vdot(shifted, shifted) / len(shifted))) <= 1e-12 * abs(centre).max():
        return centre, 0.0, axes
    shifted /= unit
    numbers = shifted.astype(np.float32).clip(-REACH, REACH)
    # A fixed start keeps the axes, and their signs, much as they were at the last fit.
    start = found = np.random.default_rng(0).standard_normal((length, COMPONENTS + _SPARE_AXES), np.float32)
    for _ in range(_ITERATIONS):
        found = np.linalg.qr(numbers.T @ (numbers @ found))[0]
    _, roots, turn = np.linalg.svd(numbers @ found, full_matrices=False)
    found = found @ turn[:COMPONENTS][roots[:COMPONENTS] ** 2 > NEGLIGIBLE * len(numbers)].T
    axes[:, : found.shape[1]] = found * np.where(start[:, 0] @ found < 0, -1, 1)
    return centre, 1 / unit, axes
