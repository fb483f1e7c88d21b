"""The steps of `train` and `calibrate` on any table: check the settings, draw the sample, fit."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
from threadpoolctl import threadpool_limits

from calibration import limits, names, storage
from calibration.calibrators import methods_for
from calibration.checks import Checks
from calibration.engines import Frame
from calibration.engines.sample import draw
from calibration.errors import InputError, listed, option, shown
from calibration.features import Feature, as_arrow, infer
from calibration.features.infer import holds_numbers
from calibration.importers import fitted
from calibration.importers.base import refuse_features
from calibration.importers.files import is_spark_model, load_booster
from calibration.importers.sklearn.pipeline import SklearnPipeline, has_steps, last_step
from calibration.jobs import drift
from calibration.jobs.labelling import Tables
from calibration.measures.labels import StrayLabelError
from calibration.outcome import ALL, Outcome
from calibration.parts import ModelParts
from calibration.parts.record import BaseRate
from calibration.settings.grades import Grades, word_for
from calibration.settings.groups import FittingOptions, ForestOptions
from calibration.spelling import find_class
from calibration.training import growing, monotone
from calibration.training.adopting import Adoption, OfModel
from calibration.training.building import grow_and_calibrate
from calibration.training.given import FitInputs, checked_params
from calibration.training.growers.base import ForestCandidates, Task, recoded_class_weights
from calibration.training.imported import OfImported
from calibration.training.rates import can_take_rates
from calibration.training.score_column import OfScoreColumn, OfScoreColumns


def check(outcome: Outcome, fitting: FittingOptions, forest: ForestOptions | None = None) -> None:
    """Refuse options that cannot work. With listed classes, that needs no table."""
    checked_params(fitting.calibrator, fitting.calibrator_params)
    outcome.require_labels()
    if outcome.has_several and outcome.positive is not None:
        find_class(outcome.positive, outcome.classes)
    if fitting.base_rate is not None and outcome.has_several:
        raise InputError(
            f"{option('base-rate')} is for two classes, and there are {len(outcome.classes)}.\n"
            f"Give each class's rows a {option('weight')} instead."
        )
    if fitting.grades is not None:
        outcome.require_one_class("grades")
        if not word_for(fitting.grades):
            Grades.of(fitting.grades, None)
    known = ["auto", *methods_for(several_classes=outcome.has_several)]
    if fitting.calibrator not in known and outcome.classes != ALL:
        raise InputError(
            f"{fitting.calibrator} is not for {'several' if outcome.has_several else 'two'} "
            f"classes.\nChoose from {', '.join(known)}."
        )
    if not forest:
        return
    candidates = _candidates(forest, outcome, fitting.seed, fitting.max_rows)
    monotone.check(forest.monotone, fitting.calibrator, several_classes=outcome.has_several)
    if any(forest.monotone.values()):
        monotone.constrain(candidates, [])


def _candidates(
    forest: ForestOptions, outcome: Outcome, seed: int, n_rows: int
) -> ForestCandidates:
    task = Task(seed, n_rows, len(outcome.classes) if outcome.has_several else 2)
    return growing.candidates(forest.forest, dict(forest.forest_params), task)


def train(
    tables: Tables, outcome: Outcome, fitting: FittingOptions, forest: ForestOptions, checks: Checks
) -> ModelParts:
    """Grow a forest and calibrate it. The `outcome` is resolved in the `tables`."""
    check(outcome, fitting, forest)
    labelled = tables.labelled()
    offered = _offered(labelled, outcome, fitting)
    categories = names.find_all(offered, forest.category, "category")
    names.find_all(offered, forest.monotone, "monotone feature")
    try:
        inputs = _draw(tables, labelled, outcome, offered, fitting, checks)
    except StrayLabelError:
        _refuse_descriptions(labelled, [name for name in offered if name not in categories])
        raise
    sample = inputs.sample
    if absent := sample.absent_classes:
        raise InputError(
            f"No training row has the class {listed(absent)}, so nothing can be learnt of it.\n"
            f"Leave it out of {option('classes')}, or check the label and any holdout."
        )
    candidates = _candidates(forest, outcome, inputs.seed, len(sample.label))
    with_rates = (
        forest.category_rates and isinstance(forest.forest, str) and can_take_rates(candidates)
    )
    most_kept = limits.RATED_CATEGORIES if with_rates else limits.SPLIT_CATEGORIES
    # A row with no label yet will be scored too, so it has a say in a column's kind.
    features = [
        infer(name, as_arrow(column), as_category=name in categories, most_kept=most_kept)
        for name, column in zip(sample.columns, sample.with_left_out().columns, strict=True)
    ]
    _refuse_words(tables.rows, features)
    if any(directions := monotone.in_order(forest.monotone, features)):
        monotone.constrain(candidates, directions)
    for estimator in candidates.estimators:
        weights = recoded_class_weights(
            estimator.get_params(), sample.classes.code_of, sample.classes.count
        )
        estimator.set_params(**weights)
    # An estimator of the user's is fitted as they would fit it, on their rows in their order.
    keep_order = isinstance(tables.rows.table, pd.DataFrame) and not isinstance(forest.forest, str)
    with _repeatably():
        return grow_and_calibrate(
            inputs, candidates, features, keep_order=keep_order, with_rates=with_rates
        )


def calibrate(
    tables: Tables,
    outcome: Outcome,
    fitting: FittingOptions,
    adoption: Adoption,
    checks: Checks,
    correct_by: str | None,
    keep_ranking: bool,
) -> ModelParts:
    """Calibrate a source of scores. The `outcome` is resolved in the `tables`."""
    outcome = adopted_outcome(outcome, fitting, adoption)
    if adoption.parent:
        shares = {one.value: one.share for one in adoption.parent.record.classes}
        tables.check_classes(shares, checks)
    methods = methods_for(several_classes=outcome.has_several)
    method = methods.get(fitting.calibrator)
    reorders = {
        "several classes": outcome.has_several,
        option("correct-by"): correct_by is not None,
        f"the calibrator {fitting.calibrator}": method and method.reads_leaves,
    }
    if keep_ranking and (cause := next(filter(reorders.get, reorders), None)):
        raise InputError(f"{option('keep-ranking')} cannot hold with {cause}.\nLeave it out.")
    if adoption.n_score_columns and method and method.reads_leaves:
        others = [kind for kind, other in methods.items() if not other.reads_leaves]
        raise InputError(
            f"{fitting.calibrator} reads a forest's leaves, and a column of scores has none.\n"
            f"Choose from auto, {', '.join(others)}."
        )
    labelled = tables.labelled()
    columns = labelled.columns
    wanted = adoption.columns(_offered(labelled, outcome, fitting))
    found = names.find_all(columns, wanted, "score" if adoption.n_score_columns else "feature")
    score_columns = found[: adoption.n_score_columns]
    if correct_by is not None:
        correct_by = names.find(columns, correct_by, "segment")
        if correct_by in (outcome.label, outcome.weight):
            raise InputError(
                f"{shown(correct_by)} is the label or the weight, which a new row does not have.\n"
                f"Give {option('correct-by')} a column such as a region or a product."
            )
    drawn = list(dict.fromkeys([*found, *filter(None, [correct_by])]))
    inputs = replace(
        _draw(tables, labelled, outcome, drawn, fitting, checks, score_columns),
        correct_by=correct_by,
        keep_ranking=keep_ranking,
    )
    features = adoption.features({name: inputs.sample.columns[name] for name in found})
    _refuse_words(tables.rows, features)
    if adoption.parent:
        checks.enforce(drift.check_sample(inputs.sample, adoption.parent))
    with _repeatably():
        return adoption.calibrate(inputs, features)


def adopted_outcome(outcome: Outcome, fitting: FittingOptions, adoption: Adoption) -> Outcome:
    """Give the outcome the classes that the source's outputs stand for, once they are known."""
    if outcome.classes != ALL:
        own, count = adoption.outputs(outcome.classes)
        outcome = outcome.for_outputs(own, count, is_named=adoption.parent is not None)
    if fitting.base_rate is not None and fitting.calibrator == "none":
        raise InputError(
            f"The calibrator none leaves the scores as they are, so {option('base-rate')} would "
            "do nothing.\nChoose shift, which moves only their level."
        )
    check(outcome, fitting)
    return outcome


def _offered(table: Frame, outcome: Outcome, fitting: FittingOptions) -> list[str]:
    """Give the columns that have no other role."""
    taken = [*outcome.columns, *names.find_all(table.columns, fitting.drop, "dropped")]
    free = (name for name in table.columns if not names.has(taken, name))
    return [name for name in free if not names.is_saved_index(name)]


def _draw(
    tables: Tables,
    labelled: Frame,
    outcome: Outcome,
    features: Sequence[str],
    fitting: FittingOptions,
    checks: Checks,
    score_columns: Sequence[str] = (),
) -> FitInputs:
    if not features:
        raise InputError(
            "No column is left to be a feature.\n"
            f"Check {option('drop')}, {option('id')} and the input."
        )
    limits.check(
        len(features), limits.FEATURES, "features", f"Leave some out with {option('drop')}."
    )
    names.find_all(features, features, "feature")  # refuses names that differ only in case
    # Of several classes, a model predicts all. A positive one is only for grades and a report.
    of_all = replace(outcome, positive=None) if outcome.has_several else outcome
    sample = draw(labelled, of_all, features, fitting.max_rows, fitting.seed, score_columns)
    base_rate = None
    if fitting.base_rate is not None:
        base_rate = BaseRate(fitting.base_rate, sample.positive_share)
        sample = sample.with_base_rate(fitting.base_rate)
    return FitInputs(
        sample=sample,
        base_rate=base_rate,
        outcome=outcome,
        calibrator=fitting.calibrator,
        options=checked_params(fitting.calibrator, fitting.calibrator_params),
        seed=fitting.seed,
        checks=checks,
        warnings=tables.warnings,
        unmatched_labels=tables.unmatched_labels,
        grades=fitting.grades,
    )


def _repeatably() -> Any:
    """BLAS parts a long sum among its threads, so the last bit would depend on the cores."""
    return threadpool_limits(1, "blas")


def _refuse_words(table: Frame, features: Sequence[Feature]) -> None:
    """Stray text may lie outside the sample, and would then stop the first night's scoring."""
    numbers = [feature.name for feature in features if feature.kind == "number"]
    table.refuse_words(names.find_all(table.columns, numbers, "feature"))


def _refuse_descriptions(table: Frame, columns: Sequence[str]) -> None:
    """A third label may be one cell of a row of words under the header. Say that instead."""
    first = zip(columns, zip(*table.first_rows(columns, 1000), strict=True), strict=True)
    table.refuse_words([name for name, values in first if holds_numbers(pa.array(values))])


def adoption_of(
    forest: Any, score_column: str | Mapping[str, str] | None, features: Sequence[str]
) -> Adoption:
    """`forest` is a leafcal model, a fitted estimator, pipeline or booster, or the path of one."""
    if len(features) == 1:  # as in --features A,B,C
        features = [name.strip() for name in features[0].split(",")]
    is_path = isinstance(forest, str | os.PathLike)
    is_sparks = (
        is_spark_model(forest)
        if is_path
        else type(forest).__module__.startswith(("pyspark.ml", "xgboost.spark"))
    )
    if features and (is_sparks or score_column is not None or isinstance(forest, ModelParts)):
        raise refuse_features()
    if isinstance(score_column, Mapping):
        return OfScoreColumns(score_column)
    if score_column is not None:
        return OfScoreColumn(score_column)
    if isinstance(forest, ModelParts):
        return OfModel(forest)
    if is_sparks:
        from calibration.classic.spark_ml import SparkPipeline

        return OfImported(SparkPipeline(storage.as_uri(forest) if is_path else forest))
    model = load_booster(forest) if is_path else fitted.unwrapped(forest)
    fitted.classes_of(last := last_step(model))  # refuses one that is not fitted
    if getattr(last, "get_cat_feature_indices", list)():
        from calibration.importers.catboost.categories import CatBoostForest, CatBoostPipeline

        return OfImported(
            (CatBoostPipeline if has_steps(model) else CatBoostForest)(model, features)
        )
    return OfImported(
        (SklearnPipeline if has_steps(model) else fitted.FittedForest)(model, features)
    )
