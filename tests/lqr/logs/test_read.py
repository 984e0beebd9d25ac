import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from attrlib import lqr
from attrlib.lqr.logs import cells, tables
from attrlib.lqr.logs import read as reading

VALUES = np.random.default_rng(0).normal(size=(40, 3)).round(3) * [1000, 1, 1]
TABLE = pd.DataFrame(
    {"Time": np.arange(40) / 2, "T1": VALUES[:, 0] + 0.25, "T2": VALUES[:, 1], "Q1": VALUES[:, 2]}
)
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)
DATES = pd.Timestamp("2024-03-13 23:59:50") + pd.to_timedelta(TABLE.Time, unit="s")


@pytest.fixture
def read(tmp_path):
    def read(*texts, states="T1,T2", **options):
        for i, text in enumerate(texts):
            text = text if isinstance(text, str) else text.to_csv(index=False)
            (tmp_path / f"{'abc'[i]}.csv").write_bytes(text.encode(options.get("encoding", "utf-8")))
        return lqr.read_logs(tmp_path, states, "Q1", **options)

    return read


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": TABLE.to_string(index=False),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "case and spaces": " time , t1,T2 , q1 \n" + BODY.replace(",", ", "),
    "units in the header": "Time (s),T1 [°C],T2 [°C],Q1 (%)\n" + BODY,
    "row of units": f"{HEADER}\ns,°C,°C,%\n{BODY}",
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n", 9) + "  \n",
    "title rows": 'Rig "4, T1 test\nDate:,2024-01-01\n\n' + CLEAN,
    "a title in quotes, over two lines": '"Rig 4\ntest","by\nus"\n' + CLEAN,
    "a title that opens a quote": '"Rig 4\n' + CLEAN,
    "rostopic": TABLE.assign(Time=(TABLE.Time * 1e9).astype(int) + 17 * 10**17).rename(
        columns={"Time": "%time"}
    ),
    "date-times with a zone": TABLE.assign(Time=DATES.dt.strftime("%Y-%m-%dT%H:%M:%S.%f+01:00")),
    "date-times, with fractions only where needed": TABLE.assign(Time=DATES.map(str)),
    "comments": f"# {HEADER}\n{BODY}# done\n",
    "comments that hold separators": CLEAN.replace("\n5.0,", "\n# a, b, c, d, e, f\n5.0,") + "#gain, 5\n",
    "a first column of #1, #2": TABLE.assign(Time=DATES).rename(index="#{}".format).to_csv(),
    "repeated header": CLEAN + HEADER,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator, but not on the header": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "text columns": TABLE.assign(note='ok, "fine"')[["note", "Q1", "T2", "Time", "T1"]],
    "thousands": TABLE.assign(T1=TABLE.T1.map("{:,.2f}".format)),
    "minus signs": CLEAN.replace("-", "−"),
    "date-times": TABLE.assign(Time=DATES),
    "day first": TABLE.assign(Time=DATES.dt.strftime("%d.%m.%Y %H:%M:%S,%f")),
    "clock past midnight": TABLE.assign(Time=DATES.dt.strftime("%H:%M:%S.%f")),
    "AM and PM past midnight": TABLE.assign(Time=DATES.dt.strftime("%I:%M:%S.%f %p")),
    "a.m. and p.m. past noon": TABLE.assign(
        Time=(DATES + pd.Timedelta(hours=12)).dt.strftime("%I:%M:%S.%f\u202f%p").str.lower().str[:-1] + ".m."
    ),
    "minutes and seconds past the hour": TABLE.assign(Time=DATES.dt.strftime("%M:%S.%f")),
    "seconds since 1970": TABLE.assign(Time=TABLE.Time + 1.7e9),
    "milliseconds": TABLE.assign(Time=TABLE.Time * 1000).rename(columns={"Time": "time_ms"}),
    "minutes, spelt out": TABLE.assign(Time=TABLE.Time / 60).rename(columns={"Time": "Time (minutes)"}),
    "MSEC": TABLE.assign(Time=TABLE.Time * 1000).rename(columns={"Time": "TIME_MSEC"}),
    "milliseconds in the row of units": f"{HEADER}\n[ms],°C,°C,%\n"
    + TABLE.assign(Time=TABLE.Time * 1000).to_csv(index=False, header=False, lineterminator="\n"),
    "newest first, past midnight": TABLE.assign(Time=DATES.dt.strftime("%H:%M:%S.%f"))[::-1],
    "newest first": TABLE[::-1],
    "a row written twice": TABLE.iloc[[*range(9), *range(8, 40)]],
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(read, name):
    data = read(SAVED[name])
    np.testing.assert_allclose(data.states[0], TABLE[["T1", "T2"]], rtol=1e-12)
    np.testing.assert_allclose(data.inputs[0], TABLE[["Q1"]][:-1], rtol=1e-12)
    assert (data.dt, data.names) == (0.5, ["a.csv 0.0-19.5s"])


def test_a_twelve_hour_clock_without_seconds(read):
    minutes = pd.date_range("2024-01-01 23:45", periods=len(TABLE), freq="min")
    data = read(TABLE.assign(Time=minutes.strftime("%I:%M %p")))
    assert (data.dt, len(data.states[0])) == (60, len(TABLE))


def test_options_settle_what_a_file_leaves_open(read):
    assert read(CLEAN, encoding="utf-16").dt == 0.5
    assert read(TABLE.assign(Time=45000 + TABLE.Time / 86400), time_unit="day").dt == pytest.approx(
        0.5, rel=1e-5
    )
    text = "T1\tT2\tQ1\n1,250\t2\t3\n4\t5\t6\n"
    assert [read(text, decimal=mark).states[0][0, 0] for mark in ",."] == [1.25, 1250]


@pytest.mark.parametrize(
    ("name", "dt"),
    [("hours", 1800), ("elapsed ms", 5e-4), ("t/µs", 5e-7), ("time_of_day", 0.5), ("steps", 0.5)],
)
def test_the_unit_in_a_time_columns_name(read, name, dt):
    assert read(TABLE.rename(columns={"Time": name}), time=name).dt == dt


@pytest.mark.parametrize("time", [TABLE.Time, DATES], ids=["plain numbers", "text"])
class TestBothPaths:
    @pytest.mark.parametrize("label", ["None", "NA", "null", "#3"])
    def test_any_word_labels_a_run(self, read, time, label):
        data = read(TABLE.assign(Time=time, run=["PID"] * 20 + [label] * 20).set_index("run").to_csv())
        assert data.names == ["a.csv run PID 0.0-9.5s", f"a.csv run {label} 10.0-19.5s"]

    def test_labels_that_look_the_same_or_are_left_out_continue_a_run(self, read, time):
        data = read(TABLE.assign(Time=time, run=["é 1", "e\u0301\xa01", "", "NaN"] * 10))
        assert data.names == ["a.csv run é 1 0.0-19.5s"]

    def test_an_empty_label_column_is_one_run(self, read, time):
        assert read(TABLE.assign(Time=time, run="")).names == ["a.csv 0.0-19.5s"]

    def test_a_switch_is_one_or_zero(self, read, time):
        data = read(TABLE.assign(Time=time, Q1=TABLE.Q1 > 0))
        np.testing.assert_array_equal(data.inputs[0][:, 0], TABLE.Q1[:-1] > 0)


def test_a_glob_takes_columns_in_natural_order_and_leaves_the_time(read):
    assert read(TABLE.assign(T10=1.0)[["T10", "Time", "T2", "T1", "Q1"]], states="T*").state_names == [
        "T1",
        "T2",
        "T10",
    ]


@given(st.sets(st.integers(1, 38), max_size=5), st.sampled_from(["dropped", "", "NaN", "#DIV/0!", "inf"]))
def test_a_hole_never_makes_a_false_transition(oracle, tmp_path_factory, holes, how):
    table = TABLE.assign(T2=np.arange(40).astype(object))
    table.loc[list(holes), "T2"] = how
    path = tmp_path_factory.mktemp("holes") / "log.csv"
    table[table.T2 != "dropped"].to_csv(path, index=False)
    data = lqr.read_logs(path, "T1,T2", "Q1")
    Z, Y = oracle.rows(data)
    assert Z[:, 1].tolist() == [t for t in range(39) if not {t, t + 1} & holes]
    assert (Y[:, 1] == Z[:, 1] + 1).all()
    assert any("Split at gaps" in note for note in data.notes) == bool(holes)


def test_jitter_is_tolerated(read):
    data = read(TABLE.assign(Time=TABLE.Time + np.random.default_rng(0).uniform(-0.05, 0.05, 40)))
    assert not np.isnan(data.states[0]).any()


def test_runs_segments_and_lags(read):
    assert read(TABLE.assign(batch=["x"] * 20 + ["07"] * 20), run="batch").names == [
        "a.csv run x 0.0-9.5s",
        "a.csv run 07 10.0-19.5s",
    ]
    pieces = read(CLEAN, segment=5)
    assert [len(u) for u in pieces.inputs] == [10, 10, 10, 9]
    np.testing.assert_allclose(np.vstack(pieces.inputs), TABLE[["Q1"]][:-1])
    lagged = read(CLEAN, states="T2", lags=2)
    assert lagged.state_names == ["T2", "T2[-1]", "T2[-2]", "Q1[-1]", "Q1[-2]"]
    np.testing.assert_allclose(
        [*lagged.states[0][0], *lagged.inputs[0][0]], [*TABLE.T2[2::-1], *TABLE.Q1[[1, 0, 2]]]
    )


def test_resampling_interpolates_states_averages_inputs_and_keeps_gaps(read):
    data = read(CLEAN, TABLE.assign(Time=TABLE.Time * 2, T2=0.0).drop(range(10, 15)), dt=1)
    np.testing.assert_allclose(data.states[0], TABLE[["T1", "T2"]][::2])
    np.testing.assert_allclose(
        data.inputs[0][:, 0], TABLE.Q1.to_numpy().reshape(-1, 2).mean(axis=1)[:-1], atol=1e-12
    )
    assert np.isnan(data.states[1][:, 0]).tolist() == [False] * 10 + [True] + [False] * 25


def test_duplicates_are_named_counted_once_and_excluded_together(read):
    files = CLEAN, SAVED["semicolons and decimal commas"], TABLE.assign(T2=1.0)
    data = read(*files)
    assert len(data) == 2 and any("a.csv = b.csv" in note for note in data.notes)
    assert read(*files, exclude="b.csv").names == ["c.csv 0.0-19.5s"]


def test_exclude_takes_rows_and_unreadable_files(read):
    assert len(read(CLEAN, "rubbish", segment=5, exclude=["b*", "a.csv 5.0-10.0s"])) == 3
    assert len(read(CLEAN, "rubbish", segment=5, exclude=["b*", "* 0.0-*"])) == 3


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([CLEAN.replace("T2", "T3")], {}, "In a.csv, no column T2. The columns are: Time, T1, T3, Q1."),
        ([CLEAN.replace("\n1.0,", "\n1.0,about ")], {}, "In a.csv, line 4 has 'about"),
        ([CLEAN.replace("\n1.0,", "\n1,0,")], {}, "line 4 has more cells than the header"),
        (
            [CLEAN, TABLE.assign(Time=TABLE.Time * 2, T2=0)],
            {},
            "a.csv has a time step of 0.5 s and b.csv of 1 s",
        ),
        ([TABLE.assign(Time=np.r_[0:25, 26:56:2])], {}, "Mixed sample rates in a.csv"),
        ([TABLE.sample(frac=1, random_state=0)], {}, "Sort the rows"),
        ([TABLE.assign(Time=45000 + TABLE.Time / 86400)], {}, "--time-unit"),
        (
            [TABLE.assign(Time=(DATES - pd.Timedelta(days=10)).dt.strftime("%d/%m/%Y %H:%M:%S.%f"))],
            {},
            "day or the month",
        ),
        ([TABLE.assign(Time=1.7e12 + TABLE.Time * 1000)], {}, "too large for seconds"),
        ([TABLE.iloc[[0, 0]]], {}, "Too few samples"),
        ([CLEAN], {"dt": "auto"}, "dt must be a number"),
        ([CLEAN], {"lags": 1.5}, "whole number"),
        (["T1\tT2\tQ1\n1,250\t2\t3\n4\t5\t6\n"], {}, "--decimal"),
        ([CLEAN.replace("Time", "T1")], {}, "T1 appears twice"),
        ([TABLE.assign(T2=np.nan)], {}, "the column T2 is empty"),
        ([CLEAN, TABLE.assign(T3=1)], {"states": "T?"}, "b.csv has the columns T1, T2, T3"),
        ([HEADER], {}, "too few samples"),
        ([""], {}, "the file is empty"),
        ([], {}, "Found no logs"),
        ([CLEAN], {"dt": 0.1}, "invent data"),
        ([CLEAN], {"dt": 100}, "Too few samples"),
        (["T1;T2;Q1\n802;1;3\n1.538;5;6\n"], {}, "T1 has whole hundreds beside numbers such as 1.538"),
        (["T1;T2;Q1\n802;1;3\n1,538;5;6\n"], {}, "could set off thousands"),
        ([TABLE.assign(Time=48213907 + 50000 * np.arange(40))], {}, "Time steps by 50000, and names no unit"),
        (
            [TABLE.rename(columns={"Time": "timestamp"}).assign(timestamp=20 * np.arange(40))],
            {},
            "steps by 20",
        ),
        ([BODY], {}, "With no header, give every column by its number"),
        (
            [f"{HEADER}\ns,K,K,%\n{BODY}", f"{HEADER}\ns,°C,K,%\n{BODY}"],
            {},
            "b.csv gives T1 in C, but a.csv in K",
        ),
        ([CLEAN], {"lags": 10**9}, "more than 200"),
        ([CLEAN], {"segment": -1}, "must be positive"),
        ([CLEAN], {"exclude": "typo"}, "Nothing to exclude matches 'typo'"),
    ],
)
def test_errors_name_the_cause(read, texts, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        read(*texts, **options)


@pytest.mark.parametrize("encoding", ["utf-9", "hex"])
def test_an_unknown_encoding(tmp_path, encoding):
    (tmp_path / "a.csv").write_text(CLEAN)
    with pytest.raises(ValueError, match="Unknown encoding"):
        lqr.read_logs(tmp_path, "T1", "Q1", encoding=encoding)


def test_the_size_limit(read, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="past the limit"):
        read(CLEAN)


UNTIMED = TABLE.drop(columns="Time").to_csv(index=False).splitlines()


@pytest.mark.parametrize("line", ["", ",,", "NaN,NaN,NaN", "# restarted", UNTIMED[0]])
@pytest.mark.parametrize("spacing", ["\n", "\n\n"])
def test_without_a_clock_no_step_crosses_an_interruption(read, line, spacing):
    clean = read(spacing.join(UNTIMED)).states[0]
    assert clean.shape == (40, 2)
    broken = read(spacing.join([*UNTIMED[:21], line, *UNTIMED[21:]])).states[0]
    np.testing.assert_array_equal(broken, np.insert(clean, 20, np.nan, axis=0))


@pytest.mark.parametrize(("block", "steps"), [(10, 18), (1, 19)])
def test_without_a_clock_a_label_that_returns_starts_afresh_unless_runs_are_interleaved(read, block, steps):
    data = read(TABLE.drop(columns="Time").assign(run=np.arange(40) // block % 2))
    assert lqr.fit(data).counts.tolist() == [steps, steps]


def test_a_doubt_about_thousands_is_settled_by_an_option_or_by_another_cell(read):
    text = "T1;T2;Q1\n802;1;3\n1.538;5;6\n"
    assert [read(text, decimal=mark).states[0][1, 0] for mark in ",."] == [1538, 1.538]
    assert [read(f"{text}7;0{mark}5;1\n").states[0][1, 0] for mark in ",."] == [1538, 1.538]


@pytest.mark.parametrize(
    ("step", "options", "dt"), [(50000, {"time_unit": "us"}, 0.05), (3600, {}, 3600), (10, {}, 10)]
)
def test_a_long_time_step(read, step, options, dt):
    assert read(TABLE.assign(Time=step * np.arange(40)), **options).dt == dt


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        BODY.replace(",", "  "),
        BODY.replace(",", ";").replace(".", ","),
        "% rig 4, 5, 6, 7\n" + BODY,
        CLEAN,
        "1,2,3,4\n" + BODY,
    ],
)
def test_columns_by_number(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    data = lqr.read_logs(tmp_path, "2,3", "4", "1")
    np.testing.assert_allclose(data.rows(0)[:-1], TABLE[["T1", "T2", "Q1"]][:-1])
    assert data.dt == 0.5


@pytest.mark.parametrize(
    ("variables", "states", "inputs", "time"),
    [
        ({name: TABLE[name].to_numpy() for name in TABLE} | {"by": "us"}, "T1,T2", "Q1", None),
        (
            {"t": TABLE.Time.to_numpy(), "y": TABLE[["T1", "T2"]].to_numpy(), "u": TABLE[["Q1"]].to_numpy()},
            "y*",
            "u",
            None,
        ),
        ({"out": {"all": TABLE.to_numpy().T}}, "out.all2,out.all3", "out.all4", "out.all1"),
    ],
)
def test_matlab_files(tmp_path, variables, states, inputs, time):
    savemat(tmp_path / "a.mat", variables)
    data = lqr.read_logs(tmp_path, states, inputs, time)
    np.testing.assert_allclose(data.rows(0)[:-1], TABLE[["T1", "T2", "Q1"]][:-1])
    assert data.names == ["a.mat 0.0-19.5s"]


def test_bad_matlab_files(tmp_path):
    savemat(tmp_path / "a.mat", {"y": np.ones(5), "u": np.ones(4)})
    for states, message in (("y", "y has 5, u has 4"), ("x", "no column x. The columns are: y, u")):
        with pytest.raises(ValueError, match=message):
            lqr.read_logs(tmp_path, states, "u")
    (tmp_path / "a.mat").write_text(CLEAN)
    with pytest.raises(ValueError, match="no MATLAB file"):
        lqr.read_logs(tmp_path, "y", "u")


@pytest.mark.parametrize("name", ["date-times", "day first", "clock past midnight", "#DIV/0!"])
def test_dates_and_spreadsheet_errors_stay_on_the_fast_path(read, monkeypatch, name):
    monkeypatch.delattr(tables._Body, "text")
    assert read(SAVED.get(name, CLEAN.replace(f",{TABLE.T2[30]},", f",{name},"))).dt == 0.5


@given(
    form=st.sampled_from([
        "{0:%Y-%m-%dT%H:%M:%S.%f}+05:30", "{0:%Y-%m-%d %H:%M:%S.%f}", "{0:%d.%m.%Y %H:%M}", "{0:%H:%M:%S}",
        "{0.month}/{0.day}/{0.year} {0.hour}:{0:%M:%S}", "{0:%Y/%m/%d} {0.hour}:{0.minute}:{0.second}",
        "{0:%m/%d/%Y %I:%M:%S %p}",
    ]),
    start=st.integers(0, 86_399),
    step=st.integers(1, 600),
)  # fmt: skip
def test_any_spelling_of_a_time_gives_its_seconds(form, start, step):
    passed = np.arange(30) * step * (1 if "S" in form or "second" in form else 60)
    times = pd.Timestamp("2024-03-23") + pd.to_timedelta(start + passed, unit="s")
    np.testing.assert_allclose(cells.seconds(pd.Series(times.map(form.format)), "time"), passed, atol=1e-6)
