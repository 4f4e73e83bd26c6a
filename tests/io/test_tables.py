"""Models and logs as people save them, and arrays as they pass them."""

import re
import tracemalloc
import uuid
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from helpers import ROOT, random_arrays
from hypothesis import given, settings
from hypothesis import strategies as st

import budgetrl as brl

MODEL = (ROOT / "examples" / "machine.csv").read_text()
LOG = "".join((ROOT / "examples" / "machine_log.csv").read_text().splitlines(keepends=True)[:241])
HEADER = "state,action,next_state,probability,reward,cost\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return tmp_path / "table.csv"

    return save


def solved(path):
    return brl.solve(brl.read_problem(path, horizon=12, start="new"), 40).reward


def fitted(path):
    return brl.fit(path, 12, 150).reward


def with_header(change):
    return lambda text: change(text.partition("\n")[0]) + "\n" + text.partition("\n")[2]


def as_r_writes(text, separator):
    """Text is in quotes, and each row begins with its name, which has no title."""
    header, *rows = re.sub(r"[A-Za-z_]+", r'"\g<0>"', text).replace(",", separator).splitlines()
    return "\n".join([header, *(f'"{i}"{separator}{row}' for i, row in enumerate(rows, 1))])


MESSES = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR alone": lambda text: text.replace("\n", "\r"),
    "header case and spaces": with_header(lambda line: line.title().replace("_", " ").replace(",", " , ")),
    "units in the header": with_header(lambda line: line.replace("cost", "Cost (EUR)")),
    "title rows": lambda text: 'Machine "B", state of 2026\n\n,,\n' + text,
    "empty rows": lambda text: text.replace("\n", "\n\n", 3).replace("\nworn", "\n,,,,,\nworn", 1) + "\n\n",
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "spaces": lambda text: text.replace(",", "  ").replace("\n", " \n"),
    "R's write.table": lambda text: as_r_writes(text, " "),
    "R's write.table with tabs": lambda text: as_r_writes(text, "\t"),
    "R's write.table with commas": lambda text: as_r_writes(text, ","),
    "an extra column": lambda text: text.replace("\n", ",remark\n"),
}


@pytest.mark.parametrize("mess", MESSES)
@pytest.mark.parametrize(("text", "result"), [(MODEL, solved), (LOG, fitted)], ids=["model", "log"])
def test_a_messy_file_gives_the_clean_result(saved, text, result, mess, caplog):
    clean = result(saved(text))
    assert result(saved(MESSES[mess](text))) == clean
    assert "warning" not in caplog.text


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,1,b,RUN,1,0,a", "line 2: 'RUN' and 'run' are read as two actions"),
        ("1,1,b,run.,1,0,a", "line 2: 'run.' and 'run' are read as two actions"),
        ("1,1,b,run,1,0,\uff41", "line 2: 'a' and '\uff41' are read as two states"),
        ("1,1,a,run,1,0,b", "line 2: state 'a' is not the step before's next_state, 'b'. Rows like this: 1."),
    ],
)
def test_a_likely_slip_in_a_log_gets_a_warning(saved, caplog, row, message):
    rows = ["episode,step,state,action,reward,cost,next_state", row, "1,0,a,run,1,0,b", "2,0,a,run,1,0,b"]
    assert brl.fit(brl.read_log(saved("\n".join(rows)), early_stops="ended")).logged_reward == 1.5
    assert message in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            HEADER + "a,x,a,0.5,1,0\n\na,x,a,0.49,1,0\n",
            r"line 2: probabilities of state 'a', action 'x' sum to 0.99",
        ),
        ("title\n" + HEADER + "a,x,a,1,1,0\n\na,y,a,1,lots,0\n", "line 5: reward is 'lots'"),
        (HEADER + "a,x,a,1,,0\n", "line 2: reward is empty"),
        (HEADER + "a,x,a,1,1,-2\n", "line 2: cost is '-2'"),
        (HEADER + "a,,a,1,1,0\n", "line 2: action is empty"),
        (HEADER + "a,x,A,1,1,0\n", "line 2: .*leads to state 'A', which has no available action"),
        (HEADER + "a,x,a,1,1,0\na,y,a,1,0,5,0\n", "line 3: 7 cells under a header of 6"),
        (HEADER + 'a,x,a,1,"1,500",0\n', "line 2: .*group thousands"),
        (
            HEADER.replace(",", ";") + "a;x;a;0,5;1;0\na;x;a;0,5;1;0\na;y;a;1;1.500;0\n",
            "line 4: .*mix decimal",
        ),
        (HEADER.replace("cost", "cots"), "rename it 'cost'"),
        (HEADER.replace("reward", "gain"), "line 1: no column named reward"),
        (HEADER.replace("cost", "Reward"), "both stand for 'reward'"),
        (HEADER + "a,#REF!,a,1,1,0\n", "line 2: action is '#REF!'"),
        ((HEADER + "a,x,a,1,,0\n").replace(",", " "), "line 2: 5 cells .* write an empty cell as NA"),
        (
            "Ann,ann@example.com,41\n",
            "line 1: no column named [a-z_, ]+; the first row looks like data[^@]*$",
        ),
        (HEADER + f"a,x,a,1,{'long' * 99},0\n", "line 2: reward is '.{0,60}'; "),
        (HEADER, "no rows"),
        ("", "no header"),
    ],
)
def test_a_wrong_model_is_refused_with_its_line_and_cause(saved, text, message):
    with pytest.raises(brl.InputError, match=message):
        brl.read_problem(saved(text), horizon=2, start="a")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_named(saved, encoding):
    with pytest.raises(brl.InputError, match="not UTF-8"):
        brl.read_problem(saved(HEADER + "Größe,x,Größe,1,1,0\n", encoding), horizon=2)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,1,a,x,1,0,a\n", "line 2: the episode begins at step 1"),
        ("1,0,a,x,1,0,a\n2,0,a,x,1,0,a\n1,0,a,x,1,0,a\n", "line 4: step 0 is repeated"),
        ("1,0,a,x,1,0,a\n1,1,a,x,1,0,a\n1,2,a,x,1,0,a\n", "line 4: step 2 does not fit a horizon of 2"),
        ("1,0.5,a,x,1,0,a\n", "line 2: step is '0.5'"),
    ],
)
def test_a_wrong_log_is_refused_with_its_line_and_cause(saved, rows, message):
    with pytest.raises(brl.InputError, match=message):
        brl.fit(saved("episode,step,state,action,reward,cost,next_state\n" + rows), 2)


def test_a_warm_start_outside_the_problem_is_refused(saved):
    problem = brl.read_problem(ROOT / "examples" / "machine.csv", 12, "new")
    with pytest.raises(brl.InputError, match=r"line \d+: the problem has no action 'mend'"):
        brl.learn(problem, 5, budget=5, warm_start=saved(LOG.replace("service", "mend")))


def test_data_frames_and_shuffled_rows_give_the_same_fit(saved):
    path = saved(LOG)
    assert fitted(pd.read_csv(path)) == fitted(pl.read_csv(path)) == fitted(path)
    shuffled = brl.fit(pd.read_csv(path).sample(frac=1, random_state=0), 12)
    assert shuffled.logged_reward == pytest.approx(brl.fit(path, 12).logged_reward)
    assert shuffled.policy.act(0, "new") == "run"


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_labels_stay_text_through_export(tmp_path, suffix):
    labels = ["007", "7", "NA", "Größe", "=1+1", "'=x", "a,b", 'say "hi"', "null"]
    problem = brl.Problem.from_arrays(np.eye(9)[:, None], np.arange(9)[:, None], None, 1, "NA", states=labels)
    brl.write_problem(problem, tmp_path / f"p{suffix}")
    assert brl.read_problem(tmp_path / f"p{suffix}").states == labels
    brl.solve(problem).policy.to_csv(tmp_path / "policy.csv")
    assert not any(re.search(r'(^|,)"?=', file.read_text(), re.M) for file in tmp_path.glob("*.csv"))


@settings(max_examples=30)
@given(seed=st.integers(0, 10**6), suffix=st.sampled_from([".csv", ".parquet"]))
def test_an_exported_problem_reads_back_the_same(tmp_path, seed, suffix):
    problem = brl.Problem.from_arrays(**random_arrays(seed, 2))
    brl.write_problem(problem, tmp_path / f"p{suffix}")
    again = brl.read_problem(tmp_path / f"p{suffix}")
    assert (again.horizon, again.cost_names, again.start.tolist()) == (
        problem.horizon,
        problem.cost_names,
        problem.start.tolist(),
    )
    assert all(map(np.array_equal, again._outcomes[1:], problem._outcomes[1:]))
    assert brl.solve(again).reward == brl.solve(problem).reward


@pytest.mark.parametrize("thirds", [["0.333333"] * 3, [repr(1 / 3 + 1e-15), repr(1 / 3), repr(1 / 3)]])
def test_rounded_probabilities_are_accepted(saved, thirds):
    problem = brl.read_problem(saved(HEADER + "".join(f"a,x,a,{p},3,0\n" for p in thirds)), horizon=100)
    assert brl.solve(problem).reward == pytest.approx(300, rel=1e-12)


@pytest.mark.parametrize("first", [0, 1])
def test_craam_style_files(saved, first):
    rows = [(0, 0, 0, 1, 1), (0, 1, 1, 1, 0), (1, 0, 1, 1, 5)]
    body = "".join(f'"{s + first}","{a + first}","{t + first}",{p},{r}\n' for s, a, t, p, r in rows)
    problem = brl.read_problem(
        saved('"idstatefrom","idaction","idstateto","probability","reward"\n' + body), 3, first
    )
    assert (problem.states, brl.solve(problem, 0).reward) == ([str(first), str(first + 1)], 10)


def test_transitions_in_the_wrong_order_are_refused():
    with pytest.raises(brl.InputError, match=r"\(S, A, S\).*swap"):
        brl.Problem.from_arrays(np.ones((2, 5, 5)) / 5, np.zeros((5, 2)), None, 3, 0)


@pytest.mark.slow
def test_a_long_chain_takes_memory_that_follows_its_rows(saved):
    path = saved(
        HEADER + "".join(f"{s},on,{(s + 1) % 50_000},1,1,1\n{s},stay,{s},1,0,0\n" for s in range(50_000))
    )
    solved(ROOT / "examples" / "machine.csv")
    tracemalloc.start()
    reward = brl.solve(brl.read_problem(path, horizon=10, start="0"), 4).reward
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert reward == pytest.approx(4)
    assert peak < 100e6


def test_categories_that_differ_only_in_case_get_a_warning(saved, caplog):
    brl.read_log(saved("region,action,reward\nSüd,a,1\nSüd,b,0\nsüd,a,1\n"), features=["region"])
    assert "line 4: 'Süd' and 'süd' are read as two regions" in caplog.text


def values_of(source, feature="x", **options):
    """The feature's distinct values, as a user's function is given them."""
    seen = set()
    log = brl.read_log(source, features=[feature], **options)
    brl.evaluate(log, lambda step, state: seen.add(state[feature]) or log.actions[0])
    return seen


def beside(x):
    return {"x": x, "action": ["a"] * len(x), "reward": [1] * len(x)}


@pytest.mark.parametrize("first", [np.int64(0), np.False_, False, 0, Decimal(0), np.float32(0)])
@pytest.mark.parametrize("form", [list, lambda x: np.array(x, object), lambda x: pd.Series(x, dtype=object)])
def test_the_first_value_of_a_column_does_not_round_the_others(first, form):
    column = form([first, 0.5, 0.5, 0.9])
    assert values_of(beside(column)) == {0, 0.5, 0.9}
    assert brl.fit({"state": [0] * 4, "action": [0] * 4, "reward": column}).logged_reward == pytest.approx(
        0.475
    )


def test_the_columns_that_pandas_gives_as_dictionaries_are_read_by_their_values():
    assert values_of(pd.DataFrame(beside([7, 9])).to_dict()) == {7, 9}


@pytest.mark.parametrize("space", ["\u00a0", "\u202f", " ", "'"])
def test_digits_that_are_grouped_by_spaces_are_numbers(saved, space):
    path = saved("x;action;reward\n3_257,42;a;1\n-1_000_000;a;1\n12,5;a;1\n".replace("_", space))
    assert values_of(path) == {3257.42, -1e6, 12.5}


@pytest.mark.parametrize("form", ["{} kg", "EUR {}", "₹{}", "({})", "{}/02/2026", "9:{:02}"])
def test_amounts_and_dates_are_not_silently_categories(form):
    cells = [form.format(each) for each in range(1, 29)]
    with pytest.raises(brl.InputError, match=r"row 0: x is .* unless you declare the column a category"):
        brl.read_log(beside(cells), features="x")
    assert values_of(beside(["36 months", "60 months"])) == {"36 months", "60 months"}


@pytest.mark.parametrize("role", ["state", "features", "categories"])
def test_booleans_stay_booleans_from_a_frame_and_from_its_files(tmp_path, role):
    member, mailed = np.random.default_rng(0).random((2, 400)) < 0.5
    frame = pd.DataFrame({"member": member, "action": mailed, "reward": member == mailed})
    frame.to_csv(tmp_path / "log.csv"), frame.to_excel(tmp_path / "log.xlsx")
    pl.DataFrame(frame.to_dict("list")).write_parquet(tmp_path / "log.parquet")
    options = {"features": {"member": str}} if role == "categories" else {role: "member"}
    sources = [frame, *sorted(tmp_path.iterdir())]
    for source, other in zip(sources, sources[1:] + sources[:1], strict=True):
        log = brl.read_log(source, cost={True: 1, False: 0}, **options)
        rule = brl.evaluate(log, lambda step, state: bool(state if role == "state" else state["member"]))
        assert rule.reward == pytest.approx(1, abs=0.01)
        policy = brl.fit(log).policy
        for value in (False, True):
            assert policy.act(0, value if role == "state" else {"member": value}) is value
        assert np.mean(policy.assign(other) == member) > 0.99


def test_a_missing_boolean_is_missing(saved):
    assert values_of(saved("x,action,reward\nTRUE,a,1\nNA,a,1\nFALSE,a,1\n")) == {True, None, False}
    assert values_of(pd.DataFrame(beside(pd.array([True, None, False])))) == {True, None, False}


@pytest.mark.parametrize(
    "times",
    [
        np.array(["2026-03-02", "2026-03-01"], "datetime64[s]"),
        np.array([2, 1], "timedelta64[s]"),
        pd.to_datetime(["2026-03-02", "2026-03-01"], utc=True),
        *(pd.period_range("2025-12-25", periods=2, freq=each)[::-1] for each in "YQMWDh"),
    ],
)
def test_times_and_periods_order_an_episode_that_a_uuid_names(times):
    frame = pd.DataFrame({"episode": uuid.UUID(int=7), "time": times, "state": ["second", "first"]})
    frame = frame.assign(action="a", reward=1, unused=times, tags=[["a"], {"b": 1}])
    assert brl.fit(frame).policy.horizon == 2
    with pytest.raises(brl.InputError, match="row 0: step 1 does not fit"):
        brl.fit(frame, horizon=1)


def test_intervals_are_states_and_decimals_are_actions():
    ages, prices = pd.cut([20, 20, 50, 50] * 20, [0, 30, 99]), [Decimal("0.10"), Decimal("2.00")] * 40
    frame = pd.DataFrame({"age": ages, "action": prices, "reward": [1, 0, 0, 1] * 20})
    for role, state in (("state", lambda age: age), ("features", lambda age: {"age": age})):
        fitted = brl.fit(brl.read_log(frame, cost={each: each for each in prices}, **{role: "age"}))
        assert [fitted.policy.act(0, state(age)) for age in ages.categories] == [0.1, 2]
        assert fitted.costs[0] == pytest.approx(1.05)


def test_a_parquet_folder_is_read_without_its_checksums(tmp_path):
    for state in "ab":
        (part := tmp_path / "log.parquet" / f"state={state}").mkdir(parents=True)
        columns = {"episode": [b"\xff" * 15 + state.encode()], "action": ["x"], "reward": [ord(state)]}
        pl.DataFrame(columns).write_parquet(part / "part-0.parquet")
        (part / ".part-0.parquet.crc").write_text("crc"), (part.parent / "_SUCCESS").touch()
    log = brl.read_log(tmp_path / "log.parquet")
    assert (log.states, log.episodes, brl.fit(log).logged_reward) == (["a", "b"], 2, 97.5)


def test_a_categorical_is_a_category_and_a_named_index_is_a_column():
    frame = pd.DataFrame({"episode": [1, 1, 2, 2], "step": [0, 1, 0, 1], "reward": 1, "zone": [7, 9, 7, 7]})
    frame = frame.assign(action=frame.zone, price=frame.zone, code=frame.zone.astype(str))
    frame = frame.astype(dict.fromkeys(["zone", "action", "price", "code"], "category"))
    log = brl.read_log(
        frame.set_index("episode").drop(columns="step"), features=["zone", "code"], cost="price"
    )
    assert (log.states, log.actions) == (brl.Features({"zone": [7, 9], "code": str}), [7, 9])
    assert (log.episodes, brl.read_log(frame.set_index(["step", "episode"]), state="zone").horizon) == (2, 2)


@pytest.mark.parametrize("others", [1.5, "north", "=1+1"])
@pytest.mark.parametrize(
    ("cell", "message"), [("#DIV/0!", "x is '#DIV/0!'"), ("=B2*2", "x is a formula with no stored value")]
)
def test_a_sheets_errors_and_formulas_with_no_value_are_refused(tmp_path, others, cell, message):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Data")
    for row in (["Title"], ["action", "reward", "y", "x"], *(["a", 1, 2, x] for x in (cell, others, others))):
        sheet.append([None, *row])
    book.save(path := tmp_path / "log.xlsx")
    with pytest.raises(brl.InputError, match=f"sheet 'Data', row 3: {message}"):
        brl.read_log(path, features="x")
    assert values_of(path, "y") == {2}


def test_labels_that_look_the_same_are_one(saved):
    log = brl.read_log(
        saved("state,action,reward\nnew,café,1\nnew\0,cafe\u0301,1\nold\u200b,tea,1\nold,tea,1\n")
    )
    assert (log.actions, log.states) == (["café", "tea"], ["new", "old"])
    assert values_of(saved("x,action,reward\nweb\0,a,1\nweb,a,1\n")) == {"web"}


def test_values_that_would_overflow_are_refused_with_their_line(tmp_path):
    (tmp_path / "machine.csv").write_text(MODEL + "worn,forbidden,worn,1,1e308,1e308\n")
    with pytest.raises(brl.InputError, match=r"line 16: .* beyond 1e\+100"):
        brl.read_problem(tmp_path / "machine.csv", 12, "new")


def test_a_models_columns_that_are_not_read_are_named(tmp_path, caplog):
    def read_with(titles, cells):
        header, *rows = MODEL.splitlines()
        lines = [f"{header},{titles}", *(f"{row},{cells}" for row in rows)]
        (tmp_path / "machine.csv").write_text("\n".join(lines))
        brl.read_problem(tmp_path / "machine.csv", 12, "new")

    read_with("Notes", "fine")
    assert not caplog.text
    read_with("terminal_reward,discount", "5,0.9")
    assert "['terminal_reward', 'discount']. Give the discount to solve" in caplog.text
