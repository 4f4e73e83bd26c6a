"""What every result can do: write its page, and show itself in a notebook."""

import os
from pathlib import Path
from typing import TypeVar


class Reportable:
    _origin: object = None  # what the result was made from, as its report needs it

    def write_report(self, path: str | os.PathLike[str]) -> Path:
        """Write this result as one HTML page that works offline, and return its path."""
        from budgetrl.report.publishing import write_report

        return write_report(self, Path(path))

    def _repr_html_(self) -> str | None:
        from budgetrl.report.publishing import summary

        return summary(self)


Result = TypeVar("Result", bound=Reportable)


def made_from(origin: object, result: Result) -> Result:
    object.__setattr__(result, "_origin", origin)
    return result
