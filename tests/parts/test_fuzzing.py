"""Under a right checksum, any bytes give a model or an InputError, and never crash a kernel."""

import hashlib
import json
import random
import struct
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import calibration
from calibration import InputError, Model
from calibration.parts import artifact

SAVED = Path(__file__).parents[1] / "saved"
ROWS = pd.read_csv(SAVED / "rows.csv")[:20]
# Between them these hold every part of the format.
NAMES = (
    "format-1/xgboost-blend",
    "format-2/lightgbm-corrected-twice",
    "format-2/lightgbm-rates-monotone",
    "format-2/pipeline-platt",
    "format-2/random_forest-isotonic",
    "format-2/xgboost-platt-on-blend",
    "format-3/catboost-counters",
    "format-4/catboost-counters",
    "format-4/catboost-classes-temperature",
    "format-4/lightgbm-classes-corrected",
    "format-4/lightgbm-classes-blend",
    "format-4/random_forest-classes-leaf_lr",
    "format-4/score_column-falling-coded",
    "format-4/score_columns-classes",
)
ODD_NUMBERS = (0, -1, 1, 2, 255, 2**24, 2**31 - 1, -(2**31), 1e-320, 1e308, np.inf, np.nan)
ODD_VALUES = (None, True, [], {}, "", "time", "category", "platt", "age", 10**400, *ODD_NUMBERS)
TRIES = 50


@pytest.fixture(scope="module", params=NAMES)
def body(request):
    return (SAVED / f"{request.param}.model").read_bytes()[:-32]


def header_and_arrays(body):
    (length,) = struct.unpack_from("<Q", body, 12)
    return json.loads(body[20 : 20 + length]), body[20 + length :]


def joined(body, header, arrays):
    text = json.dumps(header).encode()
    return body[:12] + struct.pack("<Q", len(text)) + text + arrays


def outcome(body):
    """Any other error than an InputError fails the test."""
    try:
        opened = Model(body + hashlib.sha256(body).digest())
    except InputError:
        return "refused"
    with suppress(InputError), np.errstate(all="ignore"):
        assert opened.model_id in repr(opened)
        assert len(opened.predict(ROWS)) == calibration.drift(ROWS, opened)["rows"] == len(ROWS)
        if opened.describe()["forest"]["trees"] and opened.describe()["format"] > 1:
            assert len(opened.explain(ROWS)) == len(ROWS)
        return "ran"
    return "opened"


def with_other_bytes(body, draw):
    edited = bytearray(body)
    for _ in range(draw.randint(1, 3)):
        start, size = draw.randrange(len(body) - 4), draw.randint(1, 4)
        edited[start : start + size] = draw.randbytes(size)
    return bytes(edited)


def with_an_odd_entry(body, draw):
    header, payload = header_and_arrays(body)
    arrays = list(artifact._arrays(header["arrays"], memoryview(payload)).values())
    if filled := [array for array in arrays if len(array)]:
        array = draw.choice(filled)
        with np.errstate(all="ignore"):
            value = np.array(draw.choice(ODD_NUMBERS)).astype(array.dtype)
        array[draw.randrange(len(array))] = value
    return joined(body, header, b"".join(map(bytes, arrays)))


def with_an_odd_description(body, draw):
    header, arrays = header_and_arrays(body)
    place = header
    if draw.random() < 0.5:  # in what scoring reads, and not the record
        keys = ("counters", "rates", "forest", "score_column", "calibrator", "correction")
        place = header[draw.choice([key for key in keys if header.get(key)])]
    while True:
        key = draw.choice(list(place) if isinstance(place, dict) else range(len(place)))
        if not (isinstance(place[key], dict | list) and place[key] and draw.random() < 0.9):
            break
        place = place[key]
    place[key] = draw.choice(ODD_VALUES)
    return joined(body, header, arrays)


@pytest.mark.slow
def test_a_damaged_model_works_or_is_refused(body):
    draw = random.Random(0)
    damages = (with_other_bytes, with_an_odd_entry, with_an_odd_description)
    outcomes = Counter(outcome(damaged(body, draw)) for damaged in damages for _ in range(TRIES))
    assert outcome(body) == "ran"
    # Damage must reach the kernels, and the checks.
    assert min(outcomes["ran"], outcomes["refused"]) > TRIES / 4
