import re

import log_families
import log_ridge
import numpy as np
import pandas as pd
import pytest
from helpers import arms, sample_log, uniform

import budgetrl as brl
from benchmarks.problems import campaigns
from budgetrl.offline.listed.shrinkage import shrunk


@pytest.mark.slow
def test_intervals_cover_the_truth_and_the_limit_mostly_holds():
    problem, covered, costs, gains = (
        brl.problems.load("random", states=6, actions=3, horizon=5, seed=2),
        [],
        [],
        [],
    )
    limit = 0.8 * brl.solve(problem).costs[0]
    for seed in range(80):
        fitted = brl.fit(sample_log(problem, uniform(problem), 200, seed), 5, limit)
        true = brl.evaluate(problem, fitted.policy)
        intervals = [(fitted.reward_interval, true.reward), (fitted.cost_intervals[0], true.costs[0])]
        covered.append([low <= value <= high for (low, high), value in intervals])
        costs.append(true.costs[0]), gains.append(true.reward / brl.solve(problem, limit).reward)
    assert np.mean(covered, axis=0).min() >= 0.9
    assert np.mean(np.array(costs) <= limit) >= 0.75
    assert np.mean(gains) > 0.95


@pytest.mark.slow
def test_intervals_allow_for_having_picked_the_luckiest_of_equal_actions():
    rng, covered = np.random.default_rng(0), []
    for _ in range(80):
        zeros = np.zeros(600, int)
        log = {
            "episode": np.arange(600),
            "action": rng.integers(12, size=600),
            "reward": rng.normal(size=600),
        }
        low, high = brl.fit(
            {**log, **dict.fromkeys(["step", "state", "cost", "next_state"], zeros)}, 1
        ).reward_interval
        covered.append(low <= 0 <= high)
    assert np.mean(covered) >= 0.9


def test_the_policy_keeps_to_supported_actions_and_thin_states_are_listed():
    rows = [("a", "usual", 0.5, "a")] * 30 + [("a", "rare", 9, "a")] * 2 + [("b", "usual", 0, "a")] * 3
    state, action, reward, reached = zip(*rows, strict=True)
    log = {"episode": range(35), "step": [0] * 35, "cost": [1] * 35}
    log |= {"state": state, "action": action, "reward": reward, "next_state": reached}
    fitted = brl.fit(log, 1)
    assert (fitted.policy.act(0, "a"), fitted.thin_states) == ("usual", ["b"])
    assert (fitted.logged_reward, fitted.logged_costs[0], fitted.thin_visits) == pytest.approx(
        (33 / 35, 1, 3 / 35)
    )
    usual, rare = brl.fit(log, 1, min_visits=2).policy.probabilities()[0, 0]
    assert rare > usual


def test_a_limit_that_the_log_cannot_meet_is_infeasible():
    problem = arms((1, 1), (0, 0.5), horizon=2)
    with pytest.raises(brl.Infeasible) as caught:
        brl.fit(sample_log(problem, uniform(problem), 50, 0), 2, 0.9)
    assert caught.value.least_costs == pytest.approx([1])


def test_time_varying_outcomes_are_kept_apart_when_asked():
    rng = np.random.default_rng(0)
    step, action, zeros = np.tile([0, 1], 100), rng.integers(2, size=200), np.zeros(200, int)
    log = {"episode": np.arange(200) // 2, "step": step, "action": action, "reward": step == action}
    fitted = brl.fit({**log, **dict.fromkeys(["state", "cost", "next_state"], zeros)}, 2, time_varying=True)
    assert ([fitted.policy.act(step, 0) for step in (0, 1)], fitted.reward) == ([0, 1], pytest.approx(2))


def one_step(**columns):
    return brl.read_log({"state": np.zeros(len(columns["action"]), int), **columns})


def covers(interval, truth):
    return interval[0] <= truth <= interval[1]


@pytest.mark.parametrize("min_visits", [1, 10])
def test_pure_noise_in_many_states_shows_no_gain(min_visits):
    fitted = brl.fit(log_families.pure_noise(0).log, min_visits=min_visits)
    assert covers(fitted.reward_interval, 0.2)
    assert (fitted.verdict, fitted.reward) == ("unproven", pytest.approx(0.2, abs=0.01))


def test_a_claim_from_half_of_a_mailing_trial_in_small_segments_holds_on_the_other_half():
    rng = np.random.default_rng(0)
    segment, mail = (2655 * rng.random(64_000) ** 3).astype(int), rng.integers(3, size=64_000)
    spend = (rng.random(64_000) < np.array([0.006, 0.0125, 0.009])[mail]) * rng.lognormal(4.4, 0.8, 64_000)
    table = pd.DataFrame({"band": segment // 50, "area": segment % 50, "mail": mail, "spend": spend})
    columns = {"state": ["band", "area"], "action": "mail", "reward": "spend", "cost": {0: 0, 1: 1, 2: 1}}
    first, second = (brl.read_log(half, **columns) for half in (table[::2], table[1::2]))
    fitted = brl.fit(first, cost_limit=0.5)
    checked = brl.evaluate(second, fitted.policy)
    assert covers(fitted.reward_interval, checked.reward)
    assert covers(checked.reward_interval, fitted.reward)
    assert checked.costs[0] == pytest.approx(0.5, abs=0.02)
    assert np.ptp(checked.reward_interval) < 0.7
    assert set(fitted.policy.assign(table[:200:2])) == {0, 1, 2}


def test_accidents_that_some_treatments_were_spared_still_count():
    action, kept = np.arange(550) // 50, []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        reward, cost = ((rng.random(550) < rate) & (action > 0) for rate in (0.5, 0.02))
        fitted = brl.fit(one_step(action=action, reward=reward, cost=cost), cost_limit=0.005)
        true = 0.02 * fitted.policy.probabilities()[0, 0, 1:].sum()
        kept.append([true <= 0.00525, covers(fitted.cost_intervals[0], true), true > 0])
    assert (np.mean(kept, axis=0) >= [0.9, 0.9, 0.5]).all()


def test_where_every_treatment_has_accidents_no_limit_is_promised_that_cannot_be_kept():
    def answer(seed):
        reward, cost = np.random.default_rng(seed).random((2, 500)) < [[0.5], [0.02]]
        try:
            fitted = brl.fit(
                one_step(action=np.arange(500) // 50, reward=reward, cost=cost), cost_limit=0.005
            )
        except brl.Infeasible:
            return "refused"
        return "warned" if any("cannot assure the limit" in note for note in fitted.notes) else "promised"

    assert {*map(answer, range(10))} <= {"refused", "warned"}


def test_a_cheap_action_that_each_state_logged_once_is_not_lost_to_the_folds():
    action = 1 * (np.arange(440) % 11 > 0)
    fitted = brl.fit(
        one_step(state=np.arange(440) // 11, action=action, reward=action, cost=action), 1, 0.1, min_visits=1
    )
    assert 0.05 < fitted.policy.probabilities()[0, :, 1].mean() <= 0.1 + 1e-9


def test_a_logger_that_left_other_actions_no_chance_is_named_as_an_assumption():
    log = one_step(action=np.arange(100) // 50, reward=np.arange(100) / 100, probability=np.ones(100))
    fitted = brl.fit(log)
    assert fitted.verdict == "apparent"
    assert "left the others next to none in 100%" in fitted.notes[-1]


def test_a_cost_that_was_never_seen_gets_the_rule_of_three():
    estimate = brl.evaluate(one_step(action=[0] * 300, reward=[1] * 300, cost=[0] * 300), lambda *_: 0)
    assert estimate.cost_intervals[0] == pytest.approx([0, 0.01], rel=0.01)
    assert any("no cost at all" in note for note in estimate.notes)


@pytest.mark.parametrize(("events", "exact"), [(1, [0.025, 5.57]), (10, [4.80, 18.39]), (100, [81.4, 121.6])])
def test_a_count_of_rare_events_gets_about_the_exact_poisson_interval(events, exact):
    reward = np.arange(20_000) < events
    low, high = brl.evaluate(one_step(action=0 * reward, reward=reward), lambda *_: 0).reward_interval
    assert 20_000 * high == pytest.approx(exact[1], rel=0.1)
    assert 0.7 * exact[0] - 0.1 <= 20_000 * low <= exact[0]


def test_forty_ads_with_one_click_each_are_alike():
    fitted = brl.fit(one_step(action=np.arange(8000) // 200, reward=np.arange(8000) % 200 == 0))
    assert fitted.reward == pytest.approx(0.005, rel=0.03)
    assert 0 <= fitted.reward_interval[0] < 0.005 < fitted.reward_interval[1] < 0.008


@pytest.mark.parametrize("mails", [2, 12])
def test_a_seldom_logged_cheap_action_keeps_a_limit_feasible(mails):
    action = np.array([0] * 10 + [1] * (10 + mails) + [0])
    log = one_step(state=["A"] * 20 + ["B"] * (mails + 1), action=action, reward=action, cost=action)
    mailing = brl.fit(log, cost_limit=0.1).policy.probabilities()[0, :, 1]
    assert mailing @ [20, mails + 1] / len(action) <= 0.1 + 1e-9


def steady(lengths, **flags):
    """Episodes that earn 1 at every step, and cost 1 at every other."""
    step = np.concatenate([np.arange(length) for length in lengths])
    log = {"episode": np.repeat(np.arange(len(lengths)), lengths), "step": step, "state": 0 * step}
    log |= {"action": step % 2, "reward": 1 + 0 * step, "cost": step % 2, "next_state": 0 * step}
    return log | {name: is_set & (np.roll(step, -1) == 0) for name, is_set in flags.items()}


def test_episodes_that_were_cut_off_are_compared_at_full_length(caplog):
    fitted = brl.fit(steady([10] * 30 + [4] * 30, truncated=True), 10)
    assert (fitted.reward, fitted.logged_reward, fitted.gain) == pytest.approx((10, 10, 0), abs=1e-6)
    assert re.search("cut off .*: 30", fitted.notes[0])
    assert "warning" not in caplog.text


@pytest.mark.parametrize("flags", [{"terminals": False, "timeouts": True}, {"dones": True, "timeouts": True}])
def test_other_libraries_flags_are_read(flags):
    log = steady([2] * 30, **flags)
    assert brl.fit(log, 10).reward == pytest.approx(10)
    del log["episode"], log["step"]
    assert brl.fit(log, 10).reward == pytest.approx(10)


def test_a_truncated_last_row_needs_no_next_state_and_does_not_hide_that_it_went_on():
    """A quarter of all steps end the episode, and half of the log's episodes are cut off after one."""
    rng = np.random.default_rng(0)
    lengths, watched = rng.geometric(0.25, 4000), rng.choice([1, 8], 4000)
    log = pd.DataFrame(steady(np.minimum(lengths, watched), terminated=True))
    log["truncated"] = log.terminated & (lengths > watched)[log.episode]
    log = log.assign(
        terminated=log.terminated & ~log.truncated, next_state=log.next_state.mask(log.terminated)
    )
    fitted, truth = brl.fit(log, 8), 4 * (1 - 0.75**8)
    assert covers(fitted.reward_interval, truth)
    assert fitted.logged_reward == pytest.approx(truth, rel=0.03)


@pytest.mark.parametrize("states", [{"state": "shop"}, {"features": ["shop"]}])
def test_logged_probabilities_undo_a_good_season(states):
    rng = np.random.default_rng(0)
    is_good = np.arange(4000) < 2000
    chance = np.where(is_good, 0.1, 0.9)
    better = rng.random(4000) < chance
    log = {"shop": ["a"] * 4000, "action": np.where(better, "better", "worse")}
    log["reward"] = rng.random(4000) < 0.1 + 0.4 * is_good + 0.15 * better
    state = "a" if "state" in states else {"shop": "a"}
    assert brl.fit(brl.read_log(log, **states)).policy.act(0, state) == "worse"
    fitted = brl.fit(brl.read_log(log | {"propensity": np.where(better, chance, 1 - chance)}, **states))
    assert (fitted.policy.act(0, state), fitted.verdict) == ("better", "proven")
    assert covers(fitted.reward_interval, 0.45)


def test_one_episode_is_no_evidence():
    fitted = brl.fit({**steady([20]), "reward": np.arange(20) % 2})
    assert (fitted.verdict, fitted.reward_interval) == ("cannot be judged", (0, 20))


@pytest.mark.parametrize("shape", [(1000, 4), (4, 1000)])
def test_shrinkage_is_that_of_james_and_stein_where_only_pairs_differ(shape):
    rng = np.random.default_rng(0)
    means = rng.normal(size=shape) + 2 * rng.normal(size=shape)
    estimates, _ = shrunk(means, np.full(means.shape, 4.0))
    assert np.std(estimates - means / 5) < 0.1


@pytest.fixture(scope="module")
def with_features():
    case = log_families.features(1)
    return case, brl.fit(case.log, cost_limit=case.limit)


def test_a_fit_with_features_targets_and_knows_what_it_earns(with_features):
    case, fitted = with_features
    reward, cost = case.truth(fitted.policy)
    assert (fitted.verdict, cost <= 1.02 * case.limit, reward > 1.2 * case.practice[0]) == (
        "apparent",
        True,
        True,
    )
    assert covers(fitted.reward_interval, reward)
    assert covers(fitted.gain_interval, reward - case.practice[0])


def test_a_fitted_policy_is_saved_whole_and_takes_a_mask(with_features, tmp_path):
    policy = with_features[1].policy
    policy.save(tmp_path / "policy.zip")
    frame = {name: each[:300] for name, each in campaigns.linear(1, 18_000).columns.items()}
    assert brl.Policy.load(tmp_path / "policy.zip").assign(frame, rng=0) == policy.assign(frame, rng=0)
    assert set(policy.assign(frame, mask=[action in "ab" for action in policy.actions])) == {"a", "b"}


def test_with_features_and_no_evidence_the_policy_mostly_stays_with_the_practice():
    """The practice would score 0.9 here, and a policy that followed the noise 0.5."""

    def agreement(seed):
        rng = np.random.default_rng(seed)
        x = rng.random(1000)
        action = rng.random(1000) < np.where(x > 0.5, 0.9, 0.1)
        log = {"x": x, "action": action, "reward": rng.normal(size=1000)}
        return np.mean(
            np.array(brl.fit(brl.read_log(log, features="x")).policy.assign(log, rng=0)) == (x > 0.5)
        )

    assert np.mean([*map(agreement, range(8))]) > 0.65


@pytest.mark.parametrize(("time_varying", "floor"), [(False, 1.25), (True, 0.9)])
def test_with_features_it_plans_ahead_from_an_id_and_a_time(time_varying, floor):
    """Filling adds 0.3 to a level that earns at each later step. So one fill can earn 0.9 in four steps."""
    rng = np.random.default_rng(0)
    fills = rng.random((200, 4)) < 0.4
    level = 0.3 * (fills.cumsum(axis=1) - fills) + rng.uniform(0, 0.2, (200, 1))
    table = {"tank": np.arange(800) // 4, "day": np.tile([3, 10, 17, 24], 200), "level": level.ravel()}
    table |= {
        "did": np.where(fills, "fill", "wait").ravel(),
        "gave": level.ravel() + rng.normal(0, 0.05, 800),
    }
    columns = {
        "episode": "tank",
        "time": "day",
        "action": "did",
        "reward": "gave",
        "cost": {"fill": 1, "wait": 0},
    }
    log = brl.read_log(pd.DataFrame(table).sample(frac=1, random_state=0), features=["level"], **columns)
    fitted = brl.fit(log, cost_limit=1, time_varying=time_varying)
    level, earned = rng.uniform(0, 0.2, 2000), 0
    for step in range(4):
        fills = np.array(fitted.policy.assign({"level": level, "step": [step] * 2000}, rng)) == "fill"
        level, earned = level + 0.3 * fills, earned + level.mean()
    assert covers(fitted.reward_interval, earned)
    assert earned > floor


def test_an_action_that_is_rare_in_every_state_keeps_its_logged_share():
    """Replacing, in 3% of all steps, resets an age that costs reward. Never replacing would be far worse."""
    rng, age, parts = np.random.default_rng(0), np.zeros(60, int), []
    for step in range(60):
        replaces = rng.random(60) < 0.03
        parts.append(
            {"episode": range(60), "step": step, "state": age, "action": 1 * replaces, "reward": -age}
        )
        age = (age + 1) * ~replaces
    fitted = brl.fit(pd.concat(map(pd.DataFrame, parts)), min_visits=20)
    assert fitted.actions[1][1] == pytest.approx(fitted.actions[1][2], rel=0.2)


def test_with_features_cut_off_episodes_are_compared_at_full_length():
    log = steady([6] * 40 + [2] * 40, truncated=True)
    log["state"], log["action"] = np.random.default_rng(0).random((2, 320)) < 0.5
    del log["next_state"]
    fitted = brl.fit(brl.read_log(log | {"reward": 1 + log["action"]}, features=["state"]))
    assert (fitted.logged_reward, fitted.reward) == pytest.approx((9, 12), abs=0.4)


def treated_share(policy, table):
    return np.mean(np.array(policy.assign(table, rng=0, budget=np.inf), int))


@pytest.mark.parametrize(("rows", "share"), [(900, 0.1), (400, 0.1), (20_000, 0.002)])
def test_a_noise_feature_does_not_hide_the_gain_of_a_small_arm(rows, share):
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=rows), "action": 1 * (rng.random(rows) < share)}
    table["reward"] = 4 * table["action"] + rng.normal(size=rows)
    fitted = brl.fit(brl.read_log(table, features=["x"]))
    assert treated_share(fitted.policy, table) == 1
    assert covers(fitted.gain_interval, 4 * (1 - table["action"].mean()))
    assert np.ptp(fitted.gain_interval) < 2


@pytest.mark.parametrize("states", [{"action": "action"}, {"features": ["x"]}])
def test_without_probabilities_a_gain_is_only_apparent(states):
    """A discount that does nothing but cost 1 goes mostly to the keen, who spend 5 more."""
    rng = np.random.default_rng(0)
    is_keen = rng.random(4000) < 0.5
    chance = np.where(is_keen, 0.8, 0.2)
    action = 1 * (rng.random(4000) < chance)
    table = {"x": rng.random(4000), "action": action, "reward": 5 * is_keen - action + rng.normal(size=4000)}
    fitted = brl.fit(brl.read_log(table, **states))
    assert fitted.verdict == "apparent"
    assert re.search(
        "(?s)apparent.* hidden cause would erase it if it explained about 3.%", fitted._repr_html_()
    )

    # The robustness value of a regression's coefficient solves RV² ÷ (1 − RV) = r² ÷ (1 − r²).
    strength, explained = fitted.robustness_value, np.corrcoef(action, table["reward"])[0, 1] ** 2
    assert 0.8 < strength**2 / (1 - strength) / (explained / (1 - explained)) <= 1

    known = brl.fit(brl.read_log(table | {"probability": np.where(action, chance, 1 - chance)}, **states))
    assert (treated_share(known.policy, table | {"state": ["all"] * 4000}), known.verdict) == (0, "proven")
    assert known.robustness_value is None


def test_a_trial_that_is_said_to_be_randomised_can_prove_a_gain():
    table = {"action": [0, 1] * 50, "reward": [1, 3] * 50}
    verdicts = [
        brl.fit(brl.read_log(table, action="action", randomized=each)).verdict for each in (False, True)
    ]
    assert verdicts == ["apparent", "proven"]


RULES = {
    "threshold": lambda x, y, z: x > 0,
    "two thresholds": lambda x, y, z: (x > -0.5) & (y > 0),
    "score": lambda x, y, z: x + y - z > 0.3,
}


@pytest.mark.parametrize("logged", [{}, {"probability": np.ones(2000)}])
@pytest.mark.parametrize("rule", RULES)
def test_where_features_fix_the_action_the_practice_is_kept_and_nothing_is_claimed(rule, logged, tmp_path):
    """Treating loses 0.5, but the outcome jumps by 2 just where the practice treats."""
    rng = np.random.default_rng(0)
    old, new = (dict(zip("xyz", rng.normal(size=(3, 2000)), strict=True)) for _ in range(2))
    action = 1 * RULES[rule](**old)
    table = old | logged | {"action": action, "reward": 1.5 * action + rng.normal(size=2000)}
    fitted = brl.fit(log := brl.read_log(table, features=[*"xyz"]))
    assert (fitted.verdict, brl.evaluate(log, lambda *_: 1).verdict) == ("cannot be judged",) * 2
    fitted.policy.save(tmp_path / "policy.zip")
    taken = np.array(brl.Policy.load(tmp_path / "policy.zip").assign(new, rng=0), int)
    assert np.mean(taken == RULES[rule](**new)) > 0.98


def test_where_listed_states_fix_the_action_nothing_is_claimed():
    state = np.arange(200) % 2
    fitted = brl.fit({"state": state, "action": state, "reward": state + np.arange(200) / 200})
    assert (fitted.verdict, fitted.policy.act(0, 0), fitted.policy.act(0, 1)) == ("cannot be judged", 0, 1)


def test_a_gain_is_taken_and_proven_just_where_the_log_has_overlap():
    """The shop's customers under 0 were never treated. Treating earns 1."""
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=3000), "channel": rng.choice(["shop", "web", "phone"], 3000)}
    is_open = (table["x"] > 0) | (table["channel"] != "shop")
    table |= {"action": 1 * (is_open & (rng.random(3000) < 0.5)), "probability": np.where(is_open, 0.5, 1)}
    table["reward"] = table["action"] + 3 * is_open + rng.normal(size=3000)
    fitted = brl.fit(brl.read_log(table, features=["x", "channel"]))
    assert np.mean(np.array(fitted.policy.assign(table, rng=0), int) == is_open) > 0.99
    assert fitted.verdict == "proven"
    assert covers(fitted.gain_interval, is_open.mean() / 2)


@pytest.mark.slow
@pytest.mark.parametrize(("states", "logs"), [({"action": "action"}, 40), ({"features": ["age"]}, 10)])
def test_intervals_go_by_the_groups_that_were_assigned_together(states, logs):
    customer, widths, proven = np.arange(4000) // 20, [], 0
    for seed in range(logs):
        rng = np.random.default_rng(seed)
        (age, level), action = rng.normal(size=(2, 200)), rng.integers(2, size=200)
        table = {"id": customer, "age": age[customer], "action": action[customer]}
        table["reward"] = level[customer] + rng.normal(size=4000)
        log = brl.read_log(table, group="id", randomized=True, **states)
        proven += brl.fit(log).verdict == "proven"
        widths.append(np.ptp(brl.evaluate(log, lambda *_: 1).gain_interval))
    assert proven <= 0.05 * logs
    assert 1 <= np.mean(widths) / (2 * 1.96 * (1.05 / 200) ** 0.5) < 1.25


@pytest.mark.parametrize("states", [{"state": "rich"}, {"features": ["rich"]}])
def test_sample_weights_restore_the_population(states):
    """All who bought are kept, and one in 20 of the others. A mail doubles the rich's rate, and costs 1."""
    rng = np.random.default_rng(0)
    rich, mail = 1 * (rng.random((2, 200_000)) < [[0.2], [0.5]])
    bought = rng.random(200_000) < np.where(rich, 0.03 + 0.03 * mail, 0.006)
    table = pd.DataFrame({"rich": rich, "action": mail, "reward": 1 * bought, "cost": mail})
    table = table.assign(w=np.where(bought, 1, 20))[bought | (rng.random(200_000) < 0.05)]
    fitted = brl.fit(brl.read_log(table, weight="w", randomized=True, **states), cost_limit=0.3)
    mailed = np.array([treated_share(fitted.policy, {"rich": [each] * 4000}) for each in (0, 1)])
    assert fitted.logged_reward == pytest.approx(np.average(table.reward, weights=table.w))
    assert fitted.logged_reward == pytest.approx(0.0138, rel=0.05)
    assert covers(fitted.reward_interval, 0.0108 + 0.006 * mailed[1])
    assert np.ptp(fitted.reward_interval) < 0.004
    assert mailed[1] > 0.99  # They are 29% of the rows, and a fifth of the population.
    assert covers(fitted.cost_intervals[0], mailed @ [0.8, 0.2])
    assert fitted.verdict == "proven"


@pytest.mark.parametrize("states", [{"state": "state"}, {"features": ["state"]}])
def test_over_several_steps_a_weight_counts_like_copies_of_its_episode(states):
    problem = brl.problems.load("random", states=4, actions=2, horizon=3, seed=1)
    table = pd.DataFrame(sample_log(problem, uniform(problem), 3000, 0)).drop(columns="next_state")
    is_poor = table.groupby("episode").reward.transform("sum") < table.reward.mean() * 3
    table = table.assign(w=1 + 3 * is_poor)[~is_poor | (table.episode % 4 == 0)]
    estimate = brl.evaluate(brl.read_log(table, weight="w", **states), lambda *_: 1)
    exact = brl.evaluate(problem, lambda *_: 1)
    assert covers(estimate.reward_interval, exact.reward)
    assert covers(estimate.cost_intervals[0], exact.costs[0])
    assert np.ptp(estimate.reward_interval) < 0.15 * exact.reward


@pytest.mark.parametrize("claim", [{"randomized": True}, {"probability": "p"}])
@pytest.mark.parametrize(
    "columns", [{"features": ["x", "opened"]}, {"features": ["copy", "x"]}, {"state": "opened"}]
)
def test_a_column_that_was_recorded_after_a_random_action_is_refused(claim, columns):
    rng = np.random.default_rng(0)
    mail, is_keen = rng.integers(2, size=(2, 2000))
    table = {"x": rng.random(2000), "opened": mail * is_keen, "copy": mail, "p": np.full(2000, 0.5)}
    log = brl.read_log(
        table | {"action": mail, "reward": 3 * is_keen + rng.normal(size=2000)}, **claim, **columns
    )
    for work in (brl.fit, lambda log: brl.evaluate(log, lambda *_: 1)):
        with pytest.raises(brl.InputError, match=r"'(opened|copy)'\)? predicts the action.* leave it out"):
            work(log)


@pytest.mark.parametrize("states", [{"state": "x"}, {"features": ["x"]}])
@pytest.mark.parametrize(("chances", "logged"), [([0.1, 0.9], [0.1, 0.9]), ([0.49, 0.51], [0.5, 0.5])])
def test_chances_that_go_by_the_state_or_are_slightly_off_are_not_refused(states, chances, logged):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=20_000)
    action, told = 1 * (rng.random(20_000) < np.take(chances, x)), np.take(logged, x)
    table = {"x": x, "action": action, "reward": action, "probability": np.where(action, told, 1 - told)}
    assert brl.fit(brl.read_log(table, **states)).verdict == "proven"


@pytest.mark.parametrize("states", [{"state": "x"}, {"features": ["x"]}])
def test_a_sure_loss_is_called_one_and_is_also_compared_at_equal_cost(states):
    """Treating earns 3 in a fifth of the cases and 1 in the rest, or 1.4 blindly. The practice treats 80%."""
    rng = np.random.default_rng(0)
    x, action = 1 * (rng.random((2, 6000)) < [[0.2], [0.8]])
    table = {"x": x, "action": action, "cost": action, "reward": action * (1 + 2 * x) + rng.normal(size=6000)}
    fitted = brl.fit(brl.read_log(table, randomized=True, **states), cost_limit=0.1)
    assert fitted.verdict == "loss"
    assert covers(fitted.gain_interval, 3 * fitted.costs[0] - 1.12)
    assert covers(fitted.gain_over_blind_interval, (3 - 1.4) * fitted.costs[0])
    assert np.ptp(fitted.gain_over_blind_interval) < 0.06
    assert re.search(
        "(?s)makes a loss.* ignores the state, at equal cost, the gain is 0.1", fitted._repr_html_()
    )


def test_over_several_steps_the_rival_that_ignores_the_state_is_scored_in_full():
    problem = brl.problems.load("random", states=6, actions=2, horizon=4, seed=2)
    best = brl.solve(problem)
    estimate = brl.evaluate(sample_log(problem, uniform(problem), 3000, 1), best.policy)
    blind = [brl.evaluate(problem, np.tile([p, 1 - p], (6, 1))) for p in np.linspace(0, 1, 11)]
    rival = max(each.reward for each in blind if each.costs[0] <= best.costs[0])
    assert covers(estimate.gain_over_blind_interval, best.reward - rival)
    assert estimate.gain_over_blind_interval[0] > 0


def test_where_an_action_was_never_logged_it_is_taken_only_as_far_as_a_gain_is_left_at_worst():
    """Those above an edge were never treated. Treating earns 3 below it, and may lose above."""
    rng = np.random.default_rng(0)
    for edge, goes_there in ((1.3, True), (-0.8, False)):
        table = {"x": (x := rng.normal(size=3000)), "action": 1 * ((x < edge) & (rng.random(3000) < 0.4))}
        table["reward"] = 3 * table["action"] + rng.normal(size=3000)
        fitted = brl.fit(brl.read_log(table, features=["x"]))
        taken = np.array(fitted.policy.assign(table, rng=0))
        assert (fitted.verdict, taken[x < edge].mean() > 0.99) == ("apparent", True)
        assert taken[x > edge].mean() > 0.95 if goes_there else taken[x > edge].mean() < 0.2
        for effect_there in (3, -1):
            true = ((taken - table["action"]) * np.where(x < edge, 3, effect_there)).mean()
            assert covers(fitted.gain_interval, true)


@pytest.mark.slow
def test_noise_features_hardly_widen_the_intervals_of_a_small_trial_with_skewed_rewards():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        action, noise = 1 * (rng.random(445) < 0.4), {f"x{j}": rng.lognormal(size=445) for j in range(8)}
        table = {"action": action, "reward": (rng.random(445) < 0.7) * rng.lognormal(8.5 + 0.3 * action, 1)}
        plain = brl.evaluate(brl.read_log(table, action="action"), lambda *_: 1)
        fitted = brl.fit(brl.read_log(table | noise, features=list(noise)))
        assert np.ptp(fitted.gain_interval) < 1.5 * np.ptp(plain.gain_interval)


@pytest.mark.slow
def test_on_small_trials_with_many_features_it_earns_nearly_as_much_as_ridge_regressions():
    ours, theirs = np.mean([log_ridge.shares(500, 50, 5, seed) for seed in range(3)], axis=0)
    assert ours > theirs - 0.05
