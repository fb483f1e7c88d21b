"""A scorer written from docs/format.md alone gives each saved model's scores."""

import json
import math
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from clickhouse_cityhash.cityhash import CityHash64
from numpy.testing import assert_allclose
from scipy.special import softmax

SAVED = Path(__file__).parents[1] / "saved"
TYPES = {"missing_right": "u1", "rate_keys": "<i8", "rate_inputs": "<f4"}


TYPES |= {"counter_keys": "<u8", "counter_ranks": "u1"}
TYPES |= dict.fromkeys(("borders", "leaf_value", "leaf_weight", "leaf_cover"), "<f8")
TYPES["refresh_weight"] = "<f8"
EDGE = 2.0**-52


def opened(path):
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data, 12)
    header, start, arrays = json.loads(data[20 : 20 + length]), 20 + length, {}
    for name, size in header["arrays"].items():
        arrays[name] = np.frombuffer(data, TYPES.get(name, "<i4"), size, start)
        start += arrays[name].nbytes
    return header, arrays


def number_of(feature, value):
    if pd.isna(value):
        return math.nan
    if feature["kind"] == "time":
        return pd.Timestamp(value).timestamp() / 86_400
    if feature["kind"] == "number":
        return float(value)
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if text in feature["categories"]:
        return feature["categories"].index(text)
    return -1 if feature["keeps_unseen"] else math.nan


def rate_inputs(header, arrays, numbers):
    start, width = 0, 1 + (len(header["record"].get("classes", ())) or 1)
    for table in header["rates"]:
        codes = [numbers[place] for place in table["places"]]
        slots = [0 if math.isnan(code) else code + 1 for code in codes]
        key = slots[0] if len(slots) == 1 else slots[0] * 2**24 + slots[1]
        keys = arrays["rate_keys"][start : start + table["size"]].tolist()
        if -1 in codes or key not in keys:
            yield from [0.0] * width
        else:
            yield from arrays["rate_inputs"].reshape(width, -1)[:, start + keys.index(key)].tolist()
        start += table["size"]


def counter_inputs(header, arrays, row):
    layout, multiplier, first_key, first_rank = header["counters"], 0x4906BA494954CB65, 0, 0

    def read(place):
        feature = header["features"][place]
        value = row[feature["name"]]
        if not feature["hashed"]:
            return value
        text = value if isinstance(value, str) else str(int(value))
        return (CityHash64(text.encode()) + 2**31) % 2**32 - 2**31

    yield from map(read, layout["one_hot"])
    for part in layout["combinations"]:
        key = 0
        for element in (layout["elements"][n] for n in part["elements"]):
            value = read(element["place"])
            if borders := element["borders"]:
                is_odd = sum(border < value for border in borders) % 2
                value = element["missing_right"] if math.isnan(value) else is_odd
            key = multiplier * (key + multiplier * value) % 2**64
        keys = [*arrays["counter_keys"][first_key : first_key + part["size"]].tolist(), key]
        yield from arrays["counter_ranks"][first_rank + keys.index(key) * part["width"] :][
            : part["width"]
        ]
        first_key, first_rank = first_key + part["size"], first_rank + len(keys) * part["width"]


def leaves_of(arrays, inputs):
    ends = np.cumsum(arrays["border_count"])
    for node in arrays["roots"]:
        while node >= 0:
            value = inputs[arrays["feature"][node]]
            borders = arrays["borders"][ends[node] - arrays["border_count"][node] : ends[node]]
            is_odd = np.count_nonzero(borders < value) % 2
            goes_right = arrays["missing_right"][node] if math.isnan(value) else is_odd
            node = arrays["right" if goes_right else "left"][node]
        yield ~node


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def after(stage, p, leaf_sum, row):
    kind, e = stage["kind"], stage.get("padding", 1e-15)
    logit = math.log((p + e) / (1 - p + e))
    if kind == "isotonic":
        return np.clip(np.interp(p, stage["scores"], stage["rates"]), EDGE, 1 - EDGE)
    if kind in ("none", "correction"):
        shift = stage["correction"] if kind == "none" else shift_of(stage, row)
        moved = slope_of(stage, row) * logit + shift if kind == "correction" else logit + shift
        return p if moved == logit else np.clip(sigmoid(moved), EDGE, 1 - EDGE)
    term = {
        "shift": lambda: logit,
        "platt": lambda: stage["slope"] * logit,
        "beta": lambda: (
            stage["low_slope"] * math.log(p + e) - stage["high_slope"] * math.log(1 - p + e)
        ),
        "leaf_lr": lambda: stage["slope"] * leaf_sum,
        "blend": lambda: stage["score_slope"] * logit + stage["leaf_slope"] * leaf_sum,
    }[kind]()
    return np.clip(sigmoid(term + stage["intercept"]), EDGE, 1 - EDGE)


def shift_of(correction, row):
    code = number_of(correction["feature"], row[correction["feature"]["name"]])
    return 0 if code == -1 else correction["shifts"][-1 if math.isnan(code) else code]


def slope_of(correction, row):
    code = number_of(correction["feature"], row[correction["feature"]["name"]])
    return 1 if code == -1 else correction.get("slope", 1)


def of_column(column, x):
    if x in column.get("codes", ()):
        score = column["code_scores"][column["codes"].index(x)]
    else:
        x = np.interp(x, column["knots"], column["levels"]) if column.get("knots") else x
        score = sigmoid((x - column["centre"]) / column["spread"]) if column["spread"] else x
    return 1 - score if column.get("falls") else score


def after_for_classes(stage, p, leaf_sum, row):
    if stage["kind"] == "correction":
        tables = np.reshape(stage["shifts"], (len(p), -1))
        shifts = [shift_of(stage | {"shifts": one}, row) for one in tables]
        return softmax(slope_of(stage, row) * np.log(p) + shifts)
    logs = stage["score_slope"] * np.log(p + stage["padding"]) + stage["offsets"]
    p = softmax(logs + stage["leaf_slope"] * leaf_sum)
    if not (matrix := stage["matrix"]):
        return p
    z = np.log((1 - stage["mixing"]) * p + stage["mixing"] / len(p))
    return softmax((matrix[0] * z if len(matrix) == 1 else matrix @ z) + stage["intercepts"])


def after_refresh(stage, p, of_leaves):
    slope, intercepts, e = stage["slope"], stage["intercepts"], stage["padding"]
    if len(intercepts) > 1:
        return softmax(slope * np.log(p + e) + intercepts + of_leaves)
    return sigmoid(slope * math.log((p + e) / (1 - p + e)) + intercepts[0] + of_leaves)


def scored(header, arrays, row):
    numbers = [number_of(feature, row[feature["name"]]) for feature in header["features"]]
    count, leaf_sum = len(header["record"].get("classes", ())), 0.0
    if (column := header["score_column"]) and count:
        given = iter(numbers)
        own = [
            one and after(one["calibrator"], of_column(one["column"], next(given)), 0, row)
            for one in column["classes"]
        ]
        rest = max(1 - sum(filter(None, own)), column["least_share"])
        score = np.array([rest if one is None else one for one in own])
    elif column:
        score = of_column(column, numbers[0])
    else:
        more = (
            counter_inputs(header, arrays, row)
            if header.get("counters")
            else rate_inputs(header, arrays, numbers)
        )
        leaves = list(leaves_of(arrays, [*numbers, *more]))

        def total(name):
            if "tree_class" in arrays:
                return np.bincount(arrays["tree_class"], arrays[name][leaves])
            return arrays[name].reshape(-1, count or 1)[leaves].sum(axis=0).squeeze()

        link = {"sigmoid": sigmoid, "softmax": softmax, "identity": lambda x: np.clip(x, 0, 1)}
        score = link[header["forest"]["link"]](total("leaf_value") + header["forest"]["offset"])
        leaf_sum = total("leaf_weight") if "leaf_weight" in arrays else 0.0
    probability = score
    for stage in filter(None, [*header["ranking"], header["calibrator"], header["correction"]]):
        if stage["kind"] == "refresh":
            of_leaves = total("refresh_weight") if stage["reads_leaves"] else 0.0
            probability = after_refresh(stage, probability, of_leaves)
        else:
            probability = (after_for_classes if count else after)(stage, probability, leaf_sum, row)
    return (score[probability.argmax()], probability.max()) if count else (score, probability)


@pytest.mark.parametrize(
    "path",
    sorted(SAVED.glob("format-[234]/*.model")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_the_page_is_enough_to_write_a_scorer(path):
    header, arrays = opened(path)
    rows = pd.read_csv(SAVED / "rows.csv").to_dict("records")
    expected = pd.read_csv(path.with_suffix(".csv"))[["score", "probability"]]
    assert_allclose([scored(header, arrays, row) for row in rows], expected, rtol=0, atol=1e-12)
