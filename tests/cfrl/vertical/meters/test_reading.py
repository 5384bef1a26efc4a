from datetime import datetime, timedelta

import numpy as np
import pytest

from cfrl.vertical import read_profiles

KW = np.arange(48) * 0.25 + 0.125
START = datetime(2024, 3, 12)


def rows(form="%Y-%m-%d %H:%M", start=START, minutes=60, kw=KW):
    return [f"{start + timedelta(minutes=minutes * i):{form}},{value}" for i, value in enumerate(kw)]


def text(lines, header="time,kW"):
    return "\n".join([header, *lines]) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(home, pv=None, **options):
        (tmp_path / "home.csv").write_bytes(home.encode())
        (tmp_path / "pv.csv").write_bytes((home if pv is None else pv).encode())
        return read_profiles([tmp_path / "home.csv"], tmp_path / "pv.csv", **options).loads["home"].ravel()

    return read


CLEAN = text(rows())
SPELLINGS = ["%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%Y/%m/%d %H:%M"]
SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": text('{},"{}"'.format(r[:16], r[17:].replace(".", ",")) for r in rows()),
    "tabs": CLEAN.replace(",", "\t"),
    "title": "Load over time, 2024\nExported,2024-04-01 10:00\n\n" + CLEAN,
    "a title with a date and a number": "Exported,2024-04-01,meter,1234\nHouse 7\n" + CLEAN,
    "a title with kW over another column": "Peak,12 kW\n"
    + text((r.replace(",", ",9,") for r in rows()), "t,V,kW"),
    "a row of units": text((f"{row},ok" for row in rows()), "time,load,state\n,kW"),
    "weekdays": text(rows("%a %d %b %Y %H:%M")),
    "blank rows": CLEAN.replace("\n", "\n\n , \n"),
    "the unit in words": text(("7," + row for row in rows()), "meter,time,Kilowatts"),
    "no header": "\n".join(f"{row} kW" for row in rows()),
    "newest first": text(rows()[::-1]),
    "kW first": text((",".join(row.split(",")[::-1]) for row in rows()), "KW,Time"),
    "more columns": text((f"7,{row},230" for row in rows()), "meter,time,Load (kW),volts"),
    "date and time apart": text(rows("%Y-%m-%d,%H:%M"), "date,time,kW"),
    "midnight without a time": CLEAN.replace(" 00:00", ""),
    "month names": text(rows("%d %b %Y %H:%M")),
    "american month names": text(rows('"%B %d, %Y %H:%M"')),
    "quarter hours": text(rows(minutes=15, kw=(KW[:, None] + [-0.1, 0.1, 0.05, -0.05]).ravel())),
    **{form: text(rows(form)) for form in SPELLINGS},
}


@pytest.mark.parametrize("saved", SAVED)
def test_files_as_people_save_them_read_as_the_clean_one(read, saved):
    np.testing.assert_allclose(read(SAVED[saved], CLEAN), KW)


def test_september_may_have_four_letters(read):
    np.testing.assert_array_equal(read(text(rows("%d Sept %Y %H:%M"))), KW)


def test_pv_may_dip_below_zero_but_not_have_the_wrong_sign(read):
    np.testing.assert_array_equal(read(CLEAN, text(rows(kw=KW - 1))), KW)
    with pytest.raises(ValueError, match=r"pv.csv, line 49: the PV output is mostly negative"):
        read(CLEAN, text(rows(kw=-KW)))


def test_partial_days_at_the_ends_are_left_out(read):
    np.testing.assert_array_equal(read(text(rows(start=START + timedelta(hours=20)))), KW[4:28])


def test_an_ambiguous_date_needs_the_option(read):
    home = text(rows("%d/%m/%Y %H:%M", datetime(2024, 2, 1)))
    with pytest.raises(ValueError, match=r"home.csv, line 2: the date '01/02/2024' is ambiguous.*day-first"):
        read(home)
    np.testing.assert_array_equal(read(home, dates="day-first"), KW)


def changed(row, line):
    lines = rows()
    lines[row : row + 1] = line
    return text(lines)


@pytest.mark.parametrize(
    ("home", "message"),
    [
        (changed(5, []), "line 7: there is a gap: expected 2024-03-12 05:00, found 2024-03-12 06:00"),
        (changed(5, rows()[4:6]), "line 7: 2024-03-12 04:00 is a duplicate"),
        (changed(5, ["2024-03-12 04:30,1"]), "line 7: 2024-03-12 04:30 is out of step"),
        (changed(0, ["2024-03-12 00:00,n/a"]), "line 2: 'n/a' is not a number"),
        (changed(5, ["2024-03-12 05:00,"]), "line 7: '' is not a number"),
        (changed(5, ["2024-03-12 05:00,1e999"]), "line 7: '1e999' is not a number"),
        (changed(5, ["2024-03-12 05:00,1,5"]), "line 7 has more than 2 cells"),
        (changed(5, ['2024-03-12 05:00,"1,5"']), "line 7: '1,5' has another decimal mark"),
        (changed(5, ["2024-02-30 05:00,1"]), "line 7: .* is not a time"),
        (changed(0, ["2024-02-30 00:00,1"]), "line 2: .* is not a time"),
        (changed(5, ["2024-03-12 05:00Z,1"]), "line 7: either every time"),
        (CLEAN + "Total,12\n", "line 50: 'Total' is not a time"),
        (text(rows(kw=['"1,234"'] * 48)), "line 2: '1,234' is ambiguous"),
        (text([*rows()[:5], "2024-03-12 05:00,1,5"], "a,b,c\ntime,load"), "line 8 has more than 2 cells"),
        (changed(24, ["time,kW", rows()[24]]), "line 26: 'time' is not a time"),
        (text(f"2024-03-12 {hour}:00,1" for hour in range(1, 25)), "line 25: 24:00 .* ends"),
        (
            text((f"{row},{i % 3}" for i, row in enumerate(rows())), "time,a,b"),
            "line 1: cannot tell which column",
        ),
        (text(rows(minutes=120)), "line 3: the readings are 2:00:00 apart"),
        (text(rows(start=START + timedelta(minutes=30))), "line 2: .* do not line up with the full hours"),
        (text(rows()[:5]), "does not cover one whole day"),
        (text(["45363.5,1"]), "serial numbers"),
        ("", "has no row with a time"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_fault_is_reported_with_its_file_and_line(read, home, message):
    with pytest.raises(ValueError, match=f"home.csv.*{message}"):
        read(home)


def test_files_are_cut_to_their_common_days(read):
    with pytest.warns(
        UserWarning, match="cut to their common 1 day, 2024-03-13 to 2024-03-13: .*home.csv has 2"
    ):
        np.testing.assert_array_equal(read(CLEAN, text(rows(start=START + timedelta(days=1)))), KW[24:])
    with pytest.raises(ValueError, match="no whole day in common"):
        read(CLEAN, text(rows(start=START + timedelta(days=2))))
