"""Rows are linked only as the table states; what it leaves open is refused with the option that helps."""

import pandas as pd
import pytest
from site_logs import steps

import cfrl

TAIL = "state,action,reward,terminated"


@pytest.mark.parametrize("name", ["timestamp", "x7"])
def test_the_newest_row_first(read, name):
    rows = ["1,c,2024-01-03,2,0,1,1", "1,b,2024-01-02,1,0,0,0", "1,a,2024-01-01,0,0,0,0"]
    text = " / ".join([f"episode,note,{name},{TAIL}", *rows])
    with pytest.raises(ValueError, match=f"columns={{'step': '{name}'}}"):
        read(text)
    assert read(text, columns={"step": name}).next_state.tolist() == [1, 2, -1]
    with pytest.raises(ValueError, match="line 3: this row comes after its episode has terminated"):
        read(text, columns={"step": None})
    with pytest.raises(ValueError, match="line 3: this row comes after its episode has terminated"):
        read(f"episode,{TAIL} / 1,2,0,1,1 / 1,1,0,3,0 / 1,0,0,2,0")


def test_pumps_sorted_by_date(read):
    rows = ["A,2024-01-01,0,0,0,0", "B,2024-01-01,5,0,0,0", "A,2024-01-02,1,0,1,1", "B,2024-01-02,6,0,1,1"]
    text = " / ".join([f"pump,date,{TAIL}", *rows])
    for columns in ({}, {"step": "date"}):
        with pytest.raises(ValueError, match=r"columns={'episode': 'pump'}|columns={'episode': \.\.\.}"):
            read(text, columns=columns)
    with pytest.raises(ValueError, match=r"line 3, column 'date': .* no later"):
        read(text, columns={"episode": None, "step": "date"})
    log = read(text, columns={"episode": "pump", "step": "date"})
    assert log.next_state.tolist() == [1, -1, 6, -1]


def test_a_column_of_any_name_may_hold_the_ends(read):
    text = f"{TAIL},stop / 0,0,0,0,0 / 1,0,0,0,1 / 0,0,0,0,0 / 1,0,1,1,0"
    with pytest.raises(ValueError, match=r"columns={'truncated': 'stop'}"):
        read(text)
    with pytest.raises(ValueError, match="'truncateds'"):
        read(text.replace("stop", "truncateds"))
    assert read(text, columns={"episode": None, "step": None}).next_state.tolist() == [1, 0, 1, -1]


def test_columns_that_cannot_matter_are_passed_over(read):
    text = f",site,who,empty,{TAIL} / 0,n,a,,0,0,0,0 / 1,n,a,,1,0,1,1 / 2,n,b,,0,0,0,0 / 3,n,b,,2,0,1,1"
    assert read(text).next_state.tolist() == [1, -1, 2, -1]


def chain(episodes=50):
    rows = [(e, s, s, 0, float(s == 3), s + 1, s == 3) for e in range(episodes) for s in range(4)]
    return pd.DataFrame(
        rows, columns=["episode", "step", "state", "action", "reward", "next_state", "terminated"]
    )


@pytest.mark.parametrize("lacking", [[], ["step"], ["episode"], ["episode", "step"]])
@pytest.mark.parametrize("how", ["shuffled", "reversed"])
def test_the_starts_of_a_buffer_out_of_order_are_unknown(lacking, how):
    rows = chain().drop(columns=lacking)
    assert cfrl.read_log(rows).starts_known
    log = cfrl.read_log(rows.sample(frac=1, random_state=0) if how == "shuffled" else rows[::-1])
    assert log.starts_known == (not lacking)
    assert sorted(set(steps(log))) == [(s, 0, float(s == 3), s + 1, s == 3) for s in range(4)]


def test_one_time_limit_explains_the_breaks_of_a_chain():
    log = cfrl.read_log(chain().query("step < 3").drop(columns=["episode", "step"]))
    assert log.starts_known
    assert log.state[log._first].tolist() == [0] * 50


@pytest.mark.parametrize("lacking", [[], ["step"], ["episode"], ["episode", "step"]])
@pytest.mark.parametrize("padding", [(0, 0.0, 1), (1, 1.0, 1)])
def test_padding_is_refused(lacking, padding):
    episode = [(0, 0.0, 0), (1, 1.0, 1), padding, padding]
    rows = [(e, t, s, 0, r, end) for e in range(3) for t, (s, r, end) in enumerate(episode)]
    frame = pd.DataFrame(rows, columns=["episode", "step", *TAIL.split(",")]).drop(columns=lacking)
    with pytest.raises(ValueError, match="row 2: this row comes after its episode has terminated"):
        cfrl.read_log(frame)


def test_one_patient_may_have_several_stays(read):
    log = read(f"episode,{TAIL} / a,0,0,0,0 / a,1,0,1,1 / a,0,0,0,0 / a,2,0,1,1")
    assert (log.next_state.tolist(), log._first.sum()) == ([1, -1, 2, -1], 2)
    assert len(read(f"episode,{TAIL} / a,0,0,0,1 / a,1,0,0,1 / b,1,0,1,1")) == 3


def test_a_log_must_say_where_its_episodes_end(read):
    text = "episode,state,action,reward / a,0,0,0 / a,1,0,1 / b,2,0,0 / b,3,0,2"
    with pytest.raises(ValueError, match=r"no column 'terminated'.*ends='last'.*ends='every'"):
        read(text)
    last = [(0, 0, 0, 1, False), (1, 0, 1, None, True), (2, 0, 0, 3, False), (3, 0, 2, None, True)]
    assert steps(read(text, ends="last")) == last
    assert read(text, ends="every").terminated.tolist() == [True] * 4
    with pytest.warns(RuntimeWarning, match="dropped the last step of 2"):
        assert steps(read(text, columns={"terminated": None})) == last[::2]
    with pytest.raises(ValueError, match="ends='last' needs the column"):
        read("state,action,reward / 0,0,0 / 1,0,1", ends="last")
    assert len(read("time,state,action,reward / 9,0,0,0 / 7,1,0,1", ends="every")) == 2


def test_ends_respects_what_the_table_states(read):
    text = "episode,state,action,reward,truncated / a,0,0,1,1 / a,1,,, / b,2,0,2,0 / b,3,,,"
    assert steps(read(text, ends="last")) == [(0, 0, 1, 1, False), (2, 0, 2, 3, True)]
    with pytest.raises(ValueError, match="line 2, column 'terminated': the row does not terminate"):
        read(f"{TAIL} / 0,0,0,0 / 1,0,1,1", ends="every")
    with pytest.raises(ValueError, match="ends='last' needs the rows in order"):
        cfrl.read_log(chain()[::-1].drop(columns=["step", "terminated"]), ends="last")


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%d/%m/%Y", "%m/%d/%y", "%m.%Y", "%b-%y", "%Y/%m/%d"),
        *("%d-%b-%y", "%a, %d %b %Y %H:%M:%S", "%m/%d/%Y %I:%M %p", "%Y%m%d", "%d.%m.%y %H:%M", "%Y-W%V"),
    ],
)
def test_dates_as_people_write_them(tmp_path, form):
    times = pd.to_datetime(["2024-01-31 13:00", "2023-12-02 01:00", "2024-10-01 00:00", "2024-02-15 09:00"])
    frame = pd.DataFrame({"step": times.strftime(form), "state": [1, 0, 3, 2], "episode": 1, "action": 0})
    frame.assign(reward=0).to_csv(tmp_path / "log.csv", index=False)
    assert cfrl.read_log(tmp_path / "log.csv", ends="last").state.tolist() == [0, 1, 2, 3]


def test_dates_whose_order_depends_on_where_the_day_stands(read):
    text = "episode,step,state,action,reward / 1,01/02/2024,0,0,0 / 1,{},1,0,0"
    assert read(text.format("01/01/2024"), ends="last").state.tolist() == [1, 0]
    with pytest.raises(ValueError, match="may have the day or the month first"):
        read(text.format("02/01/2024"), ends="last")
