"""What the schemas of saved files share. Each part declares its own, as a `msgspec.Struct`."""

from typing import Annotated

import msgspec

from budgetrl.base.checks import Array
from budgetrl.storage.archive import Document

Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


def to_plain(saved: object) -> Document:
    """A schema's instance as JSON's own types."""
    return msgspec.to_builtins(saved, enc_hook=lambda number: number.tolist())


def checked_like(fresh: Array, name: str, saved: Array, may_be_missing: bool = False) -> Array:
    """`saved`, if it has the type and the shape of `fresh`. NaN stands for a missing value."""
    if (saved.dtype, saved.shape) != (fresh.dtype, fresh.shape) or not (
        may_be_missing or (saved == saved).all()
    ):
        raise ValueError(f"{name} does not fit the agent's settings")
    return saved


def require_positions(name: str, positions: Array, end: int) -> None:
    """Kernels check no index, so each saved one is checked as it is read."""
    if not ((positions >= 0) & (positions < end)).all():
        raise ValueError(f"{name} holds positions that are out of range")
