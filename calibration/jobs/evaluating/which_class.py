"""For `evaluate`: make sure that each prediction is set against the class that it is about."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np

from calibration import names
from calibration.engines import Frame
from calibration.errors import InputError, listed, option, shown
from calibration.jobs.evaluating.given_scores import beside
from calibration.jobs.labelling import Tables
from calibration.measures.labels import LabelCodes, classify
from calibration.measures.reliability import ranking
from calibration.measures.reliability.curve import Curve
from calibration.names import class_columns, folded
from calibration.outcome import Outcome
from calibration.scoring import Models
from calibration.settings.grades import word_for
from calibration.spelling import class_of, meaning

_CLEAR_GAIN = 7.0  # in log likelihood. Chance gives so much less than once in 1,000 runs.
_MOST_LINES = 100_000  # of models and labels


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
    """Whether a value surely names one of the label's classes, and not the positive one."""
    if outcome.has_several:
        place = class_of(value, outcome.classes)
        return place is not None and outcome.classes[place] != classes.positive
    own, positive = (meaning(one, literal=classes.literal) for one in (value, classes.positive))
    return own != positive and (own in classes.forms or {own, positive} == {"0", "1"})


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
    own = class_columns(classes, stem)
    clashing = {
        place: names.find(present, own[place], "probability")
        for place, name in enumerate(classes)
        if [own[place]] != class_columns([name], stem) and names.has(present, own[place])
    }
    if not clashing:
        return
    labelled = tables.labelled()
    models = [name for name in present if folded(name).endswith("model_id")]
    logs = {
        f"log{place}": labelled.math.log(labelled.number(name) + 1e-6)
        for place, name in clashing.items()
    }
    keys = {"model": labelled.key(models), "label": labelled.key([outcome.label])}
    rows = labelled.select({**keys, **logs})
    totals = rows.totals([*keys], {name: rows[name] for name in logs})
    sums = totals.collect(most=_MOST_LINES)
    of_all = replace(outcome, positive=None)
    sums["code"] = sums["label"].map(classify(labelled.tally(outcome.label), of_all).code)
    for _, of_model in sums.groupby("model"):
        fit = of_model.groupby("code")[[*logs]].sum().reindex(clashing, fill_value=0)
        for one, other in combinations(clashing, 2):
            lead = fit[f"log{other}"] - fit[f"log{one}"]
            if lead[one] - lead[other] > _CLEAR_GAIN:
                raise InputError(
                    f"The columns {listed([clashing[one], clashing[other]])} fit the labels better "
                    f"the other way round. Only their places tell "
                    f"{listed([classes[one], classes[other]])} apart.\n"
                    f"Give {option('classes')} in the model's order. If the nights have "
                    "models with different orders, evaluate each model's by themselves."
                )


def refuse_other_class(curves: Mapping[str, Curve], positive: object) -> None:
    """Refuse a column that ranks backwards, and would fit the labels far better as 1 minus it."""
    for name, curve in curves.items():
        if not curve.weight.sum(axis=1).all():
            continue
        gain = (curve.weight[0] - curve.weight[1]) @ curve.logits()
        in_rows = gain * curve.mass.sum() / curve.weight_squared.sum()
        if in_rows > _CLEAR_GAIN and ranking.auc(curve) < 0.5:
            raise InputError(
                f"Column {shown(name)} looks like the probability of the class other than "
                f"{shown(positive)}: its AUC is {ranking.auc(curve):.2f}.\n"
                f"Name that class with {option('positive')}, or evaluate 1 minus the column."
            )
