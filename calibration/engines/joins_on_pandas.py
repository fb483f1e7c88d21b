"""The joins of a pandas `Frame`, whose methods of these names say what each does.

Those that join give the columns that the rows gain.
"""

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from calibration.engines.joins import LOOSENINGS, Join, Matches, Windows
from calibration.engines.times_on_pandas import in_utc
from calibration.measures.labels import UNLABELLED
from calibration.spelling import SEPARATOR

if TYPE_CHECKING:
    from calibration.engines.pandas import PandasFrame


def _join_key(frame: "PandasFrame", names: Sequence[str], join: Join) -> np.ndarray:
    """Spell one side's keys as the join compares them. A row that lacks any gets ""."""
    parts: list[np.ndarray] = []
    for name, is_time in zip(names, join.as_times, strict=True):
        part = frame.key([name])
        if join.time_key and join.time_key.place == len(parts):
            moments = frame.moments(name)
            part = moments.instants(join.time_key.zone).astype(str).astype(object)
            part[~moments.is_known] = ""
        elif is_time:
            part = _as_times(part)
        if join.is_loose:
            part = _loosened(part)
        parts.append(part)
    has_all = np.all([part != "" for part in parts], axis=0)
    return np.where(has_all, joined_texts(parts), "")


def count_matches(rows: "PandasFrame", later: "PandasFrame", join: Join) -> Matches:
    holders = pd.Series(_join_key(rows, join.row_keys, join)).value_counts(sort=False)
    label_keys = _join_key(later, join.label_keys, join)
    has_key = label_keys != ""
    lines = later.key(join.carried) if join.carried else np.arange(len(has_key))
    labels = pd.Series(lines[has_key])
    n_labels = labels.groupby(label_keys[has_key], sort=False).nunique()
    is_held = n_labels.index.isin(holders.index)
    conflicts = n_labels.index[is_held & (n_labels > 1) & bool(join.carried)]
    return Matches(
        matched=int(is_held.sum()),
        unmatched=int(n_labels[~is_held].sum() + (~has_key).sum()),
        unlabelled=int(holders[~holders.index.isin(n_labels.index)].sum()),
        conflicts=len(conflicts),
        conflicting_key=min(conflicts, default=None),
    )


def count_loose_keys(rows: "PandasFrame", later: "PandasFrame", join: Join) -> pd.DataFrame:
    def distinct_keys(frame: "PandasFrame", names: Sequence[str]) -> pd.DataFrame:
        form = _join_key(frame, names, join._replace(is_loose=True))
        keys = pd.DataFrame({"key": _join_key(frame, names, join), "form": form}, dtype=object)
        return keys[keys["key"] != ""].drop_duplicates()

    held = distinct_keys(rows, join.row_keys).assign(held=1)
    listed = distinct_keys(later, join.label_keys).assign(listed=1)
    keys = held.merge(listed, "outer").fillna({"held": 0, "listed": 0})
    keys["both"] = keys["held"] * keys["listed"]
    by_form = keys.groupby("form")[["held", "listed", "both"]].sum()
    return by_form.value_counts().reset_index(name="forms")


def join_labels(rows: "PandasFrame", later: "PandasFrame", join: Join) -> dict[str, np.ndarray]:
    keys = pd.Index(_join_key(later, join.label_keys, join), dtype=object)
    is_first = ~keys.duplicated() & (keys != "")
    # A row that finds no label gets the index -1, which is that of the appended value.
    index = keys[is_first].get_indexer(_join_key(rows, join.row_keys, join))
    label, *weights = join.carried
    joined = {label: np.append(later.key([label])[is_first], [join.fill])[index]}
    for name in weights:
        joined[name] = np.append(later.number(name)[is_first], 1.0)[index]
    return joined


def join_events(
    rows: "PandasFrame", events: "PandasFrame", join: Join, windows: Windows
) -> dict[str, np.ndarray]:
    row_keys = _join_key(rows, join.row_keys, join)
    keys, _ = pd.factorize(np.append(row_keys, _join_key(events, join.label_keys, join)))
    of_rows, of_events = rows.moments(windows.time), events.moments(windows.event_time)
    # Where neither side has a zone there is none here, and the wall clock is taken for UTC.
    zone = windows.zone
    ends = in_utc(of_rows.wall(zone, windows.horizon), zone)
    starts = pd.DataFrame({"key": keys[: len(row_keys)], "at": of_rows.instants(zone)})
    log = pd.DataFrame({"key": keys[len(row_keys) :], "at": of_events.instants(zone)})
    classes, names = pd.factorize(events.key(join.carried), sort=True)
    log = log.assign(code=classes).sort_values(["at", "code"], ignore_index=True)

    starts = starts.sort_values("at")
    following = pd.merge_asof(
        starts,
        log.reset_index(names="line"),
        on="at",
        by="key",
        direction="forward",
        allow_exact_matches=False,
    )
    # A row with no later event gets the line -1, which is that of the appended values.
    line = np.empty(len(starts), np.int64)
    line[starts.index] = following["line"].fillna(-1)
    is_within = np.append(log["at"], np.iinfo(np.int64).max)[line] <= ends
    found = windows.event or np.append(names[log["code"]], "")[line]
    label = np.where(is_within, found, np.array(join.fill, dtype=object))
    return {windows.label: np.where(row_keys == "", UNLABELLED, label)}


def joined_texts(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Join the texts of several columns into one key for each row."""
    return reduce(lambda first, second: first + SEPARATOR + second, parts)


def _as_times(keys: np.ndarray) -> np.ndarray:
    """Spell those keys alike that name the same moment. One with no zone is in UTC."""
    index, distinct = pd.factorize(keys)
    times = pd.to_datetime(distinct, utc=True, format="ISO8601", errors="coerce")
    return np.where(times.isna(), distinct, np.array([*map(str, times)], dtype=object))[index]


def _loosened(keys: np.ndarray) -> np.ndarray:
    loose = pc.utf8_lower(pa.array(keys, pa.large_string()))
    for pattern in LOOSENINGS:
        loose = pc.replace_substring_regex(loose, pattern, r"\1")
    return np.asarray(loose, dtype=object)
