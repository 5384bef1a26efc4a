"""Every format gives the same log, and a file that would not fit is refused before it is read."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from site_logs import steps

import cfrl
from cfrl.problems import as_problem
from cfrl.problems.logs import formats

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

ROWS = pd.DataFrame(
    {
        "episode": [1, 1, 2],
        "step": pd.to_datetime(["2024-02-01", "2024-01-31", "2024-01-01"]),
        "state": ["Süd", "NA", "007"],
        "action": [1, 0, 1],
        "reward": [0.1, -2.0, 3.0],
        "terminated": [True, False, True],
    }
)
STEPS = [("NA", 0, -2, "Süd", False), ("Süd", 1, 0.1, None, True), ("007", 1, 3, None, True)]


@pytest.mark.parametrize("name", ["a.csv.gz", "a.CSV.bz2", "a.tsv.xz", "a.jsonl", "a.jsonl.gz", "a.xlsx"])
def test_each_format(tmp_path, name):
    path = tmp_path / name
    if ".jsonl" in name:
        ROWS.to_json(path, orient="records", lines=True, date_format="iso")
    elif ".xlsx" in name:
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"About": ["these rows"]}).to_excel(book, sheet_name="Notes")
            ROWS.to_excel(book, sheet_name="Rows", startrow=2, startcol=1, index=False)
    else:
        ROWS.to_csv(path, sep="\t" if ".tsv" in name else ",", index=False)
    assert steps(as_problem(path).logs[0]) == STEPS
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=name):
        cfrl.read_log(path)


@pytest.mark.parametrize(
    ("name", "encoding"), [("a.csv", "cp1252"), ("a.txt", "utf-16"), ("a.csv.gz", "utf-16")]
)
def test_an_encoding_is_named_and_never_guessed(tmp_path, name, encoding):
    ROWS.to_csv(path := tmp_path / name, encoding=encoding, index=False)
    with pytest.raises(ValueError, match=r"not UTF-8.* encoding="):
        as_problem(path)
    assert steps(as_problem(path, {"encoding": encoding}).logs[0]) == STEPS


def test_long_ids_are_never_rounded(tmp_path):
    ids = [2**60 + 1, 2**60 + 3]
    table = pa.table({"state": ids, "action": [0, 0], "reward": [0, 1], "next_state": [ids[1], None]})
    parquet.write_table(table.append_column("terminated", [[False, True]]), tmp_path / "a.parquet")
    assert cfrl.read_log(tmp_path / "a.parquet").next_state.tolist() == [1, -1]
    with pytest.raises(ValueError, match=r"column 'next_state': .* rounded"):
        cfrl.read_log(table.to_pandas().assign(terminated=[False, True]))


def test_the_types_of_arrow(tmp_path):
    frame = pd.DataFrame(
        {
            "episode": [b"\xff\x00", b"\xff\x00", b"\xfe"],
            "step": pd.PeriodIndex(["2024-02", "2024-01", "2024-01"], freq="M"),
            "state": [Decimal("1.0000000000"), Decimal("0E-10"), Decimal(2)],
            "action": pd.Categorical(["b", "a", "b"]),
            "reward": [Decimal("0.125"), Decimal("0E-10"), Decimal(3)],
            "terminated": [True, False, True],
            "extra": [[1], [2], [3]],
        }
    )
    frame.to_parquet(tmp_path / "a.parquet")
    frame.assign(step=frame.step.dt.start_time.dt.date).to_parquet(tmp_path / "b.parquet")
    frame.assign(step=frame.step.dt.start_time.dt.tz_localize("UTC")).to_parquet(tmp_path / "c.parquet")
    paths = list(tmp_path.iterdir())
    for source in (frame, *paths, *(pd.read_parquet(path, dtype_backend="pyarrow") for path in paths)):
        expected = [(2, "b", 3, None, True), (0, "a", 0, 1, False), (1, "b", 0.125, None, True)]
        assert steps(cfrl.read_log(source)) == expected


@pytest.mark.skipif(not hasattr(pa.MemoryPool, "total_bytes_allocated"), reason="needs a later PyArrow")
@pytest.mark.parametrize("ends", [None, "every"])
def test_a_text_that_repeats_in_an_unused_column_is_not_spelt_out(tmp_path, ends):
    zeros = np.zeros(20_000, np.int32)
    note = pa.DictionaryArray.from_arrays(zeros, ["x" * 10_000])
    columns = {"state": zeros, "action": zeros, "reward": zeros, "terminated": zeros + 1, "note": note}
    parquet.write_table(pa.table(columns), path := tmp_path / "a.parquet", store_schema=False)
    pool = pa.default_memory_pool()
    before = pool.total_bytes_allocated()
    tracemalloc.start()
    assert len(cfrl.read_log(path, ends=ends)) == len(zeros)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + pool.total_bytes_allocated() - before < 50e6


def test_the_limits_of_each_format(tmp_path, monkeypatch):
    ROWS.to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(formats, "MAX_ROWS", 2)
    with pytest.raises(ValueError, match=r"has 3 rows .* the limits"):
        cfrl.read_log(tmp_path / "a.parquet")

    with pd.ExcelWriter(tmp_path / "a.xlsx", engine="openpyxl") as book:
        ROWS.to_excel(book)
        book.sheets["Sheet1"]["XFD1048576"] = 1
    with pytest.raises(ValueError, match="spans 17,179,869,184 cells"):
        cfrl.read_log(tmp_path / "a.xlsx")

    (tmp_path / "a.jsonl").write_text("".join(f'{{"k{key}": 1}}\n' for key in range(30)))
    monkeypatch.setattr(formats, "MAX_COLUMNS", 20)
    with pytest.raises(ValueError, match="more than 20 keys"):
        cfrl.read_log(tmp_path / "a.jsonl")


def test_a_place_in_each_format_is_named(tmp_path):
    wrong = ROWS.assign(reward=[0, "lots", 0])
    wrong.to_excel(tmp_path / "a.xlsx", index=False)
    wrong.to_json(tmp_path / "a.jsonl", orient="records", lines=True, date_format="iso")
    (tmp_path / "b.jsonl").write_text('{"state": 1}\n\n{"state": \n')
    with pd.ExcelWriter(tmp_path / "b.xlsx") as book:
        for name in ("North", "South"):
            ROWS.to_excel(book, sheet_name=name)
    places = {"a.xlsx": "row 3, column 'reward'", "a.jsonl": "row 2, column", "b.jsonl": "line 3 is not"}
    for name, place in (places | {"b.xlsx": "'North', 'South'"}).items():
        with pytest.raises(ValueError, match=place):
            cfrl.read_log(tmp_path / name)
