"""The floor on losses: the inequality that its proof rests on, and the runs that it is for."""

from math import exp

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shops import GOOD, SPEC, play

import budgetrl as brl
from budgetrl.launch.assignment import Assignment, Span
from budgetrl.launch.guard import STAKES, Guard

unit = st.floats(0, 1)
laws = st.lists(st.tuples(unit, st.floats(0.01, 1)), min_size=1, max_size=3)


@given(laws, laws, unit, unit, st.floats(0, 0.99), st.floats(0.001, 0.99), st.sampled_from([0, -2]))
def test_each_factor_has_a_mean_of_at_most_one(learners, rules, guess, rules_guess, share, max_loss, low):
    span = Span(low, 3)

    def outcomes(law):
        values, weights = np.array(law).T
        return low + span.width * values, weights / weights.sum()

    (y, p), (z, q) = outcomes(learners), outcomes(rules)
    z = z - min(z @ q, 0) * (span.high - z) / (span.high - min(z @ q, 0))  # so that the rule's mean is ≥ 0
    guesses = [low + span.width * guess], [low + span.width * rules_guess]
    means = np.zeros(len(STAKES))
    for is_learners, rewards, chances, slack in (
        (True, y, share * p, y @ p - (1 - max_loss) * z @ q),
        (False, z, (1 - share) * q, max_loss * z @ q),
    ):
        for reward, chance in zip(rewards, chances, strict=True):
            guard = Guard()
            guard.count(Assignment(is_learners, True, share, share, 0, *guesses), reward, max_loss, span, 1)
            means += chance * np.exp(guard.evidence - np.array(STAKES) / span.width * slack)
    assert (means[[share <= exp(-stake) for stake in STAKES]] <= 1 + 1e-9).all()


def test_the_rule_takes_every_episode_until_there_is_evidence():
    agent = brl.Agent(SPEC, 4000, budget=2000, max_loss=0.05)
    assert not play(agent, range(100)).any()
    assert agent.status()["launch"]["share"] == 0
    assert play(agent, range(100, 4000))[-500:].mean() > 0.15  # The best policy gains 0.2.


def lowest_slack(**terms):
    """Offers stop working half way, and each costs the whole sale. A quota makes the learner go on."""
    agent = brl.Agent(SPEC, 4000, budget=4000, quota=3800, **terms)
    gains = play(agent, range(4000), lambda request: GOOD * [1, request < 2000])
    return (gains + 0.05 * 0.5).cumsum().min(), agent.status()["launch"]


def test_the_floor_holds_when_the_world_turns_and_is_broken_without_it():
    slack, launch = lowest_slack(max_loss=0.05)
    assert slack > 0
    assert launch["by_learner"] > 200
    assert launch["share"] < 0.3
    assert lowest_slack(holdout=0.1)[0] < -100


def test_episodes_that_await_their_outcome_hold_the_learner_back():
    agent = brl.Agent(SPEC, 9000, budget=9000, max_loss=0.05)
    play(agent, range(1500))
    slack = agent.status()["launch"]["slack"]
    offers = sum(agent.act(0, episode=("open", i), baseline="skip") == "offer" for i in range(3000))
    assert 0 < 0.5 * offers < 1.1 * slack  # Each may lose the rule's 0.5.


@pytest.mark.parametrize(
    ("spec", "terms", "cause"),
    [
        (SPEC, {"holdout": 10}, "such as 0.05 for 5%"),
        (SPEC, {"max_loss": 0}, "above 0"),
        (SPEC, {"holdout": 0.1, "algorithm": "paced-q"}, "paced-model"),
        (brl.Spec(2, 2, 1, (-1, 0), 1), {"max_loss": 0.1}, "no reward here is above 0"),
    ],
)
def test_terms_that_cannot_be_kept_are_refused(spec, terms, cause):
    with pytest.raises(brl.InputError, match=cause):
        brl.Agent(spec, 100, cost_limit=0.5, **terms)
