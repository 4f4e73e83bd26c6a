"""Routing prompts among language models by their embeddings: a generated job, and real questions."""

import contextlib
import functools

import numpy as np
import polars as pl

import budgetrl as brl
from benchmarks import SCRATCH
from benchmarks.peers import router, tuned
from benchmarks.peers.sentences import save_embeddings
from benchmarks.problems.prompts import LENGTH, LONGEST, prompts
from benchmarks.runner import cell, measurement, over_seeds, sized, summary, table
from benchmarks.studies.decisions import Row, job

SEEDS, TUNING_SEEDS = range(1000, 1008), range(4)
_PROMPT = brl.Features({"prompt": brl.Vector(LENGTH)})
_LEARNING = ["src/budgetrl/learners/features", "src/budgetrl/models", "src/budgetrl/regression"]


@functools.cache
def problem(seed):
    return prompts(seed, sized(8000, 300))


def _spec(made, models):
    most = LONGEST * made.list_prices
    return brl.Spec(_PROMPT, [*map(str, models)], 1, (0, 1), most.max(), action_max_costs=most[models])


def models_of_agent(made, seed):
    """All that the user's code does."""
    models, taken = np.flatnonzero(made.is_offered[0]).tolist(), np.full(len(made.prices), -1)
    agent = brl.Agent(_spec(made, models), len(taken), budget=made.budget, seed=seed)
    for row, (embedding, prices) in enumerate(zip(made.embeddings, made.prices, strict=True)):
        if (offered := np.flatnonzero(made.is_offered[row]).tolist()) != models:
            agent.adjust(spec=_spec(made, models := offered))
        with contextlib.suppress(brl.BudgetExhausted):
            taken[row] = k = int(agent.act({"prompt": embedding}, max_costs=prices[models]))
            agent.observe(None if np.isnan(made.ratings[row, k]) else made.ratings[row, k], prices[k], None)
    return taken


def by_agent(seed):
    return problem(seed).share(models_of_agent(problem(seed), seed))


def by_script(settings, seed):
    return problem(seed).share(router.route(problem(seed), **dict(settings)))


@measurement(paths=_LEARNING)
def routed():
    return summary(over_seeds(by_agent, SEEDS))


@measurement()
def routed_by_script():
    worth = functools.cache(lambda settings: over_seeds(by_script, TUNING_SEEDS, settings).mean())
    best = tuned(router.SETTINGS, sized(lambda settings: worth(tuple(settings.items())), lambda settings: 0))
    return summary(over_seeds(by_script, SEEDS, best)) | {"settings": best}


@job(1, "Routing among language models")
def routing():
    return Row(routed(), routed_by_script())


QUESTIONS, ORDERS, _COSTLY = SCRATCH / "routellm-mmlu.parquet", range(1000, 1004), 0.25


@functools.cache
def questions():
    """The (N, 384) embeddings, the (N,) subjects, and (N, 2) whether the cheap and the costly were right."""
    frame, saved = pl.read_parquet(QUESTIONS), QUESTIONS.with_suffix(".npy")
    if not saved.exists():
        save_embeddings(frame["prompt"].to_list(), str(saved))
    is_right = frame.select("mixtral_8x7b_correct", "gpt_4_correct").to_numpy()
    return np.load(saved), frame["subject"].to_numpy(), 1.0 * is_right


def live_accuracy(told, seed):
    """In one shuffled pass. The agent hears only whether the model that it chose was right."""
    embeddings, subjects, is_right = questions()
    order = np.random.default_rng(seed).permutation(len(is_right))[: sized(None, 300)]
    columns = {"embedding": (brl.Vector(LENGTH), embeddings), "subject": (str, subjects)}
    columns = {name: each for name, each in columns.items() if name in told}
    states = brl.Features({name: kind for name, (kind, _) in columns.items()})
    spec = brl.Spec(states, ["cheap", "costly"], 1, (0, 1), 1, action_max_costs=[0, 1])
    agent, right = brl.Agent(spec, len(order), budget=int(_COSTLY * len(order)), seed=seed), 0.0
    for row in order:
        is_costly = int(agent.act({name: each[row] for name, (_, each) in columns.items()}) == "costly")
        agent.observe(is_right[row, is_costly], is_costly, None)
        right += is_right[row, is_costly]
    return right / len(order)


def rule_accuracy(seed):
    """Each half is routed by the subjects' gains in the other, where both models' answers are known."""
    rng, (_, subjects, is_right) = np.random.default_rng(seed), questions()
    subject, gain = np.unique(subjects, return_inverse=True)[1], is_right[:, 1] - is_right[:, 0]
    halves, gained = np.array_split(rng.permutation(len(gain)), 2), 0.0
    for known, routed in (halves, halves[::-1]):
        means = np.bincount(subject[known], gain[known]) / np.bincount(subject[known])
        best = routed[np.argsort(-means[subject[routed]], kind="stable")]
        gained += gain[best[: int(_COSTLY * len(routed))]].sum()
    return is_right[:, 0].mean() + gained / len(gain)


@measurement(paths=_LEARNING)
def live(told):
    return summary(over_seeds(live_accuracy, ORDERS, told))


@measurement()
def fixed_rules():
    at_random = questions()[2].mean(axis=0) @ [1 - _COSTLY, _COSTLY]
    return {"random": at_random, "subject": summary(over_seeds(rule_accuracy, ORDERS))}


@table("routing-mmlu")
def mmlu_table():
    yield "router", "right answers"
    yield "At random", f"{fixed_rules()['random']:.3f}"
    for told in ("embedding", "subject", "embedding and subject"):
        yield f"budgetrl, live, by {told}", cell(live(told), 3)
    yield "A rule by subject, fitted beforehand", cell(fixed_rules()["subject"], 3)
