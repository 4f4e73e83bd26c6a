"""An agent's status and the server's counts, for Prometheus."""

from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from budgetrl.agent.status import Status
from budgetrl.serving.dispatcher import Dispatcher

_OF_THE_AGENT = {
    "episodes": "Episodes that have started.",
    "forecast": "Episodes that are expected in the rest of the run.",
    "reward": "Reward so far.",
    "open": "Episodes that have not ended.",
    "pending": "Actions that await their outcome.",
    "creditable": "Steps whose feedback window is open.",
    "expired": "Actions that were abandoned at the end of their feedback window.",
    "exhausted": "Episodes that were ended because no action fitted their own cap.",
    "over": "Episodes that cost more than their own cap.",
    "changes_noticed": "Abrupt changes that the learner has noticed.",
}
_OF_SPENDING = {
    "budget": "The hard cap.",
    "spent": "Money spent.",
    "reserved": "Money held for pending actions.",
    "planned": "What the plan would have spent by now.",
}
# No account's name is a label, since there may be a million.
_OF_ACCOUNTS = {
    "accounts_open": "Accounts.",
    "accounts_empty": "Accounts that have spent or reserved 99% of their total, or of this period's cap.",
    "accounts_over": "Accounts that a cost above its bound has taken past their total.",
}
_OF_A_COST = {"pace": "The cost per episode that is aimed at.", "price": "Reward per unit of cost."}
_OF_A_FLOOR = {
    "floor_target": "A quota, a floor on the cost per episode, or a least return.",
    "floor_so_far": "What the run has reached of it.",
    "floor_out_of_reach": "1 if it can no longer be met.",
    "floor_at_best": "What can still be reached of it, in that case.",
}
_OF_THE_GAIN = {
    "gain": "Reward per episode, above the baseline's or the best state-blind policy's.",
    "gain_low": "The lower end of its 95% interval.",
    "gain_high": "The upper end.",
}
_OF_A_LAUNCH = {
    "launch_share": "The chance that the learner takes the next episode.",
    "launch_max_loss": "The fraction of the rule's reward that may be lost.",
    "launch_slack": "A lower bound on the reward above that floor.",
    "launch_blocked": "Steps at which a cap forbade the rule's action.",
}


class Metrics(Collector):
    def __init__(self, status: Status, dispatcher: Dispatcher) -> None:
        self._status, self._dispatcher = status, dispatcher

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        costs, dispatcher = self._status["costs"], self._dispatcher
        spending: dict[tuple[str, ...], Mapping[str, object]] = {}
        for name, cost in costs.items():
            spending |= {(name, "run"): cost, (name, "period"): cost["period"] or {}}
        yield from _gauges(_OF_THE_AGENT, [], {(): self._status})
        accounts = {f"accounts_{name}": count for name, count in (self._status["accounts"] or {}).items()}
        yield from _gauges(_OF_ACCOUNTS, [], {(): accounts})
        yield from _gauges(_OF_SPENDING, ["cost", "over"], spending)
        yield from _gauges(_OF_A_COST, ["cost"], {(name,): cost for name, cost in costs.items()})
        floors: dict[tuple[str, ...], Mapping[str, object]] = {
            (each["name"], each["cost"]): {f"floor_{name}": figure for name, figure in each.items()}
            for each in self._status["floors"]
        }
        yield from _gauges(_OF_A_FLOOR, ["floor", "cost"], floors)
        gain = self._status["gain"]
        figures = zip(_OF_THE_GAIN, [gain["reward"], *(gain["interval"] or ())], strict=False)
        yield from _gauges(_OF_THE_GAIN, ["against"], {(gain["against"],): dict(figures)})
        more: dict[tuple[str, ...], Mapping[str, object]] = {
            (name,): {"gain_cost": each} for name, each in gain["costs"].items()
        }
        yield from _gauges({"gain_cost": "Cost per episode, above that policy's."}, ["cost"], more)
        launch = {f"launch_{name}": figure for name, figure in (self._status["launch"] or {}).items()}
        yield from _gauges(_OF_A_LAUNCH, [], {(): launch})

        chosen = (([str(each["action"])], each["times"]) for each in self._status["chosen"])
        yield _counter("actions", "Times that each action was chosen.", ["action"], chosen)
        calls = (([call, str(code)], n) for (call, code), n in dispatcher.answered.items())
        yield _counter("calls", "Calls that reached the agent, by HTTP status.", ["call", "status"], calls)
        yield _counter("retries", "Calls that got an earlier reply again.", [], [([], dispatcher.retries)])
        yield _counter("flushes", "Groups of calls.", [], [([], dispatcher.flushes)])


def _gauges(
    meanings: Mapping[str, str], labels: list[str], rows: Mapping[tuple[str, ...], Mapping[str, object]]
) -> Iterator[Metric]:
    for name, meaning in meanings.items():
        family = GaugeMetricFamily(f"budgetrl_{name}", meaning, labels=labels)
        for values, row in rows.items():
            if isinstance(figure := row.get(name), int | float):
                family.add_metric(values, figure)
        yield family


def _counter(name: str, meaning: str, labels: list[str], rows: Iterable[tuple[list[str], int]]) -> Metric:
    family = CounterMetricFamily(f"budgetrl_{name}", meaning, labels=labels)
    for values, count in rows:
        family.add_metric(values, count)
    return family
