"""Labels from events equal those of a plain computation, one row at a time."""

from datetime import UTC, date
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from calibration.checks import Checks
from calibration.jobs.labelling import Tables
from calibration.measures.labels import LEFT_OUT
from calibration.outcome import LabelJoin, Outcome
from calibration.timing import Horizon

ZONE = "America/New_York"
AS_OF = date(2024, 12, 2)
HORIZONS = {"1m": {"months": 1}, "3m": {"months": 3}, "1w": {"weeks": 1}, "30d": {"days": 30}}
# Month ends, and days whose windows begin or end where New York changes its clocks.
DAYS = ["01-31", "02-09", "02-10", "02-29", "03-03", "03-10", "08-03", "08-31", "10-03", "10-04"]
DAYS += ["10-27", "11-02", "11-03", "11-25", "11-26"]
CLOCKS = ["00:00", "01:30", "02:30", "23:59:59.999999"]
NUDGES = pd.to_timedelta(["0s", "0s", "1us", "-1us", "45min", "-45min", "1h", "1D", "-1D"])
KINDS = ("date", "naive", "zoned", "text", "offsets")


def instant(time):
    """Python's own rule: the first of two, and a skipped time by the offset before the skip."""
    time = pd.Timestamp(time).to_pydatetime()
    return (time if time.tzinfo else time.replace(tzinfo=ZoneInfo(ZONE))).astimezone(UTC)


def wall(time):
    time = pd.Timestamp(time)
    return time.tz_convert(ZONE).tz_localize(None) if time.tzinfo else time


def written(walls, kind, random):
    """Write times of a wall clock in one of the `KINDS`. Some fall in the repeated hour."""
    if kind == "date":
        return pd.Series([time.date() for time in walls])
    if kind == "naive":
        return pd.Series(walls).astype("M8[us]")
    if kind == "text":
        return pd.Series([time.isoformat(" ") for time in walls])
    later = random.choice([0, 0, 1], len(walls)).astype("m8[h]")
    instants = (pd.Series(map(instant, walls)) + later).dt.as_unit("us")
    if kind == "zoned":
        return instants.dt.tz_convert(ZONE)
    return instants.dt.tz_convert("Asia/Kolkata").map(pd.Timestamp.isoformat)


def made_up(seed, row_kind, event_kind, horizon):
    random = np.random.default_rng(seed)
    walls = [
        pd.Timestamp(f"2024-{day} {random.choice(CLOCKS)}") for day in random.choice(DAYS, 120)
    ]
    rows = pd.DataFrame({"id": random.integers(90, size=120), "line": range(120)})
    rows["at"] = written(walls, row_kind, random)
    sources = rows.sample(160, replace=True, random_state=seed)
    edges = [
        wall(time) + pd.DateOffset(**HORIZONS[horizon]) * int(random.integers(2)) + nudge
        for time, nudge in zip(sources["at"], random.choice(NUDGES, 160), strict=True)
    ]
    events = pd.DataFrame({"id": sources["id"].to_numpy(), "y": random.choice(list("abc"), 160)})
    events["when"] = written(edges, event_kind, random)
    rows["at"] = rows["at"].where(rows["line"] > 0, None)
    return rows, events


def plainly(rows, events, horizon, has_zone):
    """Give each row's class, by looking at each of its events in turn."""
    compared = instant if has_zone else pd.Timestamp
    log = sorted(zip(map(compared, events["when"]), events["y"], events["id"], strict=True))
    labels = []
    for key, time in zip(rows["id"], rows["at"], strict=True):
        if pd.isna(time):
            labels.append("null_time")
            continue
        end = wall(time) + pd.DateOffset(**HORIZONS[horizon])
        within = [y for at, y, of in log if of == key and compared(time) < at <= compared(end)]
        labels.append("immature" if end.date() > AS_OF else [*within, "none"][0])
    return labels


def labelled(rows, events, horizon, has_classes):
    outcome = Outcome(
        "y" if has_classes else "bought",
        classes=("a", "b", "c", "none") if has_classes else (),
        join=LabelJoin(("id",), ("id",), "none" if has_classes else "exclude", "when"),
        time="at",
        horizon=Horizon.parse(horizon),
        as_of=AS_OF,
    )
    frame = Tables.of(rows, events, outcome, Checks(())).labelled()
    counts = frame.count({"line": frame.number("line"), "y": frame.key([outcome.label])}, 1000)
    assert set(counts["rows"]) == {1}
    names = {**LEFT_OUT, "\ue000negative": "none", "0": "none"}
    return [names.get(label, label) for label in counts.sort_values("line")["y"]]


def of_two(labels):
    return ["1" if label in "abc" else label for label in labels]


@pytest.mark.parametrize("row_kind", KINDS)
@pytest.mark.parametrize("event_kind", KINDS)
def test_labels_are_those_of_a_plain_computation(row_kind, event_kind, monkeypatch):
    kinds = {row_kind, event_kind}
    if "offsets" in kinds and "zoned" not in kinds:  # no column names a zone
        monkeypatch.setitem(globals(), "ZONE", "UTC")
    seed = 5 * KINDS.index(row_kind) + KINDS.index(event_kind)
    for horizon in list(HORIZONS)[seed % 2 :: 2]:
        rows, events = made_up(seed, row_kind, event_kind, horizon)
        expected = plainly(rows, events, horizon, bool(kinds & {"zoned", "offsets"}))
        assert labelled(rows, events, horizon, has_classes=True) == expected
        assert labelled(rows, events, horizon, has_classes=False) == of_two(expected)


@pytest.mark.parametrize(
    ("row_kind", "event_kind", "horizon", "has_classes"),
    [
        ("zoned", "zoned", "1m", True),
        pytest.param("date", "offsets", "30d", False, marks=pytest.mark.trial),
        pytest.param("naive", "text", "3m", True, marks=pytest.mark.trial),
        pytest.param("date", "date", "1m", True, marks=pytest.mark.trial),
        pytest.param("offsets", "naive", "1w", False, marks=pytest.mark.trial),
    ],
)
def test_spark_gives_them_too_outside_utc(
    spark, configured, row_kind, event_kind, horizon, has_classes
):
    rows, events = made_up(7, row_kind, event_kind, horizon)
    expected = plainly(rows, events, horizon, bool({row_kind, event_kind} & {"zoned", "offsets"}))

    def on_spark(table, name, kind):
        """Hand the times over as text, which no client reads on its own clock."""
        texts = table[name].map(lambda time: str(time), na_action="ignore").astype(object)
        values = table.assign(**{name: texts.where(texts.notna(), None)})
        frame = spark.createDataFrame(values.astype(object).to_numpy().tolist(), list(table))
        types = {"date": "date", "naive": "timestamp_ntz", "zoned": "timestamp"}
        return frame.withColumn(name, frame[name].cast(types.get(kind, "string")))

    with configured("spark.sql.session.timeZone", ZONE):
        tables = on_spark(rows, "at", row_kind), on_spark(events, "when", event_kind)
        actual = labelled(*tables, horizon, has_classes)
    assert actual == (expected if has_classes else of_two(expected))
