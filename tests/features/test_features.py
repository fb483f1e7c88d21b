"""Columns and labels as users have them, on pandas."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

import calibration
from calibration import InputError, limits

QUICK = {"forest_params": {"n_estimators": 10}, "calibrator": "none"}


def test_order_case_extra_columns_and_batches_do_not_matter(model, this_year):
    expected = model.predict(this_year)
    altered = this_year.iloc[:, ::-1].rename(columns=str.upper).assign(extra="x")
    assert_frame_equal(model.predict(altered), expected, check_exact=True)
    assert_frame_equal(model.predict(pa.table(this_year)), expected, check_exact=True)
    singles = pd.concat(model.predict(this_year[n : n + 1]) for n in range(30))
    assert_frame_equal(singles, expected[:30], check_exact=True)
    assert_frame_equal(
        model.predict(pd.concat([this_year] * 9))[-2000:], expected, check_exact=True
    )
    assert model.predict(this_year[:0]).shape == (0, 2)


@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("support_calls", lambda column: column.astype(float)),
        ("support_calls", lambda column: column.map(Decimal)),
        ("support_calls", lambda column: column.map(" +{} ".format)),
        ("support_calls", lambda column: column.astype("category")),
        ("support_calls", lambda column: column.map(lambda n: n if n % 2 else str(n))),
        ("satisfaction", lambda column: column.astype("Int8")),
        ("satisfaction", lambda column: column.astype(object).where(column.notna(), "NULL")),
        ("monthly_fee", lambda column: column.map(lambda value: Decimal(str(value)))),
        ("autopay", lambda column: column.map({True: "TRUE", False: "false"})),
        ("autopay", lambda column: column.astype("boolean")),
        ("plan", lambda column: " " + column),
        ("plan", lambda column: column.str.title()),
        (
            "plan",
            lambda column: column.astype(
                pd.CategoricalDtype(["two_year", "x", "monthly", "annual"])
            ),
        ),
        ("plan", lambda column: column.astype("string[pyarrow]")),
    ],
)
def test_a_feature_scores_alike_in_any_type(name, convert, model, this_year):
    assert {"name": name, "used": True}.items() <= model.describe()["features"][
        model.features.index(name)
    ].items()
    converted = this_year.assign(**{name: convert(this_year[name])})
    assert_frame_equal(model.predict(converted), model.predict(this_year), check_exact=True)


def test_a_category_has_one_spelling_and_an_unseen_one_is_missing():
    rows = pd.DataFrame(
        {"code": ["007", "1", "2.5", "True", "NA", None] * 100, "y": [1, 0, 1, 0, 1, 0] * 100}
    )
    model = calibration.train(rows, "y", forest="extra_trees", **QUICK)

    def score(*values):
        return model.predict(pd.DataFrame({"code": list(values)}))["score"].round().tolist()

    assert score(7.0, 1.0, 2.5) == score(Decimal(7), Decimal("1.00"), Decimal("2.50")) == [1, 0, 1]
    assert score(True) == score("TRUE") == [0]
    assert score("NA", "new", "", None) == [1, 0, 0, 0]


def test_letter_case_counts_only_between_categories_that_differ_in_nothing_else():
    rows = pd.DataFrame({"code": ["ab", "AB", "Cd", None] * 100, "y": [1, 0, 1, 0] * 100})
    model = calibration.train(rows, "y", forest="extra_trees", **QUICK)
    given = pd.DataFrame({"code": ["ab", "AB", "Ab", "cD", None]})
    assert model.predict(given)["score"].round().tolist() == [1, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("name", "is_own"),
    [
        ("format-1/lightgbm-none", True),
        ("format-3/xgboost-blend", True),
        ("format-2/pipeline-platt", False),
    ],
)
def test_a_saved_model_passes_over_letter_case_if_its_forest_is_leafcals_own(name, is_own):
    saved = Path(__file__).parents[1] / "saved"
    rows = pd.read_csv(saved / "rows.csv")
    scores = calibration.load(saved / f"{name}.model").predict(
        rows.assign(plan=rows["plan"].str.upper())
    )
    assert np.allclose(scores["score"], pd.read_csv(saved / f"{name}.csv")["score"]) == is_own


@pytest.mark.parametrize(
    "pattern",
    ["%Y/%m/%d", "%Y.%m.%d %H:%M", "%d-%b-%Y", "%d%b%Y", "%b %d, %Y %I:%M %p", "%A, %d %B %Y"],
)
def test_a_date_that_can_mean_one_thing_is_read(pattern):
    days = pd.Series(pd.date_range("2020-01-01", periods=200, freq="3D"))
    rows = pd.DataFrame({"t": days, "y": days.dt.month % 2})
    as_text = rows.assign(t=days.dt.strftime(pattern))
    expected = calibration.train(rows, "y", **QUICK).predict(rows)
    assert_frame_equal(calibration.train(as_text, "y", **QUICK).predict(as_text), expected)


def test_a_time_scores_alike_in_any_type_and_zone():
    times = pd.Series(pd.date_range("2020-01-01", periods=400))
    model = calibration.train(pd.DataFrame({"t": times, "y": times.dt.month % 2}), "y", **QUICK)
    expected = model.predict(pd.DataFrame({"t": times}))["score"]
    assert expected.nunique() > 4
    zoned = times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    for form in (times.dt.date, times.astype(str), zoned, zoned.map(pd.Timestamp.isoformat)):
        assert_array_equal(model.predict(pd.DataFrame({"t": form}))["score"], expected)
    with pytest.raises(InputError, match="must hold dates"):
        model.predict(pd.DataFrame({"t": [20200101]}))


def test_faults_at_scoring_are_named(model, this_year):
    with pytest.raises(InputError, match="no feature column 'age'"):
        model.predict(this_year.drop(columns="age"))
    with pytest.raises(InputError, match="'age' stands more than once"):
        model.predict(this_year.assign(AGE=1))
    with pytest.raises(InputError, match=r"'age' must hold numbers.*2,000 rows, such as 'old'"):
        model.predict(this_year.assign(age="old"))
    with pytest.raises(InputError, match="already has a column 'Score'"):
        calibration.score(this_year.assign(Score=1), model)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([[1, 2]] * 200, "type list.*drop="),
        ([b"x"] * 200, "type binary"),
        ([f"c-{n}" for n in range(200)], "nearly unique.*id="),
        (["12"] * 199 + ["twelve"], "text in 1 row, such as 'twelve'"),
        (["1,5", "2,5"] * 100, "such as '1,5'"),
        (["2024-01-31"] * 199 + ["soon"], "must hold dates.*'soon'"),
        (["01/02/2024"] * 200, "day and month"),
    ],
)
def test_a_column_that_cannot_be_a_feature_is_named(values, message):
    with pytest.raises(InputError, match=f"(?s)'odd'.*{message}"):
        calibration.train(pd.DataFrame({"odd": values, "y": [0, 1] * 100}), "y", **QUICK)


@pytest.mark.parametrize(
    "pattern",
    [
        *("%m/%d/%y", "%d.%m.%y", "%y-%m-%d", "%d-%b-%y"),
        *("%d%b%Y:%H:%M:%S", "%a %b %d %H:%M:%S %Y", "%d. März %Y", "%Y年%m月%d日"),
        *("%m/%d/%y %I:%M %p", "%Y%m%dT%H%M%S"),
    ],
)
def test_dates_never_become_categories_unasked(pattern):
    days = pd.date_range("2020-01-01", periods=100, freq="11D").strftime(pattern).tolist()
    rows = pd.DataFrame({"signup": [*days[:-2], "never", "2020-01-01"] * 2, "y": [0, 1] * 100})
    with pytest.raises(InputError, match=r"(?s)'signup' holds dates.*dateFormat.*category="):
        calibration.train(rows, "y", **QUICK)
    assert calibration.train(rows, "y", category="signup", **QUICK).features == ["signup"]


def test_kinds_follow_the_values():
    columns = {
        "kids": ["0", "1", "2", "3+"],
        "zip": ["01", "02", "10", "20"],
        "total": ["1.5", " ", "?", "2"],
    }
    columns |= {
        "shop": [1, 2, 3, 4],
        "none": [None] * 4,
        "big": [np.inf, -np.inf, 1e300, 0],
        "y": [0, 1] * 2,
    }
    model = calibration.train(
        pd.concat([pd.DataFrame(columns)] * 50),
        "y",
        category="shop",
        forest="random_forest",
        **QUICK,
    )
    kinds = [feature["kind"] for feature in model.describe()["features"]]
    assert kinds == ["category", "category", "number", "category", "number", "number"]


def test_limits_are_refused_quickly(monkeypatch):
    monkeypatch.setattr(limits, "CATEGORIES", 10_000)
    label = {"y": [0, 1] * 15_000}
    with pytest.raises(InputError, match="Too many categories in column 'c': 15,000"):
        calibration.train(pd.DataFrame({"c": [f"c{n // 2}" for n in range(30_000)], **label}), "y")
    with pytest.raises(InputError, match="Too many features: 2,001"):
        calibration.train(pd.DataFrame(np.zeros((2, 2001))).assign(y=[0, 1]), "y")


def base_rate(labels, **options):
    rows = pd.DataFrame({"y": labels, "probability": 0.5})
    return calibration.evaluate(rows, "y", **options).metrics["columns"]["probability"]["base_rate"]


@pytest.mark.parametrize(
    "labels",
    [
        ["Yes", " no", "NO ", "n", None, "NA"],
        [True, False, False, False],
        ["TRUE", "false", "False", "F"],
        [1.0, 0.0, 0.0, 0.0, np.nan],
        ["1.0", "0", "0.0", " 0"],
        [Decimal("1.00"), Decimal(0), Decimal(0), Decimal(0)],
    ],
)
def test_labels_as_people_type_them(labels):
    assert base_rate(labels) == 0.25


@pytest.mark.parametrize(
    ("event", "other"), [("F", "N"), ("N", "F"), ("T", "Y"), ("F", 0), ("no", "false")]
)
def test_two_values_stay_two_classes_though_both_could_mean_no(event, other):
    assert base_rate([event, other, other, other], positive=event) == 0.25


def test_letters_that_could_be_one_class_or_two():
    assert base_rate(["N"] * 4, positive="F") == 0
    assert base_rate(["Y", "N", "F", "T"]) == 0.5
    assert base_rate(["no", "N", "0"], positive="yes") == 0
    with pytest.raises(InputError, match="Say which value is the event"):
        base_rate(["F", "N"])
    with pytest.raises(InputError, match="two classes, not 3"):
        base_rate(["F", "N", "Y"], positive="F")


def test_other_labels_need_a_positive_value():
    for labels, positive in (["Churn ", "stay", "STAY", "stay"], "churn"), ([2, 1, 1, 1], "2.0"):
        with pytest.raises(InputError, match=r"(?s)\(3 rows\), .*\(1 row\).*positive="):
            base_rate(labels)
        assert base_rate(labels, positive=positive) == 0.25
    with pytest.raises(InputError, match="'left' is not among them"):
        base_rate(["churn", "stay"], positive="left")
    with pytest.raises(InputError, match="two classes, not 3"):
        base_rate([0, 1, 2], positive=1)


@pytest.mark.parametrize(
    ("trained", "scored"),
    [
        (pd.to_datetime(["2024-01-01", "2024-02-01"]), ["2024-01-01", "2024-02-01"]),
        (
            ["2024-01-01 00:00:00-05:00", "2024-01-01 09:00:00-05:00"],
            pd.to_datetime(["2024-01-01 14:00", "2024-01-01 23:00"]).tz_localize("Asia/Tokyo"),
        ),
        ([False, True], [0, 1]),
        ([0.1, 0.2], np.float32([0.1, 0.2])),
        (["Z\u00fcrich", "Gen\u00e8ve"], ["Zu\u0308rich", "Gene\u0300ve"]),
        (pd.cut([1, 9], [0, 5, 10]), ["(0, 5]", "(5, 10]"]),
    ],
)
def test_a_category_is_found_in_another_type(trained, scored):
    rows = pd.concat([pd.DataFrame({"c": trained, "y": [0, 1]})] * 50)
    model = calibration.train(rows, "y", category=pd.Index(["c"]), forest="extra_trees", **QUICK)
    assert model.predict(pd.DataFrame({"c": scored}))["score"].round().tolist() == [0, 1]


def test_versions_and_open_ended_counts_are_categories():
    rows = pd.DataFrame({"v": ["1.2.3", "1.4.10"] * 50, "n": ["1"] * 99 + ["3+"], "y": [0, 1] * 50})
    rows["sort code"] = ["40-47-84", "12-34-56"] * 50
    features = calibration.train(rows, "y", **QUICK).describe()["features"]
    assert [feature["kind"] for feature in features] == ["category"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("index", ["floats", "repeated", "levels", "times"])
def test_the_index_never_matters(index, last_year):
    draws = np.random.default_rng(0).random(len(last_year))
    labels = {
        "floats": draws,
        "repeated": draws > 0.5,
        "levels": [draws, draws > 0.5],
        "times": pd.to_datetime(draws * 1e18),
    }
    plain = last_year.assign(customer_id=last_year["customer_id"] // 2)
    found = []
    for rows in (plain, plain.set_index(labels[index])):
        training, held = calibration.split(rows, 0.3, id="customer_id")
        model = calibration.train(training, "churned", id="customer_id", max_rows=900, **QUICK)
        found.append(calibration.evaluate(held, model=model, by="plan", search=True).metrics)
        del found[-1]["provenance"]["made_at"]
    assert found[0] == found[1]


@pytest.mark.parametrize(("first", "dtype"), [(10**17, "float64"), (10**8, "float32")])
def test_a_category_of_long_ids_is_refused_as_floats(first, dtype):
    shop = np.arange(600) % 6
    rows = pd.DataFrame({"shop": first + shop, "y": shop % 2})
    model = calibration.train(rows, "y", category="shop", **QUICK)
    rounded = rows.astype({"shop": dtype})
    with pytest.raises(InputError, match="'shop' holds floats too large"):
        model.predict(rounded)
    with pytest.raises(InputError, match="'shop' holds floats too large"):
        calibration.train(rounded, "y", category="shop", **QUICK)
