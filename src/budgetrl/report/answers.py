"""Five plain answers for the person who owns an agent's budget."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, cast

from budgetrl.core.verdicts import LOSS, PROVEN, UNKNOWN
from budgetrl.launch.status import LaunchStatus
from budgetrl.report.status_words import (
    alerts,
    details,
    ending,
    expected_spend,
    is_nearly_gone,
    is_scarce,
    left_of,
    moment,
    money_alerts,
    named,
    progress,
    unit_of,
)
from budgetrl.report.words import counted, floor_title, gain_sentences, number, percent, rough

if TYPE_CHECKING:
    from budgetrl.agent.status import Status
    from budgetrl.report.journal_history import Past

_ON_PLAN = 0.05  # the part of a plan by which the spend may differ from it
_LISTED = 5


class Answer(NamedTuple):
    question: str
    verdict: str  # a few words
    lines: list[str]


def answers(status: "Status", past: "Past | None") -> list[Answer]:
    """A server's status comes with no past."""
    return [
        Answer("Is it on plan?", *_on_plan(status, past)),
        Answer("Will the money last?", *_money(status, past)),
        Answer("Is it doing better than the rule?", *_gain(status, past)),
        Answer("What changed, and when?", *_changes(status, past)),
        Answer("What is it choosing, and for whom?", *_choices(status, past)),
    ]


def as_text(status: "Status", past: "Past | None") -> Iterator[str]:
    yield from alerts(status, past.gone_at if past else {})
    yield progress(status)
    for question, verdict, lines in answers(status, past):
        yield from ("", f"{question} {verdict}", *(f"  {each}" for each in lines))
    yield from ("", *details(status))


def _on_plan(status: "Status", past: "Past | None") -> tuple[str, list[str]]:
    faults, lags, lines, is_over = [], [], [], bool(ending(status))
    for name, cost in status["costs"].items():
        is_of_run = cost["budget"] is not None or not cost["period"] or cost["period"]["budget"] is None
        money, unit = cost if is_of_run else cost["period"] or cost, named(status, name)
        during = "" if is_of_run or not status["period"] else f" this {status['period']['name']}"
        during = during.replace("this day", "today")
        spent = f"It has spent {number(money['spent'])}{unit}{during}"
        if (budget := money["budget"]) is None or (planned := money["planned"]) is None:
            lines.append(f"The total of {name} is {number(cost['spent'])}." if unit else f"{spent}.")
            continue
        lines.append(f"{spent}, where an even spread of {number(budget)} would have spent {rough(planned)}.")
        if money["spent"] > budget * (1 + 1e-6):
            faults.append("the budget has been passed")
        elif is_of_run and (is_nearly_gone(cost, status) or (past and name in past.gone_at)):
            faults.append("the money has gone early")
        elif is_of_run and (expected_spend(status, name) or math.inf) < (1 - _ON_PLAN) * budget:
            faults.append(f"it {'has left' if is_over else 'will leave'} money unspent")
            side = "On its part of the traffic, the learner" if status["launch"] else "It"
            if cost.get("held_by_accounts"):
                lines.append("The accounts' own caps hold the spending back. Raise those to spend more.")
            elif cost["price"] == 0:
                lines.append(f"{side} has found nothing more that is worth its cost.")
        elif abs(gap := money["spent"] + money["reserved"] - planned) > _ON_PLAN * (planned + budget / 5):
            lags.append("ahead" if gap > 0 else "behind")
    for each in status["floors"]:
        title, so_far = floor_title(each["name"], each["cost"], status["costs"]), each["so_far"]
        reached = (
            "There is no figure yet" if so_far is None else f"So far the run has reached {number(so_far)}"
        )
        lines.append(f"T{title[1:]} is {number(each['target'])}. {reached}.")
        faults += [f"{title} is out of reach"] * (each["at_best"] is not None)
    if faults:
        return f"No: {' and '.join(dict.fromkeys(faults))}.", lines
    if not any((each["period"] or each)["budget"] or each["budget"] for each in status["costs"].values()):
        return "It has no budget to plan by.", lines
    return f"Not quite: the spending is {lags[0]}." if lags else "Yes.", lines


def _money(status: "Status", past: "Past | None") -> tuple[str, list[str]]:
    is_over, verdict, lines = bool(ending(status)), "", list[str]()
    for name, cost in status["costs"].items():
        if short := list(money_alerts(status, name, past.gone_at.get(name) if past else None)):
            verdict, lines = "No.", [*lines, *short]
        elif (rate := _rate_of_the_rule(status, name)) * (to_come := status["forecast"] or 0) > (
            left := left_of(cost)
        ) + _ON_PLAN / 2 * (cost["budget"] or 0):
            verdict = verdict or "It may not."
            lines.append(
                f"The rule spends about {rough(rate)}{named(status, name)} per episode, and only "
                f"{rough(left / to_come)} is left for each. The learner holds back, but the rule does not."
            )
        if not is_over:
            lines += filter(None, [" ".join(_outlook(status, name))])
        elif cost["budget"] is not None:
            lines.append(f"{number(left_of(cost))}{named(status, name)} was left at the end.")
    if all(each["budget"] is None for each in status["costs"].values()):
        return "The run has no total budget to run out of.", lines
    return verdict or ("It did." if is_over else "Yes."), lines


def _rate_of_the_rule(status: "Status", name: str) -> float:
    """Its cost per episode, or 0 with no rule."""
    if not (status["launch"] and status["episodes"]):
        return 0.0
    return status["costs"][name]["spent"] / status["episodes"] - (status["gain"]["costs"][name] or 0)


def _is_rule_too_dear(status: "Status") -> bool:
    """Whether alone it would pass a cap, of the run or of this period."""
    period, in_all = status["period"], status["episodes"] + (status["forecast"] or 0)
    for name, cost in status["costs"].items():
        caps = [(cost["budget"], in_all)]
        if period and cost["period"] and status["episodes"] >= period["requests"] + period["forecast"]:
            caps.append((cost["period"]["budget"], period["requests"] + period["forecast"]))
        rate = _rate_of_the_rule(status, name)
        if any(cap is not None and rate * count > (1 + _ON_PLAN) * cap for cap, count in caps):
            return True
    return False


def _outlook(status: "Status", name: str) -> Iterator[str]:
    cost, unit, of = status["costs"][name], unit_of(status), named(status, name)
    left, in_all = left_of(cost), expected_spend(status, name)
    if cost["budget"] is not None:
        to_come = status["forecast"] and f" for about {counted(round(status['forecast']), f'more {unit}')}"
        yield f"{number(left)} of {number(cost['budget'])}{of} is left{to_come or ''}."
    if not left or is_nearly_gone(cost, status):
        yield f"Expect it to spend {'little' if left else 'no'} more."
        return
    if in_all is not None and status["forecast"]:
        is_roughly = cost["spent"] <= float(f"{in_all:.3g}") <= (cost["budget"] or math.inf)
        amount = rough(in_all) if is_roughly and in_all != cost["budget"] else number(in_all)
        yield f"Expect it to spend about {amount}{of} in all."
    if cost["pace"] is not None and not status["period"]:
        yield f"That allows {rough(cost['pace'])}{of} per {unit}."
    if is_scarce(cost):
        yield f"Spending 1 more{of} would bring about {rough(cost['price'] or 0)} in reward."


def _gain(status: "Status", past: "Past | None") -> tuple[str, list[str]]:
    gain, launch = status["gain"], status["launch"]
    if launch is None:
        lines = list(gain_sentences(gain, status["episodes"])) if gain["verdict"] != UNKNOWN else []
        return "It runs beside no rule. To compare with one, give an agent a holdout.", lines
    if gain["verdict"] == UNKNOWN:
        need = "The learner and the rule each need final rewards from about 20 keys on which they differ."
        return "That cannot be told yet.", [need, " ".join(_sides(launch))]
    reward = cast(float, gain["reward"])
    verdict = {PROVEN: "Yes.", LOSS: "No, it is doing worse."}.get(
        gain["verdict"], f"That is not yet sure. It seems to do {'better' if reward > 0 else 'worse'}."
    )
    lines = [" ".join(gain_sentences(gain, status["episodes"], launch))]
    if past and (fall := past.fall_of_the_gain()):
        verdict = "Over the whole run yes, but not lately." if gain["verdict"] == PROVEN else verdict
        lines.append(f"The total gain was about {rough(fall[1])} at {moment(fall[0])}, and has fallen since.")
    if _is_rule_too_dear(status):
        verdict = verdict if gain["verdict"] == PROVEN else "The comparison is unfair to the learner."
        lines.append(
            "The rule spends more than the caps allow, so alone it would run out of money. "
            "These figures leave that out, and so understate the gain."
        )
    return verdict, [*lines, " ".join(_sides(launch))]


def _sides(launch: LaunchStatus) -> Iterator[str]:
    yield f"The learner now decides {launch['share']:.0%} of the episodes, and the rule the rest."
    if (most := launch["max_loss"]) is not None:
        yield f"That share is cut as needed to keep the reward above {percent(1 - most)} of the rule's."
    if launch["blocked"]:
        yield f"The rule's action did not fit a cap {counted(launch['blocked'], 'time')}."


def _changes(status: "Status", past: "Past | None") -> tuple[str, list[str]]:
    if past is None:
        noticed = f"The learner has noticed {counted(status['changes_noticed'], 'change')} in the outcomes."
        return "The server's page at /report lists the changes.", [noticed] * bool(status["changes_noticed"])
    changes = sorted(past.changes(), key=lambda each: each[0], reverse=True)
    lines = [f"{past.moment(time)}: {what}." for time, what in changes[:_LISTED]]
    if not changes:
        return "Nothing.", ["No setting was changed, and the learner has noticed no change in the outcomes."]
    more = f" These are the last {_LISTED}." * (len(changes) > _LISTED)
    return f"{counted(len(changes), 'change')}.{more}", lines


def _choices(status: "Status", past: "Past | None") -> tuple[str, list[str]]:
    if past and (latest := past.latest_requests):
        return f"Of the last {counted(len(latest), 'request')}:", list(past.who_gets_what())
    if not (total := sum(each["times"] for each in status["chosen"])):
        return "Nothing yet." if not status["episodes"] else "The report shows that.", []
    chosen = sorted(status["chosen"], key=lambda each: -each["times"])[:_LISTED]
    lines = [f"{each['times'] / total:.0%} got action {each['action']}." for each in chosen]
    return f"Of {counted(total, 'request')}:", [*lines, "The report shows for whom."]
