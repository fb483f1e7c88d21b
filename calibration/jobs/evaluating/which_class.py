"""For `evaluate`: make sure that each prediction is set against the class that it is about."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pyarrow as pa

from calibration import names
from calibration.checks import Checks
from calibration.engines import Frame
from calibration.errors import InputError, listed, option, shown
from calibration.jobs.evaluating.given_scores import beside
from calibration.jobs.labelling import Tables
from calibration.measures.labels import LabelCodes, class_index, classify
from calibration.measures.reliability import ranking
from calibration.measures.reliability.curve import Curve
from calibration.measures.reliability.measured import Measured
from calibration.measures.states import Totals
from calibration.names import class_columns, folded
from calibration.outcome import Outcome
from calibration.scoring import Models
from calibration.settings.grades import word_for
from calibration.spelling import class_of, meaning

_CLEAR_GAIN = 7.0  # in log likelihood. Chance gives so much less than once in 1,000 runs.


def turned_models(models: Models, tables: Tables, outcome: Outcome, grades: object) -> list[str]:
    """Name the models of this label that predict the other of its two classes.

    Their figures are those of 1 minus their probability. Where that will not do, they are refused.
    """
    predicted = {
        name: str(model.record.positive)
        for name, model in models.items()
        if names.has([model.record.label], outcome.label) and not model.scorer.classes
    }
    if all(value == outcome.positive for value in predicted.values()):
        return []
    classes = classify(tables.labelled().tally(outcome.label), outcome)
    turned = [name for name, value in predicted.items() if _is_other(value, classes, outcome)]
    if turned and outcome.has_several:
        raise InputError(
            f"A model predicts {shown(predicted[turned[0]])}, and says nothing of "
            f"{shown(classes.positive)} among several classes.\n"
            f"Name the model's class with {option('positive')}."
        )
    if turned and word_for(grades):
        raise InputError(
            f"The model's grades are for {shown(predicted[turned[0]])}, and not for "
            f"{shown(classes.positive)}.\n"
            f"Leave out {option('positive')}, or give the bounds with {option('grades')}."
        )
    return turned


def _is_other(value: str, classes: LabelCodes, outcome: Outcome) -> bool:
    """Say whether a value surely names one of the label's classes, and not the positive one."""
    if outcome.has_several:
        index = class_of(value, outcome.classes)
        return index is not None and outcome.classes[index] != classes.positive
    form = meaning(value, literal=classes.literal)
    positive = meaning(classes.positive, literal=classes.literal)
    return form != positive and (form in classes.forms or {form, positive} == {"0", "1"})


def refuse_likeliest(table: Frame, column: str) -> None:
    """Refuse to set the probability of each row's likeliest class against yes and no."""
    stem, present = beside(column, "probability"), table.columns
    of_classes = [name for name in present if folded(name).startswith(folded(f"{stem}_"))]
    has_all = names.has(present, stem) and names.has(present, beside(column, "prediction"))
    if len(of_classes) < 3 or not has_all or not folded(stem).endswith("probability"):
        return
    first_rows = table.first_rows([names.find(present, stem, "probability"), *of_classes], 1000)
    numbers = np.array([row for row in first_rows if all(row)], dtype=float)
    # Scores that were made for one class hold that class's, which is not always the largest.
    if len(numbers) and (numbers[:, 0] >= numbers[:, 1:].max(axis=1)).all():
        raise InputError(
            f"Column {shown(column)} is that of each row's likeliest class, and not of one event.\n"
            f"List the classes with {option('classes')}, or judge one class's own column, such as "
            f"{option('probability', of_classes[0])}."
        )


def refuse_swapped_classes(tables: Tables, stem: str, outcome: Outcome) -> None:
    """Refuse columns of classes with clashing names, if the labels show them to be swapped.

    Such columns are told apart only by the classes' places in a model's list. Each model of a
    table is tested by itself, as the nights may differ.
    """
    classes, present = outcome.classes, tables.rows.columns
    clashing = {}
    for index, column in enumerate(class_columns(classes, stem)):
        is_renamed = [column] != class_columns([classes[index]], stem)
        if is_renamed and names.has(present, column):
            clashing[index] = names.find(present, column, "probability")
    if not clashing:
        return
    labelled = tables.labelled()
    model_ids = [name for name in present if folded(name).endswith("model_id")]
    keys = {"model": labelled.key(model_ids), "label": labelled.key([outcome.label])}
    names_read = list(clashing.values())
    columns = {name: labelled.number(name) for name in names_read}

    def log_likelihoods(batch: pa.Table) -> Totals:
        with np.errstate(invalid="ignore", divide="ignore"):
            logs = {name: np.log(np.asarray(batch[name]) + 1e-6) for name in names_read}
        sums = {name: np.nan_to_num(values, neginf=0) for name, values in logs.items()}
        return Totals.of({"model": batch["model"], "label": batch["label"]}, sums)

    totals = labelled.fold(keys | columns, log_likelihoods)
    if totals is None:
        return
    sums = totals.merged().to_pandas()
    sums["class"] = [class_index(label or None, outcome) for label in sums["label"]]
    for _, of_model in sums.groupby("model"):
        fit = of_model.groupby("class")[names_read].sum().reindex(clashing, fill_value=0)
        for first, second in combinations(clashing, 2):
            lead = fit[clashing[second]] - fit[clashing[first]]
            if lead[first] - lead[second] > _CLEAR_GAIN:
                raise InputError(
                    f"The columns {listed([clashing[first], clashing[second]])} fit the labels "
                    f"better the other way round. Only their places tell "
                    f"{listed([classes[first], classes[second]])} apart.\n"
                    f"Give {option('classes')} in the model's order. If the nights have "
                    "models with different orders, evaluate each model's by themselves."
                )


def require_sure_columns(classes: Sequence[str], present: Sequence[str], stem: str) -> None:
    """Refuse published scores with a column that the label's own `classes` do not explain."""
    held = [name for name in present if folded(name).startswith(folded(f"{stem}_"))]
    explained = {folded(class_columns([name], stem)[0]) for name in classes}
    unsure = [name for name in held if folded(name) not in explained]
    if len(held) > 2 and unsure:
        raise InputError(
            f"The labels do not tell which class {listed(unsure)} is for.\n"
            f"List all of the classes with {option('classes')}, in the model's order."
        )


def check_curves(measured: Measured, tables: Tables, checks: Checks, *, is_published: bool) -> None:
    """Refuse what only the totals show: a class with no labels, or the wrong positive.

    Where the positive is a plain yes, only scores that leafcal published can be about the other.
    """
    query, positive = measured.query, measured.classes.positive
    if query.outcome.judges_several:
        curves = [measured.whole[name] for name in query.class_curves(query.judged[0])]
        shares = [curve.expected.sum() / curve.mass.sum() for curve in curves]
        tables.check_classes(dict(zip(query.outcome.classes, shares, strict=True)), checks)
    elif is_published or meaning(positive) != "1":
        for name in query.judged:
            _refuse_other_class(name, measured.whole[name], positive)


def _refuse_other_class(name: str, curve: Curve, positive: object) -> None:
    """Refuse a column that ranks backwards, and would fit the labels far better as 1 minus it."""
    if not curve.weight.sum(axis=1).all():
        return
    gain = (curve.weight[0] - curve.weight[1]) @ curve.logits()
    gain_in_rows = gain * curve.mass.sum() / curve.weight_squared.sum()
    if gain_in_rows > _CLEAR_GAIN and ranking.auc(curve) < 0.5:
        raise InputError(
            f"Column {shown(name)} looks like the probability of the class other than "
            f"{shown(positive)}: its AUC is {ranking.auc(curve):.2f}.\n"
            f"Name that class with {option('positive')}, or evaluate 1 minus the column."
        )
