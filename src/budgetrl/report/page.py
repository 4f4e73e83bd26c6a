"""One self-contained HTML page, from an opening and sections, and the sections that show a policy."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jinja2

from budgetrl.report import figures
from budgetrl.report.answers import Answer
from budgetrl.report.figures import Figure
from budgetrl.report.policy_views import Rule
from budgetrl.report.trajectories import trajectory_figures
from budgetrl.report.words import Result

Table = list[list[str]]  # header first


class Opening(NamedTuple):
    """The answer that the reader came for."""

    title: str
    sentences: list[str]  # The first says whether every cap held.
    table: Table | None = None  # follows the first sentence
    answers: Sequence[Answer] = ()  # If there are any, the table and the other sentences follow them.
    lead: str = ""  # before the answers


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


def policy_sections(result: Result) -> Iterator[Section]:
    if arrows := result.get("arrow_maps"):
        text = f"{arrows['key']} A yellow cell mixes its action with another. Faint arrows are not reached."
        yield Section("Map", text, arrow_maps=arrows)
    if paths := result.get("trajectories"):
        yield from (Section(*each) for each in trajectory_figures(paths))
    if rules := result.get("policy_rules"):
        yield _rules(rules, result.get("logged_choices"))
    for state, view in result.get("spending_maps", {}).items():
        text = "The likeliest action at each step and amount spent. Blank cells are never reached."
        yield Section(f"In state {state}, by what is spent", text, figures.policy(view, "spent"))
    if view := result.get("feature_view"):
        rows = ([name, f"{part:.0%}"] for name, part in view["importance"])
        text = "The part of the decisions that change when a feature's values are shuffled."
        yield Section("Which features matter", text, table=[["feature", "decisions changed"], *rows])
        text = f"A few rules that imitate the policy, and count a missing number as low. {view['kept']}"
        yield Section("The policy as rules", text, table=view["rules"])
    if view := result.get("policy_view"):  # as results were first saved
        text = "The likeliest action. The saved policy has every state and step."
        text += " Pan the figure for more states." * (len(view["states"]) > figures.ROWS_IN_VIEW)
        yield Section("Policy", text, figures.policy(view, "state"))


def _rules(saved: Result, logged: Result | None) -> Section:
    rules = [Rule(*each) for each in saved["rules"]]
    places = [name for name in ("state", "steps", "spent") if any(getattr(each, name) for each in rules)]
    header = [*places, *(["new policy", "logged practice, over all steps"] if logged else ["action"])]
    rows = (
        [*(getattr(rule, name) for name in places), rule.action, *([logged[rule.state]] if logged else [])]
        for rule in rules
    )
    text = "Where a row is marked as mixed, the action is drawn at random, with the chances shown."
    text += " States, steps and amounts that the policy never reaches are left out." * saved["by_visits"]
    if saved["states_left_out"]:
        text += f" {saved['states_left_out']:,} more states are only in the saved policy."
    mixed = [(i, len(places)) for i, rule in enumerate(rules) if rule.is_mixed]
    return Section("Policy", text, table=[header, *rows], mixed_cells=mixed, is_searchable=True)
