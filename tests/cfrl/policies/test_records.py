"""The forms in which a user may hand a policy from logs its records."""

import numpy as np
import pandas as pd
import pytest

from cfrl.policies.records import LEFT_TO_PRACTICE, as_records

FRAME = pd.DataFrame({"note": ["x", "y"], "Risk": [2, 3], "ward": ["A", "B"]}, index=[7, 9])


@pytest.mark.parametrize(
    "record",
    [
        ("A", 2),
        ["A", 2],
        np.array(["A", 2], object),
        {"risk": 2, "Ward ": "A", "note": None},
        FRAME.iloc[0],
        next(FRAME.itertuples()),
    ],
    ids=type,
)
def test_one_record_is_put_in_the_order_of_the_columns(record):
    records = as_records(record, ["ward", "risk"])
    assert [list(cells) for cells in records.cells] == [["A"], [2]]
    assert records.answer(np.array([1]), ["wait", "treat"], None, "action") == "treat"
    assert records.answer(np.array([LEFT_TO_PRACTICE]), ["wait", "treat"], "ask", "action") == "ask"


def test_a_frame_is_answered_with_a_series_that_has_its_index():
    records = as_records(FRAME, ["ward", "risk"])
    answers = records.answer(np.array([LEFT_TO_PRACTICE, 0]), [("low", 1), ("high", 2)], None, "dose")
    assert (answers.name, answers.to_dict()) == ("dose", {7: None, 9: ("low", 1)})


@pytest.mark.parametrize(
    "record", ["A", ("A", 2, 3), [["A", 2], ["B", 3]], {"ward": "A"}, {}, FRAME.assign(RISK=1)], ids=type
)
def test_a_record_without_each_column_once_is_refused(record):
    with pytest.raises(ValueError, match="observation must"):
        as_records(record, ["ward", "risk"])
