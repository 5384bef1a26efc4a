"""Files as utilities and loggers export them: each gives the true kW, or names the option that does."""

import argparse
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from cfrl.cli import meters
from cfrl.vertical import Meter, read_profiles
from cfrl.vertical.meters.reading import read_meter

KW = 1 + np.arange(48) * 7 % 5 + 8.0 * (np.arange(48) % 24 == 12)
START, BERLIN = datetime(2024, 1, 13), ZoneInfo("Europe/Berlin")
T = "{t:%Y-%m-%d %H:%M}"


def export(header, row=T + ",{kwh}", minutes=15, start=START, without=()):
    """Return a file of `KW`. A row may use its start `t`, its `end`, its `last` minute, and the reading."""
    lines, total, step = [header], 12000.0, timedelta(minutes=minutes)
    for i, kw in enumerate(np.repeat(KW, 60 // minutes).tolist()):
        t, kwh = start + i * step, kw * minutes / 60
        times = {"t": t, "end": t + step, "last": t + step - timedelta(minutes=1), "late": t + step / 70}
        times |= (
            {"local": t.astimezone(BERLIN), "local_end": (t + step).astimezone(BERLIN)} if t.tzinfo else {}
        )
        serials = {"unix": t.replace(tzinfo=UTC).timestamp(), "excel": 45304 + i * minutes / 1440, "i": i}
        if i not in without:
            lines.append(
                row.format(kw=kw, w=1000 * kw, kwh=kwh, wh=1000 * kwh, total=total, **times, **serials)
            )
        total += kwh
    return "\n".join(lines) + "\n"


@pytest.fixture
def save(tmp_path):
    def save(text, name="a.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return save


KWH = "kWh|kW·h|kW h|kW-h|kWhr|energyKwh|energykWh|KWH/hh (per half hour)|kwh_total|kilowatt hours|E/kWh"
STATED = {
    **{name: export(f"time,{name}") for name in KWH.split("|")},
    **{name: export(f"time,{name}", T + ",{w}") for name in ("PowerW", "power_w", "P [W]", "Watts", "L1 W")},
    **{name: export(f"time,{name}", T + ",{kw}") for name in ("kWh/h", "kW hourly", "loadkW")},
    **{name: export(f"time,{name}") for name in ("KWHs", "usagekwh", "ENERGYKWH", "кВт·ч", "Energie (kWu)")},
    "Wh": export("Date/Time,Energy Produced (Wh)", T + ",{wh}"),
    "a column of units": export("time,value,unit", T + ",{kwh},kWh"),
    "units without a header": export("", T + ",{wh},Wh"),
    "a unit in the cell": export("time,value", T + ",{kwh} kWh"),
    "a title": export("Energy in kWh\ntime,value"),
    "a padded title": export("Unit,kWh,\ntime,id,value", T + ",7,{kwh}"),
    "a title in W": export("The unit is W\ntime,value", T + ",{w}"),
    "a title of two rows": export(
        "Point;From;To;Quantity;Unit\n123;13/01/2024;15/01/2024;Active energy;W\nStamp;Value", T + ";{w:.0f}"
    ),
    "an address": export("George W Bush\nAddress,123 W Main St\nTariff 0.3 EUR/kWh\ntime,kW", T + ",{kw}"),
    "a header over a title": export("Installed,12 kW\ntime,W", T + ",{w}"),
    "a short second header": export("time,kWh,status\nUTC,import"),
    "a padded first header": export("time,Energy (kWh),\nUTC,import"),
    "three headers": export("time,kWh\nlocal,import\n-,meter A"),
    "ends": export("interval_end,kW", "{end:%Y-%m-%d %H:%M},{kw}", 60),
    "ends in the title": export("Hour ending\ntime,kW", "{end:%Y-%m-%d %H:%M},{kw}", 60),
    "ends, newest first": "\n".join(
        ["Read Date and End Time,kWh", *export("", "{end:%d-%m-%Y %H:%M},{kwh}").splitlines()[::-1]]
    ),
    "00:00 for 24:00": export("date,end,kWh", "{t:%Y-%m-%d},{end:%H:%M},{kwh}"),
    "00:00 to 00:29": export(
        "Name,A\n\nTYPE,DATE,START TIME,END TIME,USAGE,UNITS,COST",
        "Electric usage,{t:%Y-%m-%d},{t:%H:%M},{last:%H:%M},{kwh},kWh,{i}",
        30,
    ),
    "start and end": export("Consumption (kWh), Cost (p), Start, End", "{kwh}, {i}, {t}Z, {end}Z", 30),
    "end and start": export("To,From,kWh", "{end},{t},{kwh}", 30),
    "a range": export("period,kWh", T + " - {end:%H:%M},{kwh}"),
    "one column varies": export("In kW\nmeter,time,a,b", "17," + T + ",0,{kw}"),
    "import varies": export("time,Export kWh,Import kWh,Price per kWh", T + ",0,{kwh},{i}"),
    "a rate beside a unit": export("time,Usage,Unit,Rate", T + ",{kwh},kWh,{i}"),
    "numbered rows": export("Energy in kWh\nNo.,time,Consumption", "{i}," + T + ",{kwh}"),
    "a date of export": export("exported,time,kW", "2024-02-01 10:00," + T + ",{kw}"),
    "a remark of two lines": export("end,kWh,note", "{end},{kwh},ok").replace(",ok", ',"new\nmeter"', 1),
    "13 s late": export("time,kWh", "{late},{kwh}"),
    "a step that changes": export("time,kWh", minutes=30, without=range(48, 96))
    + export("", without=range(96)),
    "ends, and a step that changes": export("end,kWh", "{end},{kwh}", 15, without=range(100, 192))
    + export("", "{end},{kwh}", 60, without=range(25)),
}


@pytest.mark.parametrize("name", STATED)
def test_what_a_file_states_is_honoured(save, name):
    days = read_meter(save(STATED[name]))
    np.testing.assert_allclose(days.kw.ravel(), KW)
    assert str(days.dates[0]) == "2024-01-13"


BOTH_WAYS = export("time,kWh,direction", f"{T},{{kwh}},import\n{T},0.5,export", 30)
UNSTATED = {
    "columns": (export("time,a,b", T + ",{i},{kw}"), "give column=", {"column": "B", "unit": "kW"}),
    "a column's number": (export("", T + ",{i},{kw}"), "give column=", {"column": 3, "unit": "kW"}),
    "a row number beside a steady load": (
        export("row,time,Limit kW,value", "{i}," + T + ",9,{kw}"),
        "give column=",
        {"column": "value", "unit": "kW"},
    ),
    "power and energy": (export("time,kWh,kW", T + ",{kwh},{kw}"), "give column=", {"column": "kW"}),
    "amperes": (
        export("time,Current (A)", T + ",{kwh}"),
        "cannot tell which column.*Current",
        {"column": 2, "unit": "kW", "scale": 4},
    ),
    "two columns named Units": (
        export("time,value,Units,Units", f"{T},{{kwh}},kWh,metric\n{T},0.5,kVArh,metric"),
        "where=.*3 .'Units'. holds 'kWh', 'kVArh'",
        {"where": "3=kWh"},
    ),
    "an overflow": (
        export("time,kWh").replace("01:15,0.75", "01:15,4294967.295"),
        "line 7: '4294967.295' is not a number that a meter reads",
        {"gaps": "interpolate"},
    ),
    "a leap": (
        export("time,kWh").replace("01:15,0.75", "01:15,16777215"),
        "line 7: '16777215' is not a number that a meter reads",
        {"gaps": "interpolate"},
    ),
    "a repeated header": (
        export("time,kWh", without=range(96, 192)) + export("time,kWh", without=range(96)),
        "line 98: 'time' is not a time.*gaps=",
        {"gaps": "drop"},
    ),
    "two energies": (export("time,Home kWh,PV kWh", T + ",{kwh},{i}"), "column=", {"column": "Home kWh"}),
    "both ways": (
        BOTH_WAYS,
        "where=.*3 .'direction'. holds 'import', 'export'",
        {"where": {"direction": "import"}},
    ),
    "two units": (export("Power in kW, energy in kWh\ntime,value"), "kW and kWh.*unit=", {"unit": "kwh"}),
    "header and cells": (export("time,kW,unit", T + ",{kwh},kWh"), "kW and kWh.*unit=", {"unit": "kWh"}),
    "apparent energy": (export("time,kVAh"), "states kVAh for .*unit=", {"unit": "kWh"}),
    "24:00": (
        export("date,time,kWh", "{t:%Y-%m-%d},{end:%H:%M},{kwh}").replace(",00:00", ",24:00"),
        "times='end'",
        {"times": "end"},
    ),
    "00:15 to 00:00": (export("time,kWh", "{end},{kwh}"), "line 193.*times='end'", {"times": "end"}),
    "totals": (export("time,reading (kWh)", T + ",{total}", 30), "totals=True", {"totals": True}),
    "a format": (export("t,kWh", "{t:%Y%m%d:%H%M},{kwh}"), "time_format=", {"time_format": "%Y%m%d:%H%M"}),
    "cells": (
        export("Y,M,D,H,kW", "{t:%Y,%m,%d,%H},{kw}", 60),
        "time_format=",
        {"time_format": "%Y %m %d %H"},
    ),
    "hours 1 to 24": (
        export("date,hour,kWh", "{t:%Y-%m-%d},{end.hour},{kwh}", 60).replace(",0,", ",24,"),
        "time_format=",
        {"time_format": "%Y-%m-%d %H", "times": "end"},
    ),
    "unix": (export("t,W", "{unix},{w}"), "'unix'", {"time_format": "unix"}),
    "excel": (export("t,kWh", "{excel:.8f},{kwh}"), "'excel'", {"time_format": "excel"}),
    "a footer": (export("time,kWh") + "Total,160\n", "line 194.*gaps=", {"gaps": "drop"}),
    "repeated rows": (export("time,kWh", f"{T},{{kwh}}\n{T},{{kwh}}"), "duplicate.*gaps=", {"gaps": "drop"}),
    "a missing quarter": (export("time,kWh", without=[5]), "line 7.*gaps=", {"gaps": "interpolate"}),
    "a placeholder": (
        export("time,kWh").replace("01:15,0.75", "01:15,-9999"),
        "line 7: '-9999' .* missing, give gaps=",
        {"gaps": "interpolate"},
    ),
}


@pytest.mark.parametrize("name", UNSTATED)
def test_a_refusal_names_the_option_that_gets_past_it(save, name):
    text, message, options = UNSTATED[name]
    with pytest.raises(ValueError, match=f"a.csv.*{message}"):
        read_meter(save(text))
    np.testing.assert_allclose(read_meter(Meter(save(text), **options)).kw.ravel(), KW)


def test_a_steady_load_is_read_beside_a_voltage_that_varies(save):
    assert read_meter(save(export("time,kW,Volts", T + ",2,{i}"))).kw.mean() == 2


def test_gaps_never_decide_between_import_and_export(save):
    with pytest.raises(ValueError, match="give where="):
        read_meter(save(BOTH_WAYS), gaps="drop")


def test_an_option_that_contradicts_the_header_is_refused(save):
    with pytest.raises(ValueError, match="states kWh, but unit is 'kW'"):
        read_meter(save(STATED["kWh"]), unit="kW")
    with pytest.raises(ValueError, match="the end of an interval, but times is 'start'"):
        read_meter(save(STATED["ends"]), times="start")


def test_what_each_way_with_gaps_does(save):
    path = save(export("time,kWh", minutes=30, without=[3]))  # from 01:30, between 3 kW and 5 kW
    assert read_meter(path, gaps="interpolate").kw[0, 1] == (3 + 4) / 2
    assert read_meter(path, gaps="zero").kw[0, 1] == 3 / 2
    np.testing.assert_array_equal(read_meter(path, gaps="drop").kw.ravel(), KW[24:])
    long = save(export("time,kWh", minutes=60, without=range(30, 37)))
    np.testing.assert_array_equal(read_meter(long, gaps="interpolate").kw.ravel(), KW[:24])


def test_a_placeholder_is_real_among_others_of_its_size(save):
    text = export("time,W", T + ",{w}", 60).replace(",1000.0", ",999")
    assert read_meter(save(text)).kw.min() == pytest.approx(0.999)


def test_a_total_that_drops_to_zero_is_a_missing_reading(save):
    path = save(export("time,kWh", T + ",{total}").replace("12001.75", "0"))
    with pytest.raises(ValueError, match=r"line 7: the running total falls.*gaps="):
        read_meter(path, totals=True)
    np.testing.assert_allclose(read_meter(path, totals=True, gaps="interpolate").kw.ravel(), KW)


def test_a_counter_of_each_day(save):
    kw = np.tile([0] * 8 + [1, 2, 3, 4, 4, 3, 2, 1] + [0] * 8, (3, 1))
    totals = (kw.cumsum(axis=1) - kw).ravel()
    path = save(
        "time,Yield kWh\n" + "".join(f"{START + timedelta(hours=h)},{v}\n" for h, v in enumerate(totals))
    )
    with pytest.raises(ValueError, match="totals=True"):
        read_meter(path)
    np.testing.assert_array_equal(read_meter(path, totals=True).kw, kw)


@pytest.mark.parametrize("day", [datetime(2024, 3, 30), datetime(2024, 10, 26)], ids=["spring", "autumn"])
@pytest.mark.parametrize("end", ["", "end"])
def test_days_follow_the_local_clock_through_a_change(save, day, end):
    start = day.replace(tzinfo=BERLIN).astimezone(UTC)
    moments = [start + timedelta(minutes=30 * i) for i in range(148)]

    def file(name, spell):
        rows = (
            f"{spell(t + timedelta(minutes=30 * bool(end)))},{t.astimezone(BERLIN).hour}" for t in moments
        )
        return save("\n".join([f"time {end},kW", *rows]), name)

    utc, local = file("utc.csv", str), file("local.csv", lambda t: t.astimezone(BERLIN))
    naive = file("naive.csv", lambda t: f"{t.astimezone(BERLIN):%d.%m.%Y %H:%M}")
    found = [read_profiles([utc, local], local), read_profiles([local, utc], utc)]
    for files in ([naive], [local, naive]):
        with pytest.raises(ValueError, match="if the clocks changed, give zone="):
            read_profiles(files, naive)
    found.append(read_profiles([naive, local], utc, zone="Europe/Berlin"))
    for profiles in found:
        for kw in (*profiles.loads.values(), profiles.pv):
            np.testing.assert_array_equal(kw, [range(24)] * 3)


@pytest.mark.parametrize(
    ("offset", "message"), [("", "only one has a UTC offset"), ("+02:00", "offsets differ")]
)
def test_clocks_that_differ_need_a_zone(save, offset, message):
    home, pv = (save(export("time,kWh", T + o + ",{kwh}"), f"{o}.csv") for o in ("+01:00", offset))
    with pytest.raises(ValueError, match=f"{message}; give zone="):
        read_profiles([home], pv)


@pytest.mark.parametrize(
    "options",
    [
        {"unit": "mW"},
        {"zone": "../Mars"},
        {"gaps": "guess"},
        {"where": "import"},
        {"column": 0},
        {"units": "W"},
    ],
)
def test_a_wrong_option_is_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        read_profiles(["a.csv"], "b.csv", **options)


def test_the_command_takes_options_for_each_file_and_prints_what_it_read(save, capsys):
    home, pv = str(save(BOTH_WAYS)), str(save(export("time,value", T + ",-{w}", without=[5]), "pv.csv"))
    meters.add_options(parser := argparse.ArgumentParser())
    line = ["--households", home, "--pv", pv, "--meter", "gaps=interpolate"]
    line += ["--meter", home, "where=direction=import", "--meter", pv, "unit=W", "scale=-1"]
    profiles = meters.profiles(parser.parse_args(line, argparse.Namespace(json=False)))
    np.testing.assert_allclose([profiles.loads["a"].ravel(), profiles.pv.ravel()], [KW, KW])
    days = f"2 days, 2024-01-13 to 2024-01-14; mean {KW.mean():.4g} kW"
    assert capsys.readouterr().out.splitlines() == [
        f"{home}: column 'kWh' in kWh, every 30 min; {days}",
        f"{pv}: column 'value' in W, every 15 min, 0.25 h filled in; {days}",
    ]


def test_kw_per_hour_is_refused_as_unclear(save):
    path = save(export("time,kW/h"))
    with pytest.raises(ValueError, match=r"states kW/h for .*unit="):
        read_profiles([path], path)
    assert "in kWh" in read_profiles([path], path, unit="kWh").sources[0]


@pytest.mark.parametrize(
    "text",
    [
        export("time,value", T + ",{kw}"),
        export("", T + ",{kw}"),
        export("time,Power", T + ",{kw}"),
        export("Total,160 kWh\ntime,value", T + ",{kw}"),
        export("Roof 5 kW west\ntime,value", T + ",{kw}"),
        export("Contracted power (kW),4.6\ntime,Consumption", T + ",{kw}"),
        export("time,value", T + ",{kw}") + "\nAll values in kW",
    ],
    ids=lambda text: text[:20],
)
def test_no_unit_is_assumed(save, text):
    with pytest.raises(ValueError, match=r"states no unit.*give unit="):
        read_meter(save(text), gaps="drop")
    np.testing.assert_allclose(read_meter(save(text), gaps="drop", unit="kW").kw.ravel(), KW)


def test_running_totals_get_no_unit_either_and_the_refusal_shows_the_factor(save):
    path = save(export("time,value,factor", T + ",{total}e3,0.001"))
    with pytest.raises(ValueError, match=r"states no unit.*3 \('factor'\) with '0.001'"):
        read_meter(path, totals=True)
    np.testing.assert_allclose(read_meter(path, totals=True, unit="Wh").kw.ravel(), KW)


def test_a_unit_for_all_files_does_not_overrule_a_title(save):
    with pytest.raises(ValueError, match="states kWh, but unit is 'kW'"):
        read_meter(save(STATED["a title"]), unit="kW")


def hourly(header, row, hours=48):
    """Return a file whose `row` is a function of the hour of the day. It may return several rows, or none."""
    times = (START + timedelta(hours=hour) for hour in range(hours))
    return "\n".join([header, *(f"{t},{cells}" for t in times for cells in row(t.hour))]) + "\n"


TARIFFS = "Hour Start,Electricity 1 (Low Tariff),Electricity 2 (Normal Tariff),Gas"


@pytest.mark.parametrize("title", ["", "In kWh\n"])
@pytest.mark.parametrize("column", [[2, 3], "2,3", ("electricity 1 (low tariff)", 3)])
def test_two_tariffs_and_gas_are_listed_and_two_columns_are_added(save, title, column):
    path = save(hourly(title + TARIFFS, lambda h: [f"{h * (h < 7)},{h * (h >= 7)},{h % 5}"]))
    with pytest.raises(ValueError, match=r"give column=.*2 \('Electricity 1.*3 \('Electricity 2.*4 \('Gas"):
        read_meter(path, unit="kWh")
    np.testing.assert_array_equal(read_meter(path, column=column, unit="kWh").kw, [range(24)] * 2)


def test_added_columns_keep_their_own_units_and_blanks(save):
    path = save(hourly("time,Night Wh,Day kWh,kW", lambda h: [f"{1000 * h},,1" if h < 7 else f",{h},1"]))
    np.testing.assert_array_equal(read_meter(path, column=[2, 3], gaps="zero").kw, [range(24)] * 2)
    for column, gaps, message in (
        ([2, 3], "interpolate", "never all filled in.*gaps='zero'"),
        ([2, 4], "zero", "adds power to energy"),
        ([2, "Night Wh"], "zero", "one column twice"),
    ):
        with pytest.raises(ValueError, match=message):
            read_meter(path, column=column, gaps=gaps)


@pytest.mark.parametrize("header", ["time,Electricity,Gas (kWh)", "In kWh\ntime,Gas,Cost"])
def test_gas_is_never_taken_for_the_load(save, header):
    with pytest.raises(ValueError, match="cannot tell which column"):
        read_meter(save(export(header, T + ",{kwh},{i}")))


@pytest.mark.parametrize("price", ["Unit rate (pence kWh)", "kWh price", "Cost_kWh", "CO2 g kWh"])
def test_a_price_that_names_kwh_is_not_taken_for_the_load(save, price):
    path = save(hourly(f"time,{price},Usage", lambda h: [f"{20 + h % 3},{h % 7}"]))
    with pytest.raises(ValueError, match="cannot tell which column"):
        read_meter(path)
    assert read_meter(path, column="Usage", unit="kWh").kw.max() == 6


def test_registers_are_listed_and_none_is_suggested(save):
    def registers(hour):
        tariff = "Day" if 7 <= hour < 22 else "Night"
        return [f"Offtake {tariff},1,kWh", f"Injection {tariff},0.{hour},kWh"]

    path = save(hourly("time,Register,Volume,Unit", registers))
    with pytest.raises(ValueError, match="give where=") as refusal:
        read_meter(path)
    assert str(refusal.value).endswith(
        "holds 'Offtake Night', 'Injection Night', 'Offtake Day', 'Injection Day'"
    )
    with pytest.raises(ValueError, match="gaps would make up half"):
        read_meter(path, where="Register=Offtake Night", gaps="zero")
    assert read_meter(path, where="2=Offtake Day|Offtake Night").kw.mean() == 1


@pytest.mark.parametrize("gaps", ["interpolate", "zero"])
@pytest.mark.parametrize("every", [2, 4])
def test_gaps_never_make_up_most_of_a_file(save, gaps, every):
    lines = export("time,kWh").splitlines()
    path = save("\n".join(line if i % every == 1 or not i else line[:17] for i, line in enumerate(lines)))
    with pytest.raises(ValueError, match="gaps would make up half"):
        read_meter(path, gaps=gaps, pv=True)


def test_sparse_samples_of_power_and_pv_without_nights_are_still_filled_in(save):
    sparse = export("time,kW", T + ",2", minutes=5, without=[i for i in range(576) if i % 6 > 1])
    np.testing.assert_allclose(read_meter(save(sparse), gaps="interpolate").kw, 2)
    winter = save(hourly("time,kW", lambda hour: ["3"] if 9 <= hour < 15 else [], hours=120))
    assert read_meter(winter, gaps="zero", pv=True).kw.mean() == 3 * 6 / 24


@pytest.mark.parametrize("pv", [False, True])
def test_a_stray_date_is_not_filled_up_to(save, pv):
    path = save(hourly("time,kW", lambda hour: [hour], hours=144) + "1970-01-01 00:00:00,1\n")
    with pytest.raises(ValueError, match=r"line 146: gaps would make up half.*1970-01-01"):
        read_meter(path, gaps="zero", pv=pv)


DAY_IN_A_ROW = ",0.5" * 48
UNREAD = {
    "two blocks": export("time,kWh") + "\n" + export("time,kWh", T + ",{i}"),
    "two blocks, in two units": export("time,kWh", without=range(96, 192))
    + export("time,Wh", T + ",{wh}", without=range(96)),
    "side by side": export("time,kWh,time,kWh", T + ",{kwh},{end},{i}"),
    "NEM12": f"100,NEM12,202401150000,A,B\n200,1,E1,E1,E1,N1,9,kWh,30,\n300,20240113{DAY_IN_A_ROW},A\n900\n",
    "a day in each row": f"2024-01-13{DAY_IN_A_ROW}\n2024-01-14{DAY_IN_A_ROW}\n",
}


@pytest.mark.parametrize("gaps", [None, "drop"])
@pytest.mark.parametrize("name", UNREAD)
def test_a_layout_that_is_not_read_is_called_so(save, name, gaps):
    with pytest.raises(ValueError, match="not read; save one series") as refusal:
        read_meter(save(UNREAD[name]), gaps=gaps)
    assert "=" not in str(refusal.value)
