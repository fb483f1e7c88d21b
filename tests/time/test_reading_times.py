"""Every clear spelling of a time gives the same number on every engine, and no other passes."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from calibration import InputError
from calibration.engines import frame_of, plain_errors

MARCH = 19_783  # 2024-03-01, in days since 1970
SPELLINGS = {
    **dict.fromkeys(["2024-03", "2024/03", "2024-3", "03/2024", "202403", "2024M03"], MARCH),
    **dict.fromkeys(["Mar 2024", "march-2024", "2024-Mar", " 2024-03-01 ", "20240301"], MARCH),
    **dict.fromkeys(["1 March 2024", "2024/03/01", "2024-03-01 00:00", "202403.0"], MARCH),
    **dict.fromkeys(["2024", "2024-Q1", "2024q1", "Q1 2024", "2024-W01"], MARCH - 60),
    **dict.fromkeys(
        ["2024-03-01T06:00:00", "2024-03-01 06:00:00.000", "2024/03/01 6:00"], MARCH + 0.25
    ),
    **dict.fromkeys(["2024-03-01T06:00:00Z", "2024-03-01T07:30:00+01:30"], MARCH + 0.25),
    **dict.fromkeys(["2024-03-01T01:00-0500", "2024-03-01 06:00:00 UTC"], MARCH + 0.25),
    "1969-12-31 18:00:00": -0.25,
    "9999-12-31": 2_932_896,
    **dict.fromkeys(["", "NA", "NaT", None], np.nan),
}
UNCLEAR = ["01/02/2024", "March", "17", "1701011200000", "2024.1", "20240301.12", "202413"]
UNCLEAR += ["2024-02-30", "2024-03-01 24:30:00", "Mar 24", "soon", "true"]
DAYS = pd.Series(pd.to_datetime(["2024-03-01", None]))
COLUMNS = {
    "timestamps": DAYS,
    "seconds": DAYS.astype("M8[s]"),
    "zoned": DAYS.dt.tz_localize("Asia/Tokyo"),
    "zoned objects": DAYS.dt.tz_localize("Asia/Tokyo").astype(object),
    "zoned categories": DAYS.dt.tz_localize("Asia/Tokyo").astype("category"),
    "dates": DAYS.dt.date,
    "Arrow's dates": DAYS.astype("date32[pyarrow]"),
    "periods": DAYS.dt.to_period("M"),
    "categories of periods": DAYS.dt.to_period("M").astype("category"),
    "categories": pd.Series(pd.Categorical(["2024-03", None], ["2024-03", "unused"])),
    "floats": pd.Series([202403, None]),
    "integers": pd.Series([20240301, None], dtype="Int32"),
}


def on_spark(spark, values, kind="string"):
    return spark.createDataFrame(list(enumerate(values)), f"line int, t {kind}")


def times(table):
    frame = frame_of(table)
    with plain_errors(table):
        counts = frame.count({"line": frame.number("line"), "t": frame.time("t")}, 1000)
    return counts.sort_values("line")["t"].to_numpy()


def local(values):
    return pd.DataFrame({"line": range(len(values)), "t": values})


def test_clear_spellings_are_read():
    np.testing.assert_array_equal(times(local(list(SPELLINGS))), list(SPELLINGS.values()))


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_column_of_any_type_is_on_its_own_clock(kind):
    np.testing.assert_array_equal(times(local(COLUMNS[kind])), [MARCH, np.nan])


def test_a_mix_of_objects_loses_no_hour():
    mixed = [date(2024, 3, 1), datetime(2024, 3, 1, 12), "2024-03-02"]
    assert times(local(mixed)).tolist() == [MARCH, MARCH + 0.5, MARCH + 1]


@pytest.mark.parametrize("value", [*UNCLEAR, 17, 0.5, True, timedelta(3), [2024]])
def test_what_is_no_sure_time_is_refused(value):
    with pytest.raises(InputError, match=r"(?s)Time column 't' holds .*year first"):
        times(local([value]))


def test_spark_reads_text_as_pandas_does(spark, configured):
    with configured("spark.sql.session.timeZone", "UTC"):
        actual = times(on_spark(spark, SPELLINGS))
    np.testing.assert_array_equal(actual, list(SPELLINGS.values()))
    with pytest.raises(InputError, match="holds '2024-02-30'"):
        times(on_spark(spark, ["2024-02-29", "2024-02-30"]))


@pytest.mark.trial
def test_spark_refuses_what_pandas_does(spark):
    for text in UNCLEAR:
        with pytest.raises(InputError, match=f"holds '{text}'"):
            times(on_spark(spark, ["2024-03-01", text]))


@pytest.mark.trial
def test_spark_gives_the_same_bits_for_any_type_and_for_many_texts(spark, configured):
    random = np.random.default_rng(0)
    stamps = pd.Series(random.integers(-(10**15), 2 * 10**15, 300).astype("M8[us]"))
    iso, slashes = stamps.astype(str), stamps.dt.strftime("%Y/%m/%d %H:%M:%S.%f")
    expected = stamps.astype("int64").to_numpy() / (86_400 * 10**6)
    zoned = stamps.dt.tz_localize("UTC").dt.tz_convert("America/New_York")
    with configured("spark.sql.session.timeZone", "America/New_York"):
        naive = on_spark(spark, iso).selectExpr("line", "CAST(t AS timestamp_ntz) AS t")
        for table in (
            local(stamps),
            local(slashes),
            naive,
            on_spark(spark, iso),
            on_spark(spark, slashes),
        ):
            np.testing.assert_array_equal(times(table), expected)
        instants = on_spark(spark, stamps.astype("int64").tolist(), "long")
        instants = instants.selectExpr("line", "timestamp_micros(t) AS t")
        np.testing.assert_array_equal(times(instants), times(local(zoned)))
        assert times(on_spark(spark, [202403, 20240302], "int")).tolist() == [MARCH, MARCH + 1]
        with pytest.raises(InputError, match="holds 'soon'"):
            times(on_spark(spark, [*slashes, "soon"]))


@pytest.mark.parametrize(
    ("values", "names", "rows"),
    [
        (["1969-12-31 18:00", "1970-01-01", None], ("1969-12-31 18:00:00", "1970-01-01"), [1, 1]),
        (pd.date_range("1969-12-31", periods=48, freq="h"), ("1969-12-31", "1970-01-01"), [24, 24]),
        ([*pd.date_range("2024-01-01", periods=366).date, date.max], None, None),
    ],
)
def test_periods_hold_every_row_with_a_time(values, names, rows):
    periods, counts = frame_of(local(values)).periods("t")
    if names is None:
        assert (periods.names[0], periods.names[-1]) == ("2024-01", "9999-12")
        assert counts.tolist()[:2] == [31, 29]
    else:
        assert (periods.names, counts.tolist()) == (names, rows)
