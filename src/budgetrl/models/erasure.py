"""Taking a customer's features out of the rows that are kept."""

import numpy as np

from budgetrl.base.checks import Array


def blank(kept: Array, features: Array) -> None:
    """In (…, d) `kept`, make one row all missing for each of the (N, d) `features` that it equals.

    Rows hold no keys. Where two customers' rows are equal, it does not matter whose is blanked.
    """
    if not kept.shape[-1]:
        return
    distinct = {row.tobytes(): row for row in features}
    for name, row in distinct.items():
        is_equal = ((kept == row) | (np.isnan(kept) & np.isnan(row))).all(axis=-1)
        count = sum(each.tobytes() == name for each in features)
        kept[tuple(axis[-count:] for axis in np.nonzero(is_equal))] = np.nan
