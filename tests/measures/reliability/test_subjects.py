"""What a report is about: which class, whose rows, and which weight."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import calibration
from calibration import InputError
from tests.classes.products import drawn

QUICK = {"id": "customer_id", "forest_params": {"n_estimators": 5}, "calibrator": "platt"}


def figures(report, column="probability"):
    return report.metrics["columns"][column]


def test_a_model_is_turned_round_for_the_other_class(model, this_year):
    stays = 1 - model.predict(this_year)["probability"]
    report = calibration.evaluate(this_year, model=model, positive=0, grades="A=0.8,B=1")
    assert figures(report)["log_loss"] == pytest.approx(log_loss(1 - this_year["churned"], stays))
    assert report.grades["rows"].tolist() == [(stays <= 0.8).sum(), (stays > 0.8).sum()]
    with pytest.raises(InputError, match="grades are for '1', and not for '0'"):
        calibration.evaluate(this_year, model=model, positive=0, grades="deciles")


def test_a_label_that_means_the_opposite_does_not_turn_a_model_round(model, this_year):
    rows = this_year.assign(stayed=1 - this_year["churned"])
    report = calibration.evaluate(rows, "stayed", model=model, positive=0)
    expected = log_loss(rows["churned"], model.predict(rows)["probability"])
    assert figures(report)["log_loss"] == pytest.approx(expected)


def test_a_column_is_not_set_against_the_other_class(model, this_year):
    scored = calibration.score(this_year, model)
    with pytest.raises(InputError, match="probability of the class other than '0'"):
        calibration.evaluate(scored, "churned", positive=0)
    scored["stays"] = 1 - scored["probability"]
    report = calibration.evaluate(scored, "churned", probability="stays", positive=0)
    assert figures(report, "stays")["auc"] > 0.6


def test_a_model_of_one_class_says_nothing_of_a_third(last_year, this_year):
    def named(rows, others):
        return rows.assign(churned=np.where(rows["churned"], "left", others))

    model = calibration.train(named(last_year, "stayed"), "churned", positive="left", **QUICK)
    rows = named(this_year, np.where(this_year.index % 2, "stayed", "paused"))
    with pytest.raises(InputError, match="predicts 'left', and says nothing of 'paused'"):
        calibration.evaluate(rows, model=model, classes="all", positive="paused")


def test_classes_with_clashing_names_are_not_swapped():
    random, classes = np.random.default_rng(0), ["A+", "A-", "B"]
    truth = softmax(random.normal(0, 1.5, (600, 3)), axis=1)
    rows = pd.DataFrame(truth, columns=["probability_A__1", "probability_A__2", "probability_B"])
    rows = rows.assign(y=np.take(classes, drawn(truth, random)), model_id="a")
    report = calibration.evaluate(rows, "y", classes=classes)
    assert figures(report)["log_loss"] == pytest.approx(log_loss(rows["y"], truth))

    other_night = rows[:200].assign(y=rows["y"].replace({"A+": "A-", "A-": "A+"}), model_id="b")
    for table, options in (
        (rows, {"classes": ["A-", "A+", "B"]}),
        (rows, {"classes": ["A-", "A+", "B"], "positive": "A+"}),
        (pd.concat([rows, other_night]), {"classes": classes}),
    ):
        with pytest.raises(InputError, match="fit the labels better the other way round"):
            calibration.evaluate(table, "y", **options)


@pytest.mark.parametrize("column", ["scorecard", "probability"])
def test_a_model_is_compared_with_a_column(column, model, this_year):
    rows = this_year.assign(**{column: 0.2})
    options = {"grades": "deciles", "gate": "comparisons.log_loss_high<0"}
    report = calibration.evaluate(rows, model=model, probability=column, **options)
    own = "model_probability" if column == "probability" else "probability"
    (pair,) = report.metrics["comparisons"]
    losses = [log_loss(rows["churned"], p) for p in (model.predict(rows).probability, rows[column])]
    assert (pair["first"], pair["better"], report.passed) == (column, own, True)
    assert pair["log_loss_difference"] == pytest.approx(losses[0] - losses[1])
    at_its_best = log_loss(rows["churned"], np.full(len(rows), rows["churned"].mean()))
    assert pair["recalibrated_log_loss_difference"] == pytest.approx(
        losses[0] - at_its_best, abs=0.005
    )


def test_a_models_weight_is_remembered_until_it_is_turned_off(last_year, this_year):
    training, rows = (one.assign(w=4 - 3 * one["churned"]) for one in (last_year, this_year))
    model = calibration.train(training, "churned", weight="w", **QUICK)
    plain = rows["churned"].mean()
    for table, options, rate in (
        (rows, {}, np.average(rows["churned"], weights=rows["w"])),
        (rows, {"weight": "none"}, plain),
        (this_year, {}, plain),
    ):
        report = calibration.evaluate(table, model=model, **options)
        assert figures(report)["base_rate"] == pytest.approx(rate)


@pytest.mark.parametrize("ids", [["account"], ["branch", "number"]])
def test_published_scores_of_many_nights_know_their_ids(ids):
    random, number = np.random.default_rng(0), np.arange(500)
    p = expit(random.normal(-1, 1, 500))
    accounts = pd.DataFrame({"account": number, "branch": number % 5, "number": number // 5})[ids]
    accounts = accounts.assign(plan=number % 3, probability=p, model_id="0123456789abcdef")
    accounts["y"] = random.random(500) < p
    nights = accounts.merge(pd.DataFrame({"run_date": pd.date_range("2025", periods=9)}), "cross")
    one_night = abs((accounts["y"] - p).sum()) / np.sqrt(p @ (1 - p))
    assert figures(calibration.evaluate(nights, "y"))["abs_z"] == pytest.approx(one_night, 0.1)
    joined = {"label_input": nights, "on": [*ids, "run_date"]}
    assert figures(calibration.evaluate(nights, "y", **joined))["abs_z"] == pytest.approx(
        one_night, 0.1
    )
    # A kept column of few values is no id.
    no_id = calibration.evaluate(accounts.drop(columns=ids), "y")
    assert figures(no_id)["abs_z"] == pytest.approx(one_night)


def test_training_rows_get_figures_but_no_verdict_and_pass_no_gate(model, last_year, this_year):
    options = {"by": "plan", "grades": "deciles", "gate": ["ece<0.5", "segments.auc>0", "rows>9"]}
    rows = pd.concat([last_year, this_year]).drop(columns="customer_id")
    report = calibration.evaluate(rows, model=model, **options)
    expected = log_loss(rows["churned"], model.predict(rows)["probability"])
    assert figures(report)["log_loss"] == pytest.approx(expected)
    verdicts = [one["columns"]["probability"]["verdict"] for one in report.metrics["segments"]]
    assert {figures(report)["verdict"], *verdicts, *report.grades["verdict"]} == {"training rows"}
    assert [gate["passed"] for gate in report.metrics["gates"]] == [False, False, True]
    assert "No verdict: these are training rows" in repr(report)
    assert "training rows cannot pass it" in repr(report)


def test_a_model_wins_no_contest_on_its_training_rows(model, last_year):
    options = {"probability": "flat", "gate": "comparisons.log_loss_high<0"}
    report = calibration.evaluate(last_year.assign(flat=0.2), model=model, **options)
    assert (report.metrics["comparisons"][0]["better"], report.passed) == (None, False)
    assert figures(report, "flat")["verdict"] != "training rows"


def test_the_same_customers_in_a_later_month_get_a_verdict(model, last_year):
    luck = np.random.default_rng(0).random(len(last_year))
    later = last_year.assign(churned=(luck < model.predict(last_year)["probability"]).astype(int))
    report = calibration.evaluate(later, model=model)
    assert (figures(report)["verdict"], report.metrics["warnings"]) == ("calibrated", [])


def test_nan_in_an_arrow_column_is_missing():
    columns = {"y": [0, 1, np.nan, None] * 30, "part": [np.nan, 1.0, None] * 40}
    rows = pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype).assign(probability=0.5)
    metrics = calibration.evaluate(rows, "y", by="part").metrics
    assert metrics["excluded"] == {"null_label": 60}
    assert [(one["value"], one["rows"]) for one in metrics["segments"]] == [("1", 20), (None, 40)]
