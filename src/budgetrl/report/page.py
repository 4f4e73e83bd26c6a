"""One self-contained HTML page, from an opening and sections."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import jinja2

from budgetrl.report.figures import Figure
from budgetrl.report.words import Result

Table = list[list[str]]  # header first


class Opening(NamedTuple):
    """The answer that the reader came for."""

    title: str
    sentences: list[str]  # The first says whether every cap held.
    table: Table | None = None  # follows the first sentence


class Section(NamedTuple):
    heading: str
    text: str = ""
    figure: Figure | None = None
    table: Table | None = None
    major: bool = False
    mixed_cells: Sequence[tuple[int, int]] = ()  # row and column, below the table's header
    is_searchable: bool = False
    arrow_maps: Result | None = None


def _template(name: str) -> jinja2.Template:
    loader = jinja2.PackageLoader("budgetrl.report", ".")
    return jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    ).get_template(name)


def fill(opening: Opening, sections: list[Section]) -> str:
    from plotly.offline import get_plotlyjs

    file_names, subject = [], opening.title
    for section in sections:
        subject = section.heading if section.major else subject
        file_names.append(re.sub(r"\W+", "-", f"{subject} {section.heading}".lower()).strip("-"))
    plotly = get_plotlyjs() if any(each.figure for each in sections) else ""
    return _template("page.html").render(
        opening=opening, sections=sections, file_names=file_names, plotly=plotly
    )


def fragment(opening: Opening) -> str:
    """Without scripts or styles."""
    return _template("opening.html").render(opening=opening)
